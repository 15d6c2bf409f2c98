"""Softmax losses. Each returns its mean over the rows, and that mean's gradient by the logits."""

from collections.abc import Callable

import numpy as np

from edge_sdk.core.arrays import Array

Loss = Callable[[Array, Array], tuple[float, Array]]


def log_softmax(logits: Array) -> Array:
    """Return log probabilities along the last axis."""
    shifted = logits - logits.max(-1, keepdims=True)
    result: Array = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    return result


def softmax(logits: Array) -> Array:
    """Return probabilities along the last axis."""
    result: Array = np.exp(log_softmax(logits))
    return result


def cross_entropy(logits: Array, labels: Array) -> tuple[float, Array]:
    """Score rows × classes logits against one class index a row."""
    log_p, rows = log_softmax(logits), np.arange(len(labels))
    gradient = np.exp(log_p)
    gradient[rows, labels] -= 1
    return -float(log_p[rows, labels].sum()) / len(labels), gradient / len(labels)


def kl_divergence(logits: Array, targets: Array, temperature: float = 1.0) -> tuple[float, Array]:
    """KL(targets ‖ softmax(logits / temperature)), with no factor of temperature².

    A row of `targets` is a distribution, or all zeros to leave that row out.
    """
    log_p = log_softmax(logits / temperature)
    loss = (targets * (np.log(np.where(targets > 0, targets, 1)) - log_p)).sum()
    gradient = np.exp(log_p) * targets.sum(-1, keepdims=True) - targets
    return float(loss) / len(logits), gradient / (temperature * len(logits))
