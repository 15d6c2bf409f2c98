"""What an operator may do to a fleet's models, whether or not the coordinator is running."""

from dataclasses import replace
from pathlib import Path
from time import time

from coordinator.fleet.programme import Programme
from coordinator.methods import aggregator_for, is_method
from coordinator.methods.series import SeriesAggregator
from coordinator.models.catalogue import Catalogue
from coordinator.store import FleetStore
from coordinator.store.registry import Version
from coordinator.store.tracks import Track
from edge_sdk.core.arrays import unpack_arrays
from edge_sdk.methods import learner_for
from firmware_bridge.core.errors import SettingError


def rollback(store: FleetStore, number: int | None = None) -> Version:
    """Put an earlier or held-back version to use; with no number, undo the newest that is in use."""
    with store.db.transaction():
        history = store.registry.history()
        target = _before_newest(history) if number is None else next((v for v in history if v.number == number), None)
        if target is None:
            raise SettingError(f"version {number} is not kept; `fedcoord models` lists those that are")
        track = store.tracks.get(target.track)
        if track is not None and target.state is not None and target.epoch == track.epoch:
            restored = store.tracks.state(target.track) | unpack_arrays(store.blobs.get(target.state))
            store.tracks.save(_edited(track), restored)
        note = f"rolled back to version {target.number}"
        restores = target.restores or target.number
        return store.registry.add(replace(target, note=note, published=True, at_s=time(), restores=restores))


def drop_round(store: FleetStore, number: int) -> Version | None:
    """Take one round's sums out of a method that accumulates, and publish the model without them."""
    with store.db.transaction():
        key, totals = store.rounds.take_totals(number, "dropped by the operator") or (None, {})
        if key is None or (track := store.tracks.get(key.method)) is None or track.epoch != key.epoch:
            raise SettingError(
                f"round {number} has no kept sums in the present epoch; only exact sums of statistics do, "
                "and `fedcoord status` lists them"
            )
        programme = Programme(key.method, store, store.settings, Catalogue(store, store.settings))
        state = programme.state
        for name, total in totals.items():
            state = programme.aggregator.retract(state, name, total, programme.fleet)
        changed = programme.keep(_edited(programme.track), state)
        return programme.publish(changed, f"without round {number}", always=True)


def rebuild(store: FleetStore, method: str) -> None:
    """Start a method afresh in a new epoch. Meters keep their models until better ones are published."""
    with store.db.transaction():
        if (track := store.tracks.get(method)) is None:
            begun = ", ".join(each.method for each in store.tracks.all()) or "none"
            cause = "has not begun" if is_method(method) else "is not a method"
            raise SettingError(f"{method} {cause}; this fleet's methods are: {begun}")
        store.tracks.save(Track(method, edition=track.edition + 1), {})


def export_power_model(store: FleetStore, path: Path) -> Version:
    """Write the model of power series that is in use as one file."""
    method = store.settings.method_for("power")
    if (version := store.registry.current(method)) is None:
        raise SettingError(f"this fleet has no {method} model; one comes when a power meter joins")
    model, aggregator = store.registry.model(version, min(version.models)), aggregator_for(method, {})
    if not isinstance(aggregator, SeriesAggregator):
        raise SettingError(f"the model of {method} has no file of its own; give `states --model` a meter's folder")
    aggregator.export(learner_for(model, lambda name: store.blobs.get(model.header.files[name])), path)
    return version


def _edited(track: Track) -> Track:
    return replace(track, edition=track.edition + 1, step=None, counted={}, trial=None, campaigns={})


def _before_newest(history: list[Version]) -> Version:
    published = [version for version in history if version.published]
    for newest in published[:1]:
        for version in published:
            if version.track == newest.track and version.number < (newest.restores or newest.number):
                return version
    raise SettingError("there is no earlier version to go back to; `fedcoord models` lists them")
