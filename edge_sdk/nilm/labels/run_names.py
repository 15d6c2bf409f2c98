"""The final names of a waveform meter's runs. They follow from the labels and the runs, so an undo leaves no trace."""

from collections.abc import Callable

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.nilm.naming.examples import KnownExamples
from edge_sdk.nilm.naming.similarity import SAME_UNIT
from edge_sdk.nilm.naming.table import LABELLED, RunTable
from edge_sdk.nilm.records.runs import Runs

_TIE = 0.5  # Two distances this close say nothing.


class Settler:
    """Follows the store: a label that any process gives counts from the next call on."""

    def __init__(self, store: MeterStore, choose: Callable[[str, str, float, float, float], str]) -> None:
        """`choose` decides between two names that fit a run's waveform, given its Unix times and its watts."""
        self._runs, self.known, self._choose = Runs(store), KnownExamples(store), choose

    def recent(self, from_s: float, to_s: float) -> None:
        """Name afresh the runs that have stopped, or got as far as, between two metered times."""
        self._settle(self._runs.since(from_s, to_s), publish=True)

    def relabelled(self, count: int) -> tuple[RunTable, Array]:
        """Name afresh the last so many runs, after a label. Return them as they were, and their new names."""
        runs = self._runs.newest(count)
        return runs, self._settle(runs, publish=False)

    def _settle(self, runs: RunTable, *, publish: bool) -> Array:
        alike, labelled = self._by_examples(runs), np.isin(runs.by, LABELLED)
        appliance, by = np.where(alike != "", alike, runs.guess), np.where(alike != "", "group", runs.guessed_by)
        appliance[labelled], by[labelled] = runs.appliance[labelled], runs.by[labelled]
        row_of = {run: row for row, run in enumerate(runs.id.tolist())}
        for row in np.flatnonzero((runs.follows > 0) & ~labelled):
            first = row_of.get(runs.follows[row])
            if name := runs.appliance[row] if first is None else appliance[first]:
                appliance[row], by[row] = name, "state"
        rows = np.flatnonzero(appliance != runs.appliance)
        self._runs.rename({int(runs.id[row]): (appliance[row], by[row]) for row in rows}, publish=publish)
        return appliance

    def _by_examples(self, runs: RunTable) -> Array:
        if not (apart := self.known.nearest_to_each(runs.fingerprint) if len(runs) else {}):
            return np.full(len(runs), "", object)
        names, distances = np.array([*apart, ""], object), np.array([*apart.values(), np.full(len(runs), np.inf)])
        order = np.argsort(distances, axis=0, kind="stable")[:2]
        (first, second), (nearest, next_nearest) = names[order], np.take_along_axis(distances, order, 0)
        on_the_clock = runs.end_at_s - runs.at_s > (runs.stop_s - runs.start_s) / 2  # A flat-out replay is not.
        for row in np.flatnonzero((next_nearest <= np.minimum(SAME_UNIT, nearest + _TIE)) & on_the_clock):
            first[row] = self._choose(first[row], second[row], runs.at_s[row], runs.end_at_s[row], runs.delta_w[row])
        return np.where(nearest <= SAME_UNIT, first, "")
