"""FedCACP's context-aware conditional policy, which shares each feature between two heads.

Equation numbers are the paper's. Each function returns its value and the way back through it.
"""

import math
from collections.abc import Callable

import numpy as np

from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.learning.losses import softmax

_ATTENTION = ("gate.query", "gate.key", "gate.value")
_NORM_EPSILON = 1e-5


def new_gate(features: int, rng: np.random.Generator) -> Arrays:
    """Return an untrained gate for this many features."""
    shapes = dict.fromkeys(_ATTENTION, (features, features)) | {"gate.weight": (2 * features, features)}
    gate = {name: rng.normal(0, features**-0.5, shape).astype(np.float32) for name, shape in shapes.items()}
    zeros = {name: np.zeros(2 * features, np.float32) for name in ("gate.bias", "gate.shift")}
    return gate | zeros | {"gate.scale": np.ones(2 * features, np.float32)}


def context(gate: Arrays, rows: Array, heads: int) -> tuple[Array, Callable[[Array], Arrays]]:
    """Return v/‖v‖ for the personal head's `rows`, and a function from its gradient to the attention's."""
    rows = rows.copy()  # The way back is taken an epoch later, when the head has moved.
    # Queries, keys and values are each a list, with one array of classes × its share of the features for each head.
    q, k, v = (np.array_split(rows @ gate[name], min(heads, rows.shape[1]), axis=1) for name in _ATTENTION)  # (4)
    attention = [softmax(a @ b.T / math.sqrt(a.shape[1])) for a, b in zip(q, k, strict=True)]  # (5)
    mean = np.concatenate([a.mean(0) @ values for a, values in zip(attention, v, strict=True)])  # (6)
    length = float(np.linalg.norm(mean)) or 1.0  # An untrained head has no context.
    unit = mean / length

    def back(by_unit: Array) -> Arrays:
        # `by_x` is the loss's gradient by x. Each step undoes one above, from the last to the first.
        by_mean = (by_unit - unit * (unit @ by_unit)) / length
        parts = []
        for n, (a, by_output) in enumerate(zip(attention, np.array_split(by_mean, len(q)), strict=True)):
            by_attention = v[n] @ by_output / len(rows)
            by_scores = a * (by_attention - (a @ by_attention)[:, None]) / math.sqrt(len(by_output))
            parts.append((by_scores @ k[n], by_scores.T @ q[n], np.outer(a.mean(0), by_output)))
        return {name: rows.T @ np.hstack([part[n] for part in parts]) for n, name in enumerate(_ATTENTION)}

    return unit, back


def global_share(
    gate: Arrays, z: Array, temperature: float, noise: Array | float = 0.0
) -> tuple[Array, Callable[[Array], tuple[Array, Arrays]]]:
    """Return r for the fused features `z`, and a function from its gradient to those of z and the gate.

    A softmax over two logits is the sigmoid of their difference, and the difference of two Gumbel draws
    is logistic: that is `noise`.
    """
    linear = z @ gate["gate.weight"].T + gate["gate.bias"]
    centred = linear - linear.mean(1, keepdims=True)  # Layer normalisation.
    spread = np.sqrt(np.square(centred).mean(1, keepdims=True) + _NORM_EPSILON)
    normed = centred / spread
    a = np.maximum(normed * gate["gate.scale"] + gate["gate.shift"], 0)  # (8)
    first, second = a[:, : z.shape[1]], a[:, z.shape[1] :]
    r = 0.5 + 0.5 * np.tanh((first - second + noise) / (2 * temperature))  # (9)

    def back(by_r: Array) -> tuple[Array, Arrays]:
        by_first = by_r * r * (1 - r) / temperature
        by_a = np.hstack([by_first, -by_first]) * (a > 0)
        by_normed = by_a * gate["gate.scale"]
        along = (by_normed * normed).mean(1, keepdims=True)
        by_linear = (by_normed - by_normed.mean(1, keepdims=True) - normed * along) / spread
        return by_linear @ gate["gate.weight"], {
            "gate.weight": by_linear.T @ z,
            "gate.bias": by_linear.sum(0),
            "gate.scale": (by_a * normed).sum(0),
            "gate.shift": by_a.sum(0),
        }

    return r, back
