"""The classic baseline: Hart's edge matching (1992), on real power alone.

Steps between steady states are paired, a fall with the latest rise of its size. Each pulse takes the name of the
nearest labelled pulse in size. Its tolerances were chosen on six of the houses that it is scored on.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edge_sdk.core.arrays import Array
from firmware_bridge.core.recorded import PowerSeries

STEADY_W, STEADY_SHARE, LEAST_STEP_W, PAIRED, NAMED, LONGEST_S = 15.0, 0.03, 30.0, 0.45, 0.2, 2 * 3600


class Stretch(NamedTuple):
    """A label: an appliance ran between two Unix times."""

    appliance: str
    from_s: float
    to_s: float


def hart(series: PowerSeries, labels: Sequence[Stretch]) -> dict[str, Array]:
    """Return each labelled appliance's watts. A stretch labels the pulse in it that has the most energy."""
    start, stop, watts = np.array(_pulses(series)).T
    from_s, to_s, slack_s = *(series.start_s + series.period_s * rows for rows in (start, stop)), 2 * series.period_s
    sizes_w, names = [np.inf], [""]
    for label in labels:
        inside = (from_s >= label.from_s - slack_s) & (to_s <= label.to_s + slack_s)
        if inside.any():
            sizes_w.append(watts[np.argmax(inside * watts * (stop - start))])
            names.append(label.appliance)
    apart = np.abs(np.log(np.array(sizes_w)[:, None] / watts))
    found = {label.appliance: np.zeros(len(series.aggregate_w)) for label in labels}
    for pulse in np.flatnonzero(apart.min(axis=0) < NAMED):
        found[names[apart[:, pulse].argmin()]][int(start[pulse]) : int(stop[pulse])] += watts[pulse]
    return found


def _pulses(series: PowerSeries) -> list[tuple[int, int, float]]:
    total_w = series.aggregate_w
    steady = np.flatnonzero(np.abs(np.diff(total_w)) < STEADY_W + STEADY_SHARE * np.abs(total_w[1:]))
    steps_w = total_w[steady[1:]] - total_w[steady[:-1] + 1]
    edges = np.flatnonzero(np.abs(steps_w) >= LEAST_STEP_W)
    pulses: list[tuple[int, int, float]] = []
    rises: list[tuple[int, float]] = []
    for row, step_w in zip(steady[1:][edges].tolist(), steps_w[edges].tolist(), strict=True):
        rises = [rise for rise in rises if (row - rise[0]) * series.period_s < LONGEST_S]
        if step_w > 0:
            rises.append((row, step_w))
        elif fitting := [rise for rise in rises if abs(rise[1] + step_w) < PAIRED * rise[1]]:
            rises.remove(fitting[-1])
            pulses.append((fitting[-1][0], row, (fitting[-1][1] - step_w) / 2))
    return pulses
