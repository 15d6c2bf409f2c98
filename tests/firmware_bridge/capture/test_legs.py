import threading

import numpy as np
import pytest
import soundfile

from firmware_bridge import open_dataset
from firmware_bridge.capture.calibration import Calibration, corrected, with_lagging_voltages
from firmware_bridge.capture.known_load import KnownLoad, measure_clamps
from firmware_bridge.capture.live import open_source
from firmware_bridge.capture.recorder import Recorder
from firmware_bridge.capture.spec import Spec
from firmware_bridge.core.errors import DataError
from firmware_bridge.core.samples import Block, Leg
from firmware_bridge.datasets.waveforms.audio import read_audio
from tests.capture_bench import SCALES, mean_watts, pcm_file, power, supply

LOADS = [power((2, watts)) for watts in (500, 1000 - 800j, 2000)]
THREE = "voltage=0+1+2,current=3+4+5"


def blocks(folder, samples, options):
    options = f"channels={samples.shape[1]},{SCALES},{options}"
    return list(open_source(pcm_file(folder, samples, options, 2000)).blocks())


@pytest.mark.parametrize(
    ("angles", "options", "watts"),
    [
        ((0, 120, 240), THREE, [500, 1000, 2000]),
        ((0, 120, 240), "voltage=2 + 0,current=5 + 3", [2000, 500]),
        ((0, 120, 240), "voltage=0,current=3+4+5,wiring=three", [500, 1000, 2000]),
        ((0, 180, 0), "voltage=0,current=3+4,wiring=SPLIT", [500, 1000]),
        ((0, 120, 240), f"{THREE},volts_full_scale=+5e+2,amps_full_scale=40+-40+20", [500, -1000, 1000]),
        ((0, 180, 0), "voltage=0+1,current=3+4,solar=5", [500, 1000, 2000]),
        ((0, 180, 180), "voltage=0,current=3+4,wiring=split,battery=5@2", [500, 1000, 2000]),
        ((0, 180, 0), "voltage=0+1,current=3+4,solar=5@all", [500, 1000, 2000, 2000]),
        ((0, 120, 240), "voltage=0+2,current=3,solar=5", [500, 2000]),
    ],
)
def test_each_clamp_is_read_against_the_voltage_of_its_own_wire(tmp_path, angles, options, watts):
    assert mean_watts(blocks(tmp_path, supply(*LOADS, angles=angles), options)) == pytest.approx(watts, rel=0.01)


@pytest.mark.parametrize(("hz", "size"), [(49.2, 37), (50.0, 400), (60.7, 100_000)])
def test_a_turned_voltage_follows_the_mains_frequency_in_blocks_of_any_size(hz, size):
    rows = supply(*[power((1.05, 0), rate=8000)] * 3, rate=8000, hz=hz).T.astype("f4")
    whole = Block.of([Leg(rows[0], current) for current in rows[3:]], lost_s=0.25)
    parts = list(with_lagging_voltages((whole[at : at + size] for at in range(0, 8400, size)), [0, 120, 240], 8000))
    got = Block.joined(parts).rows()
    assert got.shape[1] > 8400 - 800 and sum(part.lost_s for part in parts) == 0.25
    np.testing.assert_allclose(got[0::2], rows[:3, : got.shape[1]], atol=0.002)


def test_clamps_with_different_phase_errors_stay_in_step():
    ramp = np.arange(100, dtype="f4")
    leads = [Calibration(current_lead_s=lead) for lead in (0.1, -0.05, 2.6, -1.3)]
    got = next(corrected([Block.of([Leg(ramp, ramp)] * 3, [Leg(ramp, ramp)])], leads, 1.0)).rows()[:, 0]
    assert got[0::2] - got[1::2] == pytest.approx([0.1, -0.05, 2.6, -1.3], abs=1e-5) and np.ptp(got[0::2]) <= 1


def test_a_recording_replays_every_leg_and_generator_exactly(tmp_path):
    options = f"channels=6,{SCALES},voltage=0,current=3+4,wiring=split,solar=5"
    name = pcm_file(tmp_path, supply(*LOADS, angles=(0, 180, 0)), options, 2000)
    with open_source(name) as source:
        _, checkup = Recorder(tmp_path / "set", 2).record(source, "", "", threading.Event(), source.spec.layout)
    [recording] = open_dataset(tmp_path / "set").recordings
    played, live = Block.joined(list(recording.blocks())), Block.joined(list(open_source(name).blocks()))
    assert (len(played.legs), len(played.generators), checkup.findings()) == (2, 1, [])
    np.testing.assert_array_equal(played.rows(), live.rows())


@pytest.mark.parametrize("ending", ["wav", "flac"])
def test_an_audio_file_of_several_phases_asks_for_its_channels(tmp_path, ending):
    soundfile.write(path := tmp_path / f"house.{ending}", supply(*LOADS), 2000)
    with pytest.raises(DataError, match="first two are both voltages"):
        read_audio(path, "", (500, 40))
    with pytest.raises(DataError, match="scale is unknown"):
        read_audio(path, "", options=THREE)
    recording = read_audio(path, "", options=f"{THREE},{SCALES}")
    assert mean_watts(recording.blocks()) == pytest.approx([500, 1000, 2000], rel=0.001)


def test_further_channels_of_an_audio_file_are_not_left_out_in_silence(tmp_path, caplog):
    soundfile.write(path := tmp_path / "house.wav", supply(*LOADS)[:, [0, 3, 1, 4]], 2000)
    assert mean_watts(read_audio(path, "", (500, 40)).blocks()) == pytest.approx([500], rel=0.001)
    assert "only the first two are read" in caplog.text


def test_mono_saved_as_stereo_is_refused(tmp_path):
    soundfile.write(path := tmp_path / "house.wav", supply(LOADS[0])[:, [0, 0]], 2000)
    with pytest.raises(DataError, match="same samples for voltage and current"):
        read_audio(path, "", (500, 40))


def test_a_known_load_gives_the_true_scales(tmp_path):
    name = pcm_file(tmp_path, supply(power((3, 50), (3, 2050), (3, 50))), "", 2000)
    source = open_source(name)
    [(_, measured)] = measure_clamps(source, KnownLoad(2000, 230), print, 60, [0], source.spec.layout)
    found, true = measured.calibration, Spec.parse(f"{name},{SCALES}").calibration
    assert found.volts_full_scale == pytest.approx(true.volts_full_scale, rel=0.001)
    assert found.amps_full_scale == pytest.approx(true.amps_full_scale, rel=0.001)
