"""The routes about money: the tariffs, and each use with its cost."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, replace
from itertools import islice
from typing import Any

from edge_sdk.app.household import Household
from edge_sdk.app.page.past import query_number
from edge_sdk.app.uses import newest_first
from edge_sdk.io.web.messages import Reply, Request
from edge_sdk.ledger.tariffs import Rate, Tariffs, amount, changed
from edge_sdk.sensing.feeds.prices import PriceFeed
from firmware_bridge.core.errors import SettingError

_MOST_USES = 5000
_SAVING_S, _LISTED_S = 30 * 86_400, 92 * 86_400
_MOVABLE = ("dishwasher", "washing machine", "tumble dryer", "EV charger", "water heater")
"""The types whose saving is told unasked. Nobody gets up at night to boil a kettle."""


class Costs:
    """Each change takes a JSON object. A refusal changes nothing."""

    def __init__(self, household: Household) -> None:
        self._household, self._tariffs = household, Tariffs(household.store.db)

    def plain(self) -> dict[str, Any]:
        """Return the `tariffs` and their `currency`, and the base `price` of the newest tariff, or None."""
        tariffs, currency = self._tariffs.all(), self._tariffs.currency
        last = tariffs[-1] if tariffs else None
        price = last and {"per_kwh": last.per_kwh, "export_per_kwh": last.export_per_kwh, "currency": currency}
        return {"tariffs": [*map(asdict, tariffs)], "currency": currency, "price": price}

    def put(self, request: Request) -> Reply:
        """Set the tariff that holds `since` a day. An empty `per_kwh` drops it."""
        body, since = request.body, _text(request.body, "since")
        if "per_kwh" not in body:
            raise SettingError('send {"per_kwh": 0.3, "currency": "EUR"}')
        if not _text(body, "per_kwh"):
            if since in [each.since for each in self._tariffs.all()]:
                self._tariffs.remove(since)
            return Reply.json(self.plain())
        if not isinstance(rates := body.get("rates", []), list) or not all(isinstance(each, dict) for each in rates):
            raise SettingError('send rates as [{"when": "23:00-07:00", "per_kwh": 0.12}]')
        amounts = {name: _text(body, name) or None for name in ("per_kwh", "standing_per_day", "export_per_kwh")}
        tariff = replace(
            changed(None, since, **amounts),
            rates=tuple(Rate(_text(each, "when"), amount(_text(each, "per_kwh"))) for each in rates),
            topic=_text(body, "topic") and PriceFeed(_text(body, "topic")).name,
        )
        self._tariffs.put(tariff, _text(body, "currency") if "currency" in body else None)
        return Reply.json(self.plain())

    def uses(self, request: Request) -> Reply:
        """Give the newest `count` uses of an `appliance` between `from` and `to`, and what moving it would save.

        With no appliance it gives those of all but fridges. With no `from` it looks back three months.
        """
        household, appliance = self._household, request.query.get("appliance", "")
        count, kind_of = (
            int(min(max(query_number(request, "count", 50), 0), _MOST_USES)),
            household.estimates.appliances().kind_of,
        )
        until_s = query_number(request, "to", (household.span() or (0, 0))[1])
        since_s = query_number(request, "from", until_s - _LISTED_S)
        listed = newest_first(household, since_s, until_s, appliance, but=() if appliance else ("fridge",))
        uses, savings = list(islice(listed, count + 1)), defaultdict[str, float](float)
        for use in (
            newest_first(household, until_s - _SAVING_S, until_s, appliance, but=("fridge",))
            if self._tariffs.are_set
            else ()
        ):
            if appliance or kind_of(use.appliance) in _MOVABLE:
                savings[use.appliance] += (use.cost or 0) - (use.cheapest_cost or 0)
        return Reply.json({"uses": [*map(asdict, uses[:count])], "more": len(uses) > count, "savings": savings})


def _text(body: Mapping[str, Any], name: str) -> str:
    return "" if body.get(name) is None else str(body[name]).strip()
