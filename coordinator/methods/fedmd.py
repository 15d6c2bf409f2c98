"""FedMD (Li and Wang 2019) as the FedKD paper compares with it: soft labels alone, and every head local."""

from collections.abc import Mapping
from typing import Any, ClassVar

from coordinator.methods.base import Fleet, Sum
from coordinator.methods.fedkd import FedKD
from edge_sdk.core.arrays import Arrays


class FedMD(FedKD):
    """The meter half is FedKD's, which answers only what it is asked."""

    sums_a_round = 1
    noisy_defaults: ClassVar[Mapping[str, Any]] = {"rounds": 2}  # Fewer rounds leave each of them less noise.

    def head_sums(self, state: Arrays, fleet: Fleet) -> list[Sum]:
        return []
