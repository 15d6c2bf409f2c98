"""The meter's half of a sum: what it refuses, and what its secrets look like from outside."""

import copy
import hashlib
import itertools
from dataclasses import replace

import numpy as np
import pytest
from nacl import bindings as sodium
from scipy.stats import hypergeom

from benchmarks.sum_rig import NAME, BareMeter
from coordinator.summing.noise import noisy_request
from edge_sdk.core.settings import from_mapping
from edge_sdk.protocol import messages as m
from edge_sdk.protocol import shamir
from edge_sdk.protocol.enrolment import Keyring, agree, fingerprint
from edge_sdk.protocol.frames import MAX_FRAME_BYTES
from edge_sdk.protocol.graph import MAX_COHORT, MAX_HOLDERS, Graph, draw_seats
from edge_sdk.protocol.holding import Holding
from edge_sdk.protocol.masking import SEALED_BYTES, Masker, commit
from edge_sdk.protocol.ring import Ring
from tests.sum_bench import CONTEXT, IDS, INSTALLER, Circle, bits, rejected, request


def holding(cohort=5, holders=5, threshold=3, dealt=None):
    graph = Graph(cohort, holders, threshold)
    return Holding(graph, 0, 3, dealt or (True,) * cohort, (b"",) * holders, meters=bytes(8 * cohort))


def mask_of(seed, values=2):
    ring = Ring(request(values).layout, 3)
    ring.add_mask(vector := ring.zeros(), seed)
    return vector


def test_keys_and_seats_are_derived_as_every_other_meter_derives_them():
    derived = (CONTEXT, commit(CONTEXT, b"s" * 32), agree(CONTEXT, b"a" * 32, b"b" * 32))
    assert [(len(each), each.hex()[:16]) for each in derived] == [
        (32, "da9e07f1c3155914"),
        (32, "5ef8f4d03df1346e"),
        (32, "3b4b783eb442fd1a"),
    ]
    roster = b"".join(bytes([number]) * 16 for number in range(6))
    lots = hashlib.shake_128(CONTEXT + roster).digest(48)
    order = sorted(range(6), key=lambda number: lots[8 * number :][:8][::-1])
    assert draw_seats(CONTEXT, roster) == [bytes([number]) * 16 for number in order]
    assert fingerprint(b"abc") == "ba78-16bf-8f01-cfea-4141"  # FIPS 180-2, B.1.


def test_a_mask_is_one_chacha20_stream_however_long():
    assert mask_of(b"s" * 32, 30_000).tobytes() == sodium.randombytes_buf_deterministic(120_008, b"s" * 32)


def test_a_meter_that_certifies_anothers_public_key_does_not_share_its_key():
    first, second, copy = (BareMeter(number) for number in range(3))
    copy.membership = replace(copy.membership, seed=second.membership.seed)
    keyring = first.membership.keyring()
    (peer, key), (_, copys_key) = (keyring.learn(each.certificate()) for each in (second, copy))
    assert (peer, key) == (second.id, second.membership.keyring().learn(first.certificate())[1]) and key != copys_key
    assert keyring.keys([peer]) != Keyring(b"", b"", b"", b"", b"").keys([peer]), "a stranger's key can be guessed"


def test_the_largest_cohort_fits_one_frame():
    neighbours = m.Neighbours(IDS[0], "n" * 200, bytes(16 * MAX_COHORT), 501, (bytes(32),) * MAX_HOLDERS, 4000)
    assert len(m.encode(neighbours)) < MAX_FRAME_BYTES - 1000


def test_a_key_of_low_order_is_refused():
    with rejected("unsafe", "low order"):
        agree(CONTEXT, b"a" * 32, bytes(32))


def test_the_two_directions_of_a_pair_use_different_key_streams():
    # Under one nonce, the XOR of the two boxes would be the XOR of their contents.
    circle = Circle(3, 3, 2).deal().mask()
    there, back = circle.graph.index(0, 1), circle.graph.index(1, 0)
    boxes = circle.sealed[0][there], circle.sealed[1][back]
    contents = circle.holding(1).shares[back], circle.holding(0).shares[there]
    streams = [bytes(a ^ b for a, b in zip(*pair, strict=False)) for pair in zip(boxes, contents, strict=True)]
    assert [*map(len, streams)] == [66, 66] and streams[0] != streams[1]


