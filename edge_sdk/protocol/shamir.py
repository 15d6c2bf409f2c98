"""Shamir's secret sharing of 32-byte secrets. Holder k has the polynomial's value at k + 1.

The secret is the value at 0 of a random polynomial over a prime field, with `threshold` coefficients (Shamir 1979).
A meter deals its two mask secrets this way, so that a sum can be opened without the meters that drop out.
"""

import math
import os
from collections.abc import Mapping

SECRET_BYTES = 32
SHARE_BYTES = 33
_PRIME = 2**256 + 297  # The first prime above every secret.
_DRAW_BYTES = 48  # 128 spare bits make the remainder uniform.


def split(secret: bytes, holders: int, threshold: int, entropy: bytes = b"") -> list[bytes]:
    """Return one share a holder; any `threshold` of them give the secret, and fewer say nothing of it.

    Dealers who give the same `entropy`, of 48 bytes for each share needed, deal shares that fit together.
    """
    draws = range(0, _DRAW_BYTES * (threshold - 1), _DRAW_BYTES)
    entropy = entropy or os.urandom(draws.stop)
    coefficients = [int.from_bytes(entropy[at : at + _DRAW_BYTES], "big") % _PRIME for at in draws]
    coefficients.append(int.from_bytes(secret, "big"))
    shares = []
    for x in range(1, holders + 1):
        value = 0
        for coefficient in coefficients:  # Horner's rule. Python's integers grow, so one remainder at the end will do.
            value = value * x + coefficient
        shares.append((value % _PRIME).to_bytes(SHARE_BYTES, "big"))
    return shares


def combine(shares: Mapping[int, bytes]) -> bytes:
    """Return the secret from shares by holder. Wrong shares give a wrong secret, not an error."""
    # Over all of 1..m, Lagrange's weight at zero is ±C(m, x). Each gap g takes its factor g / (g - x) out
    # again, which leaves whole numbers and a single inversion.
    top = max(shares) + 1
    gaps = [x for x in range(1, top + 1) if x - 1 not in shares]
    total = 0
    for holder, share in shares.items():
        x = holder + 1
        weight = math.comb(top, x) * math.prod([gap - x for gap in gaps])
        total += (weight if x % 2 else -weight) * int.from_bytes(share, "big")
    secret = total * pow(math.prod(gaps), -1, _PRIME) % _PRIME
    return secret.to_bytes(SHARE_BYTES, "big")[-SECRET_BYTES:]
