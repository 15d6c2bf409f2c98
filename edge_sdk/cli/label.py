"""`edge-sdk label`: lists events, and passes what a person says to `nilm.labels`.

It works on the store alone, so the meter may be running or not. The page does the same through `app.page.changes`.
"""

import json
import shlex
from dataclasses import asdict
from datetime import datetime, tzinfo
from pathlib import Path

import click
from dateutil.parser import isoparse

from edge_sdk.app.household import Household, open_household
from edge_sdk.cli.options import state_option
from edge_sdk.io.store.zone import clock_text
from edge_sdk.nilm.labels.labels import Label
from edge_sdk.nilm.records.events import StoredEvent


def _time(context: click.Context, parameter: click.Parameter, text: str | None) -> datetime | None:
    try:
        return None if text is None else isoparse(text.strip().upper().replace(" ", "T", 1))
    except (ValueError, OverflowError) as error:
        raise click.BadParameter(
            f"{text!r} is not an ISO time; write 2026-03-01T18:30 for the house's clock, or add Z or +01:00"
        ) from error


@click.command()
@click.argument("event", required=False)
@click.argument("appliance", nargs=-1)
@state_option
@click.option("--last", type=click.IntRange(1, 10**6), default=20, help="How many events to list.")
@click.option("--from", "start", metavar="TIME", callback=_time, help="With --to: APPLIANCE ran between these times.")
@click.option(
    "--to", "end", metavar="TIME", callback=_time, help="An ISO time, on the house's clock unless it names its offset."
)
@click.option("--rename", nargs=2, metavar="OLD NEW", help="Rename an appliance, or merge it with NEW if that exists.")
@click.option("--forget", metavar="APPLIANCE", help="Drop an appliance. Its energy goes to the remainder.")
@click.option("--undo", is_flag=True, help="Take back the last label, merge or forgetting.")
@click.option("--json", "as_json", is_flag=True, help="List each event as a line of JSON.")
def label(
    event: str | None,
    appliance: tuple[str, ...],
    state: Path,
    last: int,
    start: datetime | None,
    end: datetime | None,
    rename: tuple[str, str] | None,
    forget: str | None,
    undo: bool,
    as_json: bool,
) -> None:
    """Label or correct EVENT as APPLIANCE. Its run and the runs like it take the name, and their energy moves.

    With no arguments, list the recent events and the unknown runs that use the most energy.
    """
    words = appliance if event is None else (event, *appliance)
    if (start is None) != (end is None):
        raise click.UsageError("give both --from and --to")
    if bool(words or start is not None) + bool(rename) + (forget is not None) + undo > 1:
        raise click.UsageError("label, --rename, --forget and --undo go one at a time; quote a name that has spaces")
    with open_household(state) as household:
        labels, zone = household.labels, household.zone
        if forget is not None:
            click.echo(f"Forgot {labels.forget(forget)} examples of {forget}. Its energy is now in the remainder.")
        elif rename:
            click.echo(f"{rename[0]} is now {labels.rename(*rename)}.")
        elif undo:
            if isinstance(undone := labels.undo(), Label):
                click.echo(f"Took back the label {undone.appliance}, of {clock_text(undone.from_s, zone)}.")
            else:
                click.echo(f"{undone.appliance} is back, with its labels and its energy.")
        elif start is not None and end is not None:
            from_s, to_s = (each.replace(tzinfo=each.tzinfo or zone).timestamp() for each in (start, end))
            given = labels.interval(from_s, to_s, " ".join(words))
            span = f"from {clock_text(from_s, zone)} to {clock_text(to_s, zone)}"
            click.echo(f"{given.appliance} ran {span}. {_effect(household, given)}")
        elif words:
            if not words[0].isdecimal():
                raise click.UsageError(f"{words[0]!r} is not an event's number; `edge-sdk label` lists those")
            given = labels.event(int(words[0]), " ".join(words[1:]))
            click.echo(f"Event {given.event} is {given.appliance}. {_effect(household, given)}")
        elif as_json:
            for entry in reversed(household.history.recent(last)):
                click.echo(json.dumps(asdict(entry)))
        else:
            _list(household, last, zone)


def _effect(household: Household, given: Label) -> str:
    took = f"{given.runs:,} run{'' if given.runs == 1 else 's'} and {given.kwh:.3f} kWh took the name."
    for name, count in given.set_aside.items():
        took += f" It sets aside {count} example{'s' * (count > 1)} of {name} with just the same look, until --undo."
    if given.corrects not in household.ledger.appliances():
        return took
    command = shlex.join(["edge-sdk", "label", "--rename", given.corrects, given.appliance])
    return f"{took} If the other uses of {given.corrects} were {given.appliance} too, run `{command}`."


def _list(household: Household, last: int, zone: tzinfo) -> None:
    if not (recent := household.history.recent(last)):
        click.echo("No events yet.")
        return
    click.echo(f"{'event':>6}  {'time':<19} {'step':>9}  appliance")
    for entry in reversed(recent):
        click.echo(_row(entry, zone) + (f" ({entry.by})" if entry.by else ""))
    if unknown := household.runs.unknown():
        click.echo("\nUnknown, by group, the most kWh first. `edge-sdk label EVENT NAME` names a whole group:")
    for group in unknown[:last]:
        click.echo(f"{_row(group.entry, zone)}, {group.count} in all, {group.kwh:.3f} kWh")


def _row(entry: StoredEvent, zone: tzinfo) -> str:
    return f"{entry.id:>6}  {clock_text(entry.at_s, zone)} {entry.delta_w:+7.0f} W  {entry.title}"
