"""A versioned, owner-only SQLite file that several threads and processes may open. `meter.db` and `fleet.db` are such.

It writes ahead to a log and syncs each commit, so a power cut loses nothing that was committed. Besides its owner's
tables it has *facts*: small plain values by name. `sole_use` keeps a second service out of the same folder.
"""

import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgpack

from firmware_bridge.core.errors import StoreError

_BUSY_S = 60.0  # An SD card can stall a writer for many seconds.
_LOCK_TRIES = 5
_LOG_BYTES = 4 << 20  # The log is copied into the file this often, and each copy rewrites every page in use.
_REMEDIES = {
    "disk is full": "free some space; nothing stored so far is lost",
    "disk I/O error": "check that the disk has space and is sound; nothing stored so far is lost",
    "malformed": "the file is damaged and has been left as it is; restore a backup",
    "not a database": "the file is damaged and has been left as it is; restore a backup",
    "readonly": "run as the user who owns the state folder",
    "unable to open": "run as the user who owns the state folder",
    "locked": "another process has held it for a minute; stop that one",
}


class Database:
    """One connection, safe to share between threads. With no path it lives in memory.

    `migrations[n]` turns a file of format n into format n + 1. All of them happen, or none, and the file is first
    copied into the folder `backup-format-N` beside it.
    A change of any size writes a whole page, so a store that changes a little and often wants small `page_bytes`.
    """

    def __init__(
        self,
        path: Path | None,
        format_version: int,
        migrations: Mapping[int, Callable[["Database"], None]] = {},
        page_bytes: int = 4096,
    ) -> None:
        self.path, self._page_bytes = path, page_bytes
        self._lock, self._explaining = threading.RLock(), _Explaining(path)
        with self._explaining:
            if path is not None:
                _prepare(path, format_version, page_bytes)
            self._connection = sqlite3.connect(
                path or ":memory:", timeout=_BUSY_S, isolation_level=None, check_same_thread=False
            )
        found = self.one("PRAGMA user_version")
        if found > format_version:
            raise StoreError(f"{path} has format {found}, and this release reads {format_version}; upgrade")
        self.execute("PRAGMA synchronous = FULL")
        self._size_log()
        self.execute("PRAGMA foreign_keys = ON")
        self.execute("PRAGMA secure_delete = FAST")
        self.create("CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value BLOB NOT NULL)")
        if 0 < found < format_version:
            self._migrate(format_version, migrations)

    def create(self, schema: str) -> None:
        """Run `CREATE ... IF NOT EXISTS` statements, separated by semicolons."""
        for statement in schema.split(";"):
            self.execute(statement)

    def execute(self, sql: str, *parameters: object) -> list[Any]:
        """Run one statement and return its rows."""
        with self._lock, self._explaining:
            return self._connection.execute(sql, parameters).fetchall()

    def insert(self, sql: str, *parameters: object) -> int:
        """Run an INSERT and return the new row's id."""
        with self._lock, self._explaining:
            return self._connection.execute(sql, parameters).lastrowid or 0

    def execute_many(self, sql: str, rows: Sequence[Sequence[object]]) -> None:
        """Run one statement for each row, all or none."""
        if rows:
            with self.transaction(), self._explaining:
                self._connection.executemany(sql, rows)

    def one(self, sql: str, *parameters: object) -> Any:
        """Return the first column of the first row, or None."""
        rows = self.execute(sql, *parameters)
        return rows[0][0] if rows else None

    def column(self, sql: str, *parameters: object) -> list[Any]:
        """Return the first column of every row."""
        return [row[0] for row in self.execute(sql, *parameters)]

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Make everything inside happen whole or not at all. An inner one joins the outer."""
        with self._lock:
            if self._connection.in_transaction:
                yield
                return
            self.execute("BEGIN IMMEDIATE")
            try:
                yield
                self.execute("COMMIT")
            finally:
                self._connection.rollback()

    def get(self, name: str, default: Any = None) -> Any:
        """Return a fact: a small plain value kept under a name."""
        packed = self.one("SELECT value FROM facts WHERE name = ?", name)
        return default if packed is None else msgpack.unpackb(packed, strict_map_key=False)

    def set(self, name: str, value: object) -> None:
        """Keep a fact, or forget it when `value` is None."""
        if value is None:
            self.execute("DELETE FROM facts WHERE name = ?", name)
        else:
            # Unlike REPLACE, this writes only the pages that change.
            sql = "INSERT INTO facts VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = ?2"
            self.execute(sql, name, msgpack.packb(value))

    def update(self, name: str, fields: Mapping[str, object]) -> None:
        """Change some fields of a fact that is a table."""
        with self.transaction():
            self.set(name, {**self.get(name, {}), **fields})

    def check(self) -> None:
        """Read the whole file, and refuse it if it is damaged."""
        if (verdict := self.one("PRAGMA quick_check(1)")) != "ok":
            raise StoreError(f"{self.path}: {' '.join(verdict.split())}; {_REMEDIES['malformed']}")

    def repack(self) -> None:
        """Give a file from an earlier release today's size of page.

        That needs twice the file's size in free space, and nobody else to have it open. Otherwise nothing changes.
        """
        with self._lock:
            self.execute("PRAGMA busy_timeout = 0")
            if self.one("PRAGMA page_size") != self._page_bytes:
                with suppress(StoreError):  # Each statement happens whole or not at all.
                    self.execute("PRAGMA journal_mode = DELETE")  # SQLite cannot resize pages under a log.
                    self.execute(f"PRAGMA page_size = {self._page_bytes}")
                    self.execute("VACUUM")
            self.execute(f"PRAGMA busy_timeout = {1000 * _BUSY_S:.0f}")
            self.execute("PRAGMA journal_mode = WAL")
            self._size_log()

    def backup(self, folder: Path) -> Path:
        """Write a consistent copy into `folder`, which then serves as a state folder."""
        target = folder / (self.path.name if self.path else "memory.db")
        if target.exists():
            raise StoreError(f"{target} exists already; name a new folder")
        self.check()
        with self._lock, self._explaining:
            return _copy(self._connection, target)

    def close(self) -> None:
        """Close the connection."""
        with self._lock:
            self._connection.close()

    def _size_log(self) -> None:
        self.execute(f"PRAGMA wal_autocheckpoint = {_LOG_BYTES // self.one('PRAGMA page_size')}")

    def _migrate(self, format_version: int, migrations: Mapping[int, Callable[["Database"], None]]) -> None:
        self.check()
        with self.transaction():
            # Read again under the lock: another process may have migrated it meanwhile.
            found = self.one("PRAGMA user_version")
            if self.path and found < format_version:
                if other := other_holder(self.path.parent):  # It would go on in the old format.
                    raise StoreError(
                        f"process {other} holds {self.path}, which is from an earlier release; "
                        "restart it, so that it upgrades the file"
                    )
                # SQLite cannot copy through the connection that is writing.
                with self._explaining, closing(sqlite3.connect(self.path)) as reader:
                    _copy(reader, self.path.parent / f"backup-format-{found}" / self.path.name)
            for version in range(found, format_version):
                migrations[version](self)
            self.execute(f"PRAGMA user_version = {format_version}")


def _copy(source: sqlite3.Connection, target: Path) -> Path:
    """Write a consistent, owner-only copy, which gets its name only once it is whole."""
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = target.with_suffix(".partial")
    partial.touch(mode=0o600)
    try:
        with closing(sqlite3.connect(partial)) as copy:
            source.backup(copy)
        return partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


class _Explaining:
    """Adds the remedy to SQLite's errors. As a generator it would take longer than most statements."""

    def __init__(self, path: Path | None) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, sqlite3.DatabaseError):
            for cause, remedy in _REMEDIES.items():
                if cause in str(error):
                    raise StoreError(f"{self._path}: {error}; {remedy}") from error


