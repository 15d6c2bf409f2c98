"""One secure sum, with every message delivered or withheld by the test."""

from dataclasses import asdict, replace

import pytest

from benchmarks.sum_rig import FLEET, NAME, BareMeter, meter_id
from coordinator.config.settings import Rules
from coordinator.summing.noise import noisy_request
from coordinator.summing.secure_sum import DONE, KEYS, SHARES, UNMASKING, VECTORS, Cohort, SecureSum, Setting
from coordinator.summing.unmasking import MaskedSum
from edge_sdk.core.model import BlobRef
from edge_sdk.core.settings import from_mapping
from edge_sdk.protocol import masking
from edge_sdk.protocol import messages as m
from edge_sdk.protocol.enrolment import Voucher
from tests.sum_bench import IDS, INSTALLER, ROUND, call, rejected, request

RULES = Rules(dropout=0, holders=99, threshold=50, train_s=100, stage_s=200, upload_s=400, unmask_s=800)
"""No grace for stragglers, and every meter holds shares of all the others."""
LOW_ORDER = Voucher.issue(INSTALLER, FLEET, meter_id(0)).certify(FLEET, meter_id(0), bytes(32))


def ids(meters):
    return frozenset(map(meter_id, meters))


def numbers(meters):
    return {meter[-1] for meter in meters}


class Driven:
    """Meters go by their numbers, from 0. `inbox` has each one's latest instruction."""

    def __init__(self, meters=5, asked=None, rules=RULES, news=None, batches=(), keys=()):
        """`keys` are the first meters' enrolment keys."""
        asked = asked or request()
        self.inbox, self.journal, self.now = {}, [], 1000.0
        self.meters = [BareMeter(number, 2, *keys[number : number + 1]) for number in range(meters)]
        asking = call(asked if asked.noise else replace(asked, least_meters=0))
        self.setting = Setting(
            FLEET,
            ROUND,
            rules,
            self._send,
            lambda meter: self._send(meter, asking),
            self.journal.append,
            lambda meter: self.meters[meter[-1]].certificate(),
        )
        cohort = Cohort(ids(range(meters)), news and ids(news), [*map(ids, batches)])
        self.sum = SecureSum(self.setting, asked, cohort, self.now)
        for meter in cohort.meters:
            self.sum.instruct(meter)

    def _send(self, meter, message):
        assert self.journal or not isinstance(message, m.Survivors), "a survivor list left before it was journalled"
        assert not isinstance(message, m.SumMessage) or (message.round, message.name) == IDS
        self.inbox[meter[-1]] = message

    def answer(self, meter):
        (answer,) = self.meters[meter].replies(self.inbox.pop(meter))
        if isinstance(answer, m.CertificatesWanted):
            self.give(meter, answer)
            return self.answer(meter)
        return answer

    def give(self, meter, message=None):
        self.sum.receive(meter_id(meter), message or self.answer(meter), self.now)

    def step(self, *silent):
        """Let all but some answer. If any is silent, wait for the deadline."""
        for meter in self.inbox.keys() & numbers(self.sum.stage.pending) - set(silent):
            self.give(meter)
        self.inbox.clear()
        self.tick(self.sum.stage.deadline_s - self.now if silent else 1)
        return self

    def confirmed(self):
        """Go on until every survivor has confirmed the list, and is asked for its shares."""
        return self.until(UNMASKING).step()

    def tick(self, seconds):
        self.now += seconds
        self.sum.tick(self.now)

    def until(self, phase):
        for _ in range(9):
            if self.sum.phase not in (phase, DONE):
                self.step()
        assert self.sum.phase == phase, self.sum.failure
        return self

    def total(self):
        total = self.until(DONE).sum.total
        return total and (total.meters, total.arrays[NAME][0])

    def failure(self):
        assert (self.sum.phase, self.sum.total, self.sum.stage.pending) == (DONE, None, set())
        return self.sum.failure


