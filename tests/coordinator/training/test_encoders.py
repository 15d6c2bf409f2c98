from dataclasses import replace

import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn

from benchmarks.student import compare
from coordinator.config.distill import DistillSettings
from coordinator.config.encoders import EncoderSettings
from coordinator.config.settings import FleetSettings, PrivacySettings
from coordinator.research.simulation.fleet import SimulatedFleet
from coordinator.research.simulation.links import MemoryLink
from coordinator.training.catalogue import Catalogue
from coordinator.training.distill.embedding import BatchedMap, batched_map
from coordinator.training.distill.student import distill
from coordinator.training.distill.teachers import Ensemble
from coordinator.training.encoders import provision
from coordinator.training.encoders.export import export
from coordinator.training.reference import Reference
from edge_sdk import MeterStore, Profile, open_dataset
from edge_sdk.features.encoders import feature_map
from edge_sdk.features.encoders.images import ImageMap
from edge_sdk.fleet.examples import StoredExamples
from edge_sdk.learning.imagenet import headless
from edge_sdk.learning.pretrained import pretrained
from edge_sdk.methods.classifier import Classifier
from edge_sdk.sensing.replay import observe
from firmware_bridge.core.errors import DataError, Refusal
from firmware_bridge.simulation import APPLIANCES, simulate_cycles

SEEN = [each.observation for each in observe(simulate_cycles(1))]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("coordinator.training.encoders.imagenet.Path.home", lambda: tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.mark.slow
def test_resnet18_in_int8_stays_close_to_float():
    exact, quick = (
        feature_map(*provision("vi", name, SEEN, EncoderSettings(power=False)))(SEEN)
        for name in ("resnet18-float", "resnet18")
    )
    assert exact.shape == (15, 512) and (exact * quick).sum(axis=1).mean() > 0.92
    assert ((quick @ exact.T).argmax(axis=1) == np.arange(15)).mean() > 0.7


def test_an_encoder_that_is_exported_needs_neither_the_hub_nor_its_weights(monkeypatch):
    fetched, settings = [], EncoderSettings(side=32)
    network = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 512))
    monkeypatch.setattr(
        "coordinator.training.encoders.imagenet.pretrained", lambda *place: fetched.append(place) or network
    )
    first, second = (provision("vi", "resnet18-float", SEEN, settings) for _ in range(2))
    assert first == second and fetched == [("resnet18", "hub")]


@pytest.mark.parametrize(("network", "size"), [("resnet34", 512), ("vgg16", 4096)])
@pytest.mark.slow
def test_the_larger_networks_load_from_a_folder(tmp_path, network, size):
    with torch.device("meta"):
        shapes = torchvision.models.get_model(network).state_dict()
    weights = {name: torch.full(like.shape, 0.01, dtype=torch.float16) for name, like in shapes.items()}
    save_file(weights, tmp_path / f"{network}.safetensors")
    module = pretrained(network, str(tmp_path))
    (tmp_path / f"{network}.safetensors").unlink()
    assert module(torch.zeros(1, 3, 32, 32)).shape == (1, size) and next(
        module.parameters()
    ).mean().item() == pytest.approx(0.01, rel=0.01)


@pytest.mark.parametrize("side", [1, 4, 7, 9])
def test_vgg16s_pool_is_torchs_and_exports_at_any_side(side):
    pool, maps = headless("vgg16").avgpool, torch.rand(2, 3, side, side)
    torch.testing.assert_close(pool(maps), nn.AdaptiveAvgPool2d(7)(maps))
    assert export(nn.Sequential(pool, nn.Flatten()), {"image": maps.numpy()})


def test_weights_that_cannot_be_had_are_an_error(tmp_path):
    with pytest.raises(DataError, match=r"no ImageNet weights for resnet18.*no such file"):
        provision("vi", "resnet18", [], EncoderSettings(weights=str(tmp_path)))
    save_file({"conv1.weight": torch.zeros(1)}, tmp_path / "resnet18.safetensors")
    with pytest.raises(DataError, match="another network"):
        provision("vi", "resnet18", [], EncoderSettings(weights=str(tmp_path)))


def fleet_of(settings, *meters, public=3):
    settings = replace(settings, privacy=PrivacySettings(exact=True))
    reference = Reference(
        [e.observation for e in observe(simulate_cycles(public, 77))], observe(simulate_cycles(2, 78)), True
    )
    fleet = SimulatedFleet(settings, lambda store: Catalogue(store, settings, reference), MemoryLink())
    for number, (profile, appliances) in enumerate(meters):
        add_meter(fleet, profile, appliances, number)
    return fleet


