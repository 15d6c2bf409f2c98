"""The linear head: `head.weight` is classes × features, and `head.bias` has one value a class."""

import numpy as np

from edge_sdk.core.arrays import Array, Arrays, grow
from edge_sdk.learning.losses import softmax

WEIGHT, BIAS = "head.weight", "head.bias"


def new_head(classes: int, features: int) -> Arrays:
    """Return a head that favours no class."""
    return {WEIGHT: np.zeros((classes, features), np.float32), BIAS: np.zeros(classes, np.float32)}


def grow_head(head: Arrays, classes: int) -> Arrays:
    """Return a copy of the head, with a row of zeros for each class that it lacks."""
    return {name: grow(head[name], (classes, *head[name].shape[1:])) for name in (WEIGHT, BIAS)}


def fits(saved: Arrays, weights: Arrays) -> bool:
    """Whether `saved` has each of a network's weights in the same shape, but perhaps for fewer classes."""
    skipped = {name: int(name in (WEIGHT, BIAS)) for name in weights}
    return all(name in saved and saved[name].shape[at:] == weights[name].shape[at:] for name, at in skipped.items())


def head_logits(head: Arrays, features: Array) -> Array:
    """Return rows × classes."""
    logits: Array = features @ head[WEIGHT].T + head[BIAS]
    return logits


def head_gradients(features: Array, by_logits: Array) -> Arrays:
    """Turn a loss's gradient by the logits into its gradients by the head."""
    return {WEIGHT: by_logits.T @ features, BIAS: by_logits.sum(0)}


def known_probabilities(logits: Array, known: Array) -> Array:
    """Return the softmax over the classes marked in `known`, and zero for the others."""
    if not known.any():
        return np.zeros_like(logits)
    return softmax(np.where(known, logits, -np.inf))


def ridge_solution(x: Array, targets: Array, penalty: float) -> Array:
    """Return (XᵀX + λI)⁻¹XᵀY. That equals Xᵀ(XXᵀ + λI)⁻¹Y, which is the smaller system with few examples."""
    examples, features = x.shape
    if examples < features:
        return np.asarray(x.T @ np.linalg.solve(x @ x.T + penalty * np.eye(examples), targets))
    return np.linalg.solve(x.T @ x + penalty * np.eye(features), x.T @ targets)
