"""The path from a waveform's readings and events to the ledger.

An event gets a first name, and the tracker makes it the start or the end of a run. Each reading's watts are shared
among the runs that are on. Every few minutes the recent runs get their final names.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from functools import partial

import numpy as np

from edge_sdk.app.household import Household
from edge_sdk.core.observation import Observation
from edge_sdk.io.store.series import BY_RUNS, QUARTER_S
from edge_sdk.ledger.flows import always_on_w, flows_w
from edge_sdk.methods.separator.network import DAY
from edge_sdk.nilm.labels.intervals import likelier
from edge_sdk.nilm.labels.run_names import Settler
from edge_sdk.nilm.naming.recogniser import SHIPPED, Naming, Recogniser
from edge_sdk.nilm.naming.table import LABELLED
from edge_sdk.nilm.records.clock import MeterClock
from edge_sdk.nilm.records.latest import ActiveLoad, LatestReading, Switching
from edge_sdk.nilm.records.minute_writer import MinuteWriter
from edge_sdk.nilm.records.saving import is_due
from edge_sdk.nilm.waveform.outcomes import Transfer
from edge_sdk.nilm.waveform.tracker import WaveformTracker
from edge_sdk.sensing.waveform import Event, Reading

_LOOK_EVERY_S = 1.0
_SLACK_S = 10.0  # By which a live stream may trail the clock.
_SETTLE_EVERY_S = 300.0
_UNSETTLED_S = 3 * 3600.0  # A run's name may change for this long.


class WaveformPipeline:
    """Meters one stream."""

    def __init__(
        self,
        household: Household,
        recogniser: Recogniser,
        tracker: WaveformTracker,
        clock: MeterClock,
        submeters: Callable[[], Mapping[str, float]] = dict,
    ) -> None:
        self._home, self._db = household, household.store.db
        self._recogniser, self._tracker = recogniser, tracker
        self._settler = Settler(household.store, partial(likelier, household.estimates))
        self._clock, self._submeters = clock, submeters
        self._recorder, self._always_on_w = MinuteWriter(household.estimates.minutes, clock, BY_RUNS), 0.0
        self._first_event, self._first_quarter = household.history.last_id, int(clock.now() // QUARTER_S)
        self._found = household.ledger.added(self._first_quarter, self._first_quarter + 96)
        """What the ledger held already for the day ahead, which stays where it is if the clock proves wrong."""
        # Metered time is the stream's own, set to start now. It runs ahead of the clock if a replay does.
        self._origin_s = max(clock.now(), household.runs.metered_s)
        self._time_s = self._at_s = self._since_s = -math.inf
        """The stream's time and the Unix time of the last reading's end, and the Unix time of the first unsaved."""
        self._unsettled_s, self._looked_s, self._switched = math.inf, -math.inf, True
        self._names: dict[int, str] = {}
        self._ends: dict[int, tuple[float, float]] = {}
        self._unsaved: list[tuple[float, float, float | None, float]] = []
        """Each reading's seconds, power, generation, and the watts of its runs."""
        self._kwh: defaultdict[int, float] = defaultdict(float)
        self._latest: tuple[float, Reading, list[tuple[int, float]]] | None = None
        self._follow_names(household.runs.on())

    @property
    def latest(self) -> LatestReading:
        """The latest reading, and what is on."""
        if self._latest is None:
            return LatestReading()
        at_s, reading, shares = self._latest
        on = tuple(ActiveLoad(self._names.get(run, ""), float(watts), run) for run, watts in shares if run)
        measured = (reading.power_w, reading.voltage_v, reading.current_a, reading.mains_hz)
        power_w, voltage_v, current_a, mains_hz = map(float, measured)
        generation_w = reading.generation_w and float(reading.generation_w)
        return LatestReading(
            at_s, power_w, voltage_v, current_a, mains_hz, on, generation_w=generation_w, always_on_w=self._always_on_w
        )

    def take(self, items: Iterable[Reading | Event]) -> Iterator[Switching]:
        """Meter readings and events, in order, and yield each event that counts."""
        for item in items:
            for part in self._tracker.prepare(item):
                if isinstance(part, Reading):
                    self._account(part)
                else:
                    yield self._record(part)

    def settle(self) -> None:
        """Save, and give the recent runs their final names."""
        with self._db.transaction():
            self._save()
            if self._unsettled_s < math.inf:
                since_s, self._unsettled_s = self._origin_s + self._unsettled_s - _UNSETTLED_S, math.inf
                self._settler.recent(since_s, self._origin_s + self._time_s)
                self._follow_names(self._names)
                now = int(self._at_s // 60) + 1
                self._always_on_w = always_on_w(self._home.estimates.minutes.read(now - DAY, now))

    def _account(self, reading: Reading) -> None:
        duration_s, at_s = reading.duration_s, self._clock.now()
        if self._since_s > -math.inf and not self._joins_unsaved(at_s, duration_s):
            self._save()
            at_s = self._clock.now()  # Saving may have found the clock wrong.
        if self._since_s == -math.inf:
            self._since_s = at_s - duration_s
        self._at_s, self._time_s = at_s, reading.time_s + duration_s
        self._unsettled_s = min(self._unsettled_s, reading.time_s)
        shares = self._tracker.share(reading)
        for run, watts in shares:
            self._ends[run] = (at_s, self._origin_s + self._time_s)
            self._kwh[run] += watts * duration_s / 3.6e6
        self._unsaved.append((duration_s, reading.power_w, reading.generation_w, sum(watts for _, watts in shares)))
        self._recorder.add(reading, self._submeters())
        self._latest = (at_s, reading, shares)
        self._keep_up(at_s)

    def _joins_unsaved(self, at_s: float, duration_s: float) -> bool:
        middle_s = at_s - duration_s / 2
        return middle_s // QUARTER_S == (self._at_s - 1e-3) // QUARTER_S or middle_s < self._at_s

    def _keep_up(self, now_s: float) -> None:
        """What a live meter owes to the other processes, and to a power cut."""
        due = self._switched
        if now_s - self._looked_s >= _LOOK_EVERY_S:
            self._looked_s = now_s
            self._follow_names(self._names)
            due |= is_due(self._db, now_s - self._since_s, self._time_s)
        if due and self._time_s - self._unsettled_s >= _SETTLE_EVERY_S:
            self.settle()
        elif due:
            self._save()

    def _record(self, event: Event) -> Switching:
        home, tracker = self._home, self._tracker
        self._follow_names(self._names)
        seen = tracker.alone(event.observation)
        naming = self._recogniser.name(seen)
        appliance, by, delta_w = naming.appliance, naming.by, float(event.delta_w)
        if not (appliance and by == "example") and (whole := tracker.state_of(event)):
            appliance, by = whole, "state"
        at_s, start_s = self._dated(event.time_s), self._origin_s + event.time_s
        with self._db.transaction():
            if delta_w > 0:
                entry = home.history.add(at_s, delta_w, seen, appliance, by, start_s=start_s)
                if by != "example":
                    home.runs.guess({entry.id: appliance}, by)
                if first := tracker.rise(entry.id, event, appliance):
                    home.runs.follow(entry.id, first)
                    home.runs.rename({entry.id: (home.history.names([first]).get(first, ""), "state")}, publish=True)
                    (entry,) = home.history.entries([entry.id])
                self._names[entry.id] = entry.appliance
            else:
                fall = tracker.fall(event, appliance)
                ended, run = fall.ended, fall.run
                if fall.left is not None:
                    run = self._divide(run, event, naming, *fall.left)
                    ended = [*ended, run]
                for each in ended:
                    self._guess_again(each, start_s)
                if (owner := home.history.names([run]).get(run)) not in (None, "", appliance):
                    appliance, by = owner or "", "pair"
                entry = home.history.add(at_s, delta_w, seen, appliance, by, ended, run=run, start_s=start_s)
                if not run and by != "example":
                    home.runs.guess({entry.id: appliance}, by)
                if fall.missed:
                    self._save()
                    self._transfer(replace(moved, run=entry.id) for moved in fall.missed)
        self._switched = True
        return Switching(event, entry, naming)

    def _guess_again(self, run: int, stop_s: float) -> None:
        """Name a run that was only guessed at, now that its length and rhythm are known."""
        home = self._home
        seen = home.history.note_timing(run, stop_s)
        for entry in home.history.entries([run]):
            if seen is not None and entry.by in ("", SHIPPED, "model"):
                naming = self._recogniser.name(seen)
                if naming.by != "example" and naming.appliance != entry.appliance:
                    home.runs.guess({run: naming.appliance}, naming.by)
                    home.runs.rename({run: (naming.appliance, naming.by)}, publish=True)

    def _divide(self, run: int, fall: Event, naming: Naming, left_w: float, left: Observation) -> int:
        """Make two runs of one, now that a part of it has gone off alone. Return that part."""
        home, gone_w = self._home, -float(fall.delta_w)
        self._save()
        for whole in home.history.entries([run]):
            part = home.history.add(whole.at_s, gone_w, fall.observation, whole.appliance, whole.by).id
            home.history.revise(run, left_w, left)
            home.runs.divide(run, part, gone_w / (gone_w + left_w))
            for each, named in ((part, naming), (run, self._recogniser.name(left))):
                home.runs.guess({each: named.appliance if named.by != "example" else ""}, named.by)
                home.runs.rename({each: (named.appliance, named.by)}, publish=True)
            self._follow_names(self._names)
            return part
        return 0

    def _transfer(self, transfers: Iterable[Transfer]) -> None:
        for moved in transfers:
            self._home.runs.transfer(
                moved.run, moved.giver, moved.joules, *map(self._dated, (moved.from_s, moved.to_s))
            )

    def _revise(self, run: int, seen: Observation) -> None:
        """Keep what a drifting run has turned out to look like, and name it if that matches an example."""
        home = self._home
        for entry in home.history.entries([run]):
            home.history.revise(run, entry.delta_w, seen)
            naming = self._recogniser.name(seen)
            if naming.appliance and naming.by == "example" and entry.by not in LABELLED:
                home.runs.rename({run: (naming.appliance, naming.by)}, publish=True)

    def _dated(self, time_s: float) -> float:
        """Return the Unix time of a moment in the stream. A replay that outruns the clock is dated as it is read."""
        # The readings that show a step wait until it has settled, so the last one booked may be minutes old.
        now_s = self._clock.now()
        in_step = abs(self._at_s - self._origin_s - self._time_s) < 0.1 * self._time_s + _SLACK_S
        return min(self._at_s + time_s - self._time_s, now_s) if in_step else now_s

    def _follow_names(self, runs: Iterable[int]) -> None:
        """Learn of labels, which may come from another process."""
        if (names := self._home.history.names(list(runs))) != self._names:
            self._names = names
            self._tracker.rename(names)

    def _save(self) -> None:
        home, db = self._home, self._db
        with db.transaction():
            if step_s := self._clock.step():
                self._redate(step_s)
            db.set(self._tracker.fact, self._tracker.saved())
            if self._latest is None or self._since_s == -math.inf:
                return
            on = [run for run, _ in self._latest[2]]
            self._book(int(max(self._since_s, self._at_s - 1e-3) // QUARTER_S))
            home.runs.extend(self._ends, on)
            self._transfer(self._tracker.transfers())
            for run, seen in self._tracker.revisions().items():
                self._revise(run, seen)
            self._follow_names(on)
            db.set("present", asdict(self.latest))
            self._ends, self._since_s, self._switched = {}, -math.inf, False

    def _book(self, quarter: int) -> None:
        self._recorder.write()
        if not self._always_on_w:
            self._always_on_w = always_on_w(
                self._home.estimates.minutes.read(15 * quarter + 15 - DAY, 15 * quarter + 15)
            )
        seconds, power_w, generation_w, runs_w = np.array(self._unsaved, float).T
        flows = flows_w(power_w.clip(0), (-power_w).clip(0), generation_w, runs_w, self._always_on_w)
        self._home.runs.book(quarter, self._kwh, {key: watts @ seconds / 3.6e6 for key, watts in flows.items()})
        self._unsaved, self._kwh = [], defaultdict(float)

    def _redate(self, step_s: float) -> None:
        home, first, step = self._home, self._first_quarter, round(step_s / QUARTER_S)
        own = home.ledger.added(first, max(int(max(self._at_s, 0) // QUARTER_S) + 1, first + 96))
        for key, kwh in self._found.items():
            own.setdefault(key, np.zeros(96))[:96] -= kwh
        home.ledger.add(first + step, own, publish=False)
        home.ledger.add(first, {key: -kwh for key, kwh in own.items()}, publish=False)
        home.runs.redate(self._first_event, step)
        home.history.redate(self._first_event, step_s)
        self._recorder.redate(step_s)
        self._at_s, self._since_s = self._at_s + step_s, self._since_s + step_s
        self._ends = {run: (at_s + step_s, stop_s) for run, (at_s, stop_s) in self._ends.items()}
        if self._latest is not None:
            self._latest = (self._latest[0] + step_s, *self._latest[1:])
