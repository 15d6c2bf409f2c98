"""A method's lanes, in which cohorts that share no meter run at the same time."""

import logging
import math
from collections.abc import Mapping, Sequence

from coordinator.config.settings import Rules
from coordinator.rounds.hub import Hub
from coordinator.rounds.lane import Lane
from coordinator.rounds.outcomes import Shared
from coordinator.rounds.planning import Ready, besides, has_news
from coordinator.rounds.presence import Peer
from coordinator.rounds.programme import Programme
from coordinator.rounds.round import Round
from coordinator.store import FleetStore
from coordinator.store.rounds import RoundKey
from coordinator.summing.unmasking import MaskedSum

_STUCK_AFTER_S = 120.0  # Long enough for meters to return from a restart, and to fetch an encoder.
_log = logging.getLogger(__name__)


class Schedule:
    """Most campaigns run in the first lane, since examples pass the floors sooner together than apart.

    Another lane opens when every campaign under way is full or held up. Each cohort is counted and summed by itself,
    under all the floors. Only a method that counts its examples has more lanes: a gradient method's next round needs
    the model of its last.
    """

    def __init__(self, programme: Programme, store: FleetStore, hub: Hub, rules: Rules, now: float) -> None:
        self.programme = programme
        self._store, self._hub, self._rules = store, hub, rules
        self._shared = Shared(programme, store, rules)
        self._most = rules.cohorts if programme.aggregator.tallied else 1
        lanes = max([self._most, *(int(lane) + 1 for lane in programme.track.lane_rounds)])
        self._lanes = [Lane(number, programme, self._shared, store, hub, rules, now) for number in range(lanes)]
        self.too_small: dict[str, str] = {}
        """By group: that it has too few homes to learn through its noise, and how many it needs."""
        self.waiting: dict[str, str] = {}
        """By group: what its examples wait for. A group at rest with none waiting is left out."""
        self.stuck: dict[str, str] = {}
        """By group: why it has for some minutes been unable to learn."""
        self._troubled_s: dict[str, float] = {}

    @property
    def cost(self) -> float:
        """The privacy budget that a meter needs for the next round; infinite if that is exact."""
        return self._lanes[0].needed if self.programme.aggregator.private else math.inf

    @property
    def rounds(self) -> list[Round]:
        """Those that are running."""
        return [lane.round for lane in self._lanes if lane.round is not None]

    @property
    def round(self) -> Round | None:
        """The first of those."""
        return next(iter(self.rounds), None)

    @property
    def notes(self) -> dict[str, str]:
        """By group: why it is in no round, as its meters are told."""
        return self._lanes[0].notes

    @property
    def busy(self) -> bool:
        """Whether a round is running, or will without anything new from the meters."""
        return any(self._active(lane) or lane.expectant for lane in self._lanes)

    @property
    def full(self) -> bool:
        """Whether no further round could start."""
        return len(self.rounds) == len(self._lanes)

    @property
    def suspects(self) -> set[bytes]:
        """The meters among whom one has spoilt a sum."""
        return {*self._shared.suspects, *self._shared.doubted}

    @property
    def fault(self) -> str:
        """Why training has stopped, if the cause is on the coordinator."""
        return self._shared.fault

    @property
    def scoring(self) -> bool:
        """Whether the meters score each new model."""
        return self._lanes[0].scoring

    def resume(self, key: RoundKey, journal: Sequence[MaskedSum], now: float) -> None:
        """Go on, in its own lane, with a round that a stop cut short."""
        number = next((int(lane) for lane, last in self.programme.track.lane_rounds.items() if last == key.number), 0)
        running = self._lanes[number].round = Round(key, self._store, self._hub, self._rules)
        running.resume(journal, now)

    def tick(self, now: float) -> bool:
        """Advance the rounds, and return whether any has ended.

        While one lane's model is on trial the others' results wait, so that undoing its round undoes no other.
        """
        ended = False
        for lane in self._lanes:
            if lane.round is not None:
                lane.round.tick(now)
                trial = self.programme.track.trial
                if lane.round.over and (trial is None or trial.lane == lane.number):
                    self._note_active()
                    with self.programme.in_lane(lane.number):
                        lane.finish(now)
                    ended = True
        return ended

    def consider(self, online: Mapping[str, Sequence[Peer]], now: float) -> None:
        """Start the rounds that are due. `online` has each group's meters."""
        ready = {group: [p for p in peers if p.status and p.status.ready] for group, peers in online.items()}
        declined = False  # If one idle lane has nothing to begin, nor has the next.
        for lane in (lane for lane in self._lanes if lane.round is None):
            others = [other for other in self._note_active() if other is not lane]
            idle = not self._active(lane)
            if idle and (declined or not self._may_begin(lane, others, now)):
                lane.stand_by()
                continue
            free = besides(ready, {meter for other in others for meter in self._meters(other)})
            with self.programme.in_lane(lane.number):
                lane.consider(free, now)
            declined |= idle and lane.round is None
        if not self.busy:
            self._lanes[0].poll(online, now)
        self._take_stock(ready, now)

    def _active(self, lane: Lane) -> bool:
        track = self.programme.track
        campaign = track.campaigns.get(str(lane.number)) if lane.number else track
        return lane.round is not None or (campaign is not None and campaign.step is not None)

    def _note_active(self) -> list[Lane]:
        active = list(filter(self._active, self._lanes))
        self._shared.active = [lane.number for lane in active]
        return active

    def _meters(self, lane: Lane) -> set[bytes]:
        called = (meter for each in (lane.round.sums.values() if lane.round else ()) for meter in each.cohort.meters)
        return self._shared.tallies.meters_of(lane.number).union(called)

    def _may_begin(self, lane: Lane, others: Sequence[Lane], now: float) -> bool:
        """The search for a bad meter needs one sum at a time."""
        if not others:
            return not lane.number
        if len(others) >= self._most or self.suspects:
            return False
        if not all(self._shared.tallies.meters_of(other.number) for other in others):
            return False
        rules = self._rules
        return all(now - o.begun_s > rules.grace_s or len(self._meters(o)) >= rules.max_cohort for o in others)

    def _take_stock(self, ready: Ready, now: float) -> None:
        programme, first = self.programme, self._lanes[0]
        version = self._store.registry.current(programme.method)
        self.waiting, troubles = {}, {}
        self.too_small = {group: why for group, peers in ready.items() if (why := self._too_small(group, len(peers)))}
        for group, peers in ready.items():
            note, served = first.notes.get(group, ""), version and group in version.models
            if first.failing and self.busy:
                troubles[group] = "its rounds keep failing; each round's detail says why"
            elif note and (group in first.blocked or not (self.rounds or served or programme.track.cost)):
                troubles[group] = note
            counted = programme.aggregator.waiting(programme.state, programme.fleet, group)
            if note and (group in troubles or counted or any(map(has_news, peers))):
                self.waiting[group] = note
        self._troubled_s = {group: self._troubled_s.get(group, now) for group in troubles}
        stuck = {group: why for group, why in troubles.items() if now - self._troubled_s[group] >= _STUCK_AFTER_S}
        for group in stuck.keys() - self.stuck.keys():
            _log.warning("%s is stuck: %s", group, stuck[group])
        for group in self.stuck.keys() - stuck.keys():
            _log.info("%s is no longer stuck", group)
        self.stuck = stuck

    def _too_small(self, group: str, homes: int) -> str:
        programme, aggregator = self.programme, self.programme.aggregator
        if not aggregator.private or homes >= (needed := aggregator.homes_needed):
            return ""
        meanwhile = (
            "its model stays about as it began"
            if aggregator.starts_trained(programme.state, programme.fleet, group)
            else "a model that is mostly noise is not published"
        )
        return (
            f"too few homes to learn through the privacy noise: {homes} have labelled examples, and "
            f"{programme.method} needs about {needed}. Until then, {meanwhile}"
        )
