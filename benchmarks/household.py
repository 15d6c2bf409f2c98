"""What a household gets: names in an unseen house, with and without teaching and a fleet, and unknown appliances."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from benchmarks.data import default_public, real
from coordinator.research.simulation.embedded import Holder
from coordinator.research.simulation.plain import PlainFleet
from coordinator.training.shipped.fitting import fit_classifier, fit_priors
from coordinator.training.shipped.material import Material
from edge_sdk import MeterStore, Profile, open_dataset
from edge_sdk.core.model import Model
from edge_sdk.core.observation import Labelled
from edge_sdk.features.encoders import feature_map
from edge_sdk.features.encoders.blocks import blocks_spec
from edge_sdk.methods.base import Examples, Fleet, Group
from edge_sdk.methods.shipped import SUPPLIES, Priors
from edge_sdk.methods.shipped.classifier import supply_of
from edge_sdk.nilm.naming.recogniser import Naming, Recogniser
from edge_sdk.sensing.replay import observe

FOLDS = 10
KEPT = 0.9


@dataclass(frozen=True)
class Help:
    """What a meter has to go on."""

    fleet: bool = False
    taught: bool = False
    shipped: bool = False


LEARNT = {"untaught": Help(fleet=True), "taught": Help(fleet=True, taught=True), "taught_no_fleet": Help(taught=True)}
WITH_SHIPPED = {f"{name}_shipped": replace(each, shipped=True) for name, each in {"bare": Help(), **LEARNT}.items()}
"""The shipped model is built again for each fold, without the houses that are tested."""

_Named = list[tuple[str, Naming]]
"""Each event's true appliance, and what the meter made of it."""


def run() -> dict[str, Any]:
    """The ratio is the accuracy of a taught meter in a fleet over that of one with no fleet, on the same events."""
    path = real("plaid-features.csv")
    examples = observe(open_dataset(path))
    named = _namings(examples, LEARNT | WITH_SHIPPED, material=Material.gather(path))
    found: dict[str, Any] = {
        f"{name}_accuracy": float(np.mean([naming.guess == truth for truth, naming in named[name]])) for name in LEARNT
    }
    for name, events in named.items():
        found[f"{name}_shown_right"] = float(np.mean([naming.appliance == truth for truth, naming in events]))
        found[f"{name}_shown_wrong"] = float(np.mean([naming.appliance not in ("", truth) for truth, naming in events]))
    return {"ratio": found["taught_accuracy"] / found["taught_no_fleet_accuracy"], **found, **_unknowns(examples)}


def _unknowns(examples: Sequence[Labelled]) -> dict[str, float]:
    """Return how often a type that nobody has taught scores below the confidence that keeps most known events.

    Beside it stand the shares of such events, and of known ones, that the meter's own threshold calls unknown.
    """
    found = defaultdict[str, list[Any]](list)
    for left_out in sorted({each.appliance for each in examples}):
        for name, events in _namings(examples, LEARNT, left_out).items():
            new, known = ([each for truth, each in events if (truth == left_out) == is_new] for is_new in (True, False))
            limit = np.quantile([naming.confidence for naming in known], 1 - KEPT)
            found[f"unknown_found_{name}"].append(np.mean([naming.confidence < limit for naming in new]))
            found[f"new_unknown_{name}"].append(np.mean([not naming.appliance for naming in new]))
            found[f"known_unknown_{name}"].append(np.mean([not naming.appliance for naming in known]))
    return {name: float(np.mean(shares)) for name, shares in found.items()}


def _namings(
    examples: Sequence[Labelled], helps: Mapping[str, Help], left_out: str = "", material: Material | None = None
) -> dict[str, _Named]:
    """Name each house's events with models from other houses. One random example of each appliance is set aside."""
    houses: dict[str, list[Labelled]] = defaultdict(list)
    for row in np.random.default_rng(0).permutation(len(examples)):
        houses[examples[row].house].append(examples[row])
    named: dict[str, _Named] = {name: [] for name in helps}
    for fold in range(FOLDS):
        tested = sorted(houses)[fold::FOLDS]
        members = [[e for e in own if e.appliance != left_out] for house, own in houses.items() if house not in tested]
        models, shipped = {False: fleet_model(members)}, None
        if material:
            rest = material.without(tested)
            models[True] = fleet_model(members, fit_priors(rest))
            shipped = fit_classifier(rest, dict.fromkeys(SUPPLIES, SUPPLIES[0]))
        for house, (name, given) in itertools.product(tested, helps.items()):
            store = MeterStore()
            if given.fleet:
                store.install("model", 1, store.blobs.put(models[given.shipped]))
            lessons = {each.appliance: each for each in houses[house] if each.appliance != left_out}
            for each in lessons.values() if given.taught else ():
                store.examples.add(each.observation, each.appliance, taught=True)
            recogniser = Recogniser(store, shipped=(given.shipped and shipped) or False)
            others = [each for each in houses[house] if lessons.get(each.appliance) is not each]
            named[name] += [(each.appliance, recogniser.name(each.observation)) for each in others]
    return named


def fleet_model(houses: Sequence[Sequence[Labelled]], priors: Priors | None = None) -> bytes:
    """Return the packed model that a default fleet of these houses learns with exact sums, from `priors` or nothing."""
    spec, profile = blocks_spec(), Profile("blocks", "builtin")
    features, vocabulary = feature_map(spec, None), tuple(sorted({each.appliance for own in houses for each in own}))
    holders = [
        Holder(
            profile.group,
            Examples(
                features([e.observation for e in own]),
                np.array([vocabulary.index(e.appliance) for e in own]),
                np.arange(len(own)),
            ),
        )
        for own in houses
        if own
    ]
    public = features(default_public())
    groups = {profile.group: Group(profile, spec, features.shape, public.view, priors)}
    known = Fleet(vocabulary, groups, public_size=len(public), supply=supply_of(houses[0][0].observation))
    fleet = PlainFleet("heads", {"exact_sums": True}, known, holders)
    list(fleet.rounds())
    learner = fleet.learner(profile.group)
    return Model(learner.header, learner.arrays).pack()
