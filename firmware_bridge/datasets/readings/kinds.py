"""What a series measures: its unit, whether it is power, energy or a counter, and whether it is plausible.

A series with no unit is in watts only if nothing speaks against that. The user is asked if it keeps rising, if its name
says energy, if it averages under 20, or if it could be the energy in each interval. What is put right without asking,
such as a change from W to kW or a spike, is named in a note. `core.plausible` has the thresholds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.core import plausible
from firmware_bridge.core.errors import DataError
from firmware_bridge.core.zones import wall_times, zone_of
from firmware_bridge.datasets.readings.series import Series
from firmware_bridge.datasets.readings.spans import Spans, counted_in_thousands, held, intervals, rises
from firmware_bridge.datasets.text.headings import Unit
from firmware_bridge.datasets.text.table import Numbers
from firmware_bridge.datasets.text.times import LAST_S

Kind = Literal["power", "energy in each interval", "a counter"]
WATTS = Unit("W", "power")
_LARGEST_VALUE = 1e20
_FEW_READINGS = 24
_LIKELY_W = (100.0, 5000.0)
"""The mean power of nearly every house, over a day or more."""
_FINEST_STEP_W = 120.0
"""A counter's last digit may stand for this much power. A coarser one is read over a longer period."""


@dataclass(frozen=True)
class MeasuredSeries:
    """A series as power over time."""

    series: Series
    unit: Unit
    kind: Kind
    spans: Spans
    notes: tuple[str, ...]


def measure(
    family: Sequence[Series], unit: Unit | None, file: str, *, assumed: Unit | None = None, counters: bool = False
) -> list[MeasuredSeries]:
    """Return series that belong together, such as a meter's tariffs, as power over time.

    Args:
        family: If one of them is plainly a counter, so is another that stands still.
        unit: The user's word, which overrides a heading's.
        file: For messages.
        assumed: The unit of a series that has none. Without it, such a series is in watts if that is believable.
        counters: Whether other series of the file are known to be counters.

    Raises:
        DataError: A cell is no number, the unit is in doubt, or the readings contradict each other.
    """
    ordered = []
    for series in family:
        if series.fault:
            raise series.fault
        if not series.has_values:
            raise DataError(f"{file}: {series.title} holds no number")
        if (largest := float(np.nanmax(np.abs(series.values)))) > _LARGEST_VALUE:
            raise DataError(f"{file}: {series.title} holds {largest:g}, which is no power or energy; correct it")
        own = series.unit if series.unit_is_per_row and series.unit and series.unit.quantity != "other" else None
        stated = own or unit or series.unit or assumed
        if stated and stated.quantity not in ("power", "energy", "apparent"):
            raise DataError(
                f"{file}: {series.title} is in {stated.symbol}, which is neither power nor energy; "
                "name another series with --column, or correct its unit with --unit"
            )
        tidy, notes = _in_order(series, stated, file)
        if not assumed and not own:  # An appliance may well draw a thousandth of its usual power.
            tidy, stated = _in_one_unit(tidy, stated, notes)
        ordered.append((tidy, stated or _unstated(tidy, file), notes))
    counters |= any(_is_counter(series, each, file) for series, each, _ in ordered if each.quantity == "energy")
    measured = []
    for series, stated, notes in ordered:
        is_counter = counters and (_never_falls(series.values) or _is_counter(series, stated, file))
        measured.append(_measured(series, stated, is_counter, notes))
    return measured


def ask_unit(series: Series, file: str, doubt: str) -> DataError:
    """Return the refusal that asks for a series' unit."""
    return DataError(f"{file}: {series.title} {doubt}; say what it is in with --unit W, kW, Wh or kWh")


def _in_one_unit(series: Series, unit: Unit | None, notes: list[str]) -> tuple[Series, Unit | None]:
    """Return a series that changes between W and kW, or Wh and kWh, wholly in the smaller unit."""
    is_energy = unit.quantity == "energy" if unit else series.meaning.says_energy
    may_be_counter = is_energy and np.mean(np.diff(series.values) < 0) < 0.05
    kilo = counted_in_thousands(series.values) if may_be_counter else plausible.in_thousands(series.values)
    if not kilo.any():
        return series, unit
    base = Unit("Wh", "energy") if is_energy else WATTS
    first = ((kilo != kilo[0]) & ~np.isnan(series.values)).argmax()
    moment = _moment(series, series.times_s[first])
    notes.append(f"{series.title} changes between {base.symbol} and k{base.symbol} at {moment}.")
    return replace(series, values=np.where(kilo, 1000 * series.values.astype(np.float64), series.values)), base


