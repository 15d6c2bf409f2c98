"""What oscilloscopes and loggers say of their samples: each column's unit, and the rate. `samples` reads them.

Each maker puts these elsewhere: in the headings, in a row under them, or in the lines above. Nothing here looks at a
sample, so `samples` checks the stated rate against the mains.
"""

import re
from dataclasses import dataclass

from firmware_bridge.datasets.text.cells import parse_number
from firmware_bridge.datasets.text.headings import Unit, column_key, heading, unit_of, words
from firmware_bridge.datasets.text.preamble import split
from firmware_bridge.datasets.text.table import TextTable

_VOLTAGE = re.compile(r"(?:mains|line|ac)?(?:voltage|volts?|spannung|tension|[vu])(?:ac)?(?:(?:phase|l)?[abc123]n?)?")
_CURRENT = re.compile(r"(?:mains|line|load|ac)?(?:current|amps?|strom|courant|i)(?:ac)?(?:(?:phase|l)?[abc123])?")
_NEUTRAL = re.compile(r"(?:[vui]|voltage|current)(?:n|pe)|.*neutral.*")
_TIME = re.compile(r"(?:relative|elapsed)?time(?:stamp)?|t|zeit|seconds?|secs?|x(?:axis|value)|datetime")
_INTERVAL = re.compile(r"(?:sampl(?:e|ing)|time)(?:interval|period|step)|x?increment|tinc|xinc|deltax|dt|interval")
_RATE = re.compile(r"(?:sampl(?:e|ing)|scan)(?:rate|frequency|freq)|fs|rate")
_NUMBER = re.compile(r"(?<![\w.,])(\d[\d.,]*(?:[eE][+-]?\d+)?) ?([^\W\d]*)")
_RATE_PREFIXES = {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9}


@dataclass(frozen=True)
class SampleColumn:
    """One column of samples."""

    column: int
    name: str
    unit: Unit | None
    quantity: str
    """`voltage`, `current` or `time`, by its name or else its unit; otherwise empty."""


def is_channel_name(key: str) -> bool:
    """Whether a column with this `column_key` is a waveform's time, or an oscilloscope's first channel."""
    return bool(re.fullmatch(r"seconds?|xaxis|xvalue|(?:ch|channel|c)[1a]v?", key))


def channels(table: TextTable) -> list[SampleColumn]:
    """Return every column, with the unit that its heading or the lines above it give."""
    sources, stated = _setting(table, "source|channel"), _setting(table, "(?:vertical|channel|y)?units?(?:label)?")
    # Siglent writes all the units into one cell, as CH1:V CH2:A.
    stated = [word.rpartition(":")[2] for cell in stated for word in cell.split()]
    stated = [word for word in stated if (unit := unit_of(word)) and unit.quantity != "time"]
    found = []
    for at, text in enumerate(table.columns):
        name, unit = heading(text).name or text, heading(text).unit
        # The A of `current_A` is its unit, but that of `voltage_A` is its phase.
        if suffix := re.fullmatch(r"(?i)(voltage.*(?=[ _])|current.*(?=[ _])|[vui](?=[ _])|ch\d)[ _]?([va])", text):
            is_unit = (suffix[2] in "vV") == bool(_VOLTAGE.fullmatch(column_key(suffix[1]))) or "ch" in text.lower()
            name, unit = (suffix[1], unit_of(suffix[2])) if is_unit else (name, unit)
        if 0 < at <= len(stated) > 1:
            unit = unit_of(stated[at - 1])
        if 0 < at <= len(sources) > 1:
            name = sources[at - 1]
        if not unit and len(name) > 1:  # A column may be headed by its unit alone, as `Volt` or `Second`.
            unit = unit_of(name)
        found.append(SampleColumn(at, name, unit, _quantity(name, unit)))
    return found


def stated_rate(table: TextTable) -> float | None:
    """Return the samples a second that the lines around the header state, if they do."""
    for pattern, is_interval in ((_INTERVAL, True), (_RATE, False)):
        under = zip(table.header, table.units, strict=False)
        beside = [unit for name, unit in under if pattern.fullmatch(column_key(name))]
        # Rigol's newer models write tInc = 1e-3 as a cell of the header.
        within = [cell.partition("=")[2] for cell in table.header if pattern.fullmatch(column_key(cell.split("=")[0]))]
        for cell in (*beside, *within, *_setting(table, pattern.pattern)):
            number = _NUMBER.search(cell)
            if number and (value := next(iter(parse_number(number[1]).values()), 0)) > 0:
                if not is_interval:
                    return value * _RATE_PREFIXES.get(number[2][:1], 1.0)
                return 1 / (value * (unit.factor if (unit := unit_of(number[2] or "s")) else 1.0))
    return None


def _setting(table: TextTable, pattern: str) -> list[str]:
    """Return the values on the line above the header whose name fits, as in `Sample Interval,1e-3`."""
    for line in table.preamble:
        name, *values = split(line.lstrip("#%; "), table.separator) or [""]
        name, _, own = name.replace("=", ":").partition(":")
        named = heading(name)
        if re.fullmatch(pattern, column_key(named.name)):
            unit = f" {named.unit.symbol}" if named.unit else ""
            return [value.strip() + unit for value in (own, *values) if value.strip()]
    return []


def _quantity(name: str, unit: Unit | None) -> str:
    if _NEUTRAL.fullmatch(key := column_key(name)):
        return ""
    for quantity, pattern in (("voltage", _VOLTAGE), ("current", _CURRENT), ("time", _TIME)):
        if pattern.fullmatch(key) or (quantity in words(name) and unit is None):
            return quantity
    return unit.quantity if unit and unit.quantity in ("voltage", "current", "time") else ""
