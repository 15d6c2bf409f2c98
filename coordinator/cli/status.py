"""`fedcoord status`."""

import json
from pathlib import Path
from typing import Any

import click

from coordinator.cli.options import json_option, state_option
from coordinator.cli.tables import echo_table, moment

_ROUNDS = 10


def _described(model: dict[str, Any]) -> str:
    scored = f", scores {model['home_score']:.2f} in {model['homes']} homes" if model["homes"] else ""
    return f"{model['track']} {model['version']} (on {model['meters']} meters{scored})"


@click.command()
@state_option
@json_option
def status(state: Path, as_json: bool) -> None:
    """Show the meters, the last rounds, and what the fleet waits for."""
    from coordinator.service.overview import overview
    from coordinator.store import open_fleet

    with open_fleet(state) as store:
        found = overview(store)
        found["page"] = "" if found["problem"] else store.db.get("page", "")
    if as_json:
        click.echo(json.dumps(found, indent=2))
        return
    meters = found["meters"]
    enrolled = sum(meter["standing"] == "enrolled" for meter in meters)
    since = f" since {moment(found['since_s'])}" if found["since_s"] else ""
    refused = ", ".join(f"{count} {kind}" for kind, count in found["refused"].items())
    waiting = {group: why for group, why in found["waiting"].items() if group not in found["stuck"]}
    outside = ", ".join(found["outside_vocabulary"])
    budget = found["budget_left"]
    gains = ", ".join(
        f"{track} scores {each['score']:.2f} beside the shipped model's {each['shipped']:.2f}"
        for track, each in found["gains"].items()
    )
    lines = {
        "Fleet": found["problem"] or f"served through {found['broker']}",
        "Standby": "every change is logged for it before it is announced" * (found["role"] == "active"),
        "Page": found["page"],
        "Meters": f"{sum(meter['online'] for meter in meters)} online of {enrolled} enrolled"
        + ("" if meters else f"; `{found['invite_command']}` admits one"),
        "Models": ", ".join(_described(model) for model in found["models"] if model["state"] == "in use"),
        "Offline": found["outage"],
        "Held up": "; ".join(found["held_up"]),
        "Gain": gains and f"{gains}, on the validation set ({found['validation']})",
        "Budget": budget
        and f"{budget['median']:.0%} of a year's is left in the median home, and {budget['least']:.0%} at least",
        "Not used": "; ".join(found["held_back"]),
        "Unnamed": outside
        and f"{outside}: in the validation set and not in the vocabulary, so they count as wrong; "
        f"`{found['vocabulary_command']} --add NAME` adds one",
        "Too rare": "; ".join(
            f"{group}: too few homes hold {', '.join(names)}" for group, names in found["short_of_holders"].items()
        ),
        "Exact": ", ".join(found["exact_methods"]) + " (no privacy noise)" * bool(found["exact_methods"]),
        "Noise": "; ".join(f"{group}: {why}" for group, why in found["too_small"].items()),
        "Wanted": ", ".join(f"{name} ({homes} homes)" for name, homes in found["wanted_names"].items()),
        "Fault": "; ".join(f"{method} has stopped training: {why}" for method, why in found["faults"].items()),
        "Warning": "; ".join(found["warnings"]),
        "Stuck": "; ".join(f"{group}: {why}" for group, why in found["stuck"].items()),
        "Waiting": "; ".join(f"{group}: {why}" for group, why in waiting.items()),
        "Distil": found["distillation"],
        "Traffic": f"{found['bytes_up'] / 1e6:.1f} MB from meters, {found['bytes_down'] / 1e6:.1f} MB to them{since}",
        "Refused": refused and f"{refused} messages{since}",
    }
    click.echo("\n".join(f"{title:<8} {text}" for title, text in lines.items() if text))
    if rounds := found["rounds"][:_ROUNDS]:
        click.echo()
        rows = [
            (
                r["number"],
                r["method"],
                moment(r["started_s"]),
                r["outcome"],
                f"{r['counted']}/{r['called']}",
                r["detail"],
            )
            for r in reversed(rounds)
        ]
        echo_table(("round", "method", "started", "outcome", "meters", "detail"), rows)
