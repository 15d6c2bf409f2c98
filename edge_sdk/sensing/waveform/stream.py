"""Blocks of samples in; readings and events out.

Every half second, a `Cutter` makes cycles of the newest samples and a `Detector` looks for steps in them. Each frame
of cycles then waits in a queue until the detector has decided on its time, and becomes a `Reading`. Settled readings
go on to `Ramps`.
"""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from edge_sdk.core.arrays import Array, mean_of
from edge_sdk.sensing.waveform.cycles import NO_CYCLES, Cutter, Cycles
from edge_sdk.sensing.waveform.events import Event
from edge_sdk.sensing.waveform.ramps import Ramps
from edge_sdk.sensing.waveform.steps import Detector, Step
from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.samples import Block, Source

LOWEST_RATE, HIGHEST_RATE = 1_000, 1_000_000
_FRAME_S = 0.5
_FEWEST_SETTLED = 6  # Cycles.
_BRIDGED_S = 1.0  # In a longer gap several appliances may have switched, so no step is taken across it.


@dataclass(frozen=True)
class Reading:
    """The whole circuit over about half a second. With no mains voltage, `mains_hz` and `power_w` are 0."""

    time_s: float
    """When it begins, since the stream began."""
    duration_s: float
    power_w: float
    """The net flow from the grid over all legs, negative while the house exports."""
    voltage_v: float
    """On the first leg."""
    current_a: float
    """From the grid, summed over the legs."""
    mains_hz: float
    generation_w: float | None = None
    """What solar panels and batteries supply, negative while a battery charges. None without a clamp on them."""
    phasors_va: Array | None = field(default=None, compare=False, repr=False)
    """What the house consumes, as a row of `Cycles.phasors_va`: every step reported so far, and none to come.

    None while a step settles, and without mains.
    """
    both_ways_w: float = 0.0
    """In a long reading: what was imported at one moment and exported at another, and so cancels in `power_w`."""
    age_s: float = 0.0
    """Where it repeats a device's last report: how old that is at the reading's end."""
    good_for_s: float = 30.0
    """For how long it may be shown as the present, if no other follows."""


