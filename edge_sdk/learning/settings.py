"""Settings that methods share. A method's own class inherits them and changes defaults."""

from dataclasses import dataclass
from typing import Literal

from edge_sdk.core.privacy import MOST_EPSILON
from edge_sdk.core.settings import require_range


@dataclass(frozen=True)
class NoiseSettings:
    """What every method says of its noisy sums."""

    rounds: int = 30
    """Rounds that follow the arrival of new examples."""
    exact_sums: bool = False
    """Whether the method does without noise. Unless its own table says, `privacy.exact` decides."""
    epsilon: float | None = None
    """What the `rounds` cost each household. Unset, it is the part of a year's budget that suits the fleet's size.

    Setting it gives the method noise even where sums are otherwise exact.
    """
    clip: float = 1.0
    """The length to which a longer update is scaled down, before noise is added."""
    surviving_share: float = 0.8
    """The noise suffices if this share of the meters survives. Else the sum stays shut."""

    def __post_init__(self) -> None:
        require_range("rounds", self.rounds, 1)
        require_range("epsilon", 1 if self.epsilon is None else self.epsilon, 0.01, MOST_EPSILON)
        require_range("clip", self.clip, 1e-6, 1e6)
        require_range("surviving_share", self.surviving_share, 0.1, 1)


@dataclass(frozen=True)
class SumSettings(NoiseSettings):
    """How the meters' updates are added up."""

    max_change: float = 16.0
    """The furthest that one meter may move a parameter in one round. It sizes an exact sum."""
    max_examples: int = 2000
    """In an exact sum, a meter with more examples trains on them all, but weighs as if it had this many."""
    min_holders: int = 3
    """An appliance is left out of exact sums until this many homes have declared that they hold it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("max_change", self.max_change, 1e-6, 1e6)
        require_range("max_examples", self.max_examples, 1, 1e6)
        if self.min_holders is not None:  # A method may leave it open, to follow from its other settings.
            require_range("min_holders", self.min_holders, 1)


@dataclass(frozen=True)
class AveragingSettings(SumSettings):
    """How the meters' updates become the next model."""

    server: Literal["average", "yogi"] = "average"
    server_learning_rate: float = 0.03
    """η of FedYogi, as the next three are its β₁, β₂ and ε."""
    server_beta1: float = 0.9
    server_beta2: float = 0.99
    server_epsilon: float = 1e-3

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("server_learning_rate", self.server_learning_rate, 1e-9, 100)
        require_range("server_beta1", self.server_beta1, 0, 0.9999)
        require_range("server_beta2", self.server_beta2, 0, 0.99999)
        require_range("server_epsilon", self.server_epsilon, 1e-12, 100)


@dataclass(frozen=True)
class TrainingSettings(AveragingSettings):
    """How a meter trains in one round."""

    epochs: int = 5
    batch_size: int = 32
    optimiser: Literal["adam", "sgd"] = "adam"
    learning_rate: float = 0.01
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("epochs", self.epochs, 1, 10_000)
        require_range("batch_size", self.batch_size, 1)
        require_range("learning_rate", self.learning_rate, 1e-9, 100)
        require_range("weight_decay", self.weight_decay, 0, 1)
