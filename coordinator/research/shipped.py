"""Measuring the shipped model honestly: fit it without some houses, and score it on those.

The model that ships has seen all of PLAID, so its score there means nothing. `Material` and `fit_classifier` make one
that has not. The functions here do so for each house in turn, for `fedcoord first-day score`. They say how often an
untaught meter shows the right name and a wrong one, beside a control that was fitted on PLAID's recordings alone.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from coordinator.training.shipped.fitting import build, fit_classifier, fit_prior
from coordinator.training.shipped.material import RECORDED, Material
from coordinator.training.shipped.measuring import calibrated
from edge_sdk.core.observation import Labelled
from edge_sdk.methods.shipped import SUPPLIES, Guess, ShippedClassifier
from edge_sdk.sensing.replay import observe
from firmware_bridge.core.errors import DataError
from firmware_bridge.core.names import name_key
from firmware_bridge.datasets import open_dataset

__all__ = ["Material", "build", "fit_classifier", "fit_prior"]

SHIPPED, CONTROL = "shipped", "PLAID only"

_AS_AT_HOME = dict.fromkeys(SUPPLIES, SUPPLIES[0])
"""Gives every supply the head for 120 V, on which PLAID was recorded."""


@dataclass(frozen=True)
class Score:
    """One model on one data set. Shares are of all its events, and what they leave is shown as unknown."""

    data: str
    model: str
    events: int
    right: float
    wrong: float
    nameable: float
    """The share of events of a type that the model has: the most that `right` can be."""
    likeliest_right: float
    """What `right` would be if the model never said unknown."""
    shown: dict[str, dict[str, int]]
    """For each true appliance, how often each name was shown; the empty name is unknown."""

    @classmethod
    def of(
        cls, data: str, model: str, vocabulary: Sequence[str], truths: Sequence[str], guesses: Sequence[Guess]
    ) -> "Score":
        """Compare guesses with the true names, however each is spelt."""
        keys = np.array([*map(name_key, truths)])
        matches = keys == [name_key(guess.likeliest) for guess in guesses]
        named = np.array([bool(guess.appliance) for guess in guesses])
        shown: dict[str, dict[str, int]] = {}
        for (truth, name), count in sorted(Counter(zip(truths, (g.appliance for g in guesses), strict=True)).items()):
            shown.setdefault(truth, {})[name] = count
        right, wrong = float(np.mean(named & matches)), float(np.mean(named & ~matches))
        nameable = float(np.isin(keys, [*map(name_key, vocabulary[:-1])]).mean())
        return cls(data, model, len(truths), right, wrong, nameable, float(matches.mean()), shown)


def score_unseen_houses(
    material: Material, folds: int | None = None, progress: Callable[[int], None] = lambda houses: None
) -> list[Score]:
    """Name each of PLAID's houses with models, and thresholds, that were made without it.

    A table is scored twice: as recorded, and as a meter would see it whose clamp has no error of phase.

    Args:
        material: PLAID, with its houses named.
        folds: Leave out this many groups of houses in turn. By default, one house at a time.
        progress: Called after each group, with its number of houses.

    Raises:
        DataError: The data has fewer than two houses.
    """
    recorded = material.examples[material.kinds == RECORDED].tolist()
    if len(houses := material.real_houses) < 2:
        raise DataError("this data names fewer than two houses, so none can be left out; give a data set to test on")
    folds = min(folds or len(houses), len(houses))
    truths, guesses = list[str](), dict[tuple[str, str], list[Guess]]()
    for group in (houses[fold::folds] for fold in range(folds)):
        tested = [example for example in recorded if example.house in group]
        truths += [example.appliance for example in tested]
        forms = {"unseen houses": [example.observation for example in tested]}
        if not any(example.observation.has_waveform for example in recorded):
            forms["unseen houses, true phase"] = [*map(calibrated, forms["unseen houses"])]
        for model, classifier in _both(material.without(group), _AS_AT_HOME).items():
            for form, observations in forms.items():
                guesses.setdefault((form, model), []).extend(classifier.guess(observations))
        progress(len(group))
    return [Score.of(*key, material.vocabulary, truths, guesses[key]) for key in sorted(guesses, key=lambda k: k[0])]


def score_elsewhere(material: Material, tests: Sequence[str], same: Mapping[str, str] | None = None) -> list[Score]:
    """Name the labelled events of other data sets, with models fitted on all the material.

    Args:
        material: What to fit on.
        tests: The data sets' paths.
        same: For a name in those data sets, the model's name for the same thing.

    Raises:
        DataError: A data set cannot be read, has no labelled event, or lacks what the signature needs.
        SettingError: A data set has houses that the models are fitted on.
    """
    renamed = {name_key(theirs): ours for theirs, ours in (same or {}).items()}
    labelled = {path: _labelled(path) for path in tests}
    for examples in labelled.values():
        material.provenance.require_unseen(examples)
    classifiers, scores = _both(material), []
    for path, examples in labelled.items():
        observations = [example.observation for example in examples]
        truths = [renamed.get(name_key(example.appliance), example.appliance) for example in examples]
        if not all(map(classifiers[SHIPPED].accepts, observations)):
            raise DataError(f"{path} lacks what the signature {material.features.signature} needs")
        for model, classifier in classifiers.items():
            guesses = classifier.guess(observations)
            scores.append(Score.of(Path(path).name, model, classifier.vocabulary, truths, guesses))
    return scores


def _both(material: Material, supplies: Mapping[int, int] | None = None) -> dict[str, ShippedClassifier]:
    control = fit_classifier(material.take(material.kinds == RECORDED), _AS_AT_HOME)
    return {SHIPPED: fit_classifier(material, supplies), CONTROL: control}


def _labelled(path: str) -> list[Labelled]:
    if not (examples := [example for example in observe(open_dataset(path)) if example.appliance]):
        raise DataError(f"{path} has no labelled switch-on to score; name its appliances in a recordings.csv")
    return examples
