"""A step as its own appliance made it: without what the running loads added, and apart from another's.

A measured step is the difference between the house's current after it and before. So it also holds whatever else moved
in that second: the sag that it caused in other loads, a cloud, noise from a large load, or a second appliance. A step
of two jumps is compared with sums of two examples. If that fails, `pairing` splits the run when one of them goes off.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.nilm.naming.similarity import SAME_UNIT
from edge_sdk.nilm.waveform.drift import PURE_SINE
from edge_sdk.nilm.waveform.known_states import KnownStates
from edge_sdk.nilm.waveform.loads import NOISE_VA, WIDTH, Load, angle, mismatch, nonactive, resized, size
from edge_sdk.nilm.waveform.pairing import Pairing
from edge_sdk.sensing.waveform import Event

_WANDER = 0.2  # A smaller step is a running load's own. It is both a share of its watts, and an angle to its shape.
_LEVEL_NOISE, _DRIFT_NOISE_VA = 0.004, 15.0  # A step's error: a share of all that is on, and more in a drift.
_BEND_W = 150.0  # A bend in a drift seldom leaves a larger step.
_NOISY = (0.04, 0.4)  # Errors between these shares of a step spoil its harmonics, and still leave its size.


@dataclass(frozen=True)
class StepCorrector:
    """Knows the loads that are on just before a step, and the household's examples."""

    pairing: Pairing
    known: KnownStates

    def corrected(self, event: Event, seen_va: Array) -> Sequence[Event]:
        """Return the events that a step with these phasors stands for: none, one or two."""
        va = self._without_sag(event, seen_va)
        if (event.adrift or self.pairing.clouds) and (cleared_va := self.known.clear_of_clouds(va)) is not None:
            va = cleared_va
        if va[0] <= 0 or (self._is_wander(va) and self.known.fits(va, 0.0) > 2) or self._is_cloud(event, va):
            return ()
        if parts_va := self._taken_apart(event, va):
            steady = replace(event.observation, transient_a=np.zeros(0, np.float32))  # It may be either's inrush.
            whole = replace(event, jumps=1, observation=steady)
            return [resized(whole, seen_va, part_va, sign) for sign, part_va in parts_va]
        if mismatch(va, seen_va) >= 1e-3:
            event = resized(event, seen_va, va)
        return (self._denoised(event, va),)

    def _without_sag(self, event: Event, seen_va: Array) -> Array:
        """A kettle lowers the voltage, and the oven's loss of power then makes the kettle's step look smaller."""
        others_va = sum((each.load.va for each in self.pairing.on if each.passive), np.zeros(WIDTH))
        gain = event.voltage_ratio**2 - 1
        if event.delta_w > 0:
            return np.asarray(seen_va - gain * others_va)
        if others_va[0] > 0.8 * seen_va[0]:  # The load that went off is among them.
            others_va -= seen_va
        return np.asarray(seen_va + gain * others_va)

    def _is_cloud(self, event: Event, va: Array) -> bool:
        """Whether a step is only a sharp bend in a generator's drift: small, a pure sine, and like no appliance."""
        if not (self.pairing.clouds and event.adrift and va[0] < _BEND_W and nonactive(va) < PURE_SINE):
            return False
        return self.known.fits(va, 0.0) > 2 and not any(self.pairing.endings(va))

    def _is_wander(self, step_va: Array) -> bool:
        """Whether a step is a small change in a running machine's own shape, as when a drum's load shifts."""
        return any(
            step_va[0] < _WANDER * each.load.watts and angle(step_va, each.load.va) < _WANDER
            for each in self.pairing.on
            if nonactive(each.load.va) > 2 * PURE_SINE
        )

    def _taken_apart(self, event: Event, va: Array) -> list[tuple[float, Array]]:
        """Return the signs and loads of two appliances that switched at once, if they explain a step better."""
        known, on = self.known, self.pairing.on
        if event.delta_w > 0 and event.jumps > 1 and (part_va := known.part_of(va)) is not None:
            return [(1, va - part_va), (1, part_va)]
        if not on or known.fits(va, 0.0) < 2:
            return []
        if event.delta_w < 0 and any(option.cost < 0.1 for option in self.pairing.endings(va)):
            return []
        if event.delta_w > 0 and self.pairing.stepped_up_by(Load.of(event.delta_w, event.observation), ()):
            return []

        # One of the running loads may have gone off just as a known appliance came on.
        step_va = math.copysign(1, event.delta_w) * va
        fits = {each: known.fits(step_va + each.load.va, each.tolerance_va) for each in on}
        gone = min(fits, key=fits.__getitem__)
        started_va = step_va + gone.load.va
        seen_apart = event.jumps > 1 or (gone.appliance and not (gone.resistive or gone.modulates))
        above_noise = min(size(va), started_va[0]) > 3 * gone.tolerance_va + NOISE_VA
        return [(-1, gone.load.va), (1, started_va)] if fits[gone] < 1 and seen_apart and above_noise else []

    def _denoised(self, event: Event, va: Array) -> Event:
        """Beside a car charger, a fridge's harmonics are mostly noise. Then an example that fits within it counts."""
        tolerance_va = _LEVEL_NOISE * abs(event.power_w) + _DRIFT_NOISE_VA * event.adrift
        if not _NOISY[0] < tolerance_va / va[0] < _NOISY[1]:
            return event
        if min(self.pairing.nearest(event.observation).values(), default=0.0) <= SAME_UNIT:
            return event
        if (known_va := self.known.nearest(va, tolerance_va)) is None:
            return event
        silent = replace(event.observation, current=np.zeros_like(event.observation.current))
        return resized(replace(event, observation=silent), np.zeros(WIDTH), known_va)
