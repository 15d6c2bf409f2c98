"""The households that 367b140 stored open whole. `write_2_households.py` shows what is in the archive."""

import json
import tarfile
import time
from pathlib import Path

import pytest

from edge_sdk import Meter, MeterStore
from tests.home_bench import as_series, house, kwh

START_S = 1_740_787_200
WATTS = house(3)


@pytest.fixture
def site(tmp_path):
    with tarfile.open(Path(__file__).with_name("2") / "households.tar.xz") as files:
        files.extractall(tmp_path, filter="data")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield tmp_path
    time.tzset()


def flat(usage):
    named = {name: amount for name, amount in usage["appliances"].items() if amount > 1e-9}
    return named | {key: amount for key, amount in usage.items() if key != "appliances"}


def assert_hours_as_released(site, name, meter):
    released, hours = json.loads((site / f"{name}.json").read_text())["periods"], meter.ledger.by_period("hour")
    for hour, usage in released.items():
        assert flat(hours[hour].plain()) == pytest.approx(flat(usage), abs=1e-8), hour


@pytest.mark.parametrize("name", ["watts", "waveform"])
def test_every_hour_and_counter_keeps_its_energy(site, name):
    meter = Meter(MeterStore(site / name))
    meter.estimates.catch_up()
    assert_hours_as_released(site, name, meter)
    assert flat(meter.ledger.lifetime().plain()) == pytest.approx(
        flat(json.loads((site / f"{name}.json").read_text())["lifetime"])
    )
    assert meter.chart(*meter.span(), 100).appliances_w.keys() & {"Urn", "Wasserkocher"}


def test_old_labels_name_new_days_while_the_old_hours_stand(site):
    meter = Meter(MeterStore(site / "watts"))
    list(meter.replay_series(as_series(sum(house(4).values()), start_s=START_S)))
    assert_hours_as_released(site, "watts", meter)
    expected = {"Wasserkocher": "kettle", "Spülmaschine": "dishwasher", "fridge": "fridge"}
    new_day = meter.ledger.by_period("day")["2025-03-04"].appliances
    assert new_day == pytest.approx({ours: kwh(WATTS[name].sum(), 10) / 3 for ours, name in expected.items()}, rel=0.2)


def test_a_change_of_label_books_the_old_hours_again_and_keeps_their_totals(site):
    meter = Meter(MeterStore(site / "watts"))
    totals = [usage.total for usage in meter.ledger.by_period("hour").values()]
    assert meter.labels.undo().appliance == "Spülmaschine"
    hours, booked = meter.ledger.by_period("hour").values(), meter.ledger.lifetime().appliances
    assert [usage.total for usage in hours] == pytest.approx(totals)
    assert booked.keys() == {"Wasserkocher", "dishwasher", "fridge"}
    assert booked["dishwasher"] == pytest.approx(kwh(WATTS["dishwasher"].sum(), 10), rel=0.1)


def test_a_label_on_a_waveform_meter_still_moves_its_old_runs(site):
    meter = Meter(MeterStore(site / "waveform"))
    before = meter.ledger.lifetime().appliances["Urn"]
    meter.labels.event(2, "Boiler")
    assert meter.ledger.lifetime().appliances["Boiler"] == pytest.approx(before)
