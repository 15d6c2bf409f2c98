"""Each appliance's energy, by the quarter hour and in all. It is kept for good, in UTC, and read by local periods.

It has two halves, which are added when it is read. The separator's half follows from the minutes, and is replaced
whenever they are booked again. The other half is added to: by a waveform meter's runs, and by earlier releases. The
table `counters` has the sum of both for each key, and the name as it is spelt.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.io.store.database import Database
from edge_sdk.io.store.series import QUARTER_S, energy_pages, in_grains
from edge_sdk.io.store.zone import house_zone
from edge_sdk.ledger.periods import day_around, hour_starts, local_periods
from edge_sdk.ledger.published import Published
from edge_sdk.ledger.tariffs import Tariffs
from edge_sdk.ledger.usage import EXPORT, REST, STANDING_CHARGE, Usage, is_appliance, key_of

_NOTHING_KWH = 1e-9
# An appliance takes the spelling under which it last gained energy.
_COUNT = (
    "INSERT INTO counters VALUES (?1, ?2, ?3) ON CONFLICT (key) "
    "DO UPDATE SET kwh = kwh + ?3, appliance = CASE WHEN ?3 > 0 AND ?4 THEN ?2 ELSE appliance END"
)


class Ledger:
    """Energy is given by an appliance's name, or by one of the keys in `usage`. No name is the remainder.

    Attributes:
        tariffs: What the energy is priced by.
    """

    def __init__(self, database: Database) -> None:
        self._db, self._published, self.tariffs = database, Published(database), Tariffs(database)
        self._added = energy_pages(database, separated=False)
        self._separated = energy_pages(database, separated=True)

    def add(self, quarter: int, kwh: Mapping[str, Array | float], *, publish: bool = True) -> None:
        """Add kWh, which may be negative, to the quarter hours from one on. `published` explains `publish`."""
        changes = _by_key(kwh)
        with self._db.transaction():
            stored = self.added(quarter, quarter + max(map(len, changes.values()), default=0))
            self._added.write(quarter, {key: stored.get(key, 0) + change for key, change in changes.items()})
            self._count(changes, kwh, publish=publish)

    def added(self, start: int, stop: int) -> dict[str, Array]:
        """Return, by key, what `add` has put in the quarter hours from `start` up to `stop`."""
        return self._added.read(start, stop)

    def replace(self, quarter: int, kwh: Mapping[str, Array], *, publish: bool) -> None:
        """Make this the separator's half of the quarter hours from one on."""
        count = len(kwh[REST])
        with self._db.transaction():
            stored = self._separated.read(quarter, quarter + count)
            wanted = dict.fromkeys(stored, np.zeros(count)) | _by_key(kwh)
            self._separated.write(quarter, wanted)
            self._count({key: each - stored.get(key, 0) for key, each in wanted.items()}, kwh, publish=publish)

    def withdraw(self, quarters: Array) -> None:
        """Return to the remainder what an earlier release gave to appliances in the hours of some quarter hours."""
        for start in np.unique(hour_starts(quarters, house_zone(self._db))).tolist():
            if named := {key: -kwh for key, kwh in self.added(start, start + 4).items() if is_appliance(key)}:
                self.add(start, {**named, REST: -sum(named.values())}, publish=False)
            self._db.execute("DELETE FROM run_energy WHERE quarter BETWEEN ?1 AND ?1 + 3", start)

    def rename(self, old: str, new: str) -> None:
        """Put all of an appliance's energy under another name or, if `new` is empty, into the remainder."""
        before, after = key_of(old), key_of(new)
        with self._db.transaction():
            if before != after:
                for half in (self._added, self._separated):
                    half.merge(before, after)
                kwh = self._counter(before)
                self._count({after: kwh, before: -kwh}, [new], publish=False)
                self._published.retire(before, after)
            self._db.execute("UPDATE counters SET appliance = ? WHERE key = ?", new, after)

    def held(self, appliance: str) -> dict[str, Any]:
        """Return, as plain values for `give_back`, an appliance's energy that the separator cannot book again."""
        key = key_of(appliance)
        added, separated = list(self._added.scan(key=key)), list(self._separated.scan(key=key))
        dated = sum(float(kwh.sum()) for _, _, kwh in (*added, *separated))
        undated = self._counter(key) - dated  # An earlier release dropped old hours, and kept their sum.
        return {"pages": [(first, kwh.tobytes()) for _, first, kwh in added], "undated": undated}

    def give_back(self, held: Mapping[str, Any], appliance: str, holder: str) -> None:
        """Return to an appliance what it `held`, as far as the name that took it over still has that."""
        with self._db.transaction():
            for first, packed in held["pages"]:
                kwh = np.frombuffer(packed, "<f8")
                kwh = np.minimum(kwh, self.added(first, first + len(kwh)).get(key_of(holder), 0.0))
                self.add(first, {appliance: kwh, holder: -kwh}, publish=False)
            undated = held["undated"]
            self._count({key_of(appliance): undated, key_of(holder): -undated}, [appliance], publish=False)

    def lifetime(self) -> Usage:
        """Return all the energy so far, as it is now named."""
        return Usage.of(dict(self._db.execute("SELECT key, kwh FROM counters")), self._names())

    def published(self, appliances: Iterable[str] = ()) -> Usage:
        """Return counters that never fall or jump: of each appliance that has energy, and of these too."""
        with self._db.transaction():
            names = {key_of(name): name for name in (*appliances, "")} | self._names()
            return Usage.of({key: self._published.kwh(key) for key in names}, names)

    def appliances(self) -> list[str]:
        """Return the appliances that have energy, in the order in which they first had any."""
        return [name for key, name in self._names().items() if is_appliance(key)]

    def by_period(self, period: str, since_s: float = 0.0, until_s: float = 1e11) -> dict[str, Usage]:
        """Return the usage and cost of each of the house's hours, days or months that has any energy, oldest first.

        Args:
            period: `hour`, `day` or `month`, or empty for all the time as one.
            since_s: The Unix time in whose quarter hour to start.
            until_s: Only the quarter hours that have ended by then count.
        """
        start, stop = int(since_s // QUARTER_S), int(until_s // QUARTER_S)
        with self._db.transaction():
            names = self._names()
            pages = [*self._added.scan(start, stop), *self._separated.scan(start, stop)]
        pages = [page for page in pages if page[0] in names]
        if not pages:
            return {}
        keys, quarters, kwh = self._whole_days(pages)
        wanted = (quarters >= start) & (quarters < stop)
        kwh *= wanted

        titles, period_of = local_periods(period, quarters, house_zone(self._db))
        sums = _sums(kwh, period_of)
        costs = _sums(self._costs(keys, quarters, kwh, wanted), period_of) if self.tariffs.are_set else None
        usages = {}
        for at, title in enumerate(titles):
            if used := {key: each for key, each in zip(keys, sums[at], strict=True) if each > _NOTHING_KWH}:
                money = costs and dict(zip((*keys, STANDING_CHARGE), costs[at], strict=True))
                usages[title] = Usage.of(used, names, money or None)
        return usages

    def between(self, since_s: float, until_s: float) -> Usage:
        """Return the usage and cost between two Unix times, to the quarter hour."""
        return self.by_period("", since_s, until_s).get("", Usage())

    def today(self, now_s: float) -> Usage:
        """Return the usage of the house's day."""
        return self.between(*day_around(now_s, house_zone(self._db)))

    def hours_today(self, now_s: float) -> dict[int, Usage]:
        """Return today's usage by the hour on the clock."""
        hours = self.by_period("hour", *day_around(now_s, house_zone(self._db)))
        return {int(title[11:13]): usage for title, usage in hours.items()}

    def _whole_days(self, pages: list[tuple[str, int, Array]]) -> tuple[list[str], Array, Array]:
        """Return the keys of pages, the quarter hours of the days that they touch, and kWh, (keys, quarters)."""
        zone, firsts = house_zone(self._db), [first for _, first, _ in pages]
        start = int(day_around(QUARTER_S * min(firsts), zone)[0] // QUARTER_S)
        stop = int(day_around(QUARTER_S * (max(firsts) + len(pages[0][2])), zone)[1] // QUARTER_S)
        keys = sorted({key for key, _, _ in pages})
        kwh = np.zeros((len(keys), stop - start))
        for key, first, values in pages:
            kwh[keys.index(key), first - start : first - start + len(values)] += values
        return keys, np.arange(start, stop), kwh

    def _costs(self, keys: list[str], quarters: Array, kwh: Array, wanted: Array) -> Array:
        """Return a row of money for each key, and last one for the standing charge, which is spread over its day."""
        prices = self.tariffs.prices(int(quarters[0]), int(quarters[-1]) + 1)
        per_kwh = [prices.export_per_kwh if key == EXPORT else prices.per_kwh for key in keys]
        _, day_of = local_periods("day", quarters, house_zone(self._db))
        has_readings = np.bincount(day_of, kwh.sum(axis=0)) > _NOTHING_KWH  # A day without any has no bill.
        share = wanted * (has_readings / np.bincount(day_of))[day_of]
        return np.vstack([kwh * per_kwh, prices.standing_per_day * share])

    def _names(self) -> dict[str, str]:
        return dict(self._db.execute("SELECT key, appliance FROM counters ORDER BY rowid"))

    def _counter(self, key: str) -> float:
        return float(self._db.one("SELECT kwh FROM counters WHERE key = ?", key) or 0.0)

    def _count(self, changes: Mapping[str, Array | float], names: Iterable[str], *, publish: bool) -> None:
        """Bring the counters in line with changes by key. `names` gives the spellings."""
        spelling = {key_of(name): name for name in names}
        totals = {key: kwh for key, change in changes.items() if (kwh := float(np.sum(change)))}
        rows = [(key, spelling.get(key, key), kwh, key in spelling) for key, kwh in totals.items()]
        self._db.execute_many(_COUNT, rows)
        if any(kwh < 0 for kwh in totals.values()):  # A name that is left with nothing is no longer listed.
            self._db.execute("DELETE FROM counters WHERE abs(kwh) < ?", _NOTHING_KWH)
        if publish:
            self._published.follow(totals)


def _sums(rows: Array, period_of: Array) -> list[list[float]]:
    """Return for each period the sum of each row, given the period of each column."""
    return list(np.array([np.bincount(period_of, row) for row in rows]).T.tolist())


def _by_key(kwh: Mapping[str, Array | float]) -> dict[str, Array]:
    found: dict[str, Array] = {}
    for name, values in kwh.items():
        found[key_of(name)] = found.get(key_of(name), 0) + in_grains(np.atleast_1d(values))
    return found
