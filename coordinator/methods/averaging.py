"""Weighted means out of secure sums, and the coordinator's step: a plain average, or FedYogi."""

from collections.abc import Container

import numpy as np

from coordinator.methods.base import ImplausibleSum, Total
from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.learning.averaging import MOST_HOMES, TOTAL_WEIGHT, WEIGHTED, unnest
from edge_sdk.learning.head import grow
from edge_sdk.learning.settings import AveragingSettings

ROUNDING = 2.0**-21
"""More than fixed-point rounding adds to one meter's value, as a share of its field's bound."""


def weighted_mean(total: Total, bound: float) -> tuple[Arrays, float]:
    """Return the mean of what meters passed to `weighted`, each within ±`bound`, and their total weight.

    A noisy mean is shrunk by its share of noise.
    """
    if total.noise:
        scale = total.signal / total.meters
        return {name: scale * array for name, array in unnest(WEIGHTED, total.arrays).items()}, total.meters
    weight, slack = float(total.arrays[TOTAL_WEIGHT][0]), total.meters * ROUNDING
    if not 0 < weight <= total.meters + slack:
        raise ImplausibleSum(f"{total.meters} meters cannot have a total weight of {weight:g}")
    sums = unnest(WEIGHTED, total.arrays)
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
    """Return the next parameters and moments, given the meters' mean change: local less global.

    `moments` starts empty, and grows with the parameters. Arrays named in `averaged`, such as batch-norm
    statistics, take the meters' mean whatever the optimiser. Arrays with no change stay as they are.
    """
    parameters, moments = dict(parameters), dict(moments)
    for name, step in change.items():
        if settings.server == "yogi" and name not in averaged:
            keys = f"m/{name}", f"v/{name}"
            m, v = (grow(moments[k], step.shape) if k in moments else np.zeros(step.shape) for k in keys)
            m, v, step = _yogi(m, v, -step, settings)
            moments |= {keys[0]: m.astype(np.float32), keys[1]: v.astype(np.float32)}
        parameters[name] = (parameters[name] + step).astype(np.float32)
    return parameters, moments


def _yogi(m: Array, v: Array, g: Array, settings: AveragingSettings) -> tuple[Array, Array, Array]:
    """Equations 2 to 4 of the FedTP-NILM paper, where g is the global weights less the local ones."""
    m = settings.server_beta1 * m + (1 - settings.server_beta1) * g  # (2)
    v = v - (1 - settings.server_beta2) * np.sign(v - g**2) * g**2  # (3)
    return m, v, -settings.server_learning_rate * m / (np.sqrt(v) + settings.server_epsilon)  # (4)
