"""Wiring faults that show in one clamp's snapshots: clipping, a dead channel, a wrong rate or scale.

Each is a `Finding`, which `edge-sdk doctor`, the meter's page and its log all show.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

from firmware_bridge.capture.snapshots import Snapshot

DEAD_VOLTAGE, DEAD_CURRENT, NO_CURRENT = "dead voltage channel", "dead current channel", "no current"
_MAINS_HZ = (50, 60)
_MAINS_TOLERANCE = 0.03  # Grids hold 1%. The nearest likely mistake, 44,100 for 48,000, is 8%.
MAINS_V = (80, 300)
_PURE_VOLTAGE = 0.9  # A third of distortion: four times what a grid may have, and less than rectifiers draw.
_ABOVE_NOISE = 4.0
_NOT_SWAPPED = "that voltage= and current= are not swapped"


@dataclass(frozen=True)
class Finding:
    """The outcome of one check."""

    level: Literal["ok", "warning", "fault"]
    check: str
    message: str
    """For a warning or a fault: the cause, then the fix."""

    @property
    def sentence(self) -> str:
        """The message, with a capital and a full stop."""
        return f"{self.message[0].upper()}{self.message[1:]}."


def find_faults(snapshots: Sequence[Snapshot], sample_rate: float, *, calibrated: bool = True) -> list[Finding]:
    """Return what is wrong with one clamp and its voltage. Uncalibrated samples cannot show a wrong scale."""
    powered = [snapshot for snapshot in snapshots if snapshot.has_mains]
    if 2 * len(powered) < len(snapshots):
        if 2 * sum(snapshot.current.rms > 0 for snapshot in snapshots) > len(snapshots):
            fix = f"check the AC adapter and its lead, and {_NOT_SWAPPED}"
        else:
            fix = "the current is constant too, so check the converter's power and the card's capture switch"
        return [Finding("fault", DEAD_VOLTAGE, f"the voltage channel shows no mains; {fix}")]
    found = [*_voltage_faults(powered, sample_rate), *_current_faults(powered), *_clipping(powered)]
    return [*found, *_scale_faults(powered)] if calibrated else found


def _voltage_faults(snapshots: Sequence[Snapshot], sample_rate: float) -> Iterator[Finding]:
    hertz = median(snapshot.mains_hz for snapshot in snapshots)
    if all(abs(hertz / nominal - 1) > _MAINS_TOLERANCE for nominal in _MAINS_HZ):
        rates = " or ".join(f"{sample_rate * nominal / hertz:.0f} on {nominal} Hz mains" for nominal in _MAINS_HZ)
        cause = f"the mains seems to be at {hertz:.1f} Hz, so the sample rate is not {sample_rate:g} but about {rates}"
        fix = "correct the rate, or for PCM the format and the number of channels"
        yield Finding("fault", "wrong rate", f"{cause}; {fix}")
    if median(snapshot.voltage.purity for snapshot in snapshots) < _PURE_VOLTAGE:
        fix = f"check {_NOT_SWAPPED}, and that the input is biased to half of the converter's range"
        yield Finding("fault", "distorted voltage", f"the voltage is far from a sine; {fix}")


def _current_faults(snapshots: Sequence[Snapshot]) -> Iterator[Finding]:
    if not any(snapshot.current.rms for snapshot in snapshots):
        fix = "if it stays so with a load on, check the clamp's plug and current="
        yield Finding("fault", DEAD_CURRENT, f"the current channel is constant, without even noise; {fix}")
    elif sum(abs(s.current.fundamental) > _ABOVE_NOISE * s.current.noise for s in snapshots) <= len(snapshots) // 50:
        cause = "the current channel shows only noise"
        fix = "check that the clamp is plugged in, closed, and around one conductor and not the whole cable"
        yield Finding("warning", NO_CURRENT, f"{cause}; unless the circuit is idle, {fix}")


def _clipping(snapshots: Sequence[Snapshot]) -> Iterator[Finding]:
    for name, part in (("voltage", "a larger divider"), ("current", "a smaller burden or a larger clamp")):
        if count := sum(getattr(snapshot, name).clipped for snapshot in snapshots):
            message = f"the {name}'s peaks are cut off; lower the input's gain or use {part}, then calibrate again"
            yield Finding("fault" if count > 2 else "warning", "clipping", message)  # An inrush may clip harmlessly.


def _scale_faults(snapshots: Sequence[Snapshot]) -> Iterator[Finding]:
    volts = median(snapshot.voltage.rms for snapshot in snapshots)
    if not MAINS_V[0] <= volts <= MAINS_V[1]:
        fix = "run `edge-sdk calibrate`, or correct volts_full_scale and amps_full_scale"
        yield Finding("fault", "wrong scale", f"the voltage reads {volts:.3g} V, which is no mains; {fix}")
