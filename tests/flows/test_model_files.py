"""A model as a file: saved by an experiment, run on a meter, served by a fleet, and exported as one graph."""

import json
import re
import subprocess
import sys
import zipfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from benchmarks.processes import wait_for
from coordinator.config.settings import FleetSettings
from coordinator.rounds.global_model import GlobalModel
from coordinator.rounds.operations import serve_file
from coordinator.rounds.retraining import can_retrain
from coordinator.store import FleetStore
from coordinator.training.catalogue import Catalogue
from coordinator.training.distill.teachers import Ensemble
from coordinator.training.files import settings_for
from coordinator.training.graph import whole_graph
from coordinator.training.reference import Reference
from edge_sdk import Classifier, MeterStore, Observation, harmonics, mtf_image, open_dataset, train_head, vi_image
from edge_sdk.features.encoders.cycle import CycleMap
from edge_sdk.methods.fedtp.model import STARTER
from edge_sdk.methods.model_file import ModelFile
from edge_sdk.sensing.replay import observe
from firmware_bridge.simulation import simulate_cycles
from tests.fleet_bench import Deployment, cli, lines

pytestmark = pytest.mark.slow

KINDS = {"Kettle": "Urn", "Fridge": "Kühlschrank", "Laptop": "Notebook"}
TRAINED = {
    "heads": "--signature blocks --set heads.rounds=8",
    "ridge": "--signature harmonics",
    "fedavg": "--signature harmonics --set fedavg.hidden=[9]",
    "fedprox": "--signature current --set fedprox.network=awrg",
    "fedkd": "--signature mtf",
    "fedmd": "--signature vi",
    "fedcacp": "--signature harmonics",
    "heterofl": "--signature vi --encoder raw --width 0.25",
    "fedfd": "--signature harmonics --width 0.5",
}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    cycles, path = simulate_cycles(9), tmp_path_factory.mktemp("data") / "cycles.npz"
    rows = np.isin(cycles.appliances, list(KINDS))
    names = [KINDS[name] for name in cycles.appliances if name in KINDS]
    waves = {"voltage": cycles.voltage[rows], "current": cycles.current[rows]}
    np.savez(path, appliance=names, sample_rate=cycles.sample_rate, mains_hz=cycles.mains_hz, **waves)
    return path


def saved(dataset, method, path):
    words = ("--method", method, "--set", f"{method}.rounds=2", *TRAINED[method].split(), "--meters", 3)
    cli("fedcoord", "experiment", dataset, *words, "--split", "iid", "--no-cache", "--save-model", path)
    return path


def scored(graph, observations):
    """Run a graph as docs/reference.md tells a stranger to."""
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    columns, rows = json.loads(session.get_modelmeta().custom_metadata_map["harmonics"]), []
    for seen in observations:
        given = {
            "harmonics": np.array([harmonics(seen).get(name, 0.0) for name in columns]),
            "vi": vi_image(seen) if seen.has_waveform else np.zeros((3, 1, 1), "f4"),
            "mtf": mtf_image(seen) if seen.has_waveform else np.zeros((3, 1, 1), "f4"),
            "current": seen.has_waveform and CycleMap()([seen])[0],
            "run": np.float32([seen.quantities.get(name, 0) for name in ("run_s", "period_s")]),
        }
        scores, classes = session.run(None, {each.name: given[each.name][None] for each in session.get_inputs()})
        rows.append(scores[0])
    return np.array(rows), tuple(classes)


@pytest.mark.parametrize("method", TRAINED)
def test_each_methods_model_is_saved_served_and_exported_with_the_same_answers(method, dataset, tmp_path):
    path, examples = saved(dataset, method, tmp_path / "own.model"), observe(open_dataset(dataset))
    seen, file = [each.observation for each in examples], ModelFile.read(path)
    expected = Classifier.load(path).probabilities(seen)
    assert expected.sum(axis=1) == pytest.approx(1, abs=1e-5) and np.ptp(expected, axis=0).max() > 1e-3

    settings = settings_for(file.model.header, FleetSettings())
    assert settings.configured(method).private and not any("min_" in name for name in settings.tables[method])
    with closing(FleetStore(tmp_path)) as store:
        catalogue = Catalogue(store, settings, Reference(seen, examples, False))
        for _ in range(2):
            serve_file(store, settings, catalogue, file)
        assert [version.note for version in store.registry.history()].count("from a file") == 1
        assert Ensemble(store).soft_labels() is None and not can_retrain(store)
        working = GlobalModel(method, store, settings, catalogue).working_model(file.model.header.group)
        if method != "ridge":
            assert Classifier(working, store.blobs.get).probabilities(seen)[:, :3] == pytest.approx(expected, abs=1e-4)
    for name in ("again.model", "graph.onnx"):
        cli("fedcoord", "models", "--state", tmp_path, "--export", tmp_path / name)
    assert np.array_equal(Classifier.load(tmp_path / "again.model").probabilities(seen), expected)
    onnx.checker.check_model(tmp_path / "graph.onnx", full_check=True)
    scores, classes = scored(tmp_path / "graph.onnx", seen)
    assert scores == pytest.approx(expected, abs=1e-3) and classes == file.model.header.vocabulary


