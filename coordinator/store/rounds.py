"""The log of rounds, and the journal of exact sums, which use up their meters' examples.

Both keep the last `KEPT_ROUNDS` rounds. A meter that was away asks whether it was counted in the sums that it left,
and sends their examples again if not. Sending the same examples twice would reveal them, so a sum that may have been
forgotten counts as spent. At worst, a meter that dropped out so long ago keeps those examples to itself for the epoch.
"""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

import msgpack

from edge_sdk.core.arrays import pack_arrays, unpack_arrays
from edge_sdk.core.settings import from_mapping
from edge_sdk.io.store.database import Database
from edge_sdk.protocol.graph import ID_BYTES

if TYPE_CHECKING:  # They load every method, which `fedcoord status` does without.
    from coordinator.summing.unmasking import MaskedSum
    from edge_sdk.methods.base import Total

KEPT_ROUNDS = 2000
KEPT_TOTALS = 500
"""So many of the newest exact sums can be taken out of a model again."""
RUNNING, COMPLETE, PARTIAL, FAILED = "running", "complete", "partial", "failed"
UNWANTED = "unwanted"
"""The outcome of a question that too few meters had an answer to. It leaves no line in the log."""

_SCHEMA = """
CREATE TABLE IF NOT EXISTS rounds (
    number INTEGER PRIMARY KEY AUTOINCREMENT, method TEXT NOT NULL, started_s REAL NOT NULL, called INTEGER NOT NULL,
    counted INTEGER NOT NULL DEFAULT 0, seconds REAL, outcome TEXT NOT NULL, detail TEXT NOT NULL DEFAULT '',
    id BLOB);
CREATE TABLE IF NOT EXISTS spending (
    round BLOB NOT NULL, name TEXT NOT NULL, number INTEGER NOT NULL, method TEXT NOT NULL, epoch TEXT NOT NULL,
    survivors BLOB NOT NULL, journal BLOB, total BLOB, PRIMARY KEY (round, name));
CREATE INDEX IF NOT EXISTS spending_by_number ON spending (number)
"""
_FORGOTTEN = "sums_forgotten"
"""The fact that is set once any sum has left the journal for good."""

_log = logging.getLogger("coordinator.rounds")


@dataclass(frozen=True)
class RoundKey:
    """Names a round: by a number for people, and by random bytes on the wire."""

    id: bytes
    number: int
    method: str
    epoch: str


@dataclass(frozen=True)
class RoundEntry:
    """One line of the log."""

    number: int
    method: str
    started_s: float
    called: int
    counted: int
    seconds: float | None
    outcome: str
    detail: str


