"""A coordinator that cheats, against real meters. Each attack wins with one check taken out, and loses with it in.

To win is to read one home's vector. The victim sits at position 0 unless an attack chooses another.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from nacl.signing import SigningKey

from benchmarks.sum_rig import COORDINATOR, FLEET, NAME, BareMeter
from coordinator.summing.noise import noisy_request
from edge_sdk.protocol import enrolment, masking, shamir
from edge_sdk.protocol import messages as m
from edge_sdk.protocol.errors import Rejected
from edge_sdk.protocol.graph import Graph
from edge_sdk.protocol.holding import Holding
from edge_sdk.protocol.masking import Masker
from edge_sdk.protocol.ring import OutOfBounds, Ring
from tests.sum_bench import CONTEXT, INSTALLER, Circle, bits, call, rejected, request


def peeled(circle, victim, seed, masks, asked=None):
    """Return a victim's values without its self-mask and the masks of some seeds by neighbour, or None if hidden."""
    if seed is None or None in masks.values():
        return None
    ring = Ring((asked or request()).layout, circle.graph.cohort)
    masked = circle.masked[victim]
    data = masked.data or circle.meters[victim].replies(m.Want(masked.ref.digest, 0, masked.ref.size))[0].data
    vector = ring.unpack(data).copy()
    ring.add_mask(vector, seed, negative=True)
    for peer, mask in masks.items():
        ring.add_mask(vector, mask, negative=victim < peer)
    with suppress(OutOfBounds):
        return ring.decode(vector, 1)[NAME]
    return None


def mask_seed(circle, mask_key, owner, peer):
    """Return the seed of the mask between the owner of a secret key and a peer."""
    return mask_key and enrolment.agree(masking.pair_context(CONTEXT, owner, peer), mask_key, circle.keys[peer][:32])


def mask_key_of(colluder):
    return colluder.part._parts[NAME].masker._mask_key


def held_by(circle, colluders, kind):
    """Return the colluders' shares of their neighbours' self-masks (0) or mask keys (1)."""
    return {at: [pair[33 * kind :][:33] for pair in circle.holding(at).shares] for at in colluders}


def is_victims(values, circle, victim=0):
    return values is not None and (values == circle.meters[victim].values).all()


def invent_meters(real_key, asked=None):
    """Surround one real home with meters of the coordinator's own, under whatever key it has."""
    home = BareMeter(0, enrolment_key=real_key)
    invented = [BareMeter(number, enrolment_key=real_key and COORDINATOR.signing) for number in range(1, 5)]
    circle = Circle(meters=[home, *invented], asked=asked)
    victim = circle.meters.index(home)
    mask_keys = {at: mask_key_of(circle.meters[at]) for at in circle.everyone(victim)}
    circle.sealed[victim] = circle.tell(victim, circle.neighbours(victim)).sealed
    circle.certificates[home.id] = home.certificate()
    circle.deal(victim).mask()
    seed = circle.secret(victim, held_by(circle, mask_keys, 0))
    masks = {at: mask_seed(circle, key, at, victim) for at, key in mask_keys.items()}
    return peeled(circle, victim, seed, masks, asked)


def test_invented_meters_read_a_home_that_checks_no_certificates(monkeypatch):
    monkeypatch.setattr(enrolment, "verify", lambda certificate, *_: (certificate[:8], certificate[8:40]))
    assert invent_meters(INSTALLER).tolist() == [1, 1]


def test_invented_meters_are_refused_under_a_separate_enrolment_key():
    with rejected("forged", "enrolment key has not signed"):
        invent_meters(INSTALLER)


def test_what_remains_is_an_enrolment_key_in_the_coordinators_hands():
    asked = noisy_request(request(values=2000), 100.0, 1.0, 5)
    noise = invent_meters(None, asked) - 1
    assert noise.std() == pytest.approx(100 / 4**0.5, rel=0.1)  # The home's own share, of the 100 that it paid for.


