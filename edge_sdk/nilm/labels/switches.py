"""A topic that says only on and off, such as a binary sensor's, labels the stretches in which its appliance was on."""

from edge_sdk.core.names import clean_name
from edge_sdk.nilm.labels.labels import Labels

_SETTLING_S = 150.0  # The meter saves once a minute, and must have seen the power fall.
_MOST_WAITING = 100


class Switch:
    """Only a use whose start and end were both heard becomes a label."""

    def __init__(self, labels: Labels, appliance: str) -> None:
        self._labels, self._appliance = labels, clean_name(appliance)
        self._was_on: bool | None = None
        self._on_s: float | None = None
        self._ended: list[tuple[float, float]] = []

    def report(self, is_on: bool | None, now_s: float) -> None:
        """Take the topic's present state, which is None while that is unknown."""
        if is_on == self._was_on:
            return
        if is_on is False and self._on_s is not None:
            self._ended = [*self._ended[-_MOST_WAITING:], (self._on_s, now_s)]
        self._on_s = now_s if is_on and self._was_on is False else None
        self._was_on = is_on

    def settle(self, now_s: float) -> None:
        """Label the uses that the meter has had time to see."""
        while self._ended and self._ended[0][1] + _SETTLING_S <= now_s:
            self._labels.switched(*self._ended.pop(0), self._appliance)
