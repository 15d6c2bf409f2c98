"""Names that homes want added to the vocabulary, spelt into a table that can be read through noise.

A name chooses a row of the table by its hash. There it casts one vote for each of its hexadecimal digits. In the sum
of many homes' tables, a name that enough of them want stands out of the noise digit by digit, and a rarer one is lost
in it. Two bytes of the hash go first, by which a name that was read rightly is known, and so is where it ends.
"""

import hashlib
from collections.abc import Iterable

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.core.sums import Field

NAME_BYTES = 32
"""A longer name, in UTF-8, is not sent."""
_ROWS, _CHECK_BYTES = 32, 2
TABLE = Field((_ROWS, 2 * (_CHECK_BYTES + NAME_BYTES), 16), 1.0)
"""Rows × places × the 16 digits."""


def to_votes(names: Iterable[str]) -> Array:
    """Return one home's table, in which each name has length 1. Letter case and underscores are not kept."""
    table = np.zeros(TABLE.shape)
    for name in names:
        if len(text := " ".join(name.replace("_", " ").casefold().split()).encode()) <= NAME_BYTES:
            row, check = _hashed(text)
            digits = [int(digit, 16) for digit in (check + text).hex()]
            table[row, np.arange(len(digits)), digits] += len(digits) ** -0.5
    return table


def from_votes(total: Array) -> dict[str, int]:
    """Return the names that can be read in a sum of tables, each with about how many homes want it."""
    names = {}
    for row, votes in enumerate(total):
        spelt = bytes.fromhex("".join(f"{digit:x}" for digit in votes.argmax(axis=1)))
        for end in range(_CHECK_BYTES + 1, len(spelt) + 1):
            check, text = spelt[:_CHECK_BYTES], spelt[_CHECK_BYTES:end]
            if _hashed(text) == (row, check) and (name := text.decode(errors="ignore")).encode() == text:
                heights = votes[: 2 * end].max(axis=1)
                names[name] = round(heights.mean() * len(heights) ** 0.5)
    return names


def _hashed(text: bytes) -> tuple[int, bytes]:
    digest = hashlib.sha256(text).digest()
    return digest[0] % _ROWS, digest[1 : 1 + _CHECK_BYTES]
