"""`fedcoord backup`."""

from pathlib import Path

import click

from coordinator.cli.options import state_option


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@state_option
def backup(folder: Path, state: Path) -> None:
    """Write a consistent copy into FOLDER, which then serves as --state. It holds the fleet's keys."""
    from coordinator.store import open_fleet

    with open_fleet(state) as store:
        click.echo(f"Wrote {store.db.backup(folder)}.")
