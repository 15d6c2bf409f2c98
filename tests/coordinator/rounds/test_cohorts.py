"""Several cohorts at once, and a fleet that says when it is stuck."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.faults import PROFILE
from benchmarks.homes import BRISK, WatchedLink
from coordinator.rounds.operations import rebuild
from edge_sdk.core.sums import COUNT
from edge_sdk.methods.base import Examples
from tests.fleet_bench import assert_no_home_is_isolated, blobs, give_more, small_fleet

RULES = replace(BRISK, max_cohort=3, train_s=600, scoring=False)


class Counting(WatchedLink):
    """Notes the most rounds that ran at once, and checks that they share no meter."""

    most = 0

    def step(self, fleet):
        super().step(fleet)
        rounds = [running for scheduler in fleet.node.schedulers.values() for running in scheduler.rounds]
        called = [meter for running in rounds for each in running.sums.values() for meter in each.cohort.meters]
        assert len(called) == len(set(called))
        self.most = max(self.most, len(rounds))


def scheduler_of(fleet):
    return fleet.simulated.node.schedulers.get("ridge")


def sums_of(fleet):
    return {key: scheduler_of(fleet).model.state[f"{PROFILE.group}/{key}"] for key in ("gram", "cross", "mass")}


def alone(homes, rules=RULES):
    fleet = small_fleet("ridge", {"min_examples": 1}, homes, replace(rules, max_cohort=100, cohorts=1))
    list(fleet.rounds())
    return sums_of(fleet)


def assert_same(found, expected):
    for key, array in expected.items():
        np.testing.assert_allclose(found[key], array, atol=1e-4)


def until(fleet, done):
    for _ in range(400):
        if scheduler_of(fleet) and done(scheduler_of(fleet)):
            return
        fleet.simulated.link.step(fleet.simulated)
    raise AssertionError("it never happened")


@pytest.mark.parametrize(("cohorts", "scoring"), [(1, False), (4, False), (4, True)])
def test_full_cohorts_run_at_once_and_add_up_to_the_one_sum(cohorts, scoring):
    rules = replace(RULES, cohorts=cohorts, scoring=scoring)
    fleet = small_fleet("ridge", {"min_examples": 1}, blobs(9), rules, link := Counting())
    assert {entry.outcome for entry in fleet.simulated.rounds()} == {"complete"}
    assert link.most == min(cohorts, 3)
    assert_same(sums_of(fleet), alone(blobs(9), rules))


def test_a_slow_meter_holds_up_only_its_own_cohort():
    fleet = small_fleet("ridge", {"min_examples": 1}, blobs(6), RULES, link := Counting())
    until(fleet, lambda scheduler: scheduler.rounds)
    (first,) = scheduler_of(fleet).rounds[0].sums.values()
    link.offline = {min(first.cohort.meters)}
    link.run(fleet.simulated, 10)
    assert fleet.simulated.store.registry.current("ridge") and first.phase == "keys"
    link.offline = set()
    link.run(fleet.simulated, 30)
    assert_same(sums_of(fleet), alone(blobs(6)))


def test_newcomers_overtake_a_stalled_cohort_and_what_both_left_waiting_is_summed_afterwards():
    homes = [home.take(np.flatnonzero((home.y < 2) | (n in (1, 2, 3)))) for n, home in enumerate(blobs(6, 24))]
    minimums, nothing = {"min_examples": 1, "min_holders": 3}, homes[0].take(np.arange(0))
    rules = replace(RULES, max_cohort=100)
    fleet = small_fleet("ridge", minimums, [*homes[:3], *[nothing] * 3], rules, link := Counting())
    until(fleet, lambda scheduler: scheduler.rounds)
    link.offline = {fleet.meters[0].id}
    for meter, home in zip(fleet.meters[3:], homes[3:], strict=True):
        meter.source.given = home
    link.run(fleet.simulated, 10)
    assert sums_of(fleet)["mass"] == pytest.approx([3, 3, 0], abs=1e-3)
    link.offline = set()
    link.run(fleet.simulated, 40)
    assert sums_of(fleet)["mass"] == pytest.approx([6, 6, 3], abs=1e-3) and not scheduler_of(fleet).busy


@pytest.mark.parametrize("steps", [0, 3, 6, 9])
def test_a_restart_at_any_stage_loses_and_repeats_nothing(steps):
    fleet = small_fleet("ridge", {"min_examples": 1}, blobs(9), RULES, link := Counting())
    until(fleet, lambda scheduler: len(scheduler.rounds) > 1)
    for _ in range(steps + 1):
        link.step(fleet.simulated)
    fleet.simulated.restart()
    fleet.simulated.node.connected()
    link.run(fleet.simulated, 20)
    assert_same(sums_of(fleet), alone(blobs(9)))
    store = fleet.simulated.store
    assert store.rounds.counts().get("failed", 0) == [each.outcome for each in store.rounds.recent(99)].count("failed")


def test_a_rebuild_discards_the_rounds_of_every_cohort():
    fleet = small_fleet("ridge", {"min_examples": 1}, blobs(9), RULES, link := Counting())
    until(fleet, lambda scheduler: sum(not running.kind for running in scheduler.rounds) > 1)
    rebuild(fleet.simulated.store, "ridge")
    link.run(fleet.simulated, 5)
    discarded = [entry for entry in fleet.simulated.store.rounds.recent(99) if "the operator changed" in entry.detail]
    assert len(discarded) > 1


@pytest.mark.parametrize("seed", range(3))
def test_with_dropouts_no_combination_of_the_cohorts_sums_isolates_a_home(seed):
    rng, x = np.random.default_rng(seed), np.eye(48, dtype="f4")
    homes = [Examples(x[own], rng.integers(3, size=4), own) for own in np.arange(48).reshape(12, 4)]
    rules, minimums = replace(RULES, max_cohort=6, train_s=4), {"min_examples": 4, "min_holders": 3}
    fleet = small_fleet("ridge", minimums, [home.take(np.arange(2)) for home in homes], rules, link := Counting())
    for step in range(500):
        link.offline ^= {
            meter.id for meter in fleet.meters if rng.random() < (0.05 if meter.id in link.offline else 0.01)
        }
        if step % 40 == 0:
            at = rng.integers(12)
            fleet.meters[at].source.given = homes[at]
        link.step(fleet.simulated)
    sent, views = np.zeros(48), []
    for ended, each in ((r, each) for r in link.rounds.values() for each in r.sums.values() if each.total):
        views.append({(meter, count) for meter in each.survivors for count in ended._calls[meter].counts})
        if each.request.kind != COUNT:
            inside = each.total.arrays["cross"] > 1e-3
            holders = inside.reshape(12, 4, 3).any(axis=1).sum(axis=0)
            assert inside.sum() >= 4 and (holders[holders > 0] >= 3).all()
            sent += inside.any(axis=1)
    assert link.most > 1 and sent.max() == 1
    assert_no_home_is_isolated(views, fleet.simulated.meters)


def test_a_fleet_at_rest_waits_for_nothing_and_one_that_cannot_learn_says_that_it_is_stuck(caplog):
    for meters in (3, 2):
        fleet = small_fleet("ridge", {"min_examples": 1}, blobs(meters), RULES, link := WatchedLink())
        link.run(fleet.simulated, 125)
        expected = {} if meters == 3 else {PROFILE.group: "a round needs 3 meters with new examples, and has 2"}
        assert scheduler_of(fleet).stuck == scheduler_of(fleet).waiting == expected
        assert caplog.text.count("is stuck") == len(expected)


def test_the_count_of_waiting_examples_says_when_newer_ones_are_not_in_it():
    fleet = small_fleet("ridge", {"min_examples": 500}, blobs(3), RULES, link := WatchedLink())
    link.run(fleet.simulated, 5)
    assert scheduler_of(fleet).waiting[PROFILE.group].startswith("the fleet has")
    before = [meter.source.given for meter in fleet.meters]
    give_more(fleet, 1)
    for meter, given in zip(fleet.meters[1:], before[1:], strict=True):
        meter.source.given = given
    link.run(fleet.simulated, 5)
    assert "1 more meter has new examples, which are counted only once 3" in scheduler_of(fleet).waiting[PROFILE.group]
