"""When people use each appliance, and the runs that one use is made of.

Most uses go through a few states in turn. A washer, a dryer and an oven have a cycle of parts that pulse and overlap,
as those of REDD's houses do.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from firmware_bridge.simulation.appliances import Unit
from firmware_bridge.simulation.wiring import Run

_Interval = tuple[str, float, float]
"""A part of the unit, and the seconds from the cycle's start at which it goes on and off."""

# The hours of the day around which a use starts, and then a use: its states, each with its usual minutes.
# An empty state is the appliance's whole cycle.
_DAILY_USES: dict[str, tuple[Sequence[float], Sequence[tuple[str, float]]]] = {
    "Air Conditioner": ((13, 17), (("fan", 3), ("cool", 25), ("fan", 10), ("cool", 20))),
    "Coffee Maker": ((7.2, 14), (("brew", 7),)),
    "Compact Fluorescent Lamp": ((6.5, 18.5), (("on", 150),)),
    "Fan": ((12, 20), (("high", 50), ("low", 70))),
    "Fridge": (tuple(0.3 + 0.8 * n for n in range(30)), (("cool", 17),)),
    "Hairdryer": ((7.5, 21.5), (("high", 4), ("low", 2))),
    "Heater": ((6.3, 19), (("high", 20), ("low", 30))),
    "Incandescent Light Bulb": ((6.8, 19.5, 22), (("on", 60),)),
    "Kettle": ((7, 10.5, 16, 20.5), (("boil", 3),)),
    "Laptop": ((9, 14.5, 20), (("charging", 60), ("charged", 70))),
    "Light Bulb": ((6.6, 18), (("on", 180),)),
    "Microwave": ((7.7, 12.5, 18.7), (("cook", 4),)),
    "Monitor": ((9.1, 14), (("on", 180),)),
    "Vacuum": ((11,), (("on", 18),)),
    "Washing Machine": ((10,), (("wash", 6), ("heat", 14), ("wash", 35), ("spin", 8))),
    "Car Charger": ((22,), (("", 100),)),
    "Dryer": ((11.8,), (("", 60),)),
    "Heat Pump": ((1, 5, 9, 16, 20), (("", 110),)),
    "Oven": ((18.2,), (("", 45),)),
    "Washer": ((10,), (("", 65),)),
    "Water Heater": ((7.8, 13, 21.8), (("", 20),)),
}
_REST_S = 120.0


def _pulses(
    part: str, start_s: float, end_s: float, on_s: float, off_s: float, rng: np.random.Generator
) -> Iterator[_Interval]:
    while start_s + on_s / 2 < end_s:
        stop_s = min(start_s + on_s * rng.uniform(0.8, 1.2), end_s)
        yield part, start_s, stop_s
        start_s = stop_s + off_s * rng.uniform(0.8, 1.2)


def _washer(length_s: float, rng: np.random.Generator) -> Iterator[_Interval]:
    yield from _pulses("tumble", 0, 0.8 * length_s, 22, 6, rng)
    yield "heat", 0.12 * length_s, 0.5 * length_s
    yield "spin", 0.85 * length_s, length_s


def _dryer(length_s: float, rng: np.random.Generator) -> Iterator[_Interval]:
    yield "drum", 0, length_s
    yield "heat", 0, min(length_s, 200)
    yield from _pulses("heat", 250, length_s - 60, 90, 50, rng)


def _oven(length_s: float, rng: np.random.Generator) -> Iterator[_Interval]:
    yield "heat", 0, min(length_s, 240)
    yield from _pulses("heat", 320, length_s, 70, 90, rng)


_CYCLES: dict[str, Callable[[float, np.random.Generator], Iterator[_Interval]]] = {
    "Dryer": _dryer,
    "Oven": _oven,
    "Washer": _washer,
}


def runs_of_use(appliance: str, unit: Unit, start_s: float, length_s: float, rng: np.random.Generator) -> list[Run]:
    """Return the runs of one use. An appliance without a cycle stays in its usual state."""
    intervals = _CYCLES[appliance](length_s, rng) if appliance in _CYCLES else [(next(iter(unit)), 0, length_s)]
    return [Run(appliance, unit[part], start_s + on_s, start_s + off_s) for part, on_s, off_s in intervals]


def daily_runs(appliance: str, unit: Unit, days: int, rng: np.random.Generator) -> Iterator[Run]:
    """Yield a unit's runs in order, from midnight. A change of state ends one run as the next begins."""
    (hours, steps), free_s = _DAILY_USES[appliance], 0.0
    leeway_h = min(0.5, 3 / len(hours))
    for day, hour in product(range(days), hours):
        wanted_s = 3600 * (24 * day + hour + leeway_h * rng.uniform(-1, 1))
        time_s, before_w = max(wanted_s, free_s + _REST_S), 0.0
        for name, minutes in steps:
            free_s = time_s + 60 * minutes * rng.uniform(0.7, 1.3)
            if not name:
                yield from runs_of_use(appliance, unit, time_s, free_s - time_s, rng)
                continue
            state = unit[name] if unit[name].watts > before_w else replace(unit[name], inrush=0, warm_up=0)
            yield Run(appliance, state, time_s, free_s)
            time_s, before_w = free_s, state.watts
