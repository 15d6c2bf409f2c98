"""Teaching by demonstration: someone switches one appliance on and off, and the meter labels those events.

It only reads the stored events, so the meter may be in another process. `app.teaching` talks to the person meanwhile,
and `labels` does the labelling.
"""

import time
from collections.abc import Callable, Iterator

from edge_sdk.core.names import clean_name
from edge_sdk.nilm.labels.labels import Labels
from edge_sdk.nilm.records.events import StoredEvent
from firmware_bridge.core.errors import Refusal

_QUIET_S = 10.0  # It ends this long after something has gone on and off.
_OFF_S = 4.0  # Once all is off: a washing machine pauses between turns of its drum.
_POLL_S = 0.2


class TeachingFailed(Refusal):
    """The meter could not tell which events were the appliance's. Nothing was taught."""


class Demonstration:
    """Picks the appliance's events out of those that the meter records from now on.

    The fridge may start meanwhile, but it will not start and stop. So only what does both is taught.
    """

    def __init__(self, labels: Labels, appliance: str) -> None:
        self.appliance = clean_name(appliance)
        self._labels, self._history = labels, labels.history
        self._start = labels.history.last_id
        self.set_aside: dict[str, int] = {}
        """Once it is finished: by appliance, how many examples looked just the same and no longer count."""

    def follow(self, timeout_s: float, alive: Callable[[], bool]) -> Iterator[StoredEvent]:
        """Yield events as they come, until the appliance is off again, time is up or the meter stops."""
        deadline_s = time.monotonic() + timeout_s
        seen = self._start
        quiet_s = deadline_s
        while True:
            over = not alive() or time.monotonic() > min(deadline_s, quiet_s)
            for entry in self._history.after(seen):
                seen = entry.id
                pause_s = _OFF_S if self.complete else _QUIET_S
                quiet_s = time.monotonic() + pause_s if self._pairs() else deadline_s
                yield entry
            if over:
                return
            time.sleep(_POLL_S)

    @property
    def complete(self) -> bool:
        """Whether something has gone on, and all that went on is off again."""
        return bool(rises := self._rises()) and all(entry.ended_by for entry in rises)

    def finish(self) -> list[StoredEvent]:
        """Label the appliance's events, and return them."""
        rises = self._rises()
        if not rises:
            raise TeachingFailed(
                f"nothing switched on, so {self.appliance} was not taught; start with it off, "
                "and run `edge-sdk doctor` if the meter still sees nothing"
            )
        chosen = rises if len(rises) == 1 else self._pairs()
        if not chosen:
            steps = ", ".join(f"{entry.id} ({entry.delta_w:+.0f} W)" for entry in rises)
            raise TeachingFailed(
                f"several things switched on and none off, so {self.appliance} was not taught; "
                f"run `edge-sdk label EVENT NAME` on the right one of the events {steps}"
            )
        events = sorted({event for entry in chosen for event in (entry.id, entry.ended_by) if event})
        self.set_aside = self._labels.events(events, self.appliance).set_aside
        return self._history.entries(events)

    def _rises(self) -> list[StoredEvent]:
        return [entry for entry in self._history.after(self._start) if entry.delta_w > 0]

    def _pairs(self) -> list[StoredEvent]:
        return [entry for entry in self._rises() if entry.ended_by]
