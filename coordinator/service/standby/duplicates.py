"""Finding a second coordinator with this one's keys, as when a backup is started beside its original.

This works on any broker. Coordinators that share a change log are left to its lease.
"""

import logging
import math
import os
import time
from datetime import datetime

import msgspec
from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from coordinator.store import FleetStore
from edge_sdk.protocol.errors import Rejected
from firmware_bridge.core.errors import Refusal

_ANNOUNCE_EVERY_S = 10.0
_ANSWER_EVERY_S = 0.5

_log = logging.getLogger(__name__)


class DuplicateCoordinator(Refusal):
    """Another coordinator was serving the fleet first."""


class Announcement(msgspec.Struct, frozen=True):
    """From one coordinator to any other: I serve this fleet."""

    run: bytes
    """Random, and new each time that it starts."""
    started_s: float
    place: str
    log: str
    """The id of its change log, if it has a standby."""
    answers: bytes = b""
    """The `run` of the announcement that this one answers."""


class DuplicateCheck:
    """Coordinators announce themselves to each other, and the one that started later stands down.

    It does so only on an answer that names its own run, so no replay of an earlier run can stop it. Both compare the
    same two start times, so they agree whatever their clocks say.
    """

    def __init__(self, store: FleetStore) -> None:
        self._box = SecretBox(store.derive_key("announcements"))
        place, state = f"{store.folder} on {os.uname().nodename}", store.replication.state
        self._own = Announcement(os.urandom(8), time.time(), place, state.log if state else "")
        self._unanswered = self._warned_of = b""
        self._sent_s = -math.inf

    def connected(self) -> None:
        """The link has come up: announce this run at once."""
        self._sent_s = -math.inf

    def tick(self, now: float) -> list[bytes]:
        """Return the frames to publish for other coordinators."""
        if now - self._sent_s < (_ANSWER_EVERY_S if self._unanswered else _ANNOUNCE_EVERY_S):
            return []
        announcement = msgspec.structs.replace(self._own, answers=self._unanswered)
        self._unanswered, self._sent_s = b"", now
        return [bytes(self._box.encrypt(msgspec.msgpack.encode(announcement)))]

    def receive(self, frame: bytes) -> None:
        """Take in a frame from the coordinators' topic.

        Raises:
            DuplicateCoordinator: This coordinator must stop.
            Rejected: The frame is not under this fleet's key.
        """
        try:
            other = msgspec.msgpack.decode(self._box.decrypt(frame), type=Announcement)
        except CryptoError:
            raise Rejected("forged", "an announcement that does not verify") from None
        own = self._own
        if other.run == own.run or (own.log and other.log == own.log):
            return
        self._unanswered = other.run
        if (other.started_s, other.run) > (own.started_s, own.run):
            if other.run != self._warned_of:
                _log.warning("a second coordinator has started from %s; it is told to stand down", other.place)
            self._warned_of = other.run
        elif other.answers == own.run:
            raise DuplicateCoordinator(
                f"another coordinator has been serving this fleet since "
                f"{datetime.fromtimestamp(other.started_s):%Y-%m-%d %H:%M:%S}, from {other.place}. Two copies of one "
                "state folder spoil each other's frames, so this one stands down; to move the fleet, stop the other "
                "first, and to keep a spare, use `fedcoord standby`"
            )
