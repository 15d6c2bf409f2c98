"""Where a circuit leaves a steady state (`departure`), and where it reaches the next (`arrival`).

As in Hart's edge detector (Nonintrusive appliance load monitoring, Proc. IEEE 80(12), 1992), a step is the difference
between two steady states, and the transient between them is passed over. Here a state's own fluctuation sets the
threshold, and a state may also drift smoothly. `steps` strings these functions together.

Lengths are in cycles, and `phasors` are rows of `Cycles.phasors_va`.
"""

from functools import lru_cache

import numpy as np

from edge_sdk.core.arrays import Array, mean_of, spread_of
from edge_sdk.sensing.waveform.cycles import PHASORS

STEADY = 24
"""The shortest state that counts as steady."""
MEMORY = 150
"""How far back a steady state's own fluctuation is judged."""
AHEAD = 3
"""A departure is a mean of so many cycles, so it is found up to two cycles early."""

_LEAST_CHANGE_VA, _LEAST_CHANGE_SHARE = 4.0, 0.008  # However quiet a state is, a departure from it exceeds both.
_SIGMAS = 3.0
_FLAT_W, _FLAT_SHARE, _FLAT_STEP_SHARE = 1.0, 0.003, 0.02
_DRIFT_W = 6.0  # Power that moves less than this within a state does not hide a step.
_SMOOTH = 0.3  # The most that a drift's bends may be, as a share of its standard deviation.
_BEND_NOISE = 2.0  # A bend is a difference of differences, so it feels noise more than a mean, and wander less.
_FROM_MIDDLE = np.arange(STEADY) - (STEADY - 1) / 2
_CURVE = np.c_[np.ones(STEADY), _FROM_MIDDLE, _FROM_MIDDLE**2 - mean_of(_FROM_MIDDLE**2)]
_CURVE /= np.linalg.norm(_CURVE, axis=0)
"""An orthonormal basis of the parabolas over one shortest state."""


def distances(changes: Array, steady: Array) -> Array:
    """Return the size of each change of phasors, where 1 is the most that a steady state does by itself.

    This is a Mahalanobis distance. A laptop's current comes and goes in one shape, so a lamp stands out
    beside it although its step in watts is no larger than the laptop's.
    """
    level = mean_of(steady)
    return _distances(changes, steady - level, _least_variance(level))


def _least_variance(level: Array) -> float:
    return float(_LEAST_CHANGE_VA**2 + _LEAST_CHANGE_SHARE**2 * (level[:PHASORS] @ level[:PHASORS]))


def _distances(changes: Array, wander: Array, least_variance: float) -> Array:
    spread = wander.T @ wander * (_SIGMAS**2 / len(wander))
    spread.flat[:: len(spread) + 1] += least_variance
    return np.asarray(np.sqrt(np.einsum("ij,ji->i", changes, np.linalg.solve(spread, changes.T))))


def is_drifting(power_w: Array) -> bool:
    """Whether the power moves smoothly, as under a cloud or in a car charger's ramp."""
    if len(power_w) < STEADY // 2 or power_w.max() - power_w.min() < _DRIFT_W:
        return False
    return spread_of(_bends(power_w)) < _SMOOTH * spread_of(power_w)


def _bends(values: Array) -> Array:
    """Return second differences of means of `AHEAD` cycles. A step shows in them at full size, and a slope not."""
    means = np.add.reduce([values[shift : len(values) - AHEAD + 1 + shift] for shift in range(AHEAD)]) / AHEAD
    return np.asarray(means[2 * AHEAD :] - 2 * means[AHEAD:-AHEAD] + means[: -2 * AHEAD])


