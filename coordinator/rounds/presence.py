"""Which meters are there, and what each has last said.

A meter is online from its first frame until its will arrives or it misses two heartbeats. Nothing here visits a meter
that has neither spoken nor fallen silent, so the cost at rest does not grow with the fleet.
"""

import math
import time
from collections import OrderedDict
from dataclasses import dataclass, field

from coordinator.store.roster import Member
from edge_sdk.protocol import messages as m
from edge_sdk.protocol.errors import Rejected
from edge_sdk.protocol.frames import Channel

FRAMES_A_SECOND, BURST = 300.0, 3000.0
"""From one meter. Fetching a model at full speed stays within this on any real link."""
SILENT_HEARTBEATS = 2.5
"""After which a meter is offline. One lost beat does not count against it, and two do."""


@dataclass(eq=False, slots=True)
class Peer:
    """An enrolled meter, as far as this run of the coordinator has heard from it."""

    member: Member
    channel: Channel
    served: bytes
    """The revision of its examples that a round has last used."""
    spent: float
    """The most that it has said its noisy sums have cost."""
    status: m.Status | None = None
    status_sequence: int = 0
    """Of the frame that brought `status`, as frames can arrive out of order."""
    beat: int = 0
    """The number of its newest beat in this session."""
    link: bytes = b""
    """Names its connection to the broker, until that connection's will has come."""
    left: bool = False
    """Whether its will has come since it was last heard."""
    refused: int = 0
    """The last version that it has said it will not use."""
    group: str = ""
    heard_s: float = -math.inf
    seen_s: float = 0.0
    """As `heard_s`, but in Unix time, which goes on while the broker is away."""
    traffic: list[int] = field(default_factory=lambda: [0, 0])
    """Bytes from it, and to it."""
    allowance: float = BURST
    """The frames that it could still send at once, when it was last heard."""
    knocked_s: float = -math.inf
    admitted_s: float = -math.inf
    """When its request for a session last counted against the fleet's rate."""

    def affords(self, cost: float) -> bool:
        """Whether it would join sums that cost this much of its privacy budget. At a cost of 0 they are exact."""
        return self.status is not None and (self.status.budget >= cost if cost else self.status.exact_sums)

    def allowed(self, now: float) -> float:
        """Return how many frames it may still send, or refuse the next."""
        if (allowance := min(self.allowance + (now - self.heard_s) * FRAMES_A_SECOND, BURST)) < 1:
            raise Rejected("flood", f"meter {self.member.id.hex()} sends over {FRAMES_A_SECOND:g} frames a second")
        return allowance


class Presence:
    """Keeps the meters that are online in the order in which they were last heard."""

    def __init__(self, heartbeat_s: float) -> None:
        self._silence_s = SILENT_HEARTBEATS * heartbeat_s
        self._heard: OrderedDict[Peer, None] = OrderedDict()
        self.changes = 0
        """Rises whenever a meter comes, goes or has a new status."""
        self.unnoted: set[Peer] = set()
        """The meters that have changed since they were last written down."""

    def online(self, peer: Peer, now: float) -> bool:
        """Whether a meter has been heard lately, and has not left since."""
        return peer.status is not None and not (peer.left or self.silent(peer, now))

    def silent(self, peer: Peer, now: float) -> bool:
        """Whether it is long since a meter was heard."""
        return now - peer.heard_s >= self._silence_s

    def left(self, peer: Peer) -> None:
        """Note a meter's will."""
        peer.left, peer.link = True, b""
        self._heard.pop(peer, None)
        self.changed(peer)

    def heard(self, peer: Peer, size: int, now: float) -> None:
        """Note a frame that is known to be the meter's. No other counts, or the broker could silence any meter."""
        peer.allowance = peer.allowed(now) - 1
        peer.heard_s, peer.seen_s = now, time.time()
        peer.traffic[0] += size
        peer.left = False
        if peer in self._heard:
            self._heard.move_to_end(peer)
        else:
            self._heard[peer] = None
            self.changed(peer)

    def changed(self, peer: Peer) -> None:
        """Note that something has changed about a meter."""
        self.changes += 1
        self.unnoted.add(peer)

    def expire(self, now: float) -> None:
        """Note the meters that have just gone offline."""
        while self._heard and now - (peer := next(iter(self._heard))).heard_s >= self._silence_s:
            del self._heard[peer]
            self.changed(peer)
