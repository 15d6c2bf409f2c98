"""Moving a linear head in a few public directions.

The directions are the leading ones of public features, whitened. In that basis plain gradient steps converge in a few
rounds, and there are few values to add noise to. A model carries them as a file of features × directions.
"""

import math

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.learning.losses import softmax

STEP, DIRECTIONS = "step", "directions"
"""The field of a sum of steps, and the model's file."""


def bounded_rows(x: Array) -> Array:
    """Return flat rows of norm 1 at most, which bounds what any one example can add."""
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
        along: Examples × directions: their features in that basis.
        logits: Examples × classes, from the present head.
        labels: The column of each example's class.
    """
    errors = np.eye(logits.shape[1])[labels] - softmax(logits)
    return np.asarray(along.T @ (errors * even_weights(labels, labels)[:, None]))


def correction(along: Array, errors: Array, penalty: float) -> Array:
    """Return directions × classes: the move that best makes up rows × classes of errors, by ridge regression."""
    return np.asarray(np.linalg.solve(along.T @ along + penalty * np.eye(along.shape[1]), along.T @ errors))
