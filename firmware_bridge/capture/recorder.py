"""Saving a source as one more recording of a folder with a `recordings.csv`.

`edge-sdk record` gives it calibrated blocks. `datasets.waveforms.manifest` reads the list back, and
`datasets.waveforms.audio` each file.
"""

import csv
import itertools
import re
import shutil
import threading
from pathlib import Path

import numpy as np

from firmware_bridge.capture.checkup import Checkup
from firmware_bridge.capture.layout import Layout
from firmware_bridge.capture.live import first_seconds
from firmware_bridge.core.errors import DataError, SettingError, SourceError
from firmware_bridge.core.samples import Source

MAX_SECONDS = 86_400.0
COMMENT = "edge-sdk channels: "
"""How the comment of a recording begins. Options of a source follow."""
_COLUMNS = ["file", "house", "appliance", "volts_full_scale", "amps_full_scale", "sample_rate"]
_CLAMP_BYTES = 8
_SPARE_BYTES = 16 << 20  # A full disk would stop the meter's own store too.
_GAP_SCANS = 1 << 16
_SNAPSHOTS = 300


class Recorder:
    """Made before capture starts, so that a folder that it cannot add to is refused at once.

    Samples are kept as the floats that the meter saw, and a lost one as NaN, so a replay is exact. Each clamp
    takes two channels, voltage and current, and the file's comment says which are legs and which generators.
    """

    def __init__(self, folder: Path, seconds: float) -> None:
        if not 1 <= seconds <= MAX_SECONDS:
            raise SettingError(f"a recording is from 1 to {MAX_SECONDS:.0f} seconds long, not {seconds:g}")
        self._folder, self._seconds = folder, seconds
        self._manifest = folder / "recordings.csv"
        self._listed()

    def record(
        self, source: Source, appliance: str, house: str, stop: threading.Event, layout: Layout
    ) -> tuple[Path, Checkup]:
        """Record the clamps of `layout` until time is up, the source ends or `stop` is set.

        Return the file, and the checks of what it holds. A failure keeps what came before it.
        """
        import soundfile

        rate, clamps = source.sample_rate, len(layout.clamps)
        path = self._create(appliance, round(self._seconds * rate) * clamps * _CLAMP_BYTES)
        checkup = Checkup(rate, self._seconds / _SNAPSHOTS, layout)
        try:
            with soundfile.SoundFile(path, "w", round(rate), 2 * clamps, "FLOAT", format="RF64") as audio:
                audio.comment = COMMENT + layout.paired_options()
                for block in first_seconds(source, self._seconds):
                    lost = max(round(block.lost_s * rate), 1) if block.lost_s > 0 else 0
                    for left in range(lost, 0, -_GAP_SCANS):
                        audio.write(np.full((min(left, _GAP_SCANS), 2 * clamps), np.nan, np.float32))
                    audio.write(block.rows().T)
                    checkup.feed(block)
                    if stop.is_set():
                        break
        except soundfile.SoundFileError as error:
            raise DataError(f"{path} could not be written to the end ({error}); check the disk") from error
        finally:
            if checkup.length_s:
                self._list([path.name, _as_text(house), _as_text(appliance), "1", "1", f"{rate:.10g}"])
            else:
                path.unlink()
        if not checkup.length_s:
            raise SourceError("no samples came, so nothing was saved; check the source with `edge-sdk doctor`")
        return path, checkup

    def _create(self, appliance: str, size: int) -> Path:
        """Create a file that no earlier recording has the name of."""
        self._folder.mkdir(parents=True, exist_ok=True)
        if size + _SPARE_BYTES > (free := shutil.disk_usage(self._folder).free):
            raise SettingError(
                f"the recording needs {size >> 20:,} MB, and {self._folder} has {free >> 20:,} MB free; "
                "record for less time, or on another disk"
            )
        stem = "-".join(re.findall(r"[^\W_]+", appliance.lower()))[:40] or "circuit"
        paths = (self._folder / f"{stem}-{number}.wav" for number in itertools.count(1))
        path = next(path for path in paths if not path.exists())
        path.touch(exist_ok=False)
        return path

    def _listed(self) -> str:
        text = self._manifest.read_text("utf-8-sig", "replace") if self._manifest.exists() else ""
        if text and next(csv.reader(text.splitlines()[:1]))[: len(_COLUMNS)] != _COLUMNS:
            raise DataError(
                f"{self._manifest} does not begin with {','.join(_COLUMNS)}, so a row added to it would be "
                "misread; record into a new folder"
            )
        return text

    def _list(self, row: list[str]) -> None:
        text = self._listed()
        with self._manifest.open("a", encoding="utf-8", newline="") as file:
            if text and not text.endswith("\n"):
                file.write("\n")
            csv.writer(file, lineterminator="\n").writerows([row] if text else [_COLUMNS, row])


def _as_text(name: str) -> str:
    """Keep a spreadsheet from taking a name for a formula. The manifest's reader trims the space."""
    name = " ".join(name.split())
    return f" {name}" if name.startswith(("=", "+", "-", "@")) else name
