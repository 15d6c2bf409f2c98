"""What an operator may do to a fleet's models, whether or not the coordinator is running."""

import logging
from dataclasses import replace
from time import time

from coordinator.config.settings import FleetSettings
from coordinator.methods import is_method
from coordinator.rounds.programme import Programme
from coordinator.store import FleetStore
from coordinator.store.registry import Version
from coordinator.store.tracks import GroupEntry, Track
from coordinator.training.catalogue import Catalogue
from coordinator.training.files import profile_of
from edge_sdk.core.arrays import unpack_arrays
from edge_sdk.core.model import BlobRef, Model
from edge_sdk.core.profile import Profile
from edge_sdk.methods.classifier import Classifier
from edge_sdk.methods.model_file import ModelFile
from firmware_bridge.core.errors import DataError, SettingError
from firmware_bridge.core.names import name_key

_log = logging.getLogger(__name__)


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
            store.tracks.save(replace(edited(track), groups=_with_encoders(store, track, target)), restored)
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
        changed = programme.keep(edited(programme.track), state)
        return programme.publish(changed, f"without round {number}", always=True)


def rebuild(store: FleetStore, method: str) -> None:
    """Start a method afresh in a new epoch. Meters keep their models until better ones are published."""
    with store.db.transaction():
        if (track := store.tracks.get(method)) is None:
            begun = ", ".join(each.method for each in store.tracks.all()) or "none"
            cause = "has not begun" if is_method(method) else "is not a method"
            raise SettingError(f"{method} {cause}; this fleet's methods are: {begun}")
        if any(entry.profile.signature == store.usual_profile.signature for entry in track.groups.values()):
            store.usual_profile = Profile()
        store.tracks.save(Track(method, edition=track.edition + 1), {})


def serve_file(store: FleetStore, settings: FleetSettings, catalogue: Catalogue, saved: ModelFile) -> None:
    """Publish a file's model, and let its method train on from it if it can. The same file counts only once.

    `settings` must come from `settings_for`.
    """
    header, profile = saved.model.header, profile_of(saved.model.header)
    if store.db.get("served_file") == (digest := BlobRef.of(saved.model.pack()).digest):
        return
    shape = (1,) if profile.signature == "power" else Classifier(saved.model, saved.blobs.__getitem__).feature_map.shape
    with store.db.transaction():
        store.adopt(settings)
        for blob in saved.blobs.values():
            store.blobs.put(blob)
        programme = Programme(method := settings.method_for(profile.signature), store, settings, catalogue)
        if (group := profile.group) not in programme.track.groups:
            programme.add_group(profile, GroupEntry(profile, header.features, shape, header.files.get("encoder")))
        if programme.track.groups[group].features.key != header.features.key:
            raise SettingError(f"this fleet's {group} has another feature map; `fedcoord rebuild {method}` drops that")
        in_order = map(name_key, header.vocabulary), map(name_key, store.vocabulary)
        resumed = None
        if method == header.method and all(map(str.__eq__, *in_order)):
            resumed = programme.aggregator.resumed(programme.state, programme.fleet, group, saved.model.arrays)
        if resumed is not None:
            programme.keep(edited(programme.track), programme.aggregator.prepare(resumed, programme.fleet))
        model = Model(replace(header, group=group, epoch=programme.track.epoch), saved.model.arrays)
        version = programme.offer({group: model}, "from a file", always=True)
        if not version.published:
            raise DataError(f"the model cannot be served: {version.note}")
        store.db.set("served_file", digest)
        if profile.signature != "power":
            store.usual_profile = profile
    options = f"--signature {profile.signature} --encoder {profile.encoder}"
    options += f" --width {profile.width:g}" * (profile.width != 1)
    later = (
        "trains on from it" if resumed is not None else "trains its own, which replaces it unless that validates worse"
    )
    _log.info(
        "version %d is the file's model, for meters with %s, or with no such option; %s %s",
        version.number,
        options,
        method,
        later,
    )


def edited(track: Track) -> Track:
    """Return a track that another process has changed, which ends the campaign and any round under way."""
    return replace(track, edition=track.edition + 1, step=None, counted={}, trial=None, campaigns={})


def _with_encoders(store: FleetStore, track: Track, version: Version) -> dict[str, GroupEntry]:
    """Return a track's groups with the encoders that a version had, in case the fleet has trained them since."""
    groups = dict(track.groups)
    for name in version.models.keys() & groups.keys():
        header = store.registry.model(version, name).header
        groups[name] = replace(groups[name], features=header.features, encoder=header.files.get("encoder"))
    return groups


def _before_newest(history: list[Version]) -> Version:
    published = [version for version in history if version.published]
    for newest in published[:1]:
        for version in published:
            if version.track == newest.track and version.number < (newest.restores or newest.number):
                return version
    raise SettingError("there is no earlier version to go back to; `fedcoord models` lists them")
