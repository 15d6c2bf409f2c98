"""Frames: a fixed header, an encrypted message, and a signature over both.

The header alone is enough to refuse foreign, stale and repeated frames, before any cryptography is spent.
"""

import hashlib
import struct
from collections.abc import Callable
from dataclasses import dataclass

from nacl.exceptions import CryptoError
from nacl.public import Box, PrivateKey, PublicKey, SealedBox
from nacl.signing import SigningKey, VerifyKey

from edge_sdk.protocol.errors import Rejected
from edge_sdk.protocol.graph import ID_BYTES as ID_BYTES
from edge_sdk.protocol.messages import Join, Message, decode, encode

PROTOCOL_VERSION = 1
MAX_FRAME_BYTES = 120_000  # A full chunk with room to spare, and under AWS IoT Core's 128 KB.
NO_SESSION = bytes(16)
JOINING = b"\xff" * 16
COORDINATORS = bytes(ID_BYTES)
"""In place of a meter's id, on frames from one coordinator to any other."""
_HEADER = struct.Struct(">B8s8s16sQ")
_SIGNATURE_BYTES = 64
_WINDOW = 256


class Identity:
    """One end's long-term keys, derived from a 32-byte seed."""

    def __init__(self, seed: bytes) -> None:
        self.signing = SigningKey(hashlib.blake2b(seed, digest_size=32, person=b"edge-sdk sign").digest())
        self.box = PrivateKey(hashlib.blake2b(seed, digest_size=32, person=b"edge-sdk box").digest())
        self.public = bytes(self.signing.verify_key) + bytes(self.box.public_key)


@dataclass(frozen=True)
class Frame:
    """A frame taken apart, not yet believed."""

    meter: bytes
    session: bytes
    sequence: int
    signed: bytes
    signature: bytes

    @classmethod
    def parse(cls, data: bytes, fleet: bytes) -> "Frame":
        """Split a frame of this fleet."""
        if len(data) > MAX_FRAME_BYTES:
            raise Rejected("oversized", f"a frame of {len(data)} bytes; the limit is {MAX_FRAME_BYTES}")
        if len(data) <= _HEADER.size + _SIGNATURE_BYTES:
            raise Rejected("malformed", f"{len(data)} bytes are too few for a frame")
        version, frame_fleet, meter, session, sequence = _HEADER.unpack_from(data)
        if version != PROTOCOL_VERSION:
            raise Rejected("version", f"protocol version {version}; this end speaks {PROTOCOL_VERSION}")
        if frame_fleet != fleet:
            raise Rejected("foreign", "a frame of another fleet")
        return cls(meter, session, sequence, data[:-_SIGNATURE_BYTES], data[-_SIGNATURE_BYTES:])

    def join(self, coordinator: Identity) -> Join:
        """Read a `Join`, which is sealed to the coordinator and signed by the keys inside it."""
        try:
            message = decode(SealedBox(coordinator.box).decrypt(self.signed[_HEADER.size :]))
            if not isinstance(message, Join) or len(message.keys) != len(coordinator.public):
                raise Rejected("malformed", "not a request to join")
            VerifyKey(message.keys[:32]).verify(_digest(self.signed), self.signature)
            Box(coordinator.box, PublicKey(message.keys[32:]))
        except CryptoError as error:
            raise Rejected("forged", "a request to join that does not verify") from error
        return message


class Channel:
    """Seals and opens the frames between one meter and the coordinator, at either end."""

    def __init__(self, fleet: bytes, meter: bytes, own: Identity, peer_keys: bytes) -> None:
        self._ids = (fleet, meter)
        self._own = own
        self._verify_key = VerifyKey(peer_keys[:32])
        self._box_key = PublicKey(peer_keys[32:])
        self._box = Box(own.box, self._box_key)
        self.beat_key = hashlib.blake2b(self._box.shared_key(), digest_size=32, person=b"edge-sdk beat").digest()
        self.begin(NO_SESSION)

    def begin(self, session: bytes) -> None:
        """Start a session, in which each sequence number is accepted once."""
        self.session = session
        self._sent = self._newest = 0
        self._seen = 1

    def seal(self, message: Message, *, in_session: bool = True) -> bytes:
        """Return the frame for a message."""
        if isinstance(message, Join):
            return self._sign(JOINING, 0, SealedBox(self._box_key).encrypt(encode(message)))
        body = self._box.encrypt(encode(message))
        if not in_session:
            return self._sign(NO_SESSION, 0, body)
        self._sent += 1
        return self._sign(self.session, self._sent, body)

    def open(self, frame: Frame, verified: Callable[[], None] = lambda: None) -> Message:
        """Verify and read a frame. One from another session than the present one starts that session.

        `verified` is called once the frame is known to be the peer's, even if it then cannot be read.
        """
        age = self._newest - frame.sequence
        if frame.session == self.session != NO_SESSION and age >= 0 and (age >= _WINDOW or self._seen >> age & 1):
            raise Rejected("replayed", "a frame that has been here before")
        self.verify(frame)
        try:
            plain = self._box.decrypt(frame.signed[_HEADER.size :])
        except CryptoError as error:
            raise Rejected("forged", "a frame that does not verify") from error
        verified()
        if frame.session != NO_SESSION:
            if frame.session != self.session:
                self.begin(frame.session)
            self._remember(frame.sequence)
        return decode(plain)

    def verify(self, frame: Frame) -> None:
        """Refuse a frame that the peer did not sign."""
        try:
            self._verify_key.verify(_digest(frame.signed), frame.signature)
        except CryptoError as error:
            raise Rejected("forged", "a frame that does not verify") from error

    def _remember(self, sequence: int) -> None:
        if sequence > self._newest:
            self._seen = (self._seen << min(sequence - self._newest, _WINDOW)) % (1 << _WINDOW)
            self._newest = sequence
        self._seen |= 1 << (self._newest - sequence)

    def _sign(self, session: bytes, sequence: int, body: bytes) -> bytes:
        signed = _HEADER.pack(PROTOCOL_VERSION, *self._ids, session, sequence) + body
        return signed + self._own.signing.sign(_digest(signed)).signature


def _digest(signed: bytes) -> bytes:
    # Ed25519 would hash a chunk twice with SHA-512; SHA-256 runs once, in hardware on most processors.
    return hashlib.sha256(signed).digest()


def topic(fleet: bytes, direction: str, meter: bytes | None) -> str:
    """Return the topic for frames `up` from, or `down` to, one meter; with None, the filter for all."""
    return f"edge-sdk/{fleet.hex()}/{direction}/{'+' if meter is None else meter.hex()}"
