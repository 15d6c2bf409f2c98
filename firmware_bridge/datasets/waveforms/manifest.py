"""A user's own recordings, with the labels and the scales that a `recordings.csv` lists for them.

Each row names an audio file, a COMTRADE record or a text file, which goes to that format's reader.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from firmware_bridge.core.errors import DataError
from firmware_bridge.core.recorded import Recording, RecordingSet, missing_note
from firmware_bridge.datasets.text.table import Rows, TextTable
from firmware_bridge.datasets.waveforms import audio, comtrade
from firmware_bridge.datasets.waveforms.samples import open_samples, read_samples

NAME = "recordings.csv"
_LARGEST_BYTES = 1 << 28
_LEVELS = 3
# Each option's column. People keep notes, such as an appliance's rating, under the options' own names.
_WIRING = {name: f"{name}_channel" for name in ("voltage", "current", "solar", "battery")}
_WIRING["wiring"] = "channel_wiring"


def is_header(keys: Sequence[str]) -> bool:
    """Whether these are a manifest's columns."""
    return bool({"file", "filename"} & set(keys)) and not {"pw", "sva"} & set(keys)


def find(folder: Path) -> Path | None:
    """Return the folder's manifest, if it has one."""
    return next((file for file in sorted(folder.glob("*")) if file.name.lower() == NAME), None)


def listed(path: Path) -> RecordingSet | None:
    """Return one file as a manifest in a folder above it describes it, if any does."""
    path = path.resolve()
    for listing in filter(None, map(find, path.parents[:_LEVELS])):
        for file, rows, row in _entries(listing) if listing != path else ():
            if _located(listing.parent, file).resolve() == path:
                return RecordingSet(path.name, (_recording(path, path.name, rows, row),))
    return None


def read_manifest(listing: Path) -> RecordingSet:
    """Return the recordings that are there, and say how many are not."""
    recordings, missing = [], []
    for file, rows, row in _entries(listing):
        if (path := _located(listing.parent, file)).is_file():
            recordings.append(_recording(path, file, rows, row))
        else:
            missing.append(file)
    if not recordings:
        raise DataError(f"none of the files that {listing} lists is there, {missing[0]} for one")
    notes = missing_note(missing, len(missing) + len(recordings))
    return RecordingSet(listing.resolve().parent.name, tuple(recordings), notes)


def _entries(listing: Path) -> Iterator[tuple[str, Rows, int]]:
    table = TextTable(listing, is_header)
    if (column := table.find("file", "filename")) is None:
        raise DataError(f"{listing} has no column named file; its first row must name the columns")
    for rows in table.chunks(_LARGEST_BYTES):
        for row, file in enumerate(rows.text(column)):
            if not file:
                raise rows.fault(row, "it names no file; fill it in or delete the row")
            yield file.replace("\\", "/"), rows, row


def _located(folder: Path, file: str) -> Path:
    """A list made on Windows or macOS need not have the files' own letter case."""
    if (path := folder / file).exists():
        return path
    for part in Path(file).parts:
        folder = next((p for p in folder.glob("*") if p.name.casefold() == part.casefold()), folder / part)
    return folder


def _recording(path: Path, file: str, rows: Rows, row: int) -> Recording:
    def number(*names: str) -> float | None:
        column = rows.table.find(*names)
        value = math.nan if column is None else rows.number(row, column, rows.cell(row, column), gaps=True)
        return None if math.isnan(value) else value

    def text(*names: str) -> str:
        column = rows.table.find(*names)
        return "" if column is None else rows.word(row, column)

    volts, amps, rate = number("volts_full_scale"), number("amps_full_scale"), number("sample_rate")
    if 0 in (volts, amps) or (volts is None) != (amps is None):
        raise rows.fault(row, "give both volts_full_scale and amps_full_scale, and neither as zero")
    scales = (volts, amps) if volts and amps else None
    options = ",".join(f"{name}={text(column)}" for name, column in _WIRING.items() if text(column))
    recording: Recording
    if path.suffix.lower() in audio.ENDINGS:
        recording = audio.read_audio(path, file, scales, rate, options)
    elif comtrade.is_record(path):
        recording = replace(comtrade.read_comtrade(path, options), file=file)
    else:
        voltages, currents = (text(_WIRING[name]).split("+") for name in ("voltage", "current"))
        if len(voltages) != len(currents):
            raise rows.fault(row, "a text file needs one voltage for each current; list as many of each")
        columns = [name for pair in zip(voltages, currents, strict=True) for name in pair if name]
        recording, _ = read_samples(open_samples(path), file, scales, rate, columns)
    later = rows.table.find("later_changes_s") or 0
    changes = [part for part in re.split(r"[;|\s]+|, ", text("later_changes_s")) if part]
    return replace(
        recording,
        appliance=text("appliance", "type", "label"),
        house=text("house"),
        unit=text("unit"),
        on_s=number("on_s"),
        later_changes_s=tuple(rows.number(row, later, part) for part in changes),
    )
