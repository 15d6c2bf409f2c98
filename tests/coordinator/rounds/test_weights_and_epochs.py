"""What each example and each meter weighs, and what a rollback may touch."""

import numpy as np
import pytest

from benchmarks.faults import PROFILE
from coordinator.rounds import operations
from edge_sdk.core.model import Model, ModelHeader
from edge_sdk.core.profile import FeatureSpec
from edge_sdk.core.sums import Request
from edge_sdk.methods.base import Examples, Local
from edge_sdk.methods.fedkd import FedKD
from edge_sdk.methods.learner import Learner
from tests.fleet_bench import blobs, run_for, small_fleet


def test_a_second_batch_shares_its_appliances_weight_with_the_examples_sent_before():
    learner = Learner(Model(ModelHeader("ridge", {}, ("a", "b"), FeatureSpec("harmonics", "raw")), {}), None)
    earlier, later = (Examples(np.ones((len(y), 1)), np.array(y), np.arange(len(y))) for y in ([0] * 6, [0, 0, 1]))
    request = Request("sum", {"mass": None}, {"classes": [0, 1]})
    given = learner.contribute({"sum": request}, Local(later, {}, None, None, earlier))
    assert given.sums["sum"]["mass"].tolist() == [2 / 8, 1]


@pytest.mark.parametrize(("minimum", "summed"), [(36, True), (37, False)])
def test_ridge_sums_nothing_one_example_short_of_its_minimum(minimum, summed):
    fleet = small_fleet("ridge", {"min_examples": minimum}, blobs(3))
    list(fleet.rounds())
    assert fleet.simulated.store.progress.state("ridge")[f"{PROFILE.group}/mass"].any() == summed


def test_a_fedkd_meter_multiplies_both_its_head_and_its_soft_labels_by_its_weight(monkeypatch):
    examples = blobs(3)
    fleet = small_fleet("fedkd", {"rounds": 1, "least_steps": 1}, examples)
    list(fleet.rounds())
    requests = {"labels": Request("labels", {"soft_labels": None}), "head": Request("head", {})}

    def sent(weight):
        monkeypatch.setattr(FedKD, "_weight", lambda *_: weight)
        local = Local(examples[0], {}, lambda: examples[0].x, np.random.default_rng(0))
        sums = fleet.learner(PROFILE.group).contribute(requests, local).sums
        return {(name, key): array for name, arrays in sums.items() for key, array in arrays.items()}

    whole, quarter = sent(1.0), sent(0.25)
    assert len(whole) >= 5 and all(array.any() for array in whole.values())
    for key, array in whole.items():
        np.testing.assert_allclose(quarter[key], array / 4, rtol=1e-6)


def test_a_rollback_to_before_a_rebuild_publishes_that_model_and_leaves_the_new_epochs_training_alone():
    fleet = small_fleet("fedavg", {"rounds": 2}, blobs(3))
    list(fleet.rounds())
    store = fleet.simulated.store
    old = store.registry.history()[1]
    operations.rebuild(store, "fedavg")
    run_for(fleet, 2)
    list(fleet.rounds())
    progress, state = store.progress.get("fedavg"), store.progress.state("fedavg")
    assert old.state is not None and progress.epoch != old.epoch
    assert operations.rollback(store, old.number).models == old.models == store.registry.current("fedavg").models
    assert store.progress.get("fedavg") == progress
    np.testing.assert_equal(store.progress.state("fedavg"), state)
