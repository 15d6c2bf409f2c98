"""The default method from end to end, on simulated appliances: heads, soft labels, distillation and a new encoder."""

from dataclasses import replace

import numpy as np
import pytest

from coordinator.config.settings import FleetSettings, PrivacySettings
from coordinator.research.simulation.fleet import SimulatedFleet
from coordinator.research.simulation.links import MemoryLink
from coordinator.rounds.operations import rebuild, rollback, serve_file
from coordinator.rounds.retraining import retrain
from coordinator.store import FleetStore
from coordinator.training.catalogue import Catalogue
from coordinator.training.files import settings_for
from coordinator.training.reference import load_reference
from edge_sdk import MeterStore, Profile
from edge_sdk.core.arrays import nest
from edge_sdk.core.model import Model
from edge_sdk.core.profile import FeatureSpec
from edge_sdk.fleet.examples import StoredExamples
from edge_sdk.methods import configured
from edge_sdk.methods.averaging import WEIGHTED
from edge_sdk.methods.base import Fleet, Group, ImplausibleSum, Total
from edge_sdk.methods.classifier import Classifier
from edge_sdk.methods.fedkd import SOFT_LABELS
from edge_sdk.methods.model_file import ModelFile
from edge_sdk.nilm.naming.recogniser import Recogniser
from edge_sdk.sensing.replay import observe
from firmware_bridge.simulation import simulate_cycles
from tests.fleet_bench import watched


@pytest.fixture(scope="module")
def units():
    return observe(simulate_cycles(8, seed=11))


@pytest.fixture(scope="module")
def unseen():
    return observe(simulate_cycles(6, seed=12))


@pytest.fixture(scope="module")
def reference():
    return load_reference("", "")


def fleet_of(homes, reference, store=None, **tables):
    settings = FleetSettings(privacy=PrivacySettings(exact=True), tables=tables)
    fleet = SimulatedFleet(settings, lambda store: Catalogue(store, settings, reference), MemoryLink(), store)
    for profile, examples in homes:
        own = MeterStore()
        for each in examples:
            own.examples.add(each.observation, each.appliance)
        fleet.add(profile, own, StoredExamples(own))
    list(fleet.rounds())
    return fleet, [meter.store for meter in fleet.meters.values()]


def share_named(store, examples, name=None):
    """Return the share of some examples to which a meter's model gives their own name, or `name`."""
    model = Classifier.installed(store)
    said = np.array(model.vocabulary)[model.probabilities([each.observation for each in examples]).argmax(axis=1)]
    return np.mean(said == [name or each.appliance for each in examples])


@pytest.mark.slow
def test_a_default_fleet_gives_a_meter_with_no_label_better_names(units, unseen, reference):
    fleet, stores = fleet_of([*((Profile(), units[home::4]) for home in range(4)), (Profile(), [])], reference)
    assert fleet.store.registry.current("heads").published

    def right(store):
        recogniser = Recogniser(store)
        return np.mean([recogniser.name(each.observation).appliance == each.appliance for each in unseen])

    assert right(stores[-1]) > right(MeterStore()) + 0.15


@pytest.mark.slow
def test_meters_learn_an_appliance_that_only_meters_with_another_signature_hold(units, unseen, reference):
    homes = [(Profile(), units[home::4]) for home in range(3)]
    homes += [(Profile("vi"), [each for each in own if each.appliance != "Microwave"]) for _, own in homes]
    microwaves = [each for each in unseen if each.appliance == "Microwave"]
    apart, together = (fleet_of(homes, reference, heads={"distillation": d})[1][-1] for d in (0.0, 1.0))
    assert share_named(apart, microwaves) == 0
    assert share_named(together, microwaves) > 0.5


