"""What a secure sum is asked to add up. A method fills in a `Request`, and the protocol carries it to the meters.

Both ends read the same request: it sizes the fixed-point numbers, and tells a meter what the sum costs its household.
"""

import math
from dataclasses import dataclass, field
from typing import Any

PROTOCOL = 3
"""The rules for sums. Both ends must follow the same ones, and an older end is told to upgrade."""

COUNT, HOLDERS, SCORES, NAMES = "tally", "holders", "scores", "names"
"""The kinds of sum that train nothing: counts of examples, the appliances held, scores, and wanted names."""
HOMES, EXAMPLES = "homes", "examples"
"""Beside `HOLDERS` in a census: 1 from a home that declares for the first time, and its examples since the last."""
SCORE, SCORED, WORSE = "score", "scored", "worse"
"""The fields of a sum of scores: a home's score, 1 if it has one, and 1 if it finds the model worse than the last."""
SCORE_NOISE = 0.1
"""A meter moves its score by up to this, at random."""


@dataclass(frozen=True)
class Field:
    """One array of a sum. No meter's value may exceed `bound` in magnitude."""

    shape: tuple[int, ...]
    bound: float
    bits: int = 24
    """At least this many bits resolve the range from -bound to bound."""


@dataclass(frozen=True)
class Noise:
    """What each meter does to its arrays before it masks them."""

    clip: float
    """Taken as one vector, they are scaled down to this length if they are longer."""
    deviation: float
    """Of the Gaussian noise that it then adds to every value."""


@dataclass(frozen=True)
class Request:
    """What the coordinator asks of a meter for one secure sum."""

    name: str
    layout: dict[str, Field]
    parameters: dict[str, Any] = field(default_factory=dict)
    """Plain values from the method's coordinator half."""
    least_meters: int = 0
    """Both ends refuse to unmask the sum with fewer survivors, whatever their own floors."""
    kind: str = ""
    """`COUNT`, `HOLDERS`, `SCORES` or `NAMES`; empty for a sum that trains the model."""
    noise: Noise | None = None
    """None for an exact sum, which a meter joins only if its household has agreed to them."""

    @property
    def cost(self) -> float:
        """What the sum takes from each home's privacy budget; infinite without noise.

        It counts the noise of the fewest survivors but one, since a survivor knows its own.
        """
        if self.noise is None or not (self.noise.deviation > 0 and self.least_meters > 1):
            return math.inf
        return (self.noise.clip / self.noise.deviation) ** 2 / (self.least_meters - 1)
