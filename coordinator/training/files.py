"""A fleet's models as files that users own, and what a fleet takes from such a file."""

from dataclasses import asdict, fields, replace
from pathlib import Path

from coordinator.config.settings import FleetSettings
from coordinator.store import FleetStore
from coordinator.store.registry import STUDENT, Version
from edge_sdk.core.extras import naming_extras
from edge_sdk.core.model import ModelHeader
from edge_sdk.core.profile import Profile
from edge_sdk.learning.settings import NoiseSettings
from edge_sdk.methods import configured, is_method
from edge_sdk.methods.classifier import Classifier
from edge_sdk.methods.model_file import ModelFile
from firmware_bridge.core.errors import SettingError


def write(saved: ModelFile, path: Path) -> None:
    """Write a model: as one ONNX graph if the path ends in `.onnx`, and otherwise as edge-sdk reads it."""
    if path.suffix.lower() != ".onnx":
        saved.write(path)
        return
    with naming_extras():
        from coordinator.training.graph import whole_graph

        path.write_bytes(whole_graph(saved))


def published(store: FleetStore, number: int | None, group: str | None) -> tuple[Version, ModelFile]:
    """Return one of a fleet's models. What is left open must leave only one, among those in use."""
    registry = store.registry
    versions = registry.in_use() if number is None else [v for v in registry.history() if v.number == number]
    if not versions:
        lacking = "this fleet has no model yet" if number is None else f"version {number} is not kept"
        raise SettingError(f"{lacking}; `fedcoord models` lists them, and `fedcoord status` says what is awaited")
    offered = [(version, name) for version in versions for name in sorted(version.models)]
    chosen = [(version, name) for version, name in offered if group in (None, name, name.partition(":")[0])]
    if len(chosen) > 1 and group is None:  # A student is only asked for by name.
        chosen = [(version, name) for version, name in chosen if version.track != STUDENT]
    if len(chosen) != 1:
        choices = ", ".join(f"{name} (version {version.number})" for version, name in offered)
        raise SettingError(f"choose one model with --group, and --version if need be: {choices}")
    model = registry.model(*chosen[0])
    if model.header.features.signature != "power" and not Classifier(model, store.blobs.get).try_out():
        raise SettingError(
            f"{model.header.method} has left each meter of {chosen[0][1]} its own head, and the fleet has none; "
            "run `fedcoord distill`, and export --group student"
        )
    return chosen[0][0], ModelFile.of(model, lambda name: store.blobs.get(model.header.files[name]))


def profile_of(header: ModelHeader) -> Profile:
    """Return the choice of the meters that a model is for."""
    return Profile(header.features.signature, header.features.encoder, float(header.group.partition("@")[2] or 1))


def settings_for(header: ModelHeader, settings: FleetSettings) -> FleetSettings:
    """Return a fleet's settings with a saved model's method, appliances and network. The operator's own come first.

    Nothing that protects a home is taken from a file: neither the noise, nor minimums that a trial may have lowered.
    """
    signature, method = header.features.signature, header.method
    settings = replace(settings, vocabulary=(*header.vocabulary, *settings.vocabulary))
    if not is_method(method):  # A student is served, and its signature's usual method trains beside it.
        return settings
    if (asked := settings.methods.get(signature) or settings.method) not in ("", method):
        raise SettingError(f"the model is of {method}, and the settings ask for {asked}; leave the method out")
    # Only what differs from the defaults that the model was trained under is taken, since noise changes some of them.
    defaults = configured(method, {"exact_sums": bool(header.settings.get("exact_sums"))})
    usual = asdict(defaults)
    not_taken = ("min_", "start_from", *defaults.solo_settings, *(each.name for each in fields(NoiseSettings)))
    own = {
        name: value
        for name, value in header.settings.items()
        if name in usual and not name.startswith(not_taken) and _plain(value) != _plain(usual[name])
    }
    tables = settings.tables | {method: own | settings.tables.get(method, {})}
    return replace(settings, methods=settings.methods | {signature: method}, tables=tables)


def _plain(value: object) -> object:
    """A file holds a tuple as a list."""
    return list(value) if isinstance(value, tuple) else value
