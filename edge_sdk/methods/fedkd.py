"""FedKD: meters with different encoders learn from each other through soft labels on a public set.

A meter (§3.2 of the paper) trains on its own examples and on the fleet's soft labels. It sends its own soft labels and
the change in its head, both weighed by its validation F1. The coordinator (§3.3) averages the soft labels across the
whole fleet, and the heads within each group. Equation numbers are the paper's.

A group with too few meters for a sum of its own keeps its heads local, and still learns from the soft labels.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np

from edge_sdk.core.arrays import Array, Arrays, grow, nest, unnest
from edge_sdk.core.scores import confusion, macro_f1, predictions
from edge_sdk.core.settings import Range
from edge_sdk.core.sums import Request
from edge_sdk.learning.extractors import Extractor, extractor_type
from edge_sdk.learning.head import (
    BIAS,
    WEIGHT,
    fits,
    grow_head,
    head_gradients,
    head_logits,
    known_probabilities,
    ridge_solution,
)
from edge_sdk.learning.losses import cross_entropy, kl_divergence
from edge_sdk.learning.networks import NetworkSettings
from edge_sdk.learning.optimisers import batches
from edge_sdk.methods.averaging import (
    ROUNDING,
    WEIGHTED,
    bounded_change,
    mean_request,
    server_step,
    weighted,
    weighted_mean,
)
from edge_sdk.methods.base import KNOWN, Contribution, Examples, Export, Fleet, Group, ImplausibleSum, Local, Sum, Total
from edge_sdk.methods.fedavg import network_for, optimiser_for
from edge_sdk.methods.learner import Learner
from edge_sdk.methods.method import Method

SOFT_LABELS = "soft_labels"
"""Public set × vocabulary. A row adds up to its weight, from 0 to 1."""
ROUND = "round"
"""In a model, the fleet's rounds so far; on a meter, the round that its own head was trained for."""
AVERAGED = "averaged"
"""The last round in which the group's heads were averaged; 0 for none."""
STATISTICS = "statistics/"
"""Starts the names of a fine-tuned network's batch-norm statistics, which are neither trained nor sent."""

