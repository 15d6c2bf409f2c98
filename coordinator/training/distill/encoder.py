"""Training the image encoder of the signature `blocks` towards what the fleet knows, under a head that stays fixed.

That is the head of the homes' steps alone, which has seen no public row. It is not touched, so the steps and their
public directions still hold for the new encoder. Meters keep the waveforms of their examples, and embed them again.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from coordinator.config.distill import DistillSettings
from coordinator.training.distill.variations import vary
from coordinator.training.encoders.builtin import BuiltinEncoder
from edge_sdk.core.arrays import Array
from edge_sdk.core.observation import Observation
from edge_sdk.features.encoders import feature_map
from edge_sdk.features.encoders.blocks import SCALES, BlockMap, blocks_spec
from edge_sdk.features.encoders.images import IMAGES, image_of
from edge_sdk.learning.losses import softmax
from edge_sdk.learning.tensors import best_device
from firmware_bridge.core.errors import Refusal

_ANCHOR = 1.0  # The weight of staying near the old embedding, on which the shipped head's threshold was chosen.
_PACE = 0.03  # Of `distill.learning_rate`, which suits a network that starts from nothing.


def trained_encoder(
    head: Array,
    public: Sequence[Observation],
    ensemble: Array,
    settings: DistillSettings,
    seed: int = 0,
) -> tuple[bytes, float, float]:
    """Return a new ONNX file, and its cross-entropy with the ensemble before and after the training.

    It always starts from the encoder that ships, so that one training after another cannot drift away.

    Args:
        head: Features × columns, which gives logits.
        public: The public set.
        ensemble: Public set × (1 + vocabulary): what the fleet takes each row to be.
        settings: How long to train.
        seed: Fixes the variations and their order.

    Raises:
        Refusal: The public set has no waveforms.
    """
    if not all(seen.has_waveform for seen in public):
        raise Refusal("training the encoder needs a public set of waveforms; give `fedcoord serve` one with --public")
    features, device = blocks_spec(), best_device()
    mapping = feature_map(features, None)
    assert isinstance(mapping, BlockMap)
    varied, sources, near = vary(public, settings.samples, np.random.default_rng(seed))
    observations = [*public, *varied]
    sources = np.r_[np.arange(len(public)), sources]
    near = np.r_[np.ones(len(public), bool), near]
    x = mapping(observations)
    # A close variation is still its source's appliance. Of a far one the fleet knows nothing, so its scores stay.
    targets = np.where(near[:, None], ensemble[sources], softmax(x @ head))

    # Only the images' columns change. The head is linear, so the logits move by that change times its rows for them.
    tensor = partial(torch.tensor, dtype=torch.float32, device=device)
    columns = np.r_[tuple(mapping.blocks[kind] for kind in IMAGES)]
    side = features.parameters["side"]
    pictures = tensor(np.array([[image_of(seen, kind, side) for kind in IMAGES] for seen in observations]))
    lengths = tensor([[SCALES[kind]] for kind in IMAGES])
    before, weights = tensor(x[:, columns]), tensor(head[columns])
    logits, wanted = tensor(x @ head), tensor(targets)
    network = BuiltinEncoder.from_onnx().to(device)

    def losses(rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the cross-entropy, and how far the images' blocks have moved."""
        embedded = functional.normalize(network(pictures[rows].flatten(0, 1))).view(len(rows), len(IMAGES), -1)
        moved = (lengths * embedded).flatten(1) - before[rows]
        return functional.cross_entropy(logits[rows] + moved @ weights, wanted[rows]), moved.square().sum(1).mean()

    checked = torch.arange(len(public), device=device)
    with torch.no_grad():
        loss_before = float(losses(checked)[0])
    optimiser = torch.optim.Adam(network.parameters(), _PACE * settings.learning_rate)
    order = torch.manual_seed(seed)
    for _ in range(settings.encoder_epochs):
        shuffled = torch.randperm(len(x), generator=order).to(device)
        for rows in shuffled.tensor_split(math.ceil(len(x) / settings.batch_size)):
            loss, moved = losses(rows)
            optimiser.zero_grad()
            (loss + _ANCHOR * moved).backward()  # type: ignore[no-untyped-call]
            optimiser.step()
    with torch.no_grad():
        loss_after = float(losses(checked)[0])
    return network.cpu().to_onnx(), loss_before, loss_after
