"""From fractions of a converter's full scale to volts and amps. Live sources and recordings both pass through here.

Two things happen in turn. A leg that has no voltage channel gets a delayed copy of the one that is measured. Then
`corrected` applies each clamp's `Calibration`, which is stated in the source's name or measured by `known_load`.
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
    paired = with_lagging_voltages(raw, lags_deg, sample_rate) if any(lags_deg) else raw
    return corrected(paired, calibration.each(len(lags_deg)), sample_rate)


def corrected(blocks: Iterable[Block], calibrations: Sequence[Calibration], sample_rate: float) -> Iterator[Block]:
    """Yield blocks of any size with each clamp's calibration applied. The samples that prime the delay count as lost.

    A current is moved by whole samples and its voltage by the fraction left over: interpolating is a
    low-pass filter, and the current's harmonics are what tells appliances apart. The voltages of several
    clamps stay within half a sample of the one that is moved furthest.
    """
    leads = [each.current_lead_s * sample_rate for each in calibrations]  # These and the delays are in samples.
    furthest = max(max(math.ceil(lead), 0) - lead for lead in leads)
    current_delays = [max(round(furthest + lead), math.ceil(lead), 0) for lead in leads]
    voltage_delays = [delay - lead for delay, lead in zip(current_delays, leads, strict=True)]
    reach = math.ceil(max(*voltage_delays, *current_delays))
    history = np.zeros((2 * len(calibrations), 0), np.float32)  # The last `reach` samples, for the next block.
    for raw in blocks:
        if lost_s := raw.lost_s:
            lost_s, history = lost_s + history.shape[1] / sample_rate, history[:, :0]
        joined = np.hstack([history, raw.rows()])
        places = np.arange(joined.shape[1])
        history = joined[:, max(len(places) - reach, 0) :]
        ready, clamps = places[reach:], []
        for at, known in enumerate(calibrations):
            voltage, current, delay = joined[2 * at], joined[2 * at + 1], voltage_delays[at]
            moved = np.interp(ready - delay, places, voltage) if delay and len(ready) else voltage[ready]
            volts = (moved - known.voltage_offset) * known.volts_full_scale
            amps = (current[ready - current_delays[at]] - known.current_offset) * known.amps_full_scale
            clamps.append(Leg(volts.astype(np.float32), amps.astype(np.float32)))
        yield raw.holding(clamps, lost_s)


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
