"""Which appliance an event or a run belongs to."""
