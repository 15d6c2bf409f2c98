"""`fedcoord models`, `rollback` and `rebuild`.

The list is part of `coordinator.service.overview`. The changes are `coordinator.rounds.operations`, which write only to
the store, where a running `serve` finds them.
"""

import json
from pathlib import Path

import click

from coordinator.cli.options import OUTPUT, json_option, state_option, writable
from coordinator.cli.tables import echo_table, moment
from firmware_bridge.core.errors import SettingError


@click.command()
@state_option
@json_option
@click.option("--export", type=OUTPUT, callback=writable, help="Write the model in use; FILE.onnx is one ONNX graph.")
@click.option("--group", help="With --export: a group, such as vi:builtin, a signature, or student.")
@click.option("--version", "number", type=click.IntRange(1, 2**62), help="With --export: not the one in use, but this.")
def models(state: Path, as_json: bool, export: Path | None, group: str | None, number: int | None) -> None:
    """List the model versions, with their scores on the validation set and in the homes."""
    from coordinator.service.overview import overview
    from coordinator.store import open_fleet

    if export is None and (group or number):
        raise click.UsageError("--group and --version go with --export")
    with open_fleet(state) as store:
        if export is not None:
            from coordinator.training.files import published, write

            version, saved = published(store, number, group)
            write(saved, export)
            click.echo(f"Wrote version {version.number} as {export}.")
            return
        found = overview(store)["models"]
    if as_json:
        click.echo(json.dumps(found, indent=2))
        return
    rows = []
    for model in reversed(found):
        score = "-" if model["score"] is None else f"{model['score']:.3f}"
        homes = f"{model['home_score']:.2f} in {model['homes']}" if model["homes"] else "-"
        made, meters = moment(model["at_s"]), model["meters"] or "-"
        rows.append((model["version"], model["track"], made, model["state"], score, homes, meters, model["note"]))
    echo_table(("version", "track", "made", "state", "score", "homes", "meters", "note"), rows)


@click.command()
@click.argument("version", type=click.IntRange(1, 2**62), required=False)
@click.option("--drop-round", type=click.IntRange(1, 2**62), metavar="N", help="Take round N out of ridge.")
@state_option
def rollback(version: int | None, drop_round: int | None, state: Path) -> None:
    """Put VERSION to use again or, without it, undo the newest version.

    What ridge has accumulated comes back with its next round; --drop-round takes a round out for good.
    """
    from coordinator.rounds import operations
    from coordinator.store import open_fleet

    if version and drop_round:
        raise SettingError("give a version or --drop-round, not both")
    with open_fleet(state) as store:
        made = operations.drop_round(store, drop_round) if drop_round else operations.rollback(store, version)
    click.echo(f"{made.track} is now version {made.number}: {made.note}." if made else "No model has changed.")


@click.command()
@click.argument("method")
@state_option
def rebuild(method: str, state: Path) -> None:
    """Discard what METHOD has learnt, and fix its feature maps and public set anew from the settings."""
    from coordinator.rounds import operations
    from coordinator.store import open_fleet

    with open_fleet(state) as store:
        operations.rebuild(store, method)
    click.echo(f"{method} starts afresh. Meters keep their models until a new one is published.")
    click.echo("They send their examples again, so a home that has left since can be told from the two epochs' sums.")
