"""The power in one device's messages: a bare number, a field of JSON, or the fields of a Shelly that changed.

`feed` keeps a `PayloadReader` for each topic. The number is still in the device's own unit: `plausibility` settles that
next.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

_MAX_PAYLOAD_BYTES = 16_384
_MAX_VALUE = 1e20
_MOST_COMPONENTS = 16
_NO_READING = {"unavailable", "unknown", "nan", "none", "null", ""}
# Each set is looked for only if a message has none of the set before it.
_POWER_NAMES = (
    {"totalactpower", "totalpower", "totalactivepower", "powertotal", "wattsumme", "1670"},
    {"actpower", "apower", "power", "powerw", "activepower", "activepowerw", "watts", "watt", "leistung"}
    | {"powercurr", "powercur", "currw", "currentpower", "aktuellewirkleistung", "wirkleistung"},
)
_STATES = dict.fromkeys(("on", "true", "1", "running"), True) | dict.fromkeys(("off", "false", "0", "idle"), False)
_STATE_FIELDS = ("state", "POWER", "output", "on", "value")
_SHELLY_POWERS = (("em",), ("em1",), ("pm1", "switch", "cover", "light"))
"""The components that measure. A Shelly with one of the first kinds may have a relay too, which is not the house."""
_SHELLY_PHASES = ("a_act_power", "b_act_power", "c_act_power")


class NoPower(ValueError):
    """A message does not hold a power as the device was expected to write it. The text says what to do."""


class AmbiguousChannels(NoPower):
    """A device has several channels, and it is not plain which of them to add."""


class Unavailable(Exception):
    """The device says that it has no reading."""


class PayloadReader:
    """Reads the messages of one topic. It remembers a Shelly's status, of which each message is only a change."""

    def __init__(self, fields: Sequence[str]) -> None:
        self._fields = fields
        self._components: dict[str, dict[str, float | None]] = {}
        self.paths: Sequence[str] = ()
        """The fields that the last reading is the sum of. A bare number's is empty."""
        self.sends_changes = False
        """Whether the device leaves out what has not changed."""

    def read(self, payload: bytes) -> float | None:
        """Return the power in the device's own unit, or None for a message that says only that it is there.

        Raises:
            NoPower: The message cannot be understood.
            Unavailable: It says that there is no reading.
        """
        if len(payload) > _MAX_PAYLOAD_BYTES:
            raise NoPower(f"is over {_MAX_PAYLOAD_BYTES:,} bytes long")
        message = _parsed(payload)
        if isinstance(message, dict) and str(message.get("method")).startswith("Notify"):
            self.sends_changes = True
            return self._notified(message.get("params"))
        paths = self._fields or (_power_paths(message) if isinstance(message, dict | list) else [""])
        self._choose(paths)
        return sum(_signed(message, path) for path in paths)

    def _choose(self, paths: Sequence[str]) -> None:
        """Three channels are phases. Two may be the legs of one supply, or the house and its solar panels."""
        self.paths = paths
        if not self._fields and len(paths) not in (1, 3):
            raise AmbiguousChannels(
                f"has the channels {', '.join(paths)}; name the one to read, as in ,field={paths[0]}, "
                f"or add those of one supply with ,field={'+'.join(paths)}"
            )

    def forget(self) -> None:
        """Drop what earlier messages said, because later ones may have been missed."""
        self._components.clear()

    def _notified(self, changes: Any) -> float | None:
        for name, change in changes.items() if isinstance(changes, dict) else ():
            measures = any(name.partition(":")[0] in kinds for kinds in _SHELLY_POWERS)
            if measures and isinstance(change, dict) and len(self._components.keys() | {name}) <= _MOST_COMPONENTS:
                _overlay(self._components.setdefault(name, {}), change)
        known = {name: status for name, status in self._components.items() if status}
        if self._fields:
            self.paths = self._fields
            try:
                return sum(_signed(known, path.replace("params.", "", 1)) for path in self._fields)
            except NoPower:  # A field may simply not have changed yet, so this is a fault only until it comes.
                if known:
                    raise
                return None
        for kinds in _SHELLY_POWERS:
            if names := sorted(name for name in known if name.partition(":")[0] in kinds):
                self._choose(names)
                whole = all(known[name].keys() - set(_SHELLY_PHASES) for name in names)
                return sum(_signed(known, name) for name in names) if whole else None
        return None


def switch_state(payload: bytes, fields: Sequence[str]) -> bool | None:
    """Return whether a message says on or off, in a word or in a field of JSON; None if it says neither."""
    message = _parsed(payload[:_MAX_PAYLOAD_BYTES])
    if isinstance(message, dict):
        message = next((found for path in fields or _STATE_FIELDS if (found := _at(message, path)) is not ...), None)
    return _STATES.get(str(message).strip().lower())


