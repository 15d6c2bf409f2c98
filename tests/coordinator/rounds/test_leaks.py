"""What a coordinator can learn if it keeps every sum that it opens."""

import random
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.faults import PROFILE
from benchmarks.homes import BRISK, WatchedLink
from coordinator.research.simulation.embedded import EmbeddedFleet, Holder
from coordinator.summing.batches import whole
from edge_sdk.core.profile import FeatureSpec, Profile
from edge_sdk.core.sums import COUNT, HOLDERS, SCORE, SCORES
from edge_sdk.fleet.stock import MOST_SENDS, Stock
from edge_sdk.methods import METHODS
from edge_sdk.methods.base import Examples, Fleet, Group
from tests.fleet_bench import assert_no_home_is_isolated, blobs, small_fleet

GROUP, RULES = PROFILE.group, replace(BRISK, scoring=False)


def opened(link):
    return [(ended, each) for ended in link.rounds.values() for each in ended.sums.values() if each.total]


class Dropping(WatchedLink):
    """Meters go offline and come back at random, at any stage of any round."""

    def __init__(self, seed, chance=0.015):
        super().__init__()
        self._rng, self.chance = random.Random(seed), chance

    def step(self, fleet):
        for meter in fleet.meters:
            if self._rng.random() < (0.05 if meter in self.offline else self.chance):
                self.offline ^= {meter}
        super().step(fleet)


def numbered_homes(rng, homes, classes, each):
    """Each example has a feature of its own, so a sum of products shows exactly which examples are in it."""
    x, held = np.eye(homes * each, dtype="f4"), [rng.permutation(classes)[: rng.integers(2, 5)] for _ in range(homes)]
    ids = np.arange(homes * each).reshape(homes, each)
    return [Examples(x[own], rng.choice(labels, each), own) for own, labels in zip(ids, held, strict=True)]


@pytest.mark.parametrize("seed", range(6))
def test_under_dropouts_every_ridge_sum_keeps_its_minimums_and_no_combination_isolates_a_home(seed):
    rng, link = np.random.default_rng(seed), Dropping(seed)
    homes = numbered_homes(rng, 10, 6, 6)
    minimums = {"min_examples": 9, "min_class_examples": 4, "min_holders": 3}
    fleet = small_fleet("ridge", minimums, [home.take(np.arange(3)) for home in homes], RULES, link, classes=6)
    for more in (3, 4, 5, 6, 6):
        link.run(fleet.simulated, 15)
        for number in rng.permutation(10)[:7]:
            fleet.meters[number].source.given = homes[number].take(np.arange(more))
    link.chance, link.offline = 0, set()
    link.run(fleet.simulated, 90)

    sent, views = np.zeros(60), []
    for ended, each in opened(link):
        assert each.total.meters >= 3
        views.append({(meter, count) for meter in each.survivors for count in ended._calls[meter].counts})
        if each.request.kind != COUNT:
            inside = each.total.arrays["cross"] > 1e-3
            examples, holders = inside.sum(axis=0), inside.reshape(10, 6, 6).any(axis=1).sum(axis=0)
            assert examples.sum() >= 9 and (examples[examples > 0] >= 4).all() and (holders[holders > 0] >= 3).all()
            sent += inside.any(axis=1)
    assert sent.max() == 1 and sent.sum() >= 20
    assert_no_home_is_isolated(views, fleet.simulated.meters)


def power_fleet(link):
    profile, minutes = Profile("power", "frozen"), np.arange(900)
    group = Group(profile, FeatureSpec("power", "frozen"), (1,), None)
    kettles = [2000 * (minutes[: 600 + 50 * home] % 40 < 4).astype("f4") for home in range(6)]
    holders = [Holder(profile.group, Examples(100 + watts, watts[:, None])) for watts in kettles]
    settings = {"appliances": ["kettle"], "rounds": 4, "steps": 1, "batch_size": 2}
    return EmbeddedFleet.of("fedtp", settings, Fleet((), {profile.group: group}), holders, BRISK, link)


@pytest.mark.parametrize("method", [method for method in METHODS if method not in ("ridge", "separator")])
def test_under_dropouts_a_gradient_method_sends_a_homes_appliances_and_count_only_once(method):
    link, homes = Dropping(1, 0.04), [home.take(np.arange(12 + 3 * n)) for n, home in enumerate(blobs(6, 30))]
    settings = {"rounds": 4, "epochs": 1, "hidden": [5]} | ({"least_steps": 2} if method in ("fedkd", "fedmd") else {})
    settings = {"rounds": 4} if method == "heads" else settings
    fleet = power_fleet(link) if method == "fedtp" else small_fleet(method, settings, homes, BRISK, link)
    while not (progress := fleet.simulated.store.progress.get(method)) or progress.rounds < 4:
        link.step(fleet.simulated)
    declared, cohorts = [], set()
    for _, each in opened(link):
        arrays, meters = each.total.arrays, each.total.meters
        assert meters >= 3
        if each.request.kind == HOLDERS:
            declared += each.survivors
        elif each.request.kind == SCORES:
            assert 1e-6 < arrays[SCORE][0] * 60 % 1 < 1 - 1e-6  # No whole number of examples makes it.
        else:
            cohorts.add(frozenset(each.survivors))
            assert all(key.startswith("weighted/") for key in arrays.keys() - {"weight", "soft_labels"})
            assert method in ("fedkd", "fedmd") or arrays["weight"][0] == meters / (1 if method == "heads" else 4)
    assert len(cohorts) > 1 and len(declared) == len(set(declared)) >= 3


