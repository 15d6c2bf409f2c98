"""The hour, day or month in which each quarter hour lies, on the house's clock."""

from datetime import tzinfo

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.io.store.series import QUARTER_S
from firmware_bridge.core.zones import moments, wall_times

PERIODS = {"hour": "datetime64[h]", "day": "datetime64[D]", "month": "datetime64[M]"}


def local_periods(period: str, quarters: Array, zone: tzinfo) -> tuple[list[str], Array]:
    """Return the titles of the periods, in order, and which of them each of some quarter hours is in.

    `period` is one of `PERIODS`, or empty for all the time as one.
    """
    if not period:
        return [""], np.zeros(len(quarters), int)
    wall_s = wall_times(QUARTER_S * quarters.astype(float), zone)
    periods, which = np.unique(wall_s.astype("datetime64[s]").astype(PERIODS[period]), return_inverse=True)
    minutes = ":00" if period == "hour" else ""
    return [title.replace("T", " ") + minutes for title in periods.astype(str).tolist()], which


def day_around(at_s: float, zone: tzinfo) -> tuple[float, float]:
    """Return the Unix times of the midnights before and after a moment."""
    day = wall_times(np.array([at_s], float), zone)[0] // 86_400
    start_s, end_s = moments(86_400 * np.array([day, day + 1]), zone).tolist()
    return start_s, end_s


def hour_starts(quarters: Array, zone: tzinfo) -> Array:
    """Return the quarter hour with which the hour of each began."""
    return np.asarray(quarters - wall_times(QUARTER_S * quarters.astype(float), zone).astype(int) // QUARTER_S % 4)
