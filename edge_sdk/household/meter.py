"""The meter: readings and events in; runs named, stored and accounted."""

import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import takewhile

import numpy as np

from edge_sdk.core.observation import Labelled
from edge_sdk.household.clock import Clock
from edge_sdk.household.household import Household
from edge_sdk.household.naming.recogniser import Recogniser
from edge_sdk.household.present import Present, Switching
from edge_sdk.household.runs.waveforms import WaveformTracker
from edge_sdk.household.watts_pipeline import WattsPipeline
from edge_sdk.household.waveform_pipeline import WaveformPipeline
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.sensing.recorded_watts import series_parts
from edge_sdk.sensing.replay import analyse, label_events, observe
from edge_sdk.sensing.waveform import Reading
from firmware_bridge.core.recorded import PowerSeries, Recording, RecordingSet
from firmware_bridge.core.samples import Source

PART_S = 30 * 86_400.0
"""How much of a recorded series is metered in one transaction."""


class Meter(Household):
    """One house's meter, for waveforms or for watts alone.

    Iterating over one of `watch`, `replay`, `watch_watts` and `replay_series` drives it. Meanwhile any thread may
    read `present`, `history` and `ledger`, and give `labels`.

    Args:
        store: Where it keeps examples, runs and energy.
        clock: Dates live readings. By default the system's.
    """

    def __init__(self, store: MeterStore, clock: Clock | None = None) -> None:
        super().__init__(store)
        self.recogniser = Recogniser(store)
        self.clock = clock or Clock()
        self.clock.resume(Present.saved(store).at_s)
        self.submeters: Callable[[], Mapping[str, float]] = dict
        """Gives smart plugs' present watts by appliance, which are kept beside the total."""
        self._pipeline: WaveformPipeline | WattsPipeline | None = None

    @property
    def present(self) -> Present:
        """The latest reading, and what is on."""
        return self._pipeline.present if self._pipeline else Present()

    def now(self) -> float:
        """Return the best guess of Unix time."""
        return self.clock.now()

    def watch(self, source: Source, stop: threading.Event | None = None) -> Iterator[Switching]:
        """Meter a live waveform. What was on before a restart stays on, if the power agrees.

        Args:
            source: Blocks of volts and amps.
            stop: Ends the metering once it is set.

        Yields:
            Each switching event, as soon as it is named.
        """
        blocks = takewhile(lambda _: stop is None or not stop.is_set(), source.blocks())
        tracker = WaveformTracker(self.recogniser, self.store.db.get(WaveformTracker.fact), self.store.examples)
        yield from self._meter(tracker, Recording("", source.sample_rate, lambda: blocks))

    def replay(self, recording: Recording, *, labels: bool = True) -> Iterator[Switching]:
        """Meter a recorded waveform, dated by the clock.

        Args:
            recording: It starts with nothing known to be on.
            labels: Whether its labels make examples of its events, once all of those have been named.

        Yields:
            Each switching event, with the name that it had before any label.
        """
        labels = labels and bool(recording.appliance or recording.marks)
        found = []
        try:
            for switching in self._meter(WaveformTracker(self.recogniser, None, self.store.examples), recording):
                if labels:
                    found.append(switching)
                yield switching
        finally:
            self.store.db.set(WaveformTracker.fact, None)
        if any(names := label_events(recording, [each.event for each in found])):
            self._label(found, names)
        elif labels and recording.appliance:  # It may have been on from the start.
            self.learn(observe(RecordingSet(recording.file, (recording,))))

    def watch_watts(self, readings: Iterable[Reading]) -> Iterator[Switching]:
        """Meter live readings of watts alone.

        Args:
            readings: One every second to every five minutes, with `time_s` counted from the start. Gaps are left out.

        Yields:
            Each switching event, by the second reading that shows it.
        """
        self._pipeline = pipeline = WattsPipeline(self)
        yield from pipeline.watch(readings, self.clock, self.submeters)

    def replay_series(
        self,
        series: PowerSeries,
        *,
        labels: bool = True,
        part_s: float = PART_S,
        wait: Callable[[float], bool] = lambda _: True,
    ) -> Iterator[Switching]:
        """Meter a recorded series of watts, on its own clock. Each minute keeps the best data that it is given.

        Args:
            series: If it begins where the last one ended, what was on stays on.
            labels: Whether its submeters become labels, and are kept for the fleet's rounds.
            part_s: How many of its seconds are metered at once, in whole minutes.
            wait: Is called with each part's seconds before that part, and returns whether to go on.

        Yields:
            Each switching event.
        """
        self._pipeline = pipeline = WattsPipeline(self)
        period_s = max(series.period_s, series.spacing_s)
        for readings, submeters_w in series_parts(series, part_s):
            if not wait(part_s):
                break
            slots = np.rint((readings.time_s - series.start_s) / series.period_s).astype(int)
            periods_s = period_s if series.spacings_s is None else series.spacings_s[slots].clip(period_s)
            yield from pipeline.replay(readings, submeters_w if labels else {}, periods_s)

    def learn(self, examples: Sequence[Labelled]) -> None:
        """Keep the examples of a set of cycles or a feature table, unless they were given before."""
        named = [example for example in examples if example.appliance]
        with self.store.db.transaction():
            if self._first_time(example.observation.pack() for example in named):
                for example in named:
                    self.store.examples.add(example.observation, self.labels.own_name(example.appliance))

    def _label(self, found: Sequence[Switching], names: Sequence[str]) -> None:
        named = [(rise, name) for rise, name in zip(found, names, strict=True) if name]
        with self.store.db.transaction():
            if self._first_time(rise.event.observation.pack() for rise, _ in named):
                recent = {}
                for rise, name in named:
                    if (kept := self.history.observation(rise.entry.id)) is not None and kept.has_waveform:
                        recent[rise.entry.id] = name
                    else:  # A long recording has pushed its waveform out.
                        self.store.examples.add(rise.event.observation, self.labels.own_name(name))
                self.labels.measured(recent, "dataset")

    def _first_time(self, packed: Iterable[bytes]) -> bool:
        """The store would know most repeats by itself, but not those that it has dropped to make room."""
        digest = hashlib.sha256()
        for observation in packed:
            digest.update(observation)
        fact = f"replayed/{digest.hexdigest()[:32]}"
        before = self.store.db.get(fact)
        self.store.db.set(fact, True)
        return not before

    def _meter(self, tracker: WaveformTracker, recording: Recording) -> Iterator[Switching]:
        self._pipeline = pipeline = WaveformPipeline(self, self.recogniser, tracker, self.clock, self.submeters)
        try:
            yield from pipeline.take(analyse(recording))
        finally:
            pipeline.settle()
