"""What the gradient methods share: which appliances a round teaches, and how its homes are weighed.

With noise every appliance takes part, and every home weighs the same. Exact sums need more care. A home's appliances
and its number of examples stay the same from round to round, so two sums of them, one home apart, would give them
away. Each home therefore declares them once, in a census, and never in a round of training.
"""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

import numpy as np

from coordinator.methods.base import Aggregator, Fleet, ImplausibleSum, Sum, Total
from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.sums import EXAMPLES, HOLDERS, HOMES, Field, Request
from edge_sdk.learning.averaging import TOTAL_WEIGHT, USUAL_EXAMPLES, nest, unnest
from edge_sdk.learning.head import grow
from edge_sdk.learning.settings import SumSettings

S = TypeVar("S", bound=SumSettings)

CENSUS_SUMS = "census"


class GradientAggregator(Aggregator[S]):
    """Adds `census/POOL/…` to the state. A pool is the groups that learn their appliances together."""

    alone: ClassVar[Mapping[str, Any]] = {"min_holders": 1}

    def pool(self, fleet: Fleet, group: str) -> str:
        """Name a group's pool. Here the whole fleet is one."""
        return "fleet"

    def outputs(self, fleet: Fleet) -> int:
        """Return how many appliances the model has room for."""
        return len(fleet.vocabulary)

    @abstractmethod
    def stepped(self, state: Arrays, totals: Mapping[str, Total], fleet: Fleet) -> Arrays:
        """Return the state after a round of training, or raise `ImplausibleSum`."""

    def lowered_floors(self, counts: Array, fleet: Fleet) -> dict[str, Any]:
        holders = np.count_nonzero(counts, axis=0)
        too_few = (holders[holders > 0] < self.settings.min_holders).any()
        return {"min_holders": 1} if too_few and not self.private else {}

    def waiting(self, state: Arrays, fleet: Fleet, group: str) -> str:
        holders, floor = self._census(state, fleet, group)[HOLDERS], self.settings.min_holders
        if holders.any() and not (self.private or (holders >= floor).any()):
            return f"no appliance is yet held by {floor} homes (the operator's min_holders)"
        return ""

    def short_of_holders(self, state: Arrays, fleet: Fleet, group: str) -> list[str]:
        holders, floor = self._census(state, fleet, group)[HOLDERS], 0 if self.private else self.settings.min_holders
        return [name for name, homes in zip(fleet.vocabulary, holders, strict=False) if 0 < homes < floor]

    def census(self, fleet: Fleet) -> list[Sum]:
        if self.private or not self.outputs(fleet):
            return []
        layout = {
            HOLDERS: Field((self.outputs(fleet),), 1.0),
            HOMES: Field((1,), 1.0),
            EXAMPLES: Field((1,), float(self.settings.max_examples)),
        }
        pools: dict[str, list[str]] = {}
        for group in fleet.groups:
            pools.setdefault(self.pool(fleet, group), []).append(group)
        return [
            Sum(Request(f"{CENSUS_SUMS}/{pool}", layout, kind=HOLDERS), (*groups,)) for pool, groups in pools.items()
        ]

    def update(self, state: Arrays, totals: Mapping[str, Total], fleet: Fleet) -> Arrays:
        if not any(name.startswith(f"{CENSUS_SUMS}/") for name in totals):
            return self.stepped(state, totals, fleet)
        for name, total in totals.items():
            if any(array.min() < 0 or (array != np.rint(array)).any() for array in total.arrays.values()):
                raise ImplausibleSum(f"these are not the appliances of {total.meters} homes")
            before = unnest(name, state)
            state = state | nest(name, {n: a + grow(before.get(n, a[:0]), a.shape) for n, a in total.arrays.items()})
        return state

    def asked(self, planned: Sum, state: Arrays, fleet: Fleet, known: Array) -> list[Sum]:
        """Return a sum of weighted changes as it is put to the meters; nothing while no appliance may be learnt.

        `known` marks the appliances that the model has already.
        """
        request = planned.request
        if self.private:
            layout = {name: field for name, field in request.layout.items() if name != TOTAL_WEIGHT}
            return [replace(planned, request=replace(request, layout=layout))]
        census = self._census(state, fleet, planned.groups[0])
        classes = np.flatnonzero(known | (census[HOLDERS] >= self.settings.min_holders)).tolist()
        parameters = {"classes": classes, USUAL_EXAMPLES: float(census[EXAMPLES][0] / max(census[HOMES][0], 1))}
        request = replace(request, parameters=request.parameters | parameters)
        return [replace(planned, request=request)] if classes else []

    def learnt(self, state: Arrays, fleet: Fleet, group: str) -> Array:
        """Mark the appliances that a group's sums of changes teach."""
        return np.asarray(self._census(state, fleet, group)[HOLDERS] >= self.settings.min_holders) | self.private

    def _census(self, state: Arrays, fleet: Fleet, group: str) -> Arrays:
        kept = unnest(f"{CENSUS_SUMS}/{self.pool(fleet, group)}", state)
        sizes = {HOLDERS: self.outputs(fleet), HOMES: 1, EXAMPLES: 1}
        return {name: grow(kept.get(name, np.zeros(0))[:size], (size,)) for name, size in sizes.items()}
