"""Times as loggers and spreadsheets write them, read into seconds since 1970.

A time that names no zone stays a wall time here. `readings.clock` places it in the house's zone.
"""

import math
import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, timezone, tzinfo

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.core.errors import DataError
from firmware_bridge.core.zones import abbreviated_offset_s
from firmware_bridge.datasets.text.cells import MONTH, tidy
from firmware_bridge.datasets.text.table import Numbers, Rows

_CLOCK = re.compile(
    r"(?i)(?:^|(?<=\d)t|[\s,_]+)(?:at )?(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r"\s*(?:(?P<half>[ap])\.?m\.?)?\s*(?P<zone>z|utc|(?!sat|oct)[a-z]{2,3}t\b)?"
    r"\s*(?:(?P<sign>[+-])(?P<zone_h>\d\d):?(?P<zone_min>\d\d)?)?(?![\d:])"
)
_NO_CLOCK, _NO_DATE = "has no such time of day; correct it", "is not a date and time; write it as 2024-12-31 23:59"
_NUMERIC_DATE = re.compile(r"(?:[^\W\d]{2,}\.?,? +)?(\d\d?)[./ -]+(\d\d?)[./ -]+(\d\d|\d{4})\.?")
_NOT_A_NUMBER = r"[:/A-DF-Za-df-z]|\d-|\..*\.|^(19|20)\d\d[01]\d[0-3]\d(\d{4}|\d{6})?$"  # As in 202412312359.
LAST_S = 2.0**33
"""No reading has a Unix time further from 1970 than this."""
_EPOCH = date(1970, 1, 1)
_SPREADSHEET_EPOCH_DAYS = 25_569
_Flags = NDArray[np.bool_]
_AS_ZEROS = str.maketrans("123456789", "0" * 9)
_ORDERS = ("day-first", "month-first")


class TimeReader:
    """Reads a column chunk by chunk. Both orders of day and month stay open until a date rules one out."""

    def __init__(self, dates: str, zone: tzinfo) -> None:
        self._zone = zone
        self._offsets_s: dict[str | None, float | None] = {None: 0.0, "Z": 0.0, "z": 0.0}
        self._orders = {order: list[Numbers]() for order in _ORDERS if dates in ("", order)}
        self._naive: list[_Flags] = []
        self._days: dict[str, tuple[float, float]] = {}
        self._ambiguous: DataError | None = None
        self._numeric: bool | None = None

    def read(self, rows: Rows, cells: Sequence[str]) -> None:
        """Take in the times of a chunk's rows, a text each."""
        if self._numeric is None:
            self._numeric = not re.search(_NOT_A_NUMBER, cells[0].strip())
        if self._numeric:
            both, naive = np.tile(_numbers(rows, cells), (2, 1)), np.zeros(len(cells), bool)
        else:
            both, naive = _plain_iso(cells) or self._spelt(rows, cells)
        self._naive.append(naive)
        shared = both[0].copy()  # Where the orders agree, they hold one array between them.
        for order, times in zip(_ORDERS, both, strict=True):
            if order in self._orders and (unread := np.isnan(times)).any():
                del self._orders[order]
                if not self._orders:
                    row = int(unread.argmax())
                    raise rows.fault(row, f"{cells[row][:40]!r} is not a {order} date as the others are; correct it")
            elif order in self._orders:
                self._orders[order].append(shared if (shared == times).all() else times.copy())
        if self._ambiguous is None and len(self._orders) == 2 and (differ := both[0] != both[1]).any():
            row = int(differ.argmax())
            self._ambiguous = rows.fault(
                row,
                f"{cells[row]!r} could be day-first or month-first, and no date in the file settles it; "
                "pass --dates day-first or --dates month-first, or write dates as 2024-12-31",
            )

    def seconds(self) -> tuple[Numbers, _Flags]:
        """Return all the times read, and which of them name no zone, and so are wall times. Call it once."""
        orders = list(self._orders.values())
        if self._ambiguous is not None and len(orders) == 2:
            # Readings that run on through midnight do so in only one of the two orders.
            orders = [order for order in orders if _runs_through_midnight(np.concatenate(order))]
            if len(orders) != 1:
                raise self._ambiguous
        times, naive = np.concatenate(orders[0]), np.concatenate(self._naive)
        self._orders.clear()
        if self._numeric:
            times, in_days = _in_seconds(times)
            naive[:] = in_days
        return times, naive

    def _spelt(self, rows: Rows, cells: Sequence[str]) -> tuple[Numbers, _Flags]:
        """Return the times if day-first and if month-first, in shape (2, rows), and which of them name no zone.

        Cells that differ only in their digits have their fields in the same places, so they are read together.
        """
        layouts = _by_layout(cells)
        if any(tidy(layout) != layout for layout in layouts):
            cells = list(map(tidy, cells))
            layouts = _by_layout(cells)
        both, naive, faults = np.empty((2, len(cells))), np.ones(len(cells), bool), []
        for layout, members in layouts.items():
            days = alike = [cells[row] for row in members]
            clock_s, zone, sign = np.zeros(len(alike)), None, None
            if clock := _CLOCK.search(layout[:80]):
                (start, end), zone, sign = clock.span(), clock["zone"], clock["sign"]
                days, clock_s = [f"{cell[:start]} {cell[end:]}" for cell in alike], _clock_seconds(clock, alike)
            midnights_s = self._midnights(days)
            for wrong, cause in ((np.isnan(clock_s), _NO_CLOCK), (np.isnan(midnights_s).all(axis=0), _NO_DATE)):
                faults += [(members[at], f"{alike[at][:40]!r} {cause}") for at in np.flatnonzero(wrong)[:1]]
            if zone not in self._offsets_s:
                year = 1970 + int(np.nan_to_num(np.fmax(*midnights_s[:, 0])) / 3.156e7)
                self._offsets_s[zone] = abbreviated_offset_s(str(zone), year, self._zone)
            if (offset_s := 0.0 if sign else self._offsets_s[zone]) is None:
                faults.append((members[0], f"it is not clear which zone {zone} is; name the house's with --timezone"))
            both[:, members], naive[members] = midnights_s + clock_s - (offset_s or 0), not (sign or zone)
        if faults:
            raise rows.fault(*min(faults, key=lambda fault: fault[0]))
        return both, naive

    def _midnights(self, days: Sequence[str]) -> Numbers:
        """Return each day's start in both orders, in shape (2, days). A remark in brackets is passed over."""
        places = {day: at for at, day in enumerate(set(days))}
        for day in places.keys() - self._days.keys():
            self._days[day] = _midnights(re.sub(r"\([^\d()]*\)", "", day).strip(" ,"))
        return np.array([self._days[day] for day in places]).T[:, [places[day] for day in days]]


