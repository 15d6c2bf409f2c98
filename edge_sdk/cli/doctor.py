"""`edge-sdk doctor`: prints the findings of `app.doctor`."""

import json
import logging
import sys
from dataclasses import asdict
from pathlib import Path

import click

from edge_sdk.app.doctor import examine
from edge_sdk.cli.options import file_options, state_option
from edge_sdk.io.mqtt import BrokerAddress
from firmware_bridge.datasets import Calendar, Selection

_COLOURS = {"ok": "green", "warning": "yellow", "fault": "red"}


@click.command()
@click.option("--source", metavar="SOURCE", help="A live source or a data set. By default, the meter's own.")
@state_option
@click.option(
    "--broker",
    "--home-broker",
    metavar="URL",
    envvar="EDGE_SDK_HOME_BROKER",
    show_envvar=True,
    help="A broker to try, besides the fleet's.",
)
@click.option("--seconds", type=click.IntRange(1, 600), default=10, help="How long to listen to a live source.")
@click.option("--json", "as_json", is_flag=True, help="Print each finding as a line of JSON.")
@file_options
def doctor(
    source: str | None,
    state: Path,
    broker: str | None,
    seconds: int,
    as_json: bool,
    calendar: Calendar,
    selection: Selection,
) -> None:
    """Look for a reversed clamp, clipping, a dead channel or leg, a clamp paired with the wrong voltage, a wrong rate
    and an unreachable broker, and say why nothing is being recognised. Have a load of 300 W or more on each leg.
    It exits with 1 if it finds a fault.
    """
    logging.getLogger("edge_sdk.io.mqtt").setLevel(logging.ERROR)  # The findings say it, and nothing retries.
    faults = 0
    address = BrokerAddress.parse(broker) if broker else None
    for finding in examine(state, source, address, seconds, calendar, selection):
        faults += finding.level == "fault"
        level = click.style(f"{finding.level:<7}", fg=_COLOURS[finding.level])
        click.echo(json.dumps(asdict(finding)) if as_json else f"{level} {finding.check}: {finding.message}")
    if faults:
        sys.exit(1)
