"""The default noise, through the real protocol: what it costs, who enforces that, and what is learnt through it."""

import time
from dataclasses import replace

import numpy as np
import pytest
from dp_accounting import GaussianDpEvent
from dp_accounting.pld import PLDAccountant

from benchmarks import leaks
from benchmarks.faults import PROFILE, RULES
from benchmarks.homes import WatchedLink
from coordinator.config.settings import FleetSettings
from coordinator.research.simulation.fleet import SimulatedFleet
from coordinator.research.simulation.links import MemoryLink
from coordinator.rounds import operations
from coordinator.rounds.pacing import job_cost
from coordinator.store import FleetStore
from coordinator.summing import noise
from coordinator.training.catalogue import Catalogue
from coordinator.training.reference import Reference
from edge_sdk import MeterStore, Profile
from edge_sdk.core.privacy import DELTA, cost_of, epsilon_of
from edge_sdk.core.sums import Noise
from edge_sdk.fleet.budget import Budget
from edge_sdk.fleet.examples import StoredExamples
from edge_sdk.fleet.membership import Limits
from edge_sdk.methods import METHODS, configured
from edge_sdk.methods.base import ImplausibleSum, Total
from edge_sdk.methods.heads import Heads
from edge_sdk.methods.shipped import shipped_prior, shipped_priors
from edge_sdk.nilm.naming.recogniser import Recogniser
from edge_sdk.sensing.replay import observe
from firmware_bridge.simulation import simulate_cycles
from tests.fleet_bench import blobs, cli, give_more, run_for, small_fleet, watched

GROUP, YEARLY = PROFILE.group, cost_of(8)
QUICK = {"fedkd": {"least_steps": 5}, "fedmd": {"least_steps": 5}, "fedfd": {"slice_epochs": 0}}


def noisy(method="ridge", homes=None, limits=None, **settings):
    """Return a fleet whose meters have the default limits, and so no consent to exact sums."""
    table = {"exact_sums": False, "rounds": 2} | QUICK.get(method, {}) | settings
    fleet = small_fleet(method, table, homes or blobs(4), replace(RULES, scoring=True), WatchedLink())
    fleet.simulated.settings = replace(fleet.simulated.settings, fleet=replace(RULES, scoring=True))
    fleet.simulated.restart()
    for meter in fleet.meters:
        limit(meter, limits or Limits())
    return fleet


def limit(meter, limits):
    meter.membership = replace(meter.membership, limits=limits)
    meter.restart()


def used(fleet):
    return [Budget(meter.store.db, 8).used for meter in fleet.meters]


def requests(fleet):
    return [each.request for ended in fleet.simulated.link.rounds.values() for each in ended.sums.values()]


@pytest.mark.parametrize("method", METHODS)
def test_a_served_method_has_noise_unless_the_operator_asks_for_exact_sums(method):
    assert FleetSettings().configured(method).private
    assert not FleetSettings.of({"privacy": {"exact": True}}).configured(method).private
    assert FleetSettings.of({"privacy": {"exact": True}, method: {"epsilon": 1}}).configured(method).private


@pytest.mark.parametrize("method", [method for method in METHODS if method not in ("fedtp", "separator")])
def test_every_sum_has_noise_and_all_together_cost_what_dp_accounting_says(method):
    run_for(fleet := noisy(method, epsilon=5), 20)
    accountant = PLDAccountant(value_discretization_interval=1e-2)
    for request in requests(fleet):
        accountant.compose(GaussianDpEvent(request.noise.deviation * 2**0.5 / request.noise.clip))
    assert {request.least_meters for request in requests(fleet)} == {3}
    assert accountant.get_epsilon(DELTA) == pytest.approx(5, abs=0.02)
    assert list(map(epsilon_of, used(fleet))) == pytest.approx([5] * 4, abs=0.01)


def test_the_opened_sum_holds_every_meters_share_of_the_noise():
    # Features that are always zero get no gradient, so their weights hold noise alone.
    homes = [replace(each, x=np.pad(each.x, ((0, 0), (0, 1000)))) for each in blobs(5)]
    run_for(fleet := noisy("fedavg", homes, network="linear", rounds=1, clip=2, epsilon=8), 20)
    (ended,) = fleet.simulated.link.rounds.values()
    # Four of five must survive, and three of those must hide the fourth.
    assert ended.sums[GROUP].total.arrays["weighted/head.weight"][:, 4:].std() == pytest.approx(
        0.6002 * 2 * np.sqrt(5 / 3), rel=0.1
    )


