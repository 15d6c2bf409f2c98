"""The choices that a plan leaves open, made to suit a data set of appliances: its split, its meters and their kinds."""

from dataclasses import replace
from pathlib import Path

from coordinator.config.encoders import EncoderSettings
from coordinator.config.toml_files import overlay
from coordinator.research.experiment.corpus import Corpus
from coordinator.research.experiment.plan import Entry, Plan
from coordinator.research.experiment.training import USUAL_MIN_METERS
from edge_sdk.core.profile import SIGNATURE_PLUGINS, Profile
from edge_sdk.core.settings import from_mapping
from edge_sdk.features.encoders.images import is_image
from edge_sdk.features.encoders.plugin import signature_plugin
from edge_sdk.features.encoders.quantities import ENCODERS as QUANTITY_ENCODERS
from edge_sdk.methods import USUAL_METHODS
from firmware_bridge.core.errors import SettingError

DEFAULT_METHOD = "ridge"  # An experiment has no shipped model to start from, and this needs none.
_METERS = 5  # As in the FedCACP paper.
_PUBLIC_SHARE, _VALIDATION_SHARE = 0.2, 0.05
_WIDTHS = {"widths": (1.0, 0.5, 0.25)}
"""By a method's `model_scope`: the widths that its meters are given, if it has several."""
_SIGNATURES = ("blocks", "harmonics", "vi", "mtf", "current")


def completed(plan: Plan, corpus: Corpus) -> Plan:
    """Fill in the plan. Each choice holds for the whole table, so that its rows train on the same data."""
    entries = plan.entries(DEFAULT_METHOD)
    methods = [entry.configured() for entry in entries]
    split = _split(plan, corpus)
    unseen = corpus.has_second_set or split == "leave-house-out"
    if unseen and plan.score == "personal":
        raise SettingError("a house that took no part has no personal score; leave score open")
    personal = not unseen and any(method.personal for method in methods)
    score = plan.score or ("personal" if personal else "pooled")
    names = [entry.name for entry in entries]
    if score == "personal":  # Under skew it flatters every method, most of all a meter that learns alone.
        names.append("local")
    meters = plan.meters
    if meters is None and split in ("iid", "dirichlet"):
        meters = max(_METERS, *(USUAL_MIN_METERS * len(profiles(plan, entry)) for entry in entries))
    public = any(method.public_set != "unused" for method in methods)
    if public and plan.public_share == 0:
        raise SettingError("a method of this table reads a public set, so public_share must be above 0")
    return replace(
        plan,
        method=tuple(dict.fromkeys(names)),
        split=split,
        meters=meters,
        score=score,
        public_share=_PUBLIC_SHARE * public if plan.public_share is None else plan.public_share,
        validation_share=_VALIDATION_SHARE * public if plan.validation_share is None else plan.validation_share,
    )


def profiles(plan: Plan, entry: Entry) -> list[Profile]:
    """Return the kinds of meter in a row: every signature with each of its encoders that suits it, at every width."""
    method = entry.configured()
    encoders = [*map(_name, entry.encoders)]
    signatures = [signature.lower() for signature in entry.signatures] or [_usual_signature(entry.method, encoders)]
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
    found = []
    for signature in signatures:
        suited = [encoder for encoder in encoders if _suits(signature, encoder)]
        for encoder in suited or [method.default_encoder(signature)]:
            found += [
                Profile(signature, encoder, width) for width in plan.width or _WIDTHS.get(method.model_scope, (1.0,))
            ]
    return list(dict.fromkeys(found))


def encoder_settings(plan: Plan, entries: list[Entry]) -> EncoderSettings:
    """Return the `[encoders]` table, with a name for each ONNX file that a row gives by its path."""
    paths = {encoder for entry in entries for encoder in entry.encoders if _is_file(encoder)}
    files = {_name(path): path for path in paths}
    if len(files) < len(paths):
        raise SettingError("two ONNX encoders have the same file name; rename one")
    return from_mapping(EncoderSettings, overlay(plan.settings.get("encoders", {}), {"files": files}))


def _split(plan: Plan, corpus: Corpus) -> str:
    if plan.split == "time":
        raise SettingError("--split time is for power series; use iid, dirichlet, house or leave-house-out")
    if plan.split == "leave-house-out" and corpus.has_second_set:
        return "house"  # The second data set's houses are the ones left out.
    houses = {example.house for example in corpus.examples[: corpus.own]} - {""}
    return plan.split or ("house" if len(houses) >= (plan.meters or USUAL_MIN_METERS) else "iid")


def _usual_signature(method: str, encoders: list[str]) -> str:
    if any(not _suits("harmonics", encoder) for encoder in encoders):
        return "vi"
    return "blocks" if method == USUAL_METHODS["blocks"] else "harmonics"


def _name(encoder: str) -> str:
    """A path goes by its file's name, with its ending, so that it cannot be taken for a built-in network."""
    return Path(encoder).name.replace(" ", "_") if _is_file(encoder) else encoder


def _is_file(encoder: str) -> bool:
    return encoder.lower().endswith(".onnx")


def _suits(signature: str, encoder: str) -> bool:
    if signature == "blocks":
        return encoder == "builtin"
    return encoder == "raw" or (signature == "harmonics" if encoder in QUANTITY_ENCODERS else is_image(signature))
