"""A model as one ONNX graph, from a signature to scores, that plain onnxruntime runs. docs/reference.md has its inputs.

No feature map or network is defined here. The meter's own code, from `edge_sdk.features` and the method's `predict`,
runs on the tracers of `tracing`, which write down what it does. This module declares the inputs, and checks the result.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from coordinator.training.graph.tracing import OnnxGraph
from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.observation import Observation
from edge_sdk.core.profile import SIGNATURES, FeatureMap, FeatureSpec
from edge_sdk.features.encoders import blocks
from edge_sdk.features.encoders.builtin import builtin_file, builtin_parameters
from edge_sdk.features.encoders.cycle import CycleMap
from edge_sdk.features.encoders.images import IMAGES, ImageMap, pixel_overlap
from edge_sdk.features.encoders.onnx import cpu_session
from edge_sdk.features.encoders.quantities import STANDARD_COLUMNS, QuantityMap, quantity_table
from edge_sdk.features.signatures import harmonics, mtf_image, vi_image
from edge_sdk.methods import METHOD_PLUGINS
from edge_sdk.methods.classifier import Classifier
from edge_sdk.methods.model_file import ModelFile
from edge_sdk.sensing.replay import observe
from firmware_bridge.core.errors import DataError, SettingError
from firmware_bridge.simulation import simulate_cycles

_TOLERANCE = 0.02
"""Of each observation's worst score, on average. In int8 a pixel's last bit can move an activation a whole step."""
_NO_GRAPH = "is Python code and has no graph; export it as FILE.model"


def whole_graph(saved: ModelFile) -> bytes:
    """Return the ONNX file, having checked it against the meter's own answers on simulated appliances.

    It scores as in a house that has no personal state.

    Raises:
        Refusal: The model is for watts, a part of it is a plug-in's code, or the graph answers otherwise.
    """
    header, spec = saved.model.header, saved.model.header.features
    if spec.signature == "power":
        raise SettingError(f"{header.method} reads whole series of watts and has no one graph; export it as FILE.model")
    if header.method in METHOD_PLUGINS:
        raise SettingError(f"{header.method} {_NO_GRAPH}")
    classifier = Classifier(saved.model, saved.blobs.__getitem__)
    mapping = classifier.feature_map
    encoder = saved.file("encoder") if "encoder" in header.files else None
    if spec.parameters.get("digest") == builtin_parameters()["digest"]:
        encoder = builtin_file()
    if spec.signature not in SIGNATURES or (isinstance(mapping, ImageMap) and encoder is None):
        raise SettingError(f"{spec.signature}:{spec.encoder} {_NO_GRAPH}")

    columns = mapping.columns if isinstance(mapping, QuantityMap) else STANDARD_COLUMNS
    sample = _sample(columns)
    feeds = [_inputs_of(seen, columns) for seen in sample]
    graph = OnnxGraph()
    scores = classifier.learner.predict(_features(graph, feeds[0], spec, mapping, encoder), {})
    metadata = {
        "classes": json.dumps(header.vocabulary, ensure_ascii=False),
        "harmonics": json.dumps(columns, ensure_ascii=False),
        "method": header.method,
        "group": header.group,
    }
    file = graph.file(scores, header.vocabulary, metadata)
    _check(file, feeds, classifier.probabilities(sample))
    return file


def _features(graph: OnnxGraph, example: Arrays, spec: FeatureSpec, mapping: FeatureMap, encoder: bytes | None) -> Any:
    """Declare the signature's inputs, like those of `example`, and return what `mapping` makes of them."""

    def declared(name: str) -> Any:
        return graph.input(name, example[name])

    def image(kind: str) -> Any:
        given = graph.input(kind, example[kind], (1, 3, f"{kind}_side", f"{kind}_side"))
        return _resized(graph, given, spec.parameters["side"])

    if spec.signature == "current":
        return declared("current")
    if isinstance(mapping, QuantityMap):
        return mapping.of_table(declared("harmonics"))
    if encoder is None:
        return image(spec.signature)
    if isinstance(mapping, ImageMap):
        embedding = graph.network(encoder, image(spec.signature), spec.parameters["size"])
        return mapping.of_embeddings(embedding, lambda: declared("harmonics"))

    # In `blocks`, an input of zeros is a block that the observation lacks.
    table = declared("harmonics")
    parts = [blocks.harmonics_block(table) * _is_given(table)]
    for kind in IMAGES:
        pixels = image(kind)
        embedding = graph.network(encoder, pixels, spec.parameters["size"])
        parts.append(blocks.image_block(kind, embedding) * _is_given(pixels))
    return np.hstack([*parts, blocks.run_block(declared("run"))]).astype(np.float32)


def _is_given(values: Any) -> Any:
    return np.abs(values).reshape(-1).sum(0) > 0


def _resized(graph: OnnxGraph, image: Any, side: int) -> Any:
    """The image's own side is known only when the graph runs, so its pixels are numbered by a node."""
    before = graph.node("Shape", [image], image.shape[3:], start=3).astype(np.float32).reshape()
    zero, one = graph.lifted(0, np.float32), graph.lifted(1, np.float32)
    pixels = graph.node("Range", [zero, before, one], np.arange(image.shape[3], dtype=np.float32))
    overlap = pixel_overlap(pixels, side / before, side)
    return overlap @ image @ overlap.T


def _sample(columns: Sequence[str]) -> list[Observation]:
    """Return one of each simulated appliance, with made-up values for a run and for a table's own columns."""
    rng, sample = np.random.default_rng(0), []
    for example in observe(simulate_cycles(1)):
        known = harmonics(example.observation)
        made_up = {name: rng.lognormal(4, 2) for name in (*columns, blocks.RUN, blocks.PERIOD) if name not in known}
        sample.append(replace(example.observation, quantities=made_up))
    return sample


def _inputs_of(seen: Observation, columns: Sequence[str]) -> Arrays:
    """Return every input that a graph may have. `harmonics` is float64, as it goes into a difference of squares."""
    return {
        "harmonics": quantity_table([seen], columns),
        "vi": vi_image(seen)[None],
        "mtf": mtf_image(seen)[None],
        "current": CycleMap()([seen]),
        "run": quantity_table([seen], (blocks.RUN, blocks.PERIOD)).astype(np.float32),
    }


def _check(file: bytes, feeds: Sequence[Arrays], expected: Array) -> None:
    session = cpu_session(file)
    names = [each.name for each in session.get_inputs()]
    scores = [session.run(["scores"], {name: feed[name] for name in names})[0][0] for feed in feeds]
    error = np.abs(scores - expected).max(axis=1).mean()
    if not error <= _TOLERANCE:
        raise DataError(f"the graph's scores differ from the meter's by {error:.2g}; export the model as FILE.model")
