"""Which columns of a table give each row's time, found from their cells as much as from their names.

`find_clock` gives each column a *form*, such as a date or a time of day, and combines the forms into `Stamp`s.
`Timeline` then reads the best stamp of every row, and places wall times in the house's zone.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta, tzinfo
from functools import cache, lru_cache
from zoneinfo import available_timezones

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.core.errors import DataError
from firmware_bridge.core.zones import moments, zone_of
from firmware_bridge.datasets.selection import Calendar
from firmware_bridge.datasets.text.cells import CLOCK, is_dated, numbers_in, tidy
from firmware_bridge.datasets.text.headings import column_key, words
from firmware_bridge.datasets.text.table import Numbers, Rows
from firmware_bridge.datasets.text.times import LAST_S, TimeReader

_TIME = re.compile(
    r"(?:unix|epoch)(?:time(?:stamp)?|ts)?(?:s|ms)?|(?:utc|local)?(?:time(?:stamp)?|date(?:time)?|datum|"
    r"zeit(?:stempel)?|uhrzeit|ts?)(?:utc|local|s|ms)?|last(?:changed|updated)(?:ts)?|start(?:ts|time)?"
)
_END = {"end", "ending", "stop", "until", "to", "till", "til", "bis", "ende", "fin", "tot", "eind", "hasta", "slut"}
_ABOUT_THE_FILE = {"revision", "created", "modified", "exported", "inserted", "reset", "published"}
_HOUR = {"hour", "hr", "hora", "stunde", "heure", "uur", "ora", "godzina", "he"}
_INTERVAL = {"period", "interval", "settlement", "slot", "number", "no"}
_DATE_PARTS = {"year": 2100, "month": 12, "day": 31}
_RANGE = re.compile(r"(?i)(.*?\d:\d\d(?::\d\d)?(?: ?[ap]m)?)( ?(?:[-–~]|to|bis|tot|à) ?)(.*\d:\d\d.*)")
_SAMPLED = 200


@dataclass(frozen=True)
class Stamp:
    """The columns that together give one time: a moment, or a date and a time of day."""

    columns: tuple[int, ...]
    is_range: bool = False
    """The last column reads like `00:00 - 00:15`, of which the start counts."""
    counted: tuple[int, int] | None = None
    """Where the last column numbers the day's intervals: the first one's number, and how many there are."""
    is_split: bool = False
    """The columns are a year, a month and perhaps a day."""

    def cells(self, rows: Rows) -> Sequence[str]:
        """Return each row's time as one text. Where the intervals are numbered, that is only the day."""
        *day, last = map(rows.cells, self.columns)
        if self.is_split:
            return ["-".join(map(str.strip, parts)) for parts in zip(*day, last, strict=True)]
        if self.counted:
            last = [""] * len(last)
        if self.is_range:
            last = [found[1] if (found := _RANGE.fullmatch(cell.strip())) else cell for cell in last]
        if not day:
            return last
        dates = day[0] if len(day) == 1 else ["-".join(map(str.strip, parts)) for parts in zip(*day, strict=True)]
        spelt = {cell: _date_spelt_out(tidy(cell)) for cell in set(dates)}
        clocks = {cell: _clock_spelt_out(cell) for cell in set(last)}
        return [f"{spelt[each]} {clocks[clock]}".strip() for each, clock in zip(dates, last, strict=True)]


@dataclass(frozen=True)
class TimeColumns:
    """How a table tells the time."""

    stamp: Stamp
    marks_the_end: bool
    """Whether `stamp` is the end of each row's interval rather than its start."""
    end: Stamp | None
    """The end of each row's interval, where the table gives both."""
    columns: frozenset[int]
    """Every column that holds a time, used or not."""
    zone: str
    """The time zone of times that name none. A heading may give it, as in `Time (UTC)`."""
    of_changes: bool
    """Whether the heading says that a row is written when a value changes."""


