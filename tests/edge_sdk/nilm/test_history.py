import pytest

from edge_sdk.app.household import Household
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.nilm.labels.demonstration import Demonstration, TeachingFailed
from edge_sdk.nilm.labels.plugs import Plug
from edge_sdk.nilm.records import events as module
from firmware_bridge.core.errors import SettingError
from tests.home_bench import FRIDGE, HEATER, KETTLE, LAPTOP, Appliance


@pytest.fixture
def store():
    return MeterStore()


@pytest.fixture
def home(store):
    return Household(store)


@pytest.fixture
def history(home):
    return home.history


def switch(history, appliance, at_s=0.0, scale=1.0, ends=None):
    sign = -1 if ends else 1
    seen = appliance.seen(scale + 1e-5 * history.last_id)
    return history.add(at_s, sign * appliance.watts * scale, seen, "", "", [ends] if ends else []).id


def named(history):
    return [entry.appliance for entry in history.after(0)]


def test_one_label_names_every_repeat_and_nothing_else(home, history):
    for appliance, scale in ((KETTLE, 1), (FRIDGE, 1), (KETTLE, 1.04), (HEATER, 1), (KETTLE, 0.97)):
        switch(history, appliance, scale=scale)
    assert [group.count for group in home.runs.unknown()] == [3, 1, 1]
    assert home.labels.event(3, "Kettle").runs == 3
    assert named(history) == ["Kettle", "", "Kettle", "", "Kettle"]
    assert history.appliances() == {"Kettle": 1}


def test_a_correction_replaces_the_example_and_that_of_its_switch_off(home, history):
    on = switch(history, KETTLE)
    off = switch(history, KETTLE, ends=on)
    switch(history, KETTLE)
    home.labels.event(on, "toaster")
    home.labels.event(off, "toaster")
    home.labels.event(on, "kettle")
    assert history.appliances() == {"kettle": 2}
    assert named(history) == ["kettle"] * 3


def test_two_appliances_in_one_group_each_keep_their_label(home, history):
    events = [switch(history, Appliance(watts)) for watts in (1000, 1100, 1005, 1095)]
    home.labels.event(events[0], "toaster")
    home.labels.event(events[1], "iron")
    assert named(history) == ["toaster", "iron", "toaster", "iron"]


def test_names_match_across_case_and_spacing(home, history):
    home.labels.event(switch(history, HEATER), "  Washing   Machine ")
    home.labels.event(switch(history, FRIDGE), "washing_machine")
    assert history.appliances() == {"Washing Machine": 2}


@pytest.mark.parametrize(
    ("name", "cause"),
    [(" _ ", "needs a name"), ("x" * 65, "up to 64"), ("a\x1b[2J", "control"), ("Total", "itself uses")],
)
def test_a_bad_name_changes_nothing(home, history, name, cause):
    with pytest.raises(SettingError, match=cause):
        home.labels.event(switch(history, KETTLE), name)
    assert not history.appliances()


@pytest.mark.parametrize("event", [0, -1, 2, 10**30])
def test_an_event_that_is_not_there_is_refused(home, history, event):
    switch(history, KETTLE)
    with pytest.raises(SettingError, match="there is no event"):
        home.labels.event(event, "kettle")


def test_a_forgotten_appliance_is_unknown_again(home, history):
    home.labels.event(switch(history, KETTLE), "kettle")
    home.labels.event(switch(history, FRIDGE), "fridge")
    assert home.labels.forget("KETTLE") == 1
    assert (named(history), history.appliances()) == (["", "fridge"], {"fridge": 1})


def test_old_events_make_room_and_their_labels_stay(store, home, history, monkeypatch):
    monkeypatch.setattr(module, "KEPT_EVENTS", 5)
    home.labels.event(switch(history, FRIDGE), "fridge")
    for step in range(20):
        switch(history, Appliance(20 * 1.4**step))
    tables = ("events", "event_waveforms", "event_groups")
    assert [store.db.one(f"SELECT count(*) FROM {table}") for table in tables] == [6, 6, 6]
    assert history.appliances() == {"fridge": 1}


def test_a_demonstration_leaves_out_the_fridge_that_started_meanwhile(home, history):
    switch(history, LAPTOP)
    demonstration = Demonstration(home.labels, "kettle")
    on = switch(history, KETTLE)
    switch(history, FRIDGE)
    switch(history, KETTLE, ends=on)
    demonstration.finish()
    assert named(history) == ["", "kettle", "", "kettle"]


def test_a_demonstration_that_cannot_tell_teaches_nothing(home, history):
    demonstration = Demonstration(home.labels, "kettle")
    with pytest.raises(TeachingFailed, match="nothing switched on"):
        demonstration.finish()
    switch(history, KETTLE)
    switch(history, FRIDGE)
    with pytest.raises(TeachingFailed, match=r"1 \(\+2000 W\), 2 \(\+120 W\)"):
        demonstration.finish()
    assert not history.appliances()


def test_a_plug_labels_the_step_that_it_saw_too(home, history):
    plug = Plug(home.labels, "kettle")
    plug.report(0, 100)
    switch(history, FRIDGE, at_s=104)
    switch(history, KETTLE, at_s=106)
    plug.report(1950, 105)
    plug.label_due(200)
    assert [(entry.appliance, entry.by) for entry in history.after(0)] == [("", ""), ("kettle", "plug")]


def test_a_plug_labels_nothing_when_two_events_fit(home, history):
    plug = Plug(home.labels, "kettle")
    plug.report(0, 100)
    switch(history, KETTLE, at_s=104)
    switch(history, Appliance(1900), at_s=107)
    plug.report(1950, 110)
    plug.label_due(200)
    assert not history.appliances()


def test_a_plug_never_overrules_a_person(home, history):
    plug = Plug(home.labels, "kettle")
    plug.report(0, 100)
    home.labels.event(switch(history, KETTLE, at_s=104), "oven")
    plug.report(2000, 105)
    plug.label_due(200)
    assert history.appliances() == {"oven": 1}
