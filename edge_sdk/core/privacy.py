"""How much a household may reveal, and the arithmetic that turns noise into that measure.

A noisy sum holds Gaussian noise whose deviation is z times the most that one home can move it. We call 1/z² its
*cost* to each home in it. Costs add up: any number of sums together are exactly one Gaussian mechanism of their total
cost (Dong et al. 2022, Corollary 3.3). People are shown the ε of differential privacy that a total comes to.
"""

import functools
import math
from collections.abc import Callable

YEARLY_EPSILON = 8.0
"""A household's budget for a year, all sums together, unless it chooses another."""
DELTA = 1e-5
YEAR_S = 365 * 86_400.0
MOST_EPSILON = 100.0


def gaussian_delta(cost: float, epsilon: float) -> float:
    """Return the exact δ at which a cost above zero is ε-private (Balle and Wang 2018, Theorem 8)."""
    half, shift = math.sqrt(cost) / 2, epsilon / math.sqrt(cost)
    below, above = (math.erfc(bound / math.sqrt(2)) / 2 for bound in (shift - half, shift + half))
    return below - math.exp(epsilon) * above


def epsilon_of(cost: float) -> float:
    """Return the ε of a total cost, at `DELTA`."""
    return _greatest(lambda epsilon: gaussian_delta(cost, epsilon) > DELTA, 5 * MOST_EPSILON) if cost > 0 else 0.0


@functools.cache
def cost_of(epsilon: float) -> float:
    """Return the greatest total cost that keeps within an ε, at `DELTA`."""
    return _greatest(lambda cost: gaussian_delta(cost, epsilon) <= DELTA, 2 * MOST_EPSILON) if epsilon > 0 else 0.0


def _greatest(holds: Callable[[float], bool], high: float) -> float:
    """Return the greatest number from 0 to `high` for which something holds, by bisection. A meter has no scipy."""
    low = 0.0
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low
