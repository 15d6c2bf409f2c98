"""What follows from a round: the next state, the meters' verdict on it, and who is suspected of spoiling it.

Each `after_…` call stores a round's effects, and returns the event of `states` that it comes to. The job makes it
inside a transaction, with the model up to date.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from coordinator.rounds.context import MethodContext
from coordinator.rounds.round import Round
from coordinator.rounds.states import JobEvent
from coordinator.rounds.suspects import Suspects
from coordinator.store.progress import Candidate
from coordinator.store.registry import Version
from coordinator.summing.noise import signal_share
from coordinator.training.publishing import Verdict
from edge_sdk.core.arrays import Arrays, pack_arrays, unpack_arrays
from edge_sdk.core.sums import COUNT, HOLDERS, SCORE, SCORE_NOISE, SCORED, SCORES, WORSE
from edge_sdk.methods.base import CLEAR, SUPPLY, Total

_KEPT_REJECTED = 256
_HARM = 0.15  # A smaller fall in the homes' score is within the blur that three meters add to it.


@dataclass(frozen=True)
class StateUpdate:
    """What a method makes of a round's totals."""

    state: Arrays
    survivors: dict[str, tuple[bytes, ...]]
    """By name, those of each sum that went into the state."""
    refused: Mapping[str, str]
    """By name, why each other total did not."""
    stale: bool = False
    """Whether the operator has changed the model since the round was called."""


