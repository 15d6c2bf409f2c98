"""Interleaved binary samples, as `pcm`, `iio` and `serial_port` receive them. A *scan* is a sample of each channel.

A device says where its channels lie in a scan, and gets back blocks in fractions of full scale, paired up by its
`Layout`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.capture.layout import Layout
from firmware_bridge.core.samples import Block, Samples

_FEW_LEVELS = 16  # Two dead inputs may well be equal.


@dataclass(frozen=True)
class Word:
    """How one sample is stored."""

    size: int
    """In bytes."""
    bits: int
    kind: str = "s"
    """`s` is signed, `u` unsigned, `f` floating point."""
    shift: int = 0
    order: str = "<"

    def decode(self, stored: NDArray[np.uint8]) -> Samples:
        """Turn samples × bytes into fractions of full scale. An unsigned converter's zero is mid-scale."""
        if self.kind == "f":
            return stored.copy().view(f"{self.order}f{self.size}")[:, 0].astype(np.float32)
        # The bits are moved to the top of a 64-bit word, which drops the padding and extends the sign at once.
        wide = np.zeros((len(stored), 8), np.uint8)
        wide[:, : self.size] = stored if self.order == "<" else stored[:, ::-1]
        at_top = (wide.view("<u8")[:, 0] >> np.uint64(self.shift)) << np.uint64(64 - self.bits)
        if self.kind == "u":
            at_top ^= np.uint64(1 << 63)
        return np.asarray(at_top.view(np.int64) / 2.0**63, np.float32)


class Scans:
    """Cuts a stream of bytes into scans, each one sample of every channel, and picks our channels."""

    def __init__(self, size: int, layout: Layout, places: Sequence[tuple[int, Word]]) -> None:
        """`size` is in bytes. Each of the layout's channels has a place: its offset in the scan, and its word."""
        self.size = size
        self._layout, self._places = layout, places
        self._rest = b""

    def feed(self, data: bytes, lost_s: float = 0.0) -> list[Block]:
        """Return the whole scans so far, if any. After a gap, `data` must begin with a new scan."""
        data = data if lost_s else self._rest + data
        count = len(data) // self.size
        self._rest = data[count * self.size :]
        rows = np.frombuffer(data, np.uint8, count * self.size).reshape(count, self.size)
        channels = [word.decode(rows[:, at : at + word.size]) for at, word in self._places]
        return [self._layout.block(channels, lost_s)] if count or lost_s else []


def has_one_signal(block: Block) -> bool:
    """Whether a raw current is its voltage again, sample for sample, as when mono is made into stereo."""
    copied = (leg.voltage for leg in block.clamps if np.array_equal(leg.voltage, leg.current))
    return any(len(np.unique(samples)) > _FEW_LEVELS for samples in copied)
