"""The meter's half of one secure sum, up to the moment that its vector leaves (Bonawitz et al. 2017).

A meter hides its vector under two kinds of mask. It shares one with each neighbour, which one of them adds and the
other subtracts, so that these cancel in the sum. The other is its self-mask. Its neighbours hold Shamir shares of the
secrets behind both kinds, and later reveal one or the other but never both: see `holding.py`.

    the coordinator sends    the meter checks                                 and answers
    Call                     its privacy budget                               Keys
    Neighbours               the certificates, its own nonce, the draw        Shares    `Masker.deal`
    Relay                    that each neighbour saw the same sum as it did   Masked    `Masker.mask`

Nothing here takes the coordinator's word. Shares are encrypted under a digest of the request, the roster and the graph,
so a neighbour that was told anything else cannot read them. The roster holds this meter's fresh nonce, so nothing from
an earlier sum fits that digest.
"""

import hashlib
import os

import msgpack
import numpy as np
from nacl import bindings as sodium
from nacl.exceptions import CryptoError

from edge_sdk.core.arrays import Arrays
from edge_sdk.core.sums import Request
from edge_sdk.protocol import shamir
from edge_sdk.protocol.enrolment import Keyring, agree, colluders_among
from edge_sdk.protocol.errors import Rejected, UnreadableShares
from edge_sdk.protocol.graph import ID_BYTES, NONCE_BYTES, Graph, draw_seats
from edge_sdk.protocol.holding import Holding, unpack_bits
from edge_sdk.protocol.messages import Neighbours, Relay
from edge_sdk.protocol.noise import clipped, own_share, with_noise
from edge_sdk.protocol.ring import Ring, check_arrays

KEY_BYTES = 32
"""Of a public mask key, and of the commitment to a self-mask."""
SEALED_BYTES = 2 * shamir.SHARE_BYTES + sodium.crypto_aead_chacha20poly1305_ietf_ABYTES


def sum_context(fleet: bytes, round_id: bytes, name: str) -> bytes:
    """Return the value that binds every key of a sum to its fleet, round and name."""
    return hashlib.blake2b(fleet + round_id + name.encode(), digest_size=32, person=b"edge-sdk sum").digest()


def commit(context: bytes, seed: bytes) -> bytes:
    """Return the commitment by which a recovered self-mask seed is known to be right."""
    return hashlib.blake2b(seed, digest_size=KEY_BYTES, key=context, person=b"edge-sdk commit").digest()


def pair_context(context: bytes, first: int, second: int) -> bytes:
    """Return the value that binds a mask to the two positions that share it.

    X25519 gives one result for several public keys. Without the positions, a colluder could offer a variant of another
    meter's key, and a neighbour of both would add and subtract the same mask.
    """
    return context + _nonce(min(first, second)) + _nonce(max(first, second))


