"""UK-DALE and REDD: a folder a house, with `labels.dat` and a file of times and watts for each channel."""

import re
from collections.abc import Sequence
from functools import reduce
from pathlib import Path

import numpy as np

from firmware_bridge.core.errors import DataError
from firmware_bridge.core.recorded import PowerSeries, PowerSet, missing_note
from firmware_bridge.datasets.readings.grid import Grid
from firmware_bridge.datasets.readings.house import respelt
from firmware_bridge.datasets.readings.spans import Spans, held
from firmware_bridge.datasets.text.table import Table
from firmware_bridge.datasets.text.times import LAST_S

LABELS = "labels.dat"
_TOTALS = ("aggregate", "mains")
_APPARENT = (
    "In UK-DALE and REDD the total is apparent power (VA). It is read as watts, so it is above the billed power "
    "and above the sum of the appliances."
)


def read_houses(name: str, listings: Sequence[Path]) -> PowerSet:
    """Return every house whose total is there. Channels with one label, such as two mains, are added."""
    series, missing, listed = [], list[str](), 0
    for listing in listings:
        files: dict[str, list[Path]] = {}
        for number, label in re.findall(r"(?m)^\s*(\d+)\s+(\S+)", listing.read_text("latin-1")):
            files.setdefault("" if label.lower() in _TOTALS else respelt(label), []).append(
                listing.with_name(f"channel_{number}.dat")
            )
            listed += 1
        absent = [file for channels in files.values() for file in channels if not file.is_file()]
        missing += [f"{file.parent.name}/{file.name}" for file in absent]
        whole = {label: channels for label, channels in files.items() if not set(channels) & set(absent)}
        if "" in whole:
            series.append(_house(listing.resolve().parent.name, whole))
    if not series:
        raise DataError(f"{listings[0]}: no channel labelled aggregate or mains is there; download it")
    return PowerSet(name, tuple(series), (*missing_note(missing, listed, "channels"), _APPARENT))


def _house(house: str, files: dict[str, list[Path]]) -> PowerSeries:
    grid = Grid.over([_channel(files[""][0])], str(files[""][0]))
    watts = {
        label: reduce(np.add, (grid.means(_channel(file)) for file in channels)) for label, channels in files.items()
    }
    return PowerSeries(house, grid.start_s, grid.period_s, watts.pop(""), watts)


def _channel(path: Path) -> Spans:
    table = Table(path, lambda _: False)
    if len(table.columns) < 2:
        raise DataError(f"{path} is not numeric; each line must hold a Unix time and watts")
    values = np.concatenate([rows.matrix([0, 1]) for rows in table.chunks()])
    if not np.abs(values[:, 0]).max() < LAST_S:
        raise DataError(f"{path} has a time beyond the calendar; each line must hold a Unix time and watts")
    times_s, index = np.unique(values[:, 0], return_inverse=True)
    return held(times_s, (np.bincount(index, values[:, 1]) / np.bincount(index)).astype(np.float32))
