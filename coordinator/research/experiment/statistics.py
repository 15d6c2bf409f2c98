"""Mean scores, their intervals, and whether two rows differ by more than chance.

A mean is uncertain for two reasons: other seeds would train otherwise, and other houses would score otherwise. Seeds
all reuse the same houses, so their spread shows only the first. The second comes from the jackknife, which leaves
each tested house out in turn and scores the rest. The two variances are added.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

_NO_VARIANCE = 1e-20  # Less than this is rounding.


@dataclass(frozen=True)
class Spread:
    """One score over the seeds. A single seed has no deviation, and an interval needs several houses too."""

    values: tuple[float, ...]
    mean: float
    deviation: float | None = None
    interval: tuple[float, float] | None = None
    """The 95% interval of the mean, for other houses and seeds, cut to the values that the score can take."""
    left_out: tuple[float, ...] = ()
    """The mean with each tested house left out in turn."""

    @classmethod
    def of(cls, values: Sequence[float], most: float = math.inf, left_out: Sequence[float] = ()) -> "Spread":
        """Summarise one value a seed, of a score that lies between 0 and `most`."""
        mean, interval = float(np.mean(values)), None
        deviation = float(np.std(values, ddof=1)) if len(values) > 1 else None
        if len(values) > 1 and len(left_out) > 1:
            error, freedom = _standard_error(values, left_out)
            half = float(stats.t.ppf(0.975, freedom)) * error
            interval = (max(mean - half, 0.0), min(mean + half, most))
        return cls(tuple(map(float, values)), mean, deviation, interval, tuple(map(float, left_out)))


def paired_p(first: Spread, second: Spread) -> float | None:
    """Return the two-sided p of a t-test of the difference, with the rows paired by seed and by house.

    There is none with one seed or one house, or where the difference never varies.
    """
    shapes = {(len(each.values), len(each.left_out)) for each in (first, second)}
    if len(shapes) > 1 or min(shapes.pop()) < 2:
        return None
    leads = np.subtract(first.values, second.values)
    error, freedom = _standard_error(leads, np.subtract(first.left_out, second.left_out))
    return float(2 * stats.t.sf(abs(leads.mean()) / error, freedom)) if error else None


def _standard_error(by_seed: ArrayLike, left_out: ArrayLike) -> tuple[float, float]:
    """Return the standard error of the mean over seeds, and its degrees of freedom by Satterthwaite's rule."""
    seeds, houses = np.size(by_seed), np.size(left_out)
    of_seeds = float(np.var(np.asarray(by_seed), ddof=1)) / seeds
    of_houses = float(np.var(np.asarray(left_out))) * (houses - 1)
    if (variance := of_seeds + of_houses) < _NO_VARIANCE:
        return 0.0, 1.0
    return math.sqrt(variance), variance**2 / (of_seeds**2 / (seeds - 1) + of_houses**2 / (houses - 1))


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Correct the p-values of a family of tests by Holm's method. A test that could not be made does not count."""
    rising = sorted(p for p in p_values if p is not None)
    steps = np.maximum.accumulate([min(1.0, p * (len(rising) - rank)) for rank, p in enumerate(rising)])
    corrected = dict(zip(rising, steps.tolist(), strict=True))
    return [None if p is None else corrected[p] for p in p_values]
