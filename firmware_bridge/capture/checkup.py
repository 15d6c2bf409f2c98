"""Listening to some seconds of a stream, to say what is wrong with it.

A `Checkup` takes `snapshots`, asks `faults` about each clamp and `direction` about the sign of its power, and adds what
shows only across clamps or over time: a dead leg, two voltages on one phase, and lost samples.
"""

import cmath
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median

from firmware_bridge.capture.direction import DirectionCheck, Moments
from firmware_bridge.capture.faults import DEAD_VOLTAGE, NO_CURRENT, Finding, find_faults
from firmware_bridge.capture.layout import Layout
from firmware_bridge.capture.snapshots import SNAPSHOT_S, Snapshot, Snapshots
from firmware_bridge.core.samples import Block

_SAME_PHASE = math.sin(math.radians(20))
_SLOW_S = 1.5  # Shows mains that seems to be as slow as 2 Hz, under a rate stated far too low.
_RUINOUS_GAPS_HZ = 0.5  # An event needs about a second of unbroken samples around it.


class Checkup:
    """Feed it blocks, then ask for its findings.

    Args:
        sample_rate: of the blocks, in Hz.
        every_s: the time from one snapshot to the next; 0 leaves nothing out.
        layout: names the clamps in messages. Without one they are numbered as the blocks hold them.
        directions: what is already known of the clamps' directions.
    """

    def __init__(
        self,
        sample_rate: float,
        every_s: float = 0.0,
        layout: Layout | None = None,
        directions: DirectionCheck | None = None,
    ) -> None:
        self.snapshots: list[tuple[Snapshot, ...]] = []
        """For each moment, one of each clamp."""
        self._layout, self._named = layout or Layout.in_pairs(1), layout is not None
        self._directions = directions or DirectionCheck()
        self._sample_rate = sample_rate
        self._taker = Snapshots(sample_rate, every_s=every_s)
        self._slow_taker = Snapshots(sample_rate, _SLOW_S)
        self._slow: list[tuple[Snapshot, ...]] = []
        self._heard_s = self._lost_s = 0.0
        self._gaps = 0
        self._has_mains = True

    @property
    def length_s(self) -> float:
        """How much of the stream has passed, gaps included."""
        return self._heard_s + self._lost_s

    def feed(self, block: Block) -> list[tuple[Snapshot, ...]]:
        """Return the snapshots that the block completes."""
        if not self._named and not self.snapshots:
            self._layout = Layout.in_pairs(len(block.legs), len(block.generators))
        self._heard_s += len(block.voltage) / self._sample_rate
        self._lost_s += block.lost_s
        self._gaps += block.lost_s > 0
        if taken := self._taker.feed(block):
            self.snapshots += taken
            self._has_mains = any(clamp.has_mains for clamp in taken[-1])
        if not self._has_mains and not self._slow:
            self._slow = self._slow_taker.feed(block)
        return taken

    def findings(self, *, calibrated: bool = True) -> list[Finding]:
        """Return what is wrong, which may be nothing."""
        if not self.snapshots:
            cause = f"only {self._heard_s:.2g} s of samples came, and a check takes {SNAPSHOT_S:g} s"
            silence = Finding("fault", "no samples", f"{cause}; see that the source is delivering")
            return list(self._losses()) or [silence]
        slow = [moment for moment in self._slow if moment[0].has_mains and moment[0].mains_hz < 25]
        found = list(self._of_each_clamp(slow or self.snapshots, calibrated))
        if calibrated and (powered := _powered(self.snapshots)):
            found += self._directions.findings(powered, self._layout)
        return [*self._worded(found), *self._losses()]

    def summary(self, *, calibrated: bool = True) -> str:
        """Return the readings of a stream with no fault, for a person to compare with what they expect."""
        powered = _powered(self.snapshots)
        hertz = median(moment[0].mains_hz for moment in powered)
        if not calibrated:
            return f"mains at {hertz:.2f} Hz"
        readings = []
        for clamp, snapshots in zip(self._layout.clamps, zip(*powered, strict=True), strict=True):
            volts, watts = median(s.voltage.rms for s in snapshots), [round(s.power) for s in snapshots]
            name = f"{clamp.name}: " if len(self._layout.clamps) > 1 else ""
            readings.append(f"{name}{volts:.1f} V at {hertz:.2f} Hz, {min(watts)} to {max(watts)} W")
        return "; ".join(readings)

    def _of_each_clamp(self, moments: Moments, calibrated: bool) -> Iterator[tuple[int, Finding]]:
        legs, clamps = len(self._layout.legs), list(zip(*moments, strict=True))
        faults = [find_faults(snapshots, self._sample_rate, calibrated=calibrated) for snapshots in clamps]
        live = [at for at in range(legs) if not any(finding.check == DEAD_VOLTAGE for finding in faults[at])]
        for at, findings in enumerate(faults):
            for finding in findings:
                if finding.check == DEAD_VOLTAGE and live:
                    fix = "check its fuse or breaker, its AC adapter and lead, and its number in voltage="
                    yield at, Finding("fault", "dead leg", f"it has no mains, though another leg has; {fix}")
                elif finding.check != NO_CURRENT or at < legs:  # Panels are idle every night.
                    yield at, finding
        for first, second in itertools.combinations(live, 2) if legs == 3 else ():
            if _on_one_phase(clamps[first], clamps[second]):
                cause = f"its voltage is on the same phase as that of leg {first + 1}"
                yield second, Finding("warning", "same phase", f"{cause}; take each voltage from its own phase")

    def _worded(self, found: Sequence[tuple[int, Finding]]) -> Iterator[Finding]:
        """Say which clamps each finding is about, unless the source has only one."""
        clamps = self._layout.clamps
        for finding in dict.fromkeys(finding for _, finding in found):
            about = (clamps[at] for at, other in found if other == finding)
            names = " and ".join(dict.fromkeys(str(clamp) if self._named else clamp.name for clamp in about))
            yield replace(finding, message=f"{names}: {finding.message}") if len(clamps) > 1 else finding

    def _losses(self) -> Iterator[Finding]:
        if self._gaps:
            ruinous = self._gaps > max(_RUINOUS_GAPS_HZ * self.length_s, 2)
            gaps = f"{self._gaps} {'gaps' if self._gaps > 1 else 'gap'}, and switching near a gap is not seen"
            cause = f"{self._lost_s:.3g} s of {self.length_s:.3g} s went missing, in {gaps}"
            fix = "check the cable, lower the rate, or raise baud="
            yield Finding("fault" if ruinous else "warning", "lost samples", f"{cause}; {fix}")


def _powered(moments: Moments) -> Moments:
    """Return the moments with mains on every clamp that mostly has it."""
    clamps = zip(*moments, strict=True)
    live = [at for at, own in enumerate(clamps) if 2 * sum(each.has_mains for each in own) >= len(own)]
    return [moment for moment in moments if live and all(moment[at].has_mains for at in live)]


def _on_one_phase(first: Sequence[Snapshot], second: Sequence[Snapshot]) -> bool:
    products = (a.voltage.fundamental * b.voltage.fundamental.conjugate() for a, b in zip(first, second, strict=True))
    return abs(math.sin(cmath.phase(sum(products)))) < _SAME_PHASE
