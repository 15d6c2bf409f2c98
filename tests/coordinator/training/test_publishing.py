"""Which model the meters get, and what `fedcoord status` says of it."""

from contextlib import closing

import numpy as np
import pytest

from coordinator.config.settings import FleetSettings
from coordinator.service.driver import NodeDriver
from coordinator.store import FleetStore
from coordinator.store.registry import Version
from coordinator.training.catalogue import Catalogue
from coordinator.training.publishing import publish
from coordinator.training.reference import Reference
from edge_sdk.core.model import Model, ModelHeader
from edge_sdk.core.profile import Profile
from edge_sdk.features.encoders import feature_map
from edge_sdk.sensing.replay import observe
from firmware_bridge.simulation import simulate_cycles
from tests.fleet_bench import blobs, cli, small_fleet, watched

NAMES = ("Kettle", "Fridge", "Microwave", "Laptop")


@pytest.fixture
def fleet(tmp_path):
    examples = [each for each in observe(simulate_cycles(3)) if each.appliance in NAMES]
    settings = FleetSettings(vocabulary=NAMES[:2])
    with closing(FleetStore(tmp_path)) as store:
        catalogue = Catalogue(store, settings, Reference([each.observation for each in examples], examples, False))
        NodeDriver(store, settings, catalogue)
        yield store, catalogue


def offer(store, catalogue, vocabulary, mislabelled=0):
    """Publish a head that has the validation set by heart, but for its first few labels."""
    spec = catalogue.entry(Profile("harmonics", "kernel"))[0].features
    examples = [each for each in catalogue.reference.validation if each.appliance in vocabulary]
    y = np.array([vocabulary.index(each.appliance) for each in examples])
    y[:mislabelled] = (y[:mislabelled] + 1) % len(vocabulary)
    head = np.linalg.pinv(feature_map(spec, None)([each.observation for each in examples])) @ np.eye(len(vocabulary))[y]
    arrays = {"head": head, "known": np.ones(len(vocabulary), bool)}
    model = Model(ModelHeader("ridge", {}, vocabulary, spec, "g"), arrays)
    return publish(store, catalogue, Version("ridge", {}, note="a round"), {"g": model})


def test_a_model_that_names_more_of_the_validation_set_replaces_a_flawless_one_of_fewer_types(fleet):
    narrow, wide = offer(*fleet, NAMES[:2]), offer(*fleet, NAMES, mislabelled=1)
    assert (narrow.score, wide.score) == (6 / 12, 11 / 12) and wide.published


def test_status_names_the_types_outside_the_vocabulary_and_a_model_that_is_held_back(fleet, tmp_path):
    offer(*fleet, NAMES[:2])
    offer(*fleet, NAMES[:2], mislabelled=1)
    said = cli("fedcoord", "status", "--state", tmp_path)
    assert "Laptop, Microwave: in the validation set and not in the vocabulary" in said
    assert "ridge 2 (a round; held back: it scores 0.417 in validation, and version 1 scores 0.500)" in said
    cli("fedcoord", "vocabulary", "--state", tmp_path, "--add", "Laptop", "--add", "microwave")
    offer(*fleet, NAMES)
    said = cli("fedcoord", "status", "--state", tmp_path)
    assert "vocabulary" not in said.replace(str(tmp_path), "") and "held back" not in said


@pytest.mark.parametrize(("method", "settings"), [("ridge", {}), ("fedavg", {"rounds": 1})])
def test_status_names_the_types_that_too_few_homes_hold(method, settings):
    examples = blobs(4)
    fleet = small_fleet(method, settings, examples[:2] + [each.take(each.y != 2) for each in examples[2:]])
    list(fleet.rounds())
    assert list(watched(fleet.simulated)["short_of_holders"].values()) == [["c"]]
