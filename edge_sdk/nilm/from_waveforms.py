"""NILM on a waveform: one stream's readings and events become named runs, whose watts go to the ledger.

    an event   -> the recogniser names it -> the tracker starts or ends a run -> stored
    a reading  -> the tracker shares its watts among the runs that are on     -> `Accounts.book_runs`, at the next save

Every few minutes the recent runs get their final names, and their energy follows.

There are three kinds of time. The *stream's* counts from its first sample. *Metered* time is the same, set to start
now, and gives runs their lengths. *Unix* time dates things. They part when a recording is replayed flat out, and when
a board's clock is set.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from edge_sdk.core.observation import Observation
from edge_sdk.io.store.series import BY_RUNS, QUARTER_S
from edge_sdk.nilm.accounts import Accounts
from edge_sdk.nilm.labels.labels import Labels
from edge_sdk.nilm.naming import SHIPPED
from edge_sdk.nilm.naming.recogniser import Naming, Recogniser
from edge_sdk.nilm.records.clock import MeterClock
from edge_sdk.nilm.records.events import LABELLED, StoredEvent
from edge_sdk.nilm.records.latest import ActiveLoad, LatestReading, save_is_due
from edge_sdk.nilm.records.minute_writer import MinuteWriter
from edge_sdk.nilm.switching import Switching
from edge_sdk.nilm.waveform.tracker import Transfer, WaveformTracker
from edge_sdk.sensing.waveform import Event, Reading

TRACKER_FACT = "running"
"""Where the store keeps the tracker's state, so that what is on stays on through a restart."""
_LOOK_EVERY_S = 1.0  # For labels and requests from other processes.
_SLACK_S = 10.0  # By which a live stream may trail the clock.
_RENAME_EVERY_S = 300.0
_RENAMED_FOR_S = 3 * 3600.0  # A run's name may change for this long.


