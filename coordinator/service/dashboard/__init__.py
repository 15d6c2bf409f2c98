"""The coordinator's page, with its JSON API, health route and Prometheus metrics.

Every route shows `coordinator.service.overview`, read from the store through a connection of its own, so none waits
for a round or can change the fleet. `fleet.js` draws the page from `/api/status`, and `metrics` serves Prometheus.
"""

import logging
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any

from coordinator.service.dashboard.metrics import metrics
from coordinator.service.overview import chosen, overview, problem
from coordinator.store import FleetStore, open_fleet
from edge_sdk.io.web.addresses import is_loopback, split_address
from edge_sdk.io.web.messages import HttpRequest, Reply, Route
from edge_sdk.io.web.server import serve
from firmware_bridge.core.errors import SettingError

DEFAULT_PORT = 8471
_LARGE_FLEET = 2000
_KEPT_S_A_METER = 1e-4  # A large fleet's page lags by a second for each 10,000 meters, however many people watch.

_log = logging.getLogger(__name__)


@contextmanager
def serve_dashboard(folder: Path, address: str | None = None) -> Iterator[str]:
    """Serve the page while the `with` block lasts, and give its URL. Beyond loopback it needs the token."""
    with open_fleet(folder) as store:
        recent = _CachedOverview(store)
        routes = [
            Route.file("/", __name__, "index.html"),
            *(Route.file(f"/{name}", __name__, name) for name in ("fleet.css", "fleet.js", "table.js", "chart.js")),
            Route("/api/status", lambda request: _status(recent.overview(), request)),
            Route("/metrics", lambda _: Reply(metrics(recent.overview()), "text/plain; version=0.0.4")),
            Route("/health", lambda _: _health(store), public=True),
        ]
        token = ""
        if address is not None and not is_loopback(split_address(address, DEFAULT_PORT)[0]):
            token = store.db.get("page_token") or secrets.token_urlsafe(16)
            store.db.set("page_token", token)
        with serve(routes, address, DEFAULT_PORT, token) as url:
            store.db.set("page", f"{url}?token={token}" if token else url)
            advice = f"; `{store.command('status')}` shows its token" if token else ""
            _log.info("the fleet's page is at %s%s", url, advice)
            try:
                yield url
            finally:
                store.db.set("page", None)


class _CachedOverview:
    """The overview of a large fleet is kept for a while, since making it takes the coordinator's own core."""

    def __init__(self, store: FleetStore) -> None:
        self._store, self._lock = store, threading.Lock()
        self._kept: dict[str, Any] = {}
        self._until_s = 0.0

    def overview(self) -> dict[str, Any]:
        with self._lock:
            if time.monotonic() >= self._until_s:
                self._kept = overview(self._store)
                if (meters := len(self._kept["meters"])) > _LARGE_FLEET:
                    self._until_s = time.monotonic() + _KEPT_S_A_METER * meters
            return self._kept


def _status(found: dict[str, Any], request: HttpRequest) -> Reply:
    query = request.query
    if (limit := query.get("limit")) is not None and not (limit.isdecimal() and len(limit) < 10):
        raise SettingError(f"limit is a number of meters, not {limit!r}")
    meters = chosen(found["meters"], query.get("find", ""), query.get("sort", ""))
    return Reply.json(found | {"meters": meters[: int(limit)] if limit else meters, "meters_found": len(meters)})


def _health(store: FleetStore) -> Reply:
    healthy = not problem(store)
    return Reply.json({"healthy": healthy}, HTTPStatus.OK if healthy else HTTPStatus.SERVICE_UNAVAILABLE)
