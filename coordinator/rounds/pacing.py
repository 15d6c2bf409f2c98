"""How a fleet spreads its homes' privacy budgets over the year.

What a training job teaches grows with its cost, and with the square of its homes. So a fleet that is too small spends
little, and keeps its budgets for when it has grown. One that is large enough spends a quarter of a year's at once. A
still larger one needs less, and can therefore learn more often. Costs are those of `edge_sdk.core.privacy`.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable

from coordinator.summing.noise import FULL_SHARE, cost_for
from edge_sdk.core.privacy import YEAR_S
from edge_sdk.methods.method import Method

_SHARES = [FULL_SHARE / 2**halvings for halvings in range(5)]
"""Of a year's budget. There are few, since every meter is told of each change."""
_MOST_JOBS = 12  # In a year, among the same homes.


def job_cost(method: Method, budgets: Iterable[float], most: int) -> float:
    """Return what a job should cost, given the budgets of the homes that are ready, of which `most` are called."""
    if method.epsilon is not None:
        return cost_for(method.epsilon)
    rising = sorted(budgets)

    def homes(share: float) -> int:
        """How many of those called can afford it."""
        return min(len(rising) - bisect_left(rising, share * cost_for()), most)

    def suits(share: float) -> bool:
        size = homes(share) / method.homes_needed
        return size > 0 and share <= math.sqrt(2) * FULL_SHARE * min(size**2, 2 / size)  # To the nearest halving.

    suitable = [_SHARES[-1], *filter(suits, _SHARES)]
    best: float = max(suitable, key=lambda share: share * homes(share) ** 2)
    return best * cost_for()


def pause_s(method: Method, cost: float, called_share: float) -> float:
    """Return how long a budget takes to earn a job back, when only a share of the homes is in each round.

    An operator who sets a method's `epsilon` has no pause, and meters sit out once their budgets are spent.
    """
    if method.epsilon is not None:
        return 0.0
    return YEAR_S * max(cost / cost_for(), 1 / _MOST_JOBS) * called_share
