"""Ramps: changes that take seconds or minutes, found in what the steps leave of the readings.

A car charger or a heat pump moves too slowly to leave a steady state. So `stream` gives `Ramps` a point for each
settled reading, and each step to subtract. A ramp is reported when the slope of what remains fades or turns.
"""

from typing import NamedTuple

import numpy as np

from edge_sdk.core.arrays import Array, mean_of
from edge_sdk.core.observation import Observation
from edge_sdk.sensing.waveform.cycles import Cycles
from edge_sdk.sensing.waveform.events import OBSERVED_CYCLES, Event, describe
from edge_sdk.sensing.waveform.steps import Step

LONGEST_RAMP_S = 180.0
"""A longer change is reported in parts."""
_SMALLEST_W, _SMALLEST_SHARE = 60.0, 0.06  # The share is of all that is on, whose power follows the voltage.
_SLOWEST_W_S = 1.5
_FADED = 0.12  # A ramp begins and ends where its slope is this share of its slope half way.
_REST_S = (1.5, 6.0)  # It has ended after resting for a tenth of its length, within these limits.
_WHOLE = 8  # The newest points keep all their cycles, which spares the work on a quiet circuit.
_UNDONE = 0.06  # A fall within this share of a ramp's size is its switch-off.


class _Point(NamedTuple):
    """A reading's settled cycles, with the sum of all steps before them."""

    time_s: float
    slow_w: float
    """The power without those steps."""
    cycles: Cycles
    stepped_va: Array | float
    stepped_a: Array | float


class Ramps:
    """Follows the power with its steps taken out, so that a kettle within a car charger's ramp is no part of it."""

    def __init__(self) -> None:
        self._points: list[_Point] = []
        """Since the power last turned or rested."""
        self._stepped_w = 0.0
        self._stepped_va: Array | float = 0.0
        self._stepped_a: Array | float = 0.0

    def step(self, step: Step) -> list[Event]:
        """Take note of a step. If it switches off what was ramping up, return that ramp, which comes first."""
        # A step that began gently includes the last points.
        self._points = [point for point in self._points if point.time_s < step.left_s]
        event, rise_w = step.event, self._rise_w()
        ended = self.finish() if rise_w > 0 and abs(event.delta_w + rise_w) < _UNDONE * rise_w else []
        self._stepped_w += event.delta_w
        self._stepped_va = self._stepped_va + step.step_va
        self._stepped_a = self._stepped_a + np.sign(event.delta_w) * event.observation.current.mean(0, np.float64)
        return ended

    def follow(self, cycles: Cycles, power_w: float) -> list[Event]:
        """Take in settled cycles and their mean power. Return the ramp that they show to have ended, if any."""
        time_s = float(cycles.start_s[len(cycles) // 2])
        point = _Point(time_s, power_w - self._stepped_w, cycles, self._stepped_va, self._stepped_a)
        points = self._points
        points.append(point)
        if len(points) > _WHOLE:
            points[-_WHOLE] = _thinned(points[-_WHOLE])
        length_s, rise_w = time_s - points[0].time_s, self._rise_w()
        if abs(rise_w) <= _SLOWEST_W_S * length_s and len(points) <= 2:
            self._points = [point]
            return []
        rest_s = min(max(length_s / 10, _REST_S[0]), _REST_S[1])
        earlier = next((each for each in reversed(points) if time_s - each.time_s >= rest_s), None)
        if earlier is None:
            return []
        lately_w_s = (point.slow_w - earlier.slow_w) / (time_s - earlier.time_s) * np.sign(rise_w)
        going = lately_w_s > max(_FADED * abs(rise_w) / length_s, _SLOWEST_W_S)
        return [] if going and length_s < LONGEST_RAMP_S else self.finish()

    def finish(self) -> list[Event]:
        """Return the ramp in progress as it stands, if it is large enough to be one."""
        points, slow_w = self._points, [each.slow_w for each in self._points]
        if len(points) < 2 or max(slow_w) - min(slow_w) < _SMALLEST_W:
            self._points = points[-1:]
            return []
        first, last = _extent(np.array([each.time_s for each in points]), np.array(slow_w))
        self._points = points[max(last, 1) :]
        start, end = points[first], points[last]
        level_w = min(abs(float(each.cycles.power_w.mean())) for each in (start, end))
        return [_ramp(start, end)] if abs(end.slow_w - start.slow_w) > _SMALLEST_W + _SMALLEST_SHARE * level_w else []

    def _rise_w(self) -> float:
        return self._points[-1].slow_w - self._points[0].slow_w if self._points else 0.0


def _thinned(point: _Point) -> _Point:
    """Minutes of points may be held, so one within a ramp keeps only its mean cycle."""
    mean = Cycles(mean_of(point.cycles.measures)[None], mean_of(point.cycles.waves)[None])
    return point._replace(cycles=mean)


def _extent(times_s: Array, slow_w: Array) -> tuple[int, int]:
    """Return the first and last point of the main slope, leaving out a slower drift before and after it."""
    far = int(np.abs(slow_w - slow_w[0]).argmax())
    progress = (slow_w - slow_w[0]) / (slow_w[far] - slow_w[0])
    early, late = int((progress > 0.25).argmax()) - 1, int((progress > 0.75).argmax())
    # The ends are where the curve touches a line with `_FADED` of the slope that it has in its middle half.
    ahead = progress - _FADED * times_s * (progress[late] - progress[early]) / (times_s[late] - times_s[early])
    return int(ahead[: early + 1].argmin()), late + int(ahead[late:].argmax())


def _without_steps(point: _Point) -> tuple[Array, Array]:
    """Return a point's mean phasors and its mean cycle of current, less all steps before it."""
    cycles = point.cycles
    return cycles.phasors_va.mean(axis=0) - point.stepped_va, cycles.current.mean(axis=0) - point.stepped_a


def _ramp(start: _Point, end: _Point) -> Event:
    (start_va, start_a), (end_va, end_a) = _without_steps(start), _without_steps(end)
    step_va = end_va - start_va
    high = (end if step_va[0] > 0 else start).cycles
    voltage = np.tile(high.voltage.mean(axis=0), (OBSERVED_CYCLES, 1))
    current = np.tile((end_a - start_a) * np.sign(step_va[0]), (OBSERVED_CYCLES, 1)).astype(np.float32)
    quantities = describe(step_va, end.time_s - start.time_s)
    seen = Observation(voltage, current, float(1 / high.period_s.mean()), quantities=quantities)
    return Event(start.time_s, float(step_va[0]), float(step_va[1]), float(end.cycles.power_w.mean()), seen)
