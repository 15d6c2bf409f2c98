"""The parts of the GPU's paths that also run on a CPU. `scripts/check-gpu` checks the rest, on a real card."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from coordinator.config.encoders import EncoderSettings
from coordinator.training.distill.embedding import BatchedMap, batched_map
from coordinator.training.encoders import provision
from coordinator.training.encoders.export import export, quantise
from edge_sdk.features.encoders import feature_map
from edge_sdk.features.encoders.images import image_of
from edge_sdk.sensing.replay import observe
from firmware_bridge.simulation import simulate_cycles

CPU = torch.device("cpu")
SCRIPT = Path(__file__).parents[2] / "scripts" / "check-gpu"


def encoder(folder, activation):
    torch.manual_seed(0)
    layers = (nn.Conv2d(3, 8, 3, 2, 1), activation, nn.MaxPool2d(3, 2, 1), nn.Flatten(), nn.Linear(8 * 16, 24))
    public = [each.observation for each in observe(simulate_cycles(1))]
    images = np.array([image_of(seen, "mtf", 16) for seen in public])
    (folder / "mine.onnx").write_bytes(quantise(export(nn.Sequential(*layers), {"image": images}), images))
    return *provision("mtf", "mine", [], EncoderSettings(files={"mine": str(folder / "mine.onnx")})), public


@pytest.mark.parametrize(("activation", "batched"), [(nn.ReLU(), True), (nn.Tanh(), False)])
def test_batches_give_the_meters_own_features_or_are_not_used(activation, batched, tmp_path):
    spec, model, public = encoder(tmp_path, activation)
    mapping = batched_map(spec, model, public, CPU)
    assert isinstance(mapping, BatchedMap) == batched
    assert mapping(public) == pytest.approx(feature_map(spec, model)(public), abs=0.01)


@pytest.mark.slow
def test_the_script_runs_on_the_cpu_and_records_the_device(tmp_path):
    words = ["--device", "cpu", "--only", "cnn", "--only", "onnxruntime_tensorrt", "--json", tmp_path / "gpu.json"]
    run = subprocess.run([sys.executable, SCRIPT, *words], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    report = json.loads((tmp_path / "gpu.json").read_text())
    assert (report["device"], report["bfloat16"], report["results"]["cnn"]["verdict"]) == ("cpu", False, "passed")
