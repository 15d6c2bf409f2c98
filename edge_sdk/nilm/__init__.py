"""From readings and events to runs, their names and their energy."""
