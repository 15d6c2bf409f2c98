"""A house's power series, from one table of readings or from a file for each day."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from firmware_bridge.core.errors import DataError
from firmware_bridge.core.plausible import HIGHEST_HOUSE_W, LONGEST_EXPORT_S, only_exports
from firmware_bridge.core.recorded import COARSEST_PERIOD_S, PowerSeries, PowerSet, left_out_note
from firmware_bridge.core.samples import Samples
from firmware_bridge.datasets.readings import conversions, refit
from firmware_bridge.datasets.readings.across import Across
from firmware_bridge.datasets.readings.choice import Total, choose_total, whole_of
from firmware_bridge.datasets.readings.clock import find_clock, is_time_name
from firmware_bridge.datasets.readings.flows import Columns, Flows, balance
from firmware_bridge.datasets.readings.grid import Grid
from firmware_bridge.datasets.readings.kinds import WATTS, Measured, ask_unit, measure
from firmware_bridge.datasets.readings.meaning import CHARGING, DISCHARGING
from firmware_bridge.datasets.readings.series import Series, read_series
from firmware_bridge.datasets.selection import Calendar, Selection
from firmware_bridge.datasets.text.cells import readings
from firmware_bridge.datasets.text.headings import column_key, heading, unit_of
from firmware_bridge.datasets.text.preamble import time_columns
from firmware_bridge.datasets.text.table import Table

_MISSPELT = {"dishwaser": "dishwasher"}  # In REDD's labels, and in tables made from them.
_LEAST_MEAN_W = 2.0
MAX_TABLES = 100


def is_header(keys: Sequence[str]) -> bool:
    """Whether these columns hold a time."""
    return any(map(is_time_name, keys))


def is_worded_header(cells: Sequence[str]) -> bool:
    """Whether these cells, as a file writes them, head a table of readings."""
    return len(cells) > 1 and is_header([column_key(cell) for cell in cells])


def respelt(appliance: str) -> str:
    """Return a submeter's name, with the misspellings of public data sets corrected."""
    return re.sub(r"(?i)[a-z]+", lambda word: _MISSPELT.get(word[0].lower(), word[0]), appliance)


def read_power(path: Path, calendar: Calendar, selection: Selection | None = None) -> PowerSet:
    """Return one house, named after the file. The first note says what was read.

    Raises:
        DataError: The file is no table of readings, or leaves a doubt that `calendar` and `selection` do not settle.
    """
    house = re.sub(r"(?i)(\.\w{3}|\.xls[xm])?(\.gz)?$", "", path.name)
    return read_house([path], house, path, calendar, selection or Selection())


def read_house(files: Sequence[Path], house: str, place: Path, calendar: Calendar, selection: Selection) -> PowerSet:
    """Return the one house whose readings are spread over `files`. Messages call them `place`."""
    (series, unread), file = all_series(files, calendar), str(place)
    total, unit = choose_total(series, selection, file), unit_of(selection.unit) if selection.unit else None
    parts = measure([*total.added, *total.taken], unit, file)
    added, taken = parts[: len(total.added)], parts[len(total.added) :]
    grid = Grid.over([part.spans for part in parts], file)
    turned = []
    if not selection.columns and not taken and only_exports(drawn_w := _sum(added, grid)):
        turned = [_reversed(total, np.count_nonzero(drawn_w < 0) * grid.period_s, file)]
        parts = added = [replace(part, spans=replace(part.spans, watts=-part.spans.watts)) for part in added]
    others = [each for each in series if each not in (*total.added, *total.taken)]
    battery_w, battery_names = _battery(others, parts[0], grid, file)
    solar_w, no_solar = _outflow("generation", others, parts[0], grid, file)
    exported_w, no_export = _outflow("export", [] if taken else others, parts[0], grid, file)
    columns = Columns(_sum(added, grid), _sum(taken, grid), solar_w, battery_w, exported_w)
    flows = balance(columns, total, grid.period_s, named=bool(selection.columns))
    total_w = flows.total_w
    if np.isnan(total_w).all():
        raise DataError(f"{file}: {_titles(parts)} have no time in common; name other series with --column")
    notes = [_summary(added, taken * flows.is_net, flows, grid), *(note for part in parts for note in part.notes)]
    notes += turned + _doubts(parts[0], total_w, selection, file)
    appliances, left_out = _submeters(others, parts[0], total_w, grid, file)
    left_out += no_solar + no_export + unread
    left_out += left_out_note(battery_names * (not flows.has_battery), "they do not show when the battery charges")
    if any(re.fullmatch(r"appliance\d", column_key(name)) for name in appliances):
        names, unnamed = refit.appliance_names(files[0])
        appliances, notes = {names.get(column_key(n), n): w for n, w in appliances.items()}, [*notes, *unnamed]
    zone = calendar.timezone or parts[0].series.clock.zone.removeprefix("UTC")  # UTC says nothing of the house.
    found = replace(
        PowerSeries(house, grid.start_s, grid.period_s, total_w, appliances, zone, flows.generation_w),
        net_of_generation=flows.is_net and flows.generation_w is not None,
        also_exported_w=flows.also_exported_w,
        spacing_s=_spread_s(parts, grid),
        spacings_s=grid.spacings(parts[0].spans) if len(added) == 1 else None,
    )
    return PowerSet(place.name, (found,), (*dict.fromkeys(f"{place.name}: {note}" for note in notes), *left_out))


