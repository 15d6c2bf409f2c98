"""Settings files and `--set` assignments, as plain nested tables, for `serve` and for experiments.

Each source gives such tables, `overlay` lays the later over the earlier, and only the result is checked.
"""

import re
from pathlib import Path
from typing import Any

from firmware_bridge.core.errors import SettingError

CONFIG_FORMAT = 1
_LARGEST_BYTES = 1 << 20
_MOST_KEY_PARTS = 16
# tomllib takes time and memory as the square of a key's parts. Strings and comments are matched so as to be skipped.
_KEY_PART = r"""(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')"""
_TOKEN = re.compile(
    rf"""(?P<deep>{_KEY_PART}(?:[ \t]*\.[ \t]*{_KEY_PART}){{{_MOST_KEY_PARTS}}})"""
    rf"""|"{{3}}(?:[^\\]|\\[\s\S])*?(?:"{{3,5}}|\Z)|'{{3}}[\s\S]*?(?:'{{3,5}}|\Z)|{_KEY_PART}|[#"'].*"""
)


def read_toml(path: Path) -> dict[str, Any]:
    """Return a settings file's content, without its `format`."""
    if path.stat().st_size > _LARGEST_BYTES:
        raise SettingError(f"{path} is over 1 MB, too large for a settings file; name a TOML file")
    try:
        content = _parsed(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise SettingError(f"{path} is not TOML in UTF-8: {error}") from None
    found = content.pop("format", CONFIG_FORMAT)
    if not re.fullmatch(r"[1-9]\d{0,5}(\.0)?", str(found).strip()):
        raise SettingError(
            f"{path}: format is {str(found)[:40]!r}, which is no version; write format = {CONFIG_FORMAT}"
        )
    if float(found) > CONFIG_FORMAT:
        raise SettingError(f"{path} has format {found}, and this release reads {CONFIG_FORMAT}; upgrade")
    return without_retired(content)


def without_retired(tables: dict[str, Any]) -> dict[str, Any]:
    """Return tables that a release wrote or read, less the settings that no longer decide anything."""
    kept = dict(tables)
    for table, retired in (("fleet", "min_protocol"), ("ridge", "delta")):
        if isinstance(kept.get(table), dict):
            kept[table] = {name: value for name, value in kept[table].items() if name != retired}
    return kept


def assigned(assignment: str) -> dict[str, Any]:
    """Return `TABLE.NAME=VALUE` as the tables that a file would have."""
    path, equals, text = (part.strip() for part in assignment.partition("="))
    if not (path and equals):
        raise SettingError(f"--set takes TABLE.NAME=VALUE, such as fedavg.rounds=20, not {assignment!r}")
    value: Any
    try:
        value = _parsed(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        value = text  # A shell strips the quotes that TOML wants around a word.
    if path.count(".") >= _MOST_KEY_PARTS:
        raise SettingError(f"--set takes a name of up to {_MOST_KEY_PARTS} parts, such as fedavg.rounds")
    for name in reversed(path.split(".")):
        value = {name: value}
    return dict(value)


def _parsed(text: str) -> dict[str, Any]:
    import tomllib  # Python 3.10 lacks it, and `fedcoord --help` must work there too.

    if any(token["deep"] for token in _TOKEN.finditer(text)):
        raise ValueError(f"a key has over {_MOST_KEY_PARTS} dotted parts")
    return tomllib.loads(text)


def overlay(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Return `base` with `changes` laid over it, table by table."""
    merged = dict(base)
    for name, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(name), dict)
        merged[name] = overlay(base[name], value) if both_tables else value
    return merged
