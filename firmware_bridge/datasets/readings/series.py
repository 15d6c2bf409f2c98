"""Every series that a table holds, whether each has a column (wide form) or each row names its own (long form).

Columns that are no time are either *values* or *tags*, which hold words: names, meters' numbers or units. The tags
that tell series apart split the rows into groups, and each group has a series for each column of values.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.core.errors import DataError
from firmware_bridge.core.names import name_key
from firmware_bridge.datasets.readings.clock import TimeColumns, Timeline, find_clock
from firmware_bridge.datasets.readings.meaning import Meaning, is_plain_value, meaning_of
from firmware_bridge.datasets.selection import Calendar
from firmware_bridge.datasets.text.cells import parse_number, tidy
from firmware_bridge.datasets.text.headings import Unit, column_key, heading, unit_of, words
from firmware_bridge.datasets.text.table import Numbers, Rows, TextTable

MAX_SERIES = 4096
_NAMING = "name entity series sensor field measurement register channel metric topic appliance circuit device"
"""Words in the heading of a column that names each row's series, the surest first."""
_RANKS = {word: rank for rank, word in enumerate(_NAMING.split())}
_NUMBERING = {"id", "dataid", "lclid", "mpan", "mprn", "ean", "nmi", "esiid", "cups", "prm", "serial"}
_NUMBERING |= {"number", "nummer", "account", "contract", "contador"}
_REMARKS = {"status", "quality", "qualitat", "kvalitet", "notes", "note", "remarks", "comment", "estimated", "flag"}
_ESTIMATES = {"ersatzwert", "ersatzwerte", "substitute", "substituted", "estimate", "estimated", "geschatzt"}
_BASE_UNITS = {"power": Unit("W", "power"), "energy": Unit("Wh", "energy")}
_Codes = NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class Series:
    """The readings of one thing, in the file's order."""

    label: str
    """What its rows call it, or empty where it has a column to itself."""
    column: str
    """Its column's heading, or empty where that says nothing."""
    aliases: frozenset[str]
    """The `column_key` of everything else that `--column` may call it."""
    unit: Unit | None
    unit_is_per_row: bool
    """Whether each row stated a unit, so that `values` are already in W or Wh."""
    clock: TimeColumns
    times_s: Numbers
    lengths_s: Numbers | None
    """Of each row's interval, where the table gives its end."""
    values: NDArray[np.floating]
    fault: DataError | None
    """The first cell that is no number. It matters only if this series is used."""

    @property
    def title(self) -> str:
        """Its name as the file writes it."""
        return f"{self.label} {self.column}".strip() or "the values"

    @cached_property
    def name(self) -> str:
        """Its name without the unit."""
        return f"{heading(self.label).name} {heading(self.column).name}".strip()

    @cached_property
    def meaning(self) -> Meaning:
        """What its name says that it is."""
        return meaning_of(self.name, self.unit)

    @property
    def has_values(self) -> bool:
        """Whether any of its cells is a number."""
        return not np.isnan(self.values).all()


def read_series(tables: Sequence[TextTable], calendar: Calendar) -> list[Series]:
    """Return the series of some tables that have the same columns, as if they were one table.

    Raises:
        DataError: There is no time or no number, a time cannot be read, or there are over `MAX_SERIES` series.
    """
    first, names = next(tables[0].chunks()), tables[0].columns
    clock = find_clock(first)
    others = [at for at in range(len(names)) if at not in clock.columns and not _is_remark(names[at])]
    units = [at for at in others if _holds_units(first, at)]
    ids = [at for at in others if _NUMBERING & set(words(names[at])) and not heading(names[at]).unit]
    numeric = [at for at in others if at not in units + ids and _holds_values(first, at)]
    numeric = [at for at in numeric if names[at]] or numeric  # pandas leaves its column of row numbers unnamed.
    if not numeric:
        raise DataError(f"{tables[0].path} has no column of numbers beside its time; export power or energy")
    estimates = [at for at in numeric if _ESTIMATES & set(words(names[at]))] if len(numeric) > 1 else []
    tags = [at for at in others if at not in numeric and (names[at] or at in units or not first.holds_numbers(at))]
    clock = replace(clock, zone=clock.zone or calendar.timezone)
    timeline = Timeline(clock, calendar)
    tagged, columns = {at: _Tags() for at in tags}, {at: _Values() for at in numeric}
    for table in tables:
        for rows in filter(len, (chunk.without_footer(clock.stamp.columns[0]) for chunk in table.chunks())):
            timeline.read(rows)
            for at, each in tagged.items():
                each.read(rows, at)
            for at, values in columns.items():
                values.read(rows, at)
    if not any(values.count for values in columns.values()):
        raise DataError(f"{tables[0].path} has a header but no readings; save or download it again")
    times_s, lengths_s = timeline.seconds(reduce(np.logical_or, (values.filled for values in columns.values())))
    if (padding := np.isnan(times_s)).any():  # Empty rows in the hour that spring skips.
        for values in columns.values():
            values.all[padding] = np.nan
        times_s[padding] = times_s[~padding][0]
    _fill_in_estimates(columns, estimates)

    found, above = [], _unit_above(tables[0])
    labels = {names[at] or f"column {at + 1}": each for at, each in tagged.items() if at not in units}
    has_one_plain_column = sum(is_plain_value(names[at]) for at in columns) == 1
    for label, aliases, taken in _groups(labels, [tagged[at] for at in units], times_s, tables[0]):
        own_s, own_lengths_s = times_s[taken], None if lengths_s is None else lengths_s[taken]
        for at, values in columns.items():
            column = names[at] or (f"column {at + 1}" if len(columns) > 1 else "")
            unit, is_foreign = heading(column).unit or heading(label).unit, meaning_of(column, None).role == "foreign"
            unit_column = None
            if units and not unit and not is_foreign:
                unit_column = tagged[at + 1 if at + 1 in units else units[0]]
            numbers, stated = values.taken(taken, unit_column)
            plain = is_plain_value(column)
            own_label = label or (_sole_name(labels) if plain else "")
            series = Series(
                label=own_label,
                column="" if own_label and plain and has_one_plain_column else column,
                aliases=aliases | {column_key(column), column_key(heading(column).name)},
                unit=stated or unit or heading(own_label).unit or (None if is_foreign else above),
                unit_is_per_row=stated is not None,
                clock=clock,
                times_s=own_s,
                lengths_s=own_lengths_s,
                values=numbers,
                fault=values.fault_among(taken),
            )
            found.append(series)
    return found


