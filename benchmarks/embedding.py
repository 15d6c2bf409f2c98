"""Embedding a public set as distillation does on a GPU, against a plain torch loop over batches of images."""

import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from torch import nn

from benchmarks.devices import race
from coordinator.config.encoders import EncoderSettings
from coordinator.training.distill.embedding import BatchedMap
from coordinator.training.encoders import provision
from coordinator.training.encoders.imagenet import Frozen
from edge_sdk import Observation
from edge_sdk.features.encoders.images import image_of, power_code
from edge_sdk.features.encoders.quantities import quantity_table
from edge_sdk.learning.pretrained import pretrained
from edge_sdk.learning.tensors import best_device
from edge_sdk.sensing.replay import observe
from firmware_bridge.simulation import simulate_cycles

BATCH = 128


@cache
def random_weights() -> "tempfile.TemporaryDirectory[str]":
    """Return a folder with an untrained ResNet18, which needs no download and costs as much to run."""
    folder = tempfile.TemporaryDirectory()
    torch.manual_seed(0)
    torch.save(torchvision.models.resnet18().state_dict(), Path(folder.name, "resnet18.pth"))
    return folder


def run(images: int = 512, side: int = EncoderSettings.side) -> dict[str, Any]:
    """From observations to features: the MTF image, ResNet18 and the power. The peer's network is in float."""
    settings, device = EncoderSettings(weights=random_weights().name, side=side), best_device()
    examples = observe(simulate_cycles(2))
    public = [examples[n % len(examples)].observation for n in range(images)]
    spec, model = provision("mtf", "resnet18", [], settings)
    ours, peer = BatchedMap(spec, model or b"", device), Frozen(pretrained("resnet18", settings.weights)).to(device)
    return race(lambda: ours(public), lambda: _plain(peer, public, side), images)


@torch.inference_mode()
def _plain(network: nn.Module, public: list[Observation], side: int) -> object:
    device, rows = best_device(), []
    for start in range(0, len(public), BATCH):
        images = np.array([image_of(seen, "mtf", side) for seen in public[start : start + BATCH]])
        rows.append(nn.functional.normalize(network(torch.from_numpy(images).to(device))))
    return np.hstack([torch.cat(rows).cpu().numpy(), power_code(quantity_table(public))])
