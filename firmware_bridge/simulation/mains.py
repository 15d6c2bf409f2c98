"""One house's supply: its nominal values, its distortion and its drift."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Wave = NDArray[np.float64]

POINTS = 512
ANGLES = np.arange(POINTS) * (2 * np.pi / POINTS)
"""Every steady waveform is one cycle at these angles, from the voltage's rising zero crossing."""

_DRIFT_PERIODS_S = np.array([11.0, 170.0, 2900.0, 41000.0])
_LEVEL_DRIFT = np.array([0.001, 0.002, 0.005, 0.01])
_FREQUENCY_DRIFT = np.array([0.0001, 0.0004, 0.0004, 0.0002])


@dataclass(frozen=True, eq=False)
class Mains:
    """A supply whose level wanders by up to 2% and whose frequency wanders by up to 0.1%."""

    volts: float
    hz: float
    shape: Wave
    """One cycle, with an RMS of about 1."""
    source_ohms: float
    drift_angles: Wave

    @classmethod
    def draw(cls, rng: np.random.Generator, volts: float, hz: float) -> "Mains":
        """Return a supply near these nominal values, flat-topped as the neighbours' rectifiers leave it."""
        third, fifth = rng.uniform(0.003, 0.015), rng.uniform(-0.02, 0.0)
        shape = np.sqrt(2) * (np.sin(ANGLES) + third * np.sin(3 * ANGLES) + fifth * np.sin(5 * ANGLES))
        source_ohms = rng.uniform(0.1, 0.35) * (volts / 230) ** 2
        drift_angles = rng.uniform(0, 2 * np.pi, len(_DRIFT_PERIODS_S))
        return cls(volts * rng.uniform(0.97, 1.04), hz, shape, source_ohms, drift_angles)

    def level(self, times_s: Wave, load_w: Wave) -> Wave:
        """Return the RMS voltage as a fraction of `volts`, sagging under the house's load."""
        sag = load_w * self.source_ohms / self.volts**2
        return np.asarray(1 + np.sin(self._drift(times_s)) @ _LEVEL_DRIFT - sag)

    def cycles(self, times_s: Wave) -> Wave:
        """Return the phase, in cycles, at each time."""
        lead_s = np.cos(self._drift(times_s)) @ (_FREQUENCY_DRIFT * _DRIFT_PERIODS_S / (2 * np.pi))
        return np.asarray(self.hz * (times_s + lead_s))

    def _drift(self, times_s: Wave) -> Wave:
        return np.asarray(np.outer(times_s, 2 * np.pi / _DRIFT_PERIODS_S) + self.drift_angles)
