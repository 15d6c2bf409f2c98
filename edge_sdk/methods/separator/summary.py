"""What the separator sees of a house: five numbers a minute, which are taken from means over ten seconds."""

import numpy as np

from edge_sdk.core.arrays import Array

TICK_S, TICKS = 10, 6
"""The seconds in a tick, and the ticks in a minute."""
MEAN, HIGH, LOW, RISE, FALL = range(5)


def summarise(ticks_w: Array) -> Array:
    """Return each minute's mean, highest and lowest watts, and its largest rise and fall over two ticks.

    Args:
        ticks_w: Watts, (..., minutes * TICKS), with no gaps.

    Returns:
        Watts, (..., minutes, 5).
    """
    earlier_w = np.concatenate([ticks_w[..., :1], ticks_w[..., :1], ticks_w[..., :-2]], axis=-1)
    shape = (*ticks_w.shape[:-1], -1, TICKS)
    watts, change_w = ticks_w.reshape(shape), (ticks_w - earlier_w).reshape(shape)
    columns = (watts.mean(-1), watts.max(-1), watts.min(-1), change_w.max(-1).clip(0), (-change_w.min(-1)).clip(0))
    return np.stack(columns, axis=-1).astype(np.float32)


def held(values: Array) -> Array:
    """Return a series with each NaN replaced by the last value before it or, at the start, by the first after it."""
    known = ~np.isnan(values)
    latest = np.maximum.accumulate(np.where(known, np.arange(len(values)), known.argmax()))
    return np.asarray(values[latest])


def without_gaps(minutes: Array) -> Array:
    """Return summaries, (minutes, 5), in which the power stays at its last low through each gap."""
    level_w, still = held(minutes[:, LOW]), np.zeros(len(minutes))
    steady = np.stack([level_w, level_w, level_w, still, still], axis=-1)
    return np.nan_to_num(np.where(np.isnan(minutes), steady, minutes)).astype(np.float32)