_HEAD_SUMS = "heads/"
_EPSILON = 1e-8  # ε of equation 9.
_RIDGE_PENALTY, _RIDGE_SHARPNESS, _RIDGE_ROWS = 0.01, 10.0, 1024
_LEAST_FAMILIARITY = 1e-4
_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class FedKD(NetworkSettings, Method):
    """The `[fedkd]` table. The state holds the fleet's `soft_labels`, `known` and `round`, and each group's weights."""

    rounds: int = 10
    epochs: int = 5
    least_steps: Annotated[int, Range(0, 100_000)] = 100
    """A meter with few examples takes more epochs, to make this many steps in a round."""
    learning_rate: float = 0.03
    image_learning_rate: float = 1e-4
    max_change: float = 256.0
    distillation: Annotated[float, Range(0, 1)] = 0.5
    """λ_KD, and λ_CE is the rest."""
    temperature: Annotated[float, Range(1, 100)] = 2.0
    smoothing: Annotated[float, Range(0, 1)] = 0.5
    """γ."""
    validation_share: Annotated[float, Range(0, 0.5)] = 0.2
    rotate_validation: bool = True
    """Hold out other examples in each round, so that all are learnt from."""
    reach: Annotated[float, Range(0.01)] = 0.3
    """A soft label counts less beyond this distance from the meter's examples; at `inf` all count alike."""
    ridge_start: bool = True
    """A head's first weights are the ridge solution on the meter's examples, rather than zeros."""
    mask_untaught: bool = True
    """Leave an appliance out of the softmax until this meter or the fleet has taught it."""

    model_scope = "fleet"
    public_set = "meters"
    solo_settings: ClassVar[Mapping[str, Any]] = {"min_holders": 1, "distillation": 0.0}
    # A head that starts from a home's own solution, or that Adam trains, spends its clip on what suits that home alone.
    noisy_defaults: ClassVar[Mapping[str, Any]] = {
        "optimiser": "sgd",
        "learning_rate": 3.0,
        "ridge_start": False,
        "clip": 10.0,
    }

    # The meter half.

    def answer_sums(self, learner: Learner, requests: Mapping[str, Request], local: Local) -> Contribution:
        if not len(local.examples):
            return Contribution({})
        start, received = _in_use(learner, local.personal), learner.arrays
        known = learner.task.holdings(local.examples) | start[KNOWN] | received[KNOWN] | (not self.mask_untaught)
        training, validation = self._split(local.examples, int(received[ROUND]))
        extractor, head = self._trained(learner, start, known, training, local)
        weight = self._weight(head, known, extractor.features(validation.x), validation.y)
        trained, sums = extractor.arrays() | head, {}
        for name, request in requests.items():
            if name == SOFT_LABELS:
                part = {SOFT_LABELS: self._soft_labels(extractor, head, known, local)}
            else:
                part = bounded_change(trained, received, self.max_change)
            sums[name] = weighted(part, weight, request)
        return Contribution(sums, trained | {KNOWN: known, ROUND: received[ROUND] + 1})

    def class_probabilities(self, learner: Learner, x: Array, personal: Arrays) -> Array:
        arrays = _in_use(learner, personal)
        return known_probabilities(head_logits(arrays, self.extractor(learner, arrays).features(x)), arrays[KNOWN])

    def standalone_model(self, learner: Learner, personal: Arrays) -> Arrays:
        if learner.arrays[AVERAGED] or not personal:
            return learner.arrays
        return _in_use(learner, personal) | {AVERAGED: personal[ROUND]}

    def extractor(self, learner: Learner, arrays: Arrays) -> Extractor:
        """Return the network beneath the head, with these weights."""
        parameters = learner.header.features.parameters
        if "network" not in parameters:
            return extractor_type(arrays)(arrays, self)
        from edge_sdk.learning.imagenet import FineTuner  # It loads torch.

        return FineTuner(arrays, self, parameters)

    def _split(self, examples: Examples, number: int) -> tuple[Examples, Examples]:
        """Hold out a share of each class for a round, never its last example. With too few, validate on what trains."""
        held_out, turn = np.zeros(len(examples), bool), number * self.rotate_validation
        for label in np.unique(examples.y):
            rows = np.flatnonzero(examples.y == label)
            count = int(len(rows) * self.validation_share)
            held_out[np.roll(rows, -turn * count)[:count]] = True
        validation = examples.take(held_out) if held_out.any() else examples
        return examples.take(~held_out), validation

    def _trained(
        self, learner: Learner, start: Arrays, known: Array, own: Examples, local: Local
    ) -> tuple[Extractor, Arrays]:
        """Each step takes a batch of the meter's `own` examples, and one of the public set."""
        extractor, head = self.extractor(learner, start), grow_head(start, learner.classes)
        if self.ridge_start and not start[KNOWN].any():
            head = ridge_head(extractor.features(own.x), own.y, learner.classes)
        optimiser, targets = optimiser_for(self, head), learner.arrays[SOFT_LABELS]
        share = self.distillation if targets.any() else 0.0  # Equation 3 alone in the first round.
        public = local.public() if share else own.x[:0]
        targets = targets / max(float(targets.sum()) / max(len(targets), 1), 1e-9)  # So that a mean row weighs 1.
        absent = np.where(known, 0, -1e4).astype(np.float32)
        steps = max(self.least_steps, self.epochs * math.ceil(len(own) / self.batch_size))
        learns_features = bool(extractor.arrays())
        own_batches = _endless(len(own), self.batch_size, local.rng)
        public_batches = _endless(len(public), self.batch_size, local.rng)
        for rows, others in itertools.islice(zip(own_batches, public_batches, strict=True), steps):
            features = extractor.forward(np.concatenate([own.x[rows], public[others]]))
            logits = head_logits(head, features) + absent
            _, by_logits = cross_entropy(logits[: len(rows)], own.y[rows])  # (3)
            if share:
                _, by_public = kl_divergence(logits[len(rows) :], targets[others], self.temperature)  # (4)
                by_logits = np.concatenate([(1 - share) * by_logits, share * by_public])  # (6)
            if learns_features:
                extractor.step(by_logits @ head[WEIGHT])
            optimiser.step(head_gradients(features, by_logits))  # (7)
        return extractor, head

    def _soft_labels(self, extractor: Extractor, head: Arrays, known: Array, local: Local) -> Array:
        public = extractor.features(local.public())
        labels = known_probabilities(head_logits(head, public) / self.temperature, known)  # (8)
        nearness = familiarity(public, extractor.features(local.examples.x), self.reach)
        return np.asarray(np.minimum(labels, 1) * nearness[:, None])

    def _weight(self, head: Arrays, known: Array, features: Array, labels: Array) -> float:
        """Return the numerator of equation 9, scaled to 1 at most. The coordinator divides by the sum of them."""
        named = predictions(known_probabilities(head_logits(head, features), known))
        score = macro_f1(confusion(labels, named, len(known)))
        return float(((score + _EPSILON) / (1 + _EPSILON)) ** self.smoothing)

    # The coordinator half.

    def prepare_state(self, state: Arrays, fleet: Fleet) -> Arrays:
        state, classes = {ROUND: np.array(0), KNOWN: np.zeros(0, bool)} | state, len(fleet.vocabulary)
        labels = state.get(SOFT_LABELS)
        if labels is None or len(labels) != fleet.public_size:
            labels = np.zeros((0, 0), np.float32)
        state[SOFT_LABELS] = grow(labels, (fleet.public_size, classes))
        state[KNOWN] = grow(state[KNOWN], (classes,))
        for name, group in fleet.groups.items():
            weights = unnest(f"{name}/weights", state) or self._first_weights(group, fleet.seed)
            state |= nest(f"{name}/weights", weights | grow_head(weights, classes))
            state.setdefault(f"{name}/{AVERAGED}", np.array(0))
        return state

    def plan_sums(self, state: Arrays, fleet: Fleet, step: int) -> list[Sum]:
        request = mean_request(SOFT_LABELS, {SOFT_LABELS: state[SOFT_LABELS]}, 1.0)
        # Only the proportions of soft labels matter, so with noise every home's are cut to the same length.
        sums = [Sum(request, tuple(fleet.groups), clip=1.0, known=state[KNOWN])]
        for group in fleet.groups:
            weights = unnest(f"{group}/weights", state)
            trained = {name: array for name, array in weights.items() if not name.startswith(STATISTICS)}
            request = mean_request(_HEAD_SUMS + group, trained, self.max_change)
            sums.append(Sum(request, (group,), known=state[KNOWN]))
        return sums

    def apply_totals(self, state: Arrays, totals: Mapping[str, Total], fleet: Fleet) -> Arrays:
        state = state | {ROUND: state[ROUND] + 1}
        for name, total in totals.items():
            if name == SOFT_LABELS:
                labels = _denoised_labels(total) if total.noise else _mean_labels(total)  # (10)
                state[SOFT_LABELS] = grow(labels, state[SOFT_LABELS].shape)
                state[KNOWN] = state[KNOWN] | self.teachable_classes(state, fleet, next(iter(fleet.groups)))
                continue
            group = name.removeprefix(_HEAD_SUMS)
            change, _ = weighted_mean(total, self.max_change)  # (11) and (12)
            weights, moments = unnest(f"{group}/weights", state), unnest(f"{group}/moments", state)
            weights, moments = server_step(weights, change, moments, self)
            state |= nest(group, nest("weights", weights) | nest("moments", moments) | {AVERAGED: state[ROUND]})
        return state

    def export_model(self, state: Arrays, fleet: Fleet, group: str) -> Export:
        shared = {name: state[name] for name in (SOFT_LABELS, KNOWN, ROUND)}
        arrays = unnest(f"{group}/weights", state) | shared | {AVERAGED: state[f"{group}/{AVERAGED}"]}
        return Export(arrays, taught=bool(state[KNOWN].any()))

    def resume_from(self, state: Arrays, fleet: Fleet, group: str, model: Arrays) -> Arrays | None:
        weights = unnest(f"{group}/weights", state)
        if not (fits(model, weights) and model[AVERAGED]):
            return None
        number, known = state[ROUND] + 1, state[KNOWN] | grow(model[KNOWN], state[KNOWN].shape)
        own = nest("weights", {name: model[name] for name in weights}) | {AVERAGED: number}
        return state | nest(group, own) | {ROUND: number, KNOWN: known}

    def _first_weights(self, group: Group, seed: int) -> Arrays:
        parameters = group.features.parameters
        if "network" not in parameters:
            return network_for(self, group).initial(0, np.random.default_rng(seed))
        from edge_sdk.learning.pretrained import pretrained_arrays  # It loads torch.

        return pretrained_arrays(parameters["network"], parameters["weights"])


