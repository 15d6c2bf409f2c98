"""Things worth knowing: an appliance left on, a fridge that has stopped, and an always-on load that has stepped up.

Each compares the newest readings with the house's own last four weeks, so none needs a setting, and none is stored.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.ledger.tariffs import DAY_MIN, WEEK_MIN, Tariffs
from edge_sdk.methods.separator.summary import MEAN
from edge_sdk.methods.separator.types import on_watts, pause_minutes, uses
from edge_sdk.nilm.records.minutes import always_on_w
from edge_sdk.nilm.watts.estimates import Estimates
from firmware_bridge.core.samples import true_runs

Kind = Literal["left_on", "fridge_stopped", "always_on_rose"]
KINDS: tuple[Kind, ...] = ("left_on", "fridge_stopped", "always_on_rose")
HISTORY_MIN = 28 * DAY_MIN

_FEWEST_USES = 8  # With fewer, an appliance has no usual length.
_LEAST_LEFT_ON_MIN, _TIMES_THE_LONGEST = 120, 3
_LEAST_LEFT_ON_W = 300.0
_STOPPED_MIN, _STOPPED_SHARE = 600, 0.25
"""A stopped fridge runs under this share of its usual, in so many minutes. Other loads pass for a few cycles."""
_MEASURED_SHARE = 0.9  # Of a day, for its always-on load to count.
_USUAL_DAYS = 7  # The least history that shows what is usual.
_RAISED_DAYS, _SHOWN_DAYS = 3, 14  # A rise is told once it has lasted the first, and until the second.
_LEAST_RISE_W, _LEAST_RISE_SHARE = 30.0, 0.05
_KWH_A_YEAR_PER_W = 8.766


@dataclass(frozen=True)
class Alert:
    """Something that holds at the newest reading."""

    kind: Kind
    appliance: str
    """Empty for the always-on load, and for a load that has no name."""
    since_s: float
    message: str
    """A sentence for the household."""


def alerts(estimates: Estimates, tariffs: Tariffs) -> list[Alert]:
    """Return what is worth knowing at the house's newest reading."""
    if not (stop := estimates.minutes.newest()):
        return []
    start, kind_of = stop - HISTORY_MIN, estimates.appliances().kind_of
    minutes, appliances_w = estimates.with_runs(start, stop)
    series = {name: (kind_of(name), watts) for name, watts in appliances_w.items()}
    per_kwh = float(tariffs.prices(stop - WEEK_MIN, stop, 60).per_kwh.mean())
    return list(alerts_in(start, minutes, series, per_kwh, tariffs.currency))


def alerts_in(
    first: int, minutes: Array, series: Mapping[str, tuple[str, Array]], per_kwh: float = 0.0, currency: str = ""
) -> Iterator[Alert]:
    """Yield what holds at the end of some minutes.

    Args:
        first: The number of the first minute.
        minutes: A `MINUTE` for each of `HISTORY_MIN`.
        series: Each appliance's type, and its watts in those minutes.
        per_kwh: The mean price, or 0 if there is none.
        currency: For the message.
    """
    end_s = 60.0 * (first + len(minutes))
    today = (first + len(minutes)) % DAY_MIN  # Days that slid with the newest reading would make an alert come and go.
    days_before = minutes[DAY_MIN - today : len(minutes) - today].reshape(-1, DAY_MIN)
    is_measured = (days_before["seconds"] > 0).mean(axis=1) >= _MEASURED_SHARE
    daily_w = np.where(is_measured, [always_on_w(day) for day in days_before], np.nan)

    left_on = {name: length for name, (kind, watts) in series.items() if (length := _left_on(watts, kind))}
    for name, length in left_on.items():
        message = f"{name} has been on for {_worded(length)}, far longer than usual."
        yield Alert("left_on", name, end_s - 60 * length, message)
    if not left_on and (load := _load_left_on(minutes, daily_w)):
        length, load_w = load
        started_with_it = (name for name, (_, watts) in series.items() if watts[-length:][:5].max() > load_w / 2)
        name = next(started_with_it, "")
        message = f"{name or 'Something'} has drawn {load_w:,.0f} W for {_worded(length)}, far longer than usual."
        yield Alert("left_on", name, end_s - 60 * length, message)
    for name, (kind, watts) in series.items():
        if kind == "fridge" and _has_stopped((watts > on_watts(kind))[minutes["seconds"] > 0]):
            message = f"{name} has hardly run for {_worded(_STOPPED_MIN)}. Check that it has power."
            yield Alert("fridge_stopped", name, end_s - 60 * _STOPPED_MIN, message)
    if rise := _rise(daily_w):
        days, before_w, after_w = rise
        kwh = (after_w - before_w) * _KWH_A_YEAR_PER_W
        money = f"{kwh * per_kwh:,.0f} {currency}".strip()
        amount = f"{kwh:,.0f} kWh, or {money}," if per_kwh > 0 else f"{kwh:,.0f} kWh"
        message = f"What is always on has risen from {before_w:,.0f} W to {after_w:,.0f} W. That is {amount} a year."
        yield Alert("always_on_rose", "", end_s - 60 * (today + DAY_MIN * days), message)


