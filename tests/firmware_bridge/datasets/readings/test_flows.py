"""A house with solar panels imports and exports within one interval. Each flow must come out as on its bill."""

import numpy as np
import pytest

from edge_sdk import Meter
from edge_sdk.io.store.meter import MeterStore
from firmware_bridge.datasets import open_dataset
from firmware_bridge.datasets.selection import Selection
from tests.firmware_bridge.datasets.readings.test_kinds import days, kwh, write

MINUTES = np.arange(2 * 1440)
USED_W = 200 + 2400.0 * (MINUTES % 170 < 20)
SUN_W = 2000 * np.sin((MINUTES % 1440 - 360) * np.pi / 720).clip(0)
FLOWS_W = {
    "consumed": USED_W,
    "generated": SUN_W,
    "imported": (USED_W - SUN_W).clip(0),
    "exported": (SUN_W - USED_W).clip(0),
}
BILL = {name: watts.sum() / 60_000 for name, watts in FLOWS_W.items()}
LAYOUTS = {
    "a smart meter": ({"Import": "imported", "Export": "exported"}, ""),
    "with panels": ({"Import": "imported", "Export": "exported", "Solar": "generated"}, ""),
    "a utility": ({"Consumption": "imported", "Export": "exported", "Production": "generated"}, ""),
    "an inverter": ({"Consumption": "consumed", "Export": "exported", "Production": "generated"}, ""),
    "the import named": ({name.title(): name for name in FLOWS_W}, "Imported"),
    "the house named": (
        {"Home": "consumed", "From Grid": "imported", "To Grid": "exported", "PV": "generated"},
        "Home",
    ),
    "in German": ({"vom Netz bezogen": "imported", "ins Netz eingespeist": "exported", "Erzeugung": "generated"}, ""),
    "both named": ({name.title(): name for name in FLOWS_W}, "Imported,-Exported"),
}


def table(tmp_path, columns_w, minutes):
    rows = np.array([60 * MINUTES[::minutes], *(w.reshape(-1, minutes).sum(1) / 60_000 for w in columns_w.values())]).T
    return write(tmp_path / "home.csv", ",".join(["time", *(f"{name} (kWh)" for name in columns_w)]), rows.tolist())


@pytest.mark.parametrize("minutes", [10, 60, 360])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_ledger_and_the_report_give_each_flow_in_full(tmp_path, layout, minutes):
    columns, named = LAYOUTS[layout]
    path = table(tmp_path, {name: FLOWS_W[flow] for name, flow in columns.items()}, minutes)
    meter = Meter(MeterStore())
    list(meter.replay_series(open_dataset(path, None, Selection(tuple(filter(None, named.split(","))))).series[0]))
    usage = meter.ledger.lifetime()
    assert (usage.imported, usage.exported) == pytest.approx((BILL["imported"], BILL["exported"]), rel=1e-3)
    assert usage.imported + usage.generated == pytest.approx(usage.total + usage.exported + usage.charged)
    expected = {"total": BILL["imported"], "exported": BILL["exported"]}
    if "generated" in columns.values():
        assert usage.total == pytest.approx(BILL["consumed"], rel=0.01)
        expected = BILL
    if minutes == 60:  # Each report draws a plot.
        found, _ = days(tmp_path, path, *(["--column", named] if named else []))
        sums = {name: sum(day[f"{name} (kWh)"] for day in found.values()) for name in expected}
        assert sums == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("minutes", [1, 15])
def test_the_line_on_what_was_read_gives_a_net_meters_export(tmp_path, minutes):
    path = write(tmp_path / "home.csv", "time,Power (W)", [(60 * minutes * n, [900, -600][n > 59]) for n in range(120)])
    assert f"{0.9 * minutes:.3f} kWh in" in (note := open_dataset(path).notes[0])
    assert f"and {0.6 * minutes:.3f} kWh exported" in note


