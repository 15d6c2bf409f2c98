"""Waveforms in text files, a row a sample, as PLAID, oscilloscopes and loggers save them.

`scope` says what each column is. Here the columns are paired into phases and the rate is found, from a column of times
or from the lines above the header. The rate is accepted only if it puts the mains between 42 and 68 Hz.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timezone
from pathlib import Path

import numpy as np

from firmware_bridge.capture.layout import MAX_LEGS
from firmware_bridge.core.errors import DataError
from firmware_bridge.core.recorded import Recording
from firmware_bridge.core.samples import Block, Leg
from firmware_bridge.datasets.text.cells import CLOCK, is_dated, parse_number
from firmware_bridge.datasets.text.headings import column_key
from firmware_bridge.datasets.text.table import Numbers, Rows, TextTable
from firmware_bridge.datasets.text.times import TimeReader
from firmware_bridge.datasets.waveforms import scope
from firmware_bridge.datasets.waveforms.scope import SampleColumn

PLAID_RATE = 30_000.0
_SLOWEST_RATE = 100.0
_MAINS_HZ = (42.0, 68.0)
_LOWEST_MAINS_V = 40.0
_SCALE_IT = "To scale it, give volts_full_scale and amps_full_scale in a recordings.csv."
_VOLTAGE = {"voltage", "voltagev", "volts", "v", "u"}
_CURRENT = {"current", "currenta", "currentma", "amps", "i"}


def is_samples_header(keys: Sequence[str]) -> bool:
    """Whether these columns may be those of a waveform."""
    return bool(_VOLTAGE & set(keys) and _CURRENT & set(keys)) or any(map(scope.is_channel_name, keys))


def holds_samples(table: TextTable) -> bool:
    """Whether a table is a waveform, and not readings: its rows are moments apart, or its voltage alternates."""
    if not table.columns:
        return False
    rows, channels = next(table.chunks()), scope.channels(table)
    if not any(table.columns):
        return len(table.columns) == 2 and not _is_time_of_reading(rows.word(0, 0))
    if any(each.unit and each.unit.quantity in ("power", "energy") for each in channels):
        return any(_alternates(rows, each) for each in channels if each.quantity == "voltage")
    if (scope.stated_rate(table) or 0) >= _SLOWEST_RATE:
        return True
    if any(_alternates(rows, each) for each in channels if each.quantity != "time"):
        return any(each.quantity in ("voltage", "current") for each in channels) or _are_moments_apart(rows, channels)
    quantities = {each.quantity for each in channels}
    if not {"voltage", "current"} <= quantities:
        return False
    return len(quantities) == 2 or _are_moments_apart(rows, channels)


def open_samples(path: Path) -> TextTable:
    """Return the table of a file that is known to be a waveform."""
    return TextTable(path, is_samples_header, by_content=True)


def read_samples(
    table: TextTable,
    name: str,
    scales: tuple[float, float] | None = None,
    sample_rate: float | None = None,
    columns: Sequence[str] = (),
) -> tuple[Recording, tuple[str, ...]]:
    """Return a waveform in volts and amps, and notes on what was read.

    Args:
        table: With no header it is PLAID's `current,voltage` at 30 kHz.
        name: For `Recording.file`.
        scales: The volts and the amps that a value of 1 stands for, in place of the file's units.
        sample_rate: In place of the file's own.
        columns: The names of a voltage and a current for each phase, where the file does not say.

    Raises:
        DataError: The file does not say which columns to read, or at what rate.
    """
    channels, first = scope.channels(table), next(table.chunks())
    pairs = _pairs(table, channels, columns, scaled=scales is not None)
    used = [channel for pair in pairs for channel in pair]
    factors = np.array(scales * len(pairs) if scales else [each.unit.factor if each.unit else 1.0 for each in used])
    volts = first.matrix([used[0].column])[:, 0] * factors[0]
    time = next((each for each in channels if each.quantity == "time" and each not in used), None)
    timing = _Timing(sample_rate) if sample_rate else _timing(table, first, time, volts)

    def blocks() -> Iterator[Block]:
        places, last_s = [each.column for each in used], None
        for rows in table.chunks():
            values = rows.matrix(places if timing.column is None else [*places, timing.column])
            waves = (values[:, : len(used)] * factors).astype(np.float32).T
            block = Block.of([Leg(*waves[at : at + 2]) for at in range(0, len(used), 2)])
            if timing.column is None:
                yield block
                continue
            times_s = values[:, -1] * timing.unit_s
            steps_s, last_s = np.diff(times_s, prepend=times_s[0] if last_s is None else last_s), times_s[-1]
            gaps = np.abs(steps_s) > timing.longest_step_s
            starts = sorted({0, *np.flatnonzero(gaps).tolist()})
            for start, end in zip(starts, [*starts[1:], len(gaps)], strict=True):
                yield Block.of(block[start:end].legs, lost_s=abs(float(steps_s[start])) if gaps[start] else 0.0)

    read = ", ".join(f"volts from {_titled(v)} and amps from {_titled(i)}" for v, i in pairs)
    notes = []
    if any(table.columns):
        notes.append(f"{name}: read {read}, at {timing.rate:,.6g} samples a second.")
    if not scales and (in_volts := [i.name for _, i in pairs if i.unit and i.unit.quantity == "voltage"]):
        notes.append(f"{name}: {in_volts[0]} is in volts, and each is taken as an amp. {_SCALE_IT}")
    if any(table.columns) and 0 < (rms := float(volts.std())) < _LOWEST_MAINS_V:
        notes.append(f"{name}: the voltage is only {rms:.3g} V, so every power will be too low. {_SCALE_IT}")
    return Recording(name, timing.rate, blocks), tuple(notes)


@dataclass(frozen=True)
class _Timing:
    rate: float
    column: int | None = None
    """A column of numbers that shows where samples are missing."""
    unit_s: float = 1.0
    longest_step_s: float = np.inf


def _pairs(
    table: TextTable, channels: list[SampleColumn], names: Sequence[str], scaled: bool
) -> list[tuple[SampleColumn, SampleColumn]]:
    """Return the voltage and the current of each phase."""
    if table.columns == ("", ""):
        return [(channels[1], channels[0])]
    signals = [each for each in channels if each.quantity != "time"]
    listed = ", ".join(map(_titled, signals[:20]))
    if names:
        by_key = {column_key(text): each for each in signals for text in (table.columns[each.column], each.name)}
        if unknown := [name for name in names if column_key(name) not in by_key]:
            raise DataError(f"{table.path} has no column named {unknown[0]!r}; --column takes {listed}")
        signals = [by_key[column_key(name)] for name in names]
    voltages, currents = ([each for each in signals if each.quantity == kind] for kind in ("voltage", "current"))
    if len(voltages) != len(currents) or not voltages or (names and 2 * len(voltages) != len(names)):
        in_order = names or (scaled and len(signals) == 2)
        voltages, currents = (signals[::2], signals[1::2]) if in_order else ([], [])
    if len(voltages) != len(currents) or not 0 < len(voltages) <= MAX_LEGS:
        if not any(table.columns):
            raise DataError(f"{table.path} is not a waveform: with no header it needs just two columns, current first")
        raise DataError(
            f"{table.path}: which of {listed} are the voltage and the current? Name them with --column "
            "VOLTAGE,CURRENT, and a further pair for each further phase"
        )
    return list(zip(voltages, currents, strict=True))


def _titled(channel: SampleColumn) -> str:
    return f"{channel.name} ({channel.unit.symbol})" if channel.unit else channel.name


def _timing(table: TextTable, first: Rows, time: SampleColumn | None, volts: Numbers) -> _Timing:
    """Return the rate that the file gives. The mains' own frequency shows whether it was understood."""
    cycle, stated = _samples_a_cycle(volts), scope.stated_rate(table)
    ways = [_Timing(stated)] if stated else []
    if time is not None and len(first) > 1:
        is_number = not CLOCK.search(first.word(0, time.column))
        times = first.numbers(time.column) if is_number else _stamps_s(first, time.column)
        step, longest = _step(times, table)
        units_s = [time.unit.factor] if time.unit else [1.0, 1e-3, 1e-6, 1e-9]
        column = time.column if is_number else None
        timed = [_Timing(1 / (step * unit_s), column, unit_s, longest * unit_s) for unit_s in units_s]
        ways = timed + ways if time.unit else ways + timed  # A stated rate is surer than a guess at the unit.
    ways = ways or [_Timing(PLAID_RATE)]
    if cycle is None or not any(table.columns):
        return ways[0]
    if fitting := [way for way in ways if _MAINS_HZ[0] < way.rate / cycle < _MAINS_HZ[1]]:
        return fitting[0]
    cause = "by its times" if time or stated else "it has no column of time, and at PLAID's rate"
    raise DataError(
        f"{table.path}: {cause} the mains would be at {ways[0].rate / cycle:.3g} Hz; give each sample's time in a "
        "column named time (s), or the sample_rate in a recordings.csv"
    )


