"""The two roles in the change log. A coordinator starts as a `Follower`, and is a `Leader` once it has the lease.

They join the store's `Replication`, which knows rows, to `log`, which knows entries. `coordinator.service.process`
takes on each role in turn, and its driver calls `Leader.flush` before any frame leaves.
"""

import logging
import math
import threading
import time
from contextlib import suppress

from coordinator.config.settings import FleetSettings
from coordinator.service.standby.log import PART_BYTES, BrokenLog, ChangeLog, EntryKind, LeaseEnded, LogEntry
from coordinator.store import FleetStore
from coordinator.store.fleet import FLEET_FORMAT
from coordinator.store.replication import FOLLOWING, LOG_PROBLEM
from firmware_bridge.core.errors import StoreError

HEARTBEATS_A_LEASE = 5
_POLL_S = 0.5
_STALLED_S = 300.0
"""A coordinator that has not served for this long stops its heartbeats. Exporting an encoder takes about a minute."""
# The log starts again from a snapshot when it is larger than twice the store and this, or has this many entries.
_SPARE_BYTES, _MOST_ENTRIES = 8 << 20, 20_000

_log = logging.getLogger(__name__)


class Follower:
    """Keeps a folder equal to the log, and waits for the active coordinator to fall silent.

    It always starts from the log's snapshot. That undoes whatever this folder changed and never logged, if it was
    active before; nobody was told of those changes.
    """

    def __init__(self, store: FleetStore, log: ChangeLog, settings: FleetSettings) -> None:
        state = store.replication.state
        assert state is not None
        self._store, self._log, self._settings = store, log, settings
        self._lease_s, self._position = state.lease_s, state.position
        self._end = 0
        """The number of the log's last entry, as the cluster last gave it."""
        self._said = ""
        self._start_over(1)

    def wait_for_lease(self) -> None:
        """Follow the log, and return once this coordinator has taken over.

        Raises:
            LeaseEnded: The log's `keep_trying` has said no.
            StoreError: The log is damaged, or is from a release with another format of store.
        """
        # Polls are counted in place of the clock, so that no time counts in which the log could not be seen.
        silent_s = 0.0
        while self._log.keep_trying():
            silent_s = 0.0 if self._catch_up() else silent_s + _POLL_S
            if obstacle := self._obstacle():
                self._say(LOG_PROBLEM, obstacle)
            elif self._newest and self._newest.kind != "resignation" and silent_s < self._lease_s:
                self._say(FOLLOWING, self._following(self._newest.writer))
            elif self._take_over():
                return
            time.sleep(_POLL_S)
        raise LeaseEnded("the standby has stopped")

    def _start_over(self, first: int) -> None:
        """Forget what has been read, and read on from this entry."""
        self._log.go_to(first)
        self._parts: list[bytes] = []
        self._changes: list[bytes] = []
        """Whole ones, read and not yet applied. The last of them ended at the entry `_changed_at`."""
        self._changed_at = 0
        self._has_snapshot = False
        """Whether every entry since a snapshot has been read."""
        self._newest: LogEntry | None = None

    def _catch_up(self) -> bool:
        """Apply the new entries, and return whether there were any."""
        before, span = self._log.last, self._log.span()
        self._end = span.stop - 1
        if not span.start - 1 <= before <= self._end:  # A snapshot has replaced the next entry, or the end is lost.
            self._start_over(span.start)
        try:
            self._read()
        except BrokenLog:  # The end was lost, and others have been written in its place.
            self._start_over(span.start)
            self._read()
        if self._changes and self._log.last >= self._position:
            self._store.replication.apply(self._changes, self._changed_at)
            self._changes, self._position = [], self._changed_at
        return self._log.last != before

    def _read(self) -> None:
        """Join parts into changes. A writer that died between two parts has left some that never become one."""
        for entry in self._log.read_before(self._end + 1):
            if entry.store_format != FLEET_FORMAT:
                raise StoreError(
                    f"the coordinator in {entry.writer} was of another release. Run the same one on both or, to "
                    "upgrade, run `fedcoord standby --off` there and set up the standby again"
                )
            self._newest = entry
            if entry.data:
                self._parts[entry.part :] = [entry.data]
            if entry.ends_change and len(self._parts) == entry.parts:
                if entry.kind == "snapshot":
                    self._has_snapshot, self._changes = True, []
                if self._has_snapshot:
                    self._changes.append(b"".join(self._parts))
                self._parts, self._changed_at = [], self._log.last

    def _obstacle(self) -> str:
        """Return why this folder could not take over, even from a dead coordinator."""
        if self._end < self._position:
            return (
                "the cluster has lost part of the standby's log. Where the fleet was last active, run "
                "`fedcoord standby --off`, and then set up the standby again"
            )
        if self._log.last < self._end:
            return f"this standby waits for entry {self._log.last + 1} of the log"
        if not self._has_snapshot and self._position >= 0:
            return "this standby waits for its first snapshot; start `fedcoord serve` where `fedcoord standby` was run"
        return ""

    def _following(self, writer: str) -> str:
        text = f"this is a standby, and takes over after {self._lease_s:g} s of silence from {writer}"
        if differing := self._store.settings_unlike(self._settings):
            text += f"; it would then change these settings, which it was given otherwise: {', '.join(differing)}"
        return text

    def _take_over(self) -> bool:
        try:
            self._log.append("heartbeat")
        except LeaseEnded:
            return False
        if self._newest:
            _log.warning("taking over from the coordinator in %s", self._newest.writer)
        return True

    def _say(self, fact: str, text: str) -> None:
        """Tell `fedcoord status` and, once, the log."""
        if self._store.db.get(fact) != text:
            self._store.replication.report(fact, text)
        if text != self._said:
            self._said = text
            _log.info("%s", text)


