"""A house's power series, from one table of readings or from a file for each day.

The total is chosen and measured first, and sets the grid. The other series are then read in its light, as generation,
export, a battery or submeters. A doubt about the total is a refusal. One about another series only leaves that out.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from firmware_bridge.core.errors import DataError
from firmware_bridge.core.plausible import HIGHEST_HOUSE_W, LONGEST_EXPORT_S, only_exports
from firmware_bridge.core.recorded import COARSEST_PERIOD_S, PowerSeries, PowerSet, left_out_note
from firmware_bridge.core.samples import Samples
from firmware_bridge.datasets.readings.choice import TotalSeries, choose_total, whole_of
from firmware_bridge.datasets.readings.flows import Flows, Metered, balance
from firmware_bridge.datasets.readings.grid import TimeGrid
from firmware_bridge.datasets.readings.kinds import WATTS, MeasuredSeries, ask_unit, measure
from firmware_bridge.datasets.readings.meaning import CHARGING, DISCHARGING
from firmware_bridge.datasets.readings.published import refit_names, respelt
from firmware_bridge.datasets.readings.series import Series
from firmware_bridge.datasets.readings.tables import all_series
from firmware_bridge.datasets.selection import Calendar, Selection
from firmware_bridge.datasets.text.headings import Unit, column_key, heading, unit_of

_LEAST_MEAN_W = 2.0


def read_house(files: Sequence[Path], house: str, place: Path, calendar: Calendar, selection: Selection) -> PowerSet:
    """Return the one house whose readings are in `files`. The first note says what was read.

    Raises:
        DataError: A file is no table of readings, or leaves a doubt that `calendar` and `selection` do not settle.
    """
    file = str(place)  # What messages call the files.
    series, unread = all_series(files, calendar)
    total = choose_total(series, selection, file)
    parts = measure([*total.added, *total.taken], unit_of(selection.unit), file)
    added, taken = parts[: len(total.added)], parts[len(total.added) :]
    grid = TimeGrid.over([part.spans for part in parts], file)
    notes = [note for part in parts for note in part.notes]
    drawn_w = _sum(added, grid)
    if not selection.columns and not taken and only_exports(drawn_w):
        notes.append(_reversed(total, np.count_nonzero(drawn_w < 0) * grid.period_s, file))
        drawn_w = -drawn_w

    others = _Others([each for each in series if each not in (*total.added, *total.taken)], parts[0], grid, file)
    solar_w, exported_w = others.outflow("generation"), None if taken else others.outflow("export")
    metered = Metered(drawn_w, _sum(taken, grid), solar_w, others.battery(), exported_w)
    flows = balance(metered, total, grid.period_s, named=bool(selection.columns))
    if np.isnan(flows.total_w).all():
        raise DataError(f"{file}: {_titles(parts)} have no time in common; name other series with --column")
    notes.insert(0, _summary(added, taken if flows.is_net else [], flows, grid))
    notes += _doubts(parts[0], flows.total_w, selection, file)

    appliances, left_out = others.submeters(flows.total_w)
    left_out += (*others.notes, *unread)
    if not flows.has_battery:
        batteries = [each.title for each in others.having("battery")]
        left_out += left_out_note(batteries, "they do not show when the battery charges")
    if any(re.fullmatch(r"appliance\d", column_key(name)) for name in appliances):
        names, unnamed = refit_names(files[0])
        appliances = {names.get(column_key(name), name): watts for name, watts in appliances.items()}
        notes += unnamed
    found = PowerSeries(
        house,
        grid.start_s,
        grid.period_s,
        flows.total_w,
        appliances,
        timezone=calendar.timezone or parts[0].series.clock.zone.removeprefix("UTC"),  # UTC says nothing of the house.
        generation_w=flows.generation_w,
        net_of_generation=flows.is_net and flows.generation_w is not None,
        also_exported_w=flows.also_exported_w,
        spacing_s=_spread_s(parts, grid),
        spacings_s=grid.spacings(parts[0].spans) if len(added) == 1 else None,
    )
    return PowerSet(place.name, (found,), (*dict.fromkeys(f"{place.name}: {note}" for note in notes), *left_out))


def _reversed(total: TotalSeries, span_s: float, file: str) -> str:
    """Return the note on a total that is negative throughout, or refuse one that sunshine could explain."""
    names = [each.name or each.title for each in total.added]
    if span_s < LONGEST_EXPORT_S:
        raise DataError(
            f"{file}: the total is negative throughout; if the house exported all that time pass "
            f"--column='{','.join(names)}', and if its sign is reversed --column='-{',-'.join(names)}'"
        )
    return "the total is negative throughout, for longer than a house can export, so its sign is turned."


def _sum(parts: Sequence[MeasuredSeries], grid: TimeGrid) -> Samples:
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


def _summary(added: list[MeasuredSeries], taken: list[MeasuredSeries], flows: Flows, grid: TimeGrid) -> str:
    def kwh(watts: Samples) -> str:
        return f"{np.nansum(watts, dtype=float) * grid.period_s / 3.6e6:,.3f} kWh"

    first, total_w = [*added, *taken][0], flows.total_w
    what = " less ".join(filter(None, (_titles(added) or "nothing", _titles(taken))))
    exported_w = (-total_w).clip(0)
    if taken and flows.also_exported_w is not None:
        exported_w += flows.also_exported_w
    gaps = np.count_nonzero(np.isnan(total_w))
    every_s, measured_s = _spread_s([*added, *taken], grid) or grid.period_s, (grid.slots - gaps) * grid.period_s
    text = f"read {what} as {first.kind} in {first.unit.symbol}, every {_duration(every_s)}: "
    text += f"{kwh(total_w.clip(0))} in {_duration(float(measured_s))}"
    if (exported_w > 0).any():
        text += f", and {kwh(exported_w)} exported"
    if gaps:
        text += f", with gaps of {_duration(float(gaps * grid.period_s))}"
    if grid.period_s > COARSEST_PERIOD_S:
        text += ". That is too coarse to tell appliances apart, so it gives totals only"
    return f"{text}."


def _spread_s(parts: Sequence[MeasuredSeries], grid: TimeGrid) -> float:
    """Return the spacing of the readings if it is well above the grid's, or else zero."""
    spacing_s = min(part.spans.spacing_s for part in parts)
    return spacing_s if spacing_s > 1.5 * grid.period_s else 0.0


