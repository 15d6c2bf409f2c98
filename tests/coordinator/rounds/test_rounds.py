import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.faults import PROFILE, RULES, run_noisy_schedule, run_schedule, run_scored_schedule
from coordinator.research.simulation.embedded import FAULTLESS
from coordinator.research.simulation.links import MemoryLink
from coordinator.rounds import operations
from coordinator.rounds.round import Round
from coordinator.store.registry import Version
from coordinator.summing.secure_sum import SHARES, UNMASKING, VECTORS
from edge_sdk.fleet.library import Library
from edge_sdk.fleet.membership import Limits
from edge_sdk.methods.classifier import Classifier
from edge_sdk.methods.ridge import Ridge
from edge_sdk.protocol import messages as m
from edge_sdk.protocol.masking import Masker
from firmware_bridge.core.errors import SettingError
from tests.fleet_bench import blobs, give_more, run_for, small_fleet

GROUP = PROFILE.group
TRIAL = {"min_examples": 1}


def mass(fleet):
    return fleet.simulated.store.progress.state("ridge")[f"{GROUP}/mass"].sum()


def outcomes(fleet):
    return [entry.outcome for entry in fleet.simulated.store.rounds.recent(100)][::-1]


def run_to(fleet, phase, name=f"statistics/{GROUP}"):
    for _ in range(2000):
        fleet.simulated.link.step(fleet.simulated)
        for scheduler in fleet.simulated.node.schedulers.values():
            for running in scheduler.rounds:
                if name in running.sums and running.sums[name].phase == phase:
                    return running
    raise AssertionError(f"no sum reached {phase}")


@pytest.mark.slow
@pytest.mark.parametrize(("run", "seeds"), [(run_schedule, 100), (run_noisy_schedule, 40), (run_scored_schedule, 30)])
def test_under_any_schedule_of_faults_nothing_is_lost_or_counted_twice(run, seeds):
    assert set(map(run, range(seeds))) >= {"summed", "aborted"}


def test_meters_that_miss_the_end_of_a_failed_census_declare_again(monkeypatch):
    fleet = small_fleet("fedavg", {"rounds": 2}, blobs(4))
    receive = Round.receive

    def lose_the_first_vectors(ended, meter, message, now):
        if not (ended.key.number == 1 and isinstance(message, m.Masked)):
            receive(ended, meter, message, now)

    monkeypatch.setattr(Round, "receive", lose_the_first_vectors)
    monkeypatch.setattr(Round, "announce_outcomes", lambda ended: None)
    monkeypatch.setattr(
        "edge_sdk.fleet.node.MeterNode._answered", lambda node, now: setattr(node, "_status_due_s", 1e9)
    )
    run_for(fleet, 60)
    assert sorted(outcomes(fleet)) == ["complete"] * 3 + ["failed"]


def test_the_federated_head_is_the_central_one():
    examples = blobs(5)
    fleet = small_fleet("ridge", {"balance": 0.0}, examples)
    assert list(fleet.rounds()) == [1, 2]
    x, y = np.concatenate([e.x for e in examples]).astype(float), np.concatenate([e.y for e in examples])
    x /= np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1)
    weighted = x.T / np.concatenate([np.bincount(e.y)[e.y] for e in examples])
    central = np.linalg.solve(weighted @ x + 0.02 * np.eye(4), weighted @ np.eye(3)[y])
    for meter in fleet.meters:
        np.testing.assert_allclose(Classifier.installed(meter.store).learner.arrays["head"], central, atol=1e-5)


def test_ridge_waits_until_examples_outnumber_features_and_says_so():
    fleet = small_fleet("ridge", {}, blobs(3, features=40))
    assert list(fleet.rounds()) == [1] and mass(fleet) == 0
    assert "a round needs 41" in fleet.meters[0].node.waiting_for


def test_a_rare_class_waits_while_the_others_are_learnt():
    examples = blobs(3)
    examples[0].y[0] = 3
    fleet = small_fleet("ridge", {}, examples, classes=4)
    list(fleet.rounds())
    assert fleet.learner(GROUP).arrays["known"].tolist() == [True, True, True, False]


def test_news_from_one_meter_alone_is_never_summed():
    fleet = small_fleet("ridge", TRIAL, blobs(4))
    list(fleet.rounds())
    fleet.meters[0].source.given = blobs(1, each=30, seed=1)[0]
    run_for(fleet, 60)
    assert outcomes(fleet) == ["complete"] * 2
    assert "needs 3 meters with new examples, and has 1" in fleet.meters[0].node.waiting_for


