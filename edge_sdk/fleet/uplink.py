"""The meter's end of its session with the coordinator: messages become frames here, and frames messages.

A session is the coordinator's answer to a fresh nonce, so old frames are worthless without any clock. Its name is the
coordinator's random `boot` and then a counter. A frame of a *later* session under the same boot can therefore only be
meant for a copy of this meter. The other end is `coordinator.rounds.sessions`.
"""

import itertools
import os
import random

from edge_sdk.fleet.membership import Membership
from edge_sdk.protocol import beats
from edge_sdk.protocol.errors import Rejected
from edge_sdk.protocol.frames import NO_SESSION, Frame
from edge_sdk.protocol.graph import ID_BYTES
from edge_sdk.protocol.messages import Knock, Message, Open, Opened

_FIRST_RETRY_S, _LAST_RETRY_S = 1.0, 25.0


class Uplink:
    """Turns messages into frames and back, opening a session whenever it has none."""

    def __init__(self, membership: Membership) -> None:
        self._invite = membership.invite
        self._channel = membership.channel()
        self._newest: dict[type[Message], int] = {}
        """The highest sequence number of each kind of message in this session."""
        self.outbox: list[bytes] = []
        self.sessions = 0
        """How many it has had."""
        self.displaced = False
        """Whether another holder of this meter's keys has opened a session since this one."""
        self._beats, self._echoed = itertools.count(1), 0
        self._nonce = b""
        """Of the request for a session, while that is unanswered."""
        self._due_s = self._retry_s = 0.0
        self._ask()

    @property
    def is_open(self) -> bool:
        """Whether messages can be sent."""
        return self._channel.session != NO_SESSION

    def send(self, message: Message) -> None:
        """Queue a message. Without a session it is dropped, as the link might have dropped it."""
        if self.is_open:
            self.outbox.append(self._channel.seal(message))

    def beat(self, kind: int, tag: bytes) -> bytes:
        """Return the frame of a beat. Any thread may call it."""
        beat = beats.Beat(self._invite.meter, self._channel.session, next(self._beats), kind, tag)
        return beat.seal(self._invite.fleet, self._channel.beat_key)

    def receive_echo(self, data: bytes) -> None:
        """Take in the coordinator's answer to a beat, or refuse it."""
        echo = beats.Beat.parse(data, self._invite.fleet)
        beats.check(data, self._channel.beat_key)
        if echo.kind != beats.ECHO or echo.session != self._channel.session or echo.number <= self._echoed:
            self.displaced |= self._later(echo.session)
            raise Rejected("replayed", "an echo that has been here before")
        self._echoed = echo.number

    def came_after(self, kind: type[Message], other: type[Message]) -> bool:
        """Whether the newest message of one kind was sent after the newest of another."""
        return self._newest.get(kind, 0) > self._newest.get(other, 0)

    def reopen(self) -> None:
        """Give up the session, and ask for another at once."""
        self._channel.begin(NO_SESSION)
        self._nonce, self.displaced = b"", False
        self._ask()

    def tick(self, now: float) -> None:
        """Repeat an unanswered request for a session."""
        if self._nonce and now >= self._due_s:
            self.outbox.append(self._channel.seal(Open(self._nonce), in_session=False))
            self._due_s = now + self._retry_s * random.uniform(0.5, 1)  # Meters that lost it together drift apart.
            self._retry_s = min(2 * self._retry_s, _LAST_RETRY_S)

    def receive(self, data: bytes) -> tuple[Message, bool] | None:
        """Return a frame's message, and whether it is the newest of its kind; None if it was about sessions."""
        frame = Frame.parse(data, self._invite.fleet)
        if frame.meter != self._invite.meter:
            raise Rejected("foreign", "a frame for another meter")
        if frame.session not in (NO_SESSION, self._channel.session):
            if self._later(frame.session):
                self._channel.verify(frame)
                self.displaced = True
            raise Rejected("replayed", "a frame of another session")
        message = self._channel.open(frame)
        if frame.session != NO_SESSION:
            newest = frame.sequence > self._newest.get(type(message), 0)
            if newest:
                self._newest[type(message)] = frame.sequence
            return message, newest
        self._about_sessions(message)
        return None

    def _about_sessions(self, message: Message) -> None:
        boot = self._channel.session[:ID_BYTES]
        if isinstance(message, Knock) and message.boot != boot:
            self._ask()  # The knock may be a replay, so the session stands until the answer says otherwise.
        elif isinstance(message, Opened) and self._nonce and message.nonce == self._nonce:
            self._nonce = b""
            if len(message.session) == len(NO_SESSION) and message.session[:ID_BYTES] != boot:
                self._channel.begin(message.session)
                self._newest.clear()
                self.sessions += 1

    def _later(self, session: bytes) -> bool:
        """The coordinator numbers its sessions, and speaks in one only after the meter has. So no replay is later."""
        own = self._channel.session
        return session[:ID_BYTES] == own[:ID_BYTES] and session > own

    def _ask(self) -> None:
        self._nonce = self._nonce or os.urandom(16)
        self._due_s, self._retry_s = 0.0, _FIRST_RETRY_S
