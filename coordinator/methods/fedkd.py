"""FedKD, the coordinator half (§3.3 of the paper): soft labels across the fleet, heads within each group."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from coordinator.methods.averaging import ROUNDING, server_step, weighted_mean
from coordinator.methods.base import Fleet, Group, ImplausibleSum, Sum, Total
from coordinator.methods.gradient import GradientAggregator
from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.extras import naming_extras
from edge_sdk.core.sums import Request
from edge_sdk.learning.averaging import WEIGHTED, nest, unnest, weighted_layout
from edge_sdk.learning.head import fits, grow, grow_head
from edge_sdk.learning.networks import Network
from edge_sdk.methods.base import KNOWN
from edge_sdk.methods.fedkd import AVERAGED, ROUND, SOFT_LABELS, STATISTICS, FedKDSettings

_HEADS = "heads/"


class FedKD(GradientAggregator[FedKDSettings]):
    """The state holds the fleet's `soft_labels`, `known` and `round`, and each group's weights."""

    settings_type = FedKDSettings
    needs_public = meters_need_public = joins_signatures = True
    alone: ClassVar[Mapping[str, Any]] = {"min_holders": 1, "distillation": 0.0}
    sums_a_round = 2
    # A head that starts from a home's own solution, or that Adam trains, spends its clip on what suits that home alone.
    noisy_defaults: ClassVar[Mapping[str, Any]] = {
        "optimiser": "sgd",
        "learning_rate": 3.0,
        "ridge_start": False,
        "clip": 10.0,
    }

    def prepare(self, state: Arrays, fleet: Fleet) -> Arrays:
        state, classes = {ROUND: np.array(0), KNOWN: np.zeros(0, bool)} | state, len(fleet.vocabulary)
        labels = state.get(SOFT_LABELS)
        if labels is None or len(labels) != fleet.public_size:
            labels = np.zeros((0, 0), np.float32)
        state[SOFT_LABELS] = grow(labels, (fleet.public_size, classes))
        state[KNOWN] = grow(state[KNOWN], (classes,))
        for name, group in fleet.groups.items():
            weights = unnest(f"{name}/weights", state) or self._first_weights(group, fleet.seed)
            state |= nest(f"{name}/weights", weights | grow_head(weights, classes))
            state.setdefault(f"{name}/{AVERAGED}", np.array(0))
        return state

    def resumed(self, state: Arrays, fleet: Fleet, group: str, model: Arrays) -> Arrays | None:
        if not (fits(model, weights := unnest(f"{group}/weights", state)) and model[AVERAGED]):
            return None
        number, known = state[ROUND] + 1, state[KNOWN] | grow(model[KNOWN], state[KNOWN].shape)
        own = nest("weights", {name: model[name] for name in weights}) | {AVERAGED: number}
        return state | nest(group, own) | {ROUND: number, KNOWN: known}

    def sums(self, state: Arrays, fleet: Fleet, step: int) -> list[Sum]:
        if step >= self.settings.rounds or not (fleet.vocabulary and fleet.groups):
            return []
        # Only the proportions of soft labels matter, so with noise every home's are cut to the same length.
        request = Request(SOFT_LABELS, weighted_layout({SOFT_LABELS: state[SOFT_LABELS]}, 1.0))
        planned = [Sum(request, tuple(fleet.groups), clip=1.0), *self.head_sums(state, fleet)]
        return [asked for each in planned for asked in self.asked(each, state, fleet, state[KNOWN])]

    def head_sums(self, state: Arrays, fleet: Fleet) -> list[Sum]:
        """Plan a sum for each group. One with too few meters is skipped, and their heads stay local."""
        layouts = {
            name: weighted_layout(_trained(unnest(f"{name}/weights", state)), self.settings.max_change)
            for name in fleet.groups
        }
        return [Sum(Request(_HEADS + name, layout), (name,)) for name, layout in layouts.items()]

    def stepped(self, state: Arrays, totals: Mapping[str, Total], fleet: Fleet) -> Arrays:
        state = state | {ROUND: state[ROUND] + 1}
        for name, total in totals.items():
            if name == SOFT_LABELS:
                labels = _denoised_labels(total) if total.noise else _mean_labels(total)
                state[SOFT_LABELS] = grow(labels, state[SOFT_LABELS].shape)  # (10)
                state[KNOWN] = state[KNOWN] | self.learnt(state, fleet, next(iter(fleet.groups)))
            else:
                state |= self._averaged(state, name.removeprefix(_HEADS), total)
        return state

    def model(self, state: Arrays, fleet: Fleet, group: str) -> Arrays:
        shared = {name: state[name] for name in (SOFT_LABELS, KNOWN, ROUND)}
        return unnest(f"{group}/weights", state) | shared | {AVERAGED: state[f"{group}/{AVERAGED}"]}

    def _averaged(self, state: Arrays, group: str, total: Total) -> Arrays:
        change, _ = weighted_mean(total, self.settings.max_change)  # (11)
        before = unnest(group, state)
        weights, moments = server_step(unnest("weights", before), change, unnest("moments", before), self.settings)
        return nest(group, nest("weights", weights) | nest("moments", moments) | {AVERAGED: state[ROUND]})

    def _first_weights(self, group: Group, seed: int) -> Arrays:
        if "network" in (parameters := group.features.parameters):
            with naming_extras():
                from edge_sdk.learning.pretrained import pretrained_arrays

            return pretrained_arrays(parameters["network"], parameters["weights"])
        kind: str = self.settings.network
        if kind == "auto":
            kind = "linear" if group.features.encoder != "raw" else "cnn" if len(group.shape) == 3 else "mlp"
        return Network(kind, group.shape, self.settings.hidden).initial(0, np.random.default_rng(seed))


def _trained(weights: Arrays) -> Arrays:
    return {name: array for name, array in weights.items() if not name.startswith(STATISTICS)}


def _denoised_labels(total: Total) -> Array:
    """Keep what stands out of the noise."""
    labels = np.maximum(unnest(WEIGHTED, total.arrays)[SOFT_LABELS] - total.deviation, 0)
    return np.asarray(labels / max(labels.sum(axis=1).max(initial=0), 1e-9), np.float32)


def _mean_labels(total: Total) -> Array:
    mean, weight = weighted_mean(total, 1.0)
    labels = mean[SOFT_LABELS]
    slack = total.meters * labels.shape[1] * ROUNDING / weight
    if labels.min(initial=0) < 0 or labels.sum(axis=1).max(initial=0) > 1 + slack:
        raise ImplausibleSum("the soft labels are not a weighted sum of probabilities")
    return labels.astype(np.float32)
