"""A fleet whose examples are features already, as in an experiment, where each image is embedded once."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from coordinator.config.settings import FleetSettings, Rules
from coordinator.research.simulation.fleet import Link, SimulatedFleet
from coordinator.research.simulation.links import MemoryLink
from coordinator.store import FleetStore
from coordinator.store.progress import GroupEntry
from coordinator.training.catalogue import Catalogue
from coordinator.training.reference import Reference
from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.model import BlobRef, ModelHeader
from edge_sdk.core.profile import Profile
from edge_sdk.core.sums import SCORES
from edge_sdk.fleet.examples import ExampleSource
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.methods.base import Examples, Fleet
from edge_sdk.methods.census import CENSUS
from edge_sdk.methods.classifier import Classifier
from edge_sdk.methods.learner import Learner

FAULTLESS = Rules(dropout=0.0, rest_s=0.0, gather_s=0.0, heartbeat_s=3600.0, train_s=1e6, upload_s=1e6, scoring=False)
"""For a link that loses nothing, and meters that train on all their examples."""


@dataclass
class Holder:
    """One place where examples lie."""

    group: str
    examples: Examples


class GivenExamples(ExampleSource):
    """Features that are there from the start."""

    def __init__(self, examples: Examples, public: Callable[[], Array]) -> None:
        self.given, self._public = examples, public

    def revision(self) -> int:
        return len(self.given)

    def available(self, header: ModelHeader) -> Collection[int]:
        return self.given.ids.tolist() or [0] * bool(len(self.given))  # A power series has no ids.

    def examples(self, classifier: Classifier) -> Examples:
        return self.given

    def public(self, classifier: Classifier) -> Array:
        return self._public()


class GivenCatalogue(Catalogue):
    """Offers the groups of a `Fleet`, with no files to fetch and nothing to validate on."""

    def __init__(self, store: FleetStore, fleet: Fleet) -> None:
        super().__init__(store, FleetSettings(), Reference([], [], True, next(iter(fleet.groups.values())).prior))
        self._fleet = fleet

    def entry(self, profile: Profile) -> tuple[GroupEntry, bytes | None]:
        group = self._fleet.groups[profile.group]
        return GroupEntry(profile, group.features, group.shape), None

    def public_set(self) -> bytes | None:
        return None

    def public_size(self, public: BlobRef | None) -> int:
        return self._fleet.public_size

    def public_features(self, group: GroupEntry, public: BlobRef | None) -> Array:
        return self._fleet.groups[group.profile.group].public()

    def check_public(self, group: GroupEntry, encoder: bytes | None) -> None:
        return

    def score(self, model: object) -> None:
        return None


class EmbeddedFleet:
    """A simulated fleet that trains one method, as an experiment sees it."""

    def __init__(self, method: str, simulated: SimulatedFleet) -> None:
        self._method, self.simulated = method, simulated
        self.meters = list(simulated.meters.values())
        self._learners: dict[str, Learner] = {}

    @classmethod
    def of(
        cls,
        method: str,
        settings: Mapping[str, Any],
        fleet: Fleet,
        holders: Sequence[Holder],
        rules: Rules = FAULTLESS,
        link: Link | None = None,
    ) -> "EmbeddedFleet":
        """Make each holder a meter. Sums are exact unless the settings say otherwise.

        With exact sums on a faultless link, the result depends only on `fleet.seed`.
        """
        rules = replace(rules, start_meters=sum(bool(len(holder.examples)) for holder in holders))
        tables = {method: {"exact_sums": True, **settings}}
        chosen = FleetSettings(method, vocabulary=fleet.vocabulary, seed=fleet.seed, fleet=rules, tables=tables)
        simulated = SimulatedFleet(chosen, lambda store: GivenCatalogue(store, fleet), link or MemoryLink())
        for holder in holders:
            group = fleet.groups[holder.group]
            simulated.add(group.profile, MeterStore(), GivenExamples(holder.examples, group.public))
        return cls(method, simulated)

    def rounds(self) -> Iterator[int]:
        """Train until the method rests, yielding the number of each round but those that train nothing."""
        for entry in self.simulated.rounds():
            self._learners.clear()
            if not entry.detail.startswith((f"{CENSUS}/", f"{SCORES}/")):
                yield entry.number

    def learner(self, group: str) -> Learner:
        """Return the meter half, bound to the group's newest model."""
        if group not in self._learners:
            model = self.simulated.node.schedulers[self._method].model.working_model(group)
            files = {name: self.simulated.store.blobs.get(ref) for name, ref in model.header.files.items()}
            self._learners[group] = Learner(model, files.__getitem__)
        return self._learners[group]

    def personal(self, holder: int) -> Arrays:
        """Return what a meter keeps to itself."""
        meter = self.meters[holder]
        return meter.store.personal(self.learner(meter.profile.group).header)

    @property
    def meter_bytes(self) -> tuple[int, ...]:
        """Sent plus received, for each meter."""
        peers = self.simulated.node.sessions.peers
        return tuple(int(np.sum(peers[meter.id].traffic)) for meter in self.meters)
