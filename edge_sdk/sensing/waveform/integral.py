"""The running integral of some channels, from which the mean between any two moments follows.

`cycles` resamples with it: the mean over each point's slot is the difference of two integrals, whatever the rate.
"""

import functools

import numpy as np

from edge_sdk.core.arrays import Array

# What Lagrange's cubic through four totals adds to the second: a row for each of the three samples between them,
# and a column for each power, from the first, of the position between the middle two.
_CUBIC = np.array([[2, -3, 1], [5, 3, -2], [-1, 0, 1]], np.float32) / 6
_AROUND = np.arange(-1, 2)[:, None]


class Integral:
    """Sample k lies between positions k and k + 1.

    A running sum waits for each addition before it starts the next, and needs float64. So it only carries from one
    group of samples to the next, and a matrix product in float32 adds up within all the groups at once.

    Args:
        pieces: Each is channels × n, and they follow one another.
        group: How many samples make a group.
    """

    def __init__(self, *pieces: Array, group: int) -> None:
        channels, self.length = len(pieces[0]), sum(piece.shape[1] for piece in pieces)
        padding = np.zeros((channels, -self.length % group), np.float32)
        self.samples, self._group = np.concatenate([*pieces, padding], axis=1, dtype=np.float32), group
        self._within = (self.samples.reshape(-1, group) @ _summing(group)).reshape(self.samples.shape)
        """The sum of each sample and those before it in its group."""
        self.totals = np.empty((channels, self.samples.shape[1] // group + 1))
        """At every position that is a multiple of `group`."""
        self.totals[:, 0], self.totals[:, 1:] = 0, self._within[:, group - 1 :: group]
        np.add.accumulate(self.totals, axis=1, out=self.totals)

    def at(self, positions: Array) -> Array:
        """Return channels × positions. No position may be within two samples of either end."""
        whole = np.floor(positions)
        powers = np.empty((3, len(positions)), np.float32)
        np.subtract(positions, whole, out=powers[0])
        np.multiply(powers[0], powers[0], out=powers[1])
        np.multiply(powers[0], powers[1], out=powers[2])
        around = whole.astype(np.int64) + _AROUND
        # No index is out of range. The mode only spares numpy the check.
        within = np.einsum("csp,sp->cp", self.samples.take(around, axis=1, mode="wrap"), _CUBIC @ powers)
        within += self._within.take(around[0], axis=1, mode="wrap")
        totals: Array = self.totals.take(around[0] // self._group, axis=1, mode="wrap")
        totals += within
        return totals


@functools.cache
def _summing(group: int) -> Array:
    """A group of samples, times this, gives their running sum."""
    return np.triu(np.ones((group, group), np.float32))
