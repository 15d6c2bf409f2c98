"""The coordinator half of a method that another package provides."""

import functools
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from coordinator.methods.averaging import weighted_mean
from coordinator.methods.base import Fleet, Sum, Total
from coordinator.methods.gradient import GradientAggregator
from edge_sdk.core.arrays import Arrays
from edge_sdk.core.sums import Request
from edge_sdk.learning.averaging import nest, unnest, weighted_layout
from edge_sdk.learning.head import corner, grow
from edge_sdk.learning.settings import SumSettings
from edge_sdk.methods import METHOD_PLUGINS
from edge_sdk.methods.base import KNOWN
from edge_sdk.methods.plugin import MODEL, Method, checked_arrays, copied
from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.plugins import PluginError

_SENT = "sent"


class PluginAggregator(GradientAggregator[Method]):
    """Runs `start` and `update` for each group. The state holds `GROUP/model/…`, `GROUP/sent/…` and `GROUP/known`."""

    name: ClassVar[str]

    def __init__(self, settings: Method) -> None:
        if settings.version != type(settings).version:
            raise SettingError(f"version is that of the installed code, {type(settings).version}, and cannot be set")
        SumSettings.__post_init__(settings)  # A plug-in's own checks may not have called these.
        super().__init__(settings)

    def pool(self, fleet: Fleet, group: str) -> str:
        return group

    def prepare(self, state: Arrays, fleet: Fleet) -> Arrays:
        state, classes = dict(state), len(fleet.vocabulary)
        for name, group in fleet.groups.items():
            with METHOD_PLUGINS.running(self.name):
                fresh = self.settings.start(group.shape, classes, np.random.default_rng(fleet.seed))
                model = checked_arrays("start", fresh)
                # Their shapes are kept, so that no code of the plug-in's runs while a round is planned.
                sent = {key: np.array(shape, np.int64) for key, shape in self.settings.sends(_shared(model)).items()}
            known = state.get(f"{name}/{KNOWN}", np.zeros(0, bool))
            if learnt := unnest(f"{name}/{MODEL}", state):
                self._carry_over(learnt, model, grown=classes > len(known))
            state = {key: array for key, array in state.items() if not key.startswith(f"{name}/{_SENT}/")}
            state |= nest(name, nest(MODEL, model) | nest(_SENT, sent) | {KNOWN: grow(known, (classes,))})
        return state

    def resumed(self, state: Arrays, fleet: Fleet, group: str, model: Arrays) -> Arrays | None:
        same = len(model[KNOWN]) == len(fleet.vocabulary)  # Its unsent arrays could not be matched to fewer classes.
        return state | nest(group, model) if same else None

    def sums(self, state: Arrays, fleet: Fleet, step: int) -> list[Sum]:
        planned = []
        for name in fleet.groups if step < self.settings.rounds and fleet.vocabulary else ():
            like = {key: np.empty(shape) for key, shape in unnest(f"{name}/{_SENT}", state).items()}
            request = Request(name, weighted_layout(like, self.settings.max_change))
            planned += self.asked(Sum(request, (name,)), state, fleet, state[f"{name}/{KNOWN}"])
        return planned

    def stepped(self, state: Arrays, totals: Mapping[str, Total], fleet: Fleet) -> Arrays:
        state = dict(state)
        for name, total in totals.items():
            model, (mean, _) = unnest(f"{name}/{MODEL}", state), weighted_mean(total, self.settings.max_change)
            with METHOD_PLUGINS.running(self.name):
                changed = checked_arrays("update", self.settings.update(copied(model), mean))
                model = checked_arrays("update", model | changed, {key: a.shape for key, a in model.items()})
            known = state[f"{name}/{KNOWN}"] | self.learnt(state, fleet, name)
            state |= nest(name, nest(MODEL, model) | {KNOWN: known})
        return state

    def model(self, state: Arrays, fleet: Fleet, group: str) -> Arrays:
        return nest(MODEL, _shared(unnest(f"{group}/{MODEL}", state))) | {KNOWN: state[f"{group}/{KNOWN}"]}

    def _carry_over(self, learnt: Arrays, model: Arrays, grown: bool) -> None:
        def fits(old: tuple[int, ...], new: tuple[int, ...]) -> bool:
            return old == new or (grown and len(old) == len(new) and all(map(int.__le__, old, new)))

        if learnt.keys() != model.keys() or not all(fits(learnt[key].shape, a.shape) for key, a in model.items()):
            raise PluginError(
                f"the model of {self.name} no longer fits what it has learnt; restore its code and settings, or "
                f"start it afresh with `fedcoord rebuild {self.name}`"
            )
        for key, array in learnt.items():
            model[key][corner(array.shape)] = array


@functools.cache
def aggregator_of(name: str, method: type[Method]) -> type[PluginAggregator]:
    """Return the coordinator half of a `Method`."""
    attributes = {"name": name, "settings_type": method, "personal": method.personal}
    return type(f"{method.__name__}Aggregator", (PluginAggregator,), attributes)


def _shared(model: Arrays) -> Arrays:
    return {name: array for name, array in model.items() if not name.startswith("_")}
