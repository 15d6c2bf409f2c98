"""Seeded schedules of loss, repeats, reordering, partitions, stragglers and restarts, on whole fleets in memory.

Each seed runs one of three fleets, and checks that nothing is lost or counted twice:

- `run_schedule`: `ridge` with exact sums. Each example has a feature of its own, so the sum shows its every count.
- `run_noisy_schedule`: `heads` with noise, the default. Every step is taken once, and paid for by each home in it.
- `run_scored_schedule`: `fedavg` with exact sums, a census and the homes' scores, which visits every state of a job.

A seed fixes the faults. Keys, noise and places in the cohort stay random, as they always are.
"""

import heapq
import logging
import multiprocessing
import random
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from coordinator.config.settings import Rules
from coordinator.research.simulation.embedded import EmbeddedFleet, GivenExamples, Holder
from coordinator.research.simulation.fleet import SimulatedFleet
from coordinator.rounds.round import Round
from coordinator.store.rounds import KEPT_ROUNDS
from edge_sdk.core.arrays import Array
from edge_sdk.core.privacy import YEARLY_EPSILON
from edge_sdk.core.profile import FeatureSpec, Profile
from edge_sdk.core.sums import HOLDERS
from edge_sdk.fleet.budget import Budget
from edge_sdk.methods.base import Examples, Fleet, Group
from edge_sdk.methods.census import Census
from edge_sdk.methods.exact_ridge import upper
from edge_sdk.methods.steps import HeadSteps

SCHEDULES = 10_000
RULES = Rules(
    gather_s=4, rest_s=0, grace_s=3, train_s=12, stage_s=10, upload_s=10, unmask_s=15, heartbeat_s=8, scoring=False
)
PROFILE = Profile("harmonics", "raw")
_STEP_S, _PATIENCE_S = 0.5, 400.0
_HEALING_S = 25.0  # The longest partition.
_ROUNDS = 3


@dataclass
class FaultyLink:
    """While `faulty` is set, anything may happen to a frame or to either end."""

    rng: random.Random
    now: float = 0.0
    faulty: bool = False

    def __post_init__(self) -> None:
        rng = self.rng
        self._loss, self._repeats, self._crashes = (rng.choice([0, 0.3, 1]) * most for most in (0.3, 0.3, 0.03))
        self._delay_s = rng.choice([0.1, 1.0, 3.0])
        self._cut_until_s: dict[bytes, float] = {}
        self._slow: set[bytes] = set()
        self._flight: list[tuple[float, float, bool, bytes, bytes]] = []

    def step(self, fleet: SimulatedFleet) -> None:
        """Deliver what is due, and tick both ends."""
        self.now += _STEP_S
        if self.faulty:
            self._disturb(fleet)
        while self._flight and self._flight[0][0] <= self.now:
            *_, up, meter, frame = heapq.heappop(self._flight)
            (fleet.node if up else fleet.meters[meter].node).receive(frame, self.now)
        for meter, simulated in fleet.meters.items():
            for frame in simulated.node.tick(self.now):
                self._send(True, meter, frame)
        for meter, frame in fleet.node.tick(self.now):
            self._send(False, meter, frame)

    def _disturb(self, fleet: SimulatedFleet) -> None:
        rng, meter = self.rng, self.rng.choice(list(fleet.meters))
        if rng.random() < self._crashes:
            fleet.restart()
            if rng.random() < 0.5:  # Otherwise its knocks are lost.
                fleet.node.connected()
        if rng.random() < 3 * self._crashes:
            fleet.meters[meter].restart()
        if rng.random() < 0.04:
            cut = rng.sample(list(fleet.meters), rng.choice([1, 1, 2, len(fleet.meters)]))
            self._cut_until_s |= dict.fromkeys(cut, self.now + rng.uniform(1, 25))
        if rng.random() < 0.02:
            self._slow.add(meter)

    def _send(self, up: bool, meter: bytes, frame: bytes) -> None:
        rng, delays_s = self.rng, [0.0]
        if self.faulty:
            copies = (rng.random() >= self._loss) + (rng.random() < self._repeats)
            copies *= self.now >= self._cut_until_s.get(meter, 0)
            delays_s = [rng.random() ** 2 * self._delay_s * (1 + 6 * (meter in self._slow)) for _ in range(copies)]
        for delay_s in delays_s:
            heapq.heappush(self._flight, (self.now + delay_s, rng.random(), up, meter, frame))


