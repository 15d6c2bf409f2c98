"""Runs of appliances on one supply, as a meter's ADC samples them.

Each state's current is one cycle in a look-up table. A sample is that table at the mains' phase, times the run's
present power. The supply sags under the load, and the ADC adds noise and rounds.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from firmware_bridge.core.samples import Block, Leg, Samples
from firmware_bridge.simulation.appliances import OperatingState
from firmware_bridge.simulation.circuits import ORDERS
from firmware_bridge.simulation.mains import POINTS, Mains, Wave

_BLOCK_SAMPLES = 1 << 14
_TABLE = 1 << 13
"""Points of a cycle to look samples up in. The nearest one is within the ADC's noise of the true value."""
_KNOT_S = 0.01
"""Levels change slowly, so they are worked out this often rather than for each sample."""
_WARM_UP_S = 25.0
_VOLTS_STEP, _AMPS_STEP = 800 / 2**12, 128 / 2**16
_NOISE_VOLTS, _NOISE_AMPS = 0.3, 0.006


@dataclass(frozen=True)
class Run:
    """A time that one appliance spends in one state."""

    appliance: str
    state: OperatingState
    on_s: float
    off_s: float
    legs: tuple[int, ...] = (0,)
    """The legs that share its power equally, counted from 0."""

    def watts(self, times_s: Wave) -> Wave:
        """Return the power at the supply's own voltage, at times within the run."""
        state, age_s = self.state, np.maximum(times_s - self.on_s, 0)
        inrush = state.inrush * np.exp(-(np.minimum(age_s / state.inrush_s, 6) ** 2))
        wander = np.sin(0.9 * age_s + state.watts) + np.sin(0.13 * age_s + self.on_s)
        warming = state.warm_up * np.exp(-age_s / _WARM_UP_S)
        watts = state.watts * (1 + inrush + warming + state.wobble * wander)
        return np.asarray(watts * state.modulation(age_s) if state.modulation else watts)


@dataclass(frozen=True)
class Wiring:
    """A house's supply and the meter on it."""

    mains: Mains
    sample_rate: float
    clamp_gain: float = 1.0
    clamp_lead_deg: float = 0.0
    legs: int = 1
    """2 is split-phase and 3 three-phase."""
    generator_clamp: bool = False

    def powers(self, runs: Sequence[Run], times_s: Wave) -> tuple[Wave, Wave]:
        """Return the voltage's level at each time, and each run's true watts, runs × times."""
        watts = np.array([run.watts(times_s) for run in runs]).reshape(len(runs), len(times_s))
        running = [(run.on_s <= times_s) & (times_s < run.off_s) for run in runs]
        watts *= np.reshape(running, watts.shape)
        level = self.mains.level(times_s, watts.sum(axis=0))
        watts[[not run.state.regulated for run in runs]] *= level**2
        return level, watts

    def blocks(self, runs: Sequence[Run], start_s: float, end_s: float, seed: int) -> Iterator[Block]:
        """Yield the samples from `start_s` to `end_s`; `seed` sets their noise."""
        rng = np.random.default_rng(seed)
        volts = self._table(self.mains.shape * self.mains.volts, 0)
        amps: dict[OperatingState, Samples] = {}
        total, per_knot = round((end_s - start_s) * self.sample_rate), math.ceil(_KNOT_S * self.sample_rate)
        for first in range(0, total, _BLOCK_SAMPLES):
            count = min(_BLOCK_SAMPLES, total - first)
            knots_s = start_s + (first + np.arange(0, count + per_knot, per_knot)) / self.sample_rate
            active = [run for run in runs if run.on_s <= knots_s[-1] and run.off_s > knots_s[0]]
            level, watts = self.powers(active, knots_s[:-1])
            cycles = self.mains.cycles(knots_s)
            # Knots × samples: the phase in cycles, and then each sample's place in the tables.
            phase = cycles[:-1, None] + np.diff(cycles)[:, None] * (np.arange(per_knot) / per_knot)
            place = np.rint(phase * _TABLE).astype(np.int64) & (_TABLE - 1)
            places = [(place - round(leg * _TABLE / self.legs)) & (_TABLE - 1) for leg in range(self.legs)]
            # For each leg, the current from the grid and the current from the generators.
            currents = np.zeros((2, self.legs, *place.shape), np.float32)
            for run, scale in zip(active, (watts / level).astype(np.float32), strict=True):
                if run.state not in amps:
                    shape = run.state.shape * (self.clamp_gain / self.mains.volts)
                    amps[run.state] = self._table(shape, self.clamp_lead_deg)
                for leg in run.legs:
                    current = amps[run.state][places[leg]] * (scale[:, None] / len(run.legs))
                    currents[0, leg] += current
                    if run.state.watts < 0:
                        currents[1, leg] -= current
            grid, generators = list[Leg](), list[Leg]()
            for leg, own in enumerate(places):
                voltage = volts[own] * level.astype(np.float32)[:, None]
                voltage = _digitised(voltage.ravel()[:count], _NOISE_VOLTS, _VOLTS_STEP, rng)
                for clamps, current in zip((grid, generators), currents[: 1 + self.generator_clamp, leg], strict=False):
                    clamps.append(Leg(voltage, _digitised(current.ravel()[:count], _NOISE_AMPS, _AMPS_STEP, rng)))
            yield Block.of(grid, generators)

    def _table(self, wave: Wave, lead_deg: float) -> Samples:
        # A clamp passes no direct current, and the ADC's filter nothing near half the sample rate.
        passed = (ORDERS > 0) & (ORDERS * self.mains.hz < 0.45 * self.sample_rate)
        spectrum = np.fft.rfft(wave) * passed * np.exp(1j * ORDERS * np.radians(lead_deg))
        return (np.fft.irfft(spectrum, _TABLE) * (_TABLE / POINTS)).astype(np.float32)


def draw_wiring(rng: np.random.Generator, sample_rate: float, volts: float = 230.0, hz: float = 50.0) -> Wiring:
    """Return a supply, and a clamp with the errors of gain and phase that calibration leaves."""
    return Wiring(Mains.draw(rng, volts, hz), sample_rate, rng.uniform(0.99, 1.01), rng.uniform(-0.5, 0.5))


def _digitised(values: Samples, noise: float, step: float, rng: np.random.Generator) -> Samples:
    noisy = values + noise * rng.standard_normal(len(values), np.float32)
    return np.asarray(np.rint(noisy / step) * step, np.float32)
