"""Which row of a table is best, and which pairs of rows differ by more than chance. Their order plays no part."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

from coordinator.research.experiment.statistics import Spread, holm, paired_p

LEVEL = 0.05
"""At most this chance that any pair of a table is wrongly called significant, on one score."""
_DIGITS = 9  # Means that agree this far are tied.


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
