"""Power, energy and counters over time: resets, silences, summer time, and a house in several files."""

from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from edge_sdk.cli.states import states
from firmware_bridge.core.errors import DataError
from firmware_bridge.datasets import Calendar, open_dataset

START = datetime(2025, 3, 14, tzinfo=timezone.utc)
BERLIN = ZoneInfo("Europe/Berlin")


def write(path, header, rows, start=START, spell="%Y-%m-%dT%H:%M:%SZ"):
    """Each row is its seconds since `start`, then its cells."""
    path.parent.mkdir(exist_ok=True)
    lines = (",".join([f"{start + timedelta(seconds=at):{spell}}", *map(str, cells)]) for at, *cells in rows)
    path.write_text("\n".join([header, *lines, ""]))
    return path


def read(tmp_path, header, rows):
    dataset = open_dataset(write(tmp_path / "home.csv", header, rows))
    return dataset.series[0], " ".join(dataset.notes)


def kwh(series):
    return np.nansum(series.aggregate_w, dtype=float) * series.period_s / 3.6e6


@pytest.mark.parametrize(
    ("count", "expected", "note"),
    [
        (lambda n: 5200 + n / 8 if n < 30 else (n - 29) / 8, 7.5, "reset once"),
        (lambda n: 5200 + n / 8 if n < 30 else 900 + n / 8, 7.375, "reset once"),
        (lambda n: 0 if 20 <= n < 24 else 5200 + n / 8, 7.5, ""),
        (lambda n: 99999 if n == 20 else 5200 + n / 8, 7.5, ""),
        (lambda n: "unavailable" if 20 <= n < 40 else 5200 + n / 8, 7.5, "spread evenly"),
        (lambda n: 5200 + min(n, 80 - n) / 8, 2.5, "2.500 kWh exported"),
    ],
    ids=["reset", "new meter", "zeros", "wild value", "silence", "runs backwards"],
)
def test_a_counter_gives_what_it_gained(tmp_path, count, expected, note):
    series, notes = read(tmp_path, "time,Meter (kWh)", [(900 * n, count(n)) for n in range(61)])
    assert kwh(series) == pytest.approx(expected) and note in notes


