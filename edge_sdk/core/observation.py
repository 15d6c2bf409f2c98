"""What a meter keeps of one appliance: a few cycles of its own waveform, from which any signature can be built later.

`sensing` makes observations from events, and `features` turns them into numbers.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import msgpack
import numpy as np

from edge_sdk.core.arrays import Array, pack_arrays, unpack_arrays

STEP = "step_w"
"""The quantity that is all a meter of watts knows of an event."""
_QUANTITY = "quantity/"


def _nothing() -> Array:
    return np.zeros(0, np.float32)


@dataclass(frozen=True, eq=False)
class Observation:
    """One appliance's own steady waveform or, from a feature table, only quantities."""

    voltage: Array = field(default_factory=_nothing)
    """Volts, cycles × points; each cycle starts at the voltage's rising zero crossing."""
    current: Array = field(default_factory=_nothing)
    """Amps of this appliance alone, in the shape of `voltage`."""
    mains_hz: float = 0.0
    """The supply's frequency, or 0 without a waveform."""
    transient_a: Array = field(default_factory=_nothing)
    """The appliance's RMS current in each cycle from switch-on; empty when that was not seen."""
    quantities: Mapping[str, float] = field(default_factory=dict)
    """Values by name, as `harmonics` returns them. They outrank those of the waveform."""

    @property
    def has_waveform(self) -> bool:
        """Whether images can be built from it."""
        return self.current.size > 0

    def pack(self) -> bytes:
        """Return its stored form."""
        waves = {"voltage": self.voltage, "current": self.current, "transient_a": self.transient_a}
        numbers = {_QUANTITY + name: value for name, value in self.quantities.items()}
        numbers["mains_hz"] = self.mains_hz
        return pack_arrays(
            {name: np.asarray(wave, np.float32) for name, wave in waves.items()}
            | {name: np.array(value, np.float64) for name, value in numbers.items()}
        )

    @classmethod
    def unpack(cls, data: bytes) -> "Observation":
        """Read what `pack` wrote."""
        arrays = unpack_arrays(data)
        quantities = {n.removeprefix(_QUANTITY): float(v) for n, v in arrays.items() if n.startswith(_QUANTITY)}
        return cls(arrays["voltage"], arrays["current"], float(arrays["mains_hz"]), arrays["transient_a"], quantities)


@dataclass(frozen=True)
class Labelled:
    """An observation from a data set, with where it came from."""

    observation: Observation
    appliance: str
    house: str = ""
    unit: str = ""
    recording: str = ""
    """Observations of one recording never stand on both sides of a split."""


def pack_observations(observations: Iterable[Observation]) -> bytes:
    """Return a set of observations as one blob."""
    return bytes(msgpack.packb([observation.pack() for observation in observations]))


def unpack_observations(data: bytes) -> list[Observation]:
    """Read what `pack_observations` wrote."""
    return [Observation.unpack(packed) for packed in msgpack.unpackb(data)]
