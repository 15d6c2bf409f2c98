"""A meter that reads only watts, in a simulated house: minutes in, and the separator's series out."""

import csv
import io
import itertools
import threading
from dataclasses import replace

import numpy as np
import pytest

from edge_sdk import Meter, MeterStore, Reading
from edge_sdk.app.logged_examples import LoggedExamples
from edge_sdk.methods.fedtp.settings import FedTPSettings
from edge_sdk.nilm.labels.demonstration import Demonstration
from edge_sdk.nilm.labels.intervals import questions
from edge_sdk.nilm.records.clock import MeterClock
from edge_sdk.nilm.watts import estimates
from edge_sdk.sensing.watts import Readings, StepDetector
from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.recorded import PowerSeries
from tests.fleet_bench import cli, lines
from tests.home_bench import NOON_S, as_series, house, kwh, pulses

HOUSE = house()
TOTAL_W = sum(HOUSE.values())
TRUE_KWH = {name: kwh(watts.sum(), 10) for name, watts in HOUSE.items() if name != "standby"}
BOIL, WASH = (NOON_S + 180 * 60, NOON_S + 183 * 60), (NOON_S + 600 * 60, NOON_S + 680 * 60)


def metered(*files):
    meter = Meter(MeterStore())
    for each in files:
        list(meter.replay_series(each))
    return meter


def booked(meter):
    return meter.ledger.lifetime().appliances


