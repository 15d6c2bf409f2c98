"""Makes the models that ship with a meter."""
