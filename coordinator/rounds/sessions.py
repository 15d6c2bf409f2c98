"""The coordinator's end of every meter's session: frames become messages here, and messages frames.

The broker is untrusted, so anything may arrive, any number of times. A meter asks for a session with a fresh nonce, and
only frames of its newest session count. What fails the cheap checks costs no cryptography. After a restart the
coordinator *knocks*: it tells the meters that their sessions are gone. The meter's end is `edge_sdk.fleet.uplink`.
"""

import os
from collections import deque
from contextlib import suppress

from coordinator.rounds.presence import Peer, Presence
from coordinator.store import FleetStore
from edge_sdk.protocol import beats
from edge_sdk.protocol import messages as m
from edge_sdk.protocol.errors import Rejected
from edge_sdk.protocol.frames import JOINING, NO_SESSION, Channel, Frame
from edge_sdk.protocol.graph import ID_BYTES

SESSIONS_A_SECOND, SESSIONS_AT_ONCE = 300.0, 2000.0
"""A session costs about 2 ms to open. Meters past this rate ask again later, so those that are in stay served."""

_KNOCK_EVERY_S = 1.0
_REMEMBERED = 8192  # Signatures of frames from outside a session, which have no sequence number to show a replay.


class _TokenBucket:
    """Allows a burst of sessions, and then a steady rate."""

    def __init__(self) -> None:
        self._tokens, self._at_s = SESSIONS_AT_ONCE, 0.0

    def ready(self, now: float) -> bool:
        self._tokens = min(self._tokens + max(now - self._at_s, 0) * SESSIONS_A_SECOND, SESSIONS_AT_ONCE)
        self._at_s = now
        return self._tokens >= 1

    def spend(self) -> None:
        self._tokens -= 1


