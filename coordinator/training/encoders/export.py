"""From torch to ONNX, checked against torch; and from float to static int8."""

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import torch
from torch import nn

from edge_sdk.core.arrays import Array
from edge_sdk.features.encoders.onnx import OnnxEncoder
from edge_sdk.learning.tensors import to_onnx
from firmware_bridge.core.errors import Refusal

_TOLERANCE = 1e-3
"""Of the largest output. Reordering float32 sums costs about a thousandth of this."""


class ExportError(Refusal):
    """An exported network does not compute what the original does."""


def export(module: nn.Module, examples: Mapping[str, Array]) -> bytes:
    """Return the network for one example at a time. `examples` has a few rows of each input, to check it on."""
    inputs = {name: torch.tensor(rows) for name, rows in examples.items()}
    file = to_onnx(module, {name: rows[:1] for name, rows in inputs.items()}, output_names=["embedding"])
    with torch.no_grad():
        expected = module(*inputs.values()).numpy()
    encoder = OnnxEncoder(file)
    error = np.abs(np.array([encoder(*row) for row in zip(*examples.values(), strict=True)]) - expected).max()
    if not error <= _TOLERANCE * np.abs(expected).max():
        raise ExportError(
            f"the ONNX network differs from torch's by {error:g}, so it is not used; "
            "check the weights, or upgrade torch and onnxruntime"
        )
    return file


def quantise(model: bytes, images: Iterable[Array]) -> bytes:
    """Return the network in int8, with each activation's range taken from `images`.

    Activations are unsigned, which suits CPUs. A meter with TensorRT makes them symmetric as it loads the file.
    """
    from onnxruntime import quantization  # After edge_sdk.features.encoders.onnx has switched telemetry off.

    feeds = ({"image": image[None]} for image in images)
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        source.write_bytes(model)
        quantization.quant_pre_process(source, source, skip_symbolic_shape=True)
        quantization.quantize_static(
            source,
            result,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            op_types_to_quantize=["Conv", "Gemm", "Add", "Relu", "MaxPool"],
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,  # Full-range weights overflow on x86 without VNNI, where meters would disagree.
        )
        return bytes(onnx.load(result).SerializeToString())
