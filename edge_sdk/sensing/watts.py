"""Readings of watts alone, from `live_watts` or from a file (`series_parts`), and the steps in them.

A step is something for a person to tap, and the cue for a live meter to ask the separator. It decides no energy.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.core.observation import STEP, Observation
from edge_sdk.sensing.waveform import Event
from firmware_bridge.core.recorded import PowerSeries

_BRIDGED_S = 600.0  # In a longer gap several appliances may have switched, so no step is taken across it.
_LEAST_STEP_W, _LEAST_SHARE, _LEAST_NOISES = 20.0, 0.01, 3.0
_CALM, _CALM_SHARE = 0.7, 0.04  # Two readings agree within this much of the least step, or of the step in hand.
_INRUSH_S = 8.0  # A surge that is over within this time is a motor starting, and no step of its own.
_LONGEST_HOLD_S, _MOST_HELD = 90.0, 4  # A change that outlasts both is reported in pieces.
_JUMP = 6.0  # A change this many times the one beside it is a step of its own.
_LEVEL_S, _NOISE_S = 10.0, 30.0


class Readings(NamedTuple):
    """Readings in order, as columns. The fields are those of `Reading`, with NaN for no generation."""

    time_s: Array
    duration_s: Array
    power_w: Array
    generation_w: Array
    both_ways_w: Array

    @classmethod
    def of(cls, rows: Sequence[Sequence[float | None]]) -> "Readings":
        """Gather rows of the five fields."""
        return cls(*np.array(rows, float).reshape(-1, len(cls._fields)).T)

    @property
    def consumed_w(self) -> Array:
        """The flow from the grid, with what a clamp shows to be generated added back."""
        return np.where(np.isnan(self.generation_w), self.power_w, (self.power_w + self.generation_w).clip(0))


def series_parts(series: PowerSeries, part_s: float) -> Iterator[tuple[Readings, dict[str, Array]]]:
    """Yield the readings of about `part_s` seconds at a time, without the gaps, and each submeter's watts in them."""
    known = np.flatnonzero(~np.isnan(series.aggregate_w))
    starts_s = series.start_s + known * series.period_s
    parts = starts_s // (60 * max(part_s // 60, 1))
    for rows in np.split(known, np.flatnonzero(np.diff(parts)) + 1) if len(known) else ():
        power_w, generation_w = series.aggregate_w[rows].astype(float), np.full(len(rows), np.nan)
        exported_w = np.zeros(len(rows)) if series.also_exported_w is None else series.also_exported_w[rows]
        # A reading's power is the net flow at the grid, whichever total the file gives.
        if series.generation_w is None or series.net_of_generation:
            power_w = power_w - exported_w
        if series.generation_w is not None:
            generation_w = np.nan_to_num(series.generation_w[rows]).astype(float)
            power_w = power_w if series.net_of_generation else power_w - generation_w
        both_ways_w = (exported_w + np.minimum(power_w, 0)).clip(0)
        start_s, duration_s = series.start_s + rows * series.period_s, np.full(len(rows), series.period_s)
        submeters_w = {name: watts[rows] for name, watts in series.appliances_w.items()}
        yield Readings(start_s, duration_s, power_w, generation_w, both_ways_w), submeters_w


