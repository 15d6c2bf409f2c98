"""PLAID's houses as a fleet in memory, on a link that keeps every sum and can cut meters off."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from benchmarks.data import real
from coordinator.config.settings import Rules
from coordinator.research.simulation.embedded import EmbeddedFleet, Holder
from coordinator.research.simulation.fleet import SimulatedFleet
from coordinator.research.simulation.links import MemoryLink
from coordinator.rounds.round import Round
from edge_sdk import Profile, open_dataset
from edge_sdk.core.arrays import Array
from edge_sdk.core.observation import Labelled
from edge_sdk.features.encoders.quantities import QuantityMap, quantity_spec
from edge_sdk.methods import configured
from edge_sdk.methods.base import Examples, Fleet, Group
from edge_sdk.sensing.replay import observe

BRISK = Rules(gather_s=0, rest_s=0, grace_s=1, train_s=5, stage_s=5, upload_s=5, unmask_s=5, heartbeat_s=3600)
"""The default floors and scoring, with short waits."""


class WatchedLink(MemoryLink):
    """Remembers every round, as a curious coordinator would. Meters in `offline` hear nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.rounds: dict[bytes, Round] = {}
        self.offline: set[bytes] = set()

    def step(self, fleet: SimulatedFleet) -> None:
        """Carry the frames of the meters that are online."""
        self._down = [(meter, frame) for meter, frame in self._down if meter not in self.offline]
        super().step(fleet)
        self.rounds |= {each.key.id: each for schedule in fleet.node.schedulers.values() for each in schedule.rounds}

    def run(self, fleet: SimulatedFleet, seconds: float) -> None:
        """Step for this long on the link's clock."""
        until_s = self.now + seconds
        while self.now < until_s:
            self.step(fleet)


@dataclass(frozen=True)
class Homes:
    """The table's rows under one encoder."""

    encoder: str
    vocabulary: tuple[str, ...]
    examples: Examples
    houses: Array

    @classmethod
    def for_method(cls, method: str) -> "Homes":
        """Return the table under a method's default encoder."""
        return _homes(configured(method, {}).default_encoder("harmonics"))

    def draw(self, count: int, seed: int, least: int = 15) -> list[str]:
        """Return some houses that have at least `least` rows."""
        names, rows = np.unique(self.houses, return_counts=True)
        return list(np.random.default_rng(seed).permutation(names[rows >= least])[:count].tolist())

    def of(self, houses: Sequence[str]) -> Examples:
        """Return these houses' rows."""
        return self.examples.take(np.isin(self.houses, houses))

    def others(self, houses: Sequence[str]) -> Examples:
        """Return the rows of all other houses."""
        return self.examples.take(~np.isin(self.houses, houses))

    def fleet(
        self, method: str, settings: Mapping[str, Any], homes: Sequence[Examples], link: WatchedLink, **group: Any
    ) -> EmbeddedFleet:
        """Return a fleet of these homes. A fifth of the table, without its labels, is the public set."""
        profile, public = Profile("harmonics", self.encoder), self.examples.x[::5]
        member = replace(Group(profile, quantity_spec(self.encoder, []), public.shape[1:], public.view), **group)
        fleet = Fleet(self.vocabulary, {profile.group: member}, public_size=len(public))
        return EmbeddedFleet.of(method, settings, fleet, [Holder(profile.group, home) for home in homes], BRISK, link)


@functools.cache
def _table() -> list[Labelled]:
    return observe(open_dataset(real("plaid-features.csv")))


@functools.cache
def _homes(encoder: str) -> Homes:
    vocabulary, y = np.unique([each.appliance for each in _table()], return_inverse=True)
    x = QuantityMap(quantity_spec(encoder, []))([each.observation for each in _table()])
    houses = np.array([each.house for each in _table()])
    return Homes(encoder, tuple(vocabulary.tolist()), Examples(x, y, np.arange(len(y))), houses)