@dataclass
class _Tags:
    """A column of words, as a code for each row."""

    texts: dict[str, int] = field(default_factory=dict)
    _spellings: dict[str, str] = field(default_factory=dict)
    _parts: list[_Codes] = field(default_factory=list)

    def read(self, rows: Rows, column: int) -> None:
        cells = rows.cells(column)
        texts = {cell: tidy(cell) for cell in dict.fromkeys(cells)}
        self.add(cells, {cell: self._spellings.setdefault(name_key(text), text) for cell, text in texts.items()})

    def add(self, cells: Sequence[str], spellings: Mapping[str, str]) -> None:
        codes = {cell: self.texts.setdefault(text, len(self.texts)) for cell, text in spellings.items()}
        self._parts.append(np.fromiter(map(codes.__getitem__, cells), np.int32, len(cells)))

    @cached_property
    def codes(self) -> _Codes:
        return np.concatenate(self._parts)


class _Values:
    """A column of numbers, whose cells may carry units and need not all be readable."""

    def __init__(self) -> None:
        self._parts: list[NDArray[np.floating]] = []
        self._units: list[tuple[int, list[str]]] = []
        self._faults: dict[int, DataError] = {}
        self.count = 0

    def read(self, rows: Rows, column: int) -> None:
        values, units, faults = rows.amounts(column)
        # Half the memory, where that loses nothing.
        narrow = values.astype(np.float32) if not (np.abs(values) > 1e30).any() else values
        self._parts.append(narrow if np.array_equal(narrow, values, equal_nan=True) else values)
        if units:
            self._units.append((self.count, units))
        self._faults |= {self.count + row: fault for row, fault in faults.items()}
        self.count += len(values)

    @cached_property
    def all(self) -> NDArray[np.floating]:
        parts, self._parts = self._parts, []
        return np.concatenate(parts)

    @property
    def filled(self) -> NDArray[np.bool_]:
        return np.asarray(np.abs(self.all) > 0)

    def taken(self, rows: slice | NDArray[np.intp], units: _Tags | None) -> tuple[NDArray[np.floating], Unit | None]:
        """Return some rows' values, and their unit if the rows state it. Power is then in W and energy in Wh."""
        values, units = self.all[rows], self._cell_units or units
        if units is None:
            return values, None
        known, codes = [unit_of(text) if text else None for text in units.texts], units.codes[rows]
        texts = list(units.texts)
        used = [code for code in np.unique(codes[~np.isnan(values)]).tolist() if texts[code]]
        if not used:
            return values, None
        quantities = {unit.quantity if (unit := known[code]) else "other" for code in used}
        if len(quantities) > 1 or not (base := _BASE_UNITS.get(quantities.pop())):
            return values, Unit(" and ".join(texts[code] for code in used), "other")
        usual = known[used[0]] if len(used) == 1 else None
        factors = np.array([(unit or usual or base).factor for unit in known])
        return values * factors[codes], replace(base, symbol=" and ".join(texts[code] for code in used))

    def fault_among(self, rows: slice | NDArray[np.intp]) -> DataError | None:
        faulty = np.fromiter(self._faults, np.intp)
        faulty = faulty if isinstance(rows, slice) else faulty[np.isin(faulty, rows)]
        return self._faults[int(faulty[0])] if len(faulty) else None

    @cached_property
    def _cell_units(self) -> _Tags | None:
        if not self._units:
            return None
        tags, done = _Tags(), 0
        for start, units in [*self._units, (self.count, [])]:
            cells = [""] * (start - done) + units
            tags.add(cells, {cell: cell for cell in dict.fromkeys(cells)})
            done = start + len(units)
        return tags


