"""Runs from events that come with a waveform."""

import math
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.core.observation import Observation
from edge_sdk.io.store.examples import ExampleStore
from edge_sdk.nilm.naming.recogniser import Recogniser
from edge_sdk.nilm.naming.similarity import HIGHEST, LOWEST, SAME_UNIT
from edge_sdk.nilm.waveform.corrections import Mender
from edge_sdk.nilm.waveform.drift import BACKGROUND, INVERTED, Followed, Follower
from edge_sdk.nilm.waveform.generation import Sunshine
from edge_sdk.nilm.waveform.known_states import Repertoire
from edge_sdk.nilm.waveform.loads import NOISE_VA, WIDTH, Load, impurity, resized, size
from edge_sdk.nilm.waveform.outcomes import Fall, Transfer
from edge_sdk.nilm.waveform.pairing import Pairing
from edge_sdk.nilm.waveform.ramps import Slopes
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


class WaveformTracker:
    """Pairs a fall with the loads whose current it undoes, and follows each load between events.

    Args:
        recogniser: Says how near a current is to each appliance.
        saved: What `saved` returned before a restart.
        examples: The household's examples, for taking apart what is more than one appliance.
    """

    fact = "running"
    """The name under which the meter keeps what `saved` returns."""

    def __init__(self, recogniser: Recogniser, saved: Mapping[str, Any] | None, examples: ExampleStore) -> None:
        saved = saved or {}
        background_va = np.array(saved.get("background_va") or [saved.get("base_w", 0.0)] + [0.0] * (WIDTH - 1))
        on = [Followed.restored(each, background_va) for each in saved.get("loads", ())]
        self._recogniser, self._repertoire = recogniser, Repertoire(examples)
        self._follower, self._sunshine = Follower(on, background_va), Sunshine(saved.get("sunshine"))
        self._now_s = -math.inf
        self._blind = True
        """Whether appliances may have switched unseen since the last settled reading."""
        self._owed: dict[int, float] = {}
        """The joules that each run has been booked out of the ramp which is about to become a run."""
        self._transfers: list[Transfer] = []
        self._revised: dict[int, Observation] = {}
        self._stopped: dict[str, tuple[Followed, float]] = {}
        """Each appliance's last run, and when it stopped."""
        self._doubled: deque[tuple[Followed, float]] = deque(maxlen=_REMEMBERED)
        """The last runs that started in two jumps and were never taken apart, and when each stopped."""

    def prepare(self, item: Reading | Event) -> Iterable[Reading | Event]:
        """Drop a ramp that is only a drift, mend a step that other loads have moved, and split one that is two."""
        if isinstance(item, Reading):
            return (item,)
        seen_va = Load.of(item.delta_w, item.observation).va
        if item.ramp_s and (item.ramp_s >= _SHORTEST_RAMP_S or impurity(seen_va) < INVERTED):
            return self._ramp(item, seen_va)
        events = Mender(self._pairing(), self._repertoire).mend(item, seen_va)
        if item.delta_w > 0:
            self._follower.feel(item.voltage_ratio)
        return events

    def alone(self, observation: Observation) -> Observation:
        """Return a step without what the running loads have added to it."""
        return self._recogniser.beside(observation, (each.load.observation for each in self._follower.on))

    def state_of(self, event: Event) -> str:
        """Return the taught appliance of which an event that matches no example is a part, if any."""
        return self._repertoire.motor_of(Load.of(event.delta_w, event.observation).va)

    def rise(self, run: int, event: Event, appliance: str) -> int:
        """Start a run under its first name. Return the run of which it is a further state, or 0."""
        follower, load = self._follower, Load.of(event.delta_w, event.observation)
        ramped = event.ramp_s >= _SHORTEST_RAMP_S
        owner = None if ramped else self._pairing().stepped_up_by(load, self._paused(event.time_s))
        first = owner.run if owner and owner.appliance not in ("", appliance) else 0
        appliance = owner.appliance if owner and first else appliance
        modulates = self._repertoire.modulates(appliance)
        started = Followed(run, appliance, load, follower.background_va, event.time_s, ramped, modulates)
        started.doubled, started.known = event.jumps > 1, bool(owner) or self._distance(event.observation) <= SAME_UNIT
        started.looks, started.looked_w = event.observation, load.watts
        follower.on.append(started)
        if ramped:
            self._backdate(run, event)
        if len(follower.on) > _MOST_LOADS:
            self._end(follower.on[:1])
        return first

    def fall(self, event: Event, appliance: str) -> Fall:
        """Explain a fall, given the name that its looks suggest."""
        follower, fall = self._follower, Load.of(event.delta_w, event.observation)
        found = self._pairing().explain(fall, appliance)
        if found is None:
            missed = self._missed(fall, event.time_s) if appliance else []
            follower.give({BACKGROUND: -fall.va})
            self._sunshine.fall_from_nowhere(fall.watts)
            return Fall(missed=missed)
        largest = max(found.loads, key=lambda each: each.load.watts)
        if found.left is None:
            follower.end(found.loads, fall.va)
            if len(found.loads) == 1:
                self._settle_up(largest, fall, event.time_s)
            self._stopped[largest.appliance] = (largest, event.time_s)
            if largest.doubled:
                self._doubled.append((largest, event.time_s))
            self._end(vanished := self._pairing().vanished())
            return Fall([each.run for each in (*found.loads, *vanished)], largest.run)
        kept, *others = sorted(found.loads, key=lambda each: each.run)
        follower.on = [each for each in follower.on if each not in others]
        kept.step_to(found.left)
        kept.doubled, kept.looks = False, None
        if found.two:
            return Fall((), kept.run, (found.left.watts, found.left.observation))
        kept.shed = [*kept.shed, fall.va][-_REMEMBERED:]
        return Fall([each.run for each in others], largest.run)

    def _settle_up(self, ended: Followed, fall: Load, now_s: float) -> None:
        """A motor's two steps measure it better than following does, beside a load that is many times larger."""
        length_s = now_s - ended.start_s
        if ended.passive and not (ended.rigid or ended.shed) and _WARM_S < length_s < math.inf:
            excess_j = ended.joules - length_s * (fall.watts + _COLD_SHARE * (ended.usual.watts - fall.watts))
            if _MISBOOKED[0] * ended.joules < excess_j < _MISBOOKED[1] * ended.joules:
                self._transfers.append(Transfer(BACKGROUND, ended.run, excess_j, ended.start_s, now_s))

    def _missed(self, fall: Load, now_s: float) -> list[Transfer]:
        """A lamp that went on with the kettle is lost in it, and is left in the background when the kettle stops."""
        for each, stop_s in reversed(self._doubled):
            if (
                fall.watts < each.load.watts
                and self._follower.background_va[0] - each.background_va[0] > fall.watts / 3
            ):
                self._doubled.remove((each, stop_s))
                spans = ((each.run, each.start_s, stop_s), (BACKGROUND, stop_s, now_s))
                return [Transfer(0, giver, fall.watts * (to_s - from_s), from_s, to_s) for giver, from_s, to_s in spans]
        return []

    def share(self, reading: Reading) -> list[tuple[int, float]]:
        """Return the watts of each run that is on. They exceed what was metered only where the house generates."""
        follower, sunshine = self._follower, self._sunshine
        power_w = reading.power_w + (reading.generation_w or 0.0)
        self._blind |= reading.time_s - self._now_s > _GAP_S or not reading.mains_hz
        self._now_s = reading.time_s + reading.duration_s
        if reading.phasors_va is not None:
            if self._blind:
                self._catch_up(reading.phasors_va)
            follower.follow(reading.time_s, reading.phasors_va, reading.voltage_v, clouds=sunshine.clouds)
            sunshine.read(float(reading.phasors_va[0]), float(follower.background_va[0]), reading.duration_s)
            self._review()
        for each in follower.on:
            each.joules += each.load.watts * reading.duration_s
        shares = [(each.run, max(each.load.watts, 0.0)) for each in follower.on]
        total_w = sum(watts for _, watts in shares)
        if sunshine.generates and reading.mains_hz:
            hidden = sunshine.base_w > 0 > follower.background_va[0]  # Generation covers the standby too.
            return [*shares, (BACKGROUND, sunshine.base_w)] if hidden else shares
        return shares if total_w <= power_w else [(run, w * max(power_w, 0.0) / (total_w or 1)) for run, w in shares]

    def rename(self, names: Mapping[int, str]) -> None:
        """Learn the names that the runs which are on now have."""
        for each in self._follower.on:
            each.appliance = names.get(each.run, each.appliance)

    def transfers(self) -> Sequence[Transfer]:
        """Return the corrections to past energy that have come to light since the last call."""
        transfers, self._transfers = self._transfers, []
        return transfers

    def revisions(self) -> Mapping[int, Observation]:
        """Return what some runs have turned out to look like, since the last call."""
        revised, self._revised = self._revised, {}
        return revised

    def saved(self) -> dict[str, Any]:
        """Return plain values from which a new tracker can go on."""
        return {
            "loads": [each.saved() for each in self._follower.on],
            "background_va": self._follower.background_va.round().tolist(),
            "sunshine": self._sunshine.saved(),
        }

    def _pairing(self) -> Pairing:
        return Pairing(self._recogniser.nearest, self._follower.on, self._follower.background_va, self._sunshine.clouds)

    def _paused(self, now_s: float) -> list[Followed]:
        """Return the motors that stopped a moment ago, as a drum does between its turns."""
        self._stopped = {name: last for name, last in self._stopped.items() if name and now_s - last[1] < _PAUSE_S}
        on = {each.appliance for each in self._follower.on}
        return [each for each, _ in self._stopped.values() if not each.rigid and each.appliance not in on]

    def _ramp(self, event: Event, seen_va: Array) -> Sequence[Event]:
        follower = self._follower
        verdict = Slopes(follower, self._repertoire, self._sunshine).judge(event, seen_va)
        if verdict.switched_va is None and verdict.owner is None:
            return ()
        self._owed = follower.take_back(event.time_s, self._now_s)
        if verdict.switched_va is not None:
            va = verdict.switched_va
            if self._sunshine.clouds and (cleared_va := self._repertoire.clear_of_clouds(va, ramp=True)) is not None:
                va = cleared_va
            return (resized(event, seen_va, va),)
        owner = verdict.owner or BACKGROUND
        follower.give({owner: math.copysign(1, event.delta_w) * seen_va})
        self._backdate(owner, event)
        for each in follower.on:
            if each.run == owner:
                each.note_span(sure=True)
        return ()

    def _backdate(self, run: int, ramp: Event) -> None:
        """Give a run the energy of a ramp, which went to others while it was not known whose it was."""
        joules = ramp.delta_w * max(self._now_s - ramp.time_s - ramp.ramp_s / 2, 0.0)
        if not self._sunshine.clouds and joules and 0.5 < (measured := sum(self._owed.values())) / joules < 2:
            joules = measured  # A ramp need not be straight.
        owed = {other: each for other, each in self._owed.items() if other != BACKGROUND}
        owed[BACKGROUND] = joules - sum(owed.values())
        for other, moved in owed.items():
            if other != run and moved:
                taker, giver = (run, other) if moved > 0 else (other, run)
                self._transfers.append(Transfer(taker, giver, abs(moved), ramp.time_s, self._now_s))
        self._owed = {}

    def _catch_up(self, phasors_va: Array) -> None:
        """After a restart or a gap, end what the power shows to have gone off meanwhile."""
        follower, self._blind = self._follower, False
        lost_va = -follower.unexplained(phasors_va)
        follower.give({BACKGROUND: -lost_va})
        if lost_va[0] > NOISE_VA:
            found = min(self._pairing().endings(lost_va), key=lambda option: option.cost, default=None)
            self._end(found.loads if found else [])
        while follower.on and (best := self._likeliest_gone()):
            self._end([best])
        for each in follower.on:
            each.background_va = follower.background_va

    def _likeliest_gone(self) -> Followed | None:
        """Return the load that best accounts for a background which no generator could have made."""
        background_va = self._follower.background_va
        best = min(self._follower.on, key=lambda each: size(background_va + each.load.va))
        floor_w = -self._sunshine.most_w if self._sunshine.generates else 0.0
        return best if background_va[0] < floor_w - max(best.load.watts / 2, NOISE_VA) else None

    def _review(self) -> None:
        """End the loads that have faded away, and look again at those that have drifted."""
        for each in list(self._follower.on):
            watts = each.load.watts
            if watts <= max(_FADED_SHARE * each.span_w[1], NOISE_VA / 2):
                each.faded_s = min(each.faded_s, self._now_s)
                if self._now_s - each.faded_s > _FADED_S:
                    self._end([each])
                continue
            each.faded_s = math.inf
            if each.looks and each.modulates and abs(watts - each.looked_w) > _LOOK_AGAIN * each.looked_w:
                self._look_again(each, each.looks)

    def _look_again(self, each: Followed, looks: Observation) -> None:
        """An inverter's waveform changes with its power, so a run is named by the moment most like an example."""
        span, now = {LOWEST: each.span_w[0], HIGHEST: each.span_w[1]}, each.load.observation
        now = replace(looks, current=np.broadcast_to(now.current, looks.current.shape), quantities=now.quantities)
        options = [replace(seen, quantities={**seen.quantities, **span}) for seen in (looks, now)]
        self._revised[each.run] = each.looks = min(options, key=self._distance)
        each.looked_w = each.load.watts

    def _distance(self, seen: Observation) -> float:
        return min(self._recogniser.nearest(seen).values(), default=math.inf)

    def _end(self, ended: Sequence[Followed]) -> None:
        """Whatever they still hold goes to the background."""
        for each in list(ended):
            self._follower.on.remove(each)
            self._follower.give({BACKGROUND: each.load.va})
