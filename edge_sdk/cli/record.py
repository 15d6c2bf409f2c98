"""`edge-sdk record`: saves a live source as a data set."""

from pathlib import Path

import click

from edge_sdk.cli.options import state_option
from edge_sdk.cli.signals import stop_on_signals
from edge_sdk.io.store.meter import METER_FILE, MeterStore
from edge_sdk.sensing.sources import calibration_of
from firmware_bridge.capture.live import LiveSource
from firmware_bridge.capture.recorder import MAX_SECONDS, Recorder
from firmware_bridge.capture.spec import Spec


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--source", required=True, metavar="SOURCE", help="A live source.")
@click.option("--seconds", type=float, default=60.0, help=f"How long to record, up to {MAX_SECONDS:.0f}.")
@click.option("--appliance", default="", help="The one appliance that you will switch, if any.")
@click.option("--house", default="", help="A name for this house, for experiments that split by house.")
@state_option
def record(folder: Path, source: str, seconds: float, appliance: str, house: str, state: Path) -> None:
    """Add a recording to the data set in FOLDER. Ctrl-C ends it early, and keeps what was recorded."""
    spec, recorder = Spec.parse(source), Recorder(folder, seconds)
    with MeterStore(state if (state / METER_FILE).exists() else None) as store:
        calibration = calibration_of(store, spec)
    with LiveSource(spec, calibration) as live:
        stop = stop_on_signals()
        cue = f" Wait two seconds, switch the {appliance} on, then off before the end." if appliance else ""
        click.echo(f"Recording for {seconds:g} s.{cue}")
        path, checkup = recorder.record(live, appliance, house, stop, spec.layout)
    click.echo(f"Saved {checkup.length_s:.1f} s as {path}. `edge-sdk events {folder}` replays it.")
    for finding in checkup.findings():
        click.echo(f"{finding.check}: {finding.message}", err=True)
