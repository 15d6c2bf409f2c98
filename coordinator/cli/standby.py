"""`fedcoord standby`."""

from pathlib import Path

import click

from coordinator.cli.options import state_option


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), required=False)
@state_option
@click.option(  # The default is `setup.LEASE_S`, which would be slow to import.
    "--after", type=click.FloatRange(2, 3600), default=15.0, metavar="SECONDS", help="Take over after this silence."
)
@click.option("--off", is_flag=True, help="Make this the fleet's only coordinator again.")
def standby(folder: Path | None, state: Path, after: float, off: bool) -> None:
    """Write a standby's state into FOLDER. Copy that to another machine, and run `fedcoord serve` on it there.

    The fleet must be on a NATS cluster from `fedcoord broker-config --nats`. FOLDER holds the fleet's keys.
    """
    from coordinator.service.broker.addresses import BrokerRecord
    from coordinator.service.standby.setup import add_standby, remove_standbys
    from coordinator.store import open_fleet

    if off == (folder is not None):
        raise click.UsageError("give a FOLDER for a new standby, or --off")
    with open_fleet(state) as store:
        if folder is not None:
            add_standby(store, folder, after)
            click.echo(f"Wrote {folder}. It holds the fleet's keys, so copy it to the other machine over SSH.")
            click.echo("There, run `fedcoord serve --state FOLDER`, with the same settings as here.")
        elif remove_standbys(store):
            click.echo("This is the fleet's only coordinator again. Stop its standbys, and delete their folders.")
        else:
            click.echo("The cluster does not have the log, so make sure that every other coordinator is stopped.")
        if off:
            click.echo(f"From its next start, `fedcoord serve` needs --broker {BrokerRecord.load(store).written}")
