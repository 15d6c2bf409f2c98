"""Name an observation from the household's own examples and the fleet's model or, failing those, the shipped one."""

import logging
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from edge_sdk.core.observation import Observation
from edge_sdk.features.signatures import harmonics
from edge_sdk.household.naming.aliases import Aliases
from edge_sdk.household.naming.examples import KnownExamples
from edge_sdk.household.naming.likeness import SAME_UNIT
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.methods.classifier import Classifier
from edge_sdk.methods.shipped import ShippedClassifier, shipped_classifier
from firmware_bridge.core.errors import Refusal

log = logging.getLogger(__name__)

SHIPPED = "shipped"
"""The grounds of a name that is only the shipped model's guess."""

_SLOTS = ("model", "student")
_SURE = 0.45  # The fleet's guess counts from this far along the way from chance to certainty.
_FLEET_WEIGHT = 0.05  # A certain fleet equals an example of the household's own at a distance of 2.5.
_FLEET_AT_MOST = 0.6  # It is often certain of a kind that it has never seen; a close example is not.
_SUPPLY_THD, _MOST_SUPPLIES = 0.6, 3
_SUPPLY_SHARES = tuple(sign * share for sign in (1, -1) for share in (0.04, 0.08, 0.13, 0.2, 0.3, 0.4, 0.5))
_OWNED = 2.0  # The odds in favour of a kind of appliance that this household is known to have.
_MAYBE_TAUGHT = 2 * SAME_UNIT  # Within this of an example, it may be that appliance on an odd day.


@dataclass(frozen=True)
class Naming:
    """The likeliest appliance, and the grounds for it."""

    guess: str
    by: str
    """`example`, `model`, `student` or `shipped`; empty when nothing has anything to say."""
    confidence: float
    """From 0 to 1. Below one half the observation is unlike anything known."""

    @property
    def appliance(self) -> str:
        """The guess, or nothing for an unknown appliance."""
        return self.guess if self.confidence >= 0.5 else ""


class Recogniser:
    """Follows the store: a new example or model counts from the next observation on.

    Args:
        store: Holds the household's examples and the fleet's models.
        shipped: Whether the shipped model guesses what those leave unknown. It is fitted on PLAID, so a score on
            PLAID's houses must turn it off, or give a model that was built without them.
        model: Stands in for the fleet's models.
    """

    def __init__(
        self, store: MeterStore, *, shipped: bool | ShippedClassifier = True, model: Classifier | None = None
    ) -> None:
        self._store, self._shipped, self._given = store, shipped, model
        self._known, self._aliases = KnownExamples(store), Aliases(store)
        self._installed: object = None
        self._classifiers: dict[str, Classifier] = {"model": model} if model else {}

    def name(self, observation: Observation) -> Naming:
        """Return what the household's examples and the fleet say or, if neither is sure, the shipped model's guess."""
        nearest = self.nearest(observation)
        learnt = self._learnt(observation, nearest)
        defers = learnt.by in self._classifiers and self._classifiers[learnt.by].header.second_opinion
        return learnt if learnt.appliance and not defers else self._guessed(observation, nearest) or learnt

    def beside(self, observation: Observation, running: Iterable[Observation]) -> Observation:
        """Return a step or, if it is unknown, what it is without a running power supply whose load moved too."""
        supplies = [each for each in running if harmonics(each)["thd"] > _SUPPLY_THD]
        if not supplies or self._learnt(observation, self.nearest(observation)).appliance:
            return observation
        mended = [
            replace(observation, current=observation.current + share * supply.current)
            for supply in supplies[-_MOST_SUPPLIES:]
            for share in _SUPPLY_SHARES
        ]
        best = min(mended, key=lambda each: min(self.nearest(each).values(), default=0))
        return best if min(self.nearest(best).values(), default=math.inf) < SAME_UNIT else observation

    def nearest(self, observation: Observation) -> dict[str, float]:
        """Return the distance to each appliance's nearest example."""
        return self._known.nearest(observation)

    def _learnt(self, observation: Observation, nearest: Mapping[str, float]) -> Naming:
        """Weigh closeness to each appliance's nearest example against the fleet's probabilities."""
        slot, fleet, strangeness = self._ask_fleet(observation)
        scores = {name: (1 + distance**2) ** -1.5 for name, distance in nearest.items()}
        for name, probability in fleet.items():
            weight = _FLEET_WEIGHT * (_OWNED if name in nearest else 1)
            scores[name] = scores.get(name, 0.0) + weight * probability
        if not scores:
            return Naming("", "", 0.0)
        guess = max(scores, key=scores.__getitem__)
        by_example = 1 / (1 + (nearest.get(guess, math.inf) / SAME_UNIT) ** 2)
        by_fleet = _confidence(fleet[guess], len(fleet), strangeness) if guess in fleet else 0.0
        if by_example >= min(by_fleet, 0.5):
            return Naming(guess, "example", by_example)
        return Naming(guess, slot, by_fleet)

    def _guessed(self, observation: Observation, nearest: Mapping[str, float]) -> Naming | None:
        """A guess takes nothing that may be a taught appliance, and adds to one nothing that is unlike it."""
        if not self._shipped:
            return None
        try:
            (guess,) = (shipped_classifier() if self._shipped is True else self._shipped).guess([observation])
        except Refusal as refusal:
            log.warning("going on without guesses: %s", refusal)
            self._shipped = False
            return None
        if not guess.appliance:
            return None
        (name,) = self._aliases.of([guess.appliance])
        closest = min(nearest, key=nearest.__getitem__, default="")
        resembled = closest if nearest.get(closest, math.inf) <= _MAYBE_TAUGHT else ""
        agrees = resembled == (name if name in nearest else "")
        return Naming(name, SHIPPED, guess.confidence) if name and agrees else None

    def _ask_fleet(self, observation: Observation) -> tuple[str, dict[str, float], float]:
        self._follow_models()
        for slot, classifier in list(self._classifiers.items()):
            try:
                (probabilities,), (strangeness,) = classifier.judge([observation])
            except Refusal as refusal:
                log.warning("going on without the fleet's %s: %s", slot, refusal)
                del self._classifiers[slot]
                continue
            # What the fleet has only from the shipped model, that model judges with more care.
            if probabilities.any() and not classifier.learner.borrowed()[probabilities.argmax()]:
                said: dict[str, float] = {}
                for name, p in zip(self._aliases.of(classifier.vocabulary), probabilities.tolist(), strict=True):
                    if p:
                        said[name] = said.get(name, 0.0) + p
                return slot, said, float(strangeness)
        return "", {}, 0.0

    def _follow_models(self) -> None:
        installed = [*map(self._store.installed, _SLOTS), self._store.db.get("personal_revision")]
        if self._given or installed == self._installed:
            return
        self._installed, self._classifiers = installed, {}
        for slot in _SLOTS:
            try:
                classifier = Classifier.installed(self._store, slot)
                if classifier is not None and classifier.header.features.signature != "power":
                    self._classifiers[slot] = classifier
            except Refusal as refusal:
                log.warning("going on without the fleet's %s: %s", slot, refusal)


def _confidence(probability: float, classes: int, strangeness: float) -> float:
    """A model that knows one appliance is certain of everything, which says nothing."""
    above_chance = (probability * classes - 1) / (classes - 1) if classes > 1 else 0.0
    sure = np.interp(above_chance, (0, _SURE, 1), (0, 0.5, _FLEET_AT_MOST))
    return float(min(sure, np.interp(strangeness, (0.5, 1, 2), (_FLEET_AT_MOST, 0.5, 0))))
