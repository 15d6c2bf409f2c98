"""A live stream's readings, dated and written into `minutes`.

The minute in progress is written at each save, and replaced by the next. So the writer keeps that minute's readings,
and remembers what the store held before, as after a restart within the same minute.
"""

import statistics
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.io.store.series import BY_RUNS
from edge_sdk.nilm.records.clock import MeterClock
from edge_sdk.nilm.records.minutes import Minutes, best_of, minutes_of
from edge_sdk.sensing.watts import Readings
from edge_sdk.sensing.waveform import Reading

# How far a stream may be from the clock. A quiet device's readings come minutes late, once it confirms them.
_WAVEFORM_SLACK_S, _WATTS_SLACK_S = 10.0, 900.0


class _Dated(NamedTuple):
    fields: tuple[float, float, float, float | None, float]  # A row of `Readings`, in Unix time.
    submeters_w: Mapping[str, float]


class MinuteWriter:
    """The stream's own time counts from the moment that this is made."""

    def __init__(self, minutes: Minutes, clock: MeterClock, booked_by: int) -> None:
        self._minutes, self._clock, self._booked_by = minutes, clock, booked_by
        self.origin_s = self.end_s = self._began_s = clock.now()
        """The Unix times of the stream's start, and of the end of its last reading."""
        self._recent: list[_Dated] = []
        self._open = self._untouched = int(self.origin_s // 60)
        """The first minute that may still change, and the first that has never been written."""
        self._found: dict[int, Array] = {}
        """What the store held before, in the few minutes where it held anything."""

    def add(self, reading: Reading, submeters_w: Mapping[str, float]) -> None:
        """Take in a reading. A waveform that is replayed flat out has no room in the minutes, and is thinned."""
        late_s = self._clock.now() - (self.origin_s + reading.time_s + reading.duration_s)
        if late_s > (_WAVEFORM_SLACK_S if self._booked_by == BY_RUNS else _WATTS_SLACK_S):
            self.origin_s += late_s  # The stream has stalled, and goes on from now.
        elif self._booked_by == BY_RUNS and late_s < -_WAVEFORM_SLACK_S:
            self.origin_s -= reading.duration_s
            return
        start_s = self.origin_s + reading.time_s
        if self._recent and start_s - self.end_s > 60:
            self.write()
            self._recent = []
        fields = (start_s, reading.duration_s, reading.power_w, reading.generation_w, reading.both_ways_w)
        self._recent.append(_Dated(fields, submeters_w))
        self.end_s = start_s + reading.duration_s

    def write(self) -> None:
        """Bring the stored minutes up to the last reading."""
        if not self._recent:
            return
        readings = Readings.of([each.fields for each in self._recent])
        first, rows = minutes_of(readings, statistics.median(readings.duration_s.tolist()), self._booked_by)
        start, stop = max(self._open, first), first + len(rows)
        before = self._minutes.read(start, stop)
        for minute, row in enumerate(before, start):
            if minute >= self._untouched and row["seconds"]:
                self._found[minute] = row.copy()
        self._minutes.write(start, best_of(self._as_found(start, stop), rows[start - first :]))

        names = {name for each in self._recent for name in each.submeters_w if name}
        watts = {name: np.array([each.submeters_w.get(name, np.nan) for each in self._recent]) for name in names}
        self._minutes.add_submeters(readings, watts)
        self._open, self._untouched = stop - 1, stop
        # The minute before the open one is kept too, since a summary's first rise is measured from it.
        self._recent = [each for each in self._recent if sum(each.fields[:2]) > 60 * (self._open - 1)]

    def next_minute(self) -> Array:
        """Return the summary of the minute after the last one written, if the power stays as it is."""
        rows = [each.fields for each in self._recent]
        held_s = 60 * (self._open + 2) - self.end_s
        _, minutes = minutes_of(Readings.of([*rows, (self.end_s, held_s, *rows[-1][2:])]), 0)
        return np.asarray(minutes["summary"][-1])

    def redate(self, step_s: float) -> None:
        """Move all that has been written, to the nearest minute, because the clock was wrong by so much."""
        self.write()
        start, stop, step = int(self._began_s // 60), self._untouched, round(step_s / 60)
        own = self._minutes.read(start, stop)
        self._minutes.write(start, self._as_found(start, stop))
        own[[minute - start for minute in self._found]] = self._minutes.blank(1)
        self._minutes.write(start + step, best_of(self._minutes.read(start + step, stop + step), own))
        self.origin_s, self.end_s = self.origin_s + step_s, self.end_s + step_s
        self._open = self._untouched = int(self.end_s // 60)
        self._recent, self._found, self._began_s = [], {}, self.end_s

    def _as_found(self, start: int, stop: int) -> Array:
        rows = self._minutes.blank(stop - start)
        for minute, row in self._found.items():
            if start <= minute < stop:
                rows[minute - start] = row
        return rows
