"""The parts of the coordinator's half: waiting, uploads, batches, sizes and unmasking."""

import itertools

import numpy as np
import pytest
from scipy.stats import hypergeom

from benchmarks.sum_rig import NAME
from coordinator.config.settings import Rules
from coordinator.summing.batches import whole
from coordinator.summing.sizing import graph_for, likely_colluders
from coordinator.summing.stage import Stage
from coordinator.summing.unmasking import MaskedSum, Unmasking
from coordinator.summing.uploads import Uploads
from edge_sdk.core.model import BlobRef
from edge_sdk.protocol.graph import MAX_HOLDERS, Graph, chance_of_drawing
from edge_sdk.protocol.messages import Chunk
from edge_sdk.protocol.ring import Ring
from tests.sum_bench import CONTEXT, Circle, bits, rejected, request

RULES = Rules(dropout=0.2, grace_s=5)


def stage_after(answers, needed=3, **options):
    """Ten meters are asked at 100 s, and some answer at 110 s."""
    stage = Stage(range(10), needed, 600, RULES, 100, **options)
    for meter in range(answers):
        stage.answered(meter, 110)
    return stage


@pytest.mark.parametrize(
    ("answers", "options", "deadline_s"),
    [
        (7, {}, 700),
        (8, {}, 125),
        (8, {"needed": 8}, 125),
        (8, {"needed": 9}, 700),
        (9, {"patient": True}, 700),
    ],
)
def test_stragglers_get_a_grace_once_enough_others_have_answered(answers, options, deadline_s):
    stage = stage_after(answers, **options)
    assert not stage.over(deadline_s - 0.01) and stage.over(deadline_s)


def test_a_stage_is_over_when_all_have_answered_or_too_few_are_left():
    assert stage_after(10).over(110)
    stage = stage_after(1, needed=9)
    stage.answered(8, 110, usable=False)
    assert not stage.over(110)
    stage.answered(9, 110, usable=False)
    assert stage.over(110) and stage.answers == 1


def test_meters_are_asked_again_ever_more_slowly_and_only_once_answers_have_stopped():
    stage = stage_after(0)
    assert [now / 4 for now in range(400, 660) if stage.to_ask_again(now / 4)] == [
        102,
        105,
        109.5,
        116.25,
        126.5,
        141.5,
        156.5,
    ]
    stage = stage_after(7)
    assert [stage.to_ask_again(now) for now in (111.9, 112)] == [set(), {7, 8, 9}]


def uploads_of(size, meters):
    uploads = Uploads(size)
    for meter in range(meters):
        uploads.announce(meter, BlobRef(b"d", size))
    return uploads


@pytest.mark.parametrize(("size", "at_once"), [(5000, 64), (1 << 20, 8), (900_000, 9), (1 << 24, 4)])
def test_uploads_are_fetched_a_few_at_a_time_in_order(size, at_once):
    assert [meter for meter, _ in uploads_of(size, 70).wants(0)] == [*range(at_once)]


def test_a_silent_upload_gives_its_turn_to_one_that_waits():
    uploads = uploads_of(1 << 24, 5)
    asked = [[meter for meter, _ in uploads.wants(now)] for now in (0, 3, 8, 9)]
    assert asked == [[0, 1, 2, 3]] * 3 + [[4, 0, 1, 2]]
    alone = uploads_of(1 << 24, 1)
    assert [len([*alone.wants(now)]) for now in (0, 3, 8, 9)] == [1, 1, 1, 0]


def test_an_upload_is_announced_once_checked_against_its_digest_and_then_forgotten():
    vector, uploads = bytes(range(256)) * 200, Uploads(51_200)
    for meter in ("true", "false", "gone", "waiting"):
        uploads.announce(meter, BlobRef.of(vector))
    uploads.cancel("waiting")
    assert uploads.take("true", Chunk(BlobRef.of(vector).digest, 0, vector), 0) is None
    first = dict(uploads.wants(0))
    uploads.cancel("gone")
    uploads.announce("true", BlobRef.of(b"another"))
    assert [meter in uploads for meter in ("true", "gone", "waiting")] == [True, False, False]
    head, tail = (Chunk(first["true"].digest, *part) for part in ((0, vector[:32768]), (32768, vector[32768:])))
    assert [uploads.take(meter, head, 0) for meter in ("true", "true", "false", "gone")] == [None] * 4
    assert [meter for meter, _ in uploads.wants(0)] == ["true", "false"]
    assert uploads.take("true", tail, 0) == vector and "true" not in uploads
    with rejected("corrupt"):
        uploads.take("false", Chunk(tail.digest, tail.start, bytes(len(tail.data))), 0)


def test_as_few_meters_are_left_out_as_splits_no_batch_below_the_floor():
    batches = [frozenset(range(7)), frozenset(range(7, 10))]

    def safe(kept):
        return all(
            batch <= kept or not batch & kept or min(len(batch & kept), len(batch - kept)) >= 3 for batch in batches
        )

    for first, second in itertools.product(range(8), range(4)):
        present = {*range(first), *range(7, 7 + second), 10}
        kept = whole(present, batches, 3)
        best = max(n for n in range(12) for some in itertools.combinations(present, n) if safe(set(some)))
        assert kept <= present and safe(kept) and len(kept) == best