def test_each_stage_has_its_own_deadline_and_a_clean_sum_blames_nobody():
    driven = Driven()
    assert driven.sum.survivors == []
    for phase, limit_s in ((KEYS, 100), (SHARES, 200), (VECTORS, 400), (UNMASKING, 800)):
        assert driven.until(phase).sum.stage.deadline_s == driven.now + limit_s
    assert driven.total() == (5, 15) and numbers(driven.sum.survivors) == {*range(5)}
    driven.tick(1e6)
    done = driven.sum
    assert (done.failure, done.corrupt, done.culprits, done.silent, done.unwilling) == ("", False, [], set(), set())


@pytest.mark.parametrize("phase", [KEYS, SHARES, VECTORS])
@pytest.mark.parametrize(("min_meters", "least_meters"), [(5, 0), (3, 5)])
def test_no_sum_goes_on_below_the_fleets_floor_or_the_requests(phase, min_meters, least_meters):
    def losing(*silent):
        return (
            Driven(6, request(least_meters=least_meters), replace(RULES, min_meters=min_meters))
            .until(phase)
            .step(*silent)
        )

    assert losing(0).total() == (5, 20)
    short = losing(0, 1)
    assert short.failure() == f"4 of 6 meters sent {phase}, and 5 are needed"
    assert numbers(short.sum.silent) == {0, 1} and not short.journal


def test_a_straggler_gets_only_a_grace_before_the_unmasking():
    driven = Driven(rules=replace(RULES, dropout=0.2, grace_s=5)).until(SHARES)
    started_s = driven.now
    assert driven.step(0).now == started_s + 5 and driven.total() == (4, 14)


def test_a_sum_needs_both_a_threshold_of_shares_and_a_quorum():
    sparse, strict = (replace(RULES, holders=n, threshold=t) for n, t in ((3, 2), (7, 6)))
    assert Driven(7, rules=sparse).until(SHARES).step(0, 1, 2, 3).failure().endswith("and 4 are needed")
    assert Driven(7, rules=strict).until(SHARES).step(0, 1).failure().endswith("and 6 are needed")
    assert Driven(7).until(SHARES).step(0, 1, 2, 3).failure() == "3 of 7 meters sent shares, and 4 are needed"


def test_the_floor_holds_among_the_meters_with_new_examples():
    assert Driven(6, news=frozenset({0, 1, 2})).until(VECTORS).step(5).total() == (5, 15)
    driven = Driven(6, news=frozenset({0, 1, 2})).until(VECTORS).step(2)
    assert "new examples" in driven.failure() and not driven.journal


def test_a_meter_with_nothing_to_give_is_told_apart_from_a_silent_one():
    driven = Driven(12)
    for meter in (10, 11):
        driven.give(meter, m.Decline(*IDS, m.NOTHING_TO_GIVE))
    assert driven.step(0).until(VECTORS).step(1, 2).total()[0] == 7
    assert numbers(driven.sum.unwilling) == {10, 11} and numbers(driven.sum.silent) == {0, 1, 2, 10, 11}


def test_a_batch_is_never_split_below_the_floor():
    batches = [frozenset({0, 1, 2}), frozenset({3, 4, 5})]
    assert Driven(6, batches=batches).step(0).total() == (3, 15)
    for driven in (Driven(6, batches=batches).step(0, 3), Driven(6, batches=batches).until(VECTORS).step(0)):
        assert "too few homes" in driven.failure() and not driven.journal


def test_a_sum_that_could_not_be_opened_sends_no_survivor_list():
    driven = Driven(9, rules=replace(RULES, holders=5, threshold=4)).until(SHARES)
    neighbours = numbers(driven.sum._seating.meters[:2])
    assert "raise fleet.dropout" in driven.until(VECTORS).step(*neighbours).failure() and not driven.journal


def test_places_on_the_circle_are_drawn_afresh():
    orders = [Driven(14).step().sum._seating.meters for _ in range(2)]
    assert orders[0] != orders[1]


