import csv
import io
import time

import pytest

from edge_sdk.io.store.meter import MeterStore
from edge_sdk.ledger.export import energy_csv
from edge_sdk.ledger.ledger import Ledger
from tests.home_bench import AWKWARD_NAMES, NOON_S, book


@pytest.fixture
def ledger():
    return Ledger(MeterStore().db)


@pytest.fixture
def berlin(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def test_appliances_and_the_remainder_add_up_to_the_total(ledger):
    book(ledger, NOON_S, 1000, kettle=700, Fridge=100)
    book(ledger, NOON_S, 200, fridge=100)
    usage = ledger.lifetime()
    assert usage.appliances == pytest.approx({"kettle": 0.7, "fridge": 0.2})
    assert (usage.remainder, usage.total) == pytest.approx((0.3, 1.2))
    assert ledger.today(NOON_S) == usage


def test_export_has_a_counter_of_its_own_and_lowers_none(ledger):
    book(ledger, NOON_S, 500)
    book(ledger, NOON_S, -2000)
    assert (ledger.lifetime().total, ledger.lifetime().exported) == pytest.approx((0.5, 2))


def test_days_are_local_also_when_the_clocks_go_back(ledger, berlin):
    midnight_s = time.mktime((2027, 10, 31, 0, 0, 0, 0, 0, -1))
    for hour in range(26):
        book(ledger, midnight_s + 3600 * hour + 1800, 1000)
    days = {day: usage.total for day, usage in ledger.by_period("day").items()}
    assert days == pytest.approx({"2027-10-31": 25, "2027-11-01": 1})


def test_second_thoughts_reach_the_published_counters_without_a_fall_or_a_jump(ledger):
    book(ledger, NOON_S, 1000, fridge=100)
    ledger.add(int(NOON_S // 900), {"iron": 0.5, "": -0.5})
    before = ledger.published()
    assert (before.appliances, before.remainder) == (pytest.approx({"fridge": 0.1, "iron": 0}), pytest.approx(0.9))
    book(ledger, NOON_S + 3600, 400, fridge=100)
    after = ledger.published()
    assert after.appliances == pytest.approx({"fridge": 0.2, "iron": 0.3}) and after.remainder == before.remainder


def test_names_stay_text_in_csv(ledger):
    names = (*AWKWARD_NAMES, 'a,"b"', "@SUM(1)", "-2+3")
    book(ledger, NOON_S, 1000, **dict.fromkeys(names, 100))
    header, row = csv.reader(io.StringIO(energy_csv("day", ledger.by_period("day")).decode("utf-8-sig")))
    assert not any(cell.startswith(tuple("=+-@")) for cell in header)
    kwh = {cell.removeprefix("'").removesuffix(" (kWh)"): float(n) for cell, n in zip(header[1:], row[1:], strict=True)}
    none = dict.fromkeys(("exported", "generated", "charged", "always on"), 0.0)
    assert kwh == dict.fromkeys(names, 0.1) | {"remainder": 0.3, "total": 1.0, "imported": 1.0} | none