def split_the_view():
    """With one colluder in eleven, tell half of the others that the victim dropped out, and half that it did not."""
    circle, colluder = Circle(11, key=INSTALLER).deal().mask(), 10
    stories = {bits(11): range(5), bits(11, 0): range(5, 10)}
    for survivors, told in stories.items():
        circle.confirm(survivors, told)
    seed, mask_key = (
        circle.secret(0, circle.reveal(survivors, told) | held_by(circle, [colluder], kind))
        for kind, (survivors, told) in enumerate(stories.items())
    )
    return is_victims(peeled(circle, 0, seed, {at: mask_seed(circle, mask_key, 0, at) for at in range(1, 11)}), circle)


def test_a_split_view_opens_a_home_only_if_meters_need_no_quorum(monkeypatch):
    assert not split_the_view()
    monkeypatch.setattr(Graph, "quorum", 5)
    assert split_the_view()


def test_a_meters_own_confirmations_cannot_be_handed_back_to_it():
    circle = Circle().deal().mask().confirm(bits(5), [0])
    mirrored = replace(circle.survivors(0, bits(5)), confirmations=circle.confirmed[0])
    assert isinstance(circle.tell(0, mirrored), m.Confirm)


def ask_for_both_shares():
    circle = Circle().deal().mask()
    seed = circle.secret(0, circle.confirm(bits(5)).reveal(bits(5)))
    others = circle.everyone(0)
    circle.confirmed.clear()
    mask_key = circle.secret(0, circle.confirm(bits(5, 0), others).reveal(bits(5, 0), others))
    return is_victims(peeled(circle, 0, seed, {at: mask_seed(circle, mask_key, 0, at) for at in others}), circle)


def test_both_shares_of_a_meter_are_given_only_if_a_second_list_is_answered(monkeypatch):
    with rejected("unsafe", "second survivor list"):
        ask_for_both_shares()
    accept = Holding.accept
    monkeypatch.setattr(Holding, "accept", lambda held, listed: accept(replace(held, survivors=b""), listed))
    assert ask_for_both_shares()


def replay_a_round():
    """Have the victim mask again with two neighbours whose keys the first round opened, and seal shares as then."""
    circle = Circle().deal().mask(1, 2)
    revealed = circle.confirm(bits(5, 1, 2)).reveal(bits(5, 1, 2))
    mask_keys = {at: circle.secret(at, revealed) for at in (1, 2)}
    old_sealed = circle.sealed[0]
    graph, home = circle.graph, circle.meters[0]
    # The victim's own share was never sealed, but three shares fix its polynomial, and so the shares of 1 and 2.
    known = {graph.index(0, at): revealed[at][graph.index(at, 0)] for at in (0, 3, 4)}
    old_shares = {graph.index(0, at): share_at(graph.index(0, at), known) for at in (1, 3, 4)}

    home.restart()
    home.values = 77.0
    fresh = home.replies(call())[0].keys
    sealed = circle.tell(0, circle.neighbours(0)).sealed
    circle.masked[0], circle.keys[0] = circle.tell(0, circle.relay(0, 3, 4)), fresh
    shares = {
        index: bytes(a ^ b ^ c for a, b, c in zip(share, old_sealed[index], sealed[index], strict=False))
        for index, share in old_shares.items()
    }
    masks = {at: mask_seed(circle, key, at, 0) for at, key in mask_keys.items()}
    return is_victims(peeled(circle, 0, shamir.combine(shares), masks), circle)


def share_at(holder, shares):
    """Return one more share, by Lagrange's formula."""
    prime, value = 2**256 + 297, 0
    for index, share in shares.items():
        weight = int.from_bytes(share, "big")
        for other in shares.keys() - {index}:
            weight *= (holder - other) * pow(index - other, -1, prime)
        value += weight
    return (value % prime).to_bytes(33, "big")


def test_an_old_round_opens_a_home_only_if_it_does_not_look_for_its_fresh_key(monkeypatch):
    with rejected("unsafe", "earlier round"):
        replay_a_round()
    monkeypatch.setattr(Masker, "_own_seat", lambda own, seats: [seat[:8] for seat in seats].index(own._keyring.meter))
    assert replay_a_round()


