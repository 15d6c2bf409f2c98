"""The model registry: numbered versions, each with a model for every group of meters.

A `track` names whose version it is: a method's, or the student's. The newest published version of each is in use. The
models themselves are blobs, which `FleetStore.tidy` frees once no kept version names them.
"""

import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace

import msgpack

from edge_sdk.core.model import BlobRef, Model
from edge_sdk.core.settings import from_mapping
from edge_sdk.io.store.blobs import Blobs
from edge_sdk.io.store.database import Database

SHIPPED_SCORES = "shipped_scores"
"""The fact that holds, by track, the shipped model's validation score when that track last published."""
STUDENT = "student"
KEPT_VERSIONS = 30
"""Of each track, beside the one in use; and as many that were held back, so that those never push out a rollback."""

_SCHEMA = """
CREATE TABLE IF NOT EXISTS versions (
    number INTEGER PRIMARY KEY AUTOINCREMENT, track TEXT NOT NULL, published INTEGER NOT NULL, entry BLOB NOT NULL)
"""


@dataclass(frozen=True)
class Version:
    """A model for each group of a track."""

    track: str
    models: dict[str, BlobRef]
    files: tuple[BlobRef, ...] = ()
    """All that the models' headers name."""
    note: str = ""
    score: float | None = None
    """Accuracy on the validation set, as the mean over the groups."""
    published: bool = True
    """False for one that validation held back."""
    state: BlobRef | None = None
    """The method's state then, where a rollback should restore it."""
    epoch: str = ""
    restores: int = 0
    """Of a rollback: the version that first had these models."""
    at_s: float = field(default_factory=time.time)
    number: int = 0
    home_score: float | None = None
    """The mean of the meters' own scores, on examples that they kept out of training."""
    homes: int = 0
    """How many meters gave one."""


class Registry:
    """Numbers only rise, so a rollback is a new version with an old one's models."""

    def __init__(self, database: Database, blobs: Blobs) -> None:
        self._db, self._blobs = database, blobs
        database.create(_SCHEMA)

    def add(self, version: Version) -> Version:
        """Record a version, whose blobs are in the store, and return it with its number."""
        entry = msgpack.packb(asdict(version))
        with self._db.transaction():
            kind = (version.track, version.published)
            number = self._db.insert("INSERT INTO versions VALUES (NULL, ?, ?, ?)", *kind, entry)
            oldest = "SELECT number FROM versions WHERE track = ? AND published = ? ORDER BY number DESC LIMIT -1"
            self._db.execute(f"DELETE FROM versions WHERE number IN ({oldest} OFFSET {KEPT_VERSIONS + 1})", *kind)
        return replace(version, number=number)

    @property
    def latest(self) -> int:
        """The highest number so far."""
        return int(self._db.one("SELECT max(number) FROM versions") or 0)

    def current(self, track: str) -> Version | None:
        """Return the version that a track's meters use."""
        return next(self._select("WHERE track = ? AND published ORDER BY number DESC LIMIT 1", track), None)

    def in_use(self) -> list[Version]:
        """Return the current version of every track."""
        return list(self._select("WHERE number IN (SELECT max(number) FROM versions WHERE published GROUP BY track)"))

    def history(self) -> list[Version]:
        """Return all versions that are kept, newest first."""
        return list(self._select("ORDER BY number DESC"))

    def model(self, version: Version, group: str) -> Model:
        """Return one group's model."""
        return Model.unpack(self._blobs.get(version.models[group]))

    def blobs_in_use(self) -> Iterator[BlobRef]:
        """Yield every blob that a kept version names."""
        for version in self.history():
            yield from (*version.models.values(), *version.files)
            if version.state:
                yield version.state

    def _select(self, clause: str, *parameters: object) -> Iterator[Version]:
        for number, entry in self._db.execute(f"SELECT number, entry FROM versions {clause}", *parameters):
            yield from_mapping(Version, msgpack.unpackb(entry) | {"number": number}, strict=False)
