"""How `2/fleet.tar.xz` was written: a small simulated fleet and its meters, stored by commit 367b140.

    mkdir RELEASE && git archive 367b140 | tar -x -C RELEASE
    PYTHONPATH=RELEASE python tests/formats/write_2_fleet.py site
    tar -cJf fleet.tar.xz -C site .

It imports that commit's modules, so it does not run on today's code. The committed file never changes.

Three meters first give `ridge` exact sums. They train `fedavg` at ε = 2, and after a rebuild give `ridge` examples
with noise at ε = 1. The first then gets a budget of 5 and a floor of 2, and its invite names a cluster.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

from coordinator.config.settings import FleetSettings
from coordinator.research.simulation.fleet import SimulatedFleet
from coordinator.research.simulation.links import MemoryLink
from coordinator.rounds import operations
from coordinator.store import FleetStore
from coordinator.training.catalogue import Catalogue
from edge_sdk import MeterStore, Profile
from edge_sdk.fleet.examples import StoredExamples
from edge_sdk.fleet.membership import Limits
from edge_sdk.methods.classifier import Classifier
from edge_sdk.sensing.replay import observe
from firmware_bridge.simulation import simulate_cycles

RULES = {"min_protocol": 2, "gather_s": 1, "rest_s": 0}


def train(fleet, **values):
    fleet.settings = FleetSettings.of({"fleet": RULES} | values)
    fleet.restart()
    for meter in fleet.meters.values():
        meter.store.db.set("running_s", meter.store.db.get("running_s", 0) + 90_000.0)
        meter.store.examples.add(*next((e.observation, e.appliance) for e in observe(simulate_cycles(1, 7))))
        meter.restart()
    until_s = fleet.link.now + 60
    while fleet.link.now < until_s:
        fleet.link.step(fleet)


def main(site):
    settings = FleetSettings.of({"fleet": RULES})
    fleet = SimulatedFleet(settings, lambda store: Catalogue(store, settings), MemoryLink(), FleetStore(site / "fleet"))
    for number in range(3):
        store = MeterStore(site / f"home{number}")
        for example in observe(simulate_cycles(1, number))[:5]:
            store.examples.add(example.observation, example.appliance)
        fleet.add(Profile(), store, StoredExamples(store))
    train(fleet)
    first, *_ = meters = list(fleet.meters.values())
    invite = replace(first.membership.invite, broker="mqtt://127.0.0.1:1", others=("mqtt://127.0.0.1:2",))
    train(fleet, method="fedavg", fedavg={"epsilon": 2, "rounds": 1, "network": "linear"})
    operations.rebuild(fleet.store, "ridge")
    train(fleet, ridge={"epsilon": 1, "delta": 1e-6})
    first.membership = replace(first.membership, invite=invite, limits=Limits(2, epsilon=5.0, min_protocol=2))
    for meter in meters:
        meter.membership.save(meter.store)
    seen = [example.observation for example in observe(simulate_cycles(1, 9))]
    expected = {
        "invite": invite.text(),
        "probabilities": Classifier.installed(meters[1].store).probabilities(seen).tolist(),
        "head": fleet.node.schedules["ridge"].programme.model("harmonics:kernel").arrays["head"][:8].tolist(),
        "rounds": [[entry.method, entry.outcome] for entry in fleet.store.rounds.recent(99)],
    }
    (site / "expected.json").write_text(json.dumps(expected))
    for store in (fleet.store, *(meter.store for meter in meters)):
        store.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
