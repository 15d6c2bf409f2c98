"""For how long each reading stands: power until the next reading, energy over its interval, a counter's rises.

| In the file | How it is read |
|---|---|
| A steady period, with rows missing | A gap, which is never taken as zero |
| Values logged on change | Each holds until the next, for up to six hours |
| A counter that is silent for a while | What it gained is spread evenly over that time |
| A counter that resets, falls back, or shows a wild value | The energy before and after is kept |
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.datasets.text.table import Numbers

LONGEST_HOLD_S = 6 * 3600.0
"""For how long a series that is logged on change keeps its last value."""
_LEAST_BACKWARDS = 5
_LONGEST_OTHER_PERIOD_S = 3600.0
_Values = NDArray[np.floating]


@dataclass(frozen=True)
class Spans:
    """Intervals of time, in order and never overlapping, each with its mean power. All have shape (n,)."""

    starts_s: Numbers
    lengths_s: Numbers
    watts: _Values
    """NaN where it is unknown."""
    spacing_s: float
    """How far apart the readings usually are."""
    of_energy: bool = False
    """Whether energy was measured, so that it must be kept to the last watt-hour."""
    on_change: bool = False


def held(times_s: Numbers, watts: _Values, of_changes: bool = False) -> Spans:
    """Return readings of power, at rising times. `of_changes` is the file's word that it logs on change."""
    steps_s = np.diff(times_s)
    usual_s = _usual(steps_s)
    if _is_logged_on_change(steps_s, usual_s, watts, of_changes):
        regular = np.mean(np.abs(steps_s - usual_s) < 0.1 * usual_s) > 0.6
        spacing_s = usual_s if regular else min(usual_s, 60.0)
        return Spans(times_s, np.r_[steps_s.clip(max=LONGEST_HOLD_S), spacing_s], watts, spacing_s, on_change=True)
    if (steps_s == usual_s).all():
        return Spans(times_s, np.broadcast_to(usual_s, times_s.shape), watts, usual_s)
    # A logger that keeps exact time has missed a reading after any longer step. Others are given some slack.
    ticks = np.mean(steps_s == usual_s) >= 0.5 and not (steps_s % usual_s).any()
    patience_s = usual_s if ticks else max(3 * usual_s, 1.5 * float(np.quantile(steps_s, 0.95)))
    return Spans(times_s, _until_the_next(steps_s, usual_s, patience_s), watts, usual_s)


def intervals(times_s: Numbers, lengths_s: Numbers | None, watt_hours: _Values) -> Spans:
    """Return readings of the energy in each interval, given the intervals' starts and perhaps their lengths."""
    steps_s = np.diff(times_s)
    if lengths_s is None:
        lengths_s = _until_the_next(steps_s, _usual(steps_s), 1.5 * _usual(steps_s))
    else:
        lengths_s = np.minimum(lengths_s, np.r_[steps_s, np.inf])
    return Spans(times_s, lengths_s, watt_hours * 3600.0 / lengths_s, float(np.median(lengths_s)), of_energy=True)


def rises(times_s: Numbers, watt_hours: Numbers) -> tuple[Spans, int]:
    """Return the readings of a counter, and how often it was reset. What it gained while silent is spread evenly."""
    kept = ~np.isnan(watt_hours)
    kept[kept] = ~_dropouts(watt_hours[kept])
    times_s, watt_hours = times_s[kept], watt_hours[kept]
    steps_s, gains = np.diff(times_s), np.diff(watt_hours)
    watts = gains * 3600 / steps_s
    highest_w = 3 * float(np.quantile(watts[watts > 0], 0.99)) if (watts > 0).any() else 0.0
    # A counter that hardly ever runs backwards does not export: it has restarted from a value that it saved earlier.
    fastest_export_w = max(highest_w, 30e3) if np.count_nonzero(gains < 0) >= _LEAST_BACKWARDS else highest_w / 3
    resets = (gains < 0) & ((np.abs(watt_hours[1:]) < 0.5 * watt_hours[:-1]) | (watts < -fastest_export_w))
    # After a reset the counter shows what was used since. A new meter may start anywhere.
    since_w = watt_hours[1:][resets] * 3600 / steps_s[resets]
    watts[resets] = np.where(since_w <= highest_w, since_w, np.nan)
    return Spans(times_s[:-1], steps_s, watts, _usual(steps_s), of_energy=True), int(resets.sum())


