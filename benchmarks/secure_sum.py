"""A round of the secure sum against Flower's SecAgg+: the CPU of all meters and the coordinator together.

Every check against a cheating coordinator runs. The ratio is of a round among meters that have met before. Their first
round, in which each checks every other's certificate, is given beside it.
"""

import time
from statistics import median
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.peers import in_peer
from benchmarks.sum_rig import SumRig
from coordinator.config.settings import Rules
from coordinator.summing.secure_sum import VECTORS
from edge_sdk.protocol import enrolment

METERS, HOLDERS, THRESHOLD, DROPPING = 100, 21, 14, 10
REPEATS = 3
BOUND = 8.0
"""Flower's default range."""


def run(values: int = 5643, target: float = 50.0) -> dict[str, Any]:
    """Drop meters after they have dealt shares, which costs both sides most."""
    vectors = [np.random.default_rng(n).uniform(-1, 1, values).astype(np.float32) for n in range(METERS)]
    rules, errors = Rules(holders=HOLDERS, threshold=THRESHOLD), []
    expected = np.mean(vectors[DROPPING:], axis=0, dtype=np.float64)

    def cpu_of_a_round_s(rig: SumRig) -> float | None:
        """One round in some hundreds has too many dropouts side by side, here as in the peer."""
        start_s = time.process_time()
        if (total := rig.run(vectors, BOUND, dict.fromkeys(range(DROPPING), VECTORS)).total) is None:
            return None
        cpu_s = time.process_time() - start_s
        errors.append(float(np.abs(total.arrays["values"] / total.meters - expected).max()))
        return cpu_s

    first_s = None
    with patch.object(enrolment, "verify", enrolment.verify.__wrapped__):  # Real meters share no cache.
        while first_s is None:
            first_s = cpu_of_a_round_s(rig := SumRig(METERS, rules))
    shape = {"meters": METERS, "values": values, "holders": HOLDERS, "threshold": THRESHOLD, "dropping": DROPPING}
    ours_s, theirs = list[float](), []
    while len(ours_s) < REPEATS:
        if (round_s := cpu_of_a_round_s(rig)) is not None:
            ours_s.append(round_s)
            theirs.append(in_peer("secaggplus", **shape))
    cpu_s, peer = median(ours_s), {key: median(each[key] for each in theirs) for key in theirs[0]}
    return {
        "ratio": peer["cpu_s"] / cpu_s,
        "target": target,
        "cpu_s": cpu_s,
        "peer_cpu_s": peer["cpu_s"],
        "first_round_ratio": peer["cpu_s"] / first_s,
        "first_round_cpu_s": first_s,
        "error": median(errors),
        "peer_error": peer["error"],
        "bytes": rig.bytes,
        "peer_bytes": peer["bytes"],
        "bytes_ratio": peer["bytes"] / rig.bytes,
    }
