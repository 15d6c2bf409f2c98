"""Mains cycles: cut at the voltage's rising zero crossings, and brought to one length whatever the rate.

A `Cutter` turns samples into `Cycles`, which are all that the rest of the signal path looks at. Each cycle starts at
the same phase of the voltage, so the currents of two states can be subtracted point by point, and each has a vector
of *phasors*: active and reactive power and the odd harmonics, in VA. Both add over loads.

This code runs twice a second on about 25 cycles, so its time goes on the number of numpy calls, not on their size.
"""

import cmath
import functools
import math
from dataclasses import dataclass
from operator import sub

import numpy as np

from edge_sdk.core.arrays import Array, mean_of, spread_of
from edge_sdk.features.signatures.spectrum import phasor_basis
from edge_sdk.sensing.waveform.integral import Integral

POINTS = 128
ORDERS = (1, 3, 5, 7, 9, 11, 13)
PHASORS = 2 * len(ORDERS)
"""The columns of `Cycles.phasors_va` that every supply has."""
LOWEST_HZ, HIGHEST_HZ = 42.0, 68.0
_NARROW_S, _WIDE_S = 1 / 165, 1 / 55  # A third of a cycle and a whole one, between 50 and 60 Hz.
_PERIOD_TOLERANCE = 0.03  # The mains never changes this fast, so such a cycle has lost samples.
_PURITY = 0.95  # The fundamental's share of a mains voltage. Noise on a dead channel has far less.
_CROSSING_RATE = 4000  # The smoothed voltage is so straight near zero that more samples place it no better.
_LARGEST_GROUP = 16
_SPARE = 200  # Cycles, for which a `CycleBuffer` makes room at a time.

_EDGES = np.array([np.ones(POINTS + 1), (np.arange(POINTS + 1) - 0.5) / POINTS])
"""A cycle's start and period, times this, give the edges of its points."""
_LAGGING = np.tile([1.0, -1.0], len(ORDERS))  # Reactive power is positive where the current lags.
_BASIS = phasor_basis(POINTS, ORDERS) * _LAGGING / math.sqrt(2)
_MEAN_AND_BASIS = np.c_[np.full(POINTS, 1 / POINTS), _BASIS]
_START, _PERIOD, _VOLTS, _GRID, _GENERATION, _POWER = range(6)


@dataclass(slots=True)  # A frozen one takes three times as long to make.
class Cycles:
    """What the house consumes, one mains cycle a row. Cycles that were lost or broken are left out.

    They are cut and joined all the time, so every column is part of one of just two arrays.
    """

    measures: Array
    """`start_s`, `period_s`, `voltage_v`, the legs' RMS amps from the grid, generated watts, then `phasors_va`."""
    waves: Array
    """Cycles × 2 × POINTS in float32: `voltage` and `current`."""

    @classmethod
    def of(cls, start_s: Array, period_s: Array, waves: Array, generators: int = 0) -> "Cycles":
        """Measure channels × cycles × POINTS: a voltage and a current for each leg, then for each generator.

        A cycle whose first voltage is no mains voltage is left out.
        """
        clamps, count = len(waves) // 2, waves.shape[1]
        legs = clamps - generators
        parts = (waves.reshape(-1, POINTS) @ _MEAN_AND_BASIS).reshape(2 * clamps, count, 1 + PHASORS)
        means = parts[..., 0]  # The converter's offsets, which no RMS value or power may include.
        rms = np.sqrt(np.abs(np.einsum("ijk,ijk->ij", waves, waves) / POINTS - means * means))
        watts = np.einsum("ijk,ijk->ij", waves[::2], waves[1::2]) / POINTS - means[::2] * means[1::2]
        measures = np.zeros((count, _POWER + PHASORS + legs * (legs > 1)))
        columns = measures.T
        columns[_START], columns[_PERIOD], columns[_VOLTS] = start_s, period_s, rms[0]
        current, phasors_a, power_w, grid_a = waves[1], parts[1, :, 1:], watts[0], rms[1]
        if clamps > 1:
            current, legs_w = _aligned(parts[::2, :, 1] - 1j * parts[::2, :, 2], waves[1::2], watts, legs)
            phasors_a, power_w, grid_a = current @ _BASIS, watts.sum(axis=0), rms[1::2][:legs].sum(axis=0)
            columns[_GENERATION], columns[_POWER + PHASORS :] = watts[legs:].sum(axis=0), legs_w
        columns[_POWER : _POWER + PHASORS] = phasors_a.T * rms[0]
        columns[_POWER], columns[_GRID] = power_w, grid_a
        kept = np.empty((count, 2, POINTS), np.float32)
        kept[:, 0], kept[:, 1] = waves[0] - means[0, :, None], current
        # A cycle starts at its rising crossing, so a mains voltage is nearly all in the fundamental's first part.
        pure = parts[0, :, 1] > _PURITY * rms[0]
        return cls(measures, kept) if np.count_nonzero(pure) == count else cls(measures[pure], kept[pure])

    @property
    def start_s(self) -> Array:
        """When each began."""
        return self.measures[:, _START]

    @property
    def period_s(self) -> Array:
        """How long each lasted."""
        return self.measures[:, _PERIOD]

    @property
    def voltage_v(self) -> Array:
        """RMS."""
        return self.measures[:, _VOLTS]

    @property
    def phasors_va(self) -> Array:
        """Active and reactive power, then both parts of each odd harmonic up to the 13th. They add over loads.

        With several legs, the active power on each leg follows.
        """
        return self.measures[:, _POWER:]

    @property
    def power_w(self) -> Array:
        """Active power in each cycle."""
        return self.measures[:, _POWER]

    @property
    def voltage(self) -> Array:
        """Volts on the first leg, cycles × POINTS, without the ADC's offset."""
        return self.waves[:, 0]

    @property
    def current(self) -> Array:
        """Amps from all legs and generators. Each is aligned on its own voltage before they are added."""
        return self.waves[:, 1]

    def means(self) -> list[float]:
        """Return the mean period, RMS volts, amps from the grid, generated watts and consumed watts."""
        means: list[float] = mean_of(self.measures[:, _PERIOD : _POWER + 1]).tolist()
        return means

    def drawing(self, current: Array, phasors_va: Array) -> "Cycles":
        """Return the same cycles with another current."""
        waves = np.stack([self.voltage, current], axis=1, dtype=np.float32)
        return Cycles(np.hstack([self.measures[:, :_POWER], phasors_va]), waves)

    def __len__(self) -> int:
        return len(self.measures)

    def __getitem__(self, rows: slice) -> "Cycles":
        return Cycles(self.measures[rows], self.waves[rows])


