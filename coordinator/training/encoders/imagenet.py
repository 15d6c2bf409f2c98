"""The ImageNet networks as frozen ONNX encoders. Each is made once and kept on disk."""

import hashlib
import logging
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from torch import Tensor, nn

from coordinator.config.encoders import EncoderSettings
from coordinator.training.encoders.export import export, quantise
from edge_sdk.core.observation import Observation
from edge_sdk.features.encoders.images import image_of
from edge_sdk.learning.imagenet import normalised
from edge_sdk.learning.pretrained import PUBLISHED, pretrained
from edge_sdk.sensing.replay import observe
from firmware_bridge.simulation import simulate_cycles

EXPORT_FORMAT = 1
_CALIBRATION_IMAGES = 32
_DIGEST_BYTES = 32

_log = logging.getLogger(__name__)


class Frozen(nn.Module):
    """An ImageNet network that takes values from 0 to 1."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> Tensor:
        """Return the embedding."""
        embedding: Tensor = self.network(normalised(image))
        return embedding


def exported(network: str, signature: str, public: Sequence[Observation] | None, settings: EncoderSettings) -> bytes:
    """Return the ONNX file: in int8, calibrated on `public` or else on simulated cycles; in float for None."""
    own = None if settings.weights in PUBLISHED else pretrained(network, settings.weights)
    probe = np.random.default_rng(0).random((1, 3, settings.side, settings.side), np.float32)
    images = [] if public is None else [image_of(o, signature, settings.side) for o in _calibration(public)]
    # Published weights are known by their source's name, and a folder's by their values.
    key = hashlib.sha256(b"" if own else settings.weights.encode())
    own_weights = [tensor.numpy() for tensor in own.state_dict().values()] if own else []
    for array in (probe, *images, *own_weights):
        key.update(np.ascontiguousarray(array).data)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "edge-sdk", "encoders")
    file = cache / f"{network}-{EXPORT_FORMAT}-{key.hexdigest()[:16]}"
    if (model := _kept(file)) is None:
        _log.info("exporting %s for %s images", network, signature)
        model = export(Frozen(own or pretrained(network, settings.weights)), {"image": probe})
        model = quantise(model, images) if images else model
        _keep(file, model)
    return model


def _calibration(public: Sequence[Observation]) -> list[Observation]:
    waveforms = [observation for observation in public if observation.has_waveform]
    waveforms = waveforms or [example.observation for example in observe(simulate_cycles(3))]
    rows = np.random.default_rng(0).permutation(len(waveforms))[:_CALIBRATION_IMAGES]
    return [waveforms[row] for row in rows]


def _kept(file: Path) -> bytes | None:
    """A kept file starts with its own digest, so that a damaged one is made again, not signed and sent."""
    with suppress(OSError):
        content = file.read_bytes()
        if hashlib.sha256(model := content[_DIGEST_BYTES:]).digest() == content[:_DIGEST_BYTES]:
            return model
    return None


def _keep(file: Path, model: bytes) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=file.parent) as folder:
            Path(folder, file.name).write_bytes(hashlib.sha256(model).digest() + model)
            Path(folder, file.name).replace(file)
    except OSError as error:
        _log.warning("%s cannot be kept, so it will be exported again next time: %s", file, error.strerror)
