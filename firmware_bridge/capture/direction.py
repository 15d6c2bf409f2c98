"""Why power on a leg is negative: the house exports, the clamp is reversed, or it has another leg's voltage.

The first of these that applies decides:

1. A large load switches. Drawing more always lowers the voltage a little, which shows the way that the clamp faces.
   Of 32 real recordings, 8 have a step of over 300 W. This was right for 7 of them, and gave no answer for the rest.
2. A generator's clamp accounts for the export, or the source says `solar=net`. Nothing is reported.
3. The power drifts like sunlight, or has been positive, or the clamp was calibrated. It is an `export` warning.
4. Otherwise it is a `reversed clamp` fault. A running meter waits ten minutes for better evidence first.
"""

import cmath
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median

import numpy as np

from firmware_bridge.capture.faults import Finding
from firmware_bridge.capture.layout import Layout
from firmware_bridge.capture.snapshots import Snapshot
from firmware_bridge.core.samples import Samples

_CERTAIN_W = 20.0  # Below this, pickup in the clamp's lead can give power of either sign.
_LARGE_VA = 300.0  # Below this, the capacitors of idle electronics can give a current of any angle.
_LEAST_SAG = 0.0015  # 1 kW on a stiff 230 V supply of 0.1 Ω lowers the voltage by 0.19%.
_LOAD_ANGLES_DEG = (-35, 15)
_DRIFT, _LEAST_DRIFT_W = 0.003, 10.0
_SELF_USE_W = 100.0  # An inverter draws a little at night.

Moments = Sequence[Sequence[Snapshot]]
"""For each moment, a snapshot of each clamp."""


@dataclass
class DirectionCheck:
    """Judges the direction of each leg. A running meter keeps one, so that what it has seen is not forgotten."""

    measured: bool = False
    """Whether a known load has shown the clamps' polarity."""
    patient: bool = False
    """Whether negative power with nothing to explain it is, as yet, only a warning."""
    _right: dict[int, bool] = field(default_factory=dict)
    """By leg: whether the voltage last sagged as the power rose."""
    _may_export: set[int] = field(default_factory=set)

    def findings(self, moments: Moments, layout: Layout) -> Iterator[tuple[int, Finding]]:
        """Yield what is wrong, each with the number of its clamp. The snapshots must be calibrated."""
        legs = len(layout.legs)
        generated = np.array([[clamp.power for clamp in moment[legs:]] for moment in moments])  # Moments × generators.
        for at, clamp in enumerate(layout.generators):
            if clamp.name == "solar" and (watts := np.median(generated[:, at])) < -_SELF_USE_W:
                cause = f"the panels seem to draw {-watts:.0f} W, so the clamp is reversed or on another leg"
                fix = "turn it round, negate its amps_full_scale, or name its leg as in solar=4@2"
                yield legs + at, Finding("fault", "reversed clamp", f"{cause}; {fix}")
        for leg in range(legs):
            if finding := self._judge(leg, moments, np.abs(generated).sum(axis=1), layout):
                yield leg, finding

    def _judge(self, leg: int, moments: Moments, generated_w: Samples, layout: Layout) -> Finding | None:
        own = [moment[leg] for moment in moments]
        if not all(snapshot.has_mains for snapshot in own):
            return None
        certain = [snapshot.power for snapshot in own if abs(snapshot.power) > _CERTAIN_W]
        if sag := _sag(own):
            self._right[leg] = sag > 0
        other = _better_voltage(leg, moments, len(layout.legs))
        if _drifts(own) or (other is None and any(watts > 0 for watts in certain)):
            self._may_export.add(leg)
        if other is None and not (certain and median(certain) < 0):
            return None
        unexplained_w = -median(s.power + 1.05 * watts for s, watts in zip(own, generated_w, strict=True))
        generating = layout.net or (max(generated_w) > _SELF_USE_W and unexplained_w < _CERTAIN_W)
        if self._right.get(leg, generating):
            return None
        doubt = leg not in self._right and (self.measured or self.patient or leg in self._may_export)
        if other is not None:
            fix = "list voltage= and current= in the same order, or with wiring=three swap the last two clamps"
            cause = f"its current is in step with the voltage of leg {other + 1}, not with its own"
            return Finding("warning" if doubt else "fault", "wrong voltage", f"{cause}; {fix}")
        fix = "turn the clamp round, run `edge-sdk calibrate`, or negate amps_full_scale"
        if doubt:
            cause = f"the house is exporting {-median(certain):.0f} W"
            harmless = "If it has solar panels or a battery, all is well, and ,solar=net in the source says so"
            return Finding("warning", "export", f"{cause}. {harmless}. If not, {fix}")
        unless = "" if leg in self._right else ". If the house is exporting, add ,solar=net to the source instead"
        cause = "power is negative, so the clamp or the voltage reference is reversed"
        return Finding("fault", "reversed clamp", f"{cause}; {fix}{unless}")