def counted_in_thousands(counts: _Values) -> NDArray[np.bool_]:
    """Return which readings are in kWh, of a counter whose other readings are in Wh. Its gains change with it."""
    found, known = np.zeros(len(counts), bool), np.flatnonzero(counts > 0)
    gains, decades = np.diff(counts[known]), np.diff(np.log10(counts[known]))
    changes = []
    for at in np.flatnonzero(np.abs(np.abs(decades) - 3) < 0.02).tolist():
        before, after = (side[side > 0] for side in (gains[max(at - 100, 0) : at], gains[at + 1 : at + 101]))
        if len(before) and len(after) and abs(np.log10(np.median(after) / np.median(before)) - decades[at]) < 1.5:
            changes.append(at)
    if changes:
        in_first_unit = np.searchsorted(changes, np.arange(len(known))) % 2 == 0
        found[known] = in_first_unit if decades[changes[0]] > 0 else ~in_first_unit
    return found


def _usual(steps_s: Numbers) -> float:
    return float(np.quantile(steps_s, 0.5, method="lower")) if len(steps_s) else 60.0


def _until_the_next(steps_s: Numbers, usual_s: float, patience_s: float) -> Numbers:
    """A longer step is a gap, unless the steps around it are the same: a file may change its period."""
    same = np.abs(np.diff(steps_s)) < 1e-3
    inner = np.r_[False, False, same[1:] & same[:-1], False, False][: len(steps_s) + 2]
    other_period = (inner[:-2] | inner[1:-1] | inner[2:]) & (steps_s <= _LONGEST_OTHER_PERIOD_S)
    lengths_s = np.where((steps_s <= patience_s) | other_period, steps_s, usual_s)
    return np.append(lengths_s, lengths_s[-1] if other_period[-1:].any() else usual_s)


def _is_logged_on_change(steps_s: Numbers, usual_s: float, watts: _Values, of_changes: bool) -> bool:
    """Such a series never repeats a value. A noisy one with a steady period may not either, so more is needed."""
    changes = np.abs(np.diff(watts))
    changes = changes[~np.isnan(changes)]
    if not len(changes):
        return of_changes
    uneven = np.mean(np.abs(steps_s - usual_s) <= 0.5 * usual_s) < 0.7
    if np.mean(changes == 0) > (0.01 if of_changes else 0.001):
        return bool(of_changes and uneven)
    # Where the smallest possible change is common, a steady logger would often have seen none at all.
    smallest = changes[changes > 0].min()
    flickers = np.count_nonzero(changes < 1.5 * smallest) >= max(20, 0.05 * len(changes))
    return bool(of_changes or uneven or (flickers and smallest < 0.02 * np.nanmean(np.abs(watts))))


def _dropouts(counts: Numbers) -> NDArray[np.bool_]:
    """Return where a counter briefly shows zero or some wild value, and then goes on from where it was."""
    nonzero = np.flatnonzero(counts != 0)
    wild = np.zeros(len(counts), bool)
    for at in np.flatnonzero((np.diff(nonzero) > 1) & (np.diff(counts[nonzero]) >= 0)).tolist():
        wild[nonzero[at] + 1 : nonzero[at + 1]] = True
    before, here, after = counts[:-2], counts[1:-1], counts[2:]
    fall = np.maximum(before - here, here - after)
    lone = np.r_[False, (after >= before) & (fall > 10 * (after - before) + 1e-9), False][: len(counts)]
    # A net counter runs backwards while the house exports, and so may really turn at one reading.
    rest = counts[~(wild | lone)]
    backwards = -np.diff(rest)[(rest[1:] < rest[:-1]) & (np.abs(rest[1:]) > 0.5 * np.abs(rest[:-1]))]
    if len(backwards) >= _LEAST_BACKWARDS:
        lone[1:-1] &= fall > 3 * np.quantile(backwards, 0.9)
    wild |= lone
    wild[~wild] = _excursions(counts[~wild])
    return wild


def _excursions(counts: Numbers) -> NDArray[np.bool_]:
    """Return the readings between two leaps, up and down or down and up, after which a counter goes on as before."""
    found, gains = np.zeros(len(counts), bool), np.diff(counts)
    moves = np.abs(gains[gains != 0])
    leaps = np.flatnonzero(np.abs(gains) > 20 * np.quantile(moves, 0.9)).tolist() if len(moves) else []
    for away, back in pairwise(leaps):
        sizes = sorted(np.abs(gains[[away, back]]))
        if gains[away] * gains[back] < 0 and counts[back + 1] >= counts[away] and sizes[0] > 0.5 * sizes[1]:
            found[away + 1 : back + 1] = True
    return found