def everything(meter):
    minutes = meter.estimates.with_runs(int(NOON_S // 60), int(NOON_S // 60) + 2880)[1]
    series = {name: watts.tolist() for name, watts in minutes.items()}
    return meter.ledger.lifetime(), meter.ledger.by_period("hour"), series, meter.history.after(0)


def event_at(meter, at_s):
    return min(meter.history.between(at_s - 70, at_s + 70), key=lambda entry: -entry.delta_w)


class Live:
    """Plays watts to a meter whose clock follows them."""

    def __init__(self, store, start_s, period_s):
        self.now_s, self.period_s, self.on, self.error_s = start_s, period_s, [], 0
        self.meter = Meter(store, MeterClock(lambda: self.now_s + self.error_s, lambda: self.now_s))

    def readings(self, watts):
        for number, each in enumerate(watts):
            self.now_s += self.period_s
            yield Reading(number * self.period_s, self.period_s, float(each), 0, 0, 0)
            self.on.append(set(self.meter.latest.appliances_w))

    def play(self, watts):
        return list(self.meter.watch_watts(self.readings(watts)))


@pytest.fixture
def meter():
    return metered(as_series(TOTAL_W))


@pytest.mark.parametrize(
    ("period_s", "watts", "expected"),
    [
        (1, [100, 100, 1900, 300, 300, 300, 100, 100], [200, -200]),
        (60, [100, 100, 700, 2100, 2100, 900, 100, 100], [2000, -2000]),
        (60, [100, 100, 1500, 100, 100], [1400, -1400]),
        (1, [100, 100, *range(150, 3101, 50), 3100, 3100], [3000]),
        (10, list(range(100, 900, 5)), []),
    ],
    ids=["inrush", "half readings", "one reading", "ramp", "drift"],
)
def test_a_change_is_one_step_of_its_steady_size(period_s, watts, expected):
    readings = Readings.of([(n * period_s, period_s, each, None, 0) for n, each in enumerate(watts)])
    assert [round(event.delta_w) for event in StepDetector().detect(readings)] == expected


@pytest.mark.parametrize("period_s", [1, 60])
def test_with_no_label_the_types_that_the_house_has_get_their_energy_and_no_other_is_offered(period_s):
    meter = metered(as_series(TOTAL_W, period_s))
    assert booked(meter) == pytest.approx(TRUE_KWH, rel=0.25)
    assert (event_at(meter, BOIL[0]).appliance, event_at(meter, BOIL[0]).by) == ("kettle", "shipped")


def test_readings_five_minutes_apart_show_appliances_and_daily_ones_none():
    assert booked(metered(as_series(TOTAL_W, 300)))["fridge"] == pytest.approx(TRUE_KWH["fridge"], rel=0.3)
    usage = metered(PowerSeries("house", NOON_S, 86_400, np.array([300, 420, 250], "f4"), {})).ledger.lifetime()
    assert (usage.appliances, usage.total, usage.always_on) == ({}, pytest.approx(0.97 * 24), 0)


def test_a_flat_base_holds_no_appliance():
    assert not booked(metered(as_series(np.full(2000, 140.0))))


def test_the_chart_and_the_ledger_are_one_series_that_stays_within_the_total(meter):
    meter.labels.interval(*BOIL, "Urn")
    meter.labels.interval(*BOIL, "Samovar")
    chart = meter.chart(NOON_S, NOON_S + 2 * 86_400, 2880)
    assert (sum(chart.appliances_w.values()) <= chart.total_w + 1e-3).all()
    assert {name: watts.sum() / 60_000 for name, watts in chart.appliances_w.items()} == pytest.approx(booked(meter))


def test_a_name_of_the_households_own_takes_the_place_of_a_guess_and_an_undo_restores_every_figure(meter):
    before = everything(meter)
    given = meter.labels.interval(BOIL[0] - 100, BOIL[1] + 130, "Wasserkocher")
    assert (given.runs, given.kwh) == (8, pytest.approx(TRUE_KWH["kettle"], rel=0.1)) and "kettle" not in booked(meter)
    meter.labels.undo()
    assert everything(meter) == before


def test_a_yes_on_one_heating_is_about_the_whole_wash(meter):
    given = meter.labels.event(event_at(meter, WASH[0] + 62 * 60).id, "dishwasher")
    assert (given.from_s, given.to_s) == pytest.approx(WASH, abs=180)
    assert booked(meter) == pytest.approx(TRUE_KWH, rel=0.1)


def test_the_questions_are_whole_uses_of_the_largest_guesses_until_they_are_answered(meter):
    first, *others = questions(meter.estimates)
    assert first.appliance == "dishwasher" and (first.to_s - first.from_s) == pytest.approx(80 * 60, abs=300)
    meter.labels.interval(first.from_s, first.to_s, first.appliance)
    assert [each.appliance for each in questions(meter.estimates)] == [each.appliance for each in others]


def test_a_label_on_which_nothing_of_the_kind_ran_leaves_the_appliance_as_its_name_alone_had_it(meter):
    before = booked(meter)["kettle"]
    meter.labels.interval(NOON_S + 52 * 60, NOON_S + 72 * 60, "kettle")  # Only the fridge ran.
    assert booked(meter)["kettle"] == pytest.approx(before, rel=0.02)
    with pytest.raises(SettingError, match="saw nothing run"):
        meter.labels.interval(NOON_S + 25 * 60, NOON_S + 45 * 60, "kettle")


def test_of_many_labels_the_odd_one_is_left_out(meter):
    for day, minute in itertools.product((0, 1440), (180, 840)):
        meter.labels.interval(NOON_S + 60 * (day + minute), NOON_S + 60 * (day + minute + 3), "Urn")
    meter.labels.interval(*WASH, "Urn")
    assert booked(meter)["Urn"] == pytest.approx(TRUE_KWH["kettle"], rel=0.1)


def test_a_correction_says_what_it_corrects_and_takes_the_use_from_that_name(meter):
    meter.labels.interval(*BOIL, "Toaster")
    given = meter.labels.interval(BOIL[0] + 86_400, BOIL[1] + 86_400, "Urn")
    later = meter.chart(BOIL[0] + 86_400, BOIL[1] + 86_400, 1).appliances_w
    assert given.corrects == "Toaster" and later["Urn"][0] > 2000


def test_a_renamed_guess_goes_on_under_its_new_name_and_a_forgotten_one_stays_in_the_remainder(meter):
    meter.labels.rename("dishwasher", "Spülmaschine")
    meter.labels.forget("fridge")
    list(meter.replay_series(as_series(TOTAL_W, start_s=NOON_S + 2 * 86_400)))
    expected = {"Spülmaschine": 2 * TRUE_KWH["dishwasher"], "kettle": 2 * TRUE_KWH["kettle"]}
    assert booked(meter) == pytest.approx(expected, rel=0.15)


@pytest.mark.slow
def test_a_days_figures_do_not_depend_on_how_much_history_there_is():
    long_w = sum(house(5).values())
    meters = metered(as_series(long_w[8640:-8640], start_s=NOON_S)), metered(as_series(long_w, start_s=NOON_S - 86_400))
    for meter in meters:
        meter.labels.interval(BOIL[0] + 86_400, BOIL[1] + 86_400, "Urn")
    short, long = (meter.ledger.by_period("hour", NOON_S + 86_400, NOON_S + 2 * 86_400) for meter in meters)
    assert short == long and len(short) == 24


def test_older_days_are_booked_in_the_background(meter, monkeypatch):
    monkeypatch.setattr(estimates, "AT_ONCE", 1)
    monkeypatch.setattr(estimates, "_LOOK_EVERY_S", 0.01)
    meter.labels.interval(*BOIL, "Urn")
    assert "kettle" in booked(meter)
    with meter.estimates.in_background():
        while "kettle" in booked(meter):
            threading.Event().wait(0.01)
    assert booked(meter)["Urn"] == pytest.approx(TRUE_KWH["kettle"], rel=0.1)


def test_a_submeter_gives_labels():
    odd_w = 640.0 * (np.arange(len(TOTAL_W)) % 2100 > 1900)
    meter = metered(as_series(TOTAL_W + odd_w, Kiln=odd_w))
    assert booked(meter)["Kiln"] == pytest.approx(kwh(odd_w.sum(), 10), rel=0.1) and not meter.labels.recent(9)


def test_a_kettle_is_booked_while_the_house_exports():
    minute = np.arange(len(TOTAL_W)) / 6
    clouds = np.interp(minute, np.arange(0, 2880, 15), np.random.default_rng(0).uniform(0.6, 1, 192))
    meter = metered(
        as_series(TOTAL_W - 3500 * np.sin(minute % 1440 / 500 * np.pi).clip(0) * clouds * (minute % 1440 < 500))
    )
    meter.labels.interval(NOON_S + 840 * 60, NOON_S + 843 * 60, "kettle")
    usage = meter.ledger.lifetime()
    assert usage.appliances["kettle"] == pytest.approx(TRUE_KWH["kettle"], rel=0.25)
    assert usage.total == pytest.approx(usage.imported + usage.generated - usage.exported)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 1, 0), (2, 0, 3, 1)])
