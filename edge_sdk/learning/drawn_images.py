"""AWRG and LILS, the FedCACP paper's baselines: networks that draw their own image of one cycle of current.

AWRG is from Faustine, Pereira and Klemenjak (2021). LILS is the generative graph of Zhang et al. (2023).
"""

import zlib

import torch
from torch import Tensor
from torch.nn import functional

from edge_sdk.core.arrays import Arrays
from edge_sdk.features.encoders.cycle import CycleMap
from edge_sdk.learning.convolutions import TorchExtractor
from edge_sdk.learning.networks import (
    LILS_BLOCKS,
    LILS_LAYERS,
    LILS_POINTS,
    LILS_SIDE,
    RECURRENCE_SIDE,
    NetworkSettings,
)

_FIRST_STEPS_PER_A = _FIRST_CAP = 10.0
_LILS_UNIT_A = 10.0
"""Batch norm undoes any scale. This one keeps its variances small enough for the sum's bounds."""


def recurrence_graph(cycles: Tensor, steps_per_a: Tensor, cap: Tensor) -> Tensor:
    """Return min(⌊λ·|xᵢ − xⱼ|⌋, δ) for each pair of a cycle's points. Gradients pass the floor as if it were absent."""
    distances = steps_per_a * (cycles[..., :, None] - cycles[..., None, :]).abs()
    return torch.minimum(distances + (distances.floor() - distances).detach(), cap)


class _CycleExtractor(TorchExtractor):
    """Its dropout is seeded by the weights that it starts from, so that a trial repeats exactly."""

    def __init__(self, arrays: Arrays, settings: NetworkSettings, pull: float = 0.0) -> None:
        super().__init__(arrays, settings, pull)
        seed = zlib.crc32(arrays[f"{self.prefixes[0]}dense.bias"].tobytes())
        self._draws = torch.Generator(self._device).manual_seed(seed)

    def _dropped(self, x: Tensor, share: float) -> Tensor:
        if not torch.is_grad_enabled():
            return x
        return x * torch.empty_like(x).bernoulli_(1 - share, generator=self._draws) / (1 - share)


class RecurrenceExtractor(_CycleExtractor):
    """AWRG: a weighted recurrence graph whose λ and δ are learnt, then three convolutions."""

    prefixes = ("awrg.",)

    def __init__(self, arrays: Arrays, settings: NetworkSettings, pull: float = 0.0) -> None:
        super().__init__(arrays, settings, pull)
        # The pool is kept as a matrix, since ONNX has it only for sizes that divide each other.
        self._means = functional.adaptive_avg_pool1d(torch.eye(CycleMap.shape[1]), RECURRENCE_SIDE)

    def _run(self, x: Tensor) -> Tensor:
        scale, shift = self._layer("awrg.graph")  # They start at 1 and 0.
        cycles = x @ self._means.to(x.device)
        image = recurrence_graph(cycles, _FIRST_STEPS_PER_A * scale, _FIRST_CAP + shift)
        for name in ("awrg.conv1", "awrg.conv2", "awrg.conv3"):
            image = functional.conv2d(image, *self._layer(name), stride=2).relu()
        hidden = functional.linear(self._dropped(image.flatten(1), 0.2), *self._layer("awrg.dense"))
        return self._dropped(hidden.relu(), 0.2)


class LearntImageExtractor(_CycleExtractor):
    """LILS: residual convolutions on the cycle, two dense layers that draw an image, and a CNN that reads it."""

    prefixes = ("lils.",)

    def _run(self, x: Tensor) -> Tensor:
        h = self._encoded(functional.interpolate(x / _LILS_UNIT_A, LILS_POINTS, mode="linear"))
        h = functional.linear(h.flatten(1), *self._layer("lils.draw1")).relu()
        h = functional.linear(h, *self._layer("lils.draw2")).view(-1, 1, LILS_SIDE, LILS_SIDE)
        for layer, (_, _, stride) in enumerate(LILS_LAYERS):
            h = self._normed(h, f"lils.image{layer}", stride).relu()
            h = h if layer else functional.max_pool2d(h, 3, 2, 1)
        return self._dropped(functional.linear(h.mean((2, 3)), *self._layer("lils.dense")).relu(), 0.5)

    def _encoded(self, h: Tensor) -> Tensor:
        for block, (_, stride) in enumerate(LILS_BLOCKS):
            name = f"lils.{block}"
            inner = self._normed(self._normed(h, f"{name}.conv1", stride).relu(), f"{name}.conv2", 1)
            if f"{name}.shortcut.weight" in self._weights:
                h = functional.conv1d(h, *self._layer(f"{name}.shortcut"), stride)
            h = (inner + h).relu()
            h = h if block else functional.max_pool1d(h, 3, 2, 1)
        return h

    def _normed(self, h: Tensor, name: str, stride: int) -> Tensor:
        weight, bias = self._layer(name)
        convolve = functional.conv1d if h.ndim == 3 else functional.conv2d
        h = convolve(h, weight, bias, stride, weight.shape[-1] // 2)
        mean, variance = (self._running[f"{name}.statistics.{part}"] for part in ("bias", "weight"))
        variance.clamp_(min=0)  # A sum's rounding, or its noise, can take it below.
        return functional.batch_norm(h, mean, variance, *self._layer(f"{name}.norm"), torch.is_grad_enabled())