@pytest.mark.slow
@pytest.mark.parametrize("change", ["corrected", "deleted"])
def test_a_changed_label_reaches_the_next_model(units, unseen, reference, change):
    mistaken = [replace(each, appliance=each.appliance.replace("Microwave", "Kettle")) for each in units]
    fleet, stores = fleet_of([(Profile(), mistaken[home::4]) for home in range(4)], reference)
    microwaves = [each for each in unseen if each.appliance == "Microwave"]
    assert share_named(stores[0], microwaves, "Kettle") > 0.3
    for home, store in enumerate(stores):
        for label, truth in zip(store.examples.labels(), units[home::4], strict=True):
            if truth.appliance == "Microwave" and change == "corrected":
                store.examples.relabel(label, "Microwave")
            elif truth.appliance == "Microwave":
                store.examples.remove(label)
    list(fleet.rounds())
    assert share_named(stores[0], microwaves) > 0.8


@pytest.mark.parametrize("label", [-1.0, 3.0, 40.0])
def test_soft_labels_that_no_meters_could_have_sent_are_refused(label):
    profile, public = Profile("harmonics", "raw"), np.eye(6, 4)
    group = Group(profile, FeatureSpec("harmonics", "raw"), (4,), public.view)
    fleet, method = Fleet(("a", "b"), {profile.group: group}, public_size=6), configured("heads", {})

    def add(value):
        total = Total(nest(WEIGHTED, {SOFT_LABELS: np.full((6, 2), value)}), meters=4)
        return method.apply_totals(method.prepare_state({}, fleet), {SOFT_LABELS: total}, fleet)

    assert add(0.5)["labels/meters"] == 4
    with pytest.raises(ImplausibleSum, match="soft labels"):
        add(label)


def test_a_served_file_reaches_meters_that_chose_no_signature_and_is_trained_on(units, unseen, reference):
    kinds = [each for each in units if each.appliance != "Kettle"]
    first, stores = fleet_of([(Profile("vi"), units[home::4]) for home in range(4)], reference)
    model = Classifier.installed(stores[0])
    file = ModelFile.of(Model(model.header, model.learner.arrays), model.learner.read_file)
    serve_file(store := FleetStore(), settings_for(model.header, first.settings), first.catalogue, file)
    fleet, stores = fleet_of([(Profile(), kinds[home::3]) for home in range(3)], reference, store)
    assert list(fleet.store.registry.current("heads").models) == ["vi:builtin"] and fleet.store.registry.latest > 1
    kettles = [each for each in unseen if each.appliance == "Kettle"]
    assert share_named(stores[0], kettles) > 0.3
    rebuild(store, "heads")
    assert store.usual_profile == Profile()


@pytest.mark.slow
def test_meters_take_a_trained_encoder_with_all_their_labels_and_can_go_back(units, unseen, reference, tmp_path):
    pytest.importorskip("torch")
    store = FleetStore(tmp_path)
    fleet, stores = fleet_of([(Profile(), units[home::4]) for home in range(4)], reference, store)
    before, labels = Classifier.installed(stores[0]).header.features, stores[0].examples.labels()
    named_before = share_named(stores[0], unseen)
    store.adopt(replace(fleet.settings, distill=replace(fleet.settings.distill, samples=300)))

    assert retrain(store, fleet.catalogue).published
    list(fleet.rounds())
    after = Classifier.installed(stores[0]).header.features
    assert after != before and after.origin == before
    assert stores[0].examples.labels() == labels
    assert share_named(stores[0], unseen) > named_before - 0.05

    for own in stores:
        own.examples.add(unseen[0].observation, unseen[0].appliance)
    assert [entry.counted for entry in fleet.rounds()][-1] == len(stores)
    assert Classifier.installed(stores[0]).header.features == after

    rollback(store, next(v.number for v in store.registry.history() if "new encoder" in v.note) - 1)
    list(fleet.rounds())
    assert Classifier.installed(stores[0]).header.features == before


def test_meters_of_watts_train_only_where_a_method_is_chosen_for_them(reference):
    chosen = (FleetSettings("fedtp"), FleetSettings("fedavg", tables={"separator": {"rounds": 2}}))
    assert [settings.method_for("power") for settings in chosen] == ["fedtp", "separator"]
    fleet, _ = fleet_of([(Profile("power"), [])] * 3, reference)
    assert not fleet.store.progress.all()
    assert all("shares nothing" in meter.node.waiting_for for meter in fleet.meters.values())
    assert {meter["state"] for meter in watched(fleet)["meters"]} == {"online"}
