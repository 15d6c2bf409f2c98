"""Runs from events that come with a waveform: the entrance to this package.

For each event `from_waveforms` calls `corrected`, and then `rise` or `fall`. For each reading it calls `share`. The
tracker stores nothing and numbers nothing. It reports what it has learnt of the past through `hindsight`.
Its times are the stream's.
"""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.core.observation import Observation
from edge_sdk.io.store.examples import ExampleStore
from edge_sdk.nilm.naming.recogniser import Recogniser
from edge_sdk.nilm.naming.similarity import HIGHEST, LOWEST, SAME_UNIT
from edge_sdk.nilm.waveform.corrections import StepCorrector
from edge_sdk.nilm.waveform.drift import BACKGROUND, PURE_SINE, DriftModel, RunningLoad
from edge_sdk.nilm.waveform.generation import HiddenGeneration
from edge_sdk.nilm.waveform.known_states import KnownStates
from edge_sdk.nilm.waveform.loads import NOISE_VA, WIDTH, Load, nonactive, resized, size
from edge_sdk.nilm.waveform.pairing import Pairing, cheapest
from edge_sdk.nilm.waveform.ramps import RampJudge
from edge_sdk.sensing.waveform import Event, Reading

_MOST_LOADS = 32
_SHORTEST_RAMP_S = 2.0  # A quicker start is a motor's or a magnetron's.
_FADED_SHARE, _FADED_S = 0.06, 12.0  # A load ends after so long below this share: longer than a ramp takes to report.
_LOOK_AGAIN = 0.12  # A drifting load is compared with the examples again after a change of this share.
_WARM_S, _COLD_SHARE = 60.0, 0.3  # In a longer run, a motor's mean lies this far from its last watts to its first.
_MISBOOKED = (0.02, 0.15)  # A smaller excess is no matter, and a larger one was a real drift.
_GAP_S = 1.0  # In a longer gap between readings, appliances may have switched unseen.
_PAUSE_S = 30.0  # A drum rests for up to this long between its turns.
_REMEMBERED = 4  # Of a load's parts that went off, and of runs that may have been two.


@dataclass(frozen=True)
class Transfer:
    """Energy that has been booked, and turns out to be another run's. Run 0 is the energy that belongs to none."""

    run: int
    giver: int
    joules: float
    from_s: float
    to_s: float
    """The span over which it was drawn evenly."""


@dataclass(frozen=True)
class Fall:
    """What a fall in power was."""

    ended: Sequence[int] = ()
    """The runs that it ends."""
    run: int = 0
    """The run that it is a step of, or 0 if that run's start was not seen."""
    left: tuple[float, Observation] | None = None
    """If `run` was two appliances that started together: the watts and the observation of the one that stays on.
    The fall then ends a new run, which takes its share of the energy so far."""
    missed: Sequence[Transfer] = ()
    """If its start was hidden in another's: the energy that is due to it. The caller fills in their `run`."""


