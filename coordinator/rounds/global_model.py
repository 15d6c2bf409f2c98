"""One method in a fleet: its groups, its state, and the models that come of it.

    state --export--> each group's *working* model --validation--> a published version

The next round trains on the working models, whether or not they were published. Other processes change the same store,
as when the operator rolls back or adds a name, so whoever writes first checks that this is not `outdated`.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import asdict, replace
from functools import partial

import numpy as np

from coordinator.config.settings import FleetSettings
from coordinator.rounds.aggregator import Aggregator
from coordinator.store import FleetStore
from coordinator.store.progress import GroupEntry, JobRecord, Progress
from coordinator.store.registry import Version
from coordinator.summing.noise import weighed
from coordinator.training.catalogue import Catalogue
from coordinator.training.publishing import Verdict, publish
from edge_sdk.core.arrays import Array, Arrays, pack_arrays
from edge_sdk.core.model import BlobRef, Model, ModelHeader
from edge_sdk.core.profile import Profile
from edge_sdk.methods.base import KNOWN, Export, Fleet, Group, ImplausibleSum, Sum, Total, undeclared_public_set
from edge_sdk.methods.method import Method
from edge_sdk.methods.shipped import SUPPLIES
from firmware_bridge.core.errors import SettingError

MAX_GROUPS = 64


class GlobalModel:
    """What it holds in memory always equals what the store holds, unless a write has just failed."""

    def __init__(self, name: str, store: FleetStore, settings: FleetSettings, catalogue: Catalogue) -> None:
        self.name, self.method = name, settings.configured(name)
        self.aggregator = Aggregator(name, self.method)
        self._store, self._catalogue, self._seed = store, catalogue, settings.seed
        self._settings = asdict(self.method)
        self.state: Arrays = {}
        self.exports: dict[str, Export] = {}
        self.working: dict[str, BlobRef] = {}
        """By group: its export with a header, as meters fetch it."""
        self.load()

    # Reading and writing the store.

    def load(self) -> None:
        """Read the method's progress and state, and make room for any new appliance names."""
        store = self._store
        with store.db.transaction():
            progress, state = store.progress.get(self.name) or Progress(self.name), store.progress.state(self.name)
            if progress.groups:  # It has no public set yet if its exact sums needed none, and noise is now on.
                progress = self._with_public(progress, self._missing_public(progress))
            self.progress, self.fleet = progress, self._fleet(progress)
            if state and json.dumps(progress.settings, sort_keys=True) != json.dumps(self._settings, sort_keys=True):
                self._check_shapes(state)
            self.save(progress, self.prepared(state) if progress.groups else {})

    @property
    def outdated(self) -> bool:
        """Whether the operator has changed the model or the vocabulary since it was read."""
        edition = self._store.progress.edition(self.name)
        return edition != self.progress.edition or self._store.vocabulary != self.fleet.vocabulary

    def refresh(self) -> None:
        """Load it again if it is `outdated`."""
        if self.outdated:
            self.load()

    def save(self, progress: Progress, state: Arrays | None = None) -> list[str]:
        """Store the progress and, if given, a new state. Return the groups whose working models that changes."""
        store, before = self._store, self.working
        with store.db.transaction():
            self.progress = replace(progress, settings=self._settings)
            if state is not None:
                self.exports = {group: self.aggregator.export(state, self.fleet, group) for group in progress.groups}
                self.state, self.working, files = state, {}, list[BlobRef]()
                for group, export in self.exports.items():
                    header = self.header(group)
                    named = header.files | {name: store.blobs.put(data) for name, data in export.files.items()}
                    self.working[group] = store.blobs.put(Model(replace(header, files=named), export.arrays).pack())
                    files += named.values()
                self.progress = replace(self.progress, working=(*self.working.values(), *dict.fromkeys(files)))
            store.progress.save(self.progress, state)
        return [group for group, ref in self.working.items() if before.get(group) != ref]

    def job(self, number: int) -> JobRecord:
        """Return what is stored of a job."""
        return self.progress.jobs.get(str(number), JobRecord())

    def save_job(self, number: int, record: JobRecord) -> None:
        """Store a job's record, unless the operator has just ended every job. A job that ends drops its candidate."""
        if record == self.job(number):
            return
        candidate = self.progress.candidate
        if candidate and candidate.job == number and record.state == JobRecord.state:
            candidate = None
        with self._store.db.transaction():
            if self._store.progress.edition(self.name) == self.progress.edition:
                self.save(replace(self.progress, jobs=self.progress.jobs | {str(number): record}, candidate=candidate))

    # Groups.

    def group_for(self, profile: Profile) -> str:
        """Return the name of the group that a meter with this profile belongs to."""
        return self._with_encoder(profile).group

    def add_group(self, profile: Profile, given: GroupEntry | None = None) -> None:
        """Serve a new kind of meter, or refuse with the reason. A `given` entry's encoder must be in the store."""
        store = self._store
        if len(self.progress.groups) >= MAX_GROUPS:
            raise SettingError(f"the fleet has its limit of {MAX_GROUPS} kinds of meter; choose one in use")
        # These can take minutes, so they come before the transaction.
        if given is None:
            entry, encoder = self._catalogue.entry(self._with_encoder(profile))
        else:
            entry, encoder = given, None if given.encoder is None else store.blobs.get(given.encoder)
        if self.method.public_set != "unused":
            self._catalogue.check_public(entry, encoder)
        public, group = self._missing_public(self.progress), entry.profile.group
        try:
            with store.db.transaction():
                self.refresh()
                if encoder is not None:
                    store.blobs.put(encoder)
                progress = self._with_public(
                    replace(self.progress, groups=self.progress.groups | {group: entry}), public
                )
                self.fleet = self._fleet(progress)
                self.save(progress, self.prepared(self.state))
                self.publish([group], f"for the new group {group}")
        except SettingError:  # The method has refused the group, and the store is as it was.
            self.load()
            raise

    def settle_supply(self, supply: int) -> None:
        """Fix the mains voltage that the fleet's models are for, unless it is fixed."""
        if not self.progress.supply and supply in SUPPLIES:
            self.fleet = replace(self.fleet, supply=supply)
            self.save(replace(self.progress, supply=supply), self.state)

    def header(self, group: str) -> ModelHeader:
        """Return what describes a group's models, with the files that outlast rounds."""
        entry, files = self.progress.groups[group], {}
        if entry.encoder:
            files["encoder"] = entry.encoder
        if self.progress.public and self.method.public_set == "meters":
            files["public"] = self.progress.public
        vocabulary, epoch = self.fleet.vocabulary, self.progress.epoch
        second = self._from_noise_alone(group) or self._overconfident(group)
        return ModelHeader(self.name, self._settings, vocabulary, entry.features, group, epoch, files, second)

    def working_model(self, group: str) -> Model:
        """Return the model that a group's next round trains on."""
        return Model.unpack(self._store.blobs.get(self.working[group]))

    # Rounds.

    def prepared(self, state: Arrays) -> Arrays:
        """Return a state with room for all the fleet's groups and appliances."""
        return self.aggregator.prepare(state, self.fleet)

    def sums(self, step: int, job: int, ready: Mapping[str, int] = {}) -> list[Sum]:
        """Return the sums that the method asks for at a step of a job, with so many meters ready in each group."""
        return self.aggregator.sums(self.state, replace(self.fleet, job=job, ready=ready), step)

    def waiting(self, group: str, job: int = 0) -> str:
        """Return what a group's examples wait for, if the method knows of anything."""
        return self.aggregator.waiting(self.state, replace(self.fleet, job=job), group)

    def updated(self, totals: Mapping[str, Total], job: int) -> tuple[Arrays, dict[str, str]]:
        """Return the state after a round, and why any of its sums was left out."""

        def apply(names: Iterable[str]) -> Arrays:
            believed = {name: weighed(totals[name], self.method, self.progress.cost) for name in names}
            return self.aggregator.update(self.state, believed, replace(self.fleet, job=job))

        refused: dict[str, str] = {}
        try:
            return apply(totals), refused
        except ImplausibleSum:  # Find out which, so that the others still count.
            for name in totals:
                try:
                    apply([name])
                except ImplausibleSum as error:
                    refused[name] = str(error)
        return apply(name for name in totals if name not in refused), refused

    def training_seed(self, meter_number: int) -> int:
        """Return a seed that depends only on the fleet's, the meter's number and the round's."""
        text = f"{self._seed} {meter_number} {self.progress.rounds}"
        return int.from_bytes(hashlib.sha256(text.encode()).digest()[:7], "big")

    # Publishing.

    def publish(
        self, groups: Iterable[str], note: str, *, always: bool = False, verdicts: Collection[Verdict] = ()
    ) -> Version | None:
        """Offer these groups' working models, if they are fit to use. `always` passes over that, and validation."""
        models = {group: self.working_model(group) for group in groups if always or self._fit_to_use(group)}
        return self.offer(models, note, always=always, verdicts=verdicts) if models else None

    def offer(
        self, models: Mapping[str, Model], note: str, *, always: bool = False, verdicts: Collection[Verdict] = ()
    ) -> Version:
        """Make a version of these groups' models and the others' present ones."""
        store, draft = self._store, Version(self.name, {}, note=note, epoch=self.progress.epoch)
        if current := store.registry.current(self.name):
            others = {group: ref for group, ref in current.models.items() if group not in models}
            draft = replace(draft, models=others, files=current.files if others else ())
        if restorable := self.aggregator.restorable(self.state):
            draft = replace(draft, state=store.blobs.put(pack_arrays(restorable)))
        return publish(store, self._catalogue, draft, models, not always, verdicts)

    def _fit_to_use(self, group: str) -> bool:
        """A model that was learnt from nothing is mostly noise until its fleet is large enough."""
        return self.exports[group].taught and (group in self.progress.clear or not self._from_noise_alone(group))

    def _from_noise_alone(self, group: str) -> bool:
        return self.method.private and not self.exports[group].pretrained

    def _overconfident(self, group: str) -> bool:
        """Whether a model knows few appliances and cannot say "none of these". It would give all others their names."""
        known = self.exports[group].arrays.get(KNOWN)
        plain_softmax = type(self.method).naming_scores is Method.naming_scores
        return plain_softmax and known is not None and bool(2 * np.count_nonzero(known) < len(known))

    def _with_encoder(self, profile: Profile) -> Profile:
        return replace(profile, encoder=profile.encoder or self.method.default_encoder(profile.signature))

    def _missing_public(self, progress: Progress) -> bytes | None:
        """Return the public set, if the method reads one and has none. It then stays the same for the epoch."""
        return None if progress.public or self.method.public_set == "unused" else self._catalogue.public_set()

    def _with_public(self, progress: Progress, public: bytes | None) -> Progress:
        return progress if public is None else replace(progress, public=self._store.blobs.put(public))

    def _fleet(self, progress: Progress) -> Fleet:
        catalogue, groups = self._catalogue, {}
        for name, entry in progress.groups.items():
            public: Callable[[], Array] = partial(catalogue.public_features, entry, progress.public)
            if self.method.public_set == "unused":
                public = undeclared_public_set
            groups[name] = Group(entry.profile, entry.features, entry.shape, public, catalogue.reference.prior)
        public_size, supply = catalogue.public_size(progress.public), progress.supply or SUPPLIES[0]
        return Fleet(self._store.vocabulary, groups, self._seed, public_size, supply=supply)

    def _check_shapes(self, state: Arrays) -> None:
        """Refuse new settings under which the method would have other arrays than those that it has learnt."""
        grown, fresh = self.prepared(state), self.prepared({})
        keeps_all = all(name in grown and grown[name].ndim == array.ndim for name, array in state.items())
        # Bytes are a file, whose length varies with what wrote it.
        as_fresh = fresh.keys() <= grown.keys() and all(
            grown[name].shape == array.shape for name, array in fresh.items() if array.dtype != np.uint8
        )
        if not (keeps_all and as_fresh):
            raise SettingError(
                f"the settings of {self.name} no longer fit what it has learnt; restore them, or start it "
                f"afresh with `fedcoord rebuild {self.name}`"
            )
