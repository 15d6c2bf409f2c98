"""`fedcoord serve`."""

from pathlib import Path

import click

from coordinator.cli.options import state_option
from edge_sdk.cli.signals import stop_on_signals
from edge_sdk.methods import METHODS


@click.command()
@state_option
@click.option(
    "--broker", metavar="URL[,URL...]", envvar="FEDCOORD_BROKER", show_envvar=True, help="Use this broker, or cluster."
)
@click.option("--listen", metavar="HOST:PORT", help="Where the embedded broker listens.  [default: loopback]")
@click.option("--config", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="A TOML file.")
@click.option("--method", help=f"For every signature that it suits: {', '.join(METHODS)}, or a plug-in's.")
@click.option("--public", metavar="DATASET", help="The public set.  [default: simulated]")
@click.option("--validation", metavar="DATASET", help="The validation set.  [default: simulated]")
@click.option("--model", metavar="FILE", help="Publish this saved model, and train on from it.")
@click.option("--set", "assignments", metavar="TABLE.NAME=VALUE", multiple=True, help="Set one value.")
@click.option("--page", metavar="HOST:PORT|off", help="Where to serve the page.  [default: 127.0.0.1:8471]")
def serve(
    state: Path,
    broker: str | None,
    listen: str | None,
    config: Path | None,
    assignments: tuple[str, ...],
    page: str | None,
    model: str | None,
    **flags: str | None,
) -> None:
    """Enrol meters, run rounds whenever they have something to give, and publish the models."""
    from coordinator.config.settings import read_settings
    from coordinator.service.process import Service
    from edge_sdk.app.plugins import warn_of_ignored

    warn_of_ignored()
    settings = read_settings(config, {name: value for name, value in flags.items() if value}, assignments)
    Service(state, settings, broker, listen, page, model).run(stop_on_signals())
