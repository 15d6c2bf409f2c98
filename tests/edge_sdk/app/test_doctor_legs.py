"""`doctor` and `calibrate` with several clamps, and in a house that exports."""

import re
from contextlib import closing

import numpy as np
import pytest
import soundfile

from edge_sdk.app.doctor import Doctor
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.sensing.files import open_replay
from edge_sdk.sensing.sources import CheckedSource, calibration_of, source_findings
from firmware_bridge.capture.live import open_source
from firmware_bridge.capture.spec import Spec
from firmware_bridge.datasets import Calendar, Selection
from tests.capture_bench import SCALES, mean_watts, pcm_file, power, supply
from tests.fleet_bench import cli

THREE = "voltage=0+1+2,current=3+4+5"
HOUSE = supply(*(power((4, watts)) for watts in (900, 1500 - 500j, 600)))
KETTLE = power((4, 0), (4, 2000), (2, 0))
SUN = power((10, 3000))
CLOUDS = SUN - 600 * np.sin(np.arange(20_000) / 10_000)


def source(folder, samples, options):
    return pcm_file(folder, samples, f"channels={samples.shape[1]},{options}".strip(","), 2000)


def wrong(folder, samples, options=""):
    found = Doctor(folder / "meter", source(folder, samples, f"{SCALES},{options}")).examine()
    ours = (each for each in found if each.level != "ok" and each.check not in ("state", "recognition"))
    return [f"{each.level} {each.check}: {each.message}" for each in ours]


@pytest.mark.parametrize(
    ("samples", "options", "found"),
    [
        (HOUSE, THREE, []),
        (HOUSE, "voltage=0,current=3+4+5,wiring=three", []),
        (HOUSE * [1, 1, 1, 1, -1, 1], THREE, [r"fault reversed clamp: leg 2 \(voltage 1, current 4\)"]),
        (HOUSE * [1, 1, 0, 1, 1, 0], THREE, ["fault dead leg: leg 3"]),
        (HOUSE * [0, 1, 1, 0, 1, -1], THREE, ["fault dead leg: leg 1", "fault reversed clamp: leg 3"]),
        (HOUSE * [0, 0, 0, 1, 1, 1], THREE, ["fault dead voltage channel: leg 1 .* and leg 3"]),
        (HOUSE * [1, 1, 1, 1, 1, 15], THREE, ["fault clipping: leg 3"]),
        (
            HOUSE,
            "voltage=0+1+2,current=3+5+4",
            ["fault wrong voltage: leg 2 .* of leg 3", "fault wrong voltage: leg 3"],
        ),
        (HOUSE, "voltage=0,current=3+5+4,wiring=three", ["fault wrong voltage: leg 2", "fault wrong voltage: leg 3"]),
        (HOUSE[:, [0, 1, 1, 3, 4, 4]], THREE, ["warning same phase: leg 3"]),
    ],
    ids=[
        "sound",
        "one voltage",
        "reversed",
        "dead",
        "first dead",
        "all dead",
        "clipped",
        "swapped",
        "sequence",
        "twice",
    ],
)
def test_doctor_names_the_leg_that_is_wrong(tmp_path, samples, options, found):
    said = wrong(tmp_path, samples, options)
    assert len(said) == len(found) and all(map(re.match, found, said)), said


@pytest.mark.parametrize(
    ("samples", "options", "found"),
    [
        (supply(KETTLE - SUN, ohms=0.2), "", []),
        (supply(KETTLE + 300, ohms=0.2) * [1, -1], "solar=net", ["fault reversed clamp"]),
        (supply(300 - SUN), "solar=net", []),
        (supply(KETTLE - CLOUDS), "", ["warning export"]),
        (supply(KETTLE - SUN / 2), "", ["warning export"]),
        (supply(300 - SUN, SUN, angles=(0, 0)), "current=2,solar=3", []),
        (supply(300 - SUN, -SUN, angles=(0, 0)), "current=2,solar=3", ["fault reversed clamp: solar"]),
        (supply(300 + SUN, -SUN, angles=(0, 0)), "current=2,battery=3", []),
        (supply(-SUN, 0 * SUN, angles=(0, 0)), "current=2,solar=3", ["fault reversed clamp: leg 1"]),
    ],
    ids=["sag", "swell", "declared", "clouds", "both ways", "clamp", "clamp reversed", "charging", "night"],
)
def test_export_is_told_from_a_reversed_clamp(tmp_path, samples, options, found):
    said = wrong(tmp_path, samples, options)
    assert len(said) == len(found) and all(map(re.match, found, said)), said
    assert not any("revers" in each for each in said if not each.startswith("fault"))


@pytest.mark.parametrize(("doubt_s", "check"), [(600, "export"), (5, "reversed clamp")])
def test_a_running_meter_waits_before_it_calls_negative_power_reversed(tmp_path, monkeypatch, doubt_s, check):
    monkeypatch.setattr("edge_sdk.sensing.sources._DOUBT_S", doubt_s)
    name = source(tmp_path, supply(power((25, -900))), SCALES)
    with closing(MeterStore(None)) as store, CheckedSource(store, Spec.parse(name)) as live:
        for _ in live.blocks():
            pass
        assert [finding.check for finding in source_findings(store)] == [check]


