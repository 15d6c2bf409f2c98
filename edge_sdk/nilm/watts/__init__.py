"""A house minute by minute, and each appliance's watts as the separator finds them there."""
