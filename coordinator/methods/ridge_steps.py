"""`ridge` with noise, the coordinator half: a few clipped steps from the public head.

Noise would drown a Gram matrix, so meters send none, and the public features' directions stand in for it. The public
head is the shipped model's, with whatever exact sums the fleet has had.
"""

import math
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from coordinator.methods.base import CLEAR, Fleet, Sum, Total
from coordinator.methods.ridge import STEPS, Ridge
from coordinator.methods.steps import Directions, stands_out
from edge_sdk.core.arrays import Array, Arrays, pack_arrays
from edge_sdk.core.sums import Field, Request
from edge_sdk.learning.averaging import nest, unnest
from edge_sdk.learning.head import grow
from edge_sdk.learning.steps import DIRECTIONS, STEP
from edge_sdk.methods.base import KNOWN
from edge_sdk.methods.ridge import LEARNT, RidgeSettings


class RidgeSteps(Ridge):
    """Adds `steps/GROUP/…` to the state.

    `change` is what the steps have added to the head. It is left out of the model until a round is `clear`, with more
    signal than noise. `evidence` is the sum of the `count` totals so far, each in units of its own noise, and `learnt`
    marks the appliances for which that has been more than noise. Only those are added to what the model knows.
    """

    deterministic = False
    tallied: ClassVar[tuple[str, ...]] = ()
    needs_public = True
    homes_needed = 150

    def __init__(self, settings: RidgeSettings) -> None:
        super().__init__(settings)
        self._directions = Directions(settings.directions)

    def starts_trained(self, state: Arrays, fleet: Fleet, group: str) -> bool:
        return self.prior(fleet, group) is not None or bool(state[f"{group}/mass"].any())

    def restorable(self, state: Arrays) -> Arrays:
        return nest(STEPS, unnest(STEPS, state))

    def waiting(self, state: Arrays, fleet: Fleet, group: str) -> str:
        return ""

    def taught(self, model: Arrays) -> bool:
        return bool(model[STEPS])

    def prepare(self, state: Arrays, fleet: Fleet) -> Arrays:
        state, classes = super().prepare(state, fleet), len(fleet.vocabulary)
        for name, group in fleet.groups.items():
            shapes = {
                "change": (math.prod(group.shape), classes),
                "evidence": (self.directions(fleet, name).shape[1], classes),
                "count": (1,),
                "clear": (1,),
                LEARNT: (classes,),
            }
            kept = unnest(f"{STEPS}/{name}", state)
            if kept and len(kept["evidence"]) != shapes["evidence"][0]:  # It was gathered in other directions.
                del kept["evidence"], kept["count"]
            state |= nest(f"{STEPS}/{name}", {key: grow(kept.get(key, np.zeros(s)), s) for key, s in shapes.items()})
        return state

    def sums(self, state: Arrays, fleet: Fleet, step: int) -> list[Sum]:
        planned = []
        for group in fleet.groups if step < self.settings.rounds and fleet.vocabulary else ():
            field = Field(state[f"{STEPS}/{group}/evidence"].shape, self.settings.clip)
            planned.append(Sum(Request(f"{STEP}/{group}", {STEP: field}), (group,)))
        return planned

    def update(self, state: Arrays, totals: Mapping[str, Total], fleet: Fleet) -> Arrays:
        # An exact sum can still arrive, if the fleet was stopped while opening one.
        exact = {name: total for name, total in totals.items() if not total.noise}
        state = self.prepare(super().update(state, exact, fleet), fleet)
        for name in totals.keys() - exact:
            group = name.partition("/")[2]
            stepped = self._stepped(unnest(f"{STEPS}/{group}", state), totals[name], self.directions(fleet, group))
            state |= nest(f"{STEPS}/{group}", stepped)
        return state

    def model(self, state: Arrays, fleet: Fleet, group: str) -> Arrays:
        public, own = super().model(state, fleet, group), unnest(f"{STEPS}/{group}", state)
        stepped, clear = bool(own["count"][0]), bool(own["clear"][0])
        if not public[KNOWN].any():  # With no public head, there is nothing for a noisy one to be worse than.
            known = learnt = np.full_like(public[KNOWN], stepped)
        elif clear:
            known = learnt = public[KNOWN] | (own[LEARNT] > 0)
        else:
            return public | {STEPS: np.array(stepped or public[LEARNT].any())}
        head = (public["head"] + own["change"]).astype(np.float32)
        return public | {"head": head, KNOWN: known, LEARNT: learnt, STEPS: np.array(stepped)}

    def files(self, state: Arrays, fleet: Fleet, group: str) -> dict[str, bytes]:
        return {DIRECTIONS: pack_arrays({DIRECTIONS: self.directions(fleet, group)})}

    def directions(self, fleet: Fleet, group: str) -> Array:
        """Return a group's features × directions."""
        return self._directions.of(fleet, group, self.prior(fleet, group))

    def _stepped(self, own: Arrays, total: Total, directions: Array) -> Arrays:
        step = grow(total.arrays[STEP], own["evidence"].shape)
        rate = self.settings.learning_rate * total.signal / total.meters
        evidence, count = own["evidence"] + step / total.deviation, own["count"] + 1
        clear = np.maximum(own["clear"], total.signal >= CLEAR)
        return {
            "change": own["change"] + rate * directions.astype(float) @ step,
            "evidence": evidence,
            "count": count,
            "clear": clear,
            LEARNT: np.maximum(own[LEARNT], clear * stands_out(evidence, count)),
        }
