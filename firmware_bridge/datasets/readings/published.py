"""The layouts in which UK-DALE, REDD and REFIT are published.

UK-DALE and REDD have a folder a house, with `labels.dat` and a file of times and watts for each channel. REFIT's
tables are read as any other, but number their appliances' columns, and name them in the read-me that comes with them.
"""

import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from firmware_bridge.core.errors import DataError
from firmware_bridge.core.recorded import PowerSeries, PowerSet, missing_note
from firmware_bridge.datasets.readings.grid import TimeGrid
from firmware_bridge.datasets.readings.spans import Spans, held
from firmware_bridge.datasets.text.table import TextTable
from firmware_bridge.datasets.text.times import LAST_S

LABELS = "labels.dat"
_MISSPELT = {"dishwaser": "dishwasher"}  # In REDD's labels, and in tables made from them.
_TOTALS = ("aggregate", "mains")
_APPARENT = (
    "In UK-DALE and REDD the total is apparent power (VA). It is read as watts, so it is above the billed power "
    "and above the sum of the appliances."
)
_ENTRY = re.compile(r"(?:^|(?<=[\s,]))(\d)\. ?(?=[^\W\d]|\?)")
_UNNAMED = ("", "unknown", "not used")


def respelt(appliance: str) -> str:
    """Return a submeter's name, with the misspellings of public data sets corrected."""
    return re.sub(r"(?i)[a-z]+", lambda word: _MISSPELT.get(word[0].lower(), word[0]), appliance)


def read_houses(name: str, listings: Sequence[Path]) -> PowerSet:
    """Return every house whose total is there. Channels with one label, such as two mains, are added."""
    series, missing, listed = [], list[str](), 0
    for listing in listings:
        files: dict[str, list[Path]] = {}
        for number, label in re.findall(r"(?m)^\s*(\d+)\s+(\S+)", listing.read_text("latin-1")):
            key = "" if label.lower() in _TOTALS else respelt(label)
            files.setdefault(key, []).append(listing.with_name(f"channel_{number}.dat"))
            listed += 1
        absent = [file for file in chain(*files.values()) if not file.is_file()]
        missing += [f"{file.parent.name}/{file.name}" for file in absent]
        whole = {label: channels for label, channels in files.items() if not set(channels) & set(absent)}
        if "" in whole:
            series.append(_house(listing.resolve().parent.name, whole))
    if not series:
        raise DataError(f"{listings[0]}: no channel labelled aggregate or mains is there; download it")
    return PowerSet(name, tuple(series), (*missing_note(missing, listed, "channels"), _APPARENT))


def _house(house: str, files: dict[str, list[Path]]) -> PowerSeries:
    grid = TimeGrid.over([_channel(files[""][0])], str(files[""][0]))
    watts = {}
    for label, channels in files.items():
        watts[label] = np.sum([grid.means(_channel(file)) for file in channels], axis=0)
    return PowerSeries(house, grid.start_s, grid.period_s, watts.pop(""), watts)


def _channel(path: Path) -> Spans:
    table = TextTable(path, lambda _: False)
    if len(table.columns) < 2:
        raise DataError(f"{path} is not numeric; each line must hold a Unix time and watts")
    values = np.concatenate([rows.matrix([0, 1]) for rows in table.chunks()])
    if not np.abs(values[:, 0]).max() < LAST_S:
        raise DataError(f"{path} has a time beyond the calendar; each line must hold a Unix time and watts")
    times_s, index = np.unique(values[:, 0], return_inverse=True)  # Readings that share a time are averaged.
    return held(times_s, (np.bincount(index, values[:, 1]) / np.bincount(index)).astype(np.float32))


def refit_names(path: Path) -> tuple[dict[str, str], tuple[str, ...]]:
    """Return the names of a REFIT house's columns, by `column_key`, and a note if none were found."""
    if not (house := re.fullmatch(r"(?i)(?:clean_|raw_)?house_?(\d+)(?:_part\d)?\.csv(?:\.gz)?", path.name)):
        return {}, ()
    readmes = [file for file in sorted(path.parent.iterdir()) if re.search(r"(?i)read.?me.*\.txt$", file.name)]
    for readme in readmes:
        pattern = rf"(?ms)^House {int(house[1])}\s*\n(\s*0\..*?)(?=!NOTES|^House \d|\Z)"
        if listed := re.search(pattern, readme.read_text("latin-1")):
            names: dict[str, str] = {}
            # One edition has a line for each appliance, with its make. The other has several on a line.
            _, *entries = _ENTRY.split(listed[1])
            for number, entry in zip(entries[::2], entries[1::2], strict=True):
                name = re.split(r"[,(\n]", entry)[0].strip(" ?\r\t")
                if number != "0" and name.casefold() not in _UNNAMED:
                    names[f"appliance{number}"] = f"{name} {number}" if name in names.values() else name
            return names, ()
    cause = f"{readmes[0].name} does not list house {house[1]}" if readmes else "REFIT's read-me is not beside it"
    return {}, (f"its appliances keep their numbers for names, because {cause}.",)
