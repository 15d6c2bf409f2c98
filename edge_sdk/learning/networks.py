"""The extractors that a head can sit on, as named arrays.

A narrower network is the leading corner of each array of a wider one. Shapes and first weights need no
torch, so a coordinator can average networks that it could not run.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from edge_sdk.core.arrays import Arrays
from edge_sdk.core.settings import Range, require_range
from edge_sdk.learning.head import new_head
from edge_sdk.learning.settings import TrainingSettings
from firmware_bridge.core.errors import SettingError

Shapes = dict[str, tuple[int, ...]]

IMAGENET_NETWORKS = {"resnet18": 512, "resnet34": 512, "resnet50": 2048, "vgg16": 4096}
"""The ImageNet networks, with the size of each one's embedding."""
IMAGE_SIDE = 32
"""The convolutional networks first pool any image to this side."""
RESNET_BLOCKS = (64, 64, 128, 128, 256, 256, 512, 512)
RECURRENCE_SIDE = 50
"""Of AWRG's graph. It and the sizes below are those of the two networks' published code."""
LILS_POINTS, LILS_SIDE = 200, 25
LILS_BLOCKS = ((8, 2), (32, 2), (16, 1), (16, 1), (8, 1), (8, 1), (8, 1), (8, 1))
"""The channels and stride of each residual block on the cycle."""
LILS_LAYERS = ((8, 5, 1), (8, 3, 1), (16, 3, 2), (32, 3, 2), (64, 3, 2))
"""The channels, kernel and stride of each convolution on the learnt image."""
CYCLE_NETWORKS = ("awrg", "lils")
"""They read one cycle of current, and draw their own image of it."""


@dataclass(frozen=True)
class NetworkSettings(TrainingSettings):
    """Which network a method trains."""

    network: Literal["auto", "linear", "mlp", "cnn", "resnet18", "awrg", "lils"] = "auto"
    """`auto` is `cnn` on raw images, `mlp` on raw quantities, and the method's head on an encoder."""
    hidden: tuple[int, ...] = (64, 64)
    """The layers of `mlp`."""
    image_learning_rate: Annotated[float, Range(1e-9, 100)] = 1e-3
    """For the extractor of `cnn`, `resnet18`, `awrg` and `lils`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("the number of hidden layers", len(self.hidden), 1, 8)
        for units in self.hidden:
            require_range("hidden", units, 1, 4096)


@dataclass(frozen=True)
class Network:
    """An extractor at some share of its full width."""

    kind: str
    input_shape: tuple[int, ...]
    hidden: tuple[int, ...] = ()
    width: float = 1.0

    def __post_init__(self) -> None:
        if self.kind in ("cnn", "resnet18") and len(self.input_shape) != 3:
            raise SettingError(
                f"the network {self.kind} reads images: use the signature vi or mtf with the encoder raw, "
                'or set network = "auto"'
            )
        if self.kind in CYCLE_NETWORKS and len(self.input_shape) != 2:
            raise SettingError(f'the network {self.kind} reads the signature current: use it, or set network = "auto"')

    @property
    def features(self) -> int:
        """How many features the head receives."""
        if self.kind == "linear":
            return math.prod(self.input_shape)
        if self.kind == "mlp":
            return self._units(self.hidden[-1])
        return self._units(1024 if self.kind in CYCLE_NETWORKS else 512)

    def shapes(self) -> Shapes:
        """Return the shape of each of the extractor's arrays."""
        kinds = {"mlp": self._mlp, "cnn": self._cnn, "resnet18": self._resnet18, "awrg": self._awrg, "lils": self._lils}
        layers = kinds[self.kind]() if self.kind in kinds else {}
        shapes = {}
        for layer, shape in layers.items():
            shapes[f"{self.kind}.{layer}.weight"] = shape
            shapes[f"{self.kind}.{layer}.bias"] = shape[:1]
        return shapes

    def initial(self, classes: int, rng: np.random.Generator) -> Arrays:
        """Return an untrained extractor, with He's initialisation, and a head."""
        arrays = {}
        for name, shape in self.shapes().items():
            if len(shape) > 1:
                arrays[name] = rng.normal(0, math.sqrt(2 / math.prod(shape[1:])), shape).astype(np.float32)
            else:  # A norm's weight starts at 1, and every bias at 0.
                arrays[name] = np.full(shape, name.endswith(".weight"), np.float32)
        return arrays | new_head(classes, self.features)

    def _units(self, full: int) -> int:
        return max(1, round(full * self.width))

    def _mlp(self) -> Shapes:
        sizes = [math.prod(self.input_shape), *map(self._units, self.hidden)]
        return {str(layer): (sizes[layer + 1], sizes[layer]) for layer in range(len(self.hidden))}

    def _cnn(self) -> Shapes:
        first, second = self._units(16), self._units(32)
        return {
            "conv1": (first, self.input_shape[0], 5, 5),
            "conv2": (second, first, 5, 5),
            "dense": (self.features, second * 5 * 5),
        }

    def _resnet18(self) -> Shapes:
        before = self._units(RESNET_BLOCKS[0])
        layers: Shapes = {"stem": (before, self.input_shape[0], 3, 3), "stem.norm": (before,)}
        for block, channels in enumerate(map(self._units, RESNET_BLOCKS)):
            convolutions = {"conv1": (before, 3, 3), "conv2": (channels, 3, 3)}
            if block in (2, 4, 6):  # These halve the side.
                convolutions["shortcut"] = (before, 1, 1)
            for name, shape in convolutions.items():
                layers |= {f"{block}.{name}": (channels, *shape), f"{block}.{name}.norm": (channels,)}
            before = channels
        return layers

    def _awrg(self) -> Shapes:
        convolutions = {"conv1": (16, 1, 5, 5), "conv2": (32, 16, 5, 5), "conv3": (64, 32, 5, 5)}
        return {"graph": (1,), **convolutions, "dense": (self.features, 64 * 3 * 3)}

    def _lils(self) -> Shapes:
        """A layer's `statistics` are its batch norm's: the weight is the variance, and the bias the mean."""
        normed: Shapes = {}
        plain: Shapes = {"draw1": (1024, LILS_POINTS), "draw2": (LILS_SIDE**2, 1024), "dense": (self.features, 64)}
        before = 1
        for block, (channels, _) in enumerate(LILS_BLOCKS):
            normed |= {f"{block}.conv1": (channels, before, 5), f"{block}.conv2": (channels, channels, 5)}
            if channels != before:
                plain[f"{block}.shortcut"] = (channels, before, 1)
            before = channels
        before = 1
        for layer, (channels, kernel, _) in enumerate(LILS_LAYERS):
            normed[f"image{layer}"] = (channels, before, kernel, kernel)
            before = channels
        norms = {f"{name}.{part}": shape[:1] for name, shape in normed.items() for part in ("norm", "statistics")}
        return normed | norms | plain
