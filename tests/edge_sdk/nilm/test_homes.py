"""Whole homes, from samples to kWh. `python -m benchmarks waveform_homes` has the longer versions."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from benchmarks.waveform_homes import booked
from edge_sdk import Meter, MeterStore
from firmware_bridge import Block, Recording, SimulatedHome
from firmware_bridge.core.recorded import Mark
from firmware_bridge.simulation.generation import Generation
from tests.fleet_bench import cli
from tests.home_bench import FRIDGE, KETTLE, NOON_S, PCM_OPTIONS, VACUUM, Appliance, Circuit, kwh, meter_on

SUN = Generation(3500, noon_s=0)
KITCHEN = [("Kettle", 31, 25), ("Fridge", 45, 60), ("Kettle", 93, 30)]
HOMES = {
    "car": {"uses": [("Car Charger", 5, 130), *KITCHEN]},
    "solar": {"uses": KITCHEN, "generation": SUN},
    "solar-clamp": {"uses": KITCHEN, "generation": replace(SUN, clamp=True)},
    "battery": {"uses": KITCHEN, "generation": Generation(battery_w=3000)},
    "washer": {"uses": [("Washer", 3, 140), *KITCHEN[::2]], "ratings_w": {"Kettle": 2200}},
    "together": {"uses": [*KITCHEN, ("Vacuum", 31.2, 40), ("Incandescent Light Bulb", 92.8, 45)]},
    "three-phase": {
        "uses": [("Water Heater", 10, 70), *KITCHEN, ("Oven", 60, 50)],
        "ratings_w": {"Kettle": 1500, "Water Heater": 1500},
        "legs": 3,
    },
}
WIRE, DRUM, INVERTER = Appliance(1), Appliance(250, lag_rad=0.9), Appliance(1, lag_rad=0.2, third=0.3)


@dataclass(frozen=True)
class Moving:
    """An appliance whose watts run straight between knots, in a `Circuit` at 50 Hz."""

    shape: Appliance
    knots_s: tuple
    watts: tuple

    def current(self, phase):
        return self.shape.current(phase) * np.interp(phase / (100 * np.pi), self.knots_s, self.watts)


CAR = (Moving(WIRE, (3, 33), (0, 3000)), 3, 45)


def demonstration(name, circuit, on_s, off_s):
    return Recording(name, 2000.0, circuit.blocks, marks=(Mark(on_s, name, True), Mark(off_s, name, False)))


def knowing(**appliances):
    store = MeterStore()
    for name, appliance in appliances.items():
        store.examples.add(appliance.seen(), name, taught=True)
    return store


def metered(store, circuit):
    meter = meter_on(store, circuit)
    before = meter.ledger.lifetime().appliances
    events = list(meter.watch(circuit))
    usage = meter.ledger.lifetime()
    return {name: now - before.get(name, 0) for name, now in usage.appliances.items()}, events, usage


@pytest.mark.parametrize("kind", HOMES)
def test_every_taught_appliance_is_within_15_percent(kind):
    shares = booked(SimulatedHome(3, hours=150 / 3600, appliances=(), sample_rate=2000, **HOMES[kind]))
    assert shares == pytest.approx(dict.fromkeys(shares, 1.0), abs=0.15)


@pytest.mark.parametrize("way", ["teach", "event", "interval"])
def test_a_ramp_is_taught_and_booked_from_its_start(tmp_path, way):
    circuit = Circuit(50, CAR)
    if way == "teach":
        (tmp_path / "car.pcm").write_bytes(circuit.pcm())
        cli("edge-sdk", "teach", "car", "--state", tmp_path, "--source", f"pcm:{tmp_path}/car.pcm,{PCM_OPTIONS}")
    store = MeterStore(tmp_path)
    if way != "teach":
        meter = meter_on(store, circuit)
        on, _ = meter.watch(circuit)
        assert (on.event.time_s, on.event.delta_w, on.event.ramp_s) == pytest.approx((3, 3000, 30), rel=0.02, abs=1)
        meter.labels.event(on.entry.id, "car") if way == "event" else meter.labels.interval(
            NOON_S + 2, NOON_S + 46, "car"
        )
    assert metered(store, Circuit(50, CAR))[0] == pytest.approx({"car": kwh(3000, 27)}, rel=0.03)


def test_a_heat_pump_is_followed_through_a_kettle_and_known_at_another_power():
    pump = Moving(INVERTER, (5, 70, 140), (300, 1800, 900))
    store = knowing(kettle=KETTLE, pump=replace(INVERTER, watts=1000))
    used, events, _ = metered(store, Circuit(150, (pump, 5, 140), (KETTLE, 40, 100)))
    assert used == pytest.approx({"pump": kwh(1050, 65) + kwh(1350, 70), "kettle": kwh(2000, 60)}, rel=0.03)
    assert len(events) == 4


def test_an_untaught_car_adds_nothing_to_what_is_running():
    used, _, _ = metered(knowing(kettle=KETTLE, vacuum=VACUUM), Circuit(60, (KETTLE, 1.5, 50), (VACUUM, 10, 55), CAR))
    assert (used["kettle"], used["vacuum"]) == pytest.approx((kwh(2000, 48.5), kwh(700, 45)), rel=0.03)


def test_clouds_of_a_kettles_size_are_no_events_and_the_kettle_is_booked_while_exporting():
    sky = Moving(WIRE, (10, 12, 20, 23, 30, 36, 50, 51.5), (-3000, -1000, -1000, -3000, -3000, -1000, -1000, -3000))
    used, events, usage = metered(knowing(kettle=KETTLE), Circuit(70, (sky, 0, 99), (KETTLE, 33, 60)))
    assert [each.entry.appliance for each in events] == ["kettle", "kettle"]
    assert used == pytest.approx({"kettle": kwh(2000, 27)}, rel=0.03)
    assert usage.total == pytest.approx(usage.imported + usage.generated - usage.exported)


def test_a_motor_that_was_taught_with_its_heater_is_known_without_it():
    store, heater = knowing(kettle=Appliance(2200)), Appliance(2000)
    list(Meter(store).replay(demonstration("dryer", Circuit(12, (DRUM, 3, 8), (heater, 3, 8)), 3, 8)))
    used, _, _ = metered(store, Circuit(30, (DRUM, 3, 26), (heater, 8, 20)))
    assert used == pytest.approx({"dryer": kwh(250, 23) + kwh(2000, 12)}, rel=0.03)


def test_a_reversed_clamp_is_not_taken_for_solar_panels():
    circuit = Circuit(40, (KETTLE, 5, 10), (KETTLE, 25, 30), standby_w=80)
    turned = Recording("", 2000.0, lambda: (Block(block.voltage, -block.current) for block in circuit.blocks()))
    meter = Meter(knowing(kettle=KETTLE))
    list(meter.watch(turned))
    assert not meter.ledger.lifetime().appliances


def test_a_dryer_taught_in_one_step_keeps_its_cycling_heater():
    store, heater = knowing(kettle=KETTLE), Appliance(1800)
    list(Meter(store).replay(demonstration("dryer", Circuit(12, (DRUM, 3, 8), (heater, 3, 8)), 3, 8)))
    cycling = [(heater, at_s, at_s + 12) for at_s in (3, 23, 43)]
    used, _, _ = metered(store, Circuit(65, (DRUM, 3, 60), *cycling, (KETTLE, 9, 38)))
    assert used == pytest.approx({"dryer": kwh(250, 57) + kwh(1800, 36), "kettle": kwh(2000, 29)}, rel=0.03)


def test_two_marks_teach_every_state_between_them():
    store, heater = knowing(kettle=Appliance(2200)), Appliance(2000)
    list(Meter(store).replay(demonstration("washer", Circuit(25, (DRUM, 3, 20), (heater, 8, 14)), 3, 20)))
    used, _, _ = metered(store, Circuit(30, (heater, 3, 23)))
    assert used["washer"] == pytest.approx(kwh(2000, 20), rel=0.03)


@pytest.mark.parametrize("apart_s", [0, 0.2])
@pytest.mark.parametrize("other", [VACUUM, FRIDGE, Appliance(1100)])
@pytest.mark.parametrize("other_off_s", [15, 35])
def test_a_combined_step_is_taken_apart(apart_s, other, other_off_s):
    used, _, _ = metered(
        knowing(kettle=KETTLE, other=other), Circuit(40, (KETTLE, 3, 25), (other, 3 + apart_s, other_off_s))
    )
    assert used == pytest.approx({"kettle": kwh(2000, 22), "other": kwh(other.watts, other_off_s - 3)}, rel=0.06)
