"""HeteroFL (Diao et al. 2021): groups that differ only in width train nested slices of one network.

A slice is a whole narrow network, so a meter trains it as under FedAvg. The coordinator keeps the network at full
width, whatever the widths of its meters, and averages each weight over the meters that hold it.
"""

from dataclasses import dataclass, replace

from edge_sdk.learning.networks import Network
from edge_sdk.methods.base import Group
from edge_sdk.methods.fedavg import FedAvg, network_for


@dataclass(frozen=True)
class HeteroFL(FedAvg):
    """The `[heterofl]` table."""

    rounds: int = 60
    epochs: int = 2
    learning_rate: float = 0.03

    model_scope = "widths"

    def whole_network(self, group: Group) -> Network:
        network = network_for(self, group)
        if network.kind == "linear" and self.network == "auto":  # A head alone has nothing to slice.
            return replace(network, kind="mlp", hidden=self.hidden[-1:])
        return network
