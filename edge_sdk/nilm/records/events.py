"""Switching events: each step in power, with its name and the grounds for that.

Every event is a step of one run, which has the number of the event that began it. Events whose fingerprints are close
form a *group*, so that the repeats of an appliance can be listed and labelled together before it has a name.
"""

import itertools
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from edge_sdk.core.arrays import Array
from edge_sdk.core.names import UNKNOWN
from edge_sdk.core.observation import STEP, Observation
from edge_sdk.features.encoders.blocks import PERIOD, RUN
from edge_sdk.features.encoders.quantities import STANDARD_COLUMNS
from edge_sdk.features.signatures import harmonics
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.nilm.naming.similarity import SAME_UNIT, distances, fingerprint_of, pack_fingerprint, unpack_fingerprints

PERSON = "person"
LABELLED = (PERSON, "plug", "dataset")
"""The grounds for a name that no guess replaces."""
KEPT_EVENTS = 200_000
"""Older runs make room, unless a person labelled them. Their energy keeps the name that it had."""
KEPT_WAVEFORMS = 1000
"""An older event keeps only the quantities by which it is named, so a label on it still teaches."""
AMONG = "IN (SELECT value FROM json_each(?))"
"""SQL for any number of ids, which are given as one JSON list."""

_STEP_SIZES = 0.1  # Steps in watts alone are grouped by their logarithm, rounded to this.
_LOOK_BACK = 2000  # Events among which a run's last repeat is sought: some days' worth.


@dataclass(frozen=True)
class StoredEvent:
    """An event as the meter remembers it."""

    id: int
    at_s: float
    """Unix time."""
    delta_w: float
    appliance: str
    """Empty for an unknown appliance."""
    by: str
    """A label (person, plug, dataset) or a guess (example, model, student, shipped, group, pair, state)."""
    group: int
    """Repeats of one appliance share it."""
    ended_by: int | None = None
    """The switch-off that was paired with this switch-on."""

    @property
    def title(self) -> str:
        """What to call it: `Kettle`, or `unknown 3` for the third group of repeats."""
        return self.appliance or f"{UNKNOWN} {self.group}"


