"""Names that can be put right: labels move energy, and can be corrected, renamed, merged, forgotten and undone."""

import json
from dataclasses import asdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_sdk import Meter, MeterStore
from edge_sdk.app.status import status
from edge_sdk.core.names import clean_name
from edge_sdk.io.store.series import BY_RUNS
from edge_sdk.ledger.export import energy_csv
from edge_sdk.nilm.records.minutes import minutes_of
from edge_sdk.sensing.watts import Readings
from firmware_bridge.core.errors import SettingError
from tests.fleet_bench import cli
from tests.home_bench import FRIDGE, KETTLE, LAPTOP, NOON_S, Appliance, Circuit, book, house, kwh, meter_on, series

DAY = ((KETTLE, 6, 9), (Appliance(500), 15, 21), (KETTLE, 28.5, 31.5), (KETTLE, 50, 53))
BOILS_KWH, IRON_KWH = kwh(2000, 9), kwh(500, 6)
START_S = NOON_S - 30  # An hour ends in the midst of the second boil.


def close_to(value):
    return pytest.approx(value, rel=0.04)


def day(store, number=0):
    circuit = Circuit(60, *DAY)
    list((meter := meter_on(store, circuit, START_S + 86_400 * number)).watch(circuit))
    return meter


@pytest.fixture
def meter():
    return day(MeterStore())


def booked(meter):
    return meter.ledger.lifetime().appliances


def seen_anywhere(meter):
    ledger = meter.ledger
    shown = [
        status(meter, running=True),
        ledger.published().plain(),
        energy_csv("day", ledger.by_period("day")).decode(),
    ]
    return json.dumps([*shown, *map(asdict, (*meter.history.after(0), *meter.labels.recent(99)))]).lower()


def test_a_label_moves_the_hours_of_its_run_and_of_the_runs_like_it(meter):
    total = meter.ledger.lifetime().total
    given_label = meter.labels.event(1, "Kettle")
    assert (given_label.runs, given_label.kwh) == (3, close_to(BOILS_KWH))
    hours = [usage.appliances["Kettle"] for usage in meter.ledger.by_period("hour").values()]
    assert len(hours) == 2 and sum(hours) == close_to(BOILS_KWH)
    assert meter.ledger.lifetime().total == pytest.approx(total)
    assert [(group.count, group.kwh) for group in meter.runs.unknown()] == [(1, close_to(IRON_KWH))]


def test_published_counters_change_only_from_the_label_on(meter):
    before = meter.ledger.published(["Kettle"])
    meter.labels.event(1, "Kettle")
    assert meter.ledger.published() == before
    day(meter.store, 1)
    after = meter.ledger.published()
    assert after.appliances == close_to({"Kettle": BOILS_KWH}) and after.total == pytest.approx(2 * before.total)


def test_a_correction_wins_over_the_older_examples_that_it_contradicts():
    store = MeterStore()
    sizes_w = (2000, 1980, 2030, 2010, 1985, 2025, 2002)
    circuit = Circuit(66, *((Appliance(watts), 3 + 9 * n, 7 + 9 * n) for n, watts in enumerate(sizes_w)))
    meter, named, given = meter_on(store, circuit), [], []
    for switching in meter.watch(circuit):
        named.append(switching.entry.appliance)
        if len(named) <= 6 or len(named) == 8:
            given.append(meter.labels.event(switching.entry.id, "Thing A" if len(named) <= 6 else "Kettle"))
    assert [label.set_aside for label in given] == [{}] * 6 + [{"Thing A": 6}]
    assert named[6:] == ["Thing A"] * 2 + ["Kettle"] * 6
    meter.labels.undo()
    assert meter.history.appliances() == {"Thing A": 6} and list(booked(meter)) == ["Thing A"]


def test_a_correction_leaves_alone_an_appliance_that_can_be_told_apart():
    store = MeterStore()
    store.examples.add(Appliance(1750).seen(), "heater", taught=True)
    circuit = Circuit(10, (KETTLE, 3, 7))
    list((meter := meter_on(store, circuit)).watch(circuit))
    meter.labels.event(1, "kettle")
    assert meter.history.appliances() == {"heater": 1, "kettle": 1}


@pytest.mark.parametrize("label", [-1, 2, -(1 << 70), 1 << 70])
def test_undo_of_a_label_that_is_not_there_takes_back_no_other(meter, label):
    meter.labels.event(1, "Toaster")
    with pytest.raises(SettingError, match=f"there is no label {label}"):
        meter.labels.undo(label)
    assert booked(meter) == close_to({"Toaster": BOILS_KWH})


