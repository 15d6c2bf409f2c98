"""Where the benchmarks find real recordings."""

import functools
import os
from pathlib import Path

from coordinator.training.reference import load_reference
from edge_sdk.core.observation import Observation


class Unavailable(Exception):
    """A benchmark cannot run here. The others go on."""


def real(name: str) -> Path:
    """Return a data set from the folder that `EDGE_SDK_DATA` names."""
    path = Path(os.environ.get("EDGE_SDK_DATA", ""), name)
    if not path.exists():
        raise Unavailable(f"needs {name}: set EDGE_SDK_DATA to the folder that holds it")
    return path


@functools.cache
def default_public() -> list[Observation]:
    """Return the simulated public set that a fleet has unless it is given another."""
    return load_reference("", "").public
