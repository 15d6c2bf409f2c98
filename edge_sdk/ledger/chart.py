"""Power over time, divided among the appliances, as the meter's page draws it."""

import math
from dataclasses import dataclass

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.nilm.watts.estimates import Estimates
from firmware_bridge.core.errors import SettingError

_LONGEST_DAYS, _MOST_POINTS = 40, 5000


@dataclass(frozen=True)
class Chart:
    """Mean watts in equal steps of time. NaN where nothing was measured."""

    start_s: float
    step_s: float
    total_w: Array
    """The flow from the grid, negative while the house exports."""
    generation_w: Array
    """What a clamp on solar panels or a battery read. NaN throughout without one."""
    appliances_w: dict[str, Array]

    @classmethod
    def of(cls, estimates: Estimates, start_s: float, end_s: float, points: int) -> "Chart":
        """Return the power between two Unix times, in at most so many steps of whole minutes."""
        if not (0 < end_s - start_s <= _LONGEST_DAYS * 86_400 and abs(start_s) < 1e11 and 0 < points <= _MOST_POINTS):
            raise SettingError(f"a chart spans up to {_LONGEST_DAYS} days, in up to {_MOST_POINTS:,} points")
        first = int(start_s // 60)
        count = math.ceil(end_s / 60) - first
        step = math.ceil(count / points)
        minutes, appliances_w = estimates.with_runs(first, first + step * math.ceil(count / step))

        def means(watts: Array) -> Array:
            seconds = np.where(np.isnan(watts), 0.0, minutes["seconds"]).reshape(-1, step)
            measured_s = np.where(seconds.any(axis=1), seconds.sum(axis=1), np.nan)
            return np.asarray((np.nan_to_num(watts).reshape(-1, step) * seconds).sum(axis=1) / measured_s)

        named_w = {name: means(watts) for name, watts in appliances_w.items() if watts.any()}
        grid_w = means(minutes["imported_w"] - minutes["exported_w"])
        return cls(60.0 * first, 60.0 * step, grid_w, means(minutes["generation_w"]), named_w)