def test_tariffs_logged_on_change_are_added(tmp_path):
    rows = [
        (600 * n, f"import_t{1 + n // 50 % 2}", 900 + sum(k // 50 % 2 == n // 50 % 2 for k in range(n)) / 8)
        for n in range(200)
    ]
    series, _ = read(tmp_path, "time,sensor,kWh", rows)
    assert kwh(series) == pytest.approx(25, rel=0.02)


def test_a_counter_with_few_digits_is_read_over_a_longer_period(tmp_path):
    series, _ = read(tmp_path, "time,kWh", [(10 * n, f"{70 + n / 900:.2f}") for n in range(3601)])
    assert series.period_s == 300 and kwh(series) == pytest.approx(4) and series.aggregate_w.max() < 500


def test_weekly_meter_readings_give_totals(tmp_path):
    series, notes = read(tmp_path, "date,Reading (kWh)", [(86_400 * d, 41_000 + 9 * d) for d in (0, 7, 15, 21, 30)])
    assert kwh(series) == pytest.approx(270) and "totals only" in notes


@given(st.lists(st.tuples(st.integers(5, 2000), st.integers(50, 3000)), min_size=8, max_size=40))
def test_a_counter_read_at_any_times_keeps_its_energy(tmp_path_factory, intervals):
    seconds, watts = np.array(intervals).T
    rows = zip([0, *np.cumsum(seconds).tolist()], 1e5 + np.r_[0, np.cumsum(seconds * watts)] / 3600, strict=True)
    series, _ = read(tmp_path_factory.mktemp("counter"), "time,Wh", rows)
    assert kwh(series) == pytest.approx(seconds @ watts / 3.6e6, rel=1e-4)


@pytest.mark.parametrize(("silent_h", "held_h"), [(1, 1), (9, 6)])
@pytest.mark.parametrize("header", ["last_changed,watts", "time,watts"])
def test_a_value_logged_on_change_holds_for_up_to_six_hours(tmp_path, header, silent_h, held_h):
    rows = [(10 * n, 300 + n % 2) for n in range(360)] + [(3600, 2000)]
    series, _ = read(tmp_path, header, rows + [(3600 * (1 + silent_h) + at, watts) for at, watts in rows[:-1]])
    assert kwh(series) == pytest.approx(0.601 + 2 * held_h)


@pytest.mark.parametrize("noise", [0, 30])
def test_a_steady_series_has_a_gap_where_it_is_silent(tmp_path, noise):
    watts = 500 + np.random.default_rng(0).normal(0, noise, 360).round(1)
    series, notes = read(tmp_path, "time,watts", [(60 * n, watts[n]) for n in range(360) if not 100 <= n < 220])
    assert kwh(series) == pytest.approx(2, rel=0.02) and "gaps of 2 h" in notes


def test_a_silent_phase_leaves_the_total_unknown(tmp_path):
    series, _ = read(tmp_path, "time,L1 (W),L2 (W)", [(60 * n, 100, "" if 10 <= n < 20 else 50) for n in range(30)])
    np.testing.assert_array_equal(series.aggregate_w[[9, 10, 20]], [150, np.nan, 150])


def test_an_impossible_reading_is_left_out_and_named(tmp_path):
    series, notes = read(tmp_path, "time,watts", [(60 * n, 21474836 if n == 30 else 400) for n in range(60)])
    assert np.nanmax(series.aggregate_w) == 400 and "21,475 kW at 2025-03-14 00:30" in notes


@pytest.mark.parametrize("zone", ["", "Europe/Berlin"])
@pytest.mark.parametrize("step_s", [900, 3600])
@pytest.mark.parametrize("day", [datetime(2024, 10, 26, 22), datetime(2024, 3, 30, 23)])
def test_no_energy_is_lost_when_the_clocks_change(tmp_path, day, step_s, zone):
    moments = [day.replace(tzinfo=timezone.utc) + timedelta(seconds=at) for at in range(0, 36_000, step_s)]
    rows = (
        f"{t.astimezone(BERLIN):%F %R},{what},{e}" for t in moments for what, e in (("Import", 0.25), ("Export", 0))
    )
    (tmp_path / "home.csv").write_text("\n".join(["time,register,kWh", *rows]))
    [series] = open_dataset(tmp_path / "home.csv", Calendar(timezone=zone)).series
    assert kwh(series) == pytest.approx(0.25 * len(moments))
    assert not zone or np.ptp(series.aggregate_w) == 0


@pytest.mark.parametrize("name", ["%Y-%m-%d", "meter_%d.%m.%Y", "%Y/%m%d", "%A"])
def test_a_folder_with_a_file_for_each_day_is_one_house(tmp_path, name):
    for day in range(3):
        start = datetime(2025, 3, 1 + day, tzinfo=timezone.utc)
        rows = [(900 * n, 5200 + 12 * day + n / 8) for n in range(96)]
        write(tmp_path / f"{start:{name}}.csv", "time,kWh", rows, start, "%F %R" if name == "%A" else "%d/%m/%Y %R")
    [series] = open_dataset(tmp_path).series
    assert kwh(series) == pytest.approx(35.875) and len(series.aggregate_w) == 287


def test_two_houses_in_a_folder_stay_apart(tmp_path):
    for house in (1, 2):
        for day in range(2):
            rows = [(86_400 * day + 3600 * n, 100 * house) for n in range(24)]
            write(tmp_path / f"house_{house}_2025-03-{14 + day}.csv", "time,watts", rows)
    assert {each.house: kwh(each) for each in open_dataset(tmp_path).series} == {"house_1": 4.8, "house_2": 9.6}


@pytest.mark.parametrize(("header", "is_net"), [("time,Grid (W),Solar (W)", True), ("time,Use (W),PV (W)", False)])
def test_generation_is_kept_apart(tmp_path, header, is_net):
    series, _ = read(tmp_path, header, [(60 * n, 400, -300 * (n > 4)) for n in range(9)])
    assert (series.generation_w.max(), series.net_of_generation, series.appliances_w) == (300, is_net, {})


def days(tmp_path, path, *options):
    result = CliRunner().invoke(states, [str(path), "--out", str(tmp_path / "out"), *options], catch_exceptions=False)
    header, *rows = (line.split(",") for line in (tmp_path / "out/energy.csv").read_text("utf-8-sig").splitlines())
    return {row[0]: dict(zip(header[1:], map(float, row[1:]), strict=True)) for row in rows}, result.stdout


def test_days_are_local_days_and_a_coarse_file_gives_its_totals(tmp_path):
    path = write(
        tmp_path / "home.csv", "time,kWh", [(1800 * n, 0.25) for n in range(48)], datetime(2025, 7, 13), "%F %R"
    )
    found, _ = days(tmp_path, path, "--timezone", "Europe/Berlin")
    assert found == {"2025-07-13": {"remainder (kWh)": 12, "total (kWh)": 12, "exported (kWh)": 0}}


@pytest.mark.parametrize("ends", [("01-31", "02-28"), ("02-01", "03-01")])
def test_a_bills_last_day_counts_once(tmp_path, ends):
    rows = f"2025-01-01,2025-{ends[0]},310\n2025-02-01,2025-{ends[1]},280\n"
    (path := tmp_path / "bills.csv").write_text(f"Start,End,Usage (kWh)\n{rows}")
    [series] = open_dataset(path).series
    assert series.aggregate_w.tolist() == pytest.approx([10_000 / 24] * 59 * 24, rel=1e-4)


def test_with_solar_the_total_is_what_was_imported(tmp_path):
    rows = [(60 * n, -600, 1000) if n < 120 else (60 * n, 400, 0) for n in range(240)]
    found, _ = days(tmp_path, write(tmp_path / "home.csv", "time,Grid (W),Solar (W)", rows))
    expected = {"total": 0.8, "exported": 1.2, "generated": 2, "consumed": 1.6, "from own generation": 0.8}
    assert {name: found["2025-03-14"][f"{name} (kWh)"] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "400,100,1.2,236\n" * 9, "no time column"),
        ("a.csv", "watts,volts\n" + "400,236\n" * 9, "no time column among watts, volts"),
        ("a.h5", "\x89HDF\r\n", "HDF5 store"),
        (
            "a.csv",
            "time,voltage,current\n" + "".join(f"{1741910400 + n},230,2\n" for n in range(9)),
            "no readings of power",
        ),
        (
            "a.csv",
            "time,kWh\n" + "".join(f"2025-03-14 0{n // 2}:00,0.{n % 3 + 1}\n" for n in range(12)),
            "different readings",
        ),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(DataError, match=cause):
        open_dataset(tmp_path / name)


def test_refits_names_may_share_a_line_and_their_absence_is_told(tmp_path):
    path = write(
        tmp_path / "CLEAN_House5.csv",
        "Time,Aggregate,Appliance1,Appliance2,Appliance3",
        [(0, 90, 1, 2, 3), (8, 90, 1, 2, 3)],
    )
    assert "read-me is not beside it" in open_dataset(path).notes[1]
    (tmp_path / "REFIT_Readme.txt").write_text(
        "House 5\n0.Aggregate, 1.Fridge (Garage), 2.Tumble Dryer 3.Kettle\n\t!NOTES\n\t\t2. Replaced in May\n"
    )
    assert list(open_dataset(path).series[0].appliances_w) == ["Fridge", "Tumble Dryer", "Kettle"]


def test_redds_misspelt_dishwasher_is_one(tmp_path):
    series, _ = read(tmp_path, "time,aggregate,dishwaser", [(0, 90, 1), (8, 90, 1)])
    assert list(series.appliances_w) == ["dishwasher"]
