"""A model as one ONNX graph, from a signature to scores, that plain onnxruntime runs. docs/models.md has its inputs."""

import json
from dataclasses import replace

import numpy as np

from coordinator.training.graph.features import features, inputs_of, quantity_names
from coordinator.training.graph.networks import probabilities
from coordinator.training.graph.nodes import Graph
from edge_sdk.core.observation import Observation
from edge_sdk.features.encoders.blocks import PERIOD, RUN
from edge_sdk.features.encoders.builtin import builtin_file, builtin_parameters
from edge_sdk.features.encoders.onnx import cpu_session
from edge_sdk.features.signatures import harmonics
from edge_sdk.methods.classifier import Classifier
from edge_sdk.methods.model_file import ModelFile
from edge_sdk.sensing.replay import observe
from firmware_bridge.core.errors import DataError, SettingError
from firmware_bridge.simulation import simulate_cycles

_TOLERANCE = 0.02
"""Of each observation's worst score, on average. In int8 a pixel's last bit can move an activation a whole step."""


def whole_graph(saved: ModelFile) -> bytes:
    """Return the ONNX file, having checked it against the meter's own answers on simulated appliances.

    Raises:
        Refusal: The model is for watts, a part of it is a plug-in's code, or the graph answers otherwise.
    """
    header, graph = saved.model.header, Graph()
    if header.features.signature == "power":
        raise SettingError(f"{header.method} reads whole series of watts and has no one graph; export it as FILE.model")
    classifier = Classifier(saved.model, saved.blobs.__getitem__)
    mapping, encoder = classifier.feature_map, saved.file("encoder") if "encoder" in header.files else None
    if header.features.parameters.get("digest") == builtin_parameters()["digest"]:
        encoder = builtin_file()
    sample = _sample(quantity_names(mapping))
    scores = probabilities(classifier.learner, features(graph, header.features, mapping, encoder), mapping(sample[:2]))
    described = {"classes": header.vocabulary, "harmonics": quantity_names(mapping)}
    metadata = {name: json.dumps(listed, ensure_ascii=False) for name, listed in described.items()}
    file = graph.file(scores, header.vocabulary, metadata | {"method": header.method, "group": header.group})

    session = cpu_session(file)
    feeds = (inputs_of(seen, mapping) for seen in sample)
    said = [session.run(["scores"], {i.name: feed[i.name] for i in session.get_inputs()})[0][0] for feed in feeds]
    if not (error := np.abs(said - classifier.probabilities(sample)).max(axis=1).mean()) <= _TOLERANCE:
        raise DataError(f"the graph's scores differ from the meter's by {error:.2g}; export the model as FILE.model")
    return file


def _sample(columns: list[str]) -> list[Observation]:
    """Return one of each simulated appliance, with made-up values for a run and for a table's own columns."""
    rng, sample = np.random.default_rng(0), []
    for seen in (example.observation for example in observe(simulate_cycles(1))):
        lacking = [name for name in (*columns, RUN, PERIOD) if name not in harmonics(seen)]
        sample.append(replace(seen, quantities={name: rng.lognormal(4, 2) for name in lacking}))
    return sample
