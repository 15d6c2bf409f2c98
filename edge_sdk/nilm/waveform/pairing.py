"""What a step does to the loads that are on: whose state it changes, and which of them it ends."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.core.observation import Observation
from edge_sdk.nilm.naming.similarity import SAME_UNIT, distance
from edge_sdk.nilm.waveform.drift import Followed
from edge_sdk.nilm.waveform.loads import NOISE_VA, Load, angle, impurity, is_element, misfit, size, together

MATCH = 0.25
"""The share by which a switch-off may differ from the switch-on that it ends."""
_MATCH_BY_NAME = 0.45  # The same when both have one name: a compressor or a charger drifts that far.
_EXACT = 0.03  # A closer fit leaves nothing to explain.
_DOUBT = 0.05  # Added for each coincidence that an explanation needs.
_STATE_FIRST = 0.35  # Within this distance a running appliance's next state is likelier than a second appliance.
_SIZE_SPREAD = 0.1  # The misfit that equals a distance of 1.
_SURE = 0.6  # A part this near an example is split off, even though the rest is unknown.
_MOTOR_SHARE = 0.04  # The least that a motor draws beside its appliance's heater.
_DISTINCT = 0.12  # The angle at which two currents differ in shape.
_REACTIVE = 0.93  # A current more impure than this is an error, and no motor.
_LEFT_SHARE, _LEFT_UNDER_CLOUDS = 0.015, 0.06  # A smaller rest of a fall is an error of measurement.

Nearest = Callable[[Observation], Mapping[str, float]]
"""Gives the distance to each appliance's nearest example."""


@dataclass(frozen=True)
class Explanation:
    """A fall in power as the end of some loads, with what they leave running."""

    cost: float
    loads: Sequence[Followed]
    left: Load | None = None
    two: bool = False
    """Whether what is left is another appliance, which started in the same step."""


