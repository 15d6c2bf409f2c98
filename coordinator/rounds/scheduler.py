"""One method's training jobs: which of them may run, and what the operator is told when none can.

Most rounds run in job 0, since examples pass the minimums sooner together than apart. Another job begins, up to
`fleet.cohorts`, when every job under way is full or has run for `fleet.grace_s`, and enough other meters have new
examples. So a slow meter holds up only its own cohort. Jobs share no meter, and each keeps every minimum by itself.

Only a method that accumulates exact sums has more than one: any other's next round needs the model of its last.
"""

import logging
import math
from collections.abc import Sequence

from coordinator.config.settings import Rules
from coordinator.rounds.context import MethodContext
from coordinator.rounds.global_model import GlobalModel
from coordinator.rounds.job import Job
from coordinator.rounds.planning import Ready, has_news, without
from coordinator.rounds.presence import Peer
from coordinator.rounds.round import Round
from coordinator.rounds.sessions import Sessions
from coordinator.rounds.states import JobState
from coordinator.store import FleetStore
from coordinator.store.rounds import RoundKey
from coordinator.summing.unmasking import MaskedSum

_STUCK_AFTER_S = 120.0  # Long enough for meters to return from a restart, and to fetch an encoder.
_log = logging.getLogger(__name__)


class Scheduler:
    """The node calls `tick` often, and `consider` each time that it has surveyed the meters."""

    def __init__(self, model: GlobalModel, store: FleetStore, sessions: Sessions, rules: Rules, now: float) -> None:
        self.model = model
        self._context = MethodContext(model, store, sessions, rules)
        self._most = rules.cohorts if model.aggregator.accumulates else 1
        # Jobs from before the operator allowed fewer still run to their end.
        count = max([self._most, *(int(number) + 1 for number in model.progress.jobs)])
        self.jobs = [Job(number, self._context, now) for number in range(count)]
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
        return self.jobs[0].budget_needed if self.model.method.private else math.inf

    @property
    def rounds(self) -> list[Round]:
        """Those that are running."""
        return [job.round for job in self.jobs if job.round is not None]

    @property
    def notes(self) -> dict[str, str]:
        """By group: why it is in no round, as its meters are told."""
        return self.jobs[0].notes

    @property
    def busy(self) -> bool:
        """Whether a round is running, or will without anything new from the meters."""
        return any(job.state is not JobState.IDLE for job in self.jobs)

    @property
    def full(self) -> bool:
        """Whether no further round could start."""
        return len(self.rounds) == len(self.jobs)

    @property
    def suspects(self) -> set[bytes]:
        """The meters among whom one has spoilt a sum."""
        return {*self._context.suspects, *self._context.scoring_suspects}

    @property
    def fault(self) -> str:
        """Why training has stopped, if the cause is on the coordinator."""
        return self._context.fault

    @property
    def scoring(self) -> bool:
        """Whether the meters score each new model."""
        return self._context.scoring

    @property
    def short_of_holders(self) -> dict[str, list[str]]:
        """By group: the appliances that too few homes hold for an exact sum. A group with none is left out."""
        model = self.model
        short = {group: model.aggregator.short_of_holders(model.state, model.fleet, group) for group in model.working}
        return {group: names for group, names in short.items() if names}

    def resume(self, key: RoundKey, journal: Sequence[MaskedSum], now: float) -> None:
        """Go on, in its own job, with a round that a stop cut short."""
        own = (job for job in self.jobs if self.model.job(job.number).round == key.number)
        next(own, self.jobs[0]).resume(key, journal, now)

    def tick(self, now: float) -> bool:
        """Advance the rounds, and return whether any has ended.

        While one job's candidate is being scored the others' results wait, so that undoing its round undoes no other.
        """
        ended = False
        for job in self.jobs:
            if job.round is not None:
                job.round.tick(now)
                candidate = self.model.progress.candidate
                if job.round.over and (candidate is None or candidate.job == job.number):
                    job.finish(now)
                    ended = True
        return ended

    def consider(self, online: Ready, now: float) -> None:
        """Start the rounds that are due. `online` has each group's meters, with or without examples."""
        ready = {group: list(filter(self._is_ready, peers)) for group, peers in online.items()}
        declined = False  # If one idle job has nothing to begin, nor has the next.
        for job in self.jobs:
            if job.round is not None:
                continue
            others = [other for other in self.jobs if other.active and other is not job]
            idle = not job.active
            if idle and (declined or not self._may_begin(job, others, now)):
                job.stand_by(now)
                continue
            job.consider(without(ready, {meter for other in others for meter in self._meters(other)}), now)
            declined |= idle and job.round is None
        if not self.busy:
            self.jobs[0].poll(online, now)
        self._note_troubles(ready, now)

    def _is_ready(self, peer: Peer) -> bool:
        """A meter that has not heard of a rebuild would have new examples again once it had, and start a second job."""
        return peer.status is not None and peer.status.ready and peer.status.epoch == self.model.progress.epoch

    def _meters(self, job: Job) -> set[bytes]:
        return self._context.batches.meters_of(job.number) | (job.round.called if job.round else set())

    def _may_begin(self, job: Job, others: Sequence[Job], now: float) -> bool:
        if not others:
            return job.number == 0
        if len(others) >= self._most or self.suspects:  # The search for a bad meter needs one sum at a time.
            return False
        rules, batches = self._context.rules, self._context.batches

        def left_behind(other: Job) -> bool:
            return now - other.begun_s > rules.grace_s or len(self._meters(other)) >= rules.max_cohort

        return all(batches.meters_of(other.number) and left_behind(other) for other in others)

    def _note_troubles(self, ready: Ready, now: float) -> None:
        model, first = self.model, self.jobs[0]
        version = self._context.store.registry.current(model.name)
        self.too_small, self.waiting, troubles = {}, {}, {}
        for group, peers in ready.items():
            if model.method.private and len(peers) < model.method.homes_needed:
                self.too_small[group] = self._too_small(group, len(peers))
            note = first.notes.get(group, "")
            getting_by = self.rounds or (version and group in version.models) or model.progress.cost
            if first.failing and self.busy:
                troubles[group] = "its rounds keep failing; each round's detail says why"
            elif note and (group in first.blocked or not getting_by):
                troubles[group] = note
            if note and (group in troubles or model.waiting(group) or any(map(has_news, peers))):
                self.waiting[group] = note
        self._troubled_s = {group: self._troubled_s.get(group, now) for group in troubles}
        stuck = {group: why for group, why in troubles.items() if now - self._troubled_s[group] >= _STUCK_AFTER_S}
        for group in stuck.keys() - self.stuck.keys():
            _log.warning("%s is stuck: %s", group, stuck[group])
        for group in self.stuck.keys() - stuck.keys():
            _log.info("%s is no longer stuck", group)
        self.stuck = stuck

    def _too_small(self, group: str, homes: int) -> str:
        model, meanwhile = self.model, "a model that is mostly noise is not published"
        if group in model.exports and model.exports[group].pretrained:
            meanwhile = "its model stays about as it began"
        return (
            f"too few homes to learn through the privacy noise: {homes} have labelled examples, and "
            f"{model.name} needs about {model.method.homes_needed}. Until then, {meanwhile}"
        )
