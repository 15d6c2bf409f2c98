import numpy as np
import pytest

from edge_sdk.sensing.waveform.stream import analyse
from firmware_bridge.core.errors import DataError
from firmware_bridge.datasets.waveforms.comtrade import read_comtrade
from tests.capture_bench import gaps, joined, mean_watts

COUNT = 400
WAVE = np.round(10_000 * np.sin(2 * np.pi * np.arange(COUNT) / 80)).astype(int)
CHANNELS = (
    "1,IB,B,,A,0.5,0,0,-32767,32767,1,1,P",
    "2,UA,AN,,kV,0.00003,0,0,-32767,32767,1,1,P",
    "3,IA,A,,A,0.0001,0.25,0,-32767,32767,100,5,S",
)
EXPECTED = np.column_stack([WAVE * 0.03, (WAVE * 0.0001 + 0.25) * 20])


def config(channels=CHANNELS, rates=f"1\n4000,{COUNT}", kind="ASCII"):
    stamp = "01/02/2024,10:00:00.000000"
    lines = ["Küche,recorder,1999", f"{len(channels)},{len(channels)}A,0D", *channels, "50", rates]
    return "\n".join([*lines, stamp, stamp, kind, "1", ""])


def rows(wave=WAVE):
    return "".join(f"{n + 1},{n * 250},7,{value},{value}\n" for n, value in enumerate(wave))


def binary_rows():
    table = np.zeros(COUNT, [("n", "<u4"), ("time", "<u4"), ("values", "<i2", 3)])
    table["n"], table["values"] = np.arange(COUNT) + 1, WAVE[:, None]
    return table.tobytes()


def save(folder, cfg, dat, names=("fault.cfg", "fault.dat")):
    for name, content in zip(names, (cfg, dat), strict=False):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / names[0]


@pytest.mark.parametrize(
    "files",
    [
        (config(), rows()),
        (config(kind="BINARY"), binary_rows()),
        (config(rates=f"0\n0,{COUNT}"), rows()),
        (config().replace("\n", "\r\n").encode("cp1252"), rows().replace("\n", "\r\n"), ("A.CFG", "a.dat")),
        ("\ufeff" + config().replace(",kV,", ", KV ,"), rows() + "\n\n"),
        (f"--- file type: CFG ---\n{config()}--- file type: DAT ASCII ---\n{rows()}", "", ("fault.cff",)),
        (
            f"--- file type: CFG ---\n{config(kind='BINARY')}--- file type: DAT BINARY: 5600 ---\n".encode()
            + binary_rows(),
            "",
            ("fault.cff",),
        ),
        (config().replace(":00.000000", ":00"), rows()),
        (config().replace("01/02/2024", "2024-02-31"), rows().replace(",", ", ").replace("\n", "\n\n")),
        (config().replace("Küche", "Haus 1, Küche").replace("\n", ",\n").replace("\n2,", "\n \n,,\n2,"), rows()),
        (rows(), config(), ("fault.dat", "fault.cfg")),
    ],
    ids=[
        "ascii",
        "binary",
        "time stamps",
        "windows",
        "typed",
        "one file",
        "one binary file",
        "whole seconds",
        "loose",
        "from a spreadsheet",
        "named by its data",
    ],
)
def test_a_record_gives_one_phase_in_primary_volts_and_amps(tmp_path, files):
    recording = read_comtrade(save(tmp_path, *files))
    assert recording.sample_rate == pytest.approx(4000)
    np.testing.assert_allclose(joined(list(recording.blocks())), EXPECTED, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("missing", ["99999", ""])
def test_missing_values_are_a_gap(tmp_path, missing):
    wave = np.where((np.arange(COUNT) >= 100) & (np.arange(COUNT) < 140), 99999, WAVE)
    blocks = list(read_comtrade(save(tmp_path, config(), rows(wave).replace("99999", missing))).blocks())
    assert gaps(blocks) == {100: 0.01} and len(joined(blocks)) == COUNT - 40


def test_a_channel_with_no_values_is_named(tmp_path, caplog):
    emptied = "".join(row.rpartition(",")[0] + ",\n" for row in rows().splitlines())
    assert mean_watts(read_comtrade(save(tmp_path, config(), emptied)).blocks()) == [0]
    assert "IA has no values" in caplog.text


def test_a_channel_sampled_late_is_moved_back_into_line(tmp_path):
    late = (*CHANNELS[:2], CHANNELS[2].replace("0.25,0,", "0.25,250,"))
    received = joined(list(read_comtrade(save(tmp_path, config(late), rows())).blocks()))
    np.testing.assert_allclose(received, np.column_stack([EXPECTED[1:, 0], EXPECTED[:-1, 1]]), atol=1e-3)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ((config(), "", ("fault.cfg",)), "no fault.dat beside it"),
        ((config(), rows(WAVE[:300])), "ends before the 400 samples"),
        ((config(kind="BINARY"), binary_rows()[:1000]), "ends before|not a readable"),
        ((config(rates="2\n50,200\n10,400"), rows()), "holds no waveform"),
        ((config(rates="1\n4000,99999999999999"), rows()), "export"),
        ((config().replace("3,3A", "3,999999999A"), rows()), "10,000 channels"),
        ((config().replace("IA,A", "IC,C"), rows()), r"same phase; it has IB \(A, phase B\)"),
        (("[settings]\ncolour = red\n", ""), "not a readable COMTRADE record"),
        ((config().replace("0.0001", "nan"), rows()), "scale or offset of IA is not a number"),
        ((config().replace(",", ";"), rows()), "has '3;3A;0D' where"),
        ((config(), "1,0,x,y,z\n"), "not a readable COMTRADE record"),
    ],
)
def test_an_unusable_record_is_refused_with_its_cause(tmp_path, files, cause):
    with pytest.raises(DataError, match=cause):
        read_comtrade(save(tmp_path, *files))


