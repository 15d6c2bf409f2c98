"""FedProx (Li et al. 2020): FedAvg, with μ/2 · ‖w − w_global‖² added to each meter's loss."""

from dataclasses import dataclass
from typing import Annotated

from edge_sdk.core.settings import Range
from edge_sdk.methods.fedavg import FedAvg


@dataclass(frozen=True)
class FedProx(FedAvg):
    """The `[fedprox]` table."""

    mu: Annotated[float, Range(0, 1000)] = 0.01

    @property
    def pull(self) -> float:
        return self.mu
