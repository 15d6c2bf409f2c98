"""The meters that have been invited, and what became of each.

A row begins as an invite, and gets the meter's public keys when it joins. It is never deleted, so that a revoked id
cannot come back. The brokers' passwords and the coordinator's sessions are both derived from these rows.
"""

import hashlib
import hmac
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from coordinator.config.credentials import password
from edge_sdk.io.store.database import Database
from edge_sdk.protocol.graph import ID_BYTES
from firmware_bridge.core.errors import SettingError

LONGEST_NAME = 64
_SCHEMA = """
CREATE TABLE IF NOT EXISTS meters (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id BLOB NOT NULL UNIQUE,
    name TEXT NOT NULL,
    expires_s REAL NOT NULL,
    keys BLOB NOT NULL DEFAULT x'',
    revoked INTEGER NOT NULL DEFAULT 0,
    served BLOB NOT NULL DEFAULT x'',
    secret_digest BLOB NOT NULL,
    spent REAL NOT NULL DEFAULT 0)
"""
_LIVE = ("invited", "enrolled")
_COLUMNS = "number, id, name, expires_s, keys, revoked, served, spent"


@dataclass(frozen=True)
class Member:
    """One invite, and the meter that took it up."""

    number: int
    id: bytes
    name: str
    expires_s: float
    keys: bytes
    """Empty until it joins."""
    revoked: bool
    served: bytes
    """The revision of its examples that rounds have been run for."""
    spent: float = 0.0
    """The most that it has said its noisy sums have cost."""

    @property
    def status(self) -> str:
        """`invited`, `expired`, `enrolled` or `revoked`."""
        if self.revoked or self.keys:
            return "revoked" if self.revoked else "enrolled"
        return "invited" if time.time() < self.expires_s else "expired"


class Roster:
    """Only a digest of each invite's secret is kept."""

    def __init__(self, database: Database, seed: bytes) -> None:
        self._db = database
        self.broker_key = hashlib.blake2b(seed, digest_size=32, person=b"edge-sdk broker").digest()
        database.create(_SCHEMA)

    def invite(self, name: str, valid_s: float) -> tuple[Member, bytes]:
        """Return a new member, and the secret by which it may join once."""
        if len(name) > LONGEST_NAME or not name.isprintable():
            raise SettingError(f"a meter's name has up to {LONGEST_NAME} printable characters")
        meter, secret = os.urandom(ID_BYTES), os.urandom(16)
        expires_s = time.time() + valid_s
        sql = "INSERT INTO meters (id, name, expires_s, secret_digest) VALUES (?, ?, ?, ?)"
        number = self._db.insert(sql, meter, name, expires_s, hashlib.sha256(secret).digest())
        return Member(number, meter, name, expires_s, b"", False, b""), secret

    def require_free(self, names: Iterable[str]) -> None:
        """Refuse a name that a meter or an open invite has, in any letter case."""
        taken = {each.name.casefold(): each for each in self.members() if each.name and each.status in _LIVE}
        for name in names:
            if holder := taken.get(name.casefold()):
                raise SettingError(
                    f"{holder.id.hex()} ({holder.status}) has the name {holder.name!r}; choose another, or revoke it"
                )

    def enrol(self, meter: bytes, secret: bytes, keys: bytes) -> str:
        """Redeem an invite, or return why not. The meter that has redeemed it may ask again."""
        with self._db.transaction():
            member = self.get(meter)
            digest = self._db.one("SELECT secret_digest FROM meters WHERE id = ?", meter)
            if member is None or not hmac.compare_digest(digest, hashlib.sha256(secret).digest()):
                return "this fleet issued no such invite"
            if member.status == "invited":
                self._db.execute("UPDATE meters SET keys = ? WHERE id = ?", keys, meter)
            elif member.status != "enrolled":
                return "the invite was revoked" if member.revoked else "the invite has expired"
            elif member.keys != keys:
                return "another meter has used the invite"
        return ""

    def get(self, meter: bytes) -> Member | None:
        """Return a member by its id."""
        rows = self._db.execute(f"SELECT {_COLUMNS} FROM meters WHERE id = ?", meter)
        return Member(*rows[0]) if rows else None

    def members(self) -> list[Member]:
        """Return everyone, in the order of their invites."""
        return [Member(*row) for row in self._db.execute(f"SELECT {_COLUMNS} FROM meters ORDER BY number")]

    def ids(self, *, revoked: bool) -> list[bytes]:
        """Return the meters that have joined, and have or have not been revoked."""
        return self._db.column("SELECT id FROM meters WHERE keys != x'' AND revoked = ?", revoked)

    def expected(self) -> int:
        """Return how many meters are enrolled, or may yet join."""
        sql = "SELECT count(*) FROM meters WHERE NOT revoked AND (keys != x'' OR expires_s > ?)"
        return int(self._db.one(sql, time.time()))

    def revoke(self, which: str) -> Member:
        """Shut out the meter that has this id or name."""
        members = self.members()
        found = [member for member in members if member.id.hex() == which.lower()] or [
            member for member in members if which and member.name.casefold() == which.casefold() and not member.revoked
        ]
        found = [member for member in found if member.status in _LIVE] or found  # An expired name may be given again.
        if len(found) != 1:
            cause = f"{len(found)} meters are named" if found else "no meter has the id or name"
            raise SettingError(f"{cause} {which!r}; give an id from `fedcoord meters`")
        with self._db.transaction():
            self._db.execute("UPDATE meters SET revoked = 1 WHERE id = ?", found[0].id)
            self._db.set("revocations", self.revocations + 1)
        return found[0]

    @property
    def revocations(self) -> int:
        """Rises with each revocation, so that a running coordinator notices."""
        return int(self._db.get("revocations", 0))

    def mark_served(self, revisions: Mapping[bytes, bytes]) -> None:
        """Record the revisions that rounds have been run for."""
        rows = [(revision, meter) for meter, revision in revisions.items()]
        self._db.execute_many("UPDATE meters SET served = ? WHERE id = ?", rows)

    def note_spent(self, totals: Mapping[bytes, float]) -> None:
        """Record what meters have spent of their privacy budgets."""
        rows = [(total, meter) for meter, total in totals.items()]
        self._db.execute_many("UPDATE meters SET spent = max(spent, ?) WHERE id = ?", rows)

    def password(self, user: str) -> str:
        """Return the broker password of a meter's id in hexadecimal, or of `coordinator`."""
        return password(self.broker_key, user)