@pytest.mark.parametrize("phase", [SHARES, VECTORS, UNMASKING])
@pytest.mark.parametrize("who", ["coordinator", "meters"])
def test_a_crash_at_any_stage_counts_each_example_once(phase, who):
    fleet = small_fleet("ridge", TRIAL, blobs(4))
    run_to(fleet, phase)
    for end in [fleet.simulated] if who == "coordinator" else fleet.meters:
        end.restart()
    run_for(fleet, 120)
    assert mass(fleet) == pytest.approx(12, abs=1e-4)


def test_a_meter_refuses_to_send_its_examples_twice_in_an_epoch():
    fleet = small_fleet("ridge", TRIAL, blobs(3))
    call = run_to(fleet, SHARES)._calls[fleet.meters[0].id]
    list(fleet.rounds())
    sessions, meter = fleet.simulated.node.sessions, fleet.meters[0]
    model = fleet.simulated.node.schedulers["ridge"].model.working[GROUP]
    sessions.send(meter.id, replace(call, round=b"again", model=model))
    meter.node.receive(sessions.outbox.pop()[1], 0)
    answers = [sessions.receive(frame, fleet.simulated.link.now)[1] for frame in meter.node.tick(0)]
    assert [type(answer) for answer in answers] == [m.Decline]


def test_a_meter_refuses_a_cohort_below_its_own_minimum():
    fleet = small_fleet("ridge", TRIAL, blobs(3))
    wary = fleet.meters[0]
    wary.membership = replace(wary.membership, limits=Limits(floor=5, exact_sums=True))
    wary.restart()
    run_for(fleet, 30)
    assert set(outcomes(fleet)) == {"failed"} and "meter needs 5" in fleet.simulated.store.rounds.recent(1)[0].detail


def test_meters_limit_how_often_an_epoch_starts():
    fleet = small_fleet("ridge", TRIAL, blobs(3))
    list(fleet.rounds())
    operations.rebuild(fleet.simulated.store, "ridge")
    run_for(fleet, 30)
    assert mass(fleet) == 0 and "new epoch" in fleet.meters[0].node.waiting_for
    assert Classifier.installed(fleet.meters[0].store).learner.arrays["known"].all()
    for meter in fleet.meters:
        meter.store.db.set("running_s", 90_000.0)
        meter.restart()
    run_for(fleet, 30)
    assert mass(fleet) == pytest.approx(9, abs=1e-4)


class Stalling(MemoryLink):
    """The first meter goes deaf once it has been called."""

    def step(self, fleet):
        if fleet.store.rounds.recent(1):
            self._down = [sent for sent in self._down if sent[0] != next(iter(fleet.meters))]
        super().step(fleet)


def test_a_slow_meter_does_not_hold_up_the_rest():
    fleet = small_fleet("fedavg", {"rounds": 3}, blobs(5), replace(RULES, train_s=600, heartbeat_s=600), Stalling())
    run_for(fleet, 20)
    assert [entry.counted for entry in fleet.simulated.store.rounds.recent(9)] == [4] * 4


def test_only_a_share_of_the_meters_is_called():
    fleet = small_fleet("fedavg", {"rounds": 4}, blobs(10), replace(RULES, participation=0.4))
    list(fleet.rounds())
    assert [entry.called for entry in fleet.simulated.store.rounds.recent(9)] == [4] * 4 + [10]


def test_a_meter_that_spoils_sums_is_found_and_the_fleet_goes_on(monkeypatch):
    fleet, honest = small_fleet("fedavg", {"rounds": 25}, blobs(8)), Masker.mask
    bad = fleet.meters[3]

    def mask(self, relay):
        vector, holding = honest(self, relay)
        ours = any(part.masker is self for part in bad.node._rounds._parts.values())
        return vector[::-1] if ours else vector, holding

    monkeypatch.setattr(Masker, "mask", mask)
    run_for(fleet, 400)
    assert outcomes(fleet).count("complete") == 1 + 25
    assert bad.id in list(fleet.simulated.node.schedulers["fedavg"].suspects)
    test = blobs(1, seed=9)[0]
    assert (fleet.learner(GROUP).predict(test.x, {}).argmax(1) == test.y).all()


def test_impossible_statistics_never_reach_a_model(monkeypatch):
    honest = Ridge.statistics

    def negated(self, learner, local):
        arrays = honest(self, learner, local)
        return arrays | {"gram": -arrays["gram"]}

    monkeypatch.setattr(Ridge, "statistics", negated)
    fleet = small_fleet("ridge", TRIAL, blobs(3))
    run_for(fleet, 30)
    assert mass(fleet) == 0 and not fleet.simulated.store.registry.history()
    assert "no set of examples" in fleet.simulated.store.rounds.recent(1)[0].detail


