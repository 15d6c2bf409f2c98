"""Data sets as a meter opens them. A live meter loads neither this nor the readers."""

from collections.abc import Callable
from pathlib import Path

from edge_sdk.io.store.meter import MeterStore
from edge_sdk.sensing.sources import calibration_of, uncalibrated
from firmware_bridge.capture.spec import refuse_unknown_kind, without_options
from firmware_bridge.core.recorded import Dataset, RecordingSet
from firmware_bridge.datasets import open_dataset
from firmware_bridge.datasets.waveforms.audio import UnknownScale, read_channels


def open_replay(store: MeterStore, source: str, open_plainly: Callable[[str], Dataset] = open_dataset) -> Dataset:
    """Open a data set. An audio file of unknown scale takes the calibration that this meter made from one."""
    refuse_unknown_kind(source)
    try:
        return open_plainly(source)
    except UnknownScale as unknown:
        if uncalibrated(store, spec := unknown.spec) or spec.target != str(Path(without_options(source)).expanduser()):
            raise
    name = Path(spec.target).name
    return RecordingSet(name, (read_channels(spec, name, calibration_of(store, spec)),))
