"""Means over seeds, their intervals, and whether two rows differ by more than chance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats


@dataclass(frozen=True)
class Spread:
    """One score over the seeds. A single seed has no deviation and no interval."""

    values: tuple[float, ...]
    mean: float
    deviation: float | None = None
    interval: tuple[float, float] | None = None
    """Student's 95% interval for the mean (FedCACP, equation 19), cut to the values that the score can take."""

    @classmethod
    def of(cls, values: Sequence[float], most: float = math.inf) -> "Spread":
        """Summarise one value a seed, of a score that lies between 0 and `most`."""
        seeds, mean = len(values), float(np.mean(values))
        if seeds < 2:
            return cls(tuple(map(float, values)), mean)
        deviation = float(np.std(values, ddof=1))
        half = float(stats.t.ppf(0.975, seeds - 1) * deviation / np.sqrt(seeds))
        return cls(tuple(map(float, values)), mean, deviation, (max(mean - half, 0.0), min(mean + half, most)))


def welch(first: Spread, second: Spread) -> float | None:
    """Return the two-sided p of Welch's test.

    There is none for a single seed, or where neither score varies.
    """
    if first.deviation is None or second.deviation is None or first.deviation + second.deviation < 1e-12:
        return None
    summaries = [x for spread in (first, second) for x in (spread.mean, spread.deviation, len(spread.values))]
    return float(stats.ttest_ind_from_stats(*summaries, equal_var=False).pvalue)


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Correct the p-values of a family of tests by Holm's method. A test that could not be made does not count."""
    rising = sorted(p for p in p_values if p is not None)
    steps = np.maximum.accumulate([min(1.0, p * (len(rising) - rank)) for rank, p in enumerate(rising)])
    corrected = dict(zip(rising, steps.tolist(), strict=True))
    return [None if p is None else corrected[p] for p in p_values]
