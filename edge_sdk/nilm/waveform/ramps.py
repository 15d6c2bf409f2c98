"""Whose a ramp is: a new appliance's, a running one's own drift, or a cloud's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.nilm.waveform.drift import BACKGROUND, FASTEST_DRIFT, INVERTED, Followed, Follower
from edge_sdk.nilm.waveform.generation import Sunshine
from edge_sdk.nilm.waveform.known_states import Repertoire
from edge_sdk.nilm.waveform.loads import NOISE_VA, angle, impurity, misfit, size
from edge_sdk.nilm.waveform.pairing import MATCH
from edge_sdk.sensing.waveform import Event
from edge_sdk.sensing.waveform.cycles import PHASORS

_DISTINCT = 0.4  # A taught ramp this impure is known by its shape, at any size.
_SAME_RAMP = 0.08  # The misfit within which a ramp is a taught one.
_SINE, _SAME_SHAPE, _RESHAPED = 0.04, 0.2, 0.6  # Angles between currents.
_SOFT_START_S = 5.0  # A ramp that begins this soon after a step is the rest of that start.
_SLOWEST_START_W_S = 25.0  # A pure sine that rises faster is a charger starting, and no drift of an element.
_LONGEST_CLOUD_EDGE_S = 25.0
_FOLLOWED = 0.97  # A load that was given this share of its own ramp needs no correction.
_ABOVE_CEILING_W = 400.0


@dataclass(frozen=True)
class RampCause:
    """What to make of a ramp. With neither field, the drift was shared out rightly as it came."""

    switched_va: Array | None = None
    """The load that went on or off, if one did."""
    owner: int | None = None
    """The run, or the background, whose drift all of it was."""


@dataclass(frozen=True)
class Slopes:
    """Judges a ramp by the loads as they were when it began."""

    follower: Follower
    repertoire: Repertoire
    sunshine: Sunshine

    def judge(self, event: Event, ramp_va: Array) -> RampCause:
        """Return whose a ramp is. `ramp_va` is its size, positive for a fall too."""
        given = self.follower.given_since(event.time_s)
        then = {each: each.load.va - given[each.run] for each in self.follower.on}
        background_w = float(self.follower.background_va[0] - given[BACKGROUND][0])
        cloudy = self.sunshine.clouds and impurity(ramp_va) < INVERTED
        if event.delta_w > 0:
            switched_va = self._started(event, ramp_va, background_w, cloudy)
        else:
            switched_va = self._stopped(event, ramp_va, list(then.values()), background_w, cloudy)
        if switched_va is not None:
            return RampCause(switched_va)
        if cloudy:
            return self._cloud(event, ramp_va, background_w)
        if (own := self._own_drift(event, ramp_va, then)) is not None:
            return own
        if event.delta_w > 0:
            return RampCause(ramp_va)
        if any(misfit(va, ramp_va) < MATCH and _is_like(va, ramp_va) for each, va in then.items() if not each.rigid):
            return RampCause(ramp_va)
        return self._cloud(event, ramp_va, background_w) if impurity(ramp_va) < INVERTED else RampCause()

    def _started(self, event: Event, ramp_va: Array, background_w: float, cloudy: bool) -> Array | None:
        """Return the taught appliance that a rise is the start of, or one that is too large for any cloud."""
        on = self.follower.on
        taught = self.repertoire.ramps(but=[each.appliance for each in on])
        for va, length_s in taught:
            alike = misfit(va, ramp_va) < _SAME_RAMP or (impurity(va) > _DISTINCT and angle(va, ramp_va) < _SAME_RAMP)
            if alike and (not cloudy or 0.7 < event.ramp_s / length_s < 1.4):
                return ramp_va
        if not cloudy or background_w + event.delta_w < self.sunshine.ceiling_w + _ABOVE_CEILING_W:
            return None
        # Clouds that passed meanwhile have added to the ramp, or cut it short.
        doubt_w = self.sunshine.most_w + _SAME_RAMP * event.delta_w
        sines = [va for va, _ in taught if impurity(va) < INVERTED and abs(va[0] - event.delta_w) < doubt_w + va[0] / 2]
        if sines:
            return min(sines, key=lambda va: abs(va[0] - event.delta_w))
        return None if any(each.ramped and impurity(each.load.va) < INVERTED for each in on) else ramp_va

    def _stopped(
        self, event: Event, ramp_va: Array, loads_va: Sequence[Array], background_w: float, cloudy: bool
    ) -> Array | None:
        """Return the load that a fall has taken all the way to nothing."""
        beyond_sun = background_w + event.delta_w < -self.sunshine.most_w - _ABOVE_CEILING_W
        for each, va in zip(self.follower.on, loads_va, strict=True):
            no_cloud = not cloudy or (each.ramped and (beyond_sun or event.ramp_s > _LONGEST_CLOUD_EDGE_S))
            if no_cloud and not each.rigid and _is_like(va, ramp_va) and misfit(va, ramp_va) < _SAME_RAMP:
                return ramp_va
        return None

    def _cloud(self, event: Event, ramp_va: Array, background_w: float) -> RampCause:
        known = self.sunshine.clouds
        if event.delta_w < 0:
            self.sunshine.brighten(background_w, background_w + event.delta_w)
        return RampCause() if known else RampCause(owner=BACKGROUND)

    def _own_drift(self, event: Event, ramp_va: Array, then: dict[Followed, Array]) -> RampCause | None:
        rate_w_s = abs(event.delta_w) / event.ramp_s
        moving = [
            each
            for each, va in then.items()
            if each.modulates or self._is_starting(each, event) or (not each.rigid and rate_w_s < FASTEST_DRIFT * va[0])
            if va[0] + event.delta_w > -MATCH * va[0]
        ]
        shapes = [then[each] for each in moving if each.modulates or impurity(ramp_va) > INVERTED]

        def doubt(each: Followed) -> float:
            plain = each.known and not each.modulates
            return angle(then[each], ramp_va) + _SAME_RAMP * (plain + (plain and then[each][0] < ramp_va[0]))

        closest = min(moving, key=doubt, default=None)
        elements = [each for each, va in then.items() if each.rigid and angle(va, ramp_va) < _SAME_RAMP]
        slow_element = elements[0] if elements and rate_w_s < _SLOWEST_START_W_S else None
        if slow_element and (closest is None or doubt(slow_element) < doubt(closest)):
            return RampCause(owner=slow_element.run)  # An inverter can be as pure as an element.
        if closest and (_is_like(then[closest], ramp_va) or self._reshapes(closest, then[closest], ramp_va, rate_w_s)):
            followed = (closest.load.watts - then[closest][0]) / event.delta_w > _FOLLOWED
            return (
                RampCause()
                if closest.modulates and (followed or self.sunshine.clouds)
                else RampCause(owner=closest.run)
            )
        sines = list(np.eye(len(ramp_va))[[0, *range(PHASORS, len(ramp_va))]]) if self.sunshine.clouds else []
        if shapes and _left_over(ramp_va, shapes + sines) < _SAME_SHAPE / 2 * size(ramp_va) + NOISE_VA:
            return RampCause()
        return None

    def _reshapes(self, each: Followed, va: Array, ramp_va: Array, rate_w_s: float) -> bool:
        """Whether a slow drift may be an inverter's, whose waveform changes with its power."""
        if self.sunshine.clouds or each.rigid or rate_w_s > _SLOWEST_START_W_S or angle(va, ramp_va) > _RESHAPED:
            return False
        return each.modulates or not each.known or size(va) > size(ramp_va) / 2

    def _is_starting(self, each: Followed, ramp: Event) -> bool:
        """Whether a ramp may be the rest of a load's start, as when a charger steps to its least power first."""
        if abs(ramp.time_s - each.start_s) > _SOFT_START_S:
            return False
        repertoire = self.repertoire
        has_ramp = len(repertoire.ramps(but=[each.appliance])) < len(repertoire.ramps(but=[]))
        return not each.rigid or (ramp.delta_w > 0 and has_ramp)


def _is_like(load_va: Array, ramp_va: Array) -> bool:
    """Whether a ramp has a load's shape, and is not clearly more like an inverter's sine."""
    return angle(load_va, ramp_va) < min(_SAME_SHAPE, 2 * impurity(ramp_va) + _SINE)


def _left_over(va: Array, shapes: Sequence[Array]) -> float:
    """Return the size of what no mix of these shapes explains."""
    basis = np.array(shapes).T
    return size(va - basis @ np.linalg.lstsq(basis, va, rcond=1e-2)[0])
