"""`edge-sdk label`."""

import json
import shlex
from dataclasses import asdict
from datetime import datetime
from pathlib import Path

import click
from dateutil.parser import isoparse

from edge_sdk.cli.options import state_option
from edge_sdk.household.household import Household, open_household
from edge_sdk.household.runs.events import Entry
from edge_sdk.household.teaching.labels import Label


def _time(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    try:
        return None if text is None else isoparse(text.strip().upper().replace(" ", "T", 1)).timestamp()
    except (ValueError, OverflowError) as error:
        raise click.BadParameter(
            f"{text!r} is not an ISO time; write 2026-03-01T18:30 for local time, or add Z or +01:00"
        ) from error


@click.command(short_help="List past events, and give, correct or take back names.")
@click.argument("event", required=False)
@click.argument("appliance", nargs=-1)
@state_option
@click.option("--last", type=click.IntRange(1, 10**6), default=20, help="How many events to list.")
@click.option("--from", "from_s", metavar="TIME", callback=_time, help="With --to: APPLIANCE ran between these times.")
@click.option("--to", "to_s", metavar="TIME", callback=_time, help="An ISO time, local unless it names its offset.")
@click.option("--rename", nargs=2, metavar="OLD NEW", help="Rename an appliance, or merge it with NEW if that exists.")
@click.option("--forget", metavar="APPLIANCE", help="Drop an appliance. Its energy goes to the remainder.")
@click.option("--undo", is_flag=True, help="Take back the last label.")
@click.option("--json", "as_json", is_flag=True, help="List each event as a line of JSON.")
def label(
    event: str | None,
    appliance: tuple[str, ...],
    state: Path,
    last: int,
    from_s: float | None,
    to_s: float | None,
    rename: tuple[str, str] | None,
    forget: str | None,
    undo: bool,
    as_json: bool,
) -> None:
    """Label or correct EVENT as APPLIANCE. Its run and the runs like it take the name, and their energy moves.

    With no arguments, list the recent events and the unknown runs that use the most energy.
    """
    words = appliance if event is None else (event, *appliance)
    if (from_s is None) != (to_s is None):
        raise click.UsageError("give both --from and --to")
    if bool(words or from_s is not None) + bool(rename) + (forget is not None) + undo > 1:
        raise click.UsageError("label, --rename, --forget and --undo go one at a time; quote a name that has spaces")
    with open_household(state) as household:
        labels = household.labels
        if forget is not None:
            click.echo(f"Forgot {labels.forget(forget)} examples of {forget}. Its energy is now in the remainder.")
        elif rename:
            click.echo(f"{rename[0]} is now {labels.rename(*rename)}.")
        elif undo:
            undone = labels.undo()
            click.echo(f"Took back the label {undone.appliance}, of {_when(undone.from_s)}.")
        elif from_s is not None and to_s is not None:
            given = labels.stretch(from_s, to_s, " ".join(words))
            click.echo(f"{given.appliance} ran from {_when(from_s)} to {_when(to_s)}. {_effect(household, given)}")
        elif words:
            if not words[0].isdecimal():
                raise click.UsageError(f"{words[0]!r} is not an event's number; `edge-sdk label` lists those")
            given = labels.event(int(words[0]), " ".join(words[1:]))
            click.echo(f"Event {given.event} is {given.appliance}. {_effect(household, given)}")
        elif as_json:
            for entry in reversed(household.history.recent(last)):
                click.echo(json.dumps(asdict(entry)))
        else:
            _list(household, last)


def _effect(household: Household, given: Label) -> str:
    took = f"{given.runs:,} run{'' if given.runs == 1 else 's'} and {given.kwh:.3f} kWh took the name."
    for name, count in given.set_aside.items():
        took += f" It sets aside {count} example{'s' * (count > 1)} of {name} with just the same look, until --undo."
    if given.corrects not in household.ledger.appliances():
        return took
    command = shlex.join(["edge-sdk", "label", "--rename", given.corrects, given.appliance])
    return f"{took} If the other uses of {given.corrects} were {given.appliance} too, run `{command}`."


def _list(household: Household, last: int) -> None:
    if not (recent := household.history.recent(last)):
        click.echo("No events yet.")
        return
    click.echo(f"{'event':>6}  {'time':<19} {'step':>9}  appliance")
    for entry in reversed(recent):
        click.echo(_row(entry) + (f" ({entry.by})" if entry.by else ""))
    if unknown := household.runs.unknown():
        click.echo("\nUnknown, by group, the most kWh first. `edge-sdk label EVENT NAME` names a whole group:")
    for group in unknown[:last]:
        click.echo(f"{_row(group.entry)}, {group.count} in all, {group.kwh:.3f} kWh")


def _row(entry: Entry) -> str:
    return f"{entry.id:>6}  {_when(entry.at_s)} {entry.delta_w:+7.0f} W  {entry.title}"


def _when(at_s: float) -> str:
    return f"{datetime.fromtimestamp(at_s):%Y-%m-%d %X}"
