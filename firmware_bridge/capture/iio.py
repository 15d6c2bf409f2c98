"""A Linux IIO converter, such as the ADE9000, read through its buffer.

The layout is that of the kernel's Documentation/iio/iio_devbuf.rst.
"""

import errno
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from firmware_bridge.capture.device import read_some
from firmware_bridge.capture.scans import Scans, Word
from firmware_bridge.capture.spec import MAX_RATE, MIN_RATE, Spec
from firmware_bridge.core.errors import SourceError
from firmware_bridge.core.samples import Block

SYSFS = Path("/sys/bus/iio/devices")
NODES = Path("/dev")
BUFFER_SCANS = 1 << 16
"""Two seconds at 32 kHz. The kernel would round any other length up to a power of two."""
_ADE9000_RATES = {"sinc4": 32_000.0, "sinc4+lp": 8_000.0}
"""By `filter_type`, from the data sheet. The driver has no `sampling_frequency`."""
_ADE9000_PHASES = [{f"voltage{phase}", f"current{phase}"} for phase in range(3)]
_TYPE = re.compile(r"(le|be):([suf])(\d+)/(8|16|32|64)(?:>>(\d+))?")


class Iio:
    """Some channels of one device."""

    clocked = True
    if_silent = "check that the device has a trigger, in trigger/current_trigger under /sys/bus/iio/devices"

    def __init__(self, spec: Spec) -> None:
        folder = _find(spec)
        if (folder / "buffer0").is_dir():  # Since Linux 5.11.
            self._buffer = elements = folder / "buffer0"
        else:
            self._buffer, elements = folder / "buffer", folder / "scan_elements"
        offered = sorted(path.name[3:-3] for path in elements.glob("in_*_en"))
        channels = _channels(spec, offered)
        enabled = _enabled(folder, channels, offered)
        self.sample_rate = _rate(spec, folder, channels[0])
        self._scans = _scans(spec, elements, channels, enabled)
        # The node admits one reader, so opening it first keeps us from reconfiguring a device that is in use.
        self._descriptor = os.open(NODES / folder.name, os.O_NONBLOCK)
        try:
            self._start(elements, enabled)
        except OSError:
            self.close()
            raise
        self._read_s = time.monotonic()

    def read(self) -> list[Block]:
        capacity = BUFFER_SCANS * self._scans.size
        data = read_some(self._descriptor, capacity)
        before_s, self._read_s = self._read_s, time.monotonic()
        if data == b"":
            raise OSError(errno.ENODEV, "the device has gone")
        blocks = self._scans.feed(data or b"")
        if data and len(data) == capacity:  # A full buffer drops the newest scans, and says nothing.
            lost_s = self._read_s - before_s - BUFFER_SCANS / self.sample_rate
            blocks += self._scans.feed(b"", max(lost_s, 1 / self.sample_rate))
        return blocks

    def close(self) -> None:
        with suppress(OSError):  # An unplugged device has no files left.
            (self._buffer / "enable").write_text("0")
        os.close(self._descriptor)

    def _start(self, elements: Path, channels: Sequence[str]) -> None:
        (self._buffer / "enable").write_text("0")
        for switch in elements.glob("in_*_en"):
            switch.write_text("0")
        for channel in channels:
            (elements / f"in_{channel}_en").write_text("1")
        (self._buffer / "length").write_text(str(BUFFER_SCANS))
        try:
            (self._buffer / "enable").write_text("1")
        except OSError as error:
            raise OSError(f"the driver will not start ({error.strerror}); {self.if_silent}") from error


def _find(spec: Spec) -> Path:
    """Return the device's folder. Its number can change when it is plugged in again; its name cannot."""
    names = {path.parent: path.read_text().strip() for path in sorted(SYSFS.glob("iio:device*/name"))}
    if (numbered := SYSFS / f"iio:{spec.target}").is_dir():
        return numbered
    if len(named := [folder for folder, name in names.items() if name == spec.target]) == 1:
        return named[0]
    present = ", ".join(f"{folder.name} ({name})" for folder, name in names.items())
    fix = f"choose from {present}" if present else f"{SYSFS} has none, so load the converter's driver"
    raise SourceError(f"{spec} names no single device; {fix}")


def _channels(spec: Spec, offered: Sequence[str]) -> list[str]:
    if not offered:
        raise SourceError(f"{spec} has no buffer, so its driver cannot stream; use another converter")
    default = "current0" if "current0" in offered else "voltage1"
    channels = [name or default for name in spec.layout.channels]
    if len(set(channels) & set(offered)) < len(channels):
        raise SourceError(
            f"{spec} cannot give {' and '.join(channels)}; set voltage= and current= to "
            f"{'two' if len(channels) == 2 else 'some'} of {', '.join(offered)}"
        )
    return channels


def _attribute(folder: Path, name: str) -> str:
    return (folder / name).read_text().strip() if (folder / name).exists() else ""


def _is_ade9000(folder: Path) -> bool:
    return _attribute(folder, "name") == "ade9000"


def _enabled(folder: Path, channels: Sequence[str], offered: Sequence[str]) -> list[str]:
    """Return the channels to switch on. The ADE9000's driver streams one phase or all three, and no other choice."""
    everything = set().union(*_ADE9000_PHASES)
    if _is_ade9000(folder) and set(channels) not in _ADE9000_PHASES and everything <= set(offered):
        return sorted(everything | set(channels))
    return list(channels)


def _rate(spec: Spec, folder: Path, channel: str) -> float:
    if spec.options["rate"]:
        return spec.number("rate", MIN_RATE, MAX_RATE)
    for prefix in (f"in_{channel}_", f"in_{channel.rstrip('0123456789')}_", "in_", ""):
        if (attribute := folder / f"{prefix}sampling_frequency").exists():
            if MIN_RATE <= (rate := float(attribute.read_text())) <= MAX_RATE:
                return rate
            raise SourceError(f"{attribute} is {rate:g}; set it from {MIN_RATE:g} to {MAX_RATE:g}")
    if _is_ade9000(folder) and (filtering := _attribute(folder, "filter_type")) in _ADE9000_RATES:
        return _ADE9000_RATES[filtering]
    raise SourceError(f"{spec} does not report its sample rate; state it, as in {spec},rate=8000")


def _scans(spec: Spec, elements: Path, channels: Sequence[str], enabled: Sequence[str]) -> Scans:
    """Lay the enabled channels out in the order of their indices, each aligned to its own size."""
    placed, end = {}, 0
    for channel in sorted(enabled, key=lambda name: int((elements / f"in_{name}_index").read_text())):
        text = (elements / f"in_{channel}_type").read_text().strip()
        if not (match := _TYPE.fullmatch(text.lower())):
            raise SourceError(f"{spec}: {channel} has type {text}, not one number a scan; choose another")
        order, kind, bits, storage, shift = match.groups("0")
        word = Word(int(storage) // 8, int(bits), kind, int(shift), "<" if order == "le" else ">")
        end += -end % word.size
        placed[channel] = (end, word)
        end += word.size
    end += -end % max(word.size for _, word in placed.values())
    return Scans(end, spec.layout, [placed[channel] for channel in channels])
