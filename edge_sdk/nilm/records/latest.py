"""The newest reading and what is on in it, and when a live meter saves that for other processes.

Each save wears the SD card, so a meter saves seldom, and sooner when another process asks it to.
"""

import time
from dataclasses import dataclass

import msgspec

from edge_sdk.core.settings import from_mapping
from edge_sdk.io.store.database import Database, in_use

_SAVE_EVERY_S = 54.0  # With the reading in progress, a power cut loses at most a minute.
_FRESH_S = 10.0
_ANSWER_S = 6.0  # A meter looks for requests at each reading, and a quiet device's come five seconds apart.
LATEST_FACT, _REQUEST_FACT = "present", "save_wanted"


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
    """A meter's latest reading, and what is on. The fields are stored, and printed by `edge-sdk status --json`."""

    at_s: float = 0.0
    """Unix time; 0 before the first reading."""
    power_w: float = 0.0
    """The flow from the grid, negative while the house exports."""
    voltage_v: float = 0.0
    current_a: float = 0.0
    mains_hz: float = 0.0
    on: tuple[ActiveLoad, ...] = ()
    good_for_s: float = 30.0
    """How long it holds if no other follows."""
    generation_w: float | None = None
    """What a clamp on solar panels or a battery reads, if there is one."""
    always_on_w: float = 0.0
    age_s: float = 0.0
    """How old the device's report already was at `at_s`."""

    @classmethod
    def saved(cls, db: Database) -> "LatestReading":
        """Return what the meter last saved."""
        return from_mapping(cls, db.get(LATEST_FACT, {}), strict=False)

    def save(self, db: Database) -> None:
        """Keep it for other processes."""
        db.set(LATEST_FACT, msgspec.to_builtins(self))  # `asdict` would take ten times as long.

    def fresh(self, now_s: float) -> bool:
        """Whether the source is still delivering."""
        return self.at_s > 0 and now_s - self.at_s < self.good_for_s

    @property
    def appliances_w(self) -> dict[str, float]:
        """The watts of each named appliance that is on."""
        watts: dict[str, float] = {}
        for load in self.on:
            if load.appliance:
                watts[load.appliance] = watts.get(load.appliance, 0.0) + load.watts
        return watts

    @property
    def consumed_w(self) -> float:
        """What the house draws, from the grid and from its own generation."""
        return max(self.power_w + (self.generation_w or 0.0), sum(load.watts for load in self.on))

    @property
    def remainder_w(self) -> float:
        """What the named appliances leave of the power consumed."""
        return max(self.consumed_w - sum(self.appliances_w.values()), 0.0)


def save_is_due(db: Database, unsaved_s: float, running_s: float) -> bool:
    """Whether to save now. In its first minutes a meter saves more often, so that its figures start to move."""
    if db.get(_REQUEST_FACT):
        db.set(_REQUEST_FACT, None)
        return True
    return unsaved_s >= min(max(running_s / 8, 2.0), _SAVE_EVERY_S)


def request_save(db: Database) -> None:
    """If a meter is metering in another process, and has not just saved, ask it to and wait until it has."""
    saved_s = LatestReading.saved(db).at_s
    is_behind = _FRESH_S < time.time() - saved_s < _SAVE_EVERY_S + _FRESH_S  # Later than that, it has no readings.
    if is_behind and db.path is not None and in_use(db.path.parent):
        db.set(_REQUEST_FACT, True)
        deadline_s = time.monotonic() + _ANSWER_S
        while LatestReading.saved(db).at_s == saved_s and time.monotonic() < deadline_s:
            time.sleep(0.05)
