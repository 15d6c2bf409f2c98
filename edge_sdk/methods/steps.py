"""Moving a linear head by noisy gradient steps, as `heads` and `ridge` both do.

A step is taken in a few *directions*: the leading principal components of public features, whitened. In that basis
plain gradient steps converge in a few rounds, and there are few values to add noise to. A model carries the basis as a
file of features × directions.

    meter         rows -> along the basis -> `home_step` -> clipped, with noise -> secure sum
    coordinator   total -> `HeadSteps.taken`: add the mean to the head, and gather evidence of which classes it taught
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated

import numpy as np

from edge_sdk.core.arrays import Array, Arrays, grow, nest, pack_arrays, unnest, unpack_arrays
from edge_sdk.core.settings import Range
from edge_sdk.core.sums import Request
from edge_sdk.learning.losses import softmax
from edge_sdk.learning.settings import NoiseSettings
from edge_sdk.methods.averaging import WEIGHTED, mean_request, weighted_mean
from edge_sdk.methods.base import CLEAR, Fleet, Total
from firmware_bridge.core.errors import SettingError

if TYPE_CHECKING:
    from edge_sdk.methods.learner import Learner
    from edge_sdk.methods.shipped import Prior

STEP = "step"
"""The array of a sum of steps: directions × classes."""
STEPS = "steps"
"""Starts the names of every group's `HeadSteps` in a method's state."""
MOST_FEATURES = 8192
"""Of a linear head. A Gram matrix of this side takes half a gigabyte."""
MARGIN = 1.001
"""A field's bound is this much above the largest honest value, for rounding."""

_DIRECTIONS = "directions"
_DAMPING = 1e-3  # Added to each direction's mean square before whitening, or the faintest would be mostly noise.
_STANDS_OUT = 5.0  # Deviations by which an appliance's steps must exceed noise alone.


@dataclass(frozen=True)
class SteppedHead(NoiseSettings):
    """The settings of the steps, and the basis that follows from them."""

    rounds: int = 8
    clip: float = 0.5
    directions: Annotated[int, Range(1, 1024)] = 160
    """The head moves in this many of the leading directions of the public features."""
    learning_rate: Annotated[float, Range(1e-9, 100)] = 0.6
    """The head moves by this times the homes' mean step."""
    sharpness: Annotated[float, Range(1e-3, 1e3)] = 10.0
    """Scores are multiplied by this before the softmax."""

    def basis(self, fleet: Fleet, group: str, prior: "Prior | None") -> Array:
        """Return features × directions, from the shipped model's examples or, with no `prior`, the public set."""
        key = (fleet.groups[group].features.origin.key, fleet.supply)
        if key not in self._bases:
            squares, vectors = _principal_components(fleet, group, prior)
            kept = slice(self.directions)
            self._bases[key] = (vectors[:, kept] / np.sqrt(squares[kept] + _DAMPING)).astype(np.float16)
        return self._bases[key]

    def step_request(self, name: str, steps: "HeadSteps") -> Request:
        """Ask for the mean of the homes' steps."""
        return mean_request(name, {STEP: steps.evidence}, MARGIN * self.clip)

    @cached_property
    def _bases(self) -> dict[tuple[str, int], Array]:
        """By feature map and supply. Each takes an eigendecomposition, and no round changes it."""
        return {}


def _principal_components(fleet: Fleet, group: str, prior: "Prior | None") -> tuple[Array, Array]:
    """Return each component's mean square, and features × components, the largest first."""
    if prior:
        return prior.components
    if not fleet.public_size:
        raise SettingError(f"{group} has no shipped model, so its head needs a public set")
    rows = bounded_rows(fleet.groups[group].public())
    vectors, lengths, _ = np.linalg.svd(rows.T, full_matrices=False)
    return lengths**2 / len(rows), vectors


def basis_file(basis: Array) -> dict[str, bytes]:
    """Return the basis as a model's files."""
    return {_DIRECTIONS: pack_arrays({_DIRECTIONS: basis})}


def basis_of(learner: "Learner") -> Array:
    """Return the basis that came with a model."""
    return unpack_arrays(learner.read_file(_DIRECTIONS))[_DIRECTIONS]


# The meter half.


