"""The events of a meter of watts. They hold no energy: each takes the name of the appliance whose watts moved with it.

A fall is paired with a rise of its size only so that a tap on either, or `edge-sdk teach`, can label an interval.
"""

import math
from collections.abc import Container, Mapping

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.io.store.database import Database
from edge_sdk.nilm.naming import SHIPPED
from edge_sdk.nilm.records.events import LABELLED, StoredEvent
from edge_sdk.nilm.records.runs import Runs
from edge_sdk.sensing.waveform import Event

_SAME_SIZE = 0.25  # The share by which a fall may differ from the rise that it ends.
_LONGEST_S, _MOST_ON = 12 * 3600.0, 8  # A rise that is older, or has more after it, waits for its fall no longer.
_LEAST_SHARE = 0.3  # Of a step, for the appliance whose watts moved with it to give it its name.


class Steps:
    """Keeps the steps in power, and names them."""

    def __init__(self, db: Database, runs: Runs) -> None:
        self._db, self._runs, self._history = db, runs, runs.history

    def on(self) -> list[StoredEvent]:
        """Return the rises that no fall has ended, oldest first."""
        return self._history.entries(self._runs.on())

    def add(self, event: Event, at_s: float, on: list[StoredEvent]) -> StoredEvent:
        """Keep a step with no name yet, and bring `on` up to date."""
        ended = []
        if event.delta_w < 0 and on:
            mismatch = {rise: abs(math.log(-event.delta_w / rise.delta_w)) for rise in reversed(on)}
            closest = min(mismatch, key=mismatch.__getitem__)
            if mismatch[closest] < _SAME_SIZE:
                ended.append(closest)
            # What is left of the power has no room for these.
            ended += [rise for rise in mismatch if 0 <= event.power_w < rise.delta_w / 2 and rise not in ended]
        stale = [rise for rise in on if rise in on[:-_MOST_ON] or not 0 <= at_s - rise.at_s < _LONGEST_S]
        entry = self._history.add_step(at_s, float(event.delta_w), [rise.id for rise in ended])
        sql = "UPDATE runs SET is_on = 0, end_at_s = ?1, stop_s = ?1, kwh = ?2 WHERE id = ?3"
        for rise in {*ended, *stale}:
            end_s = at_s if rise in ended else rise.at_s
            self._db.execute(sql, end_s, rise.delta_w * (end_s - rise.at_s) / 3.6e6, rise.id)
            on.remove(rise)
        if event.delta_w > 0:
            on.append(entry)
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
        names = ["", *watts]
        curves = np.pad(np.array([*watts.values()], ndmin=2), ((0, 0), (1, 1)))  # (appliances, 1 + minutes + 1)
        changed = []
        for run, at_s, delta_w, length_s, *before in rows:
            at = int(at_s // 60) - first
            # The minute before the step, its own and the next, turned so that the step is a rise.
            around = math.copysign(1, delta_w) * curves[:, max(at, 0) : at + 3]
            name = ""
            if around.shape[1] == 3:
                moved_w = np.maximum(around[:, 2] - around[:, :2].min(axis=1), around[:, 1] - around[:, 0])
                expected_w = abs(delta_w) * (min(length_s / 60, 1) or 1)  # A short run moves a minute's mean less.
                fits = np.minimum(moved_w, expected_w) / np.maximum(moved_w, expected_w)
                name = names[int(np.r_[_LEAST_SHARE, fits].argmax())]
            by = name and ("example" if name in taught else SHIPPED)
            if [name, by] != before and before[1] not in LABELLED:
                changed.append((run, name, by))
        self._history.rename(changed)
