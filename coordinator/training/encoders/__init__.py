"""The encoders that a fleet offers, made ready for its meters. `edge_sdk.features.encoders` is what runs them.

`provision` fixes a group's feature map when its first meter arrives. Its file, if it has one, comes from one of these:

    builtin   the small network that ships, and its definition in torch
    imagenet  a frozen ImageNet network, exported through `export`
    own       an operator's ONNX file

Only the ImageNet networks need torch.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from coordinator.config.encoders import EncoderSettings
from coordinator.training.encoders.own import read_own
from edge_sdk.core.extras import naming_extras
from edge_sdk.core.observation import Observation
from edge_sdk.core.profile import SIGNATURES, FeatureSpec
from edge_sdk.features.encoders.blocks import blocks_spec
from edge_sdk.features.encoders.builtin import builtin_file, builtin_parameters
from edge_sdk.features.encoders.images import is_image
from edge_sdk.features.encoders.plugin import CHECKSUMS, ENCODER_PLUGINS, encoder_plugin, signature_plugin
from edge_sdk.features.encoders.quantities import quantity_spec
from edge_sdk.learning.networks import IMAGE_SIDE, IMAGENET_NETWORKS
from firmware_bridge.core.errors import SettingError


def provision(
    signature: str, encoder: str, public: Sequence[Observation], settings: EncoderSettings, seed: int = 0
) -> tuple[FeatureSpec, bytes | None]:
    """Return the feature map for a signature and an encoder's name, and its ONNX file if it has one.

    Args:
        signature: `blocks`, `harmonics`, `vi`, `mtf`, `current` or a plug-in's.
        encoder: `builtin` for blocks, `kernel` or `raw` for harmonics, one of `settings.names` or a plug-in's for an
            image, and else `raw`.
        public: Observations that calibrate an int8 network, or scale a feature table's own columns.
        settings: The `[encoders]` table.
        seed: Fixes the kernel's landmarks.

    Raises:
        SettingError: The signature has no such encoder.
        Refusal: An ImageNet network needs the `[torch]` extra, which is not installed.
    """
    if signature == "harmonics":
        return quantity_spec(encoder, public, seed), None
    if signature == "blocks":
        if encoder != "builtin":
            raise SettingError(f"the signature blocks has the encoder builtin, not {encoder!r}")
        return blocks_spec(), builtin_file()
    checksums = {} if signature in SIGNATURES else {"signature": signature_plugin(signature).checksum}
    if not is_image(signature):
        if encoder != "raw" or signature == "power":
            raise SettingError(f"the signature {signature} has no encoder {encoder!r}")
        spec, file = FeatureSpec(signature, encoder), None
    elif encoder in settings.names:
        spec, file = _image_map(signature, encoder, public, settings.of(encoder))
    elif encoder in ENCODER_PLUGINS:
        own = encoder_plugin(encoder, settings.side)
        parameters = {"side": settings.side, "size": own.shape[0], "power": settings.power} | settings.scaling
        spec, file = FeatureSpec(signature, encoder, parameters), None
        checksums["encoder"] = own.checksum
    else:
        raise SettingError(
            f"the encoder for {signature} must be one of {', '.join([*settings.names, *ENCODER_PLUGINS.names()])}, "
            f"not {encoder!r}; an ONNX file of your own gets its name in the table [encoders.files]"
        )
    if checksums:
        spec = replace(spec, parameters=spec.parameters | {CHECKSUMS: checksums})
    return spec, file


def _image_map(
    signature: str, encoder: str, public: Sequence[Observation], settings: EncoderSettings
) -> tuple[FeatureSpec, bytes | None]:
    if encoder == "raw":
        return FeatureSpec(signature, encoder, {"side": IMAGE_SIDE}), None
    if encoder == "builtin":
        parameters = builtin_parameters() | {"power": settings.power}
        return FeatureSpec(signature, encoder, parameters | settings.scaling), builtin_file()
    network, _, form = encoder.partition("-")
    if encoder in settings.files:
        model, side, size = read_own(settings.files[encoder], settings.side)
    elif form == "whole":  # The method trains the network itself, so the map gives it the image.
        parameters = {"network": network, "input_side": settings.side, "weights": settings.weights}
        side = min(settings.side, IMAGE_SIDE) if signature == "vi" else settings.side
        return FeatureSpec(signature, "raw", parameters | {"side": side} | settings.scaling), None
    else:
        with naming_extras():
            from coordinator.training.encoders.imagenet import exported

            calibration = None if form else public  # The forms `float` and `paper` are not quantised.
            model = exported(network, signature, calibration, settings)
        side, size = settings.side, IMAGENET_NETWORKS[network]
    digest = hashlib.sha256(model).hexdigest()
    parameters = {"side": side, "size": size, "power": settings.power, "digest": digest}
    return FeatureSpec(signature, encoder, parameters | settings.scaling), model
