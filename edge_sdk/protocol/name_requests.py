"""Names that homes want added to the vocabulary, carried by an exact sum so that none says whose it is.

A request is the name, encrypted under a key that follows from the name, and one Shamir share of that key (STAR,
Davidson et al. 2022). Three homes' shares open it. Requests travel in an invertible Bloom table (Goodrich and
Mitzenmacher 2011), which can be added up and then taken apart again.
"""

import hashlib
import itertools
import secrets
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
from nacl.exceptions import CryptoError
from nacl.secret import SecretBox

from edge_sdk.core.arrays import Array
from edge_sdk.core.sums import Field
from edge_sdk.protocol import shamir
from firmware_bridge.core.names import name_key

LEAST_HOMES = 3
"""Shares that open a name."""
MOST_REQUESTS = 3
"""From one meter in one sum."""
NAME_BYTES = 64
"""A longer name, in UTF-8, is not sent."""

_TAG_BYTES, _PLACE_BYTES, _PLACES = 8, 3, 1000
_SHARE_AT = _TAG_BYTES + _PLACE_BYTES
_BOX_AT = _SHARE_AT + shamir.SHARE_BYTES
_REQUEST_BYTES = _BOX_AT + SecretBox.NONCE_SIZE + NAME_BYTES + SecretBox.MACBYTES
_COPIES = 3  # Each request is written into one cell of each third of the table.
_MOST_TRIES = 64  # Sets of shares that are tried on one name, as a meter may send a wrong one.
_DOMAIN = b"edge-sdk wish"  # Stored requests were sealed under this.


def table_field(meters: int) -> Field:
    """Return the table for this many meters: copies × cells × (a count, then a request as 16-bit words)."""
    return Field((_COPIES, 2 * meters + 12, 1 + _REQUEST_BYTES // 2), float(MOST_REQUESTS << 16), 20)


def sealed(fleet: bytes, name: str) -> bytes:
    """Return one home's request for a name. Requests for any spelling of it, in one fleet, fit together."""
    derived = hashlib.shake_256(_DOMAIN + fleet + name_key(name).encode()).digest(256)
    key, tag, entropy = derived[:32], derived[32 : 32 + _TAG_BYTES], derived[64:]
    place = secrets.randbelow(_PLACES)
    share = shamir.split(key, place + 1, LEAST_HOMES, entropy)[place]
    box = SecretBox(key).encrypt(name.encode().ljust(NAME_BYTES, b"\0"))
    return tag + place.to_bytes(_PLACE_BYTES, "big") + share + bytes(box)


def to_table(requests: Iterable[bytes], shape: tuple[int, ...]) -> Array:
    """Return a table of this shape that holds the requests."""
    table = np.zeros(shape)
    for each in requests:
        table[_cells(each, shape[1])] += np.r_[1, np.frombuffer(each, "<u2")]
    return table


def from_table(total: Array) -> list[bytes]:
    """Return the requests in a sum of tables. Any that cannot be told apart are left out."""
    table, found = total.copy(), list[bytes]()
    # A cell with a count of 1 holds one whole. Taking that out of its other cells may leave more alone.
    while len(found) < table[..., 0].size and len(alone := table[table[..., 0] == 1]):
        found.append(alone[0, 1:].astype(np.int64).astype("<u2").tobytes())
        table -= to_table(found[-1:], table.shape)
    return list(dict.fromkeys(found))


def opened(requests: Sequence[bytes]) -> dict[str, int]:
    """Return each name that enough of the requests open, with the number of homes that want it."""
    names = {}
    for _, alike in itertools.groupby(sorted(requests), key=lambda each: each[:_TAG_BYTES]):
        if name := _name_in(same := list(alike)):
            names[name] = len(same)
    return names


def _name_in(requests: Sequence[bytes]) -> str:
    for some in itertools.islice(itertools.combinations(requests, LEAST_HOMES), _MOST_TRIES):
        shares = {int.from_bytes(w[_TAG_BYTES:_SHARE_AT], "big") % _PLACES: w[_SHARE_AT:_BOX_AT] for w in some}
        with suppress(CryptoError, UnicodeDecodeError):
            return SecretBox(shamir.combine(shares)).decrypt(some[0][_BOX_AT:]).rstrip(b"\0").decode()
    return ""


def _cells(request: bytes, cells: int) -> tuple[Array, Array]:
    places = np.frombuffer(hashlib.sha256(request).digest(), "<u4")[:_COPIES] % cells
    return np.arange(_COPIES), places