def all_series(files: Sequence[Path], calendar: Calendar) -> tuple[list[Series], tuple[str, ...]]:
    """Return the series of all the files' tables, and a note on the tables that are left out.

    Files with the same columns are read as one table. A series that tables of several layouts hold is joined.
    """
    layouts: dict[tuple[str, ...], list[Table]] = {}
    firsts = [_table(path, conversions.as_csv(path)) for path in files]
    for table in firsts:
        if not table.columns:
            raise DataError(
                f"{table.path} is not a data set that can be read: it has no header with a column named time, "
                "appliance, file or voltage, and its rows are not numeric (see docs/sources.md)"
            )
        table = _upright(table)
        layouts.setdefault(table.columns, []).append(table)
    found, unread = [read_series(tables, calendar) for tables in layouts.values()], []
    for table in firsts:
        for _ in range(MAX_TABLES):
            if (line := table.end_line) == math.inf:
                break
            table = _table(table.path, table.text, int(line) - 1)
            if further := _further(table, found[0][0], calendar):
                found.append(further)
            elif table.columns:
                unread.append(f"{table.path.name} from line {line}")
        else:
            raise DataError(f"{table.path} holds over {MAX_TABLES} tables; export the readings as one")
    joined: dict[object, Series] = {}
    for each in (series for tables in found for series in tables):
        key = (each.title, each.unit) if len(found) > 1 else each
        joined[key] = _joined(joined[key], each) if key in joined else each
    return list(joined.values()), left_out_note(unread, "these tables hold only sums, or no power or energy")


def _table(path: Path, text: str | None, skip: int = 0) -> Table:
    table = Table(path, is_header, by_content=True, text=text, skip=skip)
    table.ends_at = is_worded_header
    return table


def _upright(table: Table) -> Table:
    return Across(table) if time_columns(table.columns) else table


def _further(table: Table, first: Series, calendar: Calendar) -> list[Series]:
    """Return the series of a table below the first, unless it holds details of the account or sums of `first`."""
    if not table.columns:
        return []
    try:
        rows = next(table.chunks())
        find_clock(rows)
    except DataError:
        return []
    if len(rows) > 1 and (not any(table.columns) or any(map(readings, filter(None, table.header)))):
        raise rows.fault(0, "the readings go on below a remark; delete the remark, or repeat the header under it")
    if not any(map(rows.holds_numbers, range(len(table.columns)))) or len(rows) < 2:
        return []
    found = [each for each in read_series([_upright(table)], calendar) if each.meaning.role != "foreign"]
    start_s, end_s = first.times_s.min(), first.times_s.max()
    return [
        each
        for each in found
        if each.meaning.role not in ("", "total", "import")
        or 4 * len(each.times_s) > len(first.times_s)
        or not start_s < np.median(each.times_s) < end_s
    ]


def _joined(one: Series, other: Series) -> Series:
    lengths_s = None if one.lengths_s is None or other.lengths_s is None else np.r_[one.lengths_s, other.lengths_s]
    times_s, values = np.r_[one.times_s, other.times_s], np.r_[one.values, other.values]
    return replace(other, times_s=times_s, values=values, lengths_s=lengths_s, fault=one.fault or other.fault)