def test_files_in_any_order_give_the_best_data_for_each_minute(order):
    watts = TOTAL_W[:2160]
    holed = replace(as_series(watts), aggregate_w=np.where(np.arange(2160) % 360 < 54, np.nan, watts).astype("f4"))
    hourly = replace(as_series(watts, 3600), aggregate_w=np.full(6, 9000, "f4"))
    files = holed, hourly, as_series(watts[:1003]), as_series(watts[1003:], start_s=NOON_S + 10_030)
    meter = metered(*(files[number] for number in order))
    assert meter.ledger.lifetime().total == pytest.approx(kwh(watts.sum(), 10), rel=1e-6)
    assert meter.span() == (NOON_S, NOON_S + 21_600)


def test_a_gap_is_no_energy():
    meter = metered(PowerSeries("house", NOON_S, 60, np.where(np.arange(2000) % 100 < 50, 600, np.nan), {}))
    assert meter.ledger.lifetime().total == pytest.approx(10)
    assert np.isnan(meter.chart(NOON_S, NOON_S + 6000, 2).total_w).tolist() == [False, True]


@pytest.mark.parametrize("period_s", [1, 10, 60])
def test_live_a_taught_appliance_is_on_within_two_readings_and_its_figure_settles(period_s):
    meter = metered(as_series(TOTAL_W[:3000], period_s))
    meter.labels.event(event_at(meter, BOIL[0]).id, "Urn")
    before, live, count = booked(meter)["Urn"], Live(meter.store, NOON_S + 30_000, period_s), 180 // period_s
    events = live.play([155] * 4 + [2555] * count + [155] * 4)
    on = ["Urn" in names for names in live.on]
    assert all(on[5 : 4 + count]) and not any(on[:4] + on[5 + count :])
    assert [(each.entry.appliance, each.entry.at_s - NOON_S - 30_000) for each in events] == [
        ("Urn", 4 * period_s),
        ("Urn", 4 * period_s + 180),
    ]
    assert booked(meter)["Urn"] - before == pytest.approx(kwh(2400, 180), rel=0.15)


def test_a_demonstration_of_a_few_seconds_teaches_a_new_meter():
    live = Live(MeterStore(), NOON_S, 2)
    demonstration = Demonstration(live.meter.labels, "Iron")
    live.play(pulses(60, (1300, 20, 34), period_s=2))
    demonstration.finish()
    live.now_s += 600
    live.play(pulses(200, (1300, 100, 160), period_s=2))
    assert "Iron" in live.on[-49] and "Iron" not in live.on[-1]


