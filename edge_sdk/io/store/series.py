"""The layout of each series in `meter.db`. A minute's or a quarter hour's number counts from 1970, in UTC.

Each function opens one family of `pages`. `nilm` writes the minutes, the submeters and the watts, and `ledger` the
prices and the energy. The layouts are stored, so a change needs a migration.
"""

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.io.store.database import Database
from edge_sdk.io.store.pages import Pages

QUARTER_S = 900
"""Every time zone's hours begin at a quarter hour, so energy that is kept by quarters suits any of them."""
QUARTERS_A_DAY = 96
BLOCK = 720
"""The minutes that the separator books at once."""

MINUTE = np.dtype(
    [
        ("summary", "<f4", 5),  # What the house consumed, as `methods.separator.summary` has it.
        ("seconds", "<f4"),  # How much of the minute has readings. The means below are over that much.
        ("since_s", "<f4"),  # Where in the minute its readings begin, and where they end.
        ("until_s", "<f4"),
        ("imported_w", "<f4"),
        ("exported_w", "<f4"),
        ("generation_w", "<f4"),  # NaN without a clamp on the panels or the battery.
        ("period_s", "<f4"),  # How far apart the readings were.
        ("booked_by", "<i4"),
    ]
)
BY_SEPARATOR, BY_RELEASE, BY_RUNS = range(3)
"""Who books a minute: the separator, an earlier release of the meter, or a waveform meter's runs.

A minute that was migrated from an earlier release keeps its total for good, and its appliances until a label changes.
"""

_GRAIN_KWH = 2.0**-34


def in_grains(kwh: Array) -> Array:
    """Round energy to 0.2 mJ. Such numbers add and subtract with no error, so a change can be undone exactly."""
    return np.asarray(np.rint(np.asarray(kwh, float) / _GRAIN_KWH) * _GRAIN_KWH + 0.0)  # The sum turns -0 into 0.


class Integrator:
    """Integrates, between each two edges, values that hold for some spans in order. Gaps count as 0.

    The running integral is linear within a span and flat between spans, so it can be interpolated at the edges.
    """

    def __init__(self, starts_s: Array, lengths_s: Array, edges_s: Array) -> None:
        self._knots_s = np.maximum.accumulate(np.array([starts_s, starts_s + lengths_s]).ravel("F"))
        self._lengths_s, self._edges_s = lengths_s, edges_s
        self.covered_s = self(1.0)
        """How much of the time between each two edges lies in a span."""

    def __call__(self, values: Array | float) -> Array:
        so_far = np.zeros(len(self._lengths_s) + 1)
        (values * self._lengths_s).cumsum(out=so_far[1:])
        at_edges: Array = np.interp(self._edges_s, self._knots_s, so_far.repeat(2)[1:-1])
        return np.asarray(at_edges[1:] - at_edges[:-1])


def minute_pages(database: Database) -> Pages:
    """Return what was measured in each minute, as one series of `MINUTE` whose key is empty."""
    blank = np.zeros(30, MINUTE)
    blank["summary"] = blank["generation_w"] = np.nan
    return Pages(database, "minutes", blank)


def submeter_pages(database: Database) -> Pages:
    """Return the mean watts of each smart plug or submeter in each minute, by its name."""
    return Pages(database, "submeters", np.full(120, np.nan, "<f4"))


def watts_pages(database: Database) -> Pages:
    """Return the watts that the separator gave each appliance in each minute, by `name_key`."""
    return Pages(database, "watts", np.zeros(240, "<f4"))


def price_pages(database: Database) -> Pages:
    """Return the prices of a kWh that came from a file or a topic, by quarter hour, for `import` and `export`."""
    return Pages(database, "prices", np.full(96, np.nan, "<f8"))


def energy_pages(database: Database, *, separated: bool) -> Pages:
    """Return the kWh of each quarter hour by the ledger's keys: those that follow from the minutes, or the others."""
    return Pages(database, "separated kWh" if separated else "kWh", np.zeros(48, "<f8"))