def _measured(series: Series, unit: Unit, is_counter: bool, notes: list[str]) -> MeasuredSeries:
    values = series.values * unit.factor if unit.factor != 1 else series.values
    if unit.quantity == "power" and (unwrapped := plausible.signed(values)) is not values:
        values = unwrapped
        notes.append(f"{series.title} shows negative power as 65,536 W less its size, or the like; that is undone.")
    kind: Kind
    if unit.quantity == "energy" and is_counter:
        kind, spans = "a counter", _counted(series, values, notes)
    elif unit.quantity == "energy":
        kind, spans = "energy in each interval", intervals(_starts(series), series.lengths_s, values)
    elif series.lengths_s is not None:
        kind, spans = "power", intervals(series.times_s, series.lengths_s, values * series.lengths_s / 3600)
    else:
        kind, spans = "power", held(_starts(series), values, series.clock.of_changes)
        if spans.on_change and spans.lengths_s.max() > 3 * spans.spacing_s:
            notes.append(f"{series.title} is logged on change, so each value holds until the next, for up to 6 h.")
    if unit.quantity == "apparent":
        notes.append(f"{series.title} is apparent power, which is more than the power that is billed.")
    if (spikes := plausible.impossible(spans.watts)).any():
        first = int(spikes.argmax())
        notes.append(
            f"left out {spikes.sum():,} of the readings of {series.title} as impossible, such as "
            f"{spans.watts[first] / 1e3:,.0f} kW at {_moment(series, spans.starts_s[first])}."
        )
        spans = replace(spans, watts=np.where(spikes, np.nan, spans.watts))
    return MeasuredSeries(series, unit, kind, spans, tuple(notes))


def _counted(series: Series, watt_hours: NDArray[np.floating], notes: list[str]) -> Spans:
    spans, resets = rises(series.times_s, watt_hours.astype(np.float64))
    if resets:
        notes.append(f"the counter {series.title} was reset {'once' if resets == 1 else f'{resets:,} times'}.")
    is_silent = (spans.lengths_s > max(10 * spans.spacing_s, 3600)) & (spans.watts > 20)
    if silent_h := spans.lengths_s[is_silent].sum() / 3600:
        notes.append(f"{series.title} is silent for {silent_h:.3g} h; that energy is spread evenly.")
    readable_s = min(_last_digit(watt_hours) * 3600 / _FINEST_STEP_W, 900)
    return replace(spans, spacing_s=max(spans.spacing_s, readable_s))


def _in_order(series: Series, unit: Unit | None, file: str) -> tuple[Series, list[str]]:
    """Return the series with one reading for each time, and the times rising."""
    times_s, values, lengths_s = series.times_s, series.values, series.lengths_s
    if not np.abs(times_s).max() < LAST_S:
        raise DataError(f"{file} has a time beyond the calendar; give Unix seconds or dates")
    blank = np.isnan(values)
    # Where series with different times share a table, each has blanks on the rows of the others.
    if np.count_nonzero(blank[1:] & ~blank[:-1]) > max(3, 0.3 * np.count_nonzero(~blank)):
        times_s, values, lengths_s = times_s[~blank], values[~blank], None if lengths_s is None else lengths_s[~blank]
    notes = []
    if (np.diff(times_s) <= 0).any():
        times_s, first, index = np.unique(times_s, return_index=True, return_inverse=True)
        counts, sums = np.bincount(index, ~np.isnan(values)), np.bincount(index, np.nan_to_num(values))
        means = sums / np.where(counts > 0, counts, np.nan)
        differ = np.bincount(index, np.abs(values - means[index]) > 1e-9 * np.abs(values)) > 0
        values, lengths_s = means, None if lengths_s is None else lengths_s[first]
        averaged = replace(series, times_s=times_s, values=means)
        if unit and unit.quantity == "energy" and not _is_counter(averaged, unit, file):
            twice = _in_autumns_hour(wall_times(times_s, zone_of(series.clock.zone)), counts > 1)
            values, differ, counts = np.where(twice, sums, means), differ & ~twice, np.where(twice, 1, counts)
            if differ.mean() > 0.1:
                raise DataError(
                    f"{file}: {series.title} has different readings for one time, as at "
                    f"{_moment(series, times_s[differ.argmax()])}; export one meter, with each time in full"
                )
        if repeats := int((counts - 1).clip(0).sum()):
            notes.append(f"{repeats:,} readings repeat an earlier time, and are averaged with it.")
    if len(times_s) < 2 and lengths_s is None:
        raise DataError(f"{file} has readings of {series.title} at only one time; a power series needs more")
    return replace(series, times_s=times_s, values=values, lengths_s=lengths_s), notes


