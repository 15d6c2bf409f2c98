"""Feature maps: a signature followed by a frozen encoder.

A model's header holds a `FeatureSpec`, and `feature_map` turns that into the function from observations to rows. Every
meter of a group must compute the same rows, so a spec fixes everything, down to the digest of an ONNX file.

    quantities  `harmonics`: scaled quantities, raw or under the kernel of `landmarks`
    images      `vi` and `mtf`: the image itself, or its embedding by a network (`onnx`, `tensorrt`, `builtin`)
    blocks      `blocks`, the default: all of these side by side
    cycle       `current`: one cycle in amps
    plugin      signatures and encoders from other packages
    grid        the encoder of some stored models

The arithmetic on rows here is also what `coordinator.training.graph` exports to ONNX, by running it on tracers. So it
never passes a row to `np.array` or `np.asarray`, and never branches on a row's values.
"""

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
from edge_sdk.features.encoders.plugin import CHECKSUMS, VectorMap, check_plugins, encoder_plugin, signature_plugin
from edge_sdk.features.encoders.quantities import QuantityMap
from firmware_bridge.core.errors import DataError, SettingError

_KEPT_OPEN = 3  # The shipped model's encoder, a group's and the student's. Every round's model names the same one.
_open: dict[str, OnnxEncoder] = {}
_opening = threading.Lock()


def feature_map(spec: FeatureSpec, encoder: bytes | Callable[[], bytes] | None) -> FeatureMap:
    """Build the map that `spec` describes.

    Args:
        spec: From a model's header.
        encoder: The map's ONNX file, or a function that reads it. None if it has none, or has the one that ships.

    Raises:
        Refusal: The file is not the one that the spec names, or this machine lacks the encoder or a plug-in.
    """
    check_plugins(spec)
    if spec.signature == "blocks":
        return BlockMap(spec, open_encoder(spec, encoder))
    if "digest" in spec.parameters:
        return ImageMap(spec, open_encoder(spec, encoder))
    if "encoder" in spec.parameters.get(CHECKSUMS, ()):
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
        _open[digest] = network  # Last in the dictionary's order, so the first is the least recently used.
        if len(_open) > _KEPT_OPEN:
            del _open[next(iter(_open))]
        return network
