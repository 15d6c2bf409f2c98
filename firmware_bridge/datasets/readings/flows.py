"""How a table's import, export, generation and battery fit together.

- Export is taken off the import. A house can do both within one interval, so at periods over a minute each is counted
  in full, as on the bill.
- `Consumption` beside an export is the import, as utilities mean it. If the file has generation too, and the total
  covers the part of it that was not exported, it is all that the house used, as inverters mean it.
- A battery's flow is added to the generation, if the readings show which sign is its discharge.
"""

from dataclasses import dataclass

import numpy as np

from firmware_bridge.core.samples import Samples
from firmware_bridge.datasets.readings.choice import TotalSeries

_LONGEST_NETTING_S = 60
_SLACK_SHARE = 0.03  # An inverter and a meter differ by a few percent.
_MOST_EXCEPTIONS = 0.05
_CLEAR_SHARE = 0.1  # Of all that flows through a battery: by this much the wrong sign must fit worse.


@dataclass(frozen=True)
class Metered:
    """A table's watts on one grid."""

    drawn_w: Samples
    returned_w: Samples
    """The sums of what is added to the total and of what is taken off it."""
    solar_w: Samples | None
    battery_w: Samples | None
    """Of either sign."""
    exported_w: Samples | None
    """An export that is not among those taken off."""


@dataclass(frozen=True)
class Flows:
    """The arrays are those of `PowerSeries`."""

    total_w: Samples
    also_exported_w: Samples | None
    generation_w: Samples | None
    is_net: bool
    """Whether the total is the flow at the grid, and not what the house uses."""
    has_battery: bool


def balance(metered: Metered, total: TotalSeries, period_s: float, *, named: bool) -> Flows:
    """Return what the series say together. `named` is whether the user chose those of the total."""
    drawn_w, returned_w, generation_w = metered.drawn_w, metered.returned_w, metered.solar_w
    said = [*total.added, *total.taken][0].meaning
    total_w = drawn_w if total.added else -returned_w
    is_net = said.at_the_grid or bool((total_w < 0).any()) or bool(total.taken and named)
    supplied_w = also_exported_w = None
    if metered.battery_w is not None:
        is_split = is_net and total.added and total.taken
        flow_w = _net_flow(drawn_w, returned_w, keep_import=False)[0] if is_split else total_w
        supplied_w = _with_battery(generation_w, metered.battery_w, flow_w, at_the_grid=is_net)
        generation_w = generation_w if supplied_w is None else supplied_w
    exported_w = returned_w if total.taken else metered.exported_w
    own_w = None if is_net else generation_w  # A total at the grid is never all that the house used.
    if own_w is not None and exported_w is not None and _covers_own_use(drawn_w, exported_w, own_w):
        imported_w = drawn_w - np.nan_to_num(own_w) + np.abs(exported_w)
        also_exported_w = _net_flow(imported_w, exported_w, keep_import=True)[1]
    elif total.added and total.taken:
        is_brief = period_s <= _LONGEST_NETTING_S and not said.says_use
        is_bill = not named or (said.at_the_grid and total.taken[0].meaning.role == "export")
        total_w, also_exported_w = _net_flow(drawn_w, returned_w, keep_import=is_bill and not is_brief)
        is_net = True
    return Flows(total_w, also_exported_w, generation_w, is_net, supplied_w is not None)


def _net_flow(drawn_w: Samples, returned_w: Samples, *, keep_import: bool) -> tuple[Samples, Samples | None]:
    """Return the total, and the export that it leaves out.

    Over a long interval a house both imports and exports, and is billed for each. With `keep_import`, the total of
    such an interval is its whole import.
    """
    exported_w = np.nan_to_num(np.abs(returned_w))
    net_w = (np.where(np.isnan(drawn_w) & (exported_w > 0), 0, drawn_w) - exported_w).astype(np.float32)
    if not keep_import or not (both := (drawn_w > 0) & (exported_w > 0)).any():
        return net_w, None
    return np.where(both, drawn_w, net_w), np.where(both, exported_w, np.float32(0))


def _covers_own_use(drawn_w: Samples, returned_w: Samples, generation_w: Samples) -> bool:
    """Whether a total is all that the house used, as inverters mean by consumption, and not its import.

    An import is nothing in full sun, so it falls short of the generation that the house kept.
    """
    exported_w = np.abs(returned_w)
    short = np.nan_to_num(drawn_w) < (1 - _SLACK_SHARE) * generation_w - exported_w
    short |= ~(drawn_w > 0)
    return bool(np.nansum(exported_w[short]) < _MOST_EXCEPTIONS * np.nansum(exported_w))


def _with_battery(
    solar_w: Samples | None, battery_w: Samples, total_w: Samples, *, at_the_grid: bool
) -> Samples | None:
    """Return what solar panels and a battery supply together; None if the battery's sign cannot be told.

    Makers differ on that sign. With the wrong one, a house that lives on its battery would use less than nothing, or
    would draw on the grid while it has no need to.
    """
    own_w = np.float32(0) if solar_w is None else np.nan_to_num(solar_w)
    choices_w = [own_w + battery_w, own_w - battery_w]
    errors_w = [(-total_w - each).clip(0) if at_the_grid else np.abs(total_w - each) for each in choices_w]
    misfits = np.nansum(errors_w, axis=1, dtype=float)
    is_clear = abs(misfits[0] - misfits[1]) > _CLEAR_SHARE * np.abs(battery_w).sum(dtype=float)
    return choices_w[int(np.argmin(misfits))] if is_clear else None