class FaultyFleet:
    """A fleet on a `FaultyLink`, which remembers every round that it has seen."""

    def __init__(self, seed: int, link: FaultyLink, embedded: EmbeddedFleet) -> None:
        self._seed, self.link, self.meters, self.simulated = seed, link, embedded.meters, embedded.simulated
        self.store = self.simulated.store
        self.rounds: dict[bytes, Round] = {}

    def require(self, kept: object, broken: str) -> None:
        """Raise an `AssertionError` that names the seed, unless a promise is kept."""
        if not kept:
            raise AssertionError(f"schedule {self._seed}: {broken}")

    def run_until(self, done: Callable[[], object]) -> None:
        """Step the link, and take a long wait for a stall."""
        deadline_s = self.link.now + _PATIENCE_S
        while not done():
            if self.link.now > deadline_s:
                self.require(False, f"the fleet has stalled: {self.store.rounds.recent(3)}")
            self.link.step(self.simulated)
            for scheduler in self.simulated.node.schedulers.values():
                self.rounds |= {each.key.id: each for each in scheduler.rounds}

    def run_for(self, seconds: float) -> None:
        """Step the link for this long on its clock."""
        until_s = self.link.now + seconds
        self.run_until(lambda: self.link.now >= until_s)

    def disturb(self) -> None:
        """Let the faults set in at any stage of the first rounds, and last a while."""
        self.run_until(lambda: self.store.rounds.recent(1))
        self.run_for(self.link.rng.uniform(0, 10))
        self.link.faulty = True
        self.run_for(self.link.rng.uniform(10, 50))
        self.link.faulty = False

    def outcome(self, summed: object) -> str:
        """Name how the faulty period ended."""
        if summed:
            return "summed"
        return "aborted" if self.store.rounds.counts().get("failed") else "delayed"

    def finish_job(self, method: str) -> str:
        """Disturb a method's first job, let it end, and return how the faulty period did."""
        self.disturb()
        outcome = self.outcome(self.steps_logged())
        self.run_for(_HEALING_S)
        scheduler = self.simulated.node.schedulers[method]
        self.run_until(lambda: scheduler.model.progress.rounds and not scheduler.busy)
        self.require(not (scheduler.suspects or scheduler.fault), "a total was spoilt, though every meter is honest")
        rounds = scheduler.model.progress.rounds
        self.require(rounds >= _ROUNDS, f"the job ended after {rounds} of its {_ROUNDS} rounds")
        self.require(rounds == len(self.steps_logged()), "the model has had other rounds than the log")
        return outcome

    def steps_logged(self) -> list[Round]:
        """Return the rounds of training that the log shows to have had a total."""
        done = {entry.number for entry in self.store.rounds.recent(KEPT_ROUNDS) if entry.counted}
        return [each for each in self.rounds.values() if each.key.number in done and not each.kind]


def _fleet(x: Array) -> Fleet:
    group = Group(PROFILE, FeatureSpec("harmonics", "raw"), (x.shape[1],), x.copy)
    return Fleet(("first", "second"), {PROFILE.group: group}, public_size=len(x))


def run_schedule(seed: int) -> str:
    """Return how the faulty period of exact `ridge` ended, or raise if any promise is broken."""
    rng = random.Random(seed)
    meters, link = rng.randint(4, 7), FaultyLink(rng)
    x = np.eye(2 * meters)
    examples = Examples(x, np.repeat([0, 1], meters), np.arange(2 * meters))
    holders = [Holder(PROFILE.group, examples.take(np.array([n]))) for n in range(meters)]
    fleet = FaultyFleet(seed, link, EmbeddedFleet.of("ridge", {"min_examples": 1}, _fleet(x), holders, RULES, link))
    store = fleet.store

    def counted() -> Array:
        gram = np.zeros_like(x)
        gram[upper(len(x))] = store.progress.state("ridge").get(f"{PROFILE.group}/gram", 0)
        once = np.asarray(gram.diagonal() == 1)
        if not np.array_equal(gram, np.diag(once)):
            fleet.require(False, f"the sum is not that of whole examples, each once: {gram.diagonal()}")
        return once

    fleet.disturb()
    outcome = fleet.outcome(counted().any())
    fleet.run_for(_HEALING_S)
    fleet.run_until(lambda: not any(each.rounds for each in fleet.simulated.node.schedulers.values()))
    for number, meter in enumerate(fleet.meters):
        assert isinstance(meter.source, GivenExamples)
        meter.source.given = examples.take(np.array([number, meters + number]))
    fleet.run_until(lambda: link.now % 4 == 0 and counted()[meters:].all())
    aborted = store.db.execute("SELECT round, name FROM spending WHERE total IS NULL")
    for meter, found in zip(fleet.meters, counted(), strict=False):
        spent = any(store.rounds.spent(round_id, name, meter.id) for round_id, name in aborted)
        fleet.require(found or spent, "an example was neither counted nor spent")
    return outcome


