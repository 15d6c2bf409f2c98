"""How alike two observations are, in units of what one appliance varies by from day to day.

This needs no model, so it works offline, on the first day, and whatever signature the fleet uses.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.core.observation import STEP, Observation
from edge_sdk.features.signatures import harmonics
from edge_sdk.sensing.waveform.events import LEG_SHARES, RAMP

SAME_UNIT = 1.5
"""Within this distance, two observations are taken for one appliance."""

TWINS = 0.75
"""Within this distance two observations cannot be told apart: a 3% change in the mains voltage moves one by 0.6."""

LOWEST, HIGHEST = "lowest_w", "highest_w"
"""The quantities in which an observation keeps the span of watts that its run drifted through."""
VARIABLE = 1.4
"""A run whose highest watts exceed its lowest by this factor is of an appliance that modulates."""

ELEMENT_ANGLE, ELEMENT_THD = 0.12, 0.06
"""The most that a heating element shows: in radians a clamp's phase error, and the mains' own distortion."""

_NEEDED = ("s_va", "p_w", "q_var", "h1_a", "h3_a", "h5_a", "h7_a", "thd")
_NOISE_VA = 10.0
_LINEAR_BELOW = 0.1  # Smaller harmonic ratios come mostly from the mains, so they are not magnified.
_SIZE_SPREAD = 0.1
_RECTIFIER_SIZE_SPREAD = 0.3  # A power supply keeps its waveform while its load comes and goes.
_ANGLE_SPREAD = 0.1
_HARMONIC_SPREAD = 0.3
_INRUSH_SPREAD = 0.6
_MOST_INRUSH_DISTANCE = 1.0  # It depends on the instant of switching, so it may tip the balance and no more.
_MOST_VOLTAGE_CHANGE = 0.2  # A larger one is another supply, with appliances made for it.
_LEG_SPREAD = 0.25
_RAMP_SIZE_SPREAD = 0.6  # A charger ramps up to whatever it has been set to.
_ELEMENT_RAMP_SPREAD = 0.25  # An element never ramps, so a sine that does is a cloud or a charger.
_MOST_RAMP_DISTANCE = 2.0
_LARGE_VA, _MOST_LARGE_RAMP_DISTANCE = 3200.0, 1.2  # Few appliances are larger, so there the size says enough.
_UNSEEN_SPAN = 1.0  # An appliance that modulates also runs this far, in logarithms, outside the span that was seen.
_BY_SHAPE_DISTANCE = 0.6  # Added where only the shapes agree, so that an example of the right size wins.
_VOLTAGE, _RAMP, _BELOW, _ABOVE, _LEGS = 7, 8, 9, 10, slice(11, 14)


class Fingerprints:
    """The feature map behind `distances`: log size, phase angle, three harmonic ratios, distortion, inrush.

    Then, where they are known and else zero: log voltage, log length of a ramp, how far in logarithms the run
    drifted below and above its size, and its share on each of three legs.
    """

    key = "likeness/2"
    shape = (14,)

    def accepts(self, observation: Observation) -> bool:
        """Whether it has a waveform, a feature table's usual columns, or a step in watts."""
        quantities = observation.quantities
        return observation.has_waveform or STEP in quantities or all(name in quantities for name in _NEEDED)

    def __call__(self, observations: Sequence[Observation]) -> Array:
        """Return one row an observation. What a step in watts does not show is NaN."""
        return np.array([*map(_fingerprint, observations)], np.float32).reshape(-1, *self.shape)


@lru_cache(maxsize=8)  # One event is compared several times over.
def _fingerprint(seen: Observation) -> list[float]:
    found = harmonics(seen)
    s_va, p_w, q_var, h1_a, *odd_a, thd = (found[name if name in found else STEP] for name in _NEEDED)
    ratios = (math.asinh(ratio / _LINEAR_BELOW) for ratio in (*(each / max(h1_a, 1e-6) for each in odd_a), thd))
    inrush = found.get("inrush_ratio", 0.0)  # 0 if not seen.
    row = [math.log(abs(s_va) + _NOISE_VA), math.atan2(q_var, p_w), *ratios, inrush, *_circumstances(seen, found)]
    row = [0.0 if math.isnan(value) else value for value in row]
    if STEP in found:
        row[1:6] = [math.nan] * 5
    return row


def drifted_far(found: Mapping[str, float]) -> bool:
    """Whether a run's quantities show the span of watts of an appliance that modulates."""
    return found.get(HIGHEST, 0.0) > VARIABLE * found.get(LOWEST, 1.0)


