"""The Markov transition field (Wang and Oates 2015), as section 3.1 of the FedKD paper uses it.

Each point of a series falls in a quantile bin. W[a, b] is the chance that a point in bin a is followed by one in bin b,
and the field's pixel (i, j) is W[bin of i, bin of j].
"""

import numpy as np
from numpy.typing import ArrayLike

from edge_sdk.core.arrays import Array
from edge_sdk.core.observation import Observation

SIZE = 224
_CYCLES = 2
_BINS = 10
_LEVELS = 256
# Nine evenly spaced colours of viridis (van der Walt and Smith, CC0), drawn out to channels × levels.
_STOPS = np.frombuffer(bytes.fromhex("440154 472d7b 3b528b 2c728e 21918c 28ae80 5ec962 addc30 fde725"), "u1")
_COLOURS = np.array(
    [np.interp(np.linspace(0, 8, _LEVELS), range(9), _STOPS[channel::3] / 255) for channel in range(3)],
    np.float32,
)


def mtf(series: ArrayLike, size: int = SIZE, bins: int = _BINS) -> Array:
    """Return the size × size field of a series: the chance of a step from point i's quantile to point j's.

    A longer series is pooled over windows as `A·W·Aᵀ`, with `A` each window's histogram of bins, so memory
    stays linear in its length. Tied quantiles share a bin, and a constant series gives a field of ones.

    Args:
        series: Finite numbers in shape (n,), in any unit.
        size: The side of the field, from 1 to n.
        bins: The number of quantiles, at least 2.

    Returns:
        Probabilities as float64, in shape (size, size).

    Raises:
        ValueError: The series is too short, not flat or not finite, or there are too few bins.
    """
    values = np.asarray(series, np.float64)
    if values.ndim != 1 or not 1 <= size <= len(values):
        raise ValueError(f"a field of size {size} needs a series of as many points, not shape {values.shape}")
    if bins < 2:
        raise ValueError(f"bins must be at least 2, not {bins}")
    binned = _quantile_bins(values, bins)
    windows = _window_histograms(binned, size, bins)
    return np.asarray(windows @ _transitions(binned, bins) @ windows.T)


def mtf_image(observation: Observation) -> Array:
    """Return the field of two cycles of the current as red, green and blue, 3×224×224 float32 from 0 to 1.

    Args:
        observation: It must have a waveform: see `Observation.has_waveform`.
    """
    binned, colours = mtf_palette(observation)
    return np.asarray(colours.take(binned, axis=1).take(binned, axis=2))


def mtf_palette(observation: Observation) -> tuple[Array, Array]:
    """Return the image in short: each point's bin, and the colour of each pair of bins, 3 × bins × bins."""
    cycles = np.resize(observation.current, (_CYCLES, observation.current.shape[1])).ravel()
    series = np.interp(np.arange(SIZE) * (len(cycles) / SIZE), np.arange(len(cycles)), cycles)
    binned = _quantile_bins(series, _BINS)
    return binned, _COLOURS.take((_transitions(binned, _BINS) * (_LEVELS - 1) + 0.5).astype(np.intp), axis=1)


def _quantile_bins(values: Array, bins: int) -> Array:
    ordered = np.sort(values)
    if not (np.isfinite(ordered[0]) and np.isfinite(ordered[-1])):
        raise ValueError("the series must hold finite numbers only")
    # No value lies between two neighbours in order, so the lower of them splits as the quantile itself does.
    edges = ordered[np.arange(1, bins) * (len(values) - 1) // bins]
    return edges.searchsorted(values)


def _transitions(binned: Array, bins: int) -> Array:
    counts = np.bincount(binned[:-1] * bins + binned[1:], minlength=bins * bins).reshape(bins, bins)
    return np.asarray(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))  # Equation 1


def _window_histograms(binned: Array, size: int, bins: int) -> Array:
    if len(binned) == size:
        return np.eye(bins).take(binned, axis=0)
    lengths: Array = np.diff(np.linspace(0, len(binned), size + 1).astype(np.intp))
    window = np.repeat(np.arange(size), lengths)
    counts = np.bincount(window * bins + binned, minlength=size * bins).reshape(size, bins)
    return np.asarray(counts / lengths[:, None])