def test_a_failure_gives_the_first_four_reasons_as_printable_text():
    driven = Driven(6)
    for meter, reason in enumerate(["a\n", "b" * 81, "c", "d", "e", "a"]):
        driven.give(meter, m.Decline(*IDS, reason))
    driven.tick(0)
    assert driven.failure() == f"0 of 6 meters sent keys, and 3 are needed (2 a, 1 {'b' * 80}, 1 c, 1 d)"
    assert driven.sum.unwilling == set()


def test_a_meter_is_not_called_silent_for_a_sum_that_failed_before_its_time_was_up():
    driven = Driven(3)
    driven.give(0, m.Decline(*IDS, "busy"))
    driven.tick(0)
    assert driven.failure() and numbers(driven.sum.silent) == {0}


@pytest.mark.parametrize("phase", [KEYS, SHARES, VECTORS, UNMASKING])
def test_only_those_that_have_not_answered_are_asked_again_and_a_repeat_counts_once(phase):
    driven = Driven().confirmed() if phase == UNMASKING else Driven().until(phase)
    answer, asked = driven.answer(0), dict(driven.inbox)
    for _ in range(2):
        driven.give(0, answer)
    driven.inbox.clear()
    driven.sum.instruct(meter_id(0))
    driven.tick(1.9)
    assert not driven.inbox and driven.sum.stage.answers == 1
    driven.tick(0.1)
    assert driven.inbox == asked and driven.total() == (5, 15)


@pytest.mark.parametrize("phase", [KEYS, SHARES, VECTORS, UNMASKING])
def test_an_answer_to_another_stage_is_passed_over(phase):
    driven = Driven().until(phase)
    answers = {
        KEYS: [m.Keys(*IDS, b"")],
        SHARES: [m.Shares(*IDS, ()), m.CertificatesWanted(*IDS, (b"",))],
        VECTORS: [m.Masked.of(*IDS, b"x", b""), m.Chunk(b"", 0, b"")],
        UNMASKING: [m.Reveal(*IDS, ()), m.Confirm(*IDS, b"")],
    }
    for stray in (each for other in answers if other != phase for each in answers[other]):
        driven.give(0, stray)
    assert driven.total() == (5, 15)


@pytest.mark.parametrize(
    ("phase", "kind", "spoil"),
    [
        (KEYS, "malformed", lambda own, _: replace(own, keys=own.keys + b"x")),
        (KEYS, "unsafe", lambda own, _: replace(own, keys=bytes(32) + own.keys[32:])),
        (KEYS, "forged", lambda own, other: replace(own, certificate=other.certificate)),
        (KEYS, "forged", lambda own, _: replace(own, enrolment_key=bytes(32))),
        (KEYS, "unsafe", lambda own, _: replace(own, certificate=LOW_ORDER)),
        (SHARES, "malformed", lambda *_: m.CertificatesWanted(*IDS, (meter_id(1), meter_id(9)))),
        (SHARES, "malformed", lambda *_: m.CertificatesWanted(*IDS, (meter_id(1),) * (m.MOST_CERTIFICATES + 1))),
        (VECTORS, "malformed", lambda own, _: replace(own, tags=own.tags[1:])),
        (SHARES, "malformed", lambda own, _: replace(own, sealed=own.sealed + own.sealed[:1])),
        (SHARES, "malformed", lambda own, _: replace(own, sealed=(b"x", *own.sealed[1:]))),
        (VECTORS, "malformed", lambda own, _: replace(own, data=b"x")),
        (VECTORS, "malformed", lambda own, _: replace(own, ref=BlobRef.of(b"x"))),
    ],
)
def test_a_wrong_answer_is_refused_and_ends_that_meters_part(phase, kind, spoil):
    driven = Driven(keys=[INSTALLER] * 5).until(phase)
    driven.give(1, other := driven.answer(1))
    with rejected(kind):
        driven.give(0, spoil(driven.answer(0), other))
    assert driven.total() == (4, 14) and numbers(driven.sum.silent) == {0}


