"""`fedcoord status`: the overview of `coordinator.service.overview`, in words.

The page shows the same facts, so a new one belongs in the overview, and only its wording here.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from coordinator.cli.options import json_option, state_option
from coordinator.cli.tables import echo_table, moment

_ROUNDS = 10


@click.command()
@state_option
@json_option
def status(state: Path, as_json: bool) -> None:
    """Show the meters, the last rounds, and what the fleet waits for."""
    from coordinator.service.overview import overview
    from coordinator.store import open_fleet

    with open_fleet(state) as store:
        fleet = overview(store)
        fleet["page"] = store.db.get("page", "") if fleet["role"] == "standby" or not fleet["problem"] else ""
    if as_json:
        click.echo(json.dumps(fleet, indent=2))
        return
    for title, text in (*_facts(fleet), *_notices(fleet), *_traffic(fleet)):
        if text:
            click.echo(f"{title:<8} {text}")
    rows = []
    for each in reversed(fleet["rounds"][:_ROUNDS]):
        started, meters = moment(each["started_s"]), f"{each['counted']}/{each['called']}"
        rows.append((each["number"], each["method"], started, each["outcome"], meters, each["detail"]))
    if rows:
        click.echo()
        echo_table(("round", "method", "started", "outcome", "meters", "detail"), rows)


def _facts(fleet: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "Fleet", fleet["problem"] or f"served through {fleet['broker']}"
    if fleet["role"] == "active":
        yield "Standby", "each change is logged for a standby before it is announced"
    yield "Page", fleet["page"]
    online = sum(meter["online"] for meter in fleet["meters"])
    enrolled = sum(meter["standing"] == "enrolled" for meter in fleet["meters"])
    first_step = "" if fleet["meters"] else f"; `{fleet['invite_command']}` admits one"
    yield "Meters", f"{online} online of {enrolled} enrolled{first_step}"
    yield "Models", ", ".join(_described(model) for model in fleet["models"] if model["state"] == "in use")
    yield "Offline", fleet["outage"]
    yield "Held up", "; ".join(fleet["held_up"])
    if gains := fleet["gains"].items():
        scores = (f"{name} scores {g['score']:.2f} beside the shipped model's {g['shipped']:.2f}" for name, g in gains)
        yield "Gain", f"{', '.join(scores)}, on the validation set ({fleet['validation']})"
    if left := fleet["budget_left"]:
        yield "Budget", f"{left['median']:.0%} of a year's is left in the median home, and {left['least']:.0%} at least"


def _notices(fleet: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "Not used", "; ".join(fleet["held_back"])
    if names := ", ".join(fleet["outside_vocabulary"]):
        fix = f"`{fleet['vocabulary_command']} --add NAME` adds one"
        yield "Unnamed", f"{names}: in the validation set and not in the vocabulary, so they count as wrong; {fix}"
    rare = {group: f"too few homes hold {', '.join(names)}" for group, names in fleet["short_of_holders"].items()}
    yield "Too rare", _by_group(rare)
    if fleet["exact_methods"]:
        yield "Exact", f"{', '.join(fleet['exact_methods'])} (no privacy noise)"
    yield "Noise", _by_group(fleet["too_small"])
    yield "Wanted", ", ".join(f"{name} ({homes} homes)" for name, homes in fleet["wanted_names"].items())
    yield "Fault", "; ".join(f"{method} has stopped training: {why}" for method, why in fleet["faults"].items())
    yield "Warning", "; ".join(fleet["warnings"])
    yield "Stuck", _by_group(fleet["stuck"])
    yield "Waiting", _by_group({group: why for group, why in fleet["waiting"].items() if group not in fleet["stuck"]})
    yield "Distil", fleet["distillation"]


def _traffic(fleet: dict[str, Any]) -> Iterator[tuple[str, str]]:
    since = f" since {moment(fleet['since_s'])}" if fleet["since_s"] else ""
    yield "Traffic", f"{fleet['bytes_up'] / 1e6:.1f} MB from meters, {fleet['bytes_down'] / 1e6:.1f} MB to them{since}"
    if refused := ", ".join(f"{count} {kind}" for kind, count in fleet["refused"].items()):
        yield "Refused", f"{refused} messages{since}"


def _described(model: dict[str, Any]) -> str:
    scored = f", scores {model['home_score']:.2f} in {model['homes']} homes" if model["homes"] else ""
    return f"{model['track']} {model['version']} (on {model['meters']} meters{scored})"


def _by_group(reasons: dict[str, str]) -> str:
    return "; ".join(f"{group}: {why}" for group, why in reasons.items())
