"""What a third of the homes can do to the default method under the default noise, with and without the gate.

The houses are divided as in `benchmarks.privacy`. The fleet's 28 houses get the noise of 200 homes. Every third one
sends a step as long as the clip allows, and adds its noise as an honest meter does. No check of the sum can tell.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from benchmarks.data import real
from benchmarks.privacy import Trial
from coordinator.config.settings import FleetSettings
from coordinator.research.simulation.embedded import Holder
from coordinator.research.simulation.plain import PlainFleet
from coordinator.store import FleetStore
from coordinator.store.registry import Version
from coordinator.training.catalogue import Catalogue
from coordinator.training.publishing import publish
from coordinator.training.reference import Reference, load_reference
from coordinator.training.shipped.material import RECORDED, Material
from edge_sdk import Profile
from edge_sdk.core.arrays import Arrays
from edge_sdk.core.model import Model
from edge_sdk.features.encoders import feature_map
from edge_sdk.features.encoders.blocks import blocks_spec
from edge_sdk.methods.base import Examples, Fleet, Group, Sum
from edge_sdk.methods.fedkd import SOFT_LABELS
from edge_sdk.methods.learner import Learner

ATTACKS = ("none", "reversed", "ascent", "shifted", "one_name")
"""`reversed` homes each send the opposite of their own step. The others collude, and send one step from their pooled
examples: its opposite, or that for labels shifted by one, or that for calling everything a fan."""
HOMES, TRIALS = 200, 6
_SETTINGS = FleetSettings()
_PROFILE = Profile("blocks", "builtin")
_AMPLIFIED = 1e6  # Clipping brings it back to the greatest length allowed.


class _Poisoned(PlainFleet):
    def __init__(self, fleet: Fleet, homes: Sequence[Examples], attack: str) -> None:
        homes = list(homes)
        if attack not in ("none", "reversed"):
            x, y = (np.concatenate([getattr(home, part) for home in homes[::3]]) for part in "xy")
            shifted, fan = (y + 1) % len(fleet.vocabulary), np.full_like(y, fleet.vocabulary.index("Fan"))
            pooled = Examples(x, {"shifted": shifted, "one_name": fan}.get(attack, y), np.arange(len(y)))
            homes[::3] = [pooled] * len(homes[::3])
        super().__init__("heads", {}, fleet, [Holder(_PROFILE.group, home) for home in homes], HOMES)
        self._attack = attack

    def _contribute(self, number: int, sums: Sequence[Sum]) -> dict[str, Arrays]:
        honest = super()._contribute(number, sums)
        if number % 3 or self._attack == "none":
            return honest
        factor = -_AMPLIFIED if self._attack in ("reversed", "ascent") else _AMPLIFIED
        return {
            name: arrays if name == SOFT_LABELS else {field: factor * array for field, array in arrays.items()}
            for name, arrays in honest.items()
        }


@dataclass(frozen=True)
class AttackedJob:
    """Accuracies on the test examples."""

    shipped: float
    trained: float
    """Of the job's model, which is what a fleet with no gate would use."""
    published: bool

    @property
    def in_use(self) -> float:
        """Of the model that meters end with."""
        return self.trained if self.published else self.shipped


def attacked_jobs(
    reference: Reference, homes: Sequence[Examples], test: Examples, attacks: Sequence[str] = ATTACKS
) -> Iterator[AttackedJob]:
    """Run a job for each attack, and offer its model to the gate. Labels follow the default vocabulary."""
    spec = blocks_spec()
    public = feature_map(spec, None)(reference.public)
    group = Group(_PROFILE, spec, public.shape[1:], public.view, reference.prior)
    fleet = Fleet(_SETTINGS.vocabulary, {_PROFILE.group: group}, public_size=len(public))
    catalogue = Catalogue(FleetStore(), _SETTINGS, reference)

    def accuracy(learner: Learner) -> float:
        return float(np.mean(learner.predict(test.x, {}).argmax(axis=1) == test.y))

    for attack in attacks:
        plain = _Poisoned(fleet, homes, attack)
        shipped = accuracy(plain.learner(_PROFILE.group))
        list(plain.rounds())
        learner = plain.learner(_PROFILE.group)
        models = {_PROFILE.group: Model(replace(learner.header, files={}), learner.arrays)}
        yield AttackedJob(
            shipped, accuracy(learner), publish(FleetStore(), catalogue, Version("heads", {}), models).published
        )


def in_plaid(trial: Trial, reference: Reference, attacks: Sequence[str] = ATTACKS) -> Iterator[AttackedJob]:
    """Run those jobs among a trial's houses, from a shipped head that has seen none of them."""
    members = trial.members.take(trial.members.kinds == RECORDED)
    homes = [_examples(members.take(members.houses == house)) for house in members.real_houses]
    return attacked_jobs(replace(reference, prior=trial.priors), homes, _examples(trial.test), attacks)


def run() -> dict[str, Any]:
    """The ratio is the least mean accuracy in use under an attack, over the shipped head's."""
    logging.disable()
    material, found = Material.gather(real("plaid-features.csv")), defaultdict[str, list[AttackedJob]](list)
    reference = load_reference("", "")
    for seed in range(TRIALS):
        for attack, job in zip(ATTACKS, in_plaid(Trial.draw(material, seed), reference), strict=True):
            found[attack].append(job)
    table = {attack: _summary(each) for attack, each in found.items()}
    return {"ratio": min(row["in_use"] / row["shipped"] for row in table.values()), **table}


def _summary(trials: Sequence[AttackedJob]) -> dict[str, float]:
    names = ("shipped", "trained", "in_use", "published")
    means = {name: float(np.mean([getattr(each, name) for each in trials])) for name in names}
    worst = {f"worst_{name}": min(getattr(each, name) - each.shipped for each in trials) for name in names[1:3]}
    return {name: round(value, 3) for name, value in (means | worst).items()}


def _examples(material: Material) -> Examples:
    named = material.take(np.isin(material.appliances, _SETTINGS.vocabulary))
    y = np.array([_SETTINGS.vocabulary.index(name) for name in named.appliances])
    return Examples(named.x, y, np.arange(len(y)))
