"""FedCACP: a personal head beside the fleet's, and a gate that splits each feature between them.

    x -> extractor -> h -> gate -+- r·h -> global head, frozen --+-> logits
                            ^    +- s·h -> personal head --------+
                            +-- context: attention over the personal head's rows

Equation numbers are the paper's. The attention and the gate, (4) to (9), are in `edge_sdk.learning.gate`. The
coordinator averages the extractor, the mixed head and the gate (3), which is FedAvg. The gate draws no noise at
inference, and a house that took no part uses the global head in place of a personal one.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

import numpy as np

from edge_sdk.core.arrays import Array, Arrays, corner, grow
from edge_sdk.core.settings import Range
from edge_sdk.core.sums import Request
from edge_sdk.learning.extractors import extractor_type
from edge_sdk.learning.gate import context, global_share, new_gate
from edge_sdk.learning.head import BIAS, WEIGHT, grow_head, head_gradients, head_logits, known_probabilities
from edge_sdk.learning.losses import cross_entropy
from edge_sdk.learning.networks import Network
from edge_sdk.learning.optimisers import batches
from edge_sdk.methods.base import KNOWN, Contribution, Group, Local
from edge_sdk.methods.fedavg import FedAvg, optimiser_for
from edge_sdk.methods.learner import Learner

_MOST_GATED_FEATURES = 1024
"""The gate has five weights for each pair of features: 84 million on VGG16's 4,096."""
_Backward = Callable[[Array], tuple[Array, Array | float, Arrays]]
"""From a loss's gradient by the logits to its gradients by the features h, the gate's input z, and the weights."""


