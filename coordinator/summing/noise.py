"""The coordinator's half of the noise: how much a sum asks for, and how far its total is believed.

Every noisy sum of every method passes through `with_noise` on its way out, and `weighed` on its way back. Costs are
those of `edge_sdk.core.privacy`.
"""

import functools
import math
from dataclasses import replace

import numpy as np

from edge_sdk.core.extras import naming_extras
from edge_sdk.core.privacy import DELTA, YEARLY_EPSILON
from edge_sdk.core.sums import Noise, Request
from edge_sdk.methods.base import ImplausibleSum, Sum, Total
from edge_sdk.methods.method import Method
from edge_sdk.protocol.noise import reach

FULL_SHARE = 1 / 4
"""The most of a year's budget that one job takes by default."""
_SIGNAL_TO_NOISE = 3.0  # In power, of a job at the full share among a method's `homes_needed`.
_MARGIN = 0.9999  # A meter checks each cost by its own arithmetic, and shares that add up to 1 must still fit.
_HEADROOM = 1.5  # A meter that guards against colluders adds more noise than it is asked for: 7% more, by default.
_MOST_DEVIATIONS = 7.0  # An honest total is longer than this allows once in 10¹⁰ sums.


@functools.cache
def cost_for(epsilon: float = YEARLY_EPSILON) -> float:
    """Return the total cost that keeps a household within an ε."""
    with naming_extras():
        from dp_accounting.gaussian_mechanism import get_sigma_gaussian
    return _MARGIN / float(get_sigma_gaussian(epsilon, DELTA)) ** 2


def noisy_request(request: Request, clip: float, cost: float, least: int) -> Request:
    """Return a request that costs each home `cost`, and that is opened only with `least` survivors or more."""
    noise = Noise(clip, clip / math.sqrt(cost * (least - 1)))
    bound = reach(replace(noise, deviation=_HEADROOM * noise.deviation))
    layout = {name: replace(field, bound=bound) for name, field in request.layout.items()}
    return replace(request, layout=layout, least_meters=least, noise=noise)


def with_noise(planned: Sum, method: Method, job_cost: float, called: int, min_meters: int) -> Sum:
    """Return a method's sum as it is put to `called` meters, at its part of a job's cost."""
    cost = job_cost / method.rounds * planned.share
    least = max(min_meters, math.floor(method.surviving_share * called))
    return replace(planned, request=noisy_request(planned.request, planned.clip or method.clip, cost, least))


def signal_share(method: Method, job_cost: float, homes: int) -> float:
    """Return how much of a mean over some homes is signal, from 0 to 1.

    The noise in a sum does not grow with its homes, so the power of the signal over it grows with their square. A step
    that is shrunk by this share has the least expected error, as in Wiener's filter.
    """
    ratio = _SIGNAL_TO_NOISE * (homes / method.homes_needed) ** 2 * job_cost / (FULL_SHARE * cost_for())
    return ratio / (1 + ratio)


def weighed(total: Total, method: Method, job_cost: float) -> Total:
    """Return a total with its share of signal, or raise `ImplausibleSum` if honest meters cannot have made it."""
    if total.noise is None:
        return total
    values = sum(array.size for array in total.arrays.values())
    length = math.sqrt(sum(float(np.square(array).sum()) for array in total.arrays.values()))
    if length > total.meters * total.noise.clip + total.deviation * (math.sqrt(values) + _MOST_DEVIATIONS):
        raise ImplausibleSum(f"the total is longer than {total.meters} clipped updates and their noise can make it")
    return replace(total, signal=signal_share(method, job_cost, total.meters))
