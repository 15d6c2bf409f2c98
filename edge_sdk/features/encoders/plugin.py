"""Signatures and encoders that other packages provide, each a function from one input to an array.

A feature map notes what each of them makes of a fixed input. A meter whose copy makes something else of it stands
aside, since its features would spoil the sum and nobody could see why.
"""

import functools
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.core.observation import Observation
from edge_sdk.core.profile import SIGNATURE_PLUGINS, FeatureSpec
from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.plugins import PluginError, Plugins, require_callable

CHECKSUMS = "plugins"
"""In a feature map's parameters: by kind, the `checksum` of each plug-in that it runs."""
_TOLERANCE = 0.01  # Of the output's length. Processors and libraries differ by far less.

ENCODER_PLUGINS: Plugins[Callable[[Array], Any]] = Plugins(
    "encoder", ("kernel", "raw", "builtin", "student", r"(resnet(18|34|50)|vgg16)(-.*)?"), require_callable
)


@dataclass(frozen=True)
class PluginFunction:
    """A plug-in's function, held to the shape that it gave for the fixed input."""

    plugins: Plugins[Any]
    name: str
    code: Callable[[Any], Any]
    shape: tuple[int, ...]
    checksum: list[float]
    """The length of that output, and four projections of it."""

    def __call__(self, given: Any) -> Array:
        with self.plugins.running(self.name):
            found = _finite(self.code(deepcopy(given)))  # The meter goes on to use its own.
            if found.shape != self.shape:
                raise SettingError(f"it must always return one shape, and gave {self.shape} and {found.shape}")
        return found


class VectorMap:
    """A plug-in's signature as it is."""

    def __init__(self, signature: PluginFunction) -> None:
        self._signature, self.shape = signature, signature.shape

    def accepts(self, observation: Observation) -> bool:
        """Whether it has cycles."""
        return observation.has_waveform

    def __call__(self, observations: Sequence[Observation]) -> Array:
        """Return one row an observation."""
        return np.array([*map(self._signature, observations)], np.float32).reshape(-1, *self.shape)


def signature_plugin(name: str) -> PluginFunction:
    """Return a signature, which turns an observation into a vector or a square image."""
    return _tried(SIGNATURE_PLUGINS, name, SIGNATURE_PLUGINS.load(name), 0)


def encoder_plugin(name: str, side: int) -> PluginFunction:
    """Return an encoder, which turns an image of 3 × `side` × `side` into a vector."""
    return _tried(ENCODER_PLUGINS, name, ENCODER_PLUGINS.load(name), side)


def check_plugins(spec: FeatureSpec) -> None:
    """Raise `PluginError` unless this machine has the plug-ins of a feature map, and they compute the same."""
    for kind, wanted in spec.parameters.get(CHECKSUMS, {}).items():
        side = spec.parameters.get("side", 0)
        own = signature_plugin(spec.signature) if kind == "signature" else encoder_plugin(spec.encoder, side)
        if not np.allclose(own.checksum, wanted, rtol=0, atol=_TOLERANCE * wanted[0]):
            raise PluginError(
                f"the {kind} {own.name} gives other values here than it gave the fleet; install the fleet's version"
            )


@functools.lru_cache(maxsize=16)
def _tried(plugins: Plugins[Any], name: str, code: Callable[[Any], Any], side: int) -> PluginFunction:
    """Run a plug-in on the fixed input: an image of this side or, for 0, an observation."""
    with plugins.running(name):
        found = _finite(code(_fixed_image(side) if side else _fixed_observation()))
        image = not side and found.shape == (3, *found.shape[-1:] * 2)
        if not found.size or (found.ndim != 1 and not image):
            valid = "a vector" if side else "a vector, or an image of 3 × side × side"
            raise SettingError(f"it must return {valid}, not the shape {found.shape}")
        if image and not -_TOLERANCE <= found.min() <= found.max() <= 1 + _TOLERANCE:
            raise SettingError(f"an image's values must be from 0 to 1, not {found.min():g} to {found.max():g}")
    return PluginFunction(plugins, name, code, found.shape, _checksum(found.ravel().astype(float)))


def _checksum(output: Array) -> list[float]:
    """Unlike a hash, projections move only a little when another processor rounds otherwise."""
    directions = np.cos(np.outer(np.arange(4), np.arange(len(output)) ** 2 % 1009)) / np.sqrt(len(output))
    return [float(f"{value:.4g}") for value in (np.linalg.norm(output), *directions @ output)]


def _finite(values: Any) -> Array:
    if not np.isfinite(array := np.array(values, np.float32)).all():
        raise SettingError("it returned values that are not finite")
    return array


def _fixed_observation() -> Observation:
    """Return eight cycles of a lagging load with harmonics, after an inrush."""
    angle = np.tile(np.arange(128) * np.pi / 64, (8, 1))
    current = 2 * np.sin(angle - 0.5) + 0.6 * np.sin(3 * angle + 1) + 0.2 * np.sin(2 * angle) + 0.1 * np.sin(5 * angle)
    transient_a = 1.5 + 3 * np.exp(-np.arange(16) / 3)
    return Observation((325 * np.sin(angle)).astype("f4"), current.astype("f4"), 50.0, transient_a.astype("f4"))


def _fixed_image(side: int) -> Array:
    channel, row, column = np.indices((3, side, side))
    return np.asarray(0.5 + 0.5 * np.sin(channel + 9 * row * column / side**2 + 4 * row / side), np.float32)
