"""What an operator may do to a fleet's models, whether or not the coordinator is running.

Each is one transaction on the store. It marks the method's progress as `edited`, by which a running coordinator knows
to load it again, and to end the training job that was under way.
"""

import logging
from dataclasses import replace
from time import time

from coordinator.config.settings import FleetSettings
from coordinator.rounds.global_model import GlobalModel
from coordinator.store import FleetStore
from coordinator.store.progress import GroupEntry, Progress
from coordinator.store.registry import Version
from coordinator.training.catalogue import Catalogue
from coordinator.training.files import profile_of
from edge_sdk.core.arrays import nest, unnest, unpack_arrays
from edge_sdk.core.model import BlobRef, Model
from edge_sdk.core.profile import Profile
from edge_sdk.methods import is_method
from edge_sdk.methods.census import CENSUS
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
        progress = store.progress.get(target.track)
        if progress is not None and target.state is not None and target.epoch == progress.epoch:
            state = store.progress.state(progress.method)
            census = nest(CENSUS, unnest(CENSUS, state))  # Homes declare an appliance once, so that is not wound back.
            restored = state | unpack_arrays(store.blobs.get(target.state)) | census
            store.progress.save(replace(progress.edited(), groups=_with_encoders(store, progress, target)), restored)
        note = f"rolled back to version {target.number}"
        restores = target.restores or target.number
        return store.registry.add(replace(target, note=note, published=True, at_s=time(), restores=restores))


def drop_round(store: FleetStore, number: int) -> Version | None:
    """Take one round's sums out of a method that accumulates, and publish the model without them."""
    with store.db.transaction():
        key, totals = store.rounds.take_totals(number, "dropped by the operator") or (None, {})
        if key is None or (progress := store.progress.get(key.method)) is None or progress.epoch != key.epoch:
            raise SettingError(
                f"round {number} has no kept sums in the present epoch; only exact sums of statistics do, "
                "and `fedcoord status` lists them"
            )
        model = GlobalModel(key.method, store, store.settings, Catalogue(store, store.settings))
        state = model.state
        for name, total in totals.items():
            state = model.aggregator.retracted(state, name, total, model.fleet)
        changed = model.save(model.progress.edited(), state)
        return model.publish(changed, f"without round {number}", always=True)


def rebuild(store: FleetStore, method: str) -> None:
    """Start a method afresh in a new epoch. Meters keep their models until better ones are published."""
    with store.db.transaction():
        if (progress := store.progress.get(method)) is None:
            begun = ", ".join(each.method for each in store.progress.all()) or "none"
            cause = "has not begun" if is_method(method) else "is not a method"
            raise SettingError(f"{method} {cause}; this fleet's methods are: {begun}")
        if any(entry.profile.signature == store.usual_profile.signature for entry in progress.groups.values()):
            store.usual_profile = Profile()
        ended = progress.edited()  # The jobs' round numbers stay, for any sums that are still being unmasked.
        store.progress.save(Progress(method, edition=ended.edition, jobs=ended.jobs), {})


def serve_file(store: FleetStore, settings: FleetSettings, catalogue: Catalogue, saved: ModelFile) -> None:
    """Publish a file's model, and let its method train on from it if it can. The same file counts only once.

    `settings` must come from `settings_for`.
    """
    header, digest = saved.model.header, BlobRef.of(saved.model.pack()).digest
    if store.db.get("served_file") == digest:
        return
    profile = profile_of(header)
    method, group = settings.method_for(profile.signature), profile.group
    shape = (1,) if profile.signature == "power" else Classifier(saved.model, saved.blobs.__getitem__).feature_map.shape
    with store.db.transaction():
        store.adopt(settings)
        for blob in saved.blobs.values():
            store.blobs.put(blob)
        model = GlobalModel(method, store, settings, catalogue)
        if group not in model.progress.groups:
            model.add_group(profile, GroupEntry(profile, header.features, shape, header.files.get("encoder")))
        if model.progress.groups[group].features.key != header.features.key:
            raise SettingError(f"this fleet's {group} has another feature map; `fedcoord rebuild {method}` drops that")
        resumed = _resume(model, group, saved.model)
        served = Model(replace(header, group=group, epoch=model.progress.epoch), saved.model.arrays)
        version = model.offer({group: served}, "from a file", always=True)
        if not version.published:
            raise DataError(f"the model cannot be served: {version.note}")
        store.db.set("served_file", digest)
        if profile.signature != "power":
            store.usual_profile = profile
    options = f"--signature {profile.signature} --encoder {profile.encoder}"
    if profile.width != 1:
        options += f" --width {profile.width:g}"
    later = "trains on from it" if resumed else "trains its own, which replaces it unless that validates worse"
    said = "version %d is the file's model, for meters with %s, or with no such option; %s %s"
    _log.info(said, version.number, options, method, later)


def _resume(model: GlobalModel, group: str, saved: Model) -> bool:
    """Make a saved model the start of a group's training, if its method and the order of its classes allow."""
    pairs = zip(saved.header.vocabulary, model.fleet.vocabulary, strict=False)
    if saved.header.method != model.name or any(name_key(theirs) != name_key(ours) for theirs, ours in pairs):
        return False
    state = model.aggregator.resumed(model.state, model.fleet, group, saved.arrays)
    if state is not None:
        model.save(model.progress.edited(), model.prepared(state))
    return state is not None


def _with_encoders(store: FleetStore, progress: Progress, version: Version) -> dict[str, GroupEntry]:
    """Return a method's groups with the encoders that a version had, in case the fleet has trained them since."""
    groups = dict(progress.groups)
    for name in version.models.keys() & groups.keys():
        header = store.registry.model(version, name).header
        groups[name] = replace(groups[name], features=header.features, encoder=header.files.get("encoder"))
    return groups


def _before_newest(history: list[Version]) -> Version:
    """Rolling back twice goes back two versions, and does not undo the first rollback."""
    published = [version for version in history if version.published]
    for version in published:
        newest = published[0]
        if version.track == newest.track and version.number < (newest.restores or newest.number):
            return version
    raise SettingError("there is no earlier version to go back to; `fedcoord models` lists them")
