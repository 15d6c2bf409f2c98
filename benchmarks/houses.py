"""Real houses from watts alone: each appliance's match with and without labels, and what an untaught load does to it.

The meter gets three days of a house's total, up to three runs of each appliance as labelled stretches, and then the
rest. A *match* is the sum over the later hours of the smaller of booked and submetered kWh, over the sum of the larger.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np

from benchmarks.added_loads import added_loads
from benchmarks.data import real
from benchmarks.hart import Stretch, hart
from edge_sdk import Meter, MeterStore
from edge_sdk.core.arrays import Array
from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.names import name_key
from firmware_bridge.core.recorded import PowerSeries, PowerSet
from firmware_bridge.datasets import open_dataset

UNSEEN = (
    "homes-fast/redd-1",
    "homes-fast/redd-4",
    "homes-fast/redd-5",
    "homes/redd-3",
    "homes/pecan-3367",
    "homes/ampds-summed",
)
TRAINED_ON = (
    "power/ukdale-1",
    "power/ukdale-2",
    "power/ukdale-5",
    "power/refit-2",
    "homes/ukdale-3",
    "homes/ideal-175",
)
"""These are all British, and none has any of `FOREIGN`."""
FOREIGN = ("EV charger", "heat pump", "air conditioner")

_DAY_S = 86_400
_TEACHING_S, _LONGEST_S, _ADDED_TO_S = 3 * _DAY_S, 45 * _DAY_S, 14 * _DAY_S
_ON_W = {"fridge": 50, "furnace": 60, "dishwasher": 40, "washing_machine": 50}
_PAUSE_S = {"dishwasher": 1500, "washing_machine": 600, "washer_dryer": 600, "oven": 600, "stove": 300}


def run() -> dict[str, Any]:
    """The ratio is our mean match over Hart's, in the houses that the separator was not trained on.

    Each appliance has three matches: with labels, with none, and by Hart's method.
    """
    found: dict[str, Any] = {}
    means = {}
    for name in (*UNSEEN, *TRAINED_ON):
        series = house(name, _LONGEST_S)
        labels, untaught_w = stretches(series), booked(series, [])
        ways = [matches(series, watts) for watts in (booked(series, labels), untaught_w, hart(series, labels))]
        means[name] = [np.mean(list(way.values())) for way in ways]
        found |= {f"{name} {appliance}": [round(way[appliance], 2) for way in ways] for appliance in ways[0]}
        if name in TRAINED_ON:
            foreign_w = sum(np.sum(untaught_w.get(kind, 0.0)) for kind in FOREIGN)
            found[f"{name} foreign share"] = round(float(foreign_w / np.nansum(series.aggregate_w)), 4)
    for group, names in (("unseen", UNSEEN), ("trained on", TRAINED_ON)):
        found[group] = np.mean([means[name] for name in names], axis=0).round(3).tolist()
    for name in (*TRAINED_ON[:4], UNSEEN[0], UNSEEN[3]):
        found[f"{name} keeps"] = kept_shares(house(name, _ADDED_TO_S))
    return {"ratio": found["unseen"][0] / found["unseen"][2]} | found


def kept_shares(series: PowerSeries) -> dict[str, float]:
    """Return, for each untaught load that is added to a house, the share of their mean match that the taught keep."""

    def mean_match(added_w: Array | float) -> float:
        loaded = replace(series, aggregate_w=(series.aggregate_w + added_w).astype(np.float32))
        return float(np.mean(list(matches(series, booked(loaded, stretches(series))).values())))

    alone = mean_match(0.0)
    return {load: round(mean_match(added_w) / alone, 2) for load, added_w in added_loads(series).items()}


def house(name: str, seconds: float) -> PowerSeries:
    """Return the start of a house's series."""
    dataset = open_dataset(str(real(f"{name}.csv.gz")))
    assert isinstance(dataset, PowerSet)
    return _start(dataset.series[0], seconds)


def stretches(series: PowerSeries) -> list[Stretch]:
    """Return the first three runs of each appliance that is scored, with half a minute of slack at each end."""
    found, times_s = [], _times_s(series)
    for name, watts in series.appliances_w.items():
        on_s = times_s[(watts > _ON_W.get(name, 150)) & (times_s < series.start_s + _TEACHING_S)]
        uses = np.split(on_s, np.flatnonzero(np.diff(on_s) > _PAUSE_S.get(name, 60)) + 1) if len(on_s) else []
        whole = [use for use in uses if use[-1] - use[0] >= 20 and use[0] > series.start_s + 60]
        if _later_hours(series, watts * (watts > 20)).sum() >= 0.2:
            found += [Stretch(name, float(use[0] - 30), float(use[-1] + 30)) for use in whole[:3]]
    return found


def taught_meter(series: PowerSeries, labels: Sequence[Stretch], store: MeterStore | None = None) -> Meter:
    """Return a meter that has had a house's first days, and then the labels."""
    meter = Meter(store or MeterStore())
    list(meter.replay_series(_start(replace(series, appliances_w={}), _TEACHING_S)))
    for label in labels:
        with suppress(SettingError):
            meter.labels.interval(label.from_s, label.to_s, label.appliance)
    return meter


def booked(series: PowerSeries, labels: Sequence[Stretch], store: MeterStore | None = None) -> dict[str, Array]:
    """Meter a house as `edge-sdk run` would. Return each appliance's kWh as watts on the series' own grid."""
    meter = taught_meter(series, labels, store)
    list(meter.replay_series(replace(series, appliances_w={})))
    hours, watts = meter.ledger.by_period("hour"), {}
    starts_s = [datetime.fromisoformat(hour).timestamp() for hour in hours]
    rows = np.searchsorted(_times_s(series), starts_s).clip(0, len(series.aggregate_w) - 1)
    for name in meter.ledger.appliances():
        kwh = [usage.appliances.get(name, 0.0) for usage in hours.values()]
        watts[name] = np.bincount(rows, kwh, len(series.aggregate_w)) * 3.6e6 / series.period_s
    return watts


def matches(series: PowerSeries, booked_w: Mapping[str, Array]) -> dict[str, float]:
    """Return the match of each appliance that was labelled."""
    found, by_key = {}, {name_key(name): watts for name, watts in booked_w.items()}
    for name in dict.fromkeys(label.appliance for label in stretches(series)):
        watts = series.appliances_w[name]
        pair = [_later_hours(series, each) for each in (watts * (watts > 20), by_key.get(name_key(name), 0 * watts))]
        found[name] = float(np.minimum(*pair).sum() / np.maximum(*pair).sum())
    return found


def _times_s(series: PowerSeries) -> Array:
    return np.asarray(series.start_s + series.period_s * np.arange(len(series.aggregate_w)))


def _later_hours(series: PowerSeries, watts: Array) -> Array:
    hours = (_times_s(series) // 3600 - series.start_s // 3600).astype(int)
    return np.bincount(hours, np.nan_to_num(watts))[_TEACHING_S // 3600 :] * series.period_s / 3.6e6


def _start(series: PowerSeries, seconds: float) -> PowerSeries:
    rows = slice(int(seconds / series.period_s))
    submeters = {name: watts[rows] for name, watts in series.appliances_w.items()}
    return replace(series, aggregate_w=series.aggregate_w[rows], appliances_w=submeters)
