"""The meter half of a method: local examples and the current model in, named arrays out."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Generic, TypeVar

import numpy as np

from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.model import Model, ModelHeader
from edge_sdk.core.scores import predictions
from edge_sdk.core.settings import from_mapping
from edge_sdk.core.sums import Request
from edge_sdk.learning.scoring import Marks, every_fifth, log_loss

S = TypeVar("S")

_SURE = 0.45  # A probability counts from this far along the way from chance to certainty.
_AT_MOST = 0.6  # A softmax is often certain of a kind that it has never seen.

KNOWN = "known"
"""In a model, the classes that have been taught."""


@dataclass(frozen=True)
class Examples:
    """Features and targets, one row an example."""

    x: Array
    y: Array
    """Indices into the vocabulary. For power series, watts for each appliance, NaN where unknown."""
    ids: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    """The store's number for each row, for methods that spend examples."""

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: Array) -> "Examples":
        """Return the rows picked by a mask or by indices."""
        return Examples(self.x[rows], self.y[rows], self.ids[rows] if len(self.ids) else self.ids)


@dataclass(frozen=True)
class Local:
    """What a meter brings to a round."""

    examples: Examples
    """In an exact sum of a method that spends examples, only those not yet spent."""
    personal: Arrays
    """What the method kept last time; empty at first. It survives restarts and never leaves the meter."""
    public: Callable[[], Array]
    """The public set under this meter's feature map."""
    seed: "int | np.random.Generator"
    """Of `rng`."""
    spent: Examples | None = None
    """For a method that spends examples, those that it has sent in this epoch."""
    declared: int = 0
    """How many examples this home has declared to the fleet, which is what it weighs by."""

    @cached_property
    def rng(self) -> "np.random.Generator":
        """For training alone: masks and privacy noise never come from it. Unless it is used, numpy.random stays out."""
        return np.random.default_rng(self.seed)


@dataclass(frozen=True)
class Contribution:
    """A meter's part in a round."""

    sums: dict[str, Arrays]
    """By request name, each filling that request's layout. A request left out is declined."""
    personal: Arrays = field(default_factory=dict)
    spent: tuple[int, ...] = ()
    """Examples that may not be sent again in this epoch once their sum is being unmasked."""


class Learner(ABC, Generic[S]):
    """A method's meter half, bound to one model."""

    settings_type: type[S]
    spends_examples: ClassVar[bool] = False
    """Whether its exact sums take each example only once."""

    def __init__(self, model: Model, read_file: Callable[[str], bytes]) -> None:
        self.header = model.header
        self.arrays = model.arrays
        self.classes = len(model.header.vocabulary)
        self.settings = from_mapping(self.settings_type, model.header.settings, strict=False)
        self.read_file = read_file

    @classmethod
    def check(cls, header: ModelHeader) -> None:
        """Raise a `Refusal` if this meter's code cannot train the fleet's model."""

    def respond(self, requests: Mapping[str, Request], local: Local) -> Contribution:
        """Contribute to a round, with only the appliances that its requests admit."""
        if admitted := [r.parameters["classes"] for r in requests.values() if "classes" in r.parameters]:
            local = replace(local, examples=self.only(local.examples, admitted[0]))
        return self.contribute(requests, local)

    def holdings(self, examples: Examples) -> Array:
        """Mark the appliances that these examples teach."""
        return np.bincount(examples.y, minlength=self.classes) > 0

    def size(self, examples: Examples) -> int:
        """Return how many examples a home declares, and so weighs by."""
        return len(examples)

    def only(self, examples: Examples, classes: Sequence[int]) -> Examples:
        """Return the examples with nothing in them that teaches any appliance but these."""
        return examples.take(np.isin(examples.y, classes))

    def held_out(self, examples: Examples) -> Array:
        """Mark the examples that a meter keeps out of training, to score models on."""
        return every_fifth(examples.y)

    def marks(self, examples: Examples) -> Marks:
        """Score the model as a new house would get it. The examples may be of a later, longer vocabulary."""
        said = self.predict(examples.x, {})
        said = np.pad(said, ((0, 0), (0, max(examples.y.max() + 1 - self.classes, 0))))
        known = np.pad(self.arrays[KNOWN], (0, said.shape[1] - self.classes))[examples.y] & said.any(axis=1)
        losses = np.where(known, log_loss(said[np.arange(len(said)), examples.y]), np.nan)
        return Marks(float(np.mean(predictions(said) == examples.y)), losses, math.log(max(self.classes, 2)))

    @abstractmethod
    def contribute(self, requests: Mapping[str, Request], local: Local) -> Contribution:
        """Train once, and answer each request. With no requests, train only the personal state."""

    @abstractmethod
    def predict(self, x: Array, personal: Arrays) -> Array:
        """Return rows × classes probabilities. `personal` is empty for a house that took no part.

        A class that nothing has taught yet gets zero, so an untrained model returns only zeros.
        `personal` may date from a shorter vocabulary.
        """

    def standalone(self, personal: Arrays) -> Arrays:
        """Return the arrays to save: the group's, unless the method leaves each meter with only its own."""
        return self.arrays

    @property
    def supply(self) -> int:
        """The mains voltage whose shipped head this model began as, and so stands in for. Otherwise 0."""
        return 0

    def opinion(self, x: Array, personal: Arrays) -> Array:
        """Return rows × (1 + classes) of scores for a meter to name by. Column 0 is for any other appliance.

        A name is shown if its score, plus its lead over the next, reaches 1. By default that takes a probability well
        above chance, of a class that the fleet's homes have taught, for a row that is not strange.
        """
        said = self.predict(x, personal)
        top, classes = said.max(axis=1), np.count_nonzero(said, axis=1)
        above_chance = (top * classes - 1) / np.maximum(classes - 1, 1) * (classes > 1)
        sure = np.minimum(
            np.interp(above_chance, (0, _SURE, 1), (0, 0.5, _AT_MOST)),
            np.interp(self.strangeness(x), (0.5, 1, 2), (_AT_MOST, 0.5, 0)),
        )
        best = (said == top[:, None]) & ~self.borrowed()
        return np.column_stack([np.zeros(len(x)), best * sure[:, None]])

    def borrowed(self) -> Array:
        """Mark the appliances that the model knows only from the shipped model, and from no home of the fleet."""
        return np.zeros(self.classes, bool)

    def strangeness(self, x: Array) -> Array:
        """Return a number for each row: above 1 if it is unlike all that the fleet has seen, 0 if that is not known."""
        return np.zeros(len(x))
