"""A device, read by a thread of its own, that is opened again whenever it fails.

    Device.read -> (reading thread) -> Backlog -> (the caller's thread) -> calibration -> LiveSource.blocks

Hardware cannot wait, so the reading thread does nothing else. Whatever is missed, while the device is away or the
caller is slow, reaches the caller as the `lost_s` of the next block, and is never spliced over.
"""

import errno
import logging
import os
import pkgutil
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from firmware_bridge.capture.backlog import Backlog
from firmware_bridge.capture.calibration import Calibration, calibrated
from firmware_bridge.capture.spec import Spec
from firmware_bridge.core.errors import SourceError
from firmware_bridge.core.samples import Block, Source

if TYPE_CHECKING:  # Devices need Unix, and reading a recording must not.
    from firmware_bridge.capture.device import Device

BACKLOG_SAMPLES = 1_000_000
"""8 MB a clamp: 20 s at 48 kHz, two minutes at 8 kHz."""
SILENCE_S = 10.0
"""A device that is quiet for this long has failed. Opening a port resets some boards, for a few seconds."""
RETRY_S = 0.5
_DEVICES = {
    "alsa": "pcm:SoundCard",
    "pcm": "pcm:Pipe",
    "iio": "iio:Iio",
    "mcp3008": "mcp3008:Mcp3008",
    "serial": "serial_port:SerialPort",
}
_IN_USE = "another program is reading it; stop that one, which may be the meter"
_FIXES = {
    errno.EACCES: "add this user to the group that owns the device (audio, dialout or spi), and log in again",
    errno.EBUSY: _IN_USE,
    errno.EAGAIN: _IN_USE,
    errno.ENOENT: "check the name, and that it is plugged in and enabled",
}
log = logging.getLogger(__name__)


def open_source(spec: str, calibration: Calibration | None = None) -> "LiveSource":
    """Start capturing. With no calibration and no scales in `spec`, samples are fractions of full scale.

    Args:
        spec: `KIND:TARGET,option=value,...`, such as `alsa:plughw:1,0`. docs/sources.md lists the kinds.
        calibration: Turns samples into volts and amps. It replaces any scales in `spec`.

    Returns:
        The source. Close it, or use it in a `with` block.

    Raises:
        SourceError: `spec` is not valid, or the device cannot be opened.
    """
    parsed = Spec.parse(spec)
    return LiveSource(parsed, calibration or parsed.calibration or Calibration())


class LiveSource:
    """A `Source` that captures from the moment it is made, until it is closed or its `blocks` are dropped.

    Args:
        spec: The device and its options. `open_source` takes the same as text.
        calibration: Turns its samples into volts and amps.

    Raises:
        SourceError: The device cannot be opened.
    """

    def __init__(self, spec: Spec, calibration: Calibration) -> None:
        self.spec = spec
        self.calibration = calibration
        self.trouble = ""
        """Why the device is away, while it is."""
        self._closed = threading.Event()
        self._failure: Exception | None = None
        try:
            device, first = self._open()
        except OSError as error:
            raise SourceError(f"{spec}: {_explain(error)}") from error
        self.sample_rate = device.sample_rate
        empty = spec.layout.block([np.zeros(0, np.float32)] * len(spec.layout.channels))
        self._backlog = Backlog(self.sample_rate, BACKLOG_SAMPLES, empty)
        self._heard_s = time.monotonic()
        self._reader = threading.Thread(target=self._capture, args=(device, first), name="capture", daemon=True)
        self._reader.start()

    def blocks(self) -> Iterator[Block]:
        """Yield calibrated blocks. While nothing comes they are empty, so that the caller can still act."""
        with closing(self):
            yield from calibrated(iter(self._backlog.take, None), self.spec.layout, self.calibration, self.sample_rate)
        if self._failure:
            raise self._failure

    def close(self) -> None:
        """Stop capturing and let go of the device. Any thread may call this."""
        self._closed.set()
        self._backlog.end()
        self._reader.join()

    def __enter__(self) -> "LiveSource":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _capture(self, device: "Device", first: list[Block]) -> None:
        try:
            while True:
                try:
                    with closing(device):
                        self._pump(device, first)
                except OSError as error:
                    if not device.clocked:
                        raise SourceError(f"{self.spec}: {_explain(error)}") from error
                    self.trouble = _explain(error)
                    log.warning("%s: %s. Waiting for it to come back.", self.spec, self.trouble)
                device, first = self._reopen()
        except EOFError:
            pass
        except Exception as error:  # The consumer raises it, after the samples that came before.
            self._failure = error
        finally:
            self._backlog.end()

    def _pump(self, device: "Device", blocks: list[Block]) -> None:
        while True:
            if device.sample_rate != self.sample_rate:
                raise SourceError(
                    f"{self.spec} changed its rate from {self.sample_rate:g} to {device.sample_rate:g} Hz; "
                    "start the meter again"
                )
            self._heard_s = time.monotonic()
            for block in blocks:
                self._backlog.put(block, wait=not device.clocked)
            blocks = self._next(device)

    def _next(self, device: "Device") -> list[Block]:
        deadline_s = time.monotonic() + SILENCE_S
        while not self._closed.is_set():
            late = time.monotonic() > deadline_s  # Decided first: we may be the ones who were held up.
            if blocks := device.read():
                return blocks
            if late and device.clocked:
                raise TimeoutError(f"no samples for {SILENCE_S:g} s; {device.if_silent}")
        raise EOFError

    def _open(self) -> tuple["Device", list[Block]]:
        """Return the device with its first samples, which prove that it works."""
        reader = _DEVICES.get(self.spec.kind, "plugin:PluginDevice")
        device: Device = pkgutil.resolve_name(f"{__package__}.{reader}")(self.spec)
        try:
            return device, self._next(device) if device.clocked else []
        except BaseException:
            device.close()
            raise

    def _reopen(self) -> tuple["Device", list[Block]]:
        while not self._closed.wait(RETRY_S):
            try:
                device, first = self._open()
            except (OSError, SourceError) as error:
                self.trouble = _explain(error)
                continue
            covered_s = sum(block.lost_s + len(block.voltage) / self.sample_rate for block in first)
            lost_s = max(time.monotonic() - self._heard_s - covered_s, RETRY_S)
            self.trouble = ""
            log.info("%s is back; %.1f s were lost.", self.spec, lost_s)
            return device, [replace(first[0], lost_s=lost_s), *first[1:]]
        raise EOFError


def first_seconds(source: Source, seconds: float) -> Iterator[Block]:
    """Yield blocks until that long has passed, gaps included. A source that has gone silent ends too."""
    left, heard_s = round(seconds * source.sample_rate), time.monotonic()
    for block in source.blocks():
        if (left := left - round(block.lost_s * source.sample_rate)) <= 0:
            return
        yield block[:left]
        if (left := left - len(block.voltage)) <= 0:
            return
        if len(block.voltage):
            heard_s = time.monotonic()
        elif time.monotonic() - heard_s > max(left / source.sample_rate, SILENCE_S):
            return


def _explain(error: Exception) -> str:
    """Add the fix. Errors from child programs and pyserial carry their number only as words."""
    for number, fix in _FIXES.items():
        if (cause := os.strerror(number)) in str(error):
            return f"{cause}; {fix}"
    return str(error)