class StepDetector:
    """Finds where the power leaves its level, and where it settles again. Slow drift moves the level instead.

    A clean step is reported at its second reading, and a ramp when it ends.
    """

    def __init__(self, saved: Mapping[str, Any] | None = None) -> None:
        saved = saved or {}
        self._level_w: float = saved.get("level_w", 0.0)
        self._noise_w: float = saved.get("noise_w", 2.0)
        """The mean change from one steady reading to the next."""
        self._end_s: float = saved.get("end_s") or -np.inf
        self._last_w: float = saved.get("last_w", 0.0)
        self._held: list[tuple[float, float]] = []
        """The times and the watts of the readings since the power left its level."""

    def detect(self, readings: Readings) -> Iterator[Event]:
        """Yield the steps that these readings complete."""
        columns = (readings.time_s, readings.duration_s, readings.consumed_w)
        for time_s, duration_s, watts in zip(*(column.tolist() for column in columns), strict=True):
            if abs(time_s - self._end_s) > _BRIDGED_S:
                yield from self.release()
                self._level_w = self._last_w = watts
            self._end_s = time_s + duration_s
            if self._held and self._turns(time_s, watts):
                yield from self.release(restless=True)
            if self._held or abs(watts - self._level_w) >= self._least_w:
                self._held.append((time_s, watts))
                if self._has_settled():
                    yield from self.release()
            else:
                self._noise_w += (abs(watts - self._last_w) - self._noise_w) * min(duration_s / _NOISE_S, 0.2)
                self._level_w += (watts - self._level_w) * min(duration_s / _LEVEL_S, 0.7)
            self._last_w = watts

    def release(self, *, restless: bool = False) -> Iterator[Event]:
        """Take the last reading as the new level, and yield the step to it if there is one."""
        held, self._held = self._held, []
        if not held:
            return
        delta_w, least_w = held[-1][1] - self._level_w, self._least_w
        self._level_w += delta_w
        if abs(delta_w) >= least_w:
            yield Event(held[0][0], delta_w, 0.0, self._level_w, Observation(quantities={STEP: abs(delta_w)}))
        if restless or abs(delta_w) < least_w:
            self._noise_w += (least_w - self._noise_w) * 0.1

    def saved(self) -> dict[str, Any]:
        """Return plain values from which a new detector can go on."""
        return {"level_w": self._level_w, "noise_w": self._noise_w, "end_s": self._end_s, "last_w": self._last_w}

    @property
    def _least_w(self) -> float:
        return max(_LEAST_STEP_W, _LEAST_NOISES * self._noise_w, _LEAST_SHARE * abs(self._level_w))

    def _agree(self, one_w: float, next_w: float) -> bool:
        return abs(next_w - one_w) < max(_CALM * self._least_w, _CALM_SHARE * abs(one_w - self._level_w))

    def _turns(self, time_s: float, watts: float) -> bool:
        """Whether the power heads back before it has settled, as in a brief pulse, or jumps in the midst of a ramp."""
        first_s, last_s = self._held[0][0], self._held[-1][0]
        pace_w = max(abs(self._last_w - self._level_w) / len(self._held), self._least_w)
        if last_s - first_s >= _INRUSH_S and abs(watts - self._last_w) > _JUMP * pace_w:
            return True
        back = (watts - self._last_w) * (self._last_w - self._level_w) < 0
        return back and time_s - first_s >= _INRUSH_S and not self._agree(self._last_w, watts)

    def _has_settled(self) -> bool:
        """Whether the last held reading is the new level. `mean_slope_w` is the change a reading before it."""
        held = self._held
        if len(held) < 2:
            return False
        (before_s, before_w), (now_s, now_w) = held[-2:]
        if len(held) >= _MOST_HELD and now_s - held[0][0] >= _LONGEST_HOLD_S:
            return True
        mean_slope_w = (before_w - self._level_w) / (len(held) - 1)
        if len(held) == 2 and abs(mean_slope_w) > 2 * _JUMP * abs(now_w - before_w):
            return True
        climbing = mean_slope_w != 0 and (now_w - before_w) / mean_slope_w > 0.7
        if len(held) == 2 and now_w - self._level_w >= self._least_w:
            # An inrush has passed, or a slow meter's first reading held only a part of the step.
            is_brief = now_s - before_s < _INRUSH_S
            if is_brief and now_w < before_w:
                return True
            if not is_brief and (not climbing or now_w - before_w > 1.4 * mean_slope_w):
                return True
        return self._agree(before_w, now_w) and not climbing
