"""Each use of an appliance, with its energy and cost. Uses are cut from the booked watts, so labels move them.

None is stored. `edge-sdk uses`, the page and Home Assistant each work them out, through `Household.uses`.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.ledger.tariffs import DAY_MIN, WEEK_MIN, Tariffs
from edge_sdk.methods.separator import types
from edge_sdk.nilm.watts.estimates import Estimates
from firmware_bridge.core.names import name_key

_SHIFT_MIN = DAY_MIN // 2  # How much earlier or later a use might have started.
_LONGEST_MIN = 2 * DAY_MIN  # A longer use is cut up.
_TAIL_MIN = 30  # A dishwasher's pump or a washer's spin draws too little to count as on, yet is part of the use.
_MOST_AT_ONCE_MIN = 8 * WEEK_MIN


@dataclass(frozen=True)
class Use:
    """One appliance from on to off, through the pauses that it makes."""

    appliance: str
    start_s: float
    length_s: float
    kwh: float
    cost: float | None
    """At the price of each minute. None without a tariff."""
    cheapest_cost: float | None
    """What it would have cost at the cheapest start within twelve hours either way."""
    is_over: bool
    """False while the appliance may only be pausing."""


def newest_first(
    estimates: Estimates, tariffs: Tariffs, since_s: float, until_s: float, appliance: str, but: Collection[str]
) -> Iterator[Use]:
    """Yield the uses that start between two Unix times, of one appliance or, if that is empty, all `but` some types."""
    first_s, last_s = estimates.minutes.span() or (0.0, 0.0)
    start, end = int(max(since_s, first_s) // 60), -int(-min(until_s, last_s) // 60)
    kind_of = estimates.appliances().kind_of
    at_once = WEEK_MIN  # The newest few cost little. Then it doubles, since each part is read with three more days.
    while end > start:
        begin = max(end - at_once, start)
        first, last = begin - _SHIFT_MIN, end + _LONGEST_MIN + _SHIFT_MIN
        minutes, series = estimates.with_runs(first, last)
        hours = minutes["seconds"].astype(float) / 3600
        per_kwh = tariffs.prices(first, last, 60).per_kwh if tariffs.are_set else None
        found = []
        for name, watts in series.items():
            if (kind := kind_of(name)) in but or (appliance and name_key(name) != name_key(appliance)):
                continue
            kwh = watts * hours / 1000
            for on, off in _spans(watts, kind):
                if begin <= first + on < end:
                    cost, least = (None, None) if per_kwh is None else _costs(kwh[on:off], per_kwh, on)
                    is_over = 60 * (first + off + types.pause_minutes(kind)) <= last_s
                    used = float(kwh[on:off].sum())
                    found.append(Use(name, 60.0 * (first + on), 60.0 * (off - on), used, cost, least, is_over))
        yield from sorted(found, key=lambda use: -use.start_s)
        end, at_once = begin, min(2 * at_once, _MOST_AT_ONCE_MIN)


def _spans(watts: Array, kind: str) -> list[tuple[int, int]]:
    """Return the first minute of each use in an appliance's watts, with its tails, and the one after its last."""
    cores = types.uses(watts, kind)
    drawing = (watts > types.on_watts(kind) / 5).tolist()
    next_starts = [on for on, _ in cores[1:]] + [len(watts)]
    found: list[tuple[int, int]] = []
    for (on, off), next_start in zip(cores, next_starts, strict=False):
        earliest, latest = max(on - _TAIL_MIN, found[-1][1] if found else 0), min(off + _TAIL_MIN, next_start)
        while on > earliest and drawing[on - 1]:
            on -= 1
        while off < latest and drawing[off]:
            off += 1
        found += [(at, min(at + _LONGEST_MIN, off)) for at in range(on, off, _LONGEST_MIN)]
    return found


def _costs(kwh: Array, per_kwh: Array, on: int) -> tuple[float, float]:
    """Return a use's cost, and its least cost at any start nearby."""
    cost = float(kwh @ per_kwh[on : on + len(kwh)])
    nearby = per_kwh[max(on - _SHIFT_MIN, 0) : on + _SHIFT_MIN + len(kwh)]
    return cost, min(float(np.correlate(nearby, kwh).min()), cost)
