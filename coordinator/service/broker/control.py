"""Talking to a NATS cluster in its own protocol, on each node's second port: for revocations and the standby's log.

MQTT, on the first port, can reach neither an account's token nor a stream. `cluster` lays out the ports, `tokens` gives
the logins, and `coordinator.service.standby.log` builds on `ControlClient`.
"""

import asyncio
import json
import logging
import ssl
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import nats.errors
from nats.aio.client import Client
from nats.js.errors import APIError

from coordinator.service.broker.addresses import BrokerRecord
from coordinator.service.broker.cluster import control_urls, refused_meters
from coordinator.service.broker.tokens import UPDATE_ACCOUNT, Tokens
from coordinator.store import FleetStore, open_fleet
from firmware_bridge.core.errors import StoreError

T = TypeVar("T")

REQUEST_S = 3
"""A node that has not answered in this time is left for the next."""
_ACCOUNT_UPDATE_S = 10.0  # The account's token can be 8 MB.
_LOOK_EVERY_S = 10.0
_REPEAT_S = 3600.0  # Invites expire, and a cluster may have been set up again from old files.

_log = logging.getLogger(__name__)
# asyncio warns each time that nats-py closes a connection that it had upgraded to TLS.
logging.getLogger("asyncio").addFilter(lambda record: "eof_received" not in str(record.msg))


class Unreachable(Exception):
    """No node has carried out a request."""


class ControlClient:
    """nats-py behind blocking calls, for one thread at a time. It stays with a node for as long as that answers."""

    def __init__(self, store: FleetStore, token: str) -> None:
        broker = BrokerRecord.load(store)
        self._urls, self._token = deque(control_urls(broker)), token
        self._tls = ssl.create_default_context(cadata=store.db.get("authority")[0])
        self._loop = asyncio.new_event_loop()
        self._client: Client | None = None

    def call(self, request: Callable[[Client], Awaitable[T]]) -> T:
        """Return the answer to a request, which may be made more than once.

        Raises:
            Unreachable: It has failed on every node.
        """
        cause = "no node answers"
        for _ in range(len(self._urls)):
            try:
                self._client = self._client or self._loop.run_until_complete(self._connect())
                return self._loop.run_until_complete(request(self._client))
            except (OSError, nats.errors.Error) as error:
                if isinstance(error, APIError) and error.description:
                    cause = f'the cluster says "{error.description}"'
                self._disconnect()
                self._urls.rotate(-1)
        raise Unreachable(f"{cause} at {', '.join(sorted(self._urls))}")

    def close(self) -> None:
        """Close the connection for good."""
        self._disconnect()
        self._loop.close()

    async def _connect(self) -> Client:
        self._client = client = Client()
        async with asyncio.timeout(REQUEST_S):
            await client.connect(
                self._urls[0],
                error_cb=_ignore,
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                connect_timeout=REQUEST_S,
                tls=self._tls,
                user_jwt_cb=self._token.encode,
                signature_cb=lambda _: b"",  # A bearer token needs no proof of a key.
            )
        return client

    def _disconnect(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            with suppress(OSError):  # A silent node never acknowledges the end of TLS.
                self._loop.run_until_complete(asyncio.wait_for(client.close(), 0.5))


def tell_cluster(store: FleetStore) -> bool:
    """Hand the nodes the list of meters that they must refuse, and return whether any node took it.

    One is enough. It passes the list to those that are running, and the others fetch it when they return.
    """
    tokens = Tokens(store)
    account = tokens.fleet_account(refused_meters(store)).encode()
    with closing(ControlClient(store, tokens.administrator())) as control, suppress(Unreachable):
        answer = control.call(lambda client: client.request(UPDATE_ACCOUNT, account, _ACCOUNT_UPDATE_S))
        return "error" not in json.loads(answer.data)
    return False


@contextmanager
def repeating_revocations(folder: Path) -> Iterator[None]:
    """While the `with` block lasts, tell the cluster of any revocation that it may have missed."""
    stop = threading.Event()

    def repeat() -> None:
        told, due_s, warned = -1, 0.0, False
        with open_fleet(folder) as store:
            while not stop.wait(_LOOK_EVERY_S):
                with suppress(StoreError):  # The coordinator reports it, and this is tried again.
                    revocations = store.roster.revocations
                    if revocations == told and time.monotonic() < due_s:
                        continue
                    if tell_cluster(store):
                        told, due_s, warned = revocations, time.monotonic() + _REPEAT_S, False
                    elif not warned:
                        warned = True
                        urls = ", ".join(control_urls(BrokerRecord.load(store)))
                        _log.warning("no node takes the list of revoked meters at %s; trying again", urls)

    threading.Thread(target=repeat, name="revocations", daemon=True).start()
    try:
        yield
    finally:
        stop.set()


async def _ignore(error: Exception) -> None:
    """nats-py would log a traceback for a node that is down."""
