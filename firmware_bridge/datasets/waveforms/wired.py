"""What audio files and COMTRADE records share: raw channels, paired up and calibrated like a live source's."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from firmware_bridge.capture.calibration import Calibration, calibrated
from firmware_bridge.capture.layout import Layout
from firmware_bridge.core.recorded import Recording
from firmware_bridge.core.samples import Block, Samples, true_runs

Part = tuple[float, Samples]
"""Seconds that are missing, then channels × samples in the order of `Layout.channels`. NaN is a lost sample."""


@dataclass(frozen=True)
class WiredRecording(Recording):
    """A recording that knows which of its file's channels each clamp came from."""

    layout: Layout = Layout.in_pairs(1)  # noqa: RUF009


def wired(
    name: str, sample_rate: float, layout: Layout, calibration: Calibration, parts: Callable[[], Iterable[Part]]
) -> WiredRecording:
    """Return the recording that `parts` reads, afresh on each call."""

    def raw() -> Iterator[Block]:
        lost_s = 0.0
        for missing_s, rows in parts():
            lost_s, end = lost_s + missing_s, 0
            present = np.asarray(np.isfinite(rows).all(axis=0))
            for start, stop in true_runs(present):
                yield layout.block(list(rows[:, start:stop]), lost_s + (start - end) / sample_rate)
                lost_s, end = 0.0, stop
            lost_s += (rows.shape[1] - end) / sample_rate

    return WiredRecording(name, sample_rate, lambda: calibrated(raw(), layout, calibration, sample_rate), layout=layout)