class WaveformTracker:
    """Pairs a fall with the loads whose current it undoes, and follows each load between events.

    Args:
        recogniser: Says how near a current is to each appliance.
        saved: What `saved` returned before a restart.
        examples: The household's examples, for taking apart what is more than one appliance.
    """

    def __init__(self, recogniser: Recogniser, saved: Mapping[str, Any] | None, examples: ExampleStore) -> None:
        saved = saved or {}
        watts_alone = [saved.get("base_w", 0.0)] + [0.0] * (WIDTH - 1)  # As the first release saved it.
        background_va = np.array(saved.get("background_va") or watts_alone)
        on = [RunningLoad.restored(each, background_va) for each in saved.get("loads", ())]
        self._recogniser, self._examples, self._known = recogniser, examples, KnownStates(examples)
        self._drift, self._generation = DriftModel(on, background_va), HiddenGeneration(saved.get("sunshine") or {})
        self._now_s = -math.inf
        self._after_gap = True
        """Whether appliances may have switched unseen since the last reading in a steady state."""
        self._owed: dict[int, float] = {}
        """The joules that each run has been booked out of the ramp which is about to become a run."""
        self._transfers: list[Transfer] = []
        self._revised: dict[int, Observation] = {}
        self._stopped: dict[str, tuple[RunningLoad, float]] = {}
        """Each appliance's last run, and when it stopped."""
        self._doubled: deque[tuple[RunningLoad, float]] = deque(maxlen=_REMEMBERED)
        """The last runs that started in two jumps and were never taken apart, and when each stopped."""

    def corrected(self, event: Event) -> Sequence[Event]:
        """Drop a ramp that is only a drift, correct a step that other loads have moved, and split one that is two."""
        if self._known.revision != self._examples.revision:  # A new example counts from the next event on.
            self._known = KnownStates(self._examples)
        seen_va = Load.of(event.delta_w, event.observation).va
        if event.ramp_s and (event.ramp_s >= _SHORTEST_RAMP_S or nonactive(seen_va) < PURE_SINE):
            return self._ramp(event, seen_va)
        events = StepCorrector(self._pairing(), self._known).corrected(event, seen_va)
        if event.delta_w > 0:
            self._drift.scale_voltage(event.voltage_ratio)
        return events

    def alone(self, observation: Observation) -> Observation:
        """Return a step without what the running loads have added to it."""
        return self._recogniser.beside(observation, (each.load.observation for each in self._drift.on))

    def state_of(self, event: Event) -> str:
        """Return the taught appliance of which an event that matches no example is a part, if any."""
        return self._known.motor_of(Load.of(event.delta_w, event.observation).va)

    def rise(self, run: int, event: Event, appliance: str) -> int:
        """Start a run under its first name. Return the run of which it is a further state, or 0."""
        drift, load = self._drift, Load.of(event.delta_w, event.observation)
        ramped = event.ramp_s >= _SHORTEST_RAMP_S
        owner = None if ramped else self._pairing().stepped_up_by(load, self._paused(event.time_s))
        first = owner.run if owner and owner.appliance not in ("", appliance) else 0
        appliance = owner.appliance if owner and first else appliance
        modulates = self._known.modulates(appliance)
        started = RunningLoad(run, appliance, load, drift.background_va, event.time_s, ramped, modulates)
        started.doubled = event.jumps > 1
        started.known = bool(owner) or self._recogniser.distance(event.observation) <= SAME_UNIT
        started.signature, started.signature_w = event.observation, load.watts
        drift.on.append(started)
        if ramped:
            self._backdate(run, event)
        if len(drift.on) > _MOST_LOADS:
            self._end(drift.on[:1])
        return first

    def fall(self, event: Event, appliance: str) -> Fall:
        """Explain a fall, given the name that its signature suggests."""
        drift, fall = self._drift, Load.of(event.delta_w, event.observation)
        found = self._pairing().explain(fall, appliance)
        if found is None:  # It was a part of the background.
            missed = self._missed(fall, event.time_s) if appliance else []
            drift.give({BACKGROUND: -fall.va})
            self._generation.fall_from_nowhere(fall.watts)
            return Fall(missed=missed)
        largest = max(found.loads, key=lambda each: each.load.watts)
        if found.left is None:  # Those loads are off.
            drift.end(found.loads, fall.va)
            if len(found.loads) == 1:
                self._trim_motor_energy(largest, fall, event.time_s)
            self._stopped[largest.appliance] = (largest, event.time_s)
            if largest.doubled:
                self._doubled.append((largest, event.time_s))
            self._end(vanished := self._pairing().vanished())
            return Fall([each.run for each in (*found.loads, *vanished)], largest.run)

        # A part stays on, under the oldest of the runs.
        kept, *others = sorted(found.loads, key=lambda each: each.run)
        drift.on = [each for each in drift.on if each not in others]
        kept.step_to(found.left)
        kept.doubled, kept.signature = False, None
        if found.two:
            return Fall((), kept.run, (found.left.watts, found.left.observation))
        kept.parts_off = [*kept.parts_off, fall.va][-_REMEMBERED:]
        return Fall([each.run for each in others], largest.run)

    def _trim_motor_energy(self, ended: RunningLoad, fall: Load, now_s: float) -> None:
        """A motor's two steps measure it better than following does, beside a load that is many times larger."""
        length_s = now_s - ended.start_s
        if ended.passive and not (ended.resistive or ended.parts_off) and _WARM_S < length_s < math.inf:
            excess_j = ended.joules - length_s * (fall.watts + _COLD_SHARE * (ended.usual.watts - fall.watts))
            if _MISBOOKED[0] * ended.joules < excess_j < _MISBOOKED[1] * ended.joules:
                self._transfers.append(Transfer(BACKGROUND, ended.run, excess_j, ended.start_s, now_s))

    def _missed(self, fall: Load, now_s: float) -> list[Transfer]:
        """A lamp that went on with the kettle is lost in it, and is left in the background when the kettle stops."""
        for each, stop_s in reversed(self._doubled):
            risen_w = self._drift.background_va[0] - each.background_va[0]
            if fall.watts < each.load.watts and risen_w > fall.watts / 3:
                self._doubled.remove((each, stop_s))
                spans = ((each.run, each.start_s, stop_s), (BACKGROUND, stop_s, now_s))
                return [Transfer(0, giver, fall.watts * (to_s - from_s), from_s, to_s) for giver, from_s, to_s in spans]
        return []

    def share(self, reading: Reading) -> list[tuple[int, float]]:
        """Return the watts of each run that is on. They exceed what was metered only where the house generates."""
        drift, generation = self._drift, self._generation
        power_w = reading.power_w + (reading.generation_w or 0.0)
        self._after_gap |= reading.time_s - self._now_s > _GAP_S or not reading.mains_hz
        self._now_s = reading.time_s + reading.duration_s
        if reading.phasors_va is not None:
            if self._after_gap:
                self._resynchronise(reading.phasors_va)
            drift.update(reading.time_s, reading.phasors_va, reading.voltage_v, clouds=generation.clouds)
            generation.read(float(reading.phasors_va[0]), float(drift.background_va[0]), reading.duration_s)
            self._review()
        for each in drift.on:
            each.joules += each.load.watts * reading.duration_s
        shares = [(each.run, max(each.load.watts, 0.0)) for each in drift.on]
        total_w = sum(watts for _, watts in shares)
        if generation.generates and reading.mains_hz:
            hidden = generation.base_w > 0 > drift.background_va[0]  # Generation covers the standby too.
            return [*shares, (BACKGROUND, generation.base_w)] if hidden else shares
        if total_w <= power_w:
            return shares
        return [(run, watts * max(power_w, 0.0) / (total_w or 1)) for run, watts in shares]

    def rename(self, names: Mapping[int, str]) -> None:
        """Learn the names that the runs which are on now have."""
        for each in self._drift.on:
            each.appliance = names.get(each.run, each.appliance)

    def hindsight(self) -> tuple[Sequence[Transfer], Mapping[int, Observation]]:
        """Return what has come to light since the last call: corrections to energy, and what some runs look like."""
        found = self._transfers, self._revised
        self._transfers, self._revised = [], {}
        return found

    def saved(self) -> dict[str, Any]:
        """Return plain values from which a new tracker can go on."""
        return {
            "loads": [each.saved() for each in self._drift.on],
            "background_va": self._drift.background_va.round().tolist(),
            "sunshine": self._generation.saved(),
        }

    def _pairing(self) -> Pairing:
        return Pairing(self._recogniser.nearest, self._drift.on, self._drift.background_va, self._generation.clouds)

    def _paused(self, now_s: float) -> list[RunningLoad]:
        """Return the motors that stopped a moment ago, as a drum does between its turns."""
        self._stopped = {name: last for name, last in self._stopped.items() if name and now_s - last[1] < _PAUSE_S}
        on = {each.appliance for each in self._drift.on}
        return [each for each, _ in self._stopped.values() if not each.resistive and each.appliance not in on]

    def _ramp(self, event: Event, seen_va: Array) -> Sequence[Event]:
        """Return a ramp as an event if a load went on or off in it. Otherwise give it to its owner, if it has one."""
        drift = self._drift
        cause = RampJudge(drift, self._known, self._generation).judge(event, seen_va)
        if cause.switched_va is None and cause.owner is None:
            return ()
        self._owed = drift.take_back(event.time_s, self._now_s)
        if cause.switched_va is not None:
            va = cause.switched_va
            if self._generation.clouds and (cleared_va := self._known.clear_of_clouds(va, ramp=True)) is not None:
                va = cleared_va
            return (resized(event, seen_va, va),)
        owner = cause.owner or BACKGROUND
        drift.give({owner: math.copysign(1, event.delta_w) * seen_va})
        self._backdate(owner, event)
        for each in drift.on:
            if each.run == owner:
                each.note_span(sure=True)
        return ()

    def _backdate(self, run: int, ramp: Event) -> None:
        """Give a run the energy of a ramp, which went to others while it was not known whose it was."""
        joules = ramp.delta_w * max(self._now_s - ramp.time_s - ramp.ramp_s / 2, 0.0)
        if not self._generation.clouds and joules and 0.5 < (measured := sum(self._owed.values())) / joules < 2:
            joules = measured  # A ramp need not be straight.
        owed = {other: each for other, each in self._owed.items() if other != BACKGROUND}
        owed[BACKGROUND] = joules - sum(owed.values())
        for other, moved in owed.items():
            if other != run and moved:
                taker, giver = (run, other) if moved > 0 else (other, run)
                self._transfers.append(Transfer(taker, giver, abs(moved), ramp.time_s, self._now_s))
        self._owed = {}

    def _resynchronise(self, phasors_va: Array) -> None:
        """After a restart or a gap, end what the power shows to have gone off meanwhile."""
        drift, self._after_gap = self._drift, False
        lost_va = -drift.unexplained(phasors_va)
        drift.give({BACKGROUND: -lost_va})
        if lost_va[0] > NOISE_VA:
            found = cheapest(self._pairing().endings(lost_va))
            self._end(found.loads if found else [])
        while drift.on and (best := self._likeliest_gone()):
            self._end([best])
        for each in drift.on:
            each.background_va = drift.background_va

    def _likeliest_gone(self) -> RunningLoad | None:
        """Return the load that best accounts for a background which no generator could have made."""
        background_va = self._drift.background_va
        best = min(self._drift.on, key=lambda each: size(background_va + each.load.va))
        least_w = -self._generation.most_w if self._generation.generates else 0.0
        return best if background_va[0] < least_w - max(best.load.watts / 2, NOISE_VA) else None

    def _review(self) -> None:
        """End the loads that have faded away, and look again at those that have drifted."""
        for each in list(self._drift.on):
            watts = each.load.watts
            if watts <= max(_FADED_SHARE * each.span_w[1], NOISE_VA / 2):
                each.faded_s = min(each.faded_s, self._now_s)
                if self._now_s - each.faded_s > _FADED_S:
                    self._end([each])
                continue
            each.faded_s = math.inf
            if each.signature and each.modulates and abs(watts - each.signature_w) > _LOOK_AGAIN * each.signature_w:
                self._look_again(each, each.signature)

    def _look_again(self, each: RunningLoad, signature: Observation) -> None:
        """An inverter's waveform changes with its power, so a run is named by the moment most like an example."""
        span = {LOWEST: each.span_w[0], HIGHEST: each.span_w[1]}
        cycle = each.load.observation
        current = np.broadcast_to(cycle.current, signature.current.shape)
        now = replace(signature, current=current, quantities=cycle.quantities)
        options = [replace(seen, quantities={**seen.quantities, **span}) for seen in (signature, now)]
        self._revised[each.run] = each.signature = min(options, key=self._recogniser.distance)
        each.signature_w = each.load.watts

    def _end(self, ended: Sequence[RunningLoad]) -> None:
        """Whatever they still hold goes to the background."""
        for each in list(ended):
            self._drift.on.remove(each)
            self._drift.give({BACKGROUND: each.load.va})
