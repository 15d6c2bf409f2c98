"""Runs: each is one load from its start to its stop. Names and energy both belong to runs."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.io.store.series import QUARTER_S, in_grains
from edge_sdk.ledger.ledger import Ledger
from edge_sdk.ledger.usage import REST
from edge_sdk.nilm.naming.similarity import unpack_fingerprints
from edge_sdk.nilm.naming.table import RunTable
from edge_sdk.nilm.records.events import AMONG, Events, StoredEvent

_COLUMNS = (
    "id, at_s, end_at_s, start_s, stop_s, is_on, delta_w, kwh, follows, event_group, "
    "appliance, named_by, guess, guessed_by, fingerprint"
)
_TYPES = (int, float, float, float, float, bool, float, float, int, int, object, object, object, object)


@dataclass(frozen=True)
class UnknownGroup:
    """A group of runs that are alike and have no name."""

    entry: StoredEvent
    """The newest one's switch-on. A label on it names them all."""
    count: int
    kwh: float
    watts: float
    length_s: float
    """The mean step, and the mean length."""


class Runs:
    """A run has the number of the event that began it, and bears that event's name."""

    def __init__(self, store: MeterStore) -> None:
        self._db, self._events, self._ledger = store.db, Events(store), Ledger(store.db)

    @property
    def metered_s(self) -> float:
        """The latest metered time of any run."""
        return float(self._db.one("SELECT max(stop_s) FROM runs") or 0.0)

    def on(self) -> list[int]:
        """Return the runs that were on when the meter last saved."""
        return [run for (run,) in self._db.execute("SELECT id FROM runs WHERE is_on")]

    def since(self, from_s: float, to_s: float) -> RunTable:
        """Return the runs that stopped, or have got as far as, between two metered times."""
        return self._table("stop_s BETWEEN ? AND ?", from_s, to_s + 1)

    def newest(self, count: int) -> RunTable:
        """Return the last so many runs."""
        return self._table("id IN (SELECT id FROM runs ORDER BY id DESC LIMIT ?)", count)

    def during(self, from_s: float, to_s: float) -> RunTable:
        """Return the runs that were on at some moment between two Unix times."""
        return self._table("end_at_s >= ? AND +at_s <= ?", from_s, to_s)

    def watts(self, start: int, stop: int, measured: Array) -> dict[str, Array]:
        """Return each appliance's watts in the minutes from `start` up to `stop`, with each run's energy spread evenly.

        `measured` says which of those minutes are the runs' to explain.
        """
        sql = (
            "SELECT appliance, at_s, max(end_at_s, at_s + 1e-3), kwh FROM runs JOIN events USING (id) "
            "WHERE end_at_s >= ? AND +at_s <= ? AND appliance != '' AND kwh > 0"
        )
        found: defaultdict[str, Array] = defaultdict(lambda: np.zeros(stop - start))
        for name, from_s, to_s, kwh in self._db.execute(sql, 60 * start, 60 * stop) if measured.any() else ():
            first, last = max(int(from_s // 60), start), min(int(to_s // 60) + 1, stop)
            seconds = np.diff((60.0 * np.arange(first, last + 1)).clip(from_s, to_s))
            found[name][first - start : last - start] += kwh * 60_000 * seconds / (to_s - from_s)
        return {name: watts * measured for name, watts in found.items()}

    def with_waveforms(self, runs: Sequence[int]) -> list[int]:
        """Return those of some runs that are more than a step in watts."""
        return list(self._table(f"id {AMONG}", json.dumps(list(runs))).id.tolist())

    def of(self, events: Sequence[int]) -> list[int]:
        """Return the runs that these events are steps of."""
        sql = f"SELECT DISTINCT run FROM steps WHERE event {AMONG}"
        return [run for (run,) in self._db.execute(sql, json.dumps(list(events)))]

    def unknown(self) -> list[UnknownGroup]:
        """Return the groups of runs that have no name, the most kWh first."""
        rows = self._db.execute(
            "SELECT coalesce(max(CASE WHEN delta_w > 0 THEN id END), max(id)), count(*), sum(kwh), "
            "avg(abs(delta_w)), avg(stop_s - start_s) FROM runs JOIN events USING (id) "
            "WHERE appliance = '' GROUP BY event_group ORDER BY 3 DESC, 2 DESC, 1 DESC"
        )
        entries = {entry.id: entry for entry in self._events.entries([row[0] for row in rows])}
        return [UnknownGroup(entries[event], *rest) for event, *rest in rows if event in entries]

    def follow(self, run: int, first: int) -> None:
        """Note that a run is a further state of the appliance whose run is `first`."""
        self._db.execute("UPDATE runs SET follows = ? WHERE id = ?", first, run)

    def guess(self, guesses: Mapping[int, str], by: str) -> None:
        """Keep what a model says of some runs. It counts where the household's own examples say nothing."""
        rows = [(name, by if name else "", run) for run, name in guesses.items()]
        self._db.execute_many("UPDATE runs SET guess = ?, guessed_by = ? WHERE id = ?", rows)

    def extend(self, ends: Mapping[int, tuple[float, float]], on: Iterable[int]) -> None:
        """Note how far runs have got, in Unix time and in metered time, and which of them are still on."""
        db, still_on = self._db, json.dumps(list(on))
        with db.transaction():
            # Only where it changes: SQLite rewrites a column's index even for the same value.
            db.execute(f"UPDATE runs SET is_on = 0 WHERE is_on AND id NOT {AMONG}", still_on)
            db.execute(f"UPDATE runs SET is_on = 1 WHERE NOT is_on AND id {AMONG}", still_on)
            rows = [(at_s, stop_s, run) for run, (at_s, stop_s) in ends.items()]
            db.execute_many("UPDATE runs SET end_at_s = ?, stop_s = ? WHERE id = ?", rows)

    def book(self, quarter: int, kwh: Mapping[int, float], flows: Mapping[str, float]) -> None:
        """Add to a quarter hour the energy of some runs, and of the ledger's own keys. Run 0 is the remainder's."""
        names, named = self._events.names(list(kwh)), defaultdict(float, flows)
        for run, amount in kwh.items():
            named[names.get(run, "")] += self._add(run, quarter, amount) if run in names else amount
        self._ledger.add(quarter, named)

    def divide(self, run: int, part: int, share: float) -> None:
        """Make a new run the share of another that it has been all along."""
        with self._db.transaction():
            times = "(end_at_s, start_s, stop_s) = (SELECT end_at_s, start_s, stop_s FROM runs WHERE id = ?)"
            self._db.execute(f"UPDATE runs SET {times} WHERE id = ?", run, part)
            for quarter, kwh in self._energy(run):
                self._add(run, quarter, -self._add(part, quarter, kwh * share))

    def transfer(self, run: int, giver: int, joules: float, from_s: float, to_s: float) -> None:
        """Give a run energy that another was booked evenly between two Unix times, as far as that other has it.

        Run 0 is the energy that belongs to no run.
        """
        names, span_s = self._events.names([run, giver]) | {0: ""}, max(to_s - from_s, 1e-3)
        quarters = np.arange(from_s // QUARTER_S, (from_s + span_s) // QUARTER_S + 2).astype(int)
        due = joules / 3.6e6 * np.diff((QUARTER_S * quarters - from_s).clip(0, span_s)) / span_s
        for quarter, kwh in zip(quarters.tolist(), due.tolist(), strict=False) if {run, giver} <= names.keys() else ():
            if (moved := min(kwh, self._held(giver, quarter))) > 0:
                self.book(quarter, {run: moved, giver: -moved}, {})

    def rename(self, names: Mapping[int, tuple[str, str]], *, publish: bool) -> None:
        """Give runs an appliance and its grounds, and move their energy. `Published` explains `publish`."""
        moved: defaultdict[int, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
        with self._db.transaction():
            before = self._events.names(list(names))
            self._events.rename([(run, *names[run]) for run in before])
            for run, old in before.items():
                for quarter, kwh in self._energy(run) if old != names[run][0] else ():
                    moved[quarter][old] -= kwh
                    moved[quarter][names[run][0]] += kwh
            for day, quarters in groupby(sorted(moved), lambda quarter: quarter // 96):
                changes: defaultdict[str, Array] = defaultdict(lambda: np.zeros(96))
                for quarter in quarters:
                    for name, kwh in moved[quarter].items():
                        changes[name][quarter % 96] = kwh
                self._ledger.add(96 * day, changes, publish=publish)

    def redate(self, after: int, step: int) -> None:
        """Move the energy of the runs since one by some quarter hours. The ledger's own rows are the caller's."""
        rows = self._db.execute("SELECT run, quarter + ?, kwh FROM run_energy WHERE run > ?", step, after)
        self._db.execute("DELETE FROM run_energy WHERE run > ?", after)
        self._db.execute_many("INSERT INTO run_energy VALUES (?, ?, ?)", rows)

    def _energy(self, run: int) -> list[tuple[int, float]]:
        return self._db.execute("SELECT quarter, kwh FROM run_energy WHERE run = ?", run)

    def _add(self, run: int, quarter: int, kwh: float) -> float:
        kwh = float(in_grains(np.array(kwh)))
        sql = "INSERT INTO run_energy VALUES (?1, ?2, ?3) ON CONFLICT (run, quarter) DO UPDATE SET kwh = kwh + ?3"
        self._db.execute(sql, run, quarter, kwh)
        self._db.execute("UPDATE runs SET kwh = kwh + ? WHERE id = ?", kwh, run)
        return kwh

    def _held(self, run: int, quarter: int) -> float:
        if run:
            return dict(self._energy(run)).get(quarter, 0.0)
        sql = "SELECT total(kwh) FROM run_energy JOIN events ON id = run WHERE quarter = ? AND appliance = ''"
        return float(self._ledger.added(quarter, quarter + 1).get(REST, [0.0])[0] - self._db.one(sql, quarter))

    def _table(self, where: str, *parameters: object) -> RunTable:
        sql = f"SELECT {_COLUMNS} FROM runs JOIN events USING (id) WHERE {where}"
        rows = sorted(self._db.execute(sql, *parameters), key=itemgetter(3, 0))
        *values, prints = zip(*rows, strict=True) if rows else [()] * (len(_TYPES) + 1)
        columns: list[Array] = [np.array(column, kind) for column, kind in zip(values, _TYPES, strict=True)]
        columns.append(unpack_fingerprints(prints))
        return RunTable(*columns)[
            np.asarray(~np.isnan(columns[-1]).any(axis=1))
        ]  # Steps in watts alone are the separator's.
