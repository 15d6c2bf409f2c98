from dataclasses import replace

import numpy as np
import pytest

from benchmarks.simulated_day import energy_right
from edge_sdk import Meter, MeterStore, open_dataset
from edge_sdk.io.store import examples
from edge_sdk.nilm.records.clock import MeterClock
from edge_sdk.sensing.waveform.cycles import Cutter
from firmware_bridge import Block, Recording, SimulatedHome
from firmware_bridge.simulation.home import HOUSEHOLD
from tests.fleet_bench import cli, lines
from tests.home_bench import FRIDGE, KETTLE, LAPTOP, NOON_S, PCM_OPTIONS, VACUUM, Circuit, kwh, meter_on

MORNING = [(name, 20 + 41 * number, 450 - 33 * number) for number, name in enumerate(HOUSEHOLD)]


def overlaid(recordings, delay_s=5.0):
    """Add the recordings' currents cycle by cycle, each starting later, and staying as it ends."""
    cycles = [
        Cutter(r.sample_rate).cut(np.concatenate([[b.voltage, b.current] for b in r.blocks()], axis=1))
        for r in recordings
    ]
    shift, length = round(delay_s * 50), round(delay_s * 50) * len(recordings) + 800
    current = np.zeros((length, 128), "f4")
    for number, own in enumerate(cycles):
        at = np.arange(length) - number * shift
        rows = np.where(at < 0, at % 100, np.where(at < len(own), at, len(own) - 1 - at % 100))
        current += own.current[rows]
    voltage = np.resize(cycles[0].voltage[:100], current.shape)
    block = Block(np.roll(voltage.ravel(), 20), np.roll(current.ravel(), 20))
    return Recording("sum", 6400.0, lambda: iter([block])), [r.on_s + n * delay_s for n, r in enumerate(recordings)]


@pytest.mark.slow
def test_overlapping_real_appliances_are_named_after_one_take(data):
    takes = {}
    for recording in open_dataset(data / "switching").recordings:
        # The first take of the monitor holds the light bulb's current, to the last harmonic.
        if recording.appliance and recording.file != "take1/monitor.flac":
            takes.setdefault(recording.house, []).append(recording)
    right = []
    for taught, run in (("take3", "take1"), ("take3", "take4"), ("take4", "take1"), ("take4", "take3")):
        meter = Meter(MeterStore())
        for recording in takes[taught]:
            list(meter.replay(recording))
        for first in range(count := len(takes[run])):
            together = sorted(
                (takes[run][(first + step) % count] for step in (0, 2, 4)), key=lambda r: r.appliance == "Microwave"
            )
            source, marks_s = overlaid(together)
            rises = [each for each in meter.replay(source, labels=False) if each.event.delta_w > 0]
            for recording, mark_s in zip(together, marks_s, strict=True):
                near = [each.entry.appliance for each in rises if -0.7 < each.event.time_s - mark_s < 3]
                right.append(near[:1] == [recording.appliance])
    print(f"{sum(right)} of {len(right)}")
    assert np.mean(right) >= 0.9


def test_a_simulated_morning_puts_energy_where_it_belongs():
    assert energy_right(SimulatedHome(4, hours=0.25, sample_rate=2000, uses=MORNING)) >= 0.9


def test_one_label_names_an_unknown_appliance_and_its_repeats():
    store, circuit = MeterStore(), Circuit(40, (VACUUM, 3, 7), (FRIDGE, 10, 36), (VACUUM, 14, 18), (VACUUM, 26, 30))
    meter = meter_on(store, circuit)
    named = []
    for switching in meter.watch(circuit):
        named.append(switching.entry.appliance)
        if len(named) == 5:
            assert meter.labels.event(1, " vacuum  cleaner").runs == 2
    del named[2::5]  # The fridge's two events, which the shipped model may guess.
    assert named == ["", "", "", "", "vacuum cleaner", "vacuum cleaner"]