def _in_autumns_hour(times_s: Numbers, repeated: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the repeated times that are the hour which a Sunday night has twice when the clocks go back.

    They are left where a file is read in another zone than its own. A 25th hour has been put into the 24th.
    """
    days, clock_s = np.divmod(times_s, 86_400)
    months = times_s.astype("datetime64[s]").astype("datetime64[M]").astype(int) % 12 + 1
    is_sunday, is_night = days % 7 == 3, (clock_s <= 4 * 3600) | (clock_s >= 23 * 3600)
    found = repeated & is_sunday & is_night & np.isin(months, (4, 10, 11))  # April is the southern autumn.
    return np.asarray(found & ~np.isin(days, days[repeated & ~found]))


def _starts(series: Series) -> Numbers:
    """Return when each row's interval starts. Some tables give its end, so that a day runs from 00:15 to 24:00."""
    times_s = series.times_s
    if series.lengths_s is not None:
        return times_s
    step_s, ends_s = float(np.median(np.diff(times_s[:100]))), times_s[[0, -1]]
    # The first and the last row's time of day, in UTC and on the wall.
    clocks_s = (np.array([ends_s, wall_times(ends_s, zone_of(series.clock.zone))]) % 86_400).tolist()
    if series.clock.marks_the_end or (step_s >= 600 and [step_s, 0] in clocks_s):
        lengths_s = intervals(-times_s[::-1], None, series.values).lengths_s[::-1]  # Each reaches back to the last.
        return np.asarray(times_s - lengths_s)
    return times_s


def _unstated(series: Series, file: str) -> Unit:
    """Return watts, if nothing speaks against them."""
    said, values = series.meaning, series.values[~np.isnan(series.values)]
    step_s = float(np.median(np.diff(series.times_s[:1000]))) if len(values) > 1 else 0
    watts = plausible.signed(values)
    mean = np.median(np.abs(values)) if plausible.impossible(watts).any() else np.nanmean(np.abs(watts))
    if said.says_energy:
        raise ask_unit(series, file, "is an energy, and the file gives no unit")
    if plausible.keeps_rising(values, least=50 if said.says_power else 6):
        raise ask_unit(series, file, "keeps rising, as a counter of energy does, and the file gives no unit")
    if plausible.is_too_little(values, named_power=said.says_power):
        raise ask_unit(series, file, f"averages {mean:.3g}, which is too little for a house in watts")
    if not said.says_power and mean > plausible.HIGHEST_HOUSE_W:
        raise ask_unit(series, file, f"averages {mean:,.0f}, which is too much for a house in watts")
    per_interval = step_s >= (300 if said.says_use else 900) or series.lengths_s is not None
    if series.name and not said.says_power and per_interval and step_s != 3600:
        raise ask_unit(series, file, "could be power or the energy in each interval, and the file gives no unit")
    return WATTS


def _is_counter(series: Series, unit: Unit, file: str) -> bool:
    """Whether a series of energy is a running total, and not the energy in each interval."""
    known = ~np.isnan(series.values)
    values, times_s = series.values[known].astype(np.float64) * unit.factor, series.times_s[known]
    if len(values) < 2:
        return False
    gains, level = np.diff(values), float(np.median(np.abs(values)))
    # Energy in each interval that would be more than a house can draw, and hardly varies, is a running total.
    too_much = level * 3600 / float(np.median(np.diff(times_s))) > plausible.HIGHEST_HOUSE_W / 2
    if too_much and (_never_falls(values) or np.quantile(np.abs(gains), 0.8) < 0.005 * level):
        return True
    if _never_falls(values) and (series.meaning.says_counter or (values[0] == 0 and (gains > 0).all())):
        return True
    is_brief = len(values) <= _FEW_READINGS and np.diff(times_s).min() > 80_000
    if is_brief and gains.any() and (_never_falls(values) or plausible.keeps_rising(values, least=6)):
        return _few_are_a_counter(series, values, times_s, file)
    return plausible.keeps_rising(values, least=6)


def _few_are_a_counter(series: Series, watt_hours: Numbers, times_s: Numbers, file: str) -> bool:
    """A few days or months may rise by chance or with the season. The likelier house decides, or else the name."""
    hours, said = float(np.ptp(times_s)) / 3600, series.meaning
    counted_w, summed_w = np.diff(watt_hours).clip(0).sum() / hours, watt_hours[:-1].sum() / hours
    if said.stem & {"interval", "period", "daily", "monthly"}:
        return False
    if summed_w > _LIKELY_W[1] or said.stem & {"reading", "readings", "read", "stand", "index"}:
        return bool(summed_w > _LIKELY_W[1] or counted_w >= _LIKELY_W[0])
    if counted_w < _LIKELY_W[0] or (len(watt_hours) <= 4 and (said.says_use or series.lengths_s is not None)):
        return False
    raise DataError(
        f"{file}: {series.title} only rises, so it may be a counter or the energy in each interval; "
        "add the word counter or interval to its heading"
    )


def _never_falls(values: NDArray[np.floating]) -> bool:
    return not (np.diff(values[~np.isnan(values)]) < 0).any()


def _last_digit(watt_hours: NDArray[np.floating]) -> float:
    """Return the watt-hours that a counter's last digit stands for, or 0 if less than one."""
    gains = np.diff(watt_hours[~np.isnan(watt_hours)].astype(np.float64))
    gains = gains[gains != 0]
    fitting = (digit for digit in (1000, 100, 10, 1) if np.allclose(np.rint(gains / digit) * digit, gains, 1e-5, 0))
    return float(next(fitting, 0)) if len(gains) else 0.0


def _moment(series: Series, time_s: float) -> str:
    return f"{datetime.fromtimestamp(time_s, zone_of(series.clock.zone)):%Y-%m-%d %H:%M}"
