import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_sdk import Event, MeterStore, Reading
from edge_sdk.nilm.naming.recogniser import Recogniser
from edge_sdk.nilm.waveform.loads import Load
from edge_sdk.nilm.waveform.tracker import WaveformTracker
from tests.home_bench import FRIDGE, HEATER, KETTLE, LAPTOP, Appliance

STANDBY, LAMP, DRUM = Appliance(10), Appliance(60), Appliance(250, lag_rad=0.9)


def load(*parts):
    loads = [part if isinstance(part, Load) else Load.of(part.watts, part.seen()) for part in parts]
    return sum(loads[1:], loads[0])


class Home:
    """A tracker, fed with ideal events and readings."""

    def __init__(self, *background, saved=None, **examples):
        store = MeterStore()
        for name, states in examples.items():
            for state in states:
                store.examples.add(load(state).observation, name, taught=True)
        self.tracker = WaveformTracker(Recogniser(store), saved, store.examples)
        self.names, self.time_s, self.va = {}, 0.0, load(STANDBY, *background).va
        self.read()

    def read(self, change_va=0.0, gap_s=0.0):
        self.va, self.time_s = self.va + change_va, self.time_s + 1 + gap_s
        shares = self.tracker.share(Reading(self.time_s, 1.0, self.va[0], 230.0, 0.0, 50.0, None, self.va))
        return {self.names.get(run, run): round(watts) for run, watts in shares}

    def on(self, what, name=""):
        run = len(self.names) + 1
        self.names[run] = name
        first = self.tracker.rise(run, self._event(load(what), 1), name)
        return self.names.get(first)

    def off(self, what, name=""):
        fall = self.tracker.fall(self._event(load(what), -1), name)
        return [self.names[run] for run in fall.ended], self.names.get(fall.run)

    def _event(self, step, sign):
        self.va = self.va + sign * step.va
        return Event(self.time_s, sign * step.watts, sign * step.va[1], self.va[0], step.observation)


def running(*background, examples=None, **loads):
    home = Home(*background, **(examples or {}))
    for name, what in loads.items():
        home.on(what, name)
    return home


def test_overlapping_appliances_end_in_any_order():
    home = running(fridge=FRIDGE, kettle=KETTLE, laptop=LAPTOP)
    assert (home.off(FRIDGE)[1], home.off(LAPTOP)[1]) == ("fridge", "laptop")
    assert home.read() == {"kettle": 2000}


def test_equal_watts_are_told_apart_by_waveform():
    assert running(fridge=FRIDGE, lamp=Appliance(120)).off(FRIDGE)[1] == "fridge"


def test_an_appliance_that_rose_in_two_steps_goes_off_in_one():
    home = running(microwave=Appliance(40), fridge=FRIDGE)
    home.on(HEATER, "microwave")
    assert home.off(Appliance(940), "microwave") == (["microwave", "microwave"], "microwave")
    assert home.read() == {"fridge": 120}


def test_an_appliance_that_rose_in_one_step_goes_off_in_two():
    home = running(oven=KETTLE)
    assert home.off(HEATER) == ([], "oven")
    assert home.read() == {"oven": 1100}
    assert home.off(Appliance(1100)) == (["oven"], "oven")


@pytest.mark.parametrize(
    ("element_w", "rise_w", "owner"), [(1750, 1750, "washer"), (1750, 2000, None), (1970, 1990, "washer")]
)
def test_a_heater_that_joins_a_running_motor_is_the_machines_next_state(element_w, rise_w, owner):
    home = running(washer=DRUM, examples={"washer": [DRUM, load(DRUM, Appliance(element_w))], "kettle": [KETTLE]})
    assert home.on(Appliance(rise_w), "kettle") == owner


def test_a_lamp_beside_a_kettle_is_no_state_of_the_kettle():
    assert running(kettle=KETTLE, examples={"kettle": [KETTLE]}).on(Appliance(40)) is None