def test_large_vectors_are_fetched_but_not_from_a_meter_that_has_since_sent_or_declined():
    driven = Driven(5, request(values=10_000)).until(VECTORS).step()
    assert {type(message) for message in driven.inbox.values()} == {m.Want}
    driven.give(0, m.Decline(*IDS, "restarted"))
    part = driven.meters[1].part._parts[NAME]
    driven.give(1, replace(part.masked, data=part.vector))
    driven.inbox.clear()
    driven.tick(3)
    assert driven.inbox.keys() == {2, 3, 4} and driven.total() == (4, 14)


def test_a_sum_is_opened_from_its_journal_alone_and_waits_for_slow_holders():
    driven = Driven(rules=replace(RULES, dropout=0.4)).until(VECTORS).step(4)
    driven.inbox.clear()
    driven.sum = SecureSum.resumed(driven.setting, *driven.journal, driven.now)
    assert numbers(driven.sum.cohort.meters) == {*range(5)} and driven.sum.request == request()
    driven.step()
    driven.give(0, m.Reveal(*IDS, (b"",) * 5))
    for meter in (1, 2):
        driven.give(meter)
    driven.tick(798)
    assert driven.total() == (4, 10)


def test_wrong_shares_are_searched_past_once_answers_stop_coming():
    driven = Driven().confirmed()
    driven.give(0, m.Reveal(*IDS, (bytes(33),) * 5))
    for meter in (1, 2):
        driven.give(meter)
    driven.tick(2)  # A first search, with no share to spare.
    driven.give(3)
    driven.tick(2)
    assert driven.sum.phase == UNMASKING
    driven.tick(1)
    assert driven.sum.total.meters == 5


def test_a_sum_that_stays_shut_is_corrupt_only_if_all_answered_and_no_dealer_is_to_blame():
    waited = Driven().confirmed().step(0, 1, 2)
    assert waited.failure() == "the shares of 2 of 5 survivors do not open the sum" and not waited.sum.corrupt
    for declines, meters, corrupt, culprits in ((False, 3, True, 0), (True, 3, False, 0), (False, 4, False, 4)):
        driven = Driven(meters, rules=replace(RULES, holders=3, threshold=3 if meters == 3 else 2)).confirmed()
        for meter in range(meters):
            driven.give(meter, m.Decline(*IDS, "restarted") if declines and not meter else m.Reveal(*IDS, (b"",) * 3))
        driven.tick(0)
        assert driven.failure() and (driven.sum.corrupt, len(driven.sum.culprits)) == (corrupt, culprits)


def test_a_vector_that_was_not_masked_as_agreed_spoils_the_sum():
    driven = Driven().until(VECTORS)
    masked = driven.answer(0)
    driven.give(0, replace(masked, data=masked.data[::-1]))
    assert driven.total() is None and "checksum" in driven.failure() and driven.sum.corrupt is True


def test_a_bare_quorum_goes_out_with_the_reminders_and_a_false_tag_only_delays_the_sum():
    driven = Driven().until(UNMASKING)
    driven.give(0, m.Confirm(*IDS, bytes(40)))
    driven.tick(1.9)
    for meter in (1, 2):
        driven.give(meter)
    driven.inbox.clear()
    driven.tick(1.9)
    assert not driven.inbox
    driven.tick(0.1)
    assert isinstance(driven.answer(1), m.Confirm)
    driven.give(3)
    driven.tick(3)
    for meter in (1, 2, 3):
        driven.give(meter)
    driven.tick(0)
    assert driven.sum.total.meters == 5


def test_a_first_confirmation_stands_and_a_repeat_puts_off_no_reminder():
    driven = Driven().until(UNMASKING)
    driven.give(0)
    driven.inbox.clear()
    driven.tick(1.9)
    driven.give(0, m.Confirm(*IDS, bytes(40)))
    driven.tick(0.1)
    assert len(driven.inbox) == 5 and not driven.inbox[1].confirmations
    with rejected("malformed"):
        driven.give(4, m.Confirm(*IDS, bytes(39)))
    driven.give(3, m.Decline(*IDS, "restarted"))
    assert driven.total() == (5, 15)


