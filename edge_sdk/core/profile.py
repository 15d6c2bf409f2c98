"""What a meter can compute, and the feature map that the fleet gives it for that.

A meter asks with a `Profile`. The coordinator answers with a `FeatureSpec`, which fixes all that the profile left open,
and `edge_sdk.features.encoders.feature_map` builds the `FeatureMap` from it.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from edge_sdk.core.arrays import Array
from edge_sdk.core.observation import Observation
from edge_sdk.core.settings import require_range
from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.plugins import Plugins, require_callable

SIGNATURES = ("harmonics", "vi", "mtf", "power", "current", "blocks")
SIGNATURE_PLUGINS = Plugins("signature", SIGNATURES, require_callable)


@dataclass(frozen=True)
class Profile:
    """A meter's choice of signature and encoder. Meters with equal profiles form a group.

    Raises:
        SettingError: The signature is unknown, the encoder's name is not valid, or the width is not from 0.01 to 1.
    """

    signature: str = "blocks"
    """`blocks`, or `harmonics`, `vi`, `mtf` or `current` alone, for a waveform; `power` for watts; or a plug-in's."""
    encoder: str = ""
    """Empty leaves the choice to the fleet's method. `raw` is no encoder: the signature itself."""
    width: float = 1.0
    """The share of a sliced network that this meter can afford."""
    plugin: bool = field(default=False, repr=False, compare=False)
    """Set for you where the signature is a plug-in's, so that a machine without it can still read the profile."""

    def __post_init__(self) -> None:
        if not self.plugin or SIGNATURE_PLUGINS.objection(self.signature):
            SIGNATURE_PLUGINS.require(self.signature, SIGNATURES)
            object.__setattr__(self, "plugin", self.signature not in SIGNATURES)
        if not re.fullmatch(r"[\w.-]{0,64}", self.encoder, re.ASCII):
            raise SettingError(f"an encoder's name has up to 64 letters, digits or ._-, not {self.encoder!r}")
        require_range("width", self.width, 0.01, 1)

    @property
    def group(self) -> str:
        """The group's name, such as `vi:resnet18` or `harmonics:raw@0.5`."""
        return f"{self.signature}:{self.encoder}" + ("" if self.width == 1 else f"@{self.width:g}")


@dataclass(frozen=True)
class FeatureSpec:
    """Everything that fixes a feature map. It travels in each model."""

    signature: str
    encoder: str
    parameters: dict[str, Any] = field(default_factory=dict)
    """Plain JSON values. A map that runs an ONNX file has that file's digest among them."""

    @property
    def key(self) -> str:
        """Equal for equal maps; embeddings are kept under it."""
        return hashlib.sha256(json.dumps(vars(self), sort_keys=True).encode()).hexdigest()[:16]

    @property
    def origin(self) -> "FeatureSpec":
        """The map as it was before a fleet trained its encoder. Heads carry over between maps of one origin."""
        parameters = dict(self.parameters)
        if "origin" in parameters:
            parameters["digest"] = parameters.pop("origin")
        return replace(self, parameters=parameters)

    def trained(self, encoder: bytes) -> "FeatureSpec":
        """Return the map with an ONNX file that has been trained on from its own."""
        digests = {"origin": self.origin.parameters["digest"], "digest": hashlib.sha256(encoder).hexdigest()}
        return replace(self, parameters=self.parameters | digests)


class FeatureMap(Protocol):
    """A signature followed by a frozen encoder."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one observation's features: (d,), or channels × height × width for a raw image."""

    def accepts(self, observation: Observation) -> bool:
        """Whether the observation holds what this map needs."""

    def __call__(self, observations: Sequence[Observation]) -> Array:
        """Return float32 features, one row an observation."""
