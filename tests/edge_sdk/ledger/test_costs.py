"""Tariffs, the house's zone, uses and alerts. Costs are checked against sums made with `datetime` alone."""

import csv
import io
import json
from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from edge_sdk import Meter, MeterStore
from edge_sdk.io.store.series import MINUTE
from edge_sdk.io.store.zone import keep_zone
from edge_sdk.ledger.alerts import HISTORY_MIN, alerts_in
from edge_sdk.ledger.tariffs import Rate, Tariff, Tariffs
from firmware_bridge.core.errors import SettingError
from tests.fleet_bench import cli
from tests.home_bench import KETTLE, NOON_S, Circuit, as_series, house, meter_on

BERLIN = ZoneInfo("Europe/Berlin")


def edge(state, *words, ok=True):
    return cli("edge-sdk", *words, "--state", state, ok=ok)


def local(start_s, steps, step_s):
    return [datetime.fromtimestamp(start_s + step_s * n, BERLIN) for n in range(steps)]


def table(state, by):
    return list(csv.DictReader(io.StringIO(edge(state, "energy", "--by", by, "--csv", "-").lstrip("\ufeff"))))


@pytest.mark.parametrize(("saturday", "hours"), [(datetime(2024, 3, 30), 23), (datetime(2024, 10, 26), 25)])
def test_the_bill_follows_the_houses_clock_through_a_change(tmp_path, saturday, hours):
    times = local(saturday.replace(tzinfo=BERLIN).timestamp(), 2 * (48 + hours), 1800)
    kwh = [0.2 + 3 * n % 7 / 10 for n in range(len(times))]
    (file := tmp_path / "a.csv").write_text(
        "time,kWh\n" + "".join(f"{t:%F %R},{e}\n" for t, e in zip(times, kwh, strict=True))
    )
    edge(tmp_path, "run", "--source", file, "--once", "--page", "off", "--timezone", "Europe/Berlin")
    edge(
        tmp_path,
        "tariff",
        "--price",
        "0,30",
        "--rate",
        "weekend",
        "0.2",
        "--rate",
        "23:30-6:00",
        "0.1",
        "--standing",
        "0.5",
    )
    edge(tmp_path, "tariff", "--from", monday := f"{saturday + timedelta(2):%F}", "--price", "0.4")

    def price(t):
        is_night = (t.hour, t.minute) >= (23, 30) or t.hour < 6
        return 0.1 if is_night else 0.4 if f"{t:%F}" >= monday else 0.2

    rows = table(tmp_path, "day")
    assert [row["day"] for row in rows] == sorted({f"{t:%F}" for t in times})
    for row in rows:
        own = [(e, price(t)) for t, e in zip(times, kwh, strict=True) if f"{t:%F}" == row["day"]]
        assert float(row["total (kWh)"]) == pytest.approx(sum(e for e, _ in own), abs=1e-5)
        assert float(row["total (cost)"]) == pytest.approx(0.5 + sum(e * p for e, p in own), abs=1e-5)
    totals = [sum(float(row["total (cost)"]) for row in table(tmp_path, by)) for by in ("hour", "day", "month")]
    assert totals == pytest.approx([totals[1]] * 3, abs=1e-4)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("heading", ["last_changed,watts", "time,kWh"])
def test_a_full_file_replaces_what_another_only_held_or_spread(tmp_path, heading, order):
    watts = np.array([300 + n % 7 + 1800 * (n % 60 < 9) for n in range(180)])
    for name, has_holes in (("a.csv", True), ("b.csv", False))[::order]:
        values = 5200 + np.r_[0, np.cumsum(watts)] / 60_000 if "kWh" in heading else watts
        kept = [n for n in range(len(values)) if not (has_holes and 60 <= n < 80)]
        rows = (f"2024-07-01T{n // 60:02}:{n % 60:02}:00Z,{values[n]}" for n in kept)
        (tmp_path / name).write_text("\n".join([heading, *rows]))
        edge(tmp_path, "run", "--source", tmp_path / name, "--once", "--page", "off", "--timezone", "UTC")
    assert [float(row["total (kWh)"]) for row in table(tmp_path, "hour")] == pytest.approx(
        watts.reshape(3, 60).mean(axis=1) / 1000, abs=1e-4
    )


def test_a_switch_late_in_a_minute_is_a_small_part_of_its_mean():
    circuit = Circuit(125, (KETTLE, 58, 118))
    list((meter := meter_on(MeterStore(), circuit)).watch(circuit))
    assert meter.chart(NOON_S, NOON_S + 120, 2).total_w == pytest.approx([8 + 2000 / 30, 8 + 2000 * 29 / 30], rel=0.1)


def test_a_label_is_typed_on_the_houses_clock(tmp_path):
    rows = (f"2024-07-01 {n // 60:02}:{n % 60:02},{2500 if 1115 <= n < 1119 else 100 + n % 3}\n" for n in range(1440))
    (file := tmp_path / "a.csv").write_text("time,watts\n" + "".join(rows))
    assert "2024-07-01 18:35:00" in edge(
        tmp_path, "run", "--source", file, "--once", "--page", "off", "--timezone", "Asia/Tokyo"
    )
    edge(tmp_path, "label", "--from", "2024-07-01 18:35", "--to", "2024-07-01 18:39", "Kettle")
    [use] = json.loads(edge(tmp_path, "uses", "kettle", "--json"))
    assert use["start"] == "2024-07-01T18:35:00+09:00" and "2024-07-01 18:35" in edge(tmp_path, "label")


