"""`ridge` with exact sums: the whole fleet's linear head from one sum, after Fed3R (arXiv 2406.01116).

With frozen features φ, one-hot labels y and weights w, meters send the Gram matrix G = Σ w·φφᵀ and the class sums
C = Σ w·φyᵀ. The coordinator adds them up and solves (G + λI)·W = C. That equals central training, however skewed the
houses are, and new meters or appliances only add to the sums. `accumulator` sees that each example is sent once.

A Gram matrix of few examples gives them away. So where the shipped model's public sums exist, a fleet starts from
those and sends only class sums, and each appliance's examples are taken to lie at their mean. It sends a Gram matrix
only when one sum holds more appliances, counted home by home, than there are features.

A label that is corrected after its example was sent changes only that meter's own naming.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np

from edge_sdk.core.arrays import Array, Arrays, grow, nest, unnest
from edge_sdk.core.settings import Range
from edge_sdk.core.sums import Field
from edge_sdk.learning.head import known_probabilities
from edge_sdk.methods.accumulator import BITS, MASS, Accumulator, Counts
from edge_sdk.methods.base import KNOWN, Export, Fleet, ImplausibleSum, Local, Sum, Total
from edge_sdk.methods.confidence import cautious_scores
from edge_sdk.methods.learner import Learner
from edge_sdk.methods.shipped import Prior
from edge_sdk.methods.steps import MARGIN, MOST_FEATURES, SteppedHead, bounded_rows, even_weights
from firmware_bridge.core.errors import SettingError

HEAD = "head"
"""In a model: features × classes."""
LEARNT = "learnt"
"""In a model: marks the appliances that the fleet's own homes have taught. It may know others from the shipped one."""
NOVELTY = "strangeness"
"""In a model on the `kernel` encoder: a `novelty_sketch`."""

_GRAM, _CROSS = "gram", "cross"
_STRIP = 32  # Rows of the Gram matrix that a meter computes at once.
_SKETCH_COLUMNS = 32
_SKETCH_PENALTY = 0.3  # A smaller λ finds more unknown appliances, but shows better than the head who took part.
# In fleets of 4 to 47 of PLAID's houses, 95% of a new house's known appliances stay below 1.4 · mass^-0.39.
_LIMIT, _LIMIT_POWER = 1.4, -0.39
_LOWEST_LIMIT = 0.1  # Larger fleets were not measured.
_LEAST_MASS = 10  # Each appliance of a house weighs about 1.
_SHIPPED_SEEN = 0.5  # The shipped sums' weight in the sketch. With more, what only a few homes taught stays novel.


