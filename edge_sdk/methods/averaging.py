"""A weighted mean as a sum: each meter sends its weight, and its arrays times that weight.

    `mean_request` -> on each meter, `weighted` -> secure sum -> `weighted_mean` -> `server_step`

Weights lie between 0 and 1, so an array's own bound is the bound of the sum's field. A noisy sum has no weights:
every home counts the same, and is bounded by the length of its arrays.
"""

import logging
from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from edge_sdk.core.arrays import Array, Arrays, grow, nest, unnest
from edge_sdk.core.sums import Field, Request
from edge_sdk.learning.settings import AveragingSettings
from edge_sdk.methods.base import ImplausibleSum, Total
from firmware_bridge.core.errors import SettingError

TOTAL_WEIGHT = "weight"
WEIGHTED = "weighted"
USUAL_EXAMPLES = "usual_examples"
"""In a request: the mean number of examples that the fleet's homes have declared."""
MOST_HOMES = 4.0
"""No home weighs more than this many usual ones."""
ROUNDING = 2.0**-21
"""More than fixed-point rounding adds to one meter's value, as a share of its field's bound."""

_log = logging.getLogger(__name__)


# The meter half.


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


# The coordinator half.


def mean_request(name: str, like: Mapping[str, Array], bound: float, **parameters: Any) -> Request:
    """Ask for a weighted mean.

    Args:
        name: Of the sum, unique in its round.
        like: Arrays with the names and shapes that each meter passes to `weighted`.
        bound: No meter's value may exceed this in magnitude.
        parameters: Plain values for the meters to read in `Request.parameters`.
    """
    fields = {key: Field(array.shape, bound) for key, array in nest(WEIGHTED, like).items()}
    return Request(name, {TOTAL_WEIGHT: Field((1,), 1.0)} | fields, parameters)


def weighted_mean(total: Total, bound: float) -> tuple[Arrays, float]:
    """Return the mean of what meters passed to `weighted`, and their total weight.

    In a noisy sum every home weighs 1, and the mean is shrunk by its share of noise.

    Args:
        total: Of a `mean_request`.
        bound: As in that request.

    Raises:
        ImplausibleSum: An exact total is more than values within the bound can make.
    """
    sums = unnest(WEIGHTED, total.arrays)
    if total.noise:
        scale = total.signal / total.meters
        return {name: scale * array for name, array in sums.items()}, total.meters
    weight, slack = float(total.arrays[TOTAL_WEIGHT][0]), total.meters * ROUNDING
    if not 0 < weight <= total.meters + slack:
        raise ImplausibleSum(f"{total.meters} meters cannot have a total weight of {weight:g}")
    for name, array in sums.items():
        if not np.abs(array).max(initial=0) <= bound * (MOST_HOMES * weight + slack):
            raise ImplausibleSum(f"the mean of {name} is more than changes within ±{bound:g} can make it")
    return {name: array / weight for name, array in sums.items()}, weight


def server_step(
    parameters: Arrays,
    change: Arrays,
    moments: Arrays,
    settings: AveragingSettings,
    averaged: Container[str] = (),
) -> tuple[Arrays, Arrays]:
    """Return the next parameters and moments: a plain average, or FedYogi's step.

    Args:
        parameters: The global ones. Those with no change stay as they are.
        change: The meters' mean of local less global.
        moments: FedYogi's. They start empty, and grow with the parameters.
        settings: Which optimiser, and its constants.
        averaged: Names that take the meters' mean whatever the optimiser, such as batch-norm statistics.
    """
    parameters, moments = dict(parameters), dict(moments)
    for name, step in change.items():
        if settings.server == "yogi" and name not in averaged:
            m = grow(moments.get(f"m/{name}", np.zeros(step.shape)), step.shape)
            v = grow(moments.get(f"v/{name}", np.zeros(step.shape)), step.shape)
            m, v, step = _yogi(m, v, -step, settings)
            moments |= {f"m/{name}": m.astype(np.float32), f"v/{name}": v.astype(np.float32)}
        parameters[name] = (parameters[name] + step).astype(np.float32)
    return parameters, moments


def _yogi(m: Array, v: Array, g: Array, settings: AveragingSettings) -> tuple[Array, Array, Array]:
    """Equations 2 to 4 of the FedTP-NILM paper, where g is the global weights less the local ones."""
    m = settings.server_beta1 * m + (1 - settings.server_beta1) * g  # (2)
    v = v - (1 - settings.server_beta2) * np.sign(v - g**2) * g**2  # (3)
    return m, v, -settings.server_learning_rate * m / (np.sqrt(v) + settings.server_epsilon)  # (4)
