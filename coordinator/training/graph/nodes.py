"""Writing an ONNX graph as arithmetic: each operation on a `Value` adds one node."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import compose, helper, numpy_helper, version_converter

_OPSET, _IR_VERSION = 17, 8  # Those of onnxruntime 1.13, and of the encoders.


class Graph:
    """Gathers the nodes."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._inputs: dict[str, onnx.ValueInfoProto] = {}
        self._constants: list[onnx.TensorProto] = []
        self._opsets = {"": _OPSET}
        self.names = (f"value_{number}" for number in itertools.count())

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int | str]) -> "Value":
        """Declare an input. A word in its shape stands for any size."""
        self._inputs[name] = helper.make_tensor_value_info(name, _element_type(dtype), list(shape))
        return Value(self, name, np.dtype(dtype))

    def constant(self, values: ArrayLike, dtype: DTypeLike) -> "Value":
        """Keep an array in the graph."""
        self._constants.append(numpy_helper.from_array(np.asarray(values, dtype), name := next(self.names)))
        return Value(self, name, np.dtype(dtype))

    def network(self, file: bytes, *given: "Value") -> "Value":
        """Splice in a copy of another ONNX model, and return its first output as one row."""
        model = onnx.load_from_string(file)
        if any(each.domain == "" and each.version != _OPSET for each in model.opset_import):
            model = version_converter.convert_version(model, _OPSET)
        self._opsets = {each.domain: each.version for each in model.opset_import} | self._opsets
        inner = compose.add_prefix_graph(model.graph, f"{next(self.names)}/")
        for value, taken in zip(given, inner.input, strict=False):
            self.nodes.append(helper.make_node("Identity", [value.name], [taken.name]))
        self.nodes += inner.node
        self._constants += inner.initializer
        return Value(self, inner.output[0].name, np.dtype(np.float32)).reshape(1, -1)

    def file(self, scores: "Value", classes: Sequence[str], metadata: Mapping[str, str]) -> bytes:
        """Return the model, with the outputs `scores` and `classes`."""
        names = numpy_helper.from_array(np.array(classes, object))
        ends = [
            helper.make_node("Identity", [scores.name], ["scores"]),
            helper.make_node("Constant", [], ["classes"], value=names),
        ]
        outputs = [
            helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, [1, len(classes)]),
            helper.make_tensor_value_info("classes", onnx.TensorProto.STRING, [len(classes)]),
        ]
        whole = helper.make_graph([*self.nodes, *ends], "edge-sdk", [*self._inputs.values()], outputs, self._constants)
        opsets = [helper.make_opsetid(*each) for each in self._opsets.items()]
        model = helper.make_model(whole, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="edge-sdk")
        helper.set_model_props(model, dict(metadata))
        return bytes(model.SerializeToString())


@dataclass(frozen=True)
class Value:
    """A tensor in a graph. A number or an array that meets it becomes a constant of the same type."""

    graph: Graph
    name: str
    dtype: np.dtype[Any]

    def then(self, operator: str, *others: "Operand", **attributes: Any) -> "Value":
        """Apply an ONNX operator, with this as its first input."""
        graph = self.graph
        operands = [each if isinstance(each, Value) else graph.constant(each, self.dtype) for each in (self, *others)]
        node = helper.make_node(operator, [each.name for each in operands], [next(graph.names)], **attributes)
        graph.nodes.append(node)
        return Value(graph, node.output[0], self.dtype)

    def __add__(self, other: "Operand") -> "Value":
        return self.then("Add", other)

    def __sub__(self, other: "Operand") -> "Value":
        return self.then("Sub", other)

    def __mul__(self, other: "Operand") -> "Value":
        return self.then("Mul", other)

    def __truediv__(self, other: "Operand") -> "Value":
        return self.then("Div", other)

    def __matmul__(self, other: "Operand") -> "Value":
        return self.then("MatMul", other)

    def cast(self, dtype: DTypeLike) -> "Value":
        """Convert to another type."""
        return Value(self.graph, self.then("Cast", to=_element_type(dtype)).name, np.dtype(dtype))

    def reshape(self, *shape: int) -> "Value":
        """Give it another shape, in which one size may be -1."""
        return self.then("Reshape", self.graph.constant(shape, np.int64))

    def columns(self, *indices: int) -> "Value":
        """Pick along the second axis."""
        return self.then("Gather", self.graph.constant(indices, np.int64), axis=1)

    def beside(self, *others: "Value") -> "Value":
        """Join along the second axis."""
        return self.then("Concat", *others, axis=1)

    def total(self) -> "Value":
        """Add up along the last axis, which keeps the size 1."""
        return self.then("ReduceSum", self.graph.constant([-1], np.int64))

    def over_length(self, least: float = 1e-12) -> "Value":
        """Divide each row by its length, or by `least` if that is more."""
        return self / (self * self).total().then("Sqrt").then("Max", least)

    def positive(self) -> "Value":
        """Return 1 where it is above zero, and 0 elsewhere."""
        return self.then("Greater", 0).cast(self.dtype)


Operand = Value | ArrayLike


def _element_type(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
