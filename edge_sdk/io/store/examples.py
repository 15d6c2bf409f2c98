"""A meter's labelled examples, and their embeddings, each computed once.

An example is an observation of one appliance. If a person gives another name to one that looks just the same, the
older is *overruled*: it is kept, but does not count for as long as the correction stands.
"""

import hashlib
from collections.abc import Sequence

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.core.observation import Observation
from edge_sdk.core.profile import FeatureMap
from edge_sdk.io.store.database import Database
from firmware_bridge.core.names import name_key

KEPT_PER_APPLIANCE = 1000
"""Beyond this, an appliance's oldest examples that no person labelled make room."""
_BATCH = 32
_COUNTING = "id NOT IN (SELECT example FROM overruled)"
_SCHEMA = """
CREATE TABLE IF NOT EXISTS examples (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    digest BLOB NOT NULL UNIQUE,
    appliance TEXT NOT NULL,
    appliance_key TEXT NOT NULL,
    taught INTEGER NOT NULL,
    observation BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS examples_by_appliance ON examples (appliance_key);
CREATE TABLE IF NOT EXISTS embeddings (
    example INTEGER NOT NULL REFERENCES examples ON DELETE CASCADE,
    map TEXT NOT NULL,
    features BLOB,
    PRIMARY KEY (example, map));
CREATE TABLE IF NOT EXISTS overruled (
    example INTEGER NOT NULL REFERENCES examples ON DELETE CASCADE,
    correction INTEGER NOT NULL REFERENCES examples ON DELETE CASCADE,
    PRIMARY KEY (example, correction));
CREATE INDEX IF NOT EXISTS overruled_by_correction ON overruled (correction)
"""


