"""What the separator sees of a house: five numbers a minute, which are taken from means over ten seconds."""

from typing import Any

import numpy as np

from edge_sdk.core.arrays import Array, forward_filled

TICK_S, TICKS = 10, 6
"""The seconds in a tick, and the ticks in a minute."""
MEAN, HIGH, LOW, RISE, FALL = range(5)


def summarise(ticks_w: Any, library: Any = np) -> Any:
    """Return each minute's mean, highest and lowest watts, and its largest rise and fall over two ticks.

    Args:
        ticks_w: Watts, (..., minutes * TICKS), with no gaps.
        library: `numpy` on a meter. Training gives `torch`, with a tensor on its device.

    Returns:
        Watts as float32, (..., minutes, 5).
    """
    earlier_w = library.concatenate([ticks_w[..., :1], ticks_w[..., :1], ticks_w[..., :-2]], axis=-1)
    shape = (*ticks_w.shape[:-1], -1, TICKS)
    watts, change_w = ticks_w.reshape(shape), (ticks_w - earlier_w).reshape(shape)
    rise_w, fall_w = library.amax(change_w, -1).clip(0), (-library.amin(change_w, -1)).clip(0)
    columns = (watts.mean(-1), library.amax(watts, -1), library.amin(watts, -1), rise_w, fall_w)
    return library.asarray(library.stack(columns, -1), dtype=library.float32)


def without_gaps(minutes: Array) -> Array:
    """Return summaries, (minutes, 5), in which the power stays at its last low through each gap."""
    level_w, still = forward_filled(minutes[:, LOW]), np.zeros(len(minutes))
    steady = np.stack([level_w, level_w, level_w, still, still], axis=-1)
    return np.nan_to_num(np.where(np.isnan(minutes), steady, minutes)).astype(np.float32)
