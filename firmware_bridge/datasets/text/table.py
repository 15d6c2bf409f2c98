"""The one reader of delimited text, as people and their programs really save it."""

import csv
import gzip
import io
import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TextIO

from firmware_bridge.core.errors import DataError
from firmware_bridge.datasets.text.cells import readings
from firmware_bridge.datasets.text.headings import column_key, heading, unit_of
from firmware_bridge.datasets.text.preamble import are_units, find_start, records, split
from firmware_bridge.datasets.text.rows import Columns, Rows

MAX_BYTES = 1 << 34
MAX_LINE = 1 << 16
MAX_COLUMNS = 1024
MAX_TITLE_LINES = 50
_CHUNK = 1 << 17
_MOST_LINES_A_CELL = 50

_Test = Callable[[Sequence[str]], bool]


class Table(Columns):
    """A text file of rows, gzipped or not, read in chunks.

    The header is the line above the rows whose `column_key`s satisfy `is_header`, and it shows the separator. With
    `by_content`, any line of words above rows of times and numbers will do. A file may also start straight with
    its rows: then every name in `columns` is empty. Where no rows are found, `columns` is empty.
    """

    def __init__(
        self, path: Path, is_header: _Test, by_content: bool = False, text: str | None = None, skip: int = 0
    ) -> None:
        """`text` stands in for the file's own, and the first `skip` lines belong to earlier tables."""
        super().__init__(path)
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

    def chunks(self, max_bytes: int = MAX_BYTES) -> Iterator[Rows]:
        """Yield the rows below the header, some thousands at a time."""
        with self.opened() as file:
            line, size, any_rows = 1 + sum(1 for _ in islice(self._lines(file), self._skipped)), 0, False
            while line < self.end_line and (text := file.read(_CHUNK)):
                size, last = size + len(text), len(text) < _CHUNK
                if size > max_bytes:
                    raise DataError(f"{self.path} holds over {max_bytes >> 20:,} MB of text; split it")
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

    def worded(self, columns: Iterable[int]) -> list[int]:
        """Return those of these columns that begin with words and no number, as a column of remarks does."""
        rows = next(self.chunks())
        found = {column: [readings(cell) for cell in set(rows.cells(column))] for column in columns}
        return [
            column
            for column, cells in found.items()
            if not all(cells) and not any(math.isfinite(value) for cell in cells for value in cell.values())
        ]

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
