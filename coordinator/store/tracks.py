"""Where each method's training stands."""

import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import msgpack

from edge_sdk.core.arrays import Arrays, pack_arrays, unpack_arrays
from edge_sdk.core.model import BlobRef
from edge_sdk.core.profile import FeatureSpec, Profile
from edge_sdk.core.settings import from_mapping
from edge_sdk.io.store.database import Database

_SCHEMA = "CREATE TABLE IF NOT EXISTS tracks (method TEXT PRIMARY KEY, track BLOB NOT NULL, state BLOB NOT NULL)"
CENSUS = -1
"""The step before a campaign's first, in which meters declare the appliances that they hold."""


@dataclass(frozen=True)
class Trial:
    """A round's models, unpublished until the meters have scored them."""

    number: int
    baselines: dict[str, BlobRef]
    """For each group whose model changed, the one before."""
    state: BlobRef
    """The method's state before the round."""
    meters: dict[str, tuple[bytes, ...]]
    """By group: those who trained it."""
    lane: int = 0
    """The one that ran the round."""


@dataclass(frozen=True)
class Campaign:
    """The fields of a `Track` that each of its lanes has for itself."""

    step: int | None = None
    counted: dict[str, tuple[bytes, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class GroupEntry:
    """A group's feature map, fixed for the epoch."""

    profile: Profile
    features: FeatureSpec
    shape: tuple[int, ...]
    encoder: BlobRef | None = None


@dataclass(frozen=True)
class Track:
    """All of a method's progress but its arrays."""

    method: str
    epoch: str = field(default_factory=lambda: os.urandom(6).hex())
    edition: int = 0
    """Rises when the operator changes the track, which voids a round under way."""
    settings: dict[str, Any] = field(default_factory=dict)
    groups: dict[str, GroupEntry] = field(default_factory=dict)
    public: BlobRef | None = None
    working: tuple[BlobRef, ...] = ()
    """The models and files that the next round trains on."""
    rounds: int = 0
    step: int | None = None
    """Rounds since meters brought new examples; None while the method rests."""
    counted: dict[str, tuple[bytes, ...]] = field(default_factory=dict)
    """The survivors of each sum of the last round."""
    cost: float = 0.0
    """What the present or last campaign costs each home's privacy budget; 0 if its sums are exact."""
    homes: int = 0
    """How many that campaign began with, if it had noise."""
    pause_until_s: float = 0.0
    """In Unix time. Until then, another noisy campaign needs twice as many homes."""
    clear: tuple[str, ...] = ()
    """The groups that have had a round with more signal than noise."""
    supply: int = 0
    """The nominal mains voltage of most meters in the first campaign that knew theirs."""
    void: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """By group: rounds whose sums were thrown away, so that meters may send what they held again."""
    trial: Trial | None = None
    campaigns: dict[str, Campaign] = field(default_factory=dict)
    """By number: the lanes after the first, in which further cohorts run at the same time."""
    lane_rounds: dict[str, int] = field(default_factory=dict)
    """The last round of each of those lanes."""

    def swapped(self, lane: int) -> "Track":
        """Return the track with a lane's campaign and the first lane's in each other's places."""
        if not lane:
            return self
        other, own = self.campaigns.get(str(lane), Campaign()), Campaign(self.step, self.counted)
        return replace(self, **vars(other), campaigns=self.campaigns | {str(lane): own})


class Tracks:
    """A track and its state change together."""

    def __init__(self, database: Database) -> None:
        self._db = database
        database.create(_SCHEMA)

    def get(self, method: str) -> Track | None:
        """Return a method's track, if it has begun."""
        packed = self._db.one("SELECT track FROM tracks WHERE method = ?", method)
        return None if packed is None else from_mapping(Track, msgpack.unpackb(packed), strict=False)

    def all(self) -> list[Track]:
        """Return every track."""
        methods = self._db.execute("SELECT method FROM tracks ORDER BY method")
        return [track for (method,) in methods if (track := self.get(method))]

    def state(self, method: str) -> Arrays:
        """Return a method's arrays."""
        packed = self._db.one("SELECT state FROM tracks WHERE method = ?", method)
        return {} if packed is None else unpack_arrays(packed)

    def save(self, track: Track, state: Arrays | None = None) -> None:
        """Keep a track and, if given, its new state."""
        packed = msgpack.packb(asdict(track))
        if state is None:
            self._db.execute("UPDATE tracks SET track = ? WHERE method = ?", packed, track.method)
        else:
            self._db.execute("REPLACE INTO tracks VALUES (?, ?, ?)", track.method, packed, pack_arrays(state))

    def blobs_in_use(self) -> Iterator[BlobRef]:
        """Yield every blob that a track names."""
        for track in self.all():
            yield from filter(None, (track.public, *track.working, *(g.encoder for g in track.groups.values())))
            yield from (track.trial.state, *track.trial.baselines.values()) if track.trial else ()
