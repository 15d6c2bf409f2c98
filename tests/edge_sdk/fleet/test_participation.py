"""One meter's answers through a sum, with repeats, restarts and instructions that it must refuse."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from edge_sdk.core.model import BlobRef
from edge_sdk.core.sums import Field
from edge_sdk.fleet.budget import Budget
from edge_sdk.fleet.ledger import Ledger, Spending
from edge_sdk.fleet.membership import Limits, Membership
from edge_sdk.fleet.participation import Participation
from edge_sdk.io.store.database import Database
from edge_sdk.protocol import messages as m
from edge_sdk.protocol.invite import Invite
from edge_sdk.protocol.ring import Ring
from tests.sum_bench import FLEET, IDS, NAME, ROUND, Circle, bits, rejected, request

CALL = m.Call(ROUND, BlobRef.of(b""), (request(), replace(request(), name="unanswered")))
KEY, EXAMPLES = m.SumMessage(*IDS), Spending("e", (1, 2))
RESTARTED, NOTHING = m.Decline(*IDS, "restarted"), m.Decline(ROUND, "unanswered", m.NOTHING_TO_GIVE)


class Member:
    """Stands at position 0 of a circle of five."""

    def __init__(self, spending=EXAMPLES, floor=3):
        self.spending, self.circle, self.sent = spending, Circle(), []
        self.membership = Membership(Invite("", FLEET, b"m", b"", b""), b"", Limits(floor))
        database = Database(None, 1)
        self.ledger, self.budget = Ledger(database, self.membership.limits), Budget(database, 8)
        self.restart()

    def restart(self):
        trainer = SimpleNamespace(answer=self.answer)
        self.part = Participation(self.membership, self.ledger, self.budget, trainer, self.sent.append)

    def answer(self, call, open_model):
        return {NAME: ({NAME: np.ones(open_model(call.model))}, self.spending)}

    def replies(self, act, *arguments):
        self.sent.clear()
        act(*arguments)
        return list(self.sent)

    def told(self, message):
        (reply,) = self.replies(self.part.instructed, message) or [None]
        return reply

    def train(self, call=CALL, open_model=lambda _: 2):
        self.part.called(call)
        return self.replies(self.part.train, call, open_model)

    def deal(self):
        self.circle.keys[0] = self.train()[0].keys
        self.circle.deal(0).sealed[0] = self.told(self.circle.neighbours(0)).sealed
        return self

    def mask(self):
        return self.deal().told(self.circle.relay(0))


def test_each_instruction_gets_the_same_answer_when_it_is_repeated():
    member = Member()
    assert (member.part.waiting_call, member.part.problem) == (None, "")
    assert member.replies(member.part.called, CALL) == [] == member.replies(member.part.called, CALL)
    assert member.part.waiting_call == CALL
    masked, circle = member.mask(), member.circle
    assert member.replies(member.part.called, CALL) == [m.Keys(*IDS, circle.keys[0]), NOTHING]
    assert member.told(circle.neighbours(0)) == m.Shares(*IDS, circle.sealed[0])
    assert member.told(circle.relay(0)) == masked == m.Masked.of(*IDS, masked.data)
    reveal = member.told(m.Survivors(*IDS, bits(5)))
    assert member.told(m.Survivors(*IDS, bits(5))) == reveal == m.Reveal(*IDS, reveal.shares)
    assert [*map(len, reveal.shares)] == [33] * 5 and all(circle.mask(1)[1].shares) and not member.part.problem


def test_shares_are_dealt_once_before_the_vector_too():
    member = Member().deal()
    assert member.told(member.circle.neighbours(0)).sealed == member.circle.sealed[0]


@pytest.mark.parametrize("restart", [False, True])
def test_a_second_survivor_list_is_refused_even_after_a_restart(restart):
    (member := Member()).mask()
    reveal = member.told(m.Survivors(*IDS, bits(5)))
    if restart:
        member.restart()
    with rejected("unsafe", "second survivor list"):
        member.told(m.Survivors(*IDS, bits(5, 4)))
    (decline,) = member.sent
    assert decline == m.Decline(*IDS, decline.reason) and "second" in decline.reason and "second" in member.part.problem
    assert member.told(m.Survivors(*IDS, bits(5))) == reveal


def test_a_meter_that_has_restarted_declines_what_it_has_no_secrets_for():
    member = Member(Spending())
    member.mask()
    assert member.part.unsettled == set() and member.told(m.Survivors(*IDS, bits(5))).shares
    member.restart()
    assert [member.told(each) for each in (member.circle.relay(0), m.Survivors(*IDS, bits(5)))] == [RESTARTED] * 2


def test_a_round_is_never_answered_twice_and_its_shares_outlast_the_next_call():
    (member := Member()).mask()
    member.restart()
    assert member.part.unsettled == {KEY}
    assert member.train()[0] == m.Decline(*IDS, "Refusal") and "answered that round before" in member.part.problem
    assert isinstance(member.train(replace(CALL, round=b"next"))[0], m.Keys) and member.part.problem == ""
    assert member.told(m.Survivors(*IDS, bits(5))).shares and member.told(member.circle.relay(0)) == RESTARTED


def test_shares_that_guard_no_examples_are_dropped_at_the_next_call():
    (member := Member(Spending())).mask()
    member.train(replace(CALL, round=b"next"))
    assert member.told(m.Survivors(*IDS, bits(5))) == RESTARTED


@pytest.mark.parametrize(
    ("revealed", "spent", "sent"), [(False, False, set()), (False, True, {1, 2}), (True, False, {1, 2})]
)
def test_an_outcome_settles_the_ledger_and_ends_the_sum(revealed, spent, sent):
    (member := Member()).mask()
    assert member.part.unsettled == {KEY} and member.ledger.sent("e") == {1, 2}
    if revealed:
        member.told(m.Survivors(*IDS, bits(5)))
    assert [member.told(m.Outcome(*IDS, spent)) for _ in range(2)] == [None, None]
    assert member.part.unsettled == set() and member.ledger.sent("e") == sent
    assert [member.told(each) for each in (member.circle.relay(0), m.Survivors(*IDS, bits(5)))] == [RESTARTED] * 2


def test_a_noisy_vector_is_charged_before_it_leaves():
    (member := Member(Spending(cost=1.0))).mask()
    assert member.budget.used == member.sent[-1].spent == 1 and member.part.unsettled == set()
    member.told(m.Outcome(*IDS, False))
    assert member.budget.used == 1


def test_a_vector_that_the_budget_no_longer_covers_stays_at_home():
    member = Member(Spending(cost=1.0))
    member.budget.charge(2.0)
    with rejected("unsafe", "privacy budget"):
        member.mask()
    assert member.budget.used == 2 and isinstance(member.sent[-1], m.Decline)


def test_a_refused_instruction_ends_the_meters_part_in_that_sum():
    member = Member(floor=6)
    member.circle.keys[0] = member.train()[0].keys
    with rejected("unsafe", "floor is 6"):
        member.told(member.circle.neighbours(0))
    assert member.told(member.circle.neighbours(0)) == RESTARTED


def test_a_second_unsafe_list_in_a_row_is_refused_like_the_first():
    (member := Member()).mask()
    for _ in range(2):
        with rejected("unsafe"):
            member.told(m.Survivors(*IDS, bits(5, 0)))


def test_an_instruction_out_of_turn_is_refused():
    early = Member()
    early.train()
    for member, message in ((early, m.Relay(*IDS, ())), (Member().deal(), m.Keys(*IDS, b""))):
        with rejected("unexpected", "out of turn"):
            member.told(message)


def test_a_call_with_an_impossible_layout_is_refused_and_a_failing_method_declines():
    member = Member()
    with rejected("malformed"):
        member.part.called(replace(CALL, requests=(replace(request(), layout={NAME: Field((1,), 0.0)}),)))
    assert member.train(open_model=lambda _: 3) == [
        m.Decline(ROUND, each.name, "OutOfBounds") for each in CALL.requests
    ]
    assert "has shape" in member.part.problem


def test_a_call_is_given_up_when_the_round_has_gone_on_without_the_meter():
    part = Member().part
    assert part.still_called(b"any")
    part.called(CALL)
    assert part.still_called(ROUND) and part.waiting_call == CALL
    assert not part.still_called(b"next") and part.waiting_call is None
    part.called(CALL)
    assert part.waiting_call == CALL


def test_only_chunks_within_its_own_vector_are_sent():
    member = Member().deal()
    assert member.replies(member.part.wanted, m.Want(b"", 0, 1)) == []
    masked = member.told(member.circle.relay(0))
    digest = masked.ref.digest
    assert member.replies(member.part.wanted, m.Want(digest, 3, 5)) == [m.Chunk(digest, 3, masked.data[3:8])]
    assert member.replies(member.part.wanted, m.Want(b"other", 3, 5)) == []
    with rejected("chunk"):
        member.part.wanted(m.Want(digest, 1, Ring(request().layout, 5).size))
