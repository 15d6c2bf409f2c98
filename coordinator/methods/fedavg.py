"""FedAvg, the coordinator half: each weight moves by the mean change of the meters that hold it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

import numpy as np

from coordinator.methods.averaging import server_step, weighted_mean
from coordinator.methods.base import Fleet, Group, Sum, Total
from coordinator.methods.gradient import GradientAggregator
from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.sums import Request
from edge_sdk.learning.averaging import nest, unnest, weighted_layout
from edge_sdk.learning.head import BIAS, WEIGHT, corner, fits, grow, grow_head
from edge_sdk.learning.networks import Network, NetworkSettings
from edge_sdk.methods.base import KNOWN

S = TypeVar("S", bound=NetworkSettings)


class NetworkAggregator(GradientAggregator[S]):
    """One sum for each group, and one network for each family of groups.

    The state holds `FAMILY/weights/…`, `FAMILY/moments/…` and `FAMILY/known`.
    """

    # Adam moves every weight by about as much, which wastes a clipped update's length on those that do not matter.
    noisy_defaults: ClassVar[Mapping[str, Any]] = {
        "optimiser": "sgd",
        "learning_rate": 0.5,
        "image_learning_rate": 0.05,
        "clip": 1.5,
    }

    def default_encoder(self, signature: str) -> str:
        whole = signature == "harmonics" or self.settings.network in ("cnn", "resnet18")
        return "raw" if whole else super().default_encoder(signature)

    def family(self, group: Group) -> str:
        """Name the network that a group trains. Here each group has its own."""
        return group.profile.group

    def pool(self, fleet: Fleet, group: str) -> str:
        return self.family(fleet.groups[group])

    def network(self, group: Group) -> Network:
        """Return the whole of the network that a group trains."""
        kind: str = self.settings.network
        if kind == "auto":
            kind = "linear" if group.features.encoder != "raw" else "cnn" if len(group.shape) == 3 else "mlp"
        return Network(kind, group.shape, self.settings.hidden, group.profile.width)

    def chosen(self, fleet: Fleet, group: str) -> dict[str, Any]:
        return {"network": self.network(fleet.groups[group]).kind}

    def initial(self, network: Network, rng: np.random.Generator) -> Arrays:
        """Return a family's first weights, for no classes yet."""
        return network.initial(0, rng)

    def prepare(self, state: Arrays, fleet: Fleet) -> Arrays:
        state, classes = dict(state), len(fleet.vocabulary)
        for group in fleet.groups.values():
            family = self.family(group)
            weights = unnest(f"{family}/weights", state) or self.initial(
                self.network(group), np.random.default_rng(fleet.seed)
            )
            state |= nest(f"{family}/weights", weights | grow_head(weights, classes))
            state[f"{family}/{KNOWN}"] = grow(state.get(f"{family}/{KNOWN}", np.zeros(0, bool)), (classes,))
        return state

    def resumed(self, state: Arrays, fleet: Fleet, group: str, model: Arrays) -> Arrays | None:
        family = self.family(fleet.groups[group])
        weights = {name: array.copy() for name, array in unnest(f"{family}/weights", state).items()}
        if not fits(model, self.part(state, fleet.groups[group])):
            return None
        for name, array in weights.items():
            array[corner(model[name].shape)] = model[name]
        return state | nest(f"{family}/weights", weights) | {f"{family}/{KNOWN}": model[KNOWN]}

    def sums(self, state: Arrays, fleet: Fleet, step: int) -> list[Sum]:
        if step >= self.settings.rounds or not fleet.vocabulary:
            return []
        planned = []
        for name, group in fleet.groups.items():
            changes = Sum(Request(name, weighted_layout(self.part(state, group), self.settings.max_change)), (name,))
            planned += self.asked(changes, state, fleet, state[f"{self.family(group)}/{KNOWN}"])
        return planned

    def stepped(self, state: Arrays, totals: Mapping[str, Total], fleet: Fleet) -> Arrays:
        state = dict(state)
        for family, members in self.families(totals, fleet).items():
            weights = unnest(f"{family}/weights", state)
            means = [weighted_mean(totals[name], self.settings.max_change) for name in members]
            change = {name: _mean_over_holders(name, means, array.shape) for name, array in weights.items()}
            weights, moments = server_step(weights, change, unnest(f"{family}/moments", state), self.settings)
            state |= nest(f"{family}/weights", weights) | nest(f"{family}/moments", moments)
            for name in members:
                state[f"{family}/{KNOWN}"] = state[f"{family}/{KNOWN}"] | self.learnt(state, fleet, name)
        return state

    def model(self, state: Arrays, fleet: Fleet, group: str) -> Arrays:
        member = fleet.groups[group]
        return self.part(state, member) | {KNOWN: state[f"{self.family(member)}/{KNOWN}"]}

    def part(self, state: Arrays, group: Group) -> Arrays:
        """Return the slice of its family's weights that a group holds."""
        weights = unnest(f"{self.family(group)}/weights", state)
        network = replace(self.network(group), width=group.profile.width)
        shapes = network.shapes() | {WEIGHT: (len(weights[BIAS]), network.features)}
        return {name: array[corner(shapes.get(name, ()))] for name, array in weights.items()}

    def families(self, totals: Mapping[str, Total], fleet: Fleet) -> dict[str, list[str]]:
        """Return the groups whose sums completed, by family."""
        families: dict[str, list[str]] = {}
        for name in sorted(totals):
            families.setdefault(self.family(fleet.groups[name]), []).append(name)
        return families


class FedAvg(NetworkAggregator[NetworkSettings]):
    """Averages within each group."""

    settings_type = NetworkSettings


def _mean_over_holders(name: str, means: list[tuple[Arrays, float]], shape: tuple[int, ...]) -> Array:
    total, weights = np.zeros(shape), np.zeros(shape)
    for change, weight in means:
        held = corner(change[name].shape)
        total[held] += weight * change[name]
        weights[held] += weight
    mean: Array = np.divide(total, weights, out=total, where=weights > 0)
    return mean
