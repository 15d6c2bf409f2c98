"""The signed tokens by which NATS knows the fleet and its meters.

A node holds no list of meters. Each meter's password is a token that names its two topics, signed by the fleet's
account, so an invite works on every node at once. All keys follow from the fleet's broker key, and none is stored.
The claims are those of version 2 of github.com/nats-io/jwt.
"""

import base64
import binascii
import hashlib
import hmac
import json
import time
from collections.abc import Iterable
from typing import Any

from nacl.signing import SigningKey

from coordinator.config.credentials import COORDINATOR
from coordinator.store import FleetStore
from edge_sdk.io.mqtt import MAX_PAYLOAD_BYTES
from edge_sdk.protocol.frames import COORDINATORS, topic

UPDATE_ACCOUNT = "$SYS.REQ.CLAIMS.UPDATE"
"""The subject on which a node takes a new token for an account."""

_OPERATOR, _ACCOUNT, _USER = 14 << 3, 0, 20 << 3  # In base 32 a key then starts with O, A or U.
_UNLIMITED = {"subs": -1, "data": -1, "payload": -1}
_LONG_AGO_S = 1  # A revocation voids the tokens that were issued before it, whatever the clocks say.


class NatsKey:
    """An Ed25519 key, with its public half in NATS's spelling."""

    def __init__(self, secret: bytes, kind: int, name: str) -> None:
        self.name = name
        self._signing = SigningKey(hmac.digest(secret, f"nats {kind} {name}".encode(), "sha256"))
        # A key's text is its kind, its 32 bytes and their CRC-16, in base 32; see github.com/nats-io/nkeys.
        body = bytes([kind]) + bytes(self._signing.verify_key)
        self.public = base64.b32encode(body + binascii.crc_hqx(body, 0).to_bytes(2, "little")).decode()

    def issue(self, subject: "NatsKey", kind: str, claims: dict[str, Any], issued_s: int = _LONG_AGO_S) -> str:
        """Return a JSON Web Token about `subject`, signed with this key."""
        nats = {**claims, "type": kind, "version": 2}
        body = {"iat": issued_s, "iss": self.public, "sub": subject.public, "name": subject.name, "nats": nats}
        body["jti"] = hashlib.sha256(_encoded(body)).hexdigest()[:16]
        signed = _encoded({"typ": "JWT", "alg": "ed25519-nkey"}) + b"." + _encoded(body)
        return (signed + b"." + base64.urlsafe_b64encode(self._signing.sign(signed).signature).rstrip(b"=")).decode()


class Tokens:
    """A fleet's operator, its account, and the system account through which revocations reach the nodes."""

    def __init__(self, store: FleetStore) -> None:
        self._secret, self._fleet = store.roster.broker_key, store.fleet
        self._operator = NatsKey(self._secret, _OPERATOR, "edge-sdk")
        self.account, self.system = (NatsKey(self._secret, _ACCOUNT, name) for name in ("fleet", "system"))

    def operator(self) -> str:
        """Return the token that the nodes trust."""
        return self._operator.issue(self._operator, "operator", {"system_account": self.system.public})

    def system_account(self) -> str:
        """Return the system account's token."""
        return self._operator.issue(self.system, "account", {"limits": _UNLIMITED | {"conn": -1}})

    def fleet_account(self, refused: Iterable[bytes]) -> str:
        """Return the fleet account's token, which lists the meters that are refused. Nodes keep the newest."""
        storage = dict.fromkeys(("conn", "mem_storage", "disk_storage", "streams", "consumer"), -1)
        revocations = {NatsKey(self._secret, _USER, meter.hex()).public: _LONG_AGO_S + 1 for meter in refused}
        claims = {"limits": _UNLIMITED | storage, "revocations": revocations}
        return self._operator.issue(self.account, "account", claims, int(time.time()))

    def administrator(self) -> str:
        """Return the token that may hand the nodes a new account token, and do nothing else."""
        return self._user(self.system, "administrator", "STANDARD", [UPDATE_ACCOUNT], ["_INBOX.>"], -1)

    def log_user(self, stream: str) -> str:
        """Return the token that may use one stream, the standby's log, and do nothing else."""
        sends = [stream, f"$JS.API.STREAM.*.{stream}", f"$JS.API.STREAM.MSG.GET.{stream}"]
        return self._user(self.account, "log", "STANDARD", sends, ["_INBOX.>"], -1)

    def password(self, meter: bytes | None) -> str:
        """Return the MQTT password of a meter, or with None of the coordinator."""
        up, down = self._subject("up", meter), self._subject("down", meter)
        if meter is not None:
            return self._user(self.account, meter.hex(), "MQTT", [up], [down], MAX_PAYLOAD_BYTES)
        hears = [up, self._subject("down", COORDINATORS)]
        return self._user(self.account, COORDINATOR, "MQTT", [down], hears, MAX_PAYLOAD_BYTES)

    def _subject(self, direction: str, meter: bytes | None) -> str:
        """Return a topic as NATS spells it."""
        return topic(self._fleet, direction, meter).replace("/", ".").replace("+", "*")

    def _user(
        self, account: NatsKey, name: str, protocol: str, sends: list[str], hears: list[str], payload: int
    ) -> str:
        rights = {"pub": {"allow": sends}, "sub": {"allow": hears}, "allowed_connection_types": [protocol]}
        claims = {**_UNLIMITED, **rights, "payload": payload, "bearer_token": True}
        return account.issue(NatsKey(self._secret, _USER, name), "user", claims)


def _encoded(value: dict[str, Any]) -> bytes:
    return base64.urlsafe_b64encode(json.dumps(value, separators=(",", ":")).encode()).rstrip(b"=")
