"""A real or simulated appliance as another meter, on another supply, might have measured it.

PLAID's clamp leads by 4° at a kilowatt and by 14° at 20 W, which its bulbs and heaters show, and many of its recordings
have half of the usual rating. A head that was fitted on it as it is would learn those errors. So they are taken out
here, and another clamp's error, another supply's distortion and noise are put in.
"""

from dataclasses import replace

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.core.observation import Observation
from edge_sdk.features.encoders.quantities import STANDARD_COLUMNS
from edge_sdk.features.signatures import harmonics
from edge_sdk.sensing.waveform.cycles import POINTS
from edge_sdk.sensing.waveform.events import OBSERVED_CYCLES

_ORDERS = np.arange(POINTS // 2 + 1)
_ANGLES = np.arange(POINTS) * (2 * np.pi / POINTS)
_CLAMP_ERROR_RAD = 0.03
_MAINS_DISTORTION = {3: 0.01, 5: 0.016, 7: 0.008}  # Of each of a harmonic's two components, against the fundamental.
_MOST_NOISE_VA = 3.0  # What is left of an ADC's noise in the mean of the observed cycles.
_MOST_VOLTAGE_NOISE = 0.01  # Of the RMS voltage, in each sample.
_BANDWIDTH_HZ = (1200.0, 3800.0)
_LEFTOVERS_VA = 2.0


def plaid_lead_rad(s_va: float) -> float:
    """Return the angle by which PLAID's clamp leads. Its bulbs and heaters, which are resistors, follow this curve."""
    return float(0.055 + 0.85 / np.sqrt(max(s_va, 15)))


def remeasured(recorded: Observation, volts: float, rng: np.random.Generator) -> Observation:
    """Return one of PLAID's observations without its clamp's errors, and with those of a random other meter.

    Args:
        recorded: A waveform, or the standard columns of a feature table. The result is of the same kind.
        volts: The new supply's RMS voltage. The appliance is taken to be built for it, with the same power.
        rng: Draws the errors.
    """
    quantities = harmonics(recorded)
    lag_rad = plaid_lead_rad(quantities["s_va"]) * rng.uniform(0.4, 1.1)
    # PLAID's notes say that some recordings are not well calibrated: many show half of the usual rating.
    s_va = quantities["s_va"] * np.exp(rng.uniform(-0.1, 0.7))
    if not recorded.has_waveform:
        return _remeasured_row(quantities, s_va, lag_rad, volts, rng)
    voltage, current = (np.mean(wave, axis=0, dtype=float) for wave in (recorded.voltage, recorded.current))
    current = _delayed(current, lag_rad) / max(current.std(), 1e-9)
    ripple = distortion(rng)
    return measured(volts * (voltage / voltage.std() + ripple), s_va / volts * (current + ripple), rng)


def distortion(rng: np.random.Generator, points: int = POINTS) -> Array:
    """Return the harmonics of a random supply: one cycle, for a fundamental with an RMS of 1."""
    angles = np.arange(points) * (2 * np.pi / points)
    parts = [
        spread * (rng.normal() * np.sin(order * angles) + rng.normal() * np.cos(order * angles))
        for order, spread in _MAINS_DISTORTION.items()
    ]
    return np.asarray(np.sqrt(2) * np.sum(parts, axis=0))


def measured(voltage: Array, current: Array, rng: np.random.Generator, cycles: int = OBSERVED_CYCLES) -> Observation:
    """Return the observation of one clean cycle of `POINTS`, in volts and amps, through a random meter.

    The plug is either way round, the clamp has an error of phase, and the ADC has a bandwidth and noise. An event is
    a difference between two moments, so a little is left in it of whatever else was running.
    """
    volts, hz = voltage.std(), float(rng.choice((50, 60)))
    if rng.random() < 0.5:
        voltage, current = (-np.roll(wave, POINTS // 2) for wave in (voltage, current))
    passed = (_ORDERS > 0) & (_ORDERS * hz < rng.uniform(*_BANDWIDTH_HZ))
    lag_rad = rng.normal(0, _CLAMP_ERROR_RAD)
    current = np.fft.irfft(np.fft.rfft(_delayed(current + _leftovers_va(rng) / volts, lag_rad)) * passed)
    amps = current + rng.normal(0, _noise_va(rng) * np.sqrt(OBSERVED_CYCLES) / volts, (cycles, POINTS))
    voltages = voltage + rng.normal(0, _MOST_VOLTAGE_NOISE * volts * rng.random(), (cycles, POINTS))
    return Observation(voltages.astype(np.float32), amps.astype(np.float32), hz)


def narrowed(adapter: Observation, rng: np.random.Generator) -> Observation:
    """Return a table's row for a power supply as it would be at a higher voltage, where its pulses are narrower.

    A waveform, or a supply that draws no pulses, is returned as it is.
    """
    row = adapter.quantities
    if adapter.has_waveform or row["thd"] < 1 or min(row["h1_a"], row["i_rms_a"], row["s_va"]) <= 0:
        return adapter
    width = rng.uniform(0.55, 1)
    # For a bell-shaped pulse, the logarithm of each harmonic's ratio goes with the square of the width.
    odd = np.array([row[f"h{order}_a"] / row["h1_a"] for order in _MAINS_DISTORTION]) ** width**2
    thd = np.sqrt((1 + row["thd"] ** 2) / width - 1)
    angle = np.arctan2(row["q_var"], row["p_w"])
    crest = row["i_peak_a"] / row["i_rms_a"] / np.sqrt(width)
    return _row(row["s_va"] / np.sqrt(width), row["s_va"] / row["i_rms_a"], angle, crest, odd, thd)


def calibrated(recorded: Observation) -> Observation:
    """Return a row of PLAID's table with its clamp's lead taken out, and nothing else changed."""
    quantities = recorded.quantities
    power = complex(quantities["p_w"], quantities["q_var"]) * np.exp(1j * plaid_lead_rad(quantities["s_va"]))
    return replace(recorded, quantities={**quantities, "p_w": power.real, "q_var": power.imag})


def _remeasured_row(
    row: dict[str, float], s_va: float, lag_rad: float, volts: float, rng: np.random.Generator
) -> Observation:
    """Do to a table's row what `measured` does to a waveform. `odd` and `rest` are ratios to the fundamental."""
    angle = np.arctan2(row["q_var"], row["p_w"]) + lag_rad + rng.normal(0, _CLAMP_ERROR_RAD)
    odd = np.array([row[f"h{order}_a"] for order in _MAINS_DISTORTION]) / max(row["h1_a"], 1e-9)
    rest = np.sqrt(max(row["thd"] ** 2 - odd @ odd, 0))
    rest = np.hypot(rest * rng.lognormal(0, 0.2), _noise_va(rng) / max(s_va, 1))
    spreads = list(_MAINS_DISTORTION.values())
    odd = np.hypot(rng.normal(odd, spreads), rng.normal(0, spreads))
    crest = row["i_peak_a"] / max(row["i_rms_a"], 1e-9) * rng.lognormal(0, 0.02)
    return _row(s_va, volts, angle, crest, odd, np.sqrt(odd @ odd + rest**2))


def _row(s_va: float, volts: float, angle: float, crest: float, odd: Array, thd: float) -> Observation:
    rms_a = s_va / volts
    h1_a = rms_a * np.sqrt(2 / (1 + thd**2))
    values = (s_va * np.cos(angle), s_va * np.sin(angle), s_va, crest * rms_a, rms_a, h1_a, *(odd * h1_a), thd)
    return Observation(quantities=dict(zip(STANDARD_COLUMNS, map(float, values), strict=True)))


def _noise_va(rng: np.random.Generator) -> float:
    return _MOST_NOISE_VA * rng.random() ** 2


def _leftovers_va(rng: np.random.Generator) -> Array:
    """Return one cycle of the drift of other loads: a motor's or an element's, and a power supply's pulses."""
    smooth = np.sqrt(2) * np.sin(_ANGLES - rng.uniform(0, 1))
    pulses = 2.5 * np.sin(_ANGLES + 0.2) ** 21
    return np.asarray(_LEFTOVERS_VA * rng.random() ** 2 * (rng.normal() * smooth + 0.5 * rng.normal() * pulses))


def _delayed(cycle: Array, lag_rad: float) -> Array:
    return np.fft.irfft(np.fft.rfft(cycle) * np.exp(-1j * lag_rad * _ORDERS))
