"""Who is called to a method's next round, and to which sums."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from coordinator.config.settings import Rules
from coordinator.methods.base import Sum
from coordinator.rounds.pacing import campaign_cost
from coordinator.rounds.presence import Peer
from coordinator.rounds.programme import Programme
from coordinator.rounds.tallies import Batch, Tallies
from coordinator.store.tracks import CENSUS
from coordinator.summing.batches import whole
from coordinator.summing.noise import with_noise
from coordinator.summing.secure_sum import Cohort
from edge_sdk.core.sums import SCORE, SCORE_NOISE, SCORED, SCORES, TALLY, WORSE, Field, Request

Ready = Mapping[str, Sequence[Peer]]
"""By group: the meters that are online and have examples."""

PARTED = "examples that were counted together wait until all their meters are online"
_SPENT = "too few meters have any privacy budget left this year"
_SCORE_LAYOUT = {SCORE: Field((1,), 1 + SCORE_NOISE), SCORED: Field((1,), 1.0), WORSE: Field((1,), 1.0)}


@dataclass
class Plan:
    """A round that could start."""

    sums: list[tuple[Sum, Cohort]] = field(default_factory=list)
    wanted: bool = False
    """Whether the method asked for a sum, even one that has too few meters."""
    news: bool = False
    """Whether it holds enough that is new to begin a campaign."""
    batches: list[Batch] = field(default_factory=list)
    """Of a count: its groups' batches, as it lists them."""
    cost: float = 0.0
    """Of its whole campaign, to each home's privacy budget; 0 if its sums are exact."""
    needed: float = 0.0
    """The budget that a meter must have to be called: a campaign's to begin one, and a round's to go on."""
    short: dict[str, str] = field(default_factory=dict)
    """By group: why one of its sums cannot run."""

    @property
    def homes(self) -> int:
        """How many meters it calls."""
        return len({meter for _, cohort in self.sums for meter in cohort.meters})


def besides(ready: Ready, held: set[bytes]) -> Ready:
    """Return the ready meters without those of some ids."""
    return {group: [p for p in peers if p.member.id not in held] for group, peers in ready.items()} if held else ready


def has_news(peer: Peer) -> bool:
    """Whether a meter has examples that no round has been run for."""
    return peer.status is not None and peer.status.revision not in (b"", peer.served)


