"""Naming an observation, by one set of scores.

The scores start as those of the meter's model: the head that ships, as far as the fleet has improved it. The
household's own examples are one more head on top. It moves the scores towards an example's name, all the way close to
the example, and less and less further off. A name is shown if its score, plus its lead over the next, reaches 1.

Distances to examples are those of `similarity`.
"""

import logging
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from edge_sdk.core.observation import Observation
from edge_sdk.features.signatures import harmonics
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.methods.classifier import Classifier
from edge_sdk.methods.shipped import ShippedClassifier, shipped_classifier
from edge_sdk.methods.shipped.classifier import supply_of
from edge_sdk.nilm.naming import SHIPPED
from edge_sdk.nilm.naming.aliases import Aliases
from edge_sdk.nilm.naming.examples import KnownExamples
from edge_sdk.nilm.naming.similarity import SAME_UNIT
from firmware_bridge.core.errors import Refusal
from firmware_bridge.core.names import name_key

log = logging.getLogger(__name__)

Scores = dict[str, float]
"""By the household's name for each appliance. The empty name stands for any other appliance."""

_SLOTS = ("model", "student")
# A running load with this much distortion is a power supply, whose current may move by one of these shares in a step.
_SUPPLY_THD, _MOST_SUPPLIES = 0.6, 3
_SUPPLY_SHARES = tuple(sign * share for sign in (1, -1) for share in (0.04, 0.08, 0.13, 0.2, 0.3, 0.4, 0.5))
# A house that has an appliance is likely to show it again, in other states too, and unlikely to have a second of the
# kind. So its name gains up to the first number, within about the second distance, and loses the third everywhere.
_OWNED_GAIN, _OWNED_REACH, _SECOND_UNIT_LOSS = 0.45, 4 * SAME_UNIT, 0.15
_FOREIGN_REACH = 1.5 * SAME_UNIT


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
        shipped: Whether to use the shipped model. It is fitted on PLAID, so a score on PLAID's houses must turn it
            off, or give a model that was built without them.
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
        """Return the likeliest appliance, and how sure that is."""
        nearest = self.nearest(observation)
        closest = min(nearest, key=nearest.__getitem__, default="")
        if (distance := nearest.get(closest, math.inf)) <= SAME_UNIT:  # Here the home's head leaves the model no say.
            return Naming(closest, "example", 1 / (1 + (distance / SAME_UNIT) ** 2))
        by, scores = self._model_scores(observation)
        guess, sureness = _best(taught(scores, nearest))
        confidence = float(np.interp(sureness, (0, 1, 3), (0, 0.5, 1)))
        return Naming(guess, by or ("example" if guess else ""), confidence)

    def beside(self, observation: Observation, running: Iterable[Observation]) -> Observation:
        """Return a step or, if it is like no example, what it is without a running power supply that moved too."""
        supplies = [each for each in running if harmonics(each)["thd"] > _SUPPLY_THD]
        if not supplies or not SAME_UNIT < self.distance(observation) < math.inf:
            return observation
        candidates = [
            replace(observation, current=observation.current + share * supply.current)
            for supply in supplies[-_MOST_SUPPLIES:]
            for share in _SUPPLY_SHARES
        ]
        best = min(candidates, key=self.distance)
        return best if self.distance(best) < SAME_UNIT else observation

    def distance(self, observation: Observation) -> float:
        """Return the distance to the nearest example, or infinity if there is none."""
        return min(self.nearest(observation).values(), default=math.inf)

    def nearest(self, observation: Observation) -> dict[str, float]:
        """Return the distance to each appliance's nearest example."""
        return self._known.nearest(observation)

    def _model_scores(self, observation: Observation) -> tuple[str, Scores]:
        """Return which model speaks, and its scores.

        A fleet's head that began as the shipped one takes its place. Any other model's scores are on a scale of their
        own, so they cannot be added to the shipped ones: whichever is sure first is used.
        """
        self._refresh_models()
        for slot, classifier in list(self._classifiers.items()):
            try:
                (row,) = classifier.opinions([observation])
            except Refusal as refusal:
                log.warning("going on without the fleet's %s: %s", slot, refusal)
                del self._classifiers[slot]
                continue
            supply = classifier.learner.supply
            if not row.any() or (supply and supply != supply_of(observation)):
                continue
            scores = self._by_name(("", *classifier.vocabulary), row.tolist())
            if (supply or not classifier.header.second_opinion) and _best(scores)[1] >= 1:
                return slot, scores
            shipped = self._shipped_scores(observation, but=classifier.vocabulary if supply else ())
            return (SHIPPED, shipped) if _best(shipped)[1] >= 1 else (slot, scores)
        shipped = self._shipped_scores(observation)
        return SHIPPED if shipped else "", shipped

    def _shipped_scores(self, observation: Observation, but: Iterable[str] = ()) -> Scores:
        """Return the shipped model's scores, with those of some names given to no name."""
        try:
            model = shipped_classifier() if self._shipped is True else self._shipped
        except Refusal as refusal:
            log.warning("going on without guesses: %s", refusal)
            model = self._shipped = False
        if model is False:
            return {}
        taken = set(map(name_key, but))
        names = ["" if name_key(name) in taken else name for name in model.vocabulary[:-1]]
        if not (any(names) and (found := model.scores([observation])[0])):
            return {}
        head, scores = found
        shown = ["" if withheld else name for name, withheld in zip([*names, ""], head.withheld, strict=True)]
        return self._by_name(shown, (scores / head.threshold).tolist())

    def _by_name(self, names: Iterable[str], row: Iterable[float]) -> Scores:
        """A household may have renamed a model's appliance, merged two, or forgotten one."""
        scores: Scores = {}
        for name, score in zip(self._aliases.of(names), row, strict=True):
            scores[name] = max(score, scores.get(name, -math.inf))
        return scores

    def _refresh_models(self) -> None:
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


def taught(scores: Scores, nearest: Mapping[str, float]) -> Scores:
    """Add the household's head to a model's scores, given the distance to each appliance's nearest example.

    At `SAME_UNIT` the example's name has taken the scores over, and is just sure enough. From further off, the
    household's head never names anything by itself.
    """
    pulls = {name: min(SAME_UNIT / distance, 1) ** 4 for name, distance in nearest.items()}
    left = 1 - max(pulls.values(), default=0)
    # Just beyond an example, a name that the house does not use is most likely the model's word for that appliance.
    foreign = 1 - min(_FOREIGN_REACH / min(nearest.values(), default=math.inf), 1) ** 4
    moved = {}
    for name, score in scores.items():
        moved[name] = score * (left if name in nearest or not name else foreign)
    for name, distance in nearest.items():
        owned = _OWNED_GAIN / (1 + (distance / _OWNED_REACH) ** 2) - _SECOND_UNIT_LOSS
        moved[name] = moved.get(name, 0.0) + pulls[name] / 2 + left * owned
    return moved


def _best(scores: Scores) -> tuple[str, float]:
    """Return the best name, and its score plus its lead over the best of the rest, or over nothing."""
    name = max(filter(None, scores), key=scores.__getitem__, default="")
    rest = max([0.0, *(score for other, score in scores.items() if other != name)])
    return (name, 2 * scores[name] - rest) if name else ("", 0.0)
