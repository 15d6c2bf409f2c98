"""Seeded schedules of loss, repeats, reordering, partitions, stragglers and restarts, on the real state machines.

The method is `ridge`, and each example has a feature of its own, so the sum shows how often each was counted.
A seed fixes the faults; keys and places in the cohort stay random, as they always are.
"""

import heapq
import logging
import multiprocessing
import random
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from coordinator.config.settings import Rules
from coordinator.research.simulation.embedded import EmbeddedFleet, GivenExamples, Holder
from coordinator.research.simulation.fleet import SimulatedFleet
from edge_sdk.core.profile import FeatureSpec, Profile
from edge_sdk.methods.base import Examples, Fleet, Group
from edge_sdk.methods.exact_ridge import upper

SCHEDULES = 10_000
RULES = Rules(
    gather_s=4, rest_s=0, grace_s=3, train_s=12, stage_s=10, upload_s=10, unmask_s=15, heartbeat_s=8, scoring=False
)
PROFILE = Profile("harmonics", "raw")
_STEP_S, _PATIENCE_S = 0.5, 400.0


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


def run_schedule(seed: int) -> str:
    """Return how the faulty period ended, or raise if any promise is broken."""
    rng = random.Random(seed)
    meters, link = rng.randint(4, 7), FaultyLink(rng)
    x, y = np.eye(2 * meters), np.repeat([0, 1], meters)
    examples = Examples(x, y, np.arange(2 * meters))
    fleet = Fleet(
        ("first", "second"), {PROFILE.group: Group(PROFILE, FeatureSpec("harmonics", "raw"), (len(x),), x.copy)}
    )
    holders = [Holder(PROFILE.group, examples.take(np.array([n]))) for n in range(meters)]
    embedded = EmbeddedFleet.of("ridge", {"min_examples": 1}, fleet, holders, RULES, link)
    simulated = embedded.simulated

    def counted() -> Any:
        state = simulated.store.progress.state("ridge")
        gram = np.zeros_like(x)
        gram[upper(len(x))] = state.get(f"{PROFILE.group}/gram", 0)
        if not np.array_equal(gram, np.diag(gram.diagonal() == 1)):
            raise AssertionError(
                f"schedule {seed}: the sum is not that of whole examples, each once: {gram.diagonal()}"
            )
        return gram.diagonal() == 1

    def run_until(done: Any) -> None:
        deadline_s = link.now + _PATIENCE_S
        while not done():
            if link.now > deadline_s:
                raise AssertionError(f"schedule {seed}: the fleet has stalled: {simulated.store.rounds.recent(3)}")
            link.step(simulated)

    run_until(lambda: simulated.store.rounds.recent(1))
    calm_s = link.now + rng.uniform(0, 10)  # The faults set in at any stage of either round.
    run_until(lambda: link.now >= calm_s)
    link.faulty, until_s = True, link.now + rng.uniform(10, 50)
    run_until(lambda: link.now >= until_s)
    during = simulated.store.rounds.counts()
    outcome = "summed" if counted().any() else "aborted" if during.get("failed") else "delayed"
    link.faulty, healed_s = False, link.now + 25
    run_until(lambda: link.now >= healed_s and not any(each.rounds for each in simulated.node.schedulers.values()))
    for number, meter in enumerate(embedded.meters):
        assert isinstance(meter.source, GivenExamples)
        meter.source.given = examples.take(np.array([number, meters + number]))
    run_until(lambda: link.now % 4 == 0 and counted()[meters:].all())
    for meter, found in zip(embedded.meters, counted(), strict=False):
        aborted = simulated.store.db.execute("SELECT round, name FROM spending WHERE total IS NULL")
        if not found and not any(simulated.store.rounds.spent(round_id, name, meter.id) for round_id, name in aborted):
            raise AssertionError(f"schedule {seed}: an example was neither counted nor spent")
    return outcome


def _outcome(seed: int) -> str:
    logging.disable()
    try:
        return run_schedule(seed)
    except AssertionError as broken:
        return str(broken)


def run() -> dict[str, Any]:
    """The ratio is the share of schedules that kept every promise."""
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        outcomes = Counter(pool.map(_outcome, range(SCHEDULES), chunksize=50))
    return {"ratio": sum(outcomes[kept] for kept in ("summed", "aborted", "delayed")) / SCHEDULES, **outcomes}
