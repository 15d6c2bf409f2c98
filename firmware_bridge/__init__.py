"""Samples in, calibrated volts and amps out. The meter (`edge_sdk`) is built on this package.

Read its folders in this order. Each imports only from those before it.

1. `core`: the `Block` of samples that every source delivers, the shapes of a data set, and errors.
2. `simulation`: homes made of circuit models, whose true consumption is known.
3. `capture`: live converters, their calibration, and checks of their wiring.
4. `datasets`: recordings and meter readings in files.
"""

from typing import TYPE_CHECKING

from firmware_bridge.core.lazy import on_demand

if TYPE_CHECKING:
    from firmware_bridge.core.errors import Refusal
    from firmware_bridge.core.recorded import CycleSet, FeatureTable, PowerSet, Recording, RecordingSet
    from firmware_bridge.core.samples import Block, Source
    from firmware_bridge.datasets.opening import open_dataset
    from firmware_bridge.simulation.home import SimulatedHome
else:
    __getattr__ = on_demand(__name__)

__all__ = [
    "Block",
    "CycleSet",
    "FeatureTable",
    "PowerSet",
    "Recording",
    "RecordingSet",
    "Refusal",
    "SimulatedHome",
    "Source",
    "open_dataset",
]
