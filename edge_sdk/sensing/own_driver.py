"""Samples from a program's own driver, which no calibration or device check has seen.

A mistake in the program shows in the first fifth of a second, and would make every figure wrong, so it is refused.
What can come and go, such as an outage or clipping, is only reported, as it is for a device.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from edge_sdk.io.store.meter import MeterStore
from edge_sdk.sensing.sources import Checks
from firmware_bridge.capture.faults import MAINS_V, find_faults
from firmware_bridge.capture.snapshots import SNAPSHOT_S, Snapshot, Snapshots
from firmware_bridge.core.errors import SourceError
from firmware_bridge.core.samples import Block, Leg, Samples

Given = Block | Sequence[ArrayLike]
"""A block, or a pair of arrays: volts and then amps."""


class OwnDriver(Checks):
    """Turns what a program gives into blocks, and examines them. Call `close` at the end."""

    def __init__(self, store: MeterStore, sample_rate: float) -> None:
        super().__init__(store, sample_rate)
        self._first: Snapshots | None = Snapshots(sample_rate)

    def block(self, given: Given) -> Block:
        """Return the samples as a block of float32.

        Raises:
            SourceError: They are not two rows of volts and amps, or the stream's start shows a mistake.
        """
        block = _as_block(given)
        if self._first and (taken := self._first.feed(block[: round(2 * SNAPSHOT_S * self._sample_rate)])):
            if mistake := next(_mistakes(taken[0][0], self._sample_rate), ""):
                raise SourceError(mistake)
            self._first = None
        self.feed(block)
        return block


def _as_block(given: Given) -> Block:
    if isinstance(given, Block):
        if all(_is_ready(samples, given.voltage) for samples in given.channels):
            return given
        return given.holding([_leg(leg.voltage, leg.current) for leg in given.clamps], given.lost_s)
    try:
        voltage, current = given
    except (TypeError, ValueError):
        raise SourceError("give each block as a Block, or as a pair of arrays: volts and then amps") from None
    return Block.of([_leg(voltage, current)])


def _is_ready(samples: object, first: Samples) -> bool:
    """Whether a channel needs no conversion. Rebuilding every block would cost a tenth of the meter's time."""
    return type(samples) is np.ndarray and samples.dtype == np.float32 and samples.shape == (first.size,)


def _leg(voltage: ArrayLike, current: ArrayLike) -> Leg:
    leg = Leg(_samples(voltage, "voltage"), _samples(current, "current"))
    if leg.voltage.ndim != 1 or leg.voltage.shape != leg.current.shape:
        shapes = f"{leg.voltage.shape} and {leg.current.shape}"
        raise SourceError(f"voltage and current must be flat arrays of one length, not of shapes {shapes}")
    return leg


def _samples(values: ArrayLike, name: str) -> Samples:
    if (array := np.asarray(values)).dtype.kind != "f":
        raise SourceError(
            f"the {name} is {array.dtype}, and must be floats in volts and amps; "
            "from raw ADC counts, subtract the offset and multiply by the scale"
        )
    return array.astype(np.float32, copy=False)


def _mistakes(first: Snapshot, sample_rate: float) -> Iterator[str]:
    volts, amps = first.voltage.rms, first.current.rms
    if volts < MAINS_V[0] <= amps <= MAINS_V[1]:
        yield f"the channels are swapped, at {volts:.3g} V and {amps:.0f} A; give the voltage first"
    for finding in find_faults([first], sample_rate):
        if finding.check == "wrong rate":
            yield finding.message.partition(";")[0] + "; correct sample_rate"
        elif finding.check == "wrong scale":
            yield f"the voltage reads {volts:.3g} V, which is no mains; give volts and amps, not raw ADC counts"
