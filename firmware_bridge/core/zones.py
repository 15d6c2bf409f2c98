"""Time zones, and the moments that the readings of a wall clock stand for.

A wall time is held as the seconds since 1970 that it would be if the clock showed UTC.
"""

import os
from collections import Counter
from collections.abc import Callable
from datetime import datetime, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.samples import true_runs

_Seconds = NDArray[np.float64]
_Flags = NDArray[np.bool_]
_Clock = Callable[[float], datetime]
_QUARTER_S = 900  # Every zone changes its clocks on a quarter of an hour.
_EPOCH = datetime(1970, 1, 1)


def zone_of(name: str) -> tzinfo:
    """Return the zone with a name such as `Europe/Berlin`, or the machine's if the name is empty.

    Raises:
        SettingError: There is no such zone.
    """
    if not (name := name or machine_zone()):
        from dateutil.tz import tzlocal

        local: tzinfo = tzlocal()
        return local
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise SettingError(f"the time zone {name!r} is unknown; write it like Europe/Berlin") from None


def machine_zone() -> str:
    """Return the name of the machine's zone. It is empty where that has none, as when `TZ` holds a POSIX rule."""
    return _machine_zone(os.environ.get("TZ"))


@cache
def _machine_zone(_tz: str | None) -> str:
    import tzlocal

    try:
        tzlocal.reload_localzone()  # It would remember an earlier `TZ`.
        return tzlocal.get_localzone_name() or ""
    except (KeyError, ValueError):
        return ""


def abbreviated_offset_s(abbreviation: str, year: int, house: tzinfo) -> float | None:
    """Return how far ahead of UTC a clock is that says `CEST` or the like; None if that is unknown or in doubt.

    Several countries use `CST` and `IST`. The house's own zone decides, or else a clear majority of all zones.
    """
    own = _abbreviations(house, year).get(abbreviation.upper())
    return _usual_offset_s(abbreviation.upper(), year) if own is None else own


def wall_times(times_s: _Seconds, zone: tzinfo) -> _Seconds:
    """Return what the zone's clocks show at these Unix times."""
    [offsets_s] = _offsets(times_s, lambda time_s: datetime.fromtimestamp(time_s, zone))
    return np.asarray(times_s + offsets_s)


def moments(wall_s: _Seconds, zone: tzinfo, filled: _Flags | None = None) -> _Seconds:
    """Return the Unix times of a file's wall times. The order of the rows tells autumn's repeated hour apart.

    Args:
        wall_s: In the file's order, with shape (rows,).
        zone: Where the clock hangs.
        filled: Which rows hold a reading. One in the hour that spring skips shows a clock that keeps standard time
            all year, as many meters' do. Empty rows in that hour are a portal's padding, and get NaN.
    """

    def clock(fold: int) -> _Clock:
        return lambda seconds: (_EPOCH + timedelta(seconds=seconds)).replace(tzinfo=zone, fold=fold)

    early_s, late_s = _offsets(wall_s, clock(0), clock(1))  # At each time's first and second coming.
    if filled is not None and (skipped := early_s < late_s).any():
        skipped[skipped] = np.isin((wall_s + late_s - early_s)[skipped], wall_s)
        if (skipped & filled).any():
            return np.asarray(wall_s - early_s[skipped][0])
        early_s[skipped] = np.nan
    return np.asarray(wall_s - np.where(_second_pass(wall_s, early_s > late_s), late_s, early_s))


def _offsets(times_s: _Seconds, *clocks: _Clock) -> _Seconds:
    """Return each clock's offset from UTC at each time, (clocks, times). The clocks differ only at a change."""

    def at(moments_s: _Seconds, clock: _Clock) -> _Seconds:
        return np.array([_offset_s(clock(each)) for each in moments_s.tolist()])

    # The zone is asked about each day, and about each quarter of an hour only near a day when the clocks change.
    days, index = np.unique(times_s // 86_400, return_inverse=True)
    before_s, after_s = at(86_400 * (days - 1), clocks[0]), at(86_400 * (days + 2), clocks[0])
    offsets_s, near_a_change = np.tile(before_s[index], (len(clocks), 1)), (before_s != after_s)[index]
    quarters, index = np.unique(times_s[near_a_change] // _QUARTER_S, return_inverse=True)
    offsets_s[:, near_a_change] = [at(_QUARTER_S * quarters, clock)[index] for clock in clocks]
    return offsets_s


def _second_pass(wall_s: _Seconds, twice: _Flags) -> _Flags:
    """Return which rows of the hours that come `twice` are of the later one. Several series may share the rows."""
    again = np.zeros(len(wall_s), bool)
    for start, stop in true_runs(twice):
        run = np.arange(start, stop)
        around = wall_s[max(start - 1, 0) : stop + 1]
        oldest_first = run if around[-1] >= around[0] else run[::-1]
        if ((steps := np.diff(wall_s[oldest_first])) < 0).any():
            again[oldest_first[int(steps.argmin()) + 1 :]] = True
        else:  # The clock never goes back where each time is followed by its own repeat, as hourly readings are.
            usual = np.count_nonzero(wall_s == wall_s[start - 1]) if start else 1
            for same in np.split(oldest_first, np.flatnonzero(steps) + 1):
                in_first_pass = max(usual, len(same) // 2, 1)
                again[same[in_first_pass:]] = True
    return again


def _offset_s(moment: datetime) -> float:
    return (moment.utcoffset() or timedelta()).total_seconds()


def _abbreviations(zone: tzinfo, year: int) -> dict[str | None, float]:
    seasons = (datetime(year, month, 1, tzinfo=timezone.utc).astimezone(zone) for month in (1, 7))
    return {moment.tzname(): _offset_s(moment) for moment in seasons}


@cache
def _usual_offset_s(abbreviation: str, year: int) -> float | None:
    found = Counter(_abbreviations(ZoneInfo(name), year).get(abbreviation) for name in available_timezones())
    del found[None]
    return next((offset_s for offset_s, count in found.items() if 3 * count >= 2 * found.total()), None)
