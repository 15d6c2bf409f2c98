"""The kinds of meter that a row of a table deals out."""

from pathlib import Path

from coordinator.config.encoders import EncoderSettings
from coordinator.config.toml_files import overlay
from coordinator.methods import USUAL_METHODS
from coordinator.research.experiment.plan import Entry, Plan
from edge_sdk.core.profile import SIGNATURE_PLUGINS, Profile
from edge_sdk.core.settings import from_mapping
from edge_sdk.features.encoders.images import is_image
from edge_sdk.features.encoders.plugin import signature_plugin
from edge_sdk.features.encoders.quantities import ENCODERS as QUANTITY_ENCODERS
from firmware_bridge.core.errors import SettingError

_SIGNATURES = ("blocks", "harmonics", "vi", "mtf", "current")


def profiles(plan: Plan, entry: Entry) -> list[Profile]:
    """Return every signature with each of the row's encoders that suits it, at every width."""
    aggregator, encoders = entry.aggregator(), [_name(encoder) for encoder in entry.encoders]
    for_images = any(not _suits("harmonics", encoder) for encoder in encoders)
    usual = "vi" if for_images else "blocks" if entry.method == USUAL_METHODS["blocks"] else "harmonics"
    signatures = [signature.lower() for signature in entry.signatures] or [usual]
    for signature in signatures:
        SIGNATURE_PLUGINS.require(signature, _SIGNATURES)
        if signature not in _SIGNATURES:
            signature_plugin(signature)  # One that does not work must not be reported as suiting no encoder.
    if idle := [e for e in encoders if not any(_suits(signature, e) for signature in signatures)]:
        raise SettingError(
            f"the encoder {idle[0]!r} does not suit the signature {','.join(signatures)}: harmonics takes "
            f"{' or '.join(QUANTITY_ENCODERS)}, blocks builtin, images such as vi and mtf take image encoders, "
            "and others raw"
        )
    every = (
        Profile(signature, encoder, width)
        for signature in signatures
        for encoder in [e for e in encoders if _suits(signature, e)] or [aggregator.default_encoder(signature)]
        for width in plan.width or aggregator.default_widths
    )
    return list(dict.fromkeys(every))


def encoder_settings(plan: Plan, entries: list[Entry]) -> EncoderSettings:
    """Return the `[encoders]` table, with a name for each ONNX file that a row gives by its path."""
    paths = {encoder for entry in entries for encoder in entry.encoders if _is_file(encoder)}
    files = {_name(path): path for path in paths}
    if len(files) < len(paths):
        raise SettingError("two ONNX encoders have the same file name; rename one")
    return from_mapping(EncoderSettings, overlay(plan.settings.get("encoders", {}), {"files": files}))


def _name(encoder: str) -> str:
    """A path goes by its file's name, with its ending, so that it cannot be taken for a built-in network."""
    return Path(encoder).name.replace(" ", "_") if _is_file(encoder) else encoder


def _is_file(encoder: str) -> bool:
    return encoder.lower().endswith(".onnx")


def _suits(signature: str, encoder: str) -> bool:
    if signature == "blocks":
        return encoder == "builtin"
    return encoder == "raw" or (signature == "harmonics" if encoder in QUANTITY_ENCODERS else is_image(signature))
