"""An invite: all that a meter needs to find its fleet and prove that it was asked.

It travels as one word: a prefix with the format's version, then msgpack and a CRC-32 in URL-safe base64. Version 2 is
version 1 with a voucher. A meter that does not know vouchers thus refuses the invite, and does not join unprotected.
"""

import base64
import zlib
from dataclasses import asdict, dataclass, field, replace

import msgpack
from nacl.signing import SigningKey

from edge_sdk.core.settings import from_mapping
from edge_sdk.io.store.fleet_facts import with_one_broker_list
from edge_sdk.protocol.enrolment import Voucher
from firmware_bridge.core.errors import SettingError

_PLAIN, _COUNTERSIGNED = "edge1-", "edge2-"
_MAX_CHARACTERS = 65_536


@dataclass(frozen=True)
class Invite:
    """It holds secrets, which its `repr` leaves out."""

    broker: str = field(repr=False)
    """Its URL, or a cluster's with commas between them. The first is tried first."""
    fleet: bytes
    meter: bytes
    coordinator_keys: bytes
    secret: bytes = field(repr=False)
    password: str = field(default="", repr=False)
    """For the broker, under the meter's id in hexadecimal as user name."""
    authority: str = ""
    """The certificate, in PEM, that the broker's must chain to; empty for the system's."""
    voucher: Voucher | None = None
    """From the party that keeps the enrolment key, if that is not the coordinator."""

    def text(self) -> str:
        """Return one word that survives a shell, a mail or a chat."""
        packed = msgpack.packb({name: value for name, value in asdict(self).items() if value is not None})
        checked = packed + zlib.crc32(packed).to_bytes(4, "big")
        return (_COUNTERSIGNED if self.voucher else _PLAIN) + base64.urlsafe_b64encode(checked).decode().rstrip("=")

    def countersigned(self, enrolment_key: SigningKey) -> "Invite":
        """Return this invite with a voucher under an enrolment key."""
        return replace(self, voucher=Voucher.issue(enrolment_key, self.fleet, self.meter))

    @classmethod
    def parse(cls, text: str) -> "Invite":
        """Read an invite, even one that was wrapped over lines or pasted in quotes."""
        word = "".join(text[:_MAX_CHARACTERS].split()).strip("\"'`<>")
        if not word.startswith((_PLAIN, _COUNTERSIGNED)):
            raise SettingError(f"an invite starts with {_PLAIN} or {_COUNTERSIGNED}; get one with `fedcoord invite`")
        try:
            checked = base64.urlsafe_b64decode(word[len(_PLAIN) :] + "==")
            if zlib.crc32(checked[:-4]).to_bytes(4, "big") != checked[-4:]:
                raise ValueError("wrong checksum")
            invite = from_mapping(cls, with_one_broker_list(msgpack.unpackb(checked[:-4])), strict=False)
            if word.startswith(_COUNTERSIGNED) != bool(invite.voucher):
                raise ValueError("wrong version")
            return invite
        except (ValueError, AttributeError, KeyError, TypeError) as error:
            raise SettingError("the invite is cut short or mistyped; copy it again, whole") from error