class History:
    """A meter's events, and the appliances that have been taught."""

    def __init__(self, store: MeterStore) -> None:
        self._db, self._examples = store.db, store.examples
        self._sizes: dict[int, tuple[int, bytes]] = {}  # The group and the fingerprint of each size of step in watts.

    @property
    def last_id(self) -> int:
        """The newest event's number, or 0."""
        return int(self._db.one("SELECT max(id) FROM events") or 0)

    def entries(self, events: Sequence[int]) -> list[StoredEvent]:
        """Return those of the events that are still kept, oldest first."""
        return self._select(f"id {AMONG} ORDER BY id", json.dumps(list(events))) if events else []

    def recent(self, count: int, before: int | None = None) -> list[StoredEvent]:
        """Return the last events, or the last before one, newest first."""
        return self._select("id < ? ORDER BY id DESC LIMIT ?", before or self.last_id + 1, count)

    def after(self, event: int) -> list[StoredEvent]:
        """Return the events since one, oldest first."""
        return self._select("id > ? ORDER BY id", event)

    def between(self, start_s: float, end_s: float) -> list[StoredEvent]:
        """Return the events between two Unix times, oldest first."""
        return self._select("at_s BETWEEN ? AND ? ORDER BY id", start_s, end_s)

    def last_until(self, at_s: float) -> int:
        """Return the number of the last event at or before a Unix time, or 0."""
        return int(self._db.one("SELECT id FROM events WHERE at_s <= ? ORDER BY at_s DESC, id DESC LIMIT 1", at_s) or 0)

    def names(self, events: Sequence[int]) -> dict[int, str]:
        """Return the appliance of each of these events that is still kept."""
        sql = f"SELECT id, appliance FROM events WHERE id {AMONG}"
        return dict(self._db.execute(sql, json.dumps(list(events)))) if events else {}

    def name_of(self, event: int) -> str:
        """Return an event's appliance, or nothing."""
        return self.names([event]).get(event, "")

    def namesakes(self, event: int) -> int:
        """Return how many events of an event's group have its name."""
        (entry,) = self.entries([event])
        sql = "SELECT count(*) FROM events WHERE event_group = ? AND appliance = ?"
        return int(self._db.one(sql, entry.group, entry.appliance))

    def observation(self, event: int) -> Observation | None:
        """Return what switched, if that is still kept. Only a recent event of a waveform meter has a waveform."""
        packed = self._db.one("SELECT observation FROM event_waveforms WHERE event = ?", event)
        return None if packed is None else Observation.unpack(packed)

    def appliances(self) -> dict[str, int]:
        """Return the number of examples of each appliance. On a meter of watts those are its labels."""
        counts = self._examples.counts()
        labels = self._db.execute(
            "SELECT labels.appliance, count(DISTINCT labels.id) FROM labels "
            "LEFT JOIN labelled ON label = labels.id LEFT JOIN events ON events.id = event WHERE example IS NULL "
            "AND coalesce(events.appliance = labels.appliance, 1) GROUP BY 1 ORDER BY min(labels.id)"
        )
        return counts | {name: count for name, count in labels if self._examples.spelling(name) not in counts}

    def labelled(self) -> list[str]:
        """Return the names that a label has given."""
        return self._db.column("SELECT DISTINCT appliance FROM labels")

    def add(
        self,
        at_s: float,
        delta_w: float,
        observation: Observation,
        appliance: str,
        by: str,
        ends: Sequence[int] = (),
        *,
        run: int = 0,
        start_s: float | None = None,
    ) -> StoredEvent:
        """Keep an event of a waveform meter, and return it.

        Args:
            at_s: Its Unix time.
            delta_w: Its step in power.
            observation: What switched.
            appliance: Its first name, or nothing.
            by: The grounds for that name.
            ends: The runs that a switch-off ends.
            run: The run that it is a step of. By default the first that it ends or, failing that, a new one.
            start_s: When a new run starts in metered time, if that is not `at_s`.
        """
        fingerprint = fingerprint_of(observation)
        with self._db.transaction():
            begun = self.entries([run] if run else ends)
            group, run = (begun[0].group, begun[0].id) if begun else (self._group(fingerprint), 0)
            entry = StoredEvent(0, at_s, delta_w, appliance, by if appliance else "", group)
            entry = self._insert(entry, pack_fingerprint(fingerprint), ends, run, start_s or at_s)
            self._db.execute("INSERT INTO event_waveforms VALUES (?, ?)", entry.id, observation.pack())
        return entry

    def add_step(self, at_s: float, delta_w: float, ends: Sequence[int]) -> StoredEvent:
        """Keep a step in watts alone. A fall is a step of the first run that it `ends`, and takes its name."""
        db, size = self._db, round(math.log(abs(delta_w)) / _STEP_SIZES)
        if size not in self._sizes or not db.one("SELECT 1 FROM event_groups WHERE id = ?", self._sizes[size][0]):
            fingerprint = fingerprint_of(Observation(quantities={STEP: math.exp(size * _STEP_SIZES)}))
            self._sizes[size] = (self._group(fingerprint), pack_fingerprint(fingerprint))
        group, packed = self._sizes[size]
        run, name = (ends[0], self.name_of(ends[0])) if ends else (0, "")
        entry = self._insert(StoredEvent(0, at_s, delta_w, name, name and "pair", group), packed, ends, run, at_s)
        if delta_w > 0:
            db.execute("UPDATE runs SET is_on = 1 WHERE id = ?", entry.id)
        return entry

    def rename(self, runs: Sequence[tuple[int, str, str]]) -> None:
        """Give the steps of some runs a name. Each run comes with its appliance, and the grounds for that."""
        self._db.execute_many(
            "UPDATE events SET appliance = ?2, named_by = CASE WHEN ?2 = '' THEN '' WHEN id = ?1 THEN ?3 "
            "WHEN example IS NULL THEN 'pair' ELSE named_by END WHERE id IN (SELECT event FROM steps WHERE run = ?1)",
            runs,
        )

    def revise(self, event: int, delta_w: float, observation: Observation) -> None:
        """Replace what an event was taken for, now that a part of it has turned out to be something else."""
        fingerprint = fingerprint_of(observation)
        with self._db.transaction():
            sql = "UPDATE events SET delta_w = ?, event_group = ?, fingerprint = ? WHERE id = ?"
            self._db.execute(sql, delta_w, self._group(fingerprint), pack_fingerprint(fingerprint), event)
            self._replace_observation(event, observation)

    def note_timing(self, run: int, stop_s: float) -> Observation | None:
        """Add to a run's observation how long it lasted, and how long after its last repeat it began; return that.

        `stop_s` is in metered time. The two are the block `run` of the signature `blocks`.
        """
        if (seen := self.observation(run)) is None:
            return None
        sql = (
            "SELECT start_s FROM runs JOIN events USING (id) WHERE id BETWEEN ?1 - ?2 AND ?1 AND delta_w > 0 "
            "AND event_group = (SELECT event_group FROM events WHERE id = ?1) ORDER BY id DESC LIMIT 2"
        )
        times_s = [stop_s, *self._db.column(sql, run, _LOOK_BACK)]  # Its stop, its start, and its last repeat's.
        spans_s = (round(later_s - earlier_s) for later_s, earlier_s in itertools.pairwise(times_s))
        timing = dict(zip((RUN, PERIOD), spans_s, strict=False))
        seen = replace(seen, quantities={**seen.quantities, **timing})
        self._replace_observation(run, seen)
        return seen

    def redate(self, after: int, step_s: float) -> None:
        """Move the events since one, because the clock was wrong when they were dated."""
        self._db.execute("UPDATE events SET at_s = at_s + ? WHERE id > ?", step_s, after)
        self._db.execute("UPDATE runs SET end_at_s = end_at_s + ? WHERE id > ?", step_s, after)

    def _select(self, where: str, *parameters: object) -> list[StoredEvent]:
        sql = f"SELECT id, at_s, delta_w, appliance, named_by, event_group, ended_by FROM events WHERE {where}"
        return [StoredEvent(*row) for row in self._db.execute(sql, *parameters)]

    def _insert(self, new: StoredEvent, packed: bytes, ends: Sequence[int], run: int, start_s: float) -> StoredEvent:
        """Give an event its number, and make it a step of `run` or, if that is 0, of a new one."""
        db, row = self._db, (new.at_s, new.delta_w, new.appliance, new.by, new.group)
        event = db.insert("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, NULL, NULL, ?)", *row, packed)
        db.execute("INSERT INTO steps VALUES (?, ?)", event, run or event)
        if not run:
            sql = "INSERT INTO runs (id, end_at_s, start_s, stop_s) VALUES (?1, ?2, ?3, ?3)"
            db.execute(sql, event, new.at_s, start_s)
        for rise in ends:
            db.execute("UPDATE events SET ended_by = ? WHERE id = ?", event, rise)
        self._drop_waveform(event - KEPT_WAVEFORMS)
        self._drop_run(event - KEPT_EVENTS)
        return StoredEvent(event, *row)

    def _group(self, fingerprint: Array) -> int:
        """Return the nearest group if it is near enough, and otherwise a new one."""
        if groups := self._db.execute("SELECT id, fingerprint FROM event_groups"):
            apart = distances(fingerprint, unpack_fingerprints(packed for _, packed in groups))
            if apart.min() <= SAME_UNIT:
                return int(groups[int(apart.argmin())][0])
        return self._db.insert("INSERT INTO event_groups VALUES (NULL, ?)", pack_fingerprint(fingerprint))

    def _replace_observation(self, event: int, observation: Observation) -> None:
        self._db.execute("UPDATE event_waveforms SET observation = ? WHERE event = ?", observation.pack(), event)

    def _drop_waveform(self, event: int) -> None:
        if (seen := self.observation(event)) is not None and seen.has_waveform:
            found, wanted = harmonics(seen), (*STANDARD_COLUMNS, "inrush_ratio", *seen.quantities)
            kept = {name: found[name] for name in wanted if name in found}
            self._replace_observation(event, Observation(mains_hz=seen.mains_hz, quantities=kept))

    def _drop_run(self, run: int) -> None:
        if run > 0 and (oldest := self._select("id = ? AND named_by != ?", run, PERSON)):
            self._db.execute("DELETE FROM events WHERE id IN (SELECT event FROM steps WHERE run = ?)", run)
            sql = "DELETE FROM event_groups WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM events WHERE event_group = ?1)"
            self._db.execute(sql, oldest[0].group)
