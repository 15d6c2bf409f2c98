"""Fits each supply's head by ridge regression, and chooses the threshold above which a name is shown.

The threshold is the lowest at which wrong names keep to a set share, on houses that are left out of the fit in turn.
"""

import functools
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from coordinator.training.shipped.material import RECORDED, Material
from edge_sdk.core.arrays import Array
from edge_sdk.core.profile import FeatureSpec
from edge_sdk.methods.shipped import SUPPLIES, Prior, Priors, ShippedClassifier
from edge_sdk.methods.shipped.classifier import Head, proposed, sureness
from edge_sdk.methods.shipped.prior import SUMMED, write_sums

_PENALTY = {120: 0.015, 230: 0.0125}
# The share of left-out examples that may get a wrong name. No real appliance at 230 V is among them, so that
# supply's share allows for being too hopeful.
_MOST_WRONG = {120: 0.09, 230: 0.05}
# At 230 V a kettle, a toaster and the heater of every washing machine and dishwasher draw just what these do.
_WITHHELD = {120: (), 230: ("Hairdryer", "Heater")}
_THRESHOLDS = (0.5, 1.9)  # The least, for when left-out examples are too easy to set one, and the most.


def fit_prior(material: Material, supply: int = 120) -> Prior:
    """Return one supply's sums and head, from nothing but the material.

    Raises:
        DataError: No real example is left in the material.
    """
    provenance, vocabulary = material.provenance, material.vocabulary  # Of all the examples, so supplies agree.
    penalty = _PENALTY[supply]
    material = material.take(material.weights(supply) > 0)
    x, weights = material.x.astype(float), material.weights(supply)
    targets = (material.appliances[:, None] == np.array(vocabulary)).astype(float)
    rooted = x * np.sqrt(weights)[:, None]
    gram, cross = rooted.T @ rooted, x.T @ (targets * weights[:, None])
    inverse = np.linalg.inv(gram + penalty * np.eye(len(gram)))
    # Where there are real recordings of this supply, they alone choose the threshold, each event counting once.
    recorded = material.kinds == RECORDED
    votes = recorded.astype(float) if recorded.any() else weights
    # A data set that names no houses can only have its recordings left out.
    folds = np.array([each.house or each.recording for each in material.examples])
    scores = np.zeros_like(targets)
    for fold in np.unique(folds[votes > 0]):
        own = folds == fold
        scores[own] = left_out_scores(x[own], targets[own], weights[own], inverse, cross)
    withheld = np.isin(vocabulary, _WITHHELD[supply])
    votes = votes / votes.sum() * ~withheld[proposed(scores)]  # A name that is never shown is never wrong.
    head = Head(inverse @ cross, _threshold(scores, targets, votes, _MOST_WRONG[supply]), withheld)
    return Prior(material.features, vocabulary, gram, cross, weights @ targets, penalty, head, provenance)


def fit_priors(material: Material) -> Priors:
    """Return what gives a fleet its priors as `shipped_priors` does, from nothing but the material."""

    @functools.cache
    def fitted(supply: int, signature: str) -> Prior:
        return fit_prior(material.under(signature), supply)

    def priors(supply: int, features: FeatureSpec) -> Prior | None:
        prior = fitted(supply, features.signature) if features.signature in SUMMED else None
        return prior if prior and prior.features.key == features.key else None

    return priors


def fit_classifier(material: Material, supplies: Mapping[int, int] | None = None) -> ShippedClassifier:
    """Return a model like the one that ships, from nothing but the material.

    Args:
        material: What to fit on.
        supplies: For each of `SUPPLIES`, the supply whose head it uses. By default, its own.

    Raises:
        DataError: No real example is left in the material.
    """
    supplies = supplies or {supply: supply for supply in SUPPLIES}
    fitted = {supply: fit_prior(material, supply).head for supply in set(supplies.values())}
    heads = {supply: fitted[used] for supply, used in supplies.items()}
    return ShippedClassifier(material.features, material.vocabulary, heads, material.provenance)


def build(material: Material, folder: Path) -> ShippedClassifier:
    """Fit a model, write its two files into a folder, and return it."""
    priors = {supply: fit_prior(material, supply) for supply in SUPPLIES}
    heads = {supply: prior.head for supply, prior in priors.items()}
    classifier = ShippedClassifier(material.features, material.vocabulary, heads, material.provenance)
    folder.mkdir(parents=True, exist_ok=True)
    write_sums(priors, folder)
    classifier.write(folder)
    return classifier


def left_out_scores(x: Array, targets: Array, weights: Array, inverse: Array, cross: Array) -> Array:
    """Return the scores that some rows get from a fit without them, as y − (I − H)⁻¹·r, with no second fit.

    `inverse` is that of the penalised Gram matrix, and both it and `cross` are sums that include the rows.
    """
    spread = x @ inverse
    hat = spread @ x.T * weights
    residuals = targets - spread @ cross
    return np.asarray(targets - np.linalg.solve(np.eye(len(hat)) - hat, residuals))


def _threshold(scores: Array, targets: Array, votes: Array, most_wrong: float) -> float:
    """Return the lowest sureness above which wrong names keep to their share. `votes` has each row's share."""
    named = proposed(scores)
    sure = sureness(scores, named)
    order = np.argsort(-sure)
    too_many = np.cumsum((votes * (named != targets.argmax(axis=1)))[order]) > most_wrong
    return float(np.clip(sure[order][too_many].max(initial=0), *_THRESHOLDS))