def test_a_meter_seals_a_share_for_each_neighbour_and_keeps_its_own():
    circle = Circle().deal().mask()
    assert [*map(len, circle.sealed[0])] == [SEALED_BYTES, SEALED_BYTES, 0, SEALED_BYTES, SEALED_BYTES]
    seed = circle.secret(0, {at: [pair[:33] for pair in circle.holding(at).shares] for at in (0, 1, 4)})
    assert commit(CONTEXT, seed) == circle.keys[0][32:]


def test_a_vector_stays_hidden_once_its_self_mask_is_taken_off():
    circle, ring = Circle(3, 3, 2).deal().mask(), Ring(request().layout, 3)
    revealed = circle.confirm(bits(3)).reveal(bits(3))

    def without_self_mask(at):
        return ring.unpack(circle.masked[at].data) - mask_of(circle.secret(at, revealed))

    assert not (without_self_mask(0) == ring.encode({NAME: np.full(2, circle.meters[0].values)})).any()
    assert ring.decode(sum(map(without_self_mask, range(3))), 3)[NAME].tolist() == [6, 6]


@pytest.mark.parametrize(("cohort", "least", "requested"), [(5, 5, 0), (5, 0, 5), (8, 0, 0)])
def test_a_meter_joins_only_where_the_whole_cohort_holds_to_its_minimum(cohort, least, requested):
    asked = request(least_meters=requested)
    with rejected("unsafe", f"a cohort of {cohort} whose sum opens with 5; this meter needs 6"):
        Circle(cohort, asked=asked, floor=6, least=least).deal()
    assert Circle(cohort, asked=asked, floor=5, least=least).deal()
    held = Circle(cohort, asked=asked, floor=2, least=least).deal().mask().holding(0)
    with rejected("unsafe", "a sum over 4 meters, where 5 were agreed"):
        held.accept(bits(cohort, *range(4, cohort)))
    assert held.accept(bits(cohort, *range(5, cohort))).survivors
    with rejected("unsafe", "a cohort of 4 whose sum opens with 5"):
        Circle(4, least=5).deal()


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("malformed", lambda n: replace(n, roster=n.roster[:-1])),
        ("unsafe", lambda n: replace(n, roster=n.roster[16:] + n.roster[:16])),
        ("unsafe", lambda n: replace(n, roster=n.roster + n.roster[-16:-1] + b"x")),
        ("unsafe", lambda n: replace(n, keys=(n.keys[0][:-1], *n.keys[1:]))),
        ("unsafe", lambda n: replace(n, keys=(*n.keys[1:], n.keys[0]))),
        ("unsafe", lambda n: replace(n, threshold=2)),
    ],
)
def test_a_wrong_list_of_neighbours_is_refused(kind, change):
    circle = Circle()
    with rejected(kind):
        circle.tell(0, change(circle.neighbours(0)))


def test_a_share_opens_only_under_its_pairs_key_and_in_its_own_sum():
    circle = Circle(3).deal()
    first, second, _ = (meter.part._parts[NAME].masker for meter in circle.meters)
    assert len(set(first._share_keys) & set(second._share_keys)) == 1  # Of three each: the one that they share.
    elsewhere = copy.copy(first)
    for number in itertools.count():  # Another sum that happens to seat the same roster in the same order.
        elsewhere._context = number.to_bytes(32, "big")
        if draw_seats(elsewhere._context, circle.roster) == draw_seats(CONTEXT, circle.roster):
            break
    elsewhere.take_seat(circle.neighbours(0))
    elsewhere.deal()
    assert not set(elsewhere._share_keys) & set(first._share_keys)


@pytest.mark.parametrize("ids", [(1, 2, 2), (1, 3, 2), (1, 256 + 1, 2), (2**63, 1, 2)])
def test_a_roster_has_each_meter_once_and_in_one_order(ids):
    def roster(numbers):
        return b"".join(number.to_bytes(8, "big") + bytes([at]) * 8 for at, number in enumerate(numbers))

    assert len(draw_seats(CONTEXT, roster(sorted(set(ids))))) == len(set(ids))
    with rejected("unsafe", "twice"):
        draw_seats(CONTEXT, roster(ids))


def test_a_meter_keeps_the_first_seat_that_it_is_given():
    circle = Circle()
    circle.meters[0].replies(circle.neighbours(0))
    circle.tell(0, replace(circle.neighbours(0), least_meters=5))
    assert circle.deal().mask().holding(0).floor == 3


