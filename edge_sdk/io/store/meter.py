"""A meter's state folder: `meter.db`, opened with all its tables.

Everything above is given a `MeterStore`. It is also the way by which a command and a running meter talk to each other.
"""

from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from edge_sdk.core.arrays import Arrays, pack_arrays, unpack_arrays
from edge_sdk.core.model import BlobRef, ModelHeader
from edge_sdk.io.store.blobs import Blobs
from edge_sdk.io.store.database import Database
from edge_sdk.io.store.examples import ExampleStore
from edge_sdk.io.store.migrations import from_format_1, from_format_2
from edge_sdk.io.store.tables import SCHEMA

METER_FORMAT = 3
METER_FILE = "meter.db"
_PAGE_BYTES = 512  # Each save changes a few bytes in a dozen tables, and an SD card wears by what is written.
_CACHE_KB = 256


class MeterStore:
    """All that a meter keeps: examples, runs, energy, models and its place in a fleet.

    Several threads and processes may open one folder at once. A folder from an earlier release is upgraded.
    A `with` block closes the store.

    Args:
        folder: The state folder, which is made if need be. With None the store lives in memory.

    Raises:
        Refusal: The file is damaged, out of space, or from a later release.
    """

    def __init__(self, folder: str | Path | None = None) -> None:
        self.folder = None if folder is None else Path(folder).expanduser()
        self.db = Database(
            self.folder and self.folder / METER_FILE,
            METER_FORMAT,
            {1: from_format_1, 2: from_format_2},
            _PAGE_BYTES,
        )
        # The system caches the file too. Changes still wait in memory, up to 4,000 pages, so none is written twice.
        self.db.execute(f"PRAGMA cache_size = -{_CACHE_KB}")
        self.db.execute("PRAGMA cache_spill = 4000")  # SQLite takes a multiple of 256 for "never".
        self.db.create(SCHEMA)
        self.examples = ExampleStore(self.db)
        self.blobs = Blobs(self.db)
        self.on_close = ExitStack()
        """What must be finished while the store is still open."""

    def __enter__(self) -> "MeterStore":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def installed(self, slot: str) -> tuple[int, BlobRef] | None:
        """Return the version and blob of the model in a slot: `model` or `student`."""
        entry = self.db.get(f"installed/{slot}")
        return None if entry is None else (entry["version"], BlobRef(**entry["ref"]))

    def install(self, slot: str, version: int, ref: BlobRef) -> None:
        """Make a model that has been fetched and tried the one in use."""
        self.db.set(f"installed/{slot}", {"version": version, "ref": asdict(ref)})

    def personal(self, header: ModelHeader) -> Arrays:
        """Return what the model's method keeps on this meter."""
        packed = self.db.get(_personal_name(header))
        return {} if packed is None else unpack_arrays(packed)

    def keep_personal(self, header: ModelHeader, arrays: Arrays) -> None:
        """Replace what the model's method keeps on this meter."""
        self.db.set(_personal_name(header), pack_arrays(arrays) if arrays else None)

    def close(self) -> None:
        """Save what a `Meter` has been fed, and close the store."""
        try:
            self.on_close.close()
        finally:
            self.db.close()


def _personal_name(header: ModelHeader) -> str:
    return f"personal/{header.method}/{header.group}/{header.epoch}"
