import os
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest

from firmware_bridge.capture import live
from firmware_bridge.capture.live import open_source
from firmware_bridge.capture.pcm import SoundCard
from firmware_bridge.capture.spec import Spec, is_live
from firmware_bridge.core.errors import SourceError
from tests.capture_bench import AMPS, VOLTS, circuit, gaps, joined, pcm_file, s16, take, wait_until

CODES = np.array([[-(2**15), 2**15 - 1, 5], [1234, -1, 6], [0, -4321, 7]])
WRITTEN = {
    "s16_le": CODES.astype("<i2").tobytes(),
    "S24_3LE": b"".join(int(code << 8).to_bytes(3, "little", signed=True) for code in CODES.ravel()),
    "s24_le": ((CODES << 8) & 0xFFFFFF | 0x55000000).astype("<u4").tobytes(),
    "s32_le": (CODES << 16).astype("<i4").tobytes(),
    "float_le": (CODES / 2**15).astype("<f4").tobytes(),
}


@pytest.fixture
def fifo(tmp_path):
    os.mkfifo(path := tmp_path / "samples")
    return path


@pytest.mark.parametrize("name", WRITTEN)
def test_each_format_is_read_from_a_pipe_however_it_is_cut(fifo, name):
    with open_source(f"pcm:{fifo},format={name},channels=3,voltage=1,current=0") as source:
        blocks, data = source.blocks(), WRITTEN[name]
        with fifo.open("wb", buffering=0) as pipe:
            pipe.write(data[: len(data) // 2])
            first = take(blocks, 1)
            pipe.write(data[len(data) // 2 :] + data * 2000)
            received = joined(first + take(blocks, 2))
    np.testing.assert_array_equal(received[:3], CODES[:, [1, 0]] / 2**15)


def test_standard_input_ends_the_source_and_loses_nothing():
    program = (
        "from firmware_bridge.capture.live import open_source\n"
        "blocks = list(open_source('pcm:-').blocks())\n"
        "print(sum(len(b.voltage) for b in blocks), sum(b.lost_s for b in blocks))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], input=bytes(400_003)) == b"100000 0.0\n"


def test_stated_scales_give_volts_and_amps(tmp_path):
    samples = circuit((0.5, 1000))
    received = joined(list(open_source(pcm_file(tmp_path, samples)).blocks()))
    np.testing.assert_allclose(received / [VOLTS, AMPS], samples, atol=2**-15)


@pytest.mark.slow
def test_a_named_pipe_outlives_a_writer_that_died_in_mid_sample(fifo):
    with open_source(f"pcm:{fifo}") as source:
        blocks = source.blocks()
        fifo.write_bytes(s16([[0.25, -0.25]] * 100) + b"\x01\x02\x03")
        first = take(blocks, 100)
        assert [len(next(blocks).voltage) for _ in range(3)] == [0, 0, 0]
        fifo.write_bytes(s16([[0.5, -0.5]] * 100))
        second = take(blocks, 100)
    assert list(gaps(first + second)) == [100] and second[0].lost_s > 1
    np.testing.assert_array_equal(joined(second), [[0.5, -0.5]] * 100)


def test_a_fast_pipe_waits_for_a_slow_consumer(fifo, monkeypatch):
    monkeypatch.setattr(live, "BACKLOG_SAMPLES", 2000)
    with open_source(f"pcm:{fifo}") as source:
        writer = threading.Thread(target=fifo.write_bytes, args=(bytes(4 * 1_000_000),))
        writer.start()
        writer.join(0.5)
        assert writer.is_alive()
        assert gaps(take(source.blocks(), 1_000_000)) == {}
        writer.join()


def test_closing_from_another_thread_ends_the_blocks_and_frees_the_pipe(fifo):
    source = open_source(f"pcm:{fifo}")
    with pytest.raises(SourceError, match="another program is reading it"):
        open_source(f"pcm:{fifo}")
    threading.Timer(0.1, source.close).start()
    assert not any(len(block.voltage) for block in source.blocks())
    open_source(f"pcm:{fifo}").close()


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (b"RIFF" + bytes(100), "", "-t raw"),
        (s16(circuit((0.1, 1000))), ",format=float_le", "does not hold float_le"),
        (s16(circuit((0.1, 1000))[:, [0, 0]]), "", "the input is mono"),
    ],
    ids=["wav", "integers", "mono"],
)
def test_samples_in_another_form_are_refused(tmp_path, data, options, cause):
    (path := tmp_path / "samples").write_bytes(data)
    with pytest.raises(SourceError, match=cause):
        list(open_source(f"pcm:{path}{options}").blocks())


@pytest.fixture
def card(tmp_path, monkeypatch):
    """A stand-in arecord that plays the file `card`, then reports an overrun as the real one does."""
    (program := tmp_path / "arecord").write_text(
        f'#!/bin/sh\ncd "{tmp_path}"\n'
        "mv card playing || { echo 'arecord: audio open error: No such file or directory' >&2; exit 1; }\n"
        "cat playing\ntouch played\necho 'arecord: fatal overrun' >&2\nexit 1\n"
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def insert(samples):
        (tmp_path / "next").write_bytes(s16(samples))
        (tmp_path / "next").rename(tmp_path / "card")

    return insert


def test_a_sound_card_resumes_after_an_overrun_and_an_absence(card):
    card([[0.25, 0]] * 5000)
    with open_source("alsa:hw:1,0") as source:
        wait_until(lambda: "plugged in" in source.trouble)
        card([[0.5, 0]] * 5000)
        blocks = take(source.blocks(), 10_000)
    assert list(gaps(blocks)) == [5000]
    assert joined(blocks)[[4999, 5000], 0].tolist() == [0.25, 0.5]


def test_a_device_is_read_while_its_consumer_is_busy_and_only_the_oldest_is_dropped(card, monkeypatch):
    monkeypatch.setattr(live, "BACKLOG_SAMPLES", 100_000)
    card(np.repeat([[0.25, 0], [0.5, 0]], [1_900_000, 100_000], axis=0))
    with open_source("alsa:hw:1,0,rate=8000") as source:
        wait_until(lambda: source.trouble)  # All of it was read, though nobody has asked for a block.
        source.close()
        blocks = list(source.blocks())
    kept = joined(blocks)
    assert len(kept) < 400_000 and (kept[-90_000:, 0] == 0.5).all()
    assert gaps(blocks) == {0: pytest.approx((2_000_000 - len(kept)) / 8000)}


@pytest.mark.skipif(not shutil.which("arecord"), reason="needs arecord, from alsa-utils")
def test_the_real_arecord_reads_a_card_that_alsa_plays_from_a_file(tmp_path, monkeypatch):
    samples = np.round(circuit((2, 1000)) * 32768) / 32768
    (tmp_path / "card.raw").write_bytes(s16(samples))
    (tmp_path / "alsa.conf").write_text(
        f'pcm.clamp {{ type file; slave.pcm {{ type null }} file "/dev/null" infile "{tmp_path}/card.raw" }}'
    )
    monkeypatch.setenv("ALSA_CONFIG_PATH", str(tmp_path / "alsa.conf"))
    device = SoundCard(Spec.parse("alsa:clamp,rate=8000"))
    try:  # This card has no clock, so it is read directly: a live source would drop what came too fast.
        blocks = take((block for _ in range(10_000) for block in device.read()), 8000)
    finally:
        device.close()
    np.testing.assert_array_equal(joined(blocks)[:8000], samples[:8000])
    with pytest.raises(SourceError, match="alsa:absent: No such file or directory; check the name"):
        open_source("alsa:absent")


@pytest.mark.skipif(not shutil.which("arecord"), reason="needs arecord, from alsa-utils")
def test_a_mono_card_that_alsa_makes_into_stereo_is_refused(tmp_path, monkeypatch):
    (tmp_path / "card.raw").write_bytes(s16(circuit((2, 1000))[:, 0]))
    (tmp_path / "alsa.conf").write_text(
        f'pcm.mono {{ type file; slave.pcm {{ type null }} file "/dev/null" infile "{tmp_path}/card.raw" }}\n'
        "pcm.clamp { type plug; slave { pcm mono; channels 1; format S16_LE } }"
    )
    monkeypatch.setenv("ALSA_CONFIG_PATH", str(tmp_path / "alsa.conf"))
    with pytest.raises(SourceError, match="the input is mono"):
        open_source("alsa:clamp,rate=8000").close()


def test_a_missing_arecord_names_its_package(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SourceError, match="alsa-utils"):
        open_source("alsa:default")


def test_names_of_sources():
    spec = Spec.parse("ALSA:plughw:CARD=Device,DEV=0, rate = 44100,voltage=1,current=0")
    assert (spec.kind, spec.target, spec.options["rate"]) == ("alsa", "plughw:CARD=Device,DEV=0", "44100")
    assert spec.wiring_of(spec.layout.legs[0]) == "alsa:plughw:CARD=Device,DEV=0,voltage=1,current=0"
    spec = Spec.parse("alsa:hw:1,0,rate=8000,voltage=0")
    assert spec.wiring_of(spec.layout.legs[0]) == "alsa:hw:1,0"
    assert not any(map(is_live, ["simulated:3", "serial", "recordings/pcm:1", ""]))


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("usb:0", "not a live source"),
        ("pcm:", "not a live source"),
        ("pcm:-,speed=3", "its options are rate, format"),
        ("pcm:-,rate=48k", "rate must be a number from 1000 to 384000, not '48k'"),
        ("pcm:-,rate=nan", "rate must be a number"),
        ("pcm:-,rate=1e9", "rate must be a number"),
        ("pcm:-,format=mp3", "format must be one of"),
        ("pcm:-,current=2", "current must be a number from 0 to 1"),
        ("pcm:-,channels=2.5", "whole number"),
        ("pcm:-,voltage=1", "both channel 1"),
        ("pcm:-,volts_full_scale=400", "amps_full_scale must be a number"),
        ("pcm:-,volts_full_scale=400,amps_full_scale=0", "cannot be 0"),
        ("pcm:-,current=1+2", "add wiring=split or wiring=three"),
        ("pcm:-,wiring=three", "needs a clamp on each leg"),
        ("pcm:-,current=1+2+3,wiring=split", "needs a clamp on each leg"),
        ("pcm:-,current=1+2,wiring=delta", "split or three"),
        ("pcm:-,voltage=0+1,current=2+3+4", "one voltage for each clamp"),
        ("pcm:-,current=1+2+3+4", "at most 3 legs"),
        ("pcm:-,voltage=0+1,current=2+2", "channel 2 is listed as two clamps"),
        ("pcm:-,solar=2@2", "names no leg"),
        ("pcm:-,solar=2", "solar must be a number from 0 to 1"),
        ("pcm:-,voltage=0+1,current=2+,channels=4", "current must be a number"),
        ("pcm:-,volts_full_scale=400,amps_full_scale=30+30", "lists 2 scales"),
        ("pcm:{}/absent", "check the name"),
        ("serial:{}/absent", "check the name"),
        ("mcp3008:{}/absent", "check the name"),
    ],
)
def test_a_wrong_name_is_refused_with_its_cause(tmp_path, spec, cause):
    with pytest.raises(SourceError, match=cause):
        open_source(spec.format(tmp_path))
