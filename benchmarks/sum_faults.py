"""One secure sum for each seeded schedule of faults, checked against the plain sum of its survivors.

The coordinator's `SecureSum` and each meter's `Participation` and `SentRecord` are the real ones, and half of
the fleets have a separate enrolment key. Frames and training are left out, which makes a schedule some fifty times
cheaper than one of `faults`.
"""

import random
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from nacl.signing import SigningKey

from benchmarks.sum_rig import FLEET, NAME, BareMeter
from coordinator.config.settings import Rules
from coordinator.summing.secure_sum import DONE, Cohort, SecureSum, Setting
from coordinator.summing.unmasking import MaskedSum
from edge_sdk.core.model import BlobRef
from edge_sdk.core.sums import Field, Request
from edge_sdk.fleet.sent import Spending
from edge_sdk.protocol import messages as m
from edge_sdk.protocol.errors import Rejected

SCHEDULES = 100_000

_ROUND, _BOUND = bytes(16), 1000
_INSTALLER = SigningKey(bytes(32))
_WAITS_S: dict[str, Any] = {"grace_s": 3, "train_s": 10, "stage_s": 10, "upload_s": 15, "unmask_s": 15}
_DENSE, _SPARSE = Rules(**_WAITS_S), Rules(holders=3, threshold=2, **_WAITS_S)
_MOST_RESTARTS = 3  # Of the coordinator. Each gives the unmasking its whole time again.
_LONGEST_S = 100  # All the stages' deadlines, with those.


def run() -> dict[str, Any]:
    """Return how the schedules ended, and how many faults of each kind they held. A wrong sum raises."""
    counts = Counter[str]()
    for seed in range(SCHEDULES):
        counts += run_schedule(seed)
    return {"schedules": SCHEDULES, **counts}


def run_schedule(seed: int) -> Counter[str]:
    """Return a schedule's faults by kind, and 1 for `summed` or `aborted`.

    Raises:
        AssertionError: The sum was wrong, too small or called corrupt, or it never ended.
    """
    return _Schedule(seed).play()


class _Schedule:
    def __init__(self, seed: int) -> None:
        self._seed, self._rng = seed, random.Random(seed)
        rng, self._counts, self._now = self._rng, Counter[str](), 0.0
        meters, values = rng.choice((3, 4, 4, 4, 5, 5, 6, 8)), 1100 if rng.random() < 0.1 else 3
        kinds = {"lost": 0.2, "repeated": 0.2, "delayed": 0.15, "reordered": 0.5, "silenced": 0.03}
        kinds |= {"meter_restarts": 0.03, "coordinator_restarts": 0.1}
        self._rates = {kind: most * rng.random() * (rng.random() < 0.7) for kind, most in kinds.items()}
        self._flying: list[tuple[bytes, bool, m.Message]] = []
        self._late: list[tuple[bytes, bool, m.Message]] = []
        self._silent: set[bytes] = set()
        self._journal: list[MaskedSum] = []
        # Whole numbers add up exactly, so no tolerance can hide an error.
        drawn = np.random.default_rng(seed).integers(-_BOUND, _BOUND + 1, (meters, values))
        enrolment_key = _INSTALLER if rng.random() < 0.5 else None
        self._meters: dict[bytes, BareMeter] = {}
        for number, row in enumerate(drawn):
            meter = BareMeter(number, enrolment_key=enrolment_key)
            meter.values, meter.spending = row, Spending("epoch", (1,))
            self._meters[meter.id] = meter
        request = Request(NAME, {NAME: Field((values,), _BOUND, rng.choice((20, 36)))})
        send, call = partial(self._send, False), m.Call(_ROUND, BlobRef(b"", 0), (request,))
        rules = _SPARSE if rng.random() < 0.4 else _DENSE
        self._setting = Setting(
            FLEET,
            _ROUND,
            rules,
            send,
            call=lambda to: send(to, call),
            commit=self._journal.append,
            certify=lambda meter: self._meters[meter].certificate(),
        )
        self._sum = SecureSum(self._setting, request, Cohort(self._meters), self._now)

    def play(self) -> Counter[str]:
        for meter in self._meters:
            self._sum.instruct(meter)
        while self._sum.phase != DONE:
            if self._flying:
                self._deliver(*self._flying.pop(-1 if self._fault("reordered") else 0))
            else:
                self._now, self._flying, self._late = self._now + 1, self._late, []
                assert self._now < _LONGEST_S, f"schedule {self._seed} never ended"
            self._sum.tick(self._now)
            may_restart = self._journal and self._counts["coordinator_restarts"] < _MOST_RESTARTS
            if may_restart and self._sum.phase != DONE and self._fault("coordinator_restarts"):
                self._sum = SecureSum.resumed(self._setting, self._journal[0], self._now)
        self._check()
        return self._counts + Counter(["summed" if self._sum.total else "aborted"])

    def _check(self) -> None:
        ended, blame = self._sum, f"schedule {self._seed}: {self._sum.failure}"
        assert not ended.culprits and not ended.corrupt and len(self._journal) <= 1, blame
        if ended.total:
            survivors = [self._meters[meter] for meter in ended.survivors]
            assert ended.total.meters == len(survivors) >= self._setting.rules.min_meters, blame
            assert np.array_equal(ended.total.arrays[NAME], sum(meter.values for meter in survivors)), blame
            assert all(meter.record.sent("epoch") for meter in survivors), blame

    def _fault(self, kind: str) -> bool:
        if happens := self._rng.random() < self._rates[kind]:
            self._counts[kind] += 1
        return happens

    def _send(self, up: bool, meter: bytes, message: m.Message) -> None:
        if self._fault("repeated"):
            self._rng.choice((self._flying, self._late)).append((meter, up, message))
        if not self._fault("lost"):
            (self._late if self._fault("delayed") else self._flying).append((meter, up, message))

    def _deliver(self, meter: bytes, up: bool, message: m.Message) -> None:
        if meter in self._silent or self._fault("silenced"):
            self._silent.add(meter)
            return
        if self._fault("meter_restarts"):
            self._meters[meter].restart()
        if up:
            with suppress(Rejected):
                self._sum.receive(meter, message, self._now)
        else:
            for answer in self._meters[meter].replies(message):
                self._send(True, meter, answer)
