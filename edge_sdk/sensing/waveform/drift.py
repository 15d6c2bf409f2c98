"""A step on top of a drift, such as a kettle under a cloud: the drift is taken out, and the step is left.

`steps` calls these only where the power slopes beside a change. Lengths are in cycles.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edge_sdk.core.arrays import Array
from edge_sdk.sensing.waveform.cycles import ORDERS, PHASORS, POINTS, Cycles, current_of

SIDE = 12
"""The cycles on each side of a step through which a line is laid. More would feel a cloud's curve."""
_MEDIAN = 7
_REACTIVE = 0.1  # A step with less than this share outside its active power is no motor's.
_RUN_UP = 0.01  # A motor has run up once this share of its step is left to settle.


def slope(values: Array) -> Array:
    """Return the change a row of the line through `values`, which are cycles × columns."""
    offsets = np.arange(len(values)) - (len(values) - 1) / 2
    return np.asarray(offsets @ values / max(offsets @ offsets, 1))


def jump_at(power_w: Array) -> int:
    """Return the last cycle before the power first jumps out of its local slope."""
    rises_w = np.diff(power_w)
    around = sliding_window_view(np.pad(rises_w, _MEDIAN // 2, mode="reflect"), _MEDIAN)
    excess_w = np.abs(rises_w - np.median(around, axis=1))
    return int((excess_w >= excess_w.max() / 4).argmax())


def run_up(phasors: Array, before: Array) -> int:
    """Return how many cycles of a new state still hold a motor's run-up, judged by what no cloud can move."""
    others = (phasors - np.outer(np.arange(len(phasors)), slope(phasors[-SIDE:])))[:, 1:PHASORS]
    final = others[-SIDE:].mean(axis=0)
    left_va = np.linalg.norm(others - final, axis=1)
    step_va = np.linalg.norm(phasors[0, 1:PHASORS] - before[1:PHASORS])
    if step_va < _REACTIVE * abs(phasors[0, 0] - before[0]):
        return 0
    return min(int((left_va <= _RUN_UP * step_va + left_va[-SIDE:].max()).argmax()), len(phasors) - SIDE)


def levelled(cycles: Cycles, start: int, stop: int) -> tuple[Cycles, float]:
    """Take the drift out of cycles that change from `start` up to `stop`.

    Each side keeps to its own line. Between them, a slope within those two is all drift. Where the step itself
    hides the drift, it is taken to turn evenly from one slope to the other.

    Returns:
        The cycles, and the watts by which the step that is left may be wrong.
    """
    sides = (slice(max(start - SIDE, 0), start), slice(stop, stop + SIDE))
    before_w, after_w = (float(slope(cycles.power_w[side])) for side in sides)
    rises_w = np.diff(cycles.power_w[start - 1 : stop + 1])
    late = np.ones(len(cycles))  # The later slope's weight in the change that leads to each cycle.
    late[:start] = 0
    between = (rises_w - before_w) / ((after_w - before_w) or 1)
    late[start : stop + 1] = np.where(abs(between - 0.5) < 0.6, between, np.linspace(0, 1, len(between)))
    weights = np.cumsum([1 - late, late], axis=1).T
    weights -= weights[start]
    slopes_va = np.array([slope(cycles.phasors_va[side]) for side in sides])
    # The waveform's own slope would carry its noise across the change, many times over.
    slopes_a = np.array([current_of(va, float(cycles.voltage_v[start]), POINTS) for va in slopes_va])
    phasors_va = cycles.phasors_va - weights @ slopes_va
    # So few cycles do not average away the noise that a large load leaves above the harmonics.
    current = np.fft.irfft(np.fft.rfft(cycles.current - weights @ slopes_a)[:, : max(ORDERS) + 1], POINTS)
    doubt_w = 3 * abs(after_w - before_w) + 0.1 * min(len(rises_w), 2 * SIDE) * max(abs(before_w), abs(after_w))
    return cycles.drawing(current, phasors_va), doubt_w
