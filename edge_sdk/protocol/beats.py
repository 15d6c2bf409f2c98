"""Beats: the heartbeats by which a meter at rest shows that it is there, and the coordinator's echoes of them.

A beat says nothing that is secret, so it has a keyed hash in place of encryption and a signature. That costs a
hundredth as much to check.
"""

import hashlib
import hmac
import struct
from typing import NamedTuple

from edge_sdk.protocol.errors import Rejected

BEAT_FORMAT = b"\x02"
QUIET, ASKING, ECHO = range(3)
"""A beat that needs no answer, one that does, and the answer."""
LINKED, WILL = 3, 4
"""The tag of both names one connection to the broker. A will is left with the broker before there is a session, so it
has none. It counts only for the connection that the meter last named in a session, so an old one is worthless."""
REFUSING = 5
"""Its tag is the number of a published version that the meter will not use."""
_FIELDS = struct.Struct(">c8s8s16sQB8s")
_MAC_BYTES = 16


class Beat(NamedTuple):
    """`number` rises through a session, and an echo repeats it. `tag` names the group status that the meter holds."""

    meter: bytes
    session: bytes
    number: int
    kind: int
    tag: bytes

    @classmethod
    def parse(cls, data: bytes, fleet: bytes) -> "Beat":
        """Take apart a beat of this fleet. It is not to be believed before `check`."""
        if len(data) != _FIELDS.size + _MAC_BYTES:
            raise Rejected("malformed", f"{len(data)} bytes are no beat")
        _, beat_fleet, *fields = _FIELDS.unpack_from(data)
        if beat_fleet != fleet:
            raise Rejected("foreign", "a beat of another fleet")
        return cls(*fields)

    def seal(self, fleet: bytes, key: bytes) -> bytes:
        """Return the frame, under a channel's `beat_key`."""
        fields = _FIELDS.pack(BEAT_FORMAT, fleet, *self)
        return fields + _mac(fields, key)


def check(data: bytes, key: bytes) -> None:
    """Refuse a beat that was not sealed under this key."""
    if not hmac.compare_digest(_mac(data[:-_MAC_BYTES], key), data[-_MAC_BYTES:]):
        raise Rejected("forged", "a beat that does not verify")


def _mac(fields: bytes, key: bytes) -> bytes:
    return hashlib.blake2b(fields, digest_size=_MAC_BYTES, key=key).digest()
