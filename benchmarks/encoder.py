"""ResNet18 on one thread, in int8 as a meter runs it, against eager torch."""

from typing import Any

import torch
from torch import nn
from torch.fx.experimental.optimization import fuse

from benchmarks.timing import median_s
from coordinator.config.encoders import EncoderSettings
from coordinator.training.encoders import provision
from coordinator.training.encoders.imagenet import Frozen
from edge_sdk.features.encoders.images import image_of
from edge_sdk.features.encoders.onnx import OnnxEncoder
from edge_sdk.learning.pretrained import pretrained
from edge_sdk.sensing.replay import observe
from firmware_bridge.simulation import simulate_cycles


def eager_resnet18() -> nn.Module:
    """Return the frozen network as a careful user of torch runs it: with batch norm folded into the convolutions."""
    network: nn.Module = fuse(pretrained("resnet18", "hub").requires_grad_(False))
    return Frozen(network.to(memory_format=torch.channels_last))  # type: ignore[call-overload,unused-ignore]


def run() -> dict[str, Any]:
    """`ratio` has both on the meter's image; `paper_ratio` has torch on the FedKD paper's, of 224 × 224."""
    torch.set_num_threads(1)
    ours, peer = OnnxEncoder(provision("mtf", "resnet18", [], EncoderSettings())[1] or b""), eager_resnet18()
    seen = observe(simulate_cycles(1, 5))[0].observation
    image = image_of(seen, "mtf", EncoderSettings.side)
    same, full = torch.tensor(image[None]), torch.tensor(image_of(seen, "mtf", 224)[None])
    with torch.inference_mode():
        ours_s, same_s, full_s = median_s(
            lambda: ours(image), lambda: peer(same), lambda: peer(full), repeats=7, calls=5
        )
    return {
        "ratio": same_s / ours_s,
        "target": 5.0,
        "paper_ratio": full_s / ours_s,
        "ms": 1e3 * ours_s,
        "peer_ms": 1e3 * same_s,
    }
