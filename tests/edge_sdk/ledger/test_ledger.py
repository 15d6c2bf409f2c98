"""The ledger alone. Amounts are binary fractions wherever a test compares them exactly."""

import csv
import io
import time

import numpy as np
import pytest

from edge_sdk.core.names import name_id
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.io.store.zone import keep_zone
from edge_sdk.ledger.export import energy_csv
from edge_sdk.ledger.ledger import Ledger
from edge_sdk.ledger.tariffs import Rate, Tariff
from edge_sdk.ledger.usage import EXPORT, IMPORT, REST, STANDBY, Cost, Usage
from tests.home_bench import AWKWARD_NAMES, NOON_S, book

DAY = 96 * 20_000
"""The first quarter hour of 4 October 2024, in UTC."""


@pytest.fixture
def db():
    return MeterStore().db


@pytest.fixture
def ledger(db):
    keep_zone(db, "UTC")
    return Ledger(db)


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


def test_days_are_local_also_when_the_clocks_go_back(db, berlin):
    ledger = Ledger(db)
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


def separated(ledger, quarter, *, publish=True, **kwh):
    ledger.replace(quarter, {REST: np.zeros(2)} | {name: np.array(each) for name, each in kwh.items()}, publish=publish)


def hourly(ledger):
    """Return each hour's appliances, with the remainder under no name."""
    return {hour[-5:]: usage.appliances | {"": usage.remainder} for hour, usage in ledger.by_period("hour").items()}


def test_additions_add_up_in_their_own_quarter_hours_under_any_spelling(ledger):
    ledger.add(DAY + 3, {"Kettle": np.array([1.0, 2.0]), "kettle": np.array([0.5, 0.0])})
    ledger.add(DAY + 4, {"kettle": 0.25})
    ledger.add(DAY, {})
    assert ledger.added(DAY + 2, DAY + 6)["kettle"].tolist() == [0, 1.5, 2.25, 0]
    assert hourly(ledger) == {"00:00": {"kettle": 1.5, "": 0}, "01:00": {"kettle": 2.25, "": 0}}


def test_a_name_keeps_the_spelling_under_which_it_last_gained_and_goes_with_its_last_energy(ledger):
    ledger.add(DAY, {"urn": 1.0, "": 1.0, "iron": 0.5, "lamp": 0.0})
    ledger.add(DAY, {"Urn": 0.5})
    ledger.add(DAY, {"URN": -0.25})
    assert ledger.appliances() == ["Urn", "iron"]
    ledger.add(DAY, {"iron": -0.5})
    assert ledger.appliances() == ["Urn"] and ledger.lifetime() == Usage({"Urn": 1.25}, remainder=1)


def test_the_separators_half_is_replaced_and_the_other_half_stays(ledger):
    ledger.add(DAY + 3, {"Urn": 4.0})
    separated(ledger, DAY + 3, Urn=[1, 1], Iron=[0, 0.5])
    separated(ledger, DAY + 3, Urn=[0.5, 0], Oven=[2, 0])
    assert hourly(ledger) == {"00:00": {"Urn": 4.5, "Oven": 2, "": 0}}
    assert ledger.lifetime().appliances == {"Urn": 4.5, "Oven": 2}


def test_only_what_is_published_reaches_home_assistant(ledger):
    separated(ledger, DAY, Urn=[1, 1])
    separated(ledger, DAY, Urn=[4, 1], publish=False)
    ledger.add(DAY, {"Urn": 8.0}, publish=False)
    assert ledger.lifetime().appliances == {"Urn": 13}
    assert ledger.published(["Iron", "urn"]) == Usage({"Urn": 2, "Iron": 0})


def test_published_counters_hold_no_appliances_name(ledger, db):
    ledger.add(DAY, {"Urn": 1.0, "": 1.0})
    ledger.rename("Iron", "Urn")
    assert set(db.execute("SELECT * FROM published WHERE kwh OR owed")) == {(name_id("Urn"), 1, 0), (REST, 1, 0)}


def test_the_published_remainder_outlives_the_ledgers(ledger):
    ledger.add(DAY, {"": 1.0})
    ledger.add(DAY, {"": -1.0, "Urn": 1.0}, publish=False)
    assert ledger.published() == Usage({"Urn": 0}, remainder=1)


