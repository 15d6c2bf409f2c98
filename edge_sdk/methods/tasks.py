"""What a method's examples are: which meters have them, which appliances they teach, and how a model is scored.

The fleet needs this apart from the method, to keep rare appliances out of exact sums and to let homes judge a model.
`Task` names switching events. Meters of watts have their own, in `fedtp/task.py` and `separator/method.py`.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.core.profile import SIGNATURES
from edge_sdk.core.scores import predictions
from edge_sdk.learning.settings import SumSettings
from edge_sdk.methods.base import KNOWN, Evaluation, Examples

LEAST_PROBABILITY = 1e-3
"""Smaller ones count as this, so that one mislabelled example cannot decide a comparison."""

_HELD_OUT_EVERY, _FIRST_HELD_OUT = 5, 3


def every_fifth(labels: Array) -> Array:
    """Mark the fourth example of each class, and every fifth after it. Later examples change no earlier mark."""
    marked = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        marked[np.flatnonzero(labels == label)[_FIRST_HELD_OUT::_HELD_OUT_EVERY]] = True
    return marked


def log_loss(probabilities: Array) -> Array:
    """Return the cross-entropy of each probability that was given to the truth."""
    return np.asarray(-np.log(np.maximum(probabilities, LEAST_PROBABILITY)))


if TYPE_CHECKING:
    from edge_sdk.methods.learner import Learner


class Task:
    """Classification: `x` is an event's features, and `y` its appliance's place in the fleet's vocabulary."""

    signatures: ClassVar[tuple[str, ...]] = ("blocks", "harmonics", "vi", "mtf", "current")
    """The built-in signatures that it learns from."""
    encoders: ClassVar[tuple[str, ...]] = ()
    """Its own encoders, which need no feature map. Empty if it takes those of the fleet."""

    def __init__(self, method: SumSettings, vocabulary: Sequence[str]) -> None:
        self.names = tuple(vocabulary)
        """The appliance of each class."""

    @classmethod
    def suits(cls, signature: str) -> bool:
        """Whether it learns from a signature. One that takes the fleet's feature maps takes a plug-in's too."""
        return signature in cls.signatures or not (signature in SIGNATURES or cls.encoders)

    def holdings(self, examples: Examples) -> Array:
        """Mark the classes that these examples teach."""
        return np.bincount(examples.y, minlength=len(self.names)) > 0

    def size(self, examples: Examples) -> int:
        """Return how many examples a home declares, and so weighs by."""
        return len(examples)

    def only(self, examples: Examples, classes: Sequence[int]) -> Examples:
        """Return the examples with nothing in them that teaches any class but these."""
        return examples.take(np.isin(examples.y, classes))

    def held_out(self, examples: Examples) -> Array:
        """Mark the examples that a meter keeps out of training, to score models on."""
        return every_fifth(examples.y)

    def evaluate(self, learner: "Learner", examples: Examples) -> Evaluation:
        """Score a model as a new house would get it. The examples may be of a later, longer vocabulary."""
        newer = max(examples.y.max() + 1 - learner.classes, 0)
        said = np.pad(learner.predict(examples.x, {}), ((0, 0), (0, newer)))
        known = np.pad(learner.arrays[KNOWN], (0, newer))[examples.y] & said.any(axis=1)
        losses = np.where(known, log_loss(said[np.arange(len(said)), examples.y]), np.nan)
        accuracy = float(np.mean(predictions(said) == examples.y))
        return Evaluation(accuracy, losses, math.log(max(learner.classes, 2)))
