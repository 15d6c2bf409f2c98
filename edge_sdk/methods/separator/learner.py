"""The method `separator`, the meter half: a fleet's labels improve what each type's name alone finds.

The network sums up an appliance's marked stretches in a vector, which it adds to that of the appliance's type. A home
that has labelled its dishwasher therefore knows which way the vector for "dishwasher" would have to move to suit it.
The fleet shifts each type's vector a part of the way towards the mean of those. No gradient is needed, and no torch.

An example is one labelled appliance: `x` is that summary, and `y` its type.
"""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.model import Model
from edge_sdk.core.settings import require_range
from edge_sdk.core.sums import Request
from edge_sdk.learning.averaging import bounded_change, weighted
from edge_sdk.learning.scoring import Marks
from edge_sdk.learning.settings import SumSettings
from edge_sdk.methods.base import Contribution, Examples, Learner, Local
from edge_sdk.methods.separator.network import shipped_vectors
from edge_sdk.methods.separator.types import TYPES
from firmware_bridge.core.errors import DataError

METHOD = "separator"
SHIFT, NETWORK = "shift", "network"
"""In a model: what to add to each type's vector, and the `network_digest` of the network that it suits."""


@dataclass(frozen=True)
class SeparatorSettings(SumSettings):
    """The table `[separator]`."""

    rounds: int = 2
    clip: float = 16.0
    """About four times one appliance's step, so that the noise hides a single appliance far better than a home."""
    pull: float = 0.25
    """How far a type's vector moves towards the homes' own. Much more than this makes it too narrow."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("pull", self.pull, 0, 1)


def network_digest() -> Array:
    """Return bytes that stand for the network that ships. Any training changes them."""
    return np.frombuffer(hashlib.sha256(shipped_vectors().tobytes()).digest()[:8], np.uint8)


class SeparatorLearner(Learner[SeparatorSettings]):
    """Sends a step for each type that the household has labelled, and zeros for the others."""

    settings_type = SeparatorSettings

    def __init__(self, model: Model, read_file: Callable[[str], bytes]) -> None:
        super().__init__(model, read_file)
        if not np.array_equal(self.arrays[NETWORK], network_digest()):
            raise DataError("the fleet has another separator than this meter; run the same release on both")

    def contribute(self, requests: Mapping[str, Request], local: Local) -> Contribution:
        examples, shift = local.examples, self.arrays[SHIFT]
        wanted = shift.copy()
        for kind in np.unique(examples.y):
            wanted[kind] = self.settings.pull * examples.x[examples.y == kind].mean(axis=0)
        step = bounded_change({SHIFT: wanted}, {SHIFT: shift}, self.settings.max_change)
        return Contribution({name: weighted(step, 1.0, request) for name, request in requests.items()})

    def holdings(self, examples: Examples) -> Array:
        return np.bincount(examples.y, minlength=len(TYPES)) > 0

    def held_out(self, examples: Examples) -> Array:
        return np.zeros(len(examples), bool)

    def marks(self, examples: Examples) -> Marks:
        """Its examples are no ground for a score."""
        return Marks(0.0, np.full(len(examples), np.nan), 1.0)

    def predict(self, x: Array, personal: Arrays) -> Array:
        """It names nothing by itself: the meter's booking takes up its shift."""
        return np.zeros((len(x), self.classes))
