"""Raw PCM, from a sound card through `arecord`, or from a pipe.

Both are a `Device` for `live`, and leave the decoding to `scans`. PCM has no header, so its rate, format and channels
are only what the source's options say. A wrong one shows later, as a finding of `faults`.
"""

import fcntl
import os
import shutil
import time
from pathlib import Path

import numpy as np

from firmware_bridge.capture.device import POLL_S, Child, read_some, widen_pipe
from firmware_bridge.capture.scans import Scans, Word, has_one_signal
from firmware_bridge.capture.spec import MAX_RATE, MIN_RATE, Spec
from firmware_bridge.core.errors import SourceError
from firmware_bridge.core.samples import Block

_FORMATS = {
    "s16_le": Word(2, 16),
    "s24_3le": Word(3, 24),
    "s24_le": Word(4, 24),
    "s32_le": Word(4, 32),
    "float_le": Word(4, 32, "f"),
}
_MAX_CHANNELS = 32
_FLOAT_LIMIT = 1e6  # Floats may be volts already; integers misread as floats go far beyond this.


class SoundCard:
    """An ALSA capture device."""

    clocked = True
    if_silent = "check the card's name with `arecord -l`"

    def __init__(self, spec: Spec) -> None:
        self.sample_rate = float(spec.whole("rate", MIN_RATE, MAX_RATE))
        self._spec = spec
        self._scans = _scans(spec)
        if not shutil.which("arecord"):
            raise SourceError(f"{spec} needs arecord; install it with: sudo apt install alsa-utils")
        self._arecord = Child(
            [
                "arecord",
                "--quiet",
                "--fatal-errors",  # Or it splices the stream after an overrun, and we cannot tell where.
                "--file-type=raw",
                f"--device={spec.target}",
                f"--format={spec.options['format'].upper()}",
                f"--channels={spec.whole('channels', 2, _MAX_CHANNELS)}",
                f"--rate={self.sample_rate:.0f}",
            ]
        )

    def read(self) -> list[Block]:
        return _refusing_mono(self._spec, self._scans.feed(self._arecord.read()))

    def close(self) -> None:
        self._arecord.close()


class Pipe:
    """Standard input, a file, or a named pipe, which outlives its writers."""

    clocked = False
    if_silent = "check the program that writes to the pipe"

    def __init__(self, spec: Spec) -> None:
        self.sample_rate = spec.number("rate", MIN_RATE, MAX_RATE)
        self._spec = spec
        self._scans = _scans(spec)
        self._named = spec.target != "-" and Path(spec.target).resolve().is_fifo()
        self._descriptor = os.dup(0) if spec.target == "-" else os.open(spec.target, os.O_NONBLOCK)
        self._heard_s: float | None = None
        self._new_writer = True
        try:
            if self._named:  # Two readers would each get half of the samples.
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            self.close()
            raise
        widen_pipe(self._descriptor)

    def read(self) -> list[Block]:
        data = read_some(self._descriptor)
        if data == b"":
            if not self._named:
                raise EOFError
            self._new_writer = True
            time.sleep(POLL_S)
        if not data:
            return []
        if self._new_writer and data.startswith((b"RIFF", b"fLaC")):
            raise SourceError(
                f"{self._spec} holds an audio file, not raw samples; give arecord `-t raw`, or name a saved "
                "file without pcm:"
            )
        now_s = time.monotonic()
        lost_s = now_s - self._heard_s if self._new_writer and self._heard_s is not None else 0.0
        self._heard_s, self._new_writer = now_s, False
        blocks = self._scans.feed(data, lost_s)
        if not all((np.abs(block.rows()) < _FLOAT_LIMIT).all() for block in blocks):
            raise SourceError(f"{self._spec} does not hold float_le samples; set format= to what is written")
        return _refusing_mono(self._spec, blocks)

    def close(self) -> None:
        os.close(self._descriptor)


def _scans(spec: Spec) -> Scans:
    if (word := _FORMATS.get(spec.options["format"].lower())) is None:
        raise SourceError(f"{spec}: format must be one of {', '.join(_FORMATS)}, not {spec.options['format']!r}")
    channels = spec.whole("channels", 2, _MAX_CHANNELS)
    places = [(number * word.size, word) for number in spec.channel_numbers(channels)]
    return Scans(channels * word.size, spec.layout, places)


def _refusing_mono(spec: Spec, blocks: list[Block]) -> list[Block]:
    if any(map(has_one_signal, blocks)):
        raise SourceError(
            f"{spec} gives the same samples for voltage and current, so the input is mono and plughw has copied "
            "it; use a card with a stereo line input, since a microphone input is usually mono"
        )
    return blocks
