"""The final names of a waveform meter's runs.

A run is named by the first of these that speaks: its own label, the run of which it is a further state, the nearest of
the household's examples, and a model's guess. The names follow from the labels and the runs alone, so they can be
worked out again at any time, and an undone label leaves no trace.
"""

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.nilm.labels.intervals import likelier
from edge_sdk.nilm.naming.examples import KnownExamples
from edge_sdk.nilm.naming.similarity import SAME_UNIT
from edge_sdk.nilm.records.events import LABELLED
from edge_sdk.nilm.records.runs import RunTable
from edge_sdk.nilm.watts.estimates import Estimates

_TIE = 0.5  # Two distances this close say nothing.


class RunNamer:
    """Follows the store: a label that any process gives counts from the next call on."""

    def __init__(self, store: MeterStore, estimates: Estimates) -> None:
        self._runs, self._estimates, self.known = estimates.runs, estimates, KnownExamples(store)

    def rename_recent(self, from_s: float, to_s: float) -> None:
        """Name afresh the runs that have stopped, or got as far as, between two metered times."""
        self._rename(self._runs.since(from_s, to_s), publish=True)

    def rename_newest(self, count: int) -> tuple[RunTable, Array]:
        """Name afresh the last so many runs, after a label. Return them as they were, and their new names."""
        runs = self._runs.newest(count)
        return runs, self._rename(runs, publish=False)

    def _rename(self, runs: RunTable, *, publish: bool) -> Array:
        alike, labelled = self._by_examples(runs), np.isin(runs.by, LABELLED)
        appliance = np.where(alike != "", alike, runs.guess)
        by = np.where(alike != "", "group", runs.guessed_by)
        appliance[labelled], by[labelled] = runs.appliance[labelled], runs.by[labelled]
        row_of = {run: row for row, run in enumerate(runs.id.tolist())}
        for row in np.flatnonzero((runs.follows > 0) & ~labelled):
            first = row_of.get(runs.follows[row])
            if name := runs.appliance[row] if first is None else appliance[first]:
                appliance[row], by[row] = name, "state"
        changed = np.flatnonzero(appliance != runs.appliance)
        self._runs.rename({int(runs.id[row]): (appliance[row], by[row]) for row in changed}, publish=publish)
        return appliance

    def _by_examples(self, runs: RunTable) -> Array:
        """Return each run's nearest appliance, or nothing if that is too far. The separator breaks a tie."""
        apart = self.known.nearest_to_each(runs.fingerprint) if len(runs) else {}
        if not apart:
            return np.full(len(runs), "", object)
        # A row for each appliance, and one for none, so that there is always a second nearest.
        names, distances = np.array([*apart, ""], object), np.array([*apart.values(), np.full(len(runs), np.inf)])
        order = np.argsort(distances, axis=0, kind="stable")[:2]
        first, second = names[order]
        nearest, next_nearest = np.take_along_axis(distances, order, 0)
        tied = next_nearest <= np.minimum(SAME_UNIT, nearest + _TIE)
        has_minutes = runs.end_at_s - runs.at_s > (runs.stop_s - runs.start_s) / 2  # A flat-out replay has not.
        for row in np.flatnonzero(tied & has_minutes):
            span_s = runs.at_s[row], runs.end_at_s[row]
            first[row] = likelier(self._estimates, first[row], second[row], *span_s, runs.delta_w[row])
        return np.where(nearest <= SAME_UNIT, first, "")
