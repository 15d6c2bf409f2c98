"""Section 4.3 of the FedTP paper: a meter's validation loss sets its learning rate, and picks the weights it sends.

This is `schedule = "plateau"`. A meter keeps the last `validation_share` of its labelled readings out of training, and
after each epoch measures the loss on up to 64 windows of them. When more than `patience` epochs in a row bring no gain,
it divides its rate by ten. It sends the weights of the round's best epoch. The schedule lasts from round to round and
through a restart, and starts again with new examples. No loss leaves the meter.
"""

import math
from dataclasses import astuple, dataclass

import numpy as np

from edge_sdk.core.arrays import Array, Arrays, forward_filled
from edge_sdk.methods.base import Examples
from edge_sdk.methods.fedtp import head
from edge_sdk.methods.fedtp.model import FrozenTrunk
from edge_sdk.methods.fedtp.series import labels
from edge_sdk.methods.fedtp.settings import FedTPSettings
from edge_sdk.methods.tasks import log_loss

# The paper names torch's `ReduceLROnPlateau` and no constants, so these are that class's own.
_FACTOR, _LEAST_GAIN = 0.1, 1e-4
_MOST_WINDOWS = 64


@dataclass
class Plateau:
    """`ReduceLROnPlateau`, for meters without torch too. It lasts from round to round as an array."""

    pace: float = 1.0
    """The share of `learning_rate` to train at."""
    least_loss: float = math.inf
    stalled: float = 0
    """Epochs since the loss last fell, or the pace did."""
    round: float = -1

    @classmethod
    def resumed(cls, kept: Array | None, round_: int) -> "Plateau":
        """Go on from what `kept` returned, unless the rounds have begun again with new examples."""
        plateau = cls() if kept is None or round_ < max(kept[-1], 1) else cls(*kept.tolist())
        plateau.round = round_
        return plateau

    def kept(self) -> Array:
        """Return what `resumed` takes."""
        return np.array(astuple(self), np.float64)

    def step(self, loss: float, patience: int) -> None:
        """Slow down once more than `patience` epochs in a row have brought no gain."""
        if loss < self.least_loss * (1 - _LEAST_GAIN):
            self.least_loss, self.stalled = loss, 0
        elif self.stalled < patience:
            self.stalled += 1
        else:
            self.pace, self.stalled = self.pace * _FACTOR, 0


def split(examples: Examples, settings: FedTPSettings) -> tuple[Examples, Examples]:
    """Return a series in two parts. The second holds the last `validation_share` of its labelled readings."""
    labelled = np.flatnonzero(~np.isnan(labels(examples, settings)).all(axis=1))
    held_out = int(len(labelled) * settings.validation_share)
    later = np.arange(len(examples)) >= (labelled[-held_out] if held_out else len(examples))
    return examples.take(~later), examples.take(later)


class Validation:
    """Judges one meter's network after each epoch of a round.

    Args:
        examples: The readings that it does not train on. Some are labelled.
        settings: The model's.
        plateau: The schedule so far, which this moves on.
        graph: The trunk's ONNX file.
    """

    def __init__(self, examples: Examples, settings: FedTPSettings, plateau: Plateau, graph: bytes) -> None:
        self.plateau, self._patience, self._graph = plateau, settings.patience, graph
        window = settings.window
        short = -len(examples) % window  # The readings that the last window lacks.
        power = np.pad(forward_filled(examples.x), (0, short), "edge").reshape(-1, window) / settings.scale_w
        truth = np.pad(labels(examples, settings), ((0, short), (0, 0)), constant_values=np.nan)
        truth = truth.reshape(len(power), window, -1).swapaxes(1, 2)
        labelled = np.flatnonzero(~np.isnan(truth).all(axis=(1, 2)))
        rows = labelled[:: math.ceil(len(labelled) / _MOST_WINDOWS)]
        self._power, self._truth = power[rows], truth[rows]
        self._checkpoint: tuple[float, Arrays, Array] | None = None

    def loss(self, weights: Arrays, layer: Array) -> float:
        """Return the mean cross-entropy of the states that are known."""
        chance = head.outputs(layer, FrozenTrunk(self._graph, weights)(self._power))[:, : self._truth.shape[1]]
        return float(log_loss(np.where(self._truth == 1, chance, 1 - chance))[~np.isnan(self._truth)].mean())

    def after_epoch(self, weights: Arrays, layer: Array) -> float:
        """Keep these weights if they are the round's best, and return the pace for the next epoch."""
        loss = self.loss(weights, layer)
        if self._checkpoint is None or loss < self._checkpoint[0]:
            self._checkpoint = loss, weights, layer.copy()
        self.plateau.step(loss, self._patience)
        return self.plateau.pace

    @property
    def best(self) -> tuple[Arrays, Array]:
        """The trunk's weights and the last layer of the epoch with the least loss."""
        assert self._checkpoint is not None
        return self._checkpoint[1:]