def _left_on(watts: Array, kind: str) -> int:
    """Return for how many minutes an appliance has been on, if that is far longer than ever before, and otherwise 0."""
    found = uses(watts, kind)
    if len(found) <= _FEWEST_USES or len(watts) - found[-1][1] >= pause_minutes(kind):
        return 0
    *earlier, length = (off - on for on, off in found)
    return length if length > max(_LEAST_LEFT_ON_MIN, _TIMES_THE_LONGEST * max(earlier)) else 0


def _load_left_on(minutes: Array, daily_w: Array) -> tuple[int, float] | None:
    """Return the minutes and the watts of a load that has held the total up far longer than any other has.

    The separator finds uses about as long as those that it was shown, so it loses sight of just these.
    """
    if np.count_nonzero(daily_w > 0) < _USUAL_DAYS:
        return None
    above_w = np.nan_to_num(minutes["summary"][:, MEAN]) - np.nanmedian(daily_w)
    if (load_w := float(above_w[-_LEAST_LEFT_ON_MIN:].min())) < _LEAST_LEFT_ON_W:
        return None
    *earlier, length = (stop - start for start, stop in true_runs(above_w > 0.8 * load_w))
    return (length, load_w) if length > 2 * max([_LEAST_LEFT_ON_MIN, *earlier]) else None


def _has_stopped(is_on: Array) -> bool:
    """Take a fridge's measured minutes only, so that a gap neither raises nor hides the alarm. It must be regular."""
    if len(is_on) < _USUAL_DAYS * DAY_MIN:
        return False
    *before, now = is_on[len(is_on) % _STOPPED_MIN :].reshape(-1, _STOPPED_MIN).mean(axis=1).tolist()
    low, usual = np.quantile(before, [0.15, 0.5])
    return bool(low > 0.5 * usual and now < _STOPPED_SHARE * usual)


def _rise(daily_w: Array) -> tuple[int, float, float] | None:
    """Return for how many days the load has stood well above the two weeks before, and its watts before and since."""
    for days in range(_SHOWN_DAYS, _RAISED_DAYS - 1, -1):
        before, since = (each[each > 0] for each in (daily_w[-days - 2 * _USUAL_DAYS : -days], daily_w[-days:]))
        if len(before) >= _USUAL_DAYS and len(since) >= _RAISED_DAYS:
            high_w = float(np.quantile(before, 0.85))
            if since.min() > high_w + max(_LEAST_RISE_W, _LEAST_RISE_SHARE * high_w):
                return days, float(np.median(before)), float(np.median(since))
    return None


def _worded(minutes: float) -> str:
    return f"{minutes:.0f} min" if minutes < 120 else f"{minutes / 60:.0f} h"
