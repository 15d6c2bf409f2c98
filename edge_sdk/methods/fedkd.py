"""FedKD, the meter half (§3.2 of the paper): learn from own examples and from the fleet's soft labels."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.scores import confusion, macro_f1, predictions
from edge_sdk.core.settings import require_range
from edge_sdk.core.sums import Request
from edge_sdk.learning.averaging import bounded_change, weighted
from edge_sdk.learning.extractors import Extractor, extractor_type
from edge_sdk.learning.head import (
    BIAS,
    WEIGHT,
    grow,
    grow_head,
    head_gradients,
    head_logits,
    known_probabilities,
)
from edge_sdk.learning.losses import cross_entropy, kl_divergence
from edge_sdk.learning.networks import NetworkSettings
from edge_sdk.learning.optimisers import OPTIMISERS, batches
from edge_sdk.methods.base import KNOWN, Contribution, Examples, Learner, Local

SOFT_LABELS = "soft_labels"
"""Public set × vocabulary. A row adds up to its weight, from 0 to 1."""
ROUND = "round"
"""In a model, the fleet's rounds so far; on a meter, the round that its own head was trained for."""
AVERAGED = "averaged"
"""The last round in which the group's heads were averaged; 0 for none."""
STATISTICS = "statistics/"
"""Starts the names of a fine-tuned network's batch-norm statistics, which are neither trained nor sent."""

_EPSILON = 1e-8
_RIDGE_PENALTY, _RIDGE_SHARPNESS, _RIDGE_ROWS = 0.01, 10.0, 1024
_LEAST_FAMILIARITY = 1e-4
_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class FedKDSettings(NetworkSettings):
    """The `[fedkd]` and `[fedmd]` tables."""

    rounds: int = 10
    epochs: int = 5
    least_steps: int = 100
    """A meter with few examples takes more epochs, to make this many steps in a round."""
    learning_rate: float = 0.03
    image_learning_rate: float = 1e-4
    max_change: float = 256.0
    distillation: float = 0.5
    """λ_KD, and λ_CE is the rest."""
    temperature: float = 2.0
    smoothing: float = 0.5
    """γ."""
    validation_share: float = 0.2
    rotate_validation: bool = True
    """Hold out other examples in each round, so that all are learnt from."""
    reach: float = 0.3
    """A soft label counts less beyond this distance from the meter's examples; at `inf` all count alike."""
    ridge_start: bool = True
    """A head's first weights are the ridge solution on the meter's examples, rather than zeros."""
    mask_untaught: bool = True
    """Leave an appliance out of the softmax until this meter or the fleet has taught it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("least_steps", self.least_steps, 0, 100_000)
        require_range("distillation", self.distillation, 0, 1)
        require_range("temperature", self.temperature, 1, 100)
        require_range("smoothing", self.smoothing, 0, 1)
        require_range("validation_share", self.validation_share, 0, 0.5)
        require_range("reach", self.reach, 0.01)


class FedKDLearner(Learner[FedKDSettings]):
    """Uses its group's head or, where too few meters share its encoder for an average, its own."""

    settings_type = FedKDSettings

    def contribute(self, requests: Mapping[str, Request], local: Local) -> Contribution:
        if not len(local.examples):
            return Contribution({}, local.personal)
        start = self._in_use(local.personal)
        held = self.holdings(local.examples)
        known = held | start[KNOWN] | self.arrays[KNOWN] | (not self.settings.mask_untaught)
        training, validation = self._split(local.examples)
        extractor, head = self._train(start, known, training, local)
        weight = self._weight(head, known, extractor.features(validation.x), validation.y)
        trained, sums = extractor.arrays() | head, {}
        for name, request in requests.items():
            if name == SOFT_LABELS:
                labels = self._soft_labels(extractor, head, known, local)
                sums[name] = weighted({SOFT_LABELS: labels}, weight, request)
            else:
                sums[name] = weighted(bounded_change(trained, self.arrays, self.settings.max_change), weight, request)
        return Contribution(sums, trained | {KNOWN: known, ROUND: self.arrays[ROUND] + 1})

    def predict(self, x: Array, personal: Arrays) -> Array:
        arrays = self._in_use(personal)
        return known_probabilities(head_logits(arrays, self.extractor(arrays).features(x)), arrays[KNOWN])

    def standalone(self, personal: Arrays) -> Arrays:
        if self.arrays[AVERAGED] or not personal:
            return self.arrays
        return self._in_use(personal) | {AVERAGED: personal[ROUND]}

    def _in_use(self, personal: Arrays) -> Arrays:
        """Return the group's network if it was averaged since this meter last trained, or else its own."""
        if personal and personal[ROUND] > self.arrays[AVERAGED]:
            own = grow_head(personal, self.classes) | {KNOWN: grow(personal[KNOWN], (self.classes,))}
            return self.arrays | personal | own
        return self.arrays | {KNOWN: self.arrays[KNOWN] & (self.arrays[AVERAGED] > 0)}

    def extractor(self, arrays: Arrays) -> Extractor:
        """Return the network beneath the head, with these weights."""
        if "network" not in self.header.features.parameters:
            return extractor_type(arrays)(arrays, self.settings)
        from edge_sdk.learning.imagenet import FineTuner  # It loads torch.

        return FineTuner(arrays, self.settings, self.header.features.parameters)

    def _split(self, examples: Examples) -> tuple[Examples, Examples]:
        """Hold out a share of each class, never its last example. With too few, validate on what trains."""
        held_out = np.zeros(len(examples), bool)
        for label in np.unique(examples.y):
            rows = np.flatnonzero(examples.y == label)
            count = int(len(rows) * self.settings.validation_share)
            turn = int(self.arrays[ROUND]) * self.settings.rotate_validation
            held_out[np.roll(rows, -turn * count)[:count]] = True
        return examples.take(~held_out), examples.take(held_out) if held_out.any() else examples

    def _train(self, start: Arrays, known: Array, own: Examples, local: Local) -> tuple[Extractor, Arrays]:
        settings, extractor, head = self.settings, self.extractor(start), grow_head(start, self.classes)
        if settings.ridge_start and not start[KNOWN].any():
            head = ridge_head(extractor.features(own.x), own.y, self.classes)
        optimiser = OPTIMISERS[settings.optimiser](head, settings.learning_rate, settings.weight_decay)
        share = settings.distillation * self.arrays[SOFT_LABELS].any()  # Equation 3 alone in the first round.
        taught = self.arrays[SOFT_LABELS] if share else np.zeros((0, self.classes), np.float32)
        public = local.public() if share else own.x[:0]
        taught = taught / max(taught.sum() / max(len(taught), 1), 1e-9)
        absent = np.where(known, 0, -1e4).astype(np.float32)
        steps = max(settings.least_steps, settings.epochs * math.ceil(len(own) / settings.batch_size))
        both = (_endless(len(rows), settings.batch_size, local.rng) for rows in (own, public))
        for rows, others in itertools.islice(zip(*both, strict=True), steps):
            features = extractor.forward(np.concatenate([own.x[rows], public[others]]))
            logits = head_logits(head, features) + absent
            _, by_logits = cross_entropy(logits[: len(rows)], own.y[rows])  # (3)
            if share:
                _, by_public = kl_divergence(logits[len(rows) :], taught[others], settings.temperature)  # (4)
                by_logits = np.concatenate([(1 - share) * by_logits, share * by_public])  # (6)
            extractor.step(by_logits @ head[WEIGHT])
            optimiser.step(head_gradients(features, by_logits))  # (7)
        return extractor, head

    def _weight(self, head: Arrays, known: Array, features: Array, labels: Array) -> float:
        """Return the numerator of equation 9. The coordinator divides by the sum of them."""
        named = predictions(known_probabilities(head_logits(head, features), known))
        score = macro_f1(confusion(labels, named, self.classes))
        return float(((score + _EPSILON) / (1 + _EPSILON)) ** self.settings.smoothing)

    def _soft_labels(self, extractor: Extractor, head: Arrays, known: Array, local: Local) -> Array:
        public = extractor.features(local.public())
        labels = known_probabilities(head_logits(head, public) / self.settings.temperature, known)  # (8)
        nearness = familiarity(public, extractor.features(local.examples.x), self.settings.reach)
        return np.asarray(np.minimum(labels, 1) * nearness[:, None])


