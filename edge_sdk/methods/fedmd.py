"""FedMD (Li and Wang 2019) as the FedKD paper compares with it: soft labels alone, and every head local."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from edge_sdk.core.arrays import Arrays
from edge_sdk.methods.base import Fleet, Sum
from edge_sdk.methods.fedkd import FedKD


@dataclass(frozen=True)
class FedMD(FedKD):
    """The `[fedmd]` table. The meter half is FedKD's, which answers only what it is asked."""

    noisy_defaults: ClassVar[Mapping[str, Any]] = {"rounds": 2}  # Fewer rounds leave each of them less noise.

    def plan_sums(self, state: Arrays, fleet: Fleet, step: int) -> list[Sum]:
        soft_labels, *_ = super().plan_sums(state, fleet, step)
        return [soft_labels]
