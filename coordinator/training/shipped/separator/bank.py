"""The appliances that made-up houses are built from: random ones, and intervals of real submeters."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from coordinator.training.shipped.separator.appliances import MINUTES, random_appliance
from edge_sdk.core.arrays import Array
from edge_sdk.methods.fedtp.series import resampled
from edge_sdk.methods.separator.network import DAY
from edge_sdk.methods.separator.summary import TICKS
from edge_sdk.methods.separator.types import OTHER, TYPES, type_of, uses
from firmware_bridge.core.errors import DataError
from firmware_bridge.core.recorded import PowerSet
from firmware_bridge.datasets import open_dataset

KEPT_USES, LEEWAY = 24, 200
"""The uses of each appliance that labels are drawn from, and the minutes by which the day to explain may shift."""
_STEADY_TYPES = ("dishwasher", "kettle", "fridge")


@dataclass(frozen=True)
class Submeter:
    """A real appliance, in ticks."""

    watts: Array
    kind: str
    rest_w: Array | None = None
    """The rest of its house, if that was recorded. Such an appliance is known only by the minute."""


class Bank(NamedTuple):
    """One row for each appliance, but for `backgrounds_w`. Watts are in half precision, (rows, MINUTES * TICKS)."""

    watts: Array
    kinds: Array
    rests_w: Array
    has_house: Array
    uses: Array
    """The first minute of some of its uses, and the one after each one's last, (rows, KEPT_USES, 2)."""
    use_counts: Array
    backgrounds_w: Array
    """What real houses drew beside their submeters."""


def read_submeters(paths: Sequence[Path]) -> tuple[list[Submeter], list[Array]]:
    """Return the appliances of some files, and what each house drew beside its own.

    Args:
        paths: Power series with submeters, and `.npz` files of single appliances at ten seconds, named `type.number`.
    """
    submeters, backgrounds_w = [], []
    for path in paths:
        if path.suffix == ".npz":
            submeters += [Submeter(w.astype("f4"), type_of(name.split(".")[0])) for name, w in np.load(path).items()]
            continue
        if not isinstance(dataset := open_dataset(str(path)), PowerSet):
            raise DataError(f"{path} is not a series of watts")
        for series in dataset.series:
            total_w = resampled(series.aggregate_w, series.period_s, 60)
            known = ~np.isnan(total_w)
            own = {
                name: np.nan_to_num(resampled(w, series.period_s, 60))[known] for name, w in series.appliances_w.items()
            }
            house = [
                Submeter(_ticks(w), type_of(name), _ticks((total_w[known] - w).clip(0))) for name, w in own.items()
            ]
            submeters += house * 2  # They are fewer than the single appliances, and come with their houses.
            backgrounds_w.append(_ticks((total_w[known] - sum(own.values())).clip(0)))
    if not (submeters and backgrounds_w):
        raise DataError("training needs at least one house with a total and a submeter")
    return submeters, backgrounds_w


def fill_bank(submeters: Sequence[Submeter], backgrounds_w: Sequence[Array], size: int, seed: int) -> Bank:
    """Draw up to `size` appliances, a third of them real. Those that never run are left out."""
    rows = [row for number in range(size) if (row := _appliance(submeters, seed, number))]
    rng, backgrounds = np.random.default_rng(seed), []
    for number in range(max(size // 5, 1)):
        watts = backgrounds_w[number % len(backgrounds_w)]
        backgrounds.append(_replayed(watts, rng.integers(len(watts)), np.exp(rng.normal(0, 0.2))).astype("f2"))
    return Bank(*(np.array(column) for column in (*zip(*rows, strict=True), backgrounds)))


def _appliance(submeters: Sequence[Submeter], seed: int, number: int) -> tuple[object, ...] | None:
    """Return one row of a `Bank`. Every third is a real appliance, played at another speed and size."""
    rng, rest_w, gain = np.random.default_rng([seed, number]), None, 1.0
    # Weather and habits change how long a use lasts from day to day, so the marked uses must not fix it.
    knots = rng.normal(0, rng.uniform(0, 1) * (rng.random() < 0.55), 12)
    pace = np.exp(np.interp(np.linspace(0, 11, MINUTES * TICKS), range(12), knots))
    if number % 3:
        watts, kind = random_appliance([seed, number])
        if rng.random() < 0.1 and kind != "fridge":  # One name may stand for two appliances.
            watts = watts + random_appliance([seed, number, 1], kind)[0]
        watts = _replayed(watts, 0, pace ** (0.2 if kind in _STEADY_TYPES else 1))
    else:
        real = submeters[number // 3 % len(submeters)]
        kind, start = real.kind, rng.integers(len(real.watts))
        speed, gain = (1.0, 1.0) if rng.random() < 0.2 else np.exp(rng.normal(0, (0.25, 0.3)))
        pace = speed * pace ** (0.15 if kind in _STEADY_TYPES else 0.5)
        watts = _replayed(np.where(real.watts > 15, real.watts, 0), start, pace) * gain
        rest_w = None if real.rest_w is None else _replayed(real.rest_w, start, pace)
    by_minute_w = watts.reshape(-1, TICKS).mean(axis=1)
    found = uses(by_minute_w / (gain if kind != OTHER else 1), kind)
    found = [(start, stop) for start, stop in found if start > 0 and stop < MINUTES - DAY - LEEWAY]  # Before the day.
    if not found:
        return None
    kept = np.resize(rng.permutation(found), (KEPT_USES, 2))
    rest = (0 * watts if rest_w is None else rest_w).astype("f2")
    return watts.astype("f2"), TYPES.index(kind), rest, rest_w is not None, kept, len(found)


def _ticks(minutes_w: Array) -> Array:
    """A minute that lies between its neighbours is taken to hold the step from one to the other."""
    now_w, before_w, after_w = (np.roll(minutes_w, shift)[:, None] for shift in (0, 1, -1))
    stepped = ((now_w - before_w) * (after_w - now_w) > 0) & (abs(after_w - before_w) > 40)
    share_after = (now_w - before_w) / np.where(stepped, after_w - before_w, 1)
    risen = (np.arange(1, TICKS + 1) - TICKS * (1 - share_after)).clip(0, 1)
    return np.where(stepped, before_w + (after_w - before_w) * risen, now_w).ravel().astype("f4")


def _replayed(watts: Array, start: int | np.integer, pace: Array | float) -> Array:
    """Return `MINUTES` of ticks from one on, played faster or slower by one factor or by one for each tick."""
    return np.asarray(watts[(start + np.broadcast_to(pace, MINUTES * TICKS).cumsum()).astype(int) % len(watts)])