def test_leaving_a_meter_out_of_one_batch_may_empty_another():
    assert whole({0, 1, 2, 3, 9}, [frozenset({0, 1, 2}), frozenset({2, 3, 4})], 3) == {9}


@pytest.mark.parametrize("case", [(50, 10, 8, 3), (10, 12, 4, 4), (10, 8, 6, 0), (10, 3, 6, 3), (10, 2, 6, 3)])
def test_the_tail_is_the_hypergeometric_one(case):
    population, marked, drawn, least = case
    assert chance_of_drawing(*case[::-1]) == pytest.approx(
        hypergeom.sf(least - 1, population, min(marked, population), drawn)
    )


def test_the_operators_graph_is_used_where_the_cohort_is_large_enough():
    rules = Rules(holders=7, threshold=6)
    assert [graph_for(cohort, rules) for cohort in (20, 7, 6)] == [Graph(20, 7, 6), Graph(7, 7, 6), Graph(6, 6, 4)]
    assert graph_for(5, Rules()) == Graph(5, 5, 3)
    assert graph_for(3000, Rules(dropout=0.4, collusion=0.3)).holders <= MAX_HOLDERS


def journal(graph, dropped=(), silent=(), keys=(), vector=b""):
    """The `silent` meters never dealt, and the `dropped` ones sent no vector."""
    places = range(graph.cohort)
    dealt, alive = (tuple(at not in gone for at in places) for gone in (silent, (*silent, *dropped)))
    meters, tags = tuple(bytes([at]) for at in places), (b"",) * graph.cohort
    return MaskedSum(request(), graph, meters, tuple(keys), dealt, alive, vector, tags)


@pytest.mark.parametrize(
    ("dropped", "silent", "opens"),
    [
        ((3, 8), (), True),
        ((3, 4), (), True),
        ((3, 4, 6), (), False),
        ((), (3, 4, 5), True),
        ((3, 4, 8, 9), (), False),
        ((5,), (3, 4, 6, 7), True),
        ((4,), (3, 5, 6), False),
    ],
)
def test_a_sum_can_open_if_every_needed_secret_has_enough_holders_and_the_graph_is_whole(dropped, silent, opens):
    masked = journal(Graph(12, 5, 3), dropped, silent)
    counted = [sum(masked.alive[peer] for peer in masked.graph.around(at)) for at in range(12)]
    assert masked.holders_alive().tolist() == counted and masked.can_open() == opens


def unmasking_of(circle, dropped=(), silent=()):
    """Return the unmasking of a sum, and each survivor's shares."""
    circle, ring = circle.deal(*silent).mask(*dropped), Ring(request().layout, circle.graph.cohort)
    total = ring.pack(sum(ring.unpack(masked.data) for masked in circle.masked.values()))
    listed = bits(circle.graph.cohort, *dropped, *silent)
    shares = circle.confirm(listed).reveal(listed)
    return Unmasking(CONTEXT, journal(circle.graph, dropped, silent, circle.keys, total)), shares


def test_a_threshold_of_holders_opens_the_sum_of_the_survivors():
    unmasking, shares = unmasking_of(circle := Circle(7, 7, 4), dropped=[2], silent=[5])
    for holder in (0, 1, 3, 4):
        assert not unmasking.complete
        unmasking.add(bytes([holder]), shares[holder])
    assert (
        unmasking.complete and unmasking.total()[NAME].tolist() == [sum(circle.meters[at].values for at in shares)] * 2
    )


def test_a_dealer_is_blamed_only_when_more_holders_than_needed_cannot_open_its_secret():
    unmasking, shares = unmasking_of(circle := Circle())
    for holder, blamed in ((0, []), (1, []), (2, []), (3, [b"\4"])):
        given = list(shares[holder])
        given[circle.graph.index(holder, 4)] = bytes([holder]) * 32 + b"\7" if holder else b""
        unmasking.add(bytes([holder]), tuple(given))
        unmasking.search()
        assert unmasking.bad_dealers() == blamed
    for wrong in (shares[4][1:], (b"x", *shares[4][1:])):
        with rejected("malformed"):
            unmasking.add(b"\4", wrong)


def test_one_wrong_share_is_looked_past_once_there_is_a_spare():
    unmasking, shares = unmasking_of(circle := Circle(), dropped=[4])
    for holder in range(4):
        unmasking.search()
        unmasking.add(bytes([holder]), shares[holder] if holder else (bytes(33),) * 5)
    assert not unmasking.complete
    unmasking.search()
    np.testing.assert_array_equal(unmasking.total()[NAME], [15 - circle.meters[4].values] * 2)


def test_one_wrong_share_among_many_is_looked_past_with_a_single_spare(monkeypatch):
    monkeypatch.setattr("coordinator.summing.unmasking._SUBSETS", 0)
    unmasking, shares = unmasking_of(Circle(13))
    for holder in range(8):
        unmasking.add(bytes([holder]), shares[holder] if holder != 3 else (bytes(33),) * 13)
    unmasking.search()
    assert unmasking.complete


def test_a_dealer_is_doubted_by_as_many_accusers_as_may_well_be_colluding():
    graph = graph_for(300, Rules())
    most = likely_colluders(graph, 0.1)
    assert hypergeom.sf(most - 1, 299, 30, graph.holders - 1) > 1e-3 >= hypergeom.sf(most, 299, 30, graph.holders - 1)
    assert most < graph.reach / 2 and likely_colluders(Graph(12, 12, 7), 0.1) == 2
