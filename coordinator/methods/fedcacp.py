"""FedCACP, the coordinator half: equation 3 averages the extractor, the mixed head and the gate."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from coordinator.methods.base import Group
from coordinator.methods.fedavg import NetworkAggregator
from edge_sdk.core.arrays import Arrays
from edge_sdk.learning.gate import new_gate
from edge_sdk.learning.networks import Network
from edge_sdk.methods.fedcacp import FedCACPSettings

_MOST_GATED_FEATURES = 1024
"""The gate has five weights for each pair of features: 84 million on VGG16's 4,096."""


class FedCACP(NetworkAggregator[FedCACPSettings]):
    """Averages within each group."""

    settings_type = FedCACPSettings
    personal = True
    # At a higher rate the gate's random draws decide the update, and one example changes all of it.
    noisy_defaults: ClassVar[Mapping[str, Any]] = {**NetworkAggregator.noisy_defaults, "learning_rate": 0.1}

    def network(self, group: Group) -> Network:
        network = super().network(group)
        if self.settings.network == "auto" and network.features > _MOST_GATED_FEATURES:
            return replace(network, kind="mlp")
        return network

    def initial(self, network: Network, rng: np.random.Generator) -> Arrays:
        return super().initial(network, rng) | (new_gate(network.features, rng) if self.settings.gated else {})
