"""The one reader of delimited text. A `TextTable` finds a file's header, and hands out its `Rows` a chunk at a time.

What a table means is for its caller to say. Most chunks are regular, and numpy splits and converts them many times
faster than Python. Whatever numpy refuses goes through the `csv` module and `cells`, with the same result.
"""

import csv
import gzip
import io
import math
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.core.errors import DataError
from firmware_bridge.datasets.text.cells import decimal_mark, numbers_in, parse_number, split_unit, tidy
from firmware_bridge.datasets.text.headings import Unit, column_key, heading, unit_of
from firmware_bridge.datasets.text.preamble import are_units, find_start, is_wording, records, split

MAX_BYTES = 1 << 34
MAX_LINE = 1 << 16
MAX_COLUMNS = 1024
MAX_TITLE_LINES = 50
_CHUNK = 1 << 17
_MOST_LINES_A_CELL = 50

_Test = Callable[[Sequence[str]], bool]
_TOTAL = re.compile(r"(?i)(grand )?totals?:?|sum:?")
_ANNOTATIONS = ("#group", "#datatype", "#default")  # InfluxDB writes these above each of its tables.
_SUMMARY = re.compile(r"(?i)(grand )?tota|sum|gesamt|average|mean|avg|m(ax|in)(imum)?\b")
_LONGEST_FOOTER = 20

Numbers = NDArray[np.float64]


class TextTable:
    """A text file of rows, gzipped or not, read in chunks.

    The header is the line above the rows whose `column_key`s satisfy `is_header`, and it shows the separator. With
    `by_content`, any line of words above rows of times and numbers will do. A file may also start straight with
    its rows: then every name in `columns` is empty. Where no rows are found, `columns` is empty.
    """

    def __init__(
        self, path: Path, is_header: _Test, by_content: bool = False, text: str | None = None, skip: int = 0
    ) -> None:
        """`text` stands in for the file's own, and the first `skip` lines belong to earlier tables."""
        self.path, self.separator = path, ","
        self.columns: tuple[str, ...] = ()
        """As written. A row of units under the header is joined on, as in `aggregate (kW)`."""
        self.header: list[str] = []
        """The header's own cells, by which it is known if it comes again further down."""
        self.decimal = ""
        """The decimal mark, once a cell has shown it."""
        self.ends_at: Callable[[list[str]], bool] | None = None
        """Where further tables may follow this one: whether some cells are plainly the header of one."""
        self.end_line = math.inf
        """The first line of the next table, once it has been met."""
        self.preamble: tuple[str, ...] = ()
        """The lines above the header."""
        self.units: tuple[str, ...] = ()
        """The row under the header, if it holds units."""
        self.text, self._skipped = text, skip
        with self.opened() as file:
            self.head = records(list(islice(self._lines(file), skip, skip + MAX_TITLE_LINES + 5)))
        if not any(line.strip() for line in self.head):
            raise DataError(f"{path} is empty; save or download it again")
        if start := find_start(self.head, lambda cells: is_header([column_key(cell) for cell in cells]), by_content):
            self._start_at(*start)

    @property
    def keys(self) -> list[str]:
        """The `column_key` of each column."""
        return [column_key(column) for column in self.columns]

    def find(self, *names: str) -> int | None:
        """Return the place of the first of `names` that is a column."""
        keys = self.keys
        for name in names:
            if keys.count(column_key(name)) > 1:
                raise DataError(f"{self.path} has two columns named {name}; rename or delete one")
            if column_key(name) in keys:
                return keys.index(column_key(name))
        return None

    def chunks(self, max_bytes: int = MAX_BYTES) -> Iterator["Rows"]:
        """Yield the rows below the header, some thousands at a time."""
        with self.opened() as file:
            line = 1 + sum(1 for _ in islice(self._lines(file), self._skipped))
            size, any_rows = 0, False
            while line < self.end_line and (text := file.read(_CHUNK)):
                size, last = size + len(text), len(text) < _CHUNK
                if size > max_bytes:
                    raise DataError(f"{self.path} holds over {max_bytes >> 20:,} MB of text; split it")
                # A chunk ends with a line, and outside any quotes.
                text += next(self._lines(file), "")
                for _ in range(_MOST_LINES_A_CELL):
                    if '"' not in text or not text.count('"') % 2:
                        break
                    text += next(self._lines(file), "")
                # A logger that loses power leaves NULs in its file.
                lines = text.replace("\0", "").removesuffix("\n").split("\n")
                if rows := Rows(self, lines, line, last):
                    any_rows = True
                    yield rows
                line += len(lines)
        if not any_rows:
            raise DataError(f"{self.path} has a header but no rows; save or download it again")

    def _start_at(self, at: int, separator: str, headed: bool) -> None:
        head, skip = self.head, self._skipped
        cells = split(head[at].removeprefix("# "), separator)
        if len(cells) > MAX_COLUMNS:
            raise DataError(f"{self.path} has over {MAX_COLUMNS:,} columns; keep only those that are needed")
        self.separator, self._skipped, self.preamble = separator, skip + at + headed, tuple(map(str.strip, head[:at]))
        if not headed:
            self.columns = ("",) * len(cells)
            return
        self.header = list(cells)
        below = next((later for later in range(at + 1, len(head)) if split(head[later], separator)), None)
        if below is not None and are_units(units := split(head[below], separator)):
            self._skipped, self.units = skip + below + 1, tuple(units)
            for column, unit in enumerate(unit.strip("[]()") for unit in units[: len(cells)]):
                if unit_of(unit) and heading(cells[column]).unit != unit_of(unit):
                    cells[column] += f" ({unit})"
        self.columns = tuple(cells)

    def _lines(self, file: TextIO) -> Iterator[str]:
        while line := file.readline(MAX_LINE):
            if len(line) == MAX_LINE:
                raise DataError(f"{self.path} has a line of over {MAX_LINE:,} characters; is it a table?")
            yield line

    @contextmanager
    def opened(self) -> Iterator[TextIO]:
        """Open the text, and turn whatever goes wrong in reading it into a `DataError`."""
        opener = gzip.open if self.path.suffix.lower() == ".gz" else open
        try:
            with io.StringIO(self.text) if self.text else opener(self.path, "rt", encoding="utf-8-sig") as file:
                yield file
        except UnicodeDecodeError as error:
            raise DataError(f"{self.path} is not UTF-8 text; save it as 'CSV UTF-8'") from error
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise DataError(f"{self.path} is truncated or not gzip ({error}); copy it again") from error
        except csv.Error as error:
            raise DataError(f"{self.path}: {error}; look for a quote that is never closed") from error
        except OSError as error:
            raise DataError(f"{self.path} cannot be read: {error.strerror}") from error


