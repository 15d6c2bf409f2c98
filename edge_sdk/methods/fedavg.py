"""FedAvg (McMahan et al. 2017), the meter half: train the group's model on local examples, send the change."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.model import Model
from edge_sdk.core.sums import Request
from edge_sdk.learning.averaging import bounded_change, by_examples
from edge_sdk.learning.extractors import extractor_type, pulled
from edge_sdk.learning.head import WEIGHT, grow, grow_head, head_gradients, head_logits, known_probabilities
from edge_sdk.learning.losses import cross_entropy
from edge_sdk.learning.networks import NetworkSettings
from edge_sdk.learning.optimisers import OPTIMISERS, SGD, batches
from edge_sdk.methods.base import KNOWN, Contribution, Learner, Local

S = TypeVar("S", bound=NetworkSettings)


class NetworkLearner(Learner[S]):
    """Trains an extractor and a head. While its group has no model, a meter trains and uses its own."""

    def __init__(self, model: Model, read_file: Callable[[str], bytes]) -> None:
        super().__init__(model, read_file)
        self.extractor = extractor_type(self.arrays)

    @property
    def pull(self) -> float:
        """How strongly training is held to the model that it started from."""
        return 0.0

    def contribute(self, requests: Mapping[str, Request], local: Local) -> Contribution:
        if not len(local.examples):
            return Contribution({}, local.personal)
        if requests:
            return Contribution(self.answer(requests, self.train(self.arrays, local), local), local.personal)
        if self.arrays[KNOWN].any():
            return Contribution({})
        return Contribution({}, self.train(self.in_use(local.personal), local) | {KNOWN: self.holdings(local.examples)})

    def predict(self, x: Array, personal: Arrays) -> Array:
        arrays = self.in_use(personal)
        features = self.extractor(arrays, self.settings).features(x)
        return known_probabilities(head_logits(arrays, features), arrays[KNOWN])

    def train(self, start: Arrays, local: Local) -> Arrays:
        """Return the extractor and head after a round's epochs."""
        extractor, head = self.extractor(start, self.settings, self.pull), grow_head(start, self.classes)
        optimiser, x, y = self.optimiser(head), local.examples.x, local.examples.y
        for _ in range(self.settings.epochs):
            for rows in batches(len(x), self.settings.batch_size, local.rng):
                features = extractor.forward(x[rows])
                _, by_logits = cross_entropy(head_logits(head, features), y[rows])
                extractor.step(by_logits @ head[WEIGHT])
                optimiser.step(pulled(head_gradients(features, by_logits), head, start, self.pull))
        return extractor.arrays() | head

    def answer(self, requests: Mapping[str, Request], trained: Arrays, local: Local) -> dict[str, Arrays]:
        """Return the weighted change."""
        change = bounded_change(trained, self.arrays, self.settings.max_change)
        return {name: by_examples(change, request, local.declared) for name, request in requests.items()}

    def in_use(self, personal: Arrays) -> Arrays:
        """Return the group's model or, until that has been trained, this meter's own."""
        if self.arrays[KNOWN].any() or not personal:
            return self.arrays
        return personal | grow_head(personal, self.classes) | {KNOWN: grow(personal[KNOWN], (self.classes,))}

    def optimiser(self, parameters: Arrays) -> SGD:
        """Return the optimiser that the settings name."""
        settings = self.settings
        return OPTIMISERS[settings.optimiser](parameters, settings.learning_rate, settings.weight_decay)


class FedAvgLearner(NetworkLearner[NetworkSettings]):
    """Plain local training."""

    settings_type = NetworkSettings
