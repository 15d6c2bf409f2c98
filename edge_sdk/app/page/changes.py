"""The routes by which a person changes something: labels, names and the time zone."""

from dataclasses import asdict
from typing import Any

from edge_sdk.app.household import Household
from edge_sdk.io.store.zone import keep_zone, zone_name
from edge_sdk.io.web.messages import Reply, Request
from edge_sdk.nilm.labels.labels import Label
from firmware_bridge.core.errors import SettingError

_KINDS = {"NUMBER": (int,), "SECONDS": (int, float), "NAME": (str,)}
_LARGEST = 1 << 62  # SQLite's integers have 63 bits.


class Changes:
    """Each route takes a JSON object. A refusal changes nothing."""

    def __init__(self, household: Household) -> None:
        self._household, self._labels = household, household.labels

    def label(self, request: Request) -> Reply:
        """Name an `event`, or the stretch `from_s` to `to_s`, as `appliance`."""
        if "from_s" in request.body:
            from_s, to_s, appliance = _fields(request, from_s="SECONDS", to_s="SECONDS", appliance="NAME")
            corrects = _fields(request, corrects="NAME") if "corrects" in request.body else ()
            return Reply.json(self._answer(self._labels.interval(from_s, to_s, appliance, *corrects)))
        event, appliance = _fields(request, event="NUMBER", appliance="NAME")
        made = self._labels.event(event, appliance)
        return Reply.json(self._answer(made) | {"named": self._household.history.namesakes(event)})

    def undo(self, request: Request) -> Reply:
        """Take back a `label` or a `renaming`, by default the last of either."""
        if "renaming" in request.body:
            return Reply.json(asdict(self._labels.renamings.undo(*_fields(request, renaming="NUMBER"))))
        return Reply.json(asdict(self._labels.undo(*(_fields(request, label="NUMBER") if request.body else ()))))

    def rename(self, request: Request) -> Reply:
        """Give the appliance `old` the name `new`, which merges it with any of that name."""
        return Reply.json({"appliance": self._labels.rename(*_fields(request, old="NAME", new="NAME"))})

    def forget(self, request: Request) -> Reply:
        """Forget an `appliance`."""
        return Reply.json({"examples": self._labels.forget(*_fields(request, appliance="NAME"))})

    def zone(self, request: Request) -> Reply:
        """Put the house in another `timezone`."""
        keep_zone(db := self._household.store.db, *_fields(request, timezone="NAME"))
        return Reply.json({"name": zone_name(db)})

    def _answer(self, made: Label) -> dict[str, Any]:
        """`left_kwh` is what the corrected name still has, so that the page can offer to correct that too."""
        return asdict(made) | {"left_kwh": self._household.ledger.lifetime().appliances.get(made.corrects, 0.0)}


def _fields(request: Request, **kinds: str) -> list[Any]:
    values: list[Any] = [request.body.get(name) for name in kinds]
    for value, kind in zip(values, kinds.values(), strict=True):
        if type(value) not in _KINDS[kind] or (kind != "NAME" and not abs(value) < _LARGEST):
            shape = ", ".join(f'"{name}": {kind}' for name, kind in kinds.items()).replace("NAME", '"NAME"')
            raise SettingError(f"send {{{shape}}}")
    return values
