"""Which examples a meter may put into an exact sum, for a method that counts its examples and then sends each once.

An example is in one *count*, which goes by the number of the round that first counted it. The coordinator lists
the counts that a sum covers, so that two sums never differ by the examples of fewer homes than a cohort must have.
"""

from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.methods.base import Examples

MOST_SENDS = 12
"""How often an example is sent in an epoch, at most: once, and again after each sum that was thrown away.

That is enough to halve a thousand meters down to the minimum cohort.
"""

_SAME = 0.9  # The cosine from which an example repeats another. In PLAID nine in ten appliances stay above it.


class Stock:
    """A meter's examples, beside its record of what it has done with each.

    Args:
        examples: All that it may train on.
        counts: The examples that each round counted for the first time.
        deliveries: The examples that each round summed.
    """

    def __init__(self, examples: Examples, counts: Mapping[int, set[int]], deliveries: Mapping[int, set[int]]) -> None:
        self._examples, self._counts, self._deliveries = examples, counts, deliveries

    def fresh(self) -> Array:
        """Mark the examples that are yet to be counted.

        One that repeats an example already sent is left out: sums of the same appliances, one home apart, would
        show that home's.
        """
        examples, sent = self._examples, self.sent(())
        fresh = ~sent & ~self._among(*self._counts.values())
        for label in np.intersect1d(examples.y[fresh], examples.y[sent]):
            new, old = (rows & (examples.y == label) for rows in (fresh, sent))
            fresh[new] = (_unit(examples.x[new]) @ _unit(examples.x[old]).T).max(axis=1) < _SAME
        return fresh

    def sent(self, rejected: Collection[int]) -> Array:
        """Mark the examples that may not be sent again, when the sums of the `rejected` rounds were thrown away."""
        sends = Counter(example for examples in self._deliveries.values() for example in examples)
        kept = (examples for number, examples in self._deliveries.items() if number not in rejected)
        return self._among({example for example, n in sends.items() if n >= MOST_SENDS}, *kept)

    def listed(self, counts: Collection[int], rejected: Collection[int], *, with_fresh: bool) -> Array:
        """Mark the unsent examples of some counts.

        An appliance stays out altogether if the first count in which it waits is not among them, since counting
        this home as its holder a second time would repeat what that count said.
        """
        unsent, labels = ~self.sent(rejected), self._examples.y
        listed, first_listed = np.zeros(len(labels), bool), dict[int, bool]()
        for number in sorted(self._counts):
            rows = unsent & self._among(self._counts[number])
            listed |= rows & (number in counts)
            first_listed = dict.fromkeys(labels[rows].tolist(), number in counts) | first_listed
        if with_fresh:
            listed |= self.fresh()
        return listed & ~np.isin(labels, [label for label, is_listed in first_listed.items() if not is_listed])

    def _among(self, *sets: set[int]) -> Array:
        return np.isin(self._examples.ids, list(set[int]().union(*sets)))


def _unit(x: Array) -> Array:
    rows = x.reshape(len(x), -1)
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12))
