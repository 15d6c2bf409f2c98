"""From watts to kWh, against amounts worked out on paper."""

import numpy as np
import pytest

from edge_sdk.app.household import Household
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.io.store.series import BY_RELEASE, MINUTE
from edge_sdk.ledger.usage import IMPORT, REST, Usage
from tests.home_bench import KETTLE

QUARTER, KWH = 96 * 20_000, 3.6e6


@pytest.fixture
def home():
    """Run 1 is an urn, run 2 an iron, and run 3 has no name."""
    home = Household(MeterStore())
    for name in ("Urn", "Iron", ""):
        home.history.add(900 * QUARTER, 2000, KETTLE.seen(), name, "example")
    return home


def book(home, quarter, grid_w, runs_w, generation_w=np.nan, always_on_w=0.0):
    """Book an hour at a steady power, in two readings."""
    readings = np.array([[1800, grid_w, generation_w, sum(runs_w.values())]] * 2)
    home.ledger.book_runs(quarter, {run: 3600 * watts for run, watts in runs_w.items()}, readings, always_on_w)


def by_run(home):
    return {(run, at - QUARTER): kwh for run, at, kwh in home.store.db.execute("SELECT * FROM run_energy") if kwh}


@pytest.mark.parametrize(
    ("grid_w", "generation_w", "flows"),
    [
        (2000, np.nan, {"remainder": 1, "always_on": 0.25, "imported": 2}),
        (-500, np.nan, {"exported": 0.5, "generated": 1.5}),
        (-500, 2000, {"remainder": 0.5, "always_on": 0.25, "exported": 0.5, "generated": 2}),
        (2000, -875, {"remainder": 0.125, "always_on": 0.125, "imported": 2, "charged": 0.875}),
    ],
)
def test_what_came_in_equals_what_went_out(home, grid_w, generation_w, flows):
    book(home, QUARTER, grid_w, {1: 1000}, generation_w, always_on_w=250)
    assert home.ledger.lifetime() == Usage({"Urn": 1}, **flows)


def test_generation_and_charging_do_not_cancel(home):
    book(home, QUARTER, -1000, {}, 2000)
    book(home, QUARTER, 2000, {}, -500)
    assert (home.ledger.lifetime().generated, home.ledger.lifetime().charged) == (2, 0.5)


def test_two_runs_of_one_appliance_add_up(home):
    home.runs.rename({2: ("Urn", "state")}, publish=True)
    book(home, QUARTER, 1500, {1: 1000, 2: 500})
    assert home.ledger.lifetime() == Usage({"Urn": 1.5}, imported=1.5)


def test_runs_with_no_name_and_runs_that_are_gone_count_as_remainder(home):
    book(home, QUARTER, 4000, {3: 1000, 0: 500, 99: 250, 1: 125})
    assert home.ledger.lifetime() == Usage({"Urn": 0.125}, remainder=3.875, imported=4)
    assert by_run(home) == {(1, 0): 0.125, (3, 0): 1}


def test_a_transfer_is_spread_over_its_quarter_hours_and_takes_no_more_than_the_giver_has(home):
    for at, watts in enumerate((4000, 250, 4000, 4000)):
        book(home, QUARTER + at, watts, {1: watts})
    home.ledger.transfer(2, 1, 2 * KWH, 900 * QUARTER + 675, 900 * QUARTER + 2475)
    home.ledger.transfer(99, 1, KWH, 900 * QUARTER, 900 * QUARTER + 900)
    assert {at: kwh for (run, at), kwh in by_run(home).items() if run == 2} == {0: 0.25, 1: 0.25, 2: 0.75}
    assert home.ledger.lifetime().appliances == {"Urn": 11, "Iron": 1.25}


def test_the_remainder_gives_up_nothing_that_belongs_to_a_run_with_no_name(home):
    book(home, QUARTER, 1500, {3: 1000})
    home.ledger.transfer(1, 0, 4 * KWH, 900 * QUARTER, 900 * QUARTER)
    home.ledger.transfer(1, 0, 4 * KWH, 900 * QUARTER - 900, 900 * QUARTER - 800)
    home.ledger.transfer(1, 2, 4 * KWH, 900 * QUARTER, 900 * QUARTER + 1)
    assert home.ledger.lifetime() == Usage({"Urn": 0.5}, remainder=1, imported=1.5)


