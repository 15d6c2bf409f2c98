"""The `[encoders]` table.

`coordinator.training.encoders` reads it when a group of meters first appears. The group's feature map is then fixed, so
a change reaches that group only after `fedcoord rebuild`.
"""

from dataclasses import dataclass, field, replace

from edge_sdk.core.profile import Profile
from edge_sdk.core.settings import require_range
from edge_sdk.learning.networks import IMAGENET_NETWORKS
from firmware_bridge.core.errors import SettingError

_OFFERED = (
    "builtin",
    "raw",
    *(name + form for name in IMAGENET_NETWORKS for form in ("", "-float", "-paper", "-whole")),
)


@dataclass(frozen=True)
class EncoderSettings:
    """How image encoders are made."""

    power: bool = True
    """Put the appliance's power beside the embedding. The FedKD paper has the image alone."""
    weights: str = "hub"
    """Where ImageNet weights come from: `hub`, `torchvision`, or a folder."""
    side: int = 128
    """Of the image that an ImageNet network is given. The paper's 224 costs three times as much, for no gain."""
    files: dict[str, str] = field(default_factory=dict)
    """The operator's own encoders: a name, and the path of its ONNX file."""
    unit_length: bool = True
    """Scale each embedding to length 1, so that one learning rate suits every encoder. The FedKD paper does not."""

    def __post_init__(self) -> None:
        require_range("side", self.side, 32, 512)
        for name in self.files:
            Profile(encoder=name)  # Meters must be able to ask for it.
            if name in (*_OFFERED, "student", "kernel", ""):
                raise SettingError(f"files: the name {name!r} is taken; give your encoder another")

    @property
    def names(self) -> tuple[str, ...]:
        """The encoders that an image signature can have."""
        return (*_OFFERED, *self.files)

    def of(self, encoder: str) -> "EncoderSettings":
        """Return the settings for one encoder. The form `-paper` has the FedKD paper's, whatever the table says."""
        as_published = encoder.endswith("-paper") and encoder not in self.files
        return replace(self, power=False, side=224, unit_length=False) if as_published else self

    @property
    def scaling(self) -> dict[str, object]:
        """What a feature map says of `unit_length`: nothing by default, so that maps keep their stored keys."""
        return {} if self.unit_length else {"unit_length": False}
