"""Recorded waveforms."""
