"""FedAvg (McMahan et al. 2017): each meter trains its group's network, and each weight moves by their mean change.

The network is an extractor and a linear head (`edge_sdk.learning.networks`). `fedprox`, `fedcacp`, `heterofl` and
`fedfd` are subclasses, so it is written for a *family*: the groups that train one network, each perhaps only a slice.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from edge_sdk.core.arrays import Array, Arrays, corner, grow, nest, unnest
from edge_sdk.core.sums import Request
from edge_sdk.learning.extractors import extractor_type, pulled
from edge_sdk.learning.head import BIAS, WEIGHT, fits, grow_head, head_gradients, head_logits, known_probabilities
from edge_sdk.learning.losses import Loss, cross_entropy
from edge_sdk.learning.networks import Network, NetworkSettings
from edge_sdk.learning.optimisers import OPTIMISERS, SGD, batches
from edge_sdk.methods.averaging import bounded_change, by_examples, mean_request, server_step, weighted_mean
from edge_sdk.methods.base import KNOWN, Contribution, Export, Fleet, Group, Local, Sum, Total
from edge_sdk.methods.learner import Learner
from edge_sdk.methods.method import Method


def network_for(settings: NetworkSettings, group: Group) -> Network:
    """Return the network that the settings name, at full width. `auto` gives a head alone to an encoder's features."""
    kind: str = settings.network
    if kind == "auto" and group.features.encoder != "raw":
        kind = "linear"
    elif kind == "auto":
        kind = "cnn" if len(group.shape) == 3 else "mlp"
    return Network(kind, group.shape, settings.hidden)


def optimiser_for(settings: NetworkSettings, parameters: Arrays) -> SGD:
    """Return the optimiser that the settings name."""
    return OPTIMISERS[settings.optimiser](parameters, settings.learning_rate, settings.weight_decay)


