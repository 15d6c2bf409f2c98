"""What follows from a round: the next state, the meters' verdict on it, and who is suspected of spoiling it."""

import logging
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from coordinator.config.settings import Rules
from coordinator.methods.base import CLEAR, Total
from coordinator.rounds.hub import Hub
from coordinator.rounds.programme import Programme
from coordinator.rounds.round import Round
from coordinator.rounds.suspects import Suspects
from coordinator.rounds.tallies import Tallies
from coordinator.store import FleetStore
from coordinator.store.registry import Version
from coordinator.store.tracks import CENSUS, Track, Trial
from coordinator.summing.noise import signal_share
from coordinator.training.publishing import Verdict
from edge_sdk.core.arrays import Arrays, pack_arrays, unpack_arrays
from edge_sdk.core.sums import HOLDERS, SCORE, SCORE_NOISE, SCORED, SCORES, TALLY, WORSE
from firmware_bridge.core.plugins import PluginError

_LONGEST_BACKOFF_S = 60.0
_TRIES = 3  # Of a step that calls the same meters again, or that a campaign can do without.
_KEPT_VOID = 256
_HARM = 0.15  # A smaller fall in the homes' score is within the blur that three meters add to it.
_NOBODYS_FAULT = (
    "whichever meters take part, its rounds make the model worse; look at the method and its settings, and only then "
    "for several bad meters"
)

_log = logging.getLogger(__name__)


class Shared:
    """What all the lanes of a method remember together."""

    def __init__(self, programme: Programme, store: FleetStore, rules: Rules) -> None:
        self._programme, self._store, self._floor = programme, store, rules.min_meters
        self.suspects = Suspects(rules.min_meters, rules.bench_s)
        self.doubted = Suspects(rules.min_meters, rules.bench_s)
        """Those among whom one has spoilt a sum of scores. They still train."""
        self.fault = ""
        """What is wrong on the coordinator's own side, until a round does good again."""
        self.active: Collection[int] = ()
        """The lanes that are in a campaign."""
        self._tallies: Tallies | None = None

    @property
    def tallies(self) -> Tallies:
        """The batches of the present epoch, as the programme's present lane sees them."""
        track, lane = self._programme.track, self._programme.lane
        if self._tallies is None or self._tallies.epoch != track.epoch:
            self._tallies = Tallies(self._store.db, track.method, track.epoch, self._floor)
        self._tallies.lane, self._tallies.others = lane, {*self.active} - {lane}
        return self._tallies


