"""Public names that load on first use, so that importing a package costs a meter nothing.

A package imports its public names under `if TYPE_CHECKING:`, where type checkers and the API page read them and
Python does not. `on_demand` reads the same lines, so no second table says where each name lives. The `lazy_loader`
library does this too, but only for names of the package's own modules, and `edge_sdk` offers some of the bridge's.
"""

import dis
import pkgutil
import sys
from collections.abc import Callable
from typing import Any


def on_demand(package: str) -> Callable[[str], Any]:
    """Return a package's `__getattr__`, given its `__name__`."""

    def find(name: str) -> Any:
        module: Any = sys.modules[package]
        if name not in module.__all__:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        # The compiled code is read, since an embedded image may hold no source.
        homes, home = {}, ""
        for step in dis.get_instructions(module.__spec__.loader.get_code(package)):
            if step.opname == "IMPORT_NAME":
                home = step.argval
            elif step.opname == "IMPORT_FROM":
                homes[step.argval] = home
        found = pkgutil.resolve_name(f"{homes[name]}:{name}")
        setattr(module, name, found)  # Python then finds it without asking again.
        return found

    return find
