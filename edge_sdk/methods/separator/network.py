"""The trained network, in ONNX. `coordinator.training.shipped.separator` has its definition and its training."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.features.encoders.onnx import cpu_session

DAY, SIDE = 1440, 192
"""The minutes that the network reads at once, and those that it reads around a labelled interval."""
MOST_YES, MOST_NO = 3, 2
"""The most intervals that it was trained to take as an appliance's own, and as another's."""
PARTS = ("encoder", "prompter", "decoder")
TYPES_FILE = "types.npy"
SHIPPED = Path(__file__).parent


@dataclass(frozen=True)
class Prompt:
    """What the decoder is told of one appliance."""

    vector: Array
    """Its type's vector plus a summary of its labelled intervals, (128,)."""
    keys: Array
    values: Array
    """How each marked minute looks, and what it means for the appliance; both (minutes, 64)."""


class SeparatorNetwork:
    """Any thread may use it.

    Args:
        folder: Holds what `fedcoord first-day separator` wrote.
    """

    def __init__(self, folder: Path) -> None:
        self._encoder, self._decoder = (cpu_session(folder / f"{part}.onnx") for part in ("encoder", "decoder"))
        self._prompter = functools.cache(lambda: cpu_session(folder / "prompter.onnx"))
        self.vectors: Array = np.load(folder / TYPES_FILE).astype(np.float32)
        """One for each of `TYPES`, (types, 128)."""

    def encode(self, minutes: Array) -> Array:
        """Return the features, (n, length, 64), of summaries, (n, length, 5). `length` is a multiple of 16."""
        return np.asarray(self._encoder.run(None, {"minutes": minutes})[0])

    def prompt(self, vector: Array, around: Array, marks: Array) -> Prompt:
        """Describe an appliance.

        Args:
            vector: Its type's, (128,).
            around: The summaries around each interval, (intervals, SIDE, 5). There is at least one.
            marks: (intervals, SIDE): 1 where it ran, -1 where another did, and 0 elsewhere.
        """
        inputs = {"features": self.encode(around), "marks": marks.astype(np.float32)}
        pooled, keys, values, heeded = (output[0] for output in self._prompter().run(None, inputs))
        return Prompt(pooled + vector, keys[heeded], values[heeded])

    def drop_prompter(self) -> None:
        """Free its 8 MB until the next prompt, since prompts change only with the labels."""
        self._prompter.cache_clear()

    @functools.cached_property
    def unmarked(self) -> Prompt:
        """The prompt of no interval, and of no type."""
        return self.prompt(np.zeros_like(self.vectors[0]), np.zeros((1, SIDE, 5), np.float32), np.zeros((1, SIDE)))

    def decode(self, features: Array, prompt: Prompt) -> tuple[Array, Array]:
        """Return the chance that an appliance is on, and its share of the power if so; both (n, length)."""
        inputs = {"features": features} | {name: array[None] for name, array in vars(prompt).items()}
        on, share = self._decoder.run(None, inputs)
        return on, share


def shipped_vectors() -> Array:
    """Return the types' vectors of the network that ships, without loading the rest of it."""
    return np.asarray(np.load(SHIPPED / TYPES_FILE), np.float32)


@functools.cache
def shipped_network() -> SeparatorNetwork:
    """Return the network that ships with the meter."""
    return SeparatorNetwork(SHIPPED)
