"""Whether a model still names the appliances that the shipped head was fitted on.

With noise no home scores a model, and simulated appliances say little about real ones. But the shipped head comes with
the sums that it was fitted from. They give each type's mean, and the spread of examples about their type's mean.
Synthetic examples are drawn from that Gaussian. Honest homes teach a head more and leave these named as they were,
while poison tends to turn some type into another.
"""

from collections.abc import Callable, Sequence

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.core.scores import predictions
from edge_sdk.methods.shipped import Prior

_MOST_LOST = {120: 0.006, 230: 0.075}
"""By supply: the share of all examples that a model may lose. Honest fleets of PLAID's houses lost up to 0.004.
Nothing behind the head for 230 V was recorded at 230 V, so homes there have more to correct."""
_MOST_OF_A_TYPE = 0.5
_A_TYPE = 256  # Synthetic examples.


class SyntheticExamples:
    """Examples of each type that one shipped head knows. They are the same in every run."""

    def __init__(self, prior: Prior, supply: int) -> None:
        self._prior, self._most_lost = prior, _MOST_LOST[supply]
        self._means = (prior.cross / np.maximum(prior.mass, 1e-9)).T
        covariance = (prior.gram - prior.cross @ self._means) / prior.mass.sum()  # Within types, pooled.
        squares, vectors = np.linalg.eigh(covariance)
        spread = (vectors * np.sqrt(np.maximum(squares, 0))) @ vectors.T
        self._offsets = np.random.default_rng(0).normal(size=(_A_TYPE, len(spread))) @ spread

    def objection(self, predict: Callable[[Array], Array], vocabulary: Sequence[str]) -> str:
        """Return what a model has lost, if that is too much. `predict` gives rows × `vocabulary`."""
        prior, lost, masses = self._prior, {}, []
        for shipped, column in np.argwhere(prior.same_names(vocabulary) & (prior.mass > 0)[:, None]):
            x = self._means[shipped] + self._offsets
            old, new = shipped_names(prior, x, vocabulary), predictions(predict(x))
            lost[prior.vocabulary[shipped]] = float(np.mean(old == column) - np.mean(new == column))
            masses.append(prior.mass[shipped])
        if not lost:
            return ""
        overall = np.average([*lost.values()], weights=masses)
        worst = max(lost, key=lambda name: lost[name])
        if overall <= self._most_lost and lost[worst] <= _MOST_OF_A_TYPE:
            return ""
        return f"it loses {overall:.1%} of the shipped head's typical examples, and {lost[worst]:.0%} of {worst}"


def shipped_names(prior: Prior, x: Array, vocabulary: Sequence[str]) -> Array:
    """Return the place in `vocabulary` of the shipped head's likeliest name for each row; -1 if it knows none."""
    same = prior.same_names(vocabulary)
    places = np.where(same.any(axis=1), same.argmax(axis=1), -1)
    return np.asarray(places[np.where(places >= 0, x @ prior.head.weights, -np.inf).argmax(axis=1)])
