"""Distillation: one small network that has learnt what all the fleet's groups know."""
