"""The harmonics signature: powers, harmonics and the switch-on transient, as named numbers."""

import cmath
import functools
import math

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.core.observation import Observation

ORDERS = (2, 3, 5, 7, 9, 11)
"""The odd harmonics, and the second, which gives away a half-wave load."""
_NO_CURRENT_A = 1e-6


def harmonics(observation: Observation) -> dict[str, float]:
    """Return the observation's quantities by name; those that it carries outrank those of its waveform.

    `p_w` and `q_var` are the fundamental's, with a capacitive `q_var` negative. `h<n>_a` is a peak amplitude
    and `h<n>_rad` its phase against the voltage. Direct current is left out, since a clamp cannot see it.

    Args:
        observation: A waveform, or a row of a feature table.

    Returns:
        Each name ends in its unit. A waveform also gives `s_va`, `i_peak_a`, `i_rms_a` and the ratio `thd`, and one
        that was seen to start gives `inrush_ratio` and `inrush_s`.
    """
    if not observation.has_waveform:
        return dict(observation.quantities)
    steady = _steady(observation)
    return {**steady, **_transient(observation, steady["i_rms_a"]), **observation.quantities}


@functools.lru_cache(maxsize=4)
def phasor_basis(points: int, orders: tuple[int, ...]) -> Array:
    """Return points × (2 × orders). A cycle times this, viewed as complex, is each order's peak phasor against a sine.

    An order that so few points cannot hold gets zero.
    """
    angles = np.outer(np.arange(points) * (2 * np.pi / points), orders)
    held = (np.array(orders) <= points // 2)[:, None]
    return np.asarray(np.stack([np.sin(angles), np.cos(angles)], axis=2) * held * (2 / points)).reshape(points, -1)


def _steady(observation: Observation) -> dict[str, float]:
    """Return the quantities of the mean cycle. `volts` and `amps` are peak phasors, by order."""
    cycles = [np.add.reduce(wave, dtype=np.float64) / len(wave) for wave in (observation.voltage, observation.current)]
    waves, points = np.array(cycles), len(cycles[0])
    waves -= np.add.reduce(waves, axis=1, keepdims=True) / points
    volts, amps = (waves @ phasor_basis(points, tuple(range(max(ORDERS) + 1)))).view(complex).tolist()
    voltage, current = waves
    power = volts[1] * amps[1].conjugate() / 2
    i_rms_a, h1_a = math.sqrt(current @ current / points), abs(amps[1])
    quantities = {
        "p_w": power.real,
        "q_var": power.imag,
        "s_va": math.sqrt(voltage @ voltage / points) * i_rms_a,
        "i_peak_a": float(np.abs(current).max()),
        "i_rms_a": i_rms_a,
        "thd": math.sqrt(max(2 * i_rms_a**2 - h1_a**2, 0)) / max(h1_a, _NO_CURRENT_A),
        "h1_a": h1_a,
    }
    # Phases count from the voltage's fundamental. A shift in time turns the n-th harmonic n times as far.
    turn = cmath.exp(-1j * cmath.phase(volts[1]))
    for order in ORDERS:
        quantities[f"h{order}_a"] = abs(amps[order])
        quantities[f"h{order}_rad"] = cmath.phase(amps[order] * turn**order)
    return quantities


def _transient(observation: Observation, steady_a: float) -> dict[str, float]:
    if not observation.transient_a.size or not observation.mains_hz:
        return {}
    relative = observation.transient_a / max(steady_a, _NO_CURRENT_A)
    return {
        "inrush_ratio": float(relative.max()),
        # How long the steady current would take to carry the surplus; negative for a slow start.
        "inrush_s": float((relative - 1).sum()) / observation.mains_hz,
    }