def bounded_rows(x: Array) -> Array:
    """Return flat rows of norm 1 at most, which bounds what any one example can add. The ONNX export traces this."""
    rows = x.astype(np.float64, copy=False).reshape(len(x), math.prod(x.shape[1:]))
    bounded: Array = rows / np.maximum(np.sqrt((rows * rows).sum(axis=1, keepdims=True)), 1)
    return bounded


def even_weights(labels: Array, held: Array) -> Array:
    """Make each appliance of a house weigh about the same, however often it was switched. `held` is all its labels."""
    return np.asarray(1 / np.bincount(held, minlength=1)[labels])


def home_step(along: Array, logits: Array, labels: Array) -> Array:
    """Return directions × classes: minus the gradient of a home's cross-entropy.

    Examples that are named rightly add little, which leaves the step's length for the rest.

    Args:
        along: Examples × directions: their features in the basis.
        logits: Examples × classes, from the present head.
        labels: The column of each example's class.
    """
    errors = np.eye(logits.shape[1])[labels] - softmax(logits)
    return np.asarray(along.T @ (errors * even_weights(labels, labels)[:, None]))


# The coordinator half.


@dataclass(frozen=True)
class HeadSteps:
    """What one group's steps have come to. A method's state holds each field as `steps/GROUP/FIELD`."""

    earlier: Array
    """Features × classes: what earlier training jobs added to the head, for a method that lets them fade."""
    latest: Array
    """The same of the rest."""
    evidence: Array
    """Directions × classes: the sum of the noisy totals, each in units of its own noise."""
    count: Array
    """Of those totals."""
    clear: Array
    """1 once a round has had more signal than noise. Until then the steps would only spoil a trained head."""
    proven: Array
    """For each class, 1 if it has ever stood out since."""
    homes: Array
    """How many made the last step, shrunk by its share of noise."""

    @classmethod
    def prepared(cls, state: Arrays, group: str, basis: Array, classes: int) -> "HeadSteps":
        """Return a group's steps, or none so far, with room for this many classes."""
        features, directions = basis.shape
        shapes: dict[str, tuple[int, ...]] = dict.fromkeys(("count", "clear", "homes"), (1,))
        shapes |= dict.fromkeys(("earlier", "latest"), (features, classes))
        shapes |= {"evidence": (directions, classes), "proven": (classes,)}
        kept = unnest(f"{STEPS}/{group}", state)
        if kept and len(kept["evidence"]) != directions:  # It was gathered in another basis.
            del kept["evidence"], kept["count"]
        return cls(**{name: grow(kept.get(name, np.zeros(shape)), shape) for name, shape in shapes.items()})

    @classmethod
    def of(cls, state: Arrays, group: str) -> "HeadSteps":
        """Read a group's steps from a state that has been prepared."""
        return cls(**unnest(f"{STEPS}/{group}", state))

    def stored(self, group: str) -> Arrays:
        """Return the arrays under their names in a state."""
        return nest(f"{STEPS}/{group}", vars(self))

    @property
    def change(self) -> Array:
        """Features × classes: all that the steps add to the head."""
        return np.asarray(self.earlier + self.latest)

    @property
    def stands_out(self) -> Array:
        """Marks the classes whose steps noise does not explain.

        With noise alone, a column's sum of squares over `count` is χ², with one degree of freedom for each direction.
        """
        freedom = len(self.evidence)
        excess = np.square(self.evidence).sum(axis=0) / np.maximum(self.count, 1) - freedom
        return np.asarray(excess > _STANDS_OUT * math.sqrt(2 * freedom))

    def taken(self, total: Total, basis: Array, rate: float, clip: float) -> "HeadSteps":
        """Return the steps after one more, of `rate` times the mean in the total of a `step_request`."""
        mean, _ = weighted_mean(total, MARGIN * clip)
        steps = replace(
            self,
            latest=self.latest + grow(rate * basis.astype(float) @ mean[STEP], self.latest.shape),
            clear=np.maximum(self.clear, total.signal >= CLEAR),
            homes=np.array([total.meters * total.signal]),
        )
        if not total.noise:
            return steps
        in_deviations = grow(unnest(WEIGHTED, total.arrays)[STEP] / total.deviation, self.evidence.shape)
        steps = replace(steps, evidence=self.evidence + in_deviations, count=self.count + 1)
        return replace(steps, proven=np.maximum(self.proven, steps.clear * steps.stands_out))
