"""When a live meter saves. Each save wears the SD card, so it saves seldom, and sooner when someone is looking."""

import time

from edge_sdk.io.store.database import Database, in_use
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.nilm.records.latest import LatestReading

SAVE_EVERY_S = 54.0
"""With the reading in progress, a power cut loses at most a minute."""
_FRESH_S = 10.0
_ANSWER_S = 6.0  # A meter looks at each reading, and a quiet device's come five seconds apart.
_WANTED = "save_wanted"


def is_due(database: Database, unsaved_s: float, running_s: float) -> bool:
    """Whether to save now. In its first minutes a meter saves more often, so that its figures start to move."""
    if database.get(_WANTED):
        database.set(_WANTED, None)
        return True
    return unsaved_s >= min(max(running_s / 8, 2.0), SAVE_EVERY_S)


def catch_up(store: MeterStore) -> None:
    """If a meter is metering in another process, and has not just saved, ask it to and wait until it has."""
    saved_s, path = LatestReading.saved(store).at_s, store.db.path
    if _FRESH_S < time.time() - saved_s < SAVE_EVERY_S + _FRESH_S and path is not None and in_use(path.parent):
        store.db.set(_WANTED, True)
        deadline_s = time.monotonic() + _ANSWER_S
        while LatestReading.saved(store).at_s == saved_s and time.monotonic() < deadline_s:
            time.sleep(0.05)
