"""Mean scores, their intervals, and whether two rows differ by more than chance.

A mean is uncertain for two reasons: other seeds would train otherwise, and other houses would score otherwise. Seeds
all reuse the same houses, so their spread shows only the first. The second comes from the jackknife, which leaves
each tested house out in turn and scores the rest. The two variances are added.

Every pair of rows is tested, so the order of the rows plays no part in a verdict.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit  # Student's t. `scipy.stats` takes half a second more to import.

LEVEL = 0.05
"""At most this chance that any pair of a table is wrongly called significant, on one score."""
_DIGITS = 9  # Means that agree this far are tied.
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
            half = float(stdtrit(freedom, 0.975)) * error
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
    return float(2 * stdtr(freedom, -abs(leads.mean()) / error)) if error else None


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


@dataclass(frozen=True)
class Pair:
    """Two rows, compared on one score."""

    better: str
    worse: str
    """Tied rows are in alphabetical order."""
    lead: float
    """How much better the mean is."""
    p: float | None
    """Of a t-test paired by seed and by house, with Holm's correction for all pairs. None if none can be made."""

    @property
    def significant(self) -> bool:
        """Whether the lead is more than chance."""
        return self.p is not None and self.p < LEVEL


def is_error(score: str) -> bool:
    """Whether less is better. An error has no upper limit, and every other score is a share from 0 to 1."""
    return score.endswith("error")


def winners(score: str, rows: Mapping[str, Spread]) -> tuple[str, ...]:
    """Return the row with the best mean, or all that tie for it."""
    merits = _merits(score, rows)
    return tuple(name for name, merit in merits.items() if merit == max(merits.values()))


def pairs(score: str, rows: Mapping[str, Spread]) -> tuple[Pair, ...]:
    """Return every pair of rows, from the best row down."""
    merits = _merits(score, rows)
    names = list(combinations(merits, 2))
    corrected = holm([paired_p(rows[better], rows[worse]) for better, worse in names])
    return tuple(
        Pair(better, worse, round(merits[better] - merits[worse], _DIGITS), p)
        for (better, worse), p in zip(names, corrected, strict=True)
    )


def _merits(score: str, rows: Mapping[str, Spread]) -> dict[str, float]:
    """Return the rows from the best down, each with a number of which more is better."""
    merits = {name: round(-spread.mean if is_error(score) else spread.mean, _DIGITS) for name, spread in rows.items()}
    return dict(sorted(merits.items(), key=lambda row: (-row[1], row[0])))