class Timeline:
    """Reads when each row's interval starts and how long it lasts, a chunk of rows at a time."""

    def __init__(self, clock: TimeColumns, calendar: Calendar) -> None:
        self._clock, self._zone = clock, zone_of(clock.zone)
        self._starts, self._ends = (TimeReader(calendar.dates, self._zone) for _ in range(2))
        self._numbers: list[Numbers] = []

    def read(self, rows: Rows) -> None:
        """Take in the next rows."""
        self._starts.read(rows, self._clock.stamp.cells(rows))
        if self._clock.end:
            self._ends.read(rows, self._clock.end.cells(rows))
        if self._clock.stamp.counted:
            self._numbers.append(rows.numbers(self._clock.stamp.columns[-1]))

    def seconds(self, filled: NDArray[np.bool_]) -> tuple[Numbers, Numbers | None]:
        """Return each row's Unix time, and its length if the table tells it. `filled` is as `moments` takes it."""
        times_s, is_wall = self._starts.seconds()
        if not np.abs(times_s).max() < LAST_S:
            return times_s, None
        if counted := self._clock.stamp.counted:
            return _numbered(times_s, np.concatenate(self._numbers) - counted[0], counted[1], self._zone, filled), None
        lengths_s = _lengths(times_s, self._ends.seconds()[0]) if self._clock.end else None
        if lengths_s is None and not self._clock.marks_the_end:
            lengths_s = _months(times_s)
        if is_wall.any():
            wall_s = times_s[is_wall]
            times_s[is_wall] = moments(wall_s, self._zone, filled[is_wall])
            if lengths_s is not None and is_wall.all() and lengths_s.min() >= 86_400:  # A day may have 23 or 25 hours.
                lengths_s = moments(wall_s + lengths_s, self._zone) - times_s
        return times_s, lengths_s


