"""`fedcoord broker-config`.

`coordinator.service.broker` writes the files and records the broker in the store, so that later invites name it.
Starting the broker is left to the operator.
"""

import shlex
import socket
from contextlib import closing
from pathlib import Path

import click

from coordinator.cli.options import state_option


@click.command()
@state_option
@click.option("--nats", "--cluster", is_flag=True, help="A NATS cluster, with a node for each --host.")
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), help="[default: STATE/mosquitto or STATE/nats]"
)
@click.option("--host", multiple=True, help="The broker's name or address, as meters reach it; may repeat.")
@click.option("--port", type=click.IntRange(1, 65_535), default=8883, help="A NATS node also takes the next two.")
@click.option("--bind", default="", metavar="ADDRESS", help="Listen only here.  [default: everywhere]")
@click.option("--user", default="", help="The account that runs the broker.  [default: the folder's owner]")
def broker_config(
    state: Path, nats: bool, out: Path | None, host: tuple[str, ...], port: int, bind: str, user: str
) -> None:
    """Write TLS certificates, each meter's credentials and topics, queue limits and a systemd unit.

    With --nats and a single host, three nodes run on that host, for a trial.
    """
    from coordinator.service.broker.addresses import BrokerRecord
    from coordinator.service.broker.cluster import write_cluster
    from coordinator.service.broker.folder import UNIT
    from coordinator.service.broker.mosquitto import CONFIGURATION, write_configuration
    from coordinator.store import FleetStore

    folder = out or state / ("nats" if nats else "mosquitto")
    hosts = [name.strip() for name in (",".join(host) if host else bind or socket.gethostname()).split(",")]
    with closing(FleetStore(state)) as store:
        if store.replication.state:  # Its log is on the present cluster.
            raise click.ClickException(f"this fleet has a standby; first run `{store.command('standby')} --off`")
        before = BrokerRecord.load(store)
        if nats:
            files = write_cluster(store, folder, hosts, port, bind, user)
            starts = [["nats-server", "-c", str(file)] for file in files]
        else:
            write_configuration(store, folder, hosts, port, bind, user)
            starts = [["mosquitto", "-c", str(folder / CONFIGURATION)]]
        after = BrokerRecord.load(store)
        stranded = store.roster.expected() if (before.url, before.on_nats) != (after.url, after.on_nats) else 0
    commands = [*starts, ["fedcoord", "serve", "--state", str(state), "--broker", after.url]]
    copy = " Copy each node's folder to the same path on its host." if nats and len(set(hosts)) > 1 else ""
    click.echo(f"Wrote {folder}.{copy} Run:\n" + "\n".join(f"  {shlex.join(each)}" for each in commands))
    click.echo(f"To start the broker at boot, install the {UNIT} that lies beside its configuration.")
    if stranded:
        advice = "`fedcoord invite --renew ID` moves a meter that has joined"
        click.echo(f"{stranded} earlier invites name the old broker; {advice}.", err=True)
