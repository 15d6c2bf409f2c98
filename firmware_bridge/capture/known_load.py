"""Calibration against a heater of known power, switched on and then off on each leg in turn.

The load is the difference that it makes, so the rest of the house may stay on. Both steps must agree, which
keeps another appliance's switching from being taken for it.
"""

import cmath
import math
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from firmware_bridge.capture.calibration import Calibration
from firmware_bridge.capture.checkup import Checkup
from firmware_bridge.capture.faults import DEAD_CURRENT, MAINS_V, Finding, find_faults
from firmware_bridge.capture.layout import Layout
from firmware_bridge.capture.live import first_seconds
from firmware_bridge.capture.snapshots import Snapshot
from firmware_bridge.core.errors import SettingError, SourceError
from firmware_bridge.core.samples import Source

_TOGETHER_SNAPSHOTS = 3  # Steps on two legs that settle this close together are one load's.
_SPLIT_ACROSS_V = 190  # A load across both legs of a split-phase supply has over this, and one on a leg has not.
_STEADY_SNAPSHOTS = 10
_SMALLEST_STEP = 0.005  # In admittance of raw samples: about 100 W, with a 100 A clamp.
_DRIFT = 0.02  # A heating element's resistance creeps as it warms.
_AGREEMENT = 0.05
_MAX_PHASE_DEG = 20.0  # Transformers and multiplexed converters explain about half of this.


@dataclass(frozen=True)
class KnownLoad:
    """What a plug-in meter shows while the heater is on."""

    watts: float
    volts: float

    def __post_init__(self) -> None:
        if not 100 <= self.watts <= 20_000:
            raise SettingError(f"the load must be from 100 to 20000 W, not {self.watts:g}")
        if not MAINS_V[0] <= self.volts <= MAINS_V[1]:
            raise SettingError(f"the mains must be from {MAINS_V[0]} to {MAINS_V[1]} V, not {self.volts:g}")


@dataclass(frozen=True)
class MeasuredCalibration:
    """A calibration, and how far to trust it."""

    calibration: Calibration
    phase_deg: float
    disagreement: float
    """Between the step on and the step off, as a share of the load."""


@dataclass(frozen=True)
class _LoadStep:
    before: Sequence[Snapshot]
    after: Sequence[Snapshot]
    moment: int
    """The number of the snapshot at which it had settled."""

    @property
    def admittance(self) -> complex:
        return _admittance(self.after) - _admittance(self.before)

    @property
    def rises(self) -> bool:
        return abs(_admittance(self.after)) > abs(_admittance(self.before))


class _LevelTracker:
    """Follows one clamp from one steady level to the next."""

    def __init__(self) -> None:
        self.steps: list[_LoadStep] = []
        self.level: list[Snapshot] = []
        self._recent: deque[Snapshot] = deque(maxlen=_STEADY_SNAPSHOTS)

    def stepped(self, snapshot: Snapshot, moment: int) -> bool:
        """Whether this snapshot completes a step."""
        if not snapshot.has_mains:
            return False
        self._recent.append(snapshot)
        mean = _admittance(self._recent)
        spread = max(abs(other.admittance - mean) for other in self._recent)
        if len(self._recent) < _STEADY_SNAPSHOTS or spread > max(_DRIFT * abs(mean), _SMALLEST_STEP / 2):
            return False
        before, self.level = self.level, list(self._recent)
        if not before or abs(mean - _admittance(before)) <= max(_SMALLEST_STEP, 3 * _DRIFT * abs(mean)):
            return False
        self.steps.append(_LoadStep(before, self.level, moment))
        return True

    def switching_on(self) -> _LoadStep | None:
        """Return the earlier step that the last one undoes, if there is one."""
        *earlier, off = self.steps
        undone = (on for on in earlier[::-1] if abs(on.admittance + off.admittance) < _AGREEMENT * abs(on.admittance))
        return next(undone, None)

    def stepped_with(self, step: _LoadStep) -> bool:
        """Whether this clamp saw a step at the same time, the same way, and of about the same size."""
        return any(
            abs(own.moment - step.moment) <= _TOGETHER_SNAPSHOTS
            and own.rises == step.rises
            and 0.2 < abs(own.admittance / step.admittance) < 5
            for own in self.steps
        )


