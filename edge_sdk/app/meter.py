"""The meter, where a sample starts on its way to a kWh. Each layer hands on to the next:

    samples -> `sensing.waveform.Stream` -> readings, events -> `nilm.from_waveforms` -> watts of runs --+
                                                                                                         v
    readings of watts alone -> `nilm.from_watts` -> watts of appliances, by minute ---> `ledger.bookkeeper` -> kWh

This module only connects a source to the first of them.
"""

import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import takewhile

import numpy as np
from numpy.typing import ArrayLike

from edge_sdk.app.household import LIBRARY, Household
from edge_sdk.core.arrays import Array
from edge_sdk.core.observation import Labelled
from edge_sdk.io.store.database import in_use, other_holder, sole_use
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.methods.classifier import Classifier
from edge_sdk.nilm.from_watts import WattsDisaggregator
from edge_sdk.nilm.from_waveforms import TRACKER_FACT, WaveformDisaggregator
from edge_sdk.nilm.naming.recogniser import Recogniser
from edge_sdk.nilm.records.clock import MeterClock
from edge_sdk.nilm.records.latest import LatestReading
from edge_sdk.nilm.switching import Switching
from edge_sdk.sensing.own_driver import Given, OwnDriver
from edge_sdk.sensing.replay import label_events, observe
from edge_sdk.sensing.sources import CheckedSource
from edge_sdk.sensing.watts import series_parts
from edge_sdk.sensing.waveform import Reading, Stream
from edge_sdk.sensing.waveform.stream import analyse
from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.recorded import PowerSeries, Recording, RecordingSet
from firmware_bridge.core.samples import Source

PART_S = 30 * 86_400.0
"""How much of a recorded series is metered in one transaction."""


