"""Real meters in one secure sum, with the test in the coordinator's place."""

from contextlib import contextmanager

import numpy as np
import pytest
from nacl.signing import SigningKey

from benchmarks.sum_rig import FLEET, NAME, BareMeter
from coordinator.summing.seating import addressed_to
from edge_sdk.core.model import BlobRef
from edge_sdk.core.sums import Field, Request
from edge_sdk.protocol import messages as m
from edge_sdk.protocol import shamir
from edge_sdk.protocol.errors import Rejected
from edge_sdk.protocol.graph import Graph, draw_seats
from edge_sdk.protocol.masking import sum_context

ROUND = b"r" * 16
IDS = (ROUND, NAME)
CONTEXT = sum_context(FLEET, *IDS)
INSTALLER = SigningKey(b"i" * 32)
"""An enrolment key that the coordinator does not have."""


@contextmanager
def rejected(kind, words=""):
    """Expect a refusal of this kind, which is what the operator's counts go by."""
    with pytest.raises(Rejected, match=words or None) as caught:
        yield
    assert caught.value.kind == kind


def request(values=2, least_meters=0):
    return Request(NAME, {NAME: Field((values,), 1000.0)}, least_meters=least_meters)


def call(asked=None, round_id=ROUND):
    return m.Call(round_id, BlobRef.of(b""), (asked or request(),))


def bits(cohort, *dropped):
    return np.packbits([position not in dropped for position in range(cohort)]).tobytes()


class Circle:
    """Meters that have offered keys and been seated. All that follows goes by position.

    Every value of a meter is its number plus one. A meter's refusal is raised.
    """

    def __init__(self, cohort=5, holders=None, threshold=None, asked=None, floor=3, key=None, meters=None, least=3):
        self.least = least
        meters = meters or [BareMeter(number, floor, key) for number in range(cohort)]
        holders = holders or len(meters)
        self.graph = Graph(len(meters), holders, threshold or holders // 2 + 1)
        self.offers = {meter.id: meter.replies(call(asked))[0] for meter in meters}
        self.roster = b"".join(meter + offer.keys[:8] for meter, offer in sorted(self.offers.items()))
        by_id = {meter.id: meter for meter in meters}
        self.meters = [by_id[seat[:8]] for seat in draw_seats(CONTEXT, self.roster)]
        self.keys = [self.offers[meter.id].keys for meter in self.meters]
        self.certificates = {meter.id: self.offers[meter.id].certificate or meter.certificate() for meter in meters}
        self.sealed, self.masked, self.confirmed = {}, {}, {}

    def tell(self, position, message):
        """Return a meter's answer, having given it any certificates that it asks for."""
        meter = self.meters[position]
        meter.sent.clear()
        meter.part.instructed(message)
        (answer,) = meter.sent or [None]
        if isinstance(answer, m.CertificatesWanted):
            return self.tell(position, m.Certificates(*IDS, tuple(map(self.certificates.get, answer.meters))))
        return answer

    def everyone(self, *but):
        return [position for position in range(self.graph.cohort) if position not in but]

    def neighbours(self, position):
        keys = tuple(self.keys[peer][:32] for peer in self.graph.around(position))
        return m.Neighbours(*IDS, self.roster, self.graph.threshold, keys, self.least)

    def deal(self, *but):
        self.sealed |= {at: self.tell(at, self.neighbours(at)).sealed for at in self.everyone(*but)}
        return self

    def relay(self, holder, *hidden):
        """Some dealers can be `hidden` from the holder."""
        silent = (*self.everyone(*self.sealed), *hidden)
        sealed = tuple(
            b"" if dealer in silent else self.sealed[dealer][self.graph.index(dealer, holder)]
            for dealer in self.graph.around(holder)
        )
        return m.Relay(*IDS, bits(self.graph.cohort, *silent), sealed)

    def mask(self, *but):
        self.masked |= {at: self.tell(at, self.relay(at)) for at in self.sealed if at not in but}
        return self

    def holding(self, position):
        return self.meters[position].part._holdings[m.SumMessage(*IDS)]

    def confirm(self, survivors, positions=None):
        for at in self.masked if positions is None else positions:
            self.confirmed[at] = self.tell(at, m.Survivors(*IDS, survivors)).tags
        return self

    def survivors(self, holder, survivors):
        """Return the list with every confirmation and every vector's tag that the meters have given."""
        confirmations = b"".join(self.confirmed.get(at, b"")[8 * holder :][:8] or bytes(8) for at in self.everyone())
        tags = [self.masked[at].tags if at in self.masked else b"" for at in self.everyone()]
        return m.Survivors(*IDS, survivors, confirmations, b"".join(addressed_to(holder, self.graph, tags, 8)))

    def reveal(self, survivors, positions=None):
        """Return the shares of each holder that gives any."""
        asked = self.masked if positions is None else positions
        answers = {at: self.tell(at, self.survivors(at, survivors)) for at in asked}
        return {at: answer.shares for at, answer in answers.items() if isinstance(answer, m.Reveal)}

    def secret(self, dealer, revealed):
        """Return what some holders' shares of a dealer give, or None if they are too few."""
        graph = self.graph
        holders = set(graph.around(dealer)).intersection(revealed)
        shares = {graph.index(dealer, at): revealed[at][graph.index(at, dealer)] for at in holders}
        shares = {index: share for index, share in shares.items() if share}
        return shamir.combine(shares) if len(shares) >= graph.threshold else None
