"""What the default noise costs in accuracy, beside exact sums and the shipped model, in fleets of 5 to 1,000 homes.

Sixteen of PLAID's 52 houses only ever test. Each trial rebuilds the shipped model from eight of the others, and makes
its fleet from the remaining 28. A larger fleet has those houses as recorded, and in three copies that are measured as
other meters might. These 112 homes get the share of noise that the fleet's size would have, so it has a large fleet's
noise, but only 28 houses' variety. Each home clips and adds its own noise. Contributions are added in the clear, since
a secure sum gives the same total.
"""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from benchmarks.data import default_public, real
from coordinator.config.encoders import EncoderSettings
from coordinator.research.simulation.embedded import Holder
from coordinator.research.simulation.plain import PlainFleet
from coordinator.summing.noise import signal_share
from coordinator.training.encoders import provision
from coordinator.training.shipped.fitting import fit_classifier, fit_priors
from coordinator.training.shipped.material import RECORDED, REMEASURED, Material
from edge_sdk import MeterStore, Profile
from edge_sdk.core.model import Model
from edge_sdk.features.encoders import feature_map
from edge_sdk.methods import configured
from edge_sdk.methods.base import CLEAR, Examples, Fleet, Group
from edge_sdk.methods.shipped import SUPPLIES, Priors, ShippedClassifier
from edge_sdk.nilm.naming.recogniser import Recogniser

SIZES = (5, 20, 200, 1000)
TESTED, PUBLIC, TRIALS = 16, 8, 8
ON_BLOCKS = ("heads", "ridge")
OTHER_METHODS = ("ridge", "fedavg", "fedprox", "fedcacp", "heterofl", "fedfd", "fedkd")
OTHER_TRIALS, OTHER_SIZE = 2, 1000
_COPIES = 3


def run() -> dict[str, Any]:
    """The ratio is the least share of the exact sums' gain that `heads` keeps at 200 and 1,000 homes, over 0.75.

    `accuracy` is that of the likeliest name. `right` and `wrong` are the shares of names that an untaught meter shows.
    """
    logging.disable()
    material, rows = Material.gather(real("plaid-features.csv")), defaultdict(list)
    for seed in range(TRIALS):
        for name, scores in Trial.draw(material, seed).rows(with_others=seed < OTHER_TRIALS):
            rows[name].append(scores)
    means = {name: {key: float(np.mean([s[key] for s in each])) for key in each[0]} for name, each in rows.items()}
    gains = {name: row["accuracy"] - means["shipped"]["accuracy"] for name, row in means.items()}
    kept = [gains[f"noisy_{homes}"] / gains[f"exact_{homes}"] for homes in SIZES[2:]]
    table = {name: {key: round(value, 3) for key, value in row.items()} for name, row in means.items()}
    return {"ratio": min(kept) / 0.75, "gain_kept": [round(share, 2) for share in kept], **table}


@dataclass(frozen=True)
class Trial:
    """One division of the houses."""

    public: Material
    members: Material
    test: Material
    shipped: ShippedClassifier
    priors: Priors

    @classmethod
    def draw(cls, material: Material, seed: int) -> "Trial":
        """Divide the houses. Those that test are always the same."""
        houses = np.random.default_rng(0).permutation(material.real_houses).tolist()
        others = np.random.default_rng(seed).permutation(houses[TESTED:]).tolist()
        public = material.without([*houses[:TESTED], *others[PUBLIC:]])
        test = material.take(np.isin(material.houses, houses[:TESTED]) & (material.kinds == RECORDED))
        public.provenance.require_unseen(test.examples)
        shipped = fit_classifier(public, dict.fromkeys(SUPPLIES, SUPPLIES[0]))
        return cls(public, material.take(np.isin(material.houses, others[PUBLIC:])), test, shipped, fit_priors(public))

    def rows(self, *, with_others: bool) -> Iterator[tuple[str, dict[str, float]]]:
        """Yield each fleet's scores, with its gain over the shipped model in this trial."""
        guesses = self.shipped.guess([each.observation for each in self.test.examples])
        accuracy = float(np.mean(np.array([guess.likeliest for guess in guesses]) == self.test.appliances))
        yield "shipped", (shipped := {"accuracy": accuracy} | self._shown(MeterStore()))
        for homes, (kind, exact) in itertools.product(SIZES, (("exact", True), ("noisy", False))):
            yield f"{kind}_{homes}", self.scores("heads", homes, exact=exact)
        for method, exact in itertools.product(OTHER_METHODS if with_others else (), (True, False)):
            scores = self.scores(method, OTHER_SIZE, exact=exact)
            changes = {f"{key}_change": scores[key] - shipped[key] for key in ("right", "wrong")}
            yield f"{method}_{'exact' if exact else 'noisy'}", {"accuracy": scores["accuracy"]} | changes

    def scores(self, method: str, homes: int, *, exact: bool, **settings: Any) -> dict[str, float]:
        """Train a fleet, and score its model in the test houses.

        The papers' methods learn on harmonics. They are slower, so they have the 28 houses with no copies.
        """
        settings["exact_sums"], usual = exact, method in ON_BLOCKS
        vocabulary = tuple(sorted({*self.members.appliances, *self.test.appliances}))
        chosen, signature = configured(method, settings), "blocks" if usual else "harmonics"
        profile = Profile(signature, chosen.default_encoder(signature))
        features = feature_map(spec := provision(signature, profile.encoder, [], EncoderSettings())[0], None)

        def examples(some: Material) -> Examples:
            x = some.x if spec.key == some.features.key else features([each.observation for each in some.examples])
            return Examples(x, np.searchsorted(vocabulary, some.appliances), np.arange(len(x)))

        public = features(default_public()) if usual else examples(self.public.take(self.public.kinds == RECORDED)).x
        group = Group(profile, spec, public.shape[1:], public.view, self.priors)
        fleet = Fleet(vocabulary, {profile.group: group}, public_size=len(public))
        real_homes = min(homes, len(self.members.real_houses) * (1 + _COPIES * usual))
        holders = [Holder(profile.group, examples(home)) for home in itertools.islice(self._homes(), real_homes)]
        plain = PlainFleet(method, settings, fleet, holders, homes)
        list(plain.rounds())
        learner, test = plain.learner(profile.group), examples(self.test)
        store, deferring = MeterStore(), not (exact or usual)
        if not deferring or signal_share(chosen, plain.cost, real_homes) >= CLEAR:
            model = Model(replace(learner.header, second_opinion=deferring), learner.arrays)
            store.install("model", 1, store.blobs.put(model.pack()))
        return {"accuracy": float(np.mean(learner.predict(test.x, {}).argmax(axis=1) == test.y))} | self._shown(store)

    def _homes(self) -> Iterator[Material]:
        members = self.members
        houses = [members.take(members.houses == house) for house in members.real_houses]
        houses = [houses[at] for at in np.random.default_rng(len(members.x)).permutation(len(houses))]
        yield from (house.take(house.kinds == RECORDED) for house in houses)
        for copy, house in itertools.product(range(_COPIES), houses):
            yield house.take(np.flatnonzero(house.kinds == REMEASURED)[copy::_COPIES])

    def _shown(self, store: MeterStore) -> dict[str, float]:
        recogniser, truths = Recogniser(store, shipped=self.shipped), self.test.appliances
        shown = np.array([recogniser.name(each.observation).appliance for each in self.test.examples])
        return {"right": float(np.mean(shown == truths)), "wrong": float(np.mean((shown != truths) & (shown != "")))}
