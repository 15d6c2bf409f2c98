"""COMTRADE (IEEE C37.111) records, as power analysers and protection relays save them.

A record is a configuration (`.cfg`) and its data (`.dat`), or both in one `.cff`. The `comtrade` library parses them,
once they are tidied. A record may change its rate or have only time stamps, and is then resampled to one rate.
"""

import io
import logging
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.capture.calibration import Calibration
from firmware_bridge.capture.spec import Spec
from firmware_bridge.core.errors import DataError
from firmware_bridge.core.samples import Samples, true_runs
from firmware_bridge.datasets.waveforms.comtrade_phases import Analog, layout_of
from firmware_bridge.datasets.waveforms.wired import Part, WiredRecording, wired

ENDINGS = (".cfg", ".cff")
MAX_BYTES = 256 << 20
"""The library reads a record whole."""
_MAX_VALUES = 100_000_000
_VOLTS = {"v": 1.0, "kv": 1e3, "mv": 1e-3, "volt": 1.0, "volts": 1.0}
_AMPS = {"a": 1.0, "ka": 1e3, "ma": 1e-3, "amp": 1.0, "amps": 1.0}
_BLOCK_SAMPLES = 1 << 16
_LONGEST_STEP_S = 1 / 450  # Samples further apart do not show a cycle's shape, so such a part is a gap.
_MOST_UPSAMPLING = 32
_TOO_MANY_CHANNELS = re.compile(r"(?im)^[ \d]+,(.*,)? *[1-9]\d{4,}[AD]\b")
_STAMP = re.compile(r"(?m)^ *\d+[-/.]\d+[-/.]\d+ *, *\d+:[\d:]+(?:[.,](\d*))?.*$")
_BLANK_BEFORE_CHANNEL = re.compile(r"(?m)(?:\A|(?<=[^\n]\n))\n+(?= *\d+ *,.*,)")
_SECTION = re.compile(rb"(?im)^--- *file type: *(cfg|inf|hdr|dat)\b[^\n]*\n")
log = logging.getLogger(__name__)


def is_record(path: Path) -> bool:
    """Whether this is a `.cfg`, a `.cff`, or a `.dat` with its `.cfg` beside it."""
    return path.suffix.lower() in ENDINGS or (path.suffix.lower() == ".dat" and _beside(path, ".cfg") is not None)


def read_comtrade(path: str | Path, options: str = "") -> WiredRecording:
    """Read every phase that has a voltage and a current, in primary volts and amps at one rate.

    Args:
        path: a `.cff`, or either file of a `.cfg` and its `.dat`.
        options: as for a live source, with channels by name or number, such as `voltage=VA+VB,current=IA+IB`.

    Raises:
        DataError: if the record cannot be read, or does not say which channels belong together.
    """
    path = Path(path)
    spec, record = Spec.of_file(path, options), _load(path)
    if spec.calibration or (spec.layout.generators and not spec.names_channels):
        raise DataError(f"{path} states its own scales, and a generator's clamp needs voltage= and current= too")
    channels = {str(at + 1): channel for at, channel in enumerate(record.cfg.analog_channels)}
    known = ((at, each) for at, each in channels.items() if each.uu.lower() in _VOLTS | _AMPS)
    layout = layout_of(spec, [Analog(at, each.name, each.ph, each.uu.lower() in _VOLTS) for at, each in known])
    calibration = Calibration.of([_calibration(path, channels[c.voltage], channels[c.current]) for c in layout.clamps])
    waves = np.array([record.analog[int(at) - 1] for at in layout.channels], np.float32)
    for at, wave in zip(layout.channels, waves, strict=True):
        if np.isnan(wave).all():  # A phase that was not connected must not make the others a gap.
            log.warning("%s: %s has no values, so it is read as zero", path, channels[at].name)
            wave[:] = 0
    times_s, sample_rate = _clock(path, record)

    def parts() -> Iterator[Part]:
        if times_s is not None:
            return _resampled(times_s, waves, sample_rate)
        return ((0.0, waves[:, at : at + _BLOCK_SAMPLES]) for at in range(0, waves.shape[1], _BLOCK_SAMPLES))

    return wired(path.name, sample_rate, layout, calibration, parts)


