"""Where watts become kWh: the last step of a reading, and `nilm.accounts.Accounts` at work.

Besides each appliance's energy, every quarter hour gets the house's flows, so that

    imported + generated = appliances + remainder + exported + charged.

A waveform meter's energy is also kept by run, in `run_energy`, so that it can follow a run to another name.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.core.names import spellings
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.io.store.series import BY_RELEASE, QUARTER_S, QUARTERS_A_DAY, in_grains
from edge_sdk.ledger.ledger import Ledger
from edge_sdk.ledger.usage import CHARGE, EXPORT, GENERATION, IMPORT, REST, STANDBY
from edge_sdk.nilm.accounts import Accounts
from edge_sdk.nilm.records.events import History

_JOULES_A_KWH = 3.6e6
_MINUTES_A_QUARTER = QUARTER_S // 60
_NOTHING_W = 1e-3


class Bookkeeper(Ledger, Accounts):
    """The ledger, as NILM writes to it. `Accounts` describes the public methods."""

    def __init__(self, store: MeterStore) -> None:
        super().__init__(store.db)
        self._history = History(store)

    def book_runs(self, quarter: int, joules: Mapping[int, float], readings: Array, always_on_w: float) -> None:
        seconds, grid_w, generation_w, runs_w = readings.T
        flows = flows_w(grid_w.clip(0), (-grid_w).clip(0), generation_w, runs_w, always_on_w)
        flows_kwh = {key: watts @ seconds / _JOULES_A_KWH for key, watts in flows.items()}
        self._book(quarter, {run: each / _JOULES_A_KWH for run, each in joules.items()}, flows_kwh)

    def book_minutes(
        self, start: int, minutes: Array, watts: Mapping[str, Array], always_on_w: float, *, publish: bool
    ) -> None:
        measured = (minutes["imported_w"], minutes["exported_w"], minutes["generation_w"])
        flows = flows_w(*measured, sum(watts.values(), np.zeros(len(minutes))), always_on_w)
        seconds = minutes["seconds"].astype(float)
        migrated = (minutes["booked_by"] == BY_RELEASE) & (seconds > 0)
        if migrated.any():  # An earlier release has booked their totals, which stay, and their appliances, which go.
            for key, booked_w in flows_w(*measured, 0.0, always_on_w).items():
                flows[key] = flows[key] - booked_w * migrated
            self.withdraw(np.unique((start + np.flatnonzero(migrated)) // _MINUTES_A_QUARTER))
        kwh = {
            name: (series * seconds).reshape(-1, _MINUTES_A_QUARTER).sum(axis=1) / _JOULES_A_KWH
            for name, series in {**flows, **watts}.items()
        }
        self.replace(start // _MINUTES_A_QUARTER, kwh, publish=publish)

    def transfer(self, run: int, giver: int, joules: float, from_s: float, to_s: float) -> None:
        if not {run, giver} <= {0, *self._history.names([run, giver])}:
            return
        span_s = max(to_s - from_s, 1e-3)
        for quarter in range(int(from_s // QUARTER_S), int((from_s + span_s) // QUARTER_S) + 1):
            inside_s = min(QUARTER_S * (quarter + 1) - from_s, span_s) - max(QUARTER_S * quarter - from_s, 0)
            kwh = min(joules / _JOULES_A_KWH * inside_s / span_s, self._booked(giver, quarter))
            if kwh > 0:
                self._book(quarter, {run: kwh, giver: -kwh}, {})

    def divide(self, run: int, part: int, share: float) -> None:
        for quarter, kwh in self._energy(run):
            moved = self._add_to_run(part, quarter, kwh * share)
            self._add_to_run(run, quarter, -moved)

    def rename_runs(self, names: Mapping[int, tuple[str, str]], *, publish: bool) -> None:
        # A label may rename thousands of runs, so their changes are gathered, and each day is written once.
        days: defaultdict[int, defaultdict[str, Array]]
        days = defaultdict(lambda: defaultdict(lambda: np.zeros(QUARTERS_A_DAY)))
        for run, (old, new) in names.items():
            for quarter, kwh in self._energy(run):
                day, at = divmod(quarter, QUARTERS_A_DAY)
                days[day][old][at] -= kwh
                days[day][new][at] += kwh
        for day in sorted(days):
            self.add(QUARTERS_A_DAY * day, days[day], publish=publish)

    def begin_stream(self, now_s: float) -> Callable[[int, float, float], None]:
        first = int(now_s // QUARTER_S)
        earlier = self.added(first, first + QUARTERS_A_DAY)  # It stays where it is if the clock proves wrong.

        def move(after_event: int, until_s: float, step_s: float) -> None:
            step, last = round(step_s / QUARTER_S), int(max(until_s, 0) // QUARTER_S)
            own = self.added(first, max(last + 1, first + QUARTERS_A_DAY))
            for key, kwh in earlier.items():
                own.setdefault(key, np.zeros(QUARTERS_A_DAY))[:QUARTERS_A_DAY] -= kwh
            spelt = spellings(self.appliances())  # Energy that was added under a key would respell its appliance.
            self.add(first + step, {spelt.get(key, key): kwh for key, kwh in own.items()}, publish=False)
            self.add(first, {key: -kwh for key, kwh in own.items()}, publish=False)
            rows = self._db.execute("SELECT run, quarter + ?, kwh FROM run_energy WHERE run > ?", step, after_event)
            self._db.execute("DELETE FROM run_energy WHERE run > ?", after_event)  # An UPDATE could collide on a key.
            self._db.execute_many("INSERT INTO run_energy VALUES (?, ?, ?)", rows)

        return move

    def _book(self, quarter: int, runs_kwh: Mapping[int, float], flows_kwh: Mapping[str, float]) -> None:
        names, by_name = self._history.names(list(runs_kwh)), defaultdict(float, flows_kwh)
        for run, kwh in runs_kwh.items():
            if run in names:
                by_name[names[run]] += self._add_to_run(run, quarter, kwh)
            else:
                by_name[""] += kwh
        self.add(quarter, by_name)

    def _add_to_run(self, run: int, quarter: int, kwh: float) -> float:
        """Return the kWh as they were rounded, so that the ledger gets the very same."""
        kwh = float(in_grains(np.array(kwh)))
        sql = "INSERT INTO run_energy VALUES (?1, ?2, ?3) ON CONFLICT (run, quarter) DO UPDATE SET kwh = kwh + ?3"
        self._db.execute(sql, run, quarter, kwh)
        self._db.execute("UPDATE runs SET kwh = kwh + ? WHERE id = ?", kwh, run)
        return kwh

    def _energy(self, run: int) -> list[tuple[int, float]]:
        return self._db.execute("SELECT quarter, kwh FROM run_energy WHERE run = ?", run)

    def _booked(self, run: int, quarter: int) -> float:
        """Return a run's kWh in a quarter hour. Run 0 has the remainder, less the runs that have no name."""
        if run:
            return dict(self._energy(run)).get(quarter, 0.0)
        sql = "SELECT total(kwh) FROM run_energy JOIN events ON id = run WHERE quarter = ? AND appliance = ''"
        return float(self.added(quarter, quarter + 1).get(REST, [0.0])[0] - self._db.one(sql, quarter))


def flows_w(
    imported_w: Array, exported_w: Array, generation_w: Array, appliances_w: Array | float, always_on_w: float
) -> dict[str, Array]:
    """Return the watts under each of the ledger's own keys.

    Args:
        imported_w: What flowed in from the grid in each of some readings.
        exported_w: What flowed out to it.
        generation_w: What a clamp on solar panels or a battery read, or NaN without one.
        appliances_w: What the appliances drew. If that exceeds the supply, the difference must have been generated.
        always_on_w: What the house draws day and night.
    """
    imported_w, exported_w = imported_w.astype(float), exported_w.astype(float)
    net_w = imported_w - exported_w
    consumed_w = np.maximum(np.where(np.isnan(generation_w), imported_w, net_w + generation_w), appliances_w)
    rest_w = consumed_w - appliances_w
    own_w = (consumed_w - net_w) * (np.abs(consumed_w - net_w) > _NOTHING_W)
    return {
        REST: rest_w,
        STANDBY: np.minimum(rest_w, always_on_w),
        IMPORT: imported_w,
        EXPORT: exported_w,
        GENERATION: own_w.clip(0),
        CHARGE: (-own_w).clip(0),
    }