class Leader:
    """Puts the store's changes into the log. Use it as a context manager, once `Follower` has won the lease.

    Heartbeats come from a thread that never waits for the store, so a long computation does not cost the lease.
    """

    def __init__(self, store: FleetStore, log: ChangeLog) -> None:
        state = store.replication.state
        assert state is not None
        self._store, self._log, self._lease_s = store, log, state.lease_s
        self._needs_snapshot = state.position < 0
        self._flushed_s = time.monotonic()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._beat, name="lease", daemon=True)

    def __enter__(self) -> "Leader":
        self._store.replication.activate()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Resign, so that a standby takes over at once."""
        self._ended.set()
        self._log.keep_trying = lambda: False
        self._thread.join()
        if self._store.replication.state:
            self._store.replication.stand_back()
            with suppress(LeaseEnded):
                self.flush()
                self._log.append("resignation")

    def flush(self) -> None:
        """Return once the log holds all that the store does, and the lease is fresh. Only then may frames leave.

        Raises:
            LeaseEnded: Another coordinator has taken over.
        """
        log, replication = self._log, self._store.replication
        too_long = log.stored_entries > _MOST_ENTRIES or log.stored_bytes > 2 * replication.size_bytes + _SPARE_BYTES
        if self._needs_snapshot or too_long:
            log.drop_before(self._write("snapshot"))
            self._needs_snapshot = False
        elif replication.has_pending():
            self._write("change")
        elif time.monotonic() - log.written_s > self._lease_s / 2:  # This process was paused, or cut off.
            log.append("heartbeat")
        self._flushed_s = time.monotonic()

    def _write(self, kind: EntryKind) -> int:
        """Log a change or a snapshot, and return the number of its first entry."""
        change = self._store.replication.read(whole=kind == "snapshot")
        parts = math.ceil(len(change.packed) / PART_BYTES)
        numbers = []
        for part in range(parts):
            data = change.packed[part * PART_BYTES : (part + 1) * PART_BYTES]
            numbers.append(self._log.append(kind, data, part, parts))
        self._store.replication.mark_logged(change, numbers[-1])
        return numbers[0]

    def _beat(self) -> None:
        with suppress(LeaseEnded):  # The next `flush` finds the same.
            while not self._ended.wait(self._lease_s / HEARTBEATS_A_LEASE):
                if time.monotonic() - self._flushed_s < _STALLED_S:
                    self._log.append("heartbeat")
