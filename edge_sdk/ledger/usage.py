"""Kilowatt-hours over some span, and the keys under which they are stored.

`ledger` returns a `Usage` for every question, and the commands, the page and Home Assistant all show that.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from firmware_bridge.core.names import name_key

# No appliance's key holds an underscore. These are the ledger's own, and are stored.
REST, EXPORT, IMPORT = "_remainder", "_exported", "_imported"
GENERATION, CHARGE, STANDBY = "_generated", "_charged", "_always_on"
FLOWS = (EXPORT, IMPORT, GENERATION, CHARGE, STANDBY)
"""The keys that are no part of the total, as the remainder and the appliances are."""
STANDING_CHARGE = "_standing"
"""A key for money alone."""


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
    """The standing charge."""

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
    def of(
        cls, kwh: Mapping[str, float], names: Mapping[str, str], money: Mapping[str, float] | None = None
    ) -> "Usage":
        """Return it given the kWh, the name and perhaps the cost of each key."""
        keys = sorted(filter(is_appliance, kwh), key=lambda key: -max(kwh[key], 0.0))
        remainder, exported, imported, generated, charged, always_on = (
            max(kwh.get(key, 0.0), 0.0) for key in (REST, *FLOWS)
        )
        cost = None
        if money is not None:
            house = (money.get(key, 0.0) for key in (REST, STANDBY, IMPORT, EXPORT, STANDING_CHARGE))
            cost = Cost({names[key]: money[key] for key in keys}, *house)
        appliances = {names[key]: max(kwh[key], 0.0) for key in keys}
        return cls(appliances, remainder, exported, imported, generated, charged, min(always_on, remainder), cost)

    @property
    def total(self) -> float:
        """All the energy that the house consumed: the appliances and the remainder."""
        return math.fsum((*self.appliances.values(), self.remainder))

    def plain(self) -> dict[str, Any]:
        """Return it for JSON, with the total."""
        fields: dict[str, Any] = vars(self) | {"total": self.total}
        if cost := fields.pop("cost"):
            fields["cost"] = vars(cost) | {"total": cost.total}
        return fields


def is_appliance(key: str) -> bool:
    """Whether a key is an appliance's, and not one of the ledger's own."""
    return not key.startswith("_")


def key_of(appliance: str) -> str:
    """Return the key of an appliance's energy. What has no name belongs to the remainder."""
    return appliance if appliance in (REST, *FLOWS) else name_key(appliance) or REST
