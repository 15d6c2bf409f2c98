"""Currents that other units might draw, made from the public set. The fleet's models then label them."""

from collections.abc import Sequence

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.core.observation import Observation

FAR_SHARE = 0.5
"""Of variations, those that leave their source's kind, to cover appliances that the public set lacks."""


def vary(public: Sequence[Observation], count: int, rng: np.random.Generator) -> tuple[list[Observation], Array, Array]:
    """Return the variations, the row that each came from, and whether it stays near enough to be that kind."""
    sources, near = rng.integers(len(public), size=count), rng.random(count) >= FAR_SHARE
    varied = []
    for source, close in zip(sources.tolist(), near, strict=True):
        seen = public[source]
        reach = 0.1 if close else 1.0  # Scales every change below.
        current = seen.current - seen.current.mean()
        other = public[int(rng.integers(len(public)))].current.mean(axis=0)
        if not close and other.shape == current.shape[1:]:
            share = rng.random() ** 2 * current.std() / max(other.std(), 1e-9)  # Of a second load, as in a hairdryer.
            current = current + (other - other.mean()) * share
        current = _filtered(current, reach, rng) * np.exp(0.8 * reach * rng.standard_normal())
        current += rng.standard_normal(current.shape) * current.std() * 0.05 * reach * rng.random() ** 2
        voltage = seen.voltage * (1 + 0.02 * rng.standard_normal())
        varied.append(Observation(voltage, current.astype(np.float32), seen.mains_hz))
    return varied, sources, near


def _filtered(current: Array, reach: float, rng: np.random.Generator) -> Array:
    """Delay the current, and make its harmonics stronger or weaker, as another circuit or clamp would."""
    spectrum = np.fft.rfft(current)
    orders = np.arange(spectrum.shape[1])
    delay, tilt, distortion = rng.standard_normal(3) * reach * (0.25, 0.3, 0.5)
    gains = np.exp(-1j * delay * orders) * np.maximum(orders, 1) ** min(tilt, 0.3)
    gains[2:] *= np.exp(distortion)
    return np.fft.irfft(spectrum * gains, current.shape[1])
