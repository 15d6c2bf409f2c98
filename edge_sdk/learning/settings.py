"""Settings that methods share. A method's own class inherits them and changes defaults."""

from dataclasses import dataclass
from typing import Annotated, Literal

from edge_sdk.core.privacy import MOST_EPSILON
from edge_sdk.core.settings import Range, check_ranges


@dataclass(frozen=True)
class NoiseSettings:
    """What every method says of its noisy sums."""

    rounds: Annotated[int, Range(1)] = 30
    """Rounds that follow the arrival of new examples."""
    exact_sums: bool = False
    """Whether the method does without noise. Unless its own table says, `privacy.exact` decides."""
    epsilon: Annotated[float | None, Range(0.01, MOST_EPSILON)] = None
    """What the `rounds` cost each household. Unset, it is the part of a year's budget that suits the fleet's size.

    Setting it gives the method noise even where sums are otherwise exact.
    """
    clip: Annotated[float, Range(1e-6, 1e6)] = 1.0
    """The length to which a longer update is scaled down, before noise is added."""
    surviving_share: Annotated[float, Range(0.1, 1)] = 0.8
    """The noise suffices if this share of the meters survives. Else the sum stays shut."""

    def __post_init__(self) -> None:
        check_ranges(self)


@dataclass(frozen=True)
class SumSettings(NoiseSettings):
    """How the meters' updates are added up."""

    max_change: Annotated[float, Range(1e-6, 1e6)] = 16.0
    """The furthest that one meter may move a parameter in one round. It sizes an exact sum."""
    max_examples: Annotated[int, Range(1, 1e6)] = 2000
    """In an exact sum, a meter with more examples trains on them all, but weighs as if it had this many."""
    min_holders: Annotated[int, Range(1)] = 3
    """An appliance is left out of exact sums until this many homes have declared that they hold it."""


@dataclass(frozen=True)
class AveragingSettings(SumSettings):
    """How the meters' updates become the next model."""

    server: Literal["average", "yogi"] = "average"
    server_learning_rate: Annotated[float, Range(1e-9, 100)] = 0.03
    """η of FedYogi, as the next three are its β₁, β₂ and ε."""
    server_beta1: Annotated[float, Range(0, 0.9999)] = 0.9
    server_beta2: Annotated[float, Range(0, 0.99999)] = 0.99
    server_epsilon: Annotated[float, Range(1e-12, 100)] = 1e-3


@dataclass(frozen=True)
class TrainingSettings(AveragingSettings):
    """How a meter trains in one round."""

    epochs: Annotated[int, Range(1, 10_000)] = 5
    batch_size: Annotated[int, Range(1)] = 32
    optimiser: Literal["adam", "sgd"] = "adam"
    learning_rate: Annotated[float, Range(1e-9, 100)] = 0.01
    weight_decay: Annotated[float, Range(0, 1)] = 0.0