def test_no_restart_new_example_new_epoch_or_restored_store_makes_a_meter_overspend():
    fleet = noisy(epsilon=8)
    run_for(fleet, 20)
    assert used(fleet) == pytest.approx([YEARLY] * 4, rel=1e-3)
    for meter in fleet.meters:
        meter.store = MeterStore()  # As from a copy that was made before any round.
        meter.restart()
    fleet.simulated.restart()
    give_more(fleet, 1)
    operations.rebuild(fleet.simulated.store, "ridge")
    run_for(fleet, 60)
    assert len(requests(fleet)) == 2 and used(fleet) == pytest.approx([YEARLY] * 4, rel=1e-3)
    assert "sits out" in fleet.meters[0].node.waiting_for and "365 days" in fleet.meters[0].node.waiting_for
    assert "budget left" in watched(fleet.simulated)["waiting"][GROUP]


@pytest.mark.parametrize(
    ("settings", "reason"), [({"epsilon": 8}, "privacy budget"), ({"exact_sums": True}, "has not agreed")]
)
@pytest.mark.parametrize("pressed", [False, True])
def test_a_careful_meter_gives_nothing_even_to_a_coordinator_that_calls_it(settings, reason, pressed, monkeypatch):
    fleet = noisy("fedavg", blobs(5), Limits(exact_sums=True), **settings)
    limit(careful := fleet.meters[0], Limits(epsilon=4))
    if pressed:
        monkeypatch.setattr("coordinator.rounds.presence.Peer.affords", lambda *_: True)
        monkeypatch.setattr(careful.node, "_news", lambda: "ready")
    run_for(fleet, 30)
    sums = [each for ended in fleet.simulated.link.rounds.values() for each in ended.sums.values()]
    assert any(each.total for each in sums) and all(careful.id not in each.survivors for each in sums)
    assert all((careful.id in each.cohort.meters) == pressed for each in sums[:1])
    assert used(fleet)[0] == 0 and reason in careful.node.waiting_for
    assert ("--exact-sums" in "".join(watched(fleet.simulated)["warnings"])) == ("exact_sums" in settings)


def test_a_small_fleet_spends_little_says_what_it_needs_and_waits_for_time_or_growth(monkeypatch):
    fleet = noisy("fedavg", blobs(8))
    link = fleet.simulated.link
    link.offline = {meter.id for meter in fleet.meters[4:]}
    run_for(fleet, 30)
    assert used(fleet) == pytest.approx([YEARLY / 64] * 4 + [0] * 4, rel=1e-3)
    assert "4 have labelled examples, and fedavg needs about 500" in watched(fleet.simulated)["too_small"][GROUP]
    assert fleet.simulated.store.registry.current("fedavg") is None
    give_more(fleet, 1)
    run_for(fleet, 200)
    assert len(link.rounds) == 2 and "in 31 days" in fleet.meters[0].node.waiting_for
    assert not watched(fleet.simulated)["stuck"]
    link.offline = set()
    run_for(fleet, 60)
    assert len(link.rounds) == 4
    give_more(fleet, 2)
    later_s = time.time() + 31 * 86_400
    monkeypatch.setattr(time, "time", lambda: later_s)
    run_for(fleet, 60)
    assert used(fleet) == pytest.approx([3 * YEARLY / 64] * 4 + [2 * YEARLY / 64] * 4, rel=1e-3)


@pytest.mark.parametrize(
    ("left", "share"),
    [([1] * 5, 64), ([1] * 75, 16), ([1] * 200, 4), ([1] * 1000, 16), ([0.2] * 200, 8), ([0] * 200 + [1] * 5, 64)],
)
def test_a_job_costs_what_suits_the_homes_that_can_afford_it(left, share):
    cost = job_cost(configured("ridge", {}), [each * YEARLY for each in left], 1000)
    assert cost == pytest.approx(YEARLY / share, rel=1e-3)


@pytest.mark.parametrize("method", ["ridge", "fedavg", "fedkd"])
def test_with_enough_homes_the_appliances_are_learnt_and_published(method, monkeypatch):
    monkeypatch.setattr(type(configured(method, {})), "homes_needed", 8)
    fleet = noisy(
        method, blobs(12), Limits(epsilon=100), epsilon=100, **({"network": "linear"} if "fed" in method else {})
    )
    run_for(fleet, 30)
    (test,), learner = blobs(1, each=60, seed=5), fleet.learner(GROUP)
    assert np.mean(learner.predict(test.x, {}).argmax(axis=1) == test.y) > 0.9
    assert all(meter.store.installed("model") for meter in fleet.meters) and learner.header.second_opinion
    assert not watched(fleet.simulated)["too_small"]


