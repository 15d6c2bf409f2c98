"""The meter's page: what is on, where the energy went, and names to give or put right."""

import logging
import secrets
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib import resources

from edge_sdk.app.household import Household
from edge_sdk.app.meter import Meter
from edge_sdk.app.page import static
from edge_sdk.app.page.changes import Changes
from edge_sdk.app.page.costs import Costs
from edge_sdk.app.page.dropped import MOST_BYTES, Dropped
from edge_sdk.app.page.overview import Overview
from edge_sdk.app.page.past import Past
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.io.store.zone import zone_name
from edge_sdk.io.web.addresses import LOOPBACK, is_loopback, site_url, split_address
from edge_sdk.io.web.messages import Reply, Route
from edge_sdk.io.web.server import serve

log = logging.getLogger(__name__)

DEFAULT_PORT = 8470


@contextmanager
def serve_page(household: Household, address: str | None = None) -> Iterator[str]:
    """Serve the page while the `with` block lasts.

    Args:
        household: The meter to show.
        address: `HOST:PORT` to listen on; by default loopback. Beyond loopback the page asks for a token, which is
            made once and kept in the store.

    Yields:
        The page's URL, without the token.

    Raises:
        SettingError: If the address is malformed or taken.
    """
    db = household.store.db
    host = LOOPBACK if address is None else split_address(address, DEFAULT_PORT)[0]
    token = ""
    if not is_loopback(host):
        token = db.get("page_token") or secrets.token_urlsafe(16)
        db.set("page_token", token)
    with (
        closing(Dropped(household)) as dropped,
        serve(_routes(household, dropped), address, DEFAULT_PORT, token) as url,
    ):
        if isinstance(household, Meter):
            listening = [host, split_address(url, DEFAULT_PORT)[1], token]
            db.set("service", db.get("service", {}) | {"listening": listening})
            log.info("the meter's page is at %s%s", url, "; `edge-sdk status` shows its token" if token else "")
        else:  # `status` gives only the page of the process that meters.
            log.info("the meter's page is at %s%s", url, token and f"?token={token}")
        yield url


def page_url(store: MeterStore) -> str:
    """Return the address of a running meter's page, with its token, or nothing if it has no page.

    The network address is looked up now, because a meter often starts before it has one.
    """
    service = store.db.get("service", {})
    if "listening" not in service:
        return ""
    host, port, token = service["listening"]
    return site_url(host, port) + (f"?token={token}" if token else "")


def _routes(household: Household, dropped: Dropped) -> list[Route]:
    past, changes, costs = Past(household), Changes(household), Costs(household)
    files = [file.name for file in resources.files(static).iterdir() if file.name.endswith((".css", ".js"))]
    return [
        Route.file("/", static.__name__, "index.html"),
        *(Route.file(f"/{name}", static.__name__, name) for name in files),
        Route("/api/status", Overview(household, lambda: costs.plain() | {"file": dropped.progress()}).answer),
        Route("/api/zone", lambda _: Reply.json({"name": zone_name(household.store.db)})),
        Route("/api/chart", past.chart),
        Route("/api/energy", past.energy),
        Route("/api/events", past.events),
        Route("/energy.csv", past.energy_csv),
        Route("/vi.png", past.image),
        Route("/api/label", changes.label, "POST"),
        Route("/api/undo", changes.undo, "POST"),
        Route("/api/rename", changes.rename, "POST"),
        Route("/api/forget", changes.forget, "POST"),
        Route("/api/uses", costs.uses),
        Route("/api/zone", changes.zone, "POST"),
        Route("/api/tariff", costs.put, "POST"),
        Route("/api/price", costs.put, "POST"),
        Route("/api/file", dropped.take, "POST", upload_bytes=MOST_BYTES),
    ]
