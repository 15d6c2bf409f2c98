"""Settings files and flags, turned into plans."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from coordinator.config.toml_files import assigned, overlay, read_toml
from coordinator.research.experiment.plan import Plan
from edge_sdk.core.settings import from_mapping
from firmware_bridge.core.errors import SettingError

_PLAN_FIELDS = {field.name for field in fields(Plan)}


def read_plans(
    config: Path | None, flags: dict[str, Any], assignments: Sequence[str] = (), only: Sequence[str] = ()
) -> list[Plan]:
    """Return a plan for each `[table.NAME]` of the file, or just one where it has none.

    Each layer overrides the one before: the top of the file, the table, `flags`, then `assignments` of the
    form `method.name=value`. `only` picks tables by name.
    """
    common = {} if config is None else read_toml(config)
    tables = common.pop("table", None) or {"": {}}
    if not (isinstance(tables, dict) and all(isinstance(table, dict) for table in tables.values())):
        raise SettingError(f"{config}: write each table of results as [table.NAME]")
    if unknown := [name for name in only if name not in tables]:
        advice = f"{config} has {', '.join(tables)}" if any(tables) else "tables come from a --config file"
        raise SettingError(f"there is no table {unknown[0]!r}; {advice}")
    for assignment in assignments:
        flags = overlay(flags, assigned(assignment))
    plans = []
    for name in only or tables:
        titled = {"title": name, **tables[name]} if name else {}
        try:
            plans.append(_plan(overlay(overlay(common, titled), flags)))
        except SettingError as error:
            place = [str(config or ""), name and f"table {name}", str(error)]
            raise SettingError(": ".join(filter(None, place))) from None
    return plans


def _plan(values: dict[str, Any]) -> Plan:
    """A table that is no field of a plan holds settings, such as `[fedavg]`."""
    settings = {name: value for name, value in values.items() if isinstance(value, dict) and name not in _PLAN_FIELDS}
    own = {name: value for name, value in values.items() if name not in settings}
    own = _with_lists(own, "method", "signature", "encoder", "appliances")
    if isinstance(own.get("width"), int | float):
        own["width"] = [own["width"]]
    if isinstance(own.get("variant"), dict):
        own["variant"] = {name: _with_lists(each, "signature", "encoder") for name, each in own["variant"].items()}
    for name, implied_split in {"alpha": "dirichlet", "folds": "leave-house-out"}.items():
        if name in own:
            own.setdefault("split", implied_split)
    return from_mapping(Plan, overlay({"settings": settings}, own))


def _with_lists(table: Any, *names: str) -> Any:
    """Let these lists be written as on the command line: `"vi,mtf"`. What is not a table is refused later."""
    if not isinstance(table, dict):
        return table
    texts = {name: table[name] for name in names if isinstance(table.get(name), str)}
    return table | {name: [*filter(None, map(str.strip, text.split(",")))] for name, text in texts.items()}