class Outcomes:
    """Keeps one lane's progress as its rounds end."""

    def __init__(self, programme: Programme, shared: Shared, store: FleetStore, hub: Hub, rules: Rules) -> None:
        self._programme, self._shared, self._store, self._hub, self._rules = programme, shared, store, hub, rules
        self.suspects, self.doubted = shared.suspects, shared.doubted
        self.not_before_s = -math.inf
        self.missed: set[bytes] = set()
        """The meters for whose silence the campaign's last rounds have failed."""
        self.offered: dict[bytes, bytes] = {}
        """Each meter's revision when the campaign began."""
        self._failures = 0

    @property
    def tallies(self) -> Tallies:
        """The batches of the present epoch."""
        return self._shared.tallies

    @property
    def failing(self) -> bool:
        """Whether the last few rounds have all failed."""
        return self._failures >= _TRIES

    @property
    def scoring(self) -> bool:
        """Whether meters score each new model. With noise they do not: the budget is better spent on training."""
        return self._rules.scoring and not self._programme.aggregator.private

    def rest(self, now: float) -> None:
        """End the campaign."""
        self._programme.keep(replace(self._programme.track, step=None, counted={}))
        self.not_before_s, self._failures, self.missed = now + self._rules.rest_s, 0, set()

    def _own_fault(self, why: str, now: float) -> None:
        """End the campaign, and wait: another try would fail alike, and cost the homes' budgets again."""
        _log.warning("%s has stopped training: %s", self._programme.method, why)
        self.rest(now)
        self._shared.fault, self.not_before_s = why, now + self._rules.bench_s

    def finish(self, ended: Round, now: float) -> None:
        """Take in a round that is over."""
        programme = self._programme
        totals = {name: each.total for name, each in ended.sums.items() if each.total}
        if ended.kind == SCORES:
            with self._store.db.transaction():  # The round ends together with the verdict that it brings.
                self._finish_scores(ended, totals, now)
            return
        try:
            self._finish_training(ended, totals, now)
        except PluginError as error:
            why = f"a fault on the coordinator, not in any meter: {error}"
            with self._store.db.transaction():
                if programme.outdated:
                    programme.load()
                self._record(ended, programme.state, dict.fromkeys(totals, why), now)
                self._own_fault(why, now)

    def _finish_training(self, ended: Round, totals: Mapping[str, Total], now: float) -> None:
        programme, edition = self._programme, self._programme.track.edition
        state, refused = programme.updated(totals if programme.track.epoch == ended.key.epoch else {})
        with self._store.db.transaction():
            if programme.outdated:
                programme.load()
            if programme.track.edition == edition and programme.track.epoch == ended.key.epoch:
                self._blame(self.suspects, ended, refused, now)
                state = programme.aggregator.prepare(state, programme.fleet)
            else:
                still = ended.spending if programme.track.epoch == ended.key.epoch else ()
                stale = dict.fromkeys(totals.keys() - still, "the operator changed the model meanwhile")
                state, refused = programme.updated({n: total for n, total in totals.items() if n not in stale})
                refused |= stale
            self._record(ended, state, refused, now)

    def conclude(self, verdicts: Mapping[str, Verdict], now: float) -> None:
        """Publish the models on trial or, if most homes of a group find theirs worse, undo their round."""
        programme, store, self._failures = self._programme, self._store, 0
        with store.db.transaction():
            if programme.outdated:
                programme.load()
            if (trial := programme.track.trial) is None:
                return
            programme.keep(replace(programme.track, trial=None))
            last = store.registry.current(programme.method)
            judged = programme.publish(trial.baselines, f"round {trial.number}", verdicts=verdicts)
            if not (worse := [group for group, verdict in verdicts.items() if verdict.worse]):
                self._accept(trial.meters)
                return
            before = programme.aggregator.prepare(unpack_arrays(store.blobs.get(trial.state)), programme.fleet)
            spenders = trial.meters if programme.aggregator.deterministic else ()
            programme.keep(_voided(programme.track, spenders, trial.number), before)
            converged = not programme.aggregator.deterministic and _about_as_good(judged, last)
            why = "training has stopped gaining, so it ends" if converged else "the meters found its model worse"
            if not store.rounds.take_totals(trial.number, f"undone: {why}"):
                store.rounds.explain(trial.number, f"undone: {why}")
            if converged:
                self.rest(now)
            elif not self.suspects.harmed({meter for group in worse for meter in trial.meters[group]}, now):
                self._own_fault(_NOBODYS_FAULT, now)

    def _finish_scores(self, ended: Round, totals: Mapping[str, Total], now: float) -> None:
        verdicts = {name.partition("/")[2]: _verdict(total) for name, total in totals.items()}
        refused = {f"{SCORES}/{group}": "no homes can have these scores" for group, v in verdicts.items() if not v}
        doubted = self._blame(self.doubted, ended, refused, now)
        self.doubted.cleared([meter for name in totals.keys() - refused for meter in ended.sums[name].survivors])
        self._store.rounds.close(ended.key, *ended.summary(refused), {})
        if not (doubted or totals or ended.unwanted):
            self._fail(now)
        if not doubted and (totals or ended.unwanted or self._failures >= _TRIES):
            self.conclude({group: verdict for group, verdict in verdicts.items() if verdict}, now)

    def _blame(self, suspects: Suspects, ended: Round, refused: Collection[str], now: float) -> bool:
        spoilt = [each for name, each in ended.sums.items() if each.corrupt or each.culprits or name in refused]
        blamed = set[bytes]()
        for each in sorted(spoilt, key=lambda each: len(each.survivors)):  # The smallest sum says most.
            if each.culprits:
                suspects.caught(each.culprits, now)
            elif blamed.isdisjoint(each.survivors):
                suspects.spoilt(each.survivors, now)
                blamed.update(each.survivors)
        return bool(spoilt)

    def _record(self, ended: Round, state: Arrays, refused: Mapping[str, str], now: float) -> None:
        programme, track = self._programme, self._programme.track
        good = {name: tuple(each.survivors) for name, each in ended.sums.items() if each.total and name not in refused}
        opened = [name for name in ended.spending if ended.sums[name].survivors]
        for name in opened if track.epoch == ended.key.epoch else ():
            self.tallies.opening(name.partition("/")[2], ended.sums[name].survivors)
        self._mark_served(ended, {meter for meters in good.values() for meter in meters})
        if good or (ended.kind == HOLDERS and ended.unwanted):
            self._failures, self.missed = 0, set()
            self._advance(ended, state, good)
        else:
            self._fail(now)
            self.missed |= ended.silent
            if ended.kind == HOLDERS:
                programme.keep(replace(track, step=0 if track.rounds and self._failures >= _TRIES else CENSUS))
            elif ended.spending and (opened or self._failures >= _TRIES):
                programme.keep(replace(track, step=None, counted={}))
        if ended.kind != TALLY and (lost := [g for name in opened if name not in good for g in ended.groups[name]]):
            programme.keep(_voided(programme.track, lost, ended.key.number))
        kept = {name: total for name in good if not ended.kind and name in opened and (total := ended.sums[name].total)}
        self._store.rounds.close(ended.key, *ended.summary(refused), kept)

    def _advance(self, ended: Round, state: Arrays, good: dict[str, tuple[bytes, ...]]) -> None:
        programme, track, store = self._programme, self._programme.track, self._store
        if ended.kind == HOLDERS:
            self.suspects.cleared([meter for meters in good.values() for meter in meters])
            programme.keep(replace(track, step=CENSUS if good and self.suspects.untried else 0), state)
            return
        baselines, before = programme.working, programme.state
        track = replace(track, rounds=track.rounds + 1, step=max(track.step or 0, 0) + 1, counted=good)
        changed = programme.keep(replace(track, clear=self._clear(ended, good)), state)
        meters = {group: ended.survivors_of(group, good) for group in programme.track.groups}
        if ended.kind == TALLY:
            sending = {each.groups[0] for each in programme.wanted(programme.fleet, 1)}
            self._accept({group: own for group, own in meters.items() if group not in sending})
        elif self.scoring and (tried := {g: baselines[g] for g in changed if g in baselines}):
            trial = Trial(ended.key.number, tried, store.blobs.put(pack_arrays(before)), meters, programme.lane)
            programme.keep(replace(programme.track, trial=trial))
        else:
            programme.publish(self._ripe(changed), f"round {ended.key.number}")
            if ended.spending or not programme.aggregator.deterministic:
                self._accept(meters)

    def _ripe(self, changed: list[str]) -> list[str]:
        """Return the groups whose models may be published now.

        Noisy steps from the shipped head wait for their campaign's last round. Poison grows with each round, so it is
        plainest then, while the gate would pass earlier rounds that had already done some harm.
        """
        programme, aggregator = self._programme, self._programme.aggregator
        if not (aggregator.private and programme.wanted(programme.fleet, programme.track.step or 0)):
            return changed
        return [group for group in changed if not programme.replaces_shipped(group)]

    def _clear(self, ended: Round, good: Mapping[str, Collection[bytes]]) -> tuple[str, ...]:
        """Return the groups that have had a round, this one included, in which every sum was more signal than noise."""
        programme, track = self._programme, self._programme.track
        homes = {group: len(ended.survivors_of(group, good)) for group in track.groups if track.cost}
        clear = (group for group, n in homes.items() if signal_share(programme.aggregator, track.cost, n) >= CLEAR)
        return tuple(dict.fromkeys([*track.clear, *clear]))

    def _accept(self, meters: Mapping[str, Collection[bytes]]) -> None:
        """These groups' meters have given what they had, and it did no harm."""
        programme, self._shared.fault = self._programme, ""
        for group, own in meters.items():
            self.suspects.cleared(own)
            if own and self.tallies.listed(group):
                emptied = not programme.aggregator.waiting(programme.state, programme.fleet, group)
                overtook = bool(programme.lane) and len(own) < self._rules.max_cohort / 2
                self.tallies.done(group, emptied=emptied, again=overtook)

    def _fail(self, now: float) -> None:
        self._failures = min(self._failures + 1, 3 * _TRIES)
        self.not_before_s = now + min(2.0**self._failures, _LONGEST_BACKOFF_S)

    def _mark_served(self, ended: Round, counted: set[bytes]) -> None:
        """Note whose news has been used, so that only more of it starts another campaign."""
        if not self._programme.aggregator.deterministic:
            used = set(self.offered if counted or ended.unwanted else ())
        else:
            used = counted | {meter for each in ended.sums.values() for meter in each.unwilling}
        served = {meter: self.offered.pop(meter) for meter in used & self.offered.keys()}
        if ended.spending and not ended.kind:  # Whoever was left out still has its examples, which are news again.
            called = {meter for name in ended.spending for meter in ended.sums[name].cohort.meters}
            served |= dict.fromkeys(called - used, b"")
        self._store.roster.mark_served(served)
        for meter in served.keys() & self._hub.peers.keys():
            self._hub.peers[meter].served = served[meter]


def _about_as_good(new: Version | None, old: Version | None) -> bool:
    """A converged model's loss wanders while its score stays. Poison brings both down."""
    if new is None or old is None or new.home_score is None or old.home_score is None:
        return False
    return new.home_score > old.home_score - _HARM


def _voided(track: Track, groups: Iterable[str], number: int) -> Track:
    return replace(track, void=track.void | {g: (*track.void.get(g, ()), number)[-_KEPT_VOID:] for g in groups})


def _verdict(total: Total) -> Verdict | None:
    score, scored, worse = (float(total.arrays[name][0]) for name in (SCORE, SCORED, WORSE))
    homes = range(total.meters + 1)
    if scored not in homes or worse not in homes or not -SCORE_NOISE * scored <= score <= (1 + SCORE_NOISE) * scored:
        return None
    return Verdict(min(max(score / max(scored, 1), 0.0), 1.0), int(scored), int(worse), total.meters)