@pytest.mark.slow
@pytest.mark.parametrize("offset_s", [0, 30])
def test_intervals_of_a_few_seconds_that_share_a_minute_are_told_apart_by_their_steps(offset_s):
    live, sizes_w = Live(MeterStore(), NOON_S + offset_s, 4), {"Urn": 2000, "Iron": 900, "Kiln": 1400, "Grill": 500}
    live.play([100] * 3)
    for name, watts in sizes_w.items():
        from_s = live.now_s + 4
        live.play([100] + [100 + watts] * 3 + [100] * 2)
        assert not live.meter.labels.interval(from_s, from_s + 12, name).corrects
    assert {each.appliance: each.step_w for each in live.meter.estimates.appliances().labels} == sizes_w
    live.now_s += 600
    live.play([100] * 3 + [2100] * 4)
    assert live.on[-1] == {"Urn"}


@pytest.mark.slow
def test_a_smart_plug_teaches_a_live_meter_once_a_use_is_over():
    live, kiln_w = Live(MeterStore(), NOON_S, 60), pulses(1800, (640, 300, 780), (640, 1500, 1800), period_s=60) - 100
    live.meter.submeters = lambda: {"Kiln": kiln_w[int(live.now_s - NOON_S) // 60 - 1]}
    live.play(100 + kiln_w)
    assert live.meter.history.appliances() == {"Kiln": 1} and "Kiln" in live.on[-1]


def test_a_label_that_is_far_too_wide_is_cut_down_to_the_use(meter):
    meter.labels.interval(BOIL[0] - 1500, BOIL[1] + 1200, "Urn")
    assert booked(meter)["Urn"] == pytest.approx(TRUE_KWH["kettle"], rel=0.1)


def test_minutes_and_events_move_when_a_wrong_clock_is_set():
    live = Live(MeterStore(), NOON_S, 10)

    def watts():
        yield from pulses(600, (2000, 120, 300), period_s=10)
        live.error_s = 7200
        yield from [100] * 12

    live.play(watts())
    assert live.meter.span() == (NOON_S + 7200, NOON_S + 7920) and live.meter.history.after(0)[0].at_s == NOON_S + 7320
    assert [usage.total for usage in live.meter.ledger.by_period("hour").values()] == pytest.approx([0.12])


def test_labels_become_examples_for_a_fedtp_fleet_without_a_plug(meter):
    meter.labels.interval(*WASH, "Dishwasher")
    examples = LoggedExamples(meter).for_settings(settings := FedTPSettings())
    watts = examples.y[~np.isnan(examples.x), settings.appliances.index("dishwasher")]
    assert watts[:1440].sum() / 60_000 == pytest.approx(TRUE_KWH["dishwasher"] / 2, rel=0.1)
    assert np.isnan(watts[2100:]).all() and np.isnan(examples.y[:, settings.appliances.index("fridge")]).all()


def test_an_interval_is_labelled_from_the_command_line_on_the_files_own_clock(tmp_path, monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    state = ("--state", tmp_path / "meter")

    def replay(day):
        times = np.datetime64(f"2019-03-0{day}T00:00:00") + 10 * np.arange(2000)
        (tmp_path / "day.csv").write_text("time,watts\n" + "".join(map("{}Z,{}\n".format, times, TOTAL_W)))
        return lines(cli("edge-sdk", "run", "--source", tmp_path / "day.csv", *state, "--page", "off", "--json"))

    replay(1)
    stretch = ("--from", "2019-03-01 03:59+01:00", "--to", "2019-03-01T03:04:00Z")
    assert "1 run and 0.1" in cli("edge-sdk", "label", *stretch, "Water", "boiler", *state)
    assert [line["appliance"] for line in replay(2) if abs(line["delta_w"]) > 2000] == ["Water boiler"] * 2
    table = csv.DictReader(io.StringIO(cli("edge-sdk", "energy", "--csv", "-", *state).lstrip("\ufeff")))
    assert [float(row["Water boiler (kWh)"]) for row in table] == pytest.approx([0.12, 0.12], rel=0.1)
    assert "not an ISO time" in cli("edge-sdk", "label", "--from", "01/03/2019", "oven", *state, ok=False)
