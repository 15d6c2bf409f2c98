import json
import shutil

import numpy as np
import pytest
import soundfile

from edge_sdk.features.signatures import harmonics
from edge_sdk.sensing.replay import observe
from firmware_bridge import open_dataset
from firmware_bridge.core.errors import DataError
from tests.fleet_bench import cli
from tests.home_bench import KETTLE, Circuit

TABLE = "house,appliance,p_w,thd\nh1,Kettle,1200.5,0.25\nh2,Fan,30,0.5\n"


def waves(rate=2000.0):
    circuit = Circuit(4, (KETTLE, 1.5, 9))
    circuit.sample_rate = rate
    return np.concatenate([np.c_[block.voltage, block.current] for block in circuit.blocks()])


def watts(dataset):
    return [round(harmonics(seen.observation)["p_w"], -1) for seen in observe(dataset)]


def write_plaid(path):
    path.parent.mkdir(exist_ok=True)
    np.savetxt(path, waves(30_000.0)[30_000:75_000, ::-1], "%.3f", ",")


def test_a_partial_download_says_how_much_is_missing(data):
    plaid = open_dataset(data / "plaid")
    assert len(plaid.recordings) == 8 and plaid.notes == ("1,066 of 1,074 recordings are missing, from 5.csv on.",)
    assert open_dataset(data / "plaid/2014/2.csv").recordings[0].appliance == "Compact Fluorescent Lamp"


@pytest.mark.parametrize(
    ("metadata", "file", "appliance", "house"),
    [
        ("meta_2017.json", "2017/1075.csv", "Incandescent Light Bulb", "December-2014/house1"),
        ("metadata_submetered.json", "submetered_new/1.csv", "Compact Fluorescent Lamp", "July-2013/house1"),
    ],
)
def test_later_releases_of_plaid(tmp_path, data, metadata, file, appliance, house):
    shutil.copy(data / "formats/plaid" / metadata, tmp_path)
    write_plaid(tmp_path / file)
    [recording] = (dataset := open_dataset(tmp_path)).recordings
    assert (recording.appliance, recording.house, watts(dataset)) == (appliance, house, [2000])


def test_the_first_release_of_plaid_and_aggregated_records_with_the_same_number(tmp_path):
    where = {"header": {"collection_time": "July, 2013"}, "location": "house2"}
    (tmp_path / "meta1.json").write_text(json.dumps([{"id": "1", "meta": where | {"type": "Heater"}}]))
    marked = where | {"appliances": [{"type": "Iron solder", "on": "[15000]", "off": "[44000]"}]}
    (tmp_path / "metadata_aggregated.json").write_text(json.dumps({"1": marked}))
    write_plaid(tmp_path / "CSV/1.csv")
    write_plaid(tmp_path / "aggregated/1.csv")
    seen = {each.recording: each.appliance for each in observe(open_dataset(tmp_path))}
    assert seen == {"CSV/1.csv": "Heater", "aggregated/1.csv": "Soldering Iron"}


def test_whited_scales_by_kit_and_names_an_unknown_one(tmp_path):
    (tmp_path / "notUsed").mkdir()
    names = (
        "Kettle_TCM_r1_MK2_20150401.flac",
        "kettle_Other_r8_mk2_20150402.FLAC",
        "Fan_X_r1_MK9_1.flac",
        "notUsed/Fan_Y_r1_MK1_1.flac",
    )
    for name in names:
        soundfile.write(tmp_path / name, waves(44_100.0) / (861.15, 60.2), 44_100, format="FLAC")
    whited = open_dataset(tmp_path)
    assert [(r.appliance, r.unit) for r in whited.recordings] == [("Kettle", "tcm_r1"), ("Kettle", "other_r8")]
    assert watts(whited) == [2000, 2000] and "Fan_X_r1_MK9_1.flac (MK9)" in whited.notes[0]


def test_cooll_scales_by_line_and_names_a_dead_channel(tmp_path, data):
    for name in ("scaleFactors.txt", "appliances_and_action_delays.txt"):
        shutil.copy(data / "formats/cooll" / name, tmp_path)
    scales, samples = np.loadtxt(tmp_path / "scaleFactors.txt"), waves(100_000.0)
    for number in (1, 141, 201):
        for channel, wave in zip("VC", samples.T, strict=True):
            soundfile.write(tmp_path / f"scenario{channel}1_{number}.flac", wave / np.abs(wave).max(), 100_000)
    cooll = open_dataset(tmp_path)
    assert [r.appliance for r in cooll.recordings] == ["Drill", "Hair dryer"]
    assert watts(cooll)[0] == pytest.approx(scales[0].prod() / 2, rel=0.02)
    assert "837 of 840" in cooll.notes[0] and "dead: record 141" in cooll.notes[1]
    assert open_dataset(tmp_path / "scenarioV1_1.flac").recordings[0].appliance == "Drill"


