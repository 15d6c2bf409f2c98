"""The first two stages of a secure sum: taking the meters' keys, seating them, and relaying their shares.

The coordinator only carries these. Each meter checks the certificates and the draw for itself, and refuses the sum if
they are wrong. So what is checked here is whatever one bad meter could send that would make all the others refuse.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from coordinator.config.settings import Rules
from coordinator.summing.sizing import graph_for
from edge_sdk.protocol import messages as m
from edge_sdk.protocol.enrolment import agree, colluders_among, verify
from edge_sdk.protocol.errors import Rejected
from edge_sdk.protocol.graph import ID_BYTES, NONCE_BYTES, Graph, draw_seats
from edge_sdk.protocol.masking import KEY_BYTES, SEALED_BYTES

_PROBE = os.urandom(32)


class Seating:
    """Who takes part in one sum, and where. Positions exist once `draw` has been called.

    Args:
        fleet: The fleet's id.
        context: From `sum_context`.
        certify: Returns the coordinator's own certificate for a meter.
    """

    def __init__(self, fleet: bytes, context: bytes, certify: Callable[[bytes], bytes]) -> None:
        self._fleet, self._context, self._certify = fleet, context, certify
        self._offers: dict[bytes, m.Keys] = {}
        self._issued: dict[bytes, bytes] = {}

    def take_keys(self, meter: bytes, offer: m.Keys) -> None:
        """Keep a meter's keys, or raise `Rejected`."""
        mask_key = offer.keys[:KEY_BYTES]
        if len(offer.keys) != 2 * KEY_BYTES:
            raise Rejected("malformed", "keys of the wrong size")
        agree(self._context, _PROBE, mask_key)  # It refuses a key of low order.
        if offer.enrolment_key:
            certified, lasting_key = verify(offer.certificate, offer.enrolment_key, self._fleet)
            agree(self._context, _PROBE, lasting_key)
            if certified != meter:
                raise Rejected("forged", "another meter's certificate")
        self._offers[meter] = offer

    def candidates(self) -> list[bytes]:
        """Return the meters under the most common enrolment key. Meters under different ones refuse each other."""
        [(usual, _)] = Counter(offer.enrolment_key for offer in self._offers.values()).most_common(1)
        return [meter for meter, offer in self._offers.items() if offer.enrolment_key == usual]

    def draw(self, meters: Iterable[bytes], rules: Rules) -> None:
        """Seat these candidates, as each of them will."""
        self._roster = b"".join(meter + self._offers[meter].keys[:NONCE_BYTES] for meter in sorted(meters))
        self.meters = tuple(seat[:ID_BYTES] for seat in draw_seats(self._context, self._roster))
        self.position = {meter: position for position, meter in enumerate(self.meters)}
        self.keys = tuple(self._offers[meter].keys for meter in self.meters)
        self._countersigned = bool(self._offers[self.meters[0]].enrolment_key)
        cohort = len(self.meters)
        self.graph = graph_for(cohort, rules, colluders_among(cohort, countersigned=self._countersigned))
        self.sealed = [b""] * cohort
        """By position: the shares that the meter dealt, one for each of its holders."""

    def neighbours(self, key: m.SumMessage, meter: bytes, least_meters: int) -> m.Neighbours:
        """Return what a meter needs to deal its shares."""
        keys = tuple(self.keys[peer][:KEY_BYTES] for peer in self.graph.around(self.position[meter]))
        return m.Neighbours(key.round, key.name, self._roster, self.graph.threshold, keys, least_meters)

    def certificates(self, wanted: m.CertificatesWanted) -> m.Certificates:
        """Return the certificates that a meter has asked for."""
        if len(wanted.meters) > m.MOST_CERTIFICATES or not self.position.keys() >= set(wanted.meters):
            raise Rejected("malformed", "a request for too many certificates, or for some outside the cohort")
        return m.Certificates(wanted.round, wanted.name, tuple(map(self._certificate, wanted.meters)))

    def take_shares(self, meter: bytes, sealed: tuple[bytes, ...]) -> None:
        """Keep the shares that a meter has dealt, or raise `Rejected`."""
        own = self.graph.reach
        before, after = sealed[:own], sealed[own + 1 :]
        if len(sealed) != self.graph.holders or set(map(len, before + after)) != {SEALED_BYTES}:
            raise Rejected("malformed", "shares of the wrong number or size")
        self.sealed[self.position[meter]] = b"".join((*before, bytes(SEALED_BYTES), *after))

    def _certificate(self, meter: bytes) -> bytes:
        if self._countersigned:
            return self._offers[meter].certificate
        if meter not in self._issued:
            self._issued[meter] = self._certify(meter)
        return self._issued[meter]


def addressed_to(holder: int, graph: Graph, sent: Sequence[bytes], size: int) -> list[bytes]:
    """Return what each neighbour has sent for one holder, or zeros from one that has sent nothing.

    Args:
        holder: Its position.
        graph: The sum's.
        sent: By position, `size` bytes for each of that meter's holders in turn, or nothing.
        size: Of one item.
    """
    items = []
    for sender in graph.around(holder):
        start = graph.index(sender, holder) * size
        items.append(sent[sender][start : start + size] or bytes(size))
    return items
