"""Long series of numbers in `meter.db`, cut into compressed pages so that a change rewrites little."""

import zlib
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
        blank: One page that was never written, (slots, ...). Such a page takes no room.
    """

    def __init__(self, database: Database, family: str, blank: Array) -> None:
        self._db, self._family, self._blank = database, family, blank
        self._slots, self._blank_bytes = len(blank), blank.tobytes()

    def blank(self, count: int) -> Array:
        """Return so many slots that were never written."""
        return np.repeat(self._blank[:1], count, axis=0)

    def scan(self, start: int = -_FOREVER, stop: int = _FOREVER) -> Iterator[tuple[str, int, Array]]:
        """Yield the key, the first slot and the values of each page that reaches into a range, oldest first."""
        sql = "SELECT key, page, data FROM pages WHERE family = ? AND page BETWEEN ? AND ? ORDER BY page, key"
        for key, page, data in self._db.execute(sql, self._family, start // self._slots, (stop - 1) // self._slots):
            values = np.frombuffer(zlib.decompress(data), self._blank.dtype).reshape(self._blank.shape)
            yield key, page * self._slots, values

    def read(self, start: int, stop: int) -> dict[str, Array]:
        """Return the slots from `start` up to `stop` of each series that has a page there."""
        found: dict[str, Array] = {}
        for key, first, values in self.scan(start, stop):
            if key not in found:
                found[key] = self.blank(stop - start)
            values = values[max(start - first, 0) : stop - first]
            found[key][max(first - start, 0) :][: len(values)] = values
        return found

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
        db, where = self._db, "WHERE family = ? AND key = ?"
        with db.transaction():
            for (page,) in db.execute(f"SELECT page FROM pages {where}", self._family, key) if into else ():
                found = self.read(page * self._slots, (page + 1) * self._slots)
                self.write(page * self._slots, {str(into): found[key] + found.get(str(into), 0)})
            db.execute(f"DELETE FROM pages {where}", self._family, key)

    def keys(self) -> list[str]:
        """Return the key of each series."""
        return [key for (key,) in self._db.execute("SELECT DISTINCT key FROM pages WHERE family = ?", self._family)]

    def span(self) -> tuple[int, int] | None:
        """Return the first slot of the first page, and the one after the last page."""
        first, last = (
            self._db.one(f"SELECT {end}(page) FROM pages WHERE family = ?", self._family) for end in ("min", "max")
        )
        return None if first is None else (first * self._slots, (last + 1) * self._slots)