@dataclass(frozen=True)
class FedAvg(NetworkSettings, Method):
    """The `[fedavg]` table. The state holds `FAMILY/weights/…`, `FAMILY/moments/…` and `FAMILY/known`."""

    # Adam moves every weight by about as much, which wastes a clipped update's length on those that do not matter.
    noisy_defaults: ClassVar[Mapping[str, Any]] = {
        "optimiser": "sgd",
        "learning_rate": 0.5,
        "image_learning_rate": 0.05,
        "clip": 1.5,
    }

    # The meter half. While its group has no model, a meter trains and uses its own.

    @property
    def pull(self) -> float:
        """How strongly training is held to the model that it started from."""
        return 0.0

    def answer_sums(self, learner: Learner, requests: Mapping[str, Request], local: Local) -> Contribution:
        if not len(local.examples) or (learner.arrays[KNOWN].any() and not requests):
            return Contribution({})
        start = learner.arrays if requests else _in_use(learner, local.personal)
        trained = self.fitted(start, local.examples.x, local.examples.y, local.rng)
        if requests:
            return Contribution(self.changes(learner, requests, trained, local))
        return Contribution({}, trained | {KNOWN: learner.task.holdings(local.examples)})

    def class_probabilities(self, learner: Learner, x: Array, personal: Arrays) -> Array:
        arrays = _in_use(learner, personal)
        features = extractor_type(arrays)(arrays, self).features(x)
        return known_probabilities(head_logits(arrays, features), arrays[KNOWN])

    def changes(
        self, learner: Learner, requests: Mapping[str, Request], trained: Arrays, local: Local
    ) -> dict[str, Arrays]:
        """Answer each request with the trained weights less the received ones, weighed by the home's examples."""
        change = bounded_change(trained, learner.arrays, self.max_change)
        return {name: by_examples(change, request, local.declared) for name, request in requests.items()}

    def fitted(
        self, start: Arrays, x: Array, targets: Array, rng: np.random.Generator, loss: Loss = cross_entropy
    ) -> Arrays:
        """Return the extractor and head after a round's epochs. `targets` has what `loss` takes for each row of `x`."""
        extractor, head = extractor_type(start)(start, self, self.pull), grow_head(start, len(start[BIAS]))
        optimiser = optimiser_for(self, head)
        for _ in range(self.epochs):
            for rows in batches(len(x), self.batch_size, rng):
                features = extractor.forward(x[rows])
                _, by_logits = loss(head_logits(head, features), targets[rows])
                extractor.step(by_logits @ head[WEIGHT])
                optimiser.step(pulled(head_gradients(features, by_logits), head, start, self.pull))
        return extractor.arrays() | head

    # The coordinator half.

    def whole_network(self, group: Group) -> Network:
        """Return the network of a group's family."""
        return replace(network_for(self, group), width=group.profile.width)

    def first_weights(self, network: Network, rng: np.random.Generator) -> Arrays:
        """Return a family's first weights, for no classes yet."""
        return network.initial(0, rng)

    def prepare_state(self, state: Arrays, fleet: Fleet) -> Arrays:
        state, classes = dict(state), len(fleet.vocabulary)
        for group in fleet.groups.values():
            family = self.family_of(group)
            weights = unnest(f"{family}/weights", state)
            if not weights:
                weights = self.first_weights(self.whole_network(group), np.random.default_rng(fleet.seed))
            state |= nest(f"{family}/weights", weights | grow_head(weights, classes))
            state[f"{family}/{KNOWN}"] = grow(state.get(f"{family}/{KNOWN}", np.zeros(0, bool)), (classes,))
        return state

    def plan_sums(self, state: Arrays, fleet: Fleet, step: int) -> list[Sum]:
        sums = []
        for name, group in fleet.groups.items():
            request = mean_request(name, self.slice_of(state, group), self.max_change)
            sums.append(Sum(request, (name,), known=state[f"{self.family_of(group)}/{KNOWN}"]))
        return sums

    def apply_totals(self, state: Arrays, totals: Mapping[str, Total], fleet: Fleet) -> Arrays:
        state = dict(state)
        for family, groups in self.families(totals, fleet).items():
            weights = unnest(f"{family}/weights", state)
            means = [weighted_mean(totals[group], self.max_change) for group in groups]
            change = {name: _mean_over_holders(name, means, array.shape) for name, array in weights.items()}
            weights, moments = server_step(weights, change, unnest(f"{family}/moments", state), self)
            state |= nest(f"{family}/weights", weights) | nest(f"{family}/moments", moments)
            state[f"{family}/{KNOWN}"] = state[f"{family}/{KNOWN}"] | self.teachable_classes(state, fleet, groups[0])
        return state

    def export_model(self, state: Arrays, fleet: Fleet, group: str) -> Export:
        member = fleet.groups[group]
        known = state[f"{self.family_of(member)}/{KNOWN}"]
        return Export(self.slice_of(state, member) | {KNOWN: known}, taught=bool(known.any()))

    def resume_from(self, state: Arrays, fleet: Fleet, group: str, model: Arrays) -> Arrays | None:
        if not fits(model, self.slice_of(state, fleet.groups[group])):
            return None
        family = self.family_of(fleet.groups[group])
        weights = {name: array.copy() for name, array in unnest(f"{family}/weights", state).items()}
        for name, array in weights.items():
            array[corner(model[name].shape)] = model[name]
        return state | nest(f"{family}/weights", weights) | {f"{family}/{KNOWN}": model[KNOWN]}

    def default_encoder(self, signature: str) -> str:
        learns_features = signature == "harmonics" or self.network in ("cnn", "resnet18")
        return "raw" if learns_features else super().default_encoder(signature)

    def resolved_settings(self, group: Group) -> dict[str, Any]:
        return {"network": self.whole_network(group).kind}

    def slice_of(self, state: Arrays, group: Group) -> Arrays:
        """Return the part of its family's weights that a group holds: the leading corner of each array."""
        weights = unnest(f"{self.family_of(group)}/weights", state)
        network = replace(self.whole_network(group), width=group.profile.width)
        shapes = network.shapes() | {WEIGHT: (len(weights[BIAS]), network.features)}
        return {name: array[corner(shapes.get(name, ()))] for name, array in weights.items()}

    def families(self, totals: Mapping[str, Total], fleet: Fleet) -> dict[str, list[str]]:
        """Return the groups whose sums completed, by family."""
        families: dict[str, list[str]] = {}
        for name in sorted(totals):
            families.setdefault(self.family_of(fleet.groups[name]), []).append(name)
        return families


def _in_use(learner: Learner, personal: Arrays) -> Arrays:
    """Return the group's model or, until that has been trained, this meter's own."""
    if learner.arrays[KNOWN].any() or not personal:
        return learner.arrays
    return personal | grow_head(personal, learner.classes) | {KNOWN: grow(personal[KNOWN], (learner.classes,))}


def _mean_over_holders(name: str, means: list[tuple[Arrays, float]], shape: tuple[int, ...]) -> Array:
    """Average one array's changes, each value over the groups whose slices hold it. `means` is by `weighted_mean`."""
    total, weights = np.zeros(shape), np.zeros(shape)
    for change, weight in means:
        held = corner(change[name].shape)
        total[held] += weight * change[name]
        weights[held] += weight
    mean: Array = np.divide(total, weights, out=total, where=weights > 0)
    return mean
