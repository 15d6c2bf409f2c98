"""`edge-sdk join`, which turns its options into the household's `Limits`. The work is in `fleet/joining.py`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from edge_sdk.cli.options import state_option
from edge_sdk.fleet import joining

_LONGEST_INVITE = 65_536


@click.command()
@click.argument("invite")
@state_option
@click.option(
    "--epsilon", type=float, help="This home's privacy budget for a year. Less is more private.  [at first: 8]"
)
@click.option("--floor", type=int, help="Refuse any sum over fewer meters.  [at first: 3]")
@click.option(
    "--exact-sums/--no-exact-sums",
    default=None,
    help="Also join sums without noise, from which the operator can learn this home's appliances.",
)
@click.option("--epoch-hours", type=float, help="Send examples to exact sums again no sooner.  [at first: 24]")
@click.option(
    "--share-names/--no-share-names",
    default=None,
    help="Tell the fleet, anonymously, of appliance names that it lacks.",
)
@click.option("--leave", is_flag=True, help="Leave the fleet that this meter is in.")
@click.option("--timeout", type=click.FloatRange(0, 86_400), default=30.0, help="Seconds to wait for an answer.")
def join(invite: str, state: Path, epoch_hours: float | None, leave: bool, timeout: float, **limits: Any) -> None:
    """Redeem an INVITE from `fedcoord invite`, or read it from standard input if it is -.

    Running it again changes only the limits that are given. They hold from the next `edge-sdk run`.
    """
    text = sys.stdin.read(_LONGEST_INVITE) if invite == "-" else invite
    if epoch_hours is not None:
        limits["epoch_interval_s"] = 3600 * epoch_hours
    given = {name: value for name, value in limits.items() if value is not None}
    joining.join(state, text, replace(joining.limits_for(state, text), **given), timeout_s=timeout, leave=leave)
    click.echo("Joined. `edge-sdk run --source SOURCE` now learns with the fleet.")