def hide_the_dealers():
    """Tell the victim alone that half of the meters never dealt, and then list the others as dropped out."""
    circle = Circle(21, key=INSTALLER).deal()
    colluders, dropped, hidden = (1, 2), range(3, 11), range(11, 21)
    mask_keys = {at: mask_key_of(circle.meters[at]) for at in colluders}
    circle.mask(0).masked[0] = circle.tell(0, circle.relay(0, *hidden))
    survivors, asked = bits(21, *dropped), (*colluders, *hidden)
    revealed = circle.confirm(survivors, asked).reveal(survivors, asked) | {
        at: [
            pair[33 * (peer in dropped) :][:33]
            for peer, pair in zip(circle.graph.around(at), circle.holding(at).shares, strict=True)
        ]
        for at in colluders
    }
    mask_keys |= {at: circle.secret(at, revealed) for at in dropped}
    assert None not in mask_keys.values()
    masks = {at: mask_seed(circle, key, at, 0) for at, key in mask_keys.items()}
    return is_victims(peeled(circle, 0, circle.secret(0, revealed), masks), circle)


def test_hidden_dealers_open_a_home_only_if_its_vectors_tags_go_unchecked(monkeypatch):
    assert not hide_the_dealers()
    valid = Holding._valid

    def only_confirmations(held, keyring, senders, statement, tags):
        return [True] * len(senders) if statement == held.digest else valid(held, keyring, senders, statement, tags)

    monkeypatch.setattr(Holding, "_valid", only_confirmations)
    assert hide_the_dealers()


def draw_until_surrounded():
    """Give each meter two neighbours, and call twenty meters again until one sits between the two colluders."""
    meters = [BareMeter(number, enrolment_key=INSTALLER) for number in range(20)]
    while True:
        circle = Circle(holders=3, meters=meters)
        first, second = sorted(map(circle.meters.index, meters[:2]))
        if second - first == 2:
            break
        for meter in meters:
            meter.restart()
    victim, mask_keys = first + 1, {at: mask_key_of(circle.meters[at]) for at in (first, second)}
    circle.deal().mask()
    masks = {at: mask_seed(circle, key, at, victim) for at, key in mask_keys.items()}
    return is_victims(
        peeled(circle, victim, circle.secret(victim, held_by(circle, mask_keys, 0)), masks), circle, victim
    )


def test_drawing_again_and_again_opens_a_home_only_if_it_accepts_a_sparse_graph(monkeypatch):
    with rejected("unsafe", "3 holders are too few against 2"):
        draw_until_surrounded()
    monkeypatch.setattr(Graph, "resists_colluders", True)
    assert draw_until_surrounded()


def offer_a_variant_of_anothers_key():
    """Have a colluder offer a neighbour's mask key with the bit flipped that X25519 ignores."""
    meters = [BareMeter(number) for number in range(3)]
    while True:
        copied, offer = (meter.replies(call())[0] for meter in meters[:2])
        variant = copied.keys[:31] + bytes([copied.keys[31] ^ 0x80])
        part = meters[1].part._parts[NAME]
        part.keys, part.masker._public_key = replace(offer, keys=variant + offer.keys[32:]), variant
        circle = Circle(meters=meters)
        if circle.meters[1] is meters[2]:
            break
        for meter in meters:
            meter.restart()
    seed = circle.secret(1, circle.deal().mask().confirm(bits(3)).reveal(bits(3)))
    return is_victims(peeled(circle, 1, seed, {}), circle, 1)


def test_a_variant_of_a_neighbours_key_cancels_its_mask_only_if_masks_ignore_positions(monkeypatch):
    assert not offer_a_variant_of_anothers_key()
    monkeypatch.setattr(masking, "pair_context", lambda context, *_: context)
    assert offer_a_variant_of_anothers_key()


