"""A table of electricity prices over time, as suppliers and exchanges publish them.

`tables` reads it as it would a meter's readings, so the same dates, zones and layouts work. `edge-sdk tariff --file`
hands the result to the ledger's tariffs.
"""

import re
from pathlib import Path

import numpy as np

from firmware_bridge.core.errors import DataError
from firmware_bridge.datasets.readings.series import Series
from firmware_bridge.datasets.readings.spans import intervals
from firmware_bridge.datasets.readings.tables import all_series
from firmware_bridge.datasets.selection import Calendar
from firmware_bridge.datasets.text.headings import column_key, words
from firmware_bridge.datasets.text.table import Numbers

_PRICE = {"price", "rate", "preis", "prijs", "prix", "precio", "prezzo", "pris", "hinta", "tariff"}
_HUNDREDTHS = re.compile(r"(?i)(?<![a-z])(?:p|pence|c|ct|cents?|[øö]re|rp|snt|¢)[ _]?(?:/|per|(?=kwh)|\)|$)")
_LONGEST_S = 20 * 366 * 86_400


def read_prices(path: Path, calendar: Calendar, column: str = "") -> tuple[Numbers, Numbers, Numbers]:
    """Return each price's Unix start, its length in seconds, and its amount for one kWh, in order of time.

    A heading such as `EUR/MWh` or `p/kWh` is converted to whole units of the currency for one kWh.

    Raises:
        DataError: It is no table of times and numbers, or it is not clear which column holds the price.
    """
    found, _ = all_series([path], calendar)
    series = _chosen([each for each in found if each.has_values or each.fault], column, path)
    if series.fault:
        raise series.fault
    known = np.flatnonzero(~np.isnan(series.values))
    times_s, first = np.unique(series.times_s[known], return_index=True)
    if not np.ptp(times_s) < _LONGEST_S:
        raise DataError(f"{path} spans over 20 years; correct a wrong date")
    lengths_s = None if series.lengths_s is None else series.lengths_s[known[first]]
    spans = intervals(times_s, lengths_s, np.zeros(len(times_s)))
    scale = (0.001 if "mwh" in series.title.lower() else 1.0) * (0.01 if _HUNDREDTHS.search(series.title) else 1.0)
    if series.clock.marks_the_end and lengths_s is None:
        times_s = times_s - spans.lengths_s
    return times_s, spans.lengths_s, scale * series.values[known[first]].astype(float)


def _chosen(series: list[Series], column: str, path: Path) -> Series:
    if column:
        found = [each for each in series if column_key(column) in (column_key(each.title), *each.aliases)]
    else:
        found = [each for each in series if _PRICE & set(words(each.title))] or series
    if len(found) != 1:
        titles = ", ".join(each.title[:60] for each in series[:30])
        raise DataError(f"{path}: which of {titles or 'its columns'} is the price? Name it with --column")
    return found[0]
