"""PLAID, in each of its releases: `<id>.csv` files and their metadata.

`opening` knows the set by the metadata's name, and `samples` reads each file. A submetered record gets an appliance,
and an aggregated one a `Mark` for each switching.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from firmware_bridge.core.errors import DataError
from firmware_bridge.core.recorded import Mark, Recording, RecordingSet, missing_note
from firmware_bridge.core.samples import Block
from firmware_bridge.datasets.waveforms.samples import PLAID_RATE, open_samples, read_samples

_LARGEST_BYTES = 64 << 20
# Each release numbers its records from 1, so a metadata file belongs to folders by their names.
_RELEASES = ("aggregated", "submetered", "2017", "2014")
_SUBMETERED_NAMES = {"Iron solder": "Soldering Iron", "Fridge defroster": "Fridge"}
"""The aggregated records' names for two types that the submetered records name otherwise."""


def is_metadata(path: Path) -> bool:
    """Whether the file is named as one of PLAID's lists of records."""
    return bool(re.fullmatch(r"meta(\d|_20\d\d|data_\w+)\.json", path.name.lower()))


def read_plaid(folder: Path, files: Sequence[Path]) -> RecordingSet:
    """Return the records whose files are there, and say how many are not."""
    numbered = [file for file in files if re.fullmatch(r"\d+\.csv", file.name.lower())]
    listings = sorted(filter(is_metadata, files), key=lambda listing: not _release(listing.name))
    recordings: dict[Path, Recording] = {}
    missing: list[str] = []
    for listing in listings:
        here = {int(file.stem): file for file in numbered if _belongs(file.relative_to(folder), listing)}
        for number, entry in _entries(listing):
            if number not in here:
                missing.append(f"{number}.csv")
            elif here[number] not in recordings:
                name = here[number].relative_to(folder).as_posix()
                recording = Recording(name, PLAID_RATE, partial(_blocks, here[number]))
                recordings[here[number]] = _described(recording, entry, listing)
    if not recordings:
        raise DataError(f"{folder} has PLAID's metadata but none of its {len(missing):,} recordings; download them")
    notes = missing_note(missing, len(missing) + len(recordings))
    return RecordingSet(folder.resolve().name, tuple(recordings.values()), notes)


def read_one(path: Path) -> RecordingSet:
    """Return one file in PLAID's layout, with its labels if metadata lies beside or above it."""
    recording, _ = read_samples(open_samples(path), path.name)
    for folder in path.resolve().parents[:2] if path.stem.isdecimal() else ():
        for listing in filter(is_metadata, sorted(folder.glob("*.json"))):
            if _belongs(path.resolve().relative_to(folder), listing):
                for number, entry in _entries(listing):
                    if number == int(path.stem):
                        return RecordingSet(path.name, (_described(recording, entry, listing),))
    return RecordingSet(path.name, (recording,))


def _release(name: str) -> str:
    return next((release for release in _RELEASES if release in name.lower()), "")


def _belongs(file: Path, listing: Path) -> bool:
    folder, release = _release(file.parent.name), _release(listing.name)
    return folder == release or not folder or (not release and folder == "2014")


def _blocks(path: Path) -> Iterator[Block]:
    return read_samples(open_samples(path), path.name)[0].blocks()


def _entries(listing: Path) -> list[tuple[int, Mapping[str, Any]]]:
    if listing.stat().st_size > _LARGEST_BYTES:
        raise DataError(f"{listing} is over {_LARGEST_BYTES >> 20} MB, too large to be PLAID's metadata")
    try:
        content = json.loads(listing.read_bytes())
        pairs = content.items() if isinstance(content, dict) else ((e["id"], e["meta"]) for e in content)
        return [(int(number), entry) for number, entry in pairs]
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise DataError(f"{listing} is empty, truncated or not PLAID's metadata ({error}); download it") from error


def _described(recording: Recording, entry: Mapping[str, Any], listing: Path) -> Recording:
    try:
        # The names of houses repeat between the years of collection.
        house = f"{entry['header']['collection_time']}/{entry['location']}".replace(", ", "-")
        if "appliances" in entry:
            marks = (mark for appliance in entry["appliances"] for mark in _marks(appliance))
            return replace(recording, house=house, marks=tuple(sorted(marks, key=lambda mark: mark.time_s)))
        appliance = str(entry["appliance"]["type"] if "appliance" in entry else entry["type"]).strip()
    except (KeyError, TypeError) as error:
        raise DataError(f"{listing}: the entry for {recording.file} lacks {error}; download it again") from error
    return replace(recording, appliance=appliance, house=house, unit=f"{house}/{appliance}")


def _marks(appliance: Mapping[str, Any]) -> Iterator[Mark]:
    name = str(appliance["type"]).strip()
    for edge in ("on", "off"):
        for sample in re.findall(r"\d+", str(appliance[edge])):
            yield Mark(int(sample) / PLAID_RATE, _SUBMETERED_NAMES.get(name, name), edge == "on")
