"""Five homes with exact sums, and the names that they want."""

import os
from dataclasses import replace

import numpy as np
import pytest

from coordinator.config.settings import FleetSettings, PrivacySettings
from coordinator.research.simulation.fleet import SimulatedFleet
from coordinator.research.simulation.links import MemoryLink
from coordinator.store import FleetStore
from coordinator.training.catalogue import Catalogue
from coordinator.training.reference import Reference
from coordinator.training.shipped.fitting import fit_prior
from coordinator.training.shipped.material import Material
from edge_sdk import MeterStore, Observation, Profile
from edge_sdk.fleet.examples import StoredExamples
from edge_sdk.fleet.membership import Limits
from edge_sdk.methods.classifier import Classifier
from edge_sdk.protocol import name_requests
from tests.fleet_bench import cli


def fleet_of(homes, prior=None, store=None, limits=()):
    settings = FleetSettings(methods={"harmonics": "ridge"}, privacy=PrivacySettings(exact=True))
    reference = Reference([], [], True, prior)
    fleet = SimulatedFleet(settings, lambda store: Catalogue(store, settings, reference), MemoryLink(), store)
    for home in homes:
        own = MeterStore()
        for observation, appliance in home:
            own.examples.add(observation, appliance)
        fleet.add(Profile("harmonics"), own, StoredExamples(own))
    for meter, chosen in zip(fleet.meters.values(), limits, strict=False):
        meter.membership = replace(meter.membership, limits=replace(chosen, exact_sums=True))
        meter.restart()
    return fleet


def run_for(fleet, seconds):
    until_s = fleet.link.now + seconds
    while fleet.link.now < until_s:
        fleet.link.step(fleet)


@pytest.mark.slow
def test_five_homes_with_25_labels_improve_on_the_shipped_model_and_learn_what_it_lacks(data):
    material, lacking = Material.gather(data / "plaid-features.csv", "harmonics"), "Microwave"
    real = material.take(material.kinds == 0)
    holders = sorted(set(real.houses[real.appliances == lacking]))
    others = sorted(set(real.houses) - set(holders))
    houses, tested = holders[:3] + others[:2], holders[3:9] + others[2:8]
    prior = fit_prior(material.without(houses=houses + tested, appliances=[lacking]))
    labels = (np.random.default_rng(0).permutation(real.examples[real.houses == house])[:25] for house in houses)
    fleet = fleet_of([[(e.observation, e.appliance) for e in home] for home in labels], lambda *_: prior)
    run_for(fleet, 300)

    test = real.take(np.isin(real.houses, tested))
    shipped = np.array(prior.vocabulary)[(test.x @ prior.head.weights)[:, :-1].argmax(axis=1)]
    model = Classifier.installed(list(fleet.meters.values())[-1].store)
    named = np.array(model.vocabulary)[model.probabilities([each.observation for each in test.examples]).argmax(axis=1)]
    assert np.mean(named == test.appliances) > np.mean(shipped == test.appliances) + 0.03
    assert np.mean(named[test.appliances == lacking] == lacking) > 0.6
    assert max(sum(peer.traffic) for peer in fleet.node.sessions.peers.values()) < 300_000
    assert fleet.store.registry.current("ridge").homes >= 3


def test_the_operator_learns_a_name_that_three_consenting_homes_want_and_no_other(tmp_path):
    wanted = [["Sauna", "Kiln"], ["sauna", "Kiln"], ["SAUNA ", "Aquarium"], ["Kiln", "Aquarium"], ["Aquarium"], []]
    homes = [[(Observation(quantities={"x": n}), name) for n, name in enumerate(names)] for names in wanted]
    consent = Limits(share_names=True)
    fleet = fleet_of(homes, store=FleetStore(tmp_path), limits=[consent, consent, consent, Limits(), consent])
    run_for(fleet, 5)
    assert not fleet.store.rounds.recent(1)
    for _ in range(2):
        cli("fedcoord", "vocabulary", "--ask", "--state", tmp_path)
        run_for(fleet, 5)
        assert fleet.store.rounds.recent(1)[0].counted == 6
        assert cli("fedcoord", "vocabulary", "--wanted", "--state", tmp_path).lower().split() == ["3", "homes", "sauna"]
    assert b"Kiln" not in b"".join(kept := fleet.store.db.get("wishes")) and len(kept) == 7
    assert "(3 homes)" in cli("fedcoord", "status", "--state", tmp_path)
    cli("fedcoord", "vocabulary", "--add", "Sauna", "--state", tmp_path)
    assert "No name is wanted" in cli("fedcoord", "vocabulary", "--wanted", "--state", tmp_path)


@pytest.fixture(autouse=True)
def places(monkeypatch):
    """Two homes draw the same place for their shares once in a thousand times."""
    drawn = iter(range(0, 1000, 7))
    monkeypatch.setattr(name_requests.secrets, "randbelow", lambda _: next(drawn))


def test_requests_survive_being_added_up_and_a_false_one_opens_nothing():
    sent = [name_requests.sealed(b"fleet", name) for name in ("Wärmepumpe", "Kiln", "Kiln", *["Wärmepumpe"] * 3)]
    sent.append(sent[1][:8] + os.urandom(len(sent[1]) - 8))
    found = name_requests.from_table(
        sum(name_requests.to_table([each], name_requests.table_field(32).shape) for each in sent)
    )
    assert sorted(found) == sorted(sent) and name_requests.opened(found) == {"Wärmepumpe": 4}
    assert not name_requests.opened([*sent[1:3], name_requests.sealed(b"another fleet", "Kiln")])
    assert len(name_requests.from_table(np.ones(name_requests.table_field(3).shape))) <= 54
