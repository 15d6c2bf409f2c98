"""The sums of ridge regression behind a shipped head. They are public, so a fleet can add its own to them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from edge_sdk.core.arrays import Array, nest, unnest
from edge_sdk.core.model import Model, ModelHeader
from edge_sdk.core.profile import FeatureSpec
from edge_sdk.methods.shipped.classifier import SUPPLIES, Head, ShippedClassifier, read_model
from edge_sdk.methods.shipped.provenance import Provenance
from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.names import name_key

SUMMED = ("blocks", "harmonics")
"""The signatures that have sums: that of the shipped heads, and that of fleets on harmonics alone.

The latter are never rebuilt. Such a fleet stores only what it added to them, so other sums would change its model.
"""


@dataclass(frozen=True)
class Prior:
    """One supply's sums. As in `ridge`, a real house's examples of one appliance weigh about 1; at 230 V, 0.25."""

    features: FeatureSpec
    vocabulary: tuple[str, ...]
    """The appliance of each column, with `OTHER` last."""
    gram: Array
    """Σ w·φφᵀ, features × features."""
    cross: Array
    """Σ w·φyᵀ, features × classes."""
    mass: Array
    """Σ w·y, one value a class."""
    penalty: float
    """λ: the head's weights solve (gram + λI)·W = cross."""
    head: Head
    provenance: Provenance

    def same_names(self, vocabulary: Sequence[str]) -> Array:
        """Return its classes × another vocabulary, marking the pairs that are one appliance."""
        return np.equal.outer(list(map(name_key, self.vocabulary)), list(map(name_key, vocabulary)))

    @cached_property
    def components(self) -> tuple[Array, Array]:
        """The examples' principal components, the largest first: each one's mean square, and features × components."""
        squares, vectors = np.linalg.eigh(self.gram / self.mass.sum())
        return squares[::-1], vectors[:, ::-1]


Priors = Callable[[int, FeatureSpec], Prior | None]
"""Given a supply in volts and a feature map, returns the prior on that map, or None if there is none."""


def write_sums(priors: Mapping[int, Prior], folder: Path) -> None:
    """Write one feature map's priors, one for each of `SUPPLIES`, beside the classifier's file."""
    first, arrays = priors[SUPPLIES[0]], dict[str, Array]()
    for supply, prior in priors.items():
        # Rounded to 16 bits, a Cholesky factor still gives a positive definite matrix; the matrix itself would not be.
        factor = np.linalg.cholesky(prior.gram + prior.penalty * np.eye(len(prior.gram)))
        sums = {"factor": factor[np.tril_indices_from(factor)].astype(np.float16), "mass": prior.mass}
        arrays |= nest(str(supply), sums | {"penalty": np.array(prior.penalty)} | prior.head.pack())
    header = ModelHeader("shipped", {}, first.vocabulary, first.features)
    (folder / f"sums-{first.features.signature}.model").write_bytes(Model(header, arrays).pack())


def read_prior(folder: Path, supply: int, signature: str = SUMMED[0]) -> Prior:
    """Return one supply's prior, for one of `SUMMED`, from a folder that `fedcoord first-day build` wrote.

    Raises:
        SettingError: The supply is not one of `SUPPLIES`.
        DataError: A file is missing or damaged.
    """
    if supply not in SUPPLIES:
        raise SettingError(f"the shipped model's supply must be {' or '.join(map(str, SUPPLIES))} volts, not {supply}")
    model = read_model(folder / f"sums-{signature}.model")
    provenance = ShippedClassifier.read(folder).provenance
    arrays = unnest(str(supply), model.arrays)
    head, penalty = Head.unpack(arrays), float(arrays["penalty"])
    factor = np.zeros((len(head.weights), len(head.weights)))
    factor[np.tril_indices_from(factor)] = arrays["factor"]
    penalised = factor @ factor.T
    gram = penalised - penalty * np.eye(len(factor))
    cross = penalised @ head.weights  # The weights solve this equation, so `cross` need not be stored.
    return Prior(model.header.features, model.header.vocabulary, gram, cross, arrays["mass"], penalty, head, provenance)
