"""Faults that portals' and loggers' files are known for, each on a made-up day whose energy is known."""

import csv
import shlex
import time
from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import openpyxl
import pytest

from firmware_bridge.core.errors import DataError
from firmware_bridge.datasets import Calendar, Selection, open_dataset

START = datetime(2024, 3, 14, tzinfo=timezone.utc)
WATTS = [300 + n % 7 + 1800 * (n % 240 < 20) for n in range(1440)]
KWH = sum(WATTS) / 60_000
COUNT = 5200 + np.r_[0, np.cumsum(WATTS)] / 60_000


@pytest.fixture(params=["UTC", "Europe/Berlin", "America/Los_Angeles"])
def machine_zone(request, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", request.param)
        time.tzset()
        yield ZoneInfo(request.param)
    time.tzset()


def minutes(header, values):
    rows = (f"{START + timedelta(minutes=n):%F %R},{value}" for n, value in enumerate(values))
    return "\n".join([header, *rows, ""])


def read(tmp_path, text, zone="", name="home.csv"):
    (tmp_path / name).write_text(text)
    return open_dataset(tmp_path / name, Calendar(timezone=zone)).series[0]


def kwh(series):
    return np.nansum(series.aggregate_w.clip(0), dtype=float) * series.period_s / 3.6e6


def test_every_portals_file_is_right(data, machine_zone):
    with (data / "portals/expected.csv").open() as file:
        expected = list(csv.DictReader(file))
    for row in expected:
        zone = "".join(shlex.split(row["options"])[1:])
        [series] = open_dataset(data / "portals" / row["file"], Calendar(timezone=zone)).series
        assert kwh(series) == pytest.approx(float(row["kwh"]), rel=0.003), row["file"]


def test_a_time_with_no_zone_is_in_the_machines(tmp_path, machine_zone):
    series = read(tmp_path, minutes("time,watts", WATTS[:9]))
    assert series.start_s == START.replace(tzinfo=machine_zone).timestamp()


@pytest.mark.parametrize(("name", "zone", "hours"), [("CET", "", 1), ("PDT", "", -7), ("CST", "Asia/Shanghai", 8)])
def test_a_zones_abbreviation_is_understood(tmp_path, name, zone, hours):
    series = read(tmp_path, f"time,watts\n2024-03-14 00:00 {name},90\n2024-03-14 00:01 {name},80\n", zone)
    assert series.start_s == START.timestamp() - 3600 * hours


FAULTS = {
    "W, then kW": ("time,power", [w / 1000 if n > 700 else w for n, w in enumerate(WATTS)]),
    "kW for a while": ("time,power (kW)", [w / 1000 if 90 < n < 700 else w for n, w in enumerate(WATTS)]),
    "a counter in kWh, then Wh": ("time,Total (kWh)", [c * (1000 if n > 700 else 1) for n, c in enumerate(COUNT)]),
    "a counter that is stale for a while": ("time,kWh", [c - 3 * (500 < n < 506) for n, c in enumerate(COUNT)]),
    "a counter that is wild for a while": ("time,kWh", [c + 500 * (500 < n < 506) for n, c in enumerate(COUNT)]),
    "a reversed sign": ("time,watts", [-w for w in WATTS]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_sensor_keeps_its_energy(tmp_path, fault):
    assert kwh(read(tmp_path, minutes(*FAULTS[fault]))) == pytest.approx(KWH, rel=1e-4)


def test_a_battery_that_holds_the_grid_near_zero_is_no_change_of_unit(tmp_path):
    watts = [round(np.sin(n), 1) if 300 < n < 900 else w for n, w in enumerate(WATTS)]
    assert read(tmp_path, minutes("time,grid (W)", watts)).aggregate_w.tolist() == pytest.approx(watts)


@pytest.mark.parametrize("bits", [16, 32])
def test_an_export_in_an_unsigned_register_is_negative(tmp_path, bits):
    watts = [w - 2500 * (300 < n < 900) for n, w in enumerate(WATTS)]
    assert read(tmp_path, minutes("time,power", [w % 2**bits for w in watts])).aggregate_w.tolist() == watts


def test_a_few_negative_hours_may_be_sunshine(tmp_path):
    with pytest.raises(DataError, match=r"negative.*--column='-power'"):
        read(tmp_path, minutes("time,power", [-w for w in WATTS[:200]]))
    assert kwh(open_dataset(tmp_path / "home.csv", selection=Selection(("-power",))).series[0]) > 1


@pytest.mark.parametrize("spelling", ["%Y-%m", "%b %Y", "%m/%Y", "%b-%y", "%Y-%m-01", "%Y,%m"])
def test_rising_months_are_each_months_energy(tmp_path, spelling, machine_zone):
    rows = [f"{datetime(2024, 3 + n, 1):{spelling}},{200 + 30 * n}" for n in range(9)]
    series = read(tmp_path, "\n".join(["Year," * ("," in spelling) + "Month,Consumption (kWh)", *rows]))
    end_s = series.start_s + len(series.aggregate_w) * series.period_s
    assert (
        kwh(series) == pytest.approx(2880, rel=1e-5) and end_s == datetime(2024, 12, 1, tzinfo=machine_zone).timestamp()
    )


def test_a_few_rising_months_are_a_counter_if_that_is_the_likelier_house(tmp_path):
    def months(heading, *values):
        return "\n".join([f"Date,{heading}", *(f"2024-0{n + 1}-01,{value}" for n, value in enumerate(values))])

    assert kwh(read(tmp_path, months("kWh", 5200, 5500, 5750))) == pytest.approx(550, rel=1e-5)
    with pytest.raises(DataError, match="counter or the energy in each interval"):
        read(tmp_path, months("kWh", 300, 600, 900, 1200, 1500))
    assert kwh(read(tmp_path, months("Counter (kWh)", 300, 600, 900, 1200, 1500))) == pytest.approx(1200, rel=1e-5)


@pytest.mark.parametrize("day", [datetime(2024, 10, 27), datetime(2024, 3, 31)])
@pytest.mark.parametrize("zone", ["Europe/Madrid", ""])
@pytest.mark.parametrize("layout", ["numbered", "from and to"])
def test_a_day_of_23_or_25_hours_is_whole(tmp_path, day, zone, layout, machine_zone):
    madrid, hours = ZoneInfo("Europe/Madrid"), 25 if day.month == 10 else 23
    edges = [datetime.fromtimestamp(day.replace(tzinfo=madrid).timestamp() + 3600 * n, madrid) for n in range(50)]
    if layout == "numbered":
        rows = ["date,hour,kWh"] + [
            f"{t:%F},{n + 1 - hours * (n >= hours)},0.{3 + n % 3}" for n, t in enumerate(edges[: hours + 24])
        ]
    else:
        rows = ["from,to,kWh"] + [f"{edges[n]:%F %R},{edges[n + 1]:%F %R},0.{3 + n % 3}" for n in range(hours + 24)]
    series = read(tmp_path, "\n".join(rows), zone)
    assert kwh(series) == pytest.approx(sum(0.3 + n % 3 / 10 for n in range(hours + 24)))
    assert not zone or series.aggregate_w.tolist() == [300 + n % 3 * 100 for n in range(hours + 24)]


@pytest.mark.parametrize(("skipped", "hours"), [(1000, 8), (0, 7), ("", 7)])
def test_springs_missing_hour_may_be_padding_or_a_clock_on_standard_time(tmp_path, skipped, hours):
    rows = [f"2024-03-31 0{n // 4}:{n % 4 * 15:02},{skipped if n // 4 == 2 else 1000}" for n in range(32)]
    assert read(tmp_path, "\n".join(["time,watts", *rows]), "Europe/Berlin").aggregate_w.tolist() == [1000] * 4 * hours


@pytest.mark.parametrize(
    "below",
    [
        "\nTariff,Name,Since\nBase,Day,ever\n",
        "\nDaily sums\ndate,Total (kWh)\n2024-03-14,9\n2024-03-15,0\n",
        "\nThanks\n",
    ],
)
def test_a_second_table_of_other_things_is_left_out(tmp_path, below):
    assert kwh(read(tmp_path, minutes("time,Import (W)", WATTS) + below)) == pytest.approx(KWH)


def test_a_second_table_of_readings_is_read(tmp_path):
    series = read(tmp_path, minutes("time,Import (W)", WATTS) + "\nFed in\n" + minutes("time,Export (W)", [100] * 1440))
    assert kwh(series) == pytest.approx(KWH - 2.4)


def test_readings_below_a_remark_are_not_lost_in_silence(tmp_path):
    lines = minutes("time,watts", WATTS).split("\n")
    with pytest.raises(DataError, match="line 103: the readings go on"):
        read(tmp_path, "\n".join([*lines[:100], "", "restarted", *lines[100:]]))


def test_a_spreadsheet_is_read_past_its_cover(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Account", "A. Customer"])
    sheet = book.create_sheet()
    sheet.append(["Day", "Time", "Power (W)"])
    for n, watts in enumerate(WATTS):
        sheet.append([datetime(2024, 3, 14), (START + timedelta(minutes=n)).time(), watts])
    book.save(tmp_path / "home.xlsx")
    assert open_dataset(tmp_path / "home.xlsx").series[0].aggregate_w.tolist() == WATTS


def test_green_buttons_links_tell_import_from_export_and_gas(tmp_path):
    def entry(links, content):
        return "<entry>" + "".join(f'<link href="{each}"/>' for each in links) + f"<content>{content}</content></entry>"

    kinds, blocks = "", ""
    for n, (uom, flow, value) in enumerate([(72, 1, 500), (72, 19, 100), (169, 1, 7)]):
        kinds += entry([f"RT/{n}"], f"<ReadingType><flowDirection>{flow}</flowDirection><uom>{uom}</uom></ReadingType>")
        kinds += entry([f"MR/{n}", f"MR/{n}/IB", f"RT/{n}"], "<MeterReading/>")
        periods = (
            f"<timePeriod><duration>3600</duration><start>{1710374400 + 3600 * h}</start></timePeriod>"
            for h in range(24)
        )
        readings = "".join(f"<IntervalReading>{each}<value>{value}</value></IntervalReading>" for each in periods)
        blocks += entry([f"MR/{n}/IB"], f"<IntervalBlock>{readings}</IntervalBlock>")
    series = read(tmp_path, f'<feed xmlns="http://www.w3.org/2005/Atom">{kinds}{blocks}</feed>', name="home.xml")
    assert (kwh(series), series.also_exported_w.tolist()) == (12, [100] * 24)


def test_nem12_adds_a_controlled_load_and_keeps_the_markets_time(tmp_path):
    channels = [("E1", "KWH", 0.25), ("E2", "WH", 100), ("Q1", "KVARH", 9)]
    records = [
        f"200,NMI0000001,E1E2Q1,1,{name},N1,M1,{unit},30,\n300,20240314,{f'{value},' * 48}A,,,"
        for name, unit, value in channels
    ]
    series = read(tmp_path, "\n".join(["100,NEM12,202403170000,A,B", *records, "900"]))
    assert kwh(series) == pytest.approx(16.8) and series.start_s == START.timestamp() - 36_000


@pytest.mark.parametrize("name", ["a/+/#", "B", "#2"])
def test_an_appliance_may_have_no_word_in_its_name(tmp_path, name):
    assert list(read(tmp_path, minutes(f"time,aggregate,{name}", ["300,20"] * 9)).appliances_w) == [name]
