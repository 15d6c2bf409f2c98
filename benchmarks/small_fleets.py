"""What 5 and 20 homes gain from exact sums, over one home alone and over the shipped model.

Each trial divides PLAID's houses three ways: the fleet, ten that only test, and the rest, on which a shipped model
is built afresh. The fleet runs the real protocol in memory, for five minutes of its own clock.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.data import default_public, real
from coordinator.config.settings import FleetSettings, PrivacySettings
from coordinator.research.simulation.fleet import SimulatedFleet
from coordinator.research.simulation.links import MemoryLink
from coordinator.training.catalogue import Catalogue
from coordinator.training.reference import Reference
from coordinator.training.shipped.fitting import fit_classifier, fit_priors
from coordinator.training.shipped.material import RECORDED, Material
from edge_sdk import MeterStore, Profile
from edge_sdk.fleet.examples import StoredExamples
from edge_sdk.learning.head import WEIGHT
from edge_sdk.methods.classifier import Classifier
from edge_sdk.methods.fedkd import ridge_head
from edge_sdk.methods.shipped import SUPPLIES, Priors
from edge_sdk.nilm.naming.recogniser import Recogniser

SIZES = (5, 20)
LABELS, TESTED, HOLDERS = 25, 10, 3
RUN_S = 300


def run() -> dict[str, Any]:
    """Return means over one trial for each type. The ratio is the least of federated over shipped accuracy."""
    material = Material.gather(real("plaid-features.csv"))
    types, table = material.vocabulary[:-1], {}
    for homes in SIZES:
        trials = [trial(material, homes, name, seed) for seed, name in enumerate(types)]
        row = {key: round(float(np.mean([each[key] for each in trials])), 3) for key in trials[0]}
        row["mb"] = round(max(each["mb"] for each in trials), 3)
        row["least_gain"] = round(min(each["federated"] - each["shipped"] for each in trials), 3)
        table[f"{homes}_homes"] = row
    return {"ratio": min(row["federated"] / row["shipped"] for row in table.values()), **table}


def trial(material: Material, homes: int, appliance: str, seed: int) -> dict[str, float]:
    """Return scores in the test houses. Three homes and a test house hold `appliance`; the shipped model lacks it."""
    rng, recorded = np.random.default_rng(seed), material.take(material.kinds == RECORDED)
    labels = {
        house: recorded.take(rng.permutation(np.flatnonzero(recorded.houses == house))[:LABELS])
        for house in rng.permutation(material.real_houses).tolist()
    }
    holders = [house for house, own in labels.items() if appliance in own.appliances]
    others = [house for house in labels if house not in holders[: HOLDERS + 1]]
    tested = [holders[HOLDERS], *others[: TESTED - 1]]
    members = [*holders[:HOLDERS], *others[TESTED - 1 :]][:homes]

    rest = material.without([*members, *tested], [appliance])
    prior, shipped = fit_priors(rest), fit_classifier(rest, dict.fromkeys(SUPPLIES, SUPPLIES[0]))
    test = recorded.take(np.isin(recorded.houses, tested))
    shipped.provenance.require_unseen(test.examples)
    seen, truths = [each.observation for each in test.examples], test.appliances
    newcomer, most_bytes = _federate([labels[house] for house in members], prior)
    model = Classifier.installed(newcomer)

    likeliest = np.array([guess.likeliest for guess in shipped.guess(seen)])
    federated = np.array(model.vocabulary)[model.probabilities(seen).argmax(axis=1)] if model else likeliest
    scores = {
        "alone": np.mean([_alone(labels[house], test) for house in members]),
        "alone_ceiling": np.mean([np.isin(truths, labels[house].appliances) for house in members]),
        "shipped": np.mean(likeliest == truths),
        "federated": np.mean(federated == truths),
        "federated_on_type": np.mean(federated[truths == appliance] == appliance),
        "mb": most_bytes / 1e6,
    }
    for name, store in (("shipped", MeterStore()), ("federated", newcomer)):
        recogniser = Recogniser(store, shipped=shipped)
        shown = np.array([recogniser.name(observation).appliance for observation in seen])
        scores[f"{name}_shown_right"] = np.mean(shown == truths)
        scores[f"{name}_shown_wrong"] = np.mean((shown != truths) & (shown != ""))
        scores[f"{name}_shown_type"] = np.mean(shown[truths == appliance] == appliance)
    return {name: float(score) for name, score in scores.items()}


def _federate(homes: Sequence[Material], prior: Priors) -> tuple[MeterStore, int]:
    """Return an untaught meter's store with the fleet's model in it, and the most bytes that any meter moved."""
    settings, reference = (
        FleetSettings(privacy=PrivacySettings(exact=True)),
        Reference(default_public(), [], True, prior),
    )
    fleet = SimulatedFleet(settings, lambda store: Catalogue(store, settings, reference), MemoryLink())
    for home in homes:
        store = MeterStore()
        for example in home.examples:
            store.examples.add(example.observation, example.appliance)
        fleet.add(Profile(), store, StoredExamples(store))
    until_s = fleet.link.now + RUN_S
    while fleet.link.now < until_s:
        fleet.link.step(fleet)
    newcomer = MeterStore()
    if version := fleet.store.registry.current("heads"):
        (model,) = version.models.values()
        newcomer.install("model", version.number, newcomer.blobs.put(fleet.store.blobs.get(model)))
    return newcomer, max(sum(peer.traffic) for peer in fleet.node.sessions.peers.values())


def _alone(home: Material, test: Material) -> float:
    names, y = np.unique(home.appliances, return_inverse=True)
    weights = ridge_head(home.x, y, len(names))[WEIGHT]
    return float(np.mean(names[(test.x @ weights.T).argmax(axis=1)] == test.appliances))
