"""The coordinator half of every method."""

import pkgutil
from collections.abc import Mapping
from typing import Any

from coordinator.methods.base import Aggregator, is_private
from edge_sdk.core.extras import naming_extras
from edge_sdk.core.settings import from_mapping
from edge_sdk.methods import METHOD_PLUGINS
from firmware_bridge.core.errors import SettingError

_AGGREGATORS = {
    "heads": "heads:Heads",
    "ridge": "ridge:Ridge",
    "fedavg": "fedavg:FedAvg",
    "fedprox": "fedprox:FedProx",
    "fedkd": "fedkd:FedKD",
    "fedmd": "fedmd:FedMD",
    "fedcacp": "fedcacp:FedCACP",
    "heterofl": "heterofl:HeteroFL",
    "fedfd": "fedfd:FedFD",
    "fedtp": "fedtp:FedTP",
    "separator": "separator:TypeVectors",
}
_WITH_NOISE = {"ridge": "ridge_steps:RidgeSteps"}
"""The methods whose noisy sums are of another kind than their exact ones."""
METHODS = tuple(_AGGREGATORS)
USUAL_METHODS = {
    "blocks": "heads",
    "harmonics": "ridge",
    "vi": "heads",
    "mtf": "heads",
    "power": "",
    "current": "fedavg",
}
"""By signature: the method that runs unless another is named. A plug-in's signature has `PLUGINS_METHOD`."""
PLUGINS_METHOD = "fedavg"


def is_method(name: str) -> bool:
    """Whether a method is built in or a plug-in's."""
    return name in METHODS or name in METHOD_PLUGINS


def aggregator_type(method: str) -> type[Aggregator[Any]]:
    """Return the class of a method's coordinator half, whose attributes say what the method can do."""
    if method not in _AGGREGATORS:
        from coordinator.methods.plugin import aggregator_of

        METHOD_PLUGINS.require(method, METHODS)
        plugin: Any = METHOD_PLUGINS.load(method).settings_type
        return aggregator_of(method, plugin)
    with naming_extras():
        cls: type[Aggregator[Any]] = pkgutil.resolve_name(f"{__name__}.{_AGGREGATORS[method]}")
    return cls


def aggregator_for(method: str, settings: Mapping[str, Any]) -> Aggregator[Any]:
    """Return the coordinator half of a method, with `settings` checked and laid over its defaults."""
    cls = aggregator_type(method)
    if is_private(settings):
        cls = pkgutil.resolve_name(f"{__name__}.{_WITH_NOISE[method]}") if method in _WITH_NOISE else cls
        settings = {**cls.noisy_defaults, **settings}
    with naming_extras() if method in METHODS else METHOD_PLUGINS.running(method, SettingError):
        try:
            return cls(from_mapping(cls.settings_type, settings))
        except SettingError as error:
            raise SettingError(f"{method}: {error}") from None
