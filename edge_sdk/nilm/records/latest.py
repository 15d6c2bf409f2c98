"""The circuit at one moment, and the event that has just happened."""

from dataclasses import dataclass
from typing import Any

from edge_sdk.core.names import UNKNOWN
from edge_sdk.core.settings import from_mapping
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.nilm.naming.recogniser import Naming
from edge_sdk.nilm.records.events import StoredEvent
from edge_sdk.sensing.waveform import Event


@dataclass(frozen=True)
class Switching:
    """An event, just named."""

    event: Event
    entry: StoredEvent
    naming: Naming
    """What its looks alone suggest, also where that was too unsure to count."""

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


@dataclass(frozen=True)
class ActiveLoad:
    """The watts of something that is on."""

    appliance: str
    """Empty for an unknown appliance."""
    watts: float
    event: int
    """Its switch-on, by which it can be labelled, or 0 if none was seen."""


@dataclass(frozen=True)
class LatestReading:
    """A meter's latest reading, and what is on."""

    at_s: float = 0.0
    """Unix time; 0 before the first reading."""
    power_w: float = 0.0
    voltage_v: float = 0.0
    current_a: float = 0.0
    mains_hz: float = 0.0
    on: tuple[ActiveLoad, ...] = ()
    good_for_s: float = 30.0
    generation_w: float | None = None
    """What a clamp on solar panels or a battery reads, if there is one. `power_w` is the flow from the grid."""
    always_on_w: float = 0.0
    age_s: float = 0.0
    """How old the device's report already was at `at_s`."""

    @classmethod
    def saved(cls, store: MeterStore) -> "LatestReading":
        """Return what the meter last saved, for other processes."""
        return from_mapping(cls, store.db.get("present", {}), strict=False)

    def fresh(self, now_s: float) -> bool:
        """Whether the source is still delivering."""
        return self.at_s > 0 and now_s - self.at_s < self.good_for_s

    @property
    def appliances_w(self) -> dict[str, float]:
        """The watts of each named appliance that is on."""
        watts: dict[str, float] = {}
        for draw in self.on:
            if draw.appliance:
                watts[draw.appliance] = watts.get(draw.appliance, 0.0) + draw.watts
        return watts

    @property
    def consumed_w(self) -> float:
        """What the house draws, from the grid and from its own generation."""
        return max(self.power_w + (self.generation_w or 0.0), sum(draw.watts for draw in self.on))

    @property
    def remainder_w(self) -> float:
        """What the named appliances leave of the power consumed."""
        return max(self.consumed_w - sum(self.appliances_w.values()), 0.0)
