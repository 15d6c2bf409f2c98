"""How a load's power moves within one run. A `Modulation` maps seconds since the start to a share of the rating."""

from collections.abc import Callable

import numpy as np

from firmware_bridge.simulation.mains import Wave

Modulation = Callable[[Wave], Wave]

_KNOTS = 256  # A random modulation repeats after so many turns.


def ramp(length_s: float) -> Modulation:
    """Rise evenly to the full rating, as a car charger does."""
    return lambda age_s: np.minimum(age_s / length_s, 1)


def modulating(lowest: float, turn_s: float, rng: np.random.Generator) -> Modulation:
    """Glide between `lowest` and 1, turning about every `turn_s`, as an inverter follows the demand for heat."""
    shares = rng.uniform(0, 0.35, _KNOTS)
    shares[1::2] = 1 - shares[1::2]
    return _gliding(turn_s * rng.uniform(0.5, 1.5, _KNOTS), lowest + (1 - lowest) * shares)


def tumbling(depth: float, rng: np.random.Generator) -> Modulation:
    """Swing by up to `depth` about once a second, as wet laundry loads a drum."""
    return _gliding(rng.uniform(0.4, 1.2, _KNOTS), 1 + depth * rng.uniform(-1, 1, _KNOTS))


def clouds(rng: np.random.Generator) -> Modulation:
    """Alternate sun and shade that last up to a minute, with edges of 2 to 20 s."""
    lengths_s = np.column_stack([rng.uniform(5, 60, _KNOTS), 2 * 10 ** rng.random(_KNOTS)]).ravel()
    sun, shade = rng.uniform(0.9, 1, (2, _KNOTS // 2)), rng.uniform(0.15, 0.6, _KNOTS // 2)
    return _gliding(lengths_s, np.column_stack([*sun, shade, shade * rng.uniform(0.8, 1.2, len(shade))]).ravel())


def _gliding(lengths_s: Wave, shares: Wave) -> Modulation:
    """Go from each share to the next in half a cosine."""
    knots_s, shares = np.append(0, lengths_s.cumsum()), np.append(shares, shares[0])

    def modulation(age_s: Wave) -> Wave:
        place = np.interp(age_s % knots_s[-1], knots_s, np.arange(len(knots_s)))
        eased = np.floor(place) + (1 - np.cos(np.pi * (place % 1))) / 2
        return np.asarray(np.interp(eased, np.arange(len(shares)), shares))

    return modulation
