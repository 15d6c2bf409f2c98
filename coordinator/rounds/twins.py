"""Finding a second coordinator with this one's keys, as when a backup is started beside its original."""

import logging
import math
import os
import time
from datetime import datetime

from coordinator.store import FleetStore
from edge_sdk.protocol.errors import Rejected
from edge_sdk.protocol.frames import COORDINATORS, ID_BYTES, Channel, Frame
from edge_sdk.protocol.messages import Claim
from firmware_bridge.core.errors import Refusal

_CLAIM_EVERY_S = 10.0
_ANSWER_EVERY_S = 0.5
_log = logging.getLogger(__name__)


class Twinned(Refusal):
    """Another coordinator was serving the fleet first."""


class Twins:
    """Coordinators announce themselves to each other, and the one that started later stands down.

    It does so only on an answer that names its own run, so no replay of an earlier run can stop it. Both compare the
    same two start times, so they agree whatever their clocks say.
    """

    def __init__(self, store: FleetStore) -> None:
        self._fleet, self._folder = store.fleet, store.folder
        self._channel = Channel(store.fleet, COORDINATORS, store.identity, store.identity.public)
        self._run, self._started_s = os.urandom(ID_BYTES), time.time()
        self._rival, self._warned_of = b"", b""
        self._sent_s = -math.inf

    def connected(self) -> None:
        """The link has come up: announce this run at once."""
        self._sent_s = -math.inf

    def tick(self, now: float) -> list[bytes]:
        """Return the frames to publish for other coordinators."""
        if now - self._sent_s < (_ANSWER_EVERY_S if self._rival else _CLAIM_EVERY_S):
            return []
        claim = Claim(self._run, self._started_s, os.uname().nodename, str(self._folder), self._rival)
        self._rival, self._sent_s = b"", now
        return [self._channel.seal(claim, in_session=False)]

    def receive(self, data: bytes) -> None:
        """Take in a frame from the coordinators' topic.

        Raises:
            Twinned: This coordinator must stop.
            Rejected: The frame is not a claim under this fleet's key.
        """
        claim = self._channel.open(Frame.parse(data, self._fleet))
        if not isinstance(claim, Claim):
            raise Rejected("unexpected", f"{type(claim).__name__} among coordinators")
        if claim.run == self._run:
            return
        self._rival, place = claim.run, f"{claim.folder} on {claim.host}"
        if (claim.started_s, claim.run) > (self._started_s, self._run):
            if claim.run != self._warned_of:
                _log.warning("a second coordinator of this fleet has started from %s; it is told to stand down", place)
            self._warned_of = claim.run
        elif claim.rival == self._run:
            raise Twinned(
                f"another coordinator has been serving this fleet since "
                f"{datetime.fromtimestamp(claim.started_s):%Y-%m-%d %H:%M:%S}, from {place}. Two copies of one state "
                "folder spoil each other's frames, so this one stands down; to move the fleet, stop the other first"
            )
