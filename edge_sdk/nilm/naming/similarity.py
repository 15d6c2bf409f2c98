"""How alike two observations are, in units of what one appliance varies by from day to day.

An observation is reduced to a *fingerprint* of 14 numbers. The distance between two is Euclidean, with each difference
divided by its usual spread. This needs no model, so it works offline, on the first day, and whatever signature the
fleet uses. Three kinds of load are compared in a way of their own:

- A heating element's watts follow the square of the voltage, so elements are compared by conductance.
- A load that has drifted far, such as a heat pump, is known by its shape, at any size.
- A load that starts in a ramp, such as a car charger, may go up to whatever it has been set to.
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
INDISTINGUISHABLE = 0.75
"""Within this distance two observations cannot be told apart: a 3% change in the mains voltage moves one by 0.6."""
LOWEST, HIGHEST = "lowest_w", "highest_w"
"""The quantities in which an observation keeps the span of watts that its run drifted through."""
VARIABLE = 1.4
"""A run whose highest watts exceed its lowest by this factor is of an appliance that modulates."""
ELEMENT_ANGLE, ELEMENT_THD = 0.12, 0.06
"""The most that a heating element shows: in radians a clamp's phase error, and the mains' own distortion."""

# The columns of a fingerprint. They are stored, so new ones go at the end. From the inrush on, 0 is "not known".
_SIZE = 0  # Log VA.
_ANGLE = 1  # Of the fundamental, in radians.
_HARMONICS, _THD = slice(2, 6), 5  # The ratios of harmonics 3, 5 and 7, and the distortion, each through asinh.
_INRUSH, _VOLTAGE, _RAMP = 6, 7, 8  # A ratio, log volts, and log seconds.
_BELOW, _ABOVE = 9, 10  # How far the run drifted either side of its size, in logarithms.
_LEGS = slice(11, 14)  # Its share on each leg of the supply.

_NEEDED = ("s_va", "p_w", "q_var", "h1_a", "h3_a", "h5_a", "h7_a", "thd")
_NOISE_VA = 10.0
_LINEAR_BELOW = 0.1  # Smaller harmonic ratios come mostly from the mains, so they are not magnified.
_SIZE_SPREAD, _ANGLE_SPREAD, _HARMONIC_SPREAD, _INRUSH_SPREAD, _LEG_SPREAD = 0.1, 0.1, 0.3, 0.6, 0.25
_RECTIFIER_SIZE_SPREAD = 0.3  # A power supply keeps its waveform while its load comes and goes.
_MOST_INRUSH_DISTANCE = 1.0  # It depends on the instant of switching, so it may tip the balance and no more.
_MOST_VOLTAGE_CHANGE = 0.2  # A larger one is another supply, with appliances made for it.
_RAMP_SIZE_SPREAD = 0.6
_ELEMENT_RAMP_SPREAD = 0.25  # An element never ramps, so a sine that does is a cloud or a charger.
_MOST_RAMP_DISTANCE = 2.0
_LARGE_VA, _MOST_LARGE_RAMP_DISTANCE = 3200.0, 1.2  # Few appliances are larger, so there the size says enough.
_UNSEEN_SPAN = 1.0  # An appliance that modulates also runs this far, in logarithms, outside the span that was seen.
_BY_SHAPE_DISTANCE = 0.6  # Added where only the shapes agree, so that an example of the right size wins.


class Fingerprints:
    """The feature map that gives fingerprints."""

    key = "likeness/2"
    """Stores keep their examples' fingerprints under this."""
    shape = (14,)

    def accepts(self, observation: Observation) -> bool:
        """Whether it has a waveform, a feature table's usual columns, or a step in watts."""
        quantities = observation.quantities
        return observation.has_waveform or STEP in quantities or all(name in quantities for name in _NEEDED)

    def __call__(self, observations: Sequence[Observation]) -> Array:
        """Return one row an observation."""
        return np.array([*map(_columns, observations)], np.float32).reshape(-1, *self.shape)


def fingerprint_of(observation: Observation) -> Array:
    """Return one fingerprint. A step in watts alone has NaN for its angle and its harmonics."""
    return np.array(_columns(observation), np.float32)


@lru_cache(maxsize=8)  # One event is compared several times over.
def _columns(seen: Observation) -> list[float]:
    found = harmonics(seen)
    s_va, p_w, q_var, h1_a, *odd_a, thd = (found[name if name in found else STEP] for name in _NEEDED)
    ratios = [*(each / max(h1_a, 1e-6) for each in odd_a), thd]
    has_volts = (seen.has_waveform or seen.mains_hz) and found.get("i_rms_a")
    volts = found["s_va"] / found["i_rms_a"] if has_volts else 1.0
    below = above = 0.0
    if drifted_far(found):
        watts = max(found.get("p_w", 1.0), 1.0)
        below, above = watts / max(found[LOWEST], found[HIGHEST] / 10), found[HIGHEST] / watts
    row = [
        math.log(abs(s_va) + _NOISE_VA),
        math.atan2(q_var, p_w),
        *(math.asinh(ratio / _LINEAR_BELOW) for ratio in ratios),
        found.get("inrush_ratio", 0.0),
        *(math.log(max(value, 1.0)) for value in (volts, found.get(RAMP, 0.0), below, above)),
        *(found.get(name, 0.0) for name in LEG_SHARES),
    ]
    row = [0.0 if math.isnan(value) else value for value in row]
    if STEP in found:
        row[_ANGLE:_INRUSH] = [math.nan] * (_INRUSH - _ANGLE)
    return row


