"""WHITED: stereo files whose names give the appliance, the region and the measuring kit."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from firmware_bridge.core.errors import DataError
from firmware_bridge.core.recorded import RecordingSet, left_out_note
from firmware_bridge.datasets.waveforms.audio import read_audio

KITS = {"1": (1033.64, 61.4835), "2": (861.15, 60.200), "3": (988.926, 60.9562)}
"""Volts and amps at full scale."""

_NAME = re.compile(r"(?i)([^_]+)_(.+)_r(\d+)_mk(\d+)_\d+\.flac")
_NOT_APPLIANCES = {"experiments", "notused", "mixed"}


def is_recording(path: Path) -> bool:
    """Whether the file is named as WHITED's are."""
    return bool(_NAME.fullmatch(path.name))


def read_whited(folder: Path, files: Sequence[Path]) -> RecordingSet:
    """Return the single appliances. A file of an unknown kit is named and left out."""
    recordings, unknown, spelling = [], [], dict[str, str]()
    for file in files:
        name = file.relative_to(folder)
        if not (parts := _NAME.fullmatch(file.name)) or _NOT_APPLIANCES & {p.lower() for p in name.parts}:
            continue
        kind, model, region, kit = parts.groups()
        if kit not in KITS:
            unknown.append(f"{name} (MK{kit})")
            continue
        recording = read_audio(file, name.as_posix(), KITS[kit])
        appliance = spelling.setdefault(kind.lower(), kind)
        recordings.append(replace(recording, appliance=appliance, unit=f"{model.lower()}_r{region}"))
    notes = left_out_note(unknown, "their measuring kit is unknown, and so is their scale")
    if not recordings:
        raise DataError(f"{folder} has no WHITED recording that can be used. {' '.join(notes)}".strip())
    return RecordingSet(folder.resolve().name, tuple(recordings), notes)
