"""The four kinds of plug-in together: registering one from a program, and saying what is installed.

Each kind has its own `Plugins`, beside the code that uses it. They lie in different layers, so only here can all four
be seen.
"""

import logging
from collections.abc import Iterator
from typing import Any, Literal

from edge_sdk.core.profile import SIGNATURE_PLUGINS
from edge_sdk.features.encoders.plugin import ENCODER_PLUGINS
from edge_sdk.methods import METHOD_PLUGINS
from firmware_bridge.capture.spec import SOURCES
from firmware_bridge.core.plugins import PluginError, Plugins, require_known, strays

_ALL: tuple[Plugins[Any], ...] = (METHOD_PLUGINS, SIGNATURE_PLUGINS, ENCODER_PLUGINS, SOURCES)
KINDS = {plugins.kind: plugins for plugins in _ALL}
_STRAY = f"its entry-point group must be one of {', '.join(f'edge_sdk.{kind}s' for kind in KINDS)}"

_log = logging.getLogger(__name__)


def register(kind: Literal["method", "signature", "encoder", "source"], name: str, plugin: Any) -> None:
    """Give a plug-in a name in this program, with nothing to install. It replaces any other plug-in of that name.

    Args:
        kind: What it is.
        name: Small letters, digits, `_` and `-`, and no built-in one.
        plugin: A subclass of `Method`; a signature, which is a function from an `Observation` to a vector or an
            image; an encoder, which is a function from an image to a vector; or a subclass of `Adc`.

    Raises:
        SettingError: The name is taken or not valid, or the plug-in is not of that kind.
    """
    require_known("the kind of a plug-in", kind, KINDS)
    KINDS[kind].register(name, plugin)


def survey() -> Iterator[dict[str, str]]:
    """Load every plug-in, and yield its `kind`, `name` and `origin`, with its `problem` if it has one."""
    for kind, plugins in KINDS.items():
        for name, offers in sorted(plugins.offers().items()):
            try:
                if not (problem := plugins.objection(name)):
                    plugins.load(name)
            except PluginError as error:
                problem = str(error)
            yield {"kind": kind, "name": name, "origin": " and ".join(map(str, offers)), "problem": problem}
    for group, name, offer in strays(KINDS):
        yield {"kind": group, "name": name, "origin": str(offer), "problem": _STRAY}


def warn_of_ignored() -> None:
    """Name the plug-ins that can never run, so that nobody takes a built-in's results for theirs. None is loaded."""
    for plugins in KINDS.values():
        for name, offers in plugins.offers().items():
            if objection := plugins.objection(name):
                _log.warning("the plug-in %s is ignored: %s", offers[0], objection)
    for _, _, offer in strays(KINDS):
        _log.warning("the plug-in %s is ignored: %s", offer, _STRAY)
