import os
import struct
import subprocess
import threading
import tty
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import firmware_bridge
from firmware_bridge.capture import live
from firmware_bridge.capture.frames import SYNC, FrameDecoder
from firmware_bridge.capture.live import open_source
from firmware_bridge.core.errors import SourceError
from tests.capture_bench import PARTS, compile_c, gaps, joined, s16, take, wait_until

FRAME_BYTES = 16 + 4 * 64
ENCODER = Path(firmware_bridge.__file__).parent / "c"


def frame(sequence, pairs=b"", millihertz=8_000_000, version=1):
    body = SYNC + struct.pack("<BBII", version, len(pairs) // 4, sequence, millihertz) + pairs
    return body + struct.pack("<I", zlib.crc32(body))


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    sources = [f"-I{ENCODER}", PARTS / "board.c", ENCODER / "edge_frame.c"]
    program = compile_c(tmp_path_factory.mktemp("c") / "board", "-std=c99", "-pedantic", *sources)
    return lambda samples, *arguments: subprocess.check_output([program, *map(str, arguments)], input=s16(samples))


class Port:
    """A pseudo-terminal under a fixed name, as in /dev/serial/by-id."""

    def __init__(self, link):
        self.link, self.spec, self._ends = link, f"serial:{link}", ()

    def plug(self, greeting):
        """Repeat `greeting` until told to send, since opening a port discards what came before."""
        self._ends = os.openpty()
        tty.setraw(self._ends[1])
        os.set_blocking(self._ends[0], False)
        self.link.symlink_to(os.ttyname(self._ends[1]))
        self._heard = threading.Event()
        self._greeter = threading.Thread(target=self._greet, args=(greeting,))
        self._greeter.start()

    def send(self, data):
        self._hush()
        with open(self._ends[0], "wb", closefd=False) as wire:
            os.set_blocking(self._ends[0], True)
            wire.write(data)

    def unplug(self):
        self._hush()
        self.link.unlink()
        for end in self._ends:
            os.close(end)

    def _greet(self, greeting):
        while not self._heard.wait(0.1):
            os.write(self._ends[0], greeting)

    def _hush(self):
        self._heard.set()
        self._greeter.join()


@pytest.fixture
def port(tmp_path):
    yield (port := Port(tmp_path / "ttyACM0"))
    port.unplug()


def read_through(port, wire, samples):
    port.plug(frame(2**32 - 1, bytes(4), int.from_bytes(wire[8:12], "little")))
    with open_source(port.spec) as source:
        port.send(wire)
        blocks, taken = source.blocks(), []
        while not taken or np.count_nonzero(joined(taken).any(axis=1)) < samples:
            taken += take(blocks, 1)
    greetings = len(joined(taken)) - samples
    found = {at - greetings: lost_s for at, lost_s in gaps(taken).items() if at >= greetings}
    return source.sample_rate, joined(taken)[greetings:], found


def test_the_c_encoder_is_read_exactly_through_a_pseudo_terminal(board, port):
    samples = np.random.default_rng(1).integers(-32768, 32768, (6400, 2)) / 32768
    samples[:2] = [[-1, 32767 / 32768], [0x5AA5 / 32768, 0x1311 / 32768]]  # The sync word; XON and XOFF.
    rate, received, found = read_through(port, board(samples, 7_812_500), 6400)
    assert (rate, found) == (7812.5, {})  # The sequence number wrapped just before the first frame.
    np.testing.assert_array_equal(received, samples)


@pytest.mark.parametrize(("channels", "scans"), [(3, 5), (5, 25), (6, 21)], ids=["unpadded", "odd", "padded"])
def test_the_c_encoder_sends_several_legs(tmp_path, port, channels, scans):
    flags = [
        "-std=c99",
        "-pedantic",
        f"-DEDGE_FRAME_CHANNELS={channels}",
        f"-DEDGE_FRAME_PAIRS={scans}",
        f"-I{ENCODER}",
    ]
    program = compile_c(tmp_path / "board", *flags, PARTS / "board.c", ENCODER / "edge_frame.c")
    samples = np.random.default_rng(1).integers(1, 32768, (scans * 10, channels)) / 32768
    wire = subprocess.check_output([program, "8000000"], input=s16(samples))
    greeting = struct.pack("<H", channels) + bytes(2 * channels)
    port.plug(frame(2**32 - 1, greeting + bytes(len(greeting) % 4), version=2))
    with open_source(f"{port.spec},voltage=0+0,current=1+{channels - 1}") as source:
        port.send(wire)
        blocks, rows = source.blocks(), np.zeros((4, 0))
        while rows.shape[1] < len(samples):
            [block] = take(blocks, 1)
            assert not (rows.size and block.lost_s)
            rows = np.hstack([rows, block.rows()[:, block.voltage > 0]])
    np.testing.assert_array_equal(rows.T, samples[:, [0, 1, 0, -1]])


def test_the_documented_example_frame(tmp_path):
    sources = [f"-I{ENCODER}", PARTS / "board.c", ENCODER / "edge_frame.c"]
    program = compile_c(tmp_path / "board", "-DEDGE_FRAME_PAIRS=1", *sources)
    wire = subprocess.check_output([program, "8000000"], input=struct.pack("=hh", 1000, -2))
    assert wire == frame(0, struct.pack("<hh", 1000, -2))
    assert wire.hex(" ") in (ENCODER.parents[1] / "docs" / "reference.md").read_text()


def test_damage_and_overruns_become_gaps_of_the_right_length(board, port):
    wire = bytearray(board(np.full((6400, 2), 0.5), 8_000_000, 3210, 1000))
    wire[10 * FRAME_BYTES + 50] ^= 0x04
    wire[20 * FRAME_BYTES + 3] = 255
    del wire[30 * FRAME_BYTES + 7 : 31 * FRAME_BYTES + 9]
    _, _, found = read_through(port, bytes(wire), (99 - 4) * 64)
    assert found == {640: 64 / 8000, 1216: 64 / 8000, 1792: 128 / 8000, 46 * 64: 1010 / 8000}


def test_a_board_that_restarts_is_a_short_gap(port):
    pair = s16([[0.5, 0.5]])
    _, _, found = read_through(port, frame(0, pair * 200) + frame(0, pair * 200), 400)
    assert list(found) == [200] and found[200] < 30


@pytest.mark.slow
def test_capture_resumes_after_the_port_is_unplugged(port):
    port.plug(frame(0, s16([[0.25, 0]])))
    with open_source(port.spec) as source:
        blocks = source.blocks()
        port.unplug()
        wait_until(lambda: "plugged in" in source.trouble)
        while len(next(blocks).voltage):
            pass
        port.plug(frame(0, s16([[0.5, 0]])))
        (resumed,) = take(blocks, 1)
        assert resumed.voltage[0] == 0.5 and resumed.lost_s >= live.RETRY_S and not source.trouble


def test_a_board_that_comes_back_at_another_rate_is_refused(port):
    port.plug(frame(0, bytes(4)))
    with open_source(port.spec) as source, pytest.raises(SourceError, match="from 8000 to 4000 Hz"):
        port.send(frame(1, bytes(4), 4_000_000))
        take(source.blocks(), 10_000)


def test_a_second_reader_is_refused(port):
    port.plug(frame(0, bytes(4)))
    with open_source(port.spec), pytest.raises(SourceError, match="another program is reading it"):
        open_source(port.spec)


@pytest.mark.parametrize(
    ("greeting", "cause"),
    [
        (b"512,498\r\n", "bytes come, but no frames: check baud="),
        (b"", "check that the board is running"),
        (frame(0, bytes(4), version=3), "version 3"),
        (frame(0, bytes(4), version=2), "version 2 with 0 channels"),
        (frame(0, struct.pack("<6H", 4, 0, 0, 0, 0, 0), version=2), "sends 4 channels; say which is which"),
        (frame(0, bytes(4), millihertz=8000), "in millihertz"),
    ],
)
@pytest.mark.slow
def test_a_port_that_cannot_be_used_says_why(port, monkeypatch, greeting, cause):
    monkeypatch.setattr(live, "SILENCE_S", 3 if greeting else 0.2)
    port.plug(greeting)
    with pytest.raises(SourceError, match=cause):
        open_source(port.spec)


noise = st.lists(st.sampled_from([SYNC, SYNC[:1], b"\x01", b"\xff"]) | st.binary(max_size=20)).map(b"".join)


@settings(max_examples=200)
@given(st.lists(st.tuples(noise, noise, st.none() | st.integers(0, 10_000)), max_size=8), st.integers(1, 400))
def test_fuzzed_streams_give_every_sound_frame_and_no_other(parts, chunk):
    wire, sound = b"", []
    for sequence, (junk, payload, flipped) in enumerate(parts):
        pairs = payload[: min(len(payload) // 4, 255) * 4]
        sent = bytearray(frame(sequence, pairs))
        if flipped is None:
            sound.append((sequence, pairs))
        else:
            sent[flipped // 8 % len(sent)] ^= 1 << flipped % 8
        wire += junk + sent
    wire += bytes(1036)  # Lets a false header at the end run out.
    decoder, found = FrameDecoder(), []
    for start in range(0, len(wire), chunk):
        found += decoder.feed(wire[start : start + chunk])
        assert len(decoder.pending) < 1036
    assert [(each.sequence, each.pairs) for each in found] == sound


def test_a_flood_of_noise_and_sync_words_gives_nothing_and_is_not_kept():
    decoder = FrameDecoder()
    for junk in (np.random.default_rng(2).bytes(4_000_000), (SYNC + b"\x01\xff") * 20_000):
        assert decoder.feed(junk) == [] and len(decoder.pending) < 1036
