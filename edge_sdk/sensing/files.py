"""Data sets as a meter opens them. A live meter loads neither this nor the readers."""

from dataclasses import replace
from pathlib import Path

from edge_sdk.io.store.meter import MeterStore
from edge_sdk.io.store.zone import kept_zone
from edge_sdk.sensing.sources import calibration_of, uncalibrated
from firmware_bridge.capture.spec import refuse_unknown_kind, without_options
from firmware_bridge.core.recorded import Dataset, RecordingSet
from firmware_bridge.datasets import Calendar, Selection, open_dataset
from firmware_bridge.datasets.waveforms.audio import UnknownScale, read_channels


def open_replay(store: MeterStore, source: str, calendar: Calendar, selection: Selection) -> Dataset:
    """Open a data set in the house's zone. Audio of unknown scale takes the calibration made here from such a file."""
    refuse_unknown_kind(source)
    try:
        return open_dataset(source, replace(calendar, timezone=calendar.timezone or kept_zone(store.db)), selection)
    except UnknownScale as unknown:
        if uncalibrated(store, spec := unknown.spec) or spec.target != str(Path(without_options(source)).expanduser()):
            raise
    name = Path(spec.target).name
    return RecordingSet(name, (read_channels(spec, name, calibration_of(store, spec)),))