class Stream:
    """One circuit's signal path, in bounded memory.

    Samples are worked on in frames of a fixed length, so the size of the blocks changes no bit of the result.
    Readings wait while a change settles, and each event comes before the first reading that shows its step.
    A ramp is the exception: readings go on through it, and its event follows them.

    Args:
        sample_rate: Samples a second on each channel.

    Raises:
        SettingError: If the rate is below 1 kHz or above 1 MHz.
    """

    def __init__(self, sample_rate: float) -> None:
        if not LOWEST_RATE <= sample_rate <= HIGHEST_RATE:
            raise SettingError(
                f"the sample rate must be from {LOWEST_RATE:,} to {HIGHEST_RATE:,} Hz, not {sample_rate:g}"
            )
        self._rate = sample_rate
        self._frame = np.zeros((2, round(sample_rate * _FRAME_S)), np.float32)
        self._filled = 0
        self._time_s = 0.0
        """Of the frame's first sample."""
        self._mains_s = -math.inf
        """When the last cycle ended."""
        self._generators = 0
        self._cutter = Cutter(sample_rate)
        self._detector, self._ramps = Detector(), Ramps()
        self._settled_s = -math.inf
        """When the state after the last step began."""
        self._frames: deque[tuple[float, float, Cycles]] = deque()
        """The start, the length and the cycles of each reading that is still to be given."""

    def feed(self, block: Block) -> Iterator[Reading | Event]:
        """Yield what this block completes. The block is taken in as the result is iterated over.

        Args:
            block: The next samples in volts and amps, of any length.

        Yields:
            A `Reading` about every half second, and an `Event` for each switching.
        """
        channels = block.channels
        rewired = (len(channels), len(block.generators)) != (len(self._frame), self._generators)
        if rewired:
            yield from self.flush()
            self._frame = np.zeros((len(channels), self._frame.shape[1]), np.float32)
            self._generators = len(block.generators)
        elif block.lost_s > 0:
            yield from self._analyse_frame()
        if rewired or block.lost_s > 0:
            self._time_s += max(block.lost_s, 0.0)
            self._cutter = Cutter(self._rate, self._time_s, self._generators)
        taken, size = 0, self._frame.shape[1]
        while taken < len(block.voltage):
            count = min(size - self._filled, len(block.voltage) - taken)
            for row, samples in enumerate(channels):
                self._frame[row, self._filled : self._filled + count] = samples[taken : taken + count]
            taken, self._filled = taken + count, self._filled + count
            if self._filled == size:
                yield from self._analyse_frame()

    def flush(self) -> Iterator[Reading | Event]:
        """Yield the rest when the source has ended, judging a change in progress on what there is."""
        yield from self._analyse_frame()
        yield from self._end_run()

    def _analyse_frame(self) -> Iterator[Reading | Event]:
        samples, start_s = self._frame[:, : self._filled], self._time_s
        self._time_s += self._filled / self._rate
        self._filled = 0
        # One product shows whether any sample is no number. Zeros break its cycle, which is then left out.
        if not math.isfinite(np.vdot(samples, samples)):
            samples = np.where(np.isfinite(samples).all(axis=0), samples, 0)
        cycles = self._cutter.cut(samples)
        if (cycles.start_s[0] if cycles else self._time_s) - self._mains_s > _BRIDGED_S:
            yield from self._end_run()
            self._mains_s = -math.inf
        if cycles:
            start_s = self._mains_s if self._mains_s > -math.inf else float(cycles.start_s[0])
            self._mains_s = float(cycles.start_s[-1] + cycles.period_s[-1])
            self._frames.append((start_s, self._mains_s - start_s, cycles))
            yield from self._in_order(self._detector.feed(cycles))
        elif samples.size and self._mains_s == -math.inf:  # An outage.
            voltage_v, current_a = samples[:2].std(axis=1, dtype=np.float64).tolist()
            generation_w = 0.0 if self._generators else None
            yield Reading(start_s, self._time_s - start_s, 0.0, voltage_v, current_a, 0.0, generation_w)

    def _end_run(self) -> Iterator[Reading | Event]:
        """Report what is in progress, and start afresh, since no step is taken across a long gap."""
        found, self._detector = self._detector.feed(NO_CYCLES, last=True), Detector()
        yield from self._in_order(found)
        yield from self._ramps.finish()
        self._ramps = Ramps()

    def _in_order(self, steps: list[Step]) -> Iterator[Reading | Event]:
        for step in steps:
            yield from self._readings_before(step.stepped_s, step.left_s)
            yield from self._ramps.step(step)
            yield step.event
            self._settled_s = step.settled_s
        decided_s = self._detector.decided_s
        yield from self._readings_before(decided_s, decided_s)

    def _readings_before(self, time_s: float, left_s: float) -> Iterator[Reading | Event]:
        """A reading that straddles the time goes to the side that holds most of it. The state ended at `left_s`."""
        while self._frames and self._frames[0][0] + self._frames[0][1] / 2 < time_s:
            start_s, duration_s, cycles = self._frames.popleft()
            period_s, voltage_v, current_a, generation_w, power_w = cycles.means()
            starts_s = cycles.start_s.tolist()
            settled = cycles[bisect_left(starts_s, self._settled_s) : bisect_left(starts_s, left_s)]
            phasors_va = mean_of(settled.phasors_va) if len(settled) >= _FEWEST_SETTLED else None
            measured = (power_w - generation_w, voltage_v, current_a, 1 / period_s)
            yield Reading(start_s, duration_s, *measured, generation_w if self._generators else None, phasors_va)
            if phasors_va is not None:
                yield from self._ramps.follow(settled, float(phasors_va[0]))


def analyse(source: Source) -> Iterator[Reading | Event]:
    """Yield the readings and events of a source, until it ends."""
    stream = Stream(source.sample_rate)
    for block in source.blocks():
        yield from stream.feed(block)
    yield from stream.flush()
