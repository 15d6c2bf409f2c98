"""How sure a meter may be of a name, given a model's probabilities.

A softmax is often certain of an appliance that it has never seen. So the probabilities are turned into scores that
leave room for the meter's other sources of names. A name is shown if its score, plus its lead over the next, reaches
1; a lone score therefore needs 0.5.
"""

import numpy as np

from edge_sdk.core.arrays import Array

_SHOWN, _HIGHEST = 0.5, 0.6
_SURE = 0.45  # A probability is shown from this far along the way from chance to certainty.


def cautious_scores(
    probabilities: Array, known: int, novelty: Array | float = 0.0, ignored: Array | bool = False
) -> Array:
    """Return rows × (1 + classes), with a score for each row's likeliest class alone.

    Args:
        probabilities: Rows × classes, with zeros for the classes that the model does not know.
        known: How many it does know. A sure model's probabilities for the others round to zero too.
        novelty: For each row: above 1 if it is unlike all that the fleet has seen.
        ignored: Marks the classes to give no score.
    """
    top = probabilities.max(axis=1)
    classes = np.maximum(np.count_nonzero(probabilities, axis=1), known)
    above_chance = (top * classes - 1) / np.maximum(classes - 1, 1) * (classes > 1)
    by_probability = np.interp(above_chance, (0, _SURE, 1), (0, _SHOWN, _HIGHEST))
    by_novelty = np.interp(novelty, (0.5, 1, 2), (_HIGHEST, _SHOWN, 0))
    likeliest = (probabilities == top[:, None]) & np.logical_not(ignored)
    scores = likeliest * np.minimum(by_probability, by_novelty)[:, None]
    return np.column_stack([np.zeros(len(scores)), scores])
