"""Simulated data sets: houses whose appliances are switched on in turn, and steady cycles of many units.

They have the shapes of real ones, in `core.recorded`, so experiments treat both alike. `open_dataset` calls
`simulate_houses` for the path `simulated`.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.recorded import CycleSet, Recording, RecordingSet
from firmware_bridge.core.samples import Block
from firmware_bridge.simulation.appliances import APPLIANCES, OperatingState, Unit, draw_standby, draw_unit
from firmware_bridge.simulation.wiring import Run, draw_wiring

MAX_HOUSES = 2000
DEFAULT_HOUSES = 12
_NOTE = "the data is simulated from circuit models"
_APPLIANCES_A_HOUSE = 8
_TAKES = 8
_HOUSE_RATE, _CYCLES_RATE = 4000.0, 6400.0
_LENGTH_S = 3.0
_CYCLES = 6
_DAY_S = 86_400.0


def simulate_houses(houses: int = DEFAULT_HOUSES, seed: int = 0) -> RecordingSet:
    """Return 64 short recordings a house: eight switch-ons of each of its eight appliances.

    A house is the same however many others are asked for.

    Args:
        houses: How many. They are named `house1`, `house2` and so on.
        seed: The same seed gives the same samples.

    Raises:
        SettingError: `houses` is out of range.
    """
    if not 1 <= houses <= MAX_HOUSES:
        raise SettingError(f"the number of simulated houses must be from 1 to {MAX_HOUSES:,}, not {houses}")
    recordings = tuple(recording for number in range(houses) for recording in _house(number, seed))
    return RecordingSet("simulated", recordings, (_NOTE,))


def simulate_cycles(per_appliance: int, seed: int = 0) -> CycleSet:
    """Return six steady cycles of `per_appliance` units of each type. Each round of units has its own supply.

    Args:
        per_appliance: How many units of each of `APPLIANCES`.
        seed: The same seed gives the same samples.

    Raises:
        SettingError: `per_appliance` is below 1.
    """
    if per_appliance < 1:
        raise SettingError(f"the number of units of each appliance must be at least 1, not {per_appliance}")
    rng, blocks = np.random.default_rng([seed, 0]), list[Block]()
    for _ in range(per_appliance):
        wiring = draw_wiring(rng, _CYCLES_RATE)
        for appliance in APPLIANCES:
            state = _in_use(draw_unit(appliance, wiring.mains.shape, rng), rng)
            start_s = rng.uniform(0, _DAY_S)
            run = Run(appliance, state, start_s - 2, math.inf)
            blocks += wiring.blocks([run], start_s, start_s + _CYCLES / wiring.mains.hz, _seed(rng))
    voltage, current = np.array([b.voltage for b in blocks]), np.array([b.current for b in blocks])
    houses = tuple(f"supply{number + 1}" for number in range(per_appliance) for _ in APPLIANCES)
    appliances = APPLIANCES * per_appliance
    return CycleSet("simulated", voltage, current, _CYCLES_RATE, wiring.mains.hz, appliances, houses, (_NOTE,))


def _house(number: int, seed: int) -> Iterator[Recording]:
    rng, house = np.random.default_rng([seed, 1, number]), f"house{number + 1}"
    wiring = draw_wiring(rng, _HOUSE_RATE)
    units = {name: draw_unit(name, wiring.mains.shape, rng) for name in _owned(number, seed)}
    standby = Run("", draw_standby(wiring.mains.shape, rng), -_DAY_S, math.inf)
    for take in range(_TAKES):
        for appliance, unit in units.items():
            start_s, on_s = rng.uniform(0, _DAY_S), rng.uniform(0.8, 1.0)
            run = Run(appliance, _in_use(unit, rng), start_s + on_s, math.inf)
            runs = [standby, run, *_already_running(units, run, rng)]
            yield Recording(
                f"{house}/{appliance.lower().replace(' ', '-')}-{take + 1}",
                _HOUSE_RATE,
                partial(wiring.blocks, runs, start_s, start_s + _LENGTH_S, _seed(rng)),
                appliance,
                house,
                unit=f"{house}/{appliance}",
                on_s=on_s,
            )


def _owned(number: int, seed: int) -> list[str]:
    """Return a house's types. Each pair of houses has every type between them, so that none is rare."""
    order = np.random.default_rng([seed, 2, number // 2]).permutation(len(APPLIANCES))
    owned = order[-_APPLIANCES_A_HOUSE:] if number % 2 else order[:_APPLIANCES_A_HOUSE]
    return [APPLIANCES[at] for at in sorted(owned)]


def _in_use(unit: Unit, rng: np.random.Generator) -> OperatingState:
    """Return the usual state more often than the others, under a load that differs from use to use."""
    states = list(unit.values())
    state = states[0 if rng.random() < 0.5 else rng.integers(len(states))]
    return replace(state, watts=state.watts * (1 + 4 * state.wobble * rng.uniform(-1, 1)))


def _already_running(units: dict[str, Unit], run: Run, rng: np.random.Generator) -> Sequence[Run]:
    """Return another appliance half of the time, but none whose wandering would drown the switch-on."""
    other = list(units)[rng.integers(len(units))]
    state = _in_use(units[other], rng)
    if other == run.appliance or state.watts * state.wobble > 0.05 * run.state.watts or rng.random() < 0.3:
        return []
    return [Run(other, state, run.on_s - rng.uniform(100, 1000), math.inf)]


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(1 << 62))
