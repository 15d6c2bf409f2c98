"""Runs: each is one load from its switch-on to its switch-off.

Names and energy both belong to runs. The ledger keeps each run's energy by the quarter hour, which is why a run can be
renamed at any time, from any process, and its kWh follow. A meter of watts has runs too, but they hold no energy.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.nilm.accounts import Accounts
from edge_sdk.nilm.naming.similarity import unpack_fingerprints
from edge_sdk.nilm.records.events import AMONG, History, StoredEvent

# The columns of a `RunTable`, and the type of each but the last. A step in watts alone has no phase angle: the second
# float32 of its fingerprint is NaN. Leaving those out in SQL spares reading years of them.
_TABLE = """
SELECT id, at_s, end_at_s, start_s, stop_s, delta_w, kwh, follows, event_group, appliance, named_by, guess, guessed_by,
    fingerprint FROM runs JOIN events USING (id) WHERE substr(fingerprint, 7, 2) NOT IN (x'c07f', x'c0ff')
"""
_TYPES = (int, float, float, float, float, float, float, int, int, object, object, object, object)


@dataclass(frozen=True)
class RunTable:
    """A waveform meter's runs as columns, so that thousands can be named at once. They are in order of starting."""

    id: Array
    """The number of the event that began it."""
    at_s: Array
    end_at_s: Array
    """Unix times. A recording that is replayed flat out passes in a moment, so lengths do not come from these."""
    start_s: Array
    stop_s: Array
    """Metered time, in which lengths and pauses are true. A run that is on stops at its latest reading."""
    delta_w: Array
    """Its first step. Negative for the end of a run whose start was not seen."""
    kwh: Array
    follows: Array
    """The run of which this is a further state, or 0."""
    group: Array
    appliance: Array
    by: Array
    guess: Array
    guessed_by: Array
    """What a model has said of it, and which model."""
    fingerprint: Array

    def __len__(self) -> int:
        return len(self.id)

    def __getitem__(self, rows: Array) -> "RunTable":
        return RunTable(*(column[rows] for column in vars(self).values()))


@dataclass(frozen=True)
class UnknownGroup:
    """Runs that are alike and have no name."""

    entry: StoredEvent
    """The newest one's switch-on. A label on it names them all."""
    count: int
    kwh: float
    watts: float
    length_s: float
    """The mean step, and the mean length."""