class Outcomes:
    """Takes in the rounds of one job."""

    def __init__(self, job: int, context: MethodContext) -> None:
        self._job, self._context = job, context
        self._model, self._store = context.model, context.store
        self.offered: dict[bytes, bytes] = {}
        """The revision of each meter's examples when the job began, until a round has used them."""

    # A census, a count, or a step of training.

    def update(self, ended: Round, stale: Collection[str] = ()) -> StateUpdate:
        """Apply a round's totals, but for the `stale` ones, to the present state. Nothing is stored."""
        if ended.key.epoch != self._model.progress.epoch:
            stale = ended.totals
        fresh = {name: total for name, total in ended.totals.items() if name not in stale}
        state, refused = self._model.updated(fresh, self._job)
        survivors = {name: tuple(ended.sums[name].survivors) for name in fresh if name not in refused}
        return StateUpdate(state, survivors, refused | dict.fromkeys(stale, "the operator changed the model meanwhile"))

    def update_after_edit(self, ended: Round) -> StateUpdate:
        """As `update`, once the operator has changed the model. Sums that spent examples did not depend on it."""
        return replace(self.update(ended, ended.totals.keys() - ended.spending), stale=True)

    def after_training(
        self, ended: Round, update: StateUpdate, next_step: int, now: float, *, last_try: bool
    ) -> JobEvent:
        """Store an update, and publish it or make it a candidate. `last_try` is whether it has failed often before."""
        if not update.stale:
            _blame(self._context.suspects, ended, update.refused, now)
        opened = self._close(ended, update)
        if ended.kind == HOLDERS and (update.survivors or ended.unwanted):
            event = self._after_census(update)
        elif update.survivors:
            event = self._advance(ended, update, next_step)
        elif update.stale:
            event = JobEvent.EDITED
        elif ended.kind == HOLDERS:
            event = JobEvent.GAVE_UP if last_try and self._model.progress.rounds else JobEvent.FAILED
        else:
            event = JobEvent.GAVE_UP if ended.spending and (opened or last_try) else JobEvent.FAILED
        if event is not JobEvent.SUSPECTS_LEFT:
            self._mark_served(ended, update)
        return event

    def discard(self, ended: Round, why: str) -> None:
        """Close a round that the method could make nothing of. No meter is blamed."""
        update = StateUpdate(self._model.state, {}, dict.fromkeys(ended.totals, why))
        self._close(ended, update)
        self._mark_served(ended, update)

    def _close(self, ended: Round, update: StateUpdate) -> list[str]:
        """Log the round, keep its totals, and return the names of the sums that have spent examples."""
        opened = [name for name in ended.spending if ended.sums[name].survivors]
        if ended.key.epoch == self._model.progress.epoch:
            for name in opened:
                self._context.batches.opened(self._job, ended.groups[name][0], ended.sums[name].survivors)
        lost = [name for name in opened if name not in update.survivors]
        if ended.kind != COUNT:
            self._reject([group for name in lost for group in ended.groups[name]], ended.key.number)
        kept = {} if ended.kind else {name: ended.totals[name] for name in opened if name not in lost}
        self._store.rounds.close(ended.key, *ended.summary(update.refused), kept)
        return opened

    def _after_census(self, update: StateUpdate) -> JobEvent:
        suspects = self._context.suspects
        suspects.cleared([meter for meters in update.survivors.values() for meter in meters])
        self._model.save(self._model.progress, self._model.prepared(update.state))
        return JobEvent.SUSPECTS_LEFT if update.survivors and suspects.untried else JobEvent.SUMMED

    def _advance(self, ended: Round, update: StateUpdate, next_step: int) -> JobEvent:
        model = self._model
        baselines, before = model.working, model.state
        meters = {group: ended.survivors_of(group, update.survivors) for group in model.progress.groups}
        progress = replace(model.progress, rounds=model.progress.rounds + 1, clear=self._clear(meters))
        changed = model.save(progress, model.prepared(update.state))
        if ended.kind == COUNT:  # The groups that have too little to send are done.
            sending = {each.groups[0] for each in model.sums(next_step, self._job)}
            self._accept({group: own for group, own in meters.items() if group not in sending})
            return JobEvent.SUMMED
        to_score = {group: baselines[group] for group in changed if group in baselines}
        if self._context.scoring and to_score:
            undo = self._store.blobs.put(pack_arrays(before))
            model.save(
                replace(model.progress, candidate=Candidate(ended.key.number, to_score, undo, meters, self._job))
            )
            return JobEvent.NEW_CANDIDATE
        model.publish(self._ready_to_publish(changed, next_step), f"round {ended.key.number}")
        self._accept(meters)
        return JobEvent.SUMMED

    def _ready_to_publish(self, changed: list[str], next_step: int) -> list[str]:
        """Noisy steps from the shipped head wait for their job's last round.

        Poison grows with each round, so it is plainest then, while validation would pass earlier rounds that had
        already done some harm.
        """
        model = self._model
        if not (model.method.private and model.sums(next_step, self._job)):
            return changed
        return [group for group in changed if not model.exports[group].arrays.get(SUPPLY)]

    def _clear(self, meters: Mapping[str, Collection[bytes]]) -> tuple[str, ...]:
        """Return the groups that have had a round, this one included, in which every sum was more signal than noise."""
        method, progress = self._model.method, self._model.progress
        if not progress.cost:
            return progress.clear
        clear = [group for group, own in meters.items() if signal_share(method, progress.cost, len(own)) >= CLEAR]
        return tuple(dict.fromkeys([*progress.clear, *clear]))

    def _mark_served(self, ended: Round, update: StateUpdate) -> None:
        """Note whose new examples have been used, so that only more of them start another job."""
        used = {meter for meters in update.survivors.values() for meter in meters}
        if self._model.aggregator.accumulates:
            used.update(meter for each in ended.sums.values() for meter in each.unwilling)
        elif used or ended.unwanted:  # The job's later rounds will call the others.
            used = set(self.offered)
        served = {meter: self.offered.pop(meter) for meter in used & self.offered.keys()}
        if ended.spending and not ended.kind:  # Whoever was left out still has its examples, which are new again.
            served |= dict.fromkeys(ended.called - used, b"")
        self._store.roster.mark_served(served)
        peers = self._context.sessions.peers
        for meter in served.keys() & peers.keys():
            peers[meter].served = served[meter]

    # A round of scores.

    def after_scoring(self, ended: Round, now: float, *, last_try: bool) -> JobEvent:
        """Judge the candidate, unless the scores must be asked for again."""
        suspects, verdicts, refused = self._context.scoring_suspects, {}, {}
        for name, total in ended.totals.items():
            if verdict := _verdict(total):
                verdicts[name.removeprefix(f"{SCORES}/")] = verdict
            else:
                refused[name] = "no homes can have these scores"
        spoilt = _blame(suspects, ended, refused, now)
        suspects.cleared([meter for name in ended.totals.keys() - refused for meter in ended.sums[name].survivors])
        self._store.rounds.close(ended.key, *ended.summary(refused), {})
        if self._model.progress.candidate is None:
            return JobEvent.EDITED
        if spoilt:
            return JobEvent.SUSPECTS_LEFT
        if verdicts or ended.unwanted or last_try:
            return self.judge_candidate(verdicts, now)
        return JobEvent.FAILED

    def judge_candidate(self, verdicts: Mapping[str, Verdict], now: float) -> JobEvent:
        """Publish the candidate or, if most homes of some group find it worse, undo its round."""
        model, store = self._model, self._store
        if (candidate := model.progress.candidate) is None:
            return JobEvent.EDITED
        model.save(replace(model.progress, candidate=None))
        last = store.registry.current(model.name)
        judged = model.publish(candidate.baselines, f"round {candidate.number}", verdicts=verdicts.values())
        worse = [group for group, verdict in verdicts.items() if verdict.worse]
        if not worse:
            self._accept(candidate.meters)
            return JobEvent.ACCEPTED
        model.save(model.progress, model.prepared(unpack_arrays(store.blobs.get(candidate.state))))
        if model.aggregator.accumulates:
            self._reject(candidate.meters, candidate.number)
        converged = not model.aggregator.accumulates and _about_as_good(judged, last)
        why = "training has stopped gaining, so it ends" if converged else "the meters found its model worse"
        if not store.rounds.take_totals(candidate.number, f"undone: {why}"):
            store.rounds.explain(candidate.number, f"undone: {why}")
        if converged:
            return JobEvent.FINISHED
        trainers = {meter for group in worse for meter in candidate.meters[group]}
        return JobEvent.UNDONE if self._context.suspects.harmed(trainers, now) else JobEvent.FAULT

    def _accept(self, meters: Mapping[str, Collection[bytes]]) -> None:
        """These groups' meters have given what they had, and it did no harm."""
        context = self._context
        context.fault = ""
        for group, own in meters.items():
            context.suspects.cleared(own)
            if own and context.batches.listed(self._job, group):
                emptied = not self._model.waiting(group, self._job)
                overtook = bool(self._job) and len(own) < context.rules.max_cohort / 2
                context.batches.done(self._job, group, emptied=emptied, again=overtook)

    def _reject(self, groups: Iterable[str], number: int) -> None:
        """Note that a round's sums were thrown away, so that these groups' meters may send what they held again."""
        progress = self._model.progress
        more = {group: (*progress.rejected.get(group, ()), number)[-_KEPT_REJECTED:] for group in groups}
        if more:
            self._model.save(replace(progress, rejected=progress.rejected | more))


