"""What the page, Home Assistant and the commands see of a meter."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.household.chart import Chart
from edge_sdk.household.energy.ledger import Ledger
from edge_sdk.household.history import History
from edge_sdk.household.present import Present
from edge_sdk.household.runs.runs import Runs
from edge_sdk.household.saving import catch_up
from edge_sdk.household.series.booking import Booking
from edge_sdk.household.teaching.labels import Labels
from edge_sdk.io.store.meter import METER_FILE, MeterStore
from edge_sdk.io.store.series import BY_RELEASE, BY_RUNS
from firmware_bridge.core.errors import StoreError


class Household:
    """A meter's events, energy and latest reading, as any process may read them from its store."""

    def __init__(self, store: MeterStore) -> None:
        self.store = store
        self.history = History(store)
        self.booking = Booking(store)
        self.labels = Labels(store, self.booking)
        self.runs = Runs(store)
        self.ledger = Ledger(store.db)

    @property
    def present(self) -> Present:
        """The latest reading, and what is on."""
        catch_up(self.store)
        return Present.saved(self.store)

    def now(self) -> float:
        """Return Unix time, as the meter dates things."""
        return time.time()

    def span(self) -> tuple[float, float] | None:
        """Return the Unix times of the first and the newest reading, if there is any."""
        return self.booking.minutes.span()

    def appliances_w(self, start: int, stop: int) -> dict[str, Array]:
        """Return each appliance's mean watts in the minutes from `start` up to `stop`, which count from 1970."""
        booked_by = self.booking.minutes.read(start, stop)["booked_by"]
        by_runs = (booked_by == BY_RUNS) | (booked_by == BY_RELEASE) & self.booking.keeps_release
        separated, spread = self.booking.watts(start, stop), self.runs.watts(start, stop, by_runs)
        return {name: np.add(separated.get(name, 0), spread.get(name, 0)) for name in separated | spread}

    def chart(self, start_s: float, end_s: float, points: int) -> Chart:
        """Return the power between two Unix times, in at most so many steps, with each appliance's part."""
        start, stop, each = Chart.minutes(start_s, end_s, points)
        return Chart.of(start, self.booking.minutes.read(start, stop), self.appliances_w(start, stop), each)


@contextmanager
def open_household(folder: Path, *, create: bool = False) -> Iterator[Household]:
    """Open a state folder. Unless `create`, a meter must have used it: a mistyped one must not look like zero."""
    if not create and not (folder / METER_FILE).exists():
        raise StoreError(f"no meter has run in {folder}; start `edge-sdk run`, or give its folder as --state")
    with closing(MeterStore(folder)) as store:
        catch_up(store)
        yield Household(store)
