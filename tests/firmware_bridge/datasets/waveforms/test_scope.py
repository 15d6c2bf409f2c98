"""One waveform, as oscilloscopes and loggers lay it out: 230 V and 1,150 W at 2,000 samples a second."""

import numpy as np
import pytest

from firmware_bridge.core.errors import DataError
from firmware_bridge.datasets import Selection, open_dataset

TIMES_S = np.arange(2400) / 2000
VOLTS = (325.27 * np.sin(100 * np.pi * TIMES_S)).round(2)
AMPS = (VOLTS / 46).round(4)


def text(head, line):
    return "\n".join([head, *(line(n, TIMES_S[n], VOLTS[n], AMPS[n]) for n in range(len(TIMES_S))), ""])


def read(tmp_path, content, *columns):
    (tmp_path / "scope.csv").write_text(content)
    dataset = open_dataset(tmp_path / "scope.csv", selection=Selection(columns))
    blocks = list(dataset.recordings[0].blocks())
    joules = sum(float(leg.voltage @ leg.current) for block in blocks for leg in block.legs)
    return dataset, blocks, joules / sum(len(block.voltage) for block in blocks)


LAYOUTS = {
    "tektronix": (
        "Model,MSO54\nFirmware Version,1.6\n\nWaveform Type,ANALOG,ANALOG\nHorizontal Units,s,s\n"
        "Sample Interval,5e-4,5e-4\nRecord Length,2400,2400\nVertical Units,V,A\nLabel,,\nTIME,CH1,CH2",
        lambda n, t, v, i: f"{t - 0.6:e},{v},{i}",
    ),
    "keysight": ("x-axis,1,2\nsecond,Volt,Ampere", lambda n, t, v, i: f"{t:+E},{v:+E},{i:+E}"),
    "rigol": ("X,CH1,CH2,Start,Increment,\nSequence,Volt,Ampere,-6e-1,5e-4", lambda n, t, v, i: f"{n},{v},{i},"),
    "rigol without times": ("CH1V,CH2A,t0 = -6e-1, tInc = 5e-4,", lambda n, t, v, i: f"{v},{i},,"),
    "rohde & schwarz": ("in s,C1 in V,C2 in A", lambda n, t, v, i: f"{t},{v},{i}"),
    "picoscope in german": (
        "Zeit;Kanal A;Kanal B\n(us);(mA);(kV)\n",
        lambda n, t, v, i: f"{t * 1e6:.1f};{i * 1000:.1f};{v / 1000:.5f}".replace(".", ","),
    ),
    "digilent": (
        "#Digilent WaveForms Oscilloscope Acquisition\n#Sample rate: 2000Hz\n#Samples: 2400\n\n"
        "Time (s),Channel 1 (V),Channel 2 (A)",
        lambda n, t, v, i: f"{t},{v},{i}",
    ),
    "a rate above the header": ("Sample rate: 2 kHz\nindex,voltage,current", lambda n, t, v, i: f"{n},{v},{i}"),
    "milliseconds unsaid": ("time,voltage,current", lambda n, t, v, i: f"{t * 1000},{v},{i}"),
    "units as suffixes": ("time_us,voltage_v,current_ma", lambda n, t, v, i: f"{t * 1e6:.0f},{v},{i * 1000}"),
    "unix time": ("timestamp,U,I", lambda n, t, v, i: f"{1741910400 + t:.4f},{v},{i}"),
    "dates": ("Time,Voltage,Current", lambda n, t, v, i: f"2025-03-14 12:00:{t:07.4f},{v},{i}"),
    "times rounded to 10 ms": ("time (s),voltage,current", lambda n, t, v, i: f"{t:.2f},{v},{i}"),
    "with its power": ("Time (s),Voltage (V),Current (A),Power (W)", lambda n, t, v, i: f"{t},{v},{i},{v * i}"),
    "two legs and a neutral": (
        "t,V1,V2,I1,I2,In",
        lambda n, t, v, i: f"{t},{v},{-v},{i * 0.75},{-i * 0.25},{i * 0.5}",
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_gives_the_right_rate_and_power(tmp_path, layout):
    dataset, _, watts = read(tmp_path, text(*LAYOUTS[layout]))
    assert (dataset.recordings[0].sample_rate, watts) == pytest.approx((2000, 1150), rel=0.002)


def test_channels_that_do_not_say_what_they_are_must_be_named(tmp_path):
    content = text("Time (s),CH1 (V),CH2 (V)", lambda n, t, v, i: f"{t},{i},{v}")
    with pytest.raises(DataError, match=r"which of CH1 \(V\), CH2 \(V\).*--column"):
        read(tmp_path, content)
    dataset, blocks, _ = read(tmp_path, content, "CH2", "CH1")
    assert blocks[0].voltage.max() > 300 and "CH1 is in volts" in dataset.notes[1]


def test_a_rate_at_which_the_mains_makes_no_sense_is_refused(tmp_path):
    with pytest.raises(DataError, match=r"no column of time.*750 Hz"):
        read(tmp_path, text("voltage,current", lambda n, t, v, i: f"{v},{i}"))


def test_missing_samples_are_a_gap(tmp_path):
    dataset, blocks, _ = read(
        tmp_path, text("time,voltage,current", lambda n, t, v, i: f"{t + 3 * (n >= 1000)},{v},{i}")
    )
    assert dataset.recordings[0].sample_rate == pytest.approx(2000)
    assert [round(block.lost_s) for block in blocks] == [0, 3]
