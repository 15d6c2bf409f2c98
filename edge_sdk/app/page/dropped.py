"""A file of readings that was dropped on the page. It is read as `edge-sdk run --source` reads it.

The request only saves the file, and the browser follows the rest in `overview`'s key `file`. Reading holds the state
folder as a meter does, so it works under `edge-sdk page`, and is refused while a meter runs.
"""

import logging
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from http import HTTPStatus
from pathlib import Path
from typing import Any

from edge_sdk.app.household import Household
from edge_sdk.app.meter import Meter
from edge_sdk.io.store.database import in_use, sole_use
from edge_sdk.io.store.zone import keep_zone, kept_zone
from edge_sdk.io.web.messages import HttpRequest, Reply
from firmware_bridge.core.errors import DataError, Refusal, SettingError
from firmware_bridge.core.recorded import PowerSet
from firmware_bridge.datasets import Calendar, Selection

MOST_BYTES = 50 << 20
_PART_S = 3 * 86_400.0  # The page cannot be answered while a part is being booked.
_PAUSE_S = 0.02  # Between parts, so that the page's requests get their turn.
_log = logging.getLogger(__name__)


class Dropped:
    """Reads one file at a time, in a thread of its own. Call `close` at the end."""

    def __init__(self, household: Household) -> None:
        self._store, self._stop, self._busy = household.store, threading.Event(), threading.Lock()
        self._progress: dict[str, Any] = {"name": "", "state": "", "messages": []}

    def progress(self) -> dict[str, Any]:
        """Return the last file's `name`, its `state` (`reading`, `read` or `refused`), `messages`, and the limit."""
        return self._progress | {"most_bytes": MOST_BYTES}

    def take(self, request: HttpRequest) -> Reply:
        """Keep the file that the query `name`s, and start on it. `column`, `unit` and `dates` are `run`'s options."""
        query = request.query
        name = re.sub(r"[^\w .()-]", "_", query.get("name", ""))[-60:].lstrip(". ") or "file.csv"
        with ExitStack() as stack:
            # The state folder has room, where a board's /tmp may be its memory.
            folder = self._store.db.path and self._store.db.path.parent
            path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dropped-", dir=folder))) / name
            _save(path, request.upload or iter(()))  # A browser shows no refusal that comes before it has sent all.
            if (dates := query.get("dates", "")) not in ("", "day-first", "month-first"):
                raise SettingError("dates must be day-first or month-first")
            calendar = Calendar(dates, kept_zone(self._store.db))  # type: ignore[arg-type]
            selection = Selection.typed([query.get("column", "")], query.get("unit", ""))
            if not self._busy.acquire(blocking=False):
                raise SettingError(f"{self._progress['name']} is still being read; send this file when that is done")
            stack.callback(self._busy.release)
            if folder:
                if in_use(folder):
                    raise SettingError("the meter is running; stop it, run `edge-sdk page`, and drop the file there")
                stack.enter_context(sole_use(folder))
            self._progress = {"name": name, "state": "reading", "messages": []}
            # The thread takes over the file and both locks.
            threading.Thread(target=self._work, args=(stack.pop_all(), path, calendar, selection), name="file").start()
        return Reply.json(self.progress(), HTTPStatus.ACCEPTED)

    def close(self) -> None:
        """Stop after the part in hand, and wait for that."""
        self._stop.set()
        with self._busy:
            pass

    def _work(self, held: ExitStack, path: Path, calendar: Calendar, selection: Selection) -> None:
        state, messages = "refused", [f"{path.name} could not be read; the meter's log has the cause."]
        with held:
            try:
                state, messages = "read", self._read(path, calendar, selection)
            except Refusal as refusal:
                messages = [str(refusal)]
            except Exception:  # The page must not say "reading" for ever.
                _log.exception("%s could not be read", path.name)
        messages = [message.replace(f"{path.parent}/", "") for message in messages]
        self._progress = {"name": path.name, "state": state, "messages": messages}

    def _read(self, path: Path, calendar: Calendar, selection: Selection) -> list[str]:
        from firmware_bridge.datasets import open_dataset

        if not isinstance(dataset := open_dataset(path, calendar, selection), PowerSet):
            raise DataError(f"{path.name} holds no readings of power or energy; give it to `edge-sdk run --source`")
        meter, [series] = Meter(self._store), dataset.series
        keep_zone(self._store.db, kept_zone(self._store.db) or series.timezone)
        before = meter.ledger.lifetime().total
        for _ in meter.replay_series(series, part_s=_PART_S, wait=lambda _: not self._stop.wait(_PAUSE_S)):
            pass
        return [*dataset.notes, f"That added {max(meter.ledger.lifetime().total - before, 0):,.3f} kWh."]


def _save(path: Path, parts: Iterator[bytes]) -> None:
    try:
        with path.open("wb") as file:
            file.writelines(parts)
    except OSError as error:
        raise SettingError(f"{path.name} cannot be kept: {error.strerror}") from error
