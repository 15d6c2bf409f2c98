"""Taking back a merge or a forgetting.

Before a name goes, all that stands under it is noted: the rows that carry the name, the rows that go with it, and its
energy. Undoing puts those back. A row that has been named again meanwhile keeps its newer name.
"""

from dataclasses import astuple, dataclass, replace
from typing import Any

from edge_sdk.io.store.meter import MeterStore
from edge_sdk.ledger.ledger import Ledger
from edge_sdk.nilm.naming.aliases import Aliases
from edge_sdk.nilm.watts.estimates import Estimates
from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.names import name_key

KEPT = 10
_LIST = "renamings"
# Each column that holds a name, with the columns that change along with it.
_NAMED = (
    ("labels", ("appliance",)),
    ("labels", ("corrects",)),
    ("examples", ("appliance", "appliance_key")),
    ("events", ("appliance", "named_by", "example")),
    ("runs", ("guess",)),
)
# The rows that go with a name, parents first, and what each of them needs in order to come back.
_OWNED = {
    "examples": ("appliance = ?1", "1"),
    "labels": ("appliance = ?1", "1"),
    "labelled": (
        "label IN (SELECT id FROM labels WHERE appliance = ?1)",
        "?2 IN (SELECT id FROM events WHERE id = ?2)",
    ),
    "overruled": (
        "?1 IN (SELECT appliance FROM examples WHERE id IN (example, correction))",
        "(SELECT count(*) FROM examples WHERE id IN (?1, ?2)) = 2",
    ),
}


@dataclass(frozen=True)
class Renamed:
    """An appliance that was merged into another, or forgotten."""

    id: int
    appliance: str
    """The name that went."""
    into: str
    """Empty if it was forgotten."""
    after_label: int
    """The newest label at the time, which orders it among the labels."""


class Retraction:
    """The last few merges and forgettings, which are undone newest first."""

    def __init__(self, store: MeterStore, estimates: Estimates) -> None:
        self._db, self._examples, self._estimates, self._ledger = store.db, store.examples, estimates, Ledger(store.db)
        self._aliases = Aliases(store)

    def recent(self) -> list[Renamed]:
        """Return those that can be undone, newest first."""
        return [Renamed(*fields) for fields in self._db.get(_LIST, [])]

    def note(self, old: str, new: str) -> None:
        """Keep what stands under the name `old`, which is about to become `new`."""
        db, earlier = self._db, self._db.get(_LIST, [])
        named, owned = [], dict[str, list[Any]]()
        for table, columns in _NAMED:
            sql = f"SELECT {', '.join(columns)}, id FROM {table} WHERE {columns[0]} = ?"
            named.append([row for name in self._spellings(table, columns[0], old) for row in db.execute(sql, name)])
        for table, (where, _) in _OWNED.items():
            if not new or table == "overruled":
                names = {*self._spellings("labels", "appliance", old), *self._spellings("examples", "appliance", old)}
                owned[table] = [
                    row for name in names for row in db.execute(f"SELECT * FROM {table} WHERE {where}", name)
                ]
        number = earlier[0][0] + 1 if earlier else 1
        aliases = {key: name for key, name in db.get("aliases", {}).items() if name_key(name) == name_key(old)}
        kept = {"named": named, "owned": owned, "aliases": aliases, "energy": self._ledger.held(old)}
        db.set(f"{_LIST}/{number}", kept)
        db.set(f"{_LIST}/{number - KEPT}", None)
        newest_label = db.one("SELECT max(id) FROM labels") or 0
        db.set(_LIST, [[number, old, new, newest_label], *earlier[: KEPT - 1]])

    def follow(self, old: str, new: str) -> None:
        """Keep track of an appliance that others were merged into, and that now has a new name."""
        listed = [replace(each, into=new) if name_key(each.into) == name_key(old) else each for each in self.recent()]
        self._db.set(_LIST, [*map(astuple, listed)] or None)

    def undo(self, number: int | None = None) -> Renamed:
        """Take back the newest, and return it. `number` makes sure that it is the one meant."""
        db = self._db
        with db.transaction():
            if not (recent := self.recent()) or number not in (None, recent[0].id):
                raise SettingError("only the newest merge or forgetting can be undone, and then the one before")
            last, kept = recent[0], db.get(f"{_LIST}/{recent[0].id}")
            for table, rows in kept["owned"].items():
                slots = ", ".join(f"?{at + 1}" for at in range(len(rows[0]) if rows else 0))
                for row in rows:
                    db.execute(f"INSERT OR IGNORE INTO {table} SELECT {slots} WHERE {_OWNED[table][1]}", *row)
            for (table, columns), rows in zip(_NAMED, kept["named"], strict=True):
                sql = f"UPDATE {table} SET {' = ?, '.join(columns)} = ? WHERE id = ? AND {columns[0]} = ?"
                for name in self._spellings(table, columns[0], last.into):
                    db.execute_many(sql, [(*row, name) for row in rows])
            self._aliases.revive(last.appliance)
            db.set("aliases", db.get("aliases", {}) | kept["aliases"])
            db.set(_LIST, db.get(_LIST)[1:] or None)
            db.set(f"{_LIST}/{last.id}", None)
            self._examples.changed()
            self._ledger.give_back(kept["energy"], last.appliance, last.into)
            self._estimates.book_again()
        return last

    def _spellings(self, table: str, column: str, name: str) -> list[str]:
        found = self._db.execute(f"SELECT DISTINCT {column} FROM {table}")
        return [each for (each,) in found if name_key(each) == name_key(name)]