@pytest.mark.parametrize(("heading", "scale"), [("price", 1), ("Unit rate (p/kWh)", 100), ("Price [EUR/MWh]", 1000)])
def test_prices_from_a_file_come_before_the_tariff(tmp_path, heading, scale):
    start = datetime(2025, 3, 14, tzinfo=timezone.utc)
    rows = (f"{start + timedelta(hours=n):%FT%RZ},{price * scale:g}\n" for n, price in enumerate([0.1, -0.02, 0.25]))
    (file := tmp_path / "prices.csv").write_text(f"time,{heading}\n" + "".join(rows))
    edge(tmp_path, "tariff", "--price", "0.3", "--file", file)
    first = int(start.timestamp() // 900)
    prices = Tariffs(MeterStore(tmp_path).db).prices(first - 4, first + 16).per_kwh
    assert prices[::4] == pytest.approx([0.3, 0.1, -0.02, 0.25, 0.3])


@pytest.mark.parametrize(
    ("when", "hours"),
    [
        ("23:00-07:00", 56),
        ("Mon-Fri 4pm to 7pm", 15),
        ("sat,sun", 48),
        ("fri-mon 22-24", 8),
        ("weekdays 0.30–4.30", 20),
    ],
)
def test_a_rate_as_people_type_it(when, hours):
    tariffs = Tariffs(MeterStore().db)
    tariffs.put(Tariff(0.0, rates=(Rate(when, 1.0),)))
    assert tariffs.prices(1_900_000, 1_900_672).per_kwh.sum() == 4 * hours


@pytest.mark.parametrize("when", ["", "night", "25:00-07:00", "07:00-07:00", "07:61-08:00", "mon-tue-wed"])
def test_a_rate_that_is_no_time_is_refused(when):
    with pytest.raises(SettingError, match="write it like"):
        Rate(when, 0.1)


@pytest.fixture
def meter():
    """Two days in Berlin, in which the clocks go back. The dishwasher runs at 10:00, and then at 09:00."""
    meter, parts = Meter(MeterStore()), house()
    keep_zone(meter.store.db, "Europe/Berlin")
    start_s = datetime(2024, 10, 26, tzinfo=BERLIN).timestamp()
    list(
        meter.replay_series(
            as_series(sum(parts.values()), 60, start_s, Dishwasher=parts["dishwasher"], Kettle=parts["kettle"])
        )
    )
    return meter


def test_a_use_costs_each_minute_at_its_price(meter):
    Tariffs(meter.store.db).put(Tariff(0.3, rates=(Rate("00:00-09:30", 0.1),)))
    second, first = meter.uses(0, 1e10, "dishwasher")
    for use in (first, second):
        minute = int(use.start_s // 60)
        watts = meter.estimates.with_runs(minute, minute + int(use.length_s // 60))[1]["Dishwasher"]
        prices = [0.1 if (t.hour, t.minute) < (9, 30) else 0.3 for t in local(use.start_s, len(watts), 60)]
        assert use.kwh == pytest.approx(1.26, rel=0.2) and use.cost == pytest.approx(watts @ prices / 60_000)
        assert use.cheapest_cost == pytest.approx(0.1 * use.kwh)
    assert first.cost == pytest.approx(0.3 * first.kwh) and second.cost < 0.25 * second.kwh


@pytest.mark.parametrize("into", ["Kettle", ""])
def test_a_merge_and_a_forgetting_are_undone_exactly(meter, into):
    def figures():
        days = meter.ledger.by_period("day")
        return days, meter.ledger.lifetime().appliances, meter.store.db.execute("SELECT * FROM labels")

    before = figures()
    meter.labels.rename("Dishwasher", into) if into else meter.labels.forget("Dishwasher")
    assert "Dishwasher" not in meter.ledger.appliances()
    assert meter.labels.undo().appliance == "Dishwasher" and figures() == before
    with pytest.raises(SettingError, match="no label to undo"):
        meter.labels.undo()


def alerts_with(change):
    """Four weeks of a fridge, an hour of the oven each day, and 100 W. `change` alters their ends."""
    at = np.arange(HISTORY_MIN)
    parts = {"fridge": 90.0 * (at % 50 < 20), "oven": 2000.0 * (at % 1440 // 60 == 9), "": np.full(HISTORY_MIN, 100.0)}
    for name, (minutes, watts) in change.items():
        parts[name][-minutes:] = watts
    minutes = np.zeros(HISTORY_MIN, MINUTE)
    minutes["seconds"], minutes["summary"][:, :3] = 60, sum(parts.values())[:, None]
    series = {name: (name, watts) for name, watts in parts.items() if name}
    return [alert.message for alert in alerts_in(0, minutes, series, 0.3, "EUR")]


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({}, []),
        ({"oven": (100, 2000)}, []),
        ({"oven": (240, 2000)}, ["oven has been on for 4 h, far longer than usual."]),
        ({"": (300, 1600)}, ["Something has drawn 1,500 W for 5 h, far longer than usual."]),
        ({"fridge": (600, 0)}, ["fridge has hardly run for 10 h. Check that it has power."]),
        (
            {"": (4 * 1440, 160)},
            ["What is always on has risen from 100 W to 160 W. That is 526 kWh, or 158 EUR, a year."],
        ),
    ],
)
def test_what_is_worth_knowing(change, told):
    assert alerts_with(change) == told
