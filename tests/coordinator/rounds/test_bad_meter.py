"""One meter that is broken, or lies."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.bad_meter import FAULTS, accuracy, settle
from benchmarks.faults import PROFILE
from benchmarks.homes import BRISK, WatchedLink
from coordinator.rounds.suspects import Suspects
from coordinator.store.registry import Version
from edge_sdk.core.model import Model
from edge_sdk.methods.base import Evaluation
from edge_sdk.methods.fedavg import BIAS, FedAvg
from edge_sdk.methods.tasks import every_fifth
from tests.fleet_bench import blobs, small_fleet

pytestmark = pytest.mark.filterwarnings("ignore:invalid value encountered in cast")  # Of the oversized values.

# The random search can use up eight rounds, and the model needs some after it. The default is 30.
SETTINGS = {"ridge": {}, "fedavg": {"rounds": 20, "hidden": [8], "learning_rate": 0.05}}
[TEST] = blobs(1, 200, seed=9)


def with_fault(method, fault, meters=8):
    fleet = small_fleet(method, SETTINGS[method], blobs(meters, 24), BRISK, WatchedLink())
    FAULTS[fault](fleet.meters[0])
    settle(fleet)
    return fleet, fleet.simulated.node.schedulers[method].suspects


@pytest.mark.parametrize("fault", ["oversized", "scaled", "mislabelled", "lying", "lying_wildly"])
@pytest.mark.parametrize("method", SETTINGS)
def test_one_bad_meter_in_eight_does_not_spoil_the_model(method, fault):
    fleet, suspects = with_fault(method, fault)
    assert accuracy(fleet, TEST) > 0.97
    if fault in ("oversized", "scaled", "lying_wildly"):
        assert fleet.meters[0].id in suspects and len(suspects) == 4


def test_an_oversized_update_among_25_costs_one_small_batch_and_no_sums_differ_by_one_home():
    fleet, suspects = with_fault("ridge", "oversized", 25)
    simulated = fleet.simulated
    assert fleet.meters[0].id in suspects and 3 <= len(suspects) <= 5
    mass = simulated.store.progress.state("ridge")[f"{PROFILE.group}/mass"]
    assert mass == pytest.approx(25 - len(suspects), abs=1e-3)
    sums = (each for ended in simulated.link.rounds.values() for each in ended.sums.values())
    cohorts = {frozenset(each.survivors) for each in sums if each.survivors and each.request.kind != "scores"}
    assert min(len(one ^ other) for one, other in itertools.combinations(cohorts, 2)) >= 3


def test_a_model_that_most_homes_find_worse_is_held_back_and_the_operator_sees_their_score():
    history = with_fault("fedavg", "scaled")[0].simulated.store.registry.history()
    assert not history[-1].published and "worse than the last in" in history[-1].note
    newest = next(version for version in history if version.published)
    # The halves of the search are random, and so is the number of good rounds behind the newest model.
    assert newest.home_score > 0.7 and newest.homes == 4 and history[-1].home_score < 0.6


def rounds_and_trouble(fleet):
    settle(fleet)
    scheduler = fleet.simulated.node.schedulers["fedavg"]
    assert not scheduler.suspects and not scheduler.busy
    return [entry.detail for entry in fleet.simulated.store.rounds.recent(99)], scheduler.fault


def test_training_that_has_stopped_gaining_ends_and_nobody_is_suspected(monkeypatch):
    def overshoot(self, state, totals, fleet):
        """Once the model is right, make it less sure and no less right, as a step past the optimum does."""
        if len(steps) < 8:
            steps.append(state := stepped(self, state, totals, fleet))
            return state
        return {name: array / 4 if array.dtype == np.float32 else array for name, array in state.items()}

    steps, stepped = [], FedAvg.apply_totals
    monkeypatch.setattr(FedAvg, "apply_totals", overshoot)
    fleet = small_fleet("fedavg", SETTINGS["fedavg"], blobs(8, 24), BRISK, WatchedLink())
    details, fault = rounds_and_trouble(fleet)
    assert [each for each in details if "undone" in each] == ["undone: training has stopped gaining, so it ends"]
    assert not fault and accuracy(fleet, TEST) > 0.97


@pytest.mark.parametrize("meters", [3, 8])
def test_a_method_that_spoils_its_own_model_is_blamed_and_no_meter_is(monkeypatch, meters):
    def scrambled(self, state, totals, fleet):
        after = stepped(self, state, totals, fleet)
        return after | {name: np.array([9, 0, 0], "f4") for name in after if name.endswith(f"weights/{BIAS}")}

    stepped = FedAvg.apply_totals
    monkeypatch.setattr(FedAvg, "apply_totals", scrambled)
    fleet = small_fleet("fedavg", SETTINGS["fedavg"], blobs(meters, 24), BRISK, WatchedLink())
    details, fault = rounds_and_trouble(fleet)
    assert "look at the method" in fault and 2 <= sum("undone" in each for each in details) <= 7


def test_a_candidate_outlasts_a_restart_of_the_coordinator():
    fleet = small_fleet("ridge", {}, blobs(4, 24), BRISK, link := WatchedLink())
    store = fleet.simulated.store
    while not ((progress := store.progress.get("ridge")) and progress.candidate):
        link.step(fleet.simulated)
    store.tidy()
    assert not store.registry.history()
    fleet.simulated.restart()
    fleet.simulated.node.connected()
    for meter in fleet.meters:
        meter.restart()
    link.run(fleet.simulated, 30)
    assert store.registry.current("ridge").home_score > 0.85


def test_a_round_of_scores_is_complete_only_once_its_model_is_published(monkeypatch):
    class PowerCut(BaseException):
        pass

    def cut(version):
        raise PowerCut

    fleet = small_fleet("ridge", {}, blobs(4, 24), BRISK, link := WatchedLink())
    store = fleet.simulated.store
    monkeypatch.setattr(store.registry, "add", cut)
    with pytest.raises(PowerCut):
        link.run(fleet.simulated, 30)
    [last] = store.rounds.recent(1)
    assert last.outcome == "running" and store.progress.get("ridge").candidate.number == last.number - 1


def test_a_meter_keeps_the_model_that_is_better_in_its_home():
    fleet, _ = with_fault("ridge", "none", 3)
    store, meter = fleet.simulated.store, fleet.meters[0]
    meter.source.given = blobs(1, 60)[0]
    good, model = meter.store.installed("model"), store.registry.model(store.registry.current("ridge"), PROFILE.group)
    for head, taken in ((np.roll(model.arrays["head"], 1, axis=1), False), (1.1 * model.arrays["head"], True)):
        ref = store.blobs.put(Model(model.header, model.arrays | {"head": head}).pack())
        store.registry.add(Version("ridge", {PROFILE.group: ref}))
        fleet.simulated.link.run(fleet.simulated, 3)
        assert (meter.store.installed("model") != good) == taken
        assert ("in this home" in meter.node.waiting_for) != taken


def test_held_out_examples_stay_held_out_as_more_arrive():
    labels = np.random.default_rng(0).integers(3, size=60)
    assert (every_fifth(labels[:40]) == every_fifth(labels)[:40]).all() and 10 <= every_fifth(labels).sum() <= 14
    assert not every_fifth(np.array([0, 0, 0, 1])).any()


def test_forgetting_an_appliance_counts_as_guessing_and_one_that_neither_model_knows_not_at_all():
    old = Evaluation(1, np.array([0.1, 0.1, 0.1, np.nan]), 2.0)

    def worse(*losses):
        return replace(old, losses=np.array(losses)).worse_than(old)

    assert worse(np.nan, np.nan, np.nan, np.nan) and worse(0.2, 0.2, 0.2, np.nan)
    assert not worse(0.15, 0.15, 0.15, np.nan) and not worse(0.1, 0.1, 0.1, 1.9)
    assert not worse(0.1, 0.1, 6.9, np.nan)  # One example does not decide.


def test_a_search_in_which_no_quarter_does_better_clears_everyone():
    suspects, meters = Suspects(3, 100), {bytes([n]) for n in range(64)}
    going_on = [suspects.harmed(meters - suspects.quarantined(meters, 0), 0) for _ in range(7)]
    assert going_on == [True] * 6 + [False] and not set(suspects)


def test_suspicion_lapses_and_a_small_fleet_gets_a_second_try():
    suspects, meters = Suspects(3, 100), [b"a", b"b", b"c", b"d"]
    suspects.spoilt(meters, 0)
    assert not suspects.quarantined(meters, 1)
    suspects.spoilt(meters, 1)
    assert len(suspects.quarantined(meters, 100)) == 4 and not suspects.quarantined(meters, 102)
