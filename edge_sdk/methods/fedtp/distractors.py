"""Simulated large loads for training windows, so that the network learns what its appliances are not.

A house whose submeters train the model seldom has a heat pump, a car or solar panels. Without these, the
network takes any long and restless load for a washing machine.
"""

import numpy as np

from edge_sdk.core.arrays import Array

_SHARE = 0.2
"""Of windows, those that get a given kind of load."""


def distractors(count: int, minutes: Array, rng: np.random.Generator) -> Array:
    """Return watts to add to `count` windows, in the shape windows × time.

    Args:
        count: The number of windows.
        minutes: The time of each reading in a window, from its start.
        rng: The source of chance.
    """
    draw = _RandomLoads(count, minutes, rng)
    kinds = (draw.heat_pump(), draw.car(), draw.oven(), -draw.solar())
    return np.asarray(sum(watts * (rng.random((count, 1)) < _SHARE) for watts in kinds))


class _RandomLoads:
    """Each method returns windows × time of one kind of load, whose sizes and lengths differ by window."""

    def __init__(self, count: int, minutes: Array, rng: np.random.Generator) -> None:
        self._count, self._minutes, self._rng = count, minutes, rng

    def heat_pump(self) -> Array:
        """A compressor that cycles or runs on, at a speed that is fixed or wanders."""
        peak_w = self._log_uniform(600, 4000)
        depth = np.minimum(self._uniform(-0.2, 1.1), 0.9).clip(0.03)
        speed = 1 - depth * self._wander(self._log_uniform(5, 120))
        on = self._cycling(self._log_uniform(15, 400), self._uniform(0.3, 1.2))
        return np.asarray(peak_w * speed * on * self._flutter())

    def car(self) -> Array:
        """Hours at one power, which may taper off."""
        age, length = self._use(60, 480)
        taper = ((length - age) / self._log_uniform(0.5, 40)).clip(0, 1)
        return np.asarray(self._log_uniform(1400, 11_000) * age.clip(0, 1) * taper * self._flutter())

    def oven(self) -> Array:
        """An element that heats up and then follows a thermostat."""
        age, length = self._use(25, 150)
        heating = np.maximum(
            age < self._uniform(5, 18), self._cycling(self._log_uniform(2, 12), self._uniform(0.2, 0.6))
        )
        watts = self._log_uniform(1500, 4000) * heating + self._uniform(0, 80)  # The second is its fan and lamp.
        return np.asarray(watts * age.clip(0, 1) * (age < length))

    def solar(self) -> Array:
        """Part of a day's arc, under a sky from clear to broken cloud."""
        arc = np.sin(np.pi * (self._minutes + self._uniform(-150, 600)) / self._uniform(500, 900)).clip(0)
        cloud = ((self._wander(self._log_uniform(1, 30)) - self._uniform(0.2, 0.8)) * self._log_uniform(1, 12)).clip(
            0, 1
        )
        return np.asarray(self._log_uniform(800, 7000) * arc * (1 - self._uniform(0, 1).clip(0, 0.85) * cloud))

    def _uniform(self, low: float, high: float) -> Array:
        return self._rng.uniform(low, high, (self._count, 1))

    def _log_uniform(self, low: float, high: float) -> Array:
        return np.exp(self._uniform(np.log(low), np.log(high)))

    def _flutter(self) -> Array:
        return 1 + self._log_uniform(0.001, 0.05) * self._rng.standard_normal((self._count, len(self._minutes)))

    def _use(self, shortest: float, longest: float) -> tuple[Array, Array]:
        """Return the minutes since one use began, and its length. Some of it lies in the window."""
        length = self._log_uniform(shortest, longest)
        return self._minutes + length - self._uniform(0, 1) * (length + self._minutes[-1]), length

    def _wander(self, minutes_apart: Array) -> Array:
        """Return straight lines between random heights from 0 to 1."""
        heights = self._rng.random((self._count, len(self._minutes) + 1))
        at = (self._minutes / minutes_apart + self._uniform(0, 1)) % len(self._minutes)
        left, right = (np.take_along_axis(heights, at.astype(int) + n, 1) for n in (0, 1))
        return np.asarray(left + (right - left) * (at % 1))

    def _cycling(self, period: Array, duty: Array) -> Array:
        """Return the share of each minute that a thermostat is on. Its period varies a little."""
        phase = (self._minutes / period + self._uniform(0, 1) + 0.4 * self._wander(period)) % 1
        return np.asarray((np.minimum(phase, duty - phase) * period + 0.5).clip(0, 1))
