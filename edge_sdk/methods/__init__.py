"""The meter half of every method. A method's module is imported only when a model names it."""

import pkgutil
from collections.abc import Callable
from typing import Any

from edge_sdk.core.extras import naming_extras
from edge_sdk.core.model import Model
from edge_sdk.methods.base import Learner
from firmware_bridge.core.plugins import Plugins

_LEARNERS = {
    "heads": "heads:HeadsLearner",
    "ridge": "ridge:RidgeLearner",
    "fedavg": "fedavg:FedAvgLearner",
    "fedprox": "fedprox:FedProxLearner",
    "fedkd": "fedkd:FedKDLearner",
    "fedmd": "fedkd:FedKDLearner",
    "fedcacp": "fedcacp:FedCACPLearner",
    "heterofl": "heterofl:HeteroFLLearner",
    "fedfd": "heterofl:HeteroFLLearner",
    "fedtp": "fedtp.learner:FedTPLearner",
    "separator": "separator.learner:SeparatorLearner",
    "student": "fedavg:FedAvgLearner",
}
# A method's name is also that of a row of results, and of a table in a settings file.
_RESERVED = (
    "local",
    "central",
    "fleet",
    "privacy",
    "encoders",
    "distill",
    "methods?",
    "tables?",
    "variant",
    "settings",
    "format",
)


def _adopted(plugin: Any) -> type[Learner[Any]]:
    from edge_sdk.methods.plugin import learner_of

    return learner_of(plugin)


METHOD_PLUGINS = Plugins("method", (*_LEARNERS, *_RESERVED), _adopted)


def learner_type(method: str) -> type[Learner[Any]]:
    """Return the class of a method's meter half, or raise `PluginError`."""
    if method not in _LEARNERS:
        return METHOD_PLUGINS.load(method)
    with naming_extras():
        learner: type[Learner[Any]] = pkgutil.resolve_name(f"{__name__}.{_LEARNERS[method]}")
    return learner


def learner_for(model: Model, read_file: Callable[[str], bytes]) -> Learner[Any]:
    """Return the meter half of the model's method. `read_file` opens the files that its header lists."""
    with naming_extras():
        return learner_type(model.header.method)(model, read_file)