def test_what_is_owed_is_paid_out_of_new_energy_after_those_who_drew_it(ledger):
    ledger.add(DAY, {"": 4.0})
    ledger.add(DAY, {"": -3.0, "Urn": 1.0, "Iron": 2.0})
    ledger.add(DAY, {"": 1.5, "Oven": 0.25, IMPORT: 1.75})
    assert ledger.published() == Usage({"Iron": 1, "Urn": 0.5, "Oven": 0.25}, remainder=4, imported=1.75)
    ledger.add(DAY, {"": 2.0, IMPORT: -0.75})
    assert ledger.published() == Usage({"Iron": 2, "Urn": 1, "Oven": 0.25}, remainder=4.5, imported=1.75)
    ledger.add(DAY, {IMPORT: 1.0})
    assert ledger.published().imported == 2


def test_a_merge_moves_both_halves_and_what_is_owed_but_no_published_counter(ledger):
    ledger.add(DAY, {"": 2.0, "Kettle": 1.0})
    ledger.add(DAY, {"": -0.5, "Urn": 0.5})
    separated(ledger, DAY + 4, Urn=[2, 0], publish=False)
    ledger.rename("urn", "kettle")
    assert hourly(ledger) == {"00:00": {"kettle": 1.5, "": 1.5}, "01:00": {"kettle": 2, "": 0}}
    assert ledger.lifetime().appliances == {"kettle": 3.5} and ledger.published().appliances == {"kettle": 1}
    ledger.add(DAY, {"": 1.0})
    assert ledger.published(["Urn"]) == Usage({"kettle": 1.5, "Urn": 0}, remainder=2.5)
    ledger.add(DAY, {"Urn": 1.0})
    ledger.rename("kettle", "Iron")
    ledger.add(DAY, {"Kettle": 1.0, "": 1.0})
    assert ledger.published() == Usage({"Kettle": 2.5, "Urn": 1, "Iron": 0}, remainder=3.5)


def test_a_name_is_respelt_or_forgotten(ledger):
    ledger.add(DAY, {"urn": 1.0})
    ledger.rename("urn", "URN")
    ledger.rename("nothing", "Iron")
    assert ledger.lifetime() == Usage({"URN": 1})
    ledger.rename("urn", "")
    assert ledger.lifetime() == ledger.today(900 * DAY) == Usage(remainder=1)


def test_a_merge_is_taken_back_with_the_energy_that_an_earlier_release_kept_no_hours_for(ledger, db):
    ledger.add(DAY, {"Urn": 1.0, "Kettle": 2.0})
    ledger.add(DAY + 50, {"Urn": 0.5})
    separated(ledger, DAY + 4, Urn=[0.25, 0], Kettle=[0.125, 0])
    db.execute("UPDATE counters SET kwh = kwh + 8 WHERE key = 'urn'")
    held = ledger.held("URN")
    ledger.rename("Urn", "Kettle")
    published = ledger.published(["Urn"])
    ledger.give_back(held, "Urn", "Kettle")
    assert ledger.lifetime().appliances == {"Urn": 9.5, "Kettle": 2.375}  # The separator books its own half again.
    assert [hour.get("Urn") for hour in hourly(ledger).values()] == [1, None, 0.5]
    assert ledger.published() == published
    ledger.add(DAY, {"Kettle": 1.0})
    assert ledger.published().appliances["Kettle"] == published.appliances["Kettle"] + 1


def test_undated_energy_comes_back_under_its_own_spelling(ledger):
    ledger.add(DAY, {"Kettle": 3.0})
    ledger.give_back({"pages": [], "undated": 2.0}, "Urn", "Kettle")
    assert ledger.lifetime().appliances == {"Urn": 2, "Kettle": 1}


def test_no_more_is_given_back_than_the_other_name_still_has(ledger):
    ledger.add(DAY, {"Urn": 1.0})
    ledger.add(DAY + 50, {"Urn": 2.0})
    held = ledger.held("Urn")
    ledger.rename("Urn", "Kettle")
    ledger.add(DAY, {"Kettle": -0.75, "Iron": 0.75})
    ledger.add(DAY + 50, {"Kettle": -2.0, "Iron": 2.0})
    ledger.give_back(held, "Urn", "Kettle")
    assert ledger.lifetime().appliances == {"Iron": 2.75, "Urn": 0.25}


