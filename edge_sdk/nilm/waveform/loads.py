"""The current of something that is on, as a row of phasors in volt-amperes.

A row is watts, then vars, then the odd harmonics, and last the watts on each leg of the supply. All currents are
aligned on the voltage, so rows add and subtract as the currents do.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from edge_sdk.core.arrays import Array, mean_of, spread_of
from edge_sdk.core.observation import Observation
from edge_sdk.nilm.naming.similarity import ELEMENT_ANGLE, ELEMENT_THD
from edge_sdk.sensing.waveform import Event
from edge_sdk.sensing.waveform.cycles import PHASORS, current_of, phasors_of
from edge_sdk.sensing.waveform.events import LEG_SHARES, RAMP, describe

WIDTH = PHASORS + len(LEG_SHARES)
"""The length of a row of phasors here: that of `Cycles.phasors_va`, padded with zeros to three legs."""
NOISE_VA = 5.0
"""A difference between two rows that means nothing."""


@dataclass(frozen=True, eq=False)
class Load:
    """A current, as phasors. The waveform that it was seen in supplies the harmonics that they leave out."""

    va: Array
    seen: Observation
    """One mean cycle."""
    seen_va: Array
    """The phasors of that cycle. `va` moves away from them as the load drifts."""

    @classmethod
    def of(cls, watts: float, seen: Observation) -> "Load":
        """Return the load that an event switched, on or off."""
        voltage, current = mean_of(seen.voltage), mean_of(seen.current)
        legs_w = [seen.quantities.get(name, 0.0) * abs(watts) for name in LEG_SHARES]
        va = np.concatenate([phasors_of(voltage, current), legs_w])
        va[0] = abs(watts)
        started = {RAMP: seen.quantities[RAMP]} if RAMP in seen.quantities else {}
        return cls(va, Observation(voltage[None], current[None], seen.mains_hz, quantities=started), va)

    @property
    def watts(self) -> float:
        """Its active power."""
        return float(self.va[0])

    @cached_property
    def observation(self) -> Observation:
        """One cycle of it as it is now."""
        return amended(self.seen, self.va, self.seen_va)

    def moved(self, change_va: Array) -> "Load":
        """Return it after a change in its phasors."""
        return Load(self.va + change_va, self.seen, self.seen_va)

    def __add__(self, other: "Load") -> "Load":
        return self._with(other, 1)

    def __sub__(self, other: "Load") -> "Load":
        return self._with(other, -1)

    def _with(self, other: "Load", sign: int) -> "Load":
        seen = replace(self.seen, current=self.seen.current + sign * other.seen.current)
        return Load(self.va + sign * other.va, seen, self.seen_va + sign * other.seen_va)


def amended(seen: Observation, va: Array, seen_va: Array) -> Observation:
    """Return an observation, whose phasors are `seen_va`, as it would be with the phasors `va`."""
    added = current_of(va - seen_va, spread_of(seen.voltage), seen.current.shape[1]).astype(np.float32)
    legs = describe(va) if va[PHASORS:].any() else {}
    return replace(seen, current=seen.current + added, quantities={**seen.quantities, **legs})


def resized(event: Event, seen_va: Array, va: Array, sign: float = 0.0) -> Event:
    """Return an event whose load is `va`, and not the `seen_va` that was measured. `sign` may turn its direction."""
    sign = sign or math.copysign(1, event.delta_w)
    seen = amended(event.observation, va, seen_va)
    return replace(event, delta_w=sign * float(va[0]), delta_var=sign * float(va[1]), observation=seen)


def together(loads: Sequence[Load]) -> Load:
    """Return their sum."""
    return sum(loads[1:], loads[0])


def size(va: Array) -> float:
    """Return the length of a row of phasors."""
    return math.sqrt(va @ va)


def mismatch(expected_va: Array, seen_va: Array) -> float:
    """Return the share by which two rows of phasors differ."""
    return size(expected_va - seen_va) / (max(size(expected_va), size(seen_va)) + NOISE_VA)


def angle(one_va: Array, other_va: Array) -> float:
    """Return the sine of the angle between two rows: how unlike in shape they are, whatever their sizes and signs."""
    cosine = float(one_va @ other_va) / (size(one_va) * size(other_va) + 1e-9)
    return math.sqrt(max(1 - cosine**2, 0))


def nonactive(va: Array) -> float:
    """Return the share of a current that is reactive or harmonic. Heating elements and inverters have little."""
    return size(va[1:PHASORS]) / (size(va[:PHASORS]) + 1e-9)


def is_element(va: Array) -> bool:
    """Whether a current may be a heating element's."""
    return bool(abs(va[1]) < ELEMENT_ANGLE * va[0] and size(va[2:PHASORS]) < ELEMENT_THD * va[0])
