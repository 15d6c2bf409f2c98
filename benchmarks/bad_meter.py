"""What one bad meter in eight costs the seven others, on PLAID's houses."""

import itertools
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.data import real
from benchmarks.homes import Homes, WatchedLink
from coordinator.research.simulation.embedded import EmbeddedFleet, GivenExamples
from coordinator.research.simulation.fleet import SimulatedMeter
from coordinator.training.shipped.fitting import fit_priors
from coordinator.training.shipped.material import Material
from edge_sdk.core.arrays import Arrays
from edge_sdk.core.scores import predictions
from edge_sdk.core.sums import SCORE, SCORES, WORSE, Request
from edge_sdk.methods.averaging import TOTAL_WEIGHT
from edge_sdk.methods.base import Examples
from edge_sdk.methods.classifier import Classifier

METERS, SEEDS, TESTED = 8, 3, 20
ROWS = ("ridge", "fedavg", "fedavg-mixed")


def _oversized(request: Request, arrays: Arrays) -> Arrays:
    return arrays if request.kind else {name: 20.0 * request.layout[name].bound + a for name, a in arrays.items()}


def _scaled(request: Request, arrays: Arrays) -> Arrays:
    """Send the opposite of the honest update, as large as the bounds allow."""
    scaled = {n: -a * request.layout[n].bound / max(np.abs(a).max(), 1e-12) for n, a in arrays.items()}
    return arrays if request.kind else scaled | {n: arrays[n] for n in arrays.keys() & {TOTAL_WEIGHT, "mass"}}


def _lying(request: Request, arrays: Arrays) -> Arrays:
    return arrays | {SCORE: np.zeros(1), WORSE: np.ones(1)} if request.kind == SCORES else arrays


def _lying_wildly(request: Request, arrays: Arrays) -> Arrays:
    return arrays | {SCORE: np.full(1, -9.0), WORSE: np.full(1, 9.0)} if request.kind == SCORES else arrays


def _tampering(change: Callable[[Request, Arrays], Arrays]) -> Callable[[SimulatedMeter], None]:
    """Return what makes a meter change its vectors after its own checks, as altered firmware would."""

    def corrupt(meter: SimulatedMeter) -> None:
        rounds, train = meter.node._rounds, meter.node._rounds.train

        def tampered(call: Any, open_model: Any) -> None:
            train(call, open_model)
            for request in call.requests:
                if (part := rounds._parts.get(request.name)) and part.masker:
                    part.masker._arrays = change(request, part.masker._arrays)

        rounds.train = tampered  # type: ignore[method-assign]

    return corrupt


def _mislabel(meter: SimulatedMeter) -> None:
    assert isinstance(meter.source, GivenExamples)
    given = meter.source.given
    meter.source.given = replace(given, y=(given.y + 1) % (given.y.max() + 1))


FAULTS: dict[str, Callable[[SimulatedMeter], None]] = {
    "none": lambda meter: None,
    "absent": lambda meter: None,
    "oversized": _tampering(_oversized),
    "scaled": _tampering(_scaled),
    "mislabelled": _mislabel,
    "lying": _tampering(_lying),
    "lying_wildly": _tampering(_lying_wildly),
}
"""Each turns a meter bad."""


def accuracy(fleet: EmbeddedFleet, test: Examples) -> float:
    """Return the mean accuracy of the models that all meters but the first have in use."""
    models = [Classifier.installed(meter.store) for meter in fleet.meters[1:]]
    return float(np.mean([np.mean(predictions(m.learner.predict(test.x, {})) == test.y) if m else 0 for m in models]))


def run() -> dict[str, Any]:
    """The ratio is the least accuracy with a bad meter over that with none, in houses that took no part.

    In `absent` the eighth home takes no part. In `fedavg-mixed` the eight houses' rows are dealt out evenly, so that
    a batch which sits out takes no appliance with it.
    """
    logging.disable()
    np.seterr(invalid="ignore")  # An oversized value overflows the ring.
    material, found = Material.gather(real("plaid-features.csv"), "harmonics"), dict[str, list[float]]()
    for seed in range(SEEDS):
        drawn = Homes.for_method("ridge").draw(METERS + TESTED, seed)
        prior = fit_priors(material.without(houses=drawn))
        for row, (fault, corrupt) in itertools.product(ROWS, FAULTS.items()):
            method, _, mixed = row.partition("-")
            homes = Homes.for_method(method)
            own, pooled = [homes.of([house]) for house in drawn[:METERS]], homes.of(drawn[:METERS])
            if mixed:
                own = [pooled.take(np.arange(meter, len(pooled), METERS)) for meter in range(METERS)]
            if fault == "absent":
                own[0] = own[0].take(np.arange(0))
            fleet = homes.fleet(method, {}, own, WatchedLink(), prior=prior)
            corrupt(fleet.meters[0])
            settle(fleet)
            found.setdefault(f"{row}_{fault}", []).append(accuracy(fleet, homes.of(drawn[METERS:])))
    means = {name: round(float(np.mean(scores)), 3) for name, scores in found.items()}
    return {"ratio": min(mean / means[f"{name.partition('_')[0]}_none"] for name, mean in means.items()), **means}


def settle(fleet: EmbeddedFleet, quiet_s: float = 20.0) -> None:
    """Run until no round has begun for a while."""
    simulated, link, begun = fleet.simulated, fleet.simulated.link, -1
    assert isinstance(link, WatchedLink)
    while begun < len(link.rounds):
        begun = len(link.rounds)
        link.run(simulated, quiet_s)
