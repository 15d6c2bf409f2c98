"""numpy code that runs on tracers gives a graph that computes the same."""

import numpy as np
import pytest

from coordinator.training.graph.tracing import OnnxGraph
from edge_sdk.features.encoders.onnx import cpu_session

EXAMPLE = np.array([[1.0, 2.0, 3.0, 4.0]])
OTHERS = np.array([[-3.0, 0.0, 2.0, -1.0], [0.0, 0.0, 0.0, 0.0], [0.0, -2.0, -1.0, 5.0], [4.0, -1e-4, 0.0, -7.0]])


@pytest.mark.parametrize(
    "code",
    [
        lambda x: np.arctan2(x, x[:, ::-1]),
        lambda x: np.column_stack([*x.T][::-1]) @ np.arange(16).reshape(4, 4),
        lambda x: np.where(x > 0, np.tanh(x), np.arcsinh(-x)) - x.mean(1, keepdims=True),
        lambda x: np.hstack([x[:, 2:], np.square(x[:, :2]) / np.maximum(x.max(1, keepdims=True), 1)]),
    ],
)
def test_a_graph_follows_the_code_on_values_that_it_was_not_traced_with(code):
    graph = OnnxGraph()
    session = cpu_session(graph.file(code(graph.input("x", EXAMPLE)), list("abcd"), {}))
    for row in OTHERS[:, None]:
        assert session.run(["scores"], {"x": row})[0] == pytest.approx(code(row), abs=1e-5)


@pytest.mark.parametrize("code", [np.asarray, np.sort, np.floor, lambda x: 1 if x[0, 0] > 0 else 2])
def test_code_that_cannot_be_traced_fails_rather_than_freezing_the_example(code):
    with pytest.raises(TypeError):
        code(OnnxGraph().input("x", EXAMPLE))
