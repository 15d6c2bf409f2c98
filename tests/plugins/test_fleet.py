"""Plug-ins in `serve` and `run`."""

import importlib
import json
import os
import shutil
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.processes import wait_for
from coordinator import FleetSettings
from coordinator.research.simulation.fleet import SimulatedFleet
from coordinator.research.simulation.links import MemoryLink
from coordinator.training.catalogue import Catalogue
from coordinator.training.reference import Reference
from edge_sdk import Profile, Refusal, register
from edge_sdk.core.model import Model
from edge_sdk.fleet.examples import StoredExamples
from edge_sdk.fleet.status import fleet_status
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.methods import method_of
from edge_sdk.methods.classifier import Classifier
from edge_sdk.methods.learner import Learner
from edge_sdk.sensing.replay import observe
from firmware_bridge.simulation import simulate_cycles
from tests.capture_bench import SCALES
from tests.fleet_bench import Deployment, blobs, cli, small_fleet

REFERENCE = Reference([], list(observe(simulate_cycles(1))), simulated=True)
BRIEF = {
    "method": "fedavg",
    "privacy": {"exact": True},
    "fedavg": {"rounds": 1},
    "fleet": {"gather_s": 0, "rest_s": 0, "scoring": False},
}


@pytest.mark.slow
def test_an_installed_method_is_served_and_a_meter_without_it_stands_aside(packages, restart, tmp_path, monkeypatch):
    config, examples = tmp_path / "fleet.toml", list(observe(simulate_cycles(5)))
    config.write_text('method = "scaffold"\n[scaffold]\nrounds = 3\nlearning_rate = 0.1\nepochs = 40\n')
    with Deployment(tmp_path) as site:

        def start(name, *options):
            site.join(name)
            store = site.enter_context(closing(MeterStore(tmp_path / name)))
            for example in examples:
                store.examples.add(example.observation, example.appliance)
            os.mkfifo(silent := tmp_path / f"{name}.pipe")
            site.run(name, f"pcm:{silent},{SCALES}", *options)
            return store

        def meters():
            return {m["name"]: m for m in json.loads(cli("fedcoord", "meters", "--state", site.state, "--json"))}

        with monkeypatch.context() as patch:
            patch.setenv("PYTHONPATH", str(packages), prepend=os.pathsep)
            site.serve("fleet.start_meters=3", options=("--page", "off", "--config", config))
            stores = [start(name, "--signature", "spectrum") for name in "abc"]
        bare, said = start("bare"), "the method 'scaffold' is not installed"
        wait_for(lambda: all((store.installed("model") or [0])[0] == 3 for store in stores))  # The last round's.
        wait_for(lambda: said in meters()["bare"]["problem"] and said in fleet_status(bare).waiting_for)
        model = Classifier.installed(stores[0])
        assert (model.header.group, model.learner.method.learning_rate) == ("spectrum:raw", 0.1)
        guesses = model.probabilities([example.observation for example in examples]).argmax(axis=1)
        assert np.mean([model.vocabulary[g] == e.appliance for g, e in zip(guesses, examples, strict=True)]) > 0.4
        assert meters()["bare"]["state"] == "unserved" and site.log("bare").count(said) == 1
        assert not any("Traceback" in site.log(name) for name in ("fleet", "a", "bare"))
        sys.path.remove(str(packages))
        restart()  # The operator's other commands work without the plug-in.
        assert said in cli("fedcoord", "status", "--state", site.state)


def test_a_meter_with_another_version_of_the_method_stands_aside(packages):
    fleet = small_fleet("nearest", {}, blobs(3))
    list(fleet.rounds())
    learner = fleet.learner("harmonics:raw")
    later = Model(replace(learner.header, settings=learner.header.settings | {"version": 2}), learner.arrays)
    for use in (lambda: method_of(later.header), lambda: Learner(later, bytes)):
        with pytest.raises(Refusal, match="runs version 2 of the method nearest, and this is 1"):
            use()


def fleet_of(settings, *profiles):
    fleet = SimulatedFleet(settings, lambda store: Catalogue(store, settings, REFERENCE), MemoryLink())
    for profile in profiles:
        store = MeterStore()
        for example in REFERENCE.validation:
            store.examples.add(example.observation, example.appliance)
        fleet.add(profile, store, StoredExamples(store))
    return fleet


def steps(fleet, seconds=30):
    until_s = fleet.link.now + seconds
    while fleet.link.now < until_s:
        fleet.link.step(fleet)


def test_meters_whose_signature_or_encoder_the_coordinator_lacks_are_told_and_the_rest_go_on(restart):
    strangers = Profile("spectrum", plugin=True), Profile("vi", "outline")
    fleet = fleet_of(FleetSettings.of(BRIEF), *strangers, *[Profile()] * 3)
    steps(fleet)
    first, second, *others = fleet.meters.values()
    assert "the signature 'spectrum' is not installed" in first.node.waiting_for
    assert "not 'outline'" in second.node.waiting_for and all(meter.store.installed("model") for meter in others)


@pytest.mark.parametrize("method", ["fedavg", "nearest"])
def test_a_fleet_goes_on_after_its_plugins_are_uninstalled(packages, restart, method):
    fleet = fleet_of(FleetSettings.of(BRIEF | {"method": method}), *[Profile("spectrum"), Profile()] * 3)
    steps(fleet)
    shutil.rmtree(packages / "my_nilm-1.0.dist-info")
    restart()
    fleet.settings = FleetSettings.of(BRIEF)
    fleet.catalogue = Catalogue(fleet.store, fleet.settings, REFERENCE)
    for part in (fleet, *fleet.meters.values()):
        part.restart()
    steps(fleet)
    first, second, *_ = fleet.meters.values()
    assert "'spectrum' is not installed" in first.node.waiting_for
    assert Classifier.installed(second.store).header.method == "fedavg"


@pytest.mark.parametrize("call", ["start", "train", "update", "predict"])
def test_a_coordinator_outlives_a_fault_in_any_call_and_the_operator_sees_it(packages, call, caplog):
    def fails(*_):
        raise RuntimeError("unlucky")

    register("method", "faulty", type("Faulty", (importlib.import_module("my_nilm").NearestMean,), {call: fails}))
    fleet = fleet_of(FleetSettings.of(BRIEF | {"method": "faulty"}), *[Profile()] * 3)
    steps(fleet)
    seen = [each.detail for each in fleet.store.rounds.recent(9)] + [v.note for v in fleet.store.registry.history()]
    seen += [fleet.node.group_status(Profile())[1].note]
    # What a meter's training raised may quote its examples, so the coordinator gets only the kind of error.
    said = "3 PluginError" if call == "train" else "the method faulty does not work: RuntimeError: unlucky"
    assert any(said in each for each in seen) and "unlucky" in caplog.text
    assert not any(record.exc_info for record in caplog.records)
