"""What a fifth of a second of waveform shows, in any units and with no trust in the wiring or the rate.

The meter's own signal path cuts the voltage at its zero crossings, and so assumes a sound voltage at 50 or 60 Hz.
The checks in `faults` and `direction` must work where that fails, so a snapshot uses a windowed spectrum instead.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from statistics import median

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.core.samples import Block, Samples

SNAPSHOT_S = 0.2
_LOWEST_BIN = 3  # Below it, the window cannot tell a tone from the offset.
_LEAST_CLIPPED = 0.02  # The share of its time for which a clipped wave rests at its peak.


@dataclass(frozen=True)
class ChannelSummary:
    """One channel of a snapshot."""

    offset: float
    rms: float
    """Without the offset. Exactly zero for a constant."""
    fundamental: complex
    """The RMS phasor at the voltage's frequency."""
    noise: float
    """The size that `fundamental` would have with noise alone."""
    clipped: bool

    @property
    def purity(self) -> float:
        """The fundamental's share of the power: 1 for a sine."""
        return (abs(self.fundamental) / self.rms) ** 2 if self.rms else 0.0


@dataclass(frozen=True)
class Snapshot:
    """A clamp and its voltage over one unbroken window."""

    voltage: ChannelSummary
    current: ChannelSummary
    mains_hz: float
    """Of the strongest tone in the voltage."""
    power: float

    @property
    def has_mains(self) -> bool:
        """Whether the voltage is one steady tone, however distorted, rather than noise or a constant."""
        return self.voltage.purity > 0.5

    @property
    def admittance(self) -> complex:
        """Current over voltage at the fundamental. Loads add in it, and a sagging supply leaves it alone."""
        return self.current.fundamental / self.voltage.fundamental


class Snapshots:
    """Takes a snapshot from a stream at regular intervals."""

    def __init__(self, sample_rate: float, length_s: float = SNAPSHOT_S, every_s: float = 0.0) -> None:
        self._sample_rate = sample_rate
        self._length = max(round(length_s * sample_rate), 4 * _LOWEST_BIN)
        self._between = max(round(every_s * sample_rate) - self._length, 0)
        self._to_skip = 0
        self._window, self._filled = np.zeros((0, 0)), 0

    def feed(self, block: Block) -> list[tuple[Snapshot, ...]]:
        """Return, for each window that the block completes, a snapshot of each of its clamps."""
        channels, length, taken = block.channels, len(block.voltage), []
        if block.lost_s or len(channels) != len(self._window):
            self._window, self._filled = np.empty((len(channels), self._length)), 0
        at = self._to_skip
        while at < length:
            count = min(self._length - self._filled, length - at)
            for row, samples in zip(self._window, channels, strict=True):
                row[self._filled : self._filled + count] = samples[at : at + count]
            at, self._filled = at + count, self._filled + count
            if self._filled == self._length:
                clamps = self._window.reshape(-1, 2, self._length)
                taken.append(tuple(_snapshot(waves, self._sample_rate) for waves in clamps))
                at, self._filled = at + self._between, 0
        self._to_skip = at - length
        return taken


def strongest_tone(wave: Samples) -> float:
    """Return how many cycles of its strongest tone `wave` holds, with the fraction; 0 for a constant."""
    return _peak(np.abs(np.fft.rfft((wave - wave.mean()) * _hann(len(wave)))))[1]


@lru_cache(maxsize=4)
def _hann(length: int) -> NDArray[np.float64]:
    """Return the window, scaled to sum to 1."""
    return np.hanning(length + 1)[:-1] * 2 / length


def _peak(spectrum: NDArray[np.float64]) -> tuple[int, float]:
    """Return the highest bin and, since under a Hann window three bins give a lone tone exactly, its frequency."""
    peak = _LOWEST_BIN + int(spectrum[_LOWEST_BIN:-1].argmax())
    left, middle, right = spectrum[peak - 1 : peak + 2]
    return peak, float(peak + 2 * (right - left) / (left + 2 * middle + right)) if middle else 0.0


def _snapshot(waves: NDArray[np.float64], sample_rate: float) -> Snapshot:
    """Measure a voltage and a current, in shape (2, n). Every mean is weighted by the Hann window."""
    length = waves.shape[1]
    weights = _hann(length)
    offsets, lows, highs = waves @ weights, waves.min(axis=1), waves.max(axis=1)
    centred = waves - offsets[:, None]
    centred[~(lows < highs)] *= 0  # A constant must give exactly zero, and not a rounding error.
    weighted = centred * weights
    spectra = np.abs(np.fft.rfft(weighted))
    peak, cycles = _peak(spectra[0])
    fundamentals = math.sqrt(2) * _spectrum_at(weighted, cycles)
    voltage, current = (
        ChannelSummary(
            offset=float(offsets[row]),
            rms=math.sqrt(weighted[row] @ centred[row]),
            fundamental=complex(fundamentals[row]),
            noise=math.sqrt(2) * median(spectra[row, : 4 * peak].tolist()),
            clipped=_rests_at(lows[row], waves[row]) or _rests_at(highs[row], waves[row]),
        )
        for row in (0, 1)
    )
    return Snapshot(voltage, current, cycles * sample_rate / length, float(weighted[0] @ centred[1]))


def _spectrum_at(waves: NDArray[np.float64], cycles: float) -> NDArray[np.complex128]:
    """Return each row's Fourier coefficient at a frequency that may lie between two bins."""
    length = waves.shape[1]
    side, turn = math.isqrt(length) + 1, -2j * np.pi * cycles / length
    # exp(turn × (side × a + b)) is a product, so 2√n exponentials do the work of n.
    tone = np.outer(np.exp(turn * side * np.arange(side)), np.exp(turn * np.arange(side))).ravel()[:length]
    parts: NDArray[np.float64] = waves @ tone.view(np.float64).reshape(length, 2)
    return parts.view(np.complex128)[:, 0]


def _rests_at(extreme: float, wave: NDArray[np.float64]) -> bool:
    """Whether the wave stays at its top or its bottom for longer than a coarse converter would explain."""
    there = wave == extreme
    share = np.count_nonzero(there[1:] & there[:-1]) / (len(wave) - 1)
    if share <= _LEAST_CLIPPED or len(levels := np.unique(wave)) < 8:
        return False
    # A sine spends this share of its time within one of the converter's steps from its peak.
    step = 2 * np.diff(levels).min() / (levels[-1] - levels[0])
    return bool(share > 1.5 * np.arccos(1 - step) / np.pi)
