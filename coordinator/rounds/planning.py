"""Who is called to a job's next round, to which sums, and what each meter is told.

A method says which sums it wants, and of which groups. Here each gets a cohort that keeps the minimum size, and its
noise. Planning stores nothing, so a job can plan as often as it likes, and start only when the time has come.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from coordinator.rounds.batches import CountedBatch
from coordinator.rounds.context import MethodContext
from coordinator.rounds.pacing import job_cost
from coordinator.rounds.presence import Peer
from coordinator.rounds.suspects import Suspects
from coordinator.store.progress import JobRecord
from coordinator.store.rounds import RoundKey
from coordinator.summing.batches import whole
from coordinator.summing.noise import with_noise
from coordinator.summing.secure_sum import Cohort
from edge_sdk.core.sums import COUNT, SCORE, SCORE_NOISE, SCORED, SCORES, WORSE, Field, Request
from edge_sdk.methods.base import Sum
from edge_sdk.protocol.messages import Call

Ready = Mapping[str, Sequence[Peer]]
"""By group: the meters that are online and have examples."""

PARTED = "examples that were counted together wait until all their meters are online"
_SPENT = "too few meters have any privacy budget left this year"
_SCORE_LAYOUT = {SCORE: Field((1,), 1 + SCORE_NOISE), SCORED: Field((1,), 1.0), WORSE: Field((1,), 1.0)}


@dataclass
class RoundPlan:
    """A round that could start."""

    sums: list[tuple[Sum, Cohort]] = field(default_factory=list)
    wanted: bool = False
    """Whether the method asked for a sum, even one that has too few meters."""
    news: bool = False
    """Whether it holds enough that is new to begin a job."""
    batches: list[CountedBatch] = field(default_factory=list)
    """Of a count: its groups' batches, as it lists them."""
    cost: float = 0.0
    """Of its whole job, to each home's privacy budget; 0 if its sums are exact."""
    budget_needed: float = 0.0
    """What a meter must have left to be called: a job's cost to begin one, and a round's to go on."""
    short: dict[str, str] = field(default_factory=dict)
    """By group: why it is in none of the sums."""

    @property
    def meters(self) -> set[bytes]:
        """Those that it calls."""
        return {meter for _, cohort in self.sums for meter in cohort.meters}

    @property
    def groups(self) -> set[str]:
        """Those that its sums cover."""
        return {group for each, _ in self.sums for group in each.groups}

    @property
    def kind(self) -> str:
        """That of its requests."""
        return self.sums[0][0].request.kind


def without(ready: Ready, meters: set[bytes]) -> Ready:
    """Return the ready meters but for those with these ids."""
    if not meters:
        return ready
    return {group: [peer for peer in peers if peer.member.id not in meters] for group, peers in ready.items()}


def without_quarantined(ready: Ready, suspects: Suspects, now: float) -> Ready:
    """Return the ready meters but for the suspects whose turn it is not."""
    present = {peer.member.id for peers in ready.values() for peer in peers}
    return without(ready, suspects.quarantined(present, now))


def has_news(peer: Peer) -> bool:
    """Whether a meter has examples that no round has been run for."""
    return peer.status is not None and peer.status.revision not in (b"", peer.served)


