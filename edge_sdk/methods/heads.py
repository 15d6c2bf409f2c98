"""The default method, the meter half: a meter trains only a linear head, on frozen features.

In each round it sends two things. Its *step* moves the head of its own group. Its *soft labels* say what it takes each
observation of the public set to be, and so reach the groups whose features are not its own.

Arrays of scores have a column 0 for appliances outside the vocabulary, which lets a head say that it knows no name.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from edge_sdk.core.arrays import Array, Arrays, unpack_arrays
from edge_sdk.core.settings import require_range
from edge_sdk.core.sums import Request
from edge_sdk.learning.averaging import weighted
from edge_sdk.learning.head import known_probabilities
from edge_sdk.learning.losses import softmax
from edge_sdk.learning.settings import StepSettings, SumSettings
from edge_sdk.learning.steps import DIRECTIONS, STEP, bounded_rows, correction, home_step
from edge_sdk.methods.base import KNOWN, Contribution, Learner, Local
from edge_sdk.methods.fedkd import SOFT_LABELS, familiarity
from edge_sdk.protocol.noise import clipped

HEAD, OTHER = "head", "other"
"""In a model: features × vocabulary, and the features × 1 of column 0."""
SHOWN, THRESHOLD, SUPPLY = "shown", "threshold", "supply"
"""In a model: the names that a meter may show; the least sureness for that; and `Learner.supply`."""

_OWN_PENALTY = 1.0  # Of the head that a home fits to its own examples. Each of those is several units long.
_REACH = 0.3  # Of `familiarity`.


@dataclass(frozen=True)
class HeadsSettings(StepSettings, SumSettings):
    """The `[heads]` table."""

    distillation: float = 1.0
    """How far each head is moved towards the fleet's ensemble, from 0 to 1."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("distillation", self.distillation, 0, 1)


class HeadsLearner(Learner[HeadsSettings]):
    """Keeps nothing between rounds, so each answer reflects the labels as they are now."""

    settings_type = HeadsSettings

    @property
    def supply(self) -> int:
        return int(self.arrays[SUPPLY])

    def contribute(self, requests: Mapping[str, Request], local: Local) -> Contribution:
        if not (requests and len(local.examples)):
            return Contribution({})
        directions = unpack_arrays(self.read_file(DIRECTIONS))[DIRECTIONS]
        rows, columns, sums = bounded_rows(local.examples.x), local.examples.y + 1, {}
        along, logits = rows @ directions, self._logits(rows)
        for name, request in requests.items():
            if name == SOFT_LABELS:
                public = bounded_rows(local.public())
                own = correction(along, np.eye(logits.shape[1])[columns] - softmax(logits), _OWN_PENALTY)
                said = softmax(self._logits(public) + self.settings.sharpness * public @ directions @ own)
                part, clip = {SOFT_LABELS: said[:, 1:] * familiarity(public, rows, _REACH)[:, None]}, 1.0
            else:
                # An exact sum leaves out appliances that few homes hold. With no example to speak for them, their
                # scores would only be pushed down, so they are left out of the contest too.
                every = np.arange(-1, self.classes)
                admitted = np.isin(every, request.parameters.get("classes", every))
                step = home_step(along, np.where(admitted, logits, -np.inf), columns)
                part, clip = {STEP: step}, self.settings.clip
            # It is clipped in an exact sum too, so that no home counts for more than another.
            sums[name] = weighted(clipped(part, {}, clip), 1.0, request)
        return Contribution(sums)

    def predict(self, x: Array, personal: Arrays) -> Array:
        return known_probabilities(self._logits(bounded_rows(x))[:, 1:], self.arrays[KNOWN])

    def opinion(self, x: Array, personal: Arrays) -> Array:
        scores = self._logits(bounded_rows(x)) / (self.settings.sharpness * self.arrays[THRESHOLD])
        hidden = np.r_[True, ~self.arrays[SHOWN]]
        return np.column_stack([scores[:, hidden].max(axis=1), np.where(hidden, 0, scores)[:, 1:]])

    def _logits(self, rows: Array) -> Array:
        logits: Array = self.settings.sharpness * np.hstack([rows @ self.arrays[OTHER], rows @ self.arrays[HEAD]])
        return logits
