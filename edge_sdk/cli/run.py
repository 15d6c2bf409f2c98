"""`edge-sdk run`: starts `app.service`, and prints each event."""

import json
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from edge_sdk.app.service import MeterService
from edge_sdk.cli.options import broker_option, file_options, state_option
from edge_sdk.cli.signals import stop_on_signals
from edge_sdk.core.profile import SIGNATURES, Profile


@click.command()
@click.option("--source", required=True, metavar="SOURCE", help="A live source, or a data set to replay.")
@state_option
@click.option("--signature", default="blocks", help=f"What the fleet learns on: {', '.join(SIGNATURES)}, a plug-in.")
@click.option("--encoder", default="", help="A frozen encoder's name. By default the fleet chooses.")
@click.option("--width", type=float, default=1.0, help="The share of a sliced network that this meter trains.")
@click.option(
    "--model", type=click.Path(path_type=Path), metavar="FILE", help="A saved model, in place of the fleet's."
)
@click.option("--house", default="", help="Replay only this house of the data set.")
@click.option("--no-labels", is_flag=True, help="Take no examples from the data set's labels.")
@click.option("--speed", type=click.FloatRange(0, 1e6), default=0.0, help="Times real time; 0 is flat out.")
@click.option("--once", is_flag=True, help="Stop when the replay ends, rather than stay up for rounds.")
@click.option("--json", "as_json", is_flag=True, help="Print each event as a line of JSON.")
@click.option("--page", metavar="HOST:PORT|off", help="Where to serve the page.  [default: 127.0.0.1:8470]")
@broker_option("--home-broker", help="The household's own MQTT broker, for Home Assistant and smart plugs.")
@click.option("--plug", nargs=2, multiple=True, metavar="APPLIANCE KIND:TOPIC", help="A smart plug that labels.")
@file_options
def run(signature: str, encoder: str, width: float, as_json: bool, **options: Any) -> None:
    """Name each switching event, count the energy of each appliance, and learn with the fleet, if joined.

    \b
    SOURCE is one of:
      a waveform     alsa:DEVICE  pcm:PATH|-  iio:DEVICE  mcp3008:PATH  serial:PORT
      several legs   add ,voltage=0+1+2,current=3+4+5 or ,current=1+2,wiring=split; and ,solar=N for a clamp on panels
      total power    mqtt:TOPIC[,field=a.b.c][,unit=kW]  shelly:PREFIX  tasmota:TOPIC  emonpi:  dsmr:
                     (all with --home-broker)
      a data set     its path, or `simulated`
      a plug-in's    NAME[:TARGET]; `edge-sdk plugins` lists them
      a trial home   simulated:home
    """
    service = MeterService(profile=Profile(signature, encoder, width), **options)
    service.run(lambda line: click.echo(json.dumps(line) if as_json else _worded(line)), stop_on_signals())


def _worded(line: Mapping[str, Any]) -> str:
    name = f"{line['appliance']} ({line['by']})" if line["by"] else f"{line['appliance']} {line.get('group', '')}"
    watts = "" if line["delta_w"] is None else f"{line['delta_w']:+7.0f} W"
    if "event" not in line:
        return f"{line['file']}  {watts}  {name.strip()}, labelled {line['label']}"
    clock = f"{datetime.fromisoformat(line['at']):%Y-%m-%d %X}"
    when = f"{line['file']} {line['time_s']:7.2f} s" if "file" in line else clock
    return f"event {line['event']:<4} {when}  {'on ' if line['delta_w'] > 0 else 'off'} {watts}  {name}"
