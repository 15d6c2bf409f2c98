"""From fractions of a converter's full scale to volts and amps. Live sources and recordings both pass through here.

Two things happen in turn. A leg that has no voltage channel gets a delayed copy of the one that is measured. Then a
`Corrector` applies each clamp's `Calibration`, which is stated in the source's name or measured by `known_load`.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from firmware_bridge.capture.layout import Layout
from firmware_bridge.capture.snapshots import SNAPSHOT_S, strongest_tone
from firmware_bridge.core.samples import Block, Leg, Samples

_LONGEST_PERIOD_S = 1 / 40


@dataclass(frozen=True)
class Calibration:
    """Gain, polarity, offset and phase of a clamp and its voltage. The defaults change nothing."""

    volts_full_scale: float = 1.0
    """The volts that the converter's largest sample stands for."""
    amps_full_scale: float = 1.0
    """Negative for a reversed clamp."""
    voltage_offset: float = 0.0
    """What the converter reads at zero, as a fraction of full scale."""
    current_offset: float = 0.0
    """The same for the current."""
    current_lead_s: float = 0.0
    """How far the sensors put the current ahead of the voltage; negative when behind."""
    other_clamps: tuple["Calibration", ...] = ()
    """For the clamps after the first, in the order of `Block.clamps`. With none, the first's serves for all."""

    @classmethod
    def of(cls, clamps: Sequence["Calibration"]) -> "Calibration":
        """Return the calibration of a whole source, given that of each clamp."""
        return replace(clamps[0], other_clamps=tuple(clamps[1:]))

    def each(self, count: int) -> tuple["Calibration", ...]:
        """Return the calibration of each of `count` clamps."""
        first = replace(self, other_clamps=())
        return (first, *(self.other_clamps or [first] * (count - 1)))


def calibrated(raw: Iterable[Block], layout: Layout, calibration: Calibration, sample_rate: float) -> Iterator[Block]:
    """Yield a stream of raw samples in volts and amps, with each clamp beside the voltage of its own wire."""
    lags_deg = [clamp.lag_deg for clamp in layout.clamps]
    correct = Corrector(calibration, sample_rate, len(lags_deg))
    return map(correct, with_lagging_voltages(raw, lags_deg, sample_rate) if any(lags_deg) else raw)


class Corrector:
    """Applies a calibration to a stream, whatever the sizes of its blocks.

    A current is moved by whole samples and its voltage by the fraction left over: interpolating is a
    low-pass filter, and the current's harmonics are what tells appliances apart. The voltages of several
    clamps stay within half a sample of the one that is moved furthest.
    """

    def __init__(self, calibration: Calibration, sample_rate: float, clamps: int = 1) -> None:
        self._calibrations = calibration.each(clamps)
        self._sample_rate = sample_rate
        leads = [each.current_lead_s * sample_rate for each in self._calibrations]
        furthest = max(max(math.ceil(lead), 0) - lead for lead in leads)
        current_delays = [max(round(furthest + lead), math.ceil(lead), 0) for lead in leads]
        self._delays = [(delay - lead, delay) for delay, lead in zip(current_delays, leads, strict=True)]
        """In samples, for the voltage and the current of each clamp."""
        self._reach = math.ceil(max(map(max, self._delays)))
        self._history = np.zeros((2 * clamps, 0), np.float32)

    def __call__(self, raw: Block) -> Block:
        """Return the block in volts and amps. The samples that prime the delay count as lost."""
        lost_s = raw.lost_s
        if lost_s:
            lost_s += self._history.shape[1] / self._sample_rate
            self._history = self._history[:, :0]
        joined = np.hstack([self._history, raw.rows()])
        places = np.arange(joined.shape[1])
        self._history = joined[:, max(len(places) - self._reach, 0) :]
        ready, clamps = places[self._reach :], []
        for known, (voltage_delay, current_delay), voltage, current in zip(
            self._calibrations, self._delays, joined[0::2], joined[1::2], strict=True
        ):
            if voltage_delay and len(ready):
                moved = np.interp(ready - voltage_delay, places, voltage)
            else:
                moved = voltage[ready]
            volts = (moved - known.voltage_offset) * known.volts_full_scale
            amps = (current[ready - current_delay] - known.current_offset) * known.amps_full_scale
            clamps.append(Leg(volts.astype(np.float32), amps.astype(np.float32)))
        return raw.holding(clamps, lost_s)


def with_lagging_voltages(blocks: Iterable[Block], lags_deg: Sequence[int], sample_rate: float) -> Iterator[Block]:
    """Yield the stream with the voltage of each clamp delayed by its angle.

    The delay follows the mains frequency, which is measured over every fifth of a second: with a fixed delay,
    a drift of 1% would turn the third leg by 2.4°. So samples wait until there are that many, and an empty
    block is yielded in their place.
    """
    size = round(SNAPSHOT_S * sample_rate)
    held: list[Block] = []
    lost_s = 0.0

    def release() -> Iterator[Block]:
        nonlocal lost_s
        whole = Block.joined(held)
        held.clear()
        length, lost_s = len(whole.voltage), lost_s + whole.lost_s
        if length < 4 * _LONGEST_PERIOD_S * sample_rate:  # Too few cycles to measure.
            lost_s += length / sample_rate
            return
        count = max(length // size, 1)
        for at in range(count):
            part = whole[at * length // count : (at + 1) * length // count]
            period = len(part.voltage) / max(strongest_tone(part.voltage), 1.0)
            legs = zip(part.clamps, lags_deg, strict=True)
            yield part.holding([Leg(_delayed(leg.voltage, lag, period), leg.current) for leg, lag in legs], lost_s)
            lost_s = 0.0

    for block in blocks:
        if block.lost_s and held:
            yield from release()
        if len(block.voltage) or block.lost_s:
            held.append(block)
        if sum(len(each.voltage) for each in held) >= size:
            yield from release()
        else:
            yield block.holding([leg[:0] for leg in block.clamps], 0.0)
    if held:
        yield from release()


def _delayed(voltage: Samples, lag_deg: int, period: float) -> Samples:
    """What lies before the first sample is taken from one cycle later."""
    if not lag_deg:
        return voltage
    places = np.arange(len(voltage))
    earlier = places - lag_deg / 360 * period
    return np.interp(np.where(earlier < 0, earlier + period, earlier), places, voltage).astype(np.float32)
