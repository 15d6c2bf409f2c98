"""Forty busy minutes in each kind of home that plain steps do not explain.

`SimulatedHome.of_kind` builds them. Each adds one difficulty for the meter's tracking of runs: a ramp, a drift, a
cloud, a cycle of parts, two switchings at once, or several legs.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from firmware_bridge.simulation.generation import Generation

KIND_HOURS = 2 / 3
Use = tuple[str, float, float]
"""An appliance, the second at which a use starts, and its length in seconds."""


@dataclass(frozen=True)
class Kind:
    """A home's uses, and the arguments of `SimulatedHome` that differ from the usual."""

    uses: tuple[Use, ...]
    ratings_w: Mapping[str, float] = field(default_factory=dict)
    legs: int = 1
    mains: tuple[float, float] = (230.0, 50.0)
    generation: Generation = field(default_factory=Generation)


def _uses(appliance: str, length_s: float, *starts_s: float) -> tuple[Use, ...]:
    return tuple((appliance, start_s, length_s) for start_s in starts_s)


_FRIDGE = _uses("Fridge", 480, 95, 905, 1715)
_KETTLE = _uses("Kettle", 130, 231, 793, 1352, 2017)
_KITCHEN = (*_KETTLE, *_FRIDGE, *_uses("Microwave", 110, 501, 1411))
_CAR = _uses("Car Charger", 700, 61, 1330)
_ACROSS_LEGS = (
    *_uses("Water Heater", 200, 311, 1120, 1900),
    *_KITCHEN,
    ("Dryer", 603, 1100),
    ("Car Charger", 1750, 500),
)
_SAME_WATTS = {"Kettle": 1500.0, "Water Heater": 1500.0}  # Only their legs tell them apart.
_NOON_S = 1200.0

KINDS: dict[str, Kind] = {
    "car": Kind((*_KITCHEN, *_CAR)),
    "heat-pump": Kind((*_KITCHEN, *_uses("Heat Pump", 1000, 41, 1250))),
    "solar": Kind(_KITCHEN, generation=Generation(3500, noon_s=_NOON_S)),
    "solar-clamp": Kind((*_KITCHEN, *_CAR), generation=Generation(3500, clamp=True, noon_s=_NOON_S)),
    "battery": Kind(_KITCHEN, generation=Generation(battery_w=3000)),
    "battery-clamp": Kind(_KITCHEN, generation=Generation(3500, 3000, clamp=True, noon_s=_NOON_S)),
    "washer": Kind((*_KITCHEN, ("Washer", 33, 2200)), {"Kettle": 2200.0}),
    "dryer": Kind((*_KITCHEN, ("Dryer", 33, 2200))),
    "together": Kind(
        (
            *_FRIDGE,
            *_KETTLE,
            *_uses("Vacuum", 200, 231.2, 1700),
            *_uses("Incandescent Light Bulb", 300, 792.8, 1700.2),
            *_uses("Microwave", 90, 1352.2, 2016.8),
        )
    ),
    "split-phase": Kind(_ACROSS_LEGS, _SAME_WATTS, legs=2, mains=(120.0, 60.0)),
    "three-phase": Kind((*_ACROSS_LEGS, ("Oven", 20, 560)), _SAME_WATTS, legs=3),
}
"""The kinds of home that `SimulatedHome.of_kind` makes, by name."""
