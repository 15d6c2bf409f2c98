"""Where a table's rows begin, below whatever title, account details and headings stand above them."""

import csv
import math
import re
import unicodedata
from collections.abc import Callable, Sequence

from firmware_bridge.datasets.text.cells import amount, readings
from firmware_bridge.datasets.text.headings import unit_of

SEPARATORS = ";\t|, "
"""The comma comes late, because it may be a decimal mark."""
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f\u200b\ufeff]")
_MONTH = r"[^\W\d_]{3,9}\.?"
DATE = re.compile(
    rf"(?<![\d.:])(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?([-/.]) ?\d\d?\1 ?(?:\d{{4}}|\d\d)(?!\d)"
    rf"|\d\d?(?:\.|st|nd|rd|th)?[ /-]?{_MONTH}[ /,-]*\d{{2,4}}|{_MONTH} \d\d?(?:st|nd|rd|th)?,? \d{{4}}"
    rf"|\d{{4}}[ -]{_MONTH}[ -]\d\d?|(?:19|20)\d{{6}}(?=[T _]\d\d:?\d\d))"
)
MONTH = re.compile(
    r"(?i)(?:19|20)\d\d[-/][01]?\d|[01]?\d[-/](?:19|20)\d\d"
    r"|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?[ /-]+(?:\d\d){1,2}"
)
CLOCK = re.compile(r"(?<![\d:])\d\d?:\d\d(?![\d.]*\.\d+\.)")
_TIME_FORMAT = re.compile(r"(?i)\W*(?:yy|dd|mm|hh)[ymdhs\W]+|\W*(?:utc|sequence)\W*")
_ROWS_IN_A_RUN = 3
_FEWEST_TIMES_ACROSS = 6
_Test = Callable[[Sequence[str]], bool]


def tidy(cell: str) -> str:
    """Return the text without invisible characters or spare spaces, its accents composed.

    Portals write `="14/03"` to keep a spreadsheet from reading a date its own way. That is the text within.
    """
    text = " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", cell)).split())
    return text[2:-1].strip() if text.startswith('="') and text.endswith('"') else text


def records(lines: Sequence[str]) -> list[str]:
    """Return the lines, with a quoted cell that runs over several joined onto the last of them."""
    joined = list(lines)
    for at, line in enumerate(lines):
        if joined[at].count('"') % 2 and line == joined[at]:
            ends = (
                end
                for end in range(at + 1, min(at + 6, len(lines)))
                if "".join(lines[at : end + 1]).count('"') % 2 == 0
            )
            if (end := next(ends, None)) is not None:
                joined[at : end + 1] = [""] * (end - at) + [" ".join(map(str.rstrip, lines[at : end + 1]))]
    return joined


def split(line: str, separator: str) -> list[str]:
    """Return a line's tidy cells, without the empty ones at its end."""
    cells = next(csv.reader([line.replace("\0", "")], delimiter=separator, skipinitialspace=True), [])
    cells = [tidy(cell) for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def is_dated(cell: str) -> bool:
    """Whether the cell is a month, or a date with or without a time of day."""
    found = DATE.search(cell) or MONTH.fullmatch(cell) if len(cell) < 80 else None
    return found is not None and found.start() < 12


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
        tried = ((at, each, split(line, each)) for at, line in enumerate(lines) for each in separators)
        return next(((at, each) for at, each, cells in tried if len(cells) > 1 and fits(cells)), None)

    first, separator = _first_row(lines) or (0, "")
    has_times = any(CLOCK.search(line) or DATE.search(line) for line in lines[: first + 1 if separator else None])
    if by_content and has_times and (across := first_line(_runs_across, SEPARATORS[:-1])):
        return *across, True
    # Account details above the header may also have a column named date, so the line nearest the rows wins.
    worded = [(at, cells) for at in range(first) if len(cells := split(lines[at], separator)) > 1 and is_wording(cells)]
    if len(worded) > 1 and are_units(worded[-1][1]) and not is_header(worded[-1][1]):
        worded.pop()
    for at, cells in worded[-1:]:
        is_as_wide = len(cells) >= len(split(lines[first], separator))
        if is_header(cells) or (by_content and is_as_wide and not _has_number(cells)):
            return at, separator, True
    if named := first_line(is_header, separator if by_content and separator else SEPARATORS):
        return *named, True
    if by_content and separator:
        is_just_above = (
            worded and not worded[-1][1][0].startswith("#") and not "".join(lines[worded[-1][0] + 1 : first]).strip()
        )
        return (worded[-1][0], separator, True) if is_just_above else (first, separator, False)
    numbers = first_line(lambda cells: all(_has_number([cell]) for cell in cells))
    return numbers and (*numbers, False)


def _first_row(lines: Sequence[str]) -> tuple[int, str] | None:
    """Return the line at which rows of times and numbers begin, and their separator; None if there are none."""
    short: list[tuple[int, int, str]] = []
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
            short.append((-len(run), run[0], separator))
    return min(short, key=lambda each: each[0])[1:] if short else None


def is_wording(cells: Sequence[str]) -> bool:
    """Whether a line could be a title or a header: it starts with no number or date."""
    return not _is_row(cells) and not any(map(is_dated, cells[:3]))


def are_units(cells: Sequence[str]) -> bool:
    """Whether the row under a header holds units: known ones, or words beside an empty first cell."""
    if cells and _TIME_FORMAT.fullmatch(cells[0]):
        return True
    return all(cell in ("", "-") or unit_of(cell) for cell in cells) or not (
        cells[0] or re.search(r"\d", "".join(cells))
    )


def _runs_across(cells: Sequence[str]) -> bool:
    return bool(time_columns(cells)) and not _has_number(cells)


def _has_number(cells: Sequence[str]) -> bool:
    return any(math.isfinite(value) for cell in cells for value in readings(cell).values())


def _is_row(cells: Sequence[str]) -> bool:
    numbers = [value for cell in cells for value in list(readings(amount(cell)[0]).values())[:1] if value == value]
    if any(map(is_dated, cells)):
        return bool(numbers)
    return len(numbers) > 1 and (bool(cells[0] and readings(cells[0])) or max(numbers) > 1e9)
