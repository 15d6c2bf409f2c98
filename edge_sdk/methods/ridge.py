"""A linear head on a frozen feature map, the meter half.

With noise, a meter sends a step: the gradient of its examples' cross-entropy at the fleet's head, in a few public
directions. In exact sums it sends the statistics of ridge regression (Fed3R, arXiv 2406.01116), each example once.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from edge_sdk.core.arrays import Array, Arrays, unpack_arrays
from edge_sdk.core.settings import require_range
from edge_sdk.core.sums import HOLDERS, Request
from edge_sdk.learning.head import known_probabilities
from edge_sdk.learning.settings import StepSettings
from edge_sdk.learning.steps import DIRECTIONS, STEP, bounded_rows, even_weights, home_step
from edge_sdk.methods.base import KNOWN, Contribution, Examples, Learner, Local

COUNTS, CAPPED = "counts", "capped"
COUNT_CAP = 8
"""In `CAPPED` a home counts no more examples of an appliance, which bounds what its dropping out can take away."""
STRANGENESS = "strangeness"
LEARNT = "learnt"
"""In a model: the appliances that the fleet's own homes have taught. It may know others from the shipped model."""
_STRIP = 32


@dataclass(frozen=True)
class RidgeSettings(StepSettings):
    """The `[ridge]` table. The steps' settings are for noisy sums, and the floors for exact ones."""

    penalty: float = 0.02
    """λ."""
    balance: float = 0.25
    """Each appliance's scores are divided by its share of the fleet's weight, to this power."""
    min_examples: int | None = None
    """New examples that a round needs. Unset, one more than there are features: fewer can be picked out."""
    min_class_examples: int | None = None
    """An appliance with fewer new examples in the fleet waits. Unset it is 5, or 1 with `min_examples` set."""
    min_holders: int | None = None
    """Homes that hold an appliance, in any sum that has it. Unset it is 3, or 1 with `min_examples` set."""
    shipped_weight: float = 4.0
    """What a house behind the shipped model weighs, beside a home of the fleet. 0 starts from nothing."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("penalty", self.penalty, 1e-6)
        require_range("balance", self.balance, 0, 1)
        require_range("min_examples", self.min_examples or 0, 0)
        require_range("min_class_examples", self.class_floor, 1)
        require_range("min_holders", self.holder_floor, 1)
        require_range("shipped_weight", self.shipped_weight, 0, 100)

    @property
    def holder_floor(self) -> int:
        """The fewest homes behind an appliance's part of a sum."""
        usual = 3 if self.min_examples is None else 1
        return usual if self.min_holders is None else self.min_holders

    @property
    def class_floor(self) -> int:
        """The fewest new examples of an appliance that join a sum."""
        usual = 5 if self.min_examples is None else 1
        return usual if self.min_class_examples is None else self.min_class_examples


def statistics(x: Array, y: Array, weights: Array, classes: int) -> Arrays:
    """Return Σ w·φφᵀ as its upper triangle, Σ w·φyᵀ, and Σ w·y."""
    rows = bounded_rows(x)
    weighted, targets = rows * weights[:, None], np.eye(classes)[y]
    return {
        "gram": _triangle(weighted, rows),
        "cross": weighted.T @ targets,
        "mass": weights @ targets,
    }


def _triangle(left: Array, right: Array) -> Array:
    """Return the `upper` part of leftᵀ·right, some rows at a time, so that a meter never holds the square."""
    features, filled = left.shape[1], 0
    triangle = np.empty(features * (features + 1) // 2)
    for start in range(0, features, _STRIP):
        strip = left[:, start : start + _STRIP].T @ right[:, start:]
        values = strip[~np.tri(len(strip), features - start, k=-1, dtype=bool)]
        triangle[filled : filled + len(values)], filled = values, filled + len(values)
    return triangle


def upper(features: int) -> Array:
    """Return the mask of the triangle that travels."""
    return ~np.tri(features, k=-1, dtype=bool)


class RidgeLearner(Learner[RidgeSettings]):
    """Answers a noisy sum of steps, or an exact sum of counts and then one of statistics."""

    settings_type = RidgeSettings
    spends_examples = True

    def contribute(self, requests: Mapping[str, Request], local: Local) -> Contribution:
        for name, request in requests.items():
            if request.noise:
                return Contribution({name: {STEP: self._step(local.examples)}})
            if COUNTS in request.layout:
                counts = np.bincount(local.examples.y, minlength=self.classes)
                tally = {COUNTS: counts, CAPPED: np.minimum(counts, COUNT_CAP), HOLDERS: np.minimum(counts, 1)}
                return Contribution({name: {key: tally[key] for key in request.layout}})
            return self._exact(request, local)
        return Contribution({})

    def predict(self, x: Array, personal: Arrays) -> Array:
        return known_probabilities(self._logits(bounded_rows(x)), self.arrays[KNOWN])

    def borrowed(self) -> Array:
        return np.asarray(self.arrays[KNOWN] & ~self.arrays.get(LEARNT, self.arrays[KNOWN]))

    def strangeness(self, x: Array) -> Array:
        if STRANGENESS not in self.arrays:
            return super().strangeness(x)
        return np.asarray(np.square(x @ self.arrays[STRANGENESS].astype(np.float32)).sum(axis=1))

    def _logits(self, rows: Array) -> Array:
        logits: Array = self.settings.sharpness * (rows @ self.arrays["head"])
        return logits

    def _step(self, examples: Examples) -> Array:
        rows, directions = bounded_rows(examples.x), unpack_arrays(self.read_file(DIRECTIONS))[DIRECTIONS]
        return home_step(rows @ directions, self._logits(rows), examples.y)

    def _exact(self, request: Request, local: Local) -> Contribution:
        # With nothing to add it sends zeros: the floors count holders, and declining would say something of this home.
        examples = local.examples
        held = np.concatenate([examples.y, local.spent.y]) if local.spent else examples.y
        arrays = statistics(examples.x, examples.y, even_weights(examples.y, held), self.classes)
        asked = {key: arrays[key] for key in request.layout}
        return Contribution({request.name: asked}, spent=tuple(examples.ids.tolist()))
