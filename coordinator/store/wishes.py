"""The names that homes want. Wishes from exact sums are kept sealed until enough homes share one."""

import time
from collections.abc import Collection, Iterable, Mapping

from edge_sdk.core.names import clean_name, spellings
from edge_sdk.io.store.database import Database
from edge_sdk.protocol.wishes import opened
from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.names import name_key

ASKING_S = 86_400.0
"""How long a question stands, for meters that are offline when it is put."""
KEPT_WISHES = 20_000


class Wishes:
    """Each meter sends a wish once, so they add up over all the times that the operator has asked."""

    def __init__(self, database: Database) -> None:
        self._db = database

    @property
    def asked_s(self) -> float:
        """When the operator last asked; 0 if the question no longer stands."""
        asked_s = float(self._db.get("wishes_asked_s", 0.0))
        return asked_s if time.time() < asked_s + ASKING_S else 0.0

    def ask(self) -> None:
        """Have the running coordinator ask the meters."""
        with self._db.transaction():
            self._db.set("wishes_asked_s", time.time())
            self._db.set("wishes_called", None)

    @property
    def called(self) -> set[bytes]:
        """The meters that the question has been put to. It costs them privacy, so a restart must not repeat it."""
        return set(self._db.get("wishes_called", ()))

    def call(self, meters: Iterable[bytes]) -> None:
        """Note that the question is being put to these meters."""
        self._db.set("wishes_called", [*self.called, *meters])

    def add(self, wishes: Iterable[bytes]) -> None:
        """Keep sealed wishes, and open those that now have enough others like them."""
        with self._db.transaction():
            self._db.set("wishes", kept := [*self._db.get("wishes", ()), *wishes][-KEPT_WISHES:])
            self.note(opened(kept))

    def note(self, names: Mapping[str, int]) -> None:
        """Keep names that have been read, each with the number of homes that want it."""
        cleaned = {_cleaned(name): homes for name, homes in names.items() if _cleaned(name)}
        with self._db.transaction():
            wanted = self._db.get("wanted_names", {}) | cleaned
            self._db.set("wanted_names", {spelt: wanted[spelt] for spelt in spellings(reversed(wanted)).values()})

    def wanted(self, vocabulary: Collection[str]) -> dict[str, int]:
        """Return how many homes want each name that the vocabulary lacks, the most wanted first."""
        listed, names = set(map(name_key, vocabulary)), self._db.get("wanted_names", {})
        return {
            name: names[name] for name in sorted(names, key=names.get, reverse=True) if name_key(name) not in listed
        }


def _cleaned(text: str) -> str:
    try:
        return clean_name(text)
    except SettingError:
        return ""
