"""A meter's share of the noise that makes a secure sum differentially private.

This is the only place where an update is clipped or given noise, whatever method made it. Each meter adds a small
share, too little to hide it alone. The masks hide it instead, and the sum that is opened holds all the shares.
"""

import math
import os
from collections.abc import Mapping

import numpy as np

from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.sums import Field, Noise, Request
from edge_sdk.protocol.errors import Rejected

_MOST_DEVIATIONS = 9.0  # Noise made from 53 random bits never passes 8.6 deviations.
_STEPS_A_DEVIATION = 256  # Of the fixed-point numbers, at least.


def reach(noise: Noise) -> float:
    """Return a bound on any one value that a meter sends."""
    return 1.001 * noise.clip + _MOST_DEVIATIONS * noise.deviation


def with_noise(arrays: Arrays | None, request: Request) -> Arrays:
    """Return a home's arrays, clipped and with its share of the request's noise.

    Raises:
        Rejected: The request's fields do not suit the noise. A value could then show by not fitting, or the
            noise be lost in rounding.
    """
    noise = request.noise
    if noise is None or not noise.clip > 0 or not all(_suits(field, noise) for field in request.layout.values()):
        raise Rejected("unsafe", "a noisy sum whose fields do not suit its noise")
    bounded = clipped(arrays, request.layout, noise.clip)
    return {name: array + noise.deviation * normal(array.shape) for name, array in bounded.items()}


def clipped(arrays: Arrays | None, layout: Mapping[str, Field], clip: float) -> Arrays:
    """Return the arrays, scaled down if they are longer than `clip` as one vector.

    For a home with nothing to say (None), or with values that are not finite, they are zeros: to decline would say
    something of its examples.
    """
    length = math.sqrt(sum(float(np.square(array, dtype=float).sum()) for array in (arrays or {}).values()))
    if arrays is None or not math.isfinite(length):
        return {name: np.zeros(field.shape) for name, field in layout.items()}
    return {name: np.multiply(array, clip / max(length, clip), dtype=float) for name, array in arrays.items()}


def _suits(field: Field, noise: Noise) -> bool:
    return field.bound >= reach(noise) and field.bound / 2**field.bits < noise.deviation / _STEPS_A_DEVIATION


def normal(shape: tuple[int, ...]) -> Array:
    """Return standard Gaussian values, by Box and Muller's transform of the system's randomness.

    The output of numpy's own generators can be predicted from earlier output.
    """
    count = math.prod(shape)
    first, second = ((np.frombuffer(os.urandom(16 * count), "<u8") >> 11).reshape(2, count) + 1) / 2**53
    return np.reshape(np.sqrt(-2 * np.log(first)) * np.cos(2 * np.pi * second), shape)
