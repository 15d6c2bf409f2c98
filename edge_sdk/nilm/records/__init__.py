"""What the meter has seen."""
