"""The network's last layer, a 1×1 convolution, and its training in numpy while the trunk stays frozen.

Each appliance has an array of its own, 2 × (features + 1): a row for its state and a row for its watts, each ending in
its bias. So a model can gain or lose an appliance, and the others keep what they have learnt.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.learning.optimisers import Adam
from edge_sdk.methods.fedtp.windows import Batch


def new_head(features: int) -> Array:
    """Return one appliance's untrained layer. It starts out saying OFF, as most appliances mostly are."""
    head = np.zeros((2, features + 1), np.float32)
    head[:, -1] = -1
    return head


def stacked(heads: Arrays, keys: Iterable[str]) -> Array:
    """Return outputs × (features + 1): the states of the appliances `keys`, and then their watts."""
    return np.concatenate(np.stack([heads[key] for key in keys], axis=1))


def unstacked(layer: Array, keys: Iterable[str]) -> Arrays:
    """Undo `stacked`."""
    return dict(zip(keys, layer.reshape(2, -1, layer.shape[1]).swapaxes(0, 1), strict=True))


def logits(layer: Any, features: Any) -> Any:
    """Turn windows × features × time into windows × outputs × time. It takes torch's tensors as well as arrays."""
    return layer[:, :-1] @ features + layer[:, -1:]


def outputs(layer: Array, features: Array) -> Array:
    """Return windows × outputs × time, each from 0 to 1."""
    squashed: Array = 0.5 + 0.5 * np.tanh(logits(layer, features) / 2)  # A sigmoid that cannot overflow.
    return squashed


def gradient(layer: Array, features: Array, batch: Batch) -> Array:
    """Return the gradient of the mean weighted cross-entropy, which is the whole network's loss too."""
    error = (outputs(layer, features) - batch.targets) * batch.weights / batch.weights.size
    return np.asarray(np.c_[np.tensordot(error, features, ((0, 2), (0, 2))), error.sum(axis=(0, 2))])


class HeadTrainer:
    """Trains a copy of the last layer by Adam. `trunk` gives the features of windows of power, under `weights`."""

    def __init__(self, weights: Arrays, layer: Array, trunk: Callable[[Array], Array]) -> None:
        self._weights, self._layer, self._trunk = weights, layer.copy(), trunk
        self._optimiser = Adam({"layer": self._layer}, 0.0)

    def step(self, batch: Batch, learning_rate: float) -> None:
        """Take one step."""
        self._optimiser.learning_rate = learning_rate
        self._optimiser.step({"layer": gradient(self._layer, self._trunk(batch.power), batch)})

    def result(self) -> tuple[Arrays, Array]:
        """Return the trunk's weights, and the last layer as it now is."""
        return self._weights, self._layer
