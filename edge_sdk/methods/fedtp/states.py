"""ON and OFF by a threshold and minimum durations: the labels, and equation 1 of the FedTP paper."""

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.methods.base import Examples
from edge_sdk.methods.fedtp.settings import FedTPSettings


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