@dataclass(frozen=True)
class Pairing:
    """The loads that are on at one moment, and the background beneath them."""

    nearest: Nearest
    on: Sequence[Followed]
    background_va: Array
    clouds: bool = False
    """Whether a generator moves the background, which then shows nothing of the loads."""

    def stepped_up_by(self, rise: Load, paused: Sequence[Followed]) -> Followed | None:
        """Return the running or paused load that a rise takes to another state, if that explains it best."""
        if not (self.on or paused):
            return None
        best, owner = math.hypot(self._closest(rise)[0], _STATE_FIRST), None
        for appliance, states in (self._by_appliance() | {each.appliance: [each] for each in paused}).items():
            state = together([each.load for each in states])
            options = [(self._to_known_state(appliance, state, state + rise), states[0])]
            options += [(misfit(part, rise.va) / _SIZE_SPREAD, each) for each in states for part in each.shed]
            for apart, each in options:
                if (doubted := apart + 2 * _STATE_FIRST * (each in paused)) <= min(best, SAME_UNIT):
                    best, owner = doubted, each
        return owner

    def explain(self, fall: Load, appliance: str) -> Explanation | None:
        """Return what a fall was, given the name that its looks suggest. None is a part of the background."""
        best = min(self.endings(fall.va, appliance), key=lambda option: option.cost, default=None)
        if best is not None and _misfit(best.loads, fall.va) < _LEFT_SHARE:
            return best
        options = [*([self._with_rest(best, fall)] if best else []), *self._parts(fall, best, appliance)]
        return min(options or self._steps_down(fall, appliance), key=lambda option: option.cost, default=None)

    def endings(self, fall_va: Array, appliance: str = "") -> Iterator[Explanation]:
        """Yield the sets of loads that could have made a fall by going off altogether."""
        for loads, doubt in self._sets():
            named = bool(appliance) and all(each.appliance == appliance for each in loads)
            apart = _misfit(loads, fall_va)
            if apart + doubt <= (_MATCH_BY_NAME if named else MATCH):
                yield Explanation(apart + doubt + (0.0 if named else min(apart / 2 + 0.005, _DOUBT)), loads)

    def vanished(self) -> list[Followed]:
        """Return the loads whose switch-off was missed, and which the background has been making up for."""
        changes = ((each, each.background_va - self.background_va) for each in self.on if not self.clouds)
        return [
            each
            for each, lost_va in changes
            if self.background_va[0] < each.load.watts and misfit(each.load.va, lost_va) < MATCH
        ][-1:]

    def _by_appliance(self) -> dict[str, list[Followed]]:
        found: dict[str, list[Followed]] = {}
        for each in self.on:
            found.setdefault(each.appliance, []).append(each)
        return found

    def _sets(self) -> Iterator[tuple[Sequence[Followed], float]]:
        """Yield what might go off at one moment, newest first, with the doubt that it deserves."""
        newest_first = self.on[::-1]
        for each in newest_first:
            yield [each], 0.0
        for appliance, states in self._by_appliance().items():
            if len(states) > 1:
                yield states, 0.0 if appliance else _DOUBT
        for pair in itertools.combinations(newest_first, 2):
            yield pair, 0.0 if pair[0].appliance == pair[1].appliance != "" else _DOUBT

    def _with_rest(self, ending: Explanation, fall: Load) -> Explanation:
        """Keep what an ending leaves, if that is too large or too unlike the fall to be an error."""
        first, left = ending.loads[0], _rest(ending.loads, fall)
        distinct = _is_motor(left, fall)
        if is_element(fall.va):
            kept = left.watts > _MOTOR_SHARE * fall.watts and (
                (distinct and not first.rigid) or self._is_still(first, left)
            )
        else:
            kept = left.watts > MATCH * fall.watts and distinct and not self.clouds
        return replace(ending, left=left) if kept and self._is_there(left, fall, first) else ending

    def _parts(self, fall: Load, ending: Explanation | None, name: str) -> Iterator[Explanation]:
        """Yield the ways in which a fall could be a recognisable part of what is on."""
        for appliance, states in self._by_appliance().items():
            state = together([each.load for each in states])
            left = state - fall
            if left.watts > NOISE_VA and (apart := self._to_known_state(appliance, state, left)) <= SAME_UNIT:
                yield Explanation(_DOUBT + MATCH * apart / (2 * SAME_UNIT), states, left)
        if name and ending and ending.loads[0].appliance == name and not is_element(fall.va):
            candidates = ending.loads  # An appliance that is on, and whose fall this is, was never hidden in another.
        else:
            candidates = self.on
        for each in candidates:
            if not self._is_there(left := _rest([each], fall), fall, each):
                continue
            if (
                not (each.shed or each.ramped or each.modulates)
                and (apart := self._as_two(each, fall, left)) <= SAME_UNIT
            ):
                cost = 0.0 if ending and list(ending.loads) == [each] else 2 * _DOUBT + _EXACT * apart
                yield Explanation(cost, [each], left, two=True)
            elif is_element(fall.va) and each.passive and left.watts < fall.watts and _is_motor(left, fall):
                yield Explanation(_DOUBT, [each], left)  # A thermostat has opened, and a motor runs on.

    def _as_two(self, whole: Followed, gone: Load, left: Load) -> float:
        """Return how far a load is from being two known appliances, or infinity if it is better known as one."""
        (whole_apart, name), *parts = map(self._closest, (whole.usual, gone, left))
        larger, smaller = parts if gone.watts > left.watts else parts[::-1]
        if whole_apart > SAME_UNIT and min(parts)[0] < _SURE:
            return min(max(parts)[0], SAME_UNIT)
        better = whole.doubled or larger[0] + 0.1 < whole_apart or (larger[1] != name and max(parts)[0] < whole_apart)
        return max(parts)[0] if better and larger[1] != smaller[1] else math.inf

    def _is_there(self, left: Load, fall: Load, of: Followed) -> bool:
        """Whether the rest of a load is really drawing, and has not faded while the background took the blame."""
        if left.watts < 2 * NOISE_VA + (_LEFT_UNDER_CLOUDS if self.clouds else _LEFT_SHARE) * fall.watts:
            return False
        moved_va = self.background_va - of.background_va
        return self.clouds or size(moved_va + left.va) > size(moved_va)

    def _is_still(self, since: Followed, left: Load) -> bool:
        """Whether the background has kept still enough, during a run, to show what is left of that run."""
        return not self.clouds and size(self.background_va - since.background_va) < 2 * left.watts

    def _steps_down(self, fall: Load, appliance: str) -> list[Explanation]:
        """The fall is part of a larger load, unless it fits within the power that no load accounts for."""
        larger = [each for each in self.on if each.load.watts > fall.watts + NOISE_VA]
        named = [each for each in larger if appliance and each.appliance == appliance]
        if not named and (self.clouds or fall.watts <= self.background_va[0] + NOISE_VA):
            return []
        return [Explanation(angle(each.load.va, fall.va), [each], each.load - fall) for each in named or larger]

    def _closest(self, load: Load) -> tuple[float, str]:
        return min(((apart, name) for name, apart in self.nearest(load.observation).items()), default=(math.inf, ""))

    def _to_known_state(self, appliance: str, before: Load, after: Load) -> float:
        """A kettle with a lamp added is still like the kettle, but it is no other state of the kettle."""
        if not appliance or distance(before.observation, after.observation) <= SAME_UNIT:
            return math.inf
        return self.nearest(after.observation).get(appliance, math.inf)


def _misfit(loads: Sequence[Followed], fall_va: Array) -> float:
    """The drift that a load was given may have been another's, so it is tried without too."""
    followed_va, usual_va = sum(each.load.va for each in loads), sum(each.usual.va for each in loads)
    return min(misfit(np.asarray(followed_va), fall_va), misfit(np.asarray(usual_va), fall_va))


def _rest(loads: Sequence[Followed], fall: Load) -> Load:
    """Return the least that a fall leaves of some loads, with their drift or without."""
    wholes = together([each.load for each in loads]), together([each.usual for each in loads])
    return min((whole - fall for whole in wholes), key=lambda left: size(left.va))


def _is_motor(left: Load, fall: Load) -> bool:
    """Whether what a fall leaves could be a motor that runs on, and is no error in the fall's own shape."""
    return (
        left.watts > _MOTOR_SHARE * fall.watts and angle(left.va, fall.va) > _DISTINCT and impurity(left.va) < _REACTIVE
    )