class Sessions:
    """A session is this run's random `boot` and a counter, so no frame of an earlier one is ever accepted."""

    def __init__(self, store: FleetStore, presence: Presence) -> None:
        self._store, self._presence = store, presence
        self._opening, self._knocking = _TokenBucket(), _TokenBucket()
        self._to_knock: deque[bytes] = deque()
        self._boot, self._sessions = os.urandom(ID_BYTES), 0
        self._seen: dict[bytes, None] = {}
        self.peers: dict[bytes, Peer] = {}
        self.outbox: list[tuple[bytes, bytes]] = []
        """Each a meter and a frame for it."""
        self.traffic = [0, 0]
        """Bytes from the meters, and to them."""

    def send(self, meter: bytes, message: m.Message) -> None:
        """Queue a message. To a meter with no session it is dropped, as the link might have dropped it."""
        if (peer := self.peers.get(meter)) and peer.channel.session != NO_SESSION:
            self._post(peer, peer.channel.seal(message))

    def knock(self) -> None:
        """Begin to tell every meter with no session that the coordinator is here."""
        self._to_knock = deque(self._store.roster.ids(revoked=False))

    def tick(self, now: float) -> None:
        """Send the knocks whose turn has come."""
        while self._to_knock and self._knocking.ready(now):
            with suppress(Rejected):  # It has been revoked meanwhile.
                if (peer := self._peer(self._to_knock.popleft())).channel.session == NO_SESSION:
                    self._knock(peer)

    def forget_revoked(self) -> None:
        """Shut out the meters that have been revoked since they were last heard."""
        for meter in self._store.roster.ids(revoked=True):
            self.peers.pop(meter, None)

    def receive_beat(self, data: bytes, now: float) -> tuple[Peer, beats.Beat]:
        """Return a beat and its sender."""
        self.traffic[0] += len(data)
        beat = beats.Beat.parse(data, self._store.fleet)
        peer = self._sender(beat.meter, beat.session, now)
        if beat.kind == beats.WILL:
            if beat.tag != peer.link:
                raise Rejected("stale", "the will of an earlier connection")
            beats.check(data, peer.channel.beat_key)
            self._presence.left(peer)
            return peer, beat
        if beat.session != peer.channel.session or beat.number <= peer.beat or beat.kind == beats.ECHO:
            raise Rejected("replayed", "a beat that has been here before")
        beats.check(data, peer.channel.beat_key)
        self._presence.heard(peer, len(data), now)
        peer.beat = beat.number
        return peer, beat

    def echo(self, peer: Peer, beat: beats.Beat) -> None:
        """Answer a beat."""
        self._post(peer, beat._replace(kind=beats.ECHO).seal(self._store.fleet, peer.channel.beat_key))

    def receive(self, data: bytes, now: float) -> tuple[Peer, m.Message, int] | None:
        """Return a frame's sender, message and sequence number; None if it was about joining or sessions."""
        self.traffic[0] += len(data)
        frame = Frame.parse(data, self._store.fleet)
        if frame.session in (JOINING, NO_SESSION) and frame.signature in self._seen:
            raise Rejected("replayed", "a frame that has been here before")
        if frame.session == JOINING:
            self._join(frame)
            return None
        if frame.session == NO_SESSION and not self._opening.ready(now):
            raise Rejected("busy", "too many meters ask for a session at once; this one will ask again")
        peer = self._sender(frame.meter, frame.session, now)
        channel, session = peer.channel, peer.channel.session
        if NO_SESSION != frame.session < session:
            raise Rejected("replayed", "a frame of an earlier session")
        peer.allowed(now)
        message = channel.open(frame, verified=lambda: self._presence.heard(peer, len(data), now))
        if channel.session != session:  # A new session numbers its frames from the start.
            peer.status_sequence = peer.beat = 0
        if frame.session != NO_SESSION:
            return peer, message, frame.sequence
        self._remember(frame)
        if not isinstance(message, m.Open) or len(message.nonce) > 64:
            raise Rejected("unexpected", f"{type(message).__name__} outside a session")
        self._open(peer, message.nonce, now)
        return None

    def _open(self, peer: Peer, nonce: bytes, now: float) -> None:
        """Offer a session. It replaces the last only once the meter speaks in it, so a replay displaces nothing."""
        if now - peer.admitted_s >= _KNOCK_EVERY_S:  # One meter cannot use up the others' turns.
            peer.admitted_s = now
            self._opening.spend()
        self._sessions += 1
        opened = m.Opened(nonce, self._boot + self._sessions.to_bytes(8, "big"))
        self._post(peer, peer.channel.seal(opened, in_session=False))

    def _sender(self, meter: bytes, session: bytes, now: float) -> Peer:
        """Return the meter that a frame names. One whose session is of another run is told so."""
        if session == NO_SESSION or session.startswith(self._boot):
            return self._peer(meter)
        if self._knocking.ready(now) and now - (peer := self._peer(meter)).knocked_s >= _KNOCK_EVERY_S:
            peer.knocked_s = now
            self._knock(peer)
        raise Rejected("stale", "a frame from before the coordinator started")

    def _knock(self, peer: Peer) -> None:
        self._knocking.spend()
        self._post(peer, peer.channel.seal(m.Knock(self._boot), in_session=False))

    def _join(self, frame: Frame) -> None:
        store = self._store
        if store.roster.get(frame.meter) is None:
            raise Rejected("unknown", "a request to join without an invite")
        join = frame.join(store.identity)
        self._remember(frame)
        refusal = store.roster.enrol(frame.meter, join.secret, join.keys)
        answer = Channel(store.fleet, frame.meter, store.identity, join.keys).seal(m.Joined(refusal), in_session=False)
        self.outbox.append((frame.meter, answer))
        if refusal:
            raise Rejected("invite", f"meter {frame.meter.hex()} cannot join: {refusal}")

    def _peer(self, meter: bytes) -> Peer:
        if meter not in self.peers:
            store = self._store
            member = store.roster.get(meter)
            if member is None or member.status != "enrolled":
                revoked = member is not None and member.revoked
                raise Rejected("revoked" if revoked else "unknown", f"meter {meter.hex()} is not enrolled")
            channel = Channel(store.fleet, meter, store.identity, member.keys)
            self.peers[meter] = Peer(member, channel, member.served, member.spent)
        return self.peers[meter]

    def _post(self, peer: Peer, frame: bytes) -> None:
        peer.traffic[1] += len(frame)
        self.traffic[1] += len(frame)
        self.outbox.append((peer.member.id, frame))

    def _remember(self, frame: Frame) -> None:
        self._seen[frame.signature] = None
        if len(self._seen) > _REMEMBERED:
            del self._seen[next(iter(self._seen))]
