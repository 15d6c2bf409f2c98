"""Fetching a blob. The receiver asks for each chunk, so no queue builds up and nothing unasked is kept.

A blob is a model, an encoder or a masked vector, which a message has named by its SHA-256. Meters fetch models this way
and the coordinator fetches vectors. Chunks grow on a quick link and shrink on a slow one, from 2 to 96 KiB.
"""

from edge_sdk.core.model import BlobRef
from edge_sdk.protocol.errors import Rejected
from edge_sdk.protocol.messages import CHUNK_BYTES, Chunk, Want

_FIRST_BYTES = 32 * 1024
_LEAST_BYTES = 2 * 1024
# A chunk should cross in a few seconds, so that MQTT's keepalive never waits long behind one.
_QUICK_S, _SLOW_S = 1.0, 4.0
_LEAST_WAIT_S, _MOST_WAIT_S = 3.0, 30.0


class Download:
    """Paces one blob's chunks to the link. The caller keeps the bytes."""

    def __init__(self, ref: BlobRef, held: int = 0) -> None:
        self.ref = ref
        self.held = held
        self.misses = 0
        self._length = _FIRST_BYTES
        self._asked_s: float | None = None
        self._due_s = 0.0
        self._wait_s = _LEAST_WAIT_S

    @property
    def complete(self) -> bool:
        """Whether every byte has arrived."""
        return self.held >= self.ref.size

    def want(self, now: float) -> Want | None:
        """Return the request to send now, if one is due."""
        if self._asked_s is None:
            self._asked_s = now
        elif now < self._due_s:
            return None
        else:
            self.misses += 1
            self._wait_s = min(self._wait_s * 1.5, _MOST_WAIT_S)
        self._due_s = now + self._wait_s
        return Want(self.ref.digest, self.held, min(self._length, self.ref.size - self.held))

    def hurry(self) -> None:
        """The link is back: end a wait that has grown long with misses."""
        if self.misses:
            self._due_s, self._wait_s, self.misses = 0.0, _LEAST_WAIT_S, 0

    def accept(self, chunk: Chunk, now: float) -> bool:
        """Return whether this is the next chunk; False for a repeat."""
        if chunk.digest != self.ref.digest or chunk.start != self.held or self._asked_s is None:
            return False
        if len(chunk.data) != min(self._length, self.ref.size - self.held):
            raise Rejected("chunk", "a chunk of another size than was asked for")
        took_s = now - self._asked_s
        if took_s < _QUICK_S:
            self._length = min(self._length * 3, CHUNK_BYTES)
        elif took_s > _SLOW_S:
            self._length = max(self._length // 2, _LEAST_BYTES)
        self._wait_s = _LEAST_WAIT_S if self.misses else min(max(3 * took_s, _LEAST_WAIT_S), _MOST_WAIT_S)
        self.held += len(chunk.data)
        self.misses, self._asked_s = 0, None
        return True


def check_want(want: Want, size: int) -> None:
    """Refuse a request for more than a chunk, or for bytes outside a blob of this size."""
    if not (0 < want.length <= CHUNK_BYTES and 0 <= want.start <= size - want.length):
        raise Rejected("chunk", "a request for bytes outside the blob")
