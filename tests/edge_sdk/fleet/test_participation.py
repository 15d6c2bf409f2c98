"""One meter's answers through a sum, with repeats, restarts and instructions that it must refuse."""

import copy
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.sum_rig import NAME, BareMeter
from edge_sdk.core.sums import Field, Noise
from edge_sdk.fleet import sent
from edge_sdk.fleet.sent import Spending
from edge_sdk.protocol import messages as m
from edge_sdk.protocol.ring import Ring
from tests.sum_bench import IDS, INSTALLER, ROUND, Circle, bits, call, rejected, request

CALL = replace(call(), requests=(request(), replace(request(), name="unanswered")))
KEY, EXAMPLES = m.SumMessage(*IDS), Spending("e", (1, 2))
RESTARTED, NOTHING = m.Decline(*IDS, "restarted"), m.Decline(ROUND, "unanswered", m.NOTHING_TO_GIVE)
EVERYONE = m.Survivors(*IDS, bits(5))


def seated(spending=EXAMPLES, floor=3):
    """Return a circle of five, and the meter at its position 0."""
    meters = [BareMeter(number, floor) for number in range(5)]
    for meter in meters:
        meter.spending = spending
    circle = Circle(meters=meters)
    return circle, circle.meters[0]


def masked(spending=EXAMPLES):
    circle, meter = seated(spending)
    return circle.deal().mask(), meter


def test_a_call_is_trained_on_once_and_a_repeat_gets_the_same_keys():
    meter = BareMeter(0)
    assert (meter.part.waiting_call, meter.part.problem) == (None, "")
    for _ in range(2):
        meter.part.called(CALL)
    assert meter.part.waiting_call == CALL and not meter.sent
    keys, nothing = meter.replies(CALL)
    assert (keys, nothing) == (m.Keys(*IDS, keys.keys), NOTHING) and meter.replies(CALL) == [keys, nothing]


def test_each_instruction_gets_the_same_answer_when_it_is_repeated():
    circle, meter = seated()
    assert circle.deal().tell(0, circle.neighbours(0)) == m.Shares(*IDS, circle.sealed[0])
    assert circle.mask().tell(0, circle.neighbours(0)) == m.Shares(*IDS, circle.sealed[0])
    assert circle.tell(0, circle.relay(0)) == circle.masked[0] and circle.masked[0].round == ROUND
    assert circle.confirm(bits(5)).tell(0, EVERYONE) == m.Confirm(*IDS, circle.confirmed[0])
    reveal = circle.tell(0, circle.survivors(0, bits(5)))
    assert circle.tell(0, circle.survivors(0, bits(5))) == reveal == m.Reveal(*IDS, reveal.shares)
    assert [*map(len, reveal.shares)] == [33] * 5 and not meter.part.problem


def test_only_the_cohorts_certificates_are_kept_and_a_repeat_gets_no_answer():
    circle, meter = seated()
    (wanted,) = meter.replies(circle.neighbours(0))
    assert wanted == m.CertificatesWanted(*IDS, tuple(each.id for each in circle.meters[1:]))
    some = m.Certificates(*IDS, (BareMeter(9).certificate(), circle.certificates[wanted.meters[0]]))
    assert meter.replies(some) == [replace(wanted, meters=wanted.meters[1:])] and meter.replies(some) == []
    meter.restart()
    assert meter.part._keyring.shared.keys() == {wanted.meters[0]}


def test_agreed_keys_are_forgotten_under_another_enrolment_key_or_when_they_are_too_many(monkeypatch):
    circle, meter = masked()
    meter.membership = replace(meter.membership, invite=meter.membership.invite.countersigned(INSTALLER))
    for _ in range(2):
        meter.restart()
        assert not meter.part._keyring.shared
    for most, kept in ((4, 4), (3, 0), (4, 0)):
        monkeypatch.setattr(sent, "_MOST_PEERS", most)
        circle.meters[1].restart()
        assert len(circle.meters[1].part._keyring.shared) == kept


@pytest.mark.parametrize("restart", [False, True])
def test_a_second_survivor_list_is_refused_even_after_a_restart(restart):
    circle, meter = masked()
    circle.confirm(bits(5))
    if restart:
        meter.restart()
    with rejected("unsafe", "second survivor list"):
        circle.tell(0, m.Survivors(*IDS, bits(5, 4)))
    (decline,) = meter.sent
    assert decline == m.Decline(*IDS, decline.reason) and "second" in decline.reason and "second" in meter.part.problem
    assert all(circle.reveal(bits(5))[0])


def test_a_meter_that_has_restarted_declines_what_it_has_no_secrets_for():
    circle, meter = masked(Spending())
    assert meter.part.unsettled == set() and circle.tell(0, EVERYONE).tags
    meter.restart()
    assert [circle.tell(0, each) for each in (circle.relay(0), EVERYONE)] == [RESTARTED] * 2


def test_a_round_is_never_answered_twice_and_its_shares_outlast_the_next_call():
    circle, meter = masked()
    meter.restart()
    assert meter.part.unsettled == {KEY}
    assert meter.replies(call()) == [m.Decline(*IDS, "Refusal")] and "answered that round before" in meter.part.problem
    assert isinstance(meter.replies(call(round_id=b"next"))[0], m.Keys) and meter.part.problem == ""
    assert circle.tell(0, EVERYONE).tags and circle.tell(0, circle.relay(0)) == RESTARTED


