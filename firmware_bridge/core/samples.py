"""The stream that every source delivers, live or replayed: blocks of volts and amps at a steady rate.

A supply has one to three *legs*: a single phase, the two halves of a split phase, or three phases. A current *clamp*
sits on each leg, and perhaps on a generator too. Each clamp's current comes with the voltage of the wire that it is on.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]


@dataclass(frozen=True)
class Leg:
    """One clamp's amps and the volts of the wire it is on, both of shape (n,)."""

    voltage: Samples
    current: Samples

    def __getitem__(self, part: slice) -> "Leg":
        """Return a slice of both channels, without copying."""
        return Leg(self.voltage[part], self.current[part])


@dataclass(frozen=True)
class Block:
    """Consecutive samples in volts and amps, all of shape (n,).

    ``voltage`` and ``current`` are the first leg of the supply. Current is positive while the house imports.
    """

    voltage: Samples
    current: Samples
    lost_s: float = 0.0
    """Above zero when samples are missing just before this block: about how long the gap was."""
    other_legs: tuple[Leg, ...] = ()
    """The rest of the supply: one leg for split-phase, two for three-phase."""
    generators: tuple[Leg, ...] = ()
    """Clamps on solar panels or batteries. Their current is positive while they supply the house."""

    @classmethod
    def of(cls, legs: Sequence[Leg], generators: Sequence[Leg] = (), lost_s: float = 0.0) -> "Block":
        """Return a block of one or more legs of the supply."""
        return cls(legs[0].voltage, legs[0].current, lost_s, tuple(legs[1:]), tuple(generators))

    @classmethod
    def joined(cls, run: Sequence["Block"]) -> "Block":
        """Return blocks that follow one another without a gap as one block."""
        rows = np.hstack([block.rows() for block in run])
        return run[0].holding(list(map(Leg, rows[0::2], rows[1::2])), run[0].lost_s)

    @property
    def legs(self) -> tuple[Leg, ...]:
        """Every leg of the supply, the first included."""
        return (Leg(self.voltage, self.current), *self.other_legs)

    @property
    def clamps(self) -> tuple[Leg, ...]:
        """The legs of the supply, then the generators."""
        return (*self.legs, *self.generators)

    @property
    def channels(self) -> list[Samples]:
        """The voltage and then the current of each of `clamps`."""
        channels = [self.voltage, self.current]
        for leg in (*self.other_legs, *self.generators):
            channels += (leg.voltage, leg.current)
        return channels

    def rows(self) -> Samples:
        """Return a copy of `channels`, in shape (2 × clamps, n)."""
        return np.array(self.channels)

    def holding(self, clamps: Sequence[Leg], lost_s: float) -> "Block":
        """Return a block with as many legs and generators as this one, and other samples."""
        count = 1 + len(self.other_legs)
        return Block.of(clamps[:count], clamps[count:], lost_s)

    def __getitem__(self, part: slice) -> "Block":
        """Return a slice of every channel, without copying. Only a slice from sample 0 keeps ``lost_s``."""
        start, _, _ = part.indices(len(self.voltage))
        return self.holding([leg[part] for leg in self.clamps], self.lost_s if start == 0 else 0.0)


class Source(Protocol):
    """Anything that delivers blocks at a steady rate."""

    @property
    def sample_rate(self) -> float:
        """Samples a second on each channel; it need not be a whole number."""

    def blocks(self) -> Iterator[Block]:
        """Yield blocks of any size until the source ends."""


def true_runs(flags: NDArray[np.bool_]) -> list[list[int]]:
    """Return the start and the stop of each unbroken run of true flags."""
    runs: list[list[int]] = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()
    return runs