def _alike_homes(seed: int, method: str, settings: dict[str, Any], rules: Rules) -> FaultyFleet:
    """Return four to seven homes, each with ten examples of each of two appliances."""
    rng = random.Random(seed)
    meters, link = rng.randint(4, 7), FaultyLink(rng)
    x, y = np.eye(2, 3, dtype=np.float32), np.arange(20) % 2
    holders = [Holder(PROFILE.group, Examples(x[y], y, np.arange(len(y))))] * meters
    settings = settings | {"rounds": _ROUNDS}
    return FaultyFleet(seed, link, EmbeddedFleet.of(method, settings, _fleet(x), holders, rules, link))


def run_noisy_schedule(seed: int) -> str:
    """As `run_schedule`, for `heads` with the default noise."""
    fleet = _alike_homes(seed, "heads", {"exact_sums": False}, RULES)
    outcome = fleet.finish_job("heads")
    steps = HeadSteps.of(fleet.store.progress.state("heads"), PROFILE.group).count[0]
    opened = sum(f"heads/{PROFILE.group}" in each.totals for each in fleet.steps_logged())
    fleet.require(steps == opened, f"the head has taken {steps:.0f} steps of {opened}")
    sums = [each for ended in fleet.rounds.values() for each in ended.sums.values()]
    for meter in fleet.meters:
        paid = Budget(meter.store.db, YEARLY_EPSILON).total
        least = sum(each.request.cost for each in sums if meter.id in each.survivors)
        most = sum(each.request.cost for each in sums if meter.id in each.cohort.meters)
        fleet.require(least - 1e-9 <= paid <= most + 1e-9, f"a home paid {paid}, for sums of {least} to {most}")
        member = fleet.store.roster.get(meter.id)
        fleet.require(member and least - 1e-9 <= member.spent <= paid, "the coordinator lost what a home has paid")
    return outcome


def run_scored_schedule(seed: int) -> str:
    """As `run_schedule`, for exact `fedavg` whose homes score each model."""
    fleet = _alike_homes(seed, "fedavg", {"network": "linear", "epochs": 1}, replace(RULES, scoring=True))
    outcome = fleet.finish_job("fedavg")
    holders = Census.of(fleet.store.progress.state("fedavg"), PROFILE.group, 2).holders
    declared = [each.totals for each in fleet.rounds.values() if each.kind == HOLDERS]
    homes = sum(total.meters for totals in declared for total in totals.values())
    fleet.require((holders == homes).all() and homes <= len(fleet.meters), f"{homes} homes declared {holders}")
    versions = [version.note for version in fleet.store.registry.history()]
    expected = [f"round {each.key.number}" for each in fleet.steps_logged()]
    fleet.require(sorted(versions) == sorted(expected), f"the versions are {versions}, and the rounds {expected}")
    return outcome


_KINDS = (run_schedule, run_noisy_schedule, run_schedule, run_noisy_schedule, run_scored_schedule)


def _outcome(seed: int) -> str:
    logging.disable()
    try:
        return _KINDS[seed % len(_KINDS)](seed)
    except AssertionError as broken:
        return str(broken)


def run(schedules: int = SCHEDULES) -> dict[str, Any]:
    """The ratio is the share of schedules that kept every promise. Two in five are exact, two noisy, one scored."""
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        outcomes = Counter(pool.map(_outcome, range(schedules), chunksize=50))
    return {"ratio": sum(outcomes[kept] for kept in ("summed", "aborted", "delayed")) / schedules, **outcomes}
