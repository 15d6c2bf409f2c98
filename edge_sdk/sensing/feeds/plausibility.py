"""Whether a device's numbers are a house's watts, by the rules and the words that a file's are held to.

A file is judged whole. A device is judged at each report, on its latest 120.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from edge_sdk.sensing.feeds.payloads import NoPower
from edge_sdk.sensing.feeds.spec import FeedSpec
from firmware_bridge.core import plausible
from firmware_bridge.datasets.readings.meaning import meaning_of
from firmware_bridge.datasets.text.headings import heading

_WINDOW = 120
_IN_WATTS = ("ENERGY.Power", "act_power", "apower")  # Tasmota's and Shelly's own fields.
_GIVE_THE_POWER = "name the device's topic or field of power, or add ,unit=W if this is one"


@dataclass(frozen=True)
class Scale:
    """What turns a device's numbers into watts."""

    factor: float
    is_known: bool
    """Whether the user, the maker or the field's name gave the unit."""
    says_power: bool = False


def scale_of(spec: FeedSpec, topic: str, paths: Sequence[str]) -> Scale:
    """Return the scale of the fields at `paths`, or of a topic's bare number.

    Raises:
        NoPower: Its name says that it is an energy.
    """
    if spec.watts_a_unit or spec.kind in ("dsmr", "shelly", "emonpi"):
        return Scale(spec.watts_a_unit or (1000.0 if spec.kind == "dsmr" else 1.0), is_known=True)
    if any(name in paths[0] for name in _IN_WATTS) or topic.endswith("/events/rpc"):
        return Scale(1.0, is_known=True)
    return _named(paths[0].rpartition(".")[2] or topic.removesuffix("/state").rpartition("/")[2])


@lru_cache(maxsize=64)
def _named(name: str) -> Scale:
    unit = heading(name).unit
    if unit and unit.quantity == "power":
        return Scale(unit.factor, is_known=True)
    said = meaning_of(name, None)
    if (unit and unit.quantity == "energy") or (said.says_energy and not said.stem & {"power", "leistung"}):
        raise NoPower(f"holds {name}, which is an energy; {_GIVE_THE_POWER}")
    return Scale(1.0, is_known=False, says_power=said.says_power)


class SpikeFilter:
    """One topic's latest accepted readings, against which the next is judged."""

    def __init__(self) -> None:
        self._watts: deque[float] = deque(maxlen=_WINDOW)

    def filtered(self, watts: float) -> float:
        """Return the reading, with its sign back if a register lost it, or NaN if it is impossible."""
        if abs(watts) >= plausible.SMALLEST_WRAPPED_W:
            window = plausible.signed(np.array([*self._watts, watts]))
            if not abs(window[-1]) <= plausible.HIGHEST_BUILDING_W or plausible.impossible(window)[-1]:
                return math.nan
            if window[-1] != watts:
                return float(window[-1])
        self._watts.append(watts)
        return watts


class TotalCheck:
    """Judges a house's total. While `objection` is not empty, the total counts as unknown."""

    def __init__(self) -> None:
        self.objection = ""
        """The rest of a sentence about the topic: what is wrong, and the fix."""
        self._times_s: deque[float] = deque(maxlen=_WINDOW)
        self._watts: deque[float] = deque(maxlen=_WINDOW)
        self._has_fallen = self._was_a_house = self._changed_unit = self._has_imported = False
        self._first_s = math.inf

    def take(self, now_s: float, watts: float, scales: Sequence[Scale]) -> None:
        """Take in the latest total, at a time in seconds."""
        self._has_fallen |= bool(self._watts) and watts < self._watts[-1]
        self._has_imported |= watts > 0 and watts >= min(plausible.LOWEST_HOUSE_W, abs(min(self._watts, default=0)))
        self._first_s = min(self._first_s, now_s)
        self._times_s.append(now_s)
        self._watts.append(watts)
        is_known = all(scale.is_known for scale in scales)
        self.objection = "" if is_known else self._unit_objection(any(scale.says_power for scale in scales))
        if self._only_exports() and now_s - self._first_s >= plausible.LONGEST_EXPORT_S:
            self.objection = "has been negative for longer than a house can export; put - before the topic to turn it"

    def doubts(self) -> list[str]:
        """Return what may be wrong with readings that are accepted for now."""
        turn = "every reading is negative; unless the house is exporting, put - before the topic to turn the sign"
        return [turn] if self._only_exports() and not self.objection else []

    def _only_exports(self) -> bool:
        return not self._has_imported and plausible.only_exports(np.array(self._watts))

    def _unit_objection(self, says_power: bool) -> str:
        watts = np.array(self._watts)
        if not self._has_fallen and plausible.keeps_rising(watts, least=50 if says_power else 2):
            # What it gains must be a house's use: in kWh, or after more rises in Wh.
            gain_w = (watts[-1] - watts[0]) * 3600 / max(self._times_s[-1] - self._times_s[0], 1.0)
            in_wh = gain_w > 5 * plausible.LOWEST_HOUSE_W and plausible.keeps_rising(watts, least=10)
            if in_wh or 1000 * gain_w < plausible.HIGHEST_HOUSE_W / 2:
                return f"keeps rising, as a counter of energy does; {_GIVE_THE_POWER}"
        if abs(watts[-1]) >= plausible.LOWEST_HOUSE_W:
            self._was_a_house, self._changed_unit = True, False
        elif self._changed_unit or plausible.in_thousands(watts)[-1]:
            self._changed_unit = True
            return "has changed from W to kW; add ,unit=kW"
        if not self._was_a_house and plausible.is_too_little(watts, named_power=says_power):
            return f"reads {watts[-1]:g}, which is too little for a house in watts; add ,unit=kW or ,unit=W"
        if np.abs(watts).mean() > plausible.HIGHEST_HOUSE_W:
            return f"reads {watts[-1]:,.0f}, which is too much for a house in watts; {_GIVE_THE_POWER}"
        return ""
