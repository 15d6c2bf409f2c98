"""The shapes that a data set takes once it is open. `datasets` and `simulation` make them.

A `Dataset` is one of four: waveforms (`RecordingSet`), single cycles (`CycleSet`), features (`FeatureTable`), or whole
houses' watts (`PowerSet`).
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.core.samples import Block, Samples

COARSEST_PERIOD_S = 600.0
"""Readings that are further apart than this give totals, but no appliances."""


@dataclass(frozen=True)
class Mark:
    """A labelled switching inside a recording of several appliances."""

    time_s: float
    appliance: str
    on: bool


@dataclass(frozen=True)
class Recording:
    """One waveform, read lazily. It is a `Source`."""

    file: str
    """Its path relative to the data set."""
    sample_rate: float
    """Samples a second on each channel."""
    blocks: Callable[[], Iterator[Block]]
    """Each call reads the samples from the start."""
    appliance: str = ""
    """Empty for an idle circuit, an unlabelled recording, or one that has `marks`."""
    house: str = ""
    """Where it was recorded, if the data set says."""
    unit: str = ""
    """The physical appliance, where the data set tells units of one type apart."""
    on_s: float | None = None
    """When the appliance was switched on, in seconds from the start, if that is known."""
    later_changes_s: tuple[float, ...] = ()
    """When it changed state after that."""
    marks: tuple[Mark, ...] = ()
    """The labelled switchings of a recording that has several appliances."""


@dataclass(frozen=True)
class RecordingSet:
    """Waveforms with their labels."""

    name: str
    recordings: tuple[Recording, ...]
    notes: tuple[str, ...] = ()
    """What the user should be told, such as how much of a download is missing."""


@dataclass(frozen=True)
class CycleSet:
    """Whole mains cycles of single appliances; `voltage` and `current` are records × samples."""

    name: str
    voltage: Samples
    """Volts."""
    current: Samples
    """Amps."""
    sample_rate: float
    """Samples a second."""
    mains_hz: float
    appliances: tuple[str, ...]
    """One for each record."""
    houses: tuple[str, ...]
    """One a record, empty where the file names none."""
    notes: tuple[str, ...] = ()
    """What the user should be told about the data."""


@dataclass(frozen=True)
class FeatureTable:
    """Quantities already worked out; `values` is rows × columns."""

    name: str
    columns: tuple[str, ...]
    """The quantities' names, such as `p_w` and `h3_a`."""
    values: NDArray[np.float64]
    appliances: tuple[str, ...]
    """One for each row."""
    houses: tuple[str, ...]
    """One for each row."""
    notes: tuple[str, ...] = ()
    """What the user should be told about the data."""


@dataclass(frozen=True)
class PowerSeries:
    """One house's watts on a regular grid. NaN is a gap, never zero."""

    house: str
    start_s: float
    """Unix time at which the first slot starts."""
    period_s: float
    """The file's own spacing, and at least a second."""
    aggregate_w: NDArray[np.float32]
    """Each slot's mean total power. It is negative while the house exports."""
    appliances_w: Mapping[str, NDArray[np.float32]]
    """Each submeter's watts by name, in the shape of `aggregate_w`."""
    timezone: str = ""
    """Where the house's days start and end, as in `Europe/Berlin`. Empty is the machine's zone."""
    generation_w: NDArray[np.float32] | None = None
    """What solar panels and a battery supply, where the file has them. It is negative while the battery charges."""
    net_of_generation: bool = False
    """Whether `generation_w` is already taken off `aggregate_w`, so that the house uses the sum of the two."""
    also_exported_w: NDArray[np.float32] | None = None
    """Export in the slots that import too. It is not taken off `aggregate_w`."""
    spacing_s: float = 0.0
    """How far apart the file's readings usually are, where each is spread over several slots."""
    spacings_s: NDArray[np.float32] | None = None
    """The same for each slot, where some only hold an earlier reading or share in one. Finer data may replace those."""


@dataclass(frozen=True)
class PowerSet:
    """Power series, one a house."""

    name: str
    series: tuple[PowerSeries, ...]
    notes: tuple[str, ...] = ()
    """What the user should be told about the data."""


Dataset = RecordingSet | CycleSet | FeatureTable | PowerSet


def missing_note(missing: Sequence[str], listed: int, what: str = "recordings") -> tuple[str, ...]:
    """Return the note on a partial download, if anything is missing."""
    return (f"{len(missing):,} of {listed:,} {what} are missing, from {missing[0]} on.",) if missing else ()


def left_out_note(names: Sequence[str], reason: str) -> tuple[str, ...]:
    """Return the note on recordings that cannot be used, if there are any."""
    shown = ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
    return (f"Left out, because {reason}: {shown}.",) if names else ()