def test_one_rounds_sums_can_be_dropped(monkeypatch):
    fleet = small_fleet("ridge", TRIAL, blobs(3))
    list(fleet.rounds())
    first = fleet.learner(GROUP).arrays["head"]
    give_more(fleet, 1)
    run_for(fleet, 30)
    store = fleet.simulated.store
    assert mass(fleet) > 10
    monkeypatch.setattr(operations, "Catalogue", lambda *_: fleet.simulated.catalogue)
    operations.drop_round(store, 4)
    run_for(fleet, 5)
    np.testing.assert_allclose(Classifier.installed(fleet.meters[0].store).learner.arrays["head"], first, atol=1e-6)
    with pytest.raises(SettingError, match="no kept sums"):
        operations.drop_round(store, 4)


def test_rollback_goes_back_a_version_at_a_time_and_training_resumes_from_there():
    fleet = small_fleet("fedavg", {"rounds": 4}, blobs(3))
    list(fleet.rounds())
    store = fleet.simulated.store
    second = store.registry.history()[2]
    assert [operations.rollback(store).restores for _ in range(2)] == [3, 2]
    run_for(fleet, 5)
    assert fleet.meters[0].store.installed("model") == (6, second.models[GROUP])
    assert fleet.simulated.node.schedulers["fedavg"].model.working == second.models


@pytest.mark.parametrize(
    ("method", "settings"), [("ridge", TRIAL), ("fedcacp", {"rounds": 5}), ("fedkd", {"rounds": 2})]
)
def test_a_new_appliance_name_loses_nothing(method, settings):
    fleet = small_fleet(method, settings, blobs(3))
    list(fleet.rounds())
    x, meter = blobs(1, seed=5)[0].x, fleet.meters[0]
    before = (old := Classifier.installed(meter.store)).learner.predict(x, old.personal)
    fleet.simulated.store.add_names(["Kühlschrank", "A"])
    meter.restart()
    run_for(fleet, 5)
    fleet._learners.clear()
    after = fleet.learner(GROUP).predict(x, fleet.personal(0))
    assert fleet.learner(GROUP).header.vocabulary == ("a", "b", "c", "Kühlschrank")
    np.testing.assert_allclose(after, np.c_[before, np.zeros(len(x))], atol=0.02)


def test_settings_that_no_longer_fit_are_refused_and_nothing_is_lost():
    fleet = small_fleet("fedavg", {"rounds": 2}, blobs(3))
    list(fleet.rounds())
    simulated, before = fleet.simulated, fleet.simulated.store.progress.state("fedavg")
    simulated.settings = replace(simulated.settings, tables={"fedavg": {"hidden": [7]}})
    with pytest.raises(SettingError, match="fedcoord rebuild fedavg"):
        simulated.restart()
    assert simulated.store.progress.state("fedavg").keys() == before.keys()


@pytest.mark.slow
@pytest.mark.user_fault("a hundred simulated clients exhaust memory")
def test_a_hundred_meters_fit_in_one_small_process():
    tracemalloc.start()
    fleet = small_fleet("ridge", {}, blobs(100), FAULTLESS)
    list(fleet.rounds())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fleet.simulated.store.rounds.recent(1)[0].counted == 100 and peak < 30e6


def test_a_download_resumes_after_a_restart():
    fleet = small_fleet("ridge", TRIAL, blobs(3))
    list(fleet.rounds())
    store, meter = fleet.simulated.store, fleet.meters[0]
    model, large = store.registry.model(store.registry.current("ridge"), GROUP), store.blobs.put(bytes(2_000_000))
    ref = store.blobs.put(replace(model, header=replace(model.header, files={"large": large})).pack())
    store.registry.add(Version("ridge", {GROUP: ref}, (large,)))
    while meter.store.blobs.held(large) < 1_000_000:
        fleet.simulated.link.step(fleet.simulated)
    meter.restart()
    run_for(fleet, 10)
    assert meter.store.installed("model")[1] == ref and fleet.meter_bytes[0] < 2_250_000


def test_a_personal_head_survives_a_restart():
    fleet = small_fleet("fedcacp", {"rounds": 3}, blobs(3))
    list(fleet.rounds())
    before = fleet.personal(0)["head.weight"]
    fleet.meters[0].restart()
    run_for(fleet, 10)
    assert before.any() and (Classifier.installed(fleet.meters[0].store).personal["head.weight"] == before).all()


def test_a_download_that_stalled_in_an_outage_does_not_cost_the_next_round():
    fleet = small_fleet("ridge", TRIAL, blobs(5))
    node = fleet.meters[0].node
    node._library.take = lambda chunk, now: not node.group_status.model and Library.take(node._library, chunk, now)
    run_for(fleet, 100)
    assert node._library._download.misses > 4
    del node._library.take
    give_more(fleet, 1)
    run_for(fleet, 15)
    assert [entry.counted for entry in fleet.simulated.store.rounds.recent(2)] == [5, 5]
