"""A weighted mean as a sum: each meter sends its weight, and its arrays times that weight.

Weights lie between 0 and 1, so an array's own bound is the bound of the sum's field. A noisy sum has no weights:
every home counts the same, and is bounded by the length of its arrays.
"""

import logging
from collections.abc import Mapping

import numpy as np

from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.sums import Field, Request
from firmware_bridge.core.errors import SettingError

TOTAL_WEIGHT = "weight"
WEIGHTED = "weighted"
USUAL_EXAMPLES = "usual_examples"
"""In a request: the mean number of examples that the fleet's homes have declared."""
MOST_HOMES = 4.0
"""No home weighs more than this many usual ones."""

_log = logging.getLogger(__name__)


def nest(prefix: str, arrays: Mapping[str, Array]) -> Arrays:
    """Put `prefix/` before each name."""
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def unnest(prefix: str, arrays: Mapping[str, Array]) -> Arrays:
    """Return the arrays that `nest` put under `prefix`, by their own names."""
    start = f"{prefix}/"
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}


def weighted_layout(like: Mapping[str, Array], bound: float) -> dict[str, Field]:
    """Declare what `weighted` returns for arrays of these shapes, with values within ±`bound`."""
    fields = {name: Field(array.shape, bound) for name, array in nest(WEIGHTED, like).items()}
    return {TOTAL_WEIGHT: Field((1,), 1.0)} | fields


def weighted(arrays: Mapping[str, Array], weight: float, request: Request) -> Arrays:
    """Return one meter's part in a weighted mean.

    Args:
        arrays: With the names and shapes of the `mean_request`, and within its bound.
        weight: From 0 to 1. With noise it is left out, and every home counts the same.
        request: The one that is being answered.
    """
    if request.noise:
        return nest(WEIGHTED, arrays)
    return {TOTAL_WEIGHT: np.array([weight])} | nest(WEIGHTED, {n: weight * a for n, a in arrays.items()})


def by_examples(change: Arrays, request: Request, declared: int) -> Arrays:
    """Return one meter's part in a mean of changes in which homes weigh by their examples.

    Two exact sums would give away a weight that travelled with them. So a home weighs its change by the examples that
    it `declared`, against the fleet's mean, and every home reports the same weight.
    """
    usual = request.parameters.get(USUAL_EXAMPLES)
    homes = min(declared / usual, MOST_HOMES) if declared and usual else 1.0
    return weighted({name: homes * array for name, array in change.items()}, 1 / MOST_HOMES, request)


def bounded_change(trained: Mapping[str, Array], received: Mapping[str, Array], max_change: float) -> Arrays:
    """Return trained less received. An array that moved too far keeps its direction, with a warning."""
    changes = {}
    for name, array in trained.items():
        change = np.subtract(array, received[name], dtype=np.float64)
        furthest = float(np.abs(change).max(initial=0))
        if not np.isfinite(furthest):
            raise SettingError(f"training diverged: {name} is no longer finite; lower learning_rate")
        if furthest > max_change:
            _log.warning(
                "%s moved by %.3g in one round, so its update is scaled down to max_change = %g; "
                "raise max_change, or lower learning_rate or epochs",
                name,
                furthest,
                max_change,
            )
            change = change / furthest * max_change
        changes[name] = change
    return changes