def drifted_far(found: Mapping[str, float]) -> bool:
    """Whether a run's quantities show the span of watts of an appliance that modulates."""
    return found.get(HIGHEST, 0.0) > VARIABLE * found.get(LOWEST, 1.0)


def pack_fingerprint(fingerprint: Array) -> bytes:
    """Return its stored form."""
    return fingerprint.astype("<f4").tobytes()


def unpack_fingerprints(packed: Iterable[bytes]) -> Array:
    """Return one row for each stored fingerprint. Columns that a stored one predates are zero."""
    (width,) = Fingerprints.shape
    return np.frombuffer(b"".join(each.ljust(4 * width, b"\0") for each in packed), "<f4").reshape(-1, width)


def steady(fingerprint: Array) -> Array:
    """Return a fingerprint without its inrush, which differs from one switch-on to the next."""
    return np.where(np.arange(len(fingerprint)) == _INRUSH, np.float32(0), fingerprint)


def distance(one: Observation, other: Observation) -> float:
    """Return the distance between two observations."""
    return float(distances(fingerprint_of(one), fingerprint_of(other)[None])[0])


def distances(own: Array, others: Array) -> Array:
    """Return the distance from one fingerprint, (14,), to each of `others`, (n, 14)."""
    apart = others - own
    apart[np.isnan(apart)] = 0
    thd = np.fmax(np.sinh(np.minimum(others[:, _THD], own[_THD])) * _LINEAR_BELOW, 0)  # 0 where it is not known.
    spread = _SIZE_SPREAD + _RECTIFIER_SIZE_SPREAD * np.minimum(thd, 1)
    size = _size_ramp_and_legs(own, others, spread) if own[_VOLTAGE] else (apart[:, _SIZE] / spread) ** 2
    shape = (apart[:, _ANGLE] / _ANGLE_SPREAD) ** 2 + ((apart[:, _HARMONICS] / _HARMONIC_SPREAD) ** 2).sum(axis=1)
    inrush = np.abs(np.log(np.maximum(others[:, _INRUSH], 1) / max(own[_INRUSH], 1))) / _INRUSH_SPREAD
    inrush = np.minimum(inrush, _MOST_INRUSH_DISTANCE) * (others[:, _INRUSH] * own[_INRUSH] > 0)
    return np.asarray(np.sqrt(size + shape + inrush**2))


def _size_ramp_and_legs(own: Array, others: Array, spread: Array) -> Array:
    """Return the squared distance in size, in the way of starting, and in the legs."""
    larger = others[:, _SIZE] - own[_SIZE]
    own_element, elements = _is_element(own), _is_element(others)
    if own_element:  # Compare conductances.
        higher = others[:, _VOLTAGE] - own[_VOLTAGE]
        larger = larger - 2 * higher * (elements & (np.abs(higher) < _MOST_VOLTAGE_CHANGE))

    both_ramp = (others[:, _RAMP] > 1) & (own[_RAMP] > 1)
    ramp_spread = np.where(elements | own_element, _ELEMENT_RAMP_SPREAD, 1 + both_ramp)
    most = _MOST_LARGE_RAMP_DISTANCE if own[_SIZE] > math.log(_LARGE_VA) else _MOST_RAMP_DISTANCE
    ramps = np.minimum(np.abs(others[:, _RAMP] - own[_RAMP]) / ramp_spread, most)
    squared = (larger / (spread + _RAMP_SIZE_SPREAD * both_ramp)) ** 2 + ramps**2

    own_span, spans = own[_BELOW] + own[_ABOVE] > 0, others[:, _BELOW] + others[:, _ABOVE] > 0
    if not own_element and (own_span or spans.any()):  # Only the gap between the two spans of watts counts.
        gap = np.maximum(larger - others[:, _BELOW] - own[_ABOVE], -larger - others[:, _ABOVE] - own[_BELOW])
        by_shape = (np.maximum(gap - _UNSEEN_SPAN * spans, 0) / spread) ** 2 + _BY_SHAPE_DISTANCE**2
        by_shape += np.minimum(ramps, _BY_SHAPE_DISTANCE) ** 2
        squared = np.where((own_span | spans) & ~elements, np.minimum(squared, by_shape), squared)
    if own[_LEGS].any():
        squared += (((others[:, _LEGS] - own[_LEGS]) / _LEG_SPREAD) ** 2).sum(axis=1) * others[:, _LEGS].any(axis=1)
    return np.asarray(squared)


def _is_element(fingerprints: Array) -> Array:
    constant = fingerprints[..., _RAMP] + fingerprints[..., _BELOW] + fingerprints[..., _ABOVE] == 0
    clean = fingerprints[..., _THD] < math.asinh(ELEMENT_THD / _LINEAR_BELOW)
    return np.asarray(constant & clean & (np.abs(fingerprints[..., _ANGLE]) < ELEMENT_ANGLE))