def test_undo_goes_back_label_by_label(meter):
    meter.labels.event(1, "Toaster")
    meter.labels.interval(START_S + 14, START_S + 22, "Iron")
    meter.labels.event(2, "Kettle")
    assert booked(meter) == close_to({"Kettle": BOILS_KWH, "Iron": IRON_KWH})
    for left in ({"Toaster": BOILS_KWH, "Iron": IRON_KWH}, {"Toaster": BOILS_KWH}, {}):
        meter.labels.undo()
        assert booked(meter) == close_to(left) and meter.history.appliances().keys() == left.keys()
    with pytest.raises(SettingError, match="no label to undo"):
        meter.labels.undo()


@pytest.mark.parametrize(
    ("mend", "left"),
    [
        (lambda labels: labels.event(1, "Kettle"), {"Kettle": 2 * BOILS_KWH, "Iron": 2 * IRON_KWH}),
        (lambda labels: labels.rename("ketle", "Kettle"), {"Kettle": 2 * BOILS_KWH, "Iron": 2 * IRON_KWH}),
        (lambda labels: labels.rename("Ketle", "iron"), {"Iron": 2 * (BOILS_KWH + IRON_KWH)}),
        (lambda labels: labels.forget("Ketle"), {"Iron": 2 * IRON_KWH}),
    ],
)
def test_a_typo_is_seen_nowhere_once_it_is_corrected(meter, mend, left):
    meter.labels.event(1, "Ketle")
    meter.labels.event(3, "Iron")
    day(meter.store, 1)
    before = meter.ledger.published()
    mend(meter.labels)
    assert booked(meter) == close_to(left) and "ketle" not in seen_anywhere(meter)
    assert meter.ledger.published().appliances["Iron"] == before.appliances["Iron"]
    assert meter.ledger.published().remainder == before.remainder


@pytest.mark.parametrize("mend", [lambda labels: labels.event(1, "TV"), lambda labels: labels.rename("tv", "TV")])
def test_a_change_of_letter_case_counts(meter, mend):
    meter.labels.event(1, "tv")
    mend(meter.labels)
    assert status(meter, running=True)["appliances"] == ["TV"]
    assert {entry.appliance for entry in meter.history.after(0)} == {"TV", ""}


def test_a_name_that_has_only_energy_can_be_forgotten(meter):
    book(meter.ledger, NOON_S, 1000, Ketle=1000)
    total = meter.ledger.lifetime().total
    meter.labels.forget("ketle")
    assert meter.ledger.lifetime().remainder == pytest.approx(total) and not booked(meter)


def test_a_plug_follows_a_rename(meter):
    meter.labels.measured({1: "kettle"}, "plug")
    meter.labels.rename("kettle", "Wasserkocher")
    meter.labels.measured({5: "kettle"}, "plug")
    assert meter.history.entries([5])[0].by == "plug" and "kettle" not in seen_anywhere(meter)


def test_an_interval_leaves_out_what_ran_beside_the_appliance():
    circuit = Circuit(600, (FRIDGE, 30, 560), (Appliance(3000), 130, 430), (LAPTOP, 200, 290))
    list((meter := meter_on(MeterStore(), circuit)).watch(circuit))
    meter.labels.interval(NOON_S + 120, NOON_S + 440, "oven")
    assert booked(meter)["oven"] == close_to(kwh(3000, 300))


def test_a_heater_that_looks_like_the_kettle_is_the_dishwashers_only_within_a_wash():
    meter, heater = Meter(MeterStore()), Appliance(2150)
    meter.store.examples.add(Appliance(2120).seen(), "dishwasher")
    meter.store.examples.add(Appliance(2170).seen(), "kettle")
    rows = [(NOON_S + 10 * n, 10, watts, None, 0) for n, watts in enumerate(sum(house(1).values()))]
    meter.estimates.minutes.write(*minutes_of(Readings.of(rows), 1, BY_RUNS))
    for start, stop in ((180, 183), (608, 624), (662, 677), (840, 843)):
        run = meter.history.add(NOON_S + 60 * start, heater.watts, heater.seen(), "", "").id
        meter.runs.extend({run: (NOON_S + 60 * stop,) * 2}, [])
    meter.labels.event(meter.history.add(NOON_S, FRIDGE.watts, FRIDGE.seen(), "", "").id, "fridge")
    assert [entry.appliance for entry in meter.history.after(0)[:4]] == ["kettle", "dishwasher", "dishwasher", "kettle"]


def test_a_label_names_what_is_on_at_once():
    circuit = Circuit(14, (FRIDGE, 3, 99))
    meter = meter_on(MeterStore(), circuit)
    for switching in meter.watch(circuit):
        meter.labels.event(switching.entry.id, "cooler")
    assert list(meter.latest.appliances_w) == ["cooler"]
    assert booked(meter) == pytest.approx({"cooler": kwh(120, 11)}, rel=0.1)


