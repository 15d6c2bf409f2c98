"""Watts from the MQTT messages of meters and smart plugs. Nothing here does I/O: `sensing.live_watts` does.

Read `spec` (the topics that a device's name stands for), `payloads` (the number in a message), `plausibility`
(whether that number can be a house's watts), then `feed`, which joins them and knows for how long a reading holds.
`prices` reads a tariff's topic with the same parts. docs/sources.md gives a recipe for each maker.
"""

from edge_sdk.sensing.feeds.feed import SILENCE_S, Feed
from edge_sdk.sensing.feeds.spec import KINDS, is_feed

__all__ = ["KINDS", "SILENCE_S", "Feed", "is_feed"]