def _doubts(first: MeasuredSeries, total_w: Samples, selection: Selection, file: str) -> list[str]:
    """Return warnings about a total that no house has, or refuse it if the unit is the likely cause."""
    mean_w, series = float(np.nanmean(np.abs(total_w), dtype=float)), first.series
    doubt = f"averages {mean_w:,.2f} W if it is in {first.unit.symbol}, which is unlike a house"
    too_little = 0 < mean_w < _LEAST_MEAN_W and (first.kind != "power" or (total_w % 1 > 0).any())
    if not selection.unit and (too_little or (mean_w > HIGHEST_HOUSE_W and first.kind != "power")):
        raise ask_unit(series, file, doubt)
    notes = [] if _LEAST_MEAN_W <= mean_w <= HIGHEST_HOUSE_W else [f"the total {doubt}; check the unit."]
    if selection.unit and series.unit and series.unit.symbol != selection.unit and not series.unit_is_per_row:
        notes.append(f"the file says {series.unit.symbol}, and --unit {selection.unit} overrides it.")
    return notes


@dataclass
class _Others:
    """The series that are no part of the total. One that has no unit is taken to be like `total`."""

    series: Sequence[Series]
    total: MeasuredSeries
    grid: TimeGrid
    file: str
    notes: list[str] = field(default_factory=list)
    """Why the generation or the export is left out."""

    def having(self, role: str) -> list[Series]:
        return [each for each in self.series if each.meaning.role == role and _is_beside(each, self.total.series)]

    def outflow(self, role: str) -> Samples | None:
        """Return the generation or the export as positive watts, whatever its sign in the file."""
        found = self.having(role)
        try:
            parts = self._measure(whole_of(found), self.total.unit)
        except DataError as error:
            self.notes.append(f"The {role} is left out: {error}")
            return None
        if not parts:
            titles = [each.title for each in found if each.fault or each.has_values]
            self.notes += left_out_note(titles, f"it is not clear how these make up the {role}")
            return None
        watts = _sum(parts, self.grid)
        return -watts if np.nansum(watts) < 0 else watts

    def battery(self) -> Samples | None:
        """Return a battery's flow, of either sign. It has one series, or one for each direction."""
        found = self.having("battery")
        charging = [each for each in found if each.meaning.stem & CHARGING]
        discharging = [each for each in found if each.meaning.stem & DISCHARGING]
        choices = [charging + discharging] if len(charging) == len(discharging) == 1 else [[each] for each in found]
        for chosen in choices:
            try:
                parts = self._measure(chosen, self.total.unit)
            except DataError:
                continue
            first_w, *second_w = (np.nan_to_num(self.grid.means(part.spans)) for part in parts)
            flow_w = np.abs(first_w) - np.abs(second_w[0]) if second_w else first_w
            if flow_w.min() < 0 < flow_w.max():  # What it holds, unlike what flows, has one sign.
                return flow_w
        return None

    def submeters(self, total_w: Samples) -> tuple[dict[str, Samples], tuple[str, ...]]:
        """Return the watts of each series that may be an appliance, and notes on those that cannot be read."""
        total, found, unreadable, guessed = self.total, {}, [], []
        assumed = WATTS if total.series.unit and total.kind == "power" else total.unit
        # A name with no word in it, such as `A` or `#2`, is an appliance unless it is one of the phases.
        wordless = [each for each in self.series if each.name and not each.meaning.stem]
        lettered = [each for each in wordless if each.meaning.role == "total"]
        if len(lettered) > 1 and whole_of(lettered):
            lettered = []
        for series in self.series:
            if (series.meaning.role and series not in lettered) or not _is_beside(series, total.series):
                continue
            name = respelt(_appliance(series, total.series))
            try:
                if series.unit is None and series.meaning.says_energy and total.kind == "power":
                    raise ask_unit(series, self.file, "has no unit")
                [part] = self._measure([series], assumed)
            except DataError:
                if series.fault or series.has_values:
                    unreadable.append(series.title)
                elif total.kind == "power" and series.lengths_s is None:
                    found[name] = np.full(self.grid.slots, np.nan, np.float32)
                continue
            if name in found and not series.label:
                raise DataError(f"{self.file} has two columns named {name}; rename or delete one")
            found.setdefault(name, self.grid.means(part.spans))
            if series.unit is None and assumed != WATTS:
                guessed.append(name)
        notes = left_out_note(unreadable, "these series cannot be read as power")
        if any(np.nansum(found[name]) > np.nansum(np.abs(total_w)) for name in guessed):
            found = {name: watts for name, watts in found.items() if name not in guessed}
            notes += left_out_note(guessed, "these series have no unit, and in the total's they would exceed it")
        return found, notes

    def _measure(self, family: Sequence[Series], assumed: Unit) -> list[MeasuredSeries]:
        return measure(family, None, self.file, assumed=assumed, counters=self.total.kind == "a counter")


def _is_beside(series: Series, total: Series) -> bool:
    """Whether a series is of the total's house: in its rows or its column, and not known by a meter's number."""
    is_numbered = re.search(r"\d{4}|^\d+$", series.label)
    return series.label == total.label or (series.column == total.column and not is_numbered)


def _appliance(series: Series, total: Series) -> str:
    if series.label == total.label:
        return heading(series.column).name
    return re.sub(r"(?i)^sensor\.|[ _](?:power|energy)$", "", heading(series.label).name)


def _titles(parts: Sequence[MeasuredSeries]) -> str:
    return " + ".join(part.series.title for part in parts)


def _duration(seconds: float) -> str:
    for unit, length_s, least in (("days", 86_400, 2), ("h", 3600, 1), ("min", 60, 1)):
        if seconds >= least * length_s:
            return f"{seconds / length_s:.4g} {unit}"
    return f"{seconds:.3g} s"
