"""A column's heading, split into a name and a unit: `Import T1 kWh`, `house:use (kW)`, `USAGE_KWH`.

The names of MQTT fields are split in the same way. What a name means is left to `readings.meaning`.
"""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from firmware_bridge.core.names import name_key

Quantity = Literal["power", "energy", "apparent", "voltage", "current", "time", "other"]


@dataclass(frozen=True)
class Unit:
    """A unit of measurement."""

    symbol: str
    quantity: Quantity
    factor: float = 1.0
    """What turns a value into W, Wh, VA, V, A or seconds."""


@dataclass(frozen=True)
class Heading:
    """What stands above a column, or names a series."""

    name: str
    """The text without its unit."""
    unit: Unit | None


_PREFIXES = {"": 1.0, "k": 1e3, "M": 1e6, "m": 1e-3, "u": 1e-6, "n": 1e-9}
_SPELT_PREFIXES = {"kilo": "k", "K": "k", "mega": "M", "milli": "m", "micro": "u", "μ": "u"}
_BASES = {
    r"w[ .·*-]?h(?:rs?|s)?|watt[ -]?hours?": Unit("Wh", "energy"),
    r"wm(?:in)?": Unit("Wmin", "energy", 1 / 60),
    r"ws|j|joules?": Unit("J", "energy", 1 / 3600),
    r"w|watts?|wh/h": Unit("W", "power"),
    r"va": Unit("VA", "apparent"),
    r"v(?:ac|rms)?|volts?": Unit("V", "voltage"),
    r"a(?:rms)?|amps?|amperes?": Unit("A", "current"),
    r"s|secs?|seconds?": Unit("s", "time"),
    r"varh?|vah|hz": Unit("", "other"),
}
_FOREIGN = re.compile(r"(?i)%|°.?|deg ?[cf]|[mf]t?3|ccf|therms?|gal|lux|lx|hpa|ppm|dbm?|[$€£¢]|eur|usd|gbp|[nsd][oek]k")
_PRICE = re.compile(r"(?i)(?:/|\bper )\s*[km]?wh|w/m")
_WORD = re.compile(r"(?:(?<![^\W_])[kK][ _](?=[wW]))?[^\W\d_]+")
_BRACKETED = re.compile(r"[(\[]\s*(?:in )?([^()\[\]]*?)\s*[)\]]")
_CAMEL_UNIT = re.compile(r"(?<=[a-z]{2})(?:[Kk][Ww][Hh]?|Wh?|Watts)$")


@lru_cache(maxsize=256)  # A file with units in its cells asks about the same one in every row.
def unit_of(text: str) -> Unit | None:
    """Return the unit that `text` is, such as `kWh`, `kWatts` or `mA`, or None if it is no unit."""
    text = unicodedata.normalize("NFKC", text).strip(" []().")
    if _FOREIGN.fullmatch(text):
        return Unit(text, "other")
    for spelling, base in _BASES.items():
        if found := re.fullmatch(rf"(?i)(|kilo|mega|milli|micro|[kmuμn])[ _]?(?:{spelling})", text):
            prefix = _SPELT_PREFIXES.get(found[1], _SPELT_PREFIXES.get(found[1].lower(), found[1]))
            # Headings in one letter case lose the difference between milli and mega.
            if prefix in ("m", "M") and len(found[1]) == 1 and (text.islower() or text.isupper()):
                prefix = "M" if base.quantity in ("power", "energy", "apparent") else "m"
            prefix = prefix if prefix in _PREFIXES else prefix.lower()
            if prefix in ("u", "n") and base.quantity not in ("time", "current", "voltage"):
                return None
            return Unit(prefix + base.symbol if base.symbol else text, base.quantity, base.factor * _PREFIXES[prefix])
    return None


@lru_cache(maxsize=256)
def heading(text: str) -> Heading:
    """Split a heading. A unit of power or energy wins over any other, since `A` and `V` also name phases."""
    text = re.sub(r"(?i)(?<=w)h/h\b", "", unicodedata.normalize("NFKC", text))  # Nordic meters write kW as kWh/h.
    if _PRICE.search(text):
        return Heading(text, Unit("a price", "other"))
    places = [(found.span(), found[1]) for found in _BRACKETED.finditer(text)]
    bare = [*_CAMEL_UNIT.finditer(text), *reversed(list(_WORD.finditer(text)))]
    places += [(found.span(), found[0]) for found in bare if unit_of(found[0]) and _is_plainly_a_unit(found[0], text)]
    units = [(span, unit) for span, word in places if (unit := unit_of(word))]
    if not units:
        return Heading(text, None)
    (start, end), unit = min(units, key=lambda each: each[1].quantity not in ("power", "energy"))
    before = re.sub(r"(?:(?:^|[\s_]+)in)?[\s_.,:/-]*$", "", text[:start])
    return Heading(f"{before} {text[end:].lstrip(' _.,:/-')}".strip(), unit)


def column_key(name: str) -> str:
    """Return what spellings of one column's name share: `on_s`, `On (s)`, `ON S`."""
    return name_key(re.sub(r"[^\w\s]", "", name))


def words(name: str) -> list[str]:
    """Return a name's words in lower case and without accents. `L1` and `T2` stay whole; `power1` is two words."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return re.findall(r"(?<![^\W_])[lt]\d(?!\d)|[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", plain).casefold())


def _is_plainly_a_unit(word: str, text: str) -> bool:
    """Whether a word outside brackets is meant as a unit: not the `A` of `Channel A`, nor the `WM` of a washer."""
    if re.search(rf"(?:^| )in {word}$", text):
        return True
    if re.fullmatch(r"(?i)(?:k[ _]?|m)?w(?:hr?s?)?|(?:k[ _]?|kilo)?watts?|k?var?h?|hz|volts|amps", word):
        return word.lower() != "mw" or text.endswith(word)
    return bool(re.fullmatch(r"(?i)[muμn][sav]|kv|ka|s|secs?", word) and re.search(rf"[\s_/]{word}$", text))
