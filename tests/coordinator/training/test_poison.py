"""A third of the homes send poison within their bounds, to the default method under the default noise."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.poison import attacked_jobs, in_plaid
from benchmarks.privacy import Trial
from coordinator.config.settings import FleetSettings
from coordinator.research.simulation.fleet import SimulatedFleet
from coordinator.research.simulation.links import MemoryLink
from coordinator.training.catalogue import Catalogue
from coordinator.training.reference import load_reference
from coordinator.training.shipped.material import Material
from edge_sdk import MeterStore, Profile
from edge_sdk.features.encoders import feature_map
from edge_sdk.features.encoders.blocks import blocks_spec
from edge_sdk.fleet.examples import StoredExamples
from edge_sdk.methods.base import Examples
from edge_sdk.methods.heads import Heads
from edge_sdk.sensing.replay import observe
from firmware_bridge.simulation import simulate_cycles
from tests.fleet_bench import watched


def examples(each, seed):
    found = observe(simulate_cycles(each, seed))
    y = np.array([FleetSettings().vocabulary.index(example.appliance) for example in found])
    return Examples(feature_map(blocks_spec(), None)([e.observation for e in found]), y, np.arange(len(y)))


@pytest.fixture(autouse=True)
def seeded_noise(monkeypatch):
    monkeypatch.setattr("edge_sdk.protocol.noise.os", SimpleNamespace(urandom=np.random.default_rng(0).bytes))


@pytest.fixture(scope="module")
def reference():
    return load_reference("", "")


@pytest.mark.slow
def test_in_real_houses_honest_steps_are_published_and_poison_is_not(data, reference):
    trial = Trial.draw(Material.gather(data / "plaid-features.csv"), 0)
    honest, *poisoned = in_plaid(trial, reference, ("none", "shifted", "one_name"))
    assert honest.published and honest.in_use > honest.shipped
    assert min(each.trained - each.shipped for each in poisoned) < 0
    assert all(each.in_use >= each.shipped for each in poisoned)


@pytest.mark.slow
def test_a_validation_set_like_the_homes_catches_poison_among_types_that_do_not_ship(reference, monkeypatch):
    monkeypatch.setattr(Heads, "noisy_defaults", {"learning_rate": 0.6})  # At the default step, it does no harm here.
    pooled = examples(12, seed=11)
    homes = [pooled.take(np.arange(home, len(pooled), 12)) for home in range(12)]
    honest, poisoned = attacked_jobs(replace(reference, simulated=False), homes, examples(12, 12), ("none", "one_name"))
    assert honest.in_use > honest.shipped + 0.05
    assert poisoned.trained < poisoned.shipped and not poisoned.published


def test_a_noisy_job_offers_only_its_last_model_to_the_gate(reference):
    settings = FleetSettings(tables={"heads": {"rounds": 2}})
    fleet = SimulatedFleet(settings, lambda store: Catalogue(store, settings, reference), MemoryLink())
    for each in observe(simulate_cycles(1))[:3]:
        (store := MeterStore()).examples.add(each.observation, each.appliance)
        fleet.add(Profile(), store, StoredExamples(store))
    assert len(list(fleet.rounds())) == 2
    assert [(each.note, each.published) for each in fleet.store.registry.history()] == [("round 2", True)]
    found = watched(fleet)
    assert found["gains"]["heads"]["score"] == found["gains"]["heads"]["shipped"] > 0.3  # Three homes move nothing.
    assert found["budget_left"]["median"] == pytest.approx(63 / 64, abs=1e-3)
