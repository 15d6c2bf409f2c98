"""COOLL: a file of current and a file of voltage for each record, and two lists that describe them.

`opening` knows the set by its files' names. `audio` reads the samples, and one of the lists gives each record's scales.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from firmware_bridge.core.errors import DataError
from firmware_bridge.core.recorded import Recording, RecordingSet, left_out_note, missing_note
from firmware_bridge.core.samples import Block
from firmware_bridge.datasets.text.table import TextTable
from firmware_bridge.datasets.waveforms.audio import frames, opened

_SCALES, _LABELS = "scaleFactors.txt", "appliances_and_action_delays.txt"
_AUDIO = re.compile(r"scenario([cv])1_(\d+)\.flac")
_LEAST_VOLTS = 50.0
_SPELLING = {"Hair drayer": "Hair dryer"}


def is_part(path: Path) -> bool:
    """Whether the file is named as one of COOLL's."""
    return path.name.lower() == _SCALES.lower() or bool(_AUDIO.fullmatch(path.name.lower()))


def read_cooll(folder: Path, files: Sequence[Path]) -> RecordingSet:
    """Return the records that have both their files. One with a dead channel is named and left out."""
    named = {file.name.lower(): file for file in files}
    if absent := [name for name in (_SCALES, _LABELS) if name.lower() not in named]:
        raise DataError(f"{folder} has no {absent[0]}; download it with COOLL's recordings")
    table = TextTable(named[_SCALES.lower()], lambda _: False)
    if len(table.columns) != 2:
        raise DataError(f"{table.path} must have two numbers on each line; download it again")
    scales = np.concatenate([rows.matrix([0, 1]) for rows in table.chunks()])
    labels = re.findall(r"(?m)^(\d+): *(\S+)_(\d+)_\d+ms", named[_LABELS].read_text("latin-1"))
    recordings, missing, dead = [], [], []
    for number, kind, unit in labels:
        current, voltage = (named.get(f"scenario{channel}1_{number}.flac") for channel in "cv")
        if current is None or voltage is None:
            missing.append(f"record {number}")
        elif not 1 <= int(number) <= len(scales):
            raise DataError(f"{table.path} is truncated before line {number}; download it again")
        elif scales[int(number) - 1, 1] < _LEAST_VOLTS:
            dead.append(f"record {number}")
        else:
            with opened(current) as audio:
                rate = float(audio.samplerate)
            blocks = partial(_blocks, current, voltage, *scales[int(number) - 1])
            name, appliance = current.relative_to(folder).as_posix(), kind.replace("_", " ")
            recordings.append(Recording(name, rate, blocks, _SPELLING.get(appliance, appliance), unit=unit))
    notes = missing_note(missing, len(labels)) + left_out_note(dead, "their voltage channel is dead")
    if not recordings:
        raise DataError(f"{folder} has no COOLL record that can be used. {' '.join(notes)}".strip())
    return RecordingSet(folder.resolve().name, tuple(recordings), notes)


def read_one(path: Path) -> RecordingSet:
    """Return the record that one audio file is half of."""
    path = path.resolve()
    pair = path.parent.glob(f"*1_{path.name.rpartition('_')[2]}")
    lists = [file for folder in path.parents[:3] for file in folder.glob("*.txt")]
    whole = read_cooll(path.parent, [*reversed(lists), *pair])
    return replace(whole, name=path.name, notes=())


def _blocks(current: Path, voltage: Path, amps: float, volts: float) -> Iterator[Block]:
    for i, v in zip(frames(current), frames(voltage), strict=False):
        length = min(len(i), len(v))
        yield Block(v[:length, 0] * np.float32(volts), i[:length, 0] * np.float32(amps))
