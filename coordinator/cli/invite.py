"""`fedcoord invite` and `revoke`, which change the roster and tell the broker. A running `serve` notices.

An invite's text comes from `coordinator.service.broker.addresses`, and goes to `edge-sdk join`. Mosquitto must hear of
both commands, and NATS only of revocations, since a meter's token proves itself.
"""

import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from coordinator.cli.options import state_option

if TYPE_CHECKING:
    from coordinator.store import FleetStore

_SERVE_STARTS_S = 3.0  # A script may start `serve` and ask for an invite in the same instant.


@click.command()
@state_option
@click.option("--name", default="", help="What to call the meter in lists.")
@click.option("--count", type=click.IntRange(1, 100_000), default=1, help="Print this many, one a line.")
@click.option("--hours", type=click.FloatRange(0, 1e5, min_open=True), default=168.0, help="Until it expires.")
@click.option("--broker", metavar="URL[,URL...]", help="The broker as the meter reaches it, if that differs.")
@click.option("--renew", metavar="ID", help="Give a meter that has joined the broker's present addresses.")
def invite(state: Path, name: str, count: int, hours: float, broker: str | None, renew: str | None) -> None:
    """Print a single-use invite for `edge-sdk join`. Pass it on as you would a password."""
    from coordinator.service.broker import addresses
    from coordinator.store import FleetStore, open_fleet

    if renew is not None:
        if name or count > 1:
            raise click.UsageError("--renew is for one meter that has joined, so it takes no --name or --count")
        with open_fleet(state) as store:
            click.echo(addresses.renewed(store, renew, broker).text())
        return
    with closing(FleetStore(state)) as store:
        deadline_s = time.monotonic() + _SERVE_STARTS_S
        while not (broker or addresses.BrokerRecord.load(store).url):
            if time.monotonic() > deadline_s:
                click.echo(f"{state} has not been served yet, so this names the embedded broker.", err=True)
                break
            time.sleep(0.1)
        with store.db.transaction():  # If the broker's passwords cannot be written, no invite is left behind.
            names = [f"{name}-{n + 1}" if name and count > 1 else name for n in range(count)]
            store.roster.require_free(names)
            invites = [addresses.invite(store, each, 3600 * hours, broker) for each in names]
            _tell_mosquitto(store)
    click.echo("\n".join(each.text() for each in invites))


@click.command()
@click.argument("meter")
@state_option
def revoke(meter: str, state: Path) -> None:
    """Shut out a meter, or cancel an invite, by its id or name."""
    from coordinator.service.broker.addresses import BrokerRecord
    from coordinator.store import open_fleet

    with open_fleet(state) as store:
        member = store.roster.revoke(meter)
    click.echo(f"Revoked {member.id.hex()} {member.name}".rstrip() + ".")
    with open_fleet(state) as store:  # Only now: a folder that is no longer active would hand the broker a stale list.
        _tell_mosquitto(store)
        if BrokerRecord.load(store).nats:
            from coordinator.service.broker.control import tell_cluster

            if not tell_cluster(store):
                click.echo("No node of the cluster answered; `fedcoord serve` tells them once one does.", err=True)


def _tell_mosquitto(store: "FleetStore") -> None:
    from coordinator.service.broker.mosquitto import refresh

    if refresh(store) is False:
        click.echo("Mosquitto's passwords are updated; if it is running, reload it with SIGHUP.", err=True)
