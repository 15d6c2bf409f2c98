"""Where a table's rows begin, below whatever title, account details and headings stand above them.

The rows are found first, as a run of lines that hold times and numbers, and they show the separator. The header is
then the nearest line of words above them. `table` calls `find_start` once, on the top of a file.
"""

import csv
import re
from collections.abc import Callable, Sequence
from itertools import product

from firmware_bridge.datasets.text.cells import CLOCK, DATE, is_dated, numbers_in, parse_number, split_unit, tidy
from firmware_bridge.datasets.text.headings import unit_of

SEPARATORS = ";\t|, "
"""The comma comes late, because it may be a decimal mark."""
_TIME_FORMAT = re.compile(r"(?i)\W*(?:yy|dd|mm|hh)[ymdhs\W]+|\W*(?:utc|sequence)\W*")
_ROWS_IN_A_RUN = 3
_FEWEST_TIMES_ACROSS = 6
_Test = Callable[[Sequence[str]], bool]


def records(lines: Sequence[str]) -> list[str]:
    """Return the lines, with a quoted cell that runs over several joined onto the last of them."""
    joined = list(lines)
    for at, line in enumerate(lines):
        if not line.count('"') % 2 or line != joined[at]:
            continue
        for end in range(at + 1, min(at + 6, len(lines))):
            if "".join(lines[at : end + 1]).count('"') % 2 == 0:
                joined[at : end + 1] = [""] * (end - at) + [" ".join(map(str.rstrip, lines[at : end + 1]))]
                break
    return joined


def split(line: str, separator: str) -> list[str]:
    """Return a line's tidy cells, without the empty ones at its end."""
    cells = next(csv.reader([line.replace("\0", "")], delimiter=separator, skipinitialspace=True), [])
    cells = [tidy(cell) for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def time_columns(names: Sequence[str]) -> list[int]:
    """Return the columns that are headed by a time, if so many are that the table's times run across its top."""
    found = [at for at, name in enumerate(names) if is_dated(name) or CLOCK.match(name)]
    return found if len(found) >= _FEWEST_TIMES_ACROSS and 2 * len(found) > len(names) else []


def find_start(lines: Sequence[str], is_header: _Test, by_content: bool) -> tuple[int, str, bool] | None:
    """Return the line at which a table starts, its separator, and whether that line is a header.

    Args:
        lines: The top of the file.
        is_header: Whether some cells are a header, by their names.
        by_content: Whether any line of words will do as a header, if rows of times and numbers follow it.
    """

    def first_line(fits: _Test, separators: str = SEPARATORS) -> tuple[int, str] | None:
        for (at, line), each in product(enumerate(lines), separators):
            if len(cells := split(line, each)) > 1 and fits(cells):
                return at, each
        return None

    first, separator = _first_row(lines) or (0, "")
    has_times = any(CLOCK.search(line) or DATE.search(line) for line in lines[: first + 1 if separator else None])
    if by_content and has_times and (across := first_line(_runs_across, SEPARATORS[:-1])):
        return *across, True
    # Account details above the header may also have a column named date, so the line nearest the rows wins.
    above = [split(line, separator) for line in lines[:first]]
    worded = [(at, cells) for at, cells in enumerate(above) if len(cells) > 1 and is_wording(cells)]
    if len(worded) > 1 and are_units(worded[-1][1]) and not is_header(worded[-1][1]):
        worded.pop()
    for at, cells in worded[-1:]:
        is_as_wide = len(cells) >= len(split(lines[first], separator))
        if is_header(cells) or (by_content and is_as_wide and not numbers_in(cells)):
            return at, separator, True
    if named := first_line(is_header, separator if by_content and separator else SEPARATORS):
        return *named, True
    if by_content and separator:
        for at, cells in worded[-1:]:
            if not cells[0].startswith("#") and not "".join(lines[at + 1 : first]).strip():
                return at, separator, True
        return first, separator, False
    numbers = first_line(lambda cells: len(numbers_in(cells)) == len(cells))
    return numbers and (*numbers, False)


def _first_row(lines: Sequence[str]) -> tuple[int, str] | None:
    """Return the line at which rows of times and numbers begin, and their separator; None if there are none."""
    short: dict[int, tuple[int, str]] = {}  # For a file that ends before a full run: by the number of its rows.
    for separator in SEPARATORS:
        run: list[int] = []
        for at, line in enumerate(lines):
            cells = split(line, separator) if separator in line else line.split()[:1]
            if _is_row(cells):
                run.append(at)
                if len(run) == _ROWS_IN_A_RUN:
                    return run[0], separator
            elif cells and not (run and any(map(is_dated, cells[:1]))):
                run = []
        if run:
            short.setdefault(len(run), (run[0], separator))
    return short[max(short)] if short else None


def is_wording(cells: Sequence[str]) -> bool:
    """Whether a line could be a title or a header: it starts with no number or date."""
    return not _is_row(cells) and not any(map(is_dated, cells[:3]))


def are_units(cells: Sequence[str]) -> bool:
    """Whether the row under a header holds units: known ones, or words beside an empty first cell."""
    if cells and _TIME_FORMAT.fullmatch(cells[0]):
        return True
    if all(cell in ("", "-") or unit_of(cell) for cell in cells):
        return True
    return not cells[0] and not re.search(r"\d", "".join(cells))


def _runs_across(cells: Sequence[str]) -> bool:
    return bool(time_columns(cells)) and not numbers_in(cells)


def _is_row(cells: Sequence[str]) -> bool:
    """Whether these are a date with a number, or numbers that start the line or include a Unix time."""
    numbers = numbers_in(split_unit(cell)[0] for cell in cells)
    if any(map(is_dated, cells)):
        return bool(numbers)
    return len(numbers) > 1 and (bool(cells[0] and parse_number(cells[0])) or max(numbers) > 1e9)