def _sag(snapshots: Sequence[Snapshot]) -> int:
    """Return 1 if the voltage falls when the power rises, -1 if it rises, and 0 if no large step shows which.

    The supply's wires have resistance, so drawing more always lowers the voltage, even while the house exports.
    """
    if len(snapshots) < 5:
        return 0
    watts, volts = np.array([(snapshot.power, snapshot.voltage.rms) for snapshot in snapshots]).T
    steps_w, rises = watts[2:] - watts[:-2], volts[2:] / volts[:-2] - 1  # A step may fall within a snapshot.
    wander = median(np.abs(np.diff(volts)).tolist()) / volts.mean()
    # A step of power that the change of voltage itself could cause is no switching.
    switched = np.abs(steps_w) > np.maximum(_LARGE_VA, 10 * np.abs(rises) * np.abs(watts).max())
    clear = np.abs(rises) > max(_LEAST_SAG, 6 * wander)
    return -int(np.sign((steps_w * np.sign(rises))[switched & clear].sum()))


def _drifts(snapshots: Sequence[Snapshot]) -> bool:
    """Whether the power moves gradually, as the sun's does and an appliance's seldom does."""
    conductance = np.array([snapshot.admittance.real for snapshot in snapshots])
    moves = np.diff(conductance)
    for start in range(len(moves) - 3):
        run = moves[start : start + 10]
        steady = abs(np.sign(run).sum()) == len(run) and np.abs(run).max() < abs(run.sum()) / 2
        watts = abs(run.sum()) * snapshots[start].voltage.rms ** 2
        if steady and watts > max(_LEAST_DRIFT_W, _DRIFT * abs(snapshots[start].power)):
            return True
    return False


def _better_voltage(leg: int, moments: Moments, legs: int) -> int | None:
    """Return another phase with whose voltage this leg's current looks like a load's, most of the time."""
    loaded = [m for m in moments if abs(m[leg].current.fundamental * m[leg].voltage.fundamental) > _LARGE_VA]
    for other in range(legs):
        fits = sum(_is_load_on(moment[other], moment[leg]) for moment in loaded)
        if 2 * fits > len(loaded):
            return other
    return None


def _is_load_on(other: Snapshot, own: Snapshot) -> bool:
    """Whether `other` is of another phase, and the current of `own` is at a load's angle to its voltage."""
    apart_deg = abs(_angle_deg(other.voltage.fundamental, own.voltage.fundamental))
    lead_deg = _angle_deg(own.current.fundamental, other.voltage.fundamental)
    return other.has_mains and 90 < apart_deg < 150 and _LOAD_ANGLES_DEG[0] < lead_deg < _LOAD_ANGLES_DEG[1]


def _angle_deg(phasor: complex, reference: complex) -> float:
    return math.degrees(cmath.phase(phasor * reference.conjugate()))
