"""Each appliance's watts in each minute, as a function of the minutes and the labels.

Time is cut into *blocks* of twelve hours, in UTC. The separator reads a block with six hours on either side, or the day
up to the newest reading if there is no more yet. Its answer is stored, and handed to the ledger. A block is read again
whenever its minutes or the labels have changed. So an undone label leaves no trace, and a day's figures do not depend
on how long the history is.

The table `blocks` says of each whether its minutes have `changed`, under which `revision` of the labels it was read,
and which types were `absent` from it. Those need not be looked for again, which saves most of the network's work.
"""

import logging
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.core.names import spellings
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.io.store.series import BLOCK, BY_RELEASE, BY_RUNS, BY_SEPARATOR, watts_pages
from edge_sdk.methods.separator.network import DAY, shipped_network
from edge_sdk.methods.separator.separation import separate
from edge_sdk.methods.separator.summary import MEAN
from edge_sdk.methods.separator.types import TYPES
from edge_sdk.nilm.records.minutes import Minutes, always_on_w, separable
from edge_sdk.nilm.records.runs import Runs
from edge_sdk.nilm.watts.appliances import Appliances
from edge_sdk.nilm.watts.steps import Steps
from firmware_bridge.core.errors import Refusal
from firmware_bridge.core.names import name_key

AT_ONCE = 62
"""The newest blocks, a month, are booked as a label is given. Older ones follow in the background."""
_MARGIN = (DAY - BLOCK) // 2
_BATCH = 4  # Blocks to a transaction, during which a running meter cannot save.
_LOOK_EVERY_S = 5.0
_KEPT = "release_kept"

_log = logging.getLogger(__name__)


