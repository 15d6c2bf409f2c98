"""`edge-sdk events`: the events in recordings, with no names and no state folder."""

import json
import logging

import click

from edge_sdk.cli.options import file_options
from edge_sdk.sensing.waveform import Event
from edge_sdk.sensing.waveform.stream import analyse
from firmware_bridge.core.errors import DataError
from firmware_bridge.core.recorded import RecordingSet
from firmware_bridge.datasets import Calendar, Selection, open_dataset

_log = logging.getLogger(__name__)


@click.command()
@click.argument("dataset")
@click.option("--json", "as_json", is_flag=True, help="Print each event as a line of JSON.")
@file_options
def events(dataset: str, as_json: bool, calendar: Calendar, selection: Selection) -> None:
    """List the switching events in recordings."""
    opened = open_dataset(dataset, calendar, selection)
    if not isinstance(opened, RecordingSet):
        raise DataError(f"{dataset} holds no recordings of switching; give waveforms, such as `simulated:1`")
    for note in opened.notes:
        _log.info("%s", note)
    for recording in opened.recordings:
        found, mains = 0, False
        for item in analyse(recording):
            if not isinstance(item, Event):
                mains |= item.mains_hz > 0
                continue
            found += 1
            line = {name: round(getattr(item, name), 3) for name in ("time_s", "delta_w", "delta_var", "power_w")}
            click.echo(
                json.dumps({"file": recording.file, **line})
                if as_json
                else f"{recording.file}  {item.time_s:8.2f} s  {item.delta_w:+8.1f} W  {item.delta_var:+8.1f} var"
            )
        if not mains:
            _log.warning(
                "%s: no mains voltage was found. It may be too short, or have a dead channel, its channels "
                "swapped or a wrong sample rate",
                recording.file,
            )
        elif not found and not as_json:
            click.echo(f"{recording.file}  no events")
