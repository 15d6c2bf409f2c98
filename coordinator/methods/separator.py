"""The method `separator`, the coordinator half: the mean of the homes' steps is added to the types' vectors."""

from collections.abc import Mapping

import numpy as np

from coordinator.methods.averaging import weighted_mean
from coordinator.methods.base import Fleet, Sum, Total
from coordinator.methods.gradient import GradientAggregator
from edge_sdk.core.arrays import Arrays
from edge_sdk.core.sums import Request
from edge_sdk.learning.averaging import weighted_layout
from edge_sdk.methods.fedtp.settings import FROZEN
from edge_sdk.methods.separator.learner import NETWORK, SHIFT, SeparatorSettings, network_digest
from edge_sdk.methods.separator.network import shipped_vectors
from edge_sdk.methods.separator.types import TYPES


class TypeVectors(GradientAggregator[SeparatorSettings]):
    """One shift for the whole fleet. It starts at zero, and again whenever another network ships."""

    settings_type = SeparatorSettings
    signatures = ("power",)
    encoders = (FROZEN,)
    needs_student = False
    homes_needed = 300

    def outputs(self, fleet: Fleet) -> int:
        return len(TYPES)

    def starts_trained(self, state: Arrays, fleet: Fleet, group: str) -> bool:
        return True

    def prepare(self, state: Arrays, fleet: Fleet) -> Arrays:
        if np.array_equal(state.get(NETWORK, ()), network_digest()):
            return state
        return state | {SHIFT: np.zeros_like(shipped_vectors()), NETWORK: network_digest()}

    def resumed(self, state: Arrays, fleet: Fleet, group: str, model: Arrays) -> Arrays | None:
        return state | model if np.array_equal(model[NETWORK], network_digest()) else None

    def sums(self, state: Arrays, fleet: Fleet, step: int) -> list[Sum]:
        if step >= self.settings.rounds:
            return []
        request = Request(SHIFT, weighted_layout({SHIFT: state[SHIFT]}, self.settings.max_change))
        return self.asked(Sum(request, tuple(fleet.groups)), state, fleet, np.zeros(len(TYPES), bool))

    def stepped(self, state: Arrays, totals: Mapping[str, Total], fleet: Fleet) -> Arrays:
        steps = (weighted_mean(total, self.settings.max_change)[0][SHIFT] for total in totals.values())
        return state | {SHIFT: (state[SHIFT] + sum(steps)).astype(np.float32)}

    def model(self, state: Arrays, fleet: Fleet, group: str) -> Arrays:
        return {name: state[name] for name in (SHIFT, NETWORK)}

    def taught(self, model: Arrays) -> bool:
        return bool(model[SHIFT].any())
