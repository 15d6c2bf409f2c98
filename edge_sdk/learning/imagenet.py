"""The ImageNet networks in torch, and fine-tuning all their layers. Loaded on demand."""

import math
from typing import Any

import numpy as np
import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional

from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.learning.averaging import unnest
from edge_sdk.learning.convolutions import ImageExtractor, Traced
from edge_sdk.learning.networks import NetworkSettings
from edge_sdk.learning.tensors import to_tensors

_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class _SevenBySeven(nn.Module):
    """VGG's adaptive average pool, exported as two products. ONNX has the pool itself only for sides that 7 divides."""

    def forward(self, maps: Tensor) -> Tensor:
        if not torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call,unused-ignore]
            return functional.adaptive_avg_pool2d(maps, 7)  # It copies nothing to a GPU, so it can be recorded.
        side = int(maps.shape[-1])
        cells = np.zeros((7, side), np.float32)
        for number, cell in enumerate(cells):
            cell[number * side // 7 : math.ceil((number + 1) * side / 7)] = 1
        means = maps.new_tensor(cells / cells.sum(axis=1, keepdims=True))
        return means @ maps @ means.T


def headless(network: str) -> nn.Module:
    """Return torchvision's network up to its last layer, with no weights yet: it cannot run without."""
    with torch.device("meta"):
        module = torchvision.models.get_model(network)
    if network == "vgg16":
        module.avgpool, module.classifier[6] = _SevenBySeven(), nn.Identity()
    else:
        module.fc = nn.Identity()
    result: nn.Module = module.eval()
    return result


def normalised(images: Tensor) -> Tensor:
    """Turn values from 0 to 1 into those that ImageNet networks were trained on."""
    mean, deviation = (images.new_tensor(values).view(3, 1, 1) for values in (_MEAN, _DEVIATION))
    return (images - mean) / deviation


class FineTuner(ImageExtractor):
    """Trains the arrays `cnn.…`. Batch norm keeps ImageNet's statistics, the arrays `statistics/…`."""

    def __init__(self, arrays: Arrays, settings: NetworkSettings, parameters: dict[str, Any]) -> None:
        super().__init__(arrays, settings)
        self._module, self._side = headless(parameters["network"]), int(parameters["input_side"])
        self._unit_length = bool(parameters.get("unit_length", True))
        self._statistics = to_tensors(unnest("statistics", arrays), self._device)

    def frozen(self) -> nn.Module:
        weights = {name.removeprefix("cnn."): weight for name, weight in self._weights.items()} | self._statistics
        counters = {name: torch.tensor(0) for name in self._module.state_dict().keys() - weights.keys()}
        self._module.load_state_dict({n: w.detach().cpu() for n, w in weights.items()} | counters, assign=True)

        def embed(images: Tensor) -> Tensor:
            embedding: Tensor = self._module(normalised(functional.interpolate(images, self._side)))
            return functional.normalize(embedding) if self._unit_length else embedding

        return Traced(embed, self._module)

    def _input(self, x: Array) -> Tensor:
        return normalised(functional.interpolate(self._tensor(x), self._side))

    def _run(self, x: Tensor) -> Tensor:
        weights = {name.removeprefix("cnn."): weight for name, weight in self._weights.items()}
        call = torch.func.functional_call  # type: ignore[attr-defined,unused-ignore]
        embedding: Tensor = call(self._module, weights | self._statistics, x)
        return functional.normalize(embedding) if self._unit_length else embedding  # As a frozen encoder's is.
