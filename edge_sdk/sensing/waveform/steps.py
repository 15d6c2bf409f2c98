"""Steps: the change from one steady or smoothly drifting state to the next.

    steady state -> departure -> change (inrush, start winding) -> arrival -> steady state

`Detector` holds the cycles from within the present state. Once `steady` has found both ends of a change, and `drift`
has taken out any slope that runs through it, the change is judged: it is an `Event` if the two states differ by more
than their own noise and the supply's sag explain.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from edge_sdk.core.arrays import Array, mean_of
from edge_sdk.sensing.waveform.cycles import NO_CYCLES, PHASORS, CycleBuffer, Cycles
from edge_sdk.sensing.waveform.drift import SIDE, jump_at, levelled, run_up, slope
from edge_sdk.sensing.waveform.events import OBSERVED_CYCLES, SMALLEST_STEP_W, Event, observe_difference
from edge_sdk.sensing.waveform.steady import (
    AHEAD,
    MEMORY,
    STEADY,
    arrival,
    arrival_in_drift,
    departure,
    distances,
    is_drifting,
)

# Lengths in cycles.
_SHORTEST_STATE = 2  # At either end of a recording there may be no more.
_MEASURED = 2 * STEADY  # A state's level is the mean of at most so many.
_WATCHED = 3 * STEADY  # A new state is watched for so long before the step to it is reported.
_LONGEST_CHANGE = 250
_LONGEST_INRUSH = 100
_SHORTEST_RAMP = 20

_SURGE_VA = 50.0
_SOFT_START_S = 3.0
_JUMP_SHARE = 0.4  # A change that makes this much of its way in two cycles is a step, however it goes on.
_SMALLEST_JUMP, _SMALLEST_JUMP_BACK = 0.01, 0.05  # As shares of the whole step.
_RUNNING = 0.04  # A motor keeps more of its starting power than this. Less is a battery taking over.
_EXPORT_W = 30.0
_DRIFTING_S = 60.0  # For so long after a drift was seen to last, a slope is taken for more of it.
_SUNNY_S = 6 * 3600.0  # For so long after an export, a smooth change may be a cloud.


@dataclass(frozen=True)
class Step:
    """An event, with the span of cycles that belongs to neither state."""

    event: Event
    step_va: Array
    """The change in each column of `Cycles.phasors_va`."""
    left_s: float
    """When the earlier state ended."""
    stepped_s: float
    """When the power stepped."""
    settled_s: float
    """When the later state began."""


@dataclass(frozen=True)
class _Change:
    """Cycles in which a change lasts from `onset` up to `arrived`, and is measured on those of `after`."""

    cycles: Cycles
    onset: int
    arrived: int
    after: slice
    doubt_w: float = 0.0


class Detector:
    """Finds the steps in a run of cycles, holding a few seconds of them."""

    def __init__(self) -> None:
        self._buffer, self._held = CycleBuffer(), NO_CYCLES
        """From within the present steady state."""
        self._steady = _SHORTEST_STATE
        """How many of them are known to belong to it."""
        self._changing = False
        self._surge_s = self._exported_s = self._drifted_s = -math.inf

    @property
    def decided_s(self) -> float:
        """Every step before this time has been reported."""
        return float(self._held.start_s[self._steady]) if self._steady < len(self._held) else math.inf

    def feed(self, cycles: Cycles, *, last: bool = False) -> list[Step]:
        """Return the steps that have settled. With `last`, a change in progress is judged on what there is."""
        self._held = self._buffer.extended(self._held, cycles)
        if cycles and cycles.power_w[0] < -_EXPORT_W and cycles.power_w[-1] < -_EXPORT_W:
            self._exported_s = float(cycles.start_s[0])
        found = []
        while self._leaves_steady_state() and (after := self._next_state(last)):
            if step := self._judge(self._change(after)):
                found.append(step)
            self._held, self._steady = self._held[after.start :], after.stop - after.start
            self._changing = False
        if (old := self._steady - MEMORY) > 0:
            self._held, self._steady = self._held[old:], MEMORY
        return found

    def _leaves_steady_state(self) -> bool:
        if not self._changing:
            onset = departure(self._held.phasors_va, self._steady)
            self._changing = onset is not None
            self._steady = max(self._steady, len(self._held) - AHEAD + 1) if onset is None else onset
        return self._changing

    def _may_drift(self) -> bool:
        """Whether the power may be sloping for a reason other than the change in progress.

        A slope of a second or two may be the start of that change, as when a magnetron warms up.
        """
        now_s, before_w = self._held.start_s[self._steady], self._held.power_w[: self._steady][-MEMORY:]
        if now_s - self._exported_s < _SUNNY_S:
            return True
        drifted_lately = now_s - self._drifted_s < _DRIFTING_S
        lasts = drifted_lately or (len(before_w) == MEMORY and is_drifting(before_w[:_WATCHED]))
        return bool(lasts) and _is_sloping(before_w)

    def _next_state(self, last: bool) -> slice | None:
        """Return the state after the change, passing over a motor's start winding. None is not known yet."""
        power_w, onset, may_drift = self._held.power_w, self._steady, self._may_drift()
        state = self._state_after(onset, may_drift, last)
        while state and state.stop - state.start < _WATCHED and state.stop < onset + _LONGEST_INRUSH:
            if not (following := self._state_after(state.stop, may_drift, last)):
                return state if last else None
            levels_w = [power_w[part][-STEADY:] for part in (slice(onset), state, following)]
            low_w, high_w, then_w = map(mean_of, levels_w)
            # A start winding is a brief state above both the one before it and the one that follows.
            if not low_w + max(SMALLEST_STEP_W, _RUNNING * (high_w - low_w)) < then_w < high_w - SMALLEST_STEP_W:
                break
            if may_drift and is_drifting(levels_w[-1]):
                break
            state = following
        return state

    def _state_after(self, onset: int, may_drift: bool, last: bool) -> slice | None:
        """Return the first steady state after a change that begins at `onset`. None is not known yet."""
        held = self._held
        changing, before = held.phasors_va[onset + AHEAD :][: _LONGEST_CHANGE + STEADY], held.phasors_va[:onset]
        if may_drift:
            settled = arrival_in_drift(changing, before[-STEADY:, 0], slope(before[-STEADY:]))
        else:
            settled = arrival(changing[:, 0], before[-STEADY:, 0])
        if settled is None and len(changing) == _LONGEST_CHANGE + STEADY:
            settled = _LONGEST_CHANGE
        if settled is None:
            tail = min(len(changing) // 2, STEADY // 2)
            return slice(len(held) - tail, len(held)) if last and tail >= OBSERVED_CYCLES else None
        start = onset + AHEAD + settled
        watched = held.phasors_va[start:][: _WATCHED + AHEAD - 1]
        if (length := departure(watched, STEADY)) is None:
            if len(watched) < _WATCHED + AHEAD - 1 and not last:
                return None
            length = min(len(watched), _WATCHED)
        return slice(start, start + length)

    def _change(self, state: slice) -> _Change:
        """Return the change that ends in `state`, without any drift that runs through it."""
        held, onset = self._held[: state.stop], self._steady
        measured = max((state.stop - state.start) * 2 // 3, min(STEADY, len(held)))
        after = slice(max(state.stop - measured, state.start), state.stop)
        before_w, after_w = held.power_w[:onset][-STEADY:], held.power_w[state.start :]
        if self._may_drift():
            drifts = _is_sloping(held.power_w[:onset]) or is_drifting(after_w)
        else:  # An inrush fades towards the earlier state. Only a ramp goes on away from it.
            onward = slope(after_w) * (mean_of(after_w) - mean_of(before_w)) > 0
            drifts = bool(onward) and len(after_w) == _WATCHED and all(map(is_drifting, after_w.reshape(2, -1)))
        if not drifts or len(after_w) < STEADY:
            onset -= arrival(held.power_w[:onset][::-1], held.power_w[after]) or 0
            return _Change(held, onset, state.start, after)
        self._drifted_s = float(held.start_s[-1])
        onset += max(jump_at(held.power_w[onset - 1 : state.start + AHEAD]) - 1, 0)
        first = max(onset - SIDE, 0)
        arrived = state.start + max(run_up(held.phasors_va[state], held.phasors_va[onset - 1]), AHEAD)
        cycles, doubt_w = levelled(held[first:], onset - first, arrived - first)
        return _Change(cycles, onset - first, arrived - first, slice(arrived - first, arrived - first + SIDE), doubt_w)

    def _judge(self, change: _Change) -> Step | None:
        """Return the step that a change makes, or None if no appliance switched."""
        held, onset = change.cycles, change.onset
        history, changing, after = held[:onset][-MEMORY:], held[onset : change.arrived], held[change.after]
        before = history[-_MEASURED:]
        level = mean_of(before.phasors_va)
        step = mean_of(after.phasors_va) - level
        moved_va = np.linalg.norm((changing.phasors_va - level)[:, :PHASORS], axis=1)
        began_in_inrush = step[0] < 0 and len(history) < STEADY and not change.doubt_w
        if began_in_inrush or not _is_switching(step, history, after, change.doubt_w):
            if _is_surge(changing.phasors_va[moved_va.argmax()] - level, history):
                self._surge_s = float(changing.start_s[moved_va.argmax()])
            return None
        progress = (held.power_w[onset - 1 : change.arrived + 1] - level[0]) / step[0]
        ramp_s = _ramp_cycles(progress) * after.period_s[0]
        if ramp_s and change.doubt_w:
            return None  # A bend in a drift, which the ramp finder follows.
        # The event is timed where a third of the step is done, since a departure is found early.
        begun = int(np.append(moved_va > np.linalg.norm(step[:PHASORS]) / 3, True).argmax()) + onset
        time_s = stepped_s = float(held.start_s[begun])
        if step[0] < 0:
            observation = observe_difference(before, after, NO_CYCLES, float(ramp_s))
        else:
            starting = held[begun : change.after.stop][:_MEASURED]
            observation = observe_difference(after, before, starting, float(ramp_s))
            # A power supply fills its capacitor when plugged in, and may draw nothing more for seconds.
            if stepped_s - self._surge_s < _SOFT_START_S and _is_pulsed(step):
                time_s, self._surge_s = self._surge_s, -math.inf
        ratio = float(mean_of(after.voltage_v) / mean_of(before.voltage_v))
        delta_w, delta_var, power_w = float(step[0]), float(step[1]), float(level[0] + step[0])
        event = Event(time_s, delta_w, delta_var, power_w, observation, ratio, _jumps(progress), change.doubt_w > 0)
        return Step(event, step, float(held.start_s[onset]), stepped_s, float(after.start_s[0]))


def _is_sloping(power_w: Array) -> bool:
    """A short window shows a cloud's edge, and a long one a gentle ramp beneath other loads' noise."""
    return is_drifting(power_w[-_MEASURED:]) or is_drifting(power_w[-MEMORY:])


def _is_switching(step: Array, before: Cycles, after: Cycles, doubt_w: float) -> bool:
    recent = before[-_MEASURED:]
    level_w = mean_of(recent.power_w)
    # A resistor's power follows the square of the voltage, and no running load follows it more closely.
    sag_w = abs(level_w * ((mean_of(after.voltage_v) / mean_of(recent.voltage_v)) ** 2 - 1))
    return bool(abs(step[0]) >= SMALLEST_STEP_W + sag_w + doubt_w and distances(step[None], before.phasors_va)[0] > 1)


def _ramp_cycles(progress: Array) -> float:
    """Return how many cycles a change took to go from 0 to 1, or 0 if it jumped."""
    if np.abs(progress[2:] - progress[:-2]).max(initial=0) > _JUMP_SHARE:
        return 0.0
    early, late = (int(np.append(progress > share, True).argmax()) for share in (0.1, 0.9))
    return (late - early) / 0.8 if late - early >= _SHORTEST_RAMP else 0.0


def _jumps(progress: Array) -> int:
    """Return how often a change from 0 to 1 jumped, either way. A motor's fading inrush is too smooth to count."""
    cycles, before = [], 0.0
    for cycle, rise in enumerate(np.diff(progress).tolist()):
        is_sudden = abs(rise - before) > max(_SMALLEST_JUMP, abs(rise) / 2)
        if is_sudden and not -_SMALLEST_JUMP_BACK <= rise <= _SMALLEST_JUMP:
            cycles.append(cycle)
        before = rise
    return 1 + sum(later - earlier > AHEAD for earlier, later in pairwise(cycles))


def _is_surge(change: Array, before: Cycles) -> bool:
    large = change[0] > 0 and np.linalg.norm(change) > _SURGE_VA
    return bool(large and distances(change[None], before.phasors_va)[0] > 3)


def _is_pulsed(step: Array) -> bool:
    """Whether the harmonics are as strong as a rectifier's: over half of the fundamental."""
    return bool(np.linalg.norm(step[2:PHASORS]) > np.linalg.norm(step[:2]) / 2)