def uneven_fleet(link):
    homes = [home.take(np.arange(1000 if n == 0 else 10)) for n, home in enumerate(blobs(5, 1000, features=60))]
    return small_fleet("ridge", {}, homes, RULES, link)


def test_when_the_large_home_leaves_after_the_counts_the_small_ones_stay_shut_until_it_returns():
    fleet = uneven_fleet(link := WatchedLink())
    while not opened(link):
        link.step(fleet.simulated)
    link.offline = {fleet.meters[0].id}
    link.run(fleet.simulated, 120)
    assert [each.request.kind for _, each in opened(link)] == [COUNT]
    link.offline = set()
    link.run(fleet.simulated, 120)
    assert opened(link)[-1][1].total.meters == 5 and fleet.simulated.store.registry.current("ridge")


def test_a_large_fleet_goes_on_without_a_meter_that_leaves_after_the_counts():
    fleet = small_fleet("ridge", {}, blobs(12), RULES, link := WatchedLink())
    while not opened(link):
        link.step(fleet.simulated)
    link.offline = {fleet.meters[0].id}
    link.run(fleet.simulated, 60)
    assert [each.total.meters for _, each in opened(link)] == [12, 9]
    link.offline = set()
    link.run(fleet.simulated, 120)
    assert fleet.simulated.store.progress.state("ridge")[f"{GROUP}/mass"].sum() == pytest.approx(36, abs=1.01)


@pytest.mark.parametrize(("method", "settings"), [("ridge", {"min_class_examples": 1}), ("fedavg", {"rounds": 2})])
def test_an_appliance_waits_for_its_third_home_and_is_then_learnt(method, settings):
    homes = blobs(8, 24, features=6, classes=4)
    homes = [home if n in (0, 1, 5) else home.take(home.y < 3) for n, home in enumerate(homes)]
    fleet = small_fleet(method, settings, [*homes[:5], *(h.take(h.y < 0) for h in homes[5:])], RULES, classes=4)
    list(fleet.rounds())
    assert fleet.learner(GROUP).arrays["known"].tolist() == [True, True, True, False]
    rare = fleet.learner(GROUP).predict(homes[0].x[homes[0].y == 3], {})
    assert not rare[:, 3].any() and len({meter.node._status.ready for meter in fleet.meters[:5]}) == 1
    for meter, home in zip(fleet.meters[5:], homes[5:], strict=True):
        meter.source.given = home
    list(fleet.rounds())
    assert fleet.learner(GROUP).arrays["known"].all()


def test_more_examples_of_the_same_appliances_are_not_sent():
    fleet = small_fleet("ridge", {}, blobs(4), RULES, link := WatchedLink())
    list(fleet.rounds())
    for meter in fleet.meters:
        given = meter.source.given
        meter.source.given = Examples(np.r_[given.x, 1.02 * given.x], np.r_[given.y, given.y], np.arange(24))
    link.run(fleet.simulated, 30)
    assert len(link.rounds) == 2


def test_a_label_that_changes_between_the_count_and_the_sum_keeps_it_shut():
    fleet = small_fleet("ridge", {}, blobs(3), RULES, link := WatchedLink())
    while not opened(link):
        link.step(fleet.simulated)
    given = fleet.meters[0].source.given
    fleet.meters[0].source.given = replace(given, y=np.zeros_like(given.y))
    link.run(fleet.simulated, 30)
    failed = [each for ended in link.rounds.values() for each in ended.sums.values() if not each.total]
    assert [each.silent for each in failed] == [{fleet.meters[0].id}]
    assert fleet.learner(GROUP).arrays["known"].tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("present", "batches", "kept"),
    [
        ("abcde", ["abcde"], 5),
        ("abcd", ["abcde"], 0),
        ("abcdefg", ["abcdefgh"], 5),
        ("abc", ["abcdef"], 3),
        ("ab", ["abcdef"], 0),
        ("abdefxy", ["abc", "bde"], 3),
    ],
)
def test_a_batch_is_taken_whole_or_split_no_finer_than_the_minimum(present, batches, kept):
    assert len(whole(present, [frozenset(batch) for batch in batches], 3)) == kept


def test_a_meter_sends_an_example_again_only_after_a_void_sum_and_only_so_often():
    examples = Examples(np.eye(2), np.array([0, 1]), np.array([7, 8]))
    stock = Stock(examples, {1: {7, 8}}, {2: {7, 8}, **{n: {8} for n in range(3, MOST_SENDS + 2)}})
    assert not stock.listed([1], [], with_fresh=True).any()
    assert stock.listed([1], range(99), with_fresh=False).tolist() == [True, False]


def test_an_appliance_that_waits_in_an_unlisted_tally_is_not_counted_anew():
    stock = Stock(Examples(np.eye(4), np.array([0, 0, 1, 0]), np.arange(4)), {1: {0}, 2: {1}}, {})
    assert stock.listed([2], [], with_fresh=True).tolist() == [False, False, True, False]
    assert stock.listed([1], [], with_fresh=True).tolist() == [True, False, True, True]
