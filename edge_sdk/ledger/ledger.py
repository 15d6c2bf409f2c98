"""Each appliance's energy, by the quarter hour and in all. It is kept for good, in UTC, and read by local periods.

It has two halves, which are added when it is read. The separator's half follows from the minutes and is replaced
whenever they are booked again. The other half is added to: by a waveform meter's runs, and by earlier releases.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.io.store.database import Database
from edge_sdk.io.store.series import QUARTER_S, energy_pages, in_grains
from edge_sdk.io.store.zone import house_zone
from edge_sdk.ledger.periods import day_around, hour_starts, local_periods
from edge_sdk.ledger.published import Published
from edge_sdk.ledger.tariffs import Tariffs
from edge_sdk.ledger.usage import EXPORT, IMPORT, REST, STANDBY, Cost, Usage, key_of

_NOTHING_KWH = 1e-9
_STANDING = "_standing"
_COUNT = (
    "INSERT INTO counters VALUES (?1, ?2, ?3) ON CONFLICT (key) "
    "DO UPDATE SET kwh = kwh + ?3, appliance = CASE WHEN ?3 > 0 AND ?4 THEN ?2 ELSE appliance END"
)


class Ledger:
    """Energy is given by an appliance's name, or by one of the keys in `usage`. No name is the remainder."""

    def __init__(self, database: Database) -> None:
        self._db, self._published, self._tariffs = database, Published(database), Tariffs(database)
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
        for start in np.unique(hour_starts(quarters, house_zone(self._db))).tolist():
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

    def held(self, appliance: str) -> dict[str, Any]:
        """Return, as plain values for `give_back`, an appliance's energy that the separator cannot book again."""
        key = key_of(appliance)
        added, separated = (
            [page[1:] for page in half.scan() if page[0] == key] for half in (self._added, self._separated)
        )
        counted = self._db.one("SELECT kwh FROM counters WHERE key = ?", key) or 0.0
        undated = counted - sum(float(kwh.sum()) for _, kwh in (*added, *separated))  # A release dropped old hours.
        return {"pages": [(first, kwh.tobytes()) for first, kwh in added], "undated": undated}

    def give_back(self, held: Mapping[str, Any], appliance: str, holder: str) -> None:
        """Return to an appliance what it `held`, as far as the name that took it over still has that."""
        with self._db.transaction():
            for first, packed in held["pages"]:
                kwh = np.frombuffer(packed, "<f8")
                kwh = np.minimum(kwh, self.added(first, first + len(kwh)).get(key_of(holder), 0.0))
                self.add(first, {appliance: kwh, holder: -kwh}, publish=False)
            undated = np.array(held["undated"])
            self._count({key_of(appliance): undated, key_of(holder): -undated}, [appliance], publish=False)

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
        """Return the usage and cost of each of the house's hours, days or months, oldest first.

        Args:
            period: One of `PERIODS`, or empty for all the time as one.
            since_s: The Unix time in whose quarter hour to start.
            until_s: Only the quarter hours that have ended by then count.
        """
        start, stop, zone = int(since_s // QUARTER_S), int(until_s // QUARTER_S), house_zone(self._db)
        with self._db.transaction():
            names = dict(self._db.execute("SELECT key, appliance FROM counters"))
            pages = [page for half in (self._added, self._separated) for page in half.scan(start, stop)]
        if not pages or stop <= start:
            return {}
        keys, firsts, kwh = (np.array(column) for column in zip(*pages, strict=True))
        quarters = firsts[:, None] + np.arange(kwh.shape[1])
        first = int(day_around(QUARTER_S * float(quarters.min()), zone)[0] // QUARTER_S)
        last = int(day_around(QUARTER_S * float(quarters.max()), zone)[1] // QUARTER_S)
        kwh, quarters = kwh * ((quarters >= start) & (quarters < stop)), quarters - first
        series = {
            key: np.bincount(quarters[keys == key].ravel(), kwh[keys == key].ravel(), last - first)
            for key in sorted(names.keys() & set(keys.tolist()))
        }
        titles, period_of = local_periods(period, first, last, zone)
        rows: defaultdict[int, list[tuple[str, str, float]]] = defaultdict(list)
        for key, values in series.items():
            sums = np.bincount(period_of, values)
            for at in np.flatnonzero(sums > _NOTHING_KWH).tolist():
                rows[at].append((key, names[key], float(sums[at])))
        usages = {at: Usage.of(rows[at]) for at in sorted(rows)}
        if usages and self._tariffs.are_set:
            money = {
                key: np.bincount(period_of, each).tolist()
                for key, each in self._money(series, first, start, stop).items()
            }
            usages = {at: replace(usage, cost=_cost(usage, money, at)) for at, usage in usages.items()}
        return {titles[at]: usage for at, usage in usages.items()}

    def between(self, since_s: float, until_s: float) -> Usage:
        """Return the usage and cost between two Unix times, to the quarter hour."""
        return self.by_period("", since_s, until_s).get("", Usage())

    def today(self, now_s: float) -> Usage:
        """Return the usage of the house's day."""
        return self.between(*day_around(now_s, house_zone(self._db)))

    def hours_today(self, now_s: float) -> dict[int, Usage]:
        """Return today's usage by the hour on the clock."""
        hours = self.by_period("hour", *day_around(now_s, house_zone(self._db)))
        return {int(when[11:13]): usage for when, usage in hours.items()}

    def _money(self, kwh: Mapping[str, Array], first: int, start: int, stop: int) -> dict[str, Array]:
        """Return what the quarter hours of some whole days cost, by key. A day's standing charge is spread over it."""
        quarters = first + np.arange(len(next(iter(kwh.values()))))
        prices = self._tariffs.prices(first, first + len(quarters))
        day_of = local_periods("day", first, first + len(quarters), house_zone(self._db))[1]
        is_charged = (
            np.bincount(day_of, sum(kwh.values()))[day_of] > _NOTHING_KWH
        )  # A day with no readings has no bill.
        share = (is_charged & (quarters >= start) & (quarters < stop)) / np.bincount(day_of)[day_of]
        money = {key: each * (prices.export_per_kwh if key == EXPORT else prices.per_kwh) for key, each in kwh.items()}
        return money | {_STANDING: prices.standing_per_day * share}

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


def _cost(usage: Usage, money: Mapping[str, list[float]], at: int) -> Cost:
    own = (money[key][at] if key in money else 0.0 for key in (REST, STANDBY, IMPORT, EXPORT, _STANDING))
    return Cost({name: money[key_of(name)][at] for name in usage.appliances}, *own)


def _by_key(kwh: Mapping[str, Array]) -> dict[str, Array]:
    found: dict[str, Array] = {}
    for name, values in kwh.items():
        found[key_of(name)] = found.get(key_of(name), 0) + in_grains(values)
    return found
