"""The fleet's ensemble: what all its published models, together, say of an observation."""

from collections.abc import Callable, Sequence

import numpy as np

from coordinator.store import FleetStore
from coordinator.store.registry import STUDENT, Version
from edge_sdk.core.arrays import Array, grow
from edge_sdk.core.observation import Observation, unpack_observations
from edge_sdk.core.profile import FeatureMap, FeatureSpec
from edge_sdk.methods.classifier import Classifier
from edge_sdk.methods.fedkd import SOFT_LABELS

_AT_ONCE = 512


def teacher_versions(store: FleetStore) -> list[Version]:
    """Return the versions in use that name appliances from waveforms."""
    return [
        version
        for version in store.registry.in_use()
        if version.track != STUDENT and not all(group.startswith("power:") for group in version.models)
    ]


class Ensemble:
    """Each group's model has one vote."""

    def __init__(self, store: FleetStore) -> None:
        self._store = store
        with store.db.transaction():
            self.versions = teacher_versions(store)
            self.vocabulary = store.vocabulary
            models = [store.registry.model(v, group) for v in self.versions for group in v.models]
        self.second_opinion = any(model.header.second_opinion for model in models)
        """Whether a student of these models must defer to the shipped one, as they do."""
        self._classifiers = [Classifier(model, store.blobs.get) for model in models]

    def use_maps(self, make: Callable[[FeatureSpec, bytes], FeatureMap]) -> None:
        """Let `make` build the feature map of each model that has an encoder's file, given that file."""
        for classifier in self._classifiers:
            if (encoder := classifier.header.files.get("encoder")) is not None:
                classifier.feature_map = make(classifier.header.features, self._store.blobs.get(encoder))

    def probabilities(self, observations: Sequence[Observation]) -> Array:
        """Return observations × vocabulary; zeros where no model has anything to say."""
        votes = np.zeros((len(observations), len(self.vocabulary)))
        for classifier in self._classifiers:
            for start in range(0, len(observations), _AT_ONCE):
                said = classifier.probabilities(observations[start : start + _AT_ONCE])
                votes[start : start + _AT_ONCE, : said.shape[1]] += said
        return normalised(votes)

    def soft_labels(self) -> tuple[list[Observation], Array] | None:
        """Return the public set and the meters' own labels for it, where a method gathers them.

        They also hold what meters know whose groups are too small to have a model.
        """
        for classifier in self._classifiers:
            learner = classifier.learner
            # A model that an experiment saved has labels for a public set that it does not carry.
            if SOFT_LABELS in learner.arrays and learner.arrays[SOFT_LABELS].any() and "public" in learner.header.files:
                public = unpack_observations(learner.read_file("public"))
                labels = grow(learner.arrays[SOFT_LABELS], (len(public), len(self.vocabulary)))
                return public, normalised(normalised(labels.astype(float)) ** learner.header.settings["temperature"])
        return None


def normalised(rows: Array) -> Array:
    """Scale each row to add up to 1, unless it is all zeros."""
    return np.asarray(rows / np.maximum(rows.sum(axis=1, keepdims=True), 1e-300))
