"""Models, encoders and other large values, kept in pieces under their digest.

A model arrives from the fleet in chunks, so a download is stored as it comes and can resume after a restart. Facts such
as `MeterStore.installed` hold only a `BlobRef`.
"""

import hashlib
from collections.abc import Iterable

from edge_sdk.core.model import BlobRef
from edge_sdk.io.store.database import Database
from firmware_bridge.core.errors import StoreError

_PIECE_BYTES = 1 << 15  # SQLite loads a piece whole, so one is smaller than most chunks that meters ask for.
_CHECKED_BYTES = 1 << 20
_SCHEMA = """
CREATE TABLE IF NOT EXISTS blobs (digest BLOB PRIMARY KEY, size INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS pieces (
    digest BLOB NOT NULL, start INTEGER NOT NULL, data BLOB NOT NULL, UNIQUE (digest, start))
"""


class Blobs:
    """A blob counts as present only once all its pieces match its digest."""

    def __init__(self, database: Database) -> None:
        self._db = database
        database.create(_SCHEMA)

    def __contains__(self, ref: BlobRef) -> bool:
        return self.size(ref.digest) == ref.size

    def size(self, digest: bytes) -> int:
        """Return the size of a whole blob, or -1 if there is none."""
        size = self._db.one("SELECT size FROM blobs WHERE digest = ?", digest)
        return -1 if size is None else int(size)

    def put(self, data: bytes) -> BlobRef:
        """Keep `data` and return its reference."""
        ref = BlobRef.of(data)
        if ref not in self:
            with self._db.transaction():
                self.discard(ref.digest)
                for start in range(0, len(data), _PIECE_BYTES):
                    self.append(ref, start, data[start : start + _PIECE_BYTES])
                self._db.execute("INSERT INTO blobs VALUES (?, ?)", ref.digest, ref.size)
        return ref

    def get(self, ref: BlobRef) -> bytes:
        """Return a whole blob, checked against its digest."""
        data = self.read(ref.digest, 0, ref.size)
        if BlobRef.of(data) != ref:
            raise StoreError(f"{self._db.path}: blob {ref.digest.hex()[:12]} is missing or damaged")
        return data

    def read(self, digest: bytes, start: int, length: int) -> bytes:
        """Return up to `length` bytes from `start`."""
        rows = self._db.execute(
            "SELECT start, data FROM pieces WHERE digest = ?1 AND start < ?3 AND start >= "
            "(SELECT max(start) FROM pieces WHERE digest = ?1 AND start <= ?2) ORDER BY start",
            digest,
            start,
            start + length,
        )
        return b"".join(memoryview(data)[max(start - at, 0) : start + length - at] for at, data in rows)

    def held(self, ref: BlobRef) -> int:
        """Return how many bytes of a blob have arrived, so that its download can resume."""
        sql = "SELECT start + length(data) FROM pieces WHERE digest = ? ORDER BY start DESC LIMIT 1"
        return int(self._db.one(sql, ref.digest) or 0)

    def append(self, ref: BlobRef, start: int, data: bytes) -> None:
        """Keep the next piece of a download."""
        self._db.execute("INSERT INTO pieces VALUES (?, ?, ?)", ref.digest, start, data)

    def finish(self, ref: BlobRef) -> bool:
        """Accept a finished download, or discard it if it is not what `ref` names."""
        digest = hashlib.sha256()
        for start in range(0, ref.size, _CHECKED_BYTES):
            digest.update(self.read(ref.digest, start, _CHECKED_BYTES))
        if digest.digest() != ref.digest or self.held(ref) != ref.size:
            self.discard(ref.digest)
            return False
        self._db.execute("REPLACE INTO blobs VALUES (?, ?)", ref.digest, ref.size)
        return True

    def discard(self, digest: bytes) -> None:
        """Forget a blob, whole or partial."""
        with self._db.transaction():
            self._db.execute("DELETE FROM blobs WHERE digest = ?", digest)
            self._db.execute("DELETE FROM pieces WHERE digest = ?", digest)

    def keep_only(self, refs: Iterable[BlobRef]) -> None:
        """Forget every other blob."""
        wanted = {ref.digest for ref in refs}
        with self._db.transaction():
            for (digest,) in self._db.execute("SELECT digest FROM pieces WHERE start = 0"):
                if digest not in wanted:
                    self.discard(digest)
