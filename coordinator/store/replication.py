"""Copying `fleet.db` row by row, for a standby. `coordinator.service.standby` carries the copies between machines.

A fleet without a standby has none of this. With one, triggers on every table note each changed row in the table
`changes`, whichever process changed it. The active coordinator reads those rows as one `Change`, and forgets the
notes once the change is safe elsewhere. The same triggers refuse every write to a standby's copy.

A later format's migration must therefore `disable` this before it writes, and no release reads another format's log.
Rows go by their row ids. VACUUM keeps those in a table that has an index, as each of ours does.
"""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgpack

from edge_sdk.io.store.database import Database, in_use, other_holder
from firmware_bridge.core.errors import StoreError

LOG_PROBLEM = "live_log_problem"
"""The fact in which the running coordinator says why it cannot use the log."""
FOLLOWING = "live_following"
"""The fact in which a standby that is up to date says whom it follows."""

_CONFIRM_S = 60.0  # The coordinator can be busy for this long, exporting an encoder.
_SCHEMA = """
CREATE TABLE replication (log TEXT, lease_s REAL, writable INTEGER, position INTEGER, undone INTEGER);
CREATE TABLE changes (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, key NOT NULL)
"""
_TRIGGER = """
CREATE TRIGGER IF NOT EXISTS replicate_{table}_{event} AFTER {event} ON {table} WHEN {shared} BEGIN
    SELECT RAISE(ABORT, 'this fleet has a standby, and no coordinator is active in this folder, so it takes no \
changes; run this where `fedcoord serve` is active') FROM replication WHERE NOT writable;
    INSERT INTO changes VALUES (NULL, '{table}', {row}.{key});
END
"""
# These facts describe one running process, so each folder keeps its own.
_SHARED_FACT = "NOT ({row}.name GLOB 'live*' OR {row}.name IN ('page', 'page_token'))"


@dataclass(frozen=True)
class ReplicationState:
    """Where one state folder stands in the fleet's change log."""

    log: str
    """The log's id, which is new each time that a standby is set up."""
    lease_s: float
    """A standby takes over once the active coordinator has been silent for this long."""
    writable: bool
    position: int
    """The entry that ended the last change that this folder holds; -1 in the one folder that is to start the log."""
    undone: int
    """How often this folder has given up changes of its own that never reached the log."""


@dataclass(frozen=True)
class Change:
    """Rows that take a copy from one committed state of the store to a later one."""

    packed: bytes
    last_note: int
    """The newest row of `changes` that it covers."""


