"""Keeping the prices that arrive on a topic of the household's broker."""

from contextlib import ExitStack

import numpy as np

from edge_sdk.io.mqtt import BrokerAddress, Connection
from edge_sdk.io.store.database import Database
from edge_sdk.io.store.series import QUARTER_S
from edge_sdk.ledger.tariffs import Tariffs
from edge_sdk.sensing.feeds.prices import PriceFeed

_LOOK_EVERY_S = 5.0
_LONGEST_HOLD_S = 26 * 3600.0  # A price is published when it changes, which may be once a day.
_EARLY_S = 60.0  # A publisher's clock may be ahead of the meter's.


class PriceLink:
    """Follows the topic of the tariff in force, which may be changed while the meter runs. Call `close` at the end.

    A price holds from the start of the quarter hour in which it comes, until the next one comes or the broker goes.
    """

    def __init__(self, database: Database, broker: BrokerAddress) -> None:
        self._tariffs, self._broker, self._stack = Tariffs(database), broker, ExitStack()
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
            self._tariffs.add_prices(*np.array([[QUARTER_S * quarter], [QUARTER_S], [self._price[0]]]))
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
