"""`ridge`: a linear head on a frozen feature map.

With exact sums it is ridge regression, in `exact_ridge`. Noise would drown a Gram matrix, so with noise meters send
none. They take a few clipped `steps` from the *public head* instead, and the public features' directions stand in for
the matrix. The public head is the shipped model's, with whatever exact sums the fleet has had.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edge_sdk.core.arrays import Array, Arrays, nest, unnest
from edge_sdk.core.sums import Request
from edge_sdk.methods.accumulator import MASS
from edge_sdk.methods.averaging import weighted
from edge_sdk.methods.base import KNOWN, Contribution, Export, Fleet, Local, Sum, Total
from edge_sdk.methods.exact_ridge import HEAD, LEARNT, ExactRidge
from edge_sdk.methods.learner import Learner
from edge_sdk.methods.steps import STEP, STEPS, HeadSteps, basis_file, basis_of, bounded_rows, home_step


@dataclass(frozen=True)
class Ridge(ExactRidge):
    """With noise, adds each group's `HeadSteps` to the state."""

    homes_needed = 150

    @property
    def public_set(self) -> Literal["unused", "coordinator"]:  # type: ignore[override]
        """Where no model ships, the directions of the steps come from it."""
        return "coordinator" if self.private else "unused"

    # The meter half.

    def answer_sums(self, learner: Learner, requests: Mapping[str, Request], local: Local) -> Contribution:
        if not any(request.noise for request in requests.values()):
            return super().answer_sums(learner, requests, local)
        rows = bounded_rows(local.examples.x)
        step = home_step(rows @ basis_of(learner), self.logits(learner, rows), local.examples.y)
        return Contribution({name: weighted({STEP: step}, 1.0, request) for name, request in requests.items()})

    # The coordinator half.

    def prepare_state(self, state: Arrays, fleet: Fleet) -> Arrays:
        state = super().prepare_state(state, fleet)
        if self.private:
            for group in fleet.groups:
                steps = HeadSteps.prepared(state, group, self._basis(fleet, group), len(fleet.vocabulary))
                state |= steps.stored(group)
        return state

    def plan_sums(self, state: Arrays, fleet: Fleet, step: int) -> list[Sum]:
        if not self.private:
            return super().plan_sums(state, fleet, step)
        return [
            Sum(self.step_request(f"{STEP}/{group}", HeadSteps.of(state, group)), (group,)) for group in fleet.groups
        ]

    def apply_totals(self, state: Arrays, totals: Mapping[str, Total], fleet: Fleet) -> Arrays:
        for name, total in totals.items():
            group = name.partition("/")[2]
            if total.noise:
                steps, basis = HeadSteps.of(state, group), self._basis(fleet, group)
                state = state | steps.taken(total, basis, self.learning_rate, self.clip).stored(group)
                continue
            # An exact sum can reach a noisy fleet too, if that was stopped while opening one.
            state = super().apply_totals(state, {name: total}, fleet)
            if MASS in total.arrays:  # Any steps set out from a head that is now out of date.
                state = {key: array for key, array in state.items() if not key.startswith(f"{STEPS}/{group}/")}
                state = self.prepare_state(state, fleet)
        return state

    def export_model(self, state: Arrays, fleet: Fleet, group: str) -> Export:
        exact = super().export_model(state, fleet, group)
        if not self.private:
            return exact
        steps, arrays = HeadSteps.of(state, group), dict(exact.arrays)
        taught, has_public_head = bool(steps.count[0]), bool(arrays[KNOWN].any())
        if has_public_head and not steps.clear[0]:  # The steps would only make it worse.
            taught |= exact.taught
        else:
            known = arrays[KNOWN] | (steps.proven > 0) if has_public_head else np.full_like(arrays[KNOWN], taught)
            arrays |= {HEAD: (arrays[HEAD] + steps.change).astype(np.float32), KNOWN: known, LEARNT: known}
        arrays[STEPS] = np.array(taught)  # So that the first step makes a new model, even if the head stays.
        pretrained = self.prior(fleet, group) is not None or bool(state[f"{group}/{MASS}"].any())
        return Export(arrays, taught, basis_file(self._basis(fleet, group)), pretrained)

    def restorable(self, state: Arrays) -> Arrays:
        return nest(STEPS, unnest(STEPS, state)) if self.private else {}

    def _basis(self, fleet: Fleet, group: str) -> Array:
        return self.basis(fleet, group, self.prior(fleet, group))
