"""The appliance names that homes want added to the vocabulary, and the operator's question that asks for them.

`coordinator.rounds.name_poll` fills this in. Requests from exact sums stay sealed until enough homes share a name.
"""

import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from edge_sdk.core.names import clean_name, spellings
from edge_sdk.io.store.database import Database
from edge_sdk.protocol.name_requests import opened
from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.names import name_key

ASKING_S = 86_400.0
"""How long a question stands, for meters that are offline when it is put."""
KEPT_REQUESTS = 20_000

_ASKED, _CALLED, _SEALED, _WANTED = "wishes_asked_s", "wishes_called", "wishes", "wanted_names"
"""The names of the stored facts."""


class NameRequests:
    """Each meter requests a name once, so they add up over all the times that the operator has asked."""

    def __init__(self, database: Database) -> None:
        self._db = database

    @property
    def asked_s(self) -> float:
        """When the operator last asked; 0 if the question no longer stands."""
        asked_s = float(self._db.get(_ASKED, 0.0))
        return asked_s if time.time() < asked_s + ASKING_S else 0.0

    def ask(self) -> None:
        """Have the running coordinator ask the meters."""
        with self._db.transaction():
            self._db.set(_ASKED, time.time())
            self._db.set(_CALLED, None)

    @property
    def called(self) -> set[bytes]:
        """The meters that the question has been put to. It costs them privacy, so a restart must not repeat it."""
        return set(self._db.get(_CALLED, ()))

    def call(self, meters: Iterable[bytes]) -> None:
        """Note that the question is being put to these meters."""
        self._db.set(_CALLED, [*self.called, *meters])

    def add(self, requests: Collection[bytes]) -> None:
        """Keep sealed requests, and open those that now have enough others like them."""
        if not requests:
            return
        with self._db.transaction():
            kept = [*self._db.get(_SEALED, ()), *requests][-KEPT_REQUESTS:]
            self._db.set(_SEALED, kept)
            self.note(opened(kept))

    def note(self, names: Mapping[str, int]) -> None:
        """Keep names that have been read, each with the number of homes that want it. The newest spelling stays."""
        with self._db.transaction():
            wanted = self._db.get(_WANTED, {})
            for name, homes in names.items():
                with suppress(SettingError):  # A meter can send any bytes.
                    wanted[clean_name(name)] = homes
            self._db.set(_WANTED, {spelt: wanted[spelt] for spelt in spellings(reversed(wanted)).values()})

    def wanted(self, vocabulary: Collection[str]) -> dict[str, int]:
        """Return how many homes want each name that the vocabulary lacks, the most wanted first."""
        listed, names = set(map(name_key, vocabulary)), self._db.get(_WANTED, {})
        ranked = sorted(names, key=names.get, reverse=True)
        return {name: names[name] for name in ranked if name_key(name) not in listed}