def _prepare(path: Path, format_version: int, page_bytes: int) -> None:
    """A new file gets its name only once it is whole. So an empty one has lost its contents, and is no new store."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        if not path.exists():
            (new := path.with_suffix(".new")).unlink(missing_ok=True)
            new.touch(mode=0o600)
            with closing(sqlite3.connect(new)) as connection:
                for pragma in (f"page_size = {page_bytes}", f"user_version = {format_version}", "journal_mode = WAL"):
                    connection.execute(f"PRAGMA {pragma}")
            new.rename(path)
        elif not path.stat().st_size:
            raise StoreError(
                f"{path} is empty, so what it held is lost; it has been left as it is. "
                "Either restore a backup, or delete it to start afresh"
            )
    finally:
        os.close(folder)


@contextmanager
def sole_use(folder: Path) -> Iterator[None]:
    """Hold a state folder for one running service. The kernel frees it however the process ends."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / "lock").open("a+") as lock:
        for tries_left in reversed(range(_LOCK_TRIES)):  # `in_use` holds it too, for an instant.
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if not tries_left:
                    lock.seek(0)
                    raise StoreError(
                        f"{folder} is in use by process {lock.read().strip()}; stop it, or choose another --state"
                    ) from None
                time.sleep(0.05)
        lock.truncate(0)
        lock.write(str(os.getpid()))
        lock.flush()
        yield


def in_use(folder: Path) -> bool:
    """Whether a running service holds the state folder."""
    try:
        with (folder / "lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


def other_holder(folder: Path) -> str:
    """Return the id of the process that holds a state folder, unless that is this one."""
    holder = (folder / "lock").read_text().strip() if in_use(folder) else ""
    return "" if holder == str(os.getpid()) else holder