def record(folder, channels, times_s=None, rates="1\n1000,1000"):
    """Save channels of (name, phase field, unit, RMS, degrees of lag)."""
    times_s = np.arange(1000) / 1000 if times_s is None else times_s
    lines = [
        f"{n},{name},{phase},,{unit},0.01,0,0,-99999,99998,1,1,P"
        for n, (name, phase, unit, *_) in enumerate(channels, 1)
    ]
    waves = [rms * 2**0.5 * np.sin(2 * np.pi * 50 * times_s - np.radians(lag)) * 100 for *_, rms, lag in channels]
    table = np.column_stack([np.arange(len(times_s)) + 1, times_s * 1e6, *waves]).round().astype(int)
    return save(folder, config(lines, rates), "".join(",".join(map(str, row)) + "\n" for row in table))


def three_phases(voltages, currents, fields=("", "", "")):
    return [
        *((name, field, "V", 230, 120 * at) for at, (name, field) in enumerate(zip(voltages, fields, strict=False))),
        ("IN", "", "A", 9, 0),
        *((currents[at], fields[at], "A", at + 1, 120 * at) for at in (2, 0, 1)),
    ]


@pytest.mark.parametrize(
    "channels",
    [
        three_phases("xyz", "klm", ("A", "B", "C")),
        three_phases("xyz", "klm", ("L1", "l2", "L3-N")),
        three_phases(["VA", "VB", "VC"], ["IA", "IB", "IC"]),
        three_phases(["U L1-N", "U L2-N", "U L3-N"], ["I_L1", "I_L2", "I_L3"]),
        three_phases(["Bus Van", "Bus Vbn", "Bus Vcn"], ["Feeder Ia", "Feeder Ib", "Feeder Ic"]),
        three_phases(
            ["Phase A Voltage", "Phase B Voltage", "Phase C Voltage"], ["Current A", "Current B", "Current C"]
        ),
        three_phases(["VR", "VY", "VB"], ["IR", "IY", "IB"]),
        [("VAB", "", "V", 398, -30), *three_phases(["V1", "V2", "V3"], ["I1", "I2", "I3"])],
        three_phases(["VA"], ["IA", "IB", "IC"]),
    ],
    ids=["letters", "lines", "names", "european", "feeder", "words", "colours", "between phases", "one voltage"],
)
def test_each_current_is_paired_with_the_voltage_of_its_phase(tmp_path, channels):
    assert mean_watts(read_comtrade(record(tmp_path, channels)).blocks()) == pytest.approx([230, 460, 690], rel=0.015)


def test_a_neutral_current_is_not_taken_for_the_load(tmp_path):
    path = record(tmp_path, [("IN", "", "A", 0, 0), ("Load", "", "A", 2, 0), ("Mains", "", "V", 230, 0)])
    assert mean_watts(read_comtrade(path).blocks()) == pytest.approx([460], rel=0.001)


def test_channels_that_the_record_does_not_pair_are_named_after_it(tmp_path):
    path = record(
        tmp_path, [("Mains", "", "V", 120, 0), *((f"Clamp {n}x", "", "A", n, 180 * (n == 2)) for n in (1, 2, 3))]
    )
    with pytest.raises(DataError, match="To pair them yourself"):
        read_comtrade(path)
    with pytest.raises(DataError, match="has no current channel Mains2"):
        read_comtrade(path, "voltage=mains,current=Mains2")
    blocks = list(read_comtrade(path, "voltage=mains,current=Clamp 1x+3,wiring=split,solar=4").blocks())
    assert mean_watts(blocks) == pytest.approx([120, 240, 360], rel=0.005) and len(blocks[0].generators) == 1


@pytest.mark.parametrize("rates", ["3\n4000,4000\n1000,6000\n2000,8000", "0\n0,8000"], ids=["stated", "time stamps"])
def test_a_change_of_rate_is_no_step_and_moves_none(tmp_path, rates):
    times_s = np.cumsum(np.repeat([1 / 4000, 1 / 1000, 1 / 2000], [4000, 2000, 2000])) - 1 / 4000
    channels = [("VA", "A", "V", 230, 0), ("IA", "A", "A", np.where(times_s < 2, 20, 25), 0)]
    recording = read_comtrade(record(tmp_path, channels, times_s, rates))
    [event] = [item for item in analyse(recording) if hasattr(item, "delta_w")]
    assert recording.sample_rate == pytest.approx(4000)
    assert (event.time_s, event.delta_w) == (pytest.approx(2, abs=0.03), pytest.approx(1150, rel=0.005))


def test_a_stretch_too_slow_to_show_cycles_is_a_gap(tmp_path):
    times_s = np.cumsum(np.repeat([1 / 1000, 1 / 10, 1 / 1000], [500, 20, 500])) - 1 / 1000
    path = record(
        tmp_path, [("VA", "A", "V", 230, 0), ("IA", "A", "A", 1, 0)], times_s, "3\n1000,500\n10,520\n1000,1020"
    )
    assert gaps(list(read_comtrade(path).blocks())) == {500: pytest.approx(2, abs=0.002)}