def test_a_label_on_an_event_whose_waveform_is_gone_still_names_its_repeats(monkeypatch):
    monkeypatch.setattr("edge_sdk.nilm.records.events.KEPT_WAVEFORMS", 2)
    circuit = Circuit(24, (VACUUM, 3, 6), (KETTLE, 9, 12), (VACUUM, 15, 18))
    meter = meter_on(MeterStore(), circuit)
    first, _, other, _, repeat, _ = (each.entry.id for each in meter.watch(circuit))
    assert not meter.history.observation(first).has_waveform
    meter.labels.event(first, "sweeper")
    names = meter.history.names([other, repeat])
    assert names[repeat] == "sweeper" != names[other]


def test_energy_adds_up_and_survives_a_restart(tmp_path):
    store = MeterStore(tmp_path)
    for appliance, name in ((KETTLE, "kettle"), (LAPTOP, "laptop")):
        store.examples.add(appliance.seen(), name, taught=True)
    first, second = Circuit(20, (LAPTOP, 3, 99), (KETTLE, 8, 14)), Circuit(20, (LAPTOP, 0, 10))
    list(meter_on(store, first).watch(first))
    store.close()
    meter = meter_on(MeterStore(tmp_path), second, NOON_S + 25)
    assert meter.ledger.lifetime().appliances["kettle"] == pytest.approx(kwh(2000, 6), rel=0.05)
    list(meter.watch(second))
    usage = meter.ledger.lifetime()
    assert usage.appliances["laptop"] == pytest.approx(kwh(60, 27), rel=0.05)
    assert usage.total == pytest.approx(kwh(2000, 6) + kwh(60, 27) + kwh(8, 40), rel=0.01)


def test_a_clock_that_is_wrong_at_boot_is_put_right():
    circuit, store = Circuit(40, (KETTLE, 3, 8)), MeterStore()
    meter = Meter(
        store, MeterClock(lambda: circuit.played_s + NOON_S * (circuit.played_s > 15), lambda: circuit.played_s)
    )
    list(meter.watch(circuit))
    assert all(NOON_S < entry.at_s < NOON_S + 15 for entry in meter.history.recent(9))
    assert meter.ledger.today(NOON_S + 40).total == pytest.approx(meter.ledger.lifetime().total)


def test_examples_are_bounded_but_a_persons_labels_stay(monkeypatch):
    monkeypatch.setattr(examples, "KEPT_PER_APPLIANCE", 5)
    store = MeterStore()
    taught = store.examples.add(KETTLE.seen(), "kettle", taught=True)
    for number in range(20):
        store.examples.add(replace(KETTLE, watts=1900 + number).seen(), "Kettle")
    assert len(store.examples.labels()) == 6 and taught in store.examples.labels()


def test_teaching_then_running_from_the_command_line(tmp_path):
    (tmp_path / "lesson.pcm").write_bytes(Circuit(12, (KETTLE, 3, 7)).pcm())
    (tmp_path / "day.pcm").write_bytes(Circuit(20, (FRIDGE, 2, 99), (KETTLE, 6, 15)).pcm())
    state = ("--state", tmp_path / "meter")
    assert "now knows =1+1" in cli(
        "edge-sdk", "teach", "=1+1", *state, "--source", f"pcm:{tmp_path}/lesson.pcm,{PCM_OPTIONS}"
    )
    cli("edge-sdk", "record", tmp_path / "set", "--source", f"pcm:{tmp_path}/day.pcm,{PCM_OPTIONS}", *state)
    events = lines(cli("edge-sdk", "run", "--source", tmp_path / "set", *state, "--page", "off", "--json"))
    assert [event["appliance"] for event in events] == ["unknown", "=1+1", "=1+1"]
    assert "Kühlschrank" in cli("edge-sdk", "label", events[0]["event"], "Kühlschrank", *state)
    assert "'=1+1 (kWh)" in cli("edge-sdk", "energy", "--csv", "-", *state)
    assert "not running" in cli("edge-sdk", "status", *state)
