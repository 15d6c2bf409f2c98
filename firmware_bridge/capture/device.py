"""What each kind of live source provides to `live`, and the reading of pipes and child programs that they share.

`live` makes a `Device` from a `Spec`, reads it from one thread, and makes a new one after a failure. So a device needs
no lock, no retry and no calibration of its own.
"""

import fcntl
import os
import select
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

from firmware_bridge.core.samples import Block

POLL_S = 0.2
"""The longest that one read waits, and so how soon a source notices that it was closed."""
_PIPE_BYTES = 1 << 20  # The largest pipe that Linux gives an ordinary user: 5 s of 48 kHz stereo.
_READ_BYTES = 1 << 16  # Decoding takes ten times as much memory.
_TRICKLE_BYTES = 1024


class Device(Protocol):
    """One opening of a device. Its blocks are in fractions of the converter's full scale, from -1 to 1."""

    sample_rate: float
    """Known by the time of the first block."""
    clocked: bool
    """Hardware sets the pace: it cannot be made to wait, and silence means that it has failed."""
    if_silent: str
    """What to check when no samples come."""

    def read(self) -> list[Block]:
        """Return what has arrived. Raise OSError if opening it again may help, and EOFError at the end."""

    def close(self) -> None:
        """Let go of the device."""


def read_some(descriptor: int, limit: int = _READ_BYTES) -> bytes | None:
    """Return the bytes that are waiting: empty at the end of the stream, None if none came in time."""
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    if not poll.poll(POLL_S * 1000):
        return None
    try:
        data = os.read(descriptor, limit)
    except BlockingIOError:
        return None
    if 0 < len(data) < _TRICKLE_BYTES:
        time.sleep(0.02)  # Waking for every few samples would cost more than the signal processing.
    return data


def widen_pipe(descriptor: int) -> None:
    """Let the kernel hold seconds of samples, for when something keeps the interpreter from us."""
    with suppress(OSError, AttributeError):  # Not a pipe, over the user's quota, or not Linux.
        fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


class Child:
    """A program that writes samples to its standard output, and its reason for stopping to standard error."""

    def __init__(self, command: Sequence[str]) -> None:
        self._complaints = tempfile.TemporaryFile()  # noqa: SIM115  A pipe could fill and stall the child.
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self._complaints,
            start_new_session=True,  # Ctrl-C is for us. If we die, the closed pipe ends the child.
        )
        assert self._process.stdout
        self._output = self._process.stdout
        widen_pipe(self._output.fileno())

    def read(self) -> bytes:
        """Return what it has written, which may be nothing."""
        if (data := read_some(self._output.fileno())) == b"":
            self._complaints.seek(0)
            lines = self._complaints.read().decode(errors="replace").strip().splitlines()
            raise OSError(" ".join(lines[-4:]) or "the capturing program ended")
        return data or b""

    def close(self) -> None:
        """End it."""
        self._process.kill()
        self._process.wait()
        self._output.close()
        self._complaints.close()
