"""What the page, Home Assistant and the commands see of a meter: its store, with NILM and the ledger put together.

A `Household` needs no source, so a command opens one beside the running meter. `Meter` is a `Household` that also
meters.
"""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import tzinfo
from pathlib import Path

from edge_sdk.io.store.meter import METER_FILE, MeterStore
from edge_sdk.io.store.zone import house_zone
from edge_sdk.ledger.alerts import Alert, alerts
from edge_sdk.ledger.bookkeeper import Bookkeeper
from edge_sdk.ledger.chart import Chart
from edge_sdk.ledger.uses import Use, newest_first
from edge_sdk.nilm.labels.labels import Labels
from edge_sdk.nilm.records.latest import LatestReading, request_save
from edge_sdk.nilm.records.runs import Runs
from edge_sdk.nilm.watts.estimates import Estimates
from firmware_bridge.core.errors import StoreError

LIBRARY = "a Python program"
"""Stands for the source of a meter that runs in somebody's own program."""


class Household:
    """A meter's events, energy and latest reading, as any process may read them from its store.

    Attributes:
        history: Its events.
        labels: Gives, corrects and takes back names.
        ledger: The kWh of each appliance, and their cost.
    """

    def __init__(self, store: MeterStore) -> None:
        self.store = store
        self.ledger = Bookkeeper(store)
        self.runs = Runs(store, self.ledger)
        self.history = self.runs.history
        self.estimates = Estimates(store, self.runs)
        self.labels = Labels(store, self.estimates)

    @property
    def latest(self) -> LatestReading:
        """The latest reading, and what is on."""
        request_save(self.store.db)
        return LatestReading.saved(self.store.db)

    @property
    def zone(self) -> tzinfo:
        """The house's time zone."""
        return house_zone(self.store.db)

    def now(self) -> float:
        """Return Unix time, as the meter dates things."""
        return time.time()

    def span(self) -> tuple[float, float] | None:
        """Return the Unix times of the first and the newest reading, if there is any."""
        return self.estimates.minutes.span()

    def uses(self, since_s: float, until_s: float, appliance: str = "", but: Collection[str] = ()) -> Iterator[Use]:
        """Yield the uses that start between two Unix times, newest first: of one appliance, or all `but` some types."""
        return newest_first(self.estimates, self.ledger.tariffs, since_s, until_s, appliance, but)

    def chart(self, start_s: float, end_s: float, points: int) -> Chart:
        """Return the power between two Unix times, in at most so many steps, with each appliance's part."""
        return Chart.of(self.estimates, start_s, end_s, points)

    def alerts(self) -> list[Alert]:
        """Return what is unusual at the newest reading."""
        return alerts(self.estimates, self.ledger.tariffs)


@contextmanager
def open_household(folder: Path, *, create: bool = False) -> Iterator[Household]:
    """Open a state folder. Unless `create`, a meter must have used it: a mistyped one must not look like zero."""
    if not create and not (folder / METER_FILE).exists():
        raise StoreError(f"no meter has run in {folder}; start `edge-sdk run`, or give its folder as --state")
    with MeterStore(folder) as store:
        request_save(store.db)
        yield Household(store)