@pytest.mark.parametrize(
    "manifest",
    [
        "file,appliance,volts_full_scale,amps_full_scale\nsub/a.wav,Kettle,400.5,-30\ngone.wav,Fan,1,1\n",
        "My takes\r\n\r\nFile;Appliance;Volts full scale;Amps full scale\r\n"
        "SUB\\A.wav; Kettle ;400,5;-30\r\ngone.wav;;;\r\n",
    ],
)
def test_a_manifest_however_it_was_saved(tmp_path, manifest):
    (tmp_path / "sub").mkdir()
    soundfile.write(tmp_path / "sub/a.wav", waves() / (400.5, -30), 2000)
    (tmp_path / "recordings.csv").write_text(manifest, "utf-8-sig")
    dataset = open_dataset(tmp_path)
    assert (dataset.recordings[0].appliance, watts(dataset)) == ("Kettle", [2000]) and "1 of 2" in dataset.notes[0]
    assert watts(open_dataset(tmp_path / "sub/a.wav")) == [2000]


def write_two_legs(path):
    volts, amps = waves().T
    np.savetxt(path, np.c_[volts, amps, -volts, -amps], "%.4f", ",", header="a,b,c,d", comments="")


def test_a_manifests_own_columns_name_no_channels(tmp_path):
    soundfile.write(tmp_path / "a.wav", waves() / (400, 30), 2000)
    header = "file,volts_full_scale,amps_full_scale,voltage,current,wiring,solar,battery"
    (tmp_path / "recordings.csv").write_text(f"{header}\na.wav,400,30,230,8.7,extension lead,no,no\n")
    assert watts(open_dataset(tmp_path)) == [2000]


def test_a_manifest_names_the_channels_of_each_leg(tmp_path):
    write_two_legs(tmp_path / "a.csv")
    soundfile.write(tmp_path / "b.wav", waves()[:, [1, 0, 1]] * (1, 1, -1), 2000, "FLOAT")
    header = "file,sample_rate,voltage_channel,current_channel,channel_wiring"
    (tmp_path / "recordings.csv").write_text(f"{header}\na.csv,2000,a+c,b+d,\nb.wav,,1,0+2,split\n")
    assert [len(next(iter(each.blocks())).legs) for each in open_dataset(tmp_path).recordings] == [2, 2]
    (tmp_path / "recordings.csv").write_text(f"{header}\na.csv,2000,a,b+d,split\n")
    with pytest.raises(DataError, match="one voltage for each current"):
        open_dataset(tmp_path)


def test_amps_beside_a_voltage_of_unknown_scale_do_not_pass_for_volts(tmp_path):
    soundfile.write(tmp_path / "a.wav", waves() / (400, 1), 2000, "FLOAT")
    with pytest.raises(DataError, match="its scale is unknown"):
        open_dataset(tmp_path / "a.wav")


def test_samples_with_a_header_give_their_own_rate(tmp_path):
    np.savetxt(
        tmp_path / "w.csv",
        np.c_[np.arange(8000) / 2000, waves()],
        "%.4f",
        ",",
        header="Time (s),Voltage (V),Current (A)",
        comments="",
    )
    assert watts(open_dataset(tmp_path / "w.csv")) == [2000]


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        TABLE.replace("\n", ",checked\n").replace("thd,checked", "thd,Remarks\n,,W,ratio,"),
        TABLE.replace(",", ";").replace(".", ","),
        "Export of 2024\n\n" + TABLE.replace(",", "\t").replace("\n", "\r\n\r\n"),
        TABLE.replace("house,appliance,p_w,thd", "House,Appliance,P (W),THD").replace("1200.5", '"1,200.5"'),
    ],
)
def test_a_feature_table_however_it_was_saved(tmp_path, text):
    (tmp_path / "t.csv").write_text(text, newline="")
    table = open_dataset(tmp_path / "t.csv")
    assert (table.columns, table.appliances, table.values.tolist()) == (
        ("p_w", "thd"),
        ("Kettle", "Fan"),
        [[1200.5, 0.25], [30, 0.5]],
    )


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", b"", "empty"),
        ("a.csv", b"0.1,120\n0.2,abc\n", "line 2.*not a number"),
        ("a.csv", b"0.1,120\n0.2,", "line 2.*truncated"),
        ("a.csv", b"some words\nand more\n", "not numeric"),
        ("a.csv", TABLE.encode("utf-16"), "not UTF-8"),
        ("a.csv", TABLE.replace("30", "lots").encode(), "line 3: p_w is 'lots'"),
        ("a.csv", b"x" * 100_000, "line of over"),
        ("a.csv.gz", b"\x1f\x8b\x08\x00", "truncated"),
        ("a.flac", b"fLaC", "truncated"),
        ("a.npz", b"PK", "truncated"),
        ("meta1.json", b"[{", "truncated"),
        ("a.xls", b"PK", "CSV UTF-8"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=f"{name}.*{cause}"):
        observe(open_dataset(tmp_path / name))
    assert name in cli("edge-sdk", "events", tmp_path / name, ok=False)


def test_truncated_audio_is_refused(tmp_path):
    soundfile.write(path := tmp_path / "Kettle_A_r1_MK1_1.flac", waves(44_100.0) / 400, 44_100)
    path.write_bytes(path.read_bytes()[:60_000])
    with pytest.raises(DataError, match=r"MK1_1\.flac.*truncated"):
        observe(open_dataset(path))


def test_cycles_are_never_unpickled(tmp_path):
    arrays = {"voltage": np.ones((1, 40)), "current": np.ones((1, 40)), "sample_rate": 2000, "mains_hz": 50}
    np.savez(tmp_path / "c.npz", appliance=np.array([object()]), **arrays)
    with pytest.raises(DataError, match="plain arrays"):
        open_dataset(tmp_path / "c.npz")
