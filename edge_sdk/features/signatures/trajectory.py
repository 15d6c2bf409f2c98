"""The V-I trajectory as an image in hue, saturation and value (section 3.1 of the FedCACP paper).

A resistor draws a diagonal line, a motor an ellipse, and a rectifier a flat line with a spike at each end.
"""

import math

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.core.observation import Observation

SIZE = 32
_STEPS = 8
"""Points drawn between two samples, so that the steep edge of a rectifier's pulse leaves no gaps."""
_ALONG = np.arange(_STEPS)[:, None] / _STEPS
_DOWNWARDS = np.array([[1.0], [-1.0]])  # Rows count from the top.


def vi_image(observation: Observation) -> Array:
    """Return hue, saturation and value, 3×32×32 float32 from 0 to 1; voltage runs right and current up.

    Hue is the direction of travel through a cell, saturation the power factor moved to 0.5..1, and value the
    share of the cycles that visit the cell. Cells that none visits are zero.

    Args:
        observation: It must have a waveform: see `Observation.has_waveform`.
    """
    cycles = len(observation.current)
    points = np.array([observation.voltage, observation.current], np.float64)
    flat = points.reshape(2, -1)  # A view: centring it and scaling it to ±1 does the same to `points`.
    flat -= np.add.reduce(flat, axis=1, keepdims=True) / flat.shape[1]
    flat /= np.maximum(np.abs(flat).max(axis=1, keepdims=True), 1e-6)
    # From each point to the next of its cycle, and from the last back to the first.
    strides = (np.concatenate([points[..., 1:], points[..., :1]], axis=2) - points).reshape(2, -1)
    cells = _cells(flat, strides)

    visited = np.zeros((cycles, SIZE * SIZE), np.uint8)
    visited.ravel()[cells.reshape(cycles, -1) + SIZE * SIZE * np.arange(cycles)[:, None]] = 1
    visits = np.add.reduce(visited, dtype=np.float64)

    # The direction of travel through a cell is that of the sum of its strides, in turns.
    right, up = (np.bincount(cells, part, SIZE * SIZE) for part in strides.repeat(_STEPS, axis=1))
    turns = np.arctan2(up, right) / (2 * np.pi)

    (v_squared, power), (_, i_squared) = (flat @ flat.T / flat.shape[1]).tolist()
    power_factor = power / max(math.sqrt(v_squared * i_squared), 1e-12)
    saturation = min(max(0.5 + power_factor / 2, 0), 1)
    channels = [turns + (turns < 0), (visits > 0) * saturation, visits / cycles]
    return np.array(channels, np.float32).reshape(3, SIZE, SIZE)


def _cells(points: Array, strides: Array) -> Array:
    """Return the cell of each of `_STEPS` places along each stride. Both arguments are 2 × n, from -1 to 1."""
    path = (strides * _DOWNWARDS)[:, None] * _ALONG
    path += (points * _DOWNWARDS)[:, None]
    path += 1
    path *= SIZE / 2
    column, row = np.minimum(path.astype(np.int32), SIZE - 1)
    return np.ravel((row * SIZE + column).T).astype(np.intp)