def _beside(path: Path, ending: str) -> Path | None:
    name = f"{path.stem}{ending}".lower()
    return next((other for other in path.parent.iterdir() if other.name.lower() == name), None)


def _contents(path: Path) -> tuple[bytes, bytes]:
    """Return the record's configuration and its data."""
    files = [path]
    if path.suffix.lower() != ".cff":
        files = [_beside(path, ending) or path.with_suffix(ending) for ending in (".cfg", ".dat")]
    for file in files:
        if not file.exists():
            raise DataError(f"{path} has no {file.name} beside it; copy both files of the record")
        if file.stat().st_size > MAX_BYTES:
            raise DataError(f"{path}: the record is over {MAX_BYTES >> 20} MB; export a shorter one")
    if len(files) == 2:
        return files[0].read_bytes(), files[1].read_bytes()
    _, *split = _SECTION.split(path.read_bytes().removeprefix(b"\xef\xbb\xbf"), 4)
    sections = {kind.lower(): content for kind, content in zip(split[0::2], split[1::2], strict=True)}
    return sections.get(b"cfg", b""), sections.get(b"dat", b"")


def _tidied(stored: bytes) -> str:
    """Return the configuration as the library wants it, which is stricter than recorders and editors are."""
    text = io.StringIO(stored.decode("utf-8-sig", "replace"), newline=None).read()  # Only names are beyond ASCII.
    station, _, rest = text.lstrip().partition("\n")
    revision = re.search(r",.*, *(\d{4})[ ,]*$", station[:1024])
    rest = _BLANK_BEFORE_CHANNEL.sub("", "\n".join(line.rstrip(", \t") for line in rest.split("\n")))
    # All that we need of a time is whether it has nanoseconds, which sets the unit of the samples' time stamps.
    rest = _STAMP.sub(lambda stamp: f"01/01/2000,00:00:00.{'0' * (9 if len(stamp[1] or '') > 6 else 6)}", rest)
    return f"station,device,{revision[1] if revision else 1991}\n{rest}"


def _text_rows(data: bytes, channels: int) -> Iterator[str]:
    """Yield the rows that are not blank. Since the revision of 2013, an empty value is a missing one."""
    for row in data.decode("utf-8-sig", "replace").replace(" ", "").splitlines():
        if not row.strip(",\x1a\t"):
            continue
        if ",," in row or row.endswith(","):
            cells = row.split(",")
            row = ",".join([*cells[:2], *(cell or "nan" for cell in cells[2 : 2 + channels])])
        yield row


def _load(path: Path) -> Any:
    import comtrade  # It imports pandas wherever that is installed.

    stored, data = _contents(path)
    lines = io.StringIO(text := _tidied(stored))
    if _TOO_MANY_CHANNELS.search("\n".join(line[:256] for line in text.split("\n", 3)[:3])):
        raise DataError(f"{path} declares 10,000 channels or more; export only the phases")
    record = comtrade.Comtrade(ignore_warnings=True, use_numpy_arrays=True, use_double_precision=True)
    failures = (comtrade.ComtradeError, ValueError, TypeError, IndexError, OverflowError, MemoryError, struct.error)
    try:
        record.cfg.read(lines)
        declared, channels = record.cfg.sample_rates[-1][1], record.cfg.analog_count + record.cfg.status_count
    except failures as error:
        line = text[: lines.tell()].removesuffix("\n").rpartition("\n")[2][:80]
        cause = f"has {line!r} where the standard has other values, between commas" if line else "ends early"
        raise DataError(
            f"{path} is not a readable COMTRADE record: its configuration {cause}; export it again"
        ) from error
    if declared * channels > _MAX_VALUES:
        raise DataError(f"{path} declares over {_MAX_VALUES:,} values; export a shorter record")
    try:
        record.read(text, _text_rows(data, channels) if record.cfg.ft.upper() == "ASCII" else data)
    except failures as error:
        raise DataError(
            f"{path} is not a readable COMTRADE record: its data is not rows of {channels + 2} plain numbers in the "
            f"form {record.cfg.ft[:20]} ({error}); export it again"
        ) from error
    if declared < 2 or not record.time[-1] > 0:  # The library leaves zeros where the data ends early.
        raise DataError(f"{path}: the data ends before the {declared} samples declared; copy it again")
    return record


