"""What the meter measured in each minute. With the labels, that is all that a meter of watts needs to keep.

A minute holds the separator's five numbers, the flows that the ledger needs, and how well it was measured: see `MINUTE`
in `io.store.series`. So any minute can be written again. Files may overlap and come in any order, and the best data for
each minute stays. A minute's number is its Unix time over 60.
"""

import math

import numpy as np

from edge_sdk.core.arrays import Array, forward_filled
from edge_sdk.io.store.database import Database
from edge_sdk.io.store.series import BLOCK, BY_SEPARATOR, MINUTE, Integrator, minute_pages, submeter_pages
from edge_sdk.methods.separator.network import DAY
from edge_sdk.methods.separator.summary import LOW, MEAN, TICK_S, summarise
from edge_sdk.sensing.watts import Readings
from firmware_bridge.core.recorded import COARSEST_PERIOD_S

_NOTHING_S = 1e-3
# Of the hours' lowest readings. Solar on a net meter lowers a few of them, and a busy evening raises many.
_ALWAYS_ON_QUANTILE = 0.25


class Minutes:
    """The stored minutes.

    Attributes:
        submeters: The mean watts of each smart plug or submeter in each minute.
    """

    def __init__(self, database: Database) -> None:
        self._db, self._pages = database, minute_pages(database)
        self.submeters, self.blank = submeter_pages(database), self._pages.blank

    def read(self, start: int, stop: int) -> Array:
        """Return a `MINUTE` for each from `start` up to `stop`. One with no readings has no `seconds`."""
        found = self._pages.read(start, stop)
        return found[""] if found else self.blank(stop - start)

    def write(self, first: int, rows: Array) -> None:
        """Put minutes in place of those that are stored, and note which blocks the separator must read again."""
        own = first + np.flatnonzero((rows["seconds"] > 0) & (rows["booked_by"] == BY_SEPARATOR))
        with self._db.transaction():
            self._pages.write(first, {"": rows})
            blocks = [(block,) for block in np.unique(own // BLOCK).tolist()]
            self._db.execute_many("INSERT OR IGNORE INTO blocks (block, changed) VALUES (?, 1)", blocks)
            # A block is read with its surroundings, so its neighbours change too.
            reach = ((first - (DAY - BLOCK) // 2) // BLOCK, (first + len(rows) + DAY) // BLOCK)
            sql = "UPDATE blocks SET changed = 1, absent = 0 WHERE block BETWEEN ? AND ? AND (absent OR NOT changed)"
            self._db.execute(sql, *reach)

    def add(self, readings: Readings, period_s: Array | float) -> Array:
        """Keep readings where they are the best that there are. Return whether each lies in time that was unmetered."""
        first, new = minutes_of(readings, period_s)
        old = self.read(first, first + len(new))
        middles_s = 60 * (first + np.arange(len(new))) + (new["since_s"] + new["until_s"]).astype(float) / 2
        migrated = np.searchsorted(self._migrated_s(), middles_s, "right") % 2 == 1
        rows = np.where(migrated, old, best_of(old, new))
        if rows.tobytes() != old.tobytes():
            self.write(first, rows)
        numbers, seconds = np.divmod(readings.time_s + np.minimum(readings.duration_s, 1) / 2, 60)
        at = (numbers - first).astype(int).clip(max=len(old) - 1)
        return np.asarray(~migrated[at] & ((seconds < old["since_s"][at]) | (seconds >= old["until_s"][at])))

    def add_submeters(self, readings: Readings, submeters_w: dict[str, Array]) -> None:
        """Keep each submeter's mean watts, given its watts in each reading or NaN."""
        first = int(readings.time_s[0] // 60)
        for name, values in submeters_w.items():
            watts = _means(_in_steps(readings), values)
            kept = self.submeters.read(first, first + len(watts)).get(name, watts)
            self.submeters.write(first, {name: np.where(np.isnan(watts), kept, watts)})

    def span(self) -> tuple[float, float] | None:
        """Return the Unix times at which the first reading began and the newest ended, if there is any."""
        times_s: list[float] = self._migrated_s().tolist()
        if pages := self._pages.span():
            for start in (pages[0], pages[1] - 60):
                rows = self.read(start, start + 60)
                known = np.flatnonzero(rows["seconds"])
                for edge in ("since_s", "until_s"):
                    times_s += (60.0 * (start + known) + rows[edge][known]).tolist()
        return (min(times_s), max(times_s)) if times_s else None

    def newest(self) -> int:
        """Return the minute in which the newest reading ended, or 0."""
        return int((self.span() or (0, 0))[1] // 60)

    def always_on_w(self, stop: int) -> float:
        """Return what the house drew all through the day before a minute."""
        return always_on_w(self.read(stop - DAY, stop))

    def _migrated_s(self) -> Array:
        """Return the start and the end of each span that an earlier release has booked for good, in one flat list."""
        return np.ravel(self._db.get("metered", []))


def minutes_of(readings: Readings, period_s: Array | float, booked_by: int = BY_SEPARATOR) -> tuple[int, Array]:
    """Return the first minute of readings whose times are Unix times, and a `MINUTE` for each from then on."""
    first, by_minute, consumed_w = int(readings.time_s[0] // 60), _in_steps(readings), readings.consumed_w
    seconds = by_minute.covered_s
    rows, known = np.zeros(len(seconds), MINUTE), seconds > _NOTHING_S
    rows["summary"] = summarise(forward_filled(_means(_in_steps(readings, TICK_S), consumed_w)))
    rows["summary"][:, MEAN] = _means(by_minute, consumed_w)
    rows["summary"][~known] = np.nan
    if isinstance(period_s, np.ndarray):
        period_s = _means(by_minute, period_s, 0.0)
    rows["seconds"], rows["period_s"], rows["booked_by"] = seconds * known, period_s * known, booked_by * known
    for name, flow_w in (("imported_w", readings.power_w), ("exported_w", -readings.power_w)):
        rows[name] = _means(by_minute, np.maximum(flow_w, 0) + readings.both_ways_w, 0.0)
    rows["generation_w"] = _means(by_minute, readings.generation_w)

    # Where in each minute its first reading begins, and its last one ends.
    starts_s, ends_s = 60.0 * (first + np.flatnonzero(known)), readings.time_s + readings.duration_s
    earliest = np.searchsorted(ends_s, starts_s + _NOTHING_S).clip(max=len(ends_s) - 1)
    latest = np.searchsorted(readings.time_s, starts_s + 60 - _NOTHING_S) - 1
    rows["since_s"][known] = (readings.time_s[earliest] - starts_s).clip(0)
    rows["until_s"][known] = (ends_s[latest] - starts_s).clip(max=60)
    return first, rows


def best_of(old: Array, new: Array) -> Array:
    """Join minutes that were measured at different seconds. Of the others, keep the fuller, and then the finer."""
    fuller_s = new["seconds"] - old["seconds"]
    better = np.where(np.abs(fuller_s) > _NOTHING_S, fuller_s > 0, new["period_s"] < old["period_s"])
    # The separator must not book a minute whose energy is in the ledger already.
    may_replace = (old["booked_by"] == BY_SEPARATOR) | (new["booked_by"] != BY_SEPARATOR)
    rows = np.where(better & may_replace, new, old)

    overlap_s = np.minimum(old["until_s"], new["until_s"]) - np.maximum(old["since_s"], new["since_s"])
    apart = (overlap_s < _NOTHING_S) & (old["seconds"] * new["seconds"] > 0) & (old["booked_by"] == new["booked_by"])
    if not apart.any():
        return rows
    one, other, joined = old[apart], new[apart], rows[apart]
    joined["seconds"] = one["seconds"] + other["seconds"]
    share = other["seconds"] / joined["seconds"]
    for name in ("imported_w", "exported_w", "generation_w"):
        joined[name] = one[name] + share * (other[name] - one[name])
    joined["summary"] = np.maximum(one["summary"], other["summary"])
    joined["summary"][:, LOW] = np.minimum(one["summary"][:, LOW], other["summary"][:, LOW])
    joined["summary"][:, MEAN] = (1 - share) * one["summary"][:, MEAN] + share * other["summary"][:, MEAN]
    joined["since_s"] = np.minimum(one["since_s"], other["since_s"])
    joined["until_s"] = np.maximum(one["until_s"], other["until_s"])
    rows[apart] = joined
    return rows


def separable(rows: Array) -> Array:
    """Return the summaries of minutes, (n, 5), with NaN where the readings are too far apart to show an appliance."""
    return np.where((rows["period_s"] <= COARSEST_PERIOD_S)[:, None], rows["summary"], np.nan)


def always_on_w(day: Array) -> float:
    """Return what the house drew all through a day of minutes. Readings over an hour apart show none of it."""
    low_w = day["summary"][:, LOW]
    hourly_w = np.where((low_w > 0) & (day["period_s"] <= 3600), low_w, np.inf).reshape(-1, 60).min(axis=1)
    known_w = np.sort(hourly_w[hourly_w < np.inf])
    return float(known_w[int(_ALWAYS_ON_QUANTILE * (len(known_w) - 1))]) if len(known_w) else 0.0


def _in_steps(readings: Readings, step_s: float = 60) -> Integrator:
    """Return the readings' integrator over every step, in the whole minutes that they touch."""
    start_s = readings.time_s - 60 * (readings.time_s[0] // 60)
    minutes = max(math.ceil(((start_s + readings.duration_s).max() - _NOTHING_S) / 60), 1)
    return Integrator(start_s, readings.duration_s, np.arange(0, 60 * minutes + 1, step_s))


def _means(integrate: Integrator, values: Array, blank: float = np.nan) -> Array:
    """Return the mean over each step of a value of each reading, where NaN is no value. A step with none is `blank`."""
    known = ~np.isnan(values)
    seconds = integrate.covered_s if known.all() else integrate(known)
    sums = integrate(np.where(known, values, 0))
    return np.where(seconds > _NOTHING_S, sums / np.maximum(seconds, _NOTHING_S), blank)
