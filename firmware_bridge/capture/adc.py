"""The base class for a source of your own. `plugin` makes a `Device` of it, and docs/extending.md has an example."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from numpy.typing import NDArray


class Adc(ABC):
    """A source of your own: one opening of a converter. Channel lists, calibration and reopening are done for it.

    Args:
        target: What follows the colon in `NAME:TARGET,option=value`. It is empty for `NAME,option=value`.
        options: Every option's value, as text.
    """

    options: ClassVar[Mapping[str, str]] = {}
    """Its own options, with their defaults. It may also give `volts_full_scale` and `amps_full_scale` a default."""
    sample_rate: float
    """Samples a second on each channel, from 1,000 to 384,000. Set it by the end of `__init__`."""
    channels: int = 2
    """How many it has. By default channel 0 is the voltage, and channel 1 the current."""
    clocked: bool = True
    """Whether hardware sets the pace. If not, it is made to wait for the meter, and an `OSError` is final."""

    @abstractmethod
    def __init__(self, target: str, options: Mapping[str, str]) -> None: ...

    @abstractmethod
    def read(self) -> NDArray[Any]:
        """Return what has arrived, as samples × channels in fractions of full scale, from -1 to 1.

        Return within a second, with no samples if need be.

        Raises:
            OSError: The converter has failed. It is closed, and opened again until it works.
            EOFError: The source has ended.
        """

    def close(self) -> None:  # noqa: B027
        """Let go of the converter."""
