"""What the user says of a file that cannot say it itself: what its times mean, and which series to read.

The commands build both from their options, and `open_dataset` passes them down to the readers. They stand apart from
those so that a live meter, which takes the same options, loads no reader.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from firmware_bridge.core.errors import SettingError

UNITS = ("W", "kW", "Wh", "kWh")


@dataclass(frozen=True)
class Calendar:
    """What a file cannot say by itself.

    Raises:
        SettingError: The time zone is unknown.
    """

    dates: Literal["", "day-first", "month-first"] = ""
    """How to read 01/02/2024. Empty leaves it to the file's other dates."""
    timezone: str = ""
    """Of times that name no zone, as in `Europe/Berlin`. By default it is the machine's."""

    def __post_init__(self) -> None:
        if self.timezone:
            from firmware_bridge.core.zones import zone_of  # A live meter is spared it.

            zone_of(self.timezone)


@dataclass(frozen=True)
class Selection:
    """The answers to `--column` and `--unit`.

    Raises:
        SettingError: The unit is unknown.
    """

    columns: tuple[str, ...] = ()
    """The columns, or in a long table the series, that add up to the house's total. Their units may be left off."""
    unit: str = ""
    """One of `UNITS`, or empty to go by the file."""

    @classmethod
    def typed(cls, columns: Sequence[str], unit: str) -> "Selection":
        """Return the selection of some answers to `--column`, each of which may list names between commas."""
        return cls(tuple(name.strip() for each in columns for name in each.split(",") if name.strip()), unit)

    def __post_init__(self) -> None:
        if self.unit not in ("", *UNITS):
            raise SettingError(f"the unit {self.unit!r} is unknown; it is one of {', '.join(UNITS)}")
