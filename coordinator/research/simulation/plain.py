"""A method's two halves with no protocol between them. The baselines `local` and `central` train this way."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from coordinator.research.simulation.embedded import Holder
from coordinator.rounds.aggregator import Aggregator
from coordinator.rounds.pacing import job_cost
from coordinator.summing import noise
from edge_sdk.core.arrays import Arrays
from edge_sdk.core.model import BlobRef, Model, ModelHeader
from edge_sdk.core.sums import EXAMPLES, HOLDERS, HOMES
from edge_sdk.methods import configured
from edge_sdk.methods.base import Fleet, Local, Sum, Total
from edge_sdk.methods.learner import Learner
from edge_sdk.protocol.noise import with_noise


class PlainFleet:
    """Holders whose contributions are added in the clear. All take part in every round.

    With noise, each clips its arrays and adds its share as a meter does, in a first job of a fleet of this size.
    Given more `homes` than there are holders, their mean gets only the noise that so many homes' mean would.
    """

    meter_bytes: tuple[int, ...] = ()

    def __init__(
        self, method: str, settings: Mapping[str, Any], fleet: Fleet, holders: Sequence[Holder], homes: int = 0
    ) -> None:
        self._method = configured(method, settings)
        self._aggregator = Aggregator(method, self._method)
        self._fleet = fleet
        homes = max(homes, len(holders))
        cost = job_cost(self._method, [math.inf] * homes, homes) if self._method.private else 0.0
        self.cost = cost * (homes / len(holders)) ** 2  # The noise in a mean goes with 1 / (homes × √cost).
        """Of the rounds, to each holder's privacy budget."""
        self._holders = holders
        self._unspent = [holder.examples for holder in holders]
        self._rng = np.random.default_rng(fleet.seed)
        self._state = self._aggregator.prepare({}, fleet)
        self._learners: dict[str, Learner] = {}
        self._personal: list[Arrays] = [{} for _ in holders]

    def rounds(self) -> Iterator[int]:
        """Train until the method rests, yielding the count of rounds after each."""
        step = 0
        census = {each.request.name: self._census(each) for each in self._aggregator.census(self._fleet)}
        if census:
            self._state = self._aggregator.update(self._state, census, self._fleet)
        while sums := self._aggregator.sums(self._state, self._fleet, step):
            self._state = self._aggregator.update(self._state, self._totals(sums), self._fleet)
            self._learners.clear()
            step += 1
            yield step

    def learner(self, group: str) -> Learner:
        """Return the meter half, bound to the group's newest model."""
        if group not in self._learners:
            export = self._aggregator.export(self._state, self._fleet, group)
            header = ModelHeader(
                self._aggregator.name,
                asdict(self._method),
                self._fleet.vocabulary,
                self._fleet.groups[group].features,
                group,
                files={name: BlobRef.of(data) for name, data in export.files.items()},
            )
            self._learners[group] = Learner(Model(header, export.arrays), export.files.__getitem__)
        return self._learners[group]

    def personal(self, holder: int) -> Arrays:
        """Return what a holder keeps to itself."""
        return self._personal[holder]

    def _census(self, planned: Sum) -> Total:
        own = [(self.learner(each.group), each.examples) for each in self._holders if each.group in planned.groups]
        holders = np.sum([learner.task.holdings(examples) for learner, examples in own], axis=0)
        return Total({HOLDERS: holders, HOMES: np.array([len(own)]), EXAMPLES: np.zeros(1)}, len(own))

    def _totals(self, sums: Sequence[Sum]) -> Mapping[str, Total]:
        if self.cost:
            sizes = [sum(holder.group in each.groups for holder in self._holders) for each in sums]
            sums = [noise.with_noise(s, self._method, self.cost, n, 2) for s, n in zip(sums, sizes, strict=True)]
        requests = {each.request.name: each.request for each in sums}
        totals: dict[str, Total] = {}
        for number in range(len(self._holders)):
            for name, arrays in self._contribute(number, sums).items():
                sent = with_noise(arrays, requests[name]) if self.cost else arrays
                so_far = totals.get(name, Total({}, 0))
                added = {key: so_far.arrays.get(key, 0) + np.asarray(sent[key], float) for key in sent}
                totals[name] = Total(added, so_far.meters + 1, requests[name].noise)
        return {name: noise.weighed(total, self._method, self.cost) for name, total in totals.items()}

    def _contribute(self, number: int, sums: Sequence[Sum]) -> dict[str, Arrays]:
        group, examples = self._holders[number].group, self._unspent[number]
        if not len(examples):
            return {}
        requests = {each.request.name: each.request for each in sums if group in each.groups}
        local = Local(examples, self._personal[number], self._fleet.groups[group].public, self._rng)
        contribution = self.learner(group).contribute(requests, local)
        self._personal[number] = contribution.personal or self._personal[number]
        if contribution.spent:
            self._unspent[number] = examples.take(~np.isin(examples.ids, contribution.spent))
        return contribution.sums
