"""Who is a real meter: certificates under the fleet's enrolment key, and the keys that pairs of meters share.

A home is hidden by the other meters of a sum, so a coordinator that could invent meters could unmask it. Each meter
therefore shows a certificate, which is a chain of two signatures:

    enrolment key --signs--> the invite's own key --signs--> the meter's X25519 key

Whoever holds the enrolment key makes the first signature, by adding a `Voucher` to an invite. The meter makes the
second, so that nobody who has read the invite knows the key that guards its shares. A meter whose invite has no voucher
takes the coordinator's signing key as the enrolment key, and the coordinator then makes both signatures.
"""

import functools
import hashlib
import math
import os
import struct
from collections.abc import Iterable
from dataclasses import dataclass, field

from nacl.bindings import crypto_scalarmult
from nacl.exceptions import CryptoError
from nacl.signing import SigningKey, VerifyKey

from edge_sdk.protocol.errors import Rejected

COLLUSION = 0.1
"""The share of a cohort's real meters that may be on a cheating coordinator's side."""

# The meter's id and X25519 key, the invite's public key, and the two signatures.
_CERTIFICATE = struct.Struct("8s32s32s64s64s")
# A frame's signature covers 32 bytes and these cover more, so one key may sign both without confusion.
_INVITED, _ENROLLED = b"edge-sdk invited", b"edge-sdk enrolled"


@dataclass(frozen=True)
class Voucher:
    """The right to certify one meter id, which the holder of the enrolment key adds to an invite."""

    enrolment_key: bytes
    """The public half."""
    seed: bytes = field(repr=False)
    """Of the invite's own signing key."""
    signature: bytes

    @classmethod
    def issue(cls, enrolment_key: SigningKey, fleet: bytes, meter: bytes) -> "Voucher":
        """Vouch that one meter id of a fleet belongs to a real home."""
        invite_key = SigningKey.generate()
        signed = enrolment_key.sign(_INVITED + fleet + meter + bytes(invite_key.verify_key))
        return cls(bytes(enrolment_key.verify_key), bytes(invite_key), signed.signature)

    def certify(self, fleet: bytes, meter: bytes, public_key: bytes) -> bytes:
        """Return the certificate for a meter's X25519 key."""
        invite_key = SigningKey(self.seed)
        signed = invite_key.sign(_ENROLLED + fleet + meter + public_key)
        return _CERTIFICATE.pack(meter, public_key, bytes(invite_key.verify_key), self.signature, signed.signature)


@functools.lru_cache(maxsize=4096)  # The coordinator is shown the same certificates in every sum.
def verify(certificate: bytes, enrolment_key: bytes, fleet: bytes) -> tuple[bytes, bytes]:
    """Return the meter id and the X25519 key in a certificate.

    Raises:
        Rejected: It was not issued under this enrolment key for this fleet.
    """
    try:
        meter, public_key, invite_key, invited, enrolled = _CERTIFICATE.unpack(certificate)
        VerifyKey(enrolment_key).verify(_INVITED + fleet + meter + invite_key, invited)
        VerifyKey(invite_key).verify(_ENROLLED + fleet + meter + public_key, enrolled)
    except (CryptoError, struct.error) as error:
        raise Rejected("forged", "a meter that the enrolment key has not signed for") from error
    return meter, public_key


def agree(context: bytes, secret: bytes, public: bytes) -> bytes:
    """Return the 256 bits that two meters share for one `context`, from an X25519 exchange."""
    try:
        return hashlib.blake2b(crypto_scalarmult(secret, public), digest_size=32, key=context).digest()
    except CryptoError as error:
        raise Rejected("unsafe", "a public key of low order") from error


def colluders_among(cohort: int, *, countersigned: bool) -> int:
    """Return how many meters of a cohort each of them assumes to be on the coordinator's side.

    None without a voucher: a coordinator that holds the enrolment key can invent as many as it likes, so guarding
    against a few would cost noise and traffic for nothing.
    """
    return max(math.floor(COLLUSION * cohort), 1) if countersigned else 0


def fingerprint(enrolment_key: bytes) -> str:
    """Return a key as people compare it: 80 bits of its hash, in five groups."""
    return hashlib.sha256(enrolment_key).digest()[:10].hex("-", 2)


class Keyring:
    """One meter's certificate, and the key that it shares with each meter whose certificate it has checked.

    These keys last from round to round. That is safe because they only encrypt shares and tag messages, always under
    a digest that is new for each sum. The keys behind masks are never reused, since the protocol opens some of them.

    Args:
        fleet: The fleet's id.
        meter: This meter's id.
        secret: Its X25519 secret key.
        enrolment_key: The public key under which it believes a certificate.
        certificate: Its own, or nothing where the coordinator issues them.
    """

    def __init__(self, fleet: bytes, meter: bytes, secret: bytes, enrolment_key: bytes, certificate: bytes) -> None:
        self.fleet, self.meter, self._secret = fleet, meter, secret
        self.enrolment_key, self.certificate = enrolment_key, certificate
        self.shared: dict[bytes, bytes] = {}
        """By the other meter's id."""
        self._unshared = os.urandom(32)

    def unknown(self, meters: Iterable[bytes]) -> list[bytes]:
        """Return the other meters whose certificates have not been checked."""
        return [meter for meter in meters if meter not in self.shared and meter != self.meter]

    def learn(self, certificate: bytes) -> tuple[bytes, bytes]:
        """Check another meter's certificate, and return its id and the key that is shared with it."""
        peer, public_key = verify(certificate, self.enrolment_key, self.fleet)
        # With both ids in it, a meter that certifies another's public key still gets a key of its own.
        pair = self.fleet + min(peer, self.meter) + max(peer, self.meter)
        return peer, agree(pair, self._secret, public_key)

    def keys(self, meters: Iterable[bytes]) -> list[bytes]:
        """Return the key shared with each meter. For this one, or an unknown one, it is a key that nobody has."""
        return [self.shared.get(meter, self._unshared) for meter in meters]
