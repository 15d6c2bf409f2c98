"""Adam and SGD on named arrays, stepping as torch's do."""

import math
from collections.abc import Iterator

import numpy as np

from edge_sdk.core.arrays import Array, Arrays

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8


class SGD:
    """Changes `parameters` in place. A step moves only those that it has gradients for."""

    def __init__(self, parameters: Arrays, learning_rate: float, weight_decay: float = 0.0) -> None:
        self.parameters = parameters
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay

    def step(self, gradients: Arrays) -> None:
        """Take one step downhill."""
        for name, gradient in gradients.items():
            if self.weight_decay:
                gradient = gradient + self.weight_decay * self.parameters[name]
            self.parameters[name] -= self._descent(name, gradient)

    def _descent(self, name: str, gradient: Array) -> Array:
        return self.learning_rate * gradient


class Adam(SGD):
    """Kingma and Ba (2015), with their default constants."""

    def __init__(self, parameters: Arrays, learning_rate: float, weight_decay: float = 0.0) -> None:
        super().__init__(parameters, learning_rate, weight_decay)
        self._moments: dict[str, tuple[int, Array | float, Array | float]] = {}

    def _descent(self, name: str, gradient: Array) -> Array:
        steps, mean, square = self._moments.get(name, (0, 0.0, 0.0))
        steps += 1
        mean = _BETA1 * mean + (1 - _BETA1) * gradient
        square = _BETA2 * square + (1 - _BETA2) * gradient * gradient
        self._moments[name] = steps, mean, square
        root = math.sqrt(1 - _BETA2**steps)
        rate = self.learning_rate * root / (1 - _BETA1**steps)
        descent: Array = rate * mean / (np.sqrt(square) + _EPSILON * root)
        return descent


OPTIMISERS: dict[str, type[SGD]] = {"adam": Adam, "sgd": SGD}


def batches(count: int, size: int, rng: "np.random.Generator") -> Iterator[Array]:
    """Yield the row numbers of one shuffled epoch."""
    order = rng.permutation(count)
    for start in range(0, count, size):
        yield order[start : start + size]
