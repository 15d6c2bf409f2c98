"""An image's coarse layout: the encoder of stored models whose `builtin` names no file. No new model uses it."""

import numpy as np

from edge_sdk.core.arrays import Array

_SIDE = 32
_GRID = 8

_CENTRES = (np.arange(_GRID) + 0.5) * _SIDE / _GRID - 0.5
_BLUR = np.exp(-0.5 * ((np.arange(_SIDE) - _CENTRES[:, None]) / 1.6) ** 2).astype(np.float32)


def grid_embedding(image: Array) -> Array:
    """Return 256 numbers for a 3 × 32 × 32 image: each colour, and its edges, on a coarse grid."""
    edges = np.zeros_like(image)
    edges[:, 1:] = np.abs(np.diff(image, axis=1))
    edges[:, :, 1:] += np.abs(np.diff(image, axis=2))
    cells = np.sqrt(_BLUR @ np.concatenate([image, edges.mean(axis=0, keepdims=True)]) @ _BLUR.T)
    return np.asarray(cells - cells.mean((1, 2), keepdims=True)).ravel()
