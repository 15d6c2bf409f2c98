"""The model that ships for waveform meters: it names common appliances before anyone has taught one.

    classifier  one ridge head for each supply, with a threshold for showing a name
    prior       the sums behind those heads, which a fleet adds its own to
    provenance  what it was fitted on, so that no experiment scores it on the same houses

It is fitted on PLAID (Gao et al., CC BY 4.0), as reduced to ten quantities in zhz-yan/TRFNILM, and on simulated
appliances. The files hold sums and weights, and no row of that data. `coordinator.training.shipped` makes them.
"""

import functools
from pathlib import Path

from edge_sdk.core.profile import FeatureSpec
from edge_sdk.methods.shipped.classifier import OTHER, SUPPLIES, Guess, ShippedClassifier
from edge_sdk.methods.shipped.prior import SUMMED, Prior, Priors, read_prior

__all__ = [
    "OTHER",
    "SUPPLIES",
    "Guess",
    "Prior",
    "Priors",
    "ShippedClassifier",
    "shipped_classifier",
    "shipped_prior",
    "shipped_priors",
]

FOLDER = Path(__file__).parent


@functools.cache
def shipped_classifier() -> ShippedClassifier:
    """Return the model that ships. It is read once.

    Raises:
        DataError: The package's file is missing or damaged.
    """
    return ShippedClassifier.read(FOLDER)


@functools.cache
def shipped_prior(supply: int = 120, signature: str = "blocks") -> Prior:
    """Return the sums behind the shipped model, for a fleet to add to. Only a coordinator needs them.

    Args:
        supply: One of `SUPPLIES`, in volts. The sums for 120 V rest on the most real examples, and so also suit
            a fleet whose supply is not known.
        signature: `blocks`, or `harmonics` for the sums under the encoder `kernel`.

    Raises:
        SettingError: There is no such supply.
        DataError: The package's files are missing or damaged.
    """
    return read_prior(FOLDER, supply, signature)


def shipped_priors(supply: int, features: FeatureSpec) -> Prior | None:
    """Return the `shipped_prior` on a feature map, or None if none ships for exactly that map."""
    prior = shipped_prior(supply, features.signature) if features.signature in SUMMED else None
    return prior if prior and prior.features.key == features.key else None