def _reversed(total: Total, span_s: float, file: str) -> str:
    """Return the note on a total that is negative throughout, or refuse one that sunshine could explain."""
    names = [each.name or each.title for each in total.added]
    if span_s < LONGEST_EXPORT_S:
        raise DataError(
            f"{file}: the total is negative throughout; if the house exported all that time pass "
            f"--column='{','.join(names)}', and if its sign is reversed --column='-{',-'.join(names)}'"
        )
    return "the total is negative throughout, for longer than a house can export, so its sign is turned."


def _sum(parts: Sequence[Measured], grid: Grid) -> Samples:
    """Tariffs take turns, so one that is silent adds nothing. A phase that is silent leaves the total unknown."""
    if len(parts) == 1:
        return grid.means(parts[0].spans)
    total_w, known = np.zeros(grid.slots, np.float32), np.zeros(grid.slots, np.int16)
    for part in parts:
        watts = grid.means(part.spans)
        total_w += np.nan_to_num(watts)
        known += ~np.isnan(watts)
    take_turns = np.count_nonzero(known > 1) <= 0.05 * np.count_nonzero(known)
    skips_zeros = all(part.kind == "a counter" or (part.kind != "power" and part.series.label) for part in parts)
    total_w[known < (1 if take_turns or skips_zeros else len(parts))] = np.nan
    return total_w


def _summary(added: list[Measured], taken: list[Measured], flows: Flows, grid: Grid) -> str:
    def kwh(watts: Samples) -> str:
        return f"{np.nansum(watts, dtype=float) * grid.period_s / 3.6e6:,.3f} kWh"

    first, total_w = [*added, *taken][0], flows.total_w
    what = " less ".join(filter(None, (_titles(added) or "nothing", _titles(taken))))
    exported_w = (-total_w).clip(0) + (flows.also_exported_w if taken and flows.also_exported_w is not None else 0)
    measured_s, gaps_s = (np.count_nonzero(each) * grid.period_s for each in (~np.isnan(total_w), np.isnan(total_w)))
    return (
        f"read {what} as {first.kind} in {first.unit.symbol}, every "
        f"{_duration(_spread_s([*added, *taken], grid) or grid.period_s)}: "
        f"{kwh(total_w.clip(0))} in {_duration(measured_s)}"
        + f", and {kwh(exported_w)} exported" * bool((exported_w > 0).any())
        + f", with gaps of {_duration(gaps_s)}" * bool(gaps_s)
        + "."
        + " That is too coarse to tell appliances apart, so it gives totals only." * (grid.period_s > COARSEST_PERIOD_S)
    )


def _spread_s(parts: Sequence[Measured], grid: Grid) -> float:
    """Return the spacing of the readings if it is well above the grid's, or else zero."""
    spacing_s = min(part.spans.spacing_s for part in parts)
    return spacing_s if spacing_s > 1.5 * grid.period_s else 0.0


def _doubts(first: Measured, total_w: Samples, selection: Selection, file: str) -> list[str]:
    """Return warnings about a total that no house has, or refuse it if the unit is the likely cause."""
    mean_w, series = float(np.nanmean(np.abs(total_w), dtype=float)), first.series
    doubt = f"averages {mean_w:,.2f} W if it is in {first.unit.symbol}, which is unlike a house"
    too_little = 0 < mean_w < _LEAST_MEAN_W and (first.kind != "power" or (total_w % 1 > 0).any())
    if not selection.unit and (too_little or (mean_w > HIGHEST_HOUSE_W and first.kind != "power")):
        raise ask_unit(series, file, doubt)
    notes = [f"the total {doubt}; check the unit."] * (not _LEAST_MEAN_W <= mean_w <= HIGHEST_HOUSE_W)
    if selection.unit and series.unit and series.unit.symbol != selection.unit and not series.unit_is_per_row:
        notes.append(f"the file says {series.unit.symbol}, and --unit {selection.unit} overrides it.")
    return notes


