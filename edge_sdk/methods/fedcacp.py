"""FedCACP, the meter half: a personal head beside the fleet's, and a gate between them.

Equation numbers are the paper's.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.settings import require_range
from edge_sdk.core.sums import Request
from edge_sdk.learning.gate import context, global_share
from edge_sdk.learning.head import (
    BIAS,
    WEIGHT,
    corner,
    grow,
    grow_head,
    head_gradients,
    head_logits,
    known_probabilities,
)
from edge_sdk.learning.losses import cross_entropy
from edge_sdk.learning.networks import NetworkSettings
from edge_sdk.learning.optimisers import batches
from edge_sdk.methods.base import KNOWN, Contribution, Local
from edge_sdk.methods.fedavg import NetworkLearner


@dataclass(frozen=True)
class FedCACPSettings(NetworkSettings):
    """The `[fedcacp]` table. `gate`, `coral` and `global_head` switch off the parts of the ablation."""

    delta: float = 0.5
    """The personal head's share in the head that is sent."""
    coral: float = 1.0
    """λ, the weight of the alignment loss."""
    temperature: float = 1.0
    """τ of the gate."""
    attention_heads: int = 2
    gate: bool = True
    global_head: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("delta", self.delta, 0, 1)
        require_range("coral", self.coral, 0, 1e6)
        require_range("temperature", self.temperature, 1e-3, 1e3)
        require_range("attention_heads", self.attention_heads, 1, 64)

    @property
    def gated(self) -> bool:
        """Whether there are two heads and a gate between them."""
        return self.gate and self.global_head


def coral(features: Array, reference: Array) -> tuple[float, Array]:
    """Equation 15 and its gradient by `features`, from products of rows: a batch has fewer than it has features."""
    own, other = features - features.mean(0), reference - reference.mean(0)
    degrees, size = max(len(own) - 1, 1), own.shape[1]
    within, across, beyond = own @ own.T, own @ other.T, other @ other.T
    gap = np.square(within).sum() - 2 * np.square(across).sum() + np.square(beyond).sum()
    scale = (degrees * size) ** 2
    return float(gap) / (4 * scale), (within @ own - across @ other) / scale


class FedCACPLearner(NetworkLearner[FedCACPSettings]):
    """Keeps the personal head. A house that has none yet uses the global head in its place."""

    settings_type = FedCACPSettings

    def contribute(self, requests: Mapping[str, Request], local: Local) -> Contribution:
        if not len(local.examples):
            return Contribution({}, local.personal)
        trained = self.train(self.arrays | self._personal_head(local.personal), local, shared=bool(requests))
        head, delta = grow_head(trained, self.classes), self.settings.delta
        mixed = {name: delta * head[name] + (1 - delta) * self.arrays[name] for name in head}  # (14)
        sums = self.answer(requests, trained | mixed, local) if requests else {}
        return Contribution(sums, head | {KNOWN: self.holdings(local.examples)})

    def predict(self, x: Array, personal: Arrays) -> Array:
        own = self.arrays | self._personal_head(personal)
        unit = context(own, own[WEIGHT], self.settings.attention_heads)[0] if self.settings.gated else 0.0
        logits, _ = self.logits(own, self.extractor(own, self.settings).features(x), unit)
        held = grow(personal[KNOWN], (self.classes,)) if personal else False
        return known_probabilities(logits, self.arrays[KNOWN] | held)

    def train(self, start: Arrays, local: Local, shared: bool = True) -> Arrays:
        """Return the extractor, gate and personal head. Unless `shared`, only the head moves."""
        settings, x, y = self.settings, local.examples.x, local.examples.y
        extractor = self.extractor(start, settings)
        reference = extractor.features(x)
        learns_features = shared and bool(extractor.arrays())
        own = {name: array.copy() for name, array in start.items() if name.startswith(("gate.", "head."))}
        optimiser = self.optimiser(own)
        for _ in range(settings.epochs):
            unit: Array | float = 0.0
            by_unit = np.zeros(reference.shape[1], np.float32)
            if settings.gated:
                unit, to_attention = context(own, own[WEIGHT], settings.attention_heads)
            for rows in batches(len(x), settings.batch_size, local.rng):
                h = extractor.forward(x[rows]) if learns_features else reference[rows]
                logits, back = self.logits(own, h, unit, local.rng.logistic(size=h.shape).astype(np.float32))
                by_h, by_z, gradients = back(cross_entropy(logits, y[rows])[1])  # (13)
                by_unit += (by_z * h).sum(0)
                optimiser.step(gradients if shared else {name: gradients[name] for name in (WEIGHT, BIAS)})
                if learns_features:
                    extractor.step(by_h + settings.coral * coral(h, reference[rows])[1])  # (16)
            if settings.gated and shared:
                optimiser.step(to_attention(by_unit * min(1, settings.batch_size / len(x))))
        return extractor.arrays() | own

    def logits(
        self, own: Arrays, h: Array, unit: Array | float, noise: Array | float = 0.0
    ) -> tuple[Array, Callable[[Array], tuple[Array, Array | float, Arrays]]]:
        """Return both heads' summed logits, and a function from their gradient to those of h, z and `own`."""
        settings = self.settings
        r: Array | float = float(settings.global_head)
        s: Array | float = 1.0
        if settings.gated:
            r, to_gate = global_share(own, unit * h, settings.temperature, noise)  # (7) to (9)
            s = 1 - r
        logits = head_logits(own, s * h)  # (10) to (12)
        if settings.global_head:
            logits += head_logits(self.arrays, r * h)

        def back(by_logits: Array) -> tuple[Array, Array | float, Arrays]:
            by_global, by_personal = by_logits @ self.arrays[WEIGHT], by_logits @ own[WEIGHT]
            by_z, gradients = to_gate((by_global - by_personal) * h) if settings.gated else (0.0, {})
            by_h = r * by_global + s * by_personal + unit * by_z
            return by_h, by_z, gradients | head_gradients(s * h, by_logits)

        return logits, back

    def _personal_head(self, personal: Arrays) -> Arrays:
        """Rows for appliances newer than the personal head start as the fleet's."""
        head = grow_head(self.arrays, self.classes)
        for name in head.keys() & personal.keys():
            head[name][corner(personal[name].shape)] = personal[name]
        return head
