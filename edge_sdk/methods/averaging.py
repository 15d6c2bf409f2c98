"""The coordinator's side of a weighted mean: asking for one, reading it out of a total, and stepping by it.

A meter's side is `weighted` and `by_examples` in `edge_sdk.learning.averaging`.
"""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.sums import Request
from edge_sdk.learning.averaging import MOST_HOMES, TOTAL_WEIGHT, WEIGHTED, unnest, weighted_layout
from edge_sdk.learning.head import grow
from edge_sdk.learning.settings import AveragingSettings
from edge_sdk.methods.base import ImplausibleSum, Total

ROUNDING = 2.0**-21
"""More than fixed-point rounding adds to one meter's value, as a share of its field's bound."""


def mean_request(name: str, like: Mapping[str, Array], bound: float, **parameters: Any) -> Request:
    """Ask for a weighted mean.

    Args:
        name: Of the sum, unique in its round.
        like: Arrays with the names and shapes that each meter passes to `weighted`.
        bound: No meter's value may exceed this in magnitude.
        parameters: Plain values for the meters to read in `Request.parameters`.
    """
    return Request(name, weighted_layout(like, bound), parameters)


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