@dataclass(frozen=True)
class ExactRidge(SteppedHead, Accumulator):
    """The `[ridge]` table. A group's state is its `gram`, as one triangle, its `cross` and its `mass`."""

    penalty: Annotated[float, Range(1e-6)] = 0.02
    """λ."""
    balance: Annotated[float, Range(0, 1)] = 0.25
    """Each appliance's scores are divided by its share of the fleet's weight, to this power."""
    shipped_weight: Annotated[float, Range(0, 100)] = 4.0
    """What a house behind the shipped model weighs, beside a home of the fleet. 0 starts from nothing."""

    wants_student = False  # Its model answers for every meter, and the student is several times its size.

    # The meter half.

    def statistics(self, learner: Learner, local: Local) -> Arrays:
        examples = local.examples
        held = np.concatenate([examples.y, local.spent.y]) if local.spent else examples.y
        rows, weights = bounded_rows(examples.x), even_weights(examples.y, held)
        weighted, targets = rows * weights[:, None], np.eye(learner.classes)[examples.y]
        return {_GRAM: _triangle(weighted, rows), _CROSS: weighted.T @ targets, MASS: weights @ targets}

    def logits(self, learner: Learner, rows: Array) -> Array:
        """Return rows × classes, for `bounded_rows`."""
        logits: Array = self.sharpness * (rows @ learner.arrays[HEAD])
        return logits

    def class_probabilities(self, learner: Learner, x: Array, personal: Arrays) -> Array:
        return known_probabilities(self.logits(learner, bounded_rows(x)), learner.arrays[KNOWN])

    def naming_scores(self, learner: Learner, x: Array, personal: Arrays) -> Array:
        arrays = learner.arrays
        novelty = np.square(x @ arrays[NOVELTY].astype(np.float32)).sum(axis=1) if NOVELTY in arrays else 0.0
        # The meter asks the shipped model itself, which must not be counted twice.
        only_shipped = arrays[KNOWN] & ~arrays.get(LEARNT, arrays[KNOWN])
        return cautious_scores(
            self.class_probabilities(learner, x, personal), int(arrays[KNOWN].sum()), novelty, only_shipped
        )

    # The coordinator half.

    def prepare_state(self, state: Arrays, fleet: Fleet) -> Arrays:
        state = dict(super().prepare_state(state, fleet))
        for name, group in fleet.groups.items():
            features = math.prod(group.shape)
            if features > MOST_FEATURES:
                raise SettingError(f"ridge takes {MOST_FEATURES} features at most, not {features}")
            for key, shape in _shapes(features, len(fleet.vocabulary)).items():
                state[f"{name}/{key}"] = grow(state.get(f"{name}/{key}", np.zeros(shape)), shape)
        return state

    def plan_statistics(self, counts: Counts, fleet: Fleet, group: str) -> Sum | None:
        shapes = _shapes(math.prod(fleet.groups[group].shape), len(fleet.vocabulary))
        missing = counts.missing(fleet, group)
        allowed = partial(self._allowed_with_gram, counts, fleet, group)
        bound = float(allowed(missing).sum())  # A meter's weights add up to 1 at most for each class.
        if not bound and self._gram_can_wait(fleet, group):
            del shapes[_GRAM]
            allowed, bound = partial(self.usable, counts, least_examples=self.min_class_examples or 1), 1.0
        if not allowed(missing).any():
            return None
        layout = {name: Field(shape, MARGIN * bound, BITS) for name, shape in shapes.items()}
        return self.statistics_sum(counts, fleet, group, layout, allowed)

    def add_statistics(self, state: Arrays, fleet: Fleet, group: str, total: Total, sign: int) -> Arrays:
        if sign > 0:
            _check_statistics(total, Counts.of(state, fleet, group).holders)
        arrays, held = dict(total.arrays), unnest(group, state)
        if _GRAM not in arrays:  # Take each appliance's examples to lie at their mean.
            cross = arrays[_CROSS]
            arrays[_GRAM] = (cross / np.maximum(arrays[MASS], 1e-3) @ cross.T)[upper(len(cross))]
        added = {name: held[name] + sign * grow(array, held[name].shape) for name, array in arrays.items()}
        return state | nest(group, added)

    def export_model(self, state: Arrays, fleet: Fleet, group: str) -> Export:
        held = unnest(group, state)
        gram, cross, mass = _symmetric(held[_GRAM], len(held[_CROSS])), held[_CROSS], held[MASS]
        learnt = known = mass > 1e-4
        penalty, balanced = self.penalty, np.ones(len(mass), bool)
        seen_gram, seen_mass = gram, float(mass.sum())
        if prior := self.prior(fleet, group):
            seen_gram = gram + _SHIPPED_SEEN * prior.gram
            seen_mass += _SHIPPED_SEEN * float(prior.mass[:-1].sum())
            # Shipped classes outside the vocabulary stay in the Gram matrix, which keeps scores low near them.
            columns = self.shipped_weight * prior.same_names(fleet.vocabulary)
            shipped_mass = prior.mass @ columns
            gram, cross = gram + self.shipped_weight * prior.gram, cross + prior.cross @ columns
            mass, known = mass * learnt + shipped_mass, learnt | (shipped_mass > 0)
            # Until the fleet adds to an appliance, its column is then exactly the shipped model's.
            penalty, balanced = max(penalty, self.shipped_weight * prior.penalty), shipped_mass == 0
        arrays, head = {LEARNT: learnt}, np.zeros_like(cross)
        if known.any():
            head = np.linalg.solve(gram + penalty * np.eye(len(gram)), cross)
            head /= np.where(known & balanced, mass / np.mean(mass[known]), 1) ** self.balance
            if fleet.groups[group].features.encoder == "kernel" and seen_mass >= _LEAST_MASS:
                arrays[NOVELTY] = novelty_sketch(seen_gram, seen_mass)
        return Export(arrays | {HEAD: head.astype(np.float32), KNOWN: known}, taught=bool(learnt.any()))

    def waiting(self, counts: Counts, fleet: Fleet, group: str) -> str:
        if not counts.counts.any():
            return ""
        usable = counts.counts[self.usable(counts, 0, self.least_class_examples)]
        if not len(usable) or self._gram_can_wait(fleet, group):
            return f"{super().waiting(counts, fleet, group)} (the operator's ridge.min_holders and min_class_examples)"
        return (
            f"the fleet has {usable.sum():.0f} new examples of appliances with {self.least_class_examples} or more, "
            f"and a round needs {self.least_examples(fleet.groups[group])} (the operator's ridge.min_examples and "
            "min_class_examples)"
        )

    def prior(self, fleet: Fleet, group: str) -> Prior | None:
        """Return the sums behind the shipped model, if a group starts from them."""
        member = fleet.groups[group]
        return member.prior(fleet.supply, member.features) if member.prior and self.shipped_weight else None

    def _gram_can_wait(self, fleet: Fleet, group: str) -> bool:
        """Class sums alone need a public Gram matrix to be solved against."""
        return self.min_examples is None and self.prior(fleet, group) is not None

    def _allowed_with_gram(self, counts: Counts, fleet: Fleet, group: str, missing: int) -> Array:
        """Mark the classes of a sum with a Gram matrix; none if its examples could be picked out of it."""
        classes = self.usable(counts, missing, self.least_class_examples)
        # Examples of one appliance are nearly alike. So where the matrix can wait, each home's count as one.
        distinct = counts.holders - missing if self._gram_can_wait(fleet, group) else counts.examples_left(missing)
        return np.asarray(classes & (distinct[classes].sum() >= self.least_examples(fleet.groups[group])))


