"""The local hour, day or month in which each quarter hour lies."""

import time

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.io.store.series import QUARTER_S

PERIODS = {"hour": "%Y-%m-%d %H:00", "day": "%Y-%m-%d", "month": "%Y-%m"}
_UNITS = {"hour": "datetime64[h]", "day": "datetime64[D]", "month": "datetime64[M]"}


def local_periods(period: str, quarters: Array) -> tuple[list[str], Array]:
    """Return the titles of the periods, in order, and which of them each quarter hour is in.

    Args:
        period: One of `PERIODS`.
        quarters: Rows of consecutive quarter hours, each row a day at most.
    """
    local_s = QUARTER_S * quarters
    for row in local_s:
        first_s, last_s = _offset_s(row[0]), _offset_s(row[-1])
        row += first_s if first_s == last_s else [*map(_offset_s, row)]
    periods, which = np.unique(local_s.astype("datetime64[s]").astype(_UNITS[period]), return_inverse=True)
    titles = [title.replace("T", " ") + ":00" * (period == "hour") for title in periods.astype(str).tolist()]
    return titles, which.reshape(quarters.shape)


def _offset_s(at_s: int) -> int:
    return time.localtime(at_s).tm_gmtoff