def _aligned(fundamentals: Array, currents: Array, watts: Array, legs: int) -> tuple[Array, Array]:
    """Return the current that the first leg would carry if it fed the whole house, and each leg's watts.

    Args:
        fundamentals: The phasor of each clamp's voltage, clamps × cycles.
        currents: Clamps × cycles × POINTS.
        watts: Clamps × cycles.
        legs: How many of the clamps are on the supply. A generator counts on the leg whose voltage is nearest its own.
    """
    relative = fundamentals / np.where(fundamentals[0], fundamentals[0], 1)
    factors = np.exp(-1j * np.angle(relative[1:]))[..., None].repeat(POINTS // 2 + 1, axis=2)
    factors[..., 0] = np.abs(relative[1:])  # Their running product then turns each harmonic by its own multiple.
    turned = np.fft.rfft(currents[1:]) * factors.cumprod(axis=2)
    current = currents[0] + np.fft.irfft(turned.sum(axis=0))
    legs_w = watts[:legs].copy()
    for generator in range(legs, len(watts)):
        distances = np.abs((relative[:legs] - relative[generator]).sum(axis=1))
        legs_w[distances.argmin()] += watts[generator]
    return current, legs_w


NO_CYCLES = Cycles(np.zeros((0, _POWER + PHASORS)), np.zeros((0, 2, POINTS), np.float32))


class CycleBuffer:
    """The newest cycles of a run, in one piece. Adding to them seldom copies those that are there."""

    def __init__(self) -> None:
        self._room, self._used = NO_CYCLES, 0

    def extended(self, newest: Cycles, cycles: Cycles) -> Cycles:
        """Return `newest`, which is some end of the last result, followed by `cycles`."""
        if not cycles:
            return newest
        kept, room = len(newest), self._room
        if self._used + len(cycles) > len(room):
            size = kept + len(cycles) + _SPARE
            room = Cycles(np.empty((size, cycles.measures.shape[1])), np.empty((size, 2, POINTS), np.float32))
            if newest:
                room.measures[:kept], room.waves[:kept] = newest.measures, newest.waves
            self._room, self._used = room, kept
        start, self._used = self._used, self._used + len(cycles)
        room.measures[start : self._used], room.waves[start : self._used] = cycles.measures, cycles.waves
        return room[start - kept : self._used]


class Cutter:
    """Cuts one unbroken run of samples that began at `start_s`. It keeps only the cycle in progress."""

    def __init__(self, sample_rate: float, start_s: float = 0.0, generators: int = 0) -> None:
        self._rate = sample_rate
        self._generators = generators
        self._start_s = start_s
        self._passed = 0
        self._rest = np.zeros((0, 0), np.float32)
        self._group = min(max(int(sample_rate // _CROSSING_RATE), 1), _LARGEST_GROUP)

    def cut(self, samples: Array) -> Cycles:
        """Return the cycles that end in these samples: channels × n, in the order that `Cycles.of` takes."""
        rate, group = self._rate, self._group
        integral = Integral(self._rest if self._rest.size else samples[:, :0], samples, group=group)
        voltage_totals = integral.totals[0, : integral.length // group + 1]
        crossings = (_rising_crossings(voltage_totals, rate / group) * group).tolist()
        cycles = _mains_cycles(integral, crossings, rate, self._start_s + self._passed / rate, self._generators)
        # Keep enough to find the last crossing again or, with no mains, one that may be about to show.
        last = max([integral.length - rate * (1 / LOWEST_HZ + _WIDE_S / 2), *crossings[-1:]])
        done = max(int(last - rate * _WIDE_S / 2) - 2 - 2 * group, 0)
        self._rest, self._passed = integral.samples[:, done : integral.length].copy(), self._passed + done
        return cycles


def whole_cycles(samples: Array, count: int) -> tuple[Array, Array]:
    """Return voltage and current, count × POINTS, of a record that holds just so many cycles in any phase."""
    length = samples.shape[1]
    period = length / count
    phase = cmath.phase(samples[0] @ _tone(length, period))
    # The first rising crossing, in the positions of `Integral`.
    first = (-phase / (2 * np.pi) - 0.25) % 1 * period + 0.5
    # The record repeats on both sides, so that the cycle which its ends cut in two is joined again.
    integral = Integral(*[samples] * (3 if count > 1 else 4), group=1)
    voltage, current = _resample(integral, np.array([[length + first + period * n, period] for n in range(count)]))
    return voltage, current


@functools.lru_cache(maxsize=1)  # The records of a data set are all alike.
def _tone(length: int, period: float) -> Array:
    return np.exp(-2j * np.pi * np.arange(length) / period)


def _rising_crossings(total: Array, rate: float) -> Array:
    """Return where a voltage rises through zero, given its integral at `rate` positions a second."""
    # A narrow moving mean less a wide one has no noise, no offset and, being symmetric, no delay.
    narrow, wide = round(rate * _NARROW_S / 2), round(rate * _WIDE_S / 2)
    count = max(len(total) - 2 * wide, 0)
    smooth = (total[wide + narrow :][:count] - total[wide - narrow :][:count]) * (wide / narrow)
    smooth -= total[2 * wide :] - total[:count]
    below = smooth < 0
    rising = (below[:-1] > below[1:]).nonzero()[0]
    before = smooth[rising]
    return np.asarray(wide + rising + before / (before - smooth[1:][rising]))


def _mains_cycles(integral: Integral, crossings: list[float], rate: float, start_s: float, generators: int) -> Cycles:
    """Return the cycles between crossings that are one mains period apart. `crossings` are in samples."""
    periods, shortest, longest = list(map(sub, crossings[1:], crossings)), rate / HIGHEST_HZ, rate / LOWEST_HZ
    likely = sorted([period for period in periods if shortest < period < longest])
    if not likely:
        return NO_CYCLES
    usual = likely[len(likely) // 2]
    shortest, longest = usual * (1 - _PERIOD_TOLERANCE), usual * (1 + _PERIOD_TOLERANCE)
    spans = np.array([crossings[:-1], periods]).T
    if not shortest < min(periods) <= max(periods) < longest:
        spans = spans[(spans[:, 1] > shortest) & (spans[:, 1] < longest)]
    starts_s, periods_s = spans.T / rate
    return Cycles.of(starts_s + (start_s - 0.5 / rate), periods_s, _resample(integral, spans), generators)


def _resample(integral: Integral, spans: Array) -> Array:
    """Return channels × cycles × POINTS, given each cycle's start and period in samples.

    Each point is the mean over its slot, so fast rates do not alias.
    """
    totals = integral.at((spans @ _EDGES).ravel()).reshape(-1, len(spans), POINTS + 1)
    slots: Array = totals[..., 1:] - totals[..., :-1]
    slots *= POINTS / spans[:, 1:]
    return slots


def current_of(phasors_va: Array, voltage_v: float, points: int) -> Array:
    """Return the cycle of current, in amps at `points` points, that has these phasors at this RMS voltage."""
    current: Array = phasor_basis(points, ORDERS) @ (phasors_va[:PHASORS] * _LAGGING) * (points / math.sqrt(2))
    return current / voltage_v


def phasors_of(voltage: Array, current: Array) -> Array:
    """Return the first `PHASORS` columns of `Cycles.phasors_va` for one cycle with any number of points."""
    volts, amps = (np.array([voltage, current]) @ phasor_basis(len(current), ORDERS)).view(complex).tolist()
    # Turn each harmonic to where it would be if the cycle began at the voltage's rising crossing.
    turn, scale = cmath.exp(-1j * cmath.phase(volts[0])), spread_of(voltage) / math.sqrt(2)
    turned = [(each * turn**order).conjugate() * scale for order, each in zip(ORDERS, amps, strict=True)]
    phasors_va = np.array(turned).view(np.float64)
    phasors_va[0] = voltage @ current / len(current)
    return phasors_va