def add_meter(fleet, profile, appliances, seed):
    store = MeterStore()
    for each in observe(simulate_cycles(3, seed)):
        if each.appliance in appliances:
            store.examples.add(each.observation, each.appliance.upper())
    return fleet.add(profile, store, StoredExamples(store))


def named(meter, appliance, slot="model"):
    seen = [each.observation for each in observe(simulate_cycles(10, 99)) if each.appliance == appliance]
    classifier = Classifier.installed(meter.store, slot)
    return np.mean([classifier.vocabulary[n] == appliance for n in classifier.probabilities(seen).argmax(axis=1)])


@pytest.mark.parametrize(("distillation", "learns"), [(0.5, True), (0.0, False)])
def test_a_class_crosses_to_another_encoder_through_soft_labels_alone(distillation, learns):
    common = ("Kettle", "Laptop", "Fridge")
    settings = FleetSettings("fedkd", tables={"fedkd": {"rounds": 4, "distillation": distillation}})
    fleet = fleet_of(settings, *[(Profile("vi"), (*common, "Microwave"))] * 3, (Profile("mtf"), common))
    assert {entry.outcome for entry in fleet.rounds()} == {"complete"}
    assert (named([*fleet.meters.values()][-1], "Microwave") >= 0.8) == learns


def test_an_operators_own_encoder_reaches_the_meters_and_sees_each_image_once(tmp_path, monkeypatch):
    network = nn.Sequential(nn.MaxPool2d(2), nn.Flatten(), nn.Linear(768, 100))
    (tmp_path / "mine.onnx").write_bytes(export(network, {"image": np.ones((1, 3, 32, 32), "f4")}))
    encoders, rows, honest = EncoderSettings(files={"mine": str(tmp_path / "mine.onnx")}), [], ImageMap.__call__
    monkeypatch.setattr(ImageMap, "__call__", lambda self, seen: rows.extend(seen) or honest(self, seen))
    fleet = fleet_of(
        FleetSettings("fedavg", encoders=encoders),
        *[(Profile("vi", "mine"), ("Kettle", "Laptop"))] * 3,
        (Profile("vi", "vgg99"), ()),
    )
    # One census, and then 30 rounds of training, each followed by the meters' scores.
    assert len(list(fleet.rounds())) == 1 + 2 * 30 and len(rows) == 3 * 6 + 30
    first, *_, lost = fleet.meters.values()
    assert named(first, "Laptop") == 1 and "not 'vgg99'" in lost.node.waiting_for

    ensemble, public, maps = Ensemble(fleet.store), fleet.catalogue.reference.public, []
    one_at_a_time = ensemble.probabilities(public)
    ensemble.use_maps(lambda *made: maps.append(batched_map(*made, public, torch.device("cpu"))) or maps[-1])
    assert ensemble.probabilities(public) == pytest.approx(one_at_a_time, abs=1e-4) and isinstance(maps[0], BatchedMap)


def test_a_name_outside_the_vocabulary_stays_at_home():
    fleet = fleet_of(
        FleetSettings(vocabulary=("Kettle",), tables={"ridge": {"min_examples": 1}}),
        *[(Profile("harmonics"), ("Kettle", "Laptop"))] * 3,
    )
    list(fleet.rounds())
    assert fleet.store.progress.state("ridge")["harmonics:kernel/mass"].tolist() == pytest.approx([3])


@pytest.mark.slow
def test_the_student_serves_a_meter_with_no_labels_and_can_be_an_encoder():
    settings = FleetSettings(
        "ridge", distill=DistillSettings(samples=600, epochs=10), tables={"ridge": {"min_examples": 1}}
    )
    fleet = fleet_of(settings, *[(Profile(), APPLIANCES)] * 3)
    with pytest.raises(Refusal, match="no model to distil"):
        distill(fleet.store, fleet.catalogue)
    list(fleet.rounds())
    assert distill(fleet.store, fleet.catalogue).score > 0.6
    newcomer = add_meter(fleet, Profile("mtf"), (), 5)
    users = [add_meter(fleet, Profile("vi", "student"), APPLIANCES, seed) for seed in (6, 7, 8)]
    list(fleet.rounds())
    assert named(newcomer, "Microwave", "student") >= 0.9 and named(users[0], "Microwave") >= 0.9


@pytest.mark.slow
def test_the_student_is_small_and_near_its_ensemble_on_real_waveforms(data):
    examples = observe(open_dataset(data / "hfhad-cycles.npz"))
    ensemble, student, size = compare(examples, 0, distill=DistillSettings(samples=1500, epochs=10))
    assert student >= ensemble - 0.02 >= 0.88 and size < 1e6
