"""Where a meter's side of a round gets its data.

`node` asks a source whether it has anything new, and `trainer` asks for the examples themselves. A waveform meter's are
its labelled events. A meter of watts has its own source, and an experiment gives features that are ready made.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection

import numpy as np

from edge_sdk.core.arrays import Array, pack_arrays, unpack_arrays
from edge_sdk.core.model import ModelHeader
from edge_sdk.core.names import spellings
from edge_sdk.core.observation import unpack_observations
from edge_sdk.features.encoders.plugin import check_plugins
from edge_sdk.features.signatures import harmonics
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.methods.base import Examples
from edge_sdk.methods.classifier import Classifier
from edge_sdk.methods.shipped.classifier import supply_of
from firmware_bridge.core.errors import DataError
from firmware_bridge.core.names import name_key


class ExampleSource(ABC):
    """A meter's data, as its fleet client sees it. All calls come from that client's thread."""

    @abstractmethod
    def revision(self) -> int:
        """Return a number that changes when there is something new to learn from. Called often."""

    @abstractmethod
    def available(self, header: ModelHeader) -> Collection[int]:
        """Return the ids of the examples that suit this model, cheaply; any non-empty collection if unnumbered."""

    @abstractmethod
    def examples(self, classifier: Classifier) -> Examples:
        """Return those examples, under the model's feature map."""

    def taught(self, header: ModelHeader) -> bool:
        """Return whether there is any example at all. The answer must not depend on the model's appliances."""
        return bool(self.available(header))

    def public(self, classifier: Classifier) -> Array:
        """Return the public set under the model's feature map."""
        raise DataError("this meter's kind of data has no public set")

    def unlisted(self, header: ModelHeader) -> Collection[str]:
        """Return the household's appliance names that the model's vocabulary lacks."""
        return ()

    def supply(self) -> int:
        """Return the nominal mains voltage of the examples, 120 or 230; 0 if they do not say."""
        return 0

    def try_out(self, classifier: Classifier) -> None:  # noqa: B027
        """Raise if a model that has just arrived cannot run. The meter then keeps its last good one."""


class StoredExamples(ExampleSource):
    """The labelled events in a meter's store. A name outside the fleet's vocabulary stays at home."""

    def __init__(self, store: MeterStore) -> None:
        self._store = store

    def revision(self) -> int:
        return self._store.examples.revision

    def taught(self, header: ModelHeader) -> bool:
        check_plugins(header.features)
        return bool(self._store.examples.labels())

    def available(self, header: ModelHeader) -> dict[int, int]:
        """Return the class of each example, by its id."""
        check_plugins(header.features)
        classes = {name_key(name): index for index, name in enumerate(header.vocabulary)}
        keys = {example: name_key(name) for example, name in self._store.examples.labels().items()}
        return {example: classes[key] for example, key in keys.items() if key in classes}

    def examples(self, classifier: Classifier) -> Examples:
        """Each example goes through the encoder once. The store keeps its features for later rounds."""
        store, key = self._store, classifier.header.features.key
        classes = self.available(classifier.header)
        if (last := store.db.get("embedded_with")) != key:  # The fleet may bring one new encoder after another.
            store.examples.forget_embeddings(last)
            store.db.set("embedded_with", key)
        ids, x = store.examples.embed(list(classes), key, classifier.feature_map)
        return Examples(x, np.array([classes[example] for example in ids.tolist()], np.int64), ids)

    def public(self, classifier: Classifier) -> Array:
        ref = classifier.header.files["public"]
        key = [classifier.header.features.key, ref.digest]
        kept = self._store.db.get("public_features")
        if kept is not None and kept["key"] == key:
            return unpack_arrays(kept["arrays"])["x"]
        x = classifier.feature_map(unpack_observations(self._store.blobs.get(ref)))
        self._store.db.set("public_features", {"key": key, "arrays": pack_arrays({"x": x})})
        return x

    def unlisted(self, header: ModelHeader) -> list[str]:
        listed = set(map(name_key, header.vocabulary))
        return [name for key, name in spellings(self._store.examples.labels().values()).items() if key not in listed]

    def supply(self) -> int:
        newest = self._store.examples.observation(max(self._store.examples.labels(), default=0))
        return supply_of(newest) if newest and {"s_va", "i_rms_a"} <= harmonics(newest).keys() else 0

    def try_out(self, classifier: Classifier) -> None:
        classifier.try_out()
