"""One method in a fleet: its groups, its state, and the models that come of it."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial

import numpy as np

from coordinator.config.settings import FleetSettings
from coordinator.methods.base import Fleet, Group, ImplausibleSum, Sum, Total
from coordinator.store import FleetStore
from coordinator.store.registry import Version
from coordinator.store.tracks import CENSUS, GroupEntry, Track
from coordinator.summing.noise import weighed
from coordinator.training.catalogue import Catalogue
from coordinator.training.publishing import Verdict, publish
from edge_sdk.core.arrays import Arrays, pack_arrays
from edge_sdk.core.model import BlobRef, Model, ModelHeader
from edge_sdk.core.profile import Profile
from edge_sdk.learning.head import grow
from edge_sdk.methods import learner_for
from edge_sdk.methods.shipped import SUPPLIES
from firmware_bridge.core.errors import SettingError

MAX_GROUPS = 64


class Programme:
    """What it holds in memory always equals what the store holds, unless a write has just failed."""

    def __init__(self, method: str, store: FleetStore, settings: FleetSettings, catalogue: Catalogue) -> None:
        self.method = method
        self.aggregator = settings.aggregator(method)
        self._store, self._catalogue, self._seed = store, catalogue, settings.seed
        self._settings = asdict(self.aggregator.settings)
        self.lane = 0
        """The lane whose campaign `track` and `state` show."""
        self.state: Arrays = {}
        self.working: dict[str, BlobRef] = {}
        """Each group's model as the next round trains on it. It may not be published."""
        self.load()

    def load(self) -> None:
        """Read the track from the store, and make room for any new appliance names."""
        with self._store.db.transaction():
            track = (self._store.tracks.get(self.method) or Track(self.method)).swapped(self.lane)
            state = self._swapped(self._store.tracks.state(self.method), track, self.lane)
            if self.aggregator.needs_public and track.groups and not track.public:  # Its exact sums needed none.
                public = self._catalogue.public_set()
                track = replace(track, public=None if public is None else self._store.blobs.put(public))
            self._public_size = self._catalogue.public_size(track.public)
            self.track, self.fleet = track, self._fleet(track)
            if state and json.dumps(track.settings, sort_keys=True) != json.dumps(self._settings, sort_keys=True):
                self._check_shapes(state)
            self.keep(track, self.aggregator.prepare(state, self.fleet) if track.groups else {})

    @contextmanager
    def in_lane(self, lane: int) -> Iterator[None]:
        """Show another lane's campaign in place of the first's. The model and all else are shared."""
        self.lane, self.track, self.state = lane, self.track.swapped(lane), self._swapped(self.state, self.track, lane)
        try:
            yield
        finally:
            self.lane, self.track, self.state = 0, self.track.swapped(lane), self._swapped(self.state, self.track, lane)

    @property
    def outdated(self) -> bool:
        """Whether the operator has changed the track or the vocabulary since it was read."""
        kept = self._store.tracks.get(self.method)
        return (kept and kept.edition) != self.track.edition or self._store.vocabulary != self.fleet.vocabulary

    def group_for(self, profile: Profile) -> str:
        """Return the name of the group that a meter with this profile belongs to."""
        return self._settled(profile).group

    def add_group(self, profile: Profile, given: GroupEntry | None = None) -> None:
        """Serve a new kind of meter, or refuse with the reason. A `given` entry's encoder must be in the store."""
        if len(self.track.groups) >= MAX_GROUPS:
            raise SettingError(f"the fleet has its limit of {MAX_GROUPS} kinds of meter; choose one in use")
        if given is None:
            entry, encoder = self._catalogue.entry(self._settled(profile))
        else:
            entry, encoder = given, None if given.encoder is None else self._store.blobs.get(given.encoder)
        public = None
        if self.aggregator.needs_public:
            self._catalogue.check_public(entry, encoder)
            public = None if self.track.public else self._catalogue.public_set()
        with self._store.db.transaction():
            if self.outdated:
                self.load()
            track = replace(self.track, groups=self.track.groups | {entry.profile.group: entry})
            if encoder is not None:
                self._store.blobs.put(encoder)
            if public is not None:
                track = replace(track, public=self._store.blobs.put(public))
            self._public_size = self._catalogue.public_size(track.public)
            fleet = self._fleet(track)
            state = self.aggregator.prepare(self.state, fleet)
            self.fleet = fleet
            self.keep(track, state)
            self.publish([entry.profile.group], f"for the new group {entry.profile.group}")

    def header(self, group: str) -> ModelHeader:
        """Return what describes a group's models, with the files that outlast rounds."""
        entry, track = self.track.groups[group], self.track
        named = {
            "encoder": entry.encoder,
            "public": track.public if self.aggregator.meters_need_public else None,
        }
        files = {name: ref for name, ref in named.items() if ref is not None}
        unproven = self.aggregator.private and not self.aggregator.starts_trained(self.state, self.fleet, group)
        vocabulary = self.fleet.vocabulary
        return ModelHeader(self.method, self._settings, vocabulary, entry.features, group, track.epoch, files, unproven)

    def model(self, group: str) -> Model:
        """Return a group's working model."""
        return Model.unpack(self._store.blobs.get(self.working[group]))

    def replaces_shipped(self, group: str) -> bool:
        """Whether a group's meters use its model in the shipped head's place."""
        model = self.model(group)
        return bool(learner_for(model, lambda name: self._store.blobs.get(model.header.files[name])).supply)

    def wanted(self, fleet: Fleet, step: int) -> list[Sum]:
        """Return the sums that the method asks for at a step of a campaign."""
        if not fleet.groups:
            return []
        return self.aggregator.census(fleet) if step == CENSUS else self.aggregator.sums(self.state, fleet, step)

    def settle_supply(self, supply: int) -> None:
        """Fix the mains voltage that the fleet's models are for, unless it is fixed."""
        if not self.track.supply and supply in SUPPLIES:
            self.fleet = self._fleet(track := replace(self.track, supply=supply))
            self.keep(track, self.state)

    def updated(self, totals: Mapping[str, Total]) -> tuple[Arrays, dict[str, str]]:
        """Return the state after a round, and why any of its sums was left out."""
        refused: dict[str, str] = {}
        try:
            return self._update(totals), refused
        except ImplausibleSum:
            for name, total in totals.items():
                try:
                    self._update({name: total})
                except ImplausibleSum as error:
                    refused[name] = str(error)
        return self._update({name: total for name, total in totals.items() if name not in refused}), refused

    def keep(self, track: Track, state: Arrays | None = None) -> list[str]:
        """Store progress, and return the groups whose working models it changed."""
        store, before = self._store, self.working
        with store.db.transaction():
            self.track = replace(track, settings=self._settings)
            if state is not None:
                self.state, self.working, files = state, {}, list[BlobRef]()
                for group in track.groups:
                    own = self.aggregator.files(state, self.fleet, group)
                    header = self.header(group)
                    named = header.files | {name: store.blobs.put(data) for name, data in own.items()}
                    model = Model(replace(header, files=named), self.aggregator.model(state, self.fleet, group))
                    self.working[group] = store.blobs.put(model.pack())
                    files += named.values()
                self.track = replace(self.track, working=(*self.working.values(), *dict.fromkeys(files)))
            stored = None if state is None else self._swapped(state, track, self.lane)
            store.tracks.save(self.track.swapped(self.lane), stored)
        return [group for group, ref in self.working.items() if before.get(group) != ref]

    def publish(
        self, groups: Iterable[str], note: str, *, always: bool = False, verdicts: Mapping[str, Verdict] = {}
    ) -> Version | None:
        """Offer these groups' working models to their meters. `always` passes over the gate."""
        models = {group: self.model(group) for group in groups}
        models = {group: model for group, model in models.items() if always or self._fit_to_use(group, model)}
        return self.offer(models, note, always=always, verdicts=verdicts) if models else None

    def offer(
        self, models: Mapping[str, Model], note: str, *, always: bool = False, verdicts: Mapping[str, Verdict] = {}
    ) -> Version:
        """Make a version of these groups' models and the others' present ones."""
        store, draft = self._store, Version(self.method, {}, note=note, epoch=self.track.epoch)
        if current := store.registry.current(self.method):
            others = {group: ref for group, ref in current.models.items() if group not in models}
            draft = replace(draft, models=others, files=current.files if others else ())
        if restorable := self.aggregator.restorable(self.state):
            draft = replace(draft, state=store.blobs.put(pack_arrays(restorable)))
        return publish(store, self._catalogue, draft, models, not always, list(verdicts.values()))

    def training_seed(self, meter_number: int) -> int:
        """Return a seed that depends only on the fleet's, the meter's number and the round's."""
        text = f"{self._seed} {meter_number} {self.track.rounds}"
        return int.from_bytes(hashlib.sha256(text.encode()).digest()[:7], "big")

    def _update(self, totals: Mapping[str, Total]) -> Arrays:
        believed = {name: weighed(total, self.aggregator, self.track.cost) for name, total in totals.items()}
        return self.aggregator.update(self.state, believed, self.fleet) if totals else self.state

    def _fit_to_use(self, group: str, model: Model) -> bool:
        """A model that was learnt from nothing is mostly noise until its fleet is large enough."""
        return self.aggregator.taught(model.arrays) and (not model.header.second_opinion or group in self.track.clear)

    def _swapped(self, state: Arrays, track: Track, lane: int) -> Arrays:
        """Return a state with a lane's counts and the first lane's in each other's places."""
        swapped = dict(state)
        for name in (f"{group}/{key}" for group in track.groups for key in self.aggregator.tallied if lane):
            if name in state:
                own, aside = state[name], f"lane {lane}/{name}"
                swapped[name], swapped[aside] = grow(state.get(aside, np.zeros(0)), own.shape), own
        return swapped

    def _settled(self, profile: Profile) -> Profile:
        return replace(profile, encoder=profile.encoder or self.aggregator.default_encoder(profile.signature))

    def _fleet(self, track: Track) -> Fleet:
        groups = {
            name: Group(
                e.profile,
                e.features,
                e.shape,
                partial(self._catalogue.public_features, e, track.public),
                self._catalogue.prior,
            )
            for name, e in track.groups.items()
        }
        return Fleet(self._store.vocabulary, groups, self._seed, self._public_size, supply=track.supply or SUPPLIES[0])

    def _check_shapes(self, state: Arrays) -> None:
        grown, fresh = (self.aggregator.prepare(start, self.fleet) for start in (state, {}))
        lost = [n for n, a in state.items() if n not in grown or grown[n].ndim != a.ndim]
        sized = [n for n, a in fresh.items() if a.dtype != np.uint8]  # A file's length varies with what wrote it.
        if lost or fresh.keys() - grown.keys() or any(grown[name].shape != fresh[name].shape for name in sized):
            raise SettingError(
                f"the settings of {self.method} no longer fit what it has learnt; restore them, or start it "
                f"afresh with `fedcoord rebuild {self.method}`"
            )
