"""The feature maps of `edge_sdk.features.encoders`, as nodes from a signature to one row of features."""

import math

import numpy as np

from coordinator.training.graph.nodes import Graph, Value
from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.observation import Observation
from edge_sdk.core.profile import SIGNATURES, FeatureMap, FeatureSpec
from edge_sdk.features.encoders import blocks
from edge_sdk.features.encoders.cycle import CycleMap
from edge_sdk.features.encoders.images import FREQUENCIES, IMAGES, POWER_SIZE
from edge_sdk.features.encoders.landmarks import Kernel
from edge_sdk.features.encoders.quantities import CENTRES, SPREADS, STANDARD_COLUMNS, TINY, QuantityMap
from edge_sdk.features.signatures import harmonics, mtf_image, vi_image
from firmware_bridge.core.errors import SettingError


def quantity_names(mapping: FeatureMap) -> list[str]:
    """Return the columns of the input `harmonics`."""
    if not isinstance(mapping, QuantityMap):
        return list(STANDARD_COLUMNS)
    parameters = mapping.parameters
    return [*STANDARD_COLUMNS * parameters.standard, *(column.name for column in parameters.columns)]


def inputs_of(observation: Observation, mapping: FeatureMap) -> Arrays:
    """Return every input that a graph may have, for an observation with a waveform."""
    found = harmonics(observation)
    return {
        "harmonics": np.array([[found[name] for name in quantity_names(mapping)]]),
        "vi": vi_image(observation)[None],
        "mtf": mtf_image(observation)[None],
        "current": CycleMap()([observation]),
        "run": np.array([[found.get(name, 0) for name in (blocks.RUN, blocks.PERIOD)]], np.float32),
    }


def features(graph: Graph, spec: FeatureSpec, mapping: FeatureMap, encoder: bytes | None) -> Value:
    """Declare the signature's inputs, and return what `mapping` makes of them, in float32."""
    signature, parameters = spec.signature, spec.parameters
    if signature not in SIGNATURES or (signature in IMAGES and spec.encoder != "raw" and encoder is None):
        raise SettingError(f"{signature}:{spec.encoder} is Python code and has no graph; export it as FILE.model")
    if signature == "current":
        return graph.input("current", np.float32, (1, *mapping.shape))
    if isinstance(mapping, QuantityMap):
        return _quantities(_table(graph, mapping), mapping)
    if encoder is None:
        return _image(graph, signature, parameters["side"])
    if signature == "blocks":
        return _blocks(graph, _table(graph, mapping), encoder, parameters["side"])
    row = graph.network(encoder, _image(graph, signature, parameters["side"]))
    row = row.over_length() if parameters.get("unit_length", True) else row
    if not parameters["power"]:
        return row
    angles = _standardised(_table(graph, mapping)).columns(0, 1, 2).cast(np.float32) @ FREQUENCIES
    code = angles.then("Cos").beside(angles.then("Sin")) / math.sqrt(POWER_SIZE // 2)
    return row.beside(code) * math.sqrt(0.5)


def _table(graph: Graph, mapping: FeatureMap) -> Value:
    """It is float64, since the higher harmonics are found as a small difference of squares."""
    return graph.input("harmonics", np.float64, (1, len(quantity_names(mapping))))


def _standardised(table: Value) -> Value:
    p_w, q_var, s_va, peak, rms, h1, thd = map(table.columns, (0, 1, 2, 3, 4, 5, 9))
    odd = table.columns(6, 7, 8).then("Abs") / h1.then("Max", TINY)
    other = (thd * thd - (odd * odd).total()).then("Max", 0).then("Sqrt")
    size, crest = (each.then("Max", 1).then("Log") for each in (s_va, peak / rms.then("Max", TINY)))
    # ONNX has no atan2. This is its half-angle form, with the angle π where the power is real and negative.
    tangent = q_var / ((p_w * p_w + q_var * q_var).then("Sqrt") + p_w).then("Max", 1e-300)
    reversed_load = (p_w * -1).positive() * (q_var.then("Abs").positive() * -1 + 1)
    angle = _in_float32(tangent, "Atan") * 2 + reversed_load * math.pi
    third_share = (odd.columns(0) / thd.then("Max", TINY)).then("Min", 1)
    return (size.beside(angle, crest, (odd.beside(other) + 0.002).then("Log"), third_share) - CENTRES) / SPREADS


def _in_float32(value: Value, operator: str) -> Value:
    """onnxruntime has some operators for no other type."""
    return value.then("Clip", -1e30, 1e30).cast(np.float32).then(operator).cast(value.dtype)


def _quantities(table: Value, mapping: QuantityMap) -> Value:
    parameters = mapping.parameters
    parts = [_standardised(table)] if parameters.standard else []
    for at, column in enumerate(parameters.columns, len(STANDARD_COLUMNS) * parameters.standard):
        parts.append((_in_float32(table.columns(at) / column.unit, "Asinh") - column.centre) / column.spread)
    row = Value.beside(*parts).cast(np.float32)
    return _under(mapping.kernel, row) if mapping.kernel else row


def _under(kernel: Kernel, row: Value) -> Value:
    distances = (row - kernel.landmarks).then("Abs").total().reshape(1, -1)
    return (distances * -kernel.scale).then("Exp") @ kernel.whitening


def _image(graph: Graph, name: str, side: int) -> Value:
    """Take a square image of any size. Each new pixel is the mean of the area that it covers, as on a meter."""
    image = graph.input(name, np.float32, (1, 3, f"{name}_side", f"{name}_side"))
    before = image.then("Shape", start=3).cast(np.float32).reshape()
    width = graph.constant(side, np.float32) / before
    starts = graph.constant(0, np.float32).then("Range", before, 1) * width
    new: Array = np.arange(side)[:, None]
    overlap = ((starts + width).then("Min", new + 1) - starts.then("Max", new)).then("Max", 0)
    return overlap @ image @ overlap.then("Transpose")


def _blocks(graph: Graph, table: Value, encoder: bytes, side: int) -> Value:
    """An input of zeros is a block that the observation lacks."""
    described = table.then("Abs").total().positive().cast(np.float32)
    rows = {"harmonics": _under(blocks.kernel(), _standardised(table).cast(np.float32) * blocks.IMPORTANCE) * described}
    for kind in IMAGES:
        image = _image(graph, kind, side)
        rows[kind] = graph.network(encoder, image).over_length() * image.reshape(1, -1).total().positive()
    seconds, times = graph.input("run", np.float32, (1, 2)).reshape(2, 1), blocks.TIMES
    steps = (seconds.then("Max", 1).then("Log").then("Clip", times[0], times[-1]) - times) / (times[1] - times[0])
    bumps = (steps * steps * -0.5).then("Exp").over_length() * seconds.positive()
    rows["run"] = bumps.reshape(1, -1) / math.sqrt(2)
    return Value.beside(*(rows[name] * scale for name, scale in blocks.SCALES.items()))
