"""An MCP3008 on SPI. Its bursts are timed by software, so they are resampled onto a steady clock.

`spi_bursts` talks to the chip from a child process. This is the `Device` that `live` reads, at the other end of the
pipe.
"""

import math
import sys

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.capture import spi_bursts
from firmware_bridge.capture.device import Child
from firmware_bridge.capture.spec import MIN_RATE, Spec
from firmware_bridge.core.errors import SourceError
from firmware_bridge.core.samples import Block

_CLOCKS_A_CHANNEL_HZ = 50_000  # 24 clocks a conversion: about 2,000 of each channel a second.
_BRIDGED_S = 0.001  # A straight line across this much of a 60 Hz wave is within 2% of its peak.
_LATE_S = 0.0003  # A burst that overran by more was interrupted, so its samples' times are unknown.


class Mcp3008:
    """Two to eight single-ended channels of one chip."""

    clocked = True
    if_silent = "check that the path is a spidev device"

    def __init__(self, spec: Spec) -> None:
        self.sample_rate = spec.number("rate", MIN_RATE, 50_000)
        channels, clock_hz = spec.channel_numbers(8), spec.whole("clock", 200_000, 3_600_000)
        if clock_hz < (least_hz := len(channels) * _CLOCKS_A_CHANNEL_HZ):
            raise SourceError(f"{spec}: {len(channels)} channels need clock={least_hz} or more")
        self._layout, self._count = spec.layout, len(channels)
        replies = (spi_bursts.transfers(self._count), spi_bursts.REPLY_BYTES)
        self._burst = np.dtype([("start_ns", "<i8"), ("end_ns", "<i8"), ("replies", "u1", replies)])
        numbers = map(str, [clock_hz, *channels])
        self._child = Child([sys.executable, "-I", "-S", spi_bursts.__file__, spec.target, *numbers])
        self._rest = b""
        self._previous = np.zeros((2, 0))
        """The times and values of the last two turns through the channels, which the next burst joins on to."""
        self._next_tick: int | None = None

    def read(self) -> list[Block]:
        data = self._rest + self._child.read()
        bursts = np.frombuffer(data, self._burst, len(data) // self._burst.itemsize)
        self._rest = data[bursts.nbytes :]
        if not len(bursts):
            return []
        conversions = np.hstack([self._previous, _conversions(bursts)])
        self._previous = conversions[:, -2 * self._count :]
        gaps = np.flatnonzero(np.diff(conversions[0]) > _BRIDGED_S) + 1
        runs = np.split(conversions, gaps[gaps % self._count == 0], axis=1)
        return [block for run in runs for block in self._resample(*run.reshape(2, -1, self._count))]

    def close(self) -> None:
        self._child.close()

    def _resample(self, times_s: NDArray[np.float64], values: NDArray[np.float64]) -> list[Block]:
        """Read every channel at the same ticks, which takes out the skew. Both arguments are turns × channels."""
        first = math.ceil(times_s[0, -1] * self.sample_rate)
        expected = first if self._next_tick is None else self._next_tick
        first, end = max(first, expected), math.ceil(times_s[-1, 0] * self.sample_rate)
        if first >= end:
            return []
        self._next_tick = end
        ticks_s = np.arange(first, end) / self.sample_rate
        rows = [np.interp(ticks_s, *channel).astype(np.float32) for channel in zip(times_s.T, values.T, strict=True)]
        return [self._layout.block(rows, (first - expected) / self.sample_rate)]


def _conversions(bursts: NDArray[np.void]) -> NDArray[np.float64]:
    """Return a row of times and a row of values, with the channels in turn."""
    start_s, length_s = bursts["start_ns"] / 1e9, (bursts["end_ns"] - bursts["start_ns"]) / 1e9
    even = length_s <= np.median(length_s) + _LATE_S
    replies = bursts["replies"][even]
    shares = (np.arange(replies.shape[1]) + 0.5) / replies.shape[1]
    times_s = start_s[even, None] + length_s[even, None] * shares
    codes = (replies[..., 1] & 3) * 256.0 + replies[..., 2]  # The value is a reply's last ten bits.
    return np.stack([times_s.ravel(), codes.ravel() / 512 - 1])
