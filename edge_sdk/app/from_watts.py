"""The path from readings of watts alone to the ledger: readings become minutes, and the separator books those.

A file is booked with hindsight at once. A live meter asks the separator about the day up to now at each step and each
minute, and books the last two hours from that answer. Once an hour it books with all the hindsight that there is.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, replace

import numpy as np

from edge_sdk.app.household import Household
from edge_sdk.core.arrays import Array
from edge_sdk.io.store.series import BY_SEPARATOR
from edge_sdk.ledger.flows import always_on_w
from edge_sdk.methods.separator.network import DAY
from edge_sdk.methods.separator.types import on_watts
from edge_sdk.nilm.naming.recogniser import Naming
from edge_sdk.nilm.records.clock import MeterClock
from edge_sdk.nilm.records.events import StoredEvent
from edge_sdk.nilm.records.latest import ActiveLoad, LatestReading, Switching
from edge_sdk.nilm.records.minute_writer import MinuteWriter
from edge_sdk.nilm.records.minutes import separable
from edge_sdk.nilm.records.saving import is_due
from edge_sdk.sensing.watts import Readings, StepDetector
from edge_sdk.sensing.waveform import Event, Reading
from firmware_bridge.core.recorded import COARSEST_PERIOD_S

_REVISED = 120  # Minutes.
_SETTLE_EVERY_S = 3600.0
_SEARCH_EVERY_S = 50.0  # In between, the types that the day has not shown are not looked for.


class WattsPipeline:
    """Meters one stream or one file.

    Attributes:
        present: The latest reading, and what is on.
    """

    def __init__(self, household: Household) -> None:
        self._home, self._db, self._estimates = household, household.store.db, household.estimates
        self._on, self.latest = self._estimates.steps.on(), LatestReading()
        self._draws: tuple[ActiveLoad, ...] = ()
        self._always_on_w, self._absent, self._searched_s = 0.0, 0, -math.inf

    def replay(self, readings: Readings, submeters_w: dict[str, Array], period_s: Array | float) -> list[Switching]:
        """Meter a part of a file, whose times are Unix times. Return its events."""
        home, db, detector = self._home, self._db, StepDetector(self._db.get("steps"))
        with db.transaction():
            unmetered = self._estimates.minutes.add(readings, period_s)
            fresh = Readings(*(column[unmetered & (period_s <= COARSEST_PERIOD_S)] for column in readings))
            events = list(detector.detect(fresh))
            db.set("steps", detector.saved())
            entries = [self._estimates.steps.add(event, event.time_s, self._on) for event in events]
            start, stop = int(readings.time_s[0] // 60), math.ceil((readings.time_s + readings.duration_s)[-1] / 60)
            if submeters_w:
                self._estimates.minutes.add_submeters(readings, submeters_w)
                home.labels.submetered(start, stop, "dataset")
            self._estimates.catch_up()
            self._show({name: watts[0] for name, watts in self._estimates.watts(stop - 1, stop).items()})
            generation_w = None if np.isnan(readings.generation_w[-1]) else float(readings.generation_w[-1])
            self._read(LatestReading(time.time(), float(readings.power_w[-1]), generation_w=generation_w))
            db.set("present", asdict(self.latest))
            return self._switchings(events, entries)

    def watch(
        self, readings: Iterable[Reading], clock: MeterClock, submeters: Callable[[], Mapping[str, float]]
    ) -> Iterator[Switching]:
        """Meter live readings, and yield each event."""
        recorder, detector = MinuteWriter(self._estimates.minutes, clock, BY_SEPARATOR), StepDetector()
        first_event, settled_s, saved_s = self._home.history.last_id, -math.inf, 0.0
        try:
            for reading in readings:
                if step_s := clock.step():
                    recorder.redate(step_s)
                    self._home.history.redate(first_event, step_s)
                    self._on, settled_s = self._estimates.steps.on(), -math.inf
                recorder.add(reading, submeters())
                fields = (reading.time_s, reading.duration_s, reading.power_w, reading.generation_w, 0.0)
                events, entries = list(detector.detect(Readings.of([fields]))), []
                present = LatestReading(min(recorder.end_s, clock.now()), float(reading.power_w), age_s=reading.age_s)
                self._read(replace(present, generation_w=reading.generation_w, good_for_s=reading.good_for_s))
                now_s = reading.time_s + reading.duration_s
                if (due := is_due(self._db, now_s - saved_s, now_s)) or events:
                    saved_s = now_s if due else saved_s
                    with self._db.transaction():
                        recorder.write()
                        for event in events:
                            entries.append(self._estimates.steps.add(event, recorder.origin_s + event.time_s, self._on))
                        if recorder.end_s - settled_s >= _SETTLE_EVERY_S:
                            settled_s = recorder.end_s
                            self._estimates.catch_up(relabelled=False)
                        self._follow(recorder, book=due)
                yield from self._switchings(events, entries)
        finally:
            with self._db.transaction():
                recorder.write()
                self._estimates.catch_up(relabelled=False)

    def _follow(self, recorder: MinuteWriter, *, book: bool) -> None:
        """Ask the separator what is on. To answer before a minute is over, it is shown one more like the present."""
        estimates, stop = self._estimates, math.ceil(recorder.end_s / 60 - 1e-4)
        if book:
            self._home.labels.submetered(stop - DAY, stop, "plug")
        first, appliances = stop + 1 - DAY, estimates.appliances()
        day = estimates.minutes.read(first, stop + 1)
        summaries = separable(day)
        summaries[-1] = recorder.ahead()
        if recorder.end_s - self._searched_s >= _SEARCH_EVERY_S:
            self._absent, self._searched_s = 0, recorder.end_s
        watts, self._absent = estimates.separate(summaries, appliances, self._absent)
        estimates.steps.name(first, watts, stop - _REVISED, stop, appliances.kinds)
        if book:
            estimates.keep(first, day, watts, (stop - _REVISED) // 15 * 15, -(-stop // 15) * 15, publish=True)
        self._always_on_w = always_on_w(day)
        self._show({name: each[-1] for name, each in watts.items()})
        self._read(self.latest)
        self._db.set("present", asdict(self.latest))

    def _show(self, watts: Mapping[str, float]) -> None:
        """Note what is on. The rises that have no name are listed too, so that a person can name them."""
        rises, appliances = self._home.history.entries([rise.id for rise in self._on]), self._estimates.appliances()
        newest = {rise.appliance: rise.id for rise in rises}
        on = {name: float(each) for name, each in watts.items() if each > on_watts(appliances.kind_of(name))}
        named = [ActiveLoad(name, each, newest.get(name, 0)) for name, each in on.items()]
        self._draws = (*named, *(ActiveLoad("", rise.delta_w, rise.id) for rise in rises if not rise.appliance))

    def _read(self, present: LatestReading) -> None:
        """Between two answers of the separator, what is on shrinks with the total."""
        present = replace(present, on=(), always_on_w=self._always_on_w)
        left_w, on = math.inf if present.power_w < 0 and present.generation_w is None else present.consumed_w, []
        for draw in self._draws:
            if left_w > draw.watts / 2:
                on.append(replace(draw, watts=min(draw.watts, left_w)))
                left_w -= on[-1].watts
        self.latest = replace(present, on=tuple(on))

    def _switchings(self, events: list[Event], entries: list[StoredEvent]) -> list[Switching]:
        named = {entry.id: entry for entry in self._home.history.entries([entry.id for entry in entries])}
        pairs = ((event, named.get(entry.id, entry)) for event, entry in zip(events, entries, strict=True))
        return [Switching(event, e, Naming(e.appliance, e.by, float(bool(e.appliance)))) for event, e in pairs]