def test_a_net_counter_may_turn_at_one_reading_and_still_loses_a_wild_one(tmp_path):
    counts = 5000 + np.cumsum([0, *[1] * 8, -1, 1, *[-1] * 8, *[1] * 8])
    counts[4] = 99999
    [series] = open_dataset(
        write(tmp_path / "home.csv", "time,Net (kWh)", zip(3600 * MINUTES.astype(float), counts, strict=False))
    ).series
    assert np.nansum(series.aggregate_w.clip(0)) / 1000 == pytest.approx(17) and kwh(series) == pytest.approx(8)


def discharge_w(surplus_w):
    """A battery of 3 kWh and 1.5 kW that takes the surplus and covers the lack."""
    held_wh, flows_w = 0.0, []
    for watts in surplus_w.clip(-1500, 1500):
        before_wh, held_wh = held_wh, min(max(held_wh + watts / 60, 0), 3000)
        flows_w.append((before_wh - held_wh) * 60)
    return np.array(flows_w)


@pytest.mark.parametrize("minutes", [15, 60])
@pytest.mark.parametrize("total", ["Grid", "Home"])
@pytest.mark.parametrize("battery", ["discharge is positive", "charge is positive", "one for each way", "to and from"])
@pytest.mark.parametrize("has_panels", [True, False])
def test_a_battery_is_neither_use_nor_grid_whatever_its_sign(tmp_path, has_panels, battery, total, minutes):
    sun_w = SUN_W * has_panels
    out_w = discharge_w(sun_w - USED_W if has_panels else np.where(MINUTES % 1440 < 240, 1500, -USED_W))
    grid_w = USED_W - sun_w - out_w
    columns_w = {"Solar": sun_w} if has_panels else {}
    columns_w |= {total: grid_w if total == "Grid" else USED_W} | {
        "discharge is positive": {"Powerwall": out_w},
        "charge is positive": {"Battery": -out_w},
        "one for each way": {"Battery charge": (-out_w).clip(0), "Battery discharge": out_w.clip(0)},
        "to and from": {"Stored in batteries": (-out_w).clip(0), "From batteries": out_w.clip(0)},
    }[battery]
    meter, dataset = Meter(MeterStore()), open_dataset(table(tmp_path, columns_w, minutes))
    list(meter.replay_series(dataset.series[0]))
    usage = meter.ledger.lifetime()
    assert usage.total == pytest.approx(BILL["consumed"], rel=0.02) and len(dataset.notes) == 1
    assert usage.imported - usage.exported == pytest.approx(grid_w.sum() / 60_000, abs=0.01)


def test_what_a_battery_holds_is_not_taken_for_a_flow(tmp_path):
    dataset = open_dataset(table(tmp_path, {"Grid": USED_W, "Battery": SUN_W[::-1] + 100}, 15))
    assert dataset.series[0].generation_w is None and "Battery (kWh)" in dataset.notes[-1]


@pytest.mark.parametrize(
    ("header", "cells", "said"),
    [
        ("Solar (W)", lambda n: ["about 9" if n == 3 else 900], "line 5"),
        ("Solar east (W),Solar west (W)", lambda n: [900, 700], "Solar east (W), Solar west (W)"),
    ],
)
def test_generation_that_cannot_be_read_is_named(tmp_path, header, cells, said):
    path = write(tmp_path / "home.csv", f"time,Grid (W),{header}", [(60 * n, 400, *cells(n)) for n in range(9)])
    dataset = open_dataset(path)
    assert dataset.series[0].generation_w is None and "generation" in dataset.notes[-1] and said in dataset.notes[-1]


@pytest.mark.parametrize(("minutes", "always_on"), [(60, 9.6), (1440, 0)])
def test_a_days_mean_is_not_taken_for_standby(tmp_path, minutes, always_on):
    meter, used_w = Meter(MeterStore()), 200 + 900 * (MINUTES % 1440 >= 1200)
    list(meter.replay_series(open_dataset(table(tmp_path, {"Import": used_w}, minutes)).series[0]))
    usage = meter.ledger.lifetime()
    assert (usage.total, usage.always_on) == pytest.approx((16.8, always_on), rel=0.01)
