"""Readings at any times, as means on a regular grid. Where nothing was measured the grid holds NaN.

A slot's mean is a difference of the running integral of `Spans`, so energy is kept whatever the two spacings are.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timezone

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.core.errors import DataError
from firmware_bridge.core.recorded import COARSEST_PERIOD_S
from firmware_bridge.datasets.readings.spans import LONGEST_HOLD_S, Spans
from firmware_bridge.datasets.text.table import Numbers

LONGEST_PERIOD_S = 3600
"""Readings that are further apart are spread over slots of this length."""
_PERIODS_S = np.array([1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 30, 60, 120, 180, 300, 600, 900, 1200, 1800, 3600])
# A stray date would otherwise turn a small file into a grid of decades.
_FREE_SLOTS, _SLOTS_A_READING = 6_000_000, 30
_SLOTS_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class TimeGrid:
    """Evenly spaced slots of time."""

    start_s: float
    period_s: float
    slots: int

    @classmethod
    def over(cls, series: Sequence[Spans], file: str) -> "TimeGrid":
        """Return the grid that covers all these series, at about the spacing of the finest.

        Raises:
            DataError: There are no readings, or most of the time between the first and the last has none.
        """
        if not (series := [spans for spans in series if len(spans.starts_s)]):
            raise DataError(f"{file} has readings at only one time; a power series needs more")
        finest = min(series, key=lambda spans: spans.spacing_s)
        usual_s, first_s = finest.spacing_s, min(float(spans.starts_s[0]) for spans in series)
        steady = usual_s >= 1 and np.mean(np.abs(finest.lengths_s - usual_s) < 1e-3) > 0.9
        if steady or usual_s > LONGEST_PERIOD_S:
            period_s, start_s = min(usual_s, LONGEST_PERIOD_S), first_s
        else:
            period_s = float(_PERIODS_S[np.abs(np.log(_PERIODS_S / usual_s)).argmin()])
            start_s = first_s // period_s * period_s
        last_s = -math.inf
        for spans in series:
            is_spread = spans.of_energy or usual_s > 1.5 * period_s  # Then the last reading's whole length counts.
            last_s = max(last_s, spans.starts_s[-1] + (spans.lengths_s[-1] - 1e-3 if is_spread else 0))
        slots = math.floor((last_s - start_s) / period_s + 1e-7) + 1
        if slots > _FREE_SLOTS + _SLOTS_A_READING * sum(len(spans.starts_s) for spans in series):
            times_s = np.sort(np.concatenate([[last_s], *(spans.starts_s for spans in series)]))
            ends = (datetime.fromtimestamp(t, timezone.utc) for t in times_s[np.diff(times_s).argmax() :][:2])
            raise DataError(
                f"{file} has no readings from {' to '.join(f'{end:%Y-%m-%d}' for end in ends)}, which is "
                "most of its span; correct a wrong date, or split the file there"
            )
        return cls(start_s, float(period_s), slots)

    def means(self, spans: Spans) -> NDArray[np.float32]:
        """Return each slot's mean power in watts, with shape (slots,)."""
        means = np.full(self.slots, np.nan, np.float32)
        if not len(spans.starts_s):
            return means
        if not spans.on_change and (spans.lengths_s == self.period_s).all():
            slots = (spans.starts_s - self.start_s) / self.period_s
            if slots[0] >= 0 and slots[-1] < self.slots and not (slots % 1).any():  # A reading a slot.
                means[slots.astype(np.intp)] = spans.watts
                return means
        for at in range(0, self.slots, _SLOTS_AT_ONCE):
            edges_s = self.start_s + np.arange(at, min(at + _SLOTS_AT_ONCE, self.slots) + 1) * self.period_s
            means[at : at + _SLOTS_AT_ONCE] = self._between(edges_s, spans)
        return means

    def spacings(self, spans: Spans) -> NDArray[np.float32] | None:
        """Return the seconds of the reading that each slot lies in, or None if no reading is unusually long.

        Power that is logged on change still shows appliances however long it holds, so it counts as no coarser.
        """
        is_long = spans.lengths_s > 2 * max(self.period_s, spans.spacing_s)
        if not is_long.any():
            return None
        middles_s = self.start_s + (np.arange(self.slots) + 0.5) * self.period_s
        lengths_s = np.where(is_long, spans.lengths_s, 0).clip(max=np.inf if spans.of_energy else COARSEST_PERIOD_S)
        return lengths_s.astype(np.float32)[np.maximum(spans.starts_s.searchsorted(middles_s, "right") - 1, 0)]

    def _between(self, edges_s: Numbers, spans: Spans) -> Numbers:
        """Return the mean watts between each two edges."""
        reading = np.maximum(spans.starts_s.searchsorted(edges_s, "right") - 1, 0)
        near = slice(reading[0], reading[-1] + 1)
        watts, starts_s, reading = spans.watts[near].astype(np.float64), spans.starts_s[near], reading - reading[0]
        held_s = spans.lengths_s[near].copy()
        if spans.on_change and near.stop == len(spans.starts_s):
            held_s[-1] = LONGEST_HOLD_S
        held_s[np.isnan(watts)] = 0
        within_s = np.clip(edges_s - starts_s[reading], 0, held_s[reading])

        def integral(values: Numbers) -> Numbers:
            return np.asarray(np.diff(np.r_[0, np.cumsum(values * held_s)][reading] + values[reading] * within_s))

        covered_s, joules = integral(np.ones(len(watts))), integral(np.nan_to_num(watts))
        # Power that was seen for a part of a slot stands for all of it. Measured energy must not grow so.
        seconds = self.period_s if spans.of_energy else covered_s
        return np.round(joules / np.where(covered_s > 1e-3, seconds, np.nan), 3)
