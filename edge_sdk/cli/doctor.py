"""`edge-sdk doctor`: prints the findings of `app.doctor`."""

import json
import logging
import sys
from dataclasses import asdict
from typing import Any

import click

from edge_sdk.app.doctor import Doctor
from edge_sdk.cli.options import broker_option, file_options, state_option
from edge_sdk.io.mqtt import BrokerAddress

_COLOURS = {"ok": "green", "warning": "yellow", "fault": "red"}


@click.command()
@click.option("--source", metavar="SOURCE", help="A live source or a data set. By default, the meter's own.")
@state_option
@broker_option("--broker", "--home-broker", help="A broker to try, besides the fleet's.")
@click.option("--seconds", type=click.IntRange(1, 600), default=10, help="How long to listen to a live source.")
@click.option("--json", "as_json", is_flag=True, help="Print each finding as a line of JSON.")
@file_options
def doctor(broker: str | None, as_json: bool, **options: Any) -> None:
    """Look for a reversed clamp, clipping, a dead channel or leg, a clamp paired with the wrong voltage, a wrong rate
    and an unreachable broker, and say why nothing is being recognised. Have a load of 300 W or more on each leg.
    It exits with 1 if it finds a fault.
    """
    logging.getLogger("edge_sdk.io.mqtt").setLevel(logging.ERROR)  # The findings say it, and nothing retries.
    faults = 0
    for finding in Doctor(broker=BrokerAddress.parse(broker) if broker else None, **options).examine():
        faults += finding.level == "fault"
        level = click.style(f"{finding.level:<7}", fg=_COLOURS[finding.level])
        click.echo(json.dumps(asdict(finding)) if as_json else f"{level} {finding.check}: {finding.message}")
    if faults:
        sys.exit(1)
