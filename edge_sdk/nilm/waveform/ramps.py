"""Whose a ramp is: a new appliance's, a running one's own drift, or a cloud's.

`sensing` reports a slow change as one event, when it has ended. By then `drift` has shared it out as it came. If the
ramp turns out to be an appliance starting or stopping, or all one load's doing, the tracker takes that back.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.nilm.waveform.drift import BACKGROUND, FASTEST_DRIFT, PURE_SINE, DriftModel, RunningLoad
from edge_sdk.nilm.waveform.generation import HiddenGeneration
from edge_sdk.nilm.waveform.known_states import KnownStates
from edge_sdk.nilm.waveform.loads import NOISE_VA, angle, mismatch, nonactive, size
from edge_sdk.nilm.waveform.pairing import MATCH
from edge_sdk.sensing.waveform import Event
from edge_sdk.sensing.waveform.cycles import PHASORS

_DISTINCT = 0.4  # A taught ramp with this `nonactive` share is known by its shape, at any size.
_SAME_RAMP = 0.08  # The mismatch within which a ramp is a taught one.
_SINE, _SAME_SHAPE, _RESHAPED = 0.04, 0.2, 0.6  # Angles: within a sine's noise, one load's, and one inverter's.
_SOFT_START_S = 5.0  # A ramp that begins this soon after a step is the rest of that start.
_SLOWEST_START_W_S = 25.0  # A pure sine that rises faster is a charger starting, and no drift of an element.
_LONGEST_CLOUD_EDGE_S = 25.0
_FOLLOWED = 0.97  # A load that was given this share of its own ramp needs no correction.
_ABOVE_CEILING_W = 400.0  # A ramp must go this far beyond what the sun can explain to be a load's.


@dataclass(frozen=True)
class RampCause:
    """What to make of a ramp. With neither field, the drift was shared out rightly as it came."""

    switched_va: Array | None = None
    """The load that went on or off, if one did."""
    owner: int | None = None
    """The run, or the background, whose drift all of it was."""


@dataclass(frozen=True)
class RampJudge:
    """Judges a ramp by the loads as they were when it began."""

    drift: DriftModel
    known: KnownStates
    generation: HiddenGeneration

    def judge(self, event: Event, ramp_va: Array) -> RampCause:
        """Return whose a ramp is. `ramp_va` is its size, positive for a fall too."""
        given = self.drift.given_since(event.time_s)
        # Each load's phasors, and the background's watts, as they were when the ramp began.
        then = {each: each.load.va - given[each.run] for each in self.drift.on}
        background_w = float(self.drift.background_va[0] - given[BACKGROUND][0])
        cloudy = self.generation.clouds and nonactive(ramp_va) < PURE_SINE
        if event.delta_w > 0:
            switched_va = self._started(event, ramp_va, background_w, cloudy)
        else:
            switched_va = self._stopped(event, ramp_va, list(then.values()), background_w, cloudy)
        if switched_va is not None:
            return RampCause(switched_va)
        if cloudy:
            return self._cloud(event, background_w)
        if (own := self._own_drift(event, ramp_va, then)) is not None:
            return own
        if event.delta_w > 0:
            return RampCause(ramp_va)
        may_fade = [va for each, va in then.items() if not each.resistive]
        if any(mismatch(va, ramp_va) < MATCH and _is_like(va, ramp_va) for va in may_fade):
            return RampCause(ramp_va)
        return self._cloud(event, background_w) if nonactive(ramp_va) < PURE_SINE else RampCause()

    def _started(self, event: Event, ramp_va: Array, background_w: float, cloudy: bool) -> Array | None:
        """Return the taught appliance that a rise is the start of, or one that is too large for any cloud."""
        on = self.drift.on
        taught = self.known.ramps(but=[each.appliance for each in on])
        for va, length_s in taught:
            by_shape = nonactive(va) > _DISTINCT and angle(va, ramp_va) < _SAME_RAMP
            alike = by_shape or mismatch(va, ramp_va) < _SAME_RAMP
            if alike and (not cloudy or 0.7 < event.ramp_s / length_s < 1.4):
                return ramp_va
        if not cloudy or background_w + event.delta_w < self.generation.ceiling_w + _ABOVE_CEILING_W:
            return None
        # Clouds that passed meanwhile have added to the ramp, or cut it short.
        tolerance_w = self.generation.most_w + _SAME_RAMP * event.delta_w
        sines = [va for va, _ in taught if nonactive(va) < PURE_SINE]
        sines = [va for va in sines if abs(va[0] - event.delta_w) < tolerance_w + va[0] / 2]
        if sines:
            return min(sines, key=lambda va: abs(va[0] - event.delta_w))
        return None if any(each.ramped and nonactive(each.load.va) < PURE_SINE for each in on) else ramp_va

    def _stopped(
        self, event: Event, ramp_va: Array, loads_va: Sequence[Array], background_w: float, cloudy: bool
    ) -> Array | None:
        """Return the load that a fall has taken all the way to nothing."""
        beyond_sun = background_w + event.delta_w < -self.generation.most_w - _ABOVE_CEILING_W
        for each, va in zip(self.drift.on, loads_va, strict=True):
            no_cloud = not cloudy or (each.ramped and (beyond_sun or event.ramp_s > _LONGEST_CLOUD_EDGE_S))
            if no_cloud and not each.resistive and _is_like(va, ramp_va) and mismatch(va, ramp_va) < _SAME_RAMP:
                return ramp_va
        return None

    def _cloud(self, event: Event, background_w: float) -> RampCause:
        expected = self.generation.clouds  # Then the background has had it already.
        if event.delta_w < 0:
            self.generation.brighten(background_w, background_w + event.delta_w)
        return RampCause() if expected else RampCause(owner=BACKGROUND)

    def _own_drift(self, event: Event, ramp_va: Array, then: dict[RunningLoad, Array]) -> RampCause | None:
        """Return how the running loads explain a ramp, if they do."""
        rate_w_s = abs(event.delta_w) / event.ramp_s
        moving = []  # The loads that could have moved so fast, and so far.
        for each, va in then.items():
            may_drift = not each.resistive and rate_w_s < FASTEST_DRIFT * va[0]
            large_enough = va[0] + event.delta_w > -MATCH * va[0]
            if (each.modulates or self._is_starting(each, event) or may_drift) and large_enough:
                moving.append(each)
        shapes = [then[each] for each in moving if each.modulates or nonactive(ramp_va) > PURE_SINE]

        def penalty(each: RunningLoad) -> float:
            plain = each.known and not each.modulates
            return angle(then[each], ramp_va) + _SAME_RAMP * (plain + (plain and then[each][0] < ramp_va[0]))

        closest = min(moving, key=penalty, default=None)
        elements = [each for each, va in then.items() if each.resistive and angle(va, ramp_va) < _SAME_RAMP]
        slow_element = elements[0] if elements and rate_w_s < _SLOWEST_START_W_S else None
        if slow_element and (closest is None or penalty(slow_element) < penalty(closest)):
            return RampCause(owner=slow_element.run)  # An inverter can be as pure as an element.
        if closest and (_is_like(then[closest], ramp_va) or self._reshapes(closest, then[closest], ramp_va, rate_w_s)):
            followed = (closest.load.watts - then[closest][0]) / event.delta_w > _FOLLOWED
            is_settled = closest.modulates and (followed or self.generation.clouds)
            return RampCause() if is_settled else RampCause(owner=closest.run)

        # Several loads may have drifted together, and a cloud with them.
        sines = list(np.eye(len(ramp_va))[[0, *range(PHASORS, len(ramp_va))]]) if self.generation.clouds else []
        if shapes and _left_over(ramp_va, shapes + sines) < _SAME_SHAPE / 2 * size(ramp_va) + NOISE_VA:
            return RampCause()
        return None

    def _reshapes(self, each: RunningLoad, va: Array, ramp_va: Array, rate_w_s: float) -> bool:
        """Whether a slow drift may be an inverter's, whose waveform changes with its power."""
        if self.generation.clouds or each.resistive or rate_w_s > _SLOWEST_START_W_S or angle(va, ramp_va) > _RESHAPED:
            return False
        return each.modulates or not each.known or size(va) > size(ramp_va) / 2

    def _is_starting(self, each: RunningLoad, ramp: Event) -> bool:
        """Whether a ramp may be the rest of a load's start, as when a charger steps to its least power first."""
        if abs(ramp.time_s - each.start_s) > _SOFT_START_S:
            return False
        has_ramp = len(self.known.ramps(but=[each.appliance])) < len(self.known.ramps(but=[]))
        return not each.resistive or (ramp.delta_w > 0 and has_ramp)


def _is_like(load_va: Array, ramp_va: Array) -> bool:
    """Whether a ramp has a load's shape, and is not clearly more like an inverter's sine."""
    return angle(load_va, ramp_va) < min(_SAME_SHAPE, 2 * nonactive(ramp_va) + _SINE)


def _left_over(va: Array, shapes: Sequence[Array]) -> float:
    """Return the size of what no mix of these shapes explains."""
    basis = np.array(shapes).T
    return size(va - basis @ np.linalg.lstsq(basis, va, rcond=1e-2)[0])