class Rows:
    """Consecutive rows of a table, without the empty ones, comments and a closing row of totals."""

    def __init__(self, table: TextTable, lines: list[str], first_line: int, last: bool) -> None:
        self.table, self._text, self._first_line, self._last = table, lines, first_line, last

    def __bool__(self) -> bool:
        return self._text[0].lstrip("-+")[:1].isdigit() or len(self) > 0

    def __len__(self) -> int:
        return len(self._grid if self._grid is not None else self.parsed[0])

    def cells(self, column: int) -> Sequence[str]:
        """Return a column as written."""
        return [row[column] for row in self.parsed[1]] if self._grid is None else self._grid[:, column].tolist()

    def sample(self, column: int, most: int) -> list[str]:
        """Return up to about `most` tidy cells of a column, from the first rows and from all along."""
        cells = self.cells(column)
        return [tidy(cell) for cell in chain(cells[: most // 2], cells[most // 2 :: 2 * len(cells) // most + 1])]

    def holds_numbers(self, column: int) -> bool:
        """Whether any cell of a column is a number, with or without a unit."""
        amounts = map(split_unit, set(self.cells(column)))
        return any(numbers_in([number]) for number, unit in amounts if not unit or unit_of(unit))

    def holds_words(self, column: int) -> bool:
        """Whether a column has words and no number, as a column of remarks does."""
        cells = set(self.cells(column))
        return not all(map(parse_number, cells)) and not any(numbers_in([cell]) for cell in cells)

    def recast(self, table: TextTable, lines: Sequence[int], cells: list[list[str]]) -> "Rows":
        """Return other rows made from these. `lines` gives each one's line in the file."""
        rows = Rows(table, self._text, self._first_line, self._last)
        vars(rows).update(parsed=(lines, cells), _grid=None, _decimal=self._decimal)
        return rows

    def without_footer(self, column: int) -> "Rows":
        """Return these rows without the sums and remarks that end the file. `column` holds the time."""
        if not self._last:
            return self
        lines, cells = self.parsed
        end = len(cells)
        while end > max(len(cells) - _LONGEST_FOOTER, 0) and _is_footer(cells[end - 1], column):
            end -= 1
        return self if end == len(cells) else self.recast(self.table, lines[:end], cells[:end])

    def cell(self, row: int, column: int) -> str:
        """Return one cell as written."""
        return self.parsed[1][row][column]

    def word(self, row: int, column: int) -> str:
        """Return one cell as tidy text."""
        return tidy(self.cell(row, column))

    def text(self, column: int) -> list[str]:
        """Return a column as tidy text."""
        cells = self.cells(column)
        tidied = {cell: tidy(cell) for cell in set(cells)}
        return [tidied[cell] for cell in cells]

    def numbers(self, column: int) -> Numbers:
        """Return a column as finite numbers."""
        cells = self.cells(column)
        if (values := self._plain(cells)) is not None and not np.isnan(values).any():
            return values
        known: dict[str, float] = {}
        for row, cell in enumerate(cells):
            if cell not in known:
                known[cell] = self.number(row, column, cell)
        return np.array([known[cell] for cell in cells], np.float64)

    def amounts(self, column: int) -> tuple[Numbers, list[str], dict[int, DataError]]:
        """Return a column whose cells may carry units, as `1.2 kW` does, or be no numbers at all.

        Returns:
            The numbers, with NaN for none; each row's unit, or no units if no row has one; and the refusal for
            the first row of each cell that is unreadable.
        """
        cells = self.cells(column)
        if (values := self._plain(cells)) is not None:
            return values, [], {}
        # Cells such as `1.2 kW` still go through numpy, and one `unavailable` does not slow those around it.
        parts = [cell.partition(" ") for cell in cells]
        units = [unit for _, _, unit in parts]
        usual = {unit for unit in set(units) if not unit or (unit.isalpha() and len(unit) < 10 and unit_of(unit))}
        values = self._plain([number if unit in usual and number[-1:].isdigit() else "" for number, _, unit in parts])
        values = np.full(len(cells), np.nan) if values is None else values
        known: dict[str, tuple[float, str]] = {}
        faults = {}
        for row in np.flatnonzero(np.isnan(values)).tolist():
            if (cell := cells[row]) not in known:
                number, unit = split_unit(tidy(cell))
                if not (unit and unit_of(unit)):
                    number, unit = cell, ""
                try:
                    known[cell] = self.number(row, column, number, gaps=True), unit
                except DataError as fault:
                    known[cell], faults[row] = (math.nan, ""), fault.with_traceback(None)
            values[row], units[row] = known[cell]
        return values, units if any(units) else [], faults

    def matrix(self, columns: Sequence[int]) -> Numbers:
        """Return rows × `columns` of finite numbers; several times faster where the file holds nothing else."""
        if self.table.separator in ", " and (values := self._loaded(float)) is not None and np.isfinite(values).all():
            return values[:, columns]
        return np.stack([self.numbers(column) for column in columns], axis=1)

    def number(self, row: int, column: int, cell: str, gaps: bool = False) -> float:
        """Read `cell`, which is all or part of what stands at `row` and `column`."""
        name = self.table.columns[column] or f"column {column + 1}"
        number, unit = split_unit(cell)
        repeats_the_heading = unit and unit_of(unit) and unit_of(unit) == _unit_in(name)
        found = parse_number(number if repeats_the_heading else cell)
        if not found:
            raise self.fault(row, f"{name} is {cell[:40]!r}, which is not a number; correct it")
        value = found.get(self._decimal, next(iter(found.values())))
        if math.isnan(value) and not gaps:
            raise self.fault(row, f"{name} has no value; fill it in or, if the file is truncated, copy it again")
        if math.isinf(value):
            raise self.fault(row, f"{name} is {cell!r}, which is too large; correct it")
        if not self._decimal and any(abs(other - value) > 0 for other in found.values()):
            both = " or ".join(f"{other:g}" for other in found.values())
            raise self.fault(row, f"{name} is {cell!r}, which may be {both}; save numbers ungrouped, as 1234.0")
        return value

    def fault(self, row: int, cause: str) -> DataError:
        """Return the refusal for something wrong in `row`, naming the file and the line."""
        return DataError(f"{self.table.path}, line {self.parsed[0][row]}: {cause}")

    def _plain(self, cells: Sequence[str]) -> Numbers | None:
        """Return cells that are all bare numbers or empty, which numpy reads many times faster."""
        joined = "\n".join(cells)
        if "_" in joined:
            return None
        if "," in joined or ("." in joined and self._decimal != "."):
            if "." in joined or self._decimal != ",":
                return None
            cells = [cell.replace(",", ".") for cell in cells]
        with suppress(ValueError):
            values = np.array(cells if all(cells) else [cell or "nan" for cell in cells], np.float64)
            return None if np.isinf(values).any() else values
        return None

    @cached_property
    def _decimal(self) -> str:
        """The decimal mark, or nothing while no cell has shown it."""
        table = self.table
        if not table.decimal:
            text = "".join(self._text)
            if table.separator == "," and '"' not in text:
                return "."
            if "." in text or "," in text:
                table.decimal = decimal_mark(split_unit(cell)[0] for row in self.parsed[1] for cell in row)
        return table.decimal or ("." if table.separator == "," else "")

    def _loaded(self, kind: type) -> NDArray[Any] | None:
        """Return rows × columns, if every line is a full row. numpy then splits them several times faster."""
        with suppress(ValueError):
            grid: NDArray[Any] = np.loadtxt(self._text, kind, None, self.table.separator, ndmin=2, quotechar='"')
            return grid if grid.shape == (len(self._text), len(self.table.columns)) else None
        return None

    @cached_property
    def _grid(self) -> NDArray[Any] | None:
        """Every cell, if one column starts with a digit throughout, so that no line is a comment or a header."""
        is_padded = f"{self.table.separator} " in "".join(self._text)
        if self._last or is_padded or not self._text[0] or (grid := self._loaded(object)) is None:
            return None
        initials = (column.astype("U1").view(np.uint32) for column in grid.T)
        return grid if any(ord("0") <= each.min() and each.max() <= ord("9") for each in initials) else None

    @cached_property
    def parsed(self) -> tuple[Sequence[int], list[list[str]]]:
        """Each row's line in the file, and its cells, as many as the table has columns."""
        table, width, lines, rows = self.table, len(self.table.columns), [], []
        reader = csv.reader([f"{line}\n" for line in self._text], delimiter=table.separator, skipinitialspace=True)
        above = self._first_line - 1
        try:
            for cells in reader:
                line = above + reader.line_num
                if len(cells) != width or not cells[0][:1].isdigit():
                    if not self._is_row(cells, line):
                        if line >= table.end_line:
                            break
                        continue
                    cells = (cells + [""] * width)[:width]
                lines.append(line)
                rows.append(cells)
        except csv.Error as error:
            raise DataError(f"{table.path}, line {above + reader.line_num}: {error}") from error
        if self._last and len(rows) > 1 and _TOTAL.fullmatch(rows[-1][0].strip()):
            del lines[-1], rows[-1]
        return lines, rows

    def _is_row(self, cells: list[str], line: int) -> bool:
        """Whether cells of an unusual look are a row, and no comment, header or start of another table."""
        table, width, filled = self.table, len(self.table.columns), [cell for cell in cells if cell.strip()]
        if not filled or (filled[0].startswith(("#", "```")) and len(filled) < width) or cells[0] in _ANNOTATIONS:
            return False
        if cells[:1] == table.header[:1] and [tidy(cell) for cell in cells[:width]] == table.header:
            return False
        at = line - self._first_line
        is_apart = at > 0 and not self._text[at - 1].strip(f' "{table.separator}')
        is_odd = is_apart or not any(cell[:1].isdigit() for cell in cells)
        if table.ends_at and is_odd and is_wording(filled) and (is_apart or table.ends_at(filled)):
            table.end_line, self._last = line, True
            return False
        if any(cell.strip() for cell in cells[width:]):
            raise DataError(
                f"{table.path}, line {line}: {len(cells)} cells where {width} are expected; "
                "put quotes around a value that holds the separator"
            )
        return True


def _unit_in(name: str) -> Unit | None:
    return heading(name).unit or unit_of(re.split(r"[\s_]", name)[-1])


def _is_footer(cells: Sequence[str], column: int) -> bool:
    """A remark stands alone on its row, and a sum has a word or nothing where the time belongs."""
    alone = not any(cell.strip() for cell in cells[1:]) and not cells[0][:1].isdigit()
    return alone or not cells[column].strip() or bool(_SUMMARY.match(cells[column].strip()))