def test_a_sum_that_no_quorum_will_confirm_fails_at_once_and_blames_only_the_silent():
    driven = Driven().until(UNMASKING)
    for meter in range(3):
        assert driven.sum.phase == UNMASKING
        driven.give(meter, m.Decline(*IDS, "restarted"))
        driven.tick(0)
    assert driven.failure() == "too few of 5 survivors confirm their list (3 restarted)" and not driven.sum.corrupt
    waited = Driven().until(UNMASKING).step(0, 1, 2)
    assert waited.failure() and numbers(waited.sum.silent) == {0, 1, 2}
    assert numbers(Driven().confirmed().step(0, 1, 2).sum.silent) == {0, 1, 2}


def test_a_sum_that_an_earlier_release_stored_is_opened_with_its_dropout(monkeypatch):
    monkeypatch.setattr(masking, "pair_context", lambda context, *_: context)
    driven = Driven().until(VECTORS).step(4)
    stored = asdict(driven.journal[0])
    del stored["tags"], stored["graph"]["colluders"]
    stored["keys"] = [keys[:32] + bytes(32) + keys[32:] for keys in stored["keys"]]
    for meter in driven.meters[:4]:
        holdings = meter.part._holdings
        holdings |= {key: replace(held, meters=b"", digest=b"") for key, held in holdings.items()}
    driven.sum = SecureSum.resumed(driven.setting, from_mapping(MaskedSum, stored), driven.now)
    for meter in range(3):
        driven.give(meter)
        driven.tick(0)
    assert driven.sum.total.arrays[NAME].tolist() == [10, 10]


def test_meters_under_a_rarer_enrolment_key_are_left_out():
    assert Driven(6, keys=[INSTALLER] * 4).total() == (4, 10)
    assert Driven(6, keys=[INSTALLER] * 2).total() == (4, 18)
    assert (
        Driven(4, keys=[INSTALLER] * 2).step().failure()
        == "only 2 meters are under one enrolment key, and 3 are needed"
    )


@pytest.mark.parametrize(("meters", "accusers", "named"), [(12, 2, False), (12, 3, True), (5, 1, False), (5, 2, True)])
def test_a_dealer_is_named_once_more_accuse_it_than_could_collude(meters, accusers, named):
    driven = Driven(meters).until(VECTORS)
    accused = (driven.sum._seating.position[meter_id(0)],) * 2
    for meter in range(1, 1 + accusers):
        driven.give(meter, m.Decline(*IDS, "forged", (*accused, 99)))
        del driven.inbox[meter]
    assert (driven.total() is None) == named and driven.sum.culprits == [meter_id(0)] * named


def test_the_total_says_how_much_noise_its_meters_added():
    asked = noisy_request(request(), 1.0, 1.0, 16)
    driven = Driven(20, asked, keys=[INSTALLER] * 20)
    assert driven.until(DONE).sum.total.noise.deviation == pytest.approx(14**-0.5)


def test_shares_from_before_a_restart_wait_until_their_meter_has_confirmed_again():
    driven = Driven(3).confirmed()
    late = driven.answer(0)
    driven.sum = SecureSum.resumed(driven.setting, *driven.journal, driven.now)
    driven.give(0, late)
    driven.give(2, m.Decline(*IDS, "restarted"))
    assert driven.total() == (3, 6)


@pytest.mark.parametrize("wanted", [(meter_id(1),), ()])
def test_fetching_certificates_puts_off_the_reminders_but_not_for_ever(wanted):
    driven, reminded = Driven().until(SHARES), []
    for _ in range(6):
        driven.give(0, m.CertificatesWanted(*IDS, wanted))
        driven.inbox.clear()
        driven.tick(1.5)
        reminded.append(bool(driven.inbox))
    assert reminded == [False] * 4 + [True, False]
