"""A method that another package provides: its interface, and the meter half that runs it."""

import dataclasses
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import msgpack
import numpy as np

from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.model import Model, ModelHeader
from edge_sdk.core.settings import from_mapping
from edge_sdk.core.sums import Request
from edge_sdk.learning.averaging import bounded_change, by_examples, nest, unnest
from edge_sdk.learning.head import known_probabilities
from edge_sdk.learning.settings import SumSettings
from edge_sdk.methods import METHOD_PLUGINS
from edge_sdk.methods.base import KNOWN, Contribution, Learner, Local
from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.plugins import PluginError, require_subclass

MODEL = "model"
_MEMORY, _CLASSES = "memory", "classes"


@dataclass(frozen=True)
class Method(SumSettings, ABC):
    """A federated method of your own: both its halves, on numpy arrays. Its fields are its settings.

    In a round each meter runs `train`, the secure sum takes the mean of the results, and the coordinator runs
    `update`. A model is a dictionary of float32 arrays. Those whose names start with `_` stay on the coordinator.
    Every call gets its own copy of the model.
    """

    version: int = 1
    """Give it a new default when a change must not be mixed with the old code. Meters with another stand aside."""
    personal: ClassVar[bool] = False
    """Whether `predict` reads the memory, so that an experiment should score each meter on its own examples."""

    @abstractmethod
    def start(self, shape: tuple[int, ...], classes: int, rng: np.random.Generator) -> Arrays:
        """Return the first model, for examples of this shape.

        It is called again when the fleet gains an appliance, and what was learnt is copied into each array's start.
        """

    @abstractmethod
    def train(self, model: Arrays, x: Array, y: Array, memory: Arrays, rng: np.random.Generator) -> Arrays:
        """On a meter: return the arrays that `sends` declares, each within ±`max_change`.

        Args:
            model: The fleet's.
            x: This meter's examples, one a row.
            y: The class of each, from 0.
            memory: Change it to keep arrays for the next round. It never leaves the meter. It is empty at first, and
                again when the fleet gains an appliance.
            rng: Seeded for this meter and round.
        """

    def sends(self, model: Arrays) -> dict[str, tuple[int, ...]]:
        """Return the shape of each array that `train` returns. By default they are the model's."""
        return {name: array.shape for name, array in model.items()}

    def update(self, model: Arrays, mean: Arrays) -> Arrays:
        """On the coordinator: return the arrays of the model that change. By default the mean is added to them.

        Args:
            model: The present one.
            mean: Of what the meters' `train` returned. With noise, each home's arrays are cut to the length `clip`,
                and the mean is shrunk by its share of noise. In exact sums, homes weigh by their examples.
        """
        return {name: model[name] + change for name, change in mean.items()}

    @abstractmethod
    def predict(self, model: Arrays, x: Array, memory: Arrays) -> Array:
        """Return rows × classes of scores, which a softmax turns into probabilities. A new house has no memory."""


class PluginLearner(Learner[Method]):
    """Runs `train` and `predict`. Each plug-in has a subclass, whose `settings_type` is its `Method`."""

    def __init__(self, model: Model, read_file: Callable[[str], bytes]) -> None:
        self.check(model.header)
        super().__init__(model, read_file)

    @classmethod
    def check(cls, header: ModelHeader) -> None:
        if (wanted := header.settings.get("version")) != (held := cls.settings_type.version):
            raise PluginError(f"the fleet runs version {wanted} of the method {header.method}, and this is {held}")
        with METHOD_PLUGINS.running(header.method):
            from_mapping(cls.settings_type, header.settings, strict=False)

    def contribute(self, requests: Mapping[str, Request], local: Local) -> Contribution:
        if not (requests and len(examples := local.examples)):
            return Contribution({}, local.personal)
        method, memory = self.settings, self._memory(local.personal)
        with METHOD_PLUGINS.running(self.header.method):
            trained = method.train(self._model(), examples.x.copy(), examples.y.copy(), memory, local.rng)
            sent = checked_arrays("train", trained, method.sends(self._model()))
            kept = nest(_MEMORY, checked_arrays("memory", memory))
        sent = bounded_change(sent, dict.fromkeys(sent, np.zeros(())), method.max_change)
        sums = {name: by_examples(sent, request, local.declared) for name, request in requests.items()}
        return Contribution(sums, kept | {_CLASSES: np.array(self.classes)} if kept or local.personal else {})

    def predict(self, x: Array, personal: Arrays) -> Array:
        if not self.arrays[KNOWN].any():
            return np.zeros((len(x), self.classes))
        with METHOD_PLUGINS.running(self.header.method):
            said = self.settings.predict(self._model(), x.copy(), self._memory(personal))
            scores = checked_arrays("predict", {"scores": said}, {"scores": (len(x), self.classes)})["scores"]
        return known_probabilities(scores, self.arrays[KNOWN])

    def _model(self) -> Arrays:
        return copied(unnest(MODEL, self.arrays))

    def _memory(self, personal: Arrays) -> Arrays:
        return copied(unnest(_MEMORY, personal)) if personal.get(_CLASSES) == self.classes else {}


def learner_of(plugin: Any) -> type[PluginLearner]:
    """Return the meter half of a `Method`, or say what is wrong with it."""
    plugin = require_subclass(plugin, Method)
    if inspect.get_annotations(plugin) and "__dataclass_fields__" not in vars(plugin):
        raise SettingError(f"put @dataclass(frozen=True) above {plugin.__name__}, so that its fields are settings")
    for field in dataclasses.fields(plugin):
        if field.default is not dataclasses.MISSING and getattr(plugin, field.name) != field.default:
            raise SettingError(f"write {field.name} with its type, as in `rounds: int = 10`, to change its default")
    defaults = asdict(from_mapping(plugin, {}))
    try:
        msgpack.packb(defaults)
    except TypeError:
        raise SettingError("its settings travel to meters, so each must be a number, text, list or table") from None
    return type(f"{plugin.__name__}Learner", (PluginLearner,), {"settings_type": plugin})


def checked_arrays(what: str, found: Any, shapes: Mapping[str, tuple[int, ...]] | None = None) -> Arrays:
    """Return what a plug-in gave as finite float32 arrays of these shapes, or say how it differs."""
    if not (isinstance(found, Mapping) and all(isinstance(name, str) for name in found)):
        raise SettingError(f"{what} must give a dictionary of named arrays, not {type(found).__name__}")
    arrays = {name: np.array(array, np.float32) for name, array in found.items()}
    given = {name: array.shape for name, array in arrays.items()}
    if shapes is not None and given != {name: tuple(shape) for name, shape in shapes.items()}:
        raise SettingError(f"{what} must give arrays of the shapes {shapes}, not {given}")
    if wild := [name for name, array in arrays.items() if not np.isfinite(array).all()]:
        raise SettingError(f"{what} gave values of {wild[0]} that are not finite")
    return arrays


def copied(arrays: Arrays) -> Arrays:
    """Return arrays that a plug-in is free to change."""
    return {name: array.copy() for name, array in arrays.items()}
