"""The meter's half of one secure sum after its vector has left: agreeing on the survivors, and revealing shares.

Of each neighbour a meter reveals one share: of the self-mask if that neighbour's vector is in the sum, and otherwise of
its mask key. Both secrets together would unmask the neighbour. So before it reveals any, a meter makes sure that

1. the list of survivors is safe, and the only one that it ever answers for this sum (`accept`);
2. a quorum of the whole cohort has confirmed the same list (`confirmed`), so that nobody reveals under another;
3. a survivor masked its vector with the neighbours that everybody else was told of (`reveal`).

Bonawitz et al. (2017, Section 6.2) have each meter sign the list. Here it sends each other meter a tag under the key
that the two share. That convinces the receiver just as well, and is checked some fifty times as fast.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.protocol import shamir
from edge_sdk.protocol.enrolment import Keyring
from edge_sdk.protocol.errors import Rejected
from edge_sdk.protocol.graph import ID_BYTES, Graph

TAG_BYTES = 8
"""A forger cannot try tags by itself. It has to send each guess to a meter."""


def unpack_bits(bits: bytes, cohort: int) -> Array:
    """Return a list of one bit a position as booleans."""
    if len(bits) != (cohort + 7) // 8:
        raise Rejected("malformed", "a list of meters for a cohort of another size")
    return np.unpackbits(np.frombuffer(bits, np.uint8), count=cohort).astype(bool)


@dataclass(frozen=True)
class Holding:
    """All that a meter needs once its vector is sent. It opens no mask by itself, and `meter.db` may keep it."""

    graph: Graph
    position: int
    floor: int
    """The fewest survivors that the cohort accepts."""
    dealt: tuple[bool, ...]
    """For each position, whether that meter dealt shares."""
    shares: tuple[bytes, ...]
    """For each neighbour, its share of the self-mask's seed and then of the mask key; empty if it did not deal."""
    survivors: bytes = b""
    """The one list that this meter has accepted, as a bit a position."""
    meters: bytes = b""
    """The cohort's ids, by position."""
    digest: bytes = b""
    """Of all that this meter was told: the request, the roster, the graph and the dealers."""

    @property
    def tagged(self) -> bool:
        """False for a sum that an earlier release stored. It has no tags, and its `dealt` covers only the neighbours.

        Its examples are spent, so it is opened under the rules that it began with.
        """
        return bool(self.meters)

    def vector_tags(self, keyring: Keyring) -> bytes:
        """Return a tag for each neighbour, which says which dealers this meter masked its vector with."""
        return self._tags(keyring, self.graph.around(self.position), self.digest)

    def accept(self, bits: bytes) -> "Holding":
        """Check a survivor list, and bind this meter to it."""
        if self.survivors:
            if bits != self.survivors:
                raise Rejected("unsafe", "a second survivor list, which would open both secrets of a peer")
            return self
        alive = unpack_bits(bits, self.graph.cohort)
        near = alive[self.graph.around(self.position)]
        if alive.sum() < self.floor:
            raise Rejected("unsafe", f"a sum over {alive.sum()} meters, where {self.floor} were agreed")
        if not alive[self.position] or ((alive if self.tagged else near) & ~np.array(self.dealt)).any():
            raise Rejected("unsafe", "a survivor list that contradicts what this meter has seen")
        if near.sum() < self.graph.threshold or not self.graph.connected(alive):
            raise Rejected("unsafe", "a survivor list that leaves too few masks in place")
        return replace(self, survivors=bits)

    def confirmations(self, keyring: Keyring) -> bytes:
        """Return a tag for each position, which says that this meter has accepted its list."""
        return self._tags(keyring, range(self.graph.cohort), self.digest + self.survivors)

    def confirmed(self, keyring: Keyring, tags: bytes) -> bool:
        """Whether a quorum, this meter included, has accepted the same list. `tags` has one from each position."""
        if not tags:
            return not self.tagged
        valid = self._valid(keyring, range(self.graph.cohort), self.digest + self.survivors, tags)
        return int(np.sum(valid)) >= self.graph.quorum

    def reveal(self, keyring: Keyring, vector_tags: bytes) -> tuple[bytes, ...]:
        """Return one of each neighbour's two shares, as the list decides. Call it only once that is `confirmed`.

        A survivor whose tag is wrong may have been told of fewer dealers, and so wear fewer masks than the list
        supposes. Its self-mask then stays shut.
        """
        neighbours, alive = self.graph.around(self.position), unpack_bits(self.survivors, self.graph.cohort)
        well_masked = self._valid(keyring, neighbours, self.digest, vector_tags)
        revealed = []
        for peer, pair, safe in zip(neighbours, self.shares, well_masked, strict=True):
            if alive[peer]:
                revealed.append(pair[: shamir.SHARE_BYTES] if safe else b"")
            else:
                revealed.append(pair[shamir.SHARE_BYTES :])
        return tuple(revealed)

    def _tags(self, keyring: Keyring, peers: Sequence[int], statement: bytes, *, outgoing: bool = True) -> bytes:
        """Return this meter's tag of a statement for each peer, or the tag that each peer should have made."""
        keys = keyring.keys([self.meters[peer * ID_BYTES : (peer + 1) * ID_BYTES] for peer in peers])
        # A tag says which way it goes, or a meter's own could be handed back to it as the other's.
        down, up = statement + b"<", statement + b">"
        tags = []
        for peer, key in zip(peers, keys, strict=True):
            tagged = up if (self.position < peer) == outgoing else down
            tags.append(hashlib.blake2b(key + tagged, digest_size=TAG_BYTES).digest())
        return b"".join(tags)

    def _valid(self, keyring: Keyring, senders: Sequence[int], statement: bytes, tags: bytes) -> Array:
        """Return whether each sender's tag is right. This meter needs none from itself."""
        if not self.tagged:
            return np.ones(len(senders), bool)
        expected = self._tags(keyring, senders, statement, outgoing=False)
        if len(tags) != len(expected):
            return np.zeros(len(senders), bool)
        valid = np.frombuffer(tags, np.uint64) == np.frombuffer(expected, np.uint64)  # A word each, so in even time.
        valid[senders.index(self.position)] = True
        return np.asarray(valid)