class ExampleStore:
    """The same observation is one example however often it is added, so a replay counts once."""

    def __init__(self, database: Database) -> None:
        self._db = database
        database.create(_SCHEMA)

    @property
    def revision(self) -> int:
        """Rises with every change."""
        return int(self._db.get("examples_revision", 0))

    def add(self, observation: Observation, appliance: str, *, taught: bool = False) -> int:
        """Keep an example and return its id. `taught` marks a person's label, which outranks any other."""
        packed = observation.pack()
        digest = hashlib.sha256(packed).digest()[:16]
        with self._db.transaction():
            if (known := self._db.one("SELECT id FROM examples WHERE digest = ?", digest)) is not None:
                if taught:
                    self.relabel(known, appliance)
                return int(known)
            key = name_key(appliance)
            example = self._db.insert(
                "INSERT INTO examples VALUES (NULL, ?, ?, ?, ?, ?)", digest, appliance, key, taught, packed
            )
            self._db.execute(
                "DELETE FROM examples WHERE id IN (SELECT id FROM examples "
                "WHERE appliance_key = ? AND NOT taught ORDER BY id DESC LIMIT -1 OFFSET ?)",
                key,
                KEPT_PER_APPLIANCE,
            )
            self.changed()
            return example

    def relabel(self, example: int, appliance: str, *, taught: bool = True) -> None:
        """Correct a label. An example that the fleet has counted already is not sent again."""
        with self._db.transaction():
            self._db.execute(
                "UPDATE examples SET appliance = ?, appliance_key = ?, taught = ? WHERE id = ?",
                appliance,
                name_key(appliance),
                taught,
                example,
            )
            self._db.execute("DELETE FROM overruled WHERE ?1 IN (example, correction)", example)
            self.changed()

    def overrule(self, examples: Sequence[int], correction: int) -> None:
        """Set examples aside for as long as the example that contradicts them stands."""
        with self._db.transaction():
            self._db.execute_many("REPLACE INTO overruled VALUES (?, ?)", [(each, correction) for each in examples])
            self.changed()

    def set_aside(self) -> dict[int, str]:
        """Return the appliance of each example that a correction has overruled, by id."""
        return dict(self._db.execute(f"SELECT id, appliance FROM examples WHERE NOT {_COUNTING} ORDER BY id"))

    def rename(self, old: str, new: str) -> int:
        """Give all of an appliance's examples another name or, if `new` is empty, drop them. Return how many."""
        key = name_key(old)
        with self._db.transaction():
            count = self._db.one("SELECT count(*) FROM examples WHERE appliance_key = ?", key)
            if new:
                sql = "UPDATE examples SET appliance = ?1, appliance_key = ?2 WHERE appliance_key IN (?2, ?3)"
                self._db.execute(sql, new, name_key(new), key)
                merged = "(SELECT id FROM examples WHERE appliance_key = ?1)"
                sql = f"DELETE FROM overruled WHERE example IN {merged} AND correction IN {merged}"
                self._db.execute(sql, name_key(new))
            else:
                self._db.execute("DELETE FROM examples WHERE appliance_key = ?", key)
            self.changed()
        return int(count)

    def remove(self, example: int) -> None:
        """Forget an example."""
        with self._db.transaction():
            self._db.execute("DELETE FROM examples WHERE id = ?", example)
            self.changed()

    def labels(self) -> dict[int, str]:
        """Return each example's appliance by id, oldest first. Those that are overruled are left out."""
        return dict(self._db.execute(f"SELECT id, appliance FROM examples WHERE {_COUNTING} ORDER BY id"))

    def counts(self) -> dict[str, int]:
        """Return the number of examples of each appliance, under the name as it was first spelt."""
        sql = f"SELECT appliance, min(id), count(*) FROM examples WHERE {_COUNTING} GROUP BY appliance_key ORDER BY 2"
        return {name: count for name, _, count in self._db.execute(sql)}

    def spelling(self, appliance: str) -> str:
        """Return a name as its first example spells it."""
        sql = "SELECT appliance FROM examples WHERE appliance_key = ? ORDER BY id LIMIT 1"
        return str(self._db.one(sql, name_key(appliance)) or appliance)

    def observation(self, example: int) -> Observation | None:
        """Return an example's observation, if it is still kept."""
        packed = self._db.one("SELECT observation FROM examples WHERE id = ?", example)
        return None if packed is None else Observation.unpack(packed)

    def embed(self, examples: Sequence[int], key: str, feature_map: FeatureMap) -> tuple[Array, Array]:
        """Return the ids that the map accepts and their features, computing only those not yet kept."""
        kept = dict(self._db.execute("SELECT example, features FROM embeddings WHERE map = ?", key))
        missing = [example for example in examples if example not in kept]
        for start in range(0, len(missing), _BATCH):
            fresh = self._compute(missing[start : start + _BATCH], feature_map)
            self._db.execute_many(
                "REPLACE INTO embeddings SELECT id, ?, ? FROM examples WHERE id = ?",
                [(key, features, example) for example, features in fresh.items()],
            )
            kept |= fresh
        ids = [example for example in examples if kept[example] is not None]
        x = np.frombuffer(bytearray().join(kept[example] for example in ids), "<f4")
        return np.array(ids, np.int64), x.reshape(len(ids), *feature_map.shape)

    def forget_embeddings(self, key: str) -> None:
        """Drop what was computed under a feature map. The examples stay."""
        self._db.execute("DELETE FROM embeddings WHERE map = ?", key)

    def _compute(self, examples: Sequence[int], feature_map: FeatureMap) -> dict[int, bytes | None]:
        observations = {example: self.observation(example) for example in examples}
        usable = {example: seen for example, seen in observations.items() if seen and feature_map.accepts(seen)}
        rows = feature_map(list(usable.values())).astype("<f4") if usable else np.empty(0)
        return dict.fromkeys(examples) | {example: row.tobytes() for example, row in zip(usable, rows, strict=True)}

    def changed(self) -> None:
        """Note that the examples are no longer as they were."""
        self._db.set("examples_revision", self.revision + 1)