def test_a_graph_of_blocks_does_without_the_blocks_that_an_observation_lacks(dataset, tmp_path):
    examples = observe(open_dataset(dataset))
    times = [
        {"run_s": 10.0 ** (len(each.appliance) / 3), "period_s": 3000.0 * (n % 2)} for n, each in enumerate(examples)
    ]
    timed = [replace(e, observation=replace(e.observation, quantities=t)) for e, t in zip(examples, times, strict=True)]
    (model := train_head(timed)).save(tmp_path / "own.model")
    first = timed[0].observation
    exporting = replace(first, current=-first.current)
    seen = [first, exporting, Observation(quantities=harmonics(first)), *(Observation(quantities=t) for t in times)]
    scores, _ = scored(whole_graph(ModelFile.read(tmp_path / "own.model")), seen)
    assert scores == pytest.approx(model.probabilities(seen), abs=1e-3)


def test_a_meter_names_with_a_file_and_a_fleet_hands_it_out(dataset, tmp_path):
    path = saved(dataset, "heads", tmp_path / "own.model")
    replay = ("--source", dataset, "--no-labels", "--page", "off", "--json")
    named = lines(cli("edge-sdk", "run", "--state", tmp_path / "alone", "--model", path, *replay))
    assert np.mean([line["appliance"] == line["label"] for line in named]) > 0.8
    with Deployment(tmp_path) as site:
        site.serve(options=("--page", "off", "--model", path), exact=False)
        site.join("meter")
        wait_for(lambda: site.store.registry.in_use())
        assert site.replay("meter", dataset, "--no-labels") == named
    with MeterStore(tmp_path / "alone") as store:
        assert store.installed("model") is None


def test_a_model_of_watts_is_served_and_exported_but_not_as_a_graph(tmp_path):
    file = ModelFile.read(STARTER)
    with closing(FleetStore(tmp_path)) as store:
        settings = settings_for(file.model.header, FleetSettings())
        serve_file(store, settings, Catalogue(store, settings), file)
    cli("fedcoord", "models", "--state", tmp_path, "--export", tmp_path / "again.model")
    again = ModelFile.read(tmp_path / "again.model")
    assert again.blobs == file.blobs and all(
        np.array_equal(again.model.arrays[n], a) for n, a in file.model.arrays.items()
    )
    assert "FILE.model" in cli("fedcoord", "models", "--state", tmp_path, "--export", tmp_path / "x.onnx", ok=False)
    run = ("run", "--state", tmp_path / "meter", "--source", "simulated:1", "--model", STARTER)
    assert "edge-sdk states --model" in cli("edge-sdk", *run, ok=False) and not (tmp_path / "x.onnx").exists()


@pytest.mark.parametrize(
    ("damage", "cause"), [("cut", "not a whole model"), ("swap", "encoder is missing"), ("none", "cannot be read")]
)
def test_a_damaged_file_is_refused_by_both_ends(damage, cause, dataset, tmp_path):
    train_head(observe(open_dataset(dataset))).save(good := tmp_path / "good.model")
    bad = tmp_path / "bad.model"
    if damage == "cut":
        bad.write_bytes(good.read_bytes()[:-999])
    elif damage == "swap":
        with zipfile.ZipFile(good) as source, zipfile.ZipFile(bad, "w") as archive:
            archive.writestr("model.msgpack", source.read("model.msgpack"))
            archive.writestr("encoder", b"another")
    assert cause in cli("edge-sdk", "run", "--state", tmp_path / "m", "--source", dataset, "--model", bad, ok=False)
    assert cause in cli("fedcoord", "serve", "--state", tmp_path / "f", "--model", bad, ok=False)


def test_the_example_goes_from_numpy_blocks_to_a_student_in_25_lines(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "from_blocks.py"
    run = subprocess.run([sys.executable, example], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0 and len(example.read_text().splitlines()) <= 25, run.stderr
    counts = re.findall(r"names (\d+) of (\d+)", run.stdout)
    assert len(counts) == 3 and all(int(right) >= 0.75 * int(total) > 0 for right, total in counts)
    assert Classifier.load(tmp_path / "student.model").vocabulary
