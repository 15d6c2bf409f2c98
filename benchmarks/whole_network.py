"""A meter's round of `fedavg` on a whole ResNet-18, against a plain torch loop, on the GPU where there is one."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch
import torchvision
from torch import nn

from benchmarks.devices import race
from edge_sdk.core.model import Model, ModelHeader
from edge_sdk.core.profile import FeatureSpec
from edge_sdk.learning.networks import IMAGE_SIDE, Network, NetworkSettings
from edge_sdk.learning.tensors import best_device, to_arrays, to_tensors
from edge_sdk.methods.base import KNOWN, Examples, Local
from edge_sdk.methods.learner import Learner
from firmware_bridge.simulation import APPLIANCES

SHAPE = (3, IMAGE_SIDE, IMAGE_SIDE)


def run(images: int = 128, epochs: int = 1) -> dict[str, Any]:
    """The same layers, batches and optimiser, on random images. Each side loads its weights and hands them back."""
    rng, settings = np.random.default_rng(0), NetworkSettings(network="resnet18", epochs=epochs)
    examples = Examples(rng.random((images, *SHAPE), np.float32), rng.integers(len(APPLIANCES), size=images))
    start = Network("resnet18", SHAPE).initial(len(APPLIANCES), rng)
    header = ModelHeader("fedavg", asdict(settings), APPLIANCES, FeatureSpec("vi", "raw", {"side": IMAGE_SIDE}))
    learner, local = (
        Learner(Model(header, start | {KNOWN: np.zeros(len(APPLIANCES), bool)}), lambda _: b""),
        Local(examples, {}, lambda: np.empty(0), rng),
    )
    network = torchvision.models.resnet18(num_classes=len(APPLIANCES), norm_layer=partial(nn.GroupNorm, 1))
    network.conv1, network.maxpool = nn.Conv2d(3, 64, 3, padding=1), nn.Identity()  # As ours has, for small images.
    device, weights = best_device(), to_arrays(network.state_dict())

    def plain() -> object:
        network.to(device).load_state_dict(to_tensors(weights))
        x, y = torch.tensor(examples.x, device=device), torch.tensor(examples.y, device=device)
        optimiser = torch.optim.Adam(network.parameters(), settings.image_learning_rate)
        for _ in range(epochs):
            for rows in torch.split(torch.randperm(images, device=device), settings.batch_size):
                optimiser.zero_grad()
                torch.autograd.backward(nn.functional.cross_entropy(network(x[rows]), y[rows]))
                optimiser.step()
        return to_arrays(network.state_dict())

    return race(lambda: learner.contribute({}, local), plain, images * epochs)
