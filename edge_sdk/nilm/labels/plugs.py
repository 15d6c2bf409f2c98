"""Labels from the household's smart plugs and binary sensors, as their messages arrive.

A `Plug` reports watts, and labels the events of a waveform meter. On a meter of watts, `Labels.submetered` reads its
minutes instead. A `Switch` says only on and off, and labels the intervals between. Both must wait until the meter has
had time to see the same change, so the caller calls `label_due` every so often.
"""

from collections import deque

from edge_sdk.core.names import clean_name
from edge_sdk.nilm.labels.labels import Labels

_LEAST_STEP_W = 5.0
_AGREEMENT = 0.25  # The share by which the plug's step and the meter's may differ.
_SLACK_S = 15.0  # The meter waits for a steady state, so it may be the later of the two.
_LONGEST_SILENCE_S = 330.0  # Tasmota reports every five minutes unless it is told otherwise.
_SAVED_WITHIN_S = 150.0  # The meter saves once a minute, and must have seen the power fall.
_MOST_WAITING = 100


class Plug:
    """Labels an event only if it alone fits a step in the plug's power, in size and in time."""

    def __init__(self, labels: Labels, appliance: str) -> None:
        self._labels, self._appliance = labels, clean_name(appliance)
        self._last: tuple[float, float] | None = None
        # Each step's watts, and the earliest and the latest Unix time at which the meter may date it.
        self._steps: deque[tuple[float, float, float]] = deque(maxlen=_MOST_WAITING)

    def report(self, watts: float, now_s: float) -> None:
        """Take the plug's latest reading."""
        if self._last is not None:
            before_w, before_s = self._last
            if abs(watts - before_w) >= max(_LEAST_STEP_W, _AGREEMENT * min(watts, before_w)):
                earliest_s = max(before_s, now_s - _LONGEST_SILENCE_S) - _SLACK_S
                self._steps.append((watts - before_w, earliest_s, now_s + _SLACK_S))
        self._last = (watts, now_s)

    def label_due(self, now_s: float) -> None:
        """Label the events of those steps that the meter has had time to see."""
        while self._steps and self._steps[0][2] <= now_s:
            delta_w, earliest_s, latest_s = self._steps.popleft()
            events = self._labels.history.between(earliest_s, latest_s)
            fitting = [event for event in events if abs(event.delta_w - delta_w) <= _AGREEMENT * abs(delta_w)]
            if len(fitting) == 1:
                self._labels.measured({fitting[0].id: self._appliance}, "plug")


class Switch:
    """Only a use whose start and end were both heard becomes a label."""

    def __init__(self, labels: Labels, appliance: str) -> None:
        self._labels, self._appliance = labels, clean_name(appliance)
        self._was_on: bool | None = None
        self._on_s: float | None = None
        self._ended: deque[tuple[float, float]] = deque(maxlen=_MOST_WAITING)

    def report(self, is_on: bool | None, now_s: float) -> None:
        """Take the topic's present state, which is None while that is unknown."""
        if is_on == self._was_on:
            return
        if is_on is False and self._on_s is not None:
            self._ended.append((self._on_s, now_s))
        self._on_s = now_s if is_on and self._was_on is False else None
        self._was_on = is_on

    def label_due(self, now_s: float) -> None:
        """Label the uses that the meter has had time to see."""
        while self._ended and self._ended[0][1] + _SAVED_WITHIN_S <= now_s:
            self._labels.switched(*self._ended.popleft(), self._appliance)
