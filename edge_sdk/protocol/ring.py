"""Named arrays as one vector of fixed-point integers, in a ring so wide that a cohort's sum cannot wrap.

Masks only cancel in exact arithmetic, so both ends of the secure sum work on these vectors. A value takes 4 to 8 bytes
on the wire, and is held in a word of 32 or 64 bits. Bits above the ring's width are left to overflow, and dropped when
the vector is packed or decoded.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.sums import Field, Request
from edge_sdk.protocol.errors import Rejected
from edge_sdk.protocol.messages import MAX_BLOB_BYTES

_MAX_BITS = 44
_MOST_NOISY_VALUES = 1 << 24
"""A meter fills these even with nothing to say, at 48 bytes each. ResNet-18 has 11 million."""
_CHECK_WORDS = 2  # The sum of the values, and a one: both survive addition, and neither a wrong mask.
_MASK_NONCE = bytes(4) + b"LibsodiumDRG"  # Any would do, as a seed makes one mask. Stored sums have this one.
_MASK_BLOCK = 12_288  # Values masked at a time, so that the stream stays in the processor's cache.
_ZEROS = memoryview(bytes(8 * _MASK_BLOCK))


class OutOfBounds(ValueError):
    """A method produced what its layout does not allow. Nothing is clipped."""


def check_layout(layout: Mapping[str, Field]) -> None:
    """Refuse a layout that no vector within the limits can hold."""
    for name, field in layout.items():
        if not (1e-30 < field.bound < 1e30 and 1 <= field.bits <= _MAX_BITS) or min(field.shape, default=0) < 0:
            raise Rejected("malformed", f"the field {name[:60]!r} has an impossible shape, bound or precision")
    if not layout or sum(math.prod(field.shape) for field in layout.values()) > MAX_BLOB_BYTES // 4:
        raise Rejected("oversized", f"a sum must hold from 1 to {MAX_BLOB_BYTES // 4} values")


def check_requests(requests: Sequence[Request]) -> None:
    """Refuse a call whose layouts are impossible, or would together take more memory than a meter has."""
    for request in requests:
        check_layout(request.layout)
    values = sum(math.prod(field.shape) for request in requests for field in request.layout.values())
    most = _MOST_NOISY_VALUES if any(request.noise for request in requests) else MAX_BLOB_BYTES // 4
    if values > most:
        raise Rejected("oversized", f"a round of {values} values; the limit is {most}")


def check_arrays(layout: Mapping[str, Field], arrays: Arrays) -> None:
    """Raise `OutOfBounds` unless the arrays fill the layout within its bounds."""
    if arrays.keys() != layout.keys():
        raise OutOfBounds(f"the arrays {sorted(arrays.keys() ^ layout.keys())} are missing or not asked for")
    for name, field in layout.items():
        if np.shape(arrays[name]) != tuple(field.shape):
            raise OutOfBounds(f"{name} has shape {np.shape(arrays[name])}, not {field.shape}")
        if not float(np.max(np.abs(arrays[name]), initial=0)) <= field.bound:
            raise OutOfBounds(f"{name} holds a value that is not within its declared bound of {field.bound:g}")


class Ring:
    """Integers modulo 256 ** width, for one layout and one cohort."""

    def __init__(self, layout: Mapping[str, Field], cohort: int) -> None:
        bits = max(field.bits for field in layout.values()) + 1 + cohort.bit_length()
        self.width = max(4, math.ceil(bits / 8))
        self._dtype = np.dtype("<u4" if self.width == 4 else "<u8")
        self._spare_bits = 8 * (self._dtype.itemsize - self.width)
        self._layout = dict(sorted(layout.items()))
        self.length = sum(math.prod(field.shape) for field in layout.values()) + _CHECK_WORDS
        largest = min((2 ** (8 * self.width - 1) - 1) // cohort, 2**52)
        # Scales are powers of two, so counts and other whole numbers add up exactly.
        self._scales = {name: 2.0 ** (math.frexp(largest / f.bound)[1] - 1) for name, f in layout.items()}

    @property
    def size(self) -> int:
        """Bytes of one vector on the wire."""
        return self.length * self.width

    def zeros(self) -> Array:
        """Return the empty sum."""
        return np.zeros(self.length, self._dtype)

    def add_mask(self, vector: Array, seed: bytes, *, negative: bool = False) -> None:
        """Add the ChaCha20 stream of a 256-bit seed to a vector, in place, or subtract it."""
        # OpenSSL's stream is nine times as fast as libsodium's. A meter that joins no sum never loads it.
        from cryptography.hazmat.primitives.ciphers import Cipher, algorithms

        stream = Cipher(algorithms.ChaCha20(seed, _MASK_NONCE), None).encryptor()
        operation = np.subtract if negative else np.add
        for start in range(0, self.length, _MASK_BLOCK):
            part = vector[start : start + _MASK_BLOCK]
            operation(part, np.frombuffer(stream.update(_ZEROS[: part.nbytes]), self._dtype), out=part)

    def encode(self, arrays: Arrays) -> Array:
        """Return arrays, which `check_arrays` has passed, as a vector."""
        vector, start = self.zeros(), 0
        signed = vector.view(f"<i{self._dtype.itemsize}")
        for name in self._layout:
            scaled = np.multiply(np.ravel(arrays[name]), self._scales[name], dtype=np.float64)
            signed[start : start + scaled.size] = np.rint(scaled, out=scaled)
            start += scaled.size
        vector[start:] = vector.sum(dtype=self._dtype), 1
        return vector

    def decode(self, total: Array, meters: int) -> Arrays:
        """Return the arrays in an unmasked sum, or raise `OutOfBounds` if that many meters cannot make it."""
        signed = (total << self._spare_bits).view(f"<i{self._dtype.itemsize}") >> self._spare_bits
        checksum = int(total[:-_CHECK_WORDS].sum(dtype=self._dtype))
        if (checksum - int(total[-2])) % 256**self.width or signed[-1] != meters:
            raise OutOfBounds("the sum fails its checksum")
        arrays, start = {}, 0
        for name, field in self._layout.items():
            size, scale = math.prod(field.shape), self._scales[name]
            arrays[name] = (signed[start : start + size] / scale).reshape(field.shape)
            start += size
            if np.max(np.abs(arrays[name]), initial=0) > meters * (field.bound + 1 / scale):
                raise OutOfBounds(f"the sum of {name} is beyond what {meters} meters can reach")
        return arrays

    def pack(self, vector: Array) -> bytes:
        """Return a vector's wire form: `width` little-endian bytes a value."""
        if not self._spare_bits:
            return vector.tobytes()
        return vector.view(np.uint8).reshape(self.length, -1)[:, : self.width].tobytes()

    def unpack(self, data: bytes) -> Array:
        """Read `size` bytes that `pack` wrote. Bits above the ring's width are arbitrary."""
        padded = data + bytes(self._spare_bits // 8) if self._spare_bits else data
        return np.ndarray(self.length, self._dtype, padded, strides=self.width)
