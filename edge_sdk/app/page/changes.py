"""The routes by which a person changes something: labels, names, tariffs and the time zone.

Each takes a JSON object, and a refusal changes nothing.
"""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from edge_sdk.app.household import Household
from edge_sdk.app.page.views import plain_tariffs
from edge_sdk.io.store.zone import keep_zone, zone_name
from edge_sdk.io.web.messages import HttpRequest, Reply
from edge_sdk.ledger.tariffs import changed
from edge_sdk.nilm.labels.labels import Label
from firmware_bridge.core.errors import SettingError

_KINDS = {"NUMBER": (int,), "SECONDS": (int, float), "NAME": (str,)}
_LARGEST = 1 << 62  # SQLite's integers have 63 bits.


def label(household: Household, request: HttpRequest) -> Reply:
    """Name an `event`, or the interval `from_s` to `to_s`, as `appliance`."""
    if "from_s" in request.body:
        from_s, to_s, appliance = _fields(request, from_s="SECONDS", to_s="SECONDS", appliance="NAME")
        corrects = _fields(request, corrects="NAME") if "corrects" in request.body else ()
        return Reply.json(_answer(household, household.labels.interval(from_s, to_s, appliance, *corrects)))
    event, appliance = _fields(request, event="NUMBER", appliance="NAME")
    made = household.labels.event(event, appliance)
    return Reply.json(_answer(household, made) | {"named": household.history.namesakes(event)})


def undo(household: Household, request: HttpRequest) -> Reply:
    """Take back a `label` or a `renaming`, by default the last of either."""
    if "renaming" in request.body:
        return Reply.json(asdict(household.labels.renamings.undo(*_fields(request, renaming="NUMBER"))))
    which = _fields(request, label="NUMBER") if request.body else ()
    return Reply.json(asdict(household.labels.undo(*which)))


def rename(household: Household, request: HttpRequest) -> Reply:
    """Give the appliance `old` the name `new`, which merges it with any of that name."""
    return Reply.json({"appliance": household.labels.rename(*_fields(request, old="NAME", new="NAME"))})


def forget(household: Household, request: HttpRequest) -> Reply:
    """Forget an `appliance`."""
    return Reply.json({"examples": household.labels.forget(*_fields(request, appliance="NAME"))})


def zone(household: Household, request: HttpRequest) -> Reply:
    """Put the house in another `timezone`."""
    keep_zone(db := household.store.db, *_fields(request, timezone="NAME"))
    return Reply.json({"name": zone_name(db)})


def tariff(household: Household, request: HttpRequest) -> Reply:
    """Set the tariff that holds `since` a day. An empty `per_kwh` drops it."""
    body, since = request.body, _text(request.body, "since")
    tariffs = household.ledger.tariffs
    if "per_kwh" not in body:
        raise SettingError('send {"per_kwh": 0.3, "currency": "EUR"}')
    if not _text(body, "per_kwh"):
        if since in [each.since for each in tariffs.all()]:
            tariffs.remove(since)
        return Reply.json(plain_tariffs(household))
    if not isinstance(rates := body.get("rates", []), list) or not all(isinstance(each, dict) for each in rates):
        raise SettingError('send rates as [{"when": "23:00-07:00", "per_kwh": 0.12}]')
    amounts = {name: _text(body, name) or None for name in ("per_kwh", "standing_per_day", "export_per_kwh")}
    typed_rates = [(_text(each, "when"), _text(each, "per_kwh")) for each in rates]
    new = changed(None, since, amounts, typed_rates, _text(body, "topic"))
    tariffs.put(new, _text(body, "currency") if "currency" in body else None)
    return Reply.json(plain_tariffs(household))


def _answer(household: Household, made: Label) -> dict[str, Any]:
    """`left_kwh` is what the corrected name still has, so that the page can offer to correct that too."""
    return asdict(made) | {"left_kwh": household.ledger.lifetime().appliances.get(made.corrects, 0.0)}


def _text(body: Mapping[str, Any], name: str) -> str:
    return "" if body.get(name) is None else str(body[name]).strip()


def _fields(request: HttpRequest, **kinds: str) -> list[Any]:
    """Return some fields of the body, or refuse it with the shape that it should have."""
    values: list[Any] = [request.body.get(name) for name in kinds]
    for value, kind in zip(values, kinds.values(), strict=True):
        if type(value) not in _KINDS[kind] or (kind != "NAME" and not abs(value) < _LARGEST):
            shape = ", ".join(f'"{name}": {kind}' for name, kind in kinds.items()).replace("NAME", '"NAME"')
            raise SettingError(f"send {{{shape}}}")
    return values
