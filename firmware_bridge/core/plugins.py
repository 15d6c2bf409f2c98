"""Methods, signatures, encoders and sources that other packages provide. docs/extending.md shows each kind.

A name is only ever looked up among what is installed or registered on this machine. It is never taken for a module,
so a name that came over the network cannot make a meter import anything else. A built-in name is not looked up at all.
"""

import functools
import pkgutil
import re
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from firmware_bridge.core.errors import SettingError

if TYPE_CHECKING:
    from importlib.metadata import Distribution

T = TypeVar("T")
_NAME = re.compile(r"[a-z][a-z0-9_-]{1,31}")
_OURS = re.compile(r"edge[-_.]?sdk\b", re.IGNORECASE)


class PluginError(SettingError):
    """A plug-in is missing, or does not work."""


@dataclass(frozen=True)
class Offer:
    """Where a plug-in comes from."""

    reference: str
    """`module:attribute`."""
    distribution: "Distribution | None" = None
    """None for one that the running program has registered."""

    def __str__(self) -> str:
        found = self.distribution
        return self.reference + (f" of {found.name} {found.version}" if found else "")


class Plugins(Generic[T]):
    """The plug-ins of one kind, in the entry-point group `edge_sdk.KINDs`. Each is loaded once, when first needed.

    Args:
        kind: Such as `method`.
        taken: Patterns of the names that mean something already.
        adopt: Checks what a plug-in offers, and returns the form in which it is used.
    """

    def __init__(self, kind: str, taken: Collection[str], adopt: Callable[[Any], T]) -> None:
        self.kind, self._taken, self._adopt = kind, "|".join(taken), adopt
        self._registered: dict[str, list[Offer]] = {}
        self._loaded: dict[str, T | str] = {}

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and not self.objection(name) and name in self.offers()

    def names(self) -> list[str]:
        """Return the names that can be asked for. Nothing is loaded."""
        return sorted(name for name in self.offers() if name in self)

    def offers(self) -> dict[str, list[Offer]]:
        """Return all that offer each name. What a program has registered replaces what is installed."""
        return _installed().get(f"edge_sdk.{self.kind}s", {}) | self._registered

    def objection(self, name: str) -> str:
        """Return why no plug-in can have a name, or nothing."""
        if re.fullmatch(self._taken, name):
            return f"edge-sdk has its own use for the name {name!r}; give the {self.kind} another"
        if not _NAME.fullmatch(name):
            return f"a name has 2 to 32 small letters, digits, _ or -, and starts with a letter; {name!r} does not"
        return ""

    def register(self, name: str, plugin: Any) -> None:
        """Offer a plug-in in this process alone. It may be given as `module:attribute`."""
        if objection := self.objection(name):
            raise PluginError(objection)
        with self.running(name):
            found = pkgutil.resolve_name(plugin) if isinstance(plugin, str) else plugin
            self._loaded[name] = self._adopt(found)
        place = f"{getattr(found, '__module__', '')}:{getattr(found, '__qualname__', '<object>')}"
        self._registered[name] = [Offer(plugin if isinstance(plugin, str) else place)]

    def load(self, name: str) -> T:
        """Return a plug-in, ready for use.

        Raises:
            PluginError: There is none of that name, there are several, or it does not load.
        """
        if name not in self._loaded:
            if name not in self:
                raise PluginError(
                    f"the {self.kind} {name[:64]!r} is not installed; install its plug-in or upgrade edge-sdk, "
                    "and start again"
                )
            try:
                self._loaded[name] = self._imported(name, self.offers()[name])
            except PluginError as error:
                self._loaded[name] = str(error)  # A broken module is not run again for every round.
        if isinstance(found := self._loaded[name], str):
            raise PluginError(found)
        return found

    def require(self, name: str, built_in: Collection[str], what: str = "") -> None:
        """Refuse a name that is neither built in nor a plug-in's, and suggest the nearest."""
        if name not in built_in and name not in self:
            require_known(what or self.kind, name, (*built_in, *self.names()))

    @contextmanager
    def running(self, name: str, *passed: type[BaseException]) -> Iterator[None]:
        """Turn what a plug-in's code raises, other than `passed`, into one message that gives the place."""
        try:
            yield
        except passed:
            raise
        except (Exception, SystemExit) as error:
            raise PluginError(f"the {self.kind} {name} does not work: {_explained(error)}") from error

    def _imported(self, name: str, offers: list[Offer]) -> T:
        if len(offers) > 1:
            raise PluginError(f"the {self.kind} {name} is both {' and '.join(map(str, offers))}; uninstall one")
        with self.running(name):
            return self._adopt(pkgutil.resolve_name(offers[0].reference))


def strays(kinds: Collection[str]) -> Iterator[tuple[str, str, Offer]]:
    """Yield the group, name and origin of each entry point that is meant for us, but is of none of these kinds."""
    for group, named in _installed().items():
        if group not in [f"edge_sdk.{kind}s" for kind in kinds]:
            for name, offers in named.items():
                yield from ((group, name, offer) for offer in offers)


def require_subclass(plugin: Any, base: Any) -> type[Any]:
    """Adopt a plug-in that is a class, with all the abstract methods of `base` filled in."""
    if not (isinstance(plugin, type) and issubclass(plugin, base)):
        raise SettingError(f"it must be a subclass of edge_sdk.{base.__name__}, and is {plugin!r}")
    if missing := sorted(getattr(plugin, "__abstractmethods__", ())):
        raise SettingError(f"{plugin.__name__} must define {' and '.join(missing)}")
    return plugin


def require_callable(plugin: Any) -> Callable[[Any], Any]:
    """Adopt a plug-in that is a function."""
    if not callable(plugin) or isinstance(plugin, type):
        raise SettingError(f"it must be a function, and is {plugin!r}")
    return lambda given: plugin(given)  # An object that is called need not be hashable, and this is.


def require_known(what: str, name: str, known: Collection[str]) -> None:
    """Refuse a name that is not among `known`, and suggest the nearest."""
    if name not in known:
        from difflib import get_close_matches

        fix = "".join(f"; did you mean {close!r}?" for close in get_close_matches(name, known, n=1))
        raise SettingError(f"{what} must be one of {', '.join(known)}, not {name!r}{fix}")


@functools.cache
def _installed() -> dict[str, dict[str, list[Offer]]]:
    """Return our entry points by group and name. `entry_points` would fail on one package's damaged list."""
    from importlib.metadata import distributions  # It costs a meter megabytes.

    groups: dict[str, dict[str, list[Offer]]] = {}
    seen = set()
    for distribution in distributions():
        try:
            ours = [point for point in distribution.entry_points if _OURS.match(point.group)]
        except (TypeError, ValueError, OSError):
            continue
        if ours and distribution.name not in seen:  # A package can be on the path twice, and the first counts.
            seen.add(distribution.name)
            for point in ours:
                offer = Offer(point.value.partition("[")[0].replace(" ", ""), distribution)
                groups.setdefault(point.group, {}).setdefault(point.name, []).append(offer)
    return groups


def _explained(error: BaseException) -> str:
    """Give the first line outside our packages and the import machinery that led to an error."""
    if isinstance(error, SettingError):
        return str(error)
    for frame, line in traceback.walk_tb(error.__traceback__):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("firmware_bridge", "edge_sdk", "coordinator", "importlib", "pkgutil", "contextlib"):
            return f"{type(error).__name__}: {error} ({Path(frame.f_code.co_filename).name}, line {line})"
    return f"{type(error).__name__}: {error}"
