"""The `[distill]` table. Reading it needs no torch."""

from dataclasses import dataclass

from edge_sdk.core.settings import require_range


@dataclass(frozen=True)
class DistillSettings:
    """When the encoder and the student are trained, and for how long."""

    every_s: float = 3600.0
    """The least time between two runs that `serve` starts; `inf` leaves it to `fedcoord distill`."""
    least_free_mb: float = 1500.0
    """`serve` starts no run while less memory than this is free. A run takes about 1,000 MB."""
    samples: int = 6000
    """Variations of the public set that the fleet's models label, beside the set itself."""
    epochs: int = 20
    """Of the student."""
    encoder_epochs: int = 4
    """Of the default method's image encoder, which is trained already."""
    batch_size: int = 128
    learning_rate: float = 0.01

    def __post_init__(self) -> None:
        require_range("every_s", self.every_s, 0)
        require_range("least_free_mb", self.least_free_mb, 0)
        require_range("samples", self.samples, 0, 200_000)
        require_range("epochs", self.epochs, 1, 10_000)
        require_range("encoder_epochs", self.encoder_epochs, 1, 10_000)
        require_range("batch_size", self.batch_size, 2, 65_536)
        require_range("learning_rate", self.learning_rate, 1e-9, 1)
