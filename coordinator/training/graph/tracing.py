"""Turns numpy code into an ONNX graph by running it.

A `Tracer` stands for an array. numpy hands every operation on it to `__array_ufunc__` or `__array_function__` (NEP 13
and NEP 18), where it adds a node to the graph. It also carries an example array, on which the same operation runs for
real, and so knows each result's shape and type just as numpy would have them.

Only what the feature maps and the methods' `predict` use is here. Anything else raises `TypeError`, as does code that
looks at a tracer's values.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike
from onnx import compose, helper, numpy_helper, version_converter

_OPSET, _IR_VERSION = 17, 8  # Those of onnxruntime 1.13, and of the encoders.
_OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "matmul": "MatMul",
    "maximum": "Max",
    "minimum": "Min",
    "greater": "Greater",
    "less": "Less",
    "negative": "Neg",
    "absolute": "Abs",
    "sqrt": "Sqrt",
    "exp": "Exp",
    "log": "Log",
}
"""By the name of numpy's ufunc."""
_FLOAT32_OPERATORS = {"arcsinh": "Asinh", "arctan": "Atan", "cos": "Cos", "sin": "Sin", "tanh": "Tanh"}
"""onnxruntime has these for no other type."""


class OnnxGraph:
    """Gathers the inputs, constants and nodes."""

    def __init__(self) -> None:
        self._inputs: list[onnx.ValueInfoProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._opsets = {"": _OPSET}
        self._names = (f"value_{number}" for number in itertools.count())

    def input(self, name: str, example: Any, shape: Sequence[int | str] = ()) -> Any:
        """Declare an input like `example`. A word in `shape` stands for any size."""
        self._inputs.append(helper.make_tensor_value_info(name, _onnx_type(example.dtype), shape or example.shape))
        return Tracer(self, name, example)

    def lifted(self, value: Any, dtype: DTypeLike) -> "Tracer":
        """Return a tracer of this type, for a tracer or for a constant."""
        if isinstance(value, Tracer):
            return value.astype(dtype)
        constant = np.asarray(value, dtype)
        self._constants.append(numpy_helper.from_array(constant, next(self._names)))
        return Tracer(self, self._constants[-1].name, constant)

    def node(self, operator: str, operands: Sequence["Tracer"], example: ArrayLike, **attributes: Any) -> Any:
        """Add a node whose output is like `example`."""
        names = [operand.name for operand in operands]
        self._nodes.append(helper.make_node(operator, names, [next(self._names)], **attributes))
        return Tracer(self, self._nodes[-1].output[0], np.asarray(example))

    def network(self, file: bytes, given: "Tracer", size: int) -> Any:
        """Splice in a copy of another ONNX model, and return its first output as 1 × size."""
        model = onnx.load_from_string(file)
        if any(each.domain == "" and each.version != _OPSET for each in model.opset_import):
            model = version_converter.convert_version(model, _OPSET)
        self._opsets = {each.domain: each.version for each in model.opset_import} | self._opsets
        inner = compose.add_prefix_graph(model.graph, f"{next(self._names)}/")
        self._nodes += [helper.make_node("Identity", [given.name], [inner.input[0].name]), *inner.node]
        self._constants += inner.initializer
        return Tracer(self, inner.output[0].name, np.ones(size, np.float32)).reshape(1, size)

    def file(self, scores: Any, classes: Sequence[str], metadata: Mapping[str, str]) -> bytes:
        """Return the model, with the outputs `scores` and `classes`."""
        ends = [
            helper.make_node("Identity", [self.lifted(scores, np.float32).name], ["scores"]),
            helper.make_node("Constant", [], ["classes"], value=numpy_helper.from_array(np.array(classes, object))),
        ]
        outputs = [
            helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, [1, len(classes)]),
            helper.make_tensor_value_info("classes", onnx.TensorProto.STRING, [len(classes)]),
        ]
        whole = helper.make_graph([*self._nodes, *ends], "edge-sdk", self._inputs, outputs, self._constants)
        opsets = [helper.make_opsetid(*each) for each in self._opsets.items()]
        model = helper.make_model(whole, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="edge-sdk")
        helper.set_model_props(model, dict(metadata))
        return bytes(model.SerializeToString())