def departure(phasors: Array, first: int) -> int | None:
    """Return the first cycle, from `first` on, that leaves the steady or drifting state in which `phasors` begin."""
    end = len(phasors) - AHEAD + 1
    while first < end:
        # What is known of the state at most doubles in one go, since a young state is judged on little.
        stop = min(2 * first, first + 2 * STEADY, end)
        known = phasors[max(first - MEMORY, 0) : first]
        changes = _changes(phasors[max(first - STEADY, 0) : stop + AHEAD - 1], stop - first)
        least_variance = _least_variance(known[-1] / 2)
        # The usual case: no change is large enough to be worth the covariance.
        if np.vdot(changes, changes) <= least_variance or (changes * changes).sum(axis=1).max() <= least_variance:
            first = stop
            continue
        if is_drifting(known[:, 0]):
            bends = _bends(phasors[first - 2 * AHEAD : stop + AHEAD - 1])
            left = _distances(bends, _bends(known), _BEND_NOISE * least_variance) > 1
        else:
            left = distances(changes, known) > 1
        if left.any():
            return first + int(left.argmax())
        first = stop
    return None


def _changes(phasors: Array, count: int) -> Array:
    """Return, for each of the last `count` cycles that has `AHEAD` from it on, their mean less the mean before."""
    return np.asarray(_change_weights(len(phasors), count) @ phasors)


@lru_cache(maxsize=64)
def _change_weights(length: int, count: int) -> Array:
    weights = np.zeros((count, length))
    for row, cycle in enumerate(range(length - AHEAD + 1 - count, length - AHEAD + 1)):
        weights[row, cycle : cycle + AHEAD] = 1 / AHEAD
        weights[row, max(cycle - STEADY, 0) : cycle] = -1 / min(cycle, STEADY)
    return weights


def arrival(power_w: Array, other_side_w: Array) -> int | None:
    """Return where the first flat window begins. `other_side_w` is the steady state across the change."""
    if len(power_w) < STEADY:
        return None
    _, spread_w, allowed_w = _windows(power_w, other_side_w)
    return _first(spread_w <= allowed_w)


def arrival_in_drift(phasors: Array, other_side_w: Array, slope: Array) -> int | None:
    """Return where the first smooth window begins, on a circuit whose phasors drifted by `slope` a cycle.

    Clouds move the active power alone. The other phasors must keep their slope, so a motor's run-up is no drift.
    """
    if len(phasors) < STEADY:
        return None
    windows, spread_w, allowed_w = _windows(phasors[:, 0], other_side_w)
    rough_w = _rms(windows - _CURVE @ (_CURVE.T @ windows))  # What a parabola leaves of each window's power.
    others = (phasors - np.outer(np.arange(len(phasors)), slope))[:, 1:PHASORS]
    # How far the other phasors move from the first half of each window to the second.
    totals = np.vstack([np.zeros(PHASORS - 1), others.cumsum(axis=0)]) / (STEADY // 2)
    halves = totals[STEADY // 2 :] - totals[: -STEADY // 2]
    moved_va = np.linalg.norm(halves[STEADY // 2 :] - halves[: -STEADY // 2], axis=1)
    smooth = (rough_w <= allowed_w / 2 + 0.02 * spread_w) & (moved_va / 2 <= allowed_w + 0.1 * spread_w)
    return _first(smooth | (spread_w <= allowed_w))


def _windows(power_w: Array, other_side_w: Array) -> tuple[Array, Array, Array]:
    """Return a column for each window of `STEADY` cycles, its standard deviation, and the most that is flat."""
    starts = np.arange(len(power_w) - STEADY + 1)
    windows = power_w[np.arange(STEADY)[:, None] + starts]
    level_w, rises_w = mean_of(windows), windows[1:] - windows[:-1]
    # The middle difference between neighbours measures noise, and is blind to a step, a spike or a slope.
    jitter_w = np.sort(np.abs(rises_w[1:] - rises_w[:-1]), axis=0)[STEADY // 2] / 1.65
    patience = 1.5 + starts / (2 * STEADY)  # A restless load must count as settled in the end.
    allowed_w = (
        _FLAT_W
        + _FLAT_SHARE * np.abs(level_w)
        + _FLAT_STEP_SHARE * np.abs(level_w - mean_of(other_side_w))
        + patience * jitter_w
    )
    return windows, _rms(windows - level_w), allowed_w


def _rms(columns: Array) -> Array:
    return np.asarray(np.sqrt(mean_of(columns * columns)))


def _first(found: Array) -> int | None:
    return int(found.argmax()) if found.any() else None
