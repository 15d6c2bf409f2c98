"""A recorded series of watts, in parts that are metered one at a time."""

from collections.abc import Iterator

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.sensing.watts import Readings
from firmware_bridge.core.recorded import PowerSeries


def series_parts(series: PowerSeries, part_s: float) -> Iterator[tuple[Readings, dict[str, Array]]]:
    """Yield the readings of about `part_s` seconds at a time, without the gaps, and each submeter's watts in them."""
    known = np.flatnonzero(~np.isnan(series.aggregate_w))
    starts_s = series.start_s + known * series.period_s
    parts = starts_s // (60 * max(part_s // 60, 1))
    for rows in np.split(known, np.flatnonzero(np.diff(parts)) + 1) if len(known) else ():
        power_w, generation_w = series.aggregate_w[rows].astype(float), np.full(len(rows), np.nan)
        exported_w = np.zeros(len(rows)) if series.also_exported_w is None else series.also_exported_w[rows]
        # A reading's power is the net flow at the grid, whichever total the file gives.
        if series.generation_w is None or series.net_of_generation:
            power_w = power_w - exported_w
        if series.generation_w is not None:
            generation_w = np.nan_to_num(series.generation_w[rows]).astype(float)
            power_w = power_w if series.net_of_generation else power_w - generation_w
        both_ways_w = (exported_w + np.minimum(power_w, 0)).clip(0)
        start_s, duration_s = series.start_s + rows * series.period_s, np.full(len(rows), series.period_s)
        submeters_w = {name: watts[rows] for name, watts in series.appliances_w.items()}
        yield Readings(start_s, duration_s, power_w, generation_w, both_ways_w), submeters_w