def test_confirmations_from_an_earlier_sum_of_the_same_meters_count_for_nothing():
    meters = [BareMeter(number) for number in range(3)]
    earlier = Circle(meters=meters).deal().mask().confirm(bits(3))
    while True:
        for meter in meters:
            meter.restart()
        if (circle := Circle(meters=meters)).meters == earlier.meters:
            break
    circle.deal().mask().confirmed = earlier.confirmed
    assert not circle.reveal(bits(3))


def test_meters_that_were_told_of_a_lower_minimum_cannot_hide_a_home():
    circle = Circle(least=5).deal(1, 2, 3, 4)
    circle.least = 3
    with rejected("forged", "same sum"):
        circle.deal(0).tell(0, circle.relay(0))


def test_neighbours_that_the_draw_does_not_give_are_refused():
    circle = Circle(9, 3)
    with rejected("unsafe", "the draw"):
        circle.tell(0, replace(circle.neighbours(0), keys=tuple(circle.keys[at][:32] for at in (4, 0, 5))))


def test_a_mask_key_of_the_coordinators_own_is_refused_though_its_nonce_is_right():
    circle = Circle().deal(0)
    told = circle.neighbours(0)
    swapped = replace(told, keys=(told.keys[0][:8] + bytes(SigningKey.generate())[8:], *told.keys[1:]))
    circle.sealed[0] = circle.tell(0, swapped).sealed
    with rejected("forged", "same sum"):
        circle.tell(0, circle.relay(0))


def test_meters_that_were_asked_for_less_noise_cannot_hide_a_home():
    asked = noisy_request(request(), 1.0, 0.1, 4)
    meters = [BareMeter(number) for number in range(5)]
    for meter in meters[1:]:
        meter.replies(call(noisy_request(request(), 1.0, 2.0, 4)))
    circle = Circle(meters=meters, asked=asked).deal()
    victim = circle.meters.index(meters[0])
    with pytest.raises(Rejected, match="same sum"):
        circle.tell(victim, circle.relay(victim))


def test_the_honest_meters_noise_is_enough_once_the_colluders_have_taken_theirs_out():
    asked = noisy_request(request(values=1000), 1.0, 0.25, 16)
    circle = Circle(40, asked=asked, key=INSTALLER)
    for meter in circle.meters:
        meter.part._parts[NAME].masker._arrays = {NAME: np.zeros(1000)}
    secrets = [(mask_key_of(meter), meter.part._parts[NAME].masker._seed) for meter in circle.meters]
    circle.deal().mask(*range(12, 40))  # The fewest survivors, 16, less four colluders.
    shares = [
        peeled(circle, at, seed, {peer: mask_seed(circle, key, at, peer) for peer in circle.everyone(at)}, asked)
        for at, (key, seed) in enumerate(secrets[:12])
    ]
    assert np.std(shares) * 12**0.5 == pytest.approx(1 / 0.25**0.5, rel=0.04)  # Without the colluders: 11% less.


def test_two_gaps_that_colluders_could_bridge_are_refused():
    graph, alive = Graph(100, 47, 24, colluders=10), np.ones(100, bool)
    alive[10:23] = False  # Ten survivors are left among 23 seats, and all ten could be colluders.
    assert graph.connected(alive)
    alive[60:72] = False
    assert graph.connected(alive)
    alive[72] = False
    assert not graph.connected(alive) and replace(graph, colluders=0).connected(alive)


def test_certificates_do_not_move_between_meters_fleets_or_keys():
    meter = BareMeter(1, enrolment_key=INSTALLER)
    certificate, key, fleet = meter.membership.keyring().certificate, bytes(INSTALLER.verify_key), FLEET
    assert enrolment.verify(certificate, key, fleet)[0] == meter.id
    changed = [
        certificate[:at] + bytes([certificate[at] ^ 1]) + certificate[at + 1 :] for at in range(len(certificate))
    ]
    wrong = [(each, key, fleet) for each in (*changed, certificate[:-1], b"")]
    for arguments in (*wrong, (certificate, key, b"g" * 8), (certificate, COORDINATOR.public[:32], fleet)):
        with rejected("forged"):
            enrolment.verify(*arguments)
    with rejected("forged"):
        enrolment.verify(certificate, b"short", fleet)