@dataclass(frozen=True)
class FedCACP(FedAvg):
    """The `[fedcacp]` table. `gate`, `coral` and `global_head` switch off the parts of the paper's ablation."""

    delta: Annotated[float, Range(0, 1)] = 0.5
    """The personal head's share in the head that is sent."""
    coral: Annotated[float, Range(0, 1e6)] = 1.0
    """λ, the weight of the alignment loss."""
    temperature: Annotated[float, Range(1e-3, 1e3)] = 1.0
    """τ of the gate."""
    attention_heads: Annotated[int, Range(1, 64)] = 2
    gate: bool = True
    global_head: bool = True

    personal = True
    # At a higher rate the gate's random draws decide the update, and one example changes all of it.
    noisy_defaults: ClassVar[Mapping[str, Any]] = {**FedAvg.noisy_defaults, "learning_rate": 0.1}

    @property
    def gated(self) -> bool:
        """Whether there are two heads and a gate between them."""
        return self.gate and self.global_head

    # The meter half, which keeps the personal head.

    def answer_sums(self, learner: Learner, requests: Mapping[str, Request], local: Local) -> Contribution:
        if not len(local.examples):
            return Contribution({})
        trained = self._personalised(learner, local, shared=bool(requests))
        head = grow_head(trained, learner.classes)
        mixed = {name: self.delta * head[name] + (1 - self.delta) * learner.arrays[name] for name in head}  # (14)
        sums = self.changes(learner, requests, trained | mixed, local) if requests else {}
        return Contribution(sums, head | {KNOWN: learner.task.holdings(local.examples)})

    def class_probabilities(self, learner: Learner, x: Array, personal: Arrays) -> Array:
        own = _with_personal_head(learner, personal)
        unit = context(own, own[WEIGHT], self.attention_heads)[0] if self.gated else 0.0
        logits, _ = self.logits(learner.arrays, own, extractor_type(own)(own, self).features(x), unit)
        held = grow(personal[KNOWN], (learner.classes,)) if personal else False
        return known_probabilities(logits, learner.arrays[KNOWN] | held)

    def logits(
        self, received: Arrays, own: Arrays, h: Array, unit: Array | float, noise: Array | float = 0.0
    ) -> tuple[Array, _Backward]:
        """Return both heads' summed logits, rows × classes, and the way back.

        Args:
            received: Holds the global head.
            own: Holds the personal head and the gate.
            h: Rows × features.
            unit: The context vector, of length 1.
            noise: The gate's logistic draws, in training.
        """
        r: Array | float = float(self.global_head)
        s: Array | float = 1.0
        if self.gated:
            r, to_gate = global_share(own, unit * h, self.temperature, noise)  # (7) to (9)
            s = 1 - r
        logits = head_logits(own, s * h)  # (10) to (12)
        if self.global_head:
            logits += head_logits(received, r * h)

        def back(by_logits: Array) -> tuple[Array, Array | float, Arrays]:
            by_global, by_personal = by_logits @ received[WEIGHT], by_logits @ own[WEIGHT]
            by_z, gradients = to_gate((by_global - by_personal) * h) if self.gated else (0.0, {})
            by_h = r * by_global + s * by_personal + unit * by_z
            return by_h, by_z, gradients | head_gradients(s * h, by_logits)

        return logits, back

    def _personalised(self, learner: Learner, local: Local, *, shared: bool) -> Arrays:
        """Return the extractor, gate and personal head after a round. Unless `shared`, only the head moves."""
        x, y = local.examples.x, local.examples.y
        start = _with_personal_head(learner, local.personal)
        extractor = extractor_type(start)(start, self)
        reference = extractor.features(x)  # The global extractor's, which CORAL keeps the new features near.
        learns_features = shared and bool(extractor.arrays())
        own = {name: array.copy() for name, array in start.items() if name.startswith(("gate.", "head."))}
        optimiser = optimiser_for(self, own)
        for _ in range(self.epochs):
            unit: Array | float = 0.0
            by_unit = np.zeros(reference.shape[1], np.float32)
            if self.gated:  # The context is fixed for an epoch, so the attention takes one step at its end.
                unit, to_attention = context(own, own[WEIGHT], self.attention_heads)  # (4) to (6)
            for rows in batches(len(x), self.batch_size, local.rng):
                h = extractor.forward(x[rows]) if learns_features else reference[rows]
                noise = local.rng.logistic(size=h.shape).astype(np.float32)
                logits, back = self.logits(learner.arrays, own, h, unit, noise)
                by_h, by_z, gradients = back(cross_entropy(logits, y[rows])[1])  # (13)
                by_unit += (by_z * h).sum(0)
                optimiser.step(gradients if shared else {name: gradients[name] for name in (WEIGHT, BIAS)})
                if learns_features:
                    extractor.step(by_h + self.coral * coral(h, reference[rows])[1])  # (16)
            if self.gated and shared:
                optimiser.step(to_attention(by_unit * min(1, self.batch_size / len(x))))
        return extractor.arrays() | own

    # The coordinator half, which adds the gate to FedAvg's network.

    def whole_network(self, group: Group) -> Network:
        network = super().whole_network(group)
        if self.network == "auto" and network.features > _MOST_GATED_FEATURES:
            return replace(network, kind="mlp")
        return network

    def first_weights(self, network: Network, rng: np.random.Generator) -> Arrays:
        weights = super().first_weights(network, rng)
        return weights | new_gate(network.features, rng) if self.gated else weights


def coral(features: Array, reference: Array) -> tuple[float, Array]:
    """Equation 15 and its gradient by `features`, from products of rows: a batch has fewer than it has features."""
    own, other = features - features.mean(0), reference - reference.mean(0)
    degrees, size = max(len(own) - 1, 1), own.shape[1]
    within, across, beyond = own @ own.T, own @ other.T, other @ other.T
    gap = np.square(within).sum() - 2 * np.square(across).sum() + np.square(beyond).sum()
    scale = (degrees * size) ** 2
    return float(gap) / (4 * scale), (within @ own - across @ other) / scale


def _with_personal_head(learner: Learner, personal: Arrays) -> Arrays:
    """Return the model with the meter's head. Rows for appliances newer than that start as the fleet's."""
    head = grow_head(learner.arrays, learner.classes)
    for name in head.keys() & personal.keys():
        head[name][corner(personal[name].shape)] = personal[name]
    return learner.arrays | head
