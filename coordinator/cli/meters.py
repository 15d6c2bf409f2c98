"""`fedcoord meters`."""

import json
from pathlib import Path
from typing import Any

import click

from coordinator.cli.options import json_option, state_option
from coordinator.cli.tables import echo_table, moment


@click.command()
@state_option
@json_option
@click.option("--find", default="", metavar="WORDS", help="Only meters with these in their id, name, state or group.")
@click.option("--sort", default="", metavar="KEY", help="A key of --json, such as name or state; -KEY reverses.")
def meters(state: Path, as_json: bool, find: str, sort: str) -> None:
    """List the meters and the open invites."""
    from coordinator.service.overview import chosen, overview
    from coordinator.store import open_fleet

    with open_fleet(state) as store:
        found = chosen(overview(store)["meters"], find, sort)
    if as_json:
        click.echo(json.dumps(found, indent=2))
        return
    rows = [(m["id"], m["name"], m["state"], m["group"], _model(m), moment(m["seen_s"]), m["problem"]) for m in found]
    echo_table(("id", "name", "state", "group", "model", "last heard", "problem"), rows)


def _model(meter: dict[str, Any]) -> str:
    """Return words such as `version 7, fetching 8`."""
    if meter["model"] is None:
        return "not reported" if meter["seen_s"] else ""
    versions = meter | {"version": meter["model"]}
    held = [f"{word} {versions[word]}" for word in ("version", "student") if versions[word]]
    offered = [f"{word} {versions[word]}" for word in ("refused", "fetching") if versions[word]]
    return ", ".join([*(held or ["none yet"]), *offered])
