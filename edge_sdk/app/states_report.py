"""`edge-sdk states`: a series' states and energy, written as files, with no state folder.

Unlike the ledger, it keeps the file's own total and period, and can use a `fedtp` model in place of the separator.
"""

import csv
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np

from edge_sdk.app.household import Household
from edge_sdk.app.meter import PART_S
from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.names import EXPORTED, REMAINDER, TOTAL
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.ledger.export import inert
from edge_sdk.methods.fedtp.inference import Estimate, infer
from edge_sdk.methods.fedtp.model import FedTPModel
from edge_sdk.methods.fedtp.series import resampled
from edge_sdk.methods.separator.types import on_watts
from edge_sdk.nilm.watts.appliances import Appliances
from edge_sdk.sensing.watts import series_parts
from firmware_bridge.core.recorded import COARSEST_PERIOD_S, PowerSeries
from firmware_bridge.core.zones import wall_times, zone_of

_ROWS_AT_ONCE = 1 << 14
_PLOTTED = 3000
OWN_GENERATION = "from own generation"


@dataclass(frozen=True)
class Report:
    """A house's total and its appliances at one period. With no appliances it gives the totals alone."""

    start_s: float
    period_s: float
    total_w: Array
    """As the file gives it."""
    appliances: Sequence[str]
    estimate: Estimate
    timezone: str
    """Of the times and days that are written. Empty is UTC."""
    generation_w: Array | None
    consumption_w: Array | None
    """What the house used, whether bought or generated. It is known if `generation_w` is."""
    also_exported_w: Array
    """Export in the readings that import too, which `total_w` leaves out."""

    @classmethod
    def of(
        cls, series: PowerSeries, model: FedTPModel | Appliances | None = None, own: Arrays | None = None
    ) -> "Report":
        """Find the appliances in a series. One that is too coarse for that keeps its own period, and gets none.

        Args:
            series: The house.
            model: A `fedtp` model, or a household's labels for the separator. By default the separator alone.
            own: What a meter keeps of that `fedtp` model.
        """
        too_coarse = max(series.period_s, series.spacing_s) > COARSEST_PERIOD_S
        period_s = model.settings.period_s if isinstance(model, FedTPModel) else 60.0
        period_s = max(series.period_s, period_s) if too_coarse else period_s
        total_w = resampled(series.aggregate_w, series.period_s, period_s)
        generation_w = consumption_w = None
        also_exported_w = np.zeros_like(total_w)
        if series.also_exported_w is not None:
            also_exported_w = np.nan_to_num(resampled(series.also_exported_w, series.period_s, period_s))
        if series.generation_w is not None:
            generation_w = np.nan_to_num(resampled(series.generation_w, series.period_s, period_s))
            consumption_w = total_w - also_exported_w + generation_w if series.net_of_generation else total_w
        nothing = np.zeros((len(total_w), 0), np.float32)
        used_w = total_w if consumption_w is None else consumption_w
        appliances: Sequence[str] = ()
        if too_coarse:
            estimate = Estimate(nothing, nothing)
        elif isinstance(model, FedTPModel):
            appliances, estimate = model.settings.appliances, infer(model, used_w, own or {})
        else:
            appliances, estimate = _separated(series, used_w, model)
        flows = (generation_w, consumption_w, also_exported_w)
        return cls(series.start_s, period_s, total_w, appliances, estimate, series.timezone, *flows)

    def energy(self, rows: slice = slice(None)) -> dict[str, float]:
        """Return the kWh of some readings, by what used or supplied it. A gap adds nothing.

        `total` is the file's own total while it is above zero. On a net meter the appliances and the remainder can
        be more than that, by what came `from own generation`.
        """
        total_w, watts = self.total_w[rows], self.estimate.watts[rows]
        used_w = total_w if self.consumption_w is None else self.consumption_w[rows]
        remainder_w = (used_w - watts.sum(axis=1)).clip(0)
        curves = dict(zip(self.appliances, watts.T, strict=True)) | {REMAINDER: remainder_w, TOTAL: total_w}
        also_exported_w = self.also_exported_w[rows]
        curves[EXPORTED] = (-total_w).clip(0) + also_exported_w
        if self._is_net:
            curves[OWN_GENERATION] = watts.sum(axis=1) + remainder_w - total_w.clip(0)
        if self.generation_w is not None:
            generated_w = np.where(np.isnan(used_w), np.nan, self.generation_w[rows])
            grid_w = used_w - generated_w + also_exported_w
            exported_w = (-grid_w).clip(0) + also_exported_w
            curves |= {EXPORTED: exported_w, "imported": grid_w, "generated": generated_w, "consumed": used_w}
            if self._charges:
                curves["charged"] = -generated_w
        return {name: float(np.nansum(w.clip(0), dtype=float)) * self.period_s / 3.6e6 for name, w in curves.items()}

    def write_states(self, path: Path) -> None:
        """Write a row a reading: the total, and each appliance's state and watts. A gap's cells are empty."""
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.writer(file)
            names = [inert(name) for name in self.appliances]
            writer.writerow(["time", "total (W)", *names, *(f"{name} (W)" for name in names)])
            for at in range(0, len(self.total_w), _ROWS_AT_ONCE):
                rows = slice(at, at + _ROWS_AT_ONCE)
                values = np.c_[self.total_w[rows], self.estimate.on[rows], self.estimate.watts[rows]]
                cells = np.where(np.isnan(values), "", np.rint(np.nan_to_num(values)).astype(np.int64).astype(str))
                writer.writerows(np.c_[self._times(at + np.arange(len(values))).astype(str), cells].tolist())

    def write_energy(self, path: Path) -> None:
        """Write each day's kWh."""
        days = self._times(np.arange(len(self.total_w))).astype("datetime64[D]")
        edges = [0, *(np.flatnonzero(days[1:] != days[:-1]) + 1).tolist(), len(days)]
        of_the_house = list(self.energy(slice(0)))[len(self.appliances) :]
        names = [*sorted(self.appliances, key=str.casefold), *of_the_house]
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["day", *(f"{inert(name)} (kWh)" for name in names)])
            for start, end in pairwise(edges):
                if not np.isnan(self.total_w[start:end]).all():
                    kwh = self.energy(slice(start, end))
                    writer.writerow([days[start], *(f"{kwh[name]:.6f}" for name in names)])

    def write_plot(self, path: Path) -> None:
        """Draw the total and each appliance over the whole span, beside its end in detail."""
        import matplotlib
        from matplotlib.figure import Figure

        count = len(self.total_w)
        curves = {"total": self.total_w} | dict(zip(self.appliances, self.estimate.watts.T, strict=True))
        step = -(-count // _PLOTTED)
        spans = [np.arange(0, count, step)]
        if step > 1:
            spans.append(np.arange(count - _PLOTTED, count))
        with matplotlib.rc_context({"text.parse_math": False, "font.size": 9, "date.converter": "concise"}):
            figure = Figure((11, 1.5 * len(curves) + 0.5), layout="constrained")
            grid = figure.subplots(len(curves), len(spans), sharex="col", sharey="row", squeeze=False)
            for row, (name, watts) in zip(grid, curves.items(), strict=True):
                row[0].set_ylabel(f"{name} (W)")
                for axes, rows in zip(row, spans, strict=True):
                    peaks = np.fmax.reduceat(watts, rows)
                    axes.fill_between(self._times(rows), peaks, step="post", color="#0b7a5c", linewidth=0.3)
                    axes.spines[["top", "right"]].set_visible(False)
            figure.savefig(path, format="png", dpi=110)

    @cached_property
    def _is_net(self) -> bool:
        if self.consumption_w is not None:
            return self.consumption_w is not self.total_w
        return bool(self.appliances) and bool((self.total_w < 0).any())

    @cached_property
    def _charges(self) -> bool:
        return self.generation_w is not None and bool((self.generation_w < 0).any())

    def _times(self, rows: Array) -> Array:
        """Return what the house's clock shows at some readings."""
        seconds = wall_times(np.rint(self.start_s + rows * self.period_s), zone_of(self.timezone))
        return np.asarray(seconds.astype("datetime64[s]"))


def _separated(series: PowerSeries, used_w: Array, appliances: Appliances | None) -> tuple[list[str], Estimate]:
    """Book a series as a new meter would. Its rows are taken for the minutes in which they begin."""
    estimates, first = Household(MeterStore()).estimates, int(series.start_s // 60)
    appliances = appliances or estimates.appliances()
    on_the_minute = replace(series, start_s=60.0 * first, appliances_w={})
    for readings, _ in series_parts(on_the_minute, PART_S):
        estimates.minutes.add(readings, max(series.period_s, series.spacing_s))
    estimates.catch_up(appliances=appliances)
    found = estimates.watts(first, first + len(used_w))
    names = sorted(found, key=lambda name: -found[name].sum())
    watts = np.array([found[name] for name in names]).reshape(len(names), len(used_w)).T
    on = watts > [on_watts(appliances.kind_of(name)) for name in names]
    gaps = np.where(np.isnan(used_w), np.nan, 1.0)[:, None]
    return names, Estimate(on * gaps, watts * gaps)
