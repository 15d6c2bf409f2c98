"""One cohort after another: when its next round starts, and what the meters are told."""

import math
import os
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from coordinator.config.settings import Rules
from coordinator.methods.base import Sum
from coordinator.rounds.hub import Hub
from coordinator.rounds.outcomes import Outcomes, Shared
from coordinator.rounds.pacing import pause_s
from coordinator.rounds.planning import PARTED, Plan, Planner, Ready, besides, has_news
from coordinator.rounds.presence import Peer
from coordinator.rounds.programme import Programme
from coordinator.rounds.round import Round
from coordinator.rounds.suspects import Suspects
from coordinator.rounds.tallies import NEW
from coordinator.rounds.wishes import WishPoll
from coordinator.store import FleetStore
from coordinator.store.rounds import RoundKey
from coordinator.store.tracks import CENSUS
from edge_sdk.core.sums import NAMES, SCORES
from edge_sdk.protocol.messages import Call

_PAUSED = (
    "so that the homes' privacy budgets last the year, the next rounds are in {} days, or when the fleet has doubled"
)


class Lane:
    """A campaign is the rounds that follow new examples. A lane runs one at a time, and rests between them.

    All but `number` and `round` is to be used within `programme.in_lane(number)`.
    """

    def __init__(
        self, number: int, programme: Programme, shared: Shared, store: FleetStore, hub: Hub, rules: Rules, now: float
    ) -> None:
        self.number, self.programme = number, programme
        self._store, self._hub, self._rules = store, hub, rules
        self._planner, self._outcomes = Planner(programme, rules), Outcomes(programme, shared, store, hub, rules)
        self._wishes = WishPoll(store, rules, noisy=programme.aggregator.private)
        self.round: Round | None = None
        self.begun_s = now
        """When its campaign began."""
        self.notes: dict[str, str] = {}
        """By group: why it is in no round."""
        self.blocked: set[str] = set()
        """The groups whose meters sit out, or wait for others that are offline."""
        self.needed = 0.0
        """The privacy budget that a meter needs for its next round."""
        self._gathering: tuple[float, float, int] | None = None
        self._due = False
        self._unscored_from_s = now + rules.stage_s  # After a restart, the meters need a moment to come back.

    @property
    def expectant(self) -> bool:
        """Whether a round will start without anything new from the meters."""
        return bool(self._gathering or self._due)

    @property
    def failing(self) -> bool:
        """Whether its last few rounds have all failed."""
        return self._outcomes.failing

    @property
    def scoring(self) -> bool:
        """Whether the meters score each new model."""
        return self._outcomes.scoring

    def stand_by(self) -> None:
        """Give up a campaign that has not begun."""
        self._gathering, self._due, self.notes, self.blocked = None, False, {}, set()

    def consider(self, ready: Ready, now: float) -> None:
        """Start a round if one is due. `ready` has each group's meters that no other lane holds."""
        outcomes, track, self._due = self._outcomes, self.programme.track, False
        admitted = _without(ready, outcomes.suspects, now)
        if track.trial is not None and track.trial.lane == self.number:
            plan = self._planner.scoring(_without(admitted, outcomes.doubted, now), [*track.trial.baselines])
            if not plan.sums:
                if now >= self._unscored_from_s:
                    outcomes.conclude({}, now)
                return
        else:
            plan = self._campaign(ready, admitted, now)
        if plan.sums:
            self._due = True
            if now >= outcomes.not_before_s:
                self._start(plan, admitted, now)

    def poll(self, online: Mapping[str, Sequence[Peer]], now: float) -> None:
        """Ask for wanted names, if the operator has asked."""
        if poll := self._wishes.next_sum(online):
            self.round = self._new_round(plan := Plan([poll]))
            self.round.start(plan.sums, self._calls(plan, self.round.key), now)

    def finish(self, now: float) -> None:
        """Turn the round that is over into the next state, and publish what has changed."""
        ended, self.round = self.round, None
        assert ended is not None
        if ended.kind == NAMES:
            self._wishes.finish(ended)
        else:
            self._outcomes.finish(ended, now)
        ended.announce_outcomes()
        self._store.called_models.pop((self.programme.method, self.number), None)
        self._store.tidy()

    def _campaign(self, ready: Ready, admitted: Ready, now: float) -> Plan:
        """Return the round that a campaign begins or goes on with; one with no sums if it must wait, or is over."""
        programme, outcomes = self.programme, self._outcomes
        track, aggregator = programme.track, programme.aggregator
        if track.step is not None and aggregator.private != bool(track.cost):  # The operator has changed over.
            outcomes.rest(now)
            return Plan()
        step = track.step
        if step is None or step == CENSUS:
            step = CENSUS if aggregator.census(programme.fleet) else 0
        plan = self._planner.training(admitted, step, outcomes.tallies, outcomes.missed)
        self.needed = plan.needed
        if self.number and track.step is None and not any(batch.tally == NEW for batch in plan.batches):
            self.stand_by()  # Examples that have been counted before can wait for the first lane.
            return Plan()
        self.notes = {group: self._note(group, peers, plan) for group, peers in ready.items()}
        self.blocked = {group for group, why in plan.short.items() if why == PARTED}
        for group in plan.short.keys() & ready.keys():
            if benched := len(ready[group]) - len(admitted[group]):
                self.notes[group] = f"{benched} meters sit out for a while, as one of them has spoilt sums"
                self.blocked.add(group)
        if track.step is None:
            if not plan.sums:
                outcomes.suspects.next_turn()
                outcomes.missed = set()
            elif plan.cost and (wait_s := track.pause_until_s - time.time()) > 0 and plan.homes < 2 * track.homes:
                self._gathering, self.notes = None, dict.fromkeys(ready, _PAUSED.format(math.ceil(wait_s / 86_400)))
                return Plan()
            return plan if self._gathered(admitted, plan, now) else Plan()
        if not plan.sums and (aggregator.deterministic or not plan.wanted):
            outcomes.rest(now)
        return plan

    def _note(self, group: str, peers: Sequence[Peer], plan: Plan) -> str:
        programme, short, floor = self.programme, plan.short.get(group, ""), self._rules.min_meters
        waiting = programme.aggregator.waiting(programme.state, programme.fleet, group)
        if not waiting or short == PARTED:
            return short
        if 0 < (news := sum(map(has_news, peers))) < floor:
            return (
                f"at the last count, {waiting}; {news} more meter{' has' if news == 1 else 's have'} new examples, "
                f"which are counted only once {floor} have, so that no count gives a home away"
            )
        return waiting

    def _gathered(self, ready: Ready, plan: Plan, now: float) -> bool:
        """Whether to begin a campaign. Meters that start together should be in one sum, so wait for a lull."""
        rules, count = self._rules, sum(map(len, ready.values()))
        if not plan.news:
            self._gathering = None
            return False
        if rules.start_meters and not (self.programme.track.rounds or self.number):
            if count < rules.start_meters:
                # With no running count: each change of a note is sent to every meter of the group.
                note = f"the first round starts when {rules.start_meters} meters are ready"
                self.notes |= {group: note for each, _ in plan.sums for group in each.groups}
            return count >= rules.start_meters
        first_s, last_s, before = self._gathering or (now, now, count)
        self._gathering = (first_s, last_s := now if count > before else last_s, count)
        lull_s = rules.gather_s / (10 if count >= self._store.roster.expected() else 1)
        return now - last_s >= lull_s or now - first_s >= 3 * rules.gather_s

    def _start(self, plan: Plan, ready: Ready, now: float) -> None:
        programme, self._gathering = self.programme, None
        training = plan.sums[0][0].request.kind != SCORES
        with self._store.db.transaction():
            self.round = self._new_round(plan)
            if self.number:
                rounds = programme.track.lane_rounds | {str(self.number): self.round.key.number}
                programme.keep(replace(programme.track, lane_rounds=rounds))
            if training and programme.track.step is None:
                self.begun_s = now
                peers = [peer for each, _ in plan.sums for group in each.groups for peer in ready.get(group, ())]
                statuses = {peer.member.id: peer.status for peer in peers if peer.status}
                self._outcomes.offered = {meter: status.revision for meter, status in statuses.items()}
                self._outcomes.tallies.begin(plan.batches, self.round.key.number)
                for supply, _ in Counter(status.supply for status in statuses.values() if status.supply).most_common(1):
                    programme.settle_supply(supply)
                self._note_cost(plan, plan.homes / max(sum(map(len, ready.values())), plan.homes))
        self.round.start(plan.sums, self._calls(plan, self.round.key), now)

    def _note_cost(self, plan: Plan, called_share: float) -> None:
        """A noisy campaign has begun once its first round is called, whatever comes of that."""
        programme = self.programme
        if plan.cost:
            until_s = time.time() + pause_s(programme.aggregator, plan.cost, called_share)
            programme.keep(replace(programme.track, step=0, cost=plan.cost, homes=plan.homes, pause_until_s=until_s))
        elif programme.track.cost:
            programme.keep(replace(programme.track, cost=0.0))

    def _new_round(self, plan: Plan) -> Round:
        programme, called = self.programme, {meter for _, cohort in plan.sums for meter in cohort.meters}
        self._store.called_models[programme.method, self.number] = list(programme.working.values())
        number = self._store.rounds.begin(programme.method, len(called))
        key = RoundKey(os.urandom(16), number, programme.method, programme.track.epoch)
        return Round(key, self._store, self._hub, self._rules)

    def _calls(self, plan: Plan, key: RoundKey) -> dict[bytes, Call]:
        programme, peers, track = self.programme, self._hub.peers, self.programme.track
        requests: dict[bytes, list[Sum]] = {}
        tallies: dict[bytes, list[int]] = {}
        for each, cohort in plan.sums:
            for meter in cohort.meters:
                requests.setdefault(meter, []).append(each)
            for batch in self._outcomes.tallies.listed(each.groups[0]):
                for meter in batch.meters:
                    tallies.setdefault(meter, []).append(batch.tally)
        calls = {}
        for meter, own in requests.items():
            if member := peers[meter].member if meter in peers else self._store.roster.get(meter):
                group = own[0].groups[0] if own[0].follows else peers[meter].group
                calls[meter] = Call(
                    key.id,
                    programme.working[group],
                    tuple(each.request for each in own),
                    programme.training_seed(member.number),
                    self.scoring,
                    key.number,
                    tuple(tallies.get(meter, ())),
                    track.void.get(group, ()),
                    track.trial.baselines.get(group) if track.trial and own[0].request.kind == SCORES else None,
                )
        return calls


def _without(ready: Ready, suspects: Suspects, now: float) -> Ready:
    return besides(ready, suspects.benched({peer.member.id for peers in ready.values() for peer in peers}, now))
