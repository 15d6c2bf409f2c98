"""The text that names a source of waveforms: `KIND:TARGET,option=value,...`, or `FILE,option=value,...`.

A `Spec` is that text taken apart. Every device and every reader of recordings takes its options from one, so channels
and scales are written the same way for all. `layout` reads the options that pair channels into clamps.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from firmware_bridge.capture.adc import Adc
from firmware_bridge.capture.calibration import Calibration
from firmware_bridge.capture.layout import GENERATORS, Clamp, Layout
from firmware_bridge.core.errors import SourceError
from firmware_bridge.core.plugins import Plugins, require_subclass

MIN_RATE, MAX_RATE = 1_000.0, 384_000.0
FILE = "file"
"""The kind of a recording, which is named by its path alone."""
_SCALES = ("volts_full_scale", "amps_full_scale")
_COMMON = dict.fromkeys(("wiring", *GENERATORS, *_SCALES), "")
_PAIR = {"voltage": "0", "current": "1"}
_PCM = {"rate": "48000", "format": "s16_le", "channels": "2", **_PAIR}
_LIVE = {
    "alsa": _PCM,
    "pcm": _PCM,
    "iio": {"rate": "", "voltage": "voltage0", "current": ""},
    "mcp3008": {"rate": "8000", "clock": "1000000", **_PAIR},
    "serial": {"baud": "921600", **_PAIR},
}
_DEFAULTS = _LIVE | {FILE: _PAIR}
_OTHER_KINDS = ("simulated", "mqtt", "shelly", "tasmota", "emonpi", "dsmr")  # Sources too, though not of this module.
SOURCES: Plugins[type[Adc]] = Plugins("source", (*_DEFAULTS, *_OTHER_KINDS), partial(require_subclass, base=Adc))
_EXAMPLES = "alsa:plughw:1,0  pcm:-  iio:device0  mcp3008:/dev/spidev0.0  serial:/dev/ttyACM0"
# ALSA's own names have commas too (hw:1,0 and hw:CARD=Device,DEV=0), but never before a lower-case word.
_BEFORE_OPTION = re.compile(r",\s*(?=[a-z_][a-z0-9_]*\s*=)")
_BETWEEN_NUMBERS = re.compile(r"(?<=[\d.])\s*\+\s*")  # Neither the sign of +5 nor that of 1e+3.


def _defaults(kind: str) -> dict[str, str]:
    if kind in _DEFAULTS:
        return _DEFAULTS[kind] | _COMMON
    return _PAIR | _COMMON | {name: str(value) for name, value in SOURCES.load(kind).options.items()}


def is_live(spec: str) -> bool:
    """Whether `spec` names a live source, as opposed to a data set."""
    kind, colon, _ = without_options(spec).partition(":")
    if colon:
        return kind.lower() in _LIVE or kind.lower() in SOURCES
    return not os.path.lexists(kind) and kind.lower() in SOURCES  # A plug-in needs no target, but a file comes first.


def refuse_unknown_kind(text: str) -> None:
    """Refuse `KIND:TARGET` if it is no file's name and no source is of that kind."""
    if (kind := re.match(r"([a-z][\w-]+):", text)) and not Path(without_options(text)).exists():
        SOURCES.require(kind[1], (*_LIVE, *_OTHER_KINDS), "the kind of a source")


def without_options(text: str) -> str:
    """Return what comes before the first `,option=value`."""
    return _BEFORE_OPTION.split(text, 1)[0]


def split_options(text: str) -> tuple[Path, str]:
    """Return the path and the options after it. A file that really has such a name has no options."""
    name = without_options(text)
    if (path := Path(name).expanduser()).is_file() and not Path(text).expanduser().exists():
        return path, text[len(name) + 1 :].strip()
    return Path(text).expanduser(), ""


