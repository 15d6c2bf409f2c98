"""Kilowatt-hours over some span, and the keys under which they are stored."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from firmware_bridge.core.names import name_key

# No appliance's key holds an underscore. Each of these is one, and a field of `Usage`.
REST, EXPORT, IMPORT = "_remainder", "_exported", "_imported"
GENERATION, CHARGE, STANDBY = "_generated", "_charged", "_always_on"
FLOWS = (EXPORT, IMPORT, GENERATION, CHARGE, STANDBY)
"""The keys that are no part of the total, as the remainder and the appliances are."""


@dataclass(frozen=True)
class Cost:
    """Money over some span. What the house used is priced as an import, even where its own panels supplied it."""

    appliances: dict[str, float]
    remainder: float
    always_on: float
    imported: float
    exported: float
    """What the export earned."""
    standing: float

    @property
    def total(self) -> float:
        """The bill."""
        return self.imported - self.exported + self.standing


@dataclass(frozen=True)
class Usage:
    """Kilowatt-hours over some span. Imported + generated = total + exported + charged."""

    appliances: dict[str, float] = field(default_factory=dict)
    """Largest first."""
    remainder: float = 0.0
    """Standby, unknown appliances, and steps too small to see."""
    exported: float = 0.0
    """What flowed out to the grid. It is no part of the total."""
    imported: float = 0.0
    """What flowed in from the grid."""
    generated: float = 0.0
    """What solar panels or a battery supplied. Without a clamp on them, the least that explains the readings."""
    charged: float = 0.0
    """What flowed into a battery that has a clamp. It is no part of the total."""
    always_on: float = 0.0
    """The part of the remainder that is drawn day and night."""
    cost: Cost | None = None
    """None without a tariff, and for the lifetime's counters."""

    @classmethod
    def of(cls, rows: Iterable[tuple[str, str, float]]) -> "Usage":
        """Gather rows of a key, a name and kWh. Rows of one key are added up, under the first one's name."""
        sums: dict[str, tuple[str, str, float]] = {}
        for key, name, kwh in rows:
            _, name, before = sums.get(key, (key, name, 0.0))
            sums[key] = (key, name, before + kwh)
        ranked = sorted(((key, name, max(kwh, 0.0)) for key, name, kwh in sums.values()), key=lambda row: -row[2])
        own = {key[1:]: kwh for key, _, kwh in ranked if key.startswith("_")}
        own["always_on"] = min(own.get("always_on", 0.0), own.get("remainder", 0.0))
        return cls({name: kwh for key, name, kwh in ranked if not key.startswith("_")}, **own, cost=None)

    @property
    def total(self) -> float:
        """All the energy that the house consumed: the appliances and the remainder."""
        return math.fsum((*self.appliances.values(), self.remainder))

    def plain(self) -> dict[str, Any]:
        """Return it for JSON, with the total."""
        fields = {name: value for name, value in asdict(self).items() if name != "cost"} | {"total": self.total}
        return fields | ({"cost": asdict(self.cost) | {"total": self.cost.total}} if self.cost else {})


def key_of(appliance: str) -> str:
    """Return the key of an appliance's energy. What has no name belongs to the remainder."""
    return appliance if appliance in (REST, *FLOWS) else name_key(appliance) or REST
