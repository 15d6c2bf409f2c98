"""Solar panels and a battery, as runs that draw negative power.

`home` adds them after the appliances' runs, since a battery follows those. `wiring` then plays them like any other run.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from firmware_bridge.simulation import circuits
from firmware_bridge.simulation.appliances import OperatingState
from firmware_bridge.simulation.mains import Wave
from firmware_bridge.simulation.modulation import Modulation, clouds
from firmware_bridge.simulation.wiring import Run

_DAY_S = 86_400.0
_STEP_S = 0.1
_DEAD_STEPS, _RESPONSE_STEPS = 10, 20  # A battery hears of a change after 1 s, and follows it within 2 s more.


@dataclass(frozen=True)
class Generation:
    """What supplies a home besides the grid.

    Attributes:
        solar_w: The panels' output at noon in full sun. Clouds pass all day.
        battery_w: The most that a battery takes or gives to keep the grid's flow at zero. It is never full or empty.
        clamp: Whether a clamp of its own measures them. Without one the meter sees only the net flow.
        noon_s: When the sun is highest, in seconds from the start.
    """

    solar_w: float = 0.0
    battery_w: float = 0.0
    clamp: bool = False
    noon_s: float = _DAY_S / 2

    def runs(self, loads: Sequence[Run], voltage: Wave, legs: int, rng: np.random.Generator) -> list[Run]:
        """Return the generators' runs in a home with these loads. They feed all its legs alike."""
        shape, runs = circuits.corrected_supply(voltage, 0.03), list[Run]()

        def add(name: str, watts: float, modulation: Modulation) -> None:
            state = OperatingState(-watts, shape, wobble=0.0, regulated=True, modulation=modulation)
            runs.append(Run(name, state, 0.0, math.inf, tuple(range(legs))))

        if self.solar_w:
            sky = clouds(rng)
            add("solar", self.solar_w, lambda s: sky(s) * np.maximum(np.cos((s - self.noon_s) * 2 * np.pi / _DAY_S), 0))
        if self.battery_w:
            add("battery", self.battery_w, _balancing([*loads, *runs], self.battery_w))
        return runs


def _balancing(runs: Sequence[Run], most_w: float) -> Modulation:
    def modulation(times_s: Wave) -> Wave:
        if not times_s.size:
            return times_s
        first, last = (math.floor(times_s[end] / _STEP_S) for end in (0, -1))
        grid_s = np.arange(first - _DEAD_STEPS - _RESPONSE_STEPS + 1, last + 2) * _STEP_S
        net_w = np.zeros(len(grid_s))
        for run in runs:
            if run.on_s <= grid_s[-1] and run.off_s > grid_s[0]:
                net_w += run.watts(grid_s) * ((run.on_s <= grid_s) & (grid_s < run.off_s))
        heard = np.convolve(np.clip(net_w / most_w, -1, 1), np.full(_RESPONSE_STEPS, 1 / _RESPONSE_STEPS), "valid")
        return np.interp(times_s, grid_s[_RESPONSE_STEPS - 1 :] + _DEAD_STEPS * _STEP_S, heard)

    return modulation
