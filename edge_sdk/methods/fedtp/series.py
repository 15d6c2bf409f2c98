"""A house's power series as a model's examples, and the labels that its submeters give.

Examples are at the model's period, with a column for each of its appliances. An appliance is ON or OFF by a threshold
and minimum durations, which is equation 1 of the FedTP paper.
"""

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.methods.base import Examples
from edge_sdk.methods.fedtp.settings import FedTPSettings
from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.names import name_key
from firmware_bridge.core.recorded import PowerSeries, PowerSet


def examples_of(series: PowerSeries, settings: FedTPSettings) -> Examples:
    """Return the total and each appliance's watts. An appliance without a submeter is NaN throughout."""
    total_w = resampled(series.aggregate_w, series.period_s, settings.period_s)
    submeters = {name_key(name): watts for name, watts in series.appliances_w.items()}
    y = np.full((len(total_w), len(settings.outputs)), np.nan, np.float32)
    for column, appliance in enumerate(settings.outputs):
        if key := next((key for key in appliance.keys if key in submeters), None):
            y[:, column] = resampled(submeters[key], series.period_s, settings.period_s)
    return Examples(total_w, y)


def resampled(watts: Array, period_s: float, new_period_s: float) -> Array:
    """Return means over a longer period, or each reading repeated for a shorter one. Gaps stay NaN."""
    if period_s == new_period_s:
        return watts
    if period_s > new_period_s:
        slots = np.arange(round(len(watts) * period_s / new_period_s))
        return np.asarray(watts[(slots * new_period_s / period_s).astype(np.intp)])
    slot = (np.arange(len(watts)) * period_s / new_period_s).astype(np.intp)
    counts = np.bincount(slot, ~np.isnan(watts))
    return (np.bincount(slot, np.nan_to_num(watts)) / np.where(counts > 0, counts, np.nan)).astype(np.float32)


def chosen_house(dataset: PowerSet, house: str) -> PowerSeries:
    """Return the house of this name, or the only one."""
    found = [series for series in dataset.series if house.casefold() in ("", series.house.casefold())]
    if len(found) != 1:
        names = ", ".join(series.house for series in dataset.series)
        raise SettingError(f"{dataset.name} has the houses {names}; choose one with --house")
    return found[0]


def runs(flags: Array) -> tuple[Array, Array]:
    """Return where each run of true values starts, and where it stops, one past its end."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return edges[::2], edges[1::2]


def states(values: Array, threshold: float, min_on: int, min_off: int) -> Array:
    """Return 1 for ON, 0 for OFF and NaN where `values` is NaN. The durations count readings.

    Pauses shorter than `min_off` are closed first, and then uses shorter than `min_on` are dropped.
    """
    on = values >= threshold
    starts, stops = runs(on)
    if len(starts):
        real_pause = starts[1:] - stops[:-1] >= min_off
        starts, stops = starts[np.r_[True, real_pause]], stops[np.r_[real_pause, True]]
    lasting = stops - starts >= min_on
    switches = np.zeros(len(on) + 1, np.int8)
    switches[starts[lasting]], switches[stops[lasting]] = 1, -1
    return np.where(np.isnan(values), np.float32(np.nan), np.cumsum(switches[:-1], dtype=np.int8))


def labels(examples: Examples, settings: FedTPSettings) -> Array:
    """Return time × appliances: the states that the submeters show. NaN without a submeter or a total."""
    columns = [
        states(watts, appliance.threshold_w, appliance.min_on, appliance.min_off)
        for watts, appliance in zip(examples.y.T, settings.outputs, strict=True)
    ]
    return np.where(np.isnan(examples.x)[:, None], np.float32(np.nan), np.stack(columns, axis=1))
