"""The ImageNet networks in torch, and the extractor that fine-tunes all their layers (the encoders `NAME-whole`).

The definitions are torchvision's, and `pretrained` finds their weights.
"""

import math
from typing import Any

import numpy as np
import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional

from edge_sdk.core.arrays import Array, Arrays, unnest
from edge_sdk.learning.convolutions import FunctionModule, ImageExtractor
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
        """A functional call cannot be traced, so the module is given the weights."""
        state = {name: tensor.detach().cpu() for name, tensor in self._state().items()}
        counters = {name: torch.tensor(0) for name in self._module.state_dict().keys() - state.keys()}
        self._module.load_state_dict(state | counters, assign=True)
        return FunctionModule(lambda images: self._scaled(self._module(self._prepared(images))), self._module)

    def _input(self, x: Array) -> Tensor:
        return self._prepared(self._tensor(x))

    def _run(self, x: Tensor) -> Tensor:
        call = torch.func.functional_call  # type: ignore[attr-defined,unused-ignore]
        return self._scaled(call(self._module, self._state(), x))

    def _state(self) -> dict[str, Tensor]:
        return {name.removeprefix("cnn."): weight for name, weight in self._weights.items()} | self._statistics

    def _prepared(self, images: Tensor) -> Tensor:
        return normalised(functional.interpolate(images, self._side))

    def _scaled(self, embedding: Tensor) -> Tensor:
        return functional.normalize(embedding) if self._unit_length else embedding  # As a frozen encoder's is.
