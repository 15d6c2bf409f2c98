"""The types of appliance that the separator knows by name, and how a series of watts divides into uses."""

import numpy as np

from edge_sdk.core.arrays import Array
from firmware_bridge.core.names import name_key

OTHER = "other"
"""The type of an appliance that is known only by its labels."""
TYPES = (
    OTHER,
    "fridge",
    "kettle",
    "microwave",
    "electric shower",
    "dishwasher",
    "washing machine",
    "tumble dryer",
    "oven",
    "stove",
    "EV charger",
    "air conditioner",
    "furnace",
    "heat pump",
    "water heater",
    "electric heater",
)
"""In the order of the network's vectors."""

_SYNONYMS = {
    "fridge": ("freezer", "fridge freezer", "refrigerator"),
    "electric shower": ("shower",),
    "washing machine": ("washer", "clothes washer"),
    "tumble dryer": ("dryer", "clothes dryer", "washer dryer"),
    "oven": ("cooker",),
    "stove": ("hob", "cooktop"),
    "EV charger": ("EV", "car", "car charger"),
    "air conditioner": ("AC", "air conditioning"),
    "water heater": ("immersion heater",),
    "electric heater": ("heater", "space heater"),
}
_BY_KEY = {name_key(name): kind for kind in TYPES for name in (kind, *_SYNONYMS.get(kind, ()))}

# The network was trained on intervals that were cut by these two tables.
_ON_W = {OTHER: 25.0, "fridge": 50.0, "furnace": 60.0, "dishwasher": 40.0, "washing machine": 50.0}
_PAUSE_MINUTES = {"dishwasher": 25, "washing machine": 10, "tumble dryer": 10, "oven": 10, "stove": 5}


def type_of(appliance: str) -> str:
    """Return the type that a name stands for, in any spelling and with any number after it, or `OTHER`."""
    return _BY_KEY.get(name_key(appliance).rstrip("0123456789"), OTHER)


def on_watts(kind: str) -> float:
    """Return the watts above which a type counts as on."""
    return _ON_W.get(kind, 150.0)


def has_pauses(kind: str) -> bool:
    """Whether one use of a type has several parts."""
    return kind in _PAUSE_MINUTES


def pause_minutes(kind: str) -> int:
    """Return how long a type must be off for a use to be over."""
    return _PAUSE_MINUTES.get(kind, 1)


def uses(watts: Array, kind: str) -> list[tuple[int, int]]:
    """Return each use in an appliance's watts by the minute: its first minute, and the one after its last.

    A use goes on through the pauses that its type makes, as a dishwasher does while it soaks.
    """
    on = np.flatnonzero(watts > on_watts(kind))
    if not len(on):
        return []
    breaks = np.flatnonzero(np.diff(on) > pause_minutes(kind))
    return list(zip(on[np.r_[0, breaks + 1]].tolist(), (on[np.r_[breaks, -1]] + 1).tolist(), strict=True))
