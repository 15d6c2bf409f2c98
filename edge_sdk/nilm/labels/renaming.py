"""Renaming, merging and forgetting an appliance, wherever its name stands, and taking that back.

Before a merge or a forgetting, all that stands under the old name is noted: the rows that carry the name, the rows that
go with it, and its energy. Undoing puts those back. A row that has been named again meanwhile keeps its newer name.
The record of which examples went to the fleet holds no names, and stays as it is.
"""

import difflib
from dataclasses import astuple, dataclass, replace

from edge_sdk.core.names import clean_name, spellings
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.nilm.naming.aliases import Aliases
from edge_sdk.nilm.records.latest import LATEST_FACT
from edge_sdk.nilm.watts.estimates import Estimates
from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.names import name_key

_UNDOABLE = 10
_LIST = "renamings"  # The fact that lists them. Each has a note in the fact `renamings/NUMBER`.
# Each column that holds a name, with the columns that change along with it.
_NAMED = (
    ("labels", ("appliance",)),
    ("labels", ("corrects",)),
    ("examples", ("appliance", "appliance_key")),
    ("events", ("appliance", "named_by", "example")),
    ("runs", ("guess",)),
)
# The rows that go with a name, parents first: SQL that finds them, and SQL that says whether one can come back.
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


class Renamings:
    """Changes whole appliances. The last few merges and forgettings can be undone, newest first."""

    def __init__(self, store: MeterStore, estimates: Estimates) -> None:
        self._db, self._examples, self._aliases = store.db, store.examples, Aliases(store)
        self._estimates, self._accounts = estimates, estimates.runs.accounts

    def rename(self, old: str, new: str) -> str:
        """Give an appliance another name or spelling, merging it with one of that name. Return the name as kept."""
        name = clean_name(new)
        with self._db.transaction():
            known = self._known(old)
            if name_key(name) != name_key(old) and name_key(name) in known:
                name = known[name_key(name)]
                self._note(known[name_key(old)], name)
            else:  # What was merged into it must be found under the new name.
                listed = self.recent()
                for at, each in enumerate(listed):
                    if name_key(each.into) == name_key(old):
                        listed[at] = replace(each, into=name)
                self._keep_list(listed)
            self._replace(old, name)
        return name

    def forget(self, appliance: str) -> int:
        """Drop an appliance's labels, and put its energy in the remainder. Return how many examples went."""
        with self._db.transaction():
            self._note(self._known(appliance)[name_key(appliance)], "")
            return self._replace(appliance, "")

    def recent(self) -> list[Renamed]:
        """Return those that can be undone, newest first."""
        return [Renamed(*fields) for fields in self._db.get(_LIST, [])]

    def undo(self, number: int | None = None) -> Renamed:
        """Take back the newest, and return it. `number` makes sure that it is the one meant."""
        db = self._db
        with db.transaction():
            if not (recent := self.recent()) or number not in (None, recent[0].id):
                raise SettingError("only the newest merge or forgetting can be undone, and then the one before")
            last, note = recent[0], db.get(f"{_LIST}/{recent[0].id}")
            for table, rows in note["owned"].items():
                for row in rows:
                    slots = ", ".join(f"?{at + 1}" for at in range(len(row)))
                    db.execute(f"INSERT OR IGNORE INTO {table} SELECT {slots} WHERE {_OWNED[table][1]}", *row)
            for (table, columns), rows in zip(_NAMED, note["named"], strict=True):
                sql = f"UPDATE {table} SET {' = ?, '.join(columns)} = ? WHERE id = ? AND {columns[0]} = ?"
                for name in self._spelt(table, columns[0], last.into):
                    db.execute_many(sql, [(*row, name) for row in rows])
            self._aliases.revive(last.appliance)
            db.update("aliases", note["aliases"])
            self._keep_list(recent[1:])
            db.set(f"{_LIST}/{last.id}", None)
            self._examples.changed()
            self._accounts.give_back(note["energy"], last.appliance, last.into)
            self._estimates.start_over()
        return last

    def _known(self, appliance: str) -> dict[str, str]:
        """Return all the names that the meter shows, by key. Refuse an appliance that is not among them."""
        names = []
        for table in ("examples", "events", "labels"):
            names += self._db.column(f"SELECT DISTINCT appliance FROM {table}")
        names += self._accounts.appliances()
        names += self._aliases.of(self._db.get("fleet_link", {}).get("vocabulary", ()))
        known = spellings(filter(None, names))
        if name_key(appliance) not in known:
            close = difflib.get_close_matches(name_key(appliance), known, n=1)
            hint = f"did you mean {known[close[0]]!r}?" if close else f"it knows {', '.join(known.values()) or 'none'}"
            raise SettingError(f"this meter has no appliance {appliance!r}; {hint}")
        return known

    def _note(self, old: str, new: str) -> None:
        """Keep what stands under the name `old`, which is about to become `new`."""
        db, earlier = self._db, self.recent()
        named = []
        for table, columns in _NAMED:
            sql = f"SELECT {', '.join(columns)}, id FROM {table} WHERE {columns[0]} = ?"
            named.append([row for name in self._spelt(table, columns[0], old) for row in db.execute(sql, name)])
        owned, names = {}, {*self._spelt("labels", "appliance", old), *self._spelt("examples", "appliance", old)}
        for table in ("overruled",) if new else _OWNED:  # A merge drops only the corrections between the two.
            sql = f"SELECT * FROM {table} WHERE {_OWNED[table][0]}"
            owned[table] = [row for name in names for row in db.execute(sql, name)]
        aliases = {key: name for key, name in db.get("aliases", {}).items() if name_key(name) == name_key(old)}
        note = {"named": named, "owned": owned, "aliases": aliases, "energy": self._accounts.held(old)}

        number = earlier[0].id + 1 if earlier else 1
        db.set(f"{_LIST}/{number}", note)
        db.set(f"{_LIST}/{number - _UNDOABLE}", None)
        self._keep_list([Renamed(number, old, new, db.one("SELECT max(id) FROM labels") or 0), *earlier])

    def _keep_list(self, listed: list[Renamed]) -> None:
        self._db.set(_LIST, [astuple(each) for each in listed[:_UNDOABLE]] or None)

    def _replace(self, old: str, new: str) -> int:
        """Put `new` in place of both names, in any spelling. Return how many examples had the old one."""
        db, names = self._db, (old, new) if new else (old,)

        def change(table: str, column: str, sql: str = "") -> None:
            sql = sql or f"UPDATE {table} SET {column} = ?1"
            rows = [(new, name) for name in self._spelt(table, column, *names)]
            db.execute_many(f"{sql} WHERE {column} = ?2", rows)

        change("labels", "appliance", "" if new else "DELETE FROM labels")
        change("events", "appliance", "" if new else "UPDATE events SET appliance = ?1, named_by = '', example = NULL")
        change("labels", "corrects")
        change("runs", "guess")
        if latest := db.get(LATEST_FACT):
            for load in latest["on"]:
                if name_key(load["appliance"]) in map(name_key, names):
                    load["appliance"] = new
            db.set(LATEST_FACT, latest)
        self._accounts.rename(old, new)
        self._estimates.rename(old, new)
        self._aliases.rename(old, new)
        count = self._examples.rename(old, new)
        self._estimates.catch_up_newest()
        return count

    def _spelt(self, table: str, column: str, *names: str) -> list[str]:
        """Return each spelling of some names that a column holds."""
        keys = set(map(name_key, names))
        return [each for each in self._db.column(f"SELECT DISTINCT {column} FROM {table}") if name_key(each) in keys]