def _step(times: Numbers, table: TextTable) -> tuple[float, float]:
    """Return the time between samples, and the longest step that is no gap. Times may be rounded coarsely."""
    ticks = np.flatnonzero(np.diff(times)) + 1
    ticks = np.r_[0, ticks] if len(ticks) == len(times) - 1 or len(ticks) < 2 else ticks
    steps, counts = np.diff(times[ticks]), np.diff(ticks)
    if not len(steps) or not np.median(steps) > 0:
        raise DataError(f"{table.path}: its times do not rise; give them in seconds, in order")
    longest = 4.5 * float(np.median(steps))
    whole = (steps > -longest) & (steps <= longest)
    return float(steps[whole].sum() / counts[whole].sum()), longest


def _stamps_s(rows: Rows, column: int) -> Numbers:
    """Only the steps matter, so a time of day needs no date, and either order of day and month will do."""
    clocks = [cell[found.start() :] if (found := CLOCK.search(cell)) else cell for cell in rows.text(column)]
    reader = TimeReader("", timezone.utc)
    reader.read(rows, [f"2000-01-01 {clock}" for clock in clocks])
    return reader.seconds()[0]


def _samples_a_cycle(volts: Numbers) -> float | None:
    """Return the length of the voltage's cycle, or None if it has no steady one."""
    swing = volts - volts.mean()
    far = np.flatnonzero(np.abs(swing) > 0.7 * swing.std())  # Noise near zero would cross it many times.
    lengths = np.diff(far[1:][np.diff(np.sign(swing[far])) > 0])
    steady = len(lengths) >= 2 and lengths.min() >= 4 and np.ptp(lengths) <= max(2, 0.1 * lengths.mean())
    return float(lengths.mean()) if steady else None


def _alternates(rows: Rows, channel: SampleColumn) -> bool:
    values = rows.amounts(channel.column)[0]
    return bool((np.abs(values) < 1e20).all() and abs(values.mean()) < 0.5 * values.std() and _samples_a_cycle(values))


def _are_moments_apart(rows: Rows, channels: list[SampleColumn]) -> bool:
    time = next((each for each in channels if each.quantity == "time"), None)
    if time is None:
        return not any(_is_time_of_reading(rows.word(0, each.column)) for each in channels)
    if CLOCK.search(rows.word(0, time.column)):
        return bool(np.ptp(_stamps_s(rows, time.column)) < len(rows) / _SLOWEST_RATE) and len(rows) > _SLOWEST_RATE
    times = rows.amounts(time.column)[0] * (time.unit.factor if time.unit else 1.0)
    return bool(np.ptp(times) < len(rows) / _SLOWEST_RATE)


def _is_time_of_reading(cell: str) -> bool:
    return is_dated(cell) or any(value > 1e8 for value in parse_number(cell).values())