def novelty_sketch(gram: Array, mass: float) -> Array:
    """Return S, features × 32, with ‖φS‖ > 1 for features φ that are unlike all the examples of a Gram matrix.

    The part of φ that the examples leave unexplained is λ·φᵀ(G + λI)⁻¹φ, a Gaussian process's variance. A random
    projection of that form is small to send, and does not give G away. The limit falls as the fleet's mass grows.
    """
    limit = max(_LIMIT * mass**_LIMIT_POWER, _LOWEST_LIMIT)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(gram), _SKETCH_COLUMNS))
    factor = np.linalg.cholesky(gram + _SKETCH_PENALTY * np.eye(len(gram)))
    scale = math.sqrt(_SKETCH_PENALTY / limit / _SKETCH_COLUMNS)
    return (np.linalg.solve(factor.T, signs) * scale).astype(np.float16)


def upper(features: int) -> Array:
    """Return the mask of the Gram matrix's triangle that travels."""
    return ~np.tri(features, k=-1, dtype=bool)


def _triangle(left: Array, right: Array) -> Array:
    """Return the `upper` part of leftᵀ·right, some rows at a time, so that a meter never holds the square."""
    features, filled = left.shape[1], 0
    triangle = np.empty(features * (features + 1) // 2)
    for start in range(0, features, _STRIP):
        strip = left[:, start : start + _STRIP].T @ right[:, start:]
        values = strip[~np.tri(len(strip), features - start, k=-1, dtype=bool)]
        triangle[filled : filled + len(values)] = values
        filled += len(values)
    return triangle


def _symmetric(triangle: Array, features: int) -> Array:
    matrix, mask = np.zeros((features, features)), upper(features)
    matrix[mask] = matrix.T[mask] = triangle
    return matrix


def _shapes(features: int, classes: int) -> dict[str, tuple[int, ...]]:
    return {_GRAM: (features * (features + 1) // 2,), _CROSS: (features, classes), MASS: (classes,)}


def _check_statistics(total: Total, holders: Array) -> None:
    """Honest statistics are Σ w·zzᵀ with z = (φ, y): positive semidefinite, and |φ| ≤ 1 bounds their size."""
    cross, mass = total.arrays[_CROSS], total.arrays[MASS]
    features, classes = cross.shape
    rounding = classes * 2.0**-BITS * math.sqrt(total.meters)
    slack = 8 * math.sqrt(features + classes) * rounding
    most = holders[:classes] if holders.any() else total.meters
    too_large = ImplausibleSum(f"the statistics are larger than {total.meters} meters can make them")
    if (mass > most + slack).any() or (np.linalg.norm(cross, axis=0) > mass + slack).any():
        raise too_large
    if _GRAM not in total.arrays:
        return
    gram = _symmetric(total.arrays[_GRAM], features)
    if np.trace(gram) > mass.sum() + 4 * slack:
        raise too_large
    try:
        np.linalg.cholesky(np.block([[gram, cross], [cross.T, np.diag(mass)]]) + slack * np.eye(features + classes))
    except np.linalg.LinAlgError:
        raise ImplausibleSum("no set of examples has these statistics") from None