def ridge_head(features: Array, labels: Array, classes: int) -> Arrays:
    """Return the ridge regression of one-hot labels on the features, scaled to serve as logits."""
    every = math.ceil(len(labels) / _RIDGE_ROWS)  # The solution is cubic in the rows, and only a start.
    x, labels = features[::every].astype(np.float64), labels[::every]
    weight = ridge_solution(x, _RIDGE_SHARPNESS * np.eye(classes)[labels], _RIDGE_PENALTY).T
    return {WEIGHT: np.ascontiguousarray(weight, np.float32), BIAS: np.zeros(classes, np.float32)}


def familiarity(public: Array, own: Array, reach: float) -> Array:
    """Return how much a meter's word on each public row counts: 1 beside one of its own examples.

    Distances are in units of the public set's spread, so that meters with different encoders compare.
    """
    spread = max(2 * float(public.var(axis=0).sum()), 1e-12)
    own_squares, nearest = np.square(own).sum(axis=1), []
    for part in np.array_split(public, math.ceil(len(public) / _ROWS_AT_ONCE)):
        nearest.append((own_squares - 2 * part @ own.T).min(axis=1) + np.square(part).sum(axis=1))
    beyond = np.concatenate(nearest).astype(np.float64) / (spread * reach**2)
    return np.asarray(np.maximum(1 / (1 + beyond**2), _LEAST_FAMILIARITY))


