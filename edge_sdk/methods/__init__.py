"""The learning methods, each in one file with its meter half and its coordinator half.

Every method is a sum: a meter turns its examples into arrays, and the coordinator turns their secure sum into the next
model. Built-in methods and plug-ins are subclasses of the same `Method`. Read in this order:

1. `method`, the interface; `base`, the values that pass through it; and `tasks`, what an example is.
2. What methods share: `averaging`, `census`, `steps` and `accumulator`.
3. The methods: `heads` (the default), `ridge` and `exact_ridge`, then `fedavg` and the five that build on its networks
   (`fedprox`, `fedcacp`, `heterofl`, `fedfd`, `fedkd`), `fedmd`, and for meters of watts `fedtp/` and `separator/`.
4. Using a model: `learner` runs a method's meter half, `classifier` adds the feature map, `model_file` saves one, and
   `alone` trains one without a fleet. `shipped/` is the model that every meter starts with.

This module finds a method by its name. It imports a method's file only then, so a meter loads just the one that its
fleet runs, and a coordinator half imports scipy or torch only inside the call that needs it.
"""

import dataclasses
import inspect
import pkgutil
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import msgpack

from edge_sdk.core.extras import naming_extras
from edge_sdk.core.model import ModelHeader
from edge_sdk.core.settings import from_mapping
from edge_sdk.learning.settings import SumSettings
from edge_sdk.methods.base import ImplausibleSum
from edge_sdk.methods.method import Method, is_private
from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.plugins import PluginError, Plugins, require_subclass

_BUILT_IN = {
    "heads": "heads:Heads",
    "ridge": "ridge:Ridge",
    "fedavg": "fedavg:FedAvg",
    "fedprox": "fedprox:FedProx",
    "fedkd": "fedkd:FedKD",
    "fedmd": "fedmd:FedMD",
    "fedcacp": "fedcacp:FedCACP",
    "heterofl": "heterofl:HeteroFL",
    "fedfd": "fedfd:FedFD",
    "fedtp": "fedtp.method:FedTP",
    "separator": "separator.method:TypeVectors",
}
METHODS = tuple(_BUILT_IN)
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

_RUN_AS = {"student": "fedavg"}
"""No fleet trains these, but their models are laid out as another method's."""
_RESERVED = "local central fleet privacy encoders distill methods? tables? variant settings format"
"""Patterns. A method's name is also that of a row of results, and of a table in a settings file."""
_CALLED_BY = {"predict": "class_probabilities", "start": "prepare_state", "train": "answer_sums"}
"""The calls that a plug-in must define, unless it replaces the one that makes them."""


def _checked_plugin(plugin: Any) -> type[Method]:
    """Return a plug-in's class, or say what is wrong with it."""
    plugin = require_subclass(plugin, Method)
    inherited = {name for name in vars(Method) if getattr(plugin, name, None) is getattr(Method, name)}
    missing = [call for call, caller in _CALLED_BY.items() if call in inherited and caller in inherited]
    if missing:
        raise SettingError(f"{plugin.__name__} must define {' and '.join(missing)}")
    if inspect.get_annotations(plugin) and "__dataclass_fields__" not in vars(plugin):
        raise SettingError(f"put @dataclass(frozen=True) above {plugin.__name__}, so that its fields are settings")
    for field in dataclasses.fields(plugin):
        if field.default is not dataclasses.MISSING and getattr(plugin, field.name) != field.default:
            raise SettingError(f"write {field.name} with its type, as in `rounds: int = 10`, to change its default")
    defaults = dataclasses.asdict(from_mapping(plugin, {}))
    try:
        msgpack.packb(defaults)
    except TypeError:
        raise SettingError("its settings travel to meters, so each must be a number, text, list or table") from None
    checked: type[Method] = plugin
    return checked


METHOD_PLUGINS = Plugins("method", (*METHODS, *_RUN_AS, *_RESERVED.split()), _checked_plugin)


def is_method(name: str) -> bool:
    """Whether a fleet can train a method of this name, built in or a plug-in."""
    return name in METHODS or name in METHOD_PLUGINS


def method_type(name: str) -> type[Method]:
    """Return the class of a method that a user has named, or raise a `SettingError` that suggests the nearest."""
    METHOD_PLUGINS.require(name, METHODS)
    return _load(name)


def configured(name: str, settings: Mapping[str, Any]) -> Method:
    """Return a method with a user's settings, checked and laid over its defaults."""
    cls = method_type(name)
    if is_private(settings):
        settings = {**cls.noisy_defaults, **settings}
    with guarded(name, SettingError):
        try:
            method = from_mapping(cls, settings)
            SumSettings.__post_init__(method)  # A plug-in's own checks may not have called these.
            if method.version != cls.version:
                raise SettingError(f"version is that of the installed code, {cls.version}, and cannot be set")
        except SettingError as error:
            raise SettingError(f"{name}: {error}") from None
    return method


def method_of(header: ModelHeader) -> Method:
    """Return the method behind a model, with the settings that it was trained under.

    Raises:
        PluginError: The method is not installed here, or in another version.
    """
    cls = _load(_RUN_AS.get(header.method, header.method))
    wanted = header.settings.get("version", 1)
    if wanted != cls.version:
        raise PluginError(f"the fleet runs version {wanted} of the method {header.method}, and this is {cls.version}")
    with guarded(header.method):
        return from_mapping(cls, header.settings, strict=False)


def guarded(name: str, *passed: type[Exception]) -> AbstractContextManager[None]:
    """Surround a call into a method.

    Whatever a plug-in raises, but for `ImplausibleSum` and `passed`, becomes one `PluginError` that gives the line.
    A built-in method that lacks a library names the extra to install.
    """
    if name in METHODS or name in _RUN_AS:
        return naming_extras()
    return METHOD_PLUGINS.running(name, ImplausibleSum, *passed)


def _load(name: str) -> type[Method]:
    if name not in METHODS:
        return METHOD_PLUGINS.load(name)
    cls: type[Method] = pkgutil.resolve_name(f"{__name__}.{_BUILT_IN[name]}")
    return cls