class Masker:
    """Secrets for one attempt at one sum. They live in memory alone, so a restart cannot reuse a mask.

    Args:
        context: From `sum_context`.
        request: What is summed.
        arrays: This home's part. For a noisy sum it may be empty, and is clipped and given its noise here.
        min_meters: The fewest meters in any sum that this household joins.
        keyring: It must know the whole cohort by the time of `deal`.
    """

    def __init__(self, context: bytes, request: Request, arrays: Arrays, min_meters: int, keyring: Keyring) -> None:
        if noise := own_share(request):  # The layout's bounds are those of a clipped update.
            arrays = clipped(arrays, request.layout, noise.clip)
        check_arrays(request.layout, arrays)
        self._context, self._request, self._arrays, self._keyring = context, request, arrays, keyring
        self._min_meters = min_meters
        self._mask_key = os.urandom(shamir.SECRET_BYTES)
        self._seed = os.urandom(shamir.SECRET_BYTES)
        self._public_key = sodium.crypto_scalarmult_base(self._mask_key)
        self.keys = self._public_key + commit(context, self._seed)

    def take_seat(self, neighbours: Neighbours) -> list[bytes]:
        """Check the cohort and find this meter's place in it. Return the cohort's ids, in their order of seats."""
        seats = draw_seats(self._context, neighbours.roster)
        colluders = colluders_among(len(seats), countersigned=bool(self._keyring.certificate))
        graph = Graph(len(seats), len(neighbours.keys), neighbours.threshold, colluders)
        if not graph.resists_colluders:
            raise Rejected("unsafe", f"{graph.holders} holders are too few against {colluders} colluding meters")
        # It is the others who would open this meter's vector, so only a minimum that they all hold to counts.
        self._least = max(neighbours.least_meters, self._request.least_meters, graph.quorum)
        if not self._min_meters <= self._least <= graph.cohort:
            sizes = f"a cohort of {graph.cohort} whose sum opens with {self._least}"
            raise Rejected("unsafe", f"{sizes}; this meter needs {self._min_meters}")

        self._graph, self._position = graph, self._own_seat(seats)
        self._peer_keys = neighbours.keys
        for peer, key in zip(graph.around(self._position), self._peer_keys, strict=True):
            if len(key) != KEY_BYTES or key[:NONCE_BYTES] != seats[peer][ID_BYTES:]:
                raise Rejected("unsafe", "neighbours other than those that the draw gives")

        own_share(self._request, colluders)  # A refusal now costs the others no work on this meter's shares.
        self._meters = [seat[:ID_BYTES] for seat in seats]
        told = msgpack.packb((self._request, neighbours.roster, graph, self._least), default=vars)
        self._digest = hashlib.blake2b(told, digest_size=32, key=self._context).digest()
        return self._meters

    def deal(self) -> tuple[bytes, ...]:
        """Share the self-mask's seed and the mask key among the neighbours, encrypted to each."""
        graph = self._graph
        if self._keyring.unknown(self._meters):
            raise Rejected("unsafe", "a cohort with a meter that has shown no certificate")
        shared = self._keyring.keys(self._meters[peer] for peer in graph.around(self._position))
        self._share_keys = [hashlib.blake2b(self._digest, digest_size=32, key=key).digest() for key in shared]

        seed_shares = shamir.split(self._seed, graph.holders, graph.threshold)
        key_shares = shamir.split(self._mask_key, graph.holders, graph.threshold)
        pairs = [seed + key for seed, key in zip(seed_shares, key_shares, strict=True)]
        self._own_pair = pairs[graph.reach]
        # The public mask key goes in as associated data, which is how a neighbour knows that key to be this meter's.
        sealed = [
            sodium.crypto_aead_chacha20poly1305_ietf_encrypt(pair, self._public_key, _nonce(self._position), key)
            for pair, key in zip(pairs, self._share_keys, strict=True)
        ]
        sealed[graph.reach] = b""
        return tuple(sealed)

    def mask(self, relay: Relay) -> tuple[bytes, Holding]:
        """Return the noisy vector under its self-mask and a mask for each neighbour that dealt, and what to keep."""
        graph = self._graph
        dealt = unpack_bits(relay.dealt, graph.cohort)
        shares = self._unseal(relay, dealt.tolist())
        if not dealt[self._position] or sum(map(bool, shares)) < graph.threshold:
            raise Rejected("unsafe", "too few neighbours dealt shares to hide this meter's vector")

        ring = Ring(self._request.layout, graph.cohort)
        vector = ring.encode(with_noise(self._arrays, self._request, graph.colluders))
        ring.add_mask(vector, self._seed)
        for peer, key in zip(graph.around(self._position), self._peer_keys, strict=True):
            if dealt[peer] and peer != self._position:
                seed = agree(pair_context(self._context, self._position, peer), self._mask_key, key)
                ring.add_mask(vector, seed, negative=peer < self._position)

        digest = hashlib.blake2b(np.packbits(dealt).tobytes(), digest_size=32, key=self._digest).digest()
        meters, dealers = b"".join(self._meters), tuple(dealt.tolist())
        return ring.pack(vector), Holding(graph, self._position, self._least, dealers, shares, b"", meters, digest)

    def _own_seat(self, seats: list[bytes]) -> int:
        own_entry = self._keyring.meter + self._public_key[:NONCE_BYTES]
        if own_entry not in seats:
            raise Rejected("unsafe", "a roster without this meter's fresh key, as of an earlier round")
        return seats.index(own_entry)

    def _unseal(self, relay: Relay, dealt: list[bool]) -> tuple[bytes, ...]:
        """Return each neighbour's two shares, or nothing for one that did not deal."""
        graph = self._graph
        if len(relay.sealed) != graph.holders:
            raise Rejected("malformed", "shares for another number of neighbours")
        shares, unreadable = [b""] * graph.holders, []
        shares[graph.reach] = self._own_pair
        for index, peer in enumerate(graph.around(self._position)):
            if dealt[peer] and peer != self._position:
                try:
                    shares[index] = sodium.crypto_aead_chacha20poly1305_ietf_decrypt(
                        relay.sealed[index], self._peer_keys[index], _nonce(peer), self._share_keys[index]
                    )
                except (CryptoError, ValueError):
                    unreadable.append(peer)
        if unreadable:  # The mask key might be the coordinator's own, and a mask under it would hide nothing.
            raise UnreadableShares(tuple(unreadable))
        return tuple(shares)


def _nonce(dealer: int) -> bytes:
    # Each pair's key for a sum is used once in each direction.
    return dealer.to_bytes(sodium.crypto_aead_chacha20poly1305_ietf_NPUBBYTES, "big")
