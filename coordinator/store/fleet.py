"""A coordinator's state folder: the fleet's keys and settings, and the way to every other part of its store.

`serve`, its page and each command open a `FleetStore` of their own, and speak to each other only through it. Opening an
existing fleet must write nothing, since a standby's folder refuses writes.
"""

import hmac
import os
import shlex
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import msgpack

from coordinator.store.migrations import USUAL_PROFILE, from_format_1
from coordinator.store.name_requests import NameRequests
from coordinator.store.progress import ProgressTable
from coordinator.store.registry import Registry
from coordinator.store.replication import Replication
from coordinator.store.roster import Roster
from coordinator.store.rounds import RoundLog
from edge_sdk.core.model import BlobRef
from edge_sdk.core.names import clean_name, spellings
from edge_sdk.core.profile import Profile
from edge_sdk.core.settings import from_mapping
from edge_sdk.io.store.blobs import Blobs
from edge_sdk.io.store.database import Database
from edge_sdk.protocol.enrolment import Voucher
from edge_sdk.protocol.frames import Identity
from edge_sdk.protocol.graph import ID_BYTES
from firmware_bridge.core.errors import SettingError, StoreError

if TYPE_CHECKING:
    from coordinator.config.settings import FleetSettings

FLEET_FORMAT = 2
FLEET_FILE = "fleet.db"
MAX_VOCABULARY = 256
"""Names travel in one frame with the rest of a group's status."""


class FleetStore:
    """The fleet's keys, meters, models and rounds. With no folder it lives in memory.

    Args:
        folder: The state folder. A new one gets a new fleet, with new keys.

    Raises:
        StoreError: The file is damaged, out of space, or from a later release.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        self.called_models: dict[tuple[str, int], list[BlobRef]] = {}
        """By method and job: the models of a running round, which another job may replace meanwhile."""
        self.db = Database(None if folder is None else folder / FLEET_FILE, FLEET_FORMAT, {1: from_format_1})
        self.db.execute("PRAGMA recursive_triggers = ON")  # So that a standby hears of the row that REPLACE deletes.
        self.replication = Replication(self.db)
        with self.db.transaction():
            if self.db.get("identity") is None:  # Every key of the fleet but that for TLS follows from this seed.
                self.db.set("identity", {"fleet": os.urandom(ID_BYTES), "seed": os.urandom(32)})
            kept = self.db.get("identity")
            self.fleet: bytes = kept["fleet"]
            self.identity = Identity(kept["seed"])
            self.blobs = Blobs(self.db)
            self.roster = Roster(self.db, kept["seed"])
            self.registry = Registry(self.db, self.blobs)
            self.rounds = RoundLog(self.db)
            self.progress = ProgressTable(self.db)
            self.name_requests = NameRequests(self.db)

    @property
    def settings(self) -> "FleetSettings":
        """Those that `serve` last ran with, for the other commands."""
        from coordinator.config.settings import FleetSettings  # It loads every method, which `status` does without.

        return from_mapping(FleetSettings, self.db.get("settings", {}), strict=False)

    @property
    def usual_profile(self) -> Profile:
        """That which a waveform meter is served as, if it has chosen no signature or encoder."""
        return from_mapping(Profile, self.db.get(USUAL_PROFILE, {}))

    @usual_profile.setter
    def usual_profile(self, profile: Profile) -> None:
        self.db.set(USUAL_PROFILE, asdict(profile))

    def settings_unlike(self, settings: "FleetSettings") -> list[str]:
        """Return the names of the top-level settings in which these differ from those that `serve` last ran with."""
        given = msgpack.unpackb(msgpack.packb(asdict(settings)))
        return [name for name, value in self.db.get("settings", {}).items() if given.get(name) != value]

    def derive_key(self, purpose: str) -> bytes:
        """Return 32 secret bytes that every coordinator of this fleet can work out, and nobody else."""
        return hmac.digest(self.db.get("identity")["seed"], purpose.encode(), "sha256")

    def adopt(self, settings: "FleetSettings") -> None:
        """Make these the fleet's settings."""
        with self.db.transaction():
            self.add_names(settings.vocabulary)
            self.db.set("settings", asdict(settings))

    @property
    def vocabulary(self) -> tuple[str, ...]:
        """The appliances that the fleet learns. Names are only ever added."""
        return tuple(self.db.get("vocabulary", ()))

    def add_names(self, names: Iterable[str]) -> None:
        """Add to the vocabulary those names that it lacks under any spelling.

        Args:
            names: Appliances, as people write them.

        Raises:
            SettingError: A name is not valid, or the vocabulary would pass 256 names.
        """
        with self.db.transaction():
            grown = tuple(spellings([*self.vocabulary, *map(clean_name, names)]).values())
            if len(grown) > MAX_VOCABULARY:
                raise SettingError(f"a vocabulary has {MAX_VOCABULARY} names at most, not {len(grown)}")
            self.db.set("vocabulary", grown)

    def certificate(self, meter: bytes) -> bytes:
        """Return a certificate for an enrolled meter, with the coordinator's own key as the enrolment key."""
        member = self.roster.get(meter)
        assert member is not None
        return Voucher.issue(self.identity.signing, self.fleet, meter).certify(self.fleet, meter, member.keys[32:])

    def command(self, name: str) -> str:
        """Return a `fedcoord` command that acts on this fleet from any folder, to be shown as advice."""
        state = f" --state {shlex.quote(str(self.folder.resolve()))}" if self.folder else ""
        return f"fedcoord {name}{state}"

    def tidy(self) -> None:
        """Forget the blobs that nothing names any more."""
        with self.db.transaction():
            called = (model for models in self.called_models.values() for model in models)
            self.blobs.keep_only([*self.registry.blobs_in_use(), *self.progress.blobs_in_use(), *called])

    def close(self) -> None:
        """Close the store. In a fleet that has a standby, first wait until what was written is safe there.

        Raises:
            StoreError: It has not reached the standby's log.
        """
        with closing(self.db):
            if self.folder:
                self.replication.confirm(self.folder)


@contextmanager
def open_fleet(folder: Path) -> Iterator[FleetStore]:
    """Open a state folder that exists: a mistyped one must not look like an empty fleet.

    Args:
        folder: The state folder. A running coordinator may be using it.

    Yields:
        The store, which is closed when the `with` block ends.

    Raises:
        StoreError: There is no fleet in the folder, or its file cannot be read.
    """
    if not (folder / FLEET_FILE).exists():
        raise StoreError(f"there is no fleet in {folder}; start `fedcoord serve`, or give its folder as --state")
    with closing(FleetStore(folder)) as store:
        yield store