@dataclass(frozen=True)
class Spec:
    """A source's name, taken apart, with the defaults filled in."""

    kind: str
    target: str
    options: Mapping[str, str]
    stated: frozenset[str] = frozenset()
    """The options that were given."""

    @classmethod
    def parse(cls, text: str) -> "Spec":
        """Read `KIND:TARGET,option=value,...`. Raises SourceError for any other text."""
        head, *pairs = _BEFORE_OPTION.split(text)
        kind, _, target = head.partition(":")
        if not is_live(text) or (kind.lower() in _LIVE and not target):
            others = "".join(f"  {name}:TARGET" for name in SOURCES.names())
            raise SourceError(f"{text!r} is not a live source; they look like  {_EXAMPLES}{others}")
        return cls._with_options(kind.lower(), target, pairs)

    @classmethod
    def of_file(cls, path: object, options: str = "") -> "Spec":
        """Name a recording, with options written as `option=value,...`. Raises SourceError for a wrong one."""
        return cls._with_options(FILE, str(path), _BEFORE_OPTION.split(options) if options else [])

    @classmethod
    def _with_options(cls, kind: str, target: str, pairs: Sequence[str]) -> "Spec":
        defaults = _defaults(kind)
        parts = (pair.partition("=") for pair in pairs)
        stated = {name.strip(): value.strip() for name, _, value in parts}
        spec = cls(kind, target, defaults | stated, frozenset(stated))
        for name in stated.keys() - defaults.keys():
            raise SourceError(f"{spec} has no option {name!r}; its options are {', '.join(defaults)}")
        _ = spec.layout  # Channels that do not pair up are refused before anything is opened.
        return spec

    def __str__(self) -> str:
        return self.target if self.kind == FILE else f"{self.kind}:{self.target}"

    @cached_property
    def layout(self) -> Layout:
        """The clamps, and the channels of each."""
        try:
            return Layout.parse(self.options)
        except ValueError as error:
            raise SourceError(f"{self}: {error}") from None

    @property
    def names_channels(self) -> bool:
        """Whether the voltage or the current was given, rather than left to its default."""
        return not self.stated.isdisjoint(_PAIR)

    def wiring_of(self, clamp: Clamp) -> str:
        """Return what a clamp's calibration belongs to: the device and two channels. All files count as one device."""
        parts = ["audio files" if self.kind == FILE else str(self)]  # Stored calibrations are found by this text.
        for name, channel in (("voltage", clamp.voltage), ("current", clamp.current)):
            if channel != _defaults(self.kind)[name]:
                parts.append(f"{name}={channel}")
        if clamp.lag_deg:
            parts.append(f"lag={clamp.lag_deg}")
        return ",".join(parts)

    @property
    def calibration(self) -> Calibration | None:
        """The scales that the name states, if any: one for all channels of a kind, or one for each."""
        if not any(self.options[name] for name in _SCALES):
            return None
        clamps = self.layout.clamps
        volts = self._scales("volts_full_scale", [clamp.voltage for clamp in clamps])
        amps = self._scales("amps_full_scale", [clamp.current for clamp in clamps])
        return Calibration.of([Calibration(volts[clamp.voltage], amps[clamp.current]) for clamp in clamps])

    def channel_numbers(self, count: int) -> list[int]:
        """Return `layout.channels` as numbers, for a device whose `count` channels are numbered from 0."""
        options = {clamp.current: "current" for clamp in self.layout.legs}
        options |= {clamp.current: clamp.name for clamp in self.layout.generators}
        return [self.whole(options.get(name, "voltage"), 0, count - 1, name) for name in self.layout.channels]

    def number(self, name: str, low: float, high: float, text: str | None = None) -> float:
        """Return an option, or `text` out of its list, that is a number from `low` to `high`."""
        text = self.options[name] if text is None else text
        if not re.fullmatch(r"[-+]?\d*\.?\d+([eE][-+]?\d+)?", text) or not low <= float(text) <= high:
            raise SourceError(f"{self}: {name} must be a number from {low:.0f} to {high:.0f}, not {text!r}")
        return float(text)

    def whole(self, name: str, low: float, high: float, text: str | None = None) -> int:
        """Return an option, or `text` out of its list, that is a whole number from `low` to `high`."""
        if not (value := self.number(name, low, high, text)).is_integer():
            raise SourceError(f"{self}: {name} must be a whole number, not {value:g}")
        return int(value)

    def _scales(self, name: str, channels: Sequence[str]) -> dict[str, float]:
        distinct = list(dict.fromkeys(channels))
        scales = [self.number(name, -1e6, 1e6, text) for text in _BETWEEN_NUMBERS.split(self.options[name])]
        if not all(scales):
            raise SourceError(f"{self}: a full scale cannot be 0; give what the largest sample stands for")
        if len(scales) not in (1, len(distinct)):
            raise SourceError(
                f"{self}: {name} lists {len(scales)} scales; give one, or one for each of {len(distinct)}"
            )
        return dict(zip(distinct, scales * len(distinct), strict=False))
