"""The final names of a waveform meter's runs. They follow from the labels and the runs, so an undo leaves no trace."""

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.household.naming.company import settled
from edge_sdk.household.naming.examples import KnownExamples
from edge_sdk.household.naming.likeness import SAME_UNIT
from edge_sdk.household.naming.table import LABELLED, RunTable
from edge_sdk.household.runs.runs import Runs
from edge_sdk.io.store.meter import MeterStore

_COMPANY_S = 15 * 3600.0


class Settler:
    """Follows the store: a label that any process gives counts from the next call on."""

    def __init__(self, store: MeterStore) -> None:
        self._runs, self.known = Runs(store), KnownExamples(store)

    def recent(self, from_s: float, to_s: float) -> None:
        """Name afresh the runs that have stopped, or got as far as, between two metered times."""
        runs = self._runs.since(from_s - _COMPANY_S, to_s)
        self._settle(runs, runs.stop_s >= from_s, publish=True)

    def relabelled(self, count: int) -> tuple[RunTable, Array]:
        """Name afresh the last so many runs, after a label. Return them as they were, and their new names."""
        runs = self._runs.newest(count)
        return runs, self._settle(runs, np.ones(len(runs), bool), publish=False)

    def _settle(self, runs: RunTable, open_to_change: Array, *, publish: bool) -> Array:
        alike, labelled = self._by_examples(runs), np.isin(runs.by, LABELLED)
        appliance, by = np.where(alike != "", alike, runs.guess), np.where(alike != "", "group", runs.guessed_by)
        appliance[labelled], by[labelled] = runs.appliance[labelled], runs.by[labelled]
        row_of = {run: row for row, run in enumerate(runs.id.tolist())}
        for row in np.flatnonzero((runs.follows > 0) & ~labelled):
            first = row_of.get(runs.follows[row])
            if name := runs.appliance[row] if first is None else appliance[first]:
                appliance[row], by[row] = name, "state"
        rows = np.flatnonzero(open_to_change & (appliance != runs.appliance))
        self._runs.rename({int(runs.id[row]): (appliance[row], by[row]) for row in rows}, publish=publish)
        return appliance

    def _by_examples(self, runs: RunTable) -> Array:
        names, best = np.full(len(runs), "", object), np.full(len(runs), SAME_UNIT)
        apart = self.known.nearest_to_each(runs.fingerprint) if len(runs) else {}
        for name, distance in apart.items():
            nearer = distance <= best
            best[nearer], names[nearer] = distance[nearer], name
        return settled(runs, names, apart)
