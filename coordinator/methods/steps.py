"""The coordinator's side of `edge_sdk.learning.steps`: the public directions, and what stands out of the noise."""

import math

import numpy as np

from coordinator.methods.base import Fleet
from edge_sdk.core.arrays import Array
from edge_sdk.learning.steps import bounded_rows
from edge_sdk.methods.shipped import Prior
from firmware_bridge.core.errors import SettingError

MOST_FEATURES = 8192
_DAMPING = 1e-3  # Added to each direction's mean square before whitening, or the faintest would be mostly noise.
_STANDS_OUT = 5.0  # Deviations by which an appliance's steps must exceed noise alone.


class Directions:
    """Finds each group's directions once."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._found: dict[tuple[str, int], Array] = {}

    def of(self, fleet: Fleet, group: str, prior: Prior | None) -> Array:
        """Return features × directions, from the shipped model's examples or, with no `prior`, the public set."""
        key = (fleet.groups[group].features.origin.key, fleet.supply)
        if key not in self._found:
            if prior:
                squares, vectors = np.linalg.eigh(prior.gram / prior.mass.sum())
                squares, vectors = squares[::-1], vectors[:, ::-1]
            elif fleet.public_size:
                rows = bounded_rows(fleet.groups[group].public())
                vectors, lengths, _ = np.linalg.svd(rows.T, full_matrices=False)
                squares = lengths**2 / len(rows)
            else:
                raise SettingError(f"{group} has no shipped model, so its head needs a public set")
            kept = slice(self._count)
            self._found[key] = (vectors[:, kept] / np.sqrt(squares[kept] + _DAMPING)).astype(np.float16)
        return self._found[key]


def stands_out(evidence: Array, count: Array) -> Array:
    """Mark the columns of directions × classes that noise does not explain.

    `evidence` is the sum of `count` totals, each in units of its own noise. With noise alone, a column's sum of squares
    over `count` is χ², with one degree of freedom for each direction.
    """
    excess = np.square(evidence).sum(axis=0) / np.maximum(count, 1) - len(evidence)
    return np.asarray(excess > _STANDS_OUT * math.sqrt(2 * len(evidence)))
