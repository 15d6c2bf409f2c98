"""For each kind of supply, one ridge head that scores every name, and a threshold on how sure those scores are.

The head is linear in the feature map that fleets use, so a household or a fleet can add to it.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from edge_sdk.core.arrays import Array, Arrays, nest, unnest
from edge_sdk.core.model import Model, ModelHeader
from edge_sdk.core.observation import Observation
from edge_sdk.core.profile import FeatureMap, FeatureSpec
from edge_sdk.core.settings import from_mapping
from edge_sdk.features.encoders import feature_map
from edge_sdk.features.encoders.quantities import has_standard_columns
from edge_sdk.features.signatures import harmonics
from edge_sdk.methods.shipped.provenance import Provenance
from firmware_bridge.core.errors import DataError

SUPPLIES = (120, 230)
"""Nominal volts. Appliances are built differently for each, so each has a head of its own."""
OTHER = "unknown"
"""The last class of every head: appliances that the model has no name for. No household may use this name."""

_FILE = "waveforms.model"
_LOW_SUPPLY_V = (85.0, 150.0)  # Any other voltage, a miscalibrated one too, gets the more careful head.
_CERTAIN = 2.0  # The `sureness` of scores that are exactly one class's target.


@dataclass(frozen=True)
class Guess:
    """The likeliest name for one observation."""

    likeliest: str
    """Empty if the observation cannot be read."""
    confidence: float
    """From 0 to 1; a name is shown from one half. It ranks guesses, and is not a probability."""

    @property
    def appliance(self) -> str:
        """The name to show, or nothing for unknown."""
        return self.likeliest if self.confidence >= 0.5 else ""


@dataclass(frozen=True)
class Head:
    """Scores for each class, from the model's feature map."""

    weights: Array
    """Features × classes, with `OTHER` last."""
    threshold: float
    """The least `sureness` at which a name is shown."""
    withheld: Array
    """For each class, whether its name is never shown on this supply."""

    def pack(self) -> Arrays:
        """Return its stored form."""
        return {name: np.asarray(value, np.float32) for name, value in vars(self).items()}

    @classmethod
    def unpack(cls, arrays: Arrays) -> "Head":
        """Read what `pack` returned."""
        return cls(arrays["weights"], float(arrays["threshold"]), arrays["withheld"] > 0)


@dataclass(frozen=True)
class ShippedClassifier:
    """Names observations with no help from the household or a fleet."""

    features: FeatureSpec
    vocabulary: tuple[str, ...]
    """The appliance of each column of a head, with `OTHER` last."""
    heads: dict[int, Head]
    """By supply."""
    provenance: Provenance

    @cached_property
    def feature_map(self) -> FeatureMap:
        """The signature and encoder that the heads expect."""
        return feature_map(self.features, None)

    def accepts(self, observation: Observation) -> bool:
        """Whether the model can read it. Asking about watts alone does not build the feature map."""
        return has_standard_columns(observation) and self.feature_map.accepts(observation)

    def guess(self, observations: Sequence[Observation]) -> list[Guess]:
        """Return a guess for each observation: a waveform, or the standard columns of a feature table."""
        return [self._guess(*found) if found else Guess("", 0.0) for found in self.scores(observations)]

    def scores(self, observations: Sequence[Observation]) -> list[tuple[Head, Array] | None]:
        """Return each observation's head, and its score for each of `vocabulary`. None where it cannot be read."""
        found: list[tuple[Head, Array] | None] = [None] * len(observations)
        if rows := [row for row, seen in enumerate(observations) if self.accepts(seen)]:
            features = self.feature_map([observations[row] for row in rows])
            for row, x in zip(rows, features, strict=True):
                head = self.heads[supply_of(observations[row])]
                if np.isfinite(scores := x @ head.weights).all():
                    found[row] = head, scores
        return found

    def _guess(self, head: Head, scores: Array) -> Guess:
        named = proposed(scores)
        confidence = np.interp(sureness(scores, named), (0, head.threshold, _CERTAIN), (0, 0.5, 1))
        return Guess(self.vocabulary[named], 0.0 if head.withheld[named] else float(confidence))

    def write(self, folder: Path) -> None:
        """Write the file that `read` reads."""
        arrays = Arrays()
        for supply in SUPPLIES:
            arrays |= nest(str(supply), self.heads[supply].pack())
        header = ModelHeader("shipped", asdict(self.provenance), self.vocabulary, self.features)
        (folder / _FILE).write_bytes(Model(header, arrays).pack())

    @classmethod
    def read(cls, folder: Path) -> "ShippedClassifier":
        """Return the model in a folder that `fedcoord first-day build` wrote.

        Raises:
            DataError: Its file is missing or damaged.
        """
        model = read_model(folder / _FILE)
        header = model.header
        heads = {supply: Head.unpack(unnest(str(supply), model.arrays)) for supply in SUPPLIES}
        return cls(header.features, header.vocabulary, heads, from_mapping(Provenance, header.settings))


def read_model(path: Path) -> Model:
    """Return one of the package's model files, or raise a `DataError` that names it."""
    try:
        return Model.unpack(path.read_bytes())
    except (OSError, DataError) as error:
        raise DataError(f"the shipped model {path} cannot be read ({error}); install edge-sdk again") from error


def proposed(scores: Array) -> Array:
    """Return the best class but `OTHER`, along the last axis."""
    return np.asarray(scores[..., :-1].argmax(axis=-1))


def sureness(scores: Array, named: Array) -> Array:
    """Return one class's score plus its lead over the best of the others, along the last axis.

    The first is small far from all the examples, and the second where two classes overlap. `named` gives the class
    for each row.
    """
    chosen = np.arange(scores.shape[-1]) == named[..., None]
    own = (scores * chosen).sum(axis=-1)
    best_other = np.where(chosen, -np.inf, scores).max(axis=-1)
    return np.asarray(2 * own - best_other)


def supply_of(observation: Observation) -> int:
    """Return which of `SUPPLIES` an observation with the standard quantities was measured on."""
    quantities = harmonics(observation)
    low_va, high_va = (volts * quantities["i_rms_a"] for volts in _LOW_SUPPLY_V)
    return SUPPLIES[0] if low_va < quantities["s_va"] < high_va else SUPPLIES[1]
