"""The size of `fleet.db` as rounds go by, in the fleet that keeps the most of each round: `ridge` with exact sums.

Four simulated meters get new examples again and again. Their models are tiny, so this shows that the size levels off.
Where it does so in a real fleet depends on its models, and on the `KEPT_` constants of `coordinator.store`.
"""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.faults import PROFILE
from coordinator.config.settings import Rules
from coordinator.research.simulation.embedded import EmbeddedFleet, GivenExamples, Holder
from coordinator.store import FleetStore
from coordinator.store.rounds import KEPT_ROUNDS
from edge_sdk.core.profile import FeatureSpec
from edge_sdk.methods.base import Examples, Fleet, Group

_METERS, _EACH, _FEATURES, _CLASSES = 4, 12, 4, 3


def run() -> dict[str, Any]:
    """Return the file's kB by the number of rounds. `ratio` is its size once the log is full, over that at the end."""
    logging.getLogger("coordinator").setLevel(logging.ERROR)
    marks = [KEPT_ROUNDS * quarters // 4 for quarters in (1, 2, 4, 5, 6)]
    sizes: dict[int, float] = {}
    for store in jobs():
        if store.rounds.recent(1)[0].number >= marks[len(sizes)]:
            sizes[marks[len(sizes)]] = store.replication.size_bytes / 1e3
        if len(sizes) == len(marks):
            break
    return {"ratio": sizes[KEPT_ROUNDS] / sizes[marks[-1]], **{f"kb_{mark}": size for mark, size in sizes.items()}}


def jobs() -> Iterator[FleetStore]:
    """Yield the coordinator's store after each training job, for ever."""
    rng = np.random.default_rng(0)

    def examples(job: int) -> Examples:
        """Their number alternates, which is how `GivenExamples` tells that they have changed."""
        y = np.arange(_EACH + job % 2) % _CLASSES
        x = 0.7 * np.eye(_CLASSES, _FEATURES)[y] + rng.normal(0, 0.08, (len(y), _FEATURES))
        return Examples(x.astype("f4"), y, np.arange(len(y)) + 2 * _EACH * job)

    group = Group(PROFILE, FeatureSpec("harmonics", "raw"), (_FEATURES,), lambda: examples(0).x)
    holders = [Holder(PROFILE.group, examples(0)) for _ in range(_METERS)]
    rules = Rules(gather_s=0, rest_s=0, scoring=False)
    fleet = EmbeddedFleet.of("ridge", {}, Fleet(("a", "b", "c"), {PROFILE.group: group}), holders, rules).simulated
    job = 0
    while True:
        assert list(fleet.rounds()), "the meters' new examples started no round"
        yield fleet.store
        job += 1
        for meter in fleet.meters.values():
            assert isinstance(meter.source, GivenExamples)
            meter.source.given = examples(job)
            meter.store.db.execute("DELETE FROM sent")  # No real meter sends so many, and the record would slow it.
