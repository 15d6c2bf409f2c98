"""Each use of an appliance, with its energy and cost. Uses are cut from the booked watts, so labels move them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from edge_sdk.app.household import Household
from edge_sdk.core.arrays import Array
from edge_sdk.ledger.tariffs import Tariffs
from edge_sdk.methods.separator import types
from firmware_bridge.core.names import name_key

DAY_MIN = 1440
_WEEK_MIN = 7 * DAY_MIN
_SHIFT_MIN = DAY_MIN // 2
"""How much earlier or later a use might have started."""
_LONGEST_MIN = 2 * DAY_MIN
"""A longer use is cut up."""
_TAIL_MIN = 30  # A dishwasher's pump or a washer's spin draws too little to count as on, yet is part of the use.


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
    household: Household, since_s: float, until_s: float, appliance: str = "", but: Collection[str] = ()
) -> Iterator[Use]:
    """Yield the uses that start between two Unix times, of one appliance or of all `but` some types."""
    first_s, last_s = household.span() or (0.0, 0.0)
    start, stop = int(max(since_s, first_s) // 60), -int(-min(until_s, last_s) // 60)
    kind_of, tariffs = household.estimates.appliances().kind_of, Tariffs(household.store.db)
    for end in range(stop, start, -_WEEK_MIN):  # A week at a time, so that the newest few cost little.
        begin = max(end - _WEEK_MIN, start)
        first, last = begin - _SHIFT_MIN, end + _LONGEST_MIN + _SHIFT_MIN
        series = household.appliances_w(first, last)
        hours = household.estimates.minutes.read(first, last)["seconds"].astype(float) / 3600
        per_kwh = tariffs.prices(first, last, 60).per_kwh if tariffs.are_set else None
        found = []
        for name, watts in series.items():
            if (kind := kind_of(name)) in but or (appliance and name_key(name) != name_key(appliance)):
                continue
            pause = types.pause_minutes(kind)
            for on, off in _spans(watts, kind):
                if begin <= first + on < end:
                    kwh = watts[on:off] * hours[on:off] / 1000
                    cost, cheapest = (None, None) if per_kwh is None else _costs(kwh, per_kwh, on)
                    is_over = 60 * (first + off + pause) <= last_s
                    found.append(
                        Use(name, 60.0 * (first + on), 60.0 * len(kwh), float(kwh.sum()), cost, cheapest, is_over)
                    )
        yield from sorted(found, key=lambda use: -use.start_s)


def _spans(watts: Array, kind: str) -> list[tuple[int, int]]:
    """Return the first minute of each use in an appliance's watts, and the one after its last."""
    found: list[tuple[int, int]] = []
    cores, idle_w = types.uses(watts, kind), types.on_watts(kind) / 5
    for (on, off), (following, _) in zip(cores, [*cores[1:], (len(watts), 0)], strict=False):
        earliest, latest = max(on - _TAIL_MIN, found[-1][1] if found else 0), min(off + _TAIL_MIN, following)
        on -= int(np.r_[watts[earliest:on][::-1] > idle_w, False].argmin())
        off += int(np.r_[watts[off:latest] > idle_w, False].argmin())
        found += [(at, min(at + _LONGEST_MIN, off)) for at in range(on, off, _LONGEST_MIN)]
    return found


def _costs(kwh: Array, per_kwh: Array, on: int) -> tuple[float, float]:
    """Return a use's cost, and its least cost at any start nearby."""
    cost, near = float(kwh @ per_kwh[on : on + len(kwh)]), per_kwh[max(on - _SHIFT_MIN, 0) : on + _SHIFT_MIN + len(kwh)]
    return cost, min(float(np.correlate(near, kwh).min()), cost)
