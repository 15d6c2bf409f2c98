"""What a meter must remember of sums across a restart.

Of exact sums, that is which examples it has sent, and the shares that it holds until their outcome is known: no noise
protects an example that is sent twice. Of every sum, it is the meters whose certificates it has checked, which spares
it fetching them again. `participation.py` writes this record, and `trainer.py` reads it.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass

import msgpack

from edge_sdk.core.model import ModelHeader
from edge_sdk.core.settings import from_mapping
from edge_sdk.fleet.membership import Limits
from edge_sdk.io.store.database import Database
from edge_sdk.io.store.fleet_facts import SENT_SCHEMA
from edge_sdk.protocol.enrolment import Keyring
from edge_sdk.protocol.holding import Holding
from edge_sdk.protocol.messages import SumMessage

_SCHEMA = """
CREATE TABLE IF NOT EXISTS open_sums (
    round BLOB NOT NULL, name TEXT NOT NULL, holding BLOB NOT NULL, PRIMARY KEY (round, name));
CREATE TABLE IF NOT EXISTS peers (meter BLOB PRIMARY KEY, key BLOB NOT NULL) WITHOUT ROWID
"""
_MOST_PEERS = 100_000  # 5 MB. Past this they are forgotten at the next start, and fetched again as needed.


def epoch_of(header: ModelHeader) -> str:
    """Name a model's epoch of accumulation. Another feature map is another epoch, whatever it is called."""
    return f"{header.epoch}/{header.features.origin.key}"


@dataclass(frozen=True)
class Spending:
    """What one vector uses up."""

    epoch: str = ""
    examples: tuple[int, ...] = ()
    """Examples, or other things that are sent once, by number."""
    entry: str = ""
    """`KIND/ROUND`, where later calls refer to these by the round's number."""
    begins_epoch: bool = False
    """Whether the wait before another epoch runs from the first such vector."""
    cost: float = 0.0
    """To the privacy budget."""


class SentRecord:
    """A row of `sent` that names a round waits for its outcome; one that names none is spent."""

    def __init__(self, database: Database, limits: Limits) -> None:
        self._db, self._limits = database, limits
        database.create(f"{_SCHEMA};{SENT_SCHEMA}")

    def sent(self, epoch: str) -> set[int]:
        """Return the examples that are spent in an epoch, or may yet turn out to be."""
        return {example for (example,) in self._db.execute("SELECT example FROM sent WHERE epoch = ?", epoch)}

    def entries(self, epoch: str, kind: str) -> dict[int, set[int]]:
        """Return what was sent in an epoch's sums of one kind, by the number of each round."""
        start, found = f"{epoch}/{kind}/", dict[int, set[int]]()
        sql = "SELECT epoch, example FROM sent WHERE epoch > ? AND epoch < ?"
        for entry, example in self._db.execute(sql, start, f"{start}~"):
            found.setdefault(int(entry.removeprefix(start)), set()).add(example)
        return found

    def add_running_time(self, seconds: float) -> None:
        """Count time by the meter's own running, since its clock may be wrong."""
        self._db.set("running_s", self._db.get("running_s", 0.0) + seconds)

    def epoch_wait_s(self, epoch: str) -> float:
        """Return how much longer this meter refuses to send examples in an epoch that is new to it."""
        last = self._db.get("last_epoch")
        if last is None or last["epoch"] == epoch:
            return 0.0
        return float(max(0, last["running_s"] + self._limits.epoch_interval_s - self._db.get("running_s", 0.0)))

    def open(self, key: SumMessage, holding: Holding, spending: Spending) -> None:
        """Record the examples of a vector before it leaves."""
        epoch = spending.epoch
        with self._db.transaction():
            self._db.execute("INSERT INTO open_sums VALUES (?, ?, ?)", key.round, key.name, _packed(holding))
            entry = f"{epoch}/{spending.entry}" if spending.entry else epoch
            rows = [(example, entry, key.round, key.name) for example in spending.examples]
            self._db.execute_many("INSERT INTO sent VALUES (?, ?, ?, ?)", rows)
            if spending.begins_epoch and self._db.get("last_epoch", {}).get("epoch") != epoch:
                self._db.set("last_epoch", {"epoch": epoch, "running_s": self._db.get("running_s", 0.0)})

    def holdings(self) -> dict[SumMessage, Holding]:
        """Return the sums whose outcome is not yet known."""
        rows = self._db.execute("SELECT round, name, holding FROM open_sums")
        return {SumMessage(r, name): from_mapping(Holding, msgpack.unpackb(packed)) for r, name, packed in rows}

    def commit(self, key: SumMessage, holding: Holding) -> None:
        """Record the survivor list before any share is revealed. From here the examples are spent for good."""
        with self._db.transaction():
            sql = "UPDATE open_sums SET holding = ? WHERE round = ? AND name = ?"
            self._db.execute(sql, _packed(holding), key.round, key.name)
            self._spend(key)

    def settle(self, key: SumMessage, spent: bool) -> None:
        """Close a sum, freeing its examples unless they are spent."""
        with self._db.transaction():
            if spent:
                self._spend(key)
            self._db.execute("DELETE FROM sent WHERE round = ? AND name = ?", key.round, key.name)
            self._db.execute("DELETE FROM open_sums WHERE round = ? AND name = ?", key.round, key.name)

    def recall_peers(self, keyring: Keyring) -> None:
        """Give a keyring the keys that it agreed before, unless the meter's id or enrolment key has changed."""
        owner = keyring.fleet + keyring.meter + keyring.enrolment_key
        kept = self._db.execute("SELECT meter, key FROM peers")
        if self._db.get("peers_of") == owner and len(kept) <= _MOST_PEERS:
            keyring.shared.update(kept)
            return
        with self._db.transaction():
            self._db.execute("DELETE FROM peers")
            self._db.set("peers_of", owner)

    def keep_peers(self, shared: Mapping[bytes, bytes]) -> None:
        """Record the keys that have been agreed with other meters, by their ids."""
        self._db.execute_many("INSERT OR REPLACE INTO peers VALUES (?, ?)", list(shared.items()))

    def _spend(self, key: SumMessage) -> None:
        sql = "UPDATE sent SET round = NULL, name = NULL WHERE round = ? AND name = ?"
        self._db.execute(sql, key.round, key.name)


def _packed(holding: Holding) -> bytes:
    return bytes(msgpack.packb(asdict(holding)))