def _outflow(
    role: str, others: Sequence[Series], total: Measured, grid: Grid, file: str
) -> tuple[Samples | None, tuple[str, ...]]:
    """Return the generation or the export as positive watts, whatever its sign, or a note on why it is left out."""
    found = [each for each in others if each.meaning.role == role and _is_beside(each, total.series)]
    try:
        parts = measure(whole_of(found), None, file, assumed=total.unit, counters=total.kind == "a counter")
    except DataError as error:
        return None, (f"The {role} is left out: {error}",)
    if not parts:
        titles = [each.title for each in found if each.fault or each.has_values]
        return None, left_out_note(titles, f"it is not clear how these make up the {role}")
    watts = _sum(parts, grid)
    return -watts if np.nansum(watts) < 0 else watts, ()


def _battery(others: Sequence[Series], total: Measured, grid: Grid, file: str) -> tuple[Samples | None, list[str]]:
    """Return a battery's flow, of either sign, and the names of its series. It has one, or one for each direction."""
    found = [each for each in others if each.meaning.role == "battery" and _is_beside(each, total.series)]
    names = [each.title for each in found]
    ways = [[each for each in found if each.meaning.stem & words] for words in (CHARGING, DISCHARGING)]
    for chosen in [[each for [each] in ways]] if list(map(len, ways)) == [1, 1] else [[each] for each in found]:
        try:
            parts = measure(chosen, None, file, assumed=total.unit, counters=total.kind == "a counter")
        except DataError:
            continue
        first_w, *second_w = (np.nan_to_num(grid.means(part.spans)) for part in parts)
        flow_w = np.abs(first_w) - np.abs(second_w[0]) if second_w else first_w
        if flow_w.min() < 0 < flow_w.max():  # What it holds, unlike what flows, has one sign.
            return flow_w, names
    return None, names


def _submeters(
    others: Sequence[Series], total: Measured, total_w: Samples, grid: Grid, file: str
) -> tuple[dict[str, Samples], tuple[str, ...]]:
    """Return the watts of each series that may be an appliance, and notes on those that cannot be read."""
    found, unreadable, guessed = {}, [], []
    # Beside the total, a name with no word in it, such as `A` or `#2`, is an appliance unless it is one of the phases.
    lettered = [each for each in others if each.meaning.role == "total" and not each.meaning.stem and each.name]
    lettered = [] if len(lettered) > 1 and whole_of(lettered) else lettered
    for series in others:
        if (series.meaning.role and series not in lettered) or not _is_beside(series, total.series):
            continue
        name = respelt(_appliance(series, total.series))
        try:
            if series.unit is None and series.meaning.says_energy and total.kind == "power":
                raise ask_unit(series, file, "has no unit")
            assumed = WATTS if total.series.unit and total.kind == "power" else total.unit
            [part] = measure([series], None, file, assumed=assumed, counters=total.kind == "a counter")
        except DataError:
            if series.fault or series.has_values:
                unreadable.append(series.title)
            elif total.kind == "power" and series.lengths_s is None:
                found[name] = np.full(grid.slots, np.nan, np.float32)
            continue
        if name in found and not series.label:
            raise DataError(f"{file} has two columns named {name}; rename or delete one")
        found.setdefault(name, grid.means(part.spans))
        guessed += [name] * (series.unit is None and assumed != WATTS)
    too_large = guessed * any(np.nansum(found[name]) > np.nansum(np.abs(total_w)) for name in guessed)
    return {name: watts for name, watts in found.items() if name not in too_large}, (
        *left_out_note(unreadable, "these series cannot be read as power"),
        *left_out_note(too_large, "these series have no unit, and in the total's they would exceed it"),
    )


def _is_beside(series: Series, total: Series) -> bool:
    """Whether a series is of the total's house: in its rows or its column, and not known by a meter's number."""
    is_numbered = re.search(r"\d{4}|^\d+$", series.label)
    return series.label == total.label or (series.column == total.column and not is_numbered)


def _appliance(series: Series, total: Series) -> str:
    if series.label == total.label:
        return heading(series.column).name
    return re.sub(r"(?i)^sensor\.|[ _](?:power|energy)$", "", heading(series.label).name)


def _titles(parts: Sequence[Measured]) -> str:
    return " + ".join(part.series.title for part in parts)


def _duration(seconds: float) -> str:
    for unit, length_s, least in (("days", 86_400, 2), ("h", 3600, 1), ("min", 60, 1)):
        if seconds >= least * length_s:
            return f"{seconds / length_s:.4g} {unit}"
    return f"{seconds:.3g} s"
