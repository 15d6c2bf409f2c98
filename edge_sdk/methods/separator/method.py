"""The method `separator`: a fleet's labels improve what each type's name alone finds in a house's total power.

The network sums up an appliance's labelled intervals in a vector, which it adds to that of the appliance's type. A home
that has labelled its dishwasher therefore knows which way the vector for "dishwasher" would have to move to suit it.
The fleet shifts each type's vector a part of the way towards the mean of those. No gradient is needed, and no torch.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.settings import Range
from edge_sdk.core.sums import Request
from edge_sdk.learning.settings import SumSettings
from edge_sdk.methods.averaging import bounded_change, mean_request, weighted, weighted_mean
from edge_sdk.methods.base import Contribution, Evaluation, Examples, Export, Fleet, Local, Sum, Total
from edge_sdk.methods.learner import Learner
from edge_sdk.methods.method import Method
from edge_sdk.methods.separator.network import shipped_vectors
from edge_sdk.methods.separator.types import TYPES
from edge_sdk.methods.tasks import Task
from firmware_bridge.core.errors import DataError

METHOD = "separator"
SHIFT, NETWORK = "shift", "network"
"""In a model: what to add to each type's vector, and the `network_digest` of the network that it suits."""


def network_digest() -> Array:
    """Return bytes that stand for the network that ships. Any training changes them."""
    return np.frombuffer(hashlib.sha256(shipped_vectors().tobytes()).digest()[:8], np.uint8)


class _LabelledAppliances(Task):
    """An example is one appliance: `x` is the network's summary of its labels, and `y` its type. None gives a score."""

    signatures = ("power",)
    encoders = ("frozen",)

    def __init__(self, method: SumSettings, vocabulary: Sequence[str]) -> None:
        super().__init__(method, TYPES)

    def held_out(self, examples: Examples) -> Array:
        return np.zeros(len(examples), bool)

    def evaluate(self, learner: Learner, examples: Examples) -> Evaluation:
        return Evaluation(0.0, np.full(len(examples), np.nan), 1.0)


@dataclass(frozen=True)
class TypeVectors(Method):
    """The `[separator]` table. The whole fleet has one shift. It starts at zero, and again when a new network ships."""

    rounds: int = 2
    clip: float = 16.0
    """About four times one appliance's step, so that the noise hides a single appliance far better than a home."""
    pull: Annotated[float, Range(0, 1)] = 0.25
    """How far a type's vector moves towards the homes' own. Much more than this makes it too narrow."""

    task_type = _LabelledAppliances
    model_scope = "fleet"
    wants_student = False
    homes_needed = 300

    # The meter half.

    def answer_sums(self, learner: Learner, requests: Mapping[str, Request], local: Local) -> Contribution:
        """Send a step for each type that the household has labelled, and zeros for the others."""
        examples, shift = local.examples, self.checked_shift(learner)
        wanted = shift.copy()
        for kind in np.unique(examples.y):
            wanted[kind] = self.pull * examples.x[examples.y == kind].mean(axis=0)
        step = bounded_change({SHIFT: wanted}, {SHIFT: shift}, self.max_change)
        return Contribution({name: weighted(step, 1.0, request) for name, request in requests.items()})

    def class_probabilities(self, learner: Learner, x: Array, personal: Arrays) -> Array:
        """It names nothing by itself: the meter's separator takes up its shift."""
        return np.zeros((len(x), learner.classes))

    def checked_shift(self, learner: Learner) -> Array:
        """Return a model's shift, types × width, or raise `DataError` if it does not suit this meter's network."""
        shift = learner.arrays[SHIFT]
        if not np.array_equal(learner.arrays[NETWORK], network_digest()):
            raise DataError("the fleet has another separator than this meter; run the same release on both")
        if shift.shape != shipped_vectors().shape or not np.isfinite(shift).all():
            raise DataError("its vectors are not finite, or of the wrong shape")
        return shift

    # The coordinator half.

    def prepare_state(self, state: Arrays, fleet: Fleet) -> Arrays:
        if np.array_equal(state.get(NETWORK, ()), network_digest()):
            return state
        return state | {SHIFT: np.zeros_like(shipped_vectors()), NETWORK: network_digest()}

    def plan_sums(self, state: Arrays, fleet: Fleet, step: int) -> list[Sum]:
        return [Sum(mean_request(SHIFT, {SHIFT: state[SHIFT]}, self.max_change), tuple(fleet.groups))]

    def apply_totals(self, state: Arrays, totals: Mapping[str, Total], fleet: Fleet) -> Arrays:
        mean, _ = weighted_mean(totals[SHIFT], self.max_change)
        return state | {SHIFT: (state[SHIFT] + mean[SHIFT]).astype(np.float32)}

    def export_model(self, state: Arrays, fleet: Fleet, group: str) -> Export:
        arrays = {SHIFT: state[SHIFT], NETWORK: state[NETWORK]}
        return Export(arrays, taught=bool(state[SHIFT].any()), pretrained=True)

    def resume_from(self, state: Arrays, fleet: Fleet, group: str, model: Arrays) -> Arrays | None:
        return state | model if np.array_equal(model[NETWORK], network_digest()) else None
