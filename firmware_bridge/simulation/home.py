"""A simulated home in daily use, with the truth that a meter tries to recover. It joins `usage` to `wiring`.

To a meter it is one more source of blocks. Tests and benchmarks compare what the meter books with `energy_kwh`, and its
events with the marks of `recording`.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.recorded import Mark, Recording
from firmware_bridge.core.samples import Block
from firmware_bridge.simulation.appliances import (
    APPLIANCES,
    LARGE_APPLIANCES,
    OperatingState,
    Unit,
    draw_standby,
    draw_unit,
)
from firmware_bridge.simulation.generation import Generation
from firmware_bridge.simulation.kinds import KIND_HOURS, KINDS, Use
from firmware_bridge.simulation.usage import daily_runs, runs_of_use
from firmware_bridge.simulation.wiring import Run, draw_wiring

HOUSEHOLD = (
    "Compact Fluorescent Lamp",
    "Fan",
    "Fridge",
    "Hairdryer",
    "Incandescent Light Bulb",
    "Kettle",
    "Laptop",
    "Microwave",
    "Vacuum",
    "Washing Machine",
)
MAX_HOURS = 24 * 31
_ACROSS_LEGS = ("Car Charger", "Dryer", "Heat Pump", "Oven")
_LESSON_OFF_S, _LESSON_ON_S, _LESSON_USE_S = 4.0, 6.0, 100.0
_TRUTH_STEP_S, _TRUTH_STEPS = 0.1, 6000


class SimulatedHome:
    """A `Source` that starts at midnight, and knows what each appliance truly used.

    Args:
        seed: Sets its units and its supply.
        hours: How long it lasts.
        day: Sets how the appliances are used.
        appliances: From `APPLIANCES` and `LARGE_APPLIANCES`.
        sample_rate: Samples a second.
        mains: The nominal volts of a leg, and hertz.
        legs: 1, or 2 for split-phase, or 3. Large appliances span all legs, and the others take one each in turn.
        generation: Its solar panels and battery, if any.
        uses: Each use's appliance, start and length in seconds, in place of daily habits.
        ratings_w: Watts for the usual state of some appliances, in place of random ones.

    Raises:
        SettingError: If an appliance is not simulated, or `hours` or `legs` is out of range.
    """

    def __init__(
        self,
        seed: int = 0,
        *,
        hours: float = 24.0,
        day: int = 0,
        appliances: Sequence[str] = HOUSEHOLD,
        sample_rate: float = 4000.0,
        mains: tuple[float, float] = (230.0, 50.0),
        legs: int = 1,
        generation: Generation | None = None,
        uses: Sequence[Use] | None = None,
        ratings_w: Mapping[str, float] | None = None,
    ) -> None:
        known, generation = APPLIANCES + LARGE_APPLIANCES, generation or Generation()
        self.appliances = tuple(dict.fromkeys((*appliances, *(name for name, _, _ in uses or ()))))
        if unknown := [name for name in self.appliances if name not in known]:
            raise SettingError(f"{unknown[0]!r} is not simulated; choose from {', '.join(known)}")
        if not 0 < hours <= MAX_HOURS:
            raise SettingError(f"hours must be above 0 and at most {MAX_HOURS}, not {hours}")
        if legs not in (1, 2, 3):
            raise SettingError(f"legs must be 1, 2 or 3, not {legs}")
        self.sample_rate, self.duration_s = sample_rate, 3600 * hours
        # Two generators, so that another `day` is the same home used otherwise.
        build, use = np.random.default_rng([seed, 3]), np.random.default_rng([seed, 4, day])
        self._wiring = replace(draw_wiring(build, sample_rate, *mains), legs=legs, generator_clamp=generation.clamp)
        shape = self._wiring.mains.shape
        self._standby = Run("", draw_standby(shape, build), -3600.0, math.inf)
        ratings_w = ratings_w or {}
        self._units = {name: _rated(draw_unit(name, shape, build), ratings_w.get(name)) for name in self.appliances}
        self._noise_seed = int(use.integers(1 << 62))
        planned: list[Run] = []
        if uses is None:
            for name, unit in self._units.items():
                planned += daily_runs(name, unit, math.ceil(hours / 24), use)
        for name, start_s, length_s in uses or ():
            planned += runs_of_use(name, self._units[name], start_s, length_s, use)
        runs = (replace(run, off_s=min(run.off_s, self.duration_s)) for run in self._wired(planned))
        self.runs = tuple(sorted((run for run in runs if run.on_s < run.off_s), key=lambda run: run.on_s))
        """What ran, and when."""
        self._generators = generation.runs([self._standby, *self.runs], shape, legs, use)

    @classmethod
    def of_kind(cls, kind: str, seed: int = 0, *, sample_rate: float = 4000.0) -> "SimulatedHome":
        """Return forty busy minutes in one of `KINDS`, such as `car`, `solar` or `three-phase`.

        Raises:
            SettingError: If there is no such kind.
        """
        if kind not in KINDS:
            raise SettingError(f"{kind!r} is no kind of simulated home; choose from {', '.join(KINDS)}")
        return cls(seed, hours=KIND_HOURS, appliances=(), sample_rate=sample_rate, **vars(KINDS[kind]))

    def blocks(self) -> Iterator[Block]:
        """Yield the whole period's samples, the same at each call."""
        runs = [self._standby, *self.runs, *self._generators]
        return self._wiring.blocks(runs, 0.0, self.duration_s, self._noise_seed)

    def recording(self) -> Recording:
        """Return the period as a recording with a mark for each switching. A change of state is one mark."""
        seen = tuple(mark for mark in _marks(self.runs) if mark.time_s < self.duration_s)
        return Recording("simulated-home", self.sample_rate, self.blocks, marks=seen)

    def lesson(self, appliance: str, takes: int = 3) -> Recording:
        """Return what teaching sees, with all else off and no sun.

        That is each state of the appliance switched on and off or, for a large one, a use of 100 s.
        """
        unit, file = self._units[appliance], f"lesson/{appliance}"
        if appliance not in LARGE_APPLIANCES:
            states = [(appliance, state) for state in unit.values()] * takes
            return self._in_turn(file, states, _LESSON_OFF_S, _LESSON_ON_S)
        rng = np.random.default_rng(self._noise_seed)
        starts_s = [_LESSON_OFF_S + take * (_LESSON_USE_S + _LESSON_OFF_S) for take in range(takes)]
        runs = [run for start_s in starts_s for run in runs_of_use(appliance, unit, start_s, _LESSON_USE_S, rng)]
        return self._alone(file, runs, _LESSON_OFF_S)

    def tour(self, step_s: float) -> Recording:
        """Return every appliance switched on and off in turn, with `step_s` between switchings."""
        states = [(name, next(iter(unit.values()))) for name, unit in self._units.items()]
        return self._in_turn("tour", states, step_s, step_s)

    def _in_turn(self, file: str, states: Sequence[tuple[str, OperatingState]], off_s: float, on_s: float) -> Recording:
        period_s = off_s + on_s
        runs = [Run(*named, n * period_s + off_s, (n + 1) * period_s) for n, named in enumerate(states)]
        return self._alone(file, runs, off_s)

    def _alone(self, file: str, runs: Sequence[Run], rest_s: float) -> Recording:
        wired, end_s = [self._standby, *self._wired(runs)], max(run.off_s for run in runs) + rest_s
        blocks = partial(self._wiring.blocks, wired, 0.0, end_s, self._noise_seed + 1)
        return Recording(file, self.sample_rate, blocks, marks=_marks(runs))

    def _wired(self, runs: Sequence[Run]) -> list[Run]:
        legs = self._wiring.legs
        small = [name for name in self.appliances if name not in _ACROSS_LEGS]
        on = {name: (n % legs,) for n, name in enumerate(small)}
        return [replace(run, legs=on.get(run.appliance, tuple(range(legs)))) for run in runs]

    def energy_kwh(self, until_s: float = math.inf) -> dict[str, float]:
        """Return what each appliance truly used. The standby load is under the empty name."""
        energy, end_s = dict.fromkeys(("", *self._units), 0.0), min(until_s, self.duration_s)
        for start_s in np.arange(0, end_s, _TRUTH_STEP_S * _TRUTH_STEPS):
            times_s = start_s + _TRUTH_STEP_S * (np.arange(_TRUTH_STEPS) + 0.5)
            runs = [r for r in (self._standby, *self.runs) if r.on_s <= times_s[-1] and r.off_s > start_s]
            _, watts = self._wiring.powers([*runs, *self._generators], times_s[times_s < end_s])
            for run, joules in zip(runs, watts.sum(axis=1) * _TRUTH_STEP_S, strict=False):
                energy[run.appliance] += float(joules) / 3.6e6
        return energy


def _rated(unit: Unit, watts: float | None) -> Unit:
    usual = next(iter(unit))
    return unit if watts is None else {**unit, usual: replace(unit[usual], watts=watts)}


def _marks(runs: Sequence[Run]) -> tuple[Mark, ...]:
    steps_w: dict[tuple[float, str], float] = {}
    for run in runs:
        for time_s, step_w in ((run.on_s, run.state.watts), (run.off_s, -run.state.watts)):
            steps_w[time_s, run.appliance] = steps_w.get((time_s, run.appliance), 0.0) + step_w
    return tuple(Mark(time_s, name, step_w > 0) for (time_s, name), step_w in sorted(steps_w.items()))
