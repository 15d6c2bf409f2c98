"""The meter on the household's own broker: smart plugs and prices in, Home Assistant out.

One thread takes each message to whoever wants it, and lets `home_assistant` publish in between. It never uses the
fleet's broker, since all of this shows what happens at home.
"""

import itertools
import logging
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress

import numpy as np

from edge_sdk.app.home_assistant import Assistant
from edge_sdk.app.household import Household
from edge_sdk.fleet.status import fleet_status
from edge_sdk.io.mqtt import BrokerAddress, Connection
from edge_sdk.io.store.series import QUARTER_S
from edge_sdk.ledger.tariffs import Tariffs
from edge_sdk.nilm.labels.plugs import Plug, Switch
from edge_sdk.sensing.feeds.feed import Feed
from edge_sdk.sensing.feeds.prices import PriceFeed
from firmware_bridge.core.errors import Refusal, SettingError

log = logging.getLogger(__name__)

_TICK_S = 0.25
_AFTER_FAULT_S = 5.0
_LOOK_EVERY_S = 5.0
_LONGEST_HOLD_S = 26 * 3600.0  # A price is published when it changes, which may be once a day.
_EARLY_S = 60.0  # A publisher's clock may be ahead of the meter's.


@contextmanager
def home_link(household: Household, broker: BrokerAddress, plugs: Sequence[tuple[str, str]] = ()) -> Iterator[None]:
    """Keep the link up, in a thread of its own, while the `with` block lasts. A plug is a name and a feed."""
    fleet = fleet_status(household.store).broker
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
    """One connection, and the loop that serves all who use it."""

    def __init__(self, household: Household, broker: BrokerAddress, plugs: Sequence[tuple[str, str]]) -> None:
        self.stop = threading.Event()
        self._now, labels = household.now, household.labels
        self._assistant = Assistant(household)
        self._plugs = [(Feed(spec, plug=True), Plug(labels, name), Switch(labels, name)) for name, spec in plugs]
        self._prices = _PriceLink(household.ledger.tariffs, broker)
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
            plug.label_due(self._now())
            switch.label_due(self._now())


class _PriceLink:
    """Follows the topic of the tariff in force, which may be changed while the meter runs. Call `close` at the end.

    A price holds from the start of the quarter hour in which it comes, until the next one comes or the broker goes.
    """

    def __init__(self, tariffs: Tariffs, broker: BrokerAddress) -> None:
        self._tariffs, self._broker, self._stack = tariffs, broker, ExitStack()
        self._following: tuple[PriceFeed, Connection] | None = None
        self._looked_s = -np.inf
        self._price: tuple[float, float] | None = None
        """The latest price, and the Unix time at which it came."""
        self._kept: tuple[int, float] | None = None

    def step(self, now_s: float) -> None:
        """Take in what has arrived, and write the present quarter hour's price if that is new."""
        if abs(now_s - self._looked_s) >= _LOOK_EVERY_S:
            self._looked_s, tariff = now_s, self._tariffs.at(now_s)
            self._follow(tariff.topic if tariff else "")
        if self._following is None:
            return
        feed, connection = self._following
        for _, payload in connection.drain(0, 100):
            self._price = None if (price := feed.read(payload)) is None else (price, now_s)
        if not connection.connected or self._price is None or now_s - self._price[1] > _LONGEST_HOLD_S:
            self._price = None
            return
        quarter = int(max(now_s, self._price[1] + _EARLY_S) // QUARTER_S)
        if self._kept != (quarter, self._price[0]):
            self._tariffs.add_prices(np.array([QUARTER_S * quarter]), np.array([QUARTER_S]), np.array(self._price[:1]))
            self._kept = (quarter, self._price[0])

    def close(self) -> None:
        """Leave the broker."""
        self._stack.close()
        self._following = self._price = None

    def _follow(self, name: str) -> None:
        if name != (self._following[0].name if self._following else ""):
            self.close()
            if name:
                feed = PriceFeed(name)
                self._following = feed, self._stack.enter_context(Connection(self._broker, [feed.topic]))