def _by_layout(cells: Sequence[str]) -> dict[str, list[int]]:
    """Return the rows of each layout, such as `00/00/0000 0:00 PM`."""
    layouts = defaultdict(list)
    for row, cell in enumerate(cells):
        layouts[cell.translate(_AS_ZEROS)].append(row)
    return layouts


def _clock_seconds(clock: re.Match[str], cells: Sequence[str]) -> Numbers:
    """Return the seconds since midnight, less any offset from UTC, of cells that are laid out as `clock` is.

    They are NaN where there is no such time of day.
    """

    def field(name: str) -> Numbers | int:
        start, end = clock.span(name)
        return np.array([cell[start:end].replace(",", ".") for cell in cells], np.float64) if clock[name] else 0

    hours, minutes = field("hour"), field("minute")
    if clock["half"]:
        hours = hours % 12 + (12 if clock["half"] in "pP" else 0)
    seconds = 3600 * hours + 60 * minutes + field("second")
    offset_s = (3600 * field("zone_h") + 60 * field("zone_min")) * (-1 if clock["sign"] == "-" else 1)
    return np.where((seconds > 86_401) | (minutes > 59), np.nan, seconds - offset_s)


def _numbers(rows: Rows, cells: Sequence[str]) -> Numbers:
    with suppress(ValueError):
        if np.isfinite(numbers := np.array(cells, np.float64)).all():
            return numbers
    for column in range(len(rows.table.columns)):
        if rows.cells(column) == cells:
            return rows.numbers(column)
    raise rows.fault(0, f"{cells[0][:40]!r} {_NO_DATE}")


def _runs_through_midnight(times_s: Numbers) -> bool:
    times_s = np.unique(times_s)
    across_s = np.diff(times_s)[np.diff(times_s // 86_400) > 0]
    return len(across_s) > 0 and bool(np.median(across_s) <= 6 * 3600)


def _plain_iso(cells: Sequence[str]) -> tuple[Numbers, _Flags] | None:
    """The usual spelling, which numpy reads ten times faster."""
    zoned = cells[0].endswith("Z")
    if not re.match(r"\d{4}-\d\d-\d\d", cells[0]) or len(set(map(len, cells))) > 1:
        return None
    with warnings.catch_warnings(), suppress(ValueError, Warning):
        warnings.simplefilter("error")  # numpy only warns of a zone.
        stamps = np.array([cell.removesuffix("Z") for cell in cells] if zoned else cells, "datetime64[ms]")
        return np.tile(stamps.astype(np.int64) / 1000, (2, 1)), np.full(len(cells), not zoned)
    return None


def _midnights(text: str) -> tuple[float, float]:
    """Return the start of a day if it is written day-first, and if month-first; NaN where it cannot be."""
    if MONTH.fullmatch(text):
        return _midnights(f"{text}-1" if text[:4].isdecimal() else f"1 {text}")[:1] * 2
    if parts := _NUMERIC_DATE.fullmatch(text):
        a, b, year = map(int, parts.groups())
        if year < 100:
            year += 2000 if year < 70 else 1900
        return _midnight(year, b, a), _midnight(year, a, b)
    from dateutil import parser

    def read(day_first: bool) -> float:
        with suppress(ValueError, OverflowError):
            # Two defaults show whether the text itself gives all of year, month and day.
            day, again = (
                parser.parse(text[:80], default=datetime(2000 + n, n, n), dayfirst=day_first, ignoretz=True)
                for n in (1, 3)
            )
            if day == again:
                return float(day.replace(tzinfo=timezone.utc).timestamp())
        return math.nan

    return read(day_first=not text[:4].isdecimal()), read(day_first=False)


def _midnight(year: int, month: int, day: int) -> float:
    try:
        return (date(year, month, day) - _EPOCH).days * 86_400.0
    except ValueError:
        return np.nan


def _in_seconds(numbers: Numbers) -> tuple[Numbers, bool]:
    """Return Unix seconds, and whether the numbers were a spreadsheet's days."""
    middle = float(np.median(numbers))
    if numbers.min() > 2e4 and numbers.max() < 8e4 and np.ptp(numbers) < len(np.unique(numbers)) / 2:
        return np.rint((numbers - _SPREADSHEET_EPOCH_DAYS) * 86_400), True
    # Nano-, micro- or milliseconds, if the same number of seconds would be after 1973.
    return numbers / next((unit for unit in (1e9, 1e6, 1e3) if middle > 1e8 * unit), 1.0), False
