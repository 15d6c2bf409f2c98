"""Frames: each MQTT payload is one message, encrypted and authenticated between a meter and the coordinator.

    bytes   1        8       8       16        8          any
            format   fleet   meter   session   sequence   body

The header alone is enough to refuse foreign, stale and repeated frames, before any cryptography is spent. A session is
the coordinator's answer to a fresh nonce, and accepts each sequence number once, so neither end needs a right clock.

    format 1   The body is a NaCl box (X25519, XSalsa20-Poly1305), then an Ed25519 signature over the SHA-256 of all
               before it. Every release reads this, so it carries joining, sessions and status.
    format 2   A beat: see `beats.py`.
    format 3   The body is XChaCha20-Poly1305 with the header as associated data, under a key for each direction that
               comes from the box's. It carries rounds and chunks, where signing took a quarter of a sum's time.
"""

import hashlib
import struct
from collections.abc import Callable
from dataclasses import dataclass

from nacl.exceptions import CryptoError
from nacl.public import Box, PrivateKey, PublicKey, SealedBox
from nacl.secret import Aead
from nacl.signing import SigningKey, VerifyKey

from edge_sdk.protocol.errors import Rejected
from edge_sdk.protocol.graph import ID_BYTES
from edge_sdk.protocol.messages import Call, Chunk, Join, Message, SumMessage, decode, encode

_SIGNED, _UNSIGNED = 1, 3
MAX_FRAME_BYTES = 120_000  # A full chunk with room to spare, and under AWS IoT Core's 128 KB.
NO_SESSION = bytes(16)
JOINING = b"\xff" * 16
COORDINATORS = bytes(ID_BYTES)
"""In place of a meter's id, on frames from one coordinator to any other."""
_HEADER = struct.Struct(">B8s8s16sQ")
_SIGNATURE_BYTES = 64
_WINDOW = 256  # A frame that this many newer ones have overtaken is refused, as if it were a repeat.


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
    """The header and the encrypted message."""
    signature: bytes
    """Empty in format 3."""

    @classmethod
    def parse(cls, data: bytes, fleet: bytes) -> "Frame":
        """Split a frame of this fleet."""
        if len(data) > MAX_FRAME_BYTES:
            raise Rejected("oversized", f"a frame of {len(data)} bytes; the limit is {MAX_FRAME_BYTES}")
        end = len(data) if data[:1] == bytes([_UNSIGNED]) else len(data) - _SIGNATURE_BYTES
        if end <= _HEADER.size + Aead.NONCE_SIZE + Aead.MACBYTES:
            raise Rejected("malformed", f"{len(data)} bytes are too few for a frame")
        version, frame_fleet, meter, session, sequence = _HEADER.unpack_from(data)
        if version != _SIGNED and (version != _UNSIGNED or session in (NO_SESSION, JOINING)):
            raise Rejected("version", f"a frame of format {version}, which this end does not read here")
        if frame_fleet != fleet:
            raise Rejected("foreign", "a frame of another fleet")
        return cls(meter, session, sequence, data[:end], data[end:])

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
        shared = self._box.shared_key()
        self.beat_key = hashlib.blake2b(shared, digest_size=32, person=b"edge-sdk beat").digest()
        self._sending, self._receiving = (
            Aead(hashlib.blake2b(shared + sender, digest_size=32, person=b"edge-sdk frame").digest())
            for sender in (own.public, peer_keys)
        )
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
        if not in_session:
            return self._sign(NO_SESSION, 0, self._box.encrypt(encode(message)))
        self._sent += 1
        if isinstance(message, Call | SumMessage | Chunk):
            header = _HEADER.pack(_UNSIGNED, *self._ids, self.session, self._sent)
            return header + self._sending.encrypt(encode(message), header)
        return self._sign(self.session, self._sent, self._box.encrypt(encode(message)))

    def open(self, frame: Frame, verified: Callable[[], None] = lambda: None) -> Message:
        """Verify and read a frame. One from another session than the present one starts that session.

        `verified` is called once the frame is known to be the peer's, even if it then cannot be read.
        """
        age = self._newest - frame.sequence
        if frame.session == self.session != NO_SESSION and age >= 0 and (age >= _WINDOW or self._seen >> age & 1):
            raise Rejected("replayed", "a frame that has been here before")
        plain = self.verify(frame)
        verified()
        if frame.session != NO_SESSION:
            if frame.session != self.session:
                self.begin(frame.session)
            self._remember(frame.sequence)
        return decode(plain)

    def verify(self, frame: Frame) -> bytes:
        """Return a frame's plain bytes, or refuse one that the peer did not make."""
        header, body = frame.signed[: _HEADER.size], frame.signed[_HEADER.size :]
        try:
            if not frame.signature:
                return self._receiving.decrypt(body, header)
            self._verify_key.verify(_digest(frame.signed), frame.signature)
            return self._box.decrypt(body)
        except CryptoError as error:
            raise Rejected("forged", "a frame that does not verify") from error

    def _remember(self, sequence: int) -> None:
        """Bit k of `_seen` says whether the frame k before the newest has come, as in IPsec (RFC 4303, 3.4.3)."""
        if sequence > self._newest:
            self._seen = (self._seen << min(sequence - self._newest, _WINDOW)) % (1 << _WINDOW)
            self._newest = sequence
        self._seen |= 1 << (self._newest - sequence)

    def _sign(self, session: bytes, sequence: int, body: bytes) -> bytes:
        signed = _HEADER.pack(_SIGNED, *self._ids, session, sequence) + body
        return signed + self._own.signing.sign(_digest(signed)).signature


def _digest(signed: bytes) -> bytes:
    # Ed25519 would hash a frame twice with SHA-512; SHA-256 runs once, in hardware on most processors.
    return hashlib.sha256(signed).digest()


def topic(fleet: bytes, direction: str, meter: bytes | None) -> str:
    """Return the topic for frames `up` from, or `down` to, one meter; with None, the filter for all."""
    return f"edge-sdk/{fleet.hex()}/{direction}/{'+' if meter is None else meter.hex()}"
