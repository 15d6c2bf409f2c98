"""Listen in the background, for a bounded number of clients and a bounded time each.

The meter's page and the coordinator's each call `serve` with their routes. Those run in the clients' threads, beside
the service's own work. `handler` takes each connection from here.
"""

import functools
import logging
import socket
import socketserver
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from edge_sdk.io.web.addresses import LOOPBACK, is_loopback, site_url, split_address
from edge_sdk.io.web.handler import Handler, Site
from edge_sdk.io.web.messages import Route
from firmware_bridge.core.errors import SettingError

log = logging.getLogger(__name__)

MOST_CLIENTS = 32
DEADLINE_S = 20.0
SHORTEST_TOKEN = 16
_SHARED = (
    Route.file("/page.css", __package__, "page.css", public=True),  # The form that asks for the token uses it.
    Route.file("/page.js", __package__, "page.js"),
)


class _Server(socketserver.ThreadingTCPServer):
    """Gives each client a thread, and a deadline on the monotonic clock."""

    allow_reuse_address = True
    request_queue_size = MOST_CLIENTS

    def __init__(self, host: str, port: int, site: Site) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._deadlines: dict[Any, float] = {}
        super().__init__((host, port), functools.partial(Handler, site, self._allow))

    def _allow(self, request: Any, seconds: float) -> None:
        self._deadlines[request] += seconds

    def verify_request(self, request: Any, client_address: Any) -> bool:
        self._deadlines[request] = time.monotonic() + DEADLINE_S
        return len(self._deadlines) <= MOST_CLIENTS

    def close_request(self, request: Any) -> None:
        self._deadlines.pop(request, None)
        super().close_request(request)

    def service_actions(self) -> None:
        self.hang_up(time.monotonic())

    def hang_up(self, now_s: float) -> None:
        """A socket's timeout would let a client stay for ever by sending a byte now and then."""
        for request, deadline_s in self._deadlines.copy().items():
            if deadline_s < now_s:
                with suppress(OSError):
                    request.shutdown(socket.SHUT_RDWR)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], ConnectionError):
            log.exception("a request to the page failed")


@contextmanager
def serve(routes: Iterable[Route], address: str | None, default_port: int, token: str = "") -> Iterator[str]:
    """Serve the routes while the `with` block lasts, and give the site's URL.

    With no address it listens on loopback, on the default port or, where that is taken, on a free one.

    Raises:
        SettingError: The address is taken, or lies beyond loopback and the token is too short.
    """
    host, port = (LOOPBACK, default_port) if address is None else split_address(address, default_port)
    if (token or not is_loopback(host)) and len(token) < SHORTEST_TOKEN:
        raise SettingError(
            f"the page on {host} needs a token of at least {SHORTEST_TOKEN} characters; "
            "make one with `openssl rand -hex 16`"
        )
    site = Site({(route.method, route.path): route for route in (*_SHARED, *routes)}, token)
    try:
        server = _Server(host, port, site)
    except OSError as error:
        if address is not None:
            raise SettingError(f"cannot serve the page on {address}: {error}; choose another address") from error
        server = _Server(host, 0, site)
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), name="page", daemon=True).start()
        try:
            yield site_url(host, server.server_address[1])
        finally:
            server.shutdown()
            server.hang_up(float("inf"))
