"""FedFD, the coordinator half: HeteroFL's average, then each group's features distilled into the whole."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np

from coordinator.methods.averaging import weighted_mean
from coordinator.methods.base import Fleet, Total
from coordinator.methods.heterofl import SlicedAggregator
from coordinator.methods.projection import orthogonal, unconstrained
from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.settings import require_range
from edge_sdk.learning.averaging import nest, unnest
from edge_sdk.learning.extractors import extractor_type
from edge_sdk.learning.head import BIAS, WEIGHT, corner, grow_head, head_gradients, head_logits
from edge_sdk.learning.losses import kl_divergence, softmax
from edge_sdk.learning.optimisers import OPTIMISERS, batches
from edge_sdk.methods.heterofl import HeteroFLSettings


@dataclass(frozen=True)
class FedFDSettings(HeteroFLSettings):
    """The `[fedfd]` table. `distil`, `shared_projection` and `orthogonal` are the paper's ablations."""

    distil: Literal["features", "logits"] = "features"
    shared_projection: bool = False
    orthogonal: bool = True
    temperature: float = 1.0
    distil_epochs: int = 2
    distil_learning_rate: float = 0.01
    slice_epochs: int = 5
    """Ours: the narrower slices then learn the whole network's answers. 0 is the paper's method."""
    slice_learning_rate: float = 0.01
    whole_teaches: bool = True
    """Ours: the group that holds the whole network is a teacher too. The paper's loss leaves it out."""
    projections_step: Literal["epoch", "batch"] = "epoch"
    """Ours is once an epoch, as the exponential is dear. The paper's is with the network, on each batch."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("temperature", self.temperature, 1e-3, 1e3)
        for name in ("distil", "slice"):
            require_range(f"{name}_epochs", getattr(self, f"{name}_epochs"), 0, 10_000)
            require_range(f"{name}_learning_rate", getattr(self, f"{name}_learning_rate"), 1e-9, 100)


class FedFD(SlicedAggregator[FedFDSettings]):
    """Adds `FAMILY/projections/GROUP` to the state."""

    settings_type = FedFDSettings
    needs_public = True
    alone: ClassVar[Mapping[str, Any]] = {"min_holders": 1, "distil_epochs": 0, "slice_epochs": 0}

    def stepped(self, state: Arrays, totals: Mapping[str, Total], fleet: Fleet) -> Arrays:
        averaged, settings = super().stepped(state, totals, fleet), self.settings
        for family, members in self.families(totals, fleet).items() if fleet.public_size else ():
            x, rng = fleet.groups[members[0]].public(), np.random.default_rng(fleet.seed)
            weights, projections = (unnest(f"{family}/{part}", averaged) for part in ("weights", "projections"))
            teachers = {}
            for name in members:
                change, _ = weighted_mean(totals[name], self.settings.max_change)
                received = self.part(state, fleet.groups[name])
                teachers[name] = {n: (a + change[n]).astype(np.float32) for n, a in received.items()}
            if settings.distil == "logits":
                target = softmax(
                    np.mean([_logits(t, x, settings) for t in teachers.values()], 0) / settings.temperature
                )
                weights = _imitate(weights, x, target, _distilling(settings), rng)
            elif settings.distil_epochs:
                features = {name: extractor_type(t)(t, settings).features(x) for name, t in teachers.items()}
                weights, projections = distil_features(weights, projections, features, x, settings, rng)
            kin = [self.part(state, group) for group in fleet.groups.values() if self.family(group) == family]
            weights = teach_slices(weights, kin, x, settings, rng)
            averaged |= nest(f"{family}/weights", weights) | nest(f"{family}/projections", projections)
        return averaged


def feature_loss(h: Array, projection: Array, features: Array, temperature: float) -> tuple[float, Array, Array]:
    """Return KL(softmax(e_d) ‖ softmax(M_d·f(x))) for one group, and its gradients by f(x) and by M_d."""
    loss, by_projected = kl_divergence(h @ projection.T, softmax(features / temperature), temperature)
    return loss, by_projected @ projection, by_projected.T @ h


def distil_features(
    weights: Arrays,
    projections: Arrays,
    features: Arrays,
    x: Array,
    settings: FedFDSettings,
    rng: np.random.Generator,
) -> tuple[Arrays, Arrays]:
    """Minimise the mean of `feature_loss` over the groups, by the extractor and by the projections."""
    size, training = weights[WEIGHT].shape[1], _distilling(settings)
    features = {group: e for group, e in features.items() if settings.whole_teaches or e.shape[1] < size}
    if not features:
        return weights, projections
    student = extractor_type(weights)(weights, training)
    owner = {group: "shared" if settings.shared_projection else group for group in features}
    free = {name: projections.get(name, np.zeros((size, size), np.float32)).copy() for name in owner.values()}
    optimiser = OPTIMISERS[training.optimiser](free, training.learning_rate)
    epochs = [list(batches(len(x), settings.batch_size, rng)) for _ in range(training.epochs)]
    for stretch in epochs if settings.projections_step == "epoch" else [[rows] for each in epochs for rows in each]:
        matrices = {name: (orthogonal if settings.orthogonal else unconstrained)(a) for name, a in free.items()}
        by_matrix = {name: np.zeros((size, size), np.float32) for name in free}
        for rows in stretch:
            h = student.forward(x[rows])
            by_h = np.zeros_like(h)
            for group, e in features.items():
                m = matrices[owner[group]][0][: e.shape[1]]
                _, to_h, to_m = feature_loss(h, m, e[rows], settings.temperature)
                by_h += to_h / len(features)
                by_matrix[owner[group]][: len(m)] += to_m / len(features)
            student.step(by_h)
        optimiser.step({name: matrices[name][1](gradient) for name, gradient in by_matrix.items()})
    return weights | student.arrays(), projections | free


def teach_slices(
    weights: Arrays, slices: list[Arrays], x: Array, settings: FedFDSettings, rng: np.random.Generator
) -> Arrays:
    """Train each slice towards the whole network's answers, narrowest first, as wider ones build on it."""
    if not settings.slice_epochs or all(part[WEIGHT].shape == weights[WEIGHT].shape for part in slices):
        return weights
    target, rate = softmax(_logits(weights, x, settings) / settings.temperature), settings.slice_learning_rate
    training = replace(settings, optimiser="adam", learning_rate=rate, epochs=1, weight_decay=0)
    weights = {name: array.copy() for name, array in weights.items()}
    shapes = {part[WEIGHT].shape[1]: {name: a.shape for name, a in part.items()} for part in [*slices, weights]}
    for _ in range(settings.slice_epochs):
        for width in sorted(shapes):
            part = {name: weights[name][corner(shape)] for name, shape in shapes[width].items()}
            for name, array in _imitate(part, x, target, training, rng).items():
                part[name][...] = array
    return weights


def _distilling(settings: FedFDSettings) -> FedFDSettings:
    rate, epochs = settings.distil_learning_rate, settings.distil_epochs
    return replace(
        settings, optimiser="sgd", learning_rate=rate, image_learning_rate=rate, epochs=epochs, weight_decay=0
    )


def _logits(weights: Arrays, x: Array, settings: FedFDSettings) -> Array:
    return head_logits(weights, extractor_type(weights)(weights, settings).features(x))


def _imitate(weights: Arrays, x: Array, target: Array, training: FedFDSettings, rng: np.random.Generator) -> Arrays:
    """Return the network after training its extractor and head on soft targets."""
    student, head = extractor_type(weights)(weights, training), grow_head(weights, len(weights[BIAS]))
    optimiser = OPTIMISERS[training.optimiser](head, training.learning_rate)
    for _ in range(training.epochs):
        for rows in batches(len(x), training.batch_size, rng):
            h = student.forward(x[rows])
            _, by_logits = kl_divergence(head_logits(head, h), target[rows], training.temperature)
            student.step(by_logits @ head[WEIGHT])
            optimiser.step(head_gradients(h, by_logits))
    return student.arrays() | head
