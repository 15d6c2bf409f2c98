"""FedProx (Li et al. 2020): FedAvg, with μ/2 · ‖w − w_global‖² added to each meter's loss."""

from dataclasses import dataclass

from edge_sdk.core.settings import require_range
from edge_sdk.methods.fedavg import FedAvg


@dataclass(frozen=True)
class FedProx(FedAvg):
    """The `[fedprox]` table."""

    mu: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("mu", self.mu, 0, 1000)

    @property
    def pull(self) -> float:
        return self.mu
