"""Between events: each slow change in the house's current goes to the loads whose waveform it has.

Each load is modelled as a random walk along its own row of phasors, with steps whose size depends on its kind: an
element hardly moves, and a heat pump moves freely. Given the measured change d, and a covariance C_i for each load and
for the background, load i most likely moved by C_i (ΣC)⁻¹ d. Those parts add up to d.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.core.observation import Observation
from edge_sdk.nilm.naming.similarity import VARIABLE
from edge_sdk.nilm.waveform.loads import WIDTH, Load, angle, is_element, mismatch, nonactive, size
from edge_sdk.sensing.waveform.cycles import PHASORS
from edge_sdk.sensing.waveform.ramps import LONGEST_RAMP_S

BACKGROUND = 0
"""In place of a run's number: standby, generators without a clamp, and whatever was never seen to switch on."""
PURE_SINE = 0.15
"""The `nonactive` share below which a current may be an inverter's."""
FASTEST_DRIFT = 0.05
"""The share of its watts by which a load drifts in a second at most, unless it is known to modulate."""

_STILL_VA, _STILL_SHARE = 3.0, 0.004  # A smaller change waits until it has grown.
_RECENT_S, _RATE_S = 120.0, 3.0  # The time constants of the recent drift's shape, and of its rate.
_UNSEEN = 0.12  # How freely something that is not yet a run moves, as a share of the recent drift.
_SAME_SHAPE = 0.15  # The angle within which a drift is taken to have a load's shape.
_RESHAPING = 0.07  # How far a load's shape may change, as a share of its change in size.
_FAR, _FAR_W = 1.9, 250.0  # A taught load must drift this far to modulate: it may have had another's wander.
_MISSED = 0.2  # A change that undoes a load this closely is its switch-off, too small to have been an event.
_LINEAR = 0.35  # A load with a smaller share of harmonics follows the square of the voltage.
# How freely each kind of load moves, as a share of its watts. Only the ratios between them matter.
_ELEMENT, _MACHINE, _SUPPLY, _MODULATING = 0.004, 0.02, 0.08, 0.3
_BACKGROUND_VA, _CLOUD_VA = 1.0, 1500.0  # The same in VA for the background, and for a cloud.
_IN_PHASE = np.diag(np.isin(np.arange(WIDTH), [0, *range(PHASORS, WIDTH)]).astype(float))
"""The columns that a pure sine moves."""


@dataclass(eq=False)
class RunningLoad:
    """A switch-on that has not been undone. An appliance with several states may have several."""

    run: int
    appliance: str
    """Empty for an unknown appliance."""
    load: Load
    background_va: Array
    """The background at its start."""
    start_s: float = -math.inf
    ramped: bool = False
    """Whether it started in a ramp, and so is no plain element."""
    modulates: bool = False
    """Whether it, or its appliance, has been seen to drift far."""
    parts_off: list[Array] = field(default_factory=list)
    """Its parts that have gone off without it."""
    span_w: tuple[float, float] = field(init=False)
    """The least and the most to which it has drifted."""
    doubled: bool = False
    """Whether it started in two jumps, and so may be two appliances."""
    known: bool = True
    """Whether its start matched an example. An unknown load may be anything, and so is likelier to drift."""
    joules: float = 0.0
    """What it has been booked."""
    signature: Observation | None = None
    signature_w: float = 0.0
    """The observation by which its run is named, and its watts when that was chosen."""
    faded_s: float = math.inf
    """Since when it has drawn next to nothing."""
    usual_va: Array = field(init=False)
    """Its phasors at its last step, at the present voltage."""

    def __post_init__(self) -> None:
        self.step_to(self.load)

    def step_to(self, load: Load) -> None:
        """Start a new state."""
        self.load, self.usual_va, self.span_w = load, load.va, (load.watts, load.watts)

    @property
    def usual(self) -> Load:
        """It without its drift, which may have been another's. One that is known to drift far keeps that."""
        return self.load if self.ramped or self.modulates else self.load.moved(self.usual_va - self.load.va)

    @property
    def resistive(self) -> bool:
        """Whether it looks like a heating element, which only the voltage moves."""
        return self.known and not (self.ramped or self.modulates) and is_element(self.usual_va)

    @property
    def passive(self) -> bool:
        """Whether its power follows the square of the voltage."""
        va = self.load.va
        return not (self.ramped or self.modulates) and size(va[2:PHASORS]) < _LINEAR * size(va[:2])

    @property
    def tolerance_va(self) -> float:
        """How far its switch-off may be from what it is thought to draw."""
        return size(self.load.va) * (_MACHINE if self.resistive else _SUPPLY)

    def note_span(self, *, sure: bool = False) -> None:
        """Count its present watts among those to which it drifts. `sure` is after a whole ramp of its own."""
        self.span_w = (min(self.span_w[0], self.load.watts), max(self.span_w[1], self.load.watts))
        lowest_w, highest_w = self.span_w
        if sure or not self.known:
            self.modulates |= highest_w > VARIABLE * max(lowest_w, 0.0)
        else:
            self.modulates |= highest_w > _FAR * max(lowest_w, 0.0) and highest_w - lowest_w > _FAR_W

    def saved(self) -> list[Any]:
        """Return plain values, which are stored."""
        return [self.appliance, self.usual.watts, self.usual.observation.pack(), self.run, self.ramped, self.modulates]

    @classmethod
    def restored(cls, saved: Sequence[Any], background_va: Array) -> "RunningLoad":
        """Read what `saved` returned, now or before it gained its last two values."""
        appliance, watts, packed, run, *nature = saved
        return cls(run, appliance, Load.of(watts, Observation.unpack(packed)), background_va, -math.inf, *nature)