class Replication:
    """One store's side of the copying."""

    def __init__(self, database: Database) -> None:
        self._db = database
        self._undone_when_opened = state.undone if (state := self.state) else 0

    @property
    def state(self) -> ReplicationState | None:
        """None in a fleet that has no standby."""
        if not self._db.one("SELECT 1 FROM sqlite_master WHERE name = 'replication'"):
            return None
        return ReplicationState(*self._db.execute("SELECT * FROM replication")[0])

    @property
    def size_bytes(self) -> int:
        """The size of the store's file."""
        return int(self._db.one("PRAGMA page_count") * self._db.one("PRAGMA page_size"))

    def enable(self, log: str, lease_s: float) -> None:
        """Start noting changes, as the folder that is to start the log."""
        with self._db.transaction():
            self._db.create(_SCHEMA)
            self._db.execute("INSERT INTO replication VALUES (?, ?, 1, -1, 0)", log, lease_s)
            for table in self._tables():
                for event, row in (("INSERT", "NEW"), ("UPDATE", "NEW"), ("DELETE", "OLD")):
                    names = {"table": table, "event": event, "row": row, "key": _key(table)}
                    self._db.execute(_TRIGGER.format(**names, shared=_shared(table, row)))

    def disable(self) -> None:
        """Make this a fleet without a standby again."""
        with self._db.transaction():
            for trigger in self._db.column("SELECT name FROM sqlite_master WHERE name GLOB 'replicate_*'"):
                self._db.execute(f"DROP TRIGGER {trigger}")
            self._db.execute("DROP TABLE replication")
            self._db.execute("DROP TABLE changes")

    def mark_as_copy(self) -> None:
        """Make a fresh backup a standby's folder, which only ever follows the log."""
        self._db.execute("UPDATE replication SET writable = 0, position = max(position, 0)")
        self._db.execute("DELETE FROM changes")

    def stand_back(self) -> None:
        """Refuse writes until `activate`. The folder that is to start the log takes them, for its first snapshot."""
        self.report(None, "")
        if self.state:
            self._db.execute("UPDATE replication SET writable = position < 0")

    def activate(self) -> None:
        """Take writes, as the folder of the active coordinator."""
        self.report(None, "")
        self._db.execute("UPDATE replication SET writable = 1")

    def report(self, fact: str | None, text: str) -> None:
        """Keep `LOG_PROBLEM` or `FOLLOWING` for other processes to read, and forget the other; with None, both."""
        with self._db.transaction():
            for each in (LOG_PROBLEM, FOLLOWING):
                self._db.set(each, text if each == fact else None)

    def has_pending(self) -> bool:
        """Whether anything has changed that is not yet in the log."""
        return bool(self._db.one("SELECT 1 FROM changes LIMIT 1"))

    def read(self, *, whole: bool) -> Change:
        """Return the rows that have changed or, if `whole`, a snapshot of them all."""
        tables: dict[str, tuple[list[Any] | None, list[Any]]] = {}
        with self._db.transaction():
            for table in self._tables():
                select = f"SELECT {', '.join(self._columns(table))} FROM {table}"
                noted = "SELECT DISTINCT key FROM changes WHERE name = ?"
                if whole:
                    tables[table] = (None, self._db.execute(f"{select} WHERE {_shared(table, table)}"))
                elif keys := self._db.execute(noted, table):
                    tables[table] = (keys, self._db.execute(f"{select} WHERE {_key(table)} IN ({noted})", table))
            # A deleted round or version keeps its number, which only these counters remember.
            counters = self._db.execute("SELECT name, seq FROM sqlite_sequence WHERE name != 'changes'")
            last_note = self._db.one("SELECT max(id) FROM changes") or 0
        return Change(msgpack.packb((tables, counters)), last_note)

    def mark_logged(self, change: Change, position: int) -> None:
        """Note that the log holds a change, up to its entry `position`."""
        with self._db.transaction():
            self._db.execute("DELETE FROM changes WHERE id <= ?", change.last_note)
            self._db.execute("UPDATE replication SET position = ?", position)

    def apply(self, changes: list[bytes], position: int) -> None:
        """Write packed changes into this copy, all or none. A snapshot replaces what the copy held."""
        with self._db.transaction():
            self._db.execute("UPDATE replication SET writable = 1, undone = undone + EXISTS (SELECT 1 FROM changes)")
            for packed in changes:
                tables, counters = msgpack.unpackb(packed)
                for table, (keys, rows) in tables.items():
                    self._replace_rows(table, keys, rows)
                self._db.execute("DELETE FROM sqlite_sequence WHERE name != 'changes'")
                self._db.execute_many("INSERT INTO sqlite_sequence VALUES (?, ?)", counters)
            self._db.execute("DELETE FROM changes")
            self._db.execute("UPDATE replication SET writable = 0, position = ?", position)

    def confirm(self, folder: Path) -> None:
        """Wait until the log holds what this connection has written, so that a command's success outlives the machine.

        Raises:
            StoreError: No coordinator that is active in `folder` has put it there.
        """
        if not (self._db.one("SELECT total_changes()") and (state := self.state)):
            return
        if in_use(folder) and not other_holder(folder):
            return  # This process is the coordinator, which logs its own changes.
        if state.position < 0 and not in_use(folder):
            return  # The first snapshot will hold it.
        waiting = ("SELECT 1 FROM changes WHERE id <= ?", self._db.one("SELECT max(id) FROM changes"))
        deadline_s = time.monotonic() + _CONFIRM_S
        while self._db.one(*waiting) and in_use(folder) and time.monotonic() < deadline_s:
            time.sleep(0.02)
        # Notes also go when the folder follows another coordinator, but then their changes are undone.
        if not self._db.one(*waiting) and self._db.one("SELECT undone FROM replication") == self._undone_when_opened:
            return
        raise StoreError(
            f"the change has not reached the standby, so it may be undone: no coordinator is active in {folder}, or "
            "it cannot reach the cluster. Run this again where `fedcoord serve` is active"
        )

    def _replace_rows(self, table: str, keys: list[Any] | None, rows: list[Any]) -> None:
        """All the old rows go first, so that no new one meets a unique value that has moved."""
        if keys is None:
            self._db.execute(f"DELETE FROM {table} WHERE {_shared(table, table)}")
        else:
            self._db.execute_many(f"DELETE FROM {table} WHERE {_key(table)} = ?", keys)
        columns = self._columns(table)
        marks = ", ".join("?" * len(columns))
        self._db.execute_many(f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks})", rows)

    def _tables(self) -> list[str]:
        names = self._db.column("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'")
        return [name for name in names if name not in ("replication", "changes")]

    def _columns(self, table: str) -> list[str]:
        """Return a table's columns, and its key if that is not among them."""
        columns = self._db.execute("SELECT name, type, pk FROM pragma_table_info(?)", table)
        names = [f'"{name}"' for name, _, _ in columns]
        is_rowid = [kind for _, kind, primary in columns if primary] == ["INTEGER"]  # SQLite's rule for an alias.
        return names if is_rowid or table == "facts" else ["rowid", *names]


def _key(table: str) -> str:
    """Facts go by name, since a folder's own facts take row ids too."""
    return "name" if table == "facts" else "rowid"


def _shared(table: str, row: str) -> str:
    """Return the SQL condition for the rows that are copied."""
    return _SHARED_FACT.format(row=row) if table == "facts" else "1"
