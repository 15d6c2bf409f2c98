"""The events of a meter of watts. They hold no energy: each takes the name of the appliance whose watts moved with it.

A fall is paired with a rise of its size only so that a tap on either, or a lesson, can become a stretch of time.
"""

import math
from collections.abc import Container, Mapping

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.nilm.naming.recogniser import SHIPPED
from edge_sdk.nilm.naming.table import LABELLED
from edge_sdk.nilm.records.events import Events, StoredEvent
from edge_sdk.sensing.waveform import Event

_SAME_SIZE = 0.25  # The share by which a fall may differ from the rise that it ends.
_LONGEST_S, _MOST_ON = 12 * 3600.0, 8
_LEAST_SHARE = 0.3  # Of a step, for the appliance whose watts moved with it to give it its name.


class Steps:
    """Keeps and names them."""

    def __init__(self, store: MeterStore) -> None:
        self._db, self._events = store.db, Events(store)

    def on(self) -> list[StoredEvent]:
        """Return the rises that no fall has ended, oldest first."""
        return self._events.entries([run for (run,) in self._db.execute("SELECT id FROM runs WHERE is_on")])

    def add(self, event: Event, at_s: float, on: list[StoredEvent]) -> StoredEvent:
        """Keep a step with no name yet, and bring `on` up to date."""
        misfits = {rise: abs(math.log(-event.delta_w / rise.delta_w)) for rise in on[::-1] if event.delta_w < 0}
        paired = [rise for rise in sorted(misfits, key=misfits.__getitem__)[:1] if misfits[rise] < _SAME_SIZE]
        gone = [rise for rise in misfits if 0 <= event.power_w < rise.delta_w / 2 and rise not in paired]
        stale = [rise for rise in on if rise in on[:-_MOST_ON] or not 0 <= at_s - rise.at_s < _LONGEST_S]
        entry = self._events.add_step(at_s, float(event.delta_w), [rise.id for rise in (*paired, *gone)])
        sql = "UPDATE runs SET is_on = 0, end_at_s = ?1, stop_s = ?1, kwh = ?2 WHERE id = ?3"
        for rise in {*paired, *gone, *stale}:
            end_s = at_s if rise in (*paired, *gone) else rise.at_s
            self._db.execute(sql, end_s, rise.delta_w * (end_s - rise.at_s) / 3.6e6, rise.id)
            on.remove(rise)
        on += [entry] * (event.delta_w > 0)
        return entry

    def name(self, first: int, watts: Mapping[str, Array], start: int, stop: int, taught: Container[str]) -> None:
        """Name the runs that begin from the minute `start` up to `stop`, given watts from the minute `first` on."""
        rows = self._db.execute(
            "SELECT id, at_s, delta_w, CASE WHEN is_on THEN 60 ELSE end_at_s - at_s END, appliance, named_by "
            "FROM events JOIN runs USING (id) WHERE at_s >= ? AND at_s < ? "
            "AND id NOT IN (SELECT run FROM run_energy WHERE run = id)",
            60 * start,
            60 * stop,
        )
        names, curves = ["", *watts], np.pad(np.array([*watts.values()], ndmin=2), ((0, 0), (1, 1)), "constant")
        changed = []
        for run, at_s, delta_w, length_s, *before in rows:
            at = int(at_s // 60) - first
            around = math.copysign(1, delta_w) * curves[:, max(at, 0) : at + 3]
            name = ""
            if around.shape[1] == 3:
                moved_w = np.maximum(around[:, 2] - around[:, :2].min(axis=1), around[:, 1] - around[:, 0])
                expected_w = abs(delta_w) * (min(length_s / 60, 1) or 1)
                fits = np.minimum(moved_w, expected_w) / np.maximum(moved_w, expected_w)
                name = names[int(np.r_[_LEAST_SHARE, fits].argmax())]
            by = name and ("example" if name in taught else SHIPPED)
            if [name, by] != before and before[1] not in LABELLED:
                changed.append((run, name, by))
        self._events.rename(changed)
