"""What a meter hands to its caller each time that something goes on or off."""

from dataclasses import dataclass
from typing import Any

from edge_sdk.core.names import UNKNOWN
from edge_sdk.nilm.naming.recogniser import Naming
from edge_sdk.nilm.records.events import StoredEvent
from edge_sdk.sensing.waveform import Event


@dataclass(frozen=True)
class Switching:
    """An event, just named."""

    event: Event
    """As it was measured."""
    entry: StoredEvent
    """As it is stored, with its number and its name."""
    naming: Naming
    """What its signature alone suggests, also where that was too unsure to count."""

    def plain(self) -> dict[str, Any]:
        """Return it as `edge-sdk run --json` prints it."""
        event, entry = self.event, self.entry
        return {
            "event": entry.id,
            "at_s": round(entry.at_s, 3),
            "time_s": round(float(event.time_s), 3),
            "delta_w": round(float(event.delta_w), 1),
            "delta_var": round(float(event.delta_var), 1),
            "appliance": entry.appliance or UNKNOWN,
            "by": entry.by,
            "group": entry.group,
            "guess": self.naming.guess,
            "confidence": round(self.naming.confidence, 3),
        }
