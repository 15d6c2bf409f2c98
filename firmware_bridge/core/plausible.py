"""What a house's readings can be. Files and live devices are both held to these rules.

Each function takes readings in order of time, with shape (n,), in which NaN is a gap.
"""

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.core.samples import true_runs

HIGHEST_HOUSE_W = 60e3
"""More than a 250 A service at 240 V carries."""
LOWEST_HOUSE_W = 20.0
"""A house draws more than this many watts, and fewer than this many kilowatts for any length of time."""
LONGEST_EXPORT_S = 11.9 * 3600
"""A house that seems to export for so long, and never to import, has its sign reversed."""
_REGISTER = 1 << 16
SMALLEST_WRAPPED_W = 0.75 * _REGISTER
"""No reading under this is changed by `signed`, or is `impossible`."""
HIGHEST_BUILDING_W = 1e6
"""More than this is believed only of a series that is mostly so large."""
_SHORTEST_UNIT_RUN = 10
_Values = NDArray[np.floating]


def impossible(watts: _Values) -> NDArray[np.bool_]:
    """Return which readings are far beyond both a house and this series' usual high, as a meter's error codes are."""
    sizes = np.abs(watts)
    if not (sizes > HIGHEST_HOUSE_W).any():
        return np.zeros(len(watts), bool)
    # Error codes may be many, and must not raise the usual high. A factory is known by most of its readings.
    highest_w = max(HIGHEST_BUILDING_W, 30 * float(np.median(sizes[sizes > 0])))
    high_w = float(np.quantile(sizes[sizes <= highest_w], 0.9, method="lower"))
    return np.asarray(sizes > max(HIGHEST_HOUSE_W, 30 * high_w))


def signed(watts: _Values) -> _Values:
    """Return `watts` itself, or else with their sign back if a register of 16 or 32 bits was read as unsigned.

    An export of 235 W then shows as 65,301 W: the readings hug both ends of the register, and leave its middle empty.
    """
    for size in (_REGISTER, _REGISTER**2):
        wrapped = (watts > size - _REGISTER / 4) & (watts < size)
        if wrapped.any() and (rest := watts[~wrapped & ~impossible(watts) & ~np.isnan(watts)]).size:
            are_whole = np.allclose(watts[wrapped], np.rint(watts[wrapped]), 0, 0.01)
            is_error_code = (np.rint(watts[wrapped]) == size - 1).all()  # All bits set.
            if are_whole and rest.min() >= 0 and rest.max() < _REGISTER / 2:
                return np.where(wrapped, np.nan if is_error_code else watts - size, watts)
    return watts


def in_thousands(values: _Values) -> NDArray[np.bool_]:
    """Return which readings are in kW or kWh, in a series whose other readings are in W or Wh.

    They form long runs of small values that, times 1,000, are of the others' size. A battery also holds the grid's
    power near zero for hours, so a run must have finer digits than the rest, or join them without a jump or a sign.
    """
    found, known = np.zeros(len(values), bool), np.flatnonzero(~np.isnan(values))
    sizes = np.abs(values[known])
    small = sizes < LOWEST_HOUSE_W
    if small.all() or not small.any():
        return found
    usual, are_coarse = float(np.median(sizes[~small])), _has_decimals(sizes[~small], 1)
    for start, end in true_runs(small):
        if end - start < _SHORTEST_UNIT_RUN:
            continue
        run = values[known[start:end]]
        if not usual / 10 < 1000 * float(np.median(np.abs(run))) < usual * 10:
            continue
        ends = [(inner, outer) for inner, outer in ((start, start - 1), (end - 1, end)) if 0 <= outer < len(sizes)]
        joins = all(sizes[outer] / 2 < 1000 * sizes[inner] < sizes[outer] * 2 for inner, outer in ends)
        if (are_coarse and not _has_decimals(run, 2)) or (joins and (run > 0).all() and (run % 1).any()):
            found[known[start:end]] = True
    return found


def is_too_little(values: _Values, *, named_power: bool) -> bool:
    """Whether a house's total cannot be in watts. Whole numbers that are called a power are, however small."""
    known = values[~np.isnan(values)]
    return bool(0 < np.abs(known).mean() < LOWEST_HOUSE_W and (not named_power or (known % 1).any()))


def only_exports(watts: _Values) -> bool:
    """Whether a total is negative throughout, but for noise."""
    return bool(1000 * np.nansum(watts.clip(0), dtype=float) < -np.nansum(watts, dtype=float))


def keeps_rising(values: _Values, least: int) -> bool:
    """Whether values rise at least `least` times, and fall only now and then: to about zero, or by a rounding."""
    gains = np.diff(values)
    ups, falls = gains[gains > 0], np.flatnonzero(gains < 0)
    if len(ups) < max(least, 2.5 * len(falls)):
        return False
    after, before = values[falls + 1], values[falls]
    is_reset = (after < 0.4 * before) & (after <= 2 * np.quantile(ups, 0.9))
    explained = is_reset | (after > 0.999 * before)
    return bool(np.count_nonzero(~explained) <= len(ups) // 50)


def _has_decimals(values: _Values, most: int) -> bool:
    return bool(np.allclose(values, np.round(values.astype(np.float64), most), 1e-6, 0))