class DriftModel:
    """Keeps the loads that are on, and a background, adding up to the measured phasors."""

    def __init__(self, on: list[RunningLoad], background_va: Array) -> None:
        self.on, self.background_va = on, background_va
        self._voltage_v = self._time_s = self._rate_w_s = 0.0
        self._recent_va: Array = np.zeros(WIDTH)
        """The drift of the last minutes, whose shape shows which load is moving."""
        self._given: deque[tuple[float, dict[int, Array]]] = deque()
        """Who got each recent change. A ramp is known for a new appliance only when it ends."""

    def unexplained(self, phasors_va: Array) -> Array:
        """Return what a reading's phasors have over the loads and the background."""
        change_va = -self.background_va
        change_va[: len(phasors_va)] += phasors_va
        for each in self.on:
            change_va -= each.load.va
        return change_va

    def update(self, time_s: float, phasors_va: Array, voltage_v: float, *, clouds: bool) -> None:
        """Share out what has changed. With `clouds`, a pure sine is a generator's doing."""
        if abs(voltage_v - self._voltage_v) > _STILL_SHARE / 2 * voltage_v:
            self.scale_voltage(voltage_v / (self._voltage_v or voltage_v))
            self._voltage_v = voltage_v
        change_va = self.unexplained(phasors_va)
        if size(change_va) < _STILL_VA + _STILL_SHARE * abs(phasors_va[0]):
            return
        self._recent_va = self._recent_va * math.exp((self._time_s - time_s) / _RECENT_S) + change_va
        self._rate_w_s = self._rate_w_s * math.exp((self._time_s - time_s) / _RATE_S) + change_va[0] / _RATE_S
        self._time_s = time_s
        missed = [each.run for each in self.on if mismatch(each.load.va, -change_va) < _MISSED and not clouds]
        if missed or not self.on:
            given = {missed[0] if missed else BACKGROUND: change_va}
        else:
            given = self._shares(change_va, clouds)
        self.give(given)
        for each in self.on:
            # The drift of a load that is a pure sine may be another's ramp, or a cloud.
            if each.modulates or nonactive(each.load.va) > PURE_SINE or not each.known:
                each.note_span()
        self._given.append((time_s, given))
        while self._given[0][0] < time_s - 1.1 * LONGEST_RAMP_S:
            self._given.popleft()

    def scale_voltage(self, voltage_ratio: float) -> None:
        """Let the passive loads follow a change in the voltage."""
        self._voltage_v *= voltage_ratio
        for each in self.on:
            if each.passive:
                each.load = each.load.moved(each.load.va * (voltage_ratio**2 - 1))
                each.usual_va = each.usual_va * voltage_ratio**2

    def end(self, ended: Sequence[RunningLoad], fall_va: Array) -> None:
        """Drop loads that went off in a fall. What they held beyond it is shared out again, with the others' drift."""
        self.on = [each for each in self.on if each not in ended]
        left_va = size(sum(each.load.va for each in ended) - fall_va)
        for each in self.on:
            if _STILL_VA < size(each.load.va - each.usual_va) < 2 * left_va:  # A larger drift is the load's own.
                each.load = each.usual

    def give(self, changes_va: dict[int, Array]) -> None:
        """Add to some loads, by their runs, or to the background."""
        for each in self.on:
            if each.run in changes_va:
                each.load = each.load.moved(changes_va[each.run])
        if BACKGROUND in changes_va:
            self.background_va = self.background_va + changes_va[BACKGROUND]

    def given_since(self, time_s: float) -> dict[int, Array]:
        """Return how much each load, and the background, has drifted since a time."""
        total: dict[int, Array] = {each.run: np.zeros(WIDTH) for each in self.on} | {BACKGROUND: np.zeros(WIDTH)}
        for _, run, change_va in self._since(time_s):
            if run in total:
                total[run] += change_va
        return total

    def take_back(self, time_s: float, now_s: float) -> dict[int, float]:
        """Undo the drift since a time. Return the joules that it has added to each run."""
        joules: dict[int, float] = {}
        for at_s, run, change_va in self._since(time_s):
            joules[run] = joules.get(run, 0.0) + float(change_va[0]) * (now_s - at_s)
        self.give({run: -change_va for run, change_va in self.given_since(time_s).items()})
        while self._given and self._given[-1][0] >= time_s:
            self._given.pop()
        self._recent_va = np.zeros(WIDTH)
        for each in self.on:
            if each.start_s > time_s:
                each.background_va = self.background_va
        return joules

    def _since(self, time_s: float) -> Iterator[tuple[float, int, Array]]:
        for at_s, given in self._given:
            if at_s >= time_s:
                yield from ((at_s, run, change_va) for run, change_va in given.items())

    def _shares(self, change_va: Array, clouds: bool) -> dict[int, Array]:
        """Return the likeliest split of a change, where each load moves at random along its own shape."""
        level_w = sum(each.load.watts for each in self.on)
        drift_va = max(size(self._recent_va) - 0.03 * level_w, 0.0)  # Loads move that far as they warm up.

        def pull(shape_va: Array) -> float:
            """A load whose shape the recent drift has is likely to be the one that is moving."""
            return drift_va * math.exp(-((angle(shape_va, self._recent_va) / _SAME_SHAPE) ** 2))

        covariances = {}
        for each in self.on:
            va, watts = each.load.va, abs(each.load.watts)
            if each.resistive or (clouds and nonactive(va) < PURE_SINE):
                freedom_va = _ELEMENT * watts
            elif each.modulates:
                freedom_va = _MODULATING * watts + pull(va)
            else:
                usual_share = _MACHINE if each.passive else _SUPPLY
                freedom_va = watts * (_ELEMENT if each.ramped else usual_share)
                if abs(self._rate_w_s) < FASTEST_DRIFT * each.usual_va[0]:
                    freedom_va += min(pull(va), watts) / 2 * (0.5 if each.known else 1)
            covariances[each.run] = _covariance(va, freedom_va)
            if each.modulates and size(trend_va := va - each.usual_va) > _MODULATING * watts:
                # An inverter's shape changes with its power.
                covariances[each.run] += _covariance(trend_va, freedom_va)

        background_va = self.background_va
        own_va = _MACHINE * size(background_va) + pull(background_va) * min(max(background_va[0], 0) / 300, 1)
        covariances[BACKGROUND] = np.eye(WIDTH) * _BACKGROUND_VA**2
        if clouds:
            covariances[BACKGROUND] += _IN_PHASE * _CLOUD_VA**2
        else:
            unseen = _covariance(self._recent_va, _UNSEEN * drift_va)
            covariances[BACKGROUND] += _covariance(background_va, own_va) + unseen
        weights = np.linalg.solve(sum(covariances.values()), change_va)
        return {run: covariance @ weights for run, covariance in covariances.items()}


def _covariance(shape_va: Array, freedom_va: float) -> Array:
    """Return the covariance of a load's changes, (WIDTH, WIDTH): mostly along its shape, and a little across."""
    unit = shape_va / (size(shape_va) + 1e-9)
    covariance = unit[:, None] * unit
    covariance.flat[:: WIDTH + 1] += _RESHAPING**2
    return np.asarray(covariance * freedom_va**2)