class Runs:
    """A run has the number of the event that began it, and bears that event's name."""

    def __init__(self, store: MeterStore, accounts: Accounts) -> None:
        self._db, self.history, self.accounts = store.db, History(store), accounts

    @property
    def metered_s(self) -> float:
        """The latest metered time of any run."""
        return float(self._db.one("SELECT max(stop_s) FROM runs") or 0.0)

    def on(self) -> list[int]:
        """Return the runs that were on when the meter last saved."""
        return self._db.column("SELECT id FROM runs WHERE is_on")

    def of(self, events: Sequence[int]) -> list[int]:
        """Return the runs that these events are steps of."""
        return self._db.column(f"SELECT DISTINCT run FROM steps WHERE event {AMONG}", json.dumps(list(events)))

    def with_waveforms(self, runs: Sequence[int]) -> list[int]:
        """Return those of some runs that are more than a step in watts."""
        return list(self._table(f"id {AMONG}", json.dumps(list(runs))).id.tolist())

    def since(self, from_s: float, to_s: float) -> RunTable:
        """Return the runs that stopped, or have got as far as, between two metered times."""
        return self._table("stop_s BETWEEN ? AND ?", from_s, to_s + 1)

    def newest(self, count: int) -> RunTable:
        """Return the last so many runs."""
        return self._table("id > coalesce((SELECT id FROM runs ORDER BY id DESC LIMIT 1 OFFSET ?), 0)", count)

    def during(self, from_s: float, to_s: float) -> RunTable:
        """Return the runs that were on at some moment between two Unix times."""
        return self._table("end_at_s >= ? AND +at_s <= ?", from_s, to_s)  # The + makes SQLite use the other index.

    def watts(self, start: int, stop: int) -> dict[str, Array]:
        """Return each appliance's watts in the minutes from `start` up to `stop`. A run's energy is spread evenly."""
        sql = (
            "SELECT appliance, at_s, max(end_at_s, at_s + 1e-3), kwh FROM runs JOIN events USING (id) "
            "WHERE end_at_s >= ? AND +at_s <= ? AND appliance != '' AND kwh > 0"
        )
        found: defaultdict[str, Array] = defaultdict(lambda: np.zeros(stop - start))
        for name, from_s, to_s, kwh in self._db.execute(sql, 60 * start, 60 * stop):
            first, last = max(int(from_s // 60), start), min(int(to_s // 60) + 1, stop)
            seconds = np.diff((60.0 * np.arange(first, last + 1)).clip(from_s, to_s))
            found[name][first - start : last - start] += kwh * 60_000 * seconds / (to_s - from_s)
        return found

    def unknown(self) -> list[UnknownGroup]:
        """Return the groups of runs that have no name, the most kWh first."""
        rows = self._db.execute(
            "SELECT coalesce(max(CASE WHEN delta_w > 0 THEN id END), max(id)), count(*), sum(kwh), "
            "avg(abs(delta_w)), avg(stop_s - start_s) FROM runs JOIN events USING (id) "
            "WHERE appliance = '' GROUP BY event_group ORDER BY 3 DESC, 2 DESC, 1 DESC"
        )
        entries = {entry.id: entry for entry in self.history.entries([row[0] for row in rows])}
        return [UnknownGroup(entries[event], *rest) for event, *rest in rows if event in entries]

    def follow(self, run: int, first: int) -> None:
        """Note that a run is a further state of the appliance whose run is `first`."""
        self._db.execute("UPDATE runs SET follows = ? WHERE id = ?", first, run)

    def guess(self, run: int, appliance: str, by: str) -> None:
        """Keep what a model says of a run. It counts where the household's own examples say nothing."""
        self._db.execute("UPDATE runs SET guess = ?, guessed_by = ? WHERE id = ?", appliance, appliance and by, run)

    def extend(self, ends: Mapping[int, tuple[float, float]], on: Iterable[int]) -> None:
        """Note how far runs have got, in Unix time and in metered time, and which of them are still on."""
        db, still_on = self._db, json.dumps(list(on))
        with db.transaction():
            # Only where it changes: SQLite rewrites a column's index even for the same value.
            db.execute(f"UPDATE runs SET is_on = 0 WHERE is_on AND id NOT {AMONG}", still_on)
            db.execute(f"UPDATE runs SET is_on = 1 WHERE NOT is_on AND id {AMONG}", still_on)
            rows = [(at_s, stop_s, run) for run, (at_s, stop_s) in ends.items()]
            db.execute_many("UPDATE runs SET end_at_s = ?, stop_s = ? WHERE id = ?", rows)

    def divide(self, run: int, part: int, share: float) -> None:
        """Make a new run the share of another that it has been all along."""
        with self._db.transaction():
            times = "(end_at_s, start_s, stop_s) = (SELECT end_at_s, start_s, stop_s FROM runs WHERE id = ?)"
            self._db.execute(f"UPDATE runs SET {times} WHERE id = ?", run, part)
            self.accounts.divide(run, part, share)

    def rename(self, names: Mapping[int, tuple[str, str]], *, publish: bool) -> None:
        """Give each run an appliance and the grounds for it, and move its energy. `Accounts` explains `publish`."""
        with self._db.transaction():
            before = self.history.names(list(names))
            self.history.rename([(run, *names[run]) for run in before])
            changed = {run: (old, names[run][0]) for run, old in before.items() if old != names[run][0]}
            self.accounts.rename_runs(changed, publish=publish)

    def _table(self, where: str, *parameters: object) -> RunTable:
        rows = sorted(self._db.execute(f"{_TABLE} AND {where}", *parameters), key=itemgetter(3, 0))
        *values, fingerprints = zip(*rows, strict=True) if rows else [()] * (len(_TYPES) + 1)
        columns: list[Array] = [np.array(column, kind) for column, kind in zip(values, _TYPES, strict=True)]
        return RunTable(*[*columns, unpack_fingerprints(fingerprints)])