class RoundLog:
    """A sum enters the journal before its unmasking begins, and leaves it with the model that it changed."""

    def __init__(self, database: Database) -> None:
        self._db = database
        self.on_end: Callable[[RoundEntry], None] = lambda entry: None
        database.create(_SCHEMA)

    def begin(self, method: str, called: int, epoch: str) -> RoundKey:
        """Log the start of a round, and return its name."""
        round_id = os.urandom(16)
        sql = "INSERT INTO rounds (method, started_s, called, outcome, id) VALUES (?, ?, ?, ?, ?)"
        with self._db.transaction():
            number = self._db.insert(sql, method, time.time(), called, RUNNING, round_id)
            self._forget_up_to(number - KEPT_ROUNDS)
        return RoundKey(round_id, number, method, epoch)

    def close(self, key: RoundKey, outcome: str, counted: int, detail: str, kept: Mapping[str, Total]) -> None:
        """Log the end of a round, close its journal, and keep the totals that may be dropped later."""
        if outcome == UNWANTED:
            self._db.execute("DELETE FROM rounds WHERE number = ?", key.number)
            return
        level = logging.INFO if outcome == COMPLETE else logging.WARNING
        _log.log(level, "round %d (%s) %s, %d meters counted: %s", key.number, key.method, outcome, counted, detail)
        with self._db.transaction():
            self._db.execute(
                "UPDATE rounds SET outcome = ?, counted = ?, detail = ?, seconds = max(? - started_s, 0) "
                "WHERE number = ?",
                *(outcome, counted, detail, time.time(), key.number),
            )
            self._db.execute("UPDATE spending SET journal = NULL WHERE round = ?", key.id)
            for name, total in kept.items():
                sql = "UPDATE spending SET total = ? WHERE round = ? AND name = ?"
                self._db.execute(sql, pack_arrays(total.arrays), key.id, name)
                self._db.execute(
                    "UPDATE spending SET total = NULL WHERE rowid IN (SELECT rowid FROM spending "
                    "WHERE total IS NOT NULL ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
                    KEPT_TOTALS,
                )
            counts = self.counts()
            self._db.set("round_counts", counts | {outcome: counts.get(outcome, 0) + 1})
        for entry in self.recent(1, key.number):
            self.on_end(entry)

    def counts(self) -> dict[str, int]:
        """Return how many rounds have ever ended in each way."""
        return dict(self._db.get("round_counts", {}))

    def recent(self, count: int, last: int = 2**62) -> list[RoundEntry]:
        """Return the rounds up to the number `last`, newest first."""
        sql = "SELECT number, method, started_s, called, counted, seconds, outcome, detail FROM rounds "
        sql += "WHERE number <= ? ORDER BY number DESC LIMIT ?"
        return [RoundEntry(*row) for row in self._db.execute(sql, last, count)]

    def commit(self, key: RoundKey, masked: MaskedSum) -> None:
        """Journal a sum. From here its survivors' examples are spent."""
        self._db.execute(
            "INSERT INTO spending VALUES (?, ?, ?, ?, ?, ?, ?, NULL)",
            *(key.id, masked.request.name, key.number, key.method, key.epoch),
            *(b"".join(masked.survivors), msgpack.packb(asdict(masked))),
        )

    def interrupted(self) -> dict[RoundKey, list[MaskedSum]]:
        """Return the sums whose unmasking a stop cut short, and log every other open round as failed."""
        from coordinator.summing.unmasking import MaskedSum

        sql = "SELECT number, method FROM rounds WHERE outcome = ? AND number NOT IN "
        sql += "(SELECT number FROM spending WHERE journal IS NOT NULL)"
        for number, method in self._db.execute(sql, RUNNING):
            with self._db.transaction():
                self.close(RoundKey(b"", number, method, ""), FAILED, 0, "the coordinator stopped", {})
                self._db.execute("UPDATE rounds SET seconds = NULL WHERE number = ?", number)
        found: dict[RoundKey, list[MaskedSum]] = {}
        sql = "SELECT round, number, method, epoch, journal FROM spending WHERE journal IS NOT NULL"
        for *key, journal in self._db.execute(sql):
            found.setdefault(RoundKey(*key), []).append(from_mapping(MaskedSum, msgpack.unpackb(journal)))
        return found

    def spent(self, round_id: bytes, name: str, meter: bytes) -> bool:
        """Whether a meter was on the survivor list of a sum, or may have been."""
        ids = self._db.one("SELECT survivors FROM spending WHERE round = ? AND name = ?", round_id, name)
        if ids is not None:
            return any(ids[at : at + ID_BYTES] == meter for at in range(0, len(ids), ID_BYTES))
        return bool(self._db.get(_FORGOTTEN)) and not self._db.one("SELECT 1 FROM rounds WHERE id = ?", round_id)

    def explain(self, number: int, detail: str) -> None:
        """Say in the log what later became of a round."""
        self._db.execute("UPDATE rounds SET detail = ? WHERE number = ?", detail, number)

    def take_totals(self, number: int, why: str) -> tuple[RoundKey, dict[str, Total]] | None:
        """Return a round's kept totals and forget them, noting why in the log."""
        from edge_sdk.methods.base import Total

        sql = "SELECT round, number, method, epoch, name, survivors, total FROM spending"
        rows = self._db.execute(f"{sql} WHERE number = ? AND total IS NOT NULL", number)
        self._db.execute("UPDATE spending SET total = NULL WHERE number = ?", number)
        if not rows:
            return None
        self.explain(number, why)
        totals = {name: Total(unpack_arrays(total), len(ids) // ID_BYTES) for *_, name, ids, total in rows}
        return RoundKey(*rows[0][:4]), totals

    def _forget_up_to(self, number: int) -> None:
        """Drop old rounds, but no sum that is still being opened, and no total that the operator may still drop."""
        self._db.execute("DELETE FROM rounds WHERE number <= ?", number)
        self._db.execute("DELETE FROM spending WHERE number <= ? AND journal IS NULL AND total IS NULL", number)
        if self._db.one("SELECT changes()"):
            self._db.set(_FORGOTTEN, True)
