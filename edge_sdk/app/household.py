"""What the page, Home Assistant and the commands see of a meter."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.io.store.meter import METER_FILE, MeterStore
from edge_sdk.io.store.series import BY_RELEASE, BY_RUNS
from edge_sdk.ledger.chart import Chart
from edge_sdk.ledger.ledger import Ledger
from edge_sdk.nilm.labels.labels import Labels
from edge_sdk.nilm.records.history import History
from edge_sdk.nilm.records.latest import LatestReading
from edge_sdk.nilm.records.runs import Runs
from edge_sdk.nilm.records.saving import catch_up
from edge_sdk.nilm.watts.estimates import Estimates
from firmware_bridge.core.errors import StoreError


class Household:
    """A meter's events, energy and latest reading, as any process may read them from its store."""

    def __init__(self, store: MeterStore) -> None:
        self.store = store
        self.history = History(store)
        self.estimates = Estimates(store)
        self.labels = Labels(store, self.estimates)
        self.runs = Runs(store)
        self.ledger = Ledger(store.db)

    @property
    def latest(self) -> LatestReading:
        """The latest reading, and what is on."""
        catch_up(self.store)
        return LatestReading.saved(self.store)

    def now(self) -> float:
        """Return Unix time, as the meter dates things."""
        return time.time()

    def span(self) -> tuple[float, float] | None:
        """Return the Unix times of the first and the newest reading, if there is any."""
        return self.estimates.minutes.span()

    def appliances_w(self, start: int, stop: int) -> dict[str, Array]:
        """Return each appliance's mean watts in the minutes from `start` up to `stop`, which count from 1970."""
        booked_by = self.estimates.minutes.read(start, stop)["booked_by"]
        by_runs = (booked_by == BY_RUNS) | (booked_by == BY_RELEASE) & self.estimates.keeps_release
        separated, spread = self.estimates.watts(start, stop), self.runs.watts(start, stop, by_runs)
        return {name: np.add(separated.get(name, 0), spread.get(name, 0)) for name in separated | spread}

    def chart(self, start_s: float, end_s: float, points: int) -> Chart:
        """Return the power between two Unix times, in at most so many steps, with each appliance's part."""
        start, stop, each = Chart.minutes(start_s, end_s, points)
        return Chart.of(start, self.estimates.minutes.read(start, stop), self.appliances_w(start, stop), each)


@contextmanager
def open_household(folder: Path, *, create: bool = False) -> Iterator[Household]:
    """Open a state folder. Unless `create`, a meter must have used it: a mistyped one must not look like zero."""
    if not create and not (folder / METER_FILE).exists():
        raise StoreError(f"no meter has run in {folder}; start `edge-sdk run`, or give its folder as --state")
    with closing(MeterStore(folder)) as store:
        catch_up(store)
        yield Household(store)
