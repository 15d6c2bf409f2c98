"""Ten rounds of FedKD against a plain torch loop that embeds each image once and trains only the head.

Ours is the whole product: each meter fetches the encoder and embeds its own images and the public set, and every round
is a secure sum. The peer is one process with no messages, so it embeds the public set just once. Both take the default
`least_steps` in a round.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.encoder import eager_resnet18
from benchmarks.timing import median_s
from coordinator.config.encoders import EncoderSettings
from coordinator.config.settings import FleetSettings, Rules
from coordinator.research.simulation.fleet import SimulatedFleet
from coordinator.research.simulation.links import MemoryLink
from coordinator.training.catalogue import Catalogue
from coordinator.training.encoders import provision
from coordinator.training.reference import Reference
from edge_sdk import Observation, Profile
from edge_sdk.core.observation import Labelled
from edge_sdk.features.encoders.images import image_of
from edge_sdk.methods.fedkd import FedKD
from edge_sdk.sensing.replay import observe
from firmware_bridge.simulation import APPLIANCES, simulate_cycles

METERS, ROUNDS = 3, 10


def run() -> dict[str, Any]:
    """Three meters with 30 simulated examples each, and 30 public ones."""
    torch.set_num_threads(1)
    *houses, shared = (observe(simulate_cycles(2, seed)) for seed in range(METERS + 1))
    public = [each.observation for each in shared]
    provision("mtf", "resnet18", public, EncoderSettings())  # Exported once in a fleet's life.
    rounds = list[int]()
    ours_s, peer_s = median_s(lambda: rounds.append(_ours(houses, public)), lambda: _peer(houses, public), repeats=3)
    return {"ratio": peer_s / ours_s, "target": 2.0, "cpu_s": ours_s, "peer_cpu_s": peer_s, "rounds": min(rounds)}


def _ours(houses: Sequence[Sequence[Labelled]], public: list[Observation]) -> int:
    tables = {"fedkd": {"rounds": ROUNDS, "exact_sums": True}}
    settings = FleetSettings("fedkd", fleet=Rules(start_meters=METERS), tables=tables)
    fleet = SimulatedFleet(
        settings, lambda store: Catalogue(store, settings, Reference(public, [], True)), MemoryLink()
    )
    for house in houses:
        fleet.add_taught(Profile("mtf", "resnet18"), house)
    return len(list(fleet.rounds()))


def _peer(houses: Sequence[Sequence[Labelled]], public: list[Observation]) -> None:
    frozen, head, settings = eager_resnet18(), nn.Linear(512, len(APPLIANCES)), FedKD()

    def embedded(observations: Sequence[Observation]) -> Tensor:
        images = torch.tensor(np.array([image_of(seen, "mtf", EncoderSettings.side) for seen in observations]))
        return functional.normalize(frozen(images))

    shared, temperature = embedded(public), settings.temperature
    own = [
        (embedded([e.observation for e in house]), torch.tensor([APPLIANCES.index(e.appliance) for e in house]))
        for house in houses
    ]
    soft: Tensor | None = None
    for _ in range(ROUNDS):
        start, heads, labels = {name: value.clone() for name, value in head.state_dict().items()}, [], []
        for x, y in own:
            head.load_state_dict(start)
            optimiser = torch.optim.Adam(head.parameters(), settings.learning_rate, fused=True)
            for _ in range(settings.least_steps):
                rows, others = (torch.randperm(len(each))[: settings.batch_size] for each in (x, shared))
                loss = functional.cross_entropy(head(x[rows]), y[rows])
                if soft is not None:
                    said = (head(shared[others]) / temperature).log_softmax(1)
                    loss = (loss + functional.kl_div(said, soft[others], reduction="batchmean")) / 2
                optimiser.zero_grad()
                torch.autograd.backward(loss)
                optimiser.step()
            with torch.no_grad():
                labels.append((head(shared) / temperature).softmax(1))
            heads.append({name: value.clone() for name, value in head.state_dict().items()})
        soft = torch.stack(labels).mean(0)
        head.load_state_dict({name: torch.stack([each[name] for each in heads]).mean(0) for name in start})
