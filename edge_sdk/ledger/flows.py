"""Where a house's power came from and went: imported + generated = consumed + exported + charged."""

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.ledger.usage import CHARGE, EXPORT, GENERATION, IMPORT, REST, STANDBY
from edge_sdk.methods.separator.summary import LOW

# Of the hours' lowest readings. Solar on a net meter lowers a few of them, and a busy evening raises many.
_QUANTILE = 0.25
_NOTHING_W = 1e-3


def flows_w(
    imported_w: Array, exported_w: Array, generation_w: Array, appliances_w: Array | float, always_on_w: float
) -> dict[str, Array]:
    """Return the watts under each of the ledger's own keys.

    Args:
        imported_w: What flowed in from the grid in each of some readings.
        exported_w: What flowed out to it.
        generation_w: What a clamp on solar panels or a battery read, or NaN without one.
        appliances_w: What the appliances drew. If that exceeds the supply, the difference must have been generated.
        always_on_w: What the house draws day and night.
    """
    imported_w, exported_w = imported_w.astype(float), exported_w.astype(float)
    net_w = imported_w - exported_w
    consumed_w = np.maximum(np.where(np.isnan(generation_w), imported_w, net_w + generation_w), appliances_w)
    rest_w, own_w = consumed_w - appliances_w, (consumed_w - net_w) * (np.abs(consumed_w - net_w) > _NOTHING_W)
    return {
        REST: rest_w,
        STANDBY: np.minimum(rest_w, always_on_w),
        IMPORT: imported_w,
        EXPORT: exported_w,
        GENERATION: own_w.clip(0),
        CHARGE: (-own_w).clip(0),
    }


def always_on_w(day: Array) -> float:
    """Return what the house drew all through a day of minutes. Readings over an hour apart show none of it."""
    low_w = day["summary"][:, LOW]
    hourly_w = np.where((low_w > 0) & (day["period_s"] <= 3600), low_w, np.inf).reshape(-1, 60).min(axis=1)
    known_w = np.sort(hourly_w[hourly_w < np.inf])
    return float(known_w[int(_QUANTILE * (len(known_w) - 1))]) if len(known_w) else 0.0