def measure_clamps(
    source: Source,
    load: KnownLoad,
    say: Callable[[str], None],
    patience_s: float,
    wanted: Collection[int],
    layout: Layout,
) -> Iterator[tuple[int, MeasuredCalibration]]:
    """Guide a person through switching the load where each clamp sees it, in any order.

    Args:
        source: raw samples.
        load: the heater. Where it is wired across several legs, each is taken to carry an equal share.
        say: shows the person what to do next.
        patience_s: how long to wait for each clamp.
        wanted: places in `Block.clamps`.
        layout: names the clamps in messages.

    Yields:
        Each clamp's place and its calibration, as soon as it is known.

    Raises:
        SourceError: if the waveform has a fault, or a clamp has not seen the load in time.
    """
    trackers = [_LevelTracker() for _ in layout.clamps]
    waiting, problems, ready = set(wanted), [], False
    for moment, snapshots in enumerate(_checked(source, patience_s * len(wanted), layout)):
        stepped = [at for at, own in enumerate(snapshots) if trackers[at].stepped(own, moment)]
        if not ready and all(trackers[at].level for at in waiting):
            ready = True
            say("Switch the load ON.")
        for at in sorted(waiting.intersection(stepped)):
            name = f"{layout.clamps[at]}: " if len(layout.clamps) > 1 else ""
            if (on := trackers[at].switching_on()) is None:
                if len(trackers[at].steps) == 1:
                    say(f"{name}Seen. Now switch it OFF.")
                else:
                    say(f"{name}Another change, of a different size. Still waiting.")
                continue
            legs = trackers[: len(layout.legs)] if at < len(layout.legs) else []
            try:
                share = _share(load, sum(leg.stepped_with(on) for leg in legs), len(legs))
                measured = _solve(on, trackers[at].steps[-1], share, source.sample_rate)
            except SourceError as error:  # On one leg of several, it may have been a fridge and not the load.
                if len(wanted) == 1:
                    raise
                problems.append(f"{name}{error}")
                say(f"{problems[-1]}. Still waiting.")
                continue
            waiting.remove(at)
            yield at, measured
            if not waiting:
                return
            if not any(trackers[other].stepped_with(on) for other in waiting):
                say("Now plug the load into a socket on another leg, and switch it ON.")
    if problems:
        raise SourceError(problems[-1])
    if any(trackers[at].steps for at in waiting):
        raise SourceError("no switching off matched the switching on; try again while the house is quiet")
    raise SourceError(
        "no load was seen to switch on and hold steady; use 1 kW or more on the clamped circuit, and check "
        "that the clamp is closed around one conductor, not the whole cable"
    )


def _checked(source: Source, patience_s: float, layout: Layout) -> Iterator[tuple[Snapshot, ...]]:
    """Yield snapshots until patience runs out, once the first of them have shown the voltage to be sound."""
    checkup, sound = Checkup(source.sample_rate, layout=layout), False
    for block in first_seconds(source, patience_s):
        snapshots = checkup.feed(block)
        if not sound and len(checkup.snapshots) >= _STEADY_SNAPSHOTS:
            _refuse(checkup.findings(calibrated=False))
            sound = True
        yield from snapshots
    if not sound:
        _refuse(checkup.findings(calibrated=False))


def _share(load: KnownLoad, sharing: int, legs: int) -> KnownLoad:
    """Return what one leg sees of a load that `sharing` of the supply's `legs` carry."""
    if sharing < 2:
        return load
    if sharing < legs:
        raise SourceError("the load is wired between two of three phases; use one that plugs into an ordinary socket")
    is_across_both = legs == 2 and load.volts > _SPLIT_ACROSS_V
    return KnownLoad(load.watts / legs, load.volts / 2 if is_across_both else load.volts)


def _solve(on: _LoadStep, off: _LoadStep, load: KnownLoad, sample_rate: float) -> MeasuredCalibration:
    loaded, unloaded = [*on.after, *off.before], [*on.before, *off.after]
    _refuse(find_faults(loaded, sample_rate, calibrated=False))
    admittance = (on.admittance - off.admittance) / 2
    polarity = math.copysign(1, admittance.real)
    phase = cmath.phase(polarity * admittance)
    if abs(math.degrees(phase)) > _MAX_PHASE_DEG:
        raise SourceError(
            f"the load's current is {abs(math.degrees(phase)):.0f}° from the voltage; use a plain heater or "
            "kettle, and take the voltage from the same phase as the clamp "
            "(with wiring=three, swap the last two clamps)"
        )
    if abs(_admittance(loaded)) < abs(_admittance(unloaded)):
        raise SourceError(
            "the current fell when the load should have come on; start with the load off, and any solar inverter too"
        )
    # The heater's true admittance is P / V². Its raw one is that, times the ratio of the two full scales.
    volts_full_scale = load.volts / fmean(snapshot.voltage.rms for snapshot in loaded)
    calibration = Calibration(
        volts_full_scale=volts_full_scale,
        amps_full_scale=polarity * volts_full_scale * load.watts / load.volts**2 / abs(admittance),
        voltage_offset=fmean(snapshot.voltage.offset for snapshot in unloaded),
        current_offset=fmean(snapshot.current.offset for snapshot in unloaded),
        current_lead_s=phase / (2 * math.pi * fmean(snapshot.mains_hz for snapshot in loaded)),
    )
    return MeasuredCalibration(calibration, math.degrees(phase), abs((on.admittance + off.admittance) / admittance))


def _admittance(snapshots: Sequence[Snapshot]) -> complex:
    return sum(snapshot.admittance for snapshot in snapshots) / len(snapshots)


def _refuse(findings: Iterable[Finding]) -> None:
    for finding in findings:
        if finding.level == "fault" and finding.check != DEAD_CURRENT:  # A quiet converter reads so at idle.
            raise SourceError(f"cannot calibrate: {finding.message}")
