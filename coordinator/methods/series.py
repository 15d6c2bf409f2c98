"""What a method for whole series of watts supplies, so that experiments and commands need not know which it is."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, TypeVar

from coordinator.methods.base import Aggregator
from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.learning.settings import NoiseSettings
from edge_sdk.methods.base import Examples, Learner
from firmware_bridge.core.recorded import PowerSeries

S = TypeVar("S", bound=NoiseSettings)


class SeriesAggregator(Aggregator[S]):
    """The coordinator half of a method whose examples are consecutive readings of total power."""

    @property
    @abstractmethod
    def appliances(self) -> tuple[str, ...]:
        """The names of the model's outputs."""

    @property
    @abstractmethod
    def period_s(self) -> float:
        """Seconds between the readings that the model takes."""

    @abstractmethod
    def trial_defaults(self, period_s: float) -> dict[str, Any]:
        """Return the settings that suit an experiment on houses read every `period_s` seconds at the slowest."""

    @abstractmethod
    def examples(self, series: PowerSeries) -> Examples:
        """Return a house's total as `x`, and each appliance's watts as `y`, NaN where it has no submeter."""

    @abstractmethod
    def pooled(self, houses: Sequence[Examples]) -> tuple[Examples, dict[str, Any]]:
        """Return the houses as one series, and the settings that train on it for as long as they would together."""

    @abstractmethod
    def true_states(self, examples: Examples) -> Array:
        """Return time × appliances: 1 for ON, 0 for OFF, NaN where unknown."""

    @abstractmethod
    def estimate(self, learner: Learner[Any], total_w: Array, personal: Arrays) -> tuple[Array, Array]:
        """Return time × appliances twice: the states that a model finds in a total, and the watts."""
