"""The meter's page: what is on, where the energy went, and names to give or put right.

`_routes` lists all that it answers. The browser's half is in `static`. It asks `overview` every second, `views` for the
past, and `changes` to change something. `dropped` reads a file of readings. docs/reference.md has the JSON keys.
"""

import logging
import secrets
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from importlib import resources

from edge_sdk.app.household import Household
from edge_sdk.app.meter import Meter
from edge_sdk.app.page import changes, static, views
from edge_sdk.app.page.dropped import MOST_BYTES, Dropped
from edge_sdk.app.page.overview import Overview
from edge_sdk.io.store.zone import zone_name
from edge_sdk.io.web.addresses import LOOPBACK, is_loopback, split_address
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
            db.update("service", {"listening": [host, split_address(url, DEFAULT_PORT)[1], token]})
            log.info("the meter's page is at %s%s", url, "; `edge-sdk status` shows its token" if token else "")
        else:  # `status` gives only the page of the process that meters.
            log.info("the meter's page is at %s%s", url, token and f"?token={token}")
        yield url


def _routes(household: Household, dropped: Dropped) -> list[Route]:
    files = [file.name for file in resources.files(static).iterdir() if file.name.endswith((".css", ".js"))]
    gets = {
        "/api/chart": views.chart,
        "/api/energy": views.energy,
        "/api/uses": views.uses,
        "/api/events": views.events,
        "/energy.csv": views.energy_table,
        "/vi.png": views.image,
    }
    posts = {
        "/api/label": changes.label,
        "/api/undo": changes.undo,
        "/api/rename": changes.rename,
        "/api/forget": changes.forget,
        "/api/zone": changes.zone,
        "/api/tariff": changes.tariff,
        "/api/price": changes.tariff,
    }
    return [
        Route.file("/", static.__name__, "index.html"),
        *(Route.file(f"/{name}", static.__name__, name) for name in files),
        Route("/api/status", Overview(household, dropped).answer),
        Route("/api/zone", lambda _: Reply.json({"name": zone_name(household.store.db)})),
        *(Route(path, partial(answer, household)) for path, answer in gets.items()),
        *(Route(path, partial(answer, household), "POST") for path, answer in posts.items()),
        Route("/api/file", dropped.take, "POST", upload_bytes=MOST_BYTES),
    ]
