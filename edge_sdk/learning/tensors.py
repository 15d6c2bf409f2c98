"""Between named arrays, torch and ONNX. Import this only from modules that are loaded on demand."""

import io
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from edge_sdk.core.arrays import Array, Arrays

OPSET = 17
"""Of our ONNX files. It is old enough for every onnxruntime that a meter may have."""


def best_device() -> torch.device:
    """Return the GPU where there is one."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def has_bfloat16(device: torch.device) -> bool:
    """Whether a GPU computes in bfloat16 itself. By default torch also says so of one that emulates it, slowly."""
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def to_arrays(tensors: Mapping[str, torch.Tensor]) -> Arrays:
    """Copy the floating-point tensors, of a `state_dict` for instance, leaving out counters."""
    return {name: t.detach().cpu().numpy().copy() for name, t in tensors.items() if t.is_floating_point()}


def to_tensors(arrays: Mapping[str, Array], device: torch.device | None = None) -> dict[str, torch.Tensor]:
    """Copy arrays to float32 tensors."""
    return {name: torch.tensor(array, dtype=torch.float32, device=device) for name, array in arrays.items()}


def torch_optimiser(
    name: str, parameters: Iterable[torch.Tensor], learning_rate: float, weight_decay: float = 0.0
) -> torch.optim.Optimizer:
    """Return the optimiser that the setting `optimiser` names."""
    kind = torch.optim.Adam if name == "adam" else torch.optim.SGD
    weights = list(parameters)
    return kind(weights, lr=learning_rate, weight_decay=weight_decay, fused=weights[0].is_cuda or None)


def to_onnx(module: torch.nn.Module, inputs: Mapping[str, torch.Tensor], **options: Any) -> bytes:
    """Trace a network on examples of its named inputs, and return its ONNX file. `options` go to torch's exporter."""
    file: Any = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        # The tracing exporter warns that it is the older one. The newer needs another library and far longer.
        warnings.simplefilter("ignore")
        options |= {"input_names": list(inputs), "opset_version": OPSET, "dynamo": False}
        torch.onnx.export(module.eval(), tuple(inputs.values()), file, **options)
    return bytes(file.getvalue())
