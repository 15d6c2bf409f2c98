import tracemalloc
from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from firmware_bridge.core.errors import DataError
from firmware_bridge.datasets import Calendar, open_dataset

START = datetime(2024, 3, 12, 22, 0, tzinfo=timezone.utc)
TIMES = [START + timedelta(minutes=30 * n) for n in range(8)]
WATTS = [100.5, 1250.0, -300.0, 0.0, 42.0, 2000.0, 7.0, 8.0]


def read(tmp_path, text, calendar=None):
    (tmp_path / "home.csv").write_text(text)
    return open_dataset(tmp_path / "home.csv", calendar).series[0]


def rows(spell, number=str, separator=","):
    return "".join(f"{spell(time)}{separator}{number(watts)}\n" for time, watts in zip(TIMES, WATTS, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "time,aggregate\n" + rows(lambda t: f"{t:%Y-%m-%dT%H:%M:%SZ}"),
        "time,watts\n" + rows(lambda t: t.astimezone(ZoneInfo("Asia/Kolkata")).isoformat()),
        "Mein Zähler\n\nDatum;Leistung (kW)\n"
        + rows(lambda t: f"{t:%d.%m.%Y %H:%M}", lambda w: f"{w / 1000}".replace(".", ","), ";"),
        "Timestamp,Power [W]\n" + rows(lambda t: f"{t:%m/%d/%y %I:%M %p}"),
        "Date,Time,Total kW\n" + rows(lambda t: f"{t:%d %b %Y,%H:%M:%S}", lambda w: w / 1000),
        "time\tW\n" + rows(lambda t: f"{t:%A, %B %d, %Y %H:%M} UTC", separator="\t"),
        "time,power\n" + rows(lambda t: int(t.timestamp() * 1000)),
        "time,power\n" + rows(lambda t: f"{t:%Y%m%d%H%M%S}"),
        "time,power\n" + rows(lambda t: f"{t:%a %d/%m/%Y %H:%M}"),
        "time,Meter 1,Remarks\n,kW,text\n" + rows(datetime.isoformat, lambda w: f"{w / 1000},checked"),
        "time,power\n" + rows(lambda t: f"{t.timestamp() / 86400 + 25569:.8f}"),
        rows(lambda t: int(t.timestamp())),
        rows(lambda t: f"{t:%Y-%m-%d %H:%M}"),
        "time,power\n" + "".join(rows(datetime.isoformat).splitlines(True)[::-1] * 2),
    ],
    ids=range(14),
)
def test_every_spelling_gives_the_same_series(tmp_path, text):
    series = read(tmp_path, text)
    assert (series.start_s, series.period_s, series.aggregate_w.tolist()) == (START.timestamp(), 1800, WATTS)


def test_dates_that_could_be_either_way_round_say_so(tmp_path):
    text = "time,power\n01/02/2024 10:00,5\n01/02/2024 10:01,6\n"
    with pytest.raises(DataError, match=r"line 2.*day-first or month-first"):
        read(tmp_path, text)
    assert (
        read(tmp_path, text, Calendar("day-first")).start_s == datetime(2024, 2, 1, 10, tzinfo=timezone.utc).timestamp()
    )


def test_a_gap_is_never_zero(tmp_path):
    series = read(tmp_path, "time,aggregate,fridge\n0,1,\n60,2,n/a\n120,,5\n180,4,5\n360,5,5\n420,5,5\n")
    np.testing.assert_array_equal(series.aggregate_w, [1, 2, np.nan, 4, np.nan, np.nan, 5, 5])
    assert np.isnan(series.appliances_w["fridge"][:2]).all()


def test_irregular_readings_hold_until_the_next(tmp_path):
    series = read(tmp_path, "time,power\n0,100\n9,200\n20,100\n31,0\n40,0\n50,0\n59,7\n")
    assert series.period_s == 10 and series.aggregate_w[:4].tolist() == [110, 200, 100, 10]


@pytest.mark.parametrize("day", [datetime(2024, 10, 26, 22), datetime(2024, 3, 30, 22)])
def test_daylight_saving_leaves_no_gap_and_no_overlap(tmp_path, day):
    times = [
        (day.replace(tzinfo=timezone.utc) + timedelta(minutes=15 * n)).astimezone(ZoneInfo("Europe/Berlin"))
        for n in range(24)
    ]
    text = "time,power\n" + "".join(f"{time:%Y-%m-%d %H:%M},{n}\n" for n, time in enumerate(times))
    assert read(tmp_path, text, Calendar(timezone="Europe/Berlin")).aggregate_w.tolist() == list(range(24))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("time,Flat A,Flat B\n0,1,2\n60,2,3\n", "which of Flat A, Flat B is the total"),
        ("time,power\n2024-01-01 10:00,1\nyesterday,2\n", "line 3.*not a date"),
        ("time,power\n0,1\n1700000000,1\n1700000001,1\n1700000002,1\n", "no readings from 1970-01-01 to 2023"),
    ],
)
def test_refusals_name_the_cause(tmp_path, text, cause):
    with pytest.raises(DataError, match=cause):
        read(tmp_path, text)


def test_ukdale_and_refit_as_published(data):
    [ukdale], [refit] = (open_dataset(data / "formats" / name).series for name in ("ukdale", "refit"))
    assert ukdale.period_s == 6 and np.nanmedian(ukdale.appliances_w["boiler"]) == pytest.approx(59, abs=2)
    assert refit.appliances_w["Fridge-Freezer"][1] == 88 and refit.aggregate_w[1] == pytest.approx(694, abs=1)


def test_redds_two_mains_are_added(tmp_path):
    (tmp_path / "labels.dat").write_text("1 mains\n2 mains\n3 refrigerator\n4 oven\n")
    for channel in (1, 2, 3):
        (tmp_path / f"channel_{channel}.dat").write_text("".join(f"{1303132929 + t} {channel}00.0\n" for t in range(5)))
    redd = open_dataset(tmp_path)
    assert redd.series[0].aggregate_w.tolist() == [300] * 5 and "1 of 4 channels" in redd.notes[0]
    assert "apparent power" in redd.notes[1]


@pytest.mark.slow
def test_memory_is_linear_in_the_file(tmp_path):
    peaks = []
    for minutes in (50_000, 200_000):
        times = (np.datetime64("2015-01-01T00:00") + np.arange(minutes)).astype(str)
        (path := tmp_path / "long.csv").write_text("time,power\n" + ",250\n".join(times) + ",250\n")
        tracemalloc.start()
        open_dataset(path)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 4.5 * peaks[0] and peaks[1] < 5 * path.stat().st_size


def test_cells_with_units_are_read_among_missing_ones(tmp_path):
    cells = ["100.5 W", "1.25 kW", "unavailable", "0 W", "42W", "2 kW", "", "8 W"]
    text = "time,power\n" + "".join(f"{time.isoformat()},{cell}\n" for time, cell in zip(TIMES, cells, strict=True))
    np.testing.assert_array_equal(read(tmp_path, text).aggregate_w, [100.5, 1250, np.nan, 0, 42, 2000, np.nan, 8])


def test_the_first_wrong_time_is_named_whatever_its_layout(tmp_path):
    times = ["13/03/2024 9:00", "13/03/2024 10:00", "13/03/2024 11:61", "13/03/2024 9:75"]
    with pytest.raises(DataError, match="line 4: '13/03/2024 11:61' has no such time of day"):
        read(tmp_path, "time,power\n" + "".join(f"{time},100\n" for time in times))
