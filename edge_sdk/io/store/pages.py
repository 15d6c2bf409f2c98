"""Long series of numbers in `meter.db`, cut into compressed pages so that a change rewrites little.

`series` says which families there are, and how long their pages are. Callers read and write by slot, and need not know
where a page ends.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.io.store.database import Database

_FOREVER = 1 << 60


class Pages:
    """A family of series over one kind of slot, such as the minutes since 1970. Each series has a key.

    Args:
        database: Holds them.
        family: Its name.
        blank: One page that was never written, (slots,). Such a page takes no room.
    """

    def __init__(self, database: Database, family: str, blank: Array) -> None:
        self._db, self._family, self._blank = database, family, blank
        self._slots, self._blank_bytes = len(blank), blank.tobytes()

    def blank(self, count: int) -> Array:
        """Return so many slots that were never written."""
        return np.frombuffer(bytearray(self._blank[:1].tobytes()) * count, self._blank.dtype)

    def scan(
        self, start: int = -_FOREVER, stop: int = _FOREVER, key: str | None = None
    ) -> Iterator[tuple[str, int, Array]]:
        """Yield the key, the first slot and the values of each page that reaches into a range, oldest first."""
        for found, page, data in self._select(start, stop, key):
            yield found, page * self._slots, np.frombuffer(zlib.decompress(data), self._blank.dtype)

    def read(self, start: int, stop: int) -> dict[str, Array]:
        """Return the slots from `start` up to `stop` of each series that has a page there."""
        # Whole pages are laid side by side as bytes, which is many times quicker than copying records in numpy.
        first, lead = divmod(start, self._slots)
        count = (stop - 1) // self._slots - first + 1
        found: defaultdict[str, list[bytes]] = defaultdict(lambda: [self._blank_bytes] * count)
        for key, page, data in self._select(start, stop):
            found[key][page - first] = zlib.decompress(data)
        joined = {key: np.frombuffer(bytearray().join(pages), self._blank.dtype) for key, pages in found.items()}
        return {key: values[lead : lead + stop - start] for key, values in joined.items()}

    def write(self, start: int, series: Mapping[str, Array]) -> None:
        """Put values in place of some series' slots from `start` on. Only the pages that change are written."""
        size, lead = self._slots, start % self._slots
        count = -(-(lead + max(map(len, series.values()), default=0)) // size)
        with self._db.transaction():
            stored, changed = self.read(start - lead, start - lead + count * size), []
            for key, values in series.items():
                before = stored[key] if key in stored else self.blank(count * size)
                after = before.copy()
                after[lead : lead + len(values)] = values
                for at in range(0, count * size, size):
                    if (data := after[at : at + size].tobytes()) != before[at : at + size].tobytes():
                        changed.append(((self._family, (start + at) // size, key), data))
            self._db.execute_many(
                "INSERT INTO pages VALUES (?1, ?2, ?3, ?4) ON CONFLICT (family, page, key) DO UPDATE SET data = ?4",
                [(*row, zlib.compress(data, 1)) for row, data in changed if data != self._blank_bytes],
            )
            emptied = [row for row, data in changed if data == self._blank_bytes]
            self._db.execute_many("DELETE FROM pages WHERE (family, page, key) = (?, ?, ?)", emptied)

    def merge(self, key: str, into: str | None) -> None:
        """Add one series to another, or to none, and drop it."""
        with self._db.transaction():
            if into:
                for _, first, values in self.scan(key=key):
                    self.write(first, {into: values + self.read(first, first + self._slots).get(into, 0)})
            self._db.execute("DELETE FROM pages WHERE family = ? AND key = ?", self._family, key)

    def keys(self) -> list[str]:
        """Return the key of each series."""
        return self._db.column("SELECT DISTINCT key FROM pages WHERE family = ?", self._family)

    def span(self) -> tuple[int, int] | None:
        """Return the first slot of the first page, and the one after the last page."""
        # In one statement, SQLite would read every page to find the two.
        first = self._db.one("SELECT min(page) FROM pages WHERE family = ?", self._family)
        last = self._db.one("SELECT max(page) FROM pages WHERE family = ?", self._family)
        return None if first is None else (first * self._slots, (last + 1) * self._slots)

    def _select(self, start: int, stop: int, key: str | None = None) -> list[tuple[str, int, bytes]]:
        sql = "SELECT key, page, data FROM pages WHERE family = ? AND page BETWEEN ? AND ? AND key = coalesce(?, key)"
        first, last = start // self._slots, (stop - 1) // self._slots
        return self._db.execute(f"{sql} ORDER BY page, key", self._family, first, last, key)