def _fill_in_estimates(columns: dict[int, _Values], estimates: Sequence[int]) -> None:
    """Move each column of a portal's estimates into the nearest column whose readings are missing in those rows."""
    for at in estimates:
        estimate = columns[at]
        for other in sorted(columns, key=lambda other: abs(other - at)):
            if other not in estimates and not (columns[other].filled & estimate.filled).any():
                columns[other].all = np.where(estimate.filled, estimate.all, columns[other].all)
                del columns[at]
                break


def _is_remark(name: str) -> bool:
    is_description = column_key(name) in ("description", "omschrijving", "bemerkung")
    return is_description or (bool(_REMARKS & set(words(name))) and heading(name).unit is None)


def _holds_units(rows: Rows, column: int) -> bool:
    cells = set(rows.text(column))
    if any(unit_of(cell) for cell in cells if re.fullmatch(r"(?i)[km]?wh?|k?watts?|kilo.*", cell)):
        return True
    return column_key(rows.table.columns[column]) in ("unit", "units", "einheit") and any(cells)


def _holds_values(rows: Rows, column: int) -> bool:
    """A column that starts empty, or with some other sensor's `on` and `off`, may hold numbers further down."""
    name = rows.table.columns[column]
    if rows.holds_numbers(column) or (name and is_plain_value(name)):
        return True
    return bool(name) and _rank(name) == len(_RANKS) and all(map(parse_number, set(rows.cells(column))))


def _groups(
    labels: dict[str, _Tags], units: list[_Tags], times_s: Numbers, table: TextTable
) -> Iterator[tuple[str, frozenset[str], slice | NDArray[np.intp]]]:
    """Yield each series' label, its other names and its rows. Each column of tags may split the groups so far."""
    telling: list[str] = []
    group = np.zeros(len(times_s) if labels or units else 0, np.intp)
    for name in sorted(labels, key=_rank):
        finer = _refined(group, labels[name].codes) if len(labels[name].texts) > 1 else group
        named = _rank(name) < len(_RANKS) or _NUMBERING & set(words(name))
        numbers_the_rows = finer.max() >= len(finer) / 2 > (10 if named else 0)
        if finer.max() > group.max() and not numbers_the_rows and (named or _run_side_by_side(group, finer, times_s)):
            telling.append(name)
            group = finer
    for each in units:
        quantities = [unit.quantity if (unit := unit_of(text)) else text for text in each.texts]
        if len(set(quantities) - {""}) > 1:
            group = _refined(group, np.unique(quantities, return_inverse=True)[1][each.codes])
    count = int(group.max(initial=0)) + 1
    if count > MAX_SERIES:
        raise DataError(f"{table.path} holds over {MAX_SERIES:,} series; export only those of one house")
    order = np.argsort(group, kind="stable")
    texts = {name: list(each.texts) for name, each in labels.items()}
    for rows in np.split(order, np.cumsum(np.bincount(group))[:-1]) if count > 1 else [order]:
        own, aliases = {}, set[str]()
        for name, each in labels.items():
            codes = each.codes[rows]
            own[name] = texts[name][codes[0]]
            if (codes == codes[0]).all():
                aliases |= {column_key(own[name]), column_key(heading(own[name]).name)}
        label = " ".join(own[name] for name in telling if own[name])
        yield label, frozenset(aliases), rows if count > 1 else slice(None)


def _rank(name: str) -> int:
    """Return how well a column of this name says which series a row belongs to; lower is better."""
    return min((_RANKS[word] for word in words(name) if word in _RANKS), default=len(_RANKS))


def _refined(group: NDArray[np.intp], codes: NDArray[np.integer]) -> NDArray[np.intp]:
    return np.unique(group * (int(codes.max()) + 1) + codes, return_inverse=True)[1]


def _run_side_by_side(group: NDArray[np.intp], finer: NDArray[np.intp], times_s: Numbers) -> bool:
    """Whether `finer` parts series that share or interleave their times, unlike tariffs, which take turns."""
    order = np.lexsort((times_s, group))
    changes = (np.diff(finer[order]) != 0) & (np.diff(group[order]) == 0)
    steps_s = np.diff(times_s[order])
    return bool(np.mean(changes & (steps_s == 0)) > 0.05 or np.mean(changes & (steps_s < 900)) > 0.25)


def _sole_name(labels: dict[str, _Tags]) -> str:
    """Return what a table of one series calls it on every row."""
    texts = {name: next(iter(each.texts)) for name, each in labels.items() if len(each.texts) == 1}
    naming = [text for name, text in texts.items() if _rank(name) < len(_RANKS) or heading(text).unit]
    return " ".join(text for text in naming if not is_plain_value(text))


def _unit_above(table: TextTable) -> Unit | None:
    """Return the unit of power or energy that the lines above the header name, if they name just one."""
    text = " ".join(table.preamble)
    # A unit after a number belongs to that number, as in "Contract: 9 kW".
    named = re.findall(r"(?<![\w/])(?<!\d )(?:[kK][Ww][Hh]?|Wh?)(?![\w.])", text)
    units = {unit_of(each) for each in named}
    return units.pop() if len(units) == 1 else None
