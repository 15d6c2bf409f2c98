"""Renaming, merging and forgetting an appliance, wherever its name stands."""

import difflib

from edge_sdk.core.names import clean_name, spellings
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.ledger.ledger import Ledger
from edge_sdk.nilm.labels.retraction import Retraction
from edge_sdk.nilm.naming.aliases import Aliases
from edge_sdk.nilm.watts.estimates import Estimates
from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.names import name_key


class Renaming:
    """The record of which examples went to the fleet holds no names, and stays as it is."""

    def __init__(self, store: MeterStore, estimates: Estimates) -> None:
        self._db, self._examples, self._estimates = store.db, store.examples, estimates
        self._ledger, self._aliases = Ledger(store.db), Aliases(store)
        self.retraction = Retraction(store, estimates)

    def rename(self, old: str, new: str) -> str:
        """Give an appliance another name or spelling, merging it with one of that name. Return the name as kept."""
        name = clean_name(new)
        with self._db.transaction():
            known = self._require(old)
            if name_key(name) != name_key(old) and name_key(name) in known:
                name = known[name_key(name)]
                self.retraction.note(known[name_key(old)], name)
            else:
                self.retraction.follow(old, name)
            self._replace(old, name)
        return name

    def forget(self, appliance: str) -> int:
        """Drop an appliance's labels, and put its energy in the remainder. Return how many examples went."""
        with self._db.transaction():
            self.retraction.note(self._require(appliance)[name_key(appliance)], "")
            return self._replace(appliance, "")

    def _require(self, appliance: str) -> dict[str, str]:
        names = [name for table in ("examples", "events", "labels") for name in self._names(table, "appliance")]
        shown = self._aliases.of(self._db.get("fleet_link", {}).get("vocabulary", ()))
        known = spellings(filter(None, (*names, *self._ledger.appliances(), *shown)))
        if name_key(appliance) not in known:
            close = difflib.get_close_matches(name_key(appliance), known, n=1)
            mend = f"did you mean {known[close[0]]!r}?" if close else f"it knows {', '.join(known.values()) or 'none'}"
            raise SettingError(f"this meter has no appliance {appliance!r}; {mend}")
        return known

    def _replace(self, old: str, new: str) -> int:
        db, keys = self._db, {name_key(old), name_key(new)} - {""}

        def spelt(table: str, column: str) -> list[tuple[str, str]]:
            return [(new, name) for name in self._names(table, column) if name_key(name) in keys]

        if new:
            db.execute_many("UPDATE labels SET appliance = ? WHERE appliance = ?", spelt("labels", "appliance"))
            db.execute_many("UPDATE events SET appliance = ? WHERE appliance = ?", spelt("events", "appliance"))
        else:
            db.execute_many("DELETE FROM labels WHERE appliance = ?2", spelt("labels", "appliance"))
            sql = "UPDATE events SET appliance = ?, named_by = '', example = NULL WHERE appliance = ?"
            db.execute_many(sql, spelt("events", "appliance"))
        db.execute_many("UPDATE labels SET corrects = ? WHERE corrects = ?", spelt("labels", "corrects"))
        db.execute_many("UPDATE runs SET guess = ? WHERE guess = ?", spelt("runs", "guess"))
        if present := db.get("present"):
            on = [draw | {"appliance": new} if name_key(draw["appliance"]) in keys else draw for draw in present["on"]]
            db.set("present", present | {"on": on})
        self._ledger.rename(old, new)
        self._estimates.rename(old, new)
        self._aliases.rename(old, new)
        dropped = self._examples.rename(old, new)
        self._estimates.catch_up_newest()
        return dropped

    def _names(self, table: str, column: str) -> list[str]:
        return [name for (name,) in self._db.execute(f"SELECT DISTINCT {column} FROM {table}")]
