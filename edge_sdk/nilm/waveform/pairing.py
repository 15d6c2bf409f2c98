"""What a step does to the loads that are on: whose state it changes, and which of them it ends.

Each way to explain a fall gets a cost: the share by which the phasors differ, plus a penalty for each coincidence that
it needs. The cheapest wins. A fall may end one load, all the states of one appliance, or two loads at once. It may also
be only a part of a load. When a dryer's heater cycles off, the motor stays with the dryer, and the rise that restores
the heater goes to the dryer too.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.core.observation import Observation
from edge_sdk.nilm.naming.similarity import SAME_UNIT, distance
from edge_sdk.nilm.waveform.drift import RunningLoad
from edge_sdk.nilm.waveform.loads import NOISE_VA, Load, angle, is_element, mismatch, nonactive, size, together

MATCH = 0.25
"""The share by which a switch-off may differ from the switch-on that it ends."""
_MATCH_BY_NAME = 0.45  # The same when both have one name: a compressor or a charger drifts that far.
_EXACT = 0.03  # A closer fit leaves nothing to explain.
_PENALTY = 0.05  # Added for each coincidence that an explanation needs.
_STATE_FIRST = 0.35  # Within this distance a running appliance's next state is likelier than a second appliance.
_SIZE_SPREAD = 0.1  # The mismatch of phasors that equals a distance of 1 between fingerprints.
_SURE = 0.6  # A part this near an example is split off, even though the rest is unknown.
_MOTOR_SHARE = 0.04  # The least that a motor draws beside its appliance's heater.
_DISTINCT = 0.12  # The angle at which two currents differ in shape.
_REACTIVE = 0.93  # A current with a larger `nonactive` share is an error, and no motor.
_LEFT_SHARE, _LEFT_UNDER_CLOUDS = 0.015, 0.06  # A smaller rest of a fall is an error of measurement.

Nearest = Callable[[Observation], Mapping[str, float]]
"""Gives the distance to each appliance's nearest example."""


@dataclass(frozen=True)
class Explanation:
    """A fall in power as the end of some loads, with what they leave running."""

    cost: float
    loads: Sequence[RunningLoad]
    left: Load | None = None
    two: bool = False
    """Whether what is left is another appliance, which started in the same step."""


