"""Each appliance's energy, by the quarter hour and in all. It is kept for good, in UTC, and read by local periods.

It has two halves, which are added when it is read. The separator's half follows from the minutes and is replaced
whenever they are booked again. The other half is added to: by a waveform meter's runs, and by earlier releases.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.household.energy.periods import PERIODS, local_periods
from edge_sdk.household.energy.published import Published
from edge_sdk.household.energy.usage import REST, Usage, hour_start, key_of
from edge_sdk.io.store.database import Database
from edge_sdk.io.store.series import QUARTER_S, energy_pages, in_grains

_NOTHING_KWH = 1e-9
_COUNT = (
    "INSERT INTO counters VALUES (?1, ?2, ?3) ON CONFLICT (key) "
    "DO UPDATE SET kwh = kwh + ?3, appliance = CASE WHEN ?3 > 0 AND ?4 THEN ?2 ELSE appliance END"
)


class Ledger:
    """Energy is given by an appliance's name, or by one of the keys in `usage`. No name is the remainder."""

    def __init__(self, database: Database) -> None:
        self._db, self._published = database, Published(database)
        self._added, self._separated = (energy_pages(database, separated=each) for each in (False, True))

    def add(self, quarter: int, kwh: Mapping[str, Array | float], *, publish: bool = True) -> None:
        """Add kWh, which may be negative, to the quarter hours from one on. `Published` explains `publish`."""
        changes = _by_key({name: np.atleast_1d(values) for name, values in kwh.items()})
        with self._db.transaction():
            stored = self.added(quarter, quarter + max(map(len, changes.values()), default=0))
            self._added.write(quarter, {key: stored.get(key, 0) + change for key, change in changes.items()})
            self._count(changes, kwh, publish=publish)

    def added(self, start: int, stop: int) -> dict[str, Array]:
        """Return, by key, what `add` has put in the quarter hours from `start` up to `stop`."""
        return self._added.read(start, stop)

    def replace(self, quarter: int, kwh: Mapping[str, Array], *, publish: bool) -> None:
        """Make this the separator's half of the quarter hours from one on."""
        wanted, count = _by_key(kwh), len(kwh[REST])
        with self._db.transaction():
            stored = self._separated.read(quarter, quarter + count)
            wanted = dict.fromkeys(stored, np.zeros(count)) | wanted
            self._separated.write(quarter, wanted)
            self._count({key: each - stored.get(key, 0) for key, each in wanted.items()}, kwh, publish=publish)

    def withdraw(self, quarters: Array) -> None:
        """Return to the remainder what an earlier release gave to appliances in the hours of some quarter hours."""
        for start in sorted({int(hour_start(QUARTER_S * quarter) // QUARTER_S) for quarter in quarters.tolist()}):
            if named := {key: -kwh for key, kwh in self.added(start, start + 4).items() if not key.startswith("_")}:
                self.add(start, {**named, REST: -sum(named.values())}, publish=False)
            self._db.execute("DELETE FROM run_energy WHERE quarter BETWEEN ?1 AND ?1 + 3", start)

    def rename(self, old: str, new: str) -> None:
        """Put all of an appliance's energy under another name or, if `new` is empty, into the remainder."""
        db, before, after = self._db, key_of(old), key_of(new)
        with db.transaction():
            if before != after:
                for pages in (self._added, self._separated):
                    pages.merge(before, after)
                kwh = np.array(db.one("SELECT kwh FROM counters WHERE key = ?", before) or 0.0)
                self._count({after: kwh, before: -kwh}, [new], publish=False)
                self._published.retire(before, after)
            db.execute("UPDATE counters SET appliance = ? WHERE key = ?", new, after)

    def lifetime(self) -> Usage:
        """Return all the energy so far, as it is now named."""
        return Usage.of(self._db.execute("SELECT key, appliance, kwh FROM counters"))

    def published(self, appliances: Iterable[str] = ()) -> Usage:
        """Return counters that never fall or jump: of each appliance that has energy, and of these too."""
        with self._db.transaction():
            names = {key_of(name): name for name in appliances} | {REST: ""}
            names |= self._db.execute("SELECT key, appliance FROM counters")
            return Usage.of((key, name, self._published.kwh(key)) for key, name in names.items())

    def appliances(self) -> list[str]:
        """Return the appliances that have energy, in the order in which they first had any."""
        counters = self._db.execute("SELECT key, appliance FROM counters ORDER BY rowid")
        return [name for key, name in counters if not key.startswith("_")]

    def by_period(self, period: str, since_s: float = 0.0, until_s: float = 1e11) -> dict[str, Usage]:
        """Return the usage of each local `hour`, `day` or `month`, oldest first, between two Unix times."""
        start, stop = int(since_s // QUARTER_S), int(-(-until_s // QUARTER_S))
        with self._db.transaction():
            names = dict(self._db.execute("SELECT key, appliance FROM counters"))
            pages = [page for half in (self._added, self._separated) for page in half.scan(start, stop)]
        if not pages:
            return {}
        keys, firsts, kwh = (np.array(column) for column in zip(*pages, strict=True))
        firsts, page_of = np.unique(firsts, return_inverse=True)
        quarters = firsts[:, None] + np.arange(kwh.shape[1])
        titles, period_of = local_periods(period, quarters)
        kwh = kwh * ((quarters >= start) & (quarters < stop))[page_of]
        rows: defaultdict[int, list[tuple[str, str, float]]] = defaultdict(list)
        for key in names.keys() & set(keys.tolist()):
            sums = np.bincount(period_of[page_of[keys == key]].ravel(), kwh[keys == key].ravel(), len(titles))
            for at in np.flatnonzero(sums > _NOTHING_KWH).tolist():
                rows[at].append((key, names[key], float(sums[at])))
        return {titles[at]: Usage.of(sorted(rows[at])) for at in sorted(rows)}

    def today(self, now_s: float) -> Usage:
        """Return the usage since local midnight."""
        return next(iter(self._of_day("day", now_s).values()), Usage())

    def hours_today(self, now_s: float) -> dict[int, Usage]:
        """Return today's usage by the hour on the clock."""
        return {int(when[11:13]): usage for when, usage in self._of_day("hour", now_s).items()}

    def _of_day(self, period: str, at_s: float) -> dict[str, Usage]:
        midnight = datetime.fromtimestamp(at_s).replace(hour=0, minute=0, second=0, microsecond=0)
        found = self.by_period(period, midnight.timestamp(), midnight.timestamp() + 25 * 3600)
        return {when: usage for when, usage in found.items() if when.startswith(midnight.strftime(PERIODS["day"]))}

    def _count(self, changes: Mapping[str, Array], names: Iterable[str], *, publish: bool) -> None:
        spelling = {key_of(name): name for name in names}
        totals = {key: float(change.sum()) for key, change in changes.items() if change.sum()}
        self._db.execute_many(
            _COUNT, [(key, spelling.get(key, key), kwh, key in spelling) for key, kwh in totals.items()]
        )
        if min(totals.values(), default=0) < 0:
            self._db.execute("DELETE FROM counters WHERE abs(kwh) < ?", _NOTHING_KWH)
        if publish:
            self._published.follow(totals)


def _by_key(kwh: Mapping[str, Array]) -> dict[str, Array]:
    found: dict[str, Array] = {}
    for name, values in kwh.items():
        found[key_of(name)] = found.get(key_of(name), 0) + in_grains(values)
    return found
