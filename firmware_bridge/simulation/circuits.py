"""Circuit models. Each takes a cycle of voltage with an RMS of 1, and returns the current that draws 1 W.

A cycle has `POINTS` values, as in `mains`. `appliances` mixes these shapes and gives them ratings, and `wiring` plays
them.
"""

import numpy as np

from firmware_bridge.simulation.mains import ANGLES, POINTS, Wave

ORDERS = np.arange(POINTS // 2 + 1)
_WARM_UP_CYCLES = 3


def resistor(voltage: Wave) -> Wave:
    """A heating element or a filament."""
    return _one_watt(voltage, voltage)


def half_wave(voltage: Wave) -> Wave:
    """An element behind a diode, as in a hairdryer's low setting."""
    return _one_watt(voltage, np.maximum(voltage, 0))


def phase_cut(voltage: Wave, firing_deg: float) -> Wave:
    """A resistor behind a triac that fires this late in each half cycle."""
    return _one_watt(voltage, voltage * (np.degrees(ANGLES) % 180 >= firing_deg))


def induction_motor(voltage: Wave, lag_deg: float, saturation: float) -> Wave:
    """A winding as R and L in series, and iron whose magnetising current peaks at `saturation` of the rest."""
    winding = _through_inductor(voltage, lag_deg)
    return _one_watt(voltage, winding / winding.max() + saturation * _flux(voltage) ** 5)


def capacitor_winding(voltage: Wave, lead_deg: float, resonance: float) -> Wave:
    """A motor's second winding, behind its run capacitor. The two magnify the supply's harmonics near `resonance`."""
    inductive = np.tan(np.radians(lead_deg)) / (resonance**2 - 1)  # At the fundamental, against the resistance.
    capacitive = inductive * resonance**2
    impedance = 1 + 1j * (ORDERS * inductive - capacitive / np.maximum(ORDERS, 1e-9))
    return _one_watt(voltage, np.fft.irfft(np.fft.rfft(voltage) / impedance))


def transformer(voltage: Wave, magnetising: float, knee: int) -> Wave:
    """A lightly loaded core, whose magnetising current peaks at `magnetising` times the current of its losses.

    `knee` is odd. The higher it is, the more suddenly the iron saturates.
    """
    flux = _flux(voltage)
    return _one_watt(voltage, voltage / voltage.max() + magnetising * (0.15 * flux + 0.85 * flux**knee))


def universal_motor(voltage: Wave, lag_deg: float, saturation: float) -> Wave:
    """A series motor. Its back EMF follows the field, which saturates, so the current is peaked."""
    field = _through_inductor(voltage, lag_deg)
    return _one_watt(voltage, field * (1 + saturation * (field / field.max()) ** 2))


def triac_motor(voltage: Wave, firing_deg: float, lag_deg: float) -> Wave:
    """A series motor behind a triac, as in a washing machine or a vacuum with a speed control."""
    return _one_watt(voltage, _through_inductor(phase_cut(voltage, firing_deg), lag_deg))


def bridge(voltage: Wave, reservoir: float, resistance: float, reactance: float) -> Wave:
    """A bridge and a capacitor behind a thermistor, a choke and the wiring, solved step by step.

    `reservoir` is ωCV²/P, at least 2. The series `resistance` and `reactance` are against V²/P. Unlike `rectifier`,
    this rounds a pulse's front and lets it ring, as happens where the pulses are brief.
    """
    step = 2 * np.pi / POINTS
    inertia, charging = reactance / step, step / reservoir
    held, amps, drawn = 0.98 * float(voltage.max()), 0.0, []
    for volts in np.abs(np.tile(voltage, _WARM_UP_CYCLES)).tolist():
        held -= charging / max(held, 0.5)
        amps = max(0.0, (inertia * amps + volts - held) / (inertia + resistance + charging))  # Backward Euler.
        held += charging * amps
        drawn.append(amps)
    return _one_watt(voltage, np.array(drawn[-POINTS:]) * np.sign(voltage))


def rectifier(voltage: Wave, reservoir: float, choke_deg: float) -> Wave:
    """A bridge and a capacitor that feed a constant power; `reservoir` is ωCV²/P, at least 2."""
    # The energy drawn so far is what the load has used plus what the capacitor holds. The diodes conduct
    # while following the mains would raise it, and block while that would lower it.
    twice = np.tile(voltage, 2)
    used = np.arange(2 * POINTS) * (2 * np.pi / POINTS)
    drawn = np.maximum.accumulate(used + reservoir * twice**2 / 2)
    current = np.diff(drawn)[POINTS - 1 :] * np.sign(voltage) / np.maximum(np.abs(voltage), 0.2)
    return _one_watt(voltage, _through_inductor(current, choke_deg))


def corrected_supply(voltage: Wave, dead_band: float) -> Wave:
    """A supply with power-factor correction, which draws nothing below `dead_band` of the RMS voltage."""
    return _one_watt(voltage, voltage - np.clip(voltage, -dead_band, dead_band))


def magnetron(voltage: Wave, threshold: float, saturation: float) -> Wave:
    """A saturating transformer and a half-wave doubler, which conducts unequally in the two half cycles."""
    doubler = _through_inductor(voltage - np.clip(voltage, -0.75 * threshold, threshold), 4)
    return _one_watt(voltage, doubler / doubler.max() + saturation * _flux(voltage) ** 7)


def capacitor(voltage: Wave) -> Wave:
    """A run or filter capacitor. It draws no power, so this is the current that draws 1 var."""
    return np.fft.irfft(np.fft.rfft(voltage) * 1j * ORDERS)


def _through_inductor(wave: Wave, lag_deg: float) -> Wave:
    return np.fft.irfft(np.fft.rfft(wave) / (1 + 1j * ORDERS * np.tan(np.radians(lag_deg))))


def _flux(voltage: Wave) -> Wave:
    flux = np.cumsum(voltage) - voltage / 2
    return np.asarray((flux - flux.mean()) / (np.ptp(flux) / 2))


def _one_watt(voltage: Wave, current: Wave) -> Wave:
    return np.asarray(current / np.mean(voltage * current))
