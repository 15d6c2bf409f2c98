"""The last stage of a secure sum: recovering the secrets that open it, from shares that may be missing or wrong.

The survivors first confirm their list to each other, through the coordinator. Each then reveals one share of every
neighbour. What is left in the sum is each survivor's self-mask, and the masks that survivors share with meters that
dropped out. The recovered secrets give both, and they are taken off.
"""

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from nacl.bindings import crypto_scalarmult_base

from coordinator.summing.seating import addressed_to
from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.sums import Request
from edge_sdk.protocol import shamir
from edge_sdk.protocol.enrolment import agree
from edge_sdk.protocol.errors import Rejected
from edge_sdk.protocol.graph import Graph
from edge_sdk.protocol.holding import TAG_BYTES
from edge_sdk.protocol.masking import KEY_BYTES, commit, pair_context
from edge_sdk.protocol.messages import SumMessage, Survivors
from edge_sdk.protocol.ring import Ring

_SUBSETS = 64  # Tried at random for a secret whose first shares are wrong.


@dataclass(frozen=True)
class MaskedSum:
    """All that is known when unmasking begins. It is what the journal keeps."""

    request: Request
    graph: Graph
    meters: tuple[bytes, ...]
    """By position, as are their `Keys.keys`, whether they dealt shares, and whether their vectors are in the sum."""
    keys: tuple[bytes, ...]
    dealt: tuple[bool, ...]
    alive: tuple[bool, ...]
    vector: bytes
    tags: tuple[bytes, ...] = ()
    """By position: `Masked.tags`. A sum that an earlier release stored has none, and is opened by its rules."""

    @property
    def survivors(self) -> list[bytes]:
        """The meters whose vectors are in the sum."""
        return [meter for meter, alive in zip(self.meters, self.alive, strict=True) if alive]

    def holders_alive(self) -> Array:
        """Return, for each position, how many of its holders survive."""
        cohort, holders = self.graph.cohort, self.graph.holders
        # The circle is laid out from position 0's first holder, and far enough past its end for the last one's.
        unrolled = np.resize(np.roll(self.alive, self.graph.reach), cohort + holders - 1)
        return np.convolve(unrolled, np.ones(holders, int), "valid")

    def can_open(self) -> bool:
        """Whether the survivors hold enough shares, and would agree to reveal them."""
        holders = self.holders_alive()[np.array(self.dealt)]
        enough = (holders[holders > 0] >= self.graph.threshold).all()
        return bool(enough) and self.graph.connected(np.array(self.alive))


