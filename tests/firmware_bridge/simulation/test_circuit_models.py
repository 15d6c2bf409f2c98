"""The circuit models, against what can be worked out on paper."""

import numpy as np
import pytest

from firmware_bridge.simulation import circuits
from firmware_bridge.simulation.mains import ANGLES

SINE = np.sqrt(2) * np.sin(ANGLES)


def harmonic(wave, order):
    """Against a sine: a positive angle leads."""
    return 1j * np.fft.rfft(wave)[order]


@pytest.mark.parametrize("reservoir", [10, 40])
def test_a_bridge_with_no_impedance_draws_what_the_ideal_rectifier_does(reservoir):
    stepped, ideal = circuits.bridge(SINE, reservoir, 1e-6, 1e-8), circuits.rectifier(SINE, reservoir, 0)
    for order in (1, 3, 5):
        assert harmonic(stepped, order) == pytest.approx(harmonic(ideal, order), rel=0.05)


def test_a_choke_widens_a_bridges_pulses_and_makes_them_lag():
    bare, choked = (circuits.bridge(SINE, 20, 0.005, reactance) for reactance in (1e-5, 0.05))
    assert choked.max() < 0.7 * bare.max() and np.angle(harmonic(choked, 1)) < 0 < np.angle(harmonic(bare, 1))


def test_a_capacitors_winding_leads_and_magnifies_the_harmonic_at_its_resonance():
    current = circuits.capacitor_winding(SINE + 0.02 * np.sqrt(2) * np.sin(5 * ANGLES), 60, 5)
    assert np.degrees(np.angle(harmonic(current, 1))) == pytest.approx(60)
    assert abs(harmonic(current, 5) / harmonic(current, 1)) == pytest.approx(0.02 / np.cos(np.radians(60)))


def test_a_saturated_core_draws_its_peak_as_the_voltage_crosses_zero():
    current = circuits.transformer(SINE, 8, 9)
    assert np.degrees(ANGLES[current.argmax()]) == pytest.approx(180, abs=3)
    assert np.mean(current * SINE) == pytest.approx(1)