def ridge_head(features: Array, labels: Array, classes: int) -> Arrays:
    """Return the ridge regression of one-hot labels on the features, scaled to serve as logits."""
    every = math.ceil(len(labels) / _RIDGE_ROWS)  # The solution is cubic in the rows, and only a start.
    x, labels = features[::every].astype(np.float64), labels[::every]
    targets = _RIDGE_SHARPNESS * np.eye(classes)[labels]
    weight = np.linalg.solve(x @ x.T + _RIDGE_PENALTY * np.eye(len(x)), targets).T @ x
    return {WEIGHT: weight.astype(np.float32), BIAS: np.zeros(classes, np.float32)}


def familiarity(public: Array, own: Array, reach: float) -> Array:
    """Return how much a meter's word on each public row counts: 1 beside one of its own examples.

    Distances are in units of the public set's spread, so that meters with different encoders compare.
    """
    spread = max(2 * float(public.var(axis=0).sum()), 1e-12)
    lengths = np.square(own).sum(axis=1)
    nearest = [
        (lengths - 2 * part @ own.T).min(axis=1) + np.square(part).sum(axis=1)
        for part in np.array_split(public, math.ceil(len(public) / _ROWS_AT_ONCE))
    ]
    beyond = np.concatenate(nearest).astype(np.float64) / (spread * reach**2)
    return np.asarray(np.maximum(1 / (1 + beyond**2), _LEAST_FAMILIARITY))


def _endless(count: int, size: int, rng: np.random.Generator) -> Iterator[Array]:
    """Yield batches, epoch after epoch; of no rows, empty ones."""
    while True:
        yield from batches(count, size, rng) if count else [np.zeros(0, np.intp)]