def test_a_total_that_clipped_updates_cannot_make_is_refused():
    aggregator, honest = configured("ridge", {}), np.random.default_rng(0).normal(0.05, 1, 10_000)
    assert 0 < noise.weighed(Total({"a": honest}, 25, Noise(1, 0.2)), aggregator, 1.0).signal < 0.2
    with pytest.raises(ImplausibleSum, match="longer than 25"):
        noise.weighed(Total({"a": honest + 1}, 25, Noise(1, 0.2)), aggregator, 1.0)


def served(homes, store=None):
    settings, reference = (
        FleetSettings(),
        Reference([e.observation for e in observe(simulate_cycles(2, 70))], [], True, shipped_priors),
    )
    fleet = SimulatedFleet(settings, lambda store: Catalogue(store, settings, reference), MemoryLink(), store)
    for home in homes:
        own = MeterStore()
        for example in home:
            own.examples.add(example.observation, example.appliance)
        limit(fleet.add(Profile(), own, StoredExamples(own)), Limits(share_names=True))
    return fleet


def newcomers_names(fleet, examples):
    store, version = MeterStore(), fleet.store.registry.current("heads")
    store.install("model", 1, store.blobs.put(fleet.store.blobs.get(version.models["blocks:builtin"])))
    return [Recogniser(store).name(example.observation).appliance for example in examples]


def test_five_homes_get_a_model_that_names_exactly_as_the_shipped_one_does():
    list((fleet := served([observe(simulate_cycles(1, seed)) for seed in range(5)])).rounds())
    test = observe(simulate_cycles(1, 9))
    assert newcomers_names(fleet, test) == [Recogniser(MeterStore()).name(each.observation).appliance for each in test]
    assert all(meter.store.installed("model") for meter in fleet.meters.values()) and not fleet.node.to_distil


def test_a_large_fleet_learns_a_type_that_the_shipped_model_lacks_and_a_rollback_winds_its_steps_back(monkeypatch):
    # Eight homes stand for 200, with the noise that the mean of so many would have.
    monkeypatch.setattr(Heads, "homes_needed", 6)
    monkeypatch.setattr(
        "coordinator.rounds.planning.with_noise", lambda s, a, cost, *rest: noise.with_noise(s, a, 625 * cost, *rest)
    )
    monkeypatch.setattr("edge_sdk.fleet.budget.cost_of", lambda _: 1e4)
    monkeypatch.setattr("coordinator.rounds.job.pause_s", lambda *_: 0.0)
    list((fleet := served([observe(simulate_cycles(1, seed)) for seed in range(8)])).rounds())
    test = [each for each in observe(simulate_cycles(4, 9)) if each.appliance not in shipped_prior().vocabulary]
    truth = np.array([each.appliance for each in test])
    assert np.mean(newcomers_names(fleet, test) == truth) > 0.3
    for meter in fleet.meters.values():
        meter.store.examples.add(test[0].observation, test[0].appliance)
    next(fleet.rounds())
    assert fleet.store.progress.state("heads")["steps/blocks:builtin/count"] == 9
    operations.rollback(fleet.store, 1)
    assert fleet.store.progress.state("heads")["steps/blocks:builtin/count"] == 8


@pytest.mark.slow
def test_the_operator_reads_a_wanted_name_through_the_noise_and_each_home_pays_once(tmp_path, monkeypatch):
    monkeypatch.setattr("edge_sdk.fleet.examples.StoredExamples.taught", lambda *_: False)  # No training is charged.
    (seen, *_) = observe(simulate_cycles(1, 0))
    fleet = served([[replace(seen, appliance=name)] for name in ["Spa"] * 59 + ["Kiln"]], FleetStore(tmp_path))
    assert "about 40 homes" in cli("fedcoord", "vocabulary", "--ask", "--state", tmp_path)
    for _ in range(2):
        list(fleet.rounds())
        fleet.restart()
    assert list(fleet.store.name_requests.wanted(())) == ["spa"] and len(fleet.store.rounds.recent(9)) == 1
    assert [Budget(m.store.db, 8).used for m in fleet.meters.values()] == pytest.approx([YEARLY / 8] * 60, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ridge", "fedavg"])
def test_attacks_on_one_home_succeed_with_exact_sums_and_fail_with_the_default(data, method, monkeypatch):
    monkeypatch.setattr("os.urandom", np.random.default_rng(0).bytes)
    found, control = (leaks.aucs(method, exact=exact) for exact in (False, True))
    assert max(found[attack] for attack in leaks.DIFFERENCING) <= 0.6 and max(found.values()) <= 0.65
    assert min(control.values()) > 0.95
