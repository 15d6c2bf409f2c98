"""A model, ready to name observations: its feature map in front of its `Learner`.

    observations -> feature map (signature, encoder) -> the method's meter half -> probabilities -> names

It comes from the fleet, from a file (`model_file`), or from a head that was trained on one machine (`alone`).
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.model import BlobRef, Model
from edge_sdk.core.observation import Observation
from edge_sdk.core.profile import FeatureMap
from edge_sdk.core.scores import UNNAMED, predictions
from edge_sdk.features.encoders import feature_map
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.methods.learner import Learner
from edge_sdk.methods.model_file import ModelFile
from firmware_bridge.core.errors import DataError


class Classifier:
    """A model with its feature map and its method's meter half.

    Get one from `load`, `installed` or `train_head`.

    Attributes:
        header: The model's method, settings, vocabulary and feature map.
        version: Its number in the fleet; 0 for one from a file.
    """

    def __init__(
        self,
        model: Model,
        read_blob: Callable[[BlobRef], bytes],
        personal: Arrays | None = None,
        version: int = 0,
    ) -> None:
        self.header = model.header
        self.version = version
        self.personal = personal or {}
        self._read_blob = read_blob
        self.learner = Learner(model, self._read_file)

    @classmethod
    def installed(cls, store: MeterStore, slot: str = "model") -> "Classifier | None":
        """Return the newest model that the fleet has given a meter, or None if there is none yet.

        Args:
            store: The meter's.
            slot: `model` for that of the meter's group, or `student` for the distilled one.
        """
        with store.db.transaction():
            if (entry := store.installed(slot)) is None:
                return None
            model = Model.unpack(store.blobs.get(entry[1]))
            return cls(model, store.blobs.get, store.personal(model.header), entry[0])

    @classmethod
    def load(cls, path: str | Path) -> "Classifier":
        """Return the model in a file from `save`, `fedcoord experiment --save-model` or `fedcoord models --export`.

        Args:
            path: Of a `.model` file.

        Raises:
            Refusal: The file is not a whole model, or its method or plug-in is not installed.
        """
        saved = ModelFile.read(path)
        return cls(saved.model, saved.blobs.__getitem__)

    def save(self, path: str | Path) -> None:
        """Write the model as one file, with its encoder. It holds no example."""
        ModelFile.of(Model(self.header, self.learner.standalone(self.personal)), self._read_file).write(path)

    @property
    def vocabulary(self) -> tuple[str, ...]:
        """The appliance that each column of `probabilities` stands for."""
        return self.header.vocabulary

    @cached_property
    def feature_map(self) -> FeatureMap:
        """The signature and encoder that the model expects."""
        encoder = partial(self._read_file, "encoder") if "encoder" in self.header.files else None
        return feature_map(self.header.features, encoder)

    def names(self, observations: Sequence[Observation]) -> list[str]:
        """Return each observation's likeliest appliance, however unlikely; empty where the model has nothing to say."""
        best = predictions(self.probabilities(observations))
        return ["" if column == UNNAMED else self.vocabulary[column] for column in best]

    def probabilities(self, observations: Sequence[Observation]) -> Array:
        """Return observations × vocabulary; a row of zeros where the model has nothing to say."""
        return self._answers(observations, self.learner.predict, len(self.vocabulary))

    def opinions(self, observations: Sequence[Observation]) -> Array:
        """Return observations × (1 + vocabulary), as `Method.naming_scores` does; zeros for what it cannot read."""
        return self._answers(observations, self.learner.naming_scores, 1 + len(self.vocabulary))

    def _answers(self, observations: Sequence[Observation], ask: Callable[[Array, Arrays], Array], width: int) -> Array:
        answers = np.zeros((len(observations), width))
        readable = [row for row, seen in enumerate(observations) if self.feature_map.accepts(seen)]
        if readable:
            features = self.feature_map([observations[row] for row in readable])
            answers[readable] = ask(features, self.personal)
        return answers

    def try_out(self) -> bool:
        """Return whether the model says anything in a new house, or raise a `Refusal` if it cannot run here."""
        answer = self.learner.predict(np.zeros((1, *self.feature_map.shape), np.float32), {})
        if answer.shape != (1, len(self.vocabulary)) or not np.isfinite(answer).all():
            raise DataError("the model does not give one finite score for each appliance")
        return bool(answer.any())

    def _read_file(self, name: str) -> bytes:
        return self._read_blob(self.header.files[name])
