"""Power over time, divided among the appliances."""

from dataclasses import dataclass

import numpy as np

from edge_sdk.core.arrays import Array
from firmware_bridge.core.errors import SettingError

LONGEST_S, MOST_POINTS = 40 * 86_400, 5000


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

    @staticmethod
    def minutes(start_s: float, end_s: float, points: int) -> tuple[int, int, int]:
        """Return the first minute of a chart of at most so many steps, the one after its last, and those in a step."""
        if not (0 < end_s - start_s <= LONGEST_S and abs(start_s) < 1e11 and 0 < points <= MOST_POINTS):
            raise SettingError(f"a chart spans up to {LONGEST_S // 86_400} days, in up to {MOST_POINTS:,} points")
        first = int(start_s // 60)
        count = int(-(-end_s // 60)) - first
        each = -(-count // points)
        return first, first - (-count // each) * each, each

    @classmethod
    def of(cls, first: int, rows: Array, appliances_w: dict[str, Array], each: int) -> "Chart":
        """Return the means over `each` minutes, of the minutes from `first` on."""

        def means(watts: Array) -> Array:
            seconds = np.where(np.isnan(watts), 0.0, rows["seconds"]).reshape(-1, each)
            measured_s = np.where(seconds.any(axis=1), seconds.sum(axis=1), np.nan)
            return np.asarray((np.nan_to_num(watts).reshape(-1, each) * seconds).sum(axis=1) / measured_s)

        named_w = {name: means(watts) for name, watts in appliances_w.items() if watts.any()}
        grid_w = means(rows["imported_w"] - rows["exported_w"])
        return cls(60.0 * first, 60.0 * each, grid_w, means(rows["generation_w"]), named_w)
