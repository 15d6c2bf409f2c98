"""What a meter writes to its disk in a day, and whether its memory and its store level off. Simulated, on Linux."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.processes import process_status
from edge_sdk import Event, Meter, MeterStore, Reading
from edge_sdk.nilm.from_waveforms import WaveformDisaggregator
from edge_sdk.nilm.records.clock import MeterClock
from edge_sdk.sensing.waveform.stream import analyse
from firmware_bridge import SimulatedHome

DAYS = 30
LIMIT_MB = 25.0
START_S = 1_800_000_000.0
RATE_HZ = 1000


def run() -> dict[str, Any]:
    """Meter a simulated day on the disk of the current folder, and then the same day for the rest of a month.

    `ratio` is the limit over the megabytes of the worst day. For speed, later days get one reading in ten.
    """
    day = list(analyse(SimulatedHome(sample_rate=RATE_HZ)))
    played_s, written_mb, store_mb, memory_mb = 0.0, [], [], []
    with tempfile.TemporaryDirectory(dir=".") as folder, closing(MeterStore(Path(folder))) as store:
        meter = Meter(store, MeterClock(lambda: START_S + played_s, lambda: played_s))
        nilm = WaveformDisaggregator(meter.labels, meter.ledger, meter.recogniser, meter.clock)
        for number in range(DAYS):
            before = _written_bytes()
            for item in _thinned(day, 10 if number else 1):
                played_s = max(played_s, time_s := item.time_s + 86_400 * number)
                list(nilm.take([replace(item, time_s=time_s)]))
            written_mb.append((_written_bytes() - before) / 1e6)
            store_mb.append(round(store.db.one("PRAGMA page_count") * store.db.one("PRAGMA page_size") / 1e6, 2))
            memory_mb.append(round(process_status(os.getpid(), "VmRSS") / 1024, 1))
    watts_mb = _watts_day_mb(day)
    return {
        "ratio": LIMIT_MB / max(*written_mb, watts_mb),
        "written_mb_first_day": written_mb[0],
        "written_mb_worst_day": max(written_mb),
        "written_mb_watts_alone": watts_mb,
        "events_a_day": sum(isinstance(item, Event) for item in day),
        "store_mb_every_5_days": store_mb[4::5],
        "memory_growth_mb_every_5_days": [round(each - memory_mb[0], 1) for each in memory_mb[4::5]],
    }


def _watts_day_mb(day: Sequence[Reading | Event]) -> float:
    """Return what a meter writes that sees only the watts of the same day."""
    played_s = 0.0

    def readings() -> Iterator[Reading]:
        nonlocal played_s
        for item in _thinned(day, 10):
            if isinstance(item, Reading):
                played_s = item.time_s + item.duration_s
                yield item

    with tempfile.TemporaryDirectory(dir=".") as folder, closing(MeterStore(Path(folder))) as store:
        meter, before = Meter(store, MeterClock(lambda: START_S + played_s, lambda: played_s)), _written_bytes()
        list(meter.watch_watts(readings()))
        return (_written_bytes() - before) / 1e6


def _thinned(items: Sequence[Reading | Event], step: int) -> Iterator[Reading | Event]:
    for number, item in enumerate(items):
        if isinstance(item, Event):
            yield item
        elif number % step == 0:
            yield replace(item, duration_s=item.duration_s * step)


def _written_bytes() -> int:
    """The kernel counts each page of its cache that this process dirties, which is what reaches the disk."""
    return int(Path("/proc/self/io").read_text().partition("write_bytes:")[2].split()[0])
