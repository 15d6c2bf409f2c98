"""The separator's weights, as the ONNX files that a meter runs. Training reads them back, so they are kept once."""

from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from coordinator.training.shipped.separator.network import WIDTH, Separator
from edge_sdk.learning.tensors import to_onnx
from edge_sdk.methods.separator.network import PARTS, SIDE, TYPES_FILE

_HALF, _TURNED = "half/", "turned/"


class _ExportedPart(nn.Module):
    def __init__(self, whole: Separator, part: str) -> None:
        super().__init__()
        self.whole, self._part = whole, part

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        if self._part == "encoder":
            return (self.whole.encode(*inputs),)
        if self._part == "prompter":
            return self.whole.prompt(inputs[0], inputs[1])
        return tuple(logits.sigmoid() for logits in self.whole.decode(*inputs))


def write(network: Separator, folder: Path) -> None:
    """Write the three parts, with their weights in half precision, and the types' vectors."""
    features, marked = torch.zeros(2, SIDE, WIDTH), torch.zeros(1, 9, WIDTH)
    inputs = {
        "encoder": {"minutes": torch.zeros(2, SIDE, 5)},
        "prompter": {"features": features, "marks": torch.zeros(2, SIDE)},
        "decoder": {"features": features, "vector": torch.zeros(1, 2 * WIDTH), "keys": marked, "values": marked + 1},
    }
    free_axes = {"minutes": [0, 1], "features": [0, 1], "marks": [0, 1], "keys": [1], "values": [1]}
    folder.mkdir(parents=True, exist_ok=True)
    for part, examples in inputs.items():
        file = to_onnx(
            _ExportedPart(network, part).cpu(),
            examples,
            dynamic_axes={name: free_axes[name] for name in examples if name in free_axes},
            do_constant_folding=False,  # It would take the weights' names away.
        )
        onnx.save(_halved(onnx.load_from_string(file)), folder / f"{part}.onnx")
    np.save(folder / TYPES_FILE, network.kind.weight.detach().numpy().astype(np.float16))


def read(folder: Path) -> Separator:
    """Return the network that `write` wrote."""
    weights = {"kind.weight": np.load(folder / TYPES_FILE)}
    for part in PARTS:
        for tensor in onnx.load(folder / f"{part}.onnx").graph.initializer:
            values = numpy_helper.to_array(tensor)
            weights[tensor.name.partition("whole.")[2]] = values.T if tensor.name.startswith(_TURNED) else values
    network = Separator()
    network.load_state_dict({name: torch.tensor(weights[name]) for name in network.state_dict()})
    return network


def _halved(model: onnx.ModelProto) -> onnx.ModelProto:
    """Store each weight in 16 bits, and transposed if that is how it is used. onnxruntime widens it as it loads."""
    graph = model.graph
    for tensor in graph.initializer:
        values, users = numpy_helper.to_array(tensor), [node for node in graph.node if tensor.name in node.input]
        stored, used = _HALF + tensor.name, tensor.name
        if [node.op_type for node in users] == ["Transpose"]:  # Each step at loading costs the meter a copy.
            values, stored, used = values.T, _TURNED + tensor.name, users[0].output[0]
            graph.node.remove(users[0])
        tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), stored))
        graph.node.insert(0, helper.make_node("Cast", [stored], [used], to=onnx.TensorProto.FLOAT))
    for node in graph.node:
        node.ClearField("name")
    return model