@dataclass(frozen=True)
class Pairing:
    """The loads that are on at one moment, and the background beneath them."""

    nearest: Nearest
    on: Sequence[RunningLoad]
    background_va: Array
    clouds: bool = False
    """Whether a generator moves the background, which then shows nothing of the loads."""

    def stepped_up_by(self, rise: Load, paused: Sequence[RunningLoad]) -> RunningLoad | None:
        """Return the running or paused load that a rise takes to another state, if that explains it best."""
        if not (self.on or paused):
            return None
        best, owner = math.hypot(self._closest(rise)[0], _STATE_FIRST), None
        candidates = self._by_appliance() | {each.appliance: [each] for each in paused}
        for appliance, states in candidates.items():
            state = together([each.load for each in states])
            options = [(self._to_known_state(appliance, state, state + rise), states[0])]
            for each in states:  # A part that went off earlier may be back.
                options += [(mismatch(part, rise.va) / _SIZE_SPREAD, each) for part in each.parts_off]
            for apart, each in options:
                if (cost := apart + 2 * _STATE_FIRST * (each in paused)) <= min(best, SAME_UNIT):
                    best, owner = cost, each
        return owner

    def explain(self, fall: Load, appliance: str) -> Explanation | None:
        """Return what a fall was, given the name that its signature suggests. None is a part of the background."""
        best = cheapest(self.endings(fall.va, appliance))
        if best is not None and _mismatch(best.loads, fall.va) < _LEFT_SHARE:
            return best
        options = [self._with_rest(best, fall)] if best else []
        options += self._parts(fall, best, appliance)
        return cheapest(options or self._steps_down(fall, appliance))

    def endings(self, fall_va: Array, appliance: str = "") -> Iterator[Explanation]:
        """Yield the sets of loads that could have made a fall by going off altogether."""
        for loads, penalty in self._sets():
            named = bool(appliance) and all(each.appliance == appliance for each in loads)
            apart = _mismatch(loads, fall_va)
            if apart + penalty <= (_MATCH_BY_NAME if named else MATCH):
                other_name = 0.0 if named else min(apart / 2 + 0.005, _PENALTY)
                yield Explanation(apart + penalty + other_name, loads)

    def vanished(self) -> list[RunningLoad]:
        """Return the newest load whose switch-off was missed, and which the background has been making up for."""
        for each in () if self.clouds else reversed(self.on):
            lost_va = each.background_va - self.background_va
            if self.background_va[0] < each.load.watts and mismatch(each.load.va, lost_va) < MATCH:
                return [each]
        return []

    def _by_appliance(self) -> dict[str, list[RunningLoad]]:
        found: dict[str, list[RunningLoad]] = {}
        for each in self.on:
            found.setdefault(each.appliance, []).append(each)
        return found

    def _sets(self) -> Iterator[tuple[Sequence[RunningLoad], float]]:
        """Yield what might go off at one moment, newest first, with the penalty that it deserves."""
        newest_first = self.on[::-1]
        for each in newest_first:
            yield [each], 0.0
        for appliance, states in self._by_appliance().items():
            if len(states) > 1:
                yield states, 0.0 if appliance else _PENALTY
        for pair in itertools.combinations(newest_first, 2):
            yield pair, 0.0 if pair[0].appliance == pair[1].appliance != "" else _PENALTY

    def _with_rest(self, ending: Explanation, fall: Load) -> Explanation:
        """Keep what an ending leaves, if that is too large or too unlike the fall to be an error."""
        first, left = ending.loads[0], _rest(ending.loads, fall)
        distinct = _is_motor(left, fall)
        if is_element(fall.va):
            shown = (distinct and not first.resistive) or self._is_still(first, left)
            kept = left.watts > _MOTOR_SHARE * fall.watts and shown
        else:
            kept = left.watts > MATCH * fall.watts and distinct and not self.clouds
        return replace(ending, left=left) if kept and self._is_there(left, fall, first) else ending

    def _parts(self, fall: Load, ending: Explanation | None, name: str) -> Iterator[Explanation]:
        """Yield the ways in which a fall could be a recognisable part of what is on."""
        for appliance, states in self._by_appliance().items():
            state = together([each.load for each in states])
            left = state - fall
            if left.watts > NOISE_VA and (apart := self._to_known_state(appliance, state, left)) <= SAME_UNIT:
                yield Explanation(_PENALTY + MATCH * apart / (2 * SAME_UNIT), states, left)
        if name and ending and ending.loads[0].appliance == name and not is_element(fall.va):
            candidates = ending.loads  # An appliance that is on, and whose fall this is, was never hidden in another.
        else:
            candidates = self.on
        for each in candidates:
            if not self._is_there(left := _rest([each], fall), fall, each):
                continue
            may_be_two = not (each.parts_off or each.ramped or each.modulates)
            if may_be_two and (apart := self._as_two(each, fall, left)) <= SAME_UNIT:
                cost = 0.0 if ending and list(ending.loads) == [each] else 2 * _PENALTY + _EXACT * apart
                yield Explanation(cost, [each], left, two=True)
            elif is_element(fall.va) and each.passive and left.watts < fall.watts and _is_motor(left, fall):
                yield Explanation(_PENALTY, [each], left)  # A thermostat has opened, and a motor runs on.

    def _as_two(self, whole: RunningLoad, gone: Load, left: Load) -> float:
        """Return how far a load is from being two known appliances, or infinity if it is better known as one."""
        whole_apart, whole_name = self._closest(whole.usual)
        larger, smaller = (gone, left) if gone.watts > left.watts else (left, gone)
        (larger_apart, larger_name), (smaller_apart, smaller_name) = self._closest(larger), self._closest(smaller)
        worst = max(larger_apart, smaller_apart)
        if whole_apart > SAME_UNIT and min(larger_apart, smaller_apart) < _SURE:
            return min(worst, SAME_UNIT)
        fits_better = larger_apart + 0.1 < whole_apart or (larger_name != whole_name and worst < whole_apart)
        return worst if (whole.doubled or fits_better) and larger_name != smaller_name else math.inf

    def _is_there(self, left: Load, fall: Load, of: RunningLoad) -> bool:
        """Whether the rest of a load is really drawing, and has not faded while the background took the blame."""
        if left.watts < 2 * NOISE_VA + (_LEFT_UNDER_CLOUDS if self.clouds else _LEFT_SHARE) * fall.watts:
            return False
        moved_va = self.background_va - of.background_va
        return self.clouds or size(moved_va + left.va) > size(moved_va)

    def _is_still(self, since: RunningLoad, left: Load) -> bool:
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
        """Return the distance to the nearest example, and its appliance."""
        return min(((apart, name) for name, apart in self.nearest(load.observation).items()), default=(math.inf, ""))

    def _to_known_state(self, appliance: str, before: Load, after: Load) -> float:
        """A kettle with a lamp added is still like the kettle, but it is no other state of the kettle."""
        if not appliance or distance(before.observation, after.observation) <= SAME_UNIT:
            return math.inf
        return self.nearest(after.observation).get(appliance, math.inf)


def cheapest(options: Iterable[Explanation]) -> Explanation | None:
    """Return the likeliest explanation, if there is any."""
    return min(options, key=lambda option: option.cost, default=None)


def _mismatch(loads: Sequence[RunningLoad], fall_va: Array) -> float:
    """The drift that a load was given may have been another's, so it is tried without too."""
    followed_va, usual_va = sum(each.load.va for each in loads), sum(each.usual.va for each in loads)
    return min(mismatch(np.asarray(followed_va), fall_va), mismatch(np.asarray(usual_va), fall_va))


def _rest(loads: Sequence[RunningLoad], fall: Load) -> Load:
    """Return the least that a fall leaves of some loads, with their drift or without."""
    wholes = together([each.load for each in loads]), together([each.usual for each in loads])
    return min((whole - fall for whole in wholes), key=lambda left: size(left.va))


def _is_motor(left: Load, fall: Load) -> bool:
    """Whether what a fall leaves could be a motor that runs on, and is no error in the fall's own shape."""
    distinct = angle(left.va, fall.va) > _DISTINCT and nonactive(left.va) < _REACTIVE
    return left.watts > _MOTOR_SHARE * fall.watts and distinct
