"""Feature maps: a signature followed by a frozen encoder."""

import hashlib
import threading
from collections.abc import Callable

from edge_sdk.core.profile import FeatureMap, FeatureSpec
from edge_sdk.features.encoders.blocks import BlockMap
from edge_sdk.features.encoders.builtin import builtin_file, builtin_parameters
from edge_sdk.features.encoders.cycle import CycleMap
from edge_sdk.features.encoders.grid import grid_embedding
from edge_sdk.features.encoders.images import ImageMap, RawImageMap, is_image
from edge_sdk.features.encoders.onnx import OnnxEncoder
from edge_sdk.features.encoders.plugin import MARKS, VectorMap, check_plugins, encoder_plugin, signature_plugin
from edge_sdk.features.encoders.quantities import QuantityMap
from firmware_bridge.core.errors import DataError, SettingError

_KEPT_OPEN = 3  # The shipped model's encoder, a group's and the student's. Every round's model names the same one.
_open: dict[str, OnnxEncoder] = {}
_opening = threading.Lock()


def feature_map(spec: FeatureSpec, encoder: bytes | Callable[[], bytes] | None) -> FeatureMap:
    """Build the map that `spec` describes. `encoder` is its ONNX file, or reads it, unless that one ships."""
    check_plugins(spec)
    if spec.signature == "blocks":
        return BlockMap(spec, open_encoder(spec, encoder))
    if "digest" in spec.parameters:
        return ImageMap(spec, open_encoder(spec, encoder))
    if "encoder" in spec.parameters.get(MARKS, ()):
        return ImageMap(spec, encoder_plugin(spec.encoder, spec.parameters["side"]))
    if spec.signature == "harmonics":
        return QuantityMap(spec)
    if spec.signature == "current":
        return CycleMap()
    if spec.encoder == "raw":
        return RawImageMap(spec) if is_image(spec.signature) else VectorMap(signature_plugin(spec.signature))
    if spec.encoder == "builtin":
        return ImageMap(spec, grid_embedding)
    raise SettingError(f"this meter does not know the encoder {spec.encoder!r}; upgrade edge-sdk")


def open_encoder(spec: FeatureSpec, encoder: bytes | Callable[[], bytes] | None) -> OnnxEncoder:
    """Return the network that `spec` names. The last few stay open, and are shared."""
    digest = str(spec.parameters["digest"])
    with _opening:
        if (network := _open.pop(digest, None)) is None:
            if digest == builtin_parameters()["digest"]:
                encoder = builtin_file
            file = encoder() if callable(encoder) else encoder
            if file is None or hashlib.sha256(file).hexdigest() != digest:
                raise DataError(f"the file of the encoder {spec.encoder} is not the one that the model names")
            network = OnnxEncoder(file)
        _open[digest] = network
        if len(_open) > _KEPT_OPEN:
            del _open[next(iter(_open))]
        return network
