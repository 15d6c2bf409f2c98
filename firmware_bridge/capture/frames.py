"""The serial frame format. `firmware_bridge/c/edge_frame.c` writes it, and `serial_port` reads a stream of it.

    sync A5 5A | version u8 | length / 4 u8 | sequence u32 | rate in mHz u32 | samples | CRC-32 of all before it

Numbers are little-endian. docs/reference.md describes the format for those who write their own encoder.
"""

import struct
import zlib
from dataclasses import dataclass

SYNC = b"\xa5\x5a"
FRAME_VERSION = 1
"""Of a frame of two channels."""
WIDE_VERSION = 2
"""Of a frame that begins by stating its channels."""
PAIR_BYTES = 4
_HEADER = struct.Struct("<2sBBII")  # Sync word, version, length in fours of bytes, sequence number, rate in millihertz.
_CRC_BYTES = 4


@dataclass(frozen=True)
class SerialFrame:
    """A frame whose CRC held."""

    version: int
    sequence: int
    """How many scans the converter had taken before this frame's first, modulo 2³²."""
    sample_rate: float
    pairs: bytes
    """All that lies between the header and the CRC. In version 1: voltage, then current, for each scan."""

    @property
    def channels(self) -> int:
        """How many samples a scan has."""
        return int.from_bytes(self.pairs[:2], "little") if self.version == WIDE_VERSION else 2

    @property
    def scans(self) -> bytes:
        """The samples alone, as little-endian 16-bit signed numbers."""
        samples = self.pairs[2:] if self.version == WIDE_VERSION else self.pairs
        return samples[: len(samples) - len(samples) % (2 * self.channels)]


class FrameDecoder:
    """Finds frames in a stream that may start anywhere and hold any damage. It keeps under one frame."""

    def __init__(self) -> None:
        self.pending = b""

    def feed(self, data: bytes) -> list[SerialFrame]:
        """Return the frames that `data` completes."""
        data, frames, at = self.pending + data, [], 0
        while (start := data.find(SYNC, at)) >= 0 and start + _HEADER.size <= len(data):
            _, version, pairs, sequence, millihertz = _HEADER.unpack_from(data, start)
            body, end = start + _HEADER.size, start + _HEADER.size + pairs * PAIR_BYTES
            if end + _CRC_BYTES > len(data):
                break
            if zlib.crc32(data[start:end]) == int.from_bytes(data[end : end + _CRC_BYTES], "little"):
                frames.append(SerialFrame(version, sequence, millihertz / 1000, data[body:end]))
                at = end + _CRC_BYTES
            else:
                at = start + 1  # The length may be what was damaged, so a real frame can begin inside it.
        self.pending = data[start if start >= 0 else max(at, len(data) - 1) :]
        return frames
