"""Read an MCP3008 in timed bursts: `spi_bursts.py DEVICE CLOCK_HZ CHANNEL...`.

The chip has no clock or buffer, so a wait for the interpreter's lock would be a hole in the waveform. This
therefore runs as a process of its own, on the standard library alone. Each burst goes to standard output as
its start and end in nanoseconds, then the chip's replies.
"""

import ctypes
import errno
import fcntl
import os
import struct
import sys
import time
from collections.abc import Sequence

_MOST_TRANSFERS = 32
"""spidev pads each transfer to as much as 128 bytes on arm64, and by default takes 4096 bytes a message."""
REPLY_BYTES = 3
_BURSTS_A_WRITE = 32
_TRANSFER = struct.Struct("=QQIIHBB4x")  # struct spi_ioc_transfer, in linux/spi/spidev.h.
_SPI_IOC_WR_MODE = 0x40016B01
_SPI_IOC_MESSAGE = 0x40006B00  # The message's size goes in from bit 16.


def transfers(channels: int) -> int:
    """Return how many conversions a burst holds: a whole number of turns through the channels."""
    return _MOST_TRANSFERS // channels * channels


def stream(device: str, clock_hz: int, channels: Sequence[int]) -> None:
    """Convert the channels in turn, for ever."""
    descriptor = os.open(device, os.O_RDWR)
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    fcntl.ioctl(descriptor, _SPI_IOC_WR_MODE, b"\0")
    count = transfers(len(channels))
    asked = b"".join(bytes([1, (8 + channel) << 4, 0]) for channel in channels) * (count // len(channels))
    requests, replies = ctypes.create_string_buffer(asked, len(asked)), ctypes.create_string_buffer(len(asked))
    message = bytearray()
    for index in range(count):
        sent, received = (ctypes.addressof(buffer) + index * REPLY_BYTES for buffer in (requests, replies))
        # Each conversion needs the chip selected anew. On the last transfer the flag would mean the opposite.
        deselect = index < count - 1
        message += _TRANSFER.pack(sent, received, REPLY_BYTES, clock_hz, 0, 8, deselect)
    while True:
        bursts = bytearray()
        for _ in range(_BURSTS_A_WRITE):
            start_ns = time.monotonic_ns()
            fcntl.ioctl(descriptor, _SPI_IOC_MESSAGE | len(message) << 16, message)
            bursts += struct.pack("<qq", start_ns, time.monotonic_ns()) + replies.raw
        sys.stdout.buffer.write(bursts)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    try:
        stream(sys.argv[1], int(sys.argv[2]), [int(channel) for channel in sys.argv[3:]])
    except OSError as error:
        sys.exit("it is not a spidev device; give /dev/spidevB.C" if error.errno == errno.ENOTTY else error.strerror)
