"""`edge-sdk page`: the meter's page, with no source."""

from pathlib import Path

import click

from edge_sdk.app.household import open_household
from edge_sdk.app.page import serve_page
from edge_sdk.cli.options import state_option
from edge_sdk.cli.signals import stop_on_signals
from edge_sdk.io.store.zone import keep_zone


@click.command()
@state_option
@click.option("--page", "address", metavar="HOST:PORT", help="Where to serve it.  [default: 127.0.0.1:8470]")
@click.option("--timezone", default="", metavar="ZONE", help="Put the house in this zone, such as Europe/Berlin.")
def page(state: Path, address: str | None, timezone: str) -> None:
    """Look at what has been metered, label it, or drop a file of readings on the page. Ctrl-C ends it."""
    with open_household(state, create=True) as household:
        if timezone:
            keep_zone(household.store.db, timezone)
        with serve_page(household, address), household.estimates.in_background():
            stop_on_signals().wait()