def _parsed(payload: bytes) -> Any:
    try:
        return json.loads(payload)
    except (ValueError, RecursionError):
        return payload.decode(errors="replace")


def _overlay(status: dict[str, Any], change: dict[str, Any]) -> None:
    """Lay a component's changed fields over its known ones. A null says that the field has no reading now."""
    keys = (*_SHELLY_PHASES, "total_act_power", "act_power", "apower")
    powers = {key: None if change[key] is None else _number(change[key]) for key in keys if key in change}
    if change.get("output") is False and "apower" in status:
        status["apower"] = 0.0
    moved = [key for key in _SHELLY_PHASES if key in powers]
    before = [status.get(key) for key in ("total_act_power", *moved)]
    status |= powers
    if "total_act_power" in powers or not moved:
        return
    if any(powers[key] is None for key in moved):
        status["total_act_power"] = None
    elif all(status.get(key) is not None for key in _SHELLY_PHASES):
        status["total_act_power"] = sum(status[key] for key in _SHELLY_PHASES)
    elif None not in before:
        status["total_act_power"] += sum(status[key] for key in moved) - sum(filter(None, before[1:]))


def _signed(message: Any, path: str) -> float:
    """Return the value at a path such as `ENERGY.Power.0`. One that starts with `-` is negated."""
    found = _at(message, re.sub(r"\[(\d+)\]", r".\1", path.removeprefix("-")))
    if found is ...:
        raise NoPower(f"has no field {path.removeprefix('-')}; {_choices(message)}")
    values = [_at(found, inner) for inner in _power_paths(found)] if isinstance(found, dict | list) else [found]
    return sum(map(_number, values)) * (-1 if path.startswith("-") else 1)


def _items(message: Any) -> Iterable[tuple[Any, Any]]:
    """Return an object's fields, or a list's by their numbers."""
    if isinstance(message, dict):
        return message.items()
    return enumerate(message) if isinstance(message, list) else ()


def _at(message: Any, path: str) -> Any:
    """Return `...` if nothing is there. A key may itself hold dots, as `16.7.0` does, or be empty."""
    if not path:
        return message
    for key, value in _items(message):
        if path == str(key):
            return value
        if path.startswith(f"{key}.") and (found := _at(value, path[len(str(key)) + 1 :])) is not ...:
            return found
    return ...


def _power_paths(message: dict[str, Any] | list[Any]) -> list[str]:
    """Return the one field that is a power, or each of its channels if it is a list."""
    leaves = list(_leaves(message))
    if isinstance(message, list) and leaves and all(path.isdecimal() for path in leaves):
        return leaves
    tasmotas = [path for path in leaves if re.fullmatch(r"ENERGY\.Power(\.\d+)?", path)]
    for names in _POWER_NAMES:
        found = tasmotas or [path for path in leaves if _field_name(path) in names]
        if len({re.sub(r"\.\d+$", "", path) for path in found}) == 1:
            return found
        if found:
            break
    raise NoPower(f"has no one field that is plainly its power; {_choices(message)}")


def _field_name(path: str) -> str:
    if path.endswith("16.7.0"):  # The OBIS code of a smart meter's total active power.
        return "1670"
    name = re.sub(r"\.\d+$", "", path).split(".")[-1]
    return re.sub(r"[\W_]", "", name).lower()


def _leaves(message: Any, path: str = "", depth: int = 6) -> Iterator[str]:
    """Yield the path of every field that holds a number, or null."""
    for key, value in _items(message):
        if isinstance(value, dict | list):
            yield from _leaves(value, f"{path}{key}.", depth - 1) if depth else ()
        elif value is None or re.fullmatch(r"-?\d[\d.eE+-]*|nan", str(value)):
            yield f"{path}{key}"


def _choices(message: Any) -> str:
    paths = sorted(_leaves(message), key=lambda path: not re.search(r"(?i)pow|watt|leist", path))
    shown = ", ".join(path[:60] for path in paths[:12] if path.isprintable())
    return f"name it with ,field= and one of {shown}" if shown else "leave out field= if it is a bare number"


def _number(value: Any) -> float:
    if str(value).strip().lower() in _NO_READING:
        raise Unavailable
    try:
        if not isinstance(value, bool) and abs(number := float(value)) < _MAX_VALUE:
            return number
    except (ValueError, TypeError, OverflowError):
        pass
    raise NoPower(f"holds {str(value)[:40]!r} where a number of watts should be")
