"""The change log: numbered, sealed entries in a JetStream stream.

The broker is not trusted. Each entry is encrypted under a key from the fleet's seed, is bound to its log and its
number, and names the entry that it follows. So the broker can neither read nor forge one, nor put one that it once
refused or lost in the place of another. It sees their sizes and times. It can withhold entries, which stops the fleet,
as it always could. One that cheats can also show a standby an earlier end of the log, as can a power cut of all nodes:
by default NATS syncs to disk every two minutes. The fleet then loses what came after, though no meter forgets what it
has spent.
"""

import asyncio
import logging
import os
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Literal, TypeVar

import msgspec
from nacl.exceptions import CryptoError
from nacl.secret import Aead
from nats.js import JetStreamContext
from nats.js.api import StreamState
from nats.js.errors import APIError, NotFoundError

from coordinator.service.broker.cluster import NODES
from coordinator.service.broker.control import REQUEST_S, ControlClient, Unreachable
from coordinator.service.broker.tokens import Tokens
from coordinator.store import FleetStore
from coordinator.store.fleet import FLEET_FORMAT
from firmware_bridge.core.errors import StoreError

T = TypeVar("T")
EntryKind = Literal["heartbeat", "resignation", "change", "snapshot"]

PART_BYTES = 1 << 19
"""The most that one entry holds."""
_READ_AT_ONCE = 8  # So many whole parts cross a link of 20 Mbit/s within a request's time.
_RETRY_S = 0.3
_WRONG_LAST_SEQUENCE = 10071  # JetStream's code for an entry that does not follow the one that it names.

_log = logging.getLogger(__name__)


class LeaseEnded(Exception):
    """This coordinator may not go on: another has taken over, or it was told to stop while the log was away."""


class BrokenLog(StoreError):
    """An entry does not follow the one that was read before it."""


class LogEntry(msgspec.Struct, frozen=True):
    """A heartbeat, a resignation, or one part of a change or a snapshot."""

    kind: EntryKind
    writer: str
    """Its folder and host, for people."""
    store_format: int
    follows: bytes
    """The nonce of the entry before it, which is random, and so names that entry."""
    data: bytes
    part: int
    parts: int

    @property
    def ends_change(self) -> bool:
        """Whether it is the last part of a change or a snapshot."""
        return self.kind in ("change", "snapshot") and self.part + 1 == self.parts


