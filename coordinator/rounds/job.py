"""One training job: the rounds that follow new examples, as the table in `states` orders them.

Between rounds, `consider` plans what the job's state calls for, and calls the meters once that is due. When the round
is over, `finish` has `outcomes` turn it into an event. Either way the job moves only through `_fire`.
"""

import logging
import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from coordinator.rounds.context import MethodContext
from coordinator.rounds.name_poll import NamePoll
from coordinator.rounds.outcomes import Outcomes
from coordinator.rounds.pacing import pause_s
from coordinator.rounds.planning import PARTED, Planner, Ready, RoundPlan, has_news, without_quarantined
from coordinator.rounds.presence import Peer
from coordinator.rounds.round import Round
from coordinator.rounds.states import CONCLUSIVE, JobEvent, JobState, Pause, transition
from coordinator.store.progress import JobRecord
from coordinator.store.rounds import RoundKey
from coordinator.summing.unmasking import MaskedSum
from edge_sdk.core.sums import COUNT, HOLDERS, NAMES
from firmware_bridge.core.plugins import PluginError

_TRIES = 3  # Of a round that calls the same meters again, or that a job can do without.
_LONGEST_BACKOFF_S = 60.0
_FIRST_CALLS = {HOLDERS: JobEvent.CENSUS_CALLED, COUNT: JobEvent.COUNT_CALLED, "": JobEvent.TRAINING_CALLED}
_RESUMED_IN = {HOLDERS: JobState.CENSUS, COUNT: JobState.COUNTING, NAMES: JobState.POLLING, "": JobState.TRAINING}
"""Both by the kind of a round's requests."""
_PAUSED = (
    "so that the homes' privacy budgets last the year, the next rounds are in {} days, or when the fleet has doubled"
)
_OWN_FAULT = "a fault on the coordinator, not in any meter: {}"

_log = logging.getLogger(__name__)


