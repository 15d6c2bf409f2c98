"""The kWh of each appliance."""
