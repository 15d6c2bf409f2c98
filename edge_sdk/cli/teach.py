"""`edge-sdk teach`: runs `app.teaching`."""

from pathlib import Path

import click

from edge_sdk.app import teaching
from edge_sdk.cli.options import state_option


@click.command()
@click.argument("appliance", nargs=-1, required=True)
@state_option
@click.option("--source", metavar="SOURCE", help="A live source or a recording, when no meter is running.")
@click.option("--timeout", type=click.FloatRange(0, 86_400), default=120.0, help="Seconds to wait.")
def teach(appliance: tuple[str, ...], state: Path, source: str | None, timeout: float) -> None:
    """Switch APPLIANCE on, wait a few seconds, and switch it off. The meter then knows it, offline too."""
    click.echo(teaching.teach(state, " ".join(appliance), source, timeout, click.echo))
