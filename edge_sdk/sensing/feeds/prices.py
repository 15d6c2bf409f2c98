"""The current price of a kWh, as Home Assistant or a supplier's bridge publishes it."""

import logging

from edge_sdk.sensing.feeds.payloads import NoPower, PayloadReader, Unavailable
from edge_sdk.sensing.feeds.spec import FeedSpec
from firmware_bridge.core.errors import SettingError

_USUAL_FIELDS = ("", "price", "total", "value", "state")
_HIGHEST = 1e6
_log = logging.getLogger(__name__)


class PriceFeed:
    """One topic, whose messages are a number or JSON that holds one.

    Args:
        name: `TOPIC[,field=a.b.c]`, with or without `mqtt:` before it.

    Raises:
        SettingError: It is not one plain topic.
    """

    def __init__(self, name: str) -> None:
        self.name = name.strip().removeprefix("mqtt:")
        spec = FeedSpec.parse(f"mqtt:{self.name}")
        if len(spec.addresses) > 1 or spec.watts_a_unit:
            raise SettingError(f"a price comes on one topic, as TOPIC or TOPIC,field=a.b, not {name[:80]!r}")
        self.topic, self._warned = spec.addresses[0].topic, False
        self._readers = [PayloadReader(spec.fields)] if spec.fields else [PayloadReader([f]) for f in _USUAL_FIELDS]

    def read(self, payload: bytes) -> float | None:
        """Return the price in a message on `topic`, or None if it holds none."""
        # The first of the usual readers takes a bare number. In JSON it would look for a power.
        skips_bare = len(self._readers) > 1 and payload.lstrip().startswith((b"{", b"["))
        for reader in self._readers[1:] if skips_bare else self._readers:
            try:
                if (price := reader.read(payload)) is not None and abs(price) < _HIGHEST:
                    return price
            except Unavailable:
                return None
            except NoPower:
                continue
        if not self._warned:
            _log.warning("the message on %s holds no price; name its field, as in ,field=price", self.topic)
        self._warned = True
        return None
