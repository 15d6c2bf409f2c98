"""The convolutional extractors, in torch, on the GPU where there is one.

They are functions of named weights and not `nn.Module`s, so that one definition runs at any width: `networks` gives the
shapes. On a GPU they train in float32, with the replayed passes of `passes` and a fused optimiser.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.learning.extractors import Extractor
from edge_sdk.learning.networks import IMAGE_SIDE, RESNET_BLOCKS, NetworkSettings
from edge_sdk.learning.passes import Passes, can_record
from edge_sdk.learning.tensors import best_device, to_arrays, to_tensors, torch_optimiser

_ROWS_AT_ONCE = 128


@runtime_checkable
class _Traceable(Protocol):
    """Stands for an array while a model is being exported: see `coordinator.training.graph`."""

    def through(self, network: nn.Module) -> Array: ...


class FunctionModule(nn.Module):
    """A function as a module. `parts` are the modules that it calls."""

    def __init__(self, function: Callable[[Tensor], Tensor], *parts: nn.Module) -> None:
        super().__init__()
        self._function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x: Tensor) -> Tensor:
        """Call the function."""
        return self._function(x)


class TorchExtractor(Extractor):
    """Trains the arrays whose names start with one of `prefixes`, but for batch-norm statistics."""

    prefixes: tuple[str, ...]
    recordable = False
    """Whether `_run` keeps to what `Passes` asks of a network that it records."""

    def __init__(self, arrays: Arrays, settings: NetworkSettings, pull: float = 0.0) -> None:
        self._device, self._pull = best_device(), pull
        own = {name: array for name, array in arrays.items() if name.startswith(self.prefixes)}
        tensors = to_tensors(own, self._device)
        self._running = {name: tensor for name, tensor in tensors.items() if ".statistics." in name}
        self._weights = {name: tensor.requires_grad_() for name, tensor in tensors.items() if name not in self._running}
        self._start = {name: weight.detach().clone() for name, weight in self._weights.items()} if pull else {}
        self._optimiser = torch_optimiser(
            settings.optimiser, self._weights.values(), settings.image_learning_rate, settings.weight_decay
        )
        self._passes = Passes(self._weights.values(), record=self.recordable and can_record(self._device))

    def features(self, x: Array) -> Array:
        if isinstance(x, _Traceable):
            return x.through(self.frozen())
        with torch.no_grad():
            parts = [self._run(self._input(x[at : at + _ROWS_AT_ONCE])) for at in range(0, len(x), _ROWS_AT_ONCE)]
        return torch.cat(parts).cpu().numpy()

    def forward(self, x: Array) -> Array:
        return self._passes.forward(self._run, self._input(x)).cpu().numpy()

    def step(self, by_features: Array) -> None:
        self._passes.backward(self._tensor(by_features))
        for name, start in self._start.items():
            if (weight := self._weights[name]).grad is not None:
                weight.grad = weight.grad + self._pull * (weight.detach() - start)
        self._optimiser.step()

    def arrays(self) -> Arrays:
        return to_arrays(self._weights | self._running)

    def frozen(self) -> nn.Module:
        """Return `features` as a module on the CPU, for export. The extractor can then train no more."""
        self._device = torch.device("cpu")
        self._weights = {name: weight.detach().cpu() for name, weight in self._weights.items()}
        self._running = {name: statistic.cpu() for name, statistic in self._running.items()}
        return FunctionModule(self._run)

    def _tensor(self, array: Array) -> Tensor:
        return torch.tensor(np.asarray(array, np.float32), device=self._device)

    def _input(self, x: Array) -> Tensor:
        """Return what `_run` takes."""
        return self._tensor(x)

    def _layer(self, name: str) -> tuple[Tensor, Tensor]:
        return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]

    @abstractmethod
    def _run(self, x: Tensor) -> Tensor:
        """Return the features. Gradients are enabled only while it trains."""


class ImageExtractor(TorchExtractor):
    """The small CNN or ResNet-18, at whatever width its arrays have."""

    prefixes = ("cnn.", "resnet18.")
    recordable = True

    def _run(self, x: Tensor) -> Tensor:
        images = x if x.shape[2:] == (IMAGE_SIDE, IMAGE_SIDE) else functional.adaptive_avg_pool2d(x, IMAGE_SIDE)
        if "cnn.dense.weight" in self._weights:
            return self._cnn(images.contiguous(memory_format=torch.channels_last))  # It pools far faster so.
        return self._resnet18(images)  # In that layout, torch crashes on the shortcuts of a narrow slice.

    def _cnn(self, x: Tensor) -> Tensor:
        for name in ("cnn.conv1", "cnn.conv2"):
            x = functional.max_pool2d(functional.conv2d(x, *self._layer(name)), 2).relu()
        return functional.linear(x.flatten(1), *self._layer("cnn.dense")).relu()

    def _resnet18(self, x: Tensor) -> Tensor:
        x = self._normed(x, "stem", 1).relu()
        for block in range(len(RESNET_BLOCKS)):
            halves = f"resnet18.{block}.shortcut.weight" in self._weights
            inner = self._normed(x, f"{block}.conv1", 2 if halves else 1).relu()
            shortcut = self._normed(x, f"{block}.shortcut", 2) if halves else x
            x = (self._normed(inner, f"{block}.conv2", 1) + shortcut).relu()
        return x.mean((2, 3))

    def _normed(self, x: Tensor, name: str, stride: int) -> Tensor:
        """Group norm, not batch norm: statistics gathered at one width would be wrong at every other."""
        weight, bias = self._layer(f"resnet18.{name}")
        x = functional.conv2d(x, weight, bias, stride, padding=weight.shape[-1] // 2)
        return functional.group_norm(x, 1, *self._layer(f"resnet18.{name}.norm"))