class Unmasking:
    """A survivor's secret is its self-mask's seed, and a dropout's its mask key. Both can be checked."""

    def __init__(self, context: bytes, masked: MaskedSum) -> None:
        self._context, self._masked, self.graph = context, masked, masked.graph
        self._position = {meter: position for position, meter in enumerate(masked.meters)}
        self._bits = np.packbits(masked.alive).tobytes()
        self._confirmations = np.zeros((self.graph.cohort,) * 2, f"V{TAG_BYTES}")
        """Senders × receivers."""
        self.quorum = masked.graph.quorum if masked.tags else 0
        self.confirmed: set[bytes] = set()
        needed = np.flatnonzero(np.array(masked.dealt) & (masked.holders_alive() > 0)).tolist()
        self._shares: dict[int, dict[int, bytes]] = {dealer: {} for dealer in needed}
        self._secrets: dict[int, bytes] = {}
        self._answered: set[int] = set()

    @property
    def complete(self) -> bool:
        """Whether every secret is known."""
        return not self._shares

    @property
    def has_quorum(self) -> bool:
        """Whether enough survivors have confirmed their list for any to reveal shares."""
        return len(self.confirmed) >= self.quorum

    def has_asked(self, meter: bytes) -> bool:
        """Whether a meter's shares are due. One that has not confirmed must do so first, as the others may need it."""
        return meter in self.confirmed or not self.quorum

    def survivors(self, key: SumMessage, meter: bytes) -> Survivors:
        """Return the list for a meter to confirm or, once it can have been, with all that it needs to reveal."""
        if not (self.has_quorum and meter in self.confirmed):
            return Survivors(key.round, key.name, self._bits)
        position = self._position[meter]
        vector_tags = b"".join(addressed_to(position, self.graph, self._masked.tags, TAG_BYTES))
        return Survivors(key.round, key.name, self._bits, self._confirmations[:, position].tobytes(), vector_tags)

    def confirm(self, meter: bytes, tags: bytes) -> bool:
        """Keep a meter's confirmations, and return whether they are its first."""
        if len(tags) != TAG_BYTES * self.graph.cohort:
            raise Rejected("malformed", "confirmations for another number of meters")
        if meter in self.confirmed:
            return False
        self._confirmations[self._position[meter]] = np.frombuffer(tags, self._confirmations.dtype)
        self.confirmed.add(meter)
        return True

    def add(self, meter: bytes, shares: tuple[bytes, ...]) -> None:
        """Take one holder's shares, and open each secret that now has enough."""
        graph, holder = self.graph, self._position[meter]
        if len(shares) != graph.holders or not set(map(len, shares)) <= {0, shamir.SHARE_BYTES}:
            raise Rejected("malformed", "shares of the wrong number or size")
        self._answered.add(holder)
        for dealer, share in zip(graph.around(holder), shares, strict=True):
            if share and (held := self._shares.get(dealer)) is not None:
                held[graph.index(dealer, holder)] = share
                if len(held) == graph.threshold:
                    self._try(dealer, held)

    def search(self) -> None:
        """Look past wrong shares, for the secrets that are still shut."""
        for dealer, held in list(self._shares.items()):
            if len(held) > self.graph.threshold:
                for subset in self._subsets(list(held.items())):
                    if self._try(dealer, dict(subset)):
                        break

    def _subsets(self, shares: list[tuple[int, bytes]]) -> Iterator[Sequence[tuple[int, bytes]]]:
        """Yield some at random, which is quickest with many to spare, and then enough to avoid any one liar."""
        threshold = self.graph.threshold
        for _ in range(_SUBSETS):
            yield random.sample(shares, threshold)
        yield from itertools.combinations(shares[: threshold + 1], threshold)

    def bad_dealers(self) -> list[bytes]:
        """Return the meters whose secrets stay shut although more than enough of their holders answered."""
        return [
            self._masked.meters[dealer]
            for dealer in self._shares
            if len(self._answered.intersection(self.graph.around(dealer))) > self.graph.threshold
        ]

    def total(self) -> Arrays:
        """Return the sum, or raise `OutOfBounds` if a vector in it was not masked as agreed."""
        masked = self._masked
        ring = Ring(masked.request.layout, self.graph.cohort)
        vector = ring.unpack(masked.vector).copy()
        for dealer, secret in self._secrets.items():
            if masked.alive[dealer]:
                ring.add_mask(vector, secret, negative=True)
                continue
            for peer in self.graph.around(dealer):
                if masked.alive[peer]:
                    context = pair_context(self._context, dealer, peer) if masked.tags else self._context
                    seed = agree(context, secret, masked.keys[peer][:KEY_BYTES])
                    ring.add_mask(vector, seed, negative=peer < dealer)  # The earlier of two meters added theirs.
        return ring.decode(vector, sum(masked.alive))

    def _try(self, dealer: int, shares: dict[int, bytes]) -> bool:
        secret, keys = shamir.combine(shares), self._masked.keys[dealer]
        if self._masked.alive[dealer]:
            right = commit(self._context, secret) == keys[-KEY_BYTES:]
        else:
            right = crypto_scalarmult_base(secret) == keys[:KEY_BYTES]
        if right:
            self._secrets[dealer] = secret
            del self._shares[dealer]
        return right
