"""Waveforms in audio files: voltage and then current, or channels as a source's options name them.

`opening` and `manifest` come here for a user's files, and `whited` and `cooll` for theirs. Audio holds only fractions
of full scale, so the scale must come from an option, a manifest, or a meter's calibration. `wired` then applies it.
"""

import cmath
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from firmware_bridge.capture.calibration import Calibration
from firmware_bridge.capture.recorder import COMMENT
from firmware_bridge.capture.scans import has_one_signal
from firmware_bridge.capture.snapshots import Snapshots
from firmware_bridge.capture.spec import Spec
from firmware_bridge.core.errors import DataError
from firmware_bridge.core.samples import Block, Samples
from firmware_bridge.datasets.waveforms.wired import WiredRecording, wired

ENDINGS = (".flac", ".wav", ".w64", ".rf64", ".aif", ".aiff", ".caf")
_BLOCK_SAMPLES = 1 << 15
_LEAST_VOLTS = 2.0  # Beyond full scale, so the file must hold volts themselves.
log = logging.getLogger(__name__)


class UnknownScale(DataError):
    """An audio file holds fractions of full scale, and nothing says of what."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(
            f"{spec}: its scale is unknown; add ,volts_full_scale=V,amps_full_scale=A to its name, or list it in a "
            "recordings.csv with volts_full_scale and amps_full_scale"
        )
        self.spec = spec


def read_audio(
    path: Path,
    name: str,
    scales: tuple[float, float] | None = None,
    sample_rate: float | None = None,
    options: str = "",
) -> WiredRecording:
    """Return an audio file in volts and amps.

    Args:
        path: the file.
        name: what the recording is to be called.
        scales: volts and amps at full scale. With none here or in `options`, the file must hold both as such.
        sample_rate: in Hz, where it is not the whole number that the file states.
        options: as for a live source, such as `voltage=0+1,current=2+3`.

    Raises:
        DataError: if the file cannot be read, or does not say what its channels or its scale are.
    """
    spec = audio_spec(path, options)
    calibration = spec.calibration or (Calibration(*scales) if scales else None)
    if calibration is None:
        with opened(path) as audio:
            numbers = dict(zip(spec.layout.channels, spec.channel_numbers(audio.channels), strict=True))
            volts = audio.read(_BLOCK_SAMPLES)[:, [numbers[clamp.voltage] for clamp in spec.layout.clamps]]
        if not (np.abs(volts) > _LEAST_VOLTS).any():
            raise UnknownScale(spec)
    return read_channels(spec, name, calibration or Calibration(), sample_rate)


def audio_spec(path: Path, options: str = "") -> Spec:
    """Return the file with its channels named: by `options`, or by the comment that `edge-sdk record` writes."""
    with opened(path) as audio:
        if audio.channels < 2:
            raise DataError(f"{path} has one channel; a recording needs voltage first, then current")
        spec = Spec.of_file(path, options)
        if audio.comment.startswith(COMMENT) and not spec.names_channels:
            spec = Spec.of_file(path, ",".join(filter(None, [audio.comment.removeprefix(COMMENT), options])))
        numbers = spec.channel_numbers(audio.channels)
        rows, rate = audio.read(_BLOCK_SAMPLES, "float32").T, audio.samplerate
    if has_one_signal(spec.layout.block(list(rows[numbers]))):
        raise DataError(f"{path} has the same samples for voltage and current; record it from a stereo line input")
    if len(rows) > 2 and not spec.names_channels:
        ask = "say which is which after its name, counting from 0, as in ,voltage=0+1,current=2+3"
        if _are_two_voltages(rows[0], rows[1], rate):
            raise DataError(f"{path} has {len(rows)} channels, and the first two are both voltages; {ask}")
        log.warning("%s has %d channels, and only the first two are read. To read more, %s", path, len(rows), ask)
    return spec


def read_channels(spec: Spec, name: str, calibration: Calibration, sample_rate: float | None = None) -> WiredRecording:
    """Return the channels that `spec` names, with a calibration applied. The default one leaves them raw."""
    path = Path(spec.target)
    with opened(path) as audio:
        numbers, rate = spec.channel_numbers(audio.channels), sample_rate or float(audio.samplerate)
    return wired(name, rate, spec.layout, calibration, lambda: ((0.0, part.T[numbers]) for part in frames(path)))


def _are_two_voltages(first: Samples, second: Samples, sample_rate: float) -> bool:
    """Whether both are clean sines of about one size, at the angle between two legs."""
    for (seen,) in Snapshots(sample_rate).feed(Block(np.nan_to_num(first), np.nan_to_num(second)))[:1]:
        if seen.has_mains and seen.current.purity > 0.9:
            return 0.7 < abs(seen.admittance) < 1.4 and abs(math.degrees(cmath.phase(seen.admittance))) > 100
    return False


def frames(path: Path) -> Iterator[Samples]:
    """Yield samples × channels, a second or so at a time."""
    with opened(path) as audio:
        read = 0
        while len(part := audio.read(_BLOCK_SAMPLES, "float32", always_2d=True)):
            read += len(part)
            yield part
        if read < audio.frames:
            raise DataError(f"{path} is truncated after {read / audio.samplerate:.1f} s; copy it again")


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """Open an audio file that holds samples. Any failure within becomes a refusal that names it."""
    import soundfile  # A meter on a live source never loads it.

    try:
        with path.open("rb") as file, soundfile.SoundFile(file) as audio:
            if not 0 < audio.frames < math.inf:
                raise DataError(f"{path} is empty; record or download it again")
            yield audio
    except soundfile.SoundFileError as error:
        cause = getattr(error, "error_string", str(error)).rstrip(".")
        raise DataError(f"{path} is empty, truncated or not audio ({cause}); copy it again") from error
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}") from error