def test_shares_that_guard_no_examples_are_dropped_at_the_next_call():
    circle, meter = masked(Spending())
    meter.replies(call(round_id=b"next"))
    assert circle.tell(0, EVERYONE) == RESTARTED


@pytest.mark.parametrize(
    ("confirmed", "spent", "sent"), [(False, False, set()), (False, True, {1, 2}), (True, False, {1, 2})]
)
def test_an_outcome_settles_the_record_and_ends_the_sum(confirmed, spent, sent):
    circle, meter = masked()
    assert meter.part.unsettled == {KEY} and meter.record.sent("e") == {1, 2}
    if confirmed:
        circle.tell(0, EVERYONE)
    assert [circle.tell(0, m.Outcome(*IDS, spent)) for _ in range(2)] == [None, None]
    assert meter.part.unsettled == set() and meter.record.sent("e") == sent
    assert [circle.tell(0, each) for each in (circle.relay(0), EVERYONE)] == [RESTARTED] * 2


def test_a_noisy_vector_is_charged_once_before_it_leaves():
    circle, meter = masked(Spending(cost=1.0))
    assert meter.budget.used == circle.tell(0, circle.relay(0)).spent == 1 and meter.part.unsettled == set()
    circle.tell(0, m.Outcome(*IDS, False))
    assert meter.budget.used == 1


def test_a_vector_that_the_budget_no_longer_covers_stays_at_home():
    circle, meter = seated(Spending(cost=1.0))
    meter.budget.charge(2.0)
    with rejected("unsafe", "privacy budget"):
        circle.deal().tell(0, circle.relay(0))
    assert meter.budget.used == 2 and isinstance(meter.sent[-1], m.Decline)


def test_a_refused_instruction_ends_the_meters_part_in_that_sum():
    circle, _ = seated(floor=6)
    with rejected("unsafe", "needs 6"):
        circle.tell(0, circle.neighbours(0))
    assert circle.tell(0, circle.neighbours(0)) == RESTARTED


def test_a_second_unsafe_list_in_a_row_is_refused_like_the_first():
    circle, _ = masked()
    for _ in range(2):
        with rejected("unsafe"):
            circle.tell(0, m.Survivors(*IDS, bits(5, 0)))


@pytest.mark.parametrize("message", [m.Relay(*IDS, b"", ()), m.Certificates(*IDS, ()), m.Keys(*IDS, b"")])
def test_an_instruction_out_of_turn_is_refused(message):
    with rejected("unexpected", "out of turn"):
        seated()[0].tell(0, message)


def test_a_call_with_an_impossible_layout_is_refused_and_a_failing_method_declines():
    meter = BareMeter(0)
    with rejected("malformed"):
        meter.part.called(call(replace(request(), layout={NAME: Field((1,), 0.0)})))
    meter.values = np.inf
    assert meter.replies(CALL) == [m.Decline(ROUND, each.name, "OutOfBounds") for each in CALL.requests]
    assert "declared bound" in meter.part.problem


def test_a_call_is_given_up_when_the_round_has_gone_on_without_the_meter():
    part = BareMeter(0).part
    assert part.still_called(b"any")
    part.called(CALL)
    assert part.still_called(ROUND) and part.waiting_call == CALL
    assert not part.still_called(b"next") and part.waiting_call is None
    part.called(CALL)
    assert part.waiting_call == CALL


def test_only_chunks_within_its_own_vector_are_sent():
    circle, meter = seated()
    circle.deal()
    assert meter.replies(m.Want(b"", 0, 1)) == []
    sent = circle.mask().masked[0]
    assert meter.replies(m.Want(sent.ref.digest, 3, 5)) == [m.Chunk(sent.ref.digest, 3, sent.data[3:8])]
    assert meter.replies(m.Want(b"other", 3, 5)) == []
    with rejected("chunk"):
        meter.part.wanted(m.Want(sent.ref.digest, 1, Ring(request().layout, 5).size))


def test_a_call_too_large_to_fill_with_noise_is_refused():
    half = replace(request(1 << 23), noise=Noise(1, 1))
    BareMeter(0).part.called(replace(CALL, requests=(half, half)))
    BareMeter(0).part.called(call(request(1 << 28)))
    for requests in ((half, half, request(1)), (request(1 << 28), request(1))):
        with rejected("oversized", "values; the limit"):
            BareMeter(0).part.called(replace(CALL, requests=requests))


def test_one_sums_certificates_let_the_rounds_other_sum_go_on_at_once():
    circle, meter = seated()
    other = meter.part._parts["other"] = copy.copy(meter.part._parts[NAME])
    other.keys, other.masker = replace(other.keys, name="other"), copy.copy(other.masker)
    for name in (NAME, "other"):
        meter.replies(replace(circle.neighbours(0), name=name))
    answers = meter.replies(m.Certificates(*IDS, tuple(circle.certificates.values())))
    assert [(type(answer), answer.name) for answer in answers] == [(m.Shares, NAME), (m.Shares, "other")]
