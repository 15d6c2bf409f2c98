"""Fetching large masked vectors, a few at a time, so that memory does not grow with the cohort.

A meter announces its vector by a digest. It gets a turn when one of the slots is free, and is then asked for chunks
until the vector is whole. `SecureSum` adds each vector to its running sum at once, and none is kept.
"""

from collections.abc import Iterator

from edge_sdk.core.model import BlobRef
from edge_sdk.protocol.errors import Rejected
from edge_sdk.protocol.messages import Chunk, Want
from edge_sdk.protocol.transfer import Download

_BUFFER_BYTES = 8 << 20
_LEAST_SLOTS, _MOST_SLOTS = 4, 64
_PATIENCE = 2  # Unanswered requests, after which a meter gives its turn to one that waits.


class Uploads:
    """The vectors that meters have announced."""

    def __init__(self, size: int) -> None:
        self._slots = min(max(_BUFFER_BYTES // size, _LEAST_SLOTS), _MOST_SLOTS)
        self._waiting: dict[bytes, BlobRef] = {}
        self._active: dict[bytes, tuple[Download, bytearray]] = {}

    def __contains__(self, meter: bytes) -> bool:
        return meter in self._waiting or meter in self._active

    def announce(self, meter: bytes, ref: BlobRef) -> None:
        """Put a meter in line."""
        if meter not in self:
            self._waiting[meter] = ref

    def cancel(self, meter: bytes) -> None:
        """Forget a meter."""
        self._waiting.pop(meter, None)
        self._active.pop(meter, None)

    def wants(self, now: float) -> Iterator[tuple[bytes, Want]]:
        """Yield the requests that are due."""
        for meter, (download, _) in list(self._active.items()):
            if download.misses >= _PATIENCE and self._waiting:
                self.cancel(meter)
                self._waiting[meter] = download.ref
        while self._waiting and len(self._active) < self._slots:
            meter = next(iter(self._waiting))
            self._active[meter] = (Download(self._waiting.pop(meter)), bytearray())
        for meter, (download, _) in self._active.items():
            if want := download.want(now):
                yield meter, want

    def take(self, meter: bytes, chunk: Chunk, now: float) -> bytes | None:
        """Keep a chunk, and return its vector once that is whole."""
        if meter not in self._active or not self._active[meter][0].accept(chunk, now):
            return None
        download, buffer = self._active[meter]
        buffer += chunk.data
        if not download.complete:
            return None
        del self._active[meter]
        if BlobRef.of(vector := bytes(buffer)) != download.ref:
            raise Rejected("corrupt", "a vector that does not match its digest")
        return vector
