import os
import shutil
import struct

import numpy as np
import pytest

from firmware_bridge.capture import iio, live
from firmware_bridge.capture.live import open_source
from firmware_bridge.capture.spec import Spec
from firmware_bridge.core.errors import SourceError
from tests.capture_bench import gaps, joined, take, wait_until

PLAIN = {"voltage0": (0, "le:s16/16>>0"), "voltage1": (1, "le:s16/16>>0")}


class Tree:
    """A stand-in for sysfs and /dev, with a named pipe for each device's node."""

    def __init__(self, root):
        self.root, self.node = root, None

    def plug(self, channels, data=b"", number=0, rate="8000", modern=True, extra=None):
        self.folder = self.root / "sys" / f"iio:device{number}"
        os.mkfifo(path := self.root / self.folder.name)
        self.node = os.open(path, os.O_RDWR)
        os.write(self.node, data)
        buffer, elements = ("buffer0", "buffer0") if modern else ("buffer", "scan_elements")
        files = {"name": "ade9000", f"{buffer}/enable": 0, f"{buffer}/length": 2, **(extra or {})}
        for name, (index, kind) in channels.items():
            files |= {f"{elements}/in_{name}_{k}": v for k, v in {"en": 1, "index": index, "type": kind}.items()}
        for name, value in (files | ({"in_voltage_sampling_frequency": rate} if rate else {})).items():
            (path := self.root / "staged" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{value}\n")
        self.folder.parent.mkdir(exist_ok=True)
        (self.root / "staged").rename(self.folder)

    def unplug(self):
        shutil.rmtree(self.folder)
        (self.root / self.folder.name).unlink()
        os.close(self.node)

    def says(self, name):
        return (self.folder / name).read_text().strip()


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.setattr(iio, "SYSFS", tmp_path / "sys")
    monkeypatch.setattr(iio, "NODES", tmp_path)
    yield (tree := Tree(tmp_path))
    tree.unplug()


@pytest.mark.parametrize(
    ("voltage", "current", "scan"),
    [
        ((0, "le:s12/16>>4"), (1, "le:s12/16>>4"), struct.pack("<HH", 0x400F, 0xE00F)),
        ((1, "be:s32/32>>0"), (0, "be:s32/32>>0"), struct.pack(">ii", -(2**29), 2**30)),
        ((2, "le:u10/16>>0"), (7, "be:s24/32>>8"), b"\x00\xffxx" + b"\xe0\x00\x00\x77"),
        ((10, "le:u8/8"), (9, "le:S24/32>>0"), b"\x00\x00\xe0\xff" + b"\xc0xxx"),
        ((0, "le:f32/32>>0"), (1, "be:f64/64>>0"), struct.pack("<f4x", 0.5) + struct.pack(">d", -0.25)),
    ],
    ids=["shifted", "current first", "padded between", "padded after", "floats"],
)
def test_scans_are_read_as_the_kernel_lays_them_out(tree, voltage, current, scan):
    tree.plug({"voltage0": voltage, "current0": current}, scan * 1000)
    with open_source("iio:device0") as source:
        np.testing.assert_array_equal(joined(take(source.blocks(), 1000)), [[0.5, -0.25]] * 1000)


@pytest.mark.parametrize("modern", [True, False])
def test_only_our_channels_are_enabled_and_the_buffer_is_stopped_afterwards(tree, modern):
    tree.plug(PLAIN | {"timestamp": (2, "le:s64/64>>0")}, bytes(4), rate="7812.500000", modern=modern)
    buffer, elements = ("buffer0", "buffer0") if modern else ("buffer", "scan_elements")
    with open_source("iio:ade9000") as source:
        assert source.sample_rate == 7812.5
        assert [tree.says(f"{elements}/in_{name}_en") for name in (*PLAIN, "timestamp")] == ["1", "1", "0"]
        assert (tree.says(f"{buffer}/enable"), tree.says(f"{buffer}/length")) == ("1", "65536")
    assert tree.says(f"{buffer}/enable") == "0"


def test_a_full_kernel_buffer_is_followed_by_a_gap(tree, monkeypatch):
    monkeypatch.setattr(iio, "BUFFER_SCANS", 1024)
    tree.plug(PLAIN, bytes(4 * 1500))
    with open_source("iio:device0") as source:
        assert list(gaps(take(source.blocks(), 1500))) == [1024]


def test_a_named_device_is_found_again_under_another_number(tree):
    tree.plug(PLAIN, bytes(4 * 1000))
    with open_source("iio:ade9000") as source:
        tree.unplug()
        wait_until(lambda: "load the converter's driver" in source.trouble)
        tree.plug(PLAIN, bytes(4 * 1000), number=3)
        assert list(gaps(take(source.blocks(), 2000))) == [1000]


def test_a_device_that_goes_quiet_is_started_again(tree, monkeypatch):
    monkeypatch.setattr(live, "SILENCE_S", 0.2)
    tree.plug(PLAIN, bytes(4 * 1000))
    with open_source("iio:device0") as source:
        wait_until(lambda: "trigger" in source.trouble)
        os.write(tree.node, bytes(4 * 1000))
        assert list(gaps(take(source.blocks(), 2000))) == [1000]


@pytest.mark.parametrize(
    ("spec", "channels", "rate", "cause"),
    [
        ("iio:device1", PLAIN, "8000", r"choose from iio:device0 \(ade9000\)"),
        ("iio:device0,current=current3", PLAIN, "8000", "two of voltage0, voltage1"),
        ("iio:device0", {}, "8000", "has no buffer"),
        ("iio:device0", PLAIN, "", "state it"),
        ("iio:device0", PLAIN, "860", "is 860; set it from 1000"),
        ("iio:device0", PLAIN | {"voltage1": (1, "le:s16/16X4>>0")}, "8000", "not one number a scan"),
    ],
)
def test_an_unusable_device_is_refused_and_left_alone(tree, spec, channels, rate, cause):
    tree.plug(channels, rate=rate)
    with pytest.raises(SourceError, match=cause):
        iio.Iio(Spec.parse(spec))
    assert tree.says("buffer0/length") == "2"


ADE9000 = {
    f"{kind}{phase}": (2 * phase + at, "be:s32/32>>0")
    for phase in range(3)
    for at, kind in enumerate(["current", "voltage"])
}


@pytest.mark.parametrize(("filtering", "rate"), [("sinc4", 32_000), ("sinc4+lp", 8000)])
def test_an_ade9000_takes_its_rate_from_its_filter_and_streams_one_phase(tree, filtering, rate):
    tree.plug(ADE9000, bytes(8), rate="", extra={"filter_type": filtering})
    with open_source("iio:ade9000") as source:
        assert source.sample_rate == rate
        assert [tree.says(f"buffer0/in_{name}_en") for name in ADE9000] == list("110000")


def test_two_phases_of_an_ade9000_are_picked_from_all_three(tree):
    tree.plug(
        ADE9000, struct.pack(">6i", *(n << 27 for n in range(1, 7))) * 100, rate="", extra={"filter_type": "sinc4"}
    )
    with open_source("iio:ade9000,voltage=voltage0+voltage2,current=current0+current2") as source:
        assert [tree.says(f"buffer0/in_{name}_en") for name in ADE9000] == list("111111")
        assert (take(source.blocks(), 1)[0].rows()[:, 0] * 16).tolist() == [2, 1, 6, 5]