class Meter(Household):
    """One house's meter, for waveforms or for watts alone.

    Calling `feed` drives it, as does iterating over `watch`, `replay`, `watch_watts` or `replay_series`. Meanwhile any
    thread may read `latest`, `history` and `ledger`, and give `labels`, and `edge-sdk status` shows it as running.

    Args:
        store: Where it keeps examples, runs and energy.
        clock: Dates live readings. By default the system's.
        sample_rate: Samples a second on each channel, for `feed` and for blocks that come from a generator.
        model: Names events in place of any model from a fleet.
    """

    def __init__(
        self,
        store: MeterStore,
        clock: MeterClock | None = None,
        *,
        sample_rate: float | None = None,
        model: Classifier | None = None,
    ) -> None:
        super().__init__(store)
        self.recogniser = Recogniser(store, model=model)
        self._sample_rate = sample_rate
        self._fed: tuple[OwnDriver, Stream, WaveformDisaggregator, ExitStack] | None = None
        self.clock = clock or MeterClock()
        self.clock.resume(LatestReading.saved(store.db).at_s)
        self.submeters: Callable[[], Mapping[str, float]] = dict
        """Gives smart plugs' present watts by appliance, which are kept beside the total."""
        self._nilm: WaveformDisaggregator | WattsDisaggregator | None = None

    @property
    def latest(self) -> LatestReading:
        """The latest reading, and what is on."""
        return self._nilm.latest if self._nilm else LatestReading()

    def now(self) -> float:
        """Return the best guess of Unix time."""
        return self.clock.now()

    def feed(self, voltage: ArrayLike, current: ArrayLike) -> list[Switching]:
        """Meter the next samples of a live waveform. What was on before a restart stays on, if the power agrees.

        Args:
            voltage: Volts, as floats of shape (n,). Any n will do, and it may change from call to call.
            current: Amps at the same instants, positive while the house imports.

        Returns:
            The switching events that these samples complete, about a second after each happened.

        Raises:
            Refusal: The meter has no `sample_rate`, another process is metering into its folder, or the first samples
                show swapped channels, a wrong rate or raw ADC counts. Any later fault is logged.
        """
        if self._fed is None:
            with ExitStack() as stack:
                rate = self._given_rate()
                stream = Stream(rate)
                nilm = stack.enter_context(self._waveforms(resume=True))
                driver = stack.enter_context(closing(OwnDriver(self.store, rate)))
                self._fed = driver, stream, nilm, stack.pop_all()  # `flush` closes it.
            self.store.on_close.callback(self.flush)
        driver, stream, nilm, _ = self._fed
        return list(nilm.take(stream.feed(driver.block((voltage, current)))))

    def flush(self) -> list[Switching]:
        """End the waveform that was fed, save it, and return its last events. Closing the store does so too."""
        if self._fed is None:
            return []
        (_, stream, nilm, stack), self._fed = self._fed, None
        with stack:
            return list(nilm.take(stream.flush()))

    def watch(self, source: Source | Iterable[Given], stop: threading.Event | None = None) -> Iterator[Switching]:
        """Meter a live waveform, with the checks of `feed`.

        Args:
            source: A `Source`, or a generator of `Block`s or of pairs of volts and amps at the meter's `sample_rate`.
            stop: Ends the metering once it is set.

        Yields:
            Each switching event, as soon as it is named.
        """
        rate = self._given_rate() if isinstance(source, Iterable) else source.sample_rate
        with self._waveforms(resume=True) as nilm, ExitStack() as stack:
            if isinstance(source, CheckedSource):
                blocks = source.blocks()
            else:
                driver = stack.enter_context(closing(OwnDriver(self.store, rate)))
                blocks = map(driver.block, source if isinstance(source, Iterable) else source.blocks())
            stream = Stream(rate)
            for block in takewhile(lambda _: stop is None or not stop.is_set(), blocks):
                yield from nilm.take(stream.feed(block))
            yield from nilm.take(stream.flush())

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
        with self._waveforms(resume=False) as nilm:
            for switching in nilm.take(analyse(recording)):
                if labels:
                    found.append(switching)
                yield switching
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
        with self._holding_folder(power_only=True):
            self._nilm = nilm = WattsDisaggregator(self.labels)
            yield from nilm.watch(readings, self.clock, self.submeters)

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
        period_s = max(series.period_s, series.spacing_s)
        with self._holding_folder(power_only=True):
            self._nilm = nilm = WattsDisaggregator(self.labels)
            for readings, submeters_w in series_parts(series, part_s):
                if not wait(part_s):
                    return
                periods_s: Array | float = period_s
                if series.spacings_s is not None:  # Its readings are further apart in some parts than in others.
                    slots = np.rint((readings.time_s - series.start_s) / series.period_s).astype(int)
                    periods_s = series.spacings_s[slots].clip(period_s)
                yield from nilm.replay(readings, submeters_w if labels else {}, periods_s)
            self.estimates.catch_up()  # Only once, since each part's new labels put all before it out of date.

    def examples(self) -> list[Labelled]:
        """Return the labelled observations that it has, oldest first: for `train_head`, `vi_image` or `mtf_image`."""
        kept = self.store.examples
        found = ((kept.observation(example), name) for example, name in kept.labels().items())
        return [Labelled(observation, name) for observation, name in found if observation is not None]

    def learn(self, examples: Sequence[Labelled]) -> None:
        """Keep the examples of a set of cycles or a feature table, unless they were given before."""
        named = [example for example in examples if example.appliance]
        with self.store.db.transaction():
            if self._first_time(example.observation.pack() for example in named):
                for example in named:
                    self.store.examples.add(example.observation, self.labels.own_name(example.appliance))

    def _label(self, found: Sequence[Switching], names: Sequence[str]) -> None:
        """Make examples of a recording's events, unless it was replayed before."""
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

    def _given_rate(self) -> float:
        if self._sample_rate is None:
            raise SettingError("the meter must know the samples' rate, as in Meter(store, sample_rate=8000)")
        return self._sample_rate

    @contextmanager
    def _waveforms(self, *, resume: bool) -> Iterator[WaveformDisaggregator]:
        with self._holding_folder(power_only=False):
            self._nilm = nilm = WaveformDisaggregator(
                self.labels, self.ledger, self.recogniser, self.clock, self.submeters, resume=resume
            )
            try:
                yield nilm
            finally:
                nilm.save_and_name()
                if not resume:  # What was on at a recording's end is not on in the house.
                    self.store.db.set(TRACKER_FACT, None)

    @contextmanager
    def _holding_folder(self, *, power_only: bool) -> Iterator[None]:
        """Hold the state folder as `edge-sdk run` does, so that the commands know of this meter."""
        folder = self.store.folder
        if folder is None or (in_use(folder) and not other_holder(folder)):  # This process holds it already.
            yield
            return
        with sole_use(folder):
            self.store.db.set("service", {"source": LIBRARY, "power_only": power_only})
            self.store.db.set("capture", None)
            yield