def _circumstances(seen: Observation, found: Mapping[str, float]) -> list[float]:
    volts = found["s_va"] / found["i_rms_a"] if (seen.has_waveform or seen.mains_hz) and found.get("i_rms_a") else 1.0
    watts, span = max(found.get("p_w", 1.0), 1.0), [0.0, 0.0]
    if drifted_far(found):
        span = [watts / max(found[LOWEST], found[HIGHEST] / 10), found[HIGHEST] / watts]
    logs = (math.log(max(value, 1.0)) for value in (volts, found.get(RAMP, 0.0), *span))
    return [*logs, *(found.get(name, 0.0) for name in LEG_SHARES)]


def pack_fingerprint(fingerprint: Array) -> bytes:
    """Return its stored form."""
    return fingerprint.astype("<f4").tobytes()


def unpack_fingerprints(packed: Iterable[bytes]) -> Array:
    """Return one row for each stored fingerprint. Columns that a stored one predates are zero."""
    (width,) = Fingerprints.shape
    return np.frombuffer(b"".join(each.ljust(4 * width, b"\0") for each in packed), "<f4").reshape(-1, width)


def steady(fingerprints: Array) -> Array:
    """Return fingerprints without their inrush, which differs from one switch-on to the next."""
    return np.where(np.arange(fingerprints.shape[-1]) == 6, np.float32(0), fingerprints)


def distances(fingerprint: Array, others: Array) -> Array:
    """Return the distance from one fingerprint to each row of `others`."""
    apart = others - fingerprint
    apart[np.isnan(apart)] = 0
    thd = np.fmax(np.sinh(np.minimum(others[:, 5], fingerprint[5])) * _LINEAR_BELOW, 0)  # 0 where it is not known.
    spread = _SIZE_SPREAD + _RECTIFIER_SIZE_SPREAD * np.minimum(thd, 1)
    size = _size_and_setting(fingerprint, others, spread) if fingerprint[_VOLTAGE] else (apart[:, 0] / spread) ** 2
    shape = (apart[:, 1] / _ANGLE_SPREAD) ** 2 + ((apart[:, 2:6] / _HARMONIC_SPREAD) ** 2).sum(axis=1)
    inrush = np.abs(np.log(np.maximum(others[:, 6], 1) / max(fingerprint[6], 1))) / _INRUSH_SPREAD
    inrush = np.minimum(inrush, _MOST_INRUSH_DISTANCE) * (others[:, 6] * fingerprint[6] > 0)
    result: Array = np.sqrt(size + shape + inrush**2)
    return result


def _size_and_setting(own: Array, others: Array, spread: Array) -> Array:
    """Return the squared distance in size, in the way of starting, and in the legs."""
    larger = others[:, 0] - own[0]
    own_span, spans = own[_BELOW] + own[_ABOVE] > 0, others[:, _BELOW] + others[:, _ABOVE] > 0
    own_element, elements = _is_element(own), _is_element(others)
    if own_element:  # Its watts follow the square of the voltage, so compare conductances.
        higher = others[:, _VOLTAGE] - own[_VOLTAGE]
        larger = larger - 2 * higher * (elements & (np.abs(higher) < _MOST_VOLTAGE_CHANGE))
    both_ramp = (others[:, _RAMP] > 1) & (own[_RAMP] > 1)
    ramps = np.abs(others[:, _RAMP] - own[_RAMP]) / np.where(
        elements | own_element, _ELEMENT_RAMP_SPREAD, 1 + both_ramp
    )
    ramps = np.minimum(ramps, _MOST_LARGE_RAMP_DISTANCE if own[0] > math.log(_LARGE_VA) else _MOST_RAMP_DISTANCE)
    squared = (larger / (spread + _RAMP_SIZE_SPREAD * both_ramp)) ** 2 + ramps**2
    if not own_element and (own_span or spans.any()):
        gap = np.maximum(larger - others[:, _BELOW] - own[_ABOVE], -larger - others[:, _ABOVE] - own[_BELOW])
        by_shape = (np.maximum(gap - _UNSEEN_SPAN * spans, 0) / spread) ** 2 + _BY_SHAPE_DISTANCE**2
        by_shape += np.minimum(ramps, _BY_SHAPE_DISTANCE) ** 2
        squared = np.where((own_span | spans) & ~elements, np.minimum(squared, by_shape), squared)
    if own[_LEGS].any():
        squared += (((others[:, _LEGS] - own[_LEGS]) / _LEG_SPREAD) ** 2).sum(axis=1) * others[:, _LEGS].any(axis=1)
    return np.asarray(squared)


def _is_element(prints: Array) -> Array:
    plain = prints[..., _RAMP] + prints[..., _BELOW] + prints[..., _ABOVE] == 0
    clean = prints[..., 5] < math.asinh(ELEMENT_THD / _LINEAR_BELOW)
    return np.asarray(plain & clean & (np.abs(prints[..., 1]) < ELEMENT_ANGLE))


def distance(one: Observation, other: Observation) -> float:
    """Return the distance between two observations."""
    fingerprints = Fingerprints()([one, other])
    return float(distances(fingerprints[0], fingerprints[1:])[0])
