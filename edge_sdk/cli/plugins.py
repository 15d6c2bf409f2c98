"""`edge-sdk plugins`: prints the survey of `app.plugins`."""

import json

import click

from edge_sdk.app.plugins import survey


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def plugins(as_json: bool) -> None:
    """List the methods, signatures, encoders and sources that other packages provide. Exit with 1 if any is faulty."""
    found = list(survey())
    lines = [f"{each['kind']} {each['name']} ({each['origin']}): {each['problem'] or 'loads'}" for each in found]
    click.echo(json.dumps(found, indent=2) if as_json else "\n".join(lines) or "No plug-in is installed.")
    if any(each["problem"] for each in found):
        raise SystemExit(1)