class Estimates:
    """Any process may bring them up to date. A label that another gives counts from the next call on."""

    def __init__(self, store: MeterStore, runs: Runs) -> None:
        self._store, self._db, self.runs = store, store.db, runs
        self.minutes, self.steps = Minutes(store.db), Steps(store.db, runs)
        self._watts, self._accounts = watts_pages(store.db), runs.accounts
        self._appliances: Appliances | None = None

    @property
    def keeps_migrated(self) -> bool:
        """Whether the hours that an earlier release booked still stand, as they do until a label changes."""
        return bool(self._db.get(_KEPT))

    def appliances(self) -> Appliances:
        """Return what the labels now say."""
        with self._db.transaction():
            self._appliances = Appliances(self._store, self._appliances)
            return self._appliances

    def watts(self, start: int, stop: int) -> dict[str, Array]:
        """Return the mean watts that the separator gave each appliance in the minutes from `start` up to `stop`."""
        names = spellings(self._accounts.appliances())
        return {names[key]: watts for key, watts in self._watts.read(start, stop).items() if key in names}

    def with_runs(self, start: int, stop: int) -> tuple[Array, dict[str, Array]]:
        """Return the minutes from `start` up to `stop`, and each appliance's watts in them, from runs too."""
        minutes, watts = self.minutes.read(start, stop), self.watts(start, stop)
        by_runs = (minutes["booked_by"] == BY_RUNS) | (minutes["booked_by"] == BY_RELEASE) & self.keeps_migrated
        if by_runs.any():
            for name, runs_w in self.runs.watts(start, stop).items():
                watts[name] = watts.get(name, 0) + runs_w * by_runs
        return minutes, watts

    def relabelled(self) -> None:
        """Book the newest blocks again. From now on, the hours of an earlier release follow the labels too."""
        with self._db.transaction():
            if self.keeps_migrated:
                self._db.set(_KEPT, None)
                self._db.execute("UPDATE blocks SET revision = ''")
            self.catch_up_newest()

    def start_over(self) -> None:
        """Put every block out of date, and book the newest."""
        self._db.execute("UPDATE blocks SET revision = ''")
        self.catch_up_newest()

    def catch_up_newest(self) -> None:
        """Book those of the newest blocks that are out of date."""
        newest = self._db.execute("SELECT block FROM blocks ORDER BY block DESC LIMIT ?", AT_ONCE)
        self.catch_up(newest[-1][0] if newest else 0)

    def rename(self, old: str, new: str) -> None:
        """Follow the ledger, which has put an appliance's energy under another name or none."""
        if name_key(old) != name_key(new):
            self._watts.merge(name_key(old), name_key(new) or None)

    def catch_up(
        self,
        since: float = -np.inf,
        *,
        changed: bool = True,
        relabelled: bool = True,
        stop: threading.Event | None = None,
        appliances: Appliances | None = None,
    ) -> None:
        """Book the blocks that are out of date, newest first.

        Args:
            since: The first block to look at.
            changed: Whether to take those whose minutes have changed.
            relabelled: Whether to take those for which only the labels have.
            stop: Ends it early once it is set.
            appliances: Those to look for, if not this household's.
        """
        sql = (
            "SELECT block, changed, absent FROM blocks WHERE block >= ? "
            "AND CASE WHEN changed THEN ? ELSE ? AND revision != ? END ORDER BY block DESC LIMIT ?"
        )
        # The pause lets a running meter save between two batches.
        while self._db.one("SELECT 1 FROM blocks LIMIT 1") and not (stop and stop.wait(0.05)):
            with self._db.transaction():
                known = appliances or self.appliances()
                if self._db.get("blocks_vectors") != known.vectors_digest:  # New vectors may find other types.
                    self._db.execute("UPDATE blocks SET absent = 0")
                    self._db.set("blocks_vectors", known.vectors_digest)
                due = self._db.execute(sql, since, changed, relabelled, known.revision, _BATCH)
                for block, is_new, absent in due:
                    self._book(block, known, absent, publish=is_new)
            if len(due) < _BATCH:
                return

    @contextmanager
    def in_background(self) -> Iterator[None]:
        """While the `with` block lasts, a thread books the history that labels have put out of date."""
        stop = threading.Event()

        def work() -> None:
            while not stop.wait(_LOOK_EVERY_S):
                try:
                    if self._db.one("SELECT count(DISTINCT revision) > 1 FROM blocks WHERE NOT changed"):
                        self.catch_up(changed=False, stop=stop)
                except Refusal as refusal:
                    _log.warning("older days keep their figures for now: %s", refusal)

        thread = threading.Thread(target=work, name="booking", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def separate(self, summaries: Array, appliances: Appliances, absent: int = 0) -> tuple[dict[str, Array], int]:
        """Return each appliance's watts in a day. `absent` has a bit for each type that the day is known to lack."""
        if np.isnan(summaries[:, MEAN]).all():
            return {}, absent
        guesses = appliances.guesses(kind for bit, kind in enumerate(TYPES) if absent >> bit & 1)
        found = separate(shipped_network(), summaries, appliances.taught(), guesses)
        watts: defaultdict[str, Array] = defaultdict(lambda: np.zeros(DAY, np.float32), found.taught_w)
        for kind, guessed_w in found.guessed_w.items():
            if name := appliances.guessed[kind]:
                watts[name] = watts[name] + guessed_w
        return dict(watts), absent | sum(1 << TYPES.index(kind) for kind in found.absent & appliances.unlabelled)

    def keep(self, first: int, day: Array, watts: Mapping[str, Array], start: int, stop: int, *, publish: bool) -> None:
        """Store a day's answer for the minutes from `start` up to `stop`, which are whole quarter hours.

        Args:
            first: The day's first minute.
            day: Its minutes.
            watts: What `separate` found in it.
            start: The first minute to store.
            stop: The one after the last. Those that lie outside the day have no readings.
            publish: Whether Home Assistant's counters are to make up the change.
        """
        rows = self.minutes.read(start, stop)
        reopened = (rows["booked_by"] == BY_RELEASE) & (not self.keeps_migrated)
        own = (rows["booked_by"] == BY_SEPARATOR) & (rows["seconds"] > 0) | reopened
        rows["seconds"] *= own
        at = (np.arange(start, stop) - first).clip(0, DAY - 1)
        own_w = {name: values[at] * own for name, values in watts.items()}
        self._accounts.book_minutes(start, rows, own_w, always_on_w(day), publish=publish)
        gone = dict.fromkeys(self._watts.read(start, stop), np.zeros(stop - start))
        self._watts.write(start, gone | {name_key(name): values for name, values in own_w.items()})

    def _book(self, block: int, appliances: Appliances, absent: int, *, publish: bool) -> None:
        start, stop = block * BLOCK, (block + 1) * BLOCK
        # The separator reads the day that ends a margin after the block or, if that is sooner, with the last reading.
        # That may be as early as the block's start, so the rows go back a whole day from there.
        origin = start - DAY
        rows = self.minutes.read(origin, stop + _MARGIN)
        end = max(np.flatnonzero(rows["seconds"]).max(initial=0) + 1, DAY)  # Counted from `origin`.
        first, day = origin + end - DAY, rows[end - DAY : end]
        watts, absent = self.separate(separable(day), appliances, absent)
        self.keep(first, day, watts, start, stop, publish=publish)
        migrated = np.flatnonzero((rows["booked_by"][DAY : DAY + BLOCK] == BY_RELEASE) & self.keeps_migrated)
        self.steps.name(first, watts, start + int(migrated.max(initial=-1)) + 1, stop, appliances.kinds)
        sql = "UPDATE blocks SET changed = 0, revision = ?, absent = ? WHERE block = ?"
        self._db.execute(sql, appliances.revision, absent, block)