def test_an_earlier_releases_appliances_are_withdrawn_by_the_houses_whole_hours(ledger, db):
    keep_zone(db, "Asia/Kolkata")  # Its hours begin at half past those of UTC.
    ledger.add(DAY + 1, {"Urn": np.ones(6), "Iron": np.ones(6) / 2, "": np.ones(6), IMPORT: np.ones(6)})
    db.execute("PRAGMA foreign_keys = OFF")
    db.execute_many("INSERT INTO run_energy VALUES (1, ?, 1)", [(DAY + n,) for n in range(1, 7)])
    ledger.withdraw(np.array([DAY + 3, DAY + 4, DAY + 20]))
    added = {key: kwh.tolist() for key, kwh in ledger.added(DAY + 1, DAY + 7).items()}
    assert (added["urn"], added[REST], added[IMPORT]) == ([1, 0, 0, 0, 0, 1], [1, *[2.5] * 4, 1], [1] * 6)
    assert db.column("SELECT quarter FROM run_energy") == [DAY + 1, DAY + 6]
    ledger.add(DAY, {"Urn": 1.0})
    assert ledger.published().appliances == {"Urn": 7, "Iron": 3}


def test_a_span_takes_the_quarter_hour_that_it_starts_in_and_those_that_have_ended(ledger):
    ledger.add(DAY, {"": 2.0 ** np.arange(6)})
    assert ledger.between(900 * (DAY + 1) + 899, 900 * (DAY + 4) + 899).total == 2 + 4 + 8
    assert ledger.between(900 * (DAY + 2), 900 * (DAY + 1)) == ledger.between(0, 900 * DAY) == Usage()


def test_a_span_reads_all_of_time_by_default(ledger):
    ledger.add(0, {"": 1.0})
    ledger.add(DAY, {"": 2.0})
    assert {month: usage.total for month, usage in ledger.by_period("month").items()} == {"1970-01": 1, "2024-10": 2}


@pytest.mark.parametrize(("zone", "first"), [("Asia/Tokyo", DAY - 36), ("America/Bogota", DAY + 20), ("UTC", DAY)])
def test_today_and_its_hours_are_on_the_houses_clock(ledger, db, zone, first):
    keep_zone(db, zone)
    ledger.tariffs.put(Tariff(0.0, standing_per_day=1))
    for quarter, kwh in ((-1, 8.0), (0, 1.0), (95, 2.0), (96, 16.0)):
        ledger.add(first + quarter, {"": kwh})
    assert ledger.today(900 * (first + 40)).total == 3
    ledger.add(first + 960 + 48, {"": 1.0})
    assert ledger.hours_today(900 * (first + 960))[12].cost.standing == pytest.approx(1 / 24)
    assert {hour: usage.total for hour, usage in ledger.hours_today(900 * (first + 40)).items()} == {0: 1, 23: 2}


def test_each_key_is_priced_in_its_quarter_hour_and_the_standing_charge_by_days_with_readings(ledger):
    ledger.tariffs.put(Tariff(0.5, rates=(Rate("00:00-01:00", 0.25),), standing_per_day=3, export_per_kwh=0.125))
    ledger.add(DAY + 3, {"Urn": np.array([4.0, 1]), "": np.ones(2), STANDBY: np.ones(2) / 2, IMPORT: np.array([5, 2])})
    ledger.add(DAY + 2 * 96 + 95, {EXPORT: 0.5})
    assert ledger.today(900 * DAY).cost == Cost({"Urn": 1.5}, 0.75, 0.375, 2.25, 0, pytest.approx(3))
    whole = ledger.by_period("month")["2024-10"].cost
    assert (whole.exported, whole.standing) == (0.0625, pytest.approx(6))
    assert ledger.between(900 * DAY + 3600, 900 * DAY + 5 * 3600).cost.standing == pytest.approx(0.5)
    assert ledger.lifetime().cost is None