def _calibration(path: Path, voltage: Any, current: Any) -> Calibration:
    for channel in (voltage, current):
        if not np.isfinite([channel.a, channel.b, _primary_scale(channel)]).all():
            raise DataError(f"{path}: the scale or offset of {channel.name} is not a number; export it again")
    lead_s = (current.skew - voltage.skew) * 1e-6  # Sampled later looks earlier.
    if not abs(lead_s) < 1:
        raise DataError(f"{path}: the channels' skews are over a second apart; they must be in microseconds")
    return Calibration(_primary_scale(voltage), _primary_scale(current), current_lead_s=lead_s)


def _primary_scale(channel: Any) -> float:
    """Return what turns the channel's values into volts or amps on the mains side of its transformer."""
    secondary = channel.pors.upper() == "S" and channel.primary and channel.secondary
    return (_VOLTS | _AMPS)[channel.uu.lower()] * (float(channel.primary / channel.secondary) if secondary else 1.0)


def _clock(path: Path, record: Any) -> tuple[NDArray[np.float64] | None, float]:
    """Return the samples' times, or None if they are even, and the rate to deliver them at."""
    rates, ends = np.array(record.cfg.sample_rates, float).T
    if ((rates > 0) & np.isfinite(rates)).all():
        if (rates == rates[0]).all():
            return None, float(rates[0])
        steps_s = (1 / rates)[np.maximum.accumulate(ends).searchsorted(np.arange(2, record.total_samples + 1))]
    else:
        steps_s = np.diff(record.time)
        if not (steps_s > 0).all():
            raise DataError(f"{path}: its time stamps do not rise, and it states no rate; export it again")
        if np.ptp(steps_s) < 0.25 * steps_s.mean():  # Even steps, rounded to the stamps' unit.
            return None, float(1 / steps_s.mean())
    if not len(usable_s := steps_s[steps_s < _LONGEST_STEP_S]):
        raise DataError(f"{path} has under {1 / _LONGEST_STEP_S:.0f} samples a second, so it holds no waveform")
    step_s = max(usable_s.min(), usable_s.mean() / _MOST_UPSAMPLING)
    return np.concatenate([[0.0], steps_s.cumsum()]), float(1 / step_s)


def _resampled(times_s: NDArray[np.float64], waves: Samples, sample_rate: float) -> Iterator[Part]:
    """Yield the waves at one rate, by a cubic through the four nearest samples.

    Straight lines would lose 1.6% of the power at 1 kHz, and a change of rate would look like a switching.
    """
    usable, done = np.diff(times_s) < _LONGEST_STEP_S, 0
    for first, last in true_runs(usable):
        ticks = range(round(times_s[first] * sample_rate), round(times_s[last] * sample_rate) + 1)
        for start in ticks[::_BLOCK_SAMPLES] if last - first >= 3 else ():
            at_s = np.arange(start, min(start + _BLOCK_SAMPLES, ticks.stop)) / sample_rate
            near = np.clip(times_s.searchsorted(at_s) - 2, first, last - 3) + np.arange(4)[:, None]
            near_s, values = times_s[near], np.zeros((len(waves), len(at_s)), np.float32)
            for own in range(4):  # Lagrange's form.
                others_s = np.delete(near_s, own, axis=0)
                values += waves[:, near[own]] * ((at_s - others_s) / (near_s[own] - others_s)).prod(axis=0)
            yield max(start - done, 0) / sample_rate, values
            done = start + len(at_s)
