"""What a coordinator offers its groups: feature maps, the public set, and a validation set to judge by.

The rounds ask here when a new group appears or a method reads the public set, and `publishing` asks for scores. Each
set is embedded once for each feature map. An experiment has a subclass whose features are given.
"""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from coordinator.config.settings import FleetSettings
from coordinator.store import FleetStore
from coordinator.store.progress import GroupEntry
from coordinator.store.registry import STUDENT
from coordinator.training.encoders import provision
from coordinator.training.forgetting import SyntheticExamples, shipped_names
from coordinator.training.reference import Reference, load_reference
from edge_sdk.core.arrays import Array
from edge_sdk.core.model import BlobRef, Model, ModelHeader
from edge_sdk.core.observation import Observation, pack_observations, unpack_observations
from edge_sdk.core.profile import FeatureMap, FeatureSpec, Profile
from edge_sdk.core.scores import predictions
from edge_sdk.features.encoders import feature_map
from edge_sdk.methods import method_type
from edge_sdk.methods.learner import Learner
from edge_sdk.methods.shipped import Prior, shipped_classifier
from firmware_bridge.core.errors import DataError, SettingError
from firmware_bridge.core.names import name_key


class Catalogue:
    """With no `reference`, it reads the sets that the settings name, when it first needs them."""

    def __init__(self, store: FleetStore, settings: FleetSettings, reference: Reference | None = None) -> None:
        self._store, self._settings, self._given = store, settings, reference
        self._public: dict[tuple[str, BlobRef], Array] = {}
        self._validation: dict[str, tuple[Array, list[str]]] = {}
        self._synthetic: dict[tuple[int, str], SyntheticExamples] = {}

    @cached_property
    def reference(self) -> Reference:
        """The public and validation sets."""
        settings = self._settings
        return self._given or load_reference(settings.public, settings.validation, settings.seed)

    def entry(self, profile: Profile) -> tuple[GroupEntry, bytes | None]:
        """Fix the feature map of a new group, and return it with its encoder's file, if it has one."""
        signature = profile.signature
        if own := method_type(self._settings.method_for(signature)).task_type.encoders:
            if profile.encoder not in own:
                raise SettingError(f"a {signature} meter's encoder is {' or '.join(own)}, not {profile.encoder!r}")
            return GroupEntry(profile, FeatureSpec(signature, profile.encoder), (1,)), None
        if profile.encoder == STUDENT:
            spec, encoder = self._student(profile.signature)
        else:
            public, settings = self.reference.public, self._settings
            seed = (
                0 if self.reference.prior and signature == "harmonics" else settings.seed
            )  # That of the shipped model's map.
            spec, encoder = provision(signature, profile.encoder, public, settings.encoders, seed)
        shape = feature_map(spec, encoder).shape
        return GroupEntry(profile, spec, shape, None if encoder is None else BlobRef.of(encoder)), encoder

    def public_set(self) -> bytes | None:
        """Return the public set as meters fetch it."""
        return pack_observations(self.reference.public)

    def public_size(self, public: BlobRef | None) -> int:
        """Return how many observations a stored public set has."""
        return len(self._observations(public))

    def public_features(self, group: GroupEntry, public: BlobRef | None) -> Array:
        """Return a stored public set under a group's feature map."""
        key = (group.features.key, public or BlobRef.of(b""))
        if key not in self._public:
            self._public[key] = self._feature_map(group.features, group.encoder)(self._observations(public))
        return self._public[key]

    def check_public(self, group: GroupEntry, encoder: bytes | None) -> None:
        """Refuse a group that cannot read the public set."""
        if not all(map(feature_map(group.features, encoder).accepts, self.reference.public)):
            raise SettingError(f"the public set has no waveforms for {group.profile.group}; give one that has")

    def score(self, model: Model) -> float | None:
        """Return the share of the whole validation set that a model names rightly; None if it could name none.

        An example that the model cannot read, or has no name for, counts as wrong. So any two scores compare.
        """
        header = model.header
        if header.features.signature == "power":
            return None
        x, names = self._validation_set(header)
        classes = {name_key(name): index for index, name in enumerate(header.vocabulary)}
        if not (rows := [row for row, name in enumerate(names) if name in classes]):
            return None
        probabilities = self._learner(model).predict(x[rows], {})
        if not np.isfinite(probabilities).all():
            raise DataError("its answers are not finite")
        right = predictions(probabilities) == [classes[names[row]] for row in rows]
        return float(right.sum() / len(self.reference.validation))

    def below_shipped(self, model: Model) -> str:
        """Return how a model that stands in for the shipped head is worse than that; otherwise nothing.

        They are compared on the validation set if it is real, and else on synthetic examples like the head's own.
        """
        learner, prior = self._with_prior(model)
        if prior is None:
            return ""
        if self.simulated:
            key = (learner.supply, prior.features.key)
            if key not in self._synthetic:
                self._synthetic[key] = SyntheticExamples(prior, learner.supply)
            return self._synthetic[key].objection(lambda x: learner.predict(x, {}), model.header.vocabulary)
        if (new := self.score(model)) is None:
            return ""
        old = self.shipped_score(model)
        return f"it scores {new:.3f} in validation, and the shipped head scores {old:.3f}" if new < old else ""

    def shipped_score(self, model: Model) -> float:
        """Return what `score` would be for the head that a model began as, or else for the shipped model."""
        if (prior := self._with_prior(model)[1]) is None:
            return self._untaught_score
        vocabulary = model.header.vocabulary
        x, names = self._validation_set(model.header)
        said = np.array([*map(name_key, vocabulary), ""])[shipped_names(prior, x, vocabulary)]
        return float(np.sum(said == names) / len(self.reference.validation))

    def ceiling(self, vocabulary: Sequence[str]) -> float:
        """Return the highest score that a model with this vocabulary could have."""
        names = set(map(name_key, vocabulary))
        return float(np.mean([name_key(each.appliance) in names for each in self.reference.validation]))

    @property
    def simulated(self) -> bool:
        """Whether scores come from simulated data, which shows only gross failures."""
        return self.reference.simulated

    @cached_property
    def _untaught_score(self) -> float:
        examples = self.reference.validation
        guesses = shipped_classifier().guess([each.observation for each in examples])
        said = np.array([name_key(guess.likeliest) for guess in guesses])
        return float(np.mean(said == [name_key(each.appliance) for each in examples]))

    def _learner(self, model: Model) -> Learner:
        return Learner(model, lambda name: self._store.blobs.get(model.header.files[name]))

    def _feature_map(self, features: FeatureSpec, encoder: BlobRef | None) -> FeatureMap:
        return feature_map(features, partial(self._store.blobs.get, encoder) if encoder else None)

    def _with_prior(self, model: Model) -> tuple[Learner, Prior | None]:
        learner = self._learner(model)
        if not (self.reference.prior and learner.supply):
            return learner, None
        return learner, self.reference.prior(learner.supply, model.header.features.origin)

    def _validation_set(self, header: ModelHeader) -> tuple[Array, list[str]]:
        """Return the features and the names of the examples that a model can read."""
        if header.features.key not in self._validation:
            mapping = self._feature_map(header.features, header.files.get("encoder"))
            usable = [each for each in self.reference.validation if mapping.accepts(each.observation)]
            x = mapping([each.observation for each in usable]) if usable else np.zeros(0)
            self._validation[header.features.key] = x, [name_key(each.appliance) for each in usable]
        return self._validation[header.features.key]

    def _observations(self, public: BlobRef | None) -> Sequence[Observation]:
        return [] if public is None else unpack_observations(self._store.blobs.get(public))

    def _student(self, signature: str) -> tuple[FeatureSpec, bytes | None]:
        if (version := self._store.registry.current(STUDENT)) is None:
            raise SettingError("there is no student yet to use as an encoder; `fedcoord distill` makes one")
        header = self._store.registry.model(version, STUDENT).header
        if signature != header.features.signature:
            raise SettingError(f"the student is an encoder for {header.features.signature}, not for {signature}")
        return header.features, self._store.blobs.get(header.files["encoder"])
