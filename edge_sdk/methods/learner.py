"""One model in a meter's hands. It runs the meter half of the model's `Method`.

The coordinator's counterpart is `coordinator.rounds.aggregator`.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.model import Model
from edge_sdk.core.sums import Request
from edge_sdk.methods import guarded, method_of
from edge_sdk.methods.base import SUPPLY, Contribution, Evaluation, Examples, Local, undeclared_public_set
from edge_sdk.methods.census import CLASSES


class Learner:
    """A model, with the method that made it.

    Args:
        model: As the meters of one group receive it.
        read_file: Returns one of the files that its header lists, by name.

    Raises:
        PluginError: Its method is not installed here, or in another version.
    """

    def __init__(self, model: Model, read_file: Callable[[str], bytes]) -> None:
        self.header = model.header
        self.arrays = model.arrays
        self.read_file = read_file
        self.classes = len(model.header.vocabulary)
        self.method = method_of(model.header)
        self.task = self.method.task_type(self.method, model.header.vocabulary)
        self.cache: dict[str, Any] = {}
        """For the method to keep what it builds from this model, such as an ONNX session."""

    @property
    def supply(self) -> int:
        """The mains voltage whose shipped head this model began as, and so stands in for. Otherwise 0."""
        return int(self.arrays.get(SUPPLY, 0))

    def contribute(self, requests: Mapping[str, Request], local: Local) -> Contribution:
        """Answer a round, with only the appliances that its requests admit. With no requests, personalise the model."""
        admitted = [request.parameters[CLASSES] for request in requests.values() if CLASSES in request.parameters]
        with guarded(self.header.method):
            if admitted:
                local = replace(local, examples=self.task.only(local.examples, admitted[0]))
            if self.method.public_set != "meters":
                local = replace(local, public=undeclared_public_set)
            return self.method.answer_sums(self, requests, local)

    def predict(self, x: Array, personal: Arrays) -> Array:
        """Return rows × classes of probabilities, as `Method.class_probabilities` describes them."""
        with guarded(self.header.method):
            return self.method.class_probabilities(self, x, personal)

    def naming_scores(self, x: Array, personal: Arrays) -> Array:
        """Return rows × (1 + classes), as `Method.naming_scores` describes them."""
        with guarded(self.header.method):
            return self.method.naming_scores(self, x, personal)

    def standalone(self, personal: Arrays) -> Arrays:
        """Return the arrays to save as a file."""
        with guarded(self.header.method):
            return self.method.standalone_model(self, personal)

    def evaluate(self, examples: Examples) -> Evaluation:
        """Score the model as a new house would get it."""
        return self.task.evaluate(self, examples)
