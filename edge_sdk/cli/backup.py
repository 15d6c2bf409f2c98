"""`edge-sdk backup`: a copy of the state folder, which is safe while the meter runs."""

from pathlib import Path

import click

from edge_sdk.app.household import open_household
from edge_sdk.cli.options import state_option
from edge_sdk.fleet.budget import back_up


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@state_option
def backup(folder: Path, state: Path) -> None:
    """Write a consistent copy into FOLDER, which then serves as --state. It holds the meter's keys."""
    with open_household(state) as household:
        click.echo(f"Wrote {back_up(household.store, folder)}.")
