"""Telling which kind of data set a path holds, and handing it to that kind's reader.

A public data set is known by its files' names, a binary format by its ending, and a table by its header and its first
rows. The other files of a folder are opened one by one, and then joined.
"""

import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from firmware_bridge.capture.spec import split_options
from firmware_bridge.core.errors import DataError
from firmware_bridge.core.recorded import Dataset, PowerSet, RecordingSet
from firmware_bridge.datasets.examples import is_feature_header, read_cycles, read_features
from firmware_bridge.datasets.readings import conversions, folders, published, tables
from firmware_bridge.datasets.readings.house import read_house
from firmware_bridge.datasets.selection import Calendar, Selection
from firmware_bridge.datasets.text.table import TextTable
from firmware_bridge.datasets.waveforms import audio, comtrade, cooll, manifest, plaid, whited
from firmware_bridge.datasets.waveforms.samples import holds_samples, is_samples_header, read_samples

_TABLES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz")
_READINGS = (*_TABLES, *conversions.ENDINGS)
_DEPTH = 4
_OTHER_FORMATS = {
    (".xls", ".ods", ".numbers"): "is a kind of spreadsheet that cannot be read; save it as .xlsx or 'CSV UTF-8'",
    (".zip", ".7z"): "is an archive; unpack it first",
    (".h5", ".hdf5", ".hdf"): "is an HDF5 store, such as NILMTK's, which cannot be read; export each house as CSV",
    (".parquet", ".feather", ".pkl", ".mat", ".db", ".sqlite"): "is not a table of text; export its readings as CSV",
}


def open_dataset(path: str | Path, calendar: Calendar | None = None, selection: Selection | None = None) -> Dataset:
    """Open a data set of any kind.

    Args:
        path: A folder, a file, or `simulated[:HOUSES]`.
        calendar: What the dates and times of a power series mean, where the file cannot say.
        selection: Which columns to read and in what unit, where the file cannot say.

    Returns:
        The data set. Its `notes` say what was read and what was left out, and are meant for the user.

    Raises:
        DataError: It cannot be read, or could be read in more than one way. The message says what to do.
    """
    if simulated := re.fullmatch(r"simulated(?::(\d{1,9}))?", str(path)):
        from firmware_bridge.simulation.houses import simulate_houses

        return simulate_houses(int(simulated[1])) if simulated[1] else simulate_houses()
    path, options = split_options(str(path))
    if options:
        return _open_with_options(path, options)
    if not path.exists():
        raise DataError(f"{path} does not exist; give a data set's path, `simulated` or, to `run`, `simulated:home`")
    read = _open_folder if path.is_dir() else _open_file
    return read(path, calendar or Calendar(), selection or Selection())


def _open_folder(folder: Path, calendar: Calendar, selection: Selection) -> Dataset:
    files = _files(folder)
    if listing := manifest.find(folder):
        return manifest.read_manifest(listing)
    if any(map(plaid.is_metadata, files)):
        return plaid.read_plaid(folder, files)
    if any(map(cooll.is_part, files)):
        return cooll.read_cooll(folder, files)
    if any(map(whited.is_recording, files)):
        return whited.read_whited(folder, files)
    if labels := [file for file in files if file.name.lower() == published.LABELS]:
        return published.read_houses(folder.resolve().name, labels)
    found = _open_loose(folder, _loose(folder, files), calendar, selection)
    if len(found) == 1:
        return found[0]
    notes = tuple(dict.fromkeys(note for each in found for note in each.notes))
    series = [each.series for each in found if isinstance(each, PowerSet)]
    recordings = [each.recordings for each in found if isinstance(each, RecordingSet)]
    if found and len(series) == len(found):
        return PowerSet(folder.resolve().name, tuple(chain(*series)), notes)
    if found and len(recordings) == len(found):
        return RecordingSet(folder.resolve().name, tuple(chain(*recordings)), notes)
    held = "several kinds of data set; name one of its files" if found else "no data set that can be read"
    raise DataError(f"{folder} holds {held} (docs/sources.md lists the formats)")


