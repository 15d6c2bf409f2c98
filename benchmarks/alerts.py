"""How often each alert is raised in real houses, and whether it is raised when its fault is put into them.

Every alert in an untouched house counts as false, although some are real. The houses are asked each hour.
"""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.data import real
from edge_sdk import Meter, MeterStore
from edge_sdk.ledger.alerts import HISTORY_MIN, KINDS, alerts_in
from firmware_bridge import open_dataset
from firmware_bridge.core.recorded import PowerSeries, PowerSet

_DAY = 1440
_TRIED_DAYS = 21


def run() -> dict[str, Any]:
    """Return the false alarms a month, overall and in the worst house, and the share of the faults that are found."""
    files = [file for folder in ("power", "homes") for file in sorted(real(folder).glob("*.csv.gz"))]
    houses = [each.series[0] for each in map(open_dataset, files) if isinstance(each, PowerSet)]
    months = [np.count_nonzero(~np.isnan(each.aggregate_w)) / (30 * _DAY) for each in houses]
    raised = [_raised(each) for each in houses]
    results: dict[str, Any] = {"houses": len(houses), "months": float(sum(months))}
    for kind in KINDS:
        found = [hit for each in houses if (hit := _finds(kind, each)) is not None]
        results[f"{kind}_alarms"] = sum(each[kind] for each in raised)
        results[f"{kind}_worst"] = max(each[kind] / max(span, 1) for each, span in zip(raised, months, strict=True))
        results[f"{kind}_found"] = f"{sum(found)} of {len(found)}"
    return results


def _metered(series: PowerSeries) -> Meter:
    meter = Meter(MeterStore())
    for _ in meter.replay_series(series):
        pass
    return meter


def _raised(series: PowerSeries) -> Counter[str]:
    meter, first = _metered(series), int(series.start_s // 60) - HISTORY_MIN
    stop, kind_of = first + HISTORY_MIN + len(series.aggregate_w), meter.estimates.appliances().kind_of
    minutes = meter.estimates.minutes.read(first, stop)
    watts = {name: (kind_of(name), each) for name, each in meter.estimates.with_runs(first, stop)[1].items()}
    count, before = Counter[str](), set[tuple[str, str]]()
    for end in range(HISTORY_MIN + _DAY, len(minutes), 60):
        if minutes["seconds"][end - 1]:
            window = slice(end - HISTORY_MIN, end)
            own = {name: (kind, each[window]) for name, (kind, each) in watts.items()}
            found = alerts_in(first + window.start, minutes[window], own)
            now: set[tuple[str, str]] = {(each.kind, each.appliance) for each in found}
            count.update(kind for kind, _ in now - before)
            before = now
    return count


def _finds(kind: str, series: PowerSeries) -> bool | None:
    """Put a fault at the end of a house's first three weeks. None if the house is too short or lacks the appliance."""
    total_w = series.aggregate_w[: _TRIED_DAYS * _DAY].copy()
    submeters = {name: each[: len(total_w)].copy() for name, each in series.appliances_w.items()}
    if len(total_w) < 14 * _DAY or np.isnan(total_w[-4 * _DAY :]).mean() > 0.1:
        return None
    if kind == "always_on_rose":
        total_w[-4 * _DAY :] += 80
    elif kind == "fridge_stopped" and "fridge" in submeters:
        total_w[-_DAY // 2 :] -= np.nan_to_num(submeters["fridge"][-_DAY // 2 :])
    elif kind == "left_on":  # A heater, for six hours.
        total_w[-360:] += 1500
    else:
        return None
    for watts in submeters.values():
        watts[-4 * _DAY :] = np.nan
    faulty = replace(series, aggregate_w=total_w, appliances_w=submeters, generation_w=None, also_exported_w=None)
    return any(each.kind == kind for each in _metered(faulty).alerts())
