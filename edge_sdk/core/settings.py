"""Frozen dataclasses from untrusted plain values: settings files, stored facts and messages.

msgspec checks every type, in one call. Each dataclass checks its own ranges in `__post_init__`, so that they also hold
when a program builds it. What is left here is what msgspec cannot do for a dataclass: refuse a misspelt name or a NaN,
and tell a person which value is wrong.
"""

import dataclasses
import difflib
import functools
import inspect
import math
import re
from collections.abc import Iterator, Mapping
from types import NoneType
from typing import Any, Literal, TypeVar, cast, get_args, get_origin, get_type_hints

import msgspec

from firmware_bridge.core.errors import SettingError

T = TypeVar("T")
_WORDS = {"int": "a whole number", "float": "a number", "str": "text", "bool": "true or false"}
_WORDS |= {"array": "a list", "object": "a table"}


def from_mapping(cls: type[T], values: Mapping[str, Any], *, strict: bool = True) -> T:
    """Build a dataclass from plain values.

    Args:
        cls: The dataclass.
        values: Its fields by name, as TOML or msgpack gives them.
        strict: True for what people write. False passes over unknown names, so that a later release can add a field
            to a message, and spends no time on the wording of a refusal.

    Raises:
        SettingError: A name is unknown, or a value has the wrong type or range.
    """
    parts = list(_parts(cls, values, "")) if strict else []
    try:
        return cast(T, _convert(cls, values, ""))
    except SettingError:
        for part in parts:  # The innermost part that fails by itself is the place to name.
            _convert(*part)
        raise


def require_range(name: str, value: float, low: float, high: float = math.inf) -> None:
    """Refuse a value outside `low` to `high`, both included."""
    if not low <= value <= high:
        valid = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise SettingError(f"{name} must be {valid}, not {value:g}")


@dataclasses.dataclass(frozen=True)
class Range:
    """The values that `check_ranges` allows a field, both ends included: `rounds: Annotated[int, Range(1)] = 30`."""

    low: float
    high: float = math.inf


def check_ranges(settings: Any) -> None:
    """Refuse a dataclass with a field outside its `Range`. None passes. A subclass's new default keeps the range."""
    for name, valid in _ranges(settings.__class__):
        if (value := getattr(settings, name)) is not None:
            require_range(name, value, valid.low, valid.high)


@functools.cache
def _ranges(cls: Any) -> list[tuple[str, Range]]:
    hints = [item for parent in reversed(cls.__mro__) for item in inspect.get_annotations(parent).items()]
    return [(name, mark) for name, hint in hints for mark in get_args(hint) if isinstance(mark, Range)]


def _convert(hint: Any, value: Any, place: str) -> Any:
    try:
        built = msgspec.convert(value, hint, builtin_types=(bytes,))  # Otherwise it would read text as base64.
    except (msgspec.ValidationError, SettingError) as error:
        raise SettingError(place + _worded(str(error), hint, value)) from None
    if _holds_nan(built):
        raise SettingError(f"{place}expected a number, not nan")
    return built


def _parts(hint: Any, value: Any, place: str) -> Iterator[tuple[Any, Any, str]]:
    """Yield the type, value and place of every part, the innermost first, and refuse a name that is no field."""
    if value is not None and get_args(hint)[1:] == (NoneType,):
        hint = get_args(hint)[0]
    kinds, inner = get_args(hint), []
    if isinstance(hint, type) and dataclasses.is_dataclass(hint) and isinstance(value, Mapping):
        fields = _field_types(hint)
        for name in value:
            if name not in fields:
                close = difflib.get_close_matches(str(name), fields, n=1)
                advice = f"did you mean {close[0]!r}?" if close else f"the settings are {', '.join(fields)}"
                raise SettingError(f"{place}unknown setting {name!r}; {advice}")
            inner.append((fields[name], value[name], name))
    elif get_origin(hint) in (dict, Mapping) and isinstance(value, Mapping):
        inner = [(kinds[1], part, name) for name, part in value.items()]
    elif get_origin(hint) is tuple and isinstance(value, list | tuple):
        kinds = kinds[:1] * len(value) if ... in kinds else kinds
        inner = [(kind, value[at], f"item {at + 1}") for at, kind in enumerate(kinds[: len(value)])]
    for kind, part, name in inner:
        yield from _parts(kind, part, f"{place}{name}: ")
    yield hint, value, place


@functools.cache
def _field_types(cls: Any) -> dict[str, Any]:
    hints = get_type_hints(cls)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}


def _worded(message: str, hint: Any, value: Any) -> str:
    """Return msgspec's message in a settings file's terms, with the value that it leaves out."""
    shown = repr(value)[:60] if isinstance(value, str | float | int) else type(value).__name__
    if get_origin(hint) is Literal:
        return f"expected one of {', '.join(map(str, get_args(hint)))}, not {shown}"
    wrong = re.fullmatch(r"Expected `(\w+)`, got `\w+`", message)
    return f"expected {_WORDS.get(wrong[1], wrong[1])}, not {shown}" if wrong else message


def _holds_nan(value: Any) -> bool:
    """A NaN passes every comparison that is written as a refusal, so none is let in."""
    if isinstance(value, (bytes, str, int)):  # Most of a message is keys and shares.
        return False
    if isinstance(value, float):
        return math.isnan(value)
    if isinstance(value, (tuple, list)):
        return any(map(_holds_nan, value))
    entries = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return any(map(_holds_nan, entries.values()))
