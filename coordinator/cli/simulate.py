"""`fedcoord simulate`."""

from typing import TextIO

import click

from edge_sdk.cli.signals import stop_on_signals


@click.command()
@click.argument("invites", type=click.File(encoding="utf-8-sig", errors="replace"))
@click.option("--source", default="simulated", metavar="DATASET", help="Its houses are shared among the meters.")
@click.option("--signature", default="blocks", metavar="S[,S...]", help="Given to the meters in turn.")
@click.option("--encoder", default="", help="By default the fleet chooses.")
@click.option("--processes", type=click.IntRange(1, 1024), default=1, help="At least; one holds up to 300 meters.")
def simulate(invites: TextIO, source: str, signature: str, encoder: str, processes: int) -> None:
    """Run a meter for each line of INVITES, a file from `fedcoord invite --count N` or -, until Ctrl-C.

    To spread a fleet over hosts, give each host some of the lines.
    """
    from coordinator.research.simulation.swarm import recipes, run_swarm
    from edge_sdk.core.profile import Profile
    from edge_sdk.protocol.invite import Invite
    from edge_sdk.sensing.replay import observe
    from firmware_bridge.datasets import open_dataset

    parsed = [Invite.parse(line) for line in invites if line.strip()]
    if not parsed:
        raise click.ClickException(f"{invites.name} holds no invite; fill it with `fedcoord invite --count N`")
    profiles = [Profile(name.strip().lower(), encoder) for name in signature.split(",")]
    meters = recipes(parsed, profiles, observe(open_dataset(source)))
    click.echo(f"Running {len(meters)} meters; `fedcoord status` shows them.")
    run_swarm(meters, processes, stop_on_signals())
