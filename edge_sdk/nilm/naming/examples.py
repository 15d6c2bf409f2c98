"""The household's own examples, as fingerprints: the nearest-neighbour half of the recogniser.

`recogniser` asks about one event as it happens. `labels.run_names` asks about thousands of stored runs at once, after a
label.
"""

import itertools

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.core.names import spellings
from edge_sdk.core.observation import Observation
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.nilm.naming.similarity import INDISTINGUISHABLE, Fingerprints, distances, steady
from firmware_bridge.core.names import name_key

_ALIKE = 0.02  # Fingerprints that round to the same multiple of this are compared once.


class KnownExamples:
    """Follows the store: a new example counts from the next question on."""

    def __init__(self, store: MeterStore) -> None:
        self._examples, self._fingerprints = store.examples, Fingerprints()
        self._revision = -1
        self._ids = np.zeros(0, np.int64)
        self._x = np.zeros((0, *Fingerprints.shape), np.float32)
        self._rows: dict[str, list[int]] = {}  # Each appliance's rows in the two arrays above.
        self._last: tuple[Observation | None, dict[str, float]] = (None, {})
        """The last question and its answer, since one event is asked about several times in a row."""

    def nearest(self, observation: Observation) -> dict[str, float]:
        """Return the distance from an observation to each appliance's nearest example."""
        self._refresh()
        if not self._rows or not self._fingerprints.accepts(observation):
            return {}
        if self._last[0] is not observation:
            apart = distances(self._fingerprints([observation])[0], self._x).tolist()
            self._last = observation, {name: min(map(apart.__getitem__, rows)) for name, rows in self._rows.items()}
        return dict(self._last[1])

    def nearest_to_each(self, fingerprints: Array) -> dict[str, Array]:
        """Return, by appliance, the distance from each row of `fingerprints` to its nearest example."""
        self._refresh()
        if len(fingerprints) < len(self._x):  # The loop in Python goes over the shorter of the two.
            apart = np.array([distances(each, self._x) for each in fingerprints]).reshape(-1, len(self._x))
            return {name: apart[:, rows].min(axis=1) for name, rows in self._rows.items()}
        found = {name: np.full(len(fingerprints), np.inf, np.float32) for name in self._rows}
        rounded = np.nan_to_num(self._x // _ALIKE).tolist()
        for name, rows in self._rows.items():
            distinct = {tuple(rounded[row]): row for row in reversed(rows)}
            for row in distinct.values():
                np.minimum(found[name], distances(self._x[row], fingerprints), out=found[name])
        return found

    def contradicted_by(self, example: int) -> list[int]:
        """Return the examples that bear another name, and that cannot be told from this one."""
        self._refresh()
        for row in np.flatnonzero(self._ids == example).tolist():
            same = distances(steady(self._x[row]), self._x) <= INDISTINGUISHABLE
            others = itertools.chain.from_iterable(rows for rows in self._rows.values() if row not in rows)
            return [int(self._ids[other]) for other in others if same[other]]
        return []

    def _refresh(self) -> None:
        if (revision := self._examples.revision) == self._revision:
            return
        labels, self._last = self._examples.labels(), (None, {})
        self._ids, self._x = self._examples.embed(list(labels), Fingerprints.key, self._fingerprints)
        self._revision, self._rows = revision, {}
        spelling = spellings(dict.fromkeys(labels.values()))
        spelt = {name: spelling[name_key(name)] for name in set(labels.values())}
        for row, example in enumerate(self._ids.tolist()):
            self._rows.setdefault(spelt[labels[example]], []).append(row)
