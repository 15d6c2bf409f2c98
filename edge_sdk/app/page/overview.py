"""What the page asks for every second: the meter's status, and the newest of everything else."""

import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from edge_sdk.app.alerts import alerts
from edge_sdk.app.household import Household
from edge_sdk.app.meter import Meter
from edge_sdk.app.page.past import plain_event
from edge_sdk.app.status import status
from edge_sdk.core.names import spellings
from edge_sdk.io.store.database import in_use
from edge_sdk.io.store.zone import zone_name
from edge_sdk.io.web.messages import Reply, Request
from edge_sdk.nilm.labels.intervals import questions
from firmware_bridge.core.names import name_key

_EVENTS = 20
_LABELS = 5
_REST = 50  # Grouping a year's unknown runs is slow, so it waits this many times as long as it last took.


class Overview:
    """Answers `/api/status`."""

    def __init__(self, household: Household, more: Callable[[], dict[str, Any]]) -> None:
        """`more` gives the keys that other routes look after."""
        self._household, self._more = household, more
        self._unknown: tuple[object, float, dict[str, Any]] = (None, 0.0, {})
        """The names for which the unknown groups and the questions were found, until when they hold, and those."""

    def answer(self, request: Request) -> Reply:
        """Give what `edge-sdk status --json` prints, with the keys that docs/reference.md lists."""
        household, now_s = self._household, self._household.now()
        history, ledger, db = household.history, household.ledger, household.store.db
        found = status(household, running=isinstance(household, Meter) or db.path is None or in_use(db.path.parent))
        first_s, last_s = household.span() or (now_s, now_s)
        events = history.recent(_EVENTS)
        on = history.entries([draw.event for draw in household.latest.on])
        labels = [asdict(label) for label in household.labels.recent(_LABELS)]
        names = [*ledger.appliances(), *found["examples"], *(entry.appliance for entry in (*on, *events))]
        own = list(spellings(filter(None, names)).values())
        told = spellings([*found["examples"], *history.labelled()])
        return Reply.json(
            found
            | {
                "hours": {hour: usage.plain() for hour, usage in ledger.hours_today(now_s).items()},
                "events": [plain_event(household, entry) for entry in events],
                **self._to_name((labels, own, found["examples"], self._more())),
                "on": [asdict(entry) for entry in on],
                "labels": labels,
                "own": own,
                "guesses": [name for name in own if name_key(name) not in told],
                "renamings": [asdict(each) for each in household.labels.renamings.recent()[:1]],
                **self._more(),
                "timezone": zone_name(db),
                "now_s": now_s,
                "first_s": first_s,
                "last_s": (last_s := max(last_s - 1e-3, first_s)),  # A series that ends at midnight has no next day.
                "last_day": ledger.today(last_s).plain(),
            }
        )

    def _to_name(self, names: object) -> dict[str, Any]:
        found_for, until_s, found = self._unknown
        if names != found_for or time.monotonic() >= until_s:
            began_s = time.thread_time()
            groups = [
                plain_event(self._household, group.entry)
                | {"count": group.count, "kwh": group.kwh, "watts": group.watts, "length_s": group.length_s}
                for group in self._household.runs.unknown()
            ]
            found = {"unknown": groups, "questions": [asdict(each) for each in questions(self._household.estimates)]}
            found["alerts"] = [asdict(each) for each in alerts(self._household)]
            self._unknown = (names, time.monotonic() + _REST * (time.thread_time() - began_s), found)
        return found
