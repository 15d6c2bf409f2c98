"""A Laplace kernel as a few hundred features: similarity to landmarks, whitened (Nyström; Williams and Seeger 2001).

A linear head on these features is a kernel machine. The landmarks are imagined appliances, drawn from a seed, so no
household's data is in the map. They cover only what a circuit can draw, and so spend the features far better than
random Fourier frequencies would. Stored models name only the seed, so no draw here may ever change.
"""

import hashlib
from statistics import NormalDist

import numpy as np

from edge_sdk.core.arrays import Array

_ROWS_AT_ONCE = 512
_STRIP = 32  # Columns of the whitening matrix that are made, and kept, together.


class StableRandom:
    """Numbers from SHAKE-256, which, unlike numpy's streams, no release can change."""

    def __init__(self, seed: int, count: int) -> None:
        self._seed, self._count, self._drawn = seed, count, 0

    def uniform(self, low: float = 0.0, high: float = 1.0) -> Array:
        """Return the next `count` numbers between two bounds."""
        self._drawn += 1
        stream = hashlib.shake_256(f"edge-sdk landmarks {self._seed} {self._drawn}".encode()).digest(4 * self._count)
        return np.asarray(low + (high - low) * (np.frombuffer(stream, "<u4") + 0.5) / 2**32)

    def log_uniform(self, low: float, high: float) -> Array:
        """Return numbers whose logarithms are uniform."""
        return np.exp(self.uniform(np.log(low), np.log(high)))

    def normal(self, mean: float = 0.0, deviation: float = 1.0) -> Array:
        """Return Gaussian numbers."""
        return np.array([*map(NormalDist(mean, deviation).inv_cdf, self.uniform().tolist())])


def imagined_appliances(draws: StableRandom) -> Array:
    """Return rows of the standard columns, with currents in units of the fundamental."""
    thd = draws.log_uniform(0.01, 2.2)
    rectifier = thd > 0.6  # These are small and capacitive. The rest are resistors and motors.
    size_va = np.where(rectifier, draws.log_uniform(8, 200), draws.log_uniform(10, 2500))
    passive = np.where(draws.uniform() < 0.4, draws.normal(0, 0.06), draws.normal(0.3, 0.5))
    angle = np.where(rectifier, draws.normal(-0.3, 0.25), passive)
    # How the distortion divides among the 3rd, 5th, 7th and other harmonics. A motor's is mostly the 3rd.
    third = draws.log_uniform(0.3, 1.5) * (1 + 8 * thd * ~rectifier)
    parts = np.array([third, draws.log_uniform(0.15, 1), draws.log_uniform(0.08, 0.6), draws.log_uniform(0.1, 1.2)])
    parts *= thd / np.linalg.norm(parts, axis=0)
    crest = np.sqrt(2) * (1 + thd * draws.uniform(0.2, 1.4) + draws.log_uniform(0.003, 0.1))
    ones = np.ones(len(thd))
    return np.column_stack([np.cos(angle), np.sin(angle), size_va, crest, ones, ones, *parts[:3], thd])


class Kernel:
    """Dot products of its features approach exp(−scale · ‖a − b‖₁), and no row is longer than 1."""

    def __init__(self, landmarks: Array, scale: float) -> None:
        self.landmarks, self.scale = landmarks, scale
        self._strips: list[Array] = []
        """The whitening matrix, `_STRIP` columns at a time and without the zeros beneath its diagonal.

        It is the transposed inverse of the Cholesky factor of the landmarks' similarity to each other.
        """
        for start in range(0, len(landmarks), _STRIP):
            self._strips.append(self._next_strip(start))

    def __call__(self, x: Array) -> Array:
        """Turn rows × quantities into rows × landmarks."""
        parts = [x[start : start + _ROWS_AT_ONCE] for start in range(0, max(len(x), 1), _ROWS_AT_ONCE)]
        return np.concatenate([self._whitened(similarity(part, self.landmarks, self.scale)) for part in parts])

    def _whitened(self, rows: Array) -> Array:
        return np.hstack([rows[:, :0], *(rows[:, : len(strip)] @ strip for strip in self._strips)])

    def _next_strip(self, start: int) -> Array:
        """Take one step of a block Cholesky factorisation. The whole at once would need ten times the memory."""
        mutual = similarity(self.landmarks[start : start + _STRIP], self.landmarks[: start + _STRIP], self.scale)
        explained = self._whitened(mutual)  # The part of the new landmarks that the earlier ones span.
        own = np.eye(len(mutual))
        factor = np.linalg.cholesky(mutual[:, start:] + 1e-6 * own - explained @ explained.T)
        residual = np.vstack([np.zeros((start, len(own))), own])
        for strip in self._strips:
            residual[: len(strip)] -= strip @ explained[:, len(strip) - _STRIP : len(strip)].T
        return np.asarray(residual @ np.linalg.inv(factor).T)


def similarity(x: Array, landmarks: Array, scale: float) -> Array:
    """Return the Laplace kernel exp(−scale · ‖x − landmark‖₁), rows × landmarks."""
    distances = np.zeros((len(x), len(landmarks)))
    for own, theirs in zip(x.T, landmarks.T, strict=True):
        distances += np.abs(own[:, None] - theirs)
    return np.exp(-scale * distances)
