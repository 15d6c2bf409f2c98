"""Keeps heat pumps and clouds from being taken for a washing cycle.

The network sees a few hours, in which two pulses of a heat pump look just like a dishwasher's two heatings. Only whole
days show that such pulses come all day long.
"""

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.methods.fedtp.series import runs

WASHERS = ("dishwasher", "washingmachine")
"""The appliances that heat water with a sharp step."""
CONTEXT_S = 2 * 86_400.0
"""How far before and after a pulse it looks for more like it."""

_HEATER_W = 600.0
_SAME_SIZE = 0.08  # The logarithm of the ratio within which two pulses are of one appliance.
_ENDS_IT = 0.2  # The share by which a fall may differ from the rise that it ends.
_CALM = 0.15  # Of a step: the most that the power may move on either side of it, if the step is to count as sharp.
_HELD = 4  # Readings. A kettle is off again by then.
_LONGEST_S = 4 * 3600.0
_COMMON_HOURS, _COMMON_SHARE = 10, 0.25  # Of the measured hours around it.


def without_thermostats(total_w: Array, period_s: float) -> Array:
    """Return the total less the large pulses of any size that comes all day long."""
    starts, stops, sizes_w = _pulses(total_w, round(_LONGEST_S / period_s))
    hours = starts * period_s // 3600
    reach = round(CONTEXT_S / period_s)
    measured = np.r_[0, np.cumsum(~np.isnan(total_w))]  # The readings up to each one that are no gap.
    rest_w = total_w.copy()
    for start, stop, size_w in zip(starts, stops, sizes_w, strict=True):
        low, high = np.searchsorted(starts, (start - reach, start + reach))
        alike = np.abs(np.log(sizes_w[low:high] / size_w)) < _SAME_SIZE
        around_h = (measured[min(start + reach, len(total_w))] - measured[max(start - reach, 0)]) * period_s / 3600
        if len(set(hours[low:high][alike])) >= max(_COMMON_HOURS, _COMMON_SHARE * around_h):
            # The pulse runs straight from its rise to its fall. Its edges take the shape that they have in the total.
            fall_w = total_w[stop - 2] - total_w[stop + 1]
            pulse_w = np.linspace(size_w, fall_w, stop - start + 2)
            pulse_w[:2] = (total_w[start - 1 : start + 1] - total_w[start - 2]).clip(0, size_w)
            pulse_w[-2:] = (total_w[stop - 1 : stop + 1] - total_w[stop + 1]).clip(0, fall_w)
            rest_w[start - 1 : stop + 1] -= np.nan_to_num(pulse_w)
    return rest_w


def without_clouds(on: Array, watts: Array, total_w: Array, period_s: float) -> Array:
    """Return a washer's states without the uses that heat, near a time of export, with no sharp step."""
    kept, hour = on.copy(), round(3600 / period_s)
    for start, stop in zip(*runs(on == 1), strict=True):
        heats = np.sum(watts[start:stop] >= _HEATER_W) >= _HELD
        if heats and (total_w[max(start - hour, 0) : stop + hour] < 0).any():
            seen_w = total_w[max(start - _HELD, 0) : stop + _HELD]
            steps_w, beside_w = seen_w[3:-1] - seen_w[1:-3], np.abs(np.diff(seen_w))
            sharp = np.maximum(beside_w[:-3], beside_w[3:]) < _CALM * np.abs(steps_w)
            kept[start:stop] = all((sharp & (sign * steps_w >= 2 * _HEATER_W)).any() for sign in (1, -1))
    return kept


def _pulses(total_w: Array, longest: int) -> tuple[Array, Array, Array]:
    """Return the reading in the middle of each large rise, the one in the middle of its fall, and its watts."""
    # An edge is a peak in the change across three readings, since a step may be spread over two.
    across_w = np.zeros(len(total_w) + 1)
    across_w[2:-2] = np.nan_to_num(total_w[3:] - total_w[:-3])
    size_w = np.abs(across_w)
    edges = 1 + np.flatnonzero((size_w[1:-1] >= np.maximum(size_w[:-2], _HEATER_W)) & (size_w[1:-1] > size_w[2:]))
    rises: list[int] = []
    found = []
    for edge in edges.tolist():
        rises = [rise for rise in rises if edge - rise < longest]
        if across_w[edge] > 0:
            rises.append(edge)
        elif ended := [rise for rise in rises if abs(size_w[edge] / size_w[rise] - 1) < _ENDS_IT]:
            rises.remove(ended[-1])
            if edge - ended[-1] >= _HELD:
                found.append((ended[-1], edge))
    starts, stops = np.array(sorted(found), int).reshape(-1, 2).T
    return starts, stops, size_w[starts]
