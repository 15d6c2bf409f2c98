"""Feature maps that start from an image: the image itself, or a frozen network's embedding of it.

An image shows the shape of the current and not its size, so an embedding has the appliance's power beside it.
"""

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from edge_sdk.core.arrays import Array, unit_rows
from edge_sdk.core.observation import Observation
from edge_sdk.core.profile import SIGNATURE_PLUGINS, FeatureSpec
from edge_sdk.features.encoders.plugin import signature_plugin
from edge_sdk.features.encoders.quantities import quantity_table, standardised
from edge_sdk.features.signatures import vi_image
from edge_sdk.features.signatures.markov import mtf_palette
from firmware_bridge.core.plugins import PluginError

IMAGES = ("vi", "mtf")
POWER_SIZE = 128
"""The columns of `power_code`."""

# Cauchy frequencies tell near powers apart and still relate far ones. Multiples of these powers of the
# root of x⁴ = x + 1 spread them more evenly than random draws would, and the same in every numpy.
_EVEN = (np.outer(1.2207440846 ** -np.arange(1.0, 4), np.arange(1, POWER_SIZE // 2 + 1)) + 0.5) % 1
_FREQUENCIES = np.tan(0.95 * np.pi * (_EVEN - 0.5)) * [[1.5], [0.7], [0.4]]


def is_image(signature: str) -> bool:
    """Whether a signature is an image. That of a plug-in which does not work here is none."""
    with suppress(PluginError):
        return signature in IMAGES or (signature in SIGNATURE_PLUGINS and len(signature_plugin(signature).shape) == 3)
    return False


def image_factors(observation: Observation, signature: str, side: int) -> tuple[Array, Array]:
    """Return an image in short, as `spread`, side × n, and `core`, 3 × n × n. It is spread · core · spreadᵀ."""
    if signature == "mtf":  # A pixel depends only on two bins, so the full image need never be drawn.
        binned, colours = mtf_palette(observation)
        return _overlap(len(binned), side) @ np.eye(colours.shape[-1], dtype=np.float32)[binned], colours
    image = vi_image(observation) if signature == "vi" else signature_plugin(signature)(observation)
    return _overlap(image.shape[-1], side), image


def image_of(observation: Observation, signature: str, side: int) -> Array:
    """Return 3 × side × side values from 0 to 1. Each pixel is the mean of the area that it covers."""
    spread, core = image_factors(observation, signature, side)
    if signature != "mtf" and core.shape[-1] == side:
        return core
    return np.asarray(spread @ core @ spread.T)


class RawImageMap:
    """The image itself, for methods that train a whole network."""

    def __init__(self, spec: FeatureSpec) -> None:
        self._signature, self._side = spec.signature, int(spec.parameters["side"])

    @property
    def shape(self) -> tuple[int, ...]:
        """Channels, height and width."""
        return (3, self._side, self._side)

    def accepts(self, observation: Observation) -> bool:
        """Whether an image can be drawn from it."""
        return observation.has_waveform

    def __call__(self, observations: Sequence[Observation]) -> Array:
        """Return one row an observation. Only one image is held at a time beside the result."""
        rows = np.empty((len(observations), *self.shape), np.float32)
        for row, observation in zip(rows, observations, strict=True):
            row[...] = image_of(observation, self._signature, self._side)
        return rows


class ImageMap(RawImageMap):
    """An image's embedding and, beside it, the power that the image drops. A row's length is at most 1 by default."""

    def __init__(self, spec: FeatureSpec, embed: Callable[[Array], Array]) -> None:
        super().__init__(spec)
        self._embed, self._power = embed, bool(spec.parameters["power"])
        self._size = int(spec.parameters["size"])
        self._unit_length = bool(spec.parameters.get("unit_length", True))

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of features."""
        return (self._size + POWER_SIZE * self._power,)

    def __call__(self, observations: Sequence[Observation]) -> Array:
        """Return one row an observation."""
        if not observations:
            return np.empty((0, *self.shape), np.float32)
        return self.of_embeddings(self._embeddings(observations), lambda: quantity_table(observations))

    def of_embeddings(self, embeddings: Array, table: Callable[[], Array]) -> Array:
        """Return the features of n embeddings. `table` gives their `STANDARD_COLUMNS`, if the map reads the power."""
        rows = unit_rows(embeddings) if self._unit_length else embeddings
        if self._power:
            rows = np.hstack([rows, power_code(table())]) * math.sqrt(0.5)
        return rows

    def _embeddings(self, observations: Sequence[Observation]) -> Array:
        return np.array([self._embed(image_of(seen, self._signature, self._side)) for seen in observations], np.float32)


def power_code(table: Array) -> Array:
    """Turn n × `STANDARD_COLUMNS` into n × `POWER_SIZE` float32 values, in rows of length 1.

    They are Fourier features (Rahimi and Recht 2007) of what an image leaves out: apparent power, phase angle and crest
    factor. Under them a linear head can pick out a range of watts.
    """
    angles = standardised(table)[:, :3] @ _FREQUENCIES
    code: Array = np.hstack([np.cos(angles), np.sin(angles)]) / math.sqrt(POWER_SIZE // 2)
    return code.astype(np.float32)


@functools.cache
def _overlap(before: int, after: int) -> Array:
    """Return after × before: how much of each new pixel each old one covers."""
    return pixel_overlap(np.arange(before), after / before, after)


def pixel_overlap(old: Array, width: Array | float, after: int) -> Array:
    """Return after × before, given the old pixels' numbers and their width in new pixels."""
    new = np.arange(after)[:, None]
    covered = np.minimum((old + 1) * width, new + 1) - np.maximum(old * width, new)
    overlap: Array = np.maximum(covered, 0)
    return overlap.astype(np.float32)
