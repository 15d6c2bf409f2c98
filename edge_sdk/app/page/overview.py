"""What the page asks for every second: the meter's status, and the newest of everything else.

It starts from `app.status`, so the page and the command agree. What the page asks for only on demand is in `views`.
"""

import time
from dataclasses import asdict
from typing import Any

from edge_sdk.app.household import Household
from edge_sdk.app.meter import Meter
from edge_sdk.app.page.dropped import Dropped
from edge_sdk.app.page.views import plain_event, plain_tariffs
from edge_sdk.app.status import status
from edge_sdk.core.names import spellings
from edge_sdk.io.store.database import in_use
from edge_sdk.io.store.zone import zone_name
from edge_sdk.io.web.messages import HttpRequest, Reply
from edge_sdk.nilm.labels.intervals import questions
from firmware_bridge.core.names import name_key

_EVENTS = 20
_LABELS = 5
_REST = 50  # Grouping a year's unknown runs is slow, so it waits this many times as long as it last took.


class Overview:
    """Answers `/api/status`."""

    def __init__(self, household: Household, dropped: Dropped) -> None:
        self._household, self._dropped = household, dropped
        self._slow: dict[str, Any] = {}
        self._slow_for: object = None
        self._slow_until_s = 0.0

    def answer(self, request: HttpRequest) -> Reply:
        """Give what `edge-sdk status --json` prints, and the page's own keys."""
        household, now_s = self._household, self._household.now()
        history, ledger, db = household.history, household.ledger, household.store.db
        found = status(household, running=isinstance(household, Meter) or db.path is None or in_use(db.path.parent))
        first_s, last_s = household.span() or (now_s, now_s)
        last_s = max(last_s - 1e-3, first_s)  # A series that ends at midnight has no next day.
        events = history.recent(_EVENTS)
        on = history.entries([load.event for load in household.latest.on])
        names = [*ledger.appliances(), *found["examples"], *(entry.appliance for entry in (*on, *events))]
        own = list(spellings(filter(None, names)).values())
        told = spellings([*found["examples"], *history.labelled()])
        changeable = {
            "labels": [asdict(label) for label in household.labels.recent(_LABELS)],
            "own": own,
            "file": self._dropped.progress(),
            **plain_tariffs(household),
        }
        found |= {
            **changeable,
            **self._slow_keys((changeable, found["examples"])),
            "hours": {hour: usage.plain() for hour, usage in ledger.hours_today(now_s).items()},
            "events": [plain_event(household, entry) for entry in events],
            "on": [asdict(entry) for entry in on],
            "guesses": [name for name in own if name_key(name) not in told],
            "renamings": [asdict(each) for each in household.labels.renamings.recent()[:1]],
            "timezone": zone_name(db),
            "now_s": now_s,
            "first_s": first_s,
            "last_s": last_s,
            "last_day": ledger.today(last_s).plain(),
        }
        return Reply.json(found)

    def _slow_keys(self, changeable: object) -> dict[str, Any]:
        """Return the keys that read much of the history. They are kept a while, unless a person changes something."""
        if changeable != self._slow_for or time.monotonic() >= self._slow_until_s:
            household, began_s = self._household, time.thread_time()
            unknown = []
            for group in household.runs.unknown():
                sizes = {"count": group.count, "kwh": group.kwh, "watts": group.watts, "length_s": group.length_s}
                unknown.append(plain_event(household, group.entry) | sizes)
            self._slow = {
                "unknown": unknown,
                "questions": [asdict(each) for each in questions(household.estimates)],
                "alerts": [asdict(each) for each in household.alerts()],
            }
            self._slow_for = changeable
            self._slow_until_s = time.monotonic() + _REST * (time.thread_time() - began_s)
        return self._slow
