"""How the commands know of a meter that runs as a library, in somebody's own program."""

from collections.abc import Iterator
from contextlib import contextmanager

from edge_sdk.io.store.database import in_use, other_holder, sole_use
from edge_sdk.io.store.meter import MeterStore

LIBRARY = "a Python program"
"""Stands for the source of such a meter."""


@contextmanager
def running(store: MeterStore, *, power_only: bool) -> Iterator[None]:
    """Hold the state folder as `edge-sdk run` does, unless this process holds it already.

    Raises:
        StoreError: Another process is metering into the folder.
    """
    if store.folder is None or (in_use(store.folder) and not other_holder(store.folder)):
        yield
        return
    with sole_use(store.folder):
        store.db.set("service", {"source": LIBRARY, "power_only": power_only})
        store.db.set("capture", None)
        yield
