"""From torch to ONNX, checked against torch; and from float to static int8."""

import io
import tempfile
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import torch
from torch import nn

from edge_sdk.core.arrays import Array
from edge_sdk.features.encoders.onnx import OnnxEncoder
from firmware_bridge.core.errors import Refusal

OPSET = 17
"""Old enough for every onnxruntime that a meter may have."""
_TOLERANCE = 1e-3
"""Of the largest output. Reordering float32 sums costs about a thousandth of this."""


class ExportError(Refusal):
    """An exported network does not compute what the original does."""


def export(module: nn.Module, examples: Mapping[str, Array]) -> bytes:
    """Return the network for one example at a time. `examples` has a few rows of each input, to check it on."""
    inputs = tuple(torch.tensor(rows) for rows in examples.values())
    file = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        # The tracing exporter warns that it is the older one. The newer needs another library and far longer.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(),
            tuple(rows[:1] for rows in inputs),
            file,  # type: ignore[arg-type]
            input_names=list(examples),
            output_names=["embedding"],
            opset_version=OPSET,
            dynamo=False,
        )
        expected = module(*inputs).numpy()
    encoder = OnnxEncoder(file.getvalue())
    error = np.abs(np.array([encoder(*row) for row in zip(*examples.values(), strict=True)]) - expected).max()
    if not error <= _TOLERANCE * np.abs(expected).max():
        raise ExportError(
            f"the ONNX network differs from torch's by {error:g}, so it is not used; "
            "check the weights, or upgrade torch and onnxruntime"
        )
    return file.getvalue()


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