def test_a_dryers_heater_that_opens_beside_a_kettle_leaves_the_drum_and_comes_back_to_it():
    heater, dryer = Appliance(1800), load(DRUM, Appliance(1800))
    home = running(dryer=dryer, kettle=KETTLE, examples={"dryer": [dryer], "kettle": [KETTLE]})
    assert home.off(heater, "kettle") == ([], "dryer")
    assert home.read() == {"dryer": 250, "kettle": 2000}
    assert home.on(heater, "kettle") == "dryer"


def test_a_step_down_to_a_known_state_does_not_end_a_lamp_of_about_that_size():
    high, low = Appliance(100), Appliance(50)
    home = running(blanket=high, lamp=LAMP, examples={"blanket": [high, low]})
    assert home.off(low) == ([], "blanket")
    assert home.read() == {"blanket": 50, "lamp": 60}


def test_two_appliances_on_one_power_strip_go_off_together():
    home = running(lamp=LAMP, fridge=FRIDGE, kettle=KETTLE)
    home.off(load(LAMP, FRIDGE))
    assert home.read() == {"kettle": 2000}


def test_a_switch_off_within_a_gap_is_noticed_from_the_power():
    assert running(fridge=FRIDGE, kettle=KETTLE).read(-load(KETTLE).va, gap_s=30) == {"fridge": 120}


def test_a_compressor_that_warms_up_is_followed_and_a_lamp_beside_it_is_not():
    home = running(lamp=Appliance(20), fridge=FRIDGE)
    for _ in range(100):
        shares = home.read(-load(FRIDGE).va * 0.002)
    assert shares == pytest.approx({"lamp": 20, "fridge": 96}, abs=4)


def test_a_charger_that_fades_to_nothing_is_off():
    home = running(laptop=LAPTOP)
    for second in range(600):
        shares = home.read(-load(LAPTOP).va * 0.01 * 0.99**second)
    assert shares == {}


def test_the_end_of_something_that_was_on_from_the_start_ends_nothing_else():
    home = running(FRIDGE, kettle=KETTLE)
    assert home.off(FRIDGE) == ([], None)
    assert home.read() == {"kettle": 2000}


def test_the_end_of_a_missed_switch_on_ends_nothing_else():
    home = running(kettle=KETTLE)
    home.read(load(HEATER).va, gap_s=30)
    assert home.off(HEATER) == ([], None)
    assert home.read() == {"kettle": 2000}


def test_what_is_on_survives_being_saved():
    home = Home(FRIDGE, saved=running(fridge=FRIDGE).tracker.saved())
    assert home.read() == {1: 120}


def test_what_the_release_saved_as_on_stays_on():
    saved = {"loads": [["fridge", 120.0, load(FRIDGE).observation.pack(), 7]], "base_w": 10.0, "settled_w": 130.0}
    assert Home(FRIDGE, saved=saved).read() == {7: 120}


@given(
    st.lists(st.tuples(st.sampled_from("+-="), st.floats(6, 3000), st.floats(0, 6000), st.floats(0, 1)), max_size=25)
)
def test_without_an_export_shares_never_exceed_the_metered_power(steps):
    home = running()
    for kind, watts, power_w, lag_rad in steps:
        if kind != "=":
            (home.on if kind == "+" else home.off)(Appliance(watts, lag_rad), str(watts))
        shares = home.read(np.eye(len(home.va))[0] * (power_w - home.va[0])).values()
        assert min(shares, default=0) >= 0 and sum(shares) <= power_w + len(shares) / 2 + 1e-6


@pytest.mark.parametrize(("name", "ended"), [("fridge", ["fridge"]), ("", [])])
def test_a_switch_off_that_has_drifted_far_ends_a_run_only_under_its_name(name, ended):
    home = running(KETTLE, fridge=FRIDGE)
    assert home.off(Appliance(1.55 * FRIDGE.watts, FRIDGE.lag_rad), name)[0] == ended