class Planner:
    """Plans the rounds of one job."""

    def __init__(self, job: int, context: MethodContext) -> None:
        self._job, self._context = job, context
        self._model, self._rules, self._least = context.model, context.rules, context.rules.min_meters

    def training(self, ready: Ready, missed: set[bytes], record: JobRecord | None, *, census: bool) -> RoundPlan:
        """Plan a census, or the method's next step.

        Args:
            ready: The meters that may be called.
            missed: Those for whose silence the job's last rounds failed.
            record: Where the job stands; None if it is yet to begin.
            census: Whether to plan that.
        """
        model, plan = self._model, self._priced(ready, begun=record is not None)
        record = record or JobRecord()
        willing = {group: [p for p in peers if p.affords(plan.budget_needed)] for group, peers in ready.items()}
        chosen = {group: self._sample(peers, everyone=census) for group, peers in willing.items()}
        present = {group: {peer.member.id for peer in peers} - missed for group, peers in willing.items()}
        sizes, following = {group: len(peers) for group, peers in chosen.items()}, {}
        if model.aggregator.accumulates:
            for name, counted in record.counted.items():
                group = name.partition("/")[2]
                following[name] = self._counted_cohort(group, counted, present.get(group, set()))
                size = len(following[name].meters)
                # A large fleet that has just lost some meters will lose some more.
                sizes[group] = size - min(2 * len(missed), size // 10)
        else:
            following = {name: Cohort(counted) for name, counted in record.counted.items()}
        wanted = model.aggregator.census(model.fleet) if census else model.sums(record.step, self._job, sizes)
        for each in wanted:
            peers = [peer for group in each.groups for peer in chosen.get(group, ())]
            if each.request.kind == COUNT:
                self._add_count(plan, each, peers, present.get(each.groups[0], set()))
            elif each.follows:
                self._add(plan, each, following.get(each.follows, Cohort(())))
            else:
                self._add(plan, each, Cohort([peer.member.id for peer in peers]))
        if not plan.batches:
            plan.news = any(has_news(peer) for group in plan.groups for peer in willing.get(group, ()))
        plan.wanted = bool(wanted)
        plan.short = {group: why for group, why in plan.short.items() if group not in plan.groups}
        for group in plan.short.keys() & ready.keys():
            if plan.cost and len(willing[group]) < len(ready[group]):
                plan.short[group] = _SPENT
        return plan

    def scoring(self, ready: Ready) -> RoundPlan:
        """Plan a sum of scores for each group that the candidate has changed."""
        plan, candidate = RoundPlan(), self._model.progress.candidate
        for group in candidate.baselines if candidate else ():
            peers = self._sample([peer for peer in ready.get(group, ()) if peer.affords(0)], everyone=False)
            scores = Sum(Request(f"{SCORES}/{group}", _SCORE_LAYOUT, kind=SCORES), (group,))
            self._add(plan, scores, Cohort([peer.member.id for peer in peers]))
        return plan

    def calls(self, plan: RoundPlan, key: RoundKey) -> dict[bytes, Call]:
        """Return the message that opens a round, for each of its meters."""
        context, model = self._context, self._model
        sums: dict[bytes, list[Sum]] = {}
        counts: dict[bytes, list[int]] = {}
        for each, cohort in plan.sums:
            for meter in cohort.meters:
                sums.setdefault(meter, []).append(each)
            for batch in context.batches.listed(self._job, each.groups[0]):
                for meter in batch.meters:
                    counts.setdefault(meter, []).append(batch.number)
        candidate, calls = model.progress.candidate, {}
        baselines = candidate.baselines if candidate and plan.kind == SCORES else {}
        for meter, own in sums.items():
            peer = context.sessions.peers.get(meter)  # One that was counted before a restart may not be back yet.
            member = peer.member if peer else context.store.roster.get(meter)
            group = peer.group if peer and peer.group in own[0].groups else own[0].groups[0]
            if member:
                calls[meter] = Call(
                    key.id,
                    model.working[group],
                    tuple(each.request for each in own),
                    model.training_seed(member.number),
                    context.scoring,
                    key.number,
                    tuple(counts.get(meter, ())),
                    model.progress.rejected.get(group, ()),
                    baselines.get(group),
                )
        return calls

    def _priced(self, ready: Ready, *, begun: bool) -> RoundPlan:
        """Return an empty plan with the cost of the job under way, or of a new one. The largest group sets that."""
        method = self._model.method
        if not method.private:
            return RoundPlan()
        if begun:
            cost = self._model.progress.cost
            return RoundPlan(cost=cost, budget_needed=cost / method.rounds)
        largest = max(ready.values(), key=len, default=())
        budgets = [peer.status.budget for peer in largest if peer.status]
        cost = job_cost(method, budgets, self._quota(len(largest), self._rules.participation))
        return RoundPlan(cost=cost, budget_needed=cost)

    def _quota(self, meters: int, share: float) -> int:
        return min(meters, self._rules.max_cohort, max(math.ceil(share * meters - 1e-9), self._least))

    def _sample(self, peers: Sequence[Peer], *, everyone: bool) -> list[Peer]:
        """Draw a group's quota, by the fleet's seed. Sums that take only what is new take those who have some first."""
        ordered = sorted(peers, key=lambda peer: peer.member.number)
        quota = self._quota(len(peers), 1 if everyone else self._rules.participation)
        if quota == len(peers):
            return ordered
        order = np.random.default_rng(self._model.training_seed(0)).permutation(len(peers))
        shuffled = [ordered[at] for at in order]
        if everyone or self._model.aggregator.accumulates:
            shuffled.sort(key=has_news, reverse=True)
        return shuffled[:quota]

    def _counted_cohort(self, group: str, counted: Sequence[bytes], present: set[bytes]) -> Cohort:
        """Return those of a count's survivors who can be summed without splitting a batch too finely."""
        batches = [batch.meters for batch in self._context.batches.listed(self._job, group)]
        if not batches:
            return Cohort(counted)
        return Cohort(whole(present.intersection(counted), batches, self._least), None, batches)

    def _add(self, plan: RoundPlan, each: Sum, cohort: Cohort) -> None:
        count = len(cohort.meters)
        if count >= self._least:
            asked = with_noise(each, self._model.method, plan.cost, count, self._least) if plan.cost else each
            plan.sums.append((asked, cohort))
        elif not each.follows:
            plan.short |= dict.fromkeys(each.groups, self._too_few("examples", count))

    def _add_count(self, plan: RoundPlan, each: Sum, chosen: Sequence[Peer], present: set[bytes]) -> None:
        group, fresh = each.groups[0], frozenset(peer.member.id for peer in chosen if has_news(peer))
        proposal = self._context.batches.proposal(self._job, group, present, fresh, self._rules.max_cohort)
        listed = [batch for batch in proposal if batch.listed]
        if not any(batch.due for batch in listed):
            parted = any(batch.due for batch in proposal)
            plan.short[group] = PARTED if parted else self._too_few("new examples", len(fresh))
            return
        meters = {meter for batch in listed for meter in batch.meters}
        older = [batch.meters for batch in listed if batch.counted]
        plan.sums.append((each, Cohort(meters, fresh if len(older) < len(listed) else None, older)))
        plan.batches += proposal
        plan.news = True

    def _too_few(self, having: str, count: int) -> str:
        return f"a round needs {self._least} meters with {having}, and has {count}"
