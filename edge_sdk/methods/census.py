"""The census: before exact sums, each home declares its appliances and its number of examples, once.

With noise every appliance takes part, and every home weighs the same. Exact sums need more care. An appliance that one
home alone holds would show in them, so it waits for `min_holders`. And a home's appliances and number of examples stay
the same from round to round, so two sums of them, one home apart, would give them away. They therefore never travel in
a round of training. A later census adds only what is new in each home.

The counts live in a method's state as `census/FAMILY/…`. The meter's answer is in `edge_sdk.fleet.polls`.
"""

from dataclasses import dataclass

import numpy as np

from edge_sdk.core.arrays import Array, Arrays, grow, nest, unnest
from edge_sdk.core.sums import EXAMPLES, HOLDERS, HOMES, Field, Request
from edge_sdk.methods.base import ImplausibleSum, Total

CENSUS = "census"
CLASSES = "classes"
"""In the parameters of an exact sum's request: the classes whose examples it admits."""


@dataclass(frozen=True)
class Census:
    """What the homes of one family of groups have declared."""

    holders: Array
    """For each class, the homes that hold it."""
    usual_examples: float
    """The mean over the homes."""

    @classmethod
    def of(cls, state: Arrays, family: str, classes: int) -> "Census":
        """Read a family's counts from a method's state."""
        nothing = {HOLDERS: np.zeros(0), HOMES: np.zeros(1), EXAMPLES: np.zeros(1)}
        counts = nothing | unnest(f"{CENSUS}/{family}", state)
        holders = grow(counts[HOLDERS][:classes], (classes,))
        return cls(holders, float(counts[EXAMPLES][0] / max(counts[HOMES][0], 1)))


def census_request(family: str, classes: int, max_examples: int) -> Request:
    """Return the request that the homes of a family answer."""
    layout = {HOLDERS: Field((classes,), 1.0), HOMES: Field((1,), 1.0), EXAMPLES: Field((1,), float(max_examples))}
    return Request(f"{CENSUS}/{family}", layout, kind=HOLDERS)


def with_census(state: Arrays, name: str, total: Total) -> Arrays:
    """Return the state with the total of a `census_request` of this name added, or raise `ImplausibleSum`."""
    if not are_counts(total.arrays):
        raise ImplausibleSum(f"these are not the appliances of {total.meters} homes")
    counts = dict(total.arrays)
    for key, before in unnest(name, state).items():
        counts[key] = counts[key] + grow(before, counts[key].shape)
    return state | nest(name, counts)


def are_counts(arrays: Arrays) -> bool:
    """Whether every value is a whole number, and none is negative."""
    return all(array.min() >= 0 and (array == np.rint(array)).all() for array in arrays.values())