class ChangeLog:
    """One process's view of the log. Any thread may use it.

    Args:
        store: The fleet, for its keys and the cluster's addresses.
        log_id: Names the stream.
        keep_trying: Asked after each failure to reach the log. If it says no, `LeaseEnded` is raised.
        report: Told why the log is out of reach, and told nothing once it answers again.
    """

    def __init__(
        self,
        store: FleetStore,
        log_id: str,
        keep_trying: Callable[[], bool],
        report: Callable[[str], None] = lambda problem: None,
    ) -> None:
        self.keep_trying, self._report = keep_trying, report
        self._name = f"coordinator-{log_id}"
        self._box = Aead(store.derive_key(self._name))
        self.writer = f"{store.folder and store.folder.resolve()} on {os.uname().nodename}"
        self._control = ControlClient(store, Tokens(store).log_user(self._name))
        self._lock = threading.RLock()
        self._problem, self._last_nonce = "", b""
        self.last = 0
        """The number of the last entry that this process has read or written."""
        self.written_s = 0.0
        """When, on the monotonic clock, it set out to write its last entry."""
        self.stored_bytes = self.stored_entries = 0

    def create(self) -> None:
        """Make the stream, in as many copies as the cluster's sessions have."""
        self._call(lambda stream: stream.add_stream(name=self._name, subjects=[self._name], num_replicas=NODES))

    def delete(self) -> None:
        """Remove the stream. No standby can take over after that."""
        self._call(lambda stream: stream.delete_stream(self._name))

    def span(self) -> range:
        """Return the numbers of the entries that are kept."""
        state: StreamState = self._call(lambda stream: stream.stream_info(self._name)).state
        self.stored_bytes, self.stored_entries = state.bytes, state.messages
        return range(max(state.first_seq, 1), state.last_seq + 1)

    def go_to(self, number: int) -> None:
        """Read on from this entry, whatever came before it."""
        self.last, self._last_nonce = number - 1, b""

    def read_before(self, stop: int) -> Iterator[LogEntry]:
        """Yield the entries after `last`, and move `last` to each. It ends early if a snapshot has replaced them.

        Raises:
            BrokenLog: One does not follow the one before.
            StoreError: One is not this log's.
        """
        while batch := self._call(lambda stream: self._fetch(stream, range(self.last + 1, stop)[:_READ_AT_ONCE])):
            for sealed in batch:
                entry = self._unseal(sealed, self.last + 1)
                if self._last_nonce not in (b"", entry.follows):
                    raise BrokenLog(f"entry {self.last + 1} of the standby's log does not follow the one before it")
                self.last, self._last_nonce = self.last + 1, sealed[: Aead.NONCE_SIZE]
                yield entry

    def append(self, kind: EntryKind, data: bytes = b"", part: int = 0, parts: int = 1) -> int:
        """Write an entry after `last`, and return its number once most of the cluster's nodes have it.

        Raises:
            LeaseEnded: Another coordinator has written there first.
        """
        with self._lock:
            entry = LogEntry(kind, self.writer, FLEET_FORMAT, self._last_nonce, data, part, parts)
            number, started_s = self.last + 1, time.monotonic()
            sealed = bytes(self._box.encrypt(msgspec.msgpack.encode(entry), str(number).encode()))
            if not self._call(lambda stream: self._publish(stream, sealed, number)):
                raise LeaseEnded("another coordinator has taken over")
            self.last, self._last_nonce, self.written_s = number, sealed[: Aead.NONCE_SIZE], started_s
            self.stored_bytes += len(sealed)
            self.stored_entries += 1
            return number

    def drop_before(self, number: int) -> None:
        """Remove the entries that the snapshot at `number` has made needless."""
        self._call(lambda stream: stream.purge_stream(self._name, seq=number))
        self.span()

    def close(self) -> None:
        """Close the connection."""
        with self._lock:
            self._control.close()

    async def _publish(self, stream: JetStreamContext, sealed: bytes, number: int) -> bool:
        """Return whether the log now has this entry under this number."""
        try:
            await stream.publish(self._name, sealed, headers={"Nats-Expected-Last-Sequence": str(number - 1)})
            return True
        except APIError as error:
            if error.err_code != _WRONG_LAST_SEQUENCE:
                raise
        # An earlier try may have been stored, and only its answer lost.
        return await self._fetch(stream, range(number, number + 1)) == [sealed]

    async def _fetch(self, stream: JetStreamContext, numbers: range) -> list[bytes]:
        """Return these entries as they are stored, or none if one is missing."""
        try:
            messages = await asyncio.gather(*(stream.get_msg(self._name, number) for number in numbers))
        except NotFoundError:
            return []
        return [message.data or b"" for message in messages]

    def _unseal(self, sealed: bytes, number: int) -> LogEntry:
        try:
            return msgspec.msgpack.decode(self._box.decrypt(sealed, str(number).encode()), type=LogEntry)
        except CryptoError:
            raise StoreError(f"entry {number} of the standby's log is not one that this fleet wrote there") from None

    def _call(self, request: Callable[[JetStreamContext], Awaitable[T]]) -> T:
        """Repeat a request until the cluster answers, as it does not while its nodes elect a leader."""
        with self._lock:
            while True:
                try:
                    answer = self._control.call(lambda client: request(client.jetstream(timeout=REQUEST_S)))
                except Unreachable as error:
                    self._note(f"the standby's log is out of reach: {error}")
                    if not self.keep_trying():
                        raise LeaseEnded(self._problem) from None
                    time.sleep(_RETRY_S)
                else:
                    self._note("")
                    return answer

    def _note(self, problem: str) -> None:
        if bool(problem) != bool(self._problem):
            _log.warning("%s", problem or "the standby's log answers again")
        if problem != self._problem:
            self._problem = problem
            self._report(problem)
