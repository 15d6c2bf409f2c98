"""The routes that look back: power over time, energy by period, uses and events. Times in a query are Unix times.

Each reads its query, asks the `Household`, and changes nothing. `overview` and `changes` reuse the plain forms of an
event and of the tariffs.
"""

from collections import defaultdict
from dataclasses import asdict
from http import HTTPStatus
from itertools import islice
from typing import Any

import numpy as np

from edge_sdk.app.household import Household
from edge_sdk.core.arrays import Array
from edge_sdk.features.signatures import render_png
from edge_sdk.io.web.messages import HttpRequest, Reply
from edge_sdk.ledger.export import energy_csv
from edge_sdk.ledger.periods import PERIODS
from edge_sdk.nilm.records.events import StoredEvent
from firmware_bridge.core.errors import SettingError

_EVENTS_A_PAGE = 50
_POINTS = 720
_MOST_USES = 5000
_SAVING_S, _LISTED_S = 30 * 86_400, 92 * 86_400
_MOVABLE = ("dishwasher", "washing machine", "tumble dryer", "EV charger", "water heater")
"""The types whose saving is told unasked. Nobody gets up at night to boil a kettle."""
_LARGEST = 1e11  # As a time, this is past the year 5000.


def plain_event(household: Household, entry: StoredEvent) -> dict[str, Any]:
    """Return an event for JSON, with whether `vi.png` has a picture of it."""
    observation = household.history.observation(entry.id)
    return asdict(entry) | {"waveform": observation is not None and observation.has_waveform}


def plain_tariffs(household: Household) -> dict[str, Any]:
    """Return the `tariffs` and their `currency`, and the base `price` of the newest tariff, or None."""
    tariffs, currency = household.ledger.tariffs.all(), household.ledger.tariffs.currency
    last = tariffs[-1] if tariffs else None
    price = last and {"per_kwh": last.per_kwh, "export_per_kwh": last.export_per_kwh, "currency": currency}
    return {"tariffs": [*map(asdict, tariffs)], "currency": currency, "price": price}


def chart(household: Household, request: HttpRequest) -> Reply:
    """Give the mean watts between `from` and `to`, in up to `points` steps. A step with no reading is null."""
    start_s, end_s = _number(request, "from"), _number(request, "to")
    found = household.chart(start_s, end_s, int(_number(request, "points", _POINTS)))
    named_w = sum(found.appliances_w.values(), found.total_w * 0)
    consumed_w = np.maximum(found.total_w + np.nan_to_num(found.generation_w), 0)
    if np.isnan(found.generation_w).all() and household.ledger.lifetime().exported:
        consumed_w = np.maximum(consumed_w, named_w)  # Solar panels with no clamp hide a part of what is used.
    # A run's energy is spread evenly over its length. Cut to what was used, it leaves the outline as measured.
    share = np.minimum(consumed_w / np.maximum(named_w, 1e-9), 1)
    return Reply.json(
        {
            "times_s": (found.start_s + found.step_s * np.arange(len(named_w))).tolist(),
            "step_s": found.step_s,
            "grid_w": _listed(found.total_w),
            "generation_w": _listed(found.generation_w),
            "consumed_w": _listed(consumed_w),
            "appliances_w": {name: _listed(watts * share) for name, watts in found.appliances_w.items()},
        }
    )


def energy(household: Household, request: HttpRequest) -> Reply:
    """Give the kWh and cost of each hour, day or month (`by`) between `from` and `to`, and their sum."""
    ledger = household.ledger
    span = _number(request, "from", 0), _number(request, "to", _LARGEST)
    periods = {when: usage.plain() for when, usage in ledger.by_period(_period(request), *span).items()}
    return Reply.json({"periods": periods, "whole": ledger.between(*span).plain()})


def energy_table(household: Household, request: HttpRequest) -> Reply:
    """Give the kWh of every hour, day or month (`by`) as CSV."""
    period = _period(request)
    table = energy_csv(period, household.ledger.by_period(period))
    return Reply(table, "text/csv; charset=utf-8")


def uses(household: Household, request: HttpRequest) -> Reply:
    """Give the newest `count` uses of an `appliance` between `from` and `to`, and what moving it would save.

    With no appliance it gives those of all but fridges. With no `from` it looks back three months.
    """
    appliance = request.query.get("appliance", "")
    count = int(min(max(_number(request, "count", 50), 0), _MOST_USES))
    until_s = _number(request, "to", (household.span() or (0, 0))[1])
    since_s = _number(request, "from", until_s - _LISTED_S)
    found = list(islice(household.uses(since_s, until_s, appliance, but=() if appliance else ("fridge",)), count + 1))
    savings: defaultdict[str, float] = defaultdict(float)
    if household.ledger.tariffs.are_set:
        kind_of = household.estimates.appliances().kind_of
        for use in household.uses(until_s - _SAVING_S, until_s, appliance, but=("fridge",)):
            if appliance or kind_of(use.appliance) in _MOVABLE:
                savings[use.appliance] += (use.cost or 0) - (use.cheapest_cost or 0)
    return Reply.json({"uses": [*map(asdict, found[:count])], "more": len(found) > count, "savings": savings})


def events(household: Household, request: HttpRequest) -> Reply:
    """Give a page of events, newest first: those `before` an event's number, or `until` a time."""
    history = household.history
    before = int(_number(request, "before", history.last_id + 1))
    if "until" in request.query:
        before = history.last_until(_number(request, "until")) + 1
    entries = history.recent(_EVENTS_A_PAGE + 1, before)
    events = [plain_event(household, entry) for entry in entries[:_EVENTS_A_PAGE]]
    return Reply.json({"events": events, "more": len(entries) > _EVENTS_A_PAGE})


def image(household: Household, request: HttpRequest) -> Reply:
    """Give the V-I trajectory of an `event`."""
    event = request.query.get("event", "")
    numbered = event.isdecimal() and len(event) < 19  # SQLite's integers have 63 bits.
    observation = household.history.observation(int(event)) if numbered else None
    if observation is None or not observation.has_waveform:
        return Reply.error(HTTPStatus.NOT_FOUND, "there is no such event, or it has no waveform")
    return Reply(render_png(observation, "vi"), "image/png", headers={"Cache-Control": "private, max-age=600"})


def _number(request: HttpRequest, name: str, default: float = np.nan) -> float:
    """Return a number of the query, or refuse it."""
    try:
        number = float(request.query.get(name, default))
    except ValueError:
        number = np.nan
    if not -_LARGEST / 100 <= number <= _LARGEST:
        raise SettingError(f"{name} must be a number, and a time is in Unix seconds")
    return number


def _period(request: HttpRequest) -> str:
    if (period := request.query.get("by", "day")) not in PERIODS:
        raise SettingError(f"by must be one of {', '.join(PERIODS)}")
    return period


def _listed(watts: Array) -> list[float | None]:
    return list(np.where(np.isnan(watts), np.array(None), watts.astype(float).round(1)))
