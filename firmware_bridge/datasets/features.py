"""Feature tables: `house`, `appliance`, then numbers."""

import re
from collections.abc import Sequence

import numpy as np

from firmware_bridge.core.errors import DataError
from firmware_bridge.core.names import name_key
from firmware_bridge.core.recorded import FeatureTable, left_out_note
from firmware_bridge.datasets.readings.clock import is_time_name
from firmware_bridge.datasets.text.headings import column_key
from firmware_bridge.datasets.text.table import Table

_LABELS = ("appliance", "label", "type", "class")
_NUMBERING = ("", "id", "index", "row", "no", "unnamed0", "file", "filename")
_KNOWN = ("p_w", "q_var", "s_va", "i_peak_a", "i_rms_a", "thd", *(f"h{n}_a" for n in range(1, 50)))
_SPELLING = {column_key(name): name for name in _KNOWN}


def is_feature_header(keys: Sequence[str]) -> bool:
    """Whether these columns label each row with an appliance."""
    if any(map(is_time_name, keys)) and not (set(_SPELLING) - {"pw"}) & set(keys) and "house" not in keys:
        return False  # Readings in long form, a row for each appliance and time.
    return "appliance" in keys or ("house" in keys and bool(set(_LABELS) & set(keys)))


def read_features(table: Table) -> FeatureTable:
    """Read every row. A column that only numbers the rows is no feature."""
    label, house = table.find(*_LABELS) or 0, table.find("house")
    keys = [column_key(column) for column in table.columns]
    numeric = [at for at, key in enumerate(keys) if at not in (label, house) and key not in _NUMBERING]
    words = table.worded(at for at in numeric if keys[at] not in _SPELLING)
    if not (numeric := [at for at in numeric if at not in words]):
        raise DataError(f"{table.path} has no columns of numbers beside house and appliance")
    names = tuple(_SPELLING.get(keys[at], re.sub(r"\W+", "_", table.columns[at].lower())) for at in numeric)
    for at in numeric:
        table.find(table.columns[at])
    notes = left_out_note([table.columns[at] for at in words], "these columns hold no numbers")
    values, appliances, houses = [], list[str](), list[str]()
    for rows in table.chunks():
        values.append(np.stack([rows.numbers(at) for at in numeric], axis=1))
        appliances += rows.text(label)
        houses += [""] * len(rows) if house is None else rows.text(house)
    return FeatureTable(table.path.name, names, np.concatenate(values), _respelt(appliances), _respelt(houses), notes)


def _respelt(names: Sequence[str]) -> tuple[str, ...]:
    first: dict[str, str] = {}
    spelling = {name: first.setdefault(name_key(name), name) for name in dict.fromkeys(names)}
    return tuple(spelling[name] for name in names)