class Planner:
    """Turns the sums that a method wants into cohorts that keep the floors."""

    def __init__(self, programme: Programme, rules: Rules) -> None:
        self._programme, self._rules, self._floor = programme, rules, rules.min_meters

    def training(self, ready: Ready, step: int, tallies: Tallies, missed: set[bytes]) -> Plan:
        """Plan a step of a campaign. `missed` are the meters for whose silence the last round failed."""
        programme, plan = self._programme, Plan(cost=self._cost(ready))
        plan.needed = plan.cost if programme.track.step is None else plan.cost / programme.aggregator.settings.rounds
        willing = {group: [peer for peer in peers if peer.affords(plan.needed)] for group, peers in ready.items()}
        spent, ready = {group for group in ready if len(willing[group]) < len(ready[group])}, willing
        chosen = {group: self._sample(peers, everyone=step == CENSUS) for group, peers in ready.items()}
        sizes, following = {group: len(peers) for group, peers in chosen.items()}, {}
        present = {group: {peer.member.id for peer in peers} - missed for group, peers in ready.items()}
        for name, counted in programme.track.counted.items() if programme.aggregator.deterministic else ():
            group, cohort = name.partition("/")[2], Cohort(counted)
            if batches := [batch.meters for batch in tallies.listed(group)]:
                cohort = Cohort(
                    whole(present.get(group, set()).intersection(counted), batches, self._floor), None, batches
                )
            # A large fleet that has just lost some meters will lose some more.
            following[name], sizes[group] = cohort, len(cohort.meters) - min(2 * len(missed), len(cohort.meters) // 10)
        fleet = replace(programme.fleet, ready=sizes)
        wanted = programme.wanted(fleet, step)
        for each in wanted:
            peers = [peer for group in each.groups for peer in chosen.get(group, ())]
            fresh = frozenset(peer.member.id for peer in peers if has_news(peer))
            if each.follows:
                if len((cohort := following.get(each.follows, Cohort(()))).meters) >= self._floor:
                    plan.sums.append((each, cohort))
            elif each.request.kind == TALLY:
                self._add_count(plan, each, tallies, present.get(each.groups[0], set()), fresh)
            else:
                if plan.cost:
                    each = with_noise(each, programme.aggregator, plan.cost, len(peers), self._floor)
                news = fresh if programme.aggregator.deterministic else None
                self._add(plan, each, Cohort([peer.member.id for peer in peers], news))
        planned = {group for each, _ in plan.sums for group in each.groups}
        if not plan.batches:
            plan.news = any(has_news(peer) for group in planned for peer in ready.get(group, ()))
        plan.short |= {group: _SPENT for group in spent & plan.short.keys() if plan.cost}
        plan.wanted, plan.short = bool(wanted), {g: why for g, why in plan.short.items() if g not in planned}
        return plan

    def scoring(self, ready: Ready, groups: Sequence[str]) -> Plan:
        """Plan a sum of scores for each of these groups."""
        plan = Plan()
        for group in groups:
            peers = [peer for peer in ready.get(group, ()) if peer.affords(0)]
            cohort = Cohort([peer.member.id for peer in self._sample(peers, everyone=False)])
            self._add(plan, Sum(Request(f"{SCORES}/{group}", _SCORE_LAYOUT, kind=SCORES), (group,)), cohort)
        return plan

    def _cost(self, ready: Ready) -> float:
        """Return the cost of the campaign under way, or of one that began now. The largest group sets it."""
        aggregator, track = self._programme.aggregator, self._programme.track
        if track.step is not None or not aggregator.private:
            return track.cost if aggregator.private else 0.0
        largest = max(ready.values(), key=len, default=())
        budgets = [peer.status.budget for peer in largest if peer.status]
        return campaign_cost(aggregator, budgets, self._quota(len(largest), self._rules.participation))

    def _quota(self, meters: int, share: float) -> int:
        return min(meters, self._rules.max_cohort, max(math.ceil(share * meters - 1e-9), self._floor))

    def _add(self, plan: Plan, each: Sum, cohort: Cohort) -> None:
        if (count := len(cohort.meters if cohort.news is None else cohort.news)) >= self._floor:
            plan.sums.append((each, cohort))
        else:
            kind = "examples" if cohort.news is None else "new examples"
            plan.short |= dict.fromkeys(each.groups, f"a round needs {self._floor} meters with {kind}, and has {count}")

    def _add_count(self, plan: Plan, each: Sum, tallies: Tallies, present: set[bytes], fresh: frozenset[bytes]) -> None:
        proposal = tallies.proposal(each.groups[0], present, fresh, self._rules.max_cohort)
        listed = [batch for batch in proposal if batch.listed]
        if not any(batch.due for batch in listed):
            self._add(plan, each, Cohort((), fresh))
            if any(batch.due for batch in proposal):
                plan.short[each.groups[0]] = PARTED
            return
        meters, older = {m for batch in listed for m in batch.meters}, [b.meters for b in listed if b.counted]
        plan.sums.append((each, Cohort(meters, fresh if len(older) < len(listed) else None, older)))
        plan.batches += proposal
        plan.news = True

    def _sample(self, peers: Sequence[Peer], *, everyone: bool) -> list[Peer]:
        ordered = sorted(peers, key=lambda peer: peer.member.number)
        quota = self._quota(len(peers), 1 if everyone else self._rules.participation)
        if quota == len(peers):
            return ordered
        order = np.random.default_rng(self._programme.training_seed(0)).permutation(len(peers))
        shuffled = [ordered[at] for at in order]
        if everyone or self._programme.aggregator.deterministic:
            shuffled.sort(key=has_news, reverse=True)
        return shuffled[:quota]
