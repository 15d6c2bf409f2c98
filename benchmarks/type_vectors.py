"""What a fleet's labels do for a house that has none, under the method `separator`.

Each real house in turn is the newcomer, and the other nine are the fleet. Their mean step gets the noise that
a fleet of so many homes would give it, in a first job. The score is its mean match with no label.
"""

from typing import Any

import numpy as np

from benchmarks.houses import TRAINED_ON, UNSEEN, booked, house, matches, stretches, taught_meter
from coordinator.research.simulation.embedded import Holder
from coordinator.research.simulation.plain import PlainFleet
from edge_sdk import MeterStore, Profile
from edge_sdk.core.model import Model
from edge_sdk.core.profile import FeatureSpec
from edge_sdk.methods.base import Fleet, Group
from edge_sdk.methods.fedtp.settings import FROZEN
from edge_sdk.methods.separator.method import METHOD

HOMES = (20, 200, 1000)
_PROFILE = Profile("power", FROZEN)
_DAY_S = 86_400
_TOO_SPARSE = ("homes-fast/redd-5", "homes/ukdale-3")  # Their first ten days have nothing to score, or to label.


def run() -> dict[str, Any]:
    """The ratio is the mean match in the unseen houses with a fleet of 1,000, over that with no fleet."""
    houses = {name: house(name, 10 * _DAY_S) for name in (*UNSEEN, *TRAINED_ON) if name not in _TOO_SPARSE}
    holders = {
        name: Holder(_PROFILE.group, taught_meter(series, stretches(series)).estimates.appliances().summaries())
        for name, series in houses.items()
    }
    group = Group(_PROFILE, FeatureSpec(_PROFILE.signature, _PROFILE.encoder), (), lambda: np.zeros(0))
    scores: dict[str, dict[str, float]] = {}
    for way, homes in {"no fleet": 0, **{f"{count} homes": count for count in HOMES}, "exact sums": 1}.items():
        for name, series in houses.items():
            store, others = MeterStore(), [holder for other, holder in holders.items() if other != name]
            if homes:
                fleet = PlainFleet(
                    METHOD, {"exact_sums": homes == 1}, Fleet((), {_PROFILE.group: group}), others, homes
                )
                list(fleet.rounds())
                learner = fleet.learner(_PROFILE.group)
                store.install("model", 1, store.blobs.put(Model(learner.header, learner.arrays).pack()))
            found = matches(series, booked(series, [], store))
            scores.setdefault(way, {})[name] = round(float(np.mean(list(found.values()))), 3)
    means = {
        f"{way}, {title}": round(float(np.mean([own[name] for name in names if name in own])), 3)
        for way, own in scores.items()
        for title, names in (("unseen", UNSEEN), ("trained on", TRAINED_ON))
    }
    return {"ratio": means["1000 homes, unseen"] / means["no fleet, unseen"], **means, **scores}
