"""What distilling into the head, and then into the encoder, adds to the homes' steps."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from benchmarks.data import real
from coordinator.config.settings import FleetSettings, PrivacySettings
from coordinator.research.simulation.fleet import SimulatedFleet
from coordinator.research.simulation.links import MemoryLink
from coordinator.rounds.retraining import retrain
from coordinator.training.catalogue import Catalogue
from edge_sdk import MeterStore, Profile, open_dataset
from edge_sdk.core.observation import Labelled
from edge_sdk.fleet.examples import StoredExamples
from edge_sdk.methods.classifier import Classifier
from edge_sdk.sensing.replay import observe
from firmware_bridge.core.errors import Refusal
from firmware_bridge.core.names import name_key
from firmware_bridge.simulation import simulate_cycles

HOMES = 5


def run() -> dict[str, Any]:
    """Half of each set is dealt out to the homes, and the other half tests. The ratio is the least gain of all."""
    logging.disable()
    sets = {name: open_dataset(real(f"{name}-cycles.npz")) for name in ("plaid", "hfhad")}
    table = {}
    for name, dataset in {"simulated": simulate_cycles(20, 11), **sets}.items():
        examples = observe(dataset)
        shuffled = [examples[row] for row in np.random.default_rng(0).permutation(len(examples))]
        train, test = shuffled[::2], shuffled[1::2]
        row = {"steps": _accuracy(_fleet(train, distillation=0.0), test)}
        row["head"] = _accuracy(fleet := _fleet(train, distillation=1.0), test)
        with suppress(Refusal):  # It gained too little, and meters keep the one that ships.
            retrain(fleet.store, fleet.catalogue)
        table[name] = row | {"encoder": _accuracy(fleet, test)}
    return {"ratio": min(row["encoder"] / row["steps"] for row in table.values()), **table}


def _fleet(examples: Sequence[Labelled], distillation: float) -> SimulatedFleet:
    names, tables = tuple(sorted({each.appliance for each in examples})), {"heads": {"distillation": distillation}}
    settings = FleetSettings(vocabulary=names, privacy=PrivacySettings(exact=True), tables=tables)
    fleet = SimulatedFleet(settings, lambda store: Catalogue(store, settings), MemoryLink())
    for home in range(HOMES):
        store = MeterStore()
        for each in examples[home::HOMES]:
            store.examples.add(each.observation, each.appliance)
        fleet.add(Profile(), store, StoredExamples(store))
    list(fleet.rounds())
    return fleet


def _accuracy(fleet: SimulatedFleet, test: Sequence[Labelled]) -> float:
    list(fleet.rounds())
    model = Classifier.installed(next(iter(fleet.meters.values())).store)
    assert model is not None
    said = model.probabilities([each.observation for each in test]).argmax(axis=1)
    right = [name_key(model.vocabulary[at]) == name_key(each.appliance) for at, each in zip(said, test, strict=True)]
    return round(float(np.mean(right)), 3)