@pytest.mark.parametrize(
    "name", ["Everything else", "Unknown 3", "everything_else", "\u200b", "\u3164", "\u200d\ufe0f", "Tot\u200bal"]
)
def test_our_own_words_and_invisible_names_are_refused(name):
    with pytest.raises(SettingError):
        clean_name(name)


def test_an_invisible_character_makes_no_second_appliance():
    assert clean_name("\ufeffKet\u200btle\u200e") == "Kettle"


@pytest.mark.parametrize("into", ["Iron", ""])
def test_a_merge_and_a_forgetting_are_undone_with_their_examples_and_runs(meter, into):
    def state():
        tables = [
            meter.store.db.execute(f"SELECT * FROM {name}") for name in ("labels", "labelled", "examples", "events")
        ]
        return tables, meter.ledger.by_period("hour"), booked(meter)

    meter.labels.event(1, "Kettle")
    meter.labels.event(3, "Iron")
    before = state()
    meter.labels.rename("Kettle", into) if into else meter.labels.forget("Kettle")
    meter.labels.rename("Iron", "Press")
    assert meter.labels.undo().appliance == "Kettle"
    meter.labels.rename("Press", "Iron")
    assert state() == before
    assert meter.labels.undo().appliance == "Iron"


def test_rename_and_undo_from_the_command_line(tmp_path):
    meter = day(MeterStore(tmp_path))
    state = ("--state", tmp_path)
    assert "3 runs and 0.005 kWh" in cli("edge-sdk", "label", 1, "Ketle", *state)
    assert "kWh: Ketle 0.00" in cli("edge-sdk", "energy", "--by", "hour", *state)
    assert "did you mean 'Ketle'" in cli("edge-sdk", "label", "--rename", "Kettle", "Urn", *state, ok=False)
    cli("edge-sdk", "label", "--rename", "Ketle", "Kettle", *state)
    assert list(booked(meter)) == ["Kettle"]
    assert "Kettle" in cli("edge-sdk", "label", "--undo", *state) and "Kettle" not in booked(meter)


NAMES = st.sampled_from("abc")
USES = st.lists(st.tuples(st.sampled_from([80, 500, 2000, 2100, -1500]), st.integers(0, 7000), st.integers(60, 3000)))
ACTS = st.one_of(
    st.tuples(st.just("event"), st.integers(1, 12), NAMES),
    st.tuples(st.just("interval"), st.just(NOON_S), st.integers(1, 7000).map(NOON_S.__add__), NAMES),
    st.tuples(st.just("rename"), NAMES, NAMES),
    st.tuples(st.just("forget"), NAMES),
    st.tuples(st.just("undo")),
    st.tuples(st.just("meter"), USES),
)


@settings(max_examples=15)
@given(USES, st.lists(ACTS, max_size=10))
@pytest.mark.slow
def test_whatever_is_labelled_every_hour_adds_up_and_no_published_counter_falls(uses, acts):
    meter, start_s, imported, exported = Meter(MeterStore()), NOON_S, 0.0, 0.0
    for act, *arguments in (("meter", uses), *acts):
        before = meter.ledger.published("abc")
        if act == "meter":
            part = series(
                7200, (0, 0, 0), *((w, on, on + s) for w, on, s in arguments[0]), period_s=60, start_s=start_s
            )
            list(meter.replay_series(part))
            start_s += 7200
            imported += part.aggregate_w.clip(0).sum(dtype=float) / 60_000
            exported -= part.aggregate_w.clip(None, 0).sum(dtype=float) / 60_000
        else:
            try:
                getattr(meter.labels, act)(*arguments)
            except SettingError:
                continue
        after, hours, lifetime = meter.ledger.published("abc"), meter.ledger.by_period("hour"), meter.ledger.lifetime()
        assert after.remainder >= before.remainder and all(after.appliances[n] >= before.appliances[n] for n in "abc")
        assert after.imported == pytest.approx(lifetime.imported, abs=1e-6)
        assert (lifetime.imported, lifetime.exported) == pytest.approx((imported, exported), abs=1e-6)
        for usage in (lifetime, *hours.values()):
            assert usage.total == pytest.approx(usage.imported + usage.generated - usage.exported, abs=1e-5)
            assert min(usage.remainder - usage.always_on, *usage.appliances.values(), 0) >= 0
        for name, amount in lifetime.appliances.items():
            assert sum(usage.appliances.get(name, 0) for usage in hours.values()) == pytest.approx(amount, abs=1e-6)
