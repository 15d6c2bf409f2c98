"""The values that pass between a `Method` and the fleet that runs it.

coordinator   Fleet -> plan_sums -> Sum               Total -> apply_totals -> export_model -> Export
                                     | Request          ^
                                     v                  | secure sum
meter                      Local -> answer_sums -> Contribution
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.profile import FeatureSpec, Profile
from edge_sdk.core.sums import COUNT, HOLDERS, NAMES, Noise, Request
from firmware_bridge.core.errors import SettingError

if TYPE_CHECKING:
    from edge_sdk.methods.shipped import Priors

KNOWN = "known"
"""In a model: marks the classes that it has been taught."""
SUPPLY = "supply"
"""In a model that began as the shipped head, and so takes its place on a meter: that head's mains voltage."""
CLEAR = 0.5
"""The `Total.signal` from which a noisy sum teaches more than it blurs."""
LEAST_HELD_OUT = 2
"""Held-out examples without which a meter has no opinion of a model."""

_WORSE_FACTOR, _WORSE_MARGIN = 1.25, 0.05  # Honest rounds move a home's loss up and down by less.


# On a meter.


@dataclass(frozen=True)
class Examples:
    """Features and targets, one row an example."""

    x: Array
    y: Array
    """Indices into the vocabulary. For power series, watts for each appliance, NaN where unknown."""
    ids: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    """The store's number for each row, for methods that send each example once."""

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: Array) -> "Examples":
        """Return the rows picked by a mask or by indices."""
        return Examples(self.x[rows], self.y[rows], self.ids[rows] if len(self.ids) else self.ids)


@dataclass(frozen=True)
class Local:
    """What a meter brings to a round."""

    examples: Examples
    """In an exact sum of a method that sends each example once, only those not yet sent."""
    personal: Arrays
    """What the method kept last time; empty at first. It survives restarts and never leaves the meter."""
    public: Callable[[], Array]
    """Returns the public set under this meter's feature map."""
    seed: "int | np.random.Generator"
    """Of `rng`."""
    spent: Examples | None = None
    """For a method that sends each example once, those that it has sent in this epoch."""
    declared: int = 0
    """How many examples this home has declared in the census, which is what it weighs by."""

    @cached_property
    def rng(self) -> "np.random.Generator":
        """For training alone: masks and privacy noise never come from it. Unless it is used, numpy.random stays out."""
        return np.random.default_rng(self.seed)


@dataclass(frozen=True)
class Contribution:
    """A meter's part in a round."""

    sums: dict[str, Arrays]
    """By request name, each filling that request's layout. A request left out is declined."""
    personal: Arrays = field(default_factory=dict)
    """What to keep for the next round. If it is empty, what was kept before stays."""
    spent: tuple[int, ...] = ()
    """The ids of examples that may not be sent again in this epoch, once their sum is being unmasked."""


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


# On the coordinator.


@dataclass(frozen=True)
class Group:
    """Meters that share a feature map and a width."""

    profile: Profile
    features: FeatureSpec
    shape: tuple[int, ...]
    """Of one example's features."""
    public: Callable[[], Array]
    """Returns the public set under this group's feature map, computed once."""
    prior: "Priors | None" = None
    """Given a supply in volts and a feature map, returns the public sums that a method may start from, if any."""


@dataclass(frozen=True)
class Fleet:
    """What a method may know of the fleet. Groups and appliance names are only ever added."""

    vocabulary: tuple[str, ...]
    groups: Mapping[str, Group]
    seed: int = 0
    public_size: int = 0
    """The rows of the public set; 0 unless the method asks for it."""
    ready: Mapping[str, int] = field(default_factory=dict)
    """While a round is planned: how many meters of each group would be called."""
    supply: int = 120
    """The nominal mains voltage of most meters."""
    job: int = 0
    """Which of the method's training jobs the call is for. Only an `Accumulator` runs several at once."""


@dataclass(frozen=True)
class Sum:
    """One secure sum of a round. With too few survivors it is skipped, and the others go on."""

    request: Request
    groups: tuple[str, ...]
    """Whose meters are called."""
    follows: str = ""
    """Call only the meters that survived the previous round's sum of this name."""
    keep: bool = False
    """Keep the total, so that the operator can drop it later. Only an `Accumulator` can take one out again."""
    clip: float | None = None
    """With noise: the greatest length of one home's arrays, if it is not the method's `clip`."""
    share: float = 1.0
    """With noise: its part of the round's privacy cost. If a meter's parts add up to over 1, all are scaled down."""
    known: Array | None = None
    """Marks the classes that the model has already. An exact sum admits them however few homes declared them."""

    @property
    def spends(self) -> bool:
        """Whether the meters send its contents only once, so that it must outlast a restart."""
        return self.keep or (self.request.kind in (COUNT, HOLDERS, NAMES) and not self.request.noise)


@dataclass(frozen=True)
class Total:
    """The result of a secure sum."""

    arrays: Arrays
    meters: int
    noise: Noise | None = None
    """What each meter did to its arrays; None for an exact sum."""
    signal: float = 1.0
    """From 0 to 1: how much of a step to believe, given the noise."""

    @property
    def deviation(self) -> float:
        """Of the noise in each value."""
        return self.noise.deviation * self.meters**0.5 if self.noise else 0.0


@dataclass(frozen=True)
class Export:
    """What the meters of one group receive."""

    arrays: Arrays
    taught: bool
    """Whether the model knows anything yet, and so is worth publishing. Meters train on it either way."""
    files: dict[str, bytes] = field(default_factory=dict)
    """Larger parts that seldom change, such as an ONNX network. A meter fetches each once."""
    pretrained: bool = False
    """Whether noisy steps set out from a trained model, such as one that ships, which they leave about as good."""


class ImplausibleSum(Exception):
    """No honest meters could have produced this total. It is discarded, and its meters are suspected."""


def undeclared_public_set() -> Array:
    """Stands for the public set where a method has not asked for it, in an experiment as in a fleet."""
    raise SettingError(
        'it reads the public set, so set its public_set to "meters", or to "coordinator" for that half alone'
    )
