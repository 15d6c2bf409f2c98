"""Who masks with whom: the cohort sits on a circle, and each meter knows its nearest (Bell et al. 2020, Section 3).

    holders = 5, reach = 2:     ... 7  [8  9 (0) 1  2]  3 ...

The meter at position 0 shares a mask with each of 8, 9, 1 and 2, and deals them shares of its secrets. Both ends draw
the seats from the cohort's roster with `draw_seats`, so the coordinator cannot hand them out.
"""

import functools
import hashlib
import math
from dataclasses import dataclass

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.protocol.errors import Rejected

MAX_COHORT = 5000
MAX_HOLDERS = 1001  # A roster of the largest cohort and these meters' keys still fit one frame.
ID_BYTES, NONCE_BYTES = 8, 8
"""A roster has each meter's id and then the start of its mask key, which is new for every sum."""

UNLUCKY_DRAW = 2.0**-64
"""The most chance that a draw favours the colluders. A coordinator can draw again, so this is far below 2⁻⁴⁰."""


@dataclass(frozen=True)
class Graph:
    """Each meter's secrets are shared among `holders` meters, itself included, of which `threshold` open one."""

    cohort: int
    holders: int
    threshold: int
    colluders: int = 0
    """How many meters of the cohort may be on the coordinator's side. A meter never takes this from a message."""

    def __post_init__(self) -> None:
        symmetric = self.complete or self.holders % 2 == 1
        if not (symmetric and 2 <= self.holders <= min(self.cohort, MAX_HOLDERS)):
            raise Rejected("unsafe", f"{self.holders} holders in a cohort of {self.cohort}")
        if not self.holders / 2 < self.threshold <= self.holders:
            raise Rejected("unsafe", f"a threshold of {self.threshold} is not above half of {self.holders}")

    @property
    def complete(self) -> bool:
        """Whether every meter is a neighbour of every other."""
        return self.holders == self.cohort

    @property
    def reach(self) -> int:
        """How many holders sit before a meter on the circle; also its own index among its holders."""
        return (self.holders - 1) // 2

    @property
    def quorum(self) -> int:
        """How many meters must confirm a survivor list. Any two such sets share an honest one, who confirms once."""
        return (self.cohort + self.colluders) // 2 + 1

    @property
    def bridges(self) -> int:
        """The most colluders that a fair draw puts among `reach` seats in a row."""
        return _most_drawn(self.cohort, self.colluders, self.reach)

    @property
    def resists_colluders(self) -> bool:
        """Whether a fair draw leaves the colluders too few shares of every meter, and no run of `reach` seats."""
        if self.complete:
            return self.colluders < self.threshold
        around_one_meter = _most_drawn(self.cohort - 1, self.colluders, self.holders - 1)
        return around_one_meter < self.threshold and self.bridges < self.reach

    def around(self, position: int) -> list[int]:
        """Return the positions of a meter's holders, which are also those whose shares it holds."""
        first = position - self.reach
        return [(first + index) % self.cohort for index in range(self.holders)]

    def index(self, dealer: int, holder: int) -> int:
        """Return where `holder` stands in `around(dealer)`."""
        return (holder - dealer + self.reach) % self.cohort

    def connected(self, alive: Array) -> bool:
        """Whether the honest survivors' masks tie them into one sum, wherever the colluders sit.

        No mask crosses a gap of more than `reach` seats. One such gap leaves a line, but two cut out an arc whose sum
        could be opened alone. A colluder hides no gap, as the coordinator knows its masks. So a gap is measured from
        each survivor past the next `bridges` survivors, any of which may be one.

        Args:
            alive: For each position, whether its vector is in the sum.
        """
        if self.complete:
            return True
        positions, step = np.flatnonzero(alive), self.bridges + 1
        if len(positions) <= step:
            return self.bridges == 0
        later = np.r_[positions[step:], positions[:step] + self.cohort]
        gaps = np.flatnonzero(later - positions > self.reach)
        # One gap shows at up to `step` survivors in a row. All the others then lie in one run between its ends.
        between = np.diff(gaps, append=gaps[:1] + len(positions))
        return not len(gaps) or int(between.max()) > len(positions) - step


def draw_seats(context: bytes, roster: bytes) -> list[bytes]:
    """Return a roster's entries in their order around the circle, which every meter's nonce helps to decide.

    Raises:
        Rejected: The roster is not a list of different meters, in rising order of their ids.
    """
    size = ID_BYTES + NONCE_BYTES
    if len(roster) % size:
        raise Rejected("malformed", "a roster that cannot be read")
    ids = np.frombuffer(roster, ">u8")[::2]
    if not (ids[:-1] < ids[1:]).all():
        raise Rejected("unsafe", "a roster that is out of order, or has a meter twice")
    lots = np.frombuffer(hashlib.shake_128(context + roster).digest(8 * len(ids)), "<u8")
    return [roster[at : at + size] for at in (size * np.argsort(lots, kind="stable")).tolist()]


def chance_of_drawing(least: int, drawn: int, marked: int, population: int) -> float:
    """Return the chance that at least `least` of those drawn are marked: the hypergeometric tail."""
    marked = min(marked, population)
    counts = range(max(least, drawn - population + marked), min(drawn, marked) + 1)
    whole = _log_choices(population, drawn)
    return sum(math.exp(_log_choices(marked, n) + _log_choices(population - marked, drawn - n) - whole) for n in counts)


@functools.lru_cache(maxsize=256)
def _most_drawn(population: int, colluders: int, seats: int) -> int:
    """Return the most colluders among some seats, anywhere on the circle, but for an `UNLUCKY_DRAW`."""
    most = min(colluders, seats)
    while most and population * chance_of_drawing(most, seats, colluders, population) <= UNLUCKY_DRAW:
        most -= 1
    return most


def _log_choices(among: int, chosen: int) -> float:
    return math.lgamma(among + 1) - math.lgamma(chosen + 1) - math.lgamma(among - chosen + 1)
