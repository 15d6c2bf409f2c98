"""Live sources of waveforms: from a converter's raw samples to volts and amps, and what is wrong with the wiring.

Read in this order:

1. `spec` and `layout`: the text that names a source, and which of its channels make up each current clamp.
2. `device` and `scans`: what every converter provides. `pcm`, `iio`, `mcp3008` (with `spi_bursts`) and `serial_port`
   (with `frames`) are the built-in ones, and `adc` is the base class for a plug-in.
3. `live` and `backlog`: the thread that reads a device, and opens it again when it fails.
4. `calibration`: scale, offset and phase.
5. `snapshots`, `faults`, `direction` and `checkup`: the checks behind `edge-sdk doctor`.
6. `known_load` and `recorder`: the work of `edge-sdk calibrate` and `edge-sdk record`.
"""

from typing import TYPE_CHECKING

from firmware_bridge.core.lazy import on_demand

if TYPE_CHECKING:
    from firmware_bridge.capture.calibration import Calibration
    from firmware_bridge.capture.live import LiveSource, open_source
    from firmware_bridge.capture.spec import is_live
else:
    __getattr__ = on_demand(__name__)

__all__ = ["Calibration", "LiveSource", "is_live", "open_source"]