class WaveformDisaggregator:
    """Meters one stream. Call `save_and_name` at its end.

    Args:
        labels: The household's labels, and through them its runs and minutes.
        accounts: The ledger, which is given each run's watts.
        recogniser: Names each event.
        clock: Dates the readings.
        submeters: Gives smart plugs' present watts by appliance.
        resume: Whether what was on at the last save is still on.
    """

    def __init__(
        self,
        labels: Labels,
        accounts: Accounts,
        recogniser: Recogniser,
        clock: MeterClock,
        submeters: Callable[[], Mapping[str, float]] = dict,
        *,
        resume: bool = False,
    ) -> None:
        self._db, self._history, self._runs = labels.store.db, labels.history, labels.runs
        self._minutes, self._accounts, self._namer = labels.estimates.minutes, accounts, labels.namer
        self._recogniser, self._clock, self._submeters = recogniser, clock, submeters
        saved = self._db.get(TRACKER_FACT) if resume else None
        self._tracker = WaveformTracker(recogniser, saved, labels.store.examples)
        self._writer = MinuteWriter(self._minutes, clock, BY_RUNS)
        self._event_before = self._history.last_id
        self._move_energy = self._accounts.begin_stream(clock.now())

        self._origin_s = max(clock.now(), self._runs.metered_s)  # The metered time of the stream's start.
        self._time_s = self._at_s = -math.inf  # The stream's time and the Unix time of the last reading's end.
        self._unnamed_since_s = math.inf  # The stream's time from which runs lack their final names.
        self._looked_s = -math.inf
        self._last: tuple[Reading, list[tuple[int, float]]] | None = None  # With each run's watts in it.
        self._names: dict[int, str] = {}  # Of the runs that are on.
        self._always_on_w = 0.0

        # What has gathered since the last save.
        self._unsaved_since_s = -math.inf
        self._readings: list[tuple[float, float, float | None, float]] = []
        self._joules: defaultdict[int, float] = defaultdict(float)
        self._ends: dict[int, tuple[float, float]] = {}
        self._switched = True
        self._refresh_names(self._runs.on())

    @property
    def latest(self) -> LatestReading:
        """The latest reading, and what is on."""
        if self._last is None:
            return LatestReading()
        reading, shares = self._last
        return LatestReading(
            self._at_s,
            float(reading.power_w),
            float(reading.voltage_v),
            float(reading.current_a),
            float(reading.mains_hz),
            tuple(ActiveLoad(self._names.get(run, ""), float(watts), run) for run, watts in shares if run),
            generation_w=reading.generation_w and float(reading.generation_w),
            always_on_w=self._always_on_w,
        )

    def take(self, items: Iterable[Reading | Event]) -> Iterator[Switching]:
        """Meter readings and events, in order, and yield each event that counts."""
        for item in items:
            if isinstance(item, Reading):
                self._take_reading(item)
            else:
                yield from map(self._take_event, self._tracker.corrected(item))

    def save_and_name(self) -> None:
        """Save, and give the recent runs their final names. It is done every few minutes, and at the end."""
        with self._db.transaction():
            self._save()
            if self._unnamed_since_s < math.inf:
                since_s = self._origin_s + self._unnamed_since_s - _RENAMED_FOR_S
                self._unnamed_since_s = math.inf
                self._namer.rename_recent(since_s, self._origin_s + self._time_s)
                self._refresh_names(self._names)
                self._always_on_w = self._minutes.always_on_w(int(self._at_s // 60) + 1)

    def _take_reading(self, reading: Reading) -> None:
        duration_s, at_s = reading.duration_s, self._clock.now()
        if self._readings and self._starts_a_quarter(at_s - duration_s / 2):
            self._save()
            at_s = self._clock.now()  # Saving may have found the clock wrong.
        if not self._readings:
            self._unsaved_since_s = at_s - duration_s
        self._at_s, self._time_s = at_s, reading.time_s + duration_s
        self._unnamed_since_s = min(self._unnamed_since_s, reading.time_s)

        shares = self._tracker.share(reading)
        for run, watts in shares:
            self._ends[run] = (at_s, self._origin_s + self._time_s)
            self._joules[run] += watts * duration_s
        self._readings.append((duration_s, reading.power_w, reading.generation_w, sum(watts for _, watts in shares)))
        self._writer.add(reading, self._submeters())
        self._last = (reading, shares)

        due = self._switched  # Other processes are to see an event's effect at once.
        if at_s - self._looked_s >= _LOOK_EVERY_S:
            self._looked_s = at_s
            self._refresh_names(self._names)
            due |= save_is_due(self._db, at_s - self._unsaved_since_s, self._time_s)
        if due and self._time_s - self._unnamed_since_s >= _RENAME_EVERY_S:
            self.save_and_name()
        elif due:
            self._save()

    def _starts_a_quarter(self, middle_s: float) -> bool:
        """One save books one quarter hour. A reading belongs to the quarter in which its middle lies."""
        return middle_s >= self._at_s and middle_s // QUARTER_S != (self._at_s - 1e-3) // QUARTER_S

    def _save(self) -> None:
        with self._db.transaction():
            if step_s := self._clock.step():
                self._redate(step_s)
            self._db.set(TRACKER_FACT, self._tracker.saved())
            if self._last is None or not self._readings:
                return
            self._writer.write()
            quarter = int(max(self._unsaved_since_s, self._at_s - 1e-3) // QUARTER_S)
            self._always_on_w = self._always_on_w or self._minutes.always_on_w(15 * (quarter + 1))
            self._accounts.book_runs(quarter, self._joules, np.array(self._readings, float), self._always_on_w)

            on = [run for run, _ in self._last[1]]
            self._runs.extend(self._ends, on)
            transfers, revisions = self._tracker.hindsight()
            self._transfer(transfers)
            for run, seen in revisions.items():
                self._revise(run, seen)
            self._refresh_names(on)
            self.latest.save(self._db)
            self._readings, self._joules, self._ends, self._switched = [], defaultdict(float), {}, False

    def _take_event(self, event: Event) -> Switching:
        self._refresh_names(self._names)
        seen = self._tracker.alone(event.observation)
        naming = self._recogniser.name(seen)
        appliance, by = naming.appliance, naming.by
        if not (appliance and by == "example") and (whole := self._tracker.state_of(event)):
            appliance, by = whole, "state"
        with self._db.transaction():
            if event.delta_w > 0:
                entry = self._rise(event, seen, appliance, by)
            else:
                entry = self._fall(event, seen, appliance, by, naming)
        self._switched = True
        return Switching(event, entry, naming)

    def _rise(self, event: Event, seen: Observation, appliance: str, by: str) -> StoredEvent:
        """Start a run. If it is a further state of an appliance that is on, it takes that one's name."""
        at_s, start_s = self._dated(event.time_s), self._origin_s + event.time_s
        entry = self._history.add(at_s, float(event.delta_w), seen, appliance, by, start_s=start_s)
        if by != "example":
            self._runs.guess(entry.id, appliance, by)
        if first := self._tracker.rise(entry.id, event, appliance):
            self._runs.follow(entry.id, first)
            self._runs.rename({entry.id: (self._history.name_of(first), "state")}, publish=True)
            (entry,) = self._history.entries([entry.id])
        self._names[entry.id] = entry.appliance
        return entry

    def _fall(self, event: Event, seen: Observation, appliance: str, by: str, naming: Naming) -> StoredEvent:
        """End the runs that a fall undoes. It takes the name of its run, if that has one."""
        at_s, start_s = self._dated(event.time_s), self._origin_s + event.time_s
        fall = self._tracker.fall(event, appliance)
        ended, run = fall.ended, fall.run
        if fall.left is not None:
            run = self._divide(run, event, naming, *fall.left)
            ended = [*ended, run]
        for each in ended:
            self._guess_again(each, start_s)
        if (owner := self._history.name_of(run)) not in ("", appliance):
            appliance, by = owner, "pair"
        entry = self._history.add(at_s, float(event.delta_w), seen, appliance, by, ended, run=run, start_s=start_s)
        if not run and by != "example":
            self._runs.guess(entry.id, appliance, by)
        if fall.missed:
            self._save()  # The energy must be booked before it can move.
            self._transfer(replace(moved, run=entry.id) for moved in fall.missed)
        return entry

    def _guess_again(self, run: int, stop_s: float) -> None:
        """Name a run that was only guessed at, now that its length and its period are known."""
        seen = self._history.note_timing(run, stop_s)
        for entry in self._history.entries([run]):
            if seen is not None and entry.by in ("", SHIPPED, "model"):
                naming = self._recogniser.name(seen)
                if naming.by != "example" and naming.appliance != entry.appliance:
                    self._runs.guess(run, naming.appliance, naming.by)
                    self._runs.rename({run: (naming.appliance, naming.by)}, publish=True)

    def _divide(self, run: int, fall: Event, naming: Naming, left_w: float, left: Observation) -> int:
        """Make two runs of one, now that a part of it has gone off alone. Return that part."""
        gone_w = -float(fall.delta_w)
        self._save()
        for whole in self._history.entries([run]):
            part = self._history.add(whole.at_s, gone_w, fall.observation, whole.appliance, whole.by).id
            self._history.revise(run, left_w, left)
            self._runs.divide(run, part, gone_w / (gone_w + left_w))
            for each, named in ((part, naming), (run, self._recogniser.name(left))):
                self._runs.guess(each, named.appliance if named.by != "example" else "", named.by)
                self._runs.rename({each: (named.appliance, named.by)}, publish=True)
            self._refresh_names(self._names)
            return part
        return 0

    def _transfer(self, transfers: Iterable[Transfer]) -> None:
        for each in transfers:
            self._accounts.transfer(each.run, each.giver, each.joules, self._dated(each.from_s), self._dated(each.to_s))

    def _revise(self, run: int, seen: Observation) -> None:
        """Keep what a drifting run has turned out to look like, and name it if that matches an example."""
        for entry in self._history.entries([run]):
            self._history.revise(run, entry.delta_w, seen)
            naming = self._recogniser.name(seen)
            if naming.appliance and naming.by == "example" and entry.by not in LABELLED:
                self._runs.rename({run: (naming.appliance, naming.by)}, publish=True)

    def _refresh_names(self, runs: Iterable[int]) -> None:
        """Learn of labels, which may come from another process."""
        if (names := self._history.names(list(runs))) != self._names:
            self._names = names
            self._tracker.rename(names)

    def _dated(self, time_s: float) -> float:
        """Return the Unix time of a moment in the stream. A replay that outruns the clock is dated as it is read."""
        # The readings that show a step wait for its steady state, so the last one taken may be minutes old.
        now_s = self._clock.now()
        in_step = abs(self._at_s - self._origin_s - self._time_s) < 0.1 * self._time_s + _SLACK_S
        return min(self._at_s + time_s - self._time_s, now_s) if in_step else now_s

    def _redate(self, step_s: float) -> None:
        """Move all that this stream has written, because the clock was wrong by so much."""
        self._move_energy(self._event_before, self._at_s, step_s)
        self._history.redate(self._event_before, step_s)
        self._writer.redate(step_s)
        self._at_s += step_s
        self._unsaved_since_s += step_s
        self._ends = {run: (at_s + step_s, stop_s) for run, (at_s, stop_s) in self._ends.items()}
