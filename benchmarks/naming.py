"""From a waveform to a default meter's name on one thread, against the FedKD paper's image through ResNet18."""

from dataclasses import replace
from itertools import cycle
from typing import Any

import torch
from torch import nn

from benchmarks.encoder import eager_resnet18
from benchmarks.household import fleet_model
from benchmarks.timing import median_s
from edge_sdk import MeterStore, Observation, mtf_image
from edge_sdk.methods.shipped import shipped_priors
from edge_sdk.nilm.naming.recogniser import Recogniser
from edge_sdk.sensing.replay import observe
from firmware_bridge.simulation import simulate_cycles

CALLS, REPEATS = 15, 9


def run() -> dict[str, Any]:
    """Both sides start from a new unit's raw samples, one at a time, and share our cutting of cycles.

    Ours is what a meter does with an event: its `Recogniser` looks for newer models in the store, compares the event
    with a taught example of each type, draws both images and asks the fleet's head. The peer draws its image with our
    `mtf_image`, which is quicker than pyts.
    """
    torch.set_num_threads(1)
    units, store = observe(simulate_cycles(8)), MeterStore()
    store.install("model", 1, store.blobs.put(fleet_model([units[home::4] for home in range(4)], shipped_priors)))
    vocabulary = sorted(taught := {each.appliance: each.observation for each in units})
    for name, seen in taught.items():  # Far enough off that the head is always asked.
        store.examples.add(replace(seen, current=100 * seen.current), name, taught=True)
    recogniser, network = Recogniser(store), nn.Sequential(eager_resnet18(), nn.Linear(512, len(vocabulary)))
    new = simulate_cycles(1, 1)
    records = cycle(
        replace(new, voltage=new.voltage[[n]], current=new.current[[n]], appliances=(name,), houses=("",))
        for n, name in enumerate(new.appliances)
    )

    def next_observation() -> Observation:
        return observe(next(records))[0].observation

    @torch.inference_mode()
    def peer() -> str:
        return vocabulary[int(network(torch.from_numpy(mtf_image(next_observation()))[None]).argmax())]

    ours_s, peer_s = median_s(lambda: recogniser.name(next_observation()), peer, repeats=REPEATS, calls=CALLS)
    names = [(recogniser.name(each.observation), each.appliance) for each in observe(new)]
    return {
        "ratio": peer_s / ours_s,
        "target": 2.0,
        "target_ms": 2.5,
        "ms": 1e3 * ours_s,
        "peer_ms": 1e3 * peer_s,
        "waveforms": len(names),
        "by_model": sum(naming.by == "model" for naming, _ in names),
        "right": sum(naming.guess == truth for naming, truth in names),
    }
