"""Embedding thousands of images on a GPU, with the very network that the meters run.

onnxruntime's usual wheel has no GPU provider, and the fleet's files take one image at a time. So torch carries out the
file's operations on batches. It rounds as an int8 file does, since the fleet's heads were trained on that. If a few
rows differ from onnxruntime's by over a tenth of their length, onnxruntime does the work.
"""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor
from torch.nn import functional

from edge_sdk.core.arrays import Array
from edge_sdk.core.observation import Observation
from edge_sdk.core.profile import FeatureMap, FeatureSpec
from edge_sdk.features.encoders import feature_map, open_encoder
from edge_sdk.features.encoders.images import ImageMap, image_factors

_PIXELS_AT_ONCE = 128 * 128 * 128  # VGG16 then needs under 2 GB.
_CHECKED = 4
_TOLERANCE = 0.1  # Of a row's length. In int8 one rounding that goes the other way moves many more: ResNet18 by 0.04.

_log = logging.getLogger(__name__)


def _dequantised(x: Tensor, scale: Tensor, zero: Tensor, axis: int = 1) -> Tensor:
    shape = [-1 if at == axis % x.ndim else 1 for at in range(x.ndim)]
    return (x - zero.reshape(shape)) * scale.reshape(shape)


_OPERATIONS: dict[str, Callable[..., Tensor]] = {
    "Add": torch.add,
    "Conv": lambda x, weight, bias=None, *, strides, pads, dilations, group, **_: functional.conv2d(
        x, weight, bias, strides, pads[:2], dilations, group
    ),
    "DequantizeLinear": _dequantised,
    "Div": torch.div,
    "Flatten": lambda x, **_: x.flatten(1),
    "Gemm": lambda x, weight, bias, **_: functional.linear(x, weight, bias),
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "Identity": lambda x: x,
    "MatMul": torch.matmul,
    "MaxPool": lambda x, kernel_shape, strides, pads, **_: functional.max_pool2d(x, kernel_shape, strides, pads[:2]),
    "QuantizeLinear": lambda x, scale, zero: torch.addcdiv(zero, x, scale).round_().clamp_(0, 255),
    "Relu": torch.relu,
    "Sub": torch.sub,
}
"""As our own exports use them. A file that means something else by one fails the comparison with onnxruntime."""


class BatchedNetwork:
    """An ONNX file as torch operations on a device. It raises `KeyError` for an operation that is not listed."""

    def __init__(self, model: bytes, device: torch.device) -> None:
        graph = onnx.load_from_string(model).graph
        self._input, self._output = graph.input[0].name, graph.output[0].name

        def constant(tensor: onnx.TensorProto) -> Tensor:
            return torch.tensor(numpy_helper.to_array(tensor).astype(np.float32), device=device)

        self._constants = {tensor.name: constant(tensor) for tensor in graph.initializer}
        self._steps: list[tuple[Callable[..., Tensor], list[str], dict[str, Any], str]] = []
        for node in graph.node:
            attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
            output = node.output[0]
            if node.op_type == "Constant":
                self._constants[output] = constant(attributes["value"])
            elif self._constants.keys() >= set(node.input):  # Weights are dequantised once, here.
                self._constants[output] = _OPERATIONS[node.op_type](*map(self._constants.get, node.input), **attributes)
            else:
                self._steps.append((_OPERATIONS[node.op_type], list(node.input), attributes, output))
        self._last_use = {name: output for _, inputs, _, output in self._steps for name in inputs}

    def __call__(self, images: Tensor) -> Tensor:
        """Return one row an image."""
        values = self._constants | {self._input: images.contiguous(memory_format=torch.channels_last)}
        for operation, inputs, attributes, output in self._steps:
            values[output] = operation(*map(values.get, inputs), **attributes)
            for name in {name for name in inputs if self._last_use[name] == output}:
                del values[name]  # A batch's activations would otherwise fill the card.
        return values[self._output].flatten(1)


class BatchedMap(ImageMap):
    """A meter's feature map, with its images drawn and embedded on a device, many at a time."""

    def __init__(self, spec: FeatureSpec, model: bytes, device: torch.device) -> None:
        super().__init__(spec, open_encoder(spec, model))
        self._network, self._device = BatchedNetwork(model, device), device

    def _embeddings(self, observations: Sequence[Observation]) -> Array:
        count, parts = max(_PIXELS_AT_ONCE // self._side**2, 1), []
        for start in range(0, len(observations), count):  # The CPU prepares a batch while the GPU embeds the last.
            factors = [image_factors(seen, self._signature, self._side) for seen in observations[start : start + count]]
            spread, core = (torch.tensor(np.array(part), device=self._device) for part in zip(*factors, strict=True))
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # TF32 would nearly double the error.
                parts.append(self._network(spread[:, None] @ core @ spread[:, None].mT))
        return torch.cat(parts).cpu().numpy()


def batched_map(spec: FeatureSpec, model: bytes, sample: Sequence[Observation], device: torch.device) -> FeatureMap:
    """Return a `BatchedMap` if it agrees with the meters' own map on some of `sample`, and else theirs."""
    own = feature_map(spec, model)
    expected = own(sample[:_CHECKED])
    try:
        batched = BatchedMap(spec, model, device)
        apart = np.linalg.norm(batched(sample[:_CHECKED]) - expected, axis=1)
        if not (apart <= _TOLERANCE * np.linalg.norm(expected, axis=1)).all():
            raise ValueError("its results differ from onnxruntime's")
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        _log.info("the encoder %s takes one image at a time, as torch cannot stand in for it: %r", spec.encoder, error)
        return own
    return batched