def test_a_home_with_nothing_to_say_still_offers_keys_to_a_noisy_sum():
    asked = noisy_request(request(), 1.0, 1.0, 3)
    assert len(Masker(CONTEXT, asked, {}, 3, BareMeter(0).membership.keyring()).keys) == 64


def test_no_shares_are_dealt_to_a_cohort_with_a_stranger():
    circle = Circle()
    masker = circle.meters[0].part._parts[NAME].masker
    masker.take_seat(circle.neighbours(0))
    with rejected("unsafe", "no certificate"):
        masker.deal()


@pytest.mark.parametrize(
    ("kind", "why", "change"),
    [
        ("forged", "same sum", lambda r: replace(r, sealed=(b"", bytes(SEALED_BYTES), *r.sealed[2:]))),
        ("forged", "same sum", lambda r: replace(r, sealed=(*r.sealed[:4], b"short"))),
        ("unsafe", "too few neighbours", lambda r: replace(r, dealt=bits(5, 1, 2, 3))),
        ("unsafe", "too few neighbours", lambda r: replace(r, dealt=bits(5, 0, 3))),
        ("malformed", "another number", lambda r: replace(r, sealed=r.sealed[1:])),
        ("malformed", "another size", lambda r: replace(r, dealt=bits(9))),
    ],
)
def test_a_vector_leaves_only_if_enough_neighbours_dealt_and_all_their_shares_decrypt(kind, why, change):
    circle = Circle().deal(3)  # Position 0 holds shares of 3, 4, 0, 1 and 2.
    with rejected(kind, why):
        circle.tell(0, change(circle.relay(0)))
    circle.tell(1, circle.relay(1, 4))
    assert circle.holding(1).dealt == (True, True, True, False, False)
    assert [*map(len, circle.holding(1).shares)] == [0, 66, 66, 66, 0]


def test_a_meter_names_the_neighbours_whose_shares_it_cannot_read():
    circle = Circle().deal()
    relay = circle.relay(0)
    (decline,) = circle.meters[0].replies(replace(relay, sealed=(b"", *relay.sealed[1:4], b"")))
    assert decline.accused == (3, 2)


def test_a_survivor_list_decides_which_share_of_each_neighbour_is_revealed():
    circle, listed = Circle(8, 5, 3).deal().mask(7, 5), bits(8, 7, 5)
    held = circle.holding(1).shares  # Its neighbours are 7, 0, 1, 2 and 3.
    assert circle.confirm(listed).reveal(listed)[1] == (held[0][33:], *(pair[:33] for pair in held[1:]))


@pytest.mark.parametrize(
    ("cohort", "key", "quorum"), [(5, None, 3), (6, None, 4), (10, None, 6), (5, INSTALLER, 4), (11, INSTALLER, 7)]
)
def test_shares_are_revealed_from_a_quorum_on(cohort, key, quorum):
    circle, listed = Circle(cohort, key=key).deal().mask(), bits(cohort)
    assert not circle.confirm(listed, range(1, quorum - 1)).reveal(listed, [0])
    told = circle.confirm(listed, [quorum - 1]).survivors(0, listed)
    assert isinstance(circle.tell(0, replace(told, confirmations=told.confirmations + b"x")), m.Confirm)
    assert isinstance(circle.tell(0, told), m.Reveal)


def test_shares_that_an_earlier_release_stored_are_revealed_by_its_rules():
    stored = {"graph": {"cohort": 8, "holders": 5, "threshold": 3}, "position": 0, "floor": 3, "survivors": b""}
    shares = [b"s" * 33 + b"k" * 33] * 4 + [b""]
    held, keyring = from_mapping(Holding, stored | {"dealt": [True] * 4 + [False], "shares": shares}), None
    with rejected("unsafe", "contradicts"):
        held.accept(bits(8))
    held = held.accept(bits(8, 2, 7))
    assert held.confirmed(keyring, b"") and [share[:1] for share in held.reveal(keyring, b"")] == [
        b"s",
        b"k",
        b"s",
        b"s",
        b"",
    ]


