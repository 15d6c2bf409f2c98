"""A smart plug labels the events of a waveform meter. On a meter of watts its uses become stretches instead."""

from dataclasses import dataclass

from edge_sdk.core.names import clean_name
from edge_sdk.nilm.labels.labels import Labels

_LEAST_STEP_W = 5.0
_AGREEMENT = 0.25
_SLACK_S = 15.0  # The meter waits for a step to settle, so it may be the later of the two.
_LONGEST_SILENCE_S = 330.0  # Tasmota reports every five minutes unless it is told otherwise.


@dataclass(frozen=True)
class _Step:
    delta_w: float
    earliest_s: float
    latest_s: float


class Plug:
    """Labels an event only if it alone fits a step in the plug's power, in size and in time."""

    def __init__(self, labels: Labels, appliance: str) -> None:
        self._labels = labels
        self._appliance = clean_name(appliance)
        self._last: tuple[float, float] | None = None
        self._steps: list[_Step] = []

    def report(self, watts: float, now_s: float) -> None:
        """Take the plug's latest reading."""
        if self._last is not None:
            before_w, before_s = self._last
            if abs(watts - before_w) >= max(_LEAST_STEP_W, _AGREEMENT * min(watts, before_w)):
                earliest_s = max(before_s, now_s - _LONGEST_SILENCE_S) - _SLACK_S
                self._steps = [*self._steps[-99:], _Step(watts - before_w, earliest_s, now_s + _SLACK_S)]
        self._last = (watts, now_s)

    def settle(self, now_s: float) -> None:
        """Label the events of those steps that the meter has had time to see."""
        while self._steps and self._steps[0].latest_s <= now_s:
            step = self._steps.pop(0)
            fitting = [
                entry
                for entry in self._labels.history.between(step.earliest_s, step.latest_s)
                if abs(entry.delta_w - step.delta_w) <= _AGREEMENT * abs(step.delta_w)
            ]
            if len(fitting) == 1:
                self._labels.measured({fitting[0].id: self._appliance}, "plug")
