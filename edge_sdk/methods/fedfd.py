"""FedFD (arXiv 2507.10348): HeteroFL's average, then each width's features distilled into the whole network.

The meter half is HeteroFL's. After averaging, the coordinator works on the public set:

1. Each width d is a teacher, with features e_d. Under the secure sum they are those of the group's mean model, since
   no single meter's is known.
2. A projection M_d takes the whole network's features f(x) down to that width. It is the first rows of exp(W_d) for a
   skew-symmetric W_d, so its rows stay orthonormal.
3. The network and the projections minimise the mean over d of KL(softmax(e_d) ‖ softmax(M_d·f(x))).
4. Our addition: the narrower slices then learn the whole network's answers.

The direction and temperature of the KL divergence are our reading of a summary of the paper, with no code to compare.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from edge_sdk.core.arrays import Array, Arrays, corner, nest, unnest
from edge_sdk.core.settings import Range
from edge_sdk.learning.extractors import extractor_type
from edge_sdk.learning.head import WEIGHT, head_logits
from edge_sdk.learning.losses import kl_divergence, softmax
from edge_sdk.learning.optimisers import batches
from edge_sdk.methods.averaging import weighted_mean
from edge_sdk.methods.base import Fleet, Group, Total
from edge_sdk.methods.fedavg import optimiser_for
from edge_sdk.methods.heterofl import HeteroFL


@dataclass(frozen=True)
class FedFD(HeteroFL):
    """The `[fedfd]` table. `distil`, `shared_projection` and `orthogonal` are the paper's ablations.

    It adds `FAMILY/projections/GROUP` to the state.
    """

    distil: Literal["features", "logits"] = "features"
    shared_projection: bool = False
    orthogonal: bool = True
    temperature: Annotated[float, Range(1e-3, 1e3)] = 1.0
    distil_epochs: Annotated[int, Range(0, 10_000)] = 2
    distil_learning_rate: Annotated[float, Range(1e-9, 100)] = 0.01
    slice_epochs: Annotated[int, Range(0, 10_000)] = 5
    """Of step 4. 0 is the paper's method."""
    slice_learning_rate: Annotated[float, Range(1e-9, 100)] = 0.01
    whole_teaches: bool = True
    """Ours: the group that holds the whole network is a teacher too. The paper's loss leaves it out."""
    projections_step: Literal["epoch", "batch"] = "epoch"
    """Ours is once an epoch, as the exponential is dear. The paper's is with the network, on each batch."""

    public_set = "coordinator"
    solo_settings: ClassVar[Mapping[str, Any]] = {"min_holders": 1, "distil_epochs": 0, "slice_epochs": 0}

    def apply_totals(self, state: Arrays, totals: Mapping[str, Total], fleet: Fleet) -> Arrays:
        averaged = super().apply_totals(state, totals, fleet)
        if not fleet.public_size:
            return averaged
        for family, groups in self.families(totals, fleet).items():
            x, rng = fleet.groups[groups[0]].public(), np.random.default_rng(fleet.seed)
            weights, projections = unnest(f"{family}/weights", averaged), unnest(f"{family}/projections", averaged)
            teachers = {name: self._teacher(state, fleet.groups[name], totals[name]) for name in groups}
            if self.distil == "logits":
                logits = np.mean([self._logits(teacher, x) for teacher in teachers.values()], 0)
                weights = self._distilling._imitate(weights, x, softmax(logits / self.temperature), rng)
            elif self.distil_epochs:
                features = {name: self._features(teacher, x) for name, teacher in teachers.items()}
                weights, projections = self.distil_features(weights, projections, features, x, rng)
            members = [group for group in fleet.groups.values() if self.family_of(group) == family]
            weights = self._teach_slices(weights, [self.slice_of(state, group) for group in members], x, rng)
            averaged |= nest(f"{family}/weights", weights) | nest(f"{family}/projections", projections)
        return averaged

    def distil_features(
        self, weights: Arrays, projections: Arrays, features: Arrays, x: Array, rng: np.random.Generator
    ) -> tuple[Arrays, Arrays]:
        """Return the network and the projections after step 3.

        Args:
            weights: The whole network's.
            projections: By group, the free square matrix behind each; empty at first.
            features: By group, its teacher's: public rows × its width.
            x: The public set.
            rng: Orders the batches.
        """
        size, training = weights[WEIGHT].shape[1], self._distilling
        if not self.whole_teaches:
            features = {group: e for group, e in features.items() if e.shape[1] < size}
        if not features:
            return weights, projections
        student = extractor_type(weights)(weights, training)
        owner = {group: "shared" if self.shared_projection else group for group in features}
        free = {name: projections.get(name, np.zeros((size, size), np.float32)).copy() for name in owner.values()}
        optimiser, parametrised = optimiser_for(training, free), orthogonal if self.orthogonal else unconstrained
        for between_steps in self._batches_by_projection_step(len(x), rng):
            matrices = {name: parametrised(array) for name, array in free.items()}
            by_matrix = {name: np.zeros((size, size), np.float32) for name in free}
            for rows in between_steps:
                h = student.forward(x[rows])
                by_h = np.zeros_like(h)
                for group, e in features.items():
                    m = matrices[owner[group]][0][: e.shape[1]]
                    _, to_h, to_m = feature_loss(h, m, e[rows], self.temperature)
                    by_h += to_h / len(features)
                    by_matrix[owner[group]][: len(m)] += to_m / len(features)
                student.step(by_h)
            optimiser.step({name: matrices[name][1](gradient) for name, gradient in by_matrix.items()})
        return weights | student.arrays(), projections | free

    def _batches_by_projection_step(self, rows: int, rng: np.random.Generator) -> list[list[Array]]:
        epochs = [list(batches(rows, self.batch_size, rng)) for _ in range(self.distil_epochs)]
        if self.projections_step == "epoch":
            return epochs
        return [[batch] for epoch in epochs for batch in epoch]

    def _teacher(self, state: Arrays, group: Group, total: Total) -> Arrays:
        """Return the mean of a group's trained slices."""
        change, _ = weighted_mean(total, self.max_change)
        return {name: (array + change[name]).astype(np.float32) for name, array in self.slice_of(state, group).items()}

    def _teach_slices(self, weights: Arrays, slices: list[Arrays], x: Array, rng: np.random.Generator) -> Arrays:
        """Step 4, narrowest first, as wider slices build on it."""
        if not self.slice_epochs or all(part[WEIGHT].shape == weights[WEIGHT].shape for part in slices):
            return weights
        target = softmax(self._logits(weights, x) / self.temperature)
        training = replace(self, optimiser="adam", learning_rate=self.slice_learning_rate, epochs=1, weight_decay=0)
        weights = {name: array.copy() for name, array in weights.items()}
        by_width = {part[WEIGHT].shape[1]: part for part in [*slices, weights]}
        for _ in range(self.slice_epochs):
            for width in sorted(by_width):
                views = {name: weights[name][corner(like.shape)] for name, like in by_width[width].items()}
                for name, array in training._imitate(views, x, target, rng).items():
                    views[name][...] = array
        return weights

    @property
    def _distilling(self) -> "FedFD":
        """These settings, with the coordinator's plain gradient descent in place of the meters' training."""
        rate, epochs = self.distil_learning_rate, self.distil_epochs
        return replace(
            self, optimiser="sgd", learning_rate=rate, image_learning_rate=rate, epochs=epochs, weight_decay=0
        )

    def _features(self, weights: Arrays, x: Array) -> Array:
        return extractor_type(weights)(weights, self).features(x)

    def _logits(self, weights: Arrays, x: Array) -> Array:
        return head_logits(weights, self._features(weights, x))

    def _imitate(self, weights: Arrays, x: Array, target: Array, rng: np.random.Generator) -> Arrays:
        """Return the network after training its extractor and head on soft targets, rows × classes."""
        return self.fitted(weights, x, target, rng, partial(kl_divergence, temperature=self.temperature))


def feature_loss(h: Array, projection: Array, features: Array, temperature: float) -> tuple[float, Array, Array]:
    """Return KL(softmax(e_d) ‖ softmax(M_d·f(x))) for one group, and its gradients by f(x) and by M_d."""
    loss, by_projected = kl_divergence(h @ projection.T, softmax(features / temperature), temperature)
    return loss, by_projected @ projection, by_projected.T @ h


def orthogonal(free: Array) -> tuple[Array, Callable[[Array], Array]]:
    """Return exp(W) for the skew-symmetric W = free − freeᵀ, and the way from its gradient to that of `free`."""
    from scipy.linalg import expm, expm_frechet  # A meter has no scipy.

    skew = np.subtract(free, free.T, dtype=np.float64)

    def back(gradient: Array) -> Array:
        by_skew: Array = expm_frechet(skew.T, gradient, compute_expm=False)
        return by_skew - by_skew.T

    return expm(skew).astype(free.dtype), back


def unconstrained(free: Array) -> tuple[Array, Callable[[Array], Array]]:
    """The ablation: any matrix, which starts at the identity as the orthogonal one does."""
    return np.eye(len(free), dtype=free.dtype) + free, lambda gradient: gradient
