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


def own_share(request: Request, colluders: int = 0) -> Noise | None:
    """Return the noise that one meter adds, so that a sum costs its home no more than `request.cost`.

    The request's deviation is enough if one survivor takes its own noise out again. Colluders can take out all of
    theirs, so the others' shares grow to make up for it. For an exact sum this returns None.

    Args:
        request: Every meter of the sum has this same one, and refuses to open it with fewer than its `least_meters`.
        colluders: Of the certified cohort that the meter has checked.

    Raises:
        Rejected: No honest meter need survive, or the request's fields do not suit the noise. A value could then show
            by not fitting, or the noise be lost in rounding.
    """
    if request.noise is None:
        return None
    honest = request.least_meters - max(colluders, 1)
    if honest < 1:
        raise Rejected("unsafe", f"a noisy sum that {request.least_meters} survivors, all colluding, would open")
    noise = Noise(request.noise.clip, request.noise.deviation * math.sqrt((request.least_meters - 1) / honest))
    if not noise.clip > 0 or not all(_suits(field, noise) for field in request.layout.values()):
        raise Rejected("unsafe", "a noisy sum whose fields do not suit its noise")
    return noise


def with_noise(arrays: Arrays, request: Request, colluders: int = 0) -> Arrays:
    """Return a home's arrays as a request has them masked: `clipped` and with its `own_share` of any noise."""
    if (noise := own_share(request, colluders)) is None:
        return arrays
    bounded = clipped(arrays, request.layout, noise.clip)
    return {name: array + noise.deviation * normal(array.shape) for name, array in bounded.items()}


def clipped(arrays: Arrays, layout: Mapping[str, Field], clip: float) -> Arrays:
    """Return the arrays, scaled down if they are longer than `clip` as one vector.

    For a home with no arrays, or with values that are not finite, they are zeros: to decline would say
    something of its examples.
    """
    length = math.sqrt(sum(float(np.square(array, dtype=float).sum()) for array in arrays.values()))
    if not arrays or not math.isfinite(length):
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