class Tracer(NDArrayOperatorsMixin):
    """A tensor of a graph, which numpy code can take for an array."""

    def __init__(self, graph: OnnxGraph, name: str, example: Any) -> None:
        self.graph, self.name, self.example = graph, name, example
        self.shape, self.ndim, self.dtype = example.shape, example.ndim, example.dtype

    def __array__(self, *_: object, **__: object) -> Any:
        raise TypeError("a tracer has no values")

    __bool__ = __array__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        name, graph = ufunc.__name__, self.graph
        if method != "__call__" or options.keys() - {"out"}:  # After `x += y`, Python binds `x` to what this returns.
            return NotImplemented
        if name == "square":
            return self * self
        if name == "arctan2":
            return _arctan2(*operands)
        result = ufunc(*_examples(operands))
        if name in _FLOAT32_OPERATORS:
            within_range = graph.lifted(np.minimum(np.maximum(self, -1e30), 1e30), np.float32)
            return graph.node(_FLOAT32_OPERATORS[name], [within_range], result.astype(np.float32)).astype(result.dtype)
        if name not in _OPERATORS:
            return NotImplemented
        dtype = self.dtype if result.dtype == bool else result.dtype  # ONNX takes operands of one type only.
        return graph.node(_OPERATORS[name], [graph.lifted(each, dtype) for each in operands], result)

    def __array_function__(self, function: Callable[..., Any], _: object, args: Any, options: Any) -> Any:
        graph, result = self.graph, function(*_examples(args), **options)
        if function is np.zeros_like:
            return result
        if function is np.where:
            chosen = [graph.lifted(each, result.dtype) for each in args[1:]]
            return graph.node("Where", [graph.lifted(args[0], bool), *chosen], result)
        if function not in (np.concatenate, np.hstack, np.column_stack):
            return NotImplemented
        parts = [graph.lifted(part, result.dtype) for part in args[0]]
        parts = [part.reshape(-1, 1) if part.ndim < result.ndim else part for part in parts]
        axis = options.get("axis", 0) if function is np.concatenate else min(result.ndim - 1, 1)
        return graph.node("Concat", parts, result, axis=axis)

    def __len__(self) -> int:
        return len(self.example)

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        """Any kind of index is one gather: numpy itself says which places of the flat array it picks."""
        places = np.arange(self.example.size).reshape(self.shape)[key]
        return self.graph.node("Gather", [self.reshape(-1), self.graph.lifted(places, np.int64)], self.example[key])

    @property
    def T(self) -> Any:
        return self.graph.node("Transpose", [self], self.example.T)

    def reshape(self, *shape: int) -> Any:
        return self.graph.node("Reshape", [self, self.graph.lifted(shape, np.int64)], self.example.reshape(shape))

    def astype(self, dtype: DTypeLike, copy: bool = True) -> "Tracer":
        if self.dtype == dtype:
            return self
        cast: Tracer = self.graph.node("Cast", [self], self.example.astype(dtype), to=_onnx_type(dtype))
        return cast

    def sum(self, axis: int, keepdims: bool = False) -> Any:
        result = self.example.sum(axis, keepdims=keepdims)
        return self.graph.node("ReduceSum", [self, self.graph.lifted([axis], np.int64)], result, keepdims=keepdims)

    def mean(self, axis: int, keepdims: bool = False) -> Any:
        return self.sum(axis, keepdims) / self.shape[axis]

    def max(self, axis: int, keepdims: bool = False) -> Any:
        result = self.example.max(axis, keepdims=keepdims)
        return self.graph.node("ReduceMax", [self], result, axes=[axis], keepdims=keepdims)

    def through(self, network: Any) -> Any:
        """Return what a torch network makes of it. `TorchExtractor` calls this, and torch's own exporter does it."""
        import torch

        from coordinator.training.encoders.export import export

        given = self.astype(np.float32)
        file = export(network, {"x": given.example})
        return self.graph.network(file, given, network(torch.tensor(given.example)).shape[1])


def _arctan2(y: Any, x: Any) -> Any:
    """ONNX has none. This is its half-angle form, which misses only the negative x axis."""
    angle = 2 * np.arctan(y / np.maximum(np.sqrt(x * x + y * y) + x, 1e-300))
    return np.where(np.abs(y) > 0, angle, np.where(x < 0, np.pi, 0.0))


def _examples(value: Any) -> Any:
    """Return arguments with each tracer replaced by its example."""
    if isinstance(value, list | tuple):
        return [*map(_examples, value)]
    return value.example if isinstance(value, Tracer) else value


def _onnx_type(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
