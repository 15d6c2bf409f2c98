"""Where each method's training stands: its groups, its jobs, and its arrays.

`coordinator.rounds.global_model` keeps this up to date, in the same transaction as the round that changes it. The
fields of these classes are stored by name, in the table `tracks`.
"""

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


@dataclass(frozen=True)
class GroupEntry:
    """A group's feature map, fixed for the epoch."""

    profile: Profile
    features: FeatureSpec
    shape: tuple[int, ...]
    encoder: BlobRef | None = None


@dataclass(frozen=True)
class JobRecord:
    """What a training job goes on from after a restart."""

    state: str = "idle"
    """The value of a `coordinator.rounds.states.JobState`."""
    step: int = 0
    """Its rounds so far, not counting a census or scores."""
    counted: dict[str, tuple[bytes, ...]] = field(default_factory=dict)
    """The survivors of each sum of the last of those."""
    round: int = 0
    """The number of the last round that it called."""
    offered: dict[bytes, bytes] = field(default_factory=dict)
    """Until its first round is done: the revision of each meter's examples when it began."""


@dataclass(frozen=True)
class Candidate:
    """A round's models, unpublished until the meters have scored them."""

    number: int
    baselines: dict[str, BlobRef]
    """For each group whose model changed, the one before."""
    state: BlobRef
    """The method's state before the round."""
    meters: dict[str, tuple[bytes, ...]]
    """By group: those who trained it."""
    job: int = 0
    """The one that ran the round."""


@dataclass(frozen=True)
class Progress:
    """All that is kept of a method but its arrays."""

    method: str
    epoch: str = field(default_factory=lambda: os.urandom(6).hex())
    """Changes when the method starts afresh."""
    edition: int = 0
    """Rises when the operator changes the model."""
    settings: dict[str, Any] = field(default_factory=dict)
    groups: dict[str, GroupEntry] = field(default_factory=dict)
    public: BlobRef | None = None
    working: tuple[BlobRef, ...] = ()
    """The models and files that the next round trains on."""
    rounds: int = 0
    jobs: dict[str, JobRecord] = field(default_factory=dict)
    """By number."""
    candidate: Candidate | None = None
    cost: float = 0.0
    """What the present or last job costs each home's privacy budget; 0 if its sums are exact."""
    homes: int = 0
    """How many the last noisy job began with."""
    pause_until_s: float = 0.0
    """In Unix time. Until then, another noisy job needs twice as many homes."""
    clear: tuple[str, ...] = ()
    """The groups that have had a round with more signal than noise."""
    supply: int = 0
    """The nominal mains voltage of most meters in the first job that knew theirs."""
    rejected: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """By group: rounds whose sums were thrown away, so that meters may send what they held again."""

    def edited(self) -> "Progress":
        """Return it as the operator leaves it on changing the model: with every job ended."""
        jobs = {number: JobRecord(round=job.round) for number, job in self.jobs.items()}
        return replace(self, edition=self.edition + 1, jobs=jobs, candidate=None)


class ProgressTable:
    """A method's progress and its state change together."""

    def __init__(self, database: Database) -> None:
        self._db = database
        database.create(_SCHEMA)

    def get(self, method: str) -> Progress | None:
        """Return a method's progress, if it has begun."""
        fields = self._fields(method)
        return None if fields is None else from_mapping(Progress, fields, strict=False)

    def edition(self, method: str) -> int | None:
        """Return only the `edition` of that, which is asked for several times a second."""
        fields = self._fields(method)
        return None if fields is None else int(fields["edition"])

    def all(self) -> list[Progress]:
        """Return that of every method."""
        methods = self._db.column("SELECT method FROM tracks ORDER BY method")
        return [progress for method in methods if (progress := self.get(method))]

    def state(self, method: str) -> Arrays:
        """Return a method's arrays."""
        packed = self._db.one("SELECT state FROM tracks WHERE method = ?", method)
        return {} if packed is None else unpack_arrays(packed)

    def save(self, progress: Progress, state: Arrays | None = None) -> None:
        """Keep a method's progress and, if given, its new state."""
        packed = msgpack.packb(asdict(progress))
        if state is None:
            self._db.execute("UPDATE tracks SET track = ? WHERE method = ?", packed, progress.method)
        else:
            self._db.execute("REPLACE INTO tracks VALUES (?, ?, ?)", progress.method, packed, pack_arrays(state))

    def blobs_in_use(self) -> Iterator[BlobRef]:
        """Yield every blob that a method's progress names."""
        for progress in self.all():
            encoders = (group.encoder for group in progress.groups.values())
            yield from filter(None, (progress.public, *progress.working, *encoders))
            if progress.candidate:
                yield from (progress.candidate.state, *progress.candidate.baselines.values())

    def _fields(self, method: str) -> dict[str, Any] | None:
        packed = self._db.one("SELECT track FROM tracks WHERE method = ?", method)
        return None if packed is None else dict(msgpack.unpackb(packed))


def jobs_from_format_1(db: Database) -> None:
    """Give each method's jobs their states. Format 1 had only a step for each: None at rest, and -1 for the census."""
    for method, packed, packed_state in db.execute("SELECT method, track, state FROM tracks"):
        old = msgpack.unpackb(packed)
        candidate = old.pop("trial", None)
        if candidate:
            candidate["job"] = candidate.pop("lane", 0)
        steps = old.pop("campaigns", {}) | {"0": {"step": old.pop("step", None), "counted": old.pop("counted", {})}}
        rounds, jobs = old.pop("lane_rounds", {}), {}
        for number in steps.keys() | rounds.keys():
            job, step = JobRecord(round=rounds.get(number, 0)), steps.get(number, {}).get("step")
            if step is not None and step >= 0:
                state = "scoring" if candidate and candidate["job"] == int(number) else "training"
                job = replace(job, state=state, step=step, counted=steps[number]["counted"])
            jobs[number] = asdict(job)
        new = {"edition": 0} | old | {"jobs": jobs, "candidate": candidate, "rejected": old.get("void", {})}
        arrays = {_job_name(name): array for name, array in unpack_arrays(packed_state).items()}
        db.execute("REPLACE INTO tracks VALUES (?, ?, ?)", method, msgpack.packb(new), pack_arrays(arrays))


def _job_name(name: str) -> str:
    return f"job {name.removeprefix('lane ')}" if name.startswith("lane ") else name