def calibrate(folder, name, *words, watts=2000, ok=True):
    state = ("--state", folder / "meter")
    return cli("edge-sdk", "calibrate", "--source", name, "--watts", watts, "--volts", 230, *state, *words, ok=ok)


def calibrated_watts(folder, samples, options):
    name = source(folder, samples, options)
    with closing(MeterStore(folder / "meter")) as store:
        return mean_watts(open_source(name, calibration_of(store, Spec.parse(name))).blocks())


def in_turn(*order):
    """A kettle on each leg in turn with no pause, over a base load."""
    return supply(*(power((3 + 3 * at, 100), (3, 2100), (9 - 3 * at, 100)) for at in order))


@pytest.mark.parametrize("options", [THREE, "voltage=0,current=3+4+5,wiring=three"])
def test_each_leg_gets_its_own_calibration_in_any_order(tmp_path, options):
    def miswired(samples):
        samples[:, 4] = np.roll(samples[:, 4], 1)
        return samples * [0.9, 0.7, 0.8, 0.5, -0.8, 1.3] + 0.01

    said = calibrate(tmp_path, source(tmp_path, miswired(in_turn(1, 2, 0)), options))
    assert said.count("Saved for") == 3 and said.count("reversed, and now corrected") == 1
    assert calibrated_watts(tmp_path, miswired(HOUSE.copy()), options) == pytest.approx([900, 1500, 600], rel=0.01)


def test_legs_and_a_solar_clamp_can_be_calibrated_one_at_a_time(tmp_path):
    options = "voltage=0+1,current=3+4,solar=5"
    kettle = power((3, 0), (3, 2000), (3, 0))
    samples = supply(kettle, 0 * kettle, kettle, angles=(0, 180, 0))
    said = calibrate(tmp_path, name := source(tmp_path, samples, options))
    assert "Not every leg" in said and "--clamp 4" in said and "--clamp 5" in said
    assert "leg 2 (voltage 1, current 4) is not calibrated" in cli(
        "edge-sdk", "record", tmp_path / "set", "--source", name, "--state", tmp_path / "meter", ok=False
    )
    assert "--clamp 5" not in calibrate(tmp_path, name, "--clamp", 5)
    assert "its clamps are on 3, 4, 5" in calibrate(tmp_path, name, "--clamp", 1, ok=False)


def test_a_heater_across_both_legs_calibrates_them_together(tmp_path):
    heater = power((3, 0), (3, 2000), (3, 0))
    samples, options = supply(heater, heater, angles=(0, 180)), "voltage=0+1,current=2+3"
    calibrate(tmp_path, source(tmp_path, samples, options), watts=4000)
    with closing(MeterStore(tmp_path / "meter")) as store:
        each = calibration_of(store, Spec.parse(source(tmp_path, samples, options))).each(2)
    assert [clamp.volts_full_scale for clamp in each] == pytest.approx([250, 250], rel=0.001)  # 115 V a leg.
    assert calibrated_watts(tmp_path, samples[6000:12_000], options) == pytest.approx([2000, 2000], rel=0.001)


def test_a_load_on_the_wrong_voltage_gives_no_calibration(tmp_path):
    name = source(tmp_path, in_turn(0, 1, 2), "voltage=0+1+2,current=4+5+3")
    assert "from the same phase as the clamp" in calibrate(tmp_path, name, ok=False)


def test_a_wav_file_calibrates_other_files_and_the_card_that_it_came_from(tmp_path):
    soundfile.write(tmp_path / "kettle.wav", supply(power((3, 50), (3, 2050), (3, 50))), 2000)
    soundfile.write(tmp_path / "later.wav", supply(power((1, 700))), 2000)
    assert "500.0 V, 40.00 A" in calibrate(tmp_path, tmp_path / "kettle.wav", "--for", "alsa:hw:1,0")
    with closing(MeterStore(tmp_path / "meter")) as store:
        [recording] = open_replay(store, str(tmp_path / "later.wav"), Calendar(), Selection()).recordings
        assert calibration_of(store, Spec.parse("alsa:hw:1,0")).amps_full_scale == pytest.approx(40, rel=0.001)
    assert mean_watts(recording.blocks()) == pytest.approx([700], rel=0.002)


def test_a_calibration_from_before_there_were_legs_serves_the_first(tmp_path):
    name = source(tmp_path, HOUSE, f"{THREE},{SCALES}")
    old = {
        "volts_full_scale": 1000,
        "amps_full_scale": 40,
        "voltage_offset": 0,
        "current_offset": 0,
        "current_lead_s": 0,
    }
    with closing(MeterStore(tmp_path / "meter")) as store:
        store.db.set("calibrations", {f"{name.split(',')[0]},current=3": old})
    assert calibrated_watts(tmp_path, HOUSE, f"{THREE},{SCALES}") == pytest.approx([1800, 1500, 600], rel=0.001)
