"""A microcontroller that sends `frames` over USB serial or a UART. Their sequence numbers show what was lost.

This is the `Device` that `live` reads. `frames` finds whole frames in the bytes, and `scans` decodes their samples.
"""

import errno
import time

import serial

from firmware_bridge.capture.device import read_some
from firmware_bridge.capture.frames import FRAME_VERSION, WIDE_VERSION, FrameDecoder, SerialFrame
from firmware_bridge.capture.scans import Scans, Word
from firmware_bridge.capture.spec import MAX_RATE, MIN_RATE, Spec
from firmware_bridge.core.errors import SourceError
from firmware_bridge.core.samples import Block

_MAX_CHANNELS = 16
_LONGEST_SKIP_S = 60.0  # A longer jump in the sequence number, or one backwards, is a board that restarted.


class SerialPort:
    """The board states its own sample rate and how many channels it has, in every frame."""

    clocked = True

    def __init__(self, spec: Spec) -> None:
        self.sample_rate = 0.0
        self.if_silent = "check that the board is running, and that this is its port"
        self._spec = spec
        spec.channel_numbers(_MAX_CHANNELS)
        self._port = serial.Serial(spec.target, spec.whole("baud", 9600, 12_000_000), exclusive=True)
        self._decoder = FrameDecoder()
        self._scans: Scans | None = None
        self._expected: int | None = None
        self._heard_s = time.monotonic()

    def read(self) -> list[Block]:
        if (data := read_some(self._port.fileno())) == b"":
            raise OSError(errno.ENODEV, "the port has gone")
        if data is None:
            return []
        self.if_silent = "bytes come, but no frames: check baud=, and that the board uses edge_frame.c"
        runs: list[tuple[bytearray, float]] = []
        for frame in self._decoder.feed(data):
            self._check(frame)
            scans = self._scans_of(frame)
            if (lost_s := self._lost_before(frame)) or not runs:
                runs.append((bytearray(), lost_s))
            runs[-1][0].extend(frame.scans)
        return [block for samples, lost_s in runs for block in scans.feed(bytes(samples), lost_s)]

    def close(self) -> None:
        self._port.close()

    def _check(self, frame: SerialFrame) -> None:
        if frame.version not in (FRAME_VERSION, WIDE_VERSION):
            raise SourceError(
                f"{self._spec} sends frames of version {frame.version}, and this release reads versions "
                f"{FRAME_VERSION} and {WIDE_VERSION}; upgrade, or build the firmware with this release's edge_frame.c"
            )
        if not 2 <= frame.channels <= _MAX_CHANNELS:
            raise SourceError(
                f"{self._spec} sends frames of version {frame.version} with {frame.channels} channels; "
                f"set EDGE_FRAME_CHANNELS from 2 to {_MAX_CHANNELS}"
            )
        if not MIN_RATE <= frame.sample_rate <= MAX_RATE:
            raise SourceError(
                f"{self._spec} states {frame.sample_rate:g} Hz, outside {MIN_RATE:g} to {MAX_RATE:g}; "
                "edge_frame_init takes the rate in millihertz"
            )
        self.sample_rate = frame.sample_rate

    def _scans_of(self, frame: SerialFrame) -> Scans:
        if self._scans is None:
            if frame.channels > 2 and not self._spec.names_channels:
                raise SourceError(
                    f"{self._spec} sends {frame.channels} channels; say which is which, counting from 0, as in "
                    ",voltage=0+2,current=1+3"
                )
            places = [(2 * number, Word(2, 16)) for number in self._spec.channel_numbers(frame.channels)]
            self._scans = Scans(2 * frame.channels, self._spec.layout, places)
        if self._scans.size != 2 * frame.channels:
            raise SourceError(f"{self._spec} now sends {frame.channels} channels; start the meter again")
        return self._scans

    def _lost_before(self, frame: SerialFrame) -> float:
        skipped = 0 if self._expected is None else (frame.sequence - self._expected) % 2**32
        self._expected = frame.sequence + len(frame.scans) // (2 * frame.channels)
        before_s, self._heard_s = self._heard_s, time.monotonic()
        if (lost_s := skipped / frame.sample_rate) <= _LONGEST_SKIP_S:
            return lost_s
        return max(self._heard_s - before_s, 1 / frame.sample_rate)