def _open_loose(folder: Path, files: Sequence[Path], calendar: Calendar, selection: Selection) -> list[Dataset]:
    """Open each file as a data set of its own, but read together those that hold one house's readings."""

    def together(group: Sequence[Path], house: str) -> PowerSet:
        return read_house(group, house or folder.resolve().name, folder.resolve() / house, calendar, selection)

    found: list[Dataset] = []
    for house, group in folders.by_house(folder, files).items():
        are_tables = all(file.name.lower().endswith(_READINGS) for file in group)
        if len(group) > 1 and are_tables and _holds_readings(group[0]):
            found.append(together(group, house))
        else:
            found += [_open_file(file, calendar, selection) for file in group]
    series = [each.series[0] for each in found if isinstance(each, PowerSet)]
    return [together(files, "")] if 1 < len(series) == len(found) and folders.follow_on(series) else found


def _files(folder: Path) -> list[Path]:
    """Return the files down to `_DEPTH`, without hidden ones and what macOS adds to an archive."""
    found = chain.from_iterable(folder.glob("*/" * depth + "*") for depth in range(_DEPTH))
    shown = (path for path in found if not re.search(r"(?:^|/)(?:\.|__MACOSX)", path.relative_to(folder).as_posix()))
    return sorted(filter(Path.is_file, shown))


def _loose(folder: Path, files: Sequence[Path]) -> list[Path]:
    """Return the data files at the top of a folder or, with none there, those further down."""
    endings = (*(ending for ending in _TABLES if ending != ".txt"), *audio.ENDINGS, ".npz", *comtrade.ENDINGS)
    data = [file for file in files if file.name.lower().endswith(endings)]
    data = data or [file for file in files if file.suffix.lower() in conversions.ENDINGS]
    if not data:  # Text files may be notes, so they come last.
        data = [file for file in files if file.suffix.lower() in (".txt", ".h5") and "read" not in file.stem.lower()]
    return [file for file in data if file.parent == folder] or data


def _open_file(path: Path, calendar: Calendar, selection: Selection) -> Dataset:
    ending = path.suffix.lower()
    if ending == ".npz":
        return read_cycles(path)
    if comtrade.is_record(path):
        return RecordingSet(path.name, (comtrade.read_comtrade(path),))
    for endings, cause in _OTHER_FORMATS.items():
        if ending in endings:
            raise DataError(f"{path} {cause}")
    if ending in conversions.ENDINGS:
        return read_house([path], folders.stem(path.name), path, calendar, selection)
    if plaid.is_metadata(path):
        return _open_folder(path.parent, calendar, selection)
    if listed := manifest.listed(path):
        return listed
    if ending in audio.ENDINGS:
        if cooll.is_part(path):
            return cooll.read_one(path)
        if whited.is_recording(path):
            return whited.read_whited(path.parent, [path])
        return RecordingSet(path.name, (audio.read_audio(path, path.name),))
    return _open_table(path, calendar, selection)


def _open_table(path: Path, calendar: Calendar, selection: Selection) -> Dataset:
    table = _any_table(path)
    keys = table.keys
    if manifest.is_header(keys):
        return manifest.read_manifest(path)
    if is_feature_header(keys):
        return read_features(table)
    table.ends_at = tables.is_worded_header
    if conversions.nem12_separator(table) or not holds_samples(table):
        return read_house([path], folders.stem(path.name), path, calendar, selection)
    if not any(keys):
        return plaid.read_one(path)
    recording, notes = read_samples(_any_table(path), path.name, columns=selection.columns)
    return RecordingSet(path.name, (recording,), notes)


def _any_table(path: Path) -> TextTable:
    kinds = (manifest.is_header, is_feature_header, is_samples_header, tables.is_header)
    return TextTable(path, lambda keys: any(kind(keys) for kind in kinds), by_content=True)


def _holds_readings(path: Path) -> bool:
    if path.suffix.lower() in conversions.ENDINGS or conversions.nem12_separator(table := _any_table(path)):
        return True
    table.ends_at = tables.is_worded_header
    return not is_feature_header(table.keys) and not holds_samples(table)


def _open_with_options(path: Path, options: str) -> RecordingSet:
    """Return an audio file or a COMTRADE record. Raises DataError for any other kind of file."""
    if path.suffix.lower() in audio.ENDINGS:
        return RecordingSet(path.name, (audio.read_audio(path, path.name, options=options),))
    if comtrade.is_record(path):
        return RecordingSet(path.name, (comtrade.read_comtrade(path, options),))
    raise DataError(f"{path} takes no options such as {options}; only audio files and COMTRADE records do")
