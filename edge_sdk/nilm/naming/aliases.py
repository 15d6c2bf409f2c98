"""The household's word for a name that comes from outside: from a model, a data set or a smart plug.

A model goes on saying "Fridge" after the household has renamed or forgotten it, so that is remembered. The old name is
kept only as a hash, since a household may rename something in order to be rid of its name.
"""

from collections.abc import Iterable
from functools import cache

from edge_sdk.core.names import name_id, spellings
from edge_sdk.io.store.meter import MeterStore
from firmware_bridge.core.names import name_key


class Aliases:
    """Follows the store, so a rename by another process counts from the next call on."""

    def __init__(self, store: MeterStore) -> None:
        self._db, self._examples = store.db, store.examples
        self._revision, self._spelling = -1, cache(self._examples.spelling)

    def of(self, names: Iterable[str]) -> list[str]:
        """Return each name as the household has it; empty for one that it has forgotten."""
        aliases = self._db.get("aliases", {})
        if (revision := self._examples.revision) != self._revision:
            self._revision, self._spelling = revision, cache(self._examples.spelling)
        labelled = spellings(self._db.column("SELECT DISTINCT appliance FROM labels"))
        own = (aliases.get(name_id(name), name) for name in names)
        return [labelled.get(name_key(name)) or self._spelling(name) for name in own]

    def rename(self, old: str, new: str) -> None:
        """From now on call `old` by the name `new`, or by none if that is empty."""
        moved = {name_key(old), name_key(new)} - {""}
        aliases = self._db.get("aliases", {})
        earlier = [key for key, name in aliases.items() if name_key(name) in moved]
        self._db.set("aliases", aliases | dict.fromkeys([*earlier, *map(name_id, moved)], new))

    def revive(self, name: str) -> None:
        """Let a name stand for itself again, because the household has used it."""
        aliases = self._db.get("aliases", {})
        if name_key(aliases.pop(name_id(name), name)) != name_key(name):
            self._db.set("aliases", aliases)
