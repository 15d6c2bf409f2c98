"""How a meter judges a model on examples that it has kept out of training."""

from dataclasses import dataclass

import numpy as np

from edge_sdk.core.arrays import Array

LEAST_PROBABILITY = 1e-3
"""Smaller ones count as this, so that one mislabelled example cannot decide a comparison."""
LEAST_HELD_OUT = 2
"""Held-out examples without which a meter has no opinion of a model."""

_HELD_OUT_EVERY, _FIRST_HELD_OUT = 5, 3
_WORSE_FACTOR, _WORSE_MARGIN = 1.25, 0.05  # Honest rounds move a home's loss up and down by less.


@dataclass(frozen=True)
class Evaluation:
    """One model's results on a meter's held-out examples."""

    score: float
    """From 0 to 1: accuracy, or for a power series the F1 of the ON state."""
    losses: Array
    """Each answer's cross-entropy; NaN where the model does not know the appliance."""
    chance_loss: float
    """The loss of a model that guesses."""

    def worse_than(self, earlier: "Evaluation") -> bool:
        """Whether the loss is above an earlier model's on the same examples, by a margin and a standard error."""
        known = ~(np.isnan(self.losses) & np.isnan(earlier.losses))
        if known.sum() < LEAST_HELD_OUT:
            return False
        new, old = (np.nan_to_num(each.losses[known], nan=self.chance_loss) for each in (self, earlier))
        excess = new - _WORSE_FACTOR * old - _WORSE_MARGIN
        return bool(excess.mean() > excess.std(ddof=1) / np.sqrt(len(excess)))


def every_fifth(labels: Array) -> Array:
    """Mark the fourth example of each class, and every fifth after it. Later examples change no earlier mark."""
    marked = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        marked[np.flatnonzero(labels == label)[_FIRST_HELD_OUT::_HELD_OUT_EVERY]] = True
    return marked


def log_loss(probabilities: Array) -> Array:
    """Return the cross-entropy of each probability that was given to the truth."""
    return np.asarray(-np.log(np.maximum(probabilities, LEAST_PROBABILITY)))
