"""Public names that load on first use, so that importing a package costs a meter nothing.

A package imports its public names under `if TYPE_CHECKING:`, where type checkers and the API page read them and
Python does not. `on_demand` reads the same lines, so no second table says where each name lives. The `lazy_loader`
library does this too, but only for names of the package's own modules, and `edge_sdk` offers some of the bridge's.
"""

import ast
import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def on_demand(package: str, file: str) -> Callable[[str], Any]:
    """Return a package's `__getattr__`, given its `__name__` and its `__file__`."""

    def find(name: str) -> Any:
        if name in sys.modules[package].__all__:
            for node in ast.walk(ast.parse(Path(file).read_bytes())):
                if isinstance(node, ast.ImportFrom) and any(alias.name == name for alias in node.names):
                    found = pkgutil.resolve_name(f"{node.module}:{name}")
                    setattr(sys.modules[package], name, found)  # Python then finds it without asking again.
                    return found
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