def _numbered(days_s: Numbers, numbers: Numbers, count: int, zone: tzinfo, filled: NDArray[np.bool_]) -> Numbers:
    """Return the times of intervals that are numbered from 0 within each day, `count` to a day of 24 hours.

    When the clocks change, most portals count on to 23 or 25 hours, and the others go by the wall clock.
    """
    step_s, (days_s, day) = 86_400 / count, np.unique(days_s, return_inverse=True)
    midnights_s, last = moments(days_s, zone), np.zeros(len(days_s))
    np.maximum.at(last, day, numbers)
    counts_on = ((last + 1) * step_s == moments(days_s + 86_400, zone) - midnights_s)[day]
    # In a zone that has no such day, the 25th hour is put into the 24th again.
    wall_s = days_s[day] + np.where(numbers < count, numbers, numbers - count // 24) * step_s
    times_s = midnights_s[day] + numbers * step_s
    times_s[~counts_on] = moments(wall_s[~counts_on], zone, filled[~counts_on])
    return np.asarray(times_s)


def _months(times_s: Numbers) -> Numbers | None:
    """Return each month's length, if every time is the start of one."""
    if times_s[0] % 86_400 or len(times_s) > 10_000:
        return None
    months = times_s.astype("datetime64[s]").astype("datetime64[M]")
    starts_s, ends_s = (each.astype("datetime64[s]").astype(float) for each in (months, months + 1))
    return ends_s - starts_s if (starts_s == times_s).all() and np.isin(ends_s, starts_s).any() else None


def _lengths(starts_s: Numbers, ends_s: Numbers) -> Numbers:
    """An interval that ends at 00:00 ends on the next day, and one that ends at 00:59 lasts the whole hour.

    A bill from 1 to 31 January includes the 31st, if the next begins on 1 February. When the clocks change, a quarter
    of an hour may run from 01:45 to 03:00, or from 02:45 to 02:00.
    """
    lengths_s = ends_s - starts_s
    if (lengths_s > 86_400).all() and np.isin(ends_s + 86_400, starts_s).any() and not np.isin(ends_s, starts_s).any():
        lengths_s += 86_400
    usual_s = float(np.median(lengths_s))
    if 0 < usual_s <= 3600:
        lengths_s[np.abs(lengths_s - usual_s) == 3600] = usual_s
    lengths_s[lengths_s <= 0] += 86_400
    for short_s, whole_s in ((1, 60), (60, 300)):
        lengths_s[(lengths_s + short_s) % whole_s == 0] += short_s
    return lengths_s


def is_time_name(key: str) -> bool:
    """Whether a column with this `column_key` holds a time."""
    return bool(_TIME.fullmatch(key))


def find_clock(rows: Rows) -> TimeColumns:
    """Return the clock of the table that begins with these rows.

    Raises:
        DataError: No column holds a time.
    """
    names = rows.table.columns
    samples = [list(filter(None, rows.sample(at, _SAMPLED))) for at in range(len(names))]
    forms = {at: form for at, cells in enumerate(samples) if (form := _form(names[at], cells, at))}
    usable = {at: form for at, form in forms.items() if not _ABOUT_THE_FILE & set(words(names[at]))} or forms
    stamps = _stamps(usable, names, samples)
    if not stamps:
        seen = f"among {', '.join(names)[:200]}" if any(names) else "and no header"
        raise DataError(
            f"{rows.table.path} has no time column {seen}; add one named time, with dates and times or Unix seconds"
        )
    starts = [stamp for stamp in stamps if not _is_end(names[stamp.columns[-1]])]
    stamp = (starts or stamps)[0]
    ends = [each for each in stamps if starts and each not in starts and len(each.columns) == len(stamp.columns)]
    name = " ".join(names[at] for at in stamp.columns)
    return TimeColumns(
        stamp,
        marks_the_end=not starts and stamp.counted is None,
        end=ends[0] if ends else None,
        columns=frozenset(forms),
        zone=_zone_in(name),
        of_changes=column_key(name).startswith(("lastchanged", "lastupdated")),
    )


@lru_cache(maxsize=2048)  # Each day has the same minutes.
def _clock_spelt_out(cell: str) -> str:
    """A time of day may be `1430`, `2 PM`, or a spreadsheet's fraction of the day."""
    cell = tidy(cell)
    if re.fullmatch(r"0([.,]\d+)?|\d[.,]\d+[eE]-\d+", cell):
        return f"{timedelta(seconds=round(float(cell.replace(',', '.')) * 86_400))}"
    if re.fullmatch(r"\d{4}", cell):
        return f"{cell[:2]}:{cell[2:]}"
    return re.sub(r"(?i)^(\d\d?)(?= ?[ap]m$)", r"\1:00", cell)


def _date_spelt_out(cell: str) -> str:
    """A spreadsheet may save a date as its days since 1899, or as its midnight."""
    if re.fullmatch(r"[2-7]\d{4}", cell):
        return f"{date(1899, 12, 30) + timedelta(int(cell))}"
    return re.sub(r"[ T]0?0:00[:0.]*$", "", cell)


def _form(name: str, cells: list[str], at: int) -> str:
    """Return what kind of time a column holds: `moment`, `date`, `clock`, `hour`, `number`, or none.

    A spreadsheet's date and time of day are `days` and `fraction`.
    """
    most, said = len(cells) / 2, set(words(name))
    dates, clocks = sum(map(is_dated, cells)), sum(bool(CLOCK.search(cell)) and len(cell) < 80 for cell in cells)
    if dates > most:
        return "moment" if clocks or any(re.search(r"\dT\d{4}", cell) for cell in cells) else "date"
    is_compact = "time" in said and all(re.fullmatch(r"[0-2]\d[0-5]\d", cell) for cell in cells) and "0000" in cells
    if clocks > most or is_compact or sum(bool(re.fullmatch(r"(?i)\d\d? ?[ap]m", cell)) for cell in cells) > most:
        return "clock"
    numbers = numbers_in(cells)
    named = is_time_name(column_key(name))
    if len(numbers) <= most:
        return "moment" if named and cells else ""
    if said & _HOUR and said <= _HOUR | _END | {"of", "day", "start", "beginning"} and max(numbers) <= 25:
        return "hour"
    if said and said <= _INTERVAL and min(numbers) <= 1 and round(max(numbers) / 24) in (1, 2, 4):
        return "hour"
    if column_key(name) in _DATE_PARTS and max(numbers) <= _DATE_PARTS[column_key(name)]:
        return column_key(name)
    if (named or "date" in said) and all(re.fullmatch(r"(?:19|20)\d\d[01]\d[0-3]\d", cell) for cell in cells):
        return "date"
    if said & {"date", "datum", "day"} and all(re.fullmatch(r"[2-7]\d{4}", cell) for cell in cells):
        return "days"
    if named and 0 <= min(numbers) < max(numbers) < 1:
        return "fraction"
    like_unix = min(numbers) > 1e8 and len(set(numbers)) > 1
    may_be_time = not (at or name) or said & {"time", "timestamp", "ts", "end"}  # An unnamed first column may be.
    return "number" if named or (like_unix and may_be_time) else ""


def _stamps(forms: dict[int, str], names: Sequence[str], samples: list[list[str]]) -> list[Stamp]:
    """Return the ways in which the table gives a time, the best first."""

    def having(*wanted: str) -> list[int]:
        return [at for at, form in forms.items() if form in wanted]

    def day_of(clock: int) -> int:
        return next((at for at in dates if _is_end(names[at]) == _is_end(names[clock])), dates[0])

    # A spreadsheet writes a date as its midnight, also beside a column that holds the time of day.
    midnights = [at for at in having("moment") if all(re.search(r"[ T]0?0:00[:0.]*$", cell) for cell in samples[at])]
    dates = having("date", "days") or midnights
    unix = [at for at in having("number") if column_key(names[at]).startswith(("unix", "epoch"))]
    stamps = [Stamp((at,)) for at in unix]
    stamps += [Stamp((day_of(at), at)) for at in having("clock", "fraction") if dates]
    stamps += [Stamp((at,)) for at in having("moment", "number") if at not in unix]
    parts = tuple(at for part in _DATE_PARTS for at in having(part))
    day = parts if len(parts) == len(_DATE_PARTS) and not dates else tuple(dates[:1])
    stamps += [Stamp((*day, at)) for at in having("clock") if day and not dates]
    for at in having("hour") if day and not having("clock") else ():
        numbers = [int(number) for number in numbers_in(samples[at]) if abs(number) < 1e4] or [0]
        stamps.append(Stamp((*day, at), counted=(min(*numbers, 1), 24 * max(round(max(numbers) / 24), 1))))
    stamps = stamps or [Stamp((at,)) for at in having("date", "days") or having("clock", "fraction")]
    if not stamps and having("year") and having("month"):
        return [Stamp(parts, is_split=True)]
    # The range of a query, or of a bill, stands on every row alike.
    moving = [stamp for stamp in stamps if any(len(set(samples[at])) > 1 for at in stamp.columns)]
    if own := [stamp for stamp in stamps if names[stamp.columns[0]] == "_time"]:
        return own
    return [replace(stamp, is_range=_are_ranges(samples[stamp.columns[-1]])) for stamp in moving or stamps]


def _are_ranges(cells: list[str]) -> bool:
    """`00:00-05:00` is a range if its second half varies, and otherwise a time with an offset from UTC."""
    ranges = [found for cell in cells if (found := _RANGE.fullmatch(cell))]
    return len(ranges) > len(cells) / 2 and (ranges[0][2].lstrip() != "-" or len({each[3] for each in ranges}) > 2)


def _is_end(name: str) -> bool:
    return bool(_END & set(words(name))) and not {"start", "from", "von"} & set(words(name))


def _zone_in(name: str) -> str:
    """Return the zone that a heading names, as `Time (Europe/Berlin)` and `Time (UTC+1)` do, or nothing."""
    for place in re.findall(r"[A-Za-z]+(?:/[A-Za-z_ -]+)+", name):
        if zone := _zones().get(place.strip().replace(" ", "_").casefold()):
            return zone
    if offset := re.search(r"(?i)(?:utc|gmt) ?([+-])0?(\d\d?)(?::?00)?(?![\d:])", name):
        return _zones().get(f"etc/gmt{'-' if offset[1] == '+' else '+'}{offset[2]}", "")  # POSIX reverses the sign.
    return "UTC" if {"utc", "gmt"} & set(words(name)) else ""


@cache
def _zones() -> dict[str, str]:
    return {zone.casefold(): zone for zone in available_timezones()}
