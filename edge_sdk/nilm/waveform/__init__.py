"""Steps in power, joined into runs."""
