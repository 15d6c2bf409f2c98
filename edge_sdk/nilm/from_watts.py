"""NILM on watts alone: readings become minutes, in which the separator finds each appliance's watts.

    readings -> `Minutes` -> `Estimates` asks the separator -> `Accounts.book_minutes`
             -> steps in power, which a person can tap to label; they decide no energy

A file is booked with hindsight at once. A live meter asks the separator about the day up to now, at each step and each
minute, and books the last two hours from that answer. Once an hour it books with all the hindsight that there is.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.io.store.series import BY_SEPARATOR
from edge_sdk.methods.separator.network import DAY
from edge_sdk.methods.separator.types import on_watts
from edge_sdk.nilm.labels.labels import Labels
from edge_sdk.nilm.naming.recogniser import Naming
from edge_sdk.nilm.records.clock import MeterClock
from edge_sdk.nilm.records.events import StoredEvent
from edge_sdk.nilm.records.latest import ActiveLoad, LatestReading, save_is_due
from edge_sdk.nilm.records.minute_writer import MinuteWriter
from edge_sdk.nilm.records.minutes import always_on_w, separable
from edge_sdk.nilm.switching import Switching
from edge_sdk.sensing.watts import Readings, StepDetector
from edge_sdk.sensing.waveform import Event, Reading
from firmware_bridge.core.recorded import COARSEST_PERIOD_S

_REVISED_MINUTES = 120
_HINDSIGHT_EVERY_S = 3600.0
_SEARCH_EVERY_S = 50.0  # In between, the types that the day has not shown are not looked for.


class WattsDisaggregator:
    """Meters one stream or one file.

    Attributes:
        latest: The latest reading, and what is on.
    """

    def __init__(self, labels: Labels) -> None:
        self._labels, self._db, self._history = labels, labels.store.db, labels.history
        self._estimates, self._steps = labels.estimates, labels.estimates.steps
        self.latest = LatestReading()
        self._rises = self._steps.on()  # Those that no fall has ended.
        self._loads: list[ActiveLoad] = []  # What was on at the separator's last answer.
        self._always_on_w = 0.0
        self._absent, self._searched_s = 0, -math.inf

    def replay(self, readings: Readings, submeters_w: dict[str, Array], period_s: Array | float) -> list[Switching]:
        """Meter a part of a file, and return its events. Earlier parts are not booked again for its labels.

        Args:
            readings: Their times are Unix times.
            submeters_w: By appliance, the watts in each reading or NaN. They become labels.
            period_s: How far apart the file's readings are: one number, or one for each.
        """
        db, estimates = self._db, self._estimates
        start = int(readings.time_s[0] // 60)
        stop = math.ceil((readings.time_s + readings.duration_s)[-1] / 60)
        with db.transaction():
            is_new = estimates.minutes.add(readings, period_s)
            shows_steps = is_new & (period_s <= COARSEST_PERIOD_S)
            detector = StepDetector(db.get("steps"))
            events = list(detector.detect(Readings(*(column[shows_steps] for column in readings))))
            db.set("steps", detector.saved())
            entries = [self._steps.add(event, event.time_s, self._rises) for event in events]
            if submeters_w:
                estimates.minutes.add_submeters(readings, submeters_w)
                self._labels.submetered(start, stop, "dataset")
            estimates.catch_up(relabelled=False)

            self._note_loads(estimates.watts(stop - 1, stop))
            generation_w = None if np.isnan(readings.generation_w[-1]) else float(readings.generation_w[-1])
            self._show(LatestReading(time.time(), float(readings.power_w[-1]), generation_w=generation_w))
            self.latest.save(db)
            return self._switchings(events, entries)

    def watch(
        self, readings: Iterable[Reading], clock: MeterClock, submeters: Callable[[], Mapping[str, float]]
    ) -> Iterator[Switching]:
        """Meter live readings, and yield each event. `submeters` gives smart plugs' present watts by appliance."""
        writer, detector = MinuteWriter(self._estimates.minutes, clock, BY_SEPARATOR), StepDetector()
        event_before, hindsight_s, saved_s = self._history.last_id, -math.inf, 0.0
        try:
            for reading in readings:
                if step_s := clock.step():
                    writer.redate(step_s)
                    self._history.redate(event_before, step_s)
                    self._rises, hindsight_s = self._steps.on(), -math.inf
                writer.add(reading, submeters())
                fields = (
                    reading.time_s,
                    reading.duration_s,
                    reading.power_w,
                    reading.generation_w,
                    reading.both_ways_w,
                )
                events = list(detector.detect(Readings.of([fields])))
                latest = LatestReading(min(writer.end_s, clock.now()), float(reading.power_w), age_s=reading.age_s)
                self._show(replace(latest, generation_w=reading.generation_w, good_for_s=reading.good_for_s))

                time_s = reading.time_s + reading.duration_s
                if due := save_is_due(self._db, time_s - saved_s, time_s):
                    saved_s = time_s
                elif not events:
                    continue
                with self._db.transaction():
                    writer.write()
                    entries = [self._steps.add(each, writer.origin_s + each.time_s, self._rises) for each in events]
                    if writer.end_s - hindsight_s >= _HINDSIGHT_EVERY_S:
                        hindsight_s = writer.end_s
                        self._estimates.catch_up(relabelled=False)
                    self._separate(writer, book=due)
                yield from self._switchings(events, entries)
        finally:
            with self._db.transaction():
                writer.write()
                self._estimates.catch_up(relabelled=False)

    def _separate(self, writer: MinuteWriter, *, book: bool) -> None:
        """Ask the separator what is on. To answer before a minute is over, it is shown one more like the present."""
        estimates, stop = self._estimates, math.ceil(writer.end_s / 60 - 1e-4)
        if book:
            self._labels.submetered(stop - DAY, stop, "plug")
        first, appliances = stop + 1 - DAY, estimates.appliances()
        day = estimates.minutes.read(first, stop + 1)
        summaries = separable(day)
        summaries[-1] = writer.next_minute()
        if writer.end_s - self._searched_s >= _SEARCH_EVERY_S:
            self._absent, self._searched_s = 0, writer.end_s
        watts, self._absent = estimates.separate(summaries, appliances, self._absent)

        start = stop - _REVISED_MINUTES
        self._steps.name(first, watts, start, stop, appliances.kinds)
        if book:  # In whole quarter hours.
            estimates.keep(first, day, watts, start // 15 * 15, math.ceil(stop / 15) * 15, publish=True)
        self._always_on_w = always_on_w(day)
        self._note_loads(watts)
        self._show(self.latest)
        self.latest.save(self._db)

    def _note_loads(self, watts: Mapping[str, Array]) -> None:
        """Note what is on in the last minute. Rises with no name are listed too, so that a person can name them."""
        rises = self._history.entries([rise.id for rise in self._rises])
        newest_rise = {rise.appliance: rise.id for rise in rises}
        kind_of = self._estimates.appliances().kind_of
        self._loads = [
            ActiveLoad(name, float(series[-1]), newest_rise.get(name, 0))
            for name, series in watts.items()
            if series[-1] > on_watts(kind_of(name))
        ] + [ActiveLoad("", rise.delta_w, rise.id) for rise in rises if not rise.appliance]

    def _show(self, reading: LatestReading) -> None:
        """Make a reading the latest. Between two answers of the separator, what is on shrinks with the total."""
        reading = replace(reading, on=(), always_on_w=self._always_on_w)
        hidden_generation = reading.power_w < 0 and reading.generation_w is None
        left_w = math.inf if hidden_generation else reading.consumed_w
        on = []
        for load in self._loads:
            if left_w > load.watts / 2:
                on.append(replace(load, watts=min(load.watts, left_w)))
                left_w -= on[-1].watts
        self.latest = replace(reading, on=tuple(on))

    def _switchings(self, events: list[Event], entries: list[StoredEvent]) -> list[Switching]:
        """The entries are read again, since the separator has named them meanwhile."""
        named = {entry.id: entry for entry in self._history.entries([entry.id for entry in entries])}
        switchings = []
        for event, unnamed in zip(events, entries, strict=True):
            entry = named.get(unnamed.id, unnamed)
            switchings.append(Switching(event, entry, Naming(entry.appliance, entry.by, float(bool(entry.appliance)))))
        return switchings
