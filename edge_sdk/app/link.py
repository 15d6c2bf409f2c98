"""The meter on the household's own broker: smart plugs and prices in, Home Assistant out."""

import itertools
import logging
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress

from edge_sdk.app.assistant import Assistant
from edge_sdk.app.household import Household
from edge_sdk.app.price_link import PriceLink
from edge_sdk.fleet.standing import standing
from edge_sdk.io.mqtt import BrokerAddress, Connection
from edge_sdk.nilm.labels.plugs import Plug
from edge_sdk.nilm.labels.switches import Switch
from edge_sdk.sensing.feeds.feed import Feed
from firmware_bridge.core.errors import Refusal, SettingError

log = logging.getLogger(__name__)

_TICK_S = 0.25
_AFTER_FAULT_S = 5.0


@contextmanager
def home_link(household: Household, broker: BrokerAddress, plugs: Sequence[tuple[str, str]] = ()) -> Iterator[None]:
    """Keep the link up, in a thread of its own, while the `with` block lasts. A plug is a name and a feed."""
    fleet = standing(household.store).broker
    pairs = itertools.product(fleet.nodes if fleet else (), broker.nodes)
    if any(theirs.port == ours.port and _hosts(theirs) & _hosts(ours) for theirs, ours in pairs):
        raise SettingError(
            f"{broker.url} is the fleet's broker, and what happens at home never goes there; "
            "give --home-broker a broker of the household's own"
        )
    link = _Link(household, broker, plugs)
    thread = threading.Thread(target=link.run, name="home", daemon=True)
    thread.start()
    try:
        yield
    finally:
        link.stop.set()
        thread.join()


def _hosts(broker: BrokerAddress) -> set[object]:
    hosts: set[object] = {broker.host}
    with suppress(OSError):  # A meter must start offline too.
        hosts |= {found[4][0] for found in socket.getaddrinfo(broker.host, broker.port)}
    return hosts


class _Link:
    def __init__(self, household: Household, broker: BrokerAddress, plugs: Sequence[tuple[str, str]]) -> None:
        self.stop = threading.Event()
        self._now, labels = household.now, household.labels
        self._assistant = Assistant(household)
        self._plugs = [(Feed(spec, plug=True), Plug(labels, name), Switch(labels, name)) for name, spec in plugs]
        self._prices = PriceLink(household.store.db, broker)
        topics = [topic for feed, *_ in self._plugs for topic in feed.topics]
        will = (self._assistant.availability_topic, b"offline")
        self._connection = Connection(broker, [*self._assistant.topics, *topics], will=will)
        self._connections = 0

    def run(self) -> None:
        with self._connection as connection, closing(self._prices):
            while not self.stop.is_set():
                try:
                    self._step(connection.receive(_TICK_S))
                except Refusal as refusal:
                    log.warning("%s", refusal)
                    self.stop.wait(_AFTER_FAULT_S)
            connection.publish(self._assistant.availability_topic, "offline", retain=True)

    def _step(self, message: tuple[str, bytes] | None) -> None:
        if self._connections != self._connection.connections:
            self._connections = self._connection.connections
            self._assistant.start_over()
            for feed, _, switch in self._plugs:  # A change may have been missed meanwhile.
                feed.forget()
                switch.report(None, self._now())
        if message:
            self._assistant.hear(*message)
        if self._connection.connected:
            self._assistant.tell(self._connection, time.monotonic())
        self._prices.step(self._now())
        for feed, plug, switch in self._plugs:
            if message and (watts := feed.read(*message)) is not None:
                plug.report(watts, self._now())
            switch.report(feed.is_on, self._now())
            plug.settle(self._now())
            switch.settle(self._now())