class Job:
    """It begins again each time that meters bring new examples. Number 0 runs most of a method's rounds."""

    def __init__(self, number: int, context: MethodContext, now: float) -> None:
        self.number, self._context, self._model = number, context, context.model
        self._planner, self._outcomes = Planner(number, context), Outcomes(number, context)
        self._poll = NamePoll(context.store, context.rules, noisy=context.model.method.private)
        self.round: Round | None = None
        self.begun_s = now
        """When it called its first round."""
        self.notes: dict[str, str] = {}
        """By group: why it is in no round."""
        self.blocked: set[str] = set()
        """The groups whose meters are in quarantine, or wait for others that are offline."""
        self.budget_needed = 0.0
        """The privacy budget that a meter needs for its next round."""
        self._record = self._model.job(number)
        self._outcomes.offered = dict(self._record.offered)
        self._edition = self._model.progress.edition
        self._enter(JobState(self._record.state))
        self._failures, self._not_before_s = 0, -math.inf
        self._missed: set[bytes] = set()
        """The meters for whose silence its last rounds have failed."""
        self._gathering_since_s = self._last_arrival_s = now
        self._gathered_meters = 0
        self._returning = self.state is JobState.TRAINING
        """Whether it waits for meters to come back after a restart. The first few would use up its rounds alone."""
        self._unscored_from_s = now + context.rules.stage_s  # After a restart, the meters need a moment to come back.

    @property
    def active(self) -> bool:
        """Whether it has called meters, and has not ended."""
        return self.state not in (JobState.IDLE, JobState.GATHERING)

    @property
    def failing(self) -> bool:
        """Whether its last few rounds have all failed."""
        return self._failures >= _TRIES

    def consider(self, ready: Ready, now: float) -> None:
        """Start a round if one is due. `ready` has each group's meters that no other job holds."""
        if self._edition != self._model.progress.edition:
            self._fire(JobEvent.EDITED, now)
        admitted = without_quarantined(ready, self._context.suspects, now)
        try:
            if self.state is JobState.SCORING:
                plan = self._plan_scoring(admitted, now)
            elif self.active:
                plan = self._plan_next(ready, admitted, now)
            else:
                plan = self._plan_first(ready, admitted, now)
            if plan and plan.sums and now >= self._not_before_s:
                self._start(plan, admitted, now)
        except PluginError as error:
            self._context.reload()
            self._stop_for(_OWN_FAULT.format(error), now)

    def stand_by(self, now: float) -> None:
        """Leave the meters to other jobs. It must not be `active`."""
        self._fire(JobEvent.CALLED_OFF, now)
        self.notes, self.blocked = {}, set()

    def poll(self, online: Ready, now: float) -> None:
        """Ask for wanted names, if the operator has asked. It must be idle."""
        if planned := self._poll.next_sum(online):
            self._fire(JobEvent.NAMES_ASKED, now)
            plan = RoundPlan([planned])
            self._call(plan, self._new_round(plan), now)

    def resume(self, key: RoundKey, journal: Sequence[MaskedSum], now: float) -> None:
        """Go on with a round that a stop cut short while it was being unmasked. Its examples are spent already."""
        context = self._context
        self.round = Round(key, context.store, context.sessions, context.rules)
        census = self._model.aggregator.census(self._model.fleet)
        self.round.resume(journal, {each.request.name: each.groups for each in census}, now)
        self._enter(_RESUMED_IN[self.round.kind])

    def finish(self, now: float) -> None:
        """Take in the round that is over. Its end, its effects and the job's next state are stored together."""
        ended, self.round, store = self.round, None, self._context.store
        assert ended is not None
        try:
            self._conclude(ended, now)
        except PluginError as error:
            with store.db.transaction():
                self._context.reload()
                self._outcomes.discard(ended, why := _OWN_FAULT.format(error))
                self._stop_for(why, now)
        ended.announce_outcomes()
        store.called_models.pop((self._model.name, self.number), None)
        store.tidy()

    # Moving through the table.

    def _fire(self, event: JobEvent, now: float, **changes: Any) -> None:
        """Follow the table, and store the job's record with these changes."""
        state, pause = transition(self.state, event)
        rules = self._context.rules
        if event in CONCLUSIVE:
            self._failures, self._missed = 0, set()
        if pause is Pause.BACKOFF:
            self._failures = min(self._failures + 1, 3 * _TRIES)
            self._not_before_s = now + min(2.0**self._failures, _LONGEST_BACKOFF_S)
        elif pause is not Pause.NONE:
            self._not_before_s = now + (rules.rest_s if pause is Pause.REST else rules.bench_s)
        self._edition = self._model.progress.edition
        self._enter(state)
        after_restart = transition(state, JobEvent.RESTARTED).state
        if after_restart is JobState.IDLE:
            self._keep(JobRecord(round=self._record.round))
        else:
            self._keep(replace(self._record, state=after_restart.value, **changes))

    def _enter(self, state: JobState) -> None:
        self.state = state
        if self.active:
            self._context.active.add(self.number)
        else:
            self._context.active.discard(self.number)

    def _keep(self, record: JobRecord) -> None:
        self._record = record
        self._model.save_job(self.number, record)

    def _stop_for(self, fault: str, now: float) -> None:
        if fault != self._context.fault:
            _log.warning("%s has stopped training: %s", self._model.name, fault)
        self._context.fault = fault
        self._fire(JobEvent.FAULT, now)

    # Before a round. Each of these returns the plan to start, or None to wait.

    def _plan_first(self, ready: Ready, admitted: Ready, now: float) -> RoundPlan | None:
        plan = self._planner.training(admitted, self._missed, None, census=self._model.aggregator.takes_census)
        self.budget_needed = plan.budget_needed
        if self.number and not any(batch.is_new for batch in plan.batches):
            self.stand_by(now)  # Examples that have been counted before can wait for job 0.
            return None
        self._explain(plan, ready, admitted)
        if not plan.sums:
            self._context.suspects.next_turn()
            self._missed = set()
        meters = sum(map(len, admitted.values()))
        if self._held_back(plan, meters) or not plan.news:
            self._fire(JobEvent.CALLED_OFF, now)
            return None
        if self.state is JobState.IDLE:
            self._fire(JobEvent.NEW_EXAMPLES, now)
            self._gathering_since_s, self._gathered_meters = now, 0
        return plan if self._awaited_meters or self._lull(meters, now) else None

    def _plan_next(self, ready: Ready, admitted: Ready, now: float) -> RoundPlan | None:
        model, census = self._model, self.state is JobState.CENSUS
        if model.method.private != bool(model.progress.cost):  # The operator has turned noise on or off.
            self._fire(JobEvent.FINISHED, now)
            return None
        if self._returning and not self._lull(sum(map(len, admitted.values())), now):
            return None
        self._returning = False
        plan = self._planner.training(admitted, self._missed, self._record, census=census)
        self.budget_needed = plan.budget_needed
        self._explain(plan, ready, admitted)
        # A step of gradients waits for more meters. Statistics can only come from those that were counted.
        if not plan.sums and (model.aggregator.accumulates or not plan.wanted):
            self._fire(JobEvent.FINISHED, now)
        return plan

    def _plan_scoring(self, admitted: Ready, now: float) -> RoundPlan | None:
        plan = self._planner.scoring(without_quarantined(admitted, self._context.scoring_suspects, now))
        if not plan.sums and now >= self._unscored_from_s:
            with self._context.store.db.transaction():
                self._model.refresh()
                self._follow(self._outcomes.judge_candidate({}, now), now)
        return plan

    def _explain(self, plan: RoundPlan, ready: Ready, admitted: Ready) -> None:
        self.notes = {group: self._note(group, peers, plan.short.get(group, "")) for group, peers in ready.items()}
        self.blocked = {group for group, why in plan.short.items() if why == PARTED}
        for group in plan.short.keys() & ready.keys():
            if quarantined := len(ready[group]) - len(admitted[group]):
                self.notes[group] = f"{quarantined} meters sit out for a while, as one of them has spoilt sums"
                self.blocked.add(group)

    def _note(self, group: str, peers: Sequence[Peer], short: str) -> str:
        waiting, least = self._model.waiting(group, self.number), self._context.rules.min_meters
        if not waiting or short == PARTED:
            return short
        news = sum(map(has_news, peers))
        if 0 < news < least:
            return (
                f"at the last count, {waiting}; {news} more meter{' has' if news == 1 else 's have'} new examples, "
                f"which are counted only once {least} have, so that no count gives a home away"
            )
        return waiting

    @property
    def _awaited_meters(self) -> int:
        """How many meters the fleet's very first round waits for; 0 for any other."""
        return 0 if self.number or self._model.progress.rounds else self._context.rules.start_meters

    def _held_back(self, plan: RoundPlan, meters: int) -> bool:
        """Whether a job must not begin yet, even with new examples. If so, the notes say why."""
        progress = self._model.progress
        wait_s = progress.pause_until_s - time.time()
        if plan.sums and plan.cost and wait_s > 0 and len(plan.meters) < 2 * progress.homes:
            self.notes = dict.fromkeys(self.notes, _PAUSED.format(math.ceil(wait_s / 86_400)))
            return True
        if plan.news and meters < self._awaited_meters:
            # With no running count: each change of a note is sent to every meter of the group.
            note = f"the first round starts when {self._awaited_meters} meters are ready"
            self.notes |= dict.fromkeys(plan.groups, note)
            return True
        return False

    def _lull(self, meters: int, now: float) -> bool:
        """Whether meters have stopped becoming ready. With all that are expected there, a moment is enough."""
        if not meters:  # The wait begins with the first.
            self._gathering_since_s = now
        if not meters or meters > self._gathered_meters:
            self._last_arrival_s = now
        self._gathered_meters, gather_s = meters, self._context.rules.gather_s
        lull_s = gather_s / 10 if meters >= self._context.store.roster.expected() else gather_s
        return now - self._last_arrival_s >= lull_s or now - self._gathering_since_s >= 3 * gather_s

    # Calling a round.

    def _start(self, plan: RoundPlan, ready: Ready, now: float) -> None:
        with self._context.store.db.transaction():
            if self._model.outdated:  # The operator has changed it while the round was being planned.
                return
            started = self._new_round(plan)
            if self.state is JobState.GATHERING:
                self._begin(plan, ready, started.key.number, now)
        self._call(plan, started, now)

    def _begin(self, plan: RoundPlan, ready: Ready, number: int, now: float) -> None:
        """Fix what holds for the whole job. A noisy one has cost its budget from here, whatever comes of it."""
        model, self.begun_s = self._model, now
        peers = [peer for group in plan.groups for peer in ready.get(group, ())]
        statuses = {peer.member.id: peer.status for peer in peers if peer.status}
        self._outcomes.offered = {meter: status.revision for meter, status in statuses.items()}
        self._context.batches.begin(self.number, plan.batches, number)
        supplies = Counter(status.supply for status in statuses.values() if status.supply)
        if supplies:
            model.settle_supply(supplies.most_common(1)[0][0])
        progress = replace(model.progress, cost=plan.cost)
        if plan.cost:
            homes = len(plan.meters)
            called_share = homes / max(sum(map(len, ready.values())), homes)
            until_s = time.time() + pause_s(model.method, plan.cost, called_share)
            progress = replace(progress, homes=homes, pause_until_s=until_s)
        model.save(progress)
        self._fire(_FIRST_CALLS[plan.kind], now, offered=dict(self._outcomes.offered))

    def _new_round(self, plan: RoundPlan) -> Round:
        context, model = self._context, self._model
        context.store.called_models[model.name, self.number] = list(model.working.values())
        key = context.store.rounds.begin(model.name, len(plan.meters), model.progress.epoch)
        self._keep(replace(self._record, round=key.number))
        return Round(key, context.store, context.sessions, context.rules)

    def _call(self, plan: RoundPlan, started: Round, now: float) -> None:
        self.round = started
        started.start(plan.sums, self._planner.calls(plan, started.key), now)

    # After a round.

    def _conclude(self, ended: Round, now: float) -> None:
        model, outcomes, transaction = self._model, self._outcomes, self._context.store.db.transaction
        last_try = self._failures + 1 >= _TRIES
        if self.state is JobState.POLLING:
            self._poll.finish(ended)
            self._fire(JobEvent.FINISHED, now)
        elif self.state is JobState.SCORING:
            with transaction():
                model.refresh()
                self._follow(outcomes.after_scoring(ended, now, last_try=last_try), now)
        else:
            update = outcomes.update(ended)  # It can take minutes, so other processes must not wait for it.
            with transaction():
                model.refresh()
                if self._edition != model.progress.edition or ended.key.epoch != model.progress.epoch:
                    update = outcomes.update_after_edit(ended)
                next_step = self._record.step + (self.state is not JobState.CENSUS)
                event = outcomes.after_training(ended, update, next_step, now, last_try=last_try)
                if event in CONCLUSIVE:
                    self._fire(event, now, step=next_step, counted=update.survivors, offered={})
                else:
                    self._missed |= ended.silent
                    self._fire(event, now)

    def _follow(self, event: JobEvent, now: float) -> None:
        if event is JobEvent.FAULT:
            self._stop_for(
                "whichever meters take part, its rounds make the model worse; look at the method and its settings, and "
                "only then for several bad meters",
                now,
            )
        else:
            self._fire(event, now)
