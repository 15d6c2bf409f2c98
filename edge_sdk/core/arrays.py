"""Named arrays, the one way in which they are written as bytes, and a few small operations on arrays.

Nothing is pickled, since these bytes also come from the network.
"""

import math
from collections.abc import Mapping
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
"""A numpy array of any type."""
Arrays = dict[str, Array]
"""Numpy arrays by name."""

_DTYPES = frozenset({"|b1", "|u1", "|i1", "<u2", "<u4", "<u8", "<i4", "<i8", "<f2", "<f4", "<f8"})


def mean_of(rows: Array) -> Array:
    """Return the mean along the first axis. On a few cycles' worth, numpy's own `mean` takes three times as long."""
    mean: Array = np.add.reduce(rows) / len(rows)
    return mean


def spread_of(values: Array) -> float:
    """Return the standard deviation of all the values, likewise sooner than `std`."""
    centred = values.ravel() - mean_of(values.ravel())
    return math.sqrt(centred @ centred / len(centred))


def unit_rows(rows: Array) -> Array:
    """Scale to length 1 along the last axis. A row of zeros stays as it is."""
    scaled: Array = rows / np.maximum(np.sqrt((rows * rows).sum(axis=-1, keepdims=True)), 1e-12)
    return scaled


def forward_filled(values: Array) -> Array:
    """Return a series with each NaN replaced by the last value before it or, at the start, by the first after it."""
    known = ~np.isnan(values)
    latest = np.maximum.accumulate(np.where(known, np.arange(len(values)), known.argmax()))
    return np.asarray(values[latest])


def corner(shape: tuple[int, ...]) -> tuple[slice, ...]:
    """Return the index of an array's leading part of this shape."""
    return tuple(map(slice, shape))


def grow(array: Array, shape: tuple[int, ...]) -> Array:
    """Return a copy of `array` in the leading corner of zeros of a larger or equal shape."""
    grown = np.zeros(shape, array.dtype)
    grown[corner(array.shape)] = array
    return grown


def nest(prefix: str, arrays: Mapping[str, Array]) -> Arrays:
    """Put `prefix/` before each name."""
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def unnest(prefix: str, arrays: Mapping[str, Array]) -> Arrays:
    """Return the arrays that `nest` put under `prefix`, by their own names."""
    start = f"{prefix}/"
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}


def pack_arrays(arrays: Mapping[str, Array]) -> bytes:
    """Write arrays as a msgpack map from name to dtype, shape and little-endian data."""
    entries = {}
    for name in sorted(arrays):
        array = np.asarray(arrays[name])
        array = array.astype(array.dtype.newbyteorder("<"), copy=False)
        if array.dtype.str not in _DTYPES:
            raise TypeError(f"array {name!r} has dtype {array.dtype}, which cannot be stored")
        entries[name] = (array.dtype.str, array.shape, array.tobytes())
    return bytes(msgpack.packb(entries))


def unpack_arrays(data: bytes) -> Arrays:
    """Read what `pack_arrays` wrote, as writable arrays. Anything else raises `ValueError`."""
    try:
        return {str(name): _array(*entry) for name, entry in msgpack.unpackb(data).items()}
    except (TypeError, AttributeError, msgpack.UnpackException) as error:
        raise ValueError(f"not packed arrays: {error}") from error


def _array(dtype: str, shape: list[int], data: bytes) -> Array:
    if dtype not in _DTYPES or math.prod(shape) * np.dtype(dtype).itemsize != len(data):
        raise ValueError(f"{len(data)} bytes are not an array of {dtype} with shape {shape}")
    return np.frombuffer(data, dtype).reshape(shape).copy()
