"""How a device is named, `KIND:TOPIC[,TOPIC...][,field=a.b.c][,unit=kW]`, and the topics that this stands for.

Each maker's way of naming its topics is in `_address`. `feed` subscribes to what comes of that, and knows no topic by
itself.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from firmware_bridge.core.errors import SettingError

KINDS = ("mqtt", "shelly", "tasmota", "emonpi", "dsmr")
"""What may stand before the colon."""

_UNITS = {"w": 1.0, "kw": 1000.0}
_LONGEST_TOPIC = 1000


@dataclass(frozen=True)
class Address:
    """Where one device, or one phase of it, publishes."""

    signs: Mapping[str, float]
    """The topics of its readings, each with 1 if it is added and -1 if it is taken off."""
    presence: str = ""
    """The topic on which it says `online`, and the broker says `offline` for it."""
    bridge: str = ""
    """The same for a program that publishes on its behalf."""
    either: bool = False
    """Whether the device uses just one of the topics."""

    @property
    def topic(self) -> str:
        """The topic to name in messages."""
        return next(iter(self.signs))


@dataclass(frozen=True)
class FeedSpec:
    """A device as the user names it."""

    kind: str
    addresses: tuple[Address, ...]
    """Their readings are added."""
    fields: tuple[str, ...]
    """Paths into a JSON message, whose values are added. With none, the power is looked for."""
    watts_a_unit: float | None
    """None unless the user gave a unit."""
    is_switch: bool = False
    """Whether the user said that 1 and 0 are on and off, and no watts."""

    @classmethod
    def parse(cls, text: str) -> "FeedSpec":
        """Read a device's name.

        Raises:
            SettingError: The kind, a topic or an option is not understood.
        """
        if not is_feed(text):
            raise SettingError(f"{text!r} must be KIND:TOPIC, where KIND is one of {', '.join(KINDS)}")
        kind, _, rest = text.partition(":")
        kind, names, options = kind.lower(), list[str](), dict[str, str]()
        for item in map(str.strip, rest.split(",")):
            if option := re.fullmatch(r"([A-Za-z]+) *= *([^/]*)", item):
                options[option[1].lower()] = option[2]
            else:
                names.append(item)
        if unknown := sorted(options.keys() - {"field", "unit"}):
            raise SettingError(f"{kind}: has no option {unknown[0]}; it takes field=a.b.c and unit=kW")
        if is_switch := options.get("unit", "").lower() == "state":
            del options["unit"]
        if (unit := options.get("unit")) is not None and unit.lower() not in _UNITS:
            raise SettingError(f"a device must report power, so unit is W or kW, not {unit!r}")
        addresses = tuple(_address(kind, name) for name in dict.fromkeys(names or [""]))
        fields = tuple(filter(None, map(str.strip, options.get("field", "").split("+"))))
        return cls(kind, addresses, fields, _UNITS[unit.lower()] if unit else None, is_switch)


def is_feed(spec: str) -> bool:
    """Whether a source is named as a device that reports over MQTT.

    Args:
        spec: What was given to `--source` or `--plug`.

    Returns:
        True if it starts with one of `KINDS` and a colon.
    """
    kind, colon, _ = spec.partition(":")
    return bool(colon) and kind.lower() in KINDS


def _address(kind: str, typed: str) -> Address:
    name, sign = typed.removeprefix("-"), -1.0 if typed.startswith("-") else 1.0
    if name.startswith("//"):
        raise SettingError(f"{kind}: takes a topic, as in mqtt:home/power; the broker's URL goes in --home-broker")
    if set(name) & set("+#") or not name.isprintable() or len(name) > _LONGEST_TOPIC:
        raise SettingError(f"{name[:80]!r} is not a plain MQTT topic; list topics between commas, with no + or #")
    if kind == "dsmr":
        stem = f"{name.partition('/reading')[0] or 'dsmr'}/reading/electricity_currently"
        return Address({f"{stem}_delivered": sign, f"{stem}_returned": -sign})
    if kind == "emonpi":
        return Address({name if "/" in name else f"emon/emonpi/{name or 'power1'}": sign})
    if not name:
        raise SettingError(f"{kind}: lacks its topic; write {kind}:{'PREFIX' if kind == 'shelly' else 'TOPIC'}")
    if kind == "tasmota" and "/" not in name:
        name = f"tele/{name}/SENSOR"
    if name.endswith("/SENSOR"):
        return Address({name: sign}, name.removesuffix("SENSOR") + "LWT")
    if shelly := re.fullmatch(r"(shellies/[^/]+)/.+/power|(.+)/(?:events/rpc|status/\w+:\d+)", name):
        return Address({name: sign}, f"{shelly[1] or shelly[2]}/online")
    if kind == "shelly":  # A prefix may hold slashes, so the name may also be a whole topic.
        topics = [f"{name}/events/rpc", name] if "/" in name else [f"{name}/events/rpc"]
        return Address(dict.fromkeys(topics, sign), f"{name}/online", either=True)
    if sensor := re.fullmatch(r"(.+)/sensor/[^/]+/state", name):  # ESPHome, and Home Assistant's state stream.
        return Address({name: sign}, f"{sensor[1]}/status")
    return Address({name: sign}, f"{name}/availability", f"{name.partition('/')[0]}/bridge/state")  # Zigbee2MQTT.
