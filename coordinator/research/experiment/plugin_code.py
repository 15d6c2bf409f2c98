"""Which code a plug-in's name stands for, so that a cached trial and a worker both answer for the same.

A plug-in's digest covers its package's version and files, and the modules beside it that it imports. The standard
library's `modulefinder` finds those.
"""

import functools
import hashlib
import os
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from modulefinder import ModuleFinder
from pathlib import Path
from typing import Any

from coordinator.research.experiment.cache import PACKAGES, cache_key
from edge_sdk.methods import METHOD_PLUGINS
from firmware_bridge.core.plugins import Offer, PluginError, Plugins

_OF_THE_MACHINE = re.compile(r"^\.\.|^__editable__|-info/|\.pyc$|\.pth$")  # What an installer writes, with its paths.


@dataclass(frozen=True)
class PinnedMethod:
    """A plug-in method as the experiment found it."""

    name: str
    reference: str
    digest: str
    installed: bool
    """If not, the program registered it, and a worker must do the same."""

    @classmethod
    def of(cls, method: str) -> "PinnedMethod | None":
        """Return nothing for a built-in method."""
        if method not in METHOD_PLUGINS:
            return None
        offer = METHOD_PLUGINS.offers()[method][0]
        return cls(method, offer.reference, plugin_digest(METHOD_PLUGINS, method), offer.distribution is not None)

    def restore(self) -> None:
        """Make the name mean the same code in this process, which may be a worker.

        Raises:
            PluginError: That code is not to be had here.
        """
        with suppress(PluginError):
            if not self.installed and METHOD_PLUGINS.offers().get(self.name) != [Offer(self.reference)]:
                METHOD_PLUGINS.register(self.name, self.reference)
            if plugin_digest(METHOD_PLUGINS, self.name) == self.digest:
                return
        raise PluginError(
            f"a worker lacks the method {self.name} ({self.reference}), or has other code for it; define it at the top "
            "level of a file, install the same version on every worker of a cluster, or run one job at a time"
        )


def plugin_digest(plugins: Plugins[Any], name: str) -> str:
    """Return a digest that changes with a plug-in's version and files; nothing for a name that is no plug-in's."""
    return _digest(plugins.load(name), plugins.offers()[name][0]) if name in plugins else ""


@functools.cache
def _digest(loaded: object, offer: Offer) -> str:
    """It is kept for each loaded plug-in, since a file that is edited later does not change the code that runs."""
    module, _, attribute = offer.reference.partition(":")
    file = getattr(sys.modules.get(module), "__file__", None)
    if not (file and Path(file).is_file()) or "<" in attribute:
        return os.urandom(16).hex()  # Typed in, or made by a function: nothing on disk says what it does.
    files, version = _sources(module, Path(file)), ""
    if distribution := offer.distribution:
        version = distribution.version
        listed = (Path(each.locate()) for each in distribution.files or () if not _OF_THE_MACHINE.search(str(each)))
        files |= set(filter(Path.is_file, listed))
    return cache_key(version, attribute, sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in files))


def _sources(module: str, file: Path) -> set[Path]:
    """Return the files of a module's package, and of those beside it that it imports, unless they are installed."""
    depth = module.count(".") + (file.stem == "__init__")
    folder = file.parents[depth]
    names = {module.partition(".")[0] if depth else file.stem}  # A script's module has another name than its file.
    if folder.name not in ("site-packages", "dist-packages"):
        finder = _Finder([str(folder)], excludes=PACKAGES)  # Every key covers our own packages already.
        with suppress(ImportError):
            finder.import_hook(module if depth else file.stem)
        names |= {name.partition(".")[0] for name in (*finder.modules, *finder.badmodules)} - set(PACKAGES)
    return {file} | {path for name in names for end in (".py", "/**/*.py") for path in folder.glob(name + end)}


class _Finder(ModuleFinder):
    """Lists what it cannot look into among its `badmodules`: a folder with no `__init__.py`, or a broken file."""

    def import_module(self, *arguments: Any) -> Any:
        with suppress(AttributeError, SyntaxError):
            return super().import_module(*arguments)
        return None
