"""Examples that are already cut out and labelled: cycles in an `.npz` file, and tables of features.

Nothing is unpickled. A feature table has the columns `house` and `appliance`, then numbers.
"""

import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from firmware_bridge.core.errors import DataError
from firmware_bridge.core.names import name_key
from firmware_bridge.core.recorded import CycleSet, FeatureTable, left_out_note
from firmware_bridge.datasets.readings.clock import is_time_name
from firmware_bridge.datasets.text.headings import column_key
from firmware_bridge.datasets.text.table import TextTable

MAX_BYTES = 4 << 30
_NEEDED = ("voltage", "current", "appliance", "sample_rate", "mains_hz")
_LABELS = ("appliance", "label", "type", "class")
_NUMBERING = ("", "id", "index", "row", "no", "unnamed0", "file", "filename")
_KNOWN = ("p_w", "q_var", "s_va", "i_peak_a", "i_rms_a", "thd", *(f"h{n}_a" for n in range(1, 50)))
_SPELLING = {column_key(name): name for name in _KNOWN}


def read_cycles(path: Path) -> CycleSet:
    """Read and check a whole `.npz` file."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_BYTES:
                raise DataError(f"{path} unpacks to over {MAX_BYTES >> 30} GB; split it")
        with np.load(path, allow_pickle=False) as file:
            if absent := [name for name in _NEEDED if name not in file]:
                raise DataError(f"{path} lacks {', '.join(absent)}; cycles need {', '.join(_NEEDED)}")
            voltage, current = (np.atleast_2d(file[name]).astype(np.float32) for name in _NEEDED[:2])
            rate, mains_hz = (float(file[name].item()) for name in _NEEDED[3:])
            appliances = tuple(file["appliance"].astype(str).ravel().tolist())
            houses = tuple(file["house"].astype(str).ravel().tolist()) if "house" in file else None
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise DataError(f"{path} is empty, truncated or not an .npz file; copy it again") from error
    except (ValueError, TypeError, MemoryError) as error:
        raise DataError(f"{path} must hold plain arrays of numbers and text ({error})") from error
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}") from error
    houses = ("",) * len(appliances) if houses is None else houses
    if voltage.ndim != 2 or voltage.shape != current.shape or not len(voltage) == len(appliances) == len(houses):
        raise DataError(
            f"{path}: voltage {voltage.shape} and current {current.shape} must both be records × samples, "
            f"with one appliance and house a record, not {len(appliances)} and {len(houses)}"
        )
    if not voltage.size:
        raise DataError(f"{path} is empty: it holds no samples")
    if (broken := ~np.isfinite(voltage + current).all(axis=1)).any():
        raise DataError(f"{path}: record {broken.argmax() + 1} holds a value that is not a number")
    if not (40 <= mains_hz <= 70 and 8 * mains_hz <= rate < np.inf):
        raise DataError(f"{path}: mains_hz {mains_hz:g} must be 40 to 70, and sample_rate {rate:g} far above it")
    return CycleSet(path.name, voltage, current, rate, mains_hz, appliances, houses)


def is_feature_header(keys: Sequence[str]) -> bool:
    """Whether these columns label each row with an appliance."""
    if any(map(is_time_name, keys)) and not (set(_SPELLING) - {"pw"}) & set(keys) and "house" not in keys:
        return False  # Readings in long form, a row for each appliance and time.
    return "appliance" in keys or ("house" in keys and bool(set(_LABELS) & set(keys)))


def read_features(table: TextTable) -> FeatureTable:
    """Read every row. A column that only numbers the rows is no feature."""
    label, house = table.find(*_LABELS) or 0, table.find("house")
    keys, first = table.keys, next(table.chunks())
    numeric = [at for at, key in enumerate(keys) if at not in (label, house) and key not in _NUMBERING]
    words = [at for at in numeric if keys[at] not in _SPELLING and first.holds_words(at)]
    if not (numeric := [at for at in numeric if at not in words]):
        raise DataError(f"{table.path} has no columns of numbers beside house and appliance")
    names = tuple(_SPELLING.get(keys[at], re.sub(r"\W+", "_", table.columns[at].lower())) for at in numeric)
    for at in numeric:
        table.find(table.columns[at])  # It refuses a name that two columns have.
    notes = left_out_note([table.columns[at] for at in words], "these columns hold no numbers")
    values, appliances, houses = [], list[str](), list[str]()
    for rows in table.chunks():
        values.append(np.stack([rows.numbers(at) for at in numeric], axis=1))
        appliances += rows.text(label)
        houses += [""] * len(rows) if house is None else rows.text(house)
    return FeatureTable(table.path.name, names, np.concatenate(values), _respelt(appliances), _respelt(houses), notes)


def _respelt(names: Sequence[str]) -> tuple[str, ...]:
    """Return each name as it was first spelt."""
    first: dict[str, str] = {}
    spelling = {name: first.setdefault(name_key(name), name) for name in dict.fromkeys(names)}
    return tuple(spelling[name] for name in names)