def _blame(suspects: Suspects, ended: Round, refused: Collection[str], now: float) -> bool:
    """Suspect the meters of each spoilt sum, and return whether there was any."""
    spoilt = [each for name, each in ended.sums.items() if each.corrupt or each.culprits or name in refused]
    blamed = set[bytes]()
    for each in sorted(spoilt, key=lambda each: len(each.survivors)):  # The smallest sum says most.
        if each.culprits:
            suspects.caught(each.culprits, now)
        elif blamed.isdisjoint(each.survivors):
            suspects.spoilt(each.survivors, now)
            blamed.update(each.survivors)
    return bool(spoilt)


def _about_as_good(new: Version | None, old: Version | None) -> bool:
    """A converged model's loss wanders while its score stays. Poison brings both down."""
    if new is None or old is None or new.home_score is None or old.home_score is None:
        return False
    return new.home_score > old.home_score - _HARM


def _verdict(total: Total) -> Verdict | None:
    """Read a sum of scores; None if no honest homes can have made it."""
    score, scored, worse = (float(total.arrays[name][0]) for name in (SCORE, SCORED, WORSE))
    homes = range(total.meters + 1)
    if scored not in homes or worse not in homes or not -SCORE_NOISE * scored <= score <= (1 + SCORE_NOISE) * scored:
        return None
    return Verdict(min(max(score / max(scored, 1), 0.0), 1.0), int(scored), int(worse), total.meters)
