"""What happens to a model after training: validation, publishing and distillation."""