def test_a_divided_run_keeps_its_sum_and_a_renamed_one_takes_its_energy_on_every_day(home):
    for at in (95, 96):
        book(home, QUARTER + at, 2000, {1: 2000})
    home.ledger.divide(1, 2, 0.25)
    assert by_run(home) == {(1, 95): 1.5, (1, 96): 1.5, (2, 95): 0.5, (2, 96): 0.5}
    assert home.store.db.column("SELECT kwh FROM runs") == [3, 1, 0]
    home.ledger.rename_runs({1: ("Urn", "Iron"), 2: ("Urn", "Iron")}, publish=False)
    assert home.ledger.added(QUARTER + 94, QUARTER + 98)["iron"].tolist() == [0, 2, 2, 0]
    assert home.ledger.lifetime().appliances == {"Iron": 4} and home.ledger.published().appliances == {"Iron": 0}
    home.ledger.rename_runs({2: ("Iron", "Oven")}, publish=True)
    book(home, QUARTER, 1000, {2: 1000})
    assert home.ledger.published().appliances == {"Oven": 1, "Iron": 0}


def test_a_wrong_clock_moves_the_streams_own_energy_and_no_other(home):
    book(home, QUARTER + 1, 500, {1: 500})
    move = home.ledger.begin_stream(900 * QUARTER + 1)
    for at in (0, 1, 100):
        book(home, QUARTER + at, 1000, {2: 1000})
    published = home.ledger.published()
    move(1, 900 * (QUARTER + 100) + 1, 900 * 200 - 1)
    assert by_run(home) == {(1, 1): 0.5, (2, 200): 1, (2, 201): 1, (2, 300): 1}
    imported = home.ledger.added(QUARTER, QUARTER + 400)[IMPORT]
    assert {at: imported[at] for at in np.flatnonzero(imported)} == {1: 0.5, 200: 1, 201: 1, 300: 1}
    assert home.ledger.published() == published
    book(home, QUARTER, 1000, {})
    assert home.ledger.published().appliances == {"Iron": 3, "Urn": 0.5}


def test_a_clock_that_is_set_at_once_leaves_the_day_ahead_where_it_was(home):
    book(home, QUARTER + 50, 500, {1: 500})
    home.ledger.begin_stream(900 * QUARTER)(1, 900 * QUARTER, 86_400)
    assert home.ledger.between(900 * (QUARTER + 50), 900 * (QUARTER + 51)) == home.ledger.lifetime()


def minutes(count, **columns):
    rows = np.zeros(count, MINUTE)
    for name, value in ({"seconds": 60, "generation_w": np.nan} | columns).items():
        rows[name] = value
    return rows


def test_minutes_count_for_the_seconds_that_were_measured(home):
    rows = minutes(30, imported_w=4000, seconds=[60] * 15 + [30] * 15)
    home.ledger.book_minutes(15 * QUARTER, rows, {"Urn": np.full(30, 1000.0)}, 2000, publish=True)
    first = Usage({"Urn": 0.25}, remainder=0.75, imported=1, always_on=0.5)
    assert home.ledger.between(900 * QUARTER, 900 * QUARTER + 900) == first
    assert home.ledger.lifetime().total == home.ledger.published().total == 1.5


def test_an_earlier_releases_minutes_keep_their_total_and_take_the_separators_appliances(home):
    home.ledger.add(QUARTER + 4, {"Iron": 0.5, REST: 0.5, IMPORT: 1.0})
    home.ledger.add(QUARTER, {"Oven": 2.0})
    rows = minutes(75, imported_w=4000, booked_by=BY_RELEASE, seconds=[0] * 60 + [60] * 15)
    home.ledger.book_minutes(15 * QUARTER, rows, {"Urn": np.full(75, 1000.0)}, 0, publish=False)
    assert home.ledger.lifetime() == Usage({"Oven": 2, "Urn": 0.25}, remainder=0.75, imported=1)