def _in_use(learner: Learner, personal: Arrays) -> Arrays:
    """Return the group's network if it was averaged since this meter last trained, or else its own."""
    received = learner.arrays
    if personal and personal[ROUND] > received[AVERAGED]:
        grown = grow_head(personal, learner.classes) | {KNOWN: grow(personal[KNOWN], (learner.classes,))}
        return received | personal | grown
    return received | {KNOWN: received[KNOWN] & (received[AVERAGED] > 0)}


def _endless(count: int, size: int, rng: np.random.Generator) -> Iterator[Array]:
    """Yield batches, epoch after epoch; of no rows, empty ones."""
    while True:
        yield from batches(count, size, rng) if count else [np.zeros(0, np.intp)]


def _denoised_labels(total: Total) -> Array:
    """Keep what stands out of the noise, and scale the heaviest row to 1."""
    labels = np.maximum(unnest(WEIGHTED, total.arrays)[SOFT_LABELS] - total.deviation, 0)
    return np.asarray(labels / max(labels.sum(axis=1).max(initial=0), 1e-9), np.float32)


def _mean_labels(total: Total) -> Array:
    mean, weight = weighted_mean(total, 1.0)
    labels = mean[SOFT_LABELS]
    slack = total.meters * labels.shape[1] * ROUNDING / weight
    if labels.min(initial=0) < 0 or labels.sum(axis=1).max(initial=0) > 1 + slack:
        raise ImplausibleSum("the soft labels are not a weighted sum of probabilities")
    return labels.astype(np.float32)
