"""What a meter would keep of a data set: its events, and a labelled observation of each appliance.

Training and experiments see recordings only through here, so they learn from what a live meter would have seen.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from edge_sdk.core.arrays import mean_of
from edge_sdk.core.observation import Labelled, Observation
from edge_sdk.sensing.waveform import Event
from edge_sdk.sensing.waveform.cycles import NO_CYCLES, Cutter, CycleBuffer, whole_cycles
from edge_sdk.sensing.waveform.events import OBSERVED_CYCLES, SMALLEST_STEP_W, observe_difference
from edge_sdk.sensing.waveform.steady import STEADY
from edge_sdk.sensing.waveform.stream import analyse
from firmware_bridge.core.errors import DataError
from firmware_bridge.core.recorded import CycleSet, Dataset, FeatureTable, Mark, Recording, RecordingSet

_EARLY_S, _LATE_S = 1.0, 3.0  # A mark is made at the switch, and the power may follow seconds later.


def observe(dataset: Dataset) -> list[Labelled]:
    """Return what a meter would observe in a data set.

    Args:
        dataset: Waveforms, cycles or a table of features, as `open_dataset` returns them.

    Returns:
        An observation for each switch-on, record of cycles or row. Some may have no appliance.

    Raises:
        DataError: The data set holds only watts, or its records are shorter than a cycle.
    """
    if isinstance(dataset, RecordingSet):
        return [seen for recording in dataset.recordings for seen in _observe_recording(recording)]
    if isinstance(dataset, CycleSet):
        observations = list(_observe_cycles(dataset))
    elif isinstance(dataset, FeatureTable):
        rows = dataset.values.tolist()
        observations = [Observation(quantities=dict(zip(dataset.columns, row, strict=True))) for row in rows]
    else:
        raise DataError(f"{dataset.name} holds watts and no waveforms; read it with `edge-sdk states`")
    records = zip(observations, dataset.appliances, dataset.houses, strict=True)
    return [Labelled(*record, recording=f"{dataset.name}#{n}") for n, record in enumerate(records, 1)]


def label_events(recording: Recording, events: Sequence[Event]) -> list[str]:
    """Return the appliance that each event switched on; empty for a fall, or where the labels do not say.

    Args:
        recording: Gives the labels: marks, or one appliance for the whole of it.
        events: Its events, in the order in which the stream gave them.
    """
    rises = [n for n, event in enumerate(events) if event.delta_w > 0]
    names = [""] * len(events)
    if not recording.marks:
        for n in [] if _is_reversed(events) else rises:
            if events[n].time_s + events[n].ramp_s >= (recording.on_s or 0) - _EARLY_S:
                names[n] = recording.appliance
        return names
    marks = sorted((mark for mark in recording.marks if mark.on), key=lambda mark: mark.time_s)
    marked_s, pairs, used = np.array([mark.time_s for mark in marks]), [], set()
    for n in rises:
        first, stop = marked_s.searchsorted(_span(events[n]))
        pairs += [(abs(events[n].time_s - marked_s[m]), n, m) for m in range(first, stop)]
    for _, n, m in sorted(pairs):  # The closest event and mark are matched first, and each only once.
        if not names[n] and m not in used:
            names[n] = marks[m].appliance
            used.add(m)
    for appliance, inside in _marked_runs(recording.marks, events):
        unfinished_w = abs(sum(events[n].delta_w for n in inside if not events[n].ramp_s or names[n]))
        for n in inside:
            if not names[n] and not events[n].ramp_s and events[n].delta_w > 2 * unfinished_w:
                names[n] = appliance
    return names


def _marked_runs(marks: Sequence[Mark], events: Sequence[Event]) -> Iterator[tuple[str, list[int]]]:
    """Yield the events of each interval in which just one appliance is marked, from its start to its stop.

    What goes on and off again within it is a state of that appliance, such as a washing machine's heater.
    """
    times_s, on = np.array([event.time_s for event in events]), set[str]()
    for mark, following in itertools.pairwise(sorted(marks, key=lambda mark: mark.time_s)):
        on = on | {mark.appliance} if mark.on else on - {mark.appliance}
        if on == {mark.appliance} == {following.appliance} and not following.on:
            inside = (times_s > mark.time_s - _EARLY_S) & (times_s < following.time_s + _LATE_S)
            yield mark.appliance, np.flatnonzero(inside).tolist()


def _span(event: Event) -> tuple[float, float]:
    """Return the times between which the event's mark may lie. A ramp may begin too gently to be seen."""
    return event.time_s - _LATE_S - event.ramp_s / 2, event.time_s + _EARLY_S + event.ramp_s / 2


def _is_reversed(events: Sequence[Event]) -> bool:
    """Under a reversed clamp a switch-on looks like a fall below zero. Under solar panels it is still a rise."""
    first = next((event for event in events if not event.ramp_s), None)
    return first is not None and first.delta_w < 0 and all(event.power_w <= SMALLEST_STEP_W for event in events)


def _observe_recording(recording: Recording) -> list[Labelled]:
    events = [item for item in analyse(recording) if isinstance(item, Event)]
    labelled = zip(events, label_events(recording, events), strict=True)
    found = [(event.observation, name) for event, name in labelled if event.delta_w > 0 and (name or event.power_w > 0)]
    if not found and not recording.marks and (running := _running_load(recording)):
        found = [(running, recording.appliance)]
    return [Labelled(*pair, recording.house, recording.unit, recording.file) for pair in found]


def _running_load(recording: Recording) -> Observation | None:
    """Return the strongest steady half second of an appliance that was on from the start."""
    buffer, cutter, recent, best, best_w = CycleBuffer(), None, NO_CYCLES, NO_CYCLES, SMALLEST_STEP_W
    for block in recording.blocks():
        cutter = cutter or Cutter(recording.sample_rate, generators=len(block.generators))
        recent = buffer.extended(recent, cutter.cut(block.rows()))[-STEADY:]
        if recent and (least_w := np.abs(recent.power_w).min()) > best_w:
            best, best_w = recent, least_w
    return _drawing_power(observe_difference(best, NO_CYCLES, NO_CYCLES)) if best else None


def _observe_cycles(dataset: CycleSet) -> Iterator[Observation]:
    period = dataset.sample_rate / dataset.mains_hz
    count = int(dataset.voltage.shape[1] / period + 0.05)
    if not count:
        raise DataError(f"{dataset.name} has records shorter than a cycle; check sample_rate and mains_hz")
    for record in zip(dataset.voltage, dataset.current, strict=True):
        waves = whole_cycles(np.array(record)[:, : round(count * period)], count)
        voltage, current = (wave[:OBSERVED_CYCLES].astype(np.float32) for wave in waves)
        yield _drawing_power(Observation(voltage - mean_of(voltage.ravel()), current, dataset.mains_hz))


def _drawing_power(seen: Observation) -> Observation:
    """An appliance alone cannot supply power: if it seems to, the clamp was reversed."""
    if np.vdot(seen.voltage, seen.current) >= 0:
        return seen
    return replace(seen, current=-seen.current)
