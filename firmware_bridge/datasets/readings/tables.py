"""Finding every table of readings in a house's files, and joining the series that they hold.

A portal may put several tables in one file, or run the times across the top. A logger may write a file for each day.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from firmware_bridge.core.errors import DataError
from firmware_bridge.core.recorded import left_out_note
from firmware_bridge.datasets.readings import conversions
from firmware_bridge.datasets.readings.clock import find_clock, is_time_name
from firmware_bridge.datasets.readings.series import Series, read_series
from firmware_bridge.datasets.selection import Calendar
from firmware_bridge.datasets.text.cells import parse_number
from firmware_bridge.datasets.text.headings import column_key
from firmware_bridge.datasets.text.preamble import time_columns
from firmware_bridge.datasets.text.table import MAX_BYTES, Rows, TextTable

MAX_TABLES = 100


def is_header(keys: Sequence[str]) -> bool:
    """Whether these columns hold a time."""
    return any(map(is_time_name, keys))


def is_worded_header(cells: Sequence[str]) -> bool:
    """Whether these cells, as a file writes them, head a table of readings."""
    return len(cells) > 1 and is_header([column_key(cell) for cell in cells])


def all_series(files: Sequence[Path], calendar: Calendar) -> tuple[list[Series], tuple[str, ...]]:
    """Return the series of all the files' tables, and a note on the tables that are left out.

    Files with the same columns are read as one table. A series that tables of several layouts hold is joined.
    """
    layouts: dict[tuple[str, ...], list[TextTable]] = {}
    firsts = [_table(path, conversions.as_csv(path)) for path in files]
    for table in firsts:
        if not table.columns:
            raise DataError(
                f"{table.path} is not a data set that can be read: it has no header with a column named time, "
                "appliance, file or voltage, and its rows are not numeric (see docs/sources.md)"
            )
        table = _upright(table)
        layouts.setdefault(table.columns, []).append(table)
    found, unread = [read_series(tables, calendar) for tables in layouts.values()], []
    for table in firsts:
        for _ in range(MAX_TABLES):
            if (line := table.end_line) == math.inf:
                break
            table = _table(table.path, table.text, int(line) - 1)
            if further := _further(table, found[0][0], calendar):
                found.append(further)
            elif table.columns:
                unread.append(f"{table.path.name} from line {line}")
        else:
            raise DataError(f"{table.path} holds over {MAX_TABLES} tables; export the readings as one")
    joined: dict[object, Series] = {}
    for each in chain(*found):
        key = (each.title, each.unit) if len(found) > 1 else each
        joined[key] = _joined(joined[key], each) if key in joined else each
    return list(joined.values()), left_out_note(unread, "these tables hold only sums, or no power or energy")


def _table(path: Path, text: str | None, skip: int = 0) -> TextTable:
    table = TextTable(path, is_header, by_content=True, text=text, skip=skip)
    table.ends_at = is_worded_header
    return table


def _upright(table: TextTable) -> TextTable:
    return _TimesAcross(table) if time_columns(table.columns) else table


def _further(table: TextTable, first: Series, calendar: Calendar) -> list[Series]:
    """Return the series of a table below the first, unless it holds details of the account or sums of `first`."""
    if not table.columns:
        return []
    try:
        rows = next(table.chunks())
        find_clock(rows)
    except DataError:
        return []
    if len(rows) > 1 and (not any(table.columns) or any(map(parse_number, filter(None, table.header)))):
        raise rows.fault(0, "the readings go on below a remark; delete the remark, or repeat the header under it")
    if not any(map(rows.holds_numbers, range(len(table.columns)))) or len(rows) < 2:
        return []
    found = [each for each in read_series([_upright(table)], calendar) if each.meaning.role != "foreign"]
    start_s, end_s = first.times_s.min(), first.times_s.max()

    def sums_up_first(each: Series) -> bool:
        is_coarser = 4 * len(each.times_s) <= len(first.times_s)
        return each.meaning.role in ("", "total", "import") and is_coarser and start_s < np.median(each.times_s) < end_s

    return [each for each in found if not sums_up_first(each)]


def _joined(one: Series, other: Series) -> Series:
    lengths_s = None if one.lengths_s is None or other.lengths_s is None else np.r_[one.lengths_s, other.lengths_s]
    times_s, values = np.r_[one.times_s, other.times_s], np.r_[one.values, other.values]
    return replace(other, times_s=times_s, values=values, lengths_s=lengths_s, fault=one.fault or other.fault)


class _TimesAcross(TextTable):
    """The same table with a row for each reading: the columns that are no times, then `time` and `value`."""

    def __init__(self, table: TextTable) -> None:
        vars(self).update(vars(table))
        self._table, self._times = table, time_columns(table.columns)
        first = next(table.chunks())
        others = [at for at in range(len(table.columns)) if at not in self._times]
        # Numbers to the right of the times are each row's sums.
        self._kept = [at for at in others if at < self._times[0] or not first.holds_numbers(at)]
        self._stamps = [table.columns[at] for at in self._times]
        # A day that runs up to midnight is headed by the ends of its intervals.
        ends = self._stamps[-1] in ("24:00", "00:00", "0:00", "24:00:00", "00:00:00")
        if ends:
            self._stamps[-1] = "24:00"
        self.columns = (*(table.columns[at] for at in self._kept), "end time" if ends else "time", "value")

    def chunks(self, max_bytes: int = MAX_BYTES) -> Iterator[Rows]:
        """Yield the readings of some rows at a time."""
        for rows in self._table.chunks(max_bytes):
            lines, cells = [], []
            for line, row in zip(*rows.parsed, strict=True):
                kept = [row[at] for at in self._kept]
                cells += [[*kept, stamp, row[at]] for stamp, at in zip(self._stamps, self._times, strict=True)]
                lines += [line] * len(self._times)
            yield rows.recast(self, lines, cells)
