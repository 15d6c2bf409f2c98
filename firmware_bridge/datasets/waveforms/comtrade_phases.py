"""Which of a COMTRADE record's channels are the voltage and the current of each phase.

The phase comes from a channel's phase field or, if that is blank, from a name such as `VA`, `I_L2` or `Phase C`.
Neutral currents and voltages between phases are left out. One voltage with three currents is read as `wiring=three`.
"""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from firmware_bridge.capture.layout import MAX_LEGS, Clamp, Layout
from firmware_bridge.capture.spec import Spec
from firmware_bridge.core.errors import DataError

_PHASES = {letter: phase for letters in ("ABC", "123", "RST", "UVW") for phase, letter in enumerate(letters)}
_COLOURS = {"R": 0, "Y": 1, "B": 2}
_MARK = r"(?:L|PH|PHASE)? ?([ABC123RSTUVWY])(?: ?[NGE0])?"
_IN_NAME = re.compile(rf"(?:^| )(?:(?:[VUI]|VOLTAGE|CURRENT) ?{_MARK}|(?:L|PH|PHASE) ?([ABC123RSTY])|([ABC]))(?: |$)")
_NOT_A_PHASE = re.compile(r"(?:^| )(?:3?[VUI]? ?[NGE0]|NEUTRAL|EARTH|GROUND|RESIDUAL|RES|DC)(?: |$)")
_BETWEEN_PHASES = re.compile(r"(?:^| )[VU]? ?(?:A ?B|B ?C|C ?A|L?1 ?L?2|L?2 ?L?3|L?3 ?L?1|RS|ST|TR|RY|YB|BR)(?: |$)")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Analog:
    """A channel in volts or amps."""

    number: str
    """Its place among the record's analog channels, from 1."""
    name: str
    phase: str
    is_voltage: bool

    def __str__(self) -> str:
        return f"{self.name} ({'V' if self.is_voltage else 'A'}, phase {self.phase or '?'})"

    @property
    def mark(self) -> str:
        """The letter or digit of its phase, from its phase field or else its name; `-` for no single phase."""
        phase, name = (" ".join(re.findall(r"[A-Z\d]+", text.upper())) for text in (self.phase, self.name))
        if stated := re.fullmatch(_MARK, phase):
            return stated[1]
        if _BETWEEN_PHASES.search(f"{phase} {name}") or _NOT_A_PHASE.search(phase):
            return "-"
        if named := _IN_NAME.search(name):
            return next(filter(None, named.groups()))
        return "-" if _NOT_A_PHASE.search(name) else ""


def layout_of(spec: Spec, channels: Sequence[Analog]) -> Layout:
    """Return the clamps by their channels' numbers: as `spec` names them, or else one for each phase.

    Raises:
        DataError: if the record does not say which channels belong together.
    """
    found = ", ".join(map(str, channels[:12])) or "none"
    if spec.names_channels:
        return _as_named(spec, channels, found)
    voltages, currents = ([each for each in channels if each.is_voltage == kind] for kind in (True, False))
    phases = _COLOURS if any(each.mark == "Y" for each in channels) else _PHASES
    # By phase. Where several channels share one, the first counts.
    volts = {phases[each.mark]: each for each in reversed(voltages) if each.mark in phases}
    amps = {phases[each.mark]: each for each in reversed(currents) if each.mark in phases}
    if len(volts) == 1 and len(amps) == MAX_LEGS:
        ((measured, shared),) = volts.items()
        pairs = [(shared, amps[phase], 120 * ((phase - measured) % 3)) for phase in sorted(amps)]
    else:
        pairs = [(volts[phase], amps[phase], 0) for phase in sorted(volts.keys() & amps.keys())]
    if not pairs:
        voltage, current = _sole(voltages), _sole(currents)
        if not (voltage and current) or (volts and amps and len(channels) > 2):
            raise DataError(
                f"{spec} needs a channel in V and one in A on the same phase; it has {found}. To pair them "
                "yourself, add ,voltage=NAME+NAME,current=NAME+NAME to the file's name"
            )
        pairs = [(voltage, current, 0)]
    used = [current for _, current, _ in pairs]
    if unread := [each.name for each in currents if each.mark != "-" and each not in used]:
        fix = "name the channels after the file, as in ,voltage=VA,current=IA+IB,wiring=split"
        log.warning("%s: %s left out; to read more, %s", spec, ", ".join(unread[:12]), fix)
    legs = (Clamp(f"leg {at + 1}", v.number, i.number, lag_deg) for at, (v, i, lag_deg) in enumerate(pairs))
    return Layout(tuple(legs), net=spec.layout.net)


def _sole(channels: Sequence[Analog]) -> Analog | None:
    """Return the only channel, or else the only one that may be a phase's."""
    found = [each for each in channels if each.mark != "-" or len(channels) == 1]
    return found[0] if len(found) == 1 else None


def _as_named(spec: Spec, channels: Sequence[Analog], found: str) -> Layout:
    def number(name: str, *, is_voltage: bool) -> str:
        for each in channels:
            if name.casefold() in (each.name.casefold(), each.number) and each.is_voltage == is_voltage:
                return each.number
        raise DataError(f"{spec} has no {'voltage' if is_voltage else 'current'} channel {name}; it has {found}")

    def numbered(clamps: Sequence[Clamp]) -> tuple[Clamp, ...]:
        return tuple(
            replace(c, voltage=number(c.voltage, is_voltage=True), current=number(c.current, is_voltage=False))
            for c in clamps
        )

    return replace(spec.layout, legs=numbered(spec.layout.legs), generators=numbered(spec.layout.generators))