@pytest.mark.parametrize(
    ("held", "survivors", "kind", "why"),
    [
        (holding(), bits(9), "malformed", "another size"),
        (holding(9), bits(8), "malformed", "another size"),
        (holding(), bits(5, 0), "unsafe", "contradicts"),
        (holding(12, dealt=(True,) * 6 + (False,) + (True,) * 5), bits(12), "unsafe", "contradicts"),
        (holding(12), bits(12, 10, 11, 1), "unsafe", "too few masks"),
        (holding(12), bits(12, 3, 4, 8, 9), "unsafe", "too few masks"),
    ],
    ids=["long", "short", "without itself", "with one that never dealt", "few neighbours", "a split graph"],
)
def test_a_survivor_list_that_is_unsafe_is_refused(held, survivors, kind, why):
    with rejected(kind, why):
        held.accept(survivors)


def test_lists_at_the_limits_are_accepted():
    assert holding().accept(bits(5, 3, 4)).survivors
    assert holding(12).accept(bits(12, 3, 4, 8)).survivors
    padded = np.packbits([1, 1, 0, 0, 0, 1, 1, 1]).tobytes()  # Bits beyond the cohort are nobody.
    with rejected("unsafe", "over 2 meters"):
        holding().accept(padded)


@pytest.mark.parametrize(("cohort", "holders"), [(4, 4), (7, 3), (8, 5), (9, 7)])
def test_a_graph_is_connected_when_a_search_along_its_edges_finds_everyone(cohort, holders):
    graph = Graph(cohort, holders, holders)
    for pattern in range(1, 2**cohort):
        alive = {at for at in range(cohort) if pattern >> at & 1}
        found = {min(alive)}
        for _ in alive:
            found |= {peer for at in found for peer in graph.around(at)} & alive
        assert graph.connected(np.isin(range(cohort), list(alive))) == (found == alive)
    assert all(graph.around(2)[graph.index(2, holder)] == holder for holder in graph.around(2))


@pytest.mark.parametrize(("cohort", "holders", "colluders"), [(10, 7, 1), (11, 9, 2), (11, 7, 2)])
def test_a_list_is_accepted_only_if_it_stays_connected_without_any_colluders(cohort, holders, colluders):
    graph, accepted = Graph(cohort, holders, holders, colluders), 0
    for pattern in range(1, 2**cohort, 2):
        alive = {at for at in range(cohort) if pattern >> at & 1}
        if graph.connected(np.isin(range(cohort), list(alive))):
            accepted += 1
            for gone in itertools.combinations(alive, colluders):
                assert replace(graph, colluders=0).connected(np.isin(range(cohort), list(alive - set(gone))))
    assert accepted > cohort


@pytest.mark.parametrize(("graph", "most"), [(Graph(9, 9, 5), 4), (Graph(50, 9, 9), 3)])
def test_a_graph_resists_colluders_that_can_neither_open_a_secret_nor_fill_a_side(graph, most):
    assert [n for n in range(graph.cohort) if replace(graph, colluders=n).resists_colluders] == [*range(most + 1)]


def test_a_large_graph_resists_colluders_from_the_threshold_that_they_cannot_reach():
    unreachable = next(n for n in range(51, 101) if 999 * hypergeom.sf(n - 1, 999, 200, 100) <= 2**-64)
    assert Graph(1000, 101, unreachable, 200).resists_colluders
    assert not Graph(1000, 101, unreachable - 1, 200).resists_colluders


@pytest.mark.parametrize(
    ("safe", "unsafe"),
    [
        ((2, 2, 2), (1, 1, 1)),
        ((6, 5, 3), (6, 4, 3)),
        ((5, 5, 3), (5, 7, 4)),
        ((5, 5, 5), (5, 5, 6)),
        ((6, 6, 4), (6, 6, 3)),
        ((2000, MAX_HOLDERS, 900), (2000, MAX_HOLDERS + 2, 900)),
    ],
)
def test_a_graph_just_past_a_limit_is_refused(safe, unsafe):
    assert Graph(*safe).cohort == safe[0]
    with rejected("unsafe"):
        Graph(*unsafe)


def test_shares_are_a_polynomials_values_with_every_coefficient_drawn():
    entropy = (2).to_bytes(48, "big") + (3).to_bytes(48, "big")
    shares = shamir.split((5).to_bytes(32, "big"), 4, 3, entropy)
    assert [int.from_bytes(share, "big") for share in shares] == [2 * x * x + 3 * x + 5 for x in (1, 2, 3, 4)]
    assert not set(shamir.split(bytes(32), 3, 2)) & set(shamir.split(bytes(32), 3, 2))
