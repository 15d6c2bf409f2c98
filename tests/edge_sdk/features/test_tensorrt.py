"""There is no GPU here, so these check what TensorRT would be given, and run it on the CPU."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from coordinator.training.encoders.export import export, quantise
from edge_sdk.features.encoders import tensorrt
from edge_sdk.features.encoders.onnx import PROVIDERS, OnnxEncoder, open_session

IMAGES = np.random.default_rng(0).normal(size=(8, 3, 8, 8)).astype("f4")


@pytest.fixture(scope="module")
def networks():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 4, 1), nn.Flatten(), nn.Linear(36, 16)
    exact = export(nn.Sequential(*layers), {"image": IMAGES})
    return exact, quantise(exact, IMAGES)


def test_the_symmetric_network_has_only_int8_zeros_and_gives_the_same_embedding(networks):
    exact, quick = networks
    assert tensorrt.symmetric(exact) == (exact, False)
    signed, quantised = tensorrt.symmetric(quick)
    onnx.checker.check_model(signed, full_check=True)
    graph = onnx.load_from_string(signed).graph
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    zeros = [constants[node.input[2]] for node in graph.node if node.op_type.endswith("uantizeLinear")]
    assert quantised and zeros and all(zero.dtype == np.int8 and not zero.any() for zero in zeros)
    expected, got = (np.array(list(map(OnnxEncoder(model), IMAGES))) for model in (exact, signed))
    assert np.abs(got - expected).max() < 0.04 * np.abs(expected).max()


def test_tensorrt_gets_that_network_and_a_cache_for_each_one(networks, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(tensorrt, "_KEPT_ENGINES", 1)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: PROVIDERS)
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda model, _, names, settings: (model, settings[0]))
    (_, first), (model, second), (_, again) = map(open_session, (*networks, networks[1]))
    assert model == tensorrt.symmetric(networks[1])[0] and second == again
    assert (first["trt_int8_enable"], second["trt_int8_enable"], second["trt_engine_cache_enable"]) == (
        False,
        True,
        True,
    )
    assert first["trt_engine_cache_path"] != second["trt_engine_cache_path"]
    assert list(map(str, tmp_path.glob("edge-sdk/tensorrt/*"))) == [second["trt_engine_cache_path"]]
