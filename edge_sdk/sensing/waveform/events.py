"""Switching events, and the current that makes the difference between two states.

An event's `Observation` is the one appliance's own waveform, with the rest of the house subtracted. It is what the
signatures and encoders of `edge_sdk.features` are given.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from edge_sdk.core.arrays import Array, mean_of
from edge_sdk.core.observation import Observation
from edge_sdk.sensing.waveform.cycles import PHASORS, Cycles

SMALLEST_STEP_W = 5.0
"""The smallest change of power, in watts, that a waveform gives an event for."""
OBSERVED_CYCLES = 5
RAMP = "ramp_s"
"""The quantity in which a gradual change's observation keeps its length in seconds."""
LEG_SHARES = ("leg1_share", "leg2_share", "leg3_share")
"""The quantities in which an observation keeps the share of its watts on each leg, where there are several."""


@dataclass(frozen=True)
class Event:
    """One appliance switching on, off, or between states, in a step or in a ramp."""

    time_s: float
    """When it began, since the stream began. A ramp is reported only once it has ended."""
    delta_w: float
    """The settled step, negative for a fall."""
    delta_var: float
    """The step in reactive power, negative for a capacitive load that switches on."""
    power_w: float
    """The whole circuit's, once settled. Generators that have a clamp do not lower it."""
    observation: Observation
    """The higher state less the lower, so that a switch-off looks like its switch-on."""
    voltage_ratio: float = 1.0
    """The voltage after it over the voltage before. What else is on feels that, and so adds to the step."""
    jumps: int = 1
    """How many separate jumps it was made of. Two appliances that switch within half a second make two."""
    adrift: bool = False
    """Whether the power was drifting meanwhile, which makes the step's watts less certain than its other parts."""

    @property
    def ramp_s(self) -> float:
        """How long a gradual change took; 0 for a step."""
        return self.observation.quantities.get(RAMP, 0.0)


def observe_difference(high: Cycles, low: Cycles, starting: Cycles, ramp_s: float = 0.0) -> Observation:
    """Return the current that `high` has over `low`. Each of its cycles is the mean of a part of `high`.

    `starting` holds the cycles from the switch-on, whose RMS amps make the observation's transient.
    """
    base = low.current.sum(axis=0) / max(len(low), 1)
    parts = min(OBSERVED_CYCLES, len(high))
    length, longer = divmod(len(high), parts)
    edges = [part * length + min(part, longer) for part in range(parts + 1)]
    means = np.array([mean_of(high.waves[start:stop]) for start, stop in pairwise(edges)])
    transient_a = (starting.current - base).std(axis=1) if starting else np.zeros(0, np.float32)
    step_va = mean_of(high.phasors_va) - (mean_of(low.phasors_va) if low else 0)
    mains_hz = float(1 / mean_of(high.period_s))
    return Observation(means[:, 0].copy(), means[:, 1] - base, mains_hz, transient_a, describe(step_va, ramp_s))


def describe(step_va: Array, ramp_s: float = 0.0) -> dict[str, float]:
    """Return the quantities that a waveform cannot hold: the legs that a change was on, and its length."""
    legs_w = step_va[PHASORS:].tolist()
    shares = {name: watts / (sum(legs_w) or 1) for name, watts in zip(LEG_SHARES, legs_w, strict=False)}
    return shares | ({RAMP: ramp_s} if ramp_s else {})
