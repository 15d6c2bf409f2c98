"""Data sets in files, recognised by what they hold. docs/sources.md describes each format.

Start at `opening`, which tells the kinds apart and hands each to its reader:

- `waveforms/`: sampled voltage and current, in audio files, COMTRADE records or text.
- `readings/`: a house's watts or kWh over time, as meters and portals export them.
- `examples`: single cycles and tables of features, labelled by appliance.

All of them read tables through `text/`. `selection` holds what a user says of a file that cannot say it itself.
"""

from typing import TYPE_CHECKING

from firmware_bridge.core.lazy import on_demand
from firmware_bridge.datasets.selection import Calendar, Selection

if TYPE_CHECKING:
    from firmware_bridge.datasets.opening import open_dataset
else:  # A live meter is spared the readers.
    __getattr__ = on_demand(__name__)

__all__ = ["Calendar", "Selection", "open_dataset"]
