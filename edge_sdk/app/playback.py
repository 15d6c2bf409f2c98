"""A data set, or a simulated home to try the meter on, played to a meter as if it were on the wire.

`service` comes here for every source that is not live. `Playback` chooses the house and sets the pace, and calls the
`Meter`'s own method for that kind of data set.
"""

import itertools
import logging
import threading
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from edge_sdk.app.meter import PART_S, Meter
from edge_sdk.core.names import UNKNOWN
from edge_sdk.features.signatures import harmonics
from edge_sdk.methods.shipped import shipped_classifier
from edge_sdk.sensing.replay import observe
from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.recorded import Dataset, PowerSet, Recording, RecordingSet
from firmware_bridge.core.samples import Block

log = logging.getLogger(__name__)

_PACED_BLOCK_S = 0.25
_TRIAL_TAUGHT = ("Fridge", "Laptop", "Microwave", "Vacuum")  # The others are left for the visitor to name.
_TRIAL_APPLIANCES = ("Kettle", "Fridge", "Hairdryer", "Laptop", "Microwave", "Fan", "Vacuum")
_TRIAL_STEP_S = 6.0


class _Stopped(Exception):
    """Half a recording gives no examples."""


@dataclass
class Playback:
    """Made before the meter starts, so that a mistyped house is refused at once."""

    dataset: Dataset
    house: str
    """Empty plays every house."""
    speed: float
    """Times real time; 0 is as fast as it goes."""
    labels: bool

    def __post_init__(self) -> None:
        dataset = self.dataset
        if isinstance(dataset, PowerSet):
            houses = {series.house for series in dataset.series}
        elif isinstance(dataset, RecordingSet):
            houses = {recording.house for recording in dataset.recordings}
        else:
            houses = set(dataset.houses)
        self._houses = {house for house in houses if self.house.casefold() in ("", house.casefold())}
        if self.house and not self._houses:
            known = ", ".join(sorted(houses - {""})) or "not named"
            raise SettingError(f"{dataset.name} has no house {self.house!r}; its houses are {known}")
        if isinstance(dataset, PowerSet) and len(self._houses) > 1:
            raise SettingError(f"{dataset.name} has the houses {', '.join(sorted(houses))}; choose one with --house")

    def play(self, meter: Meter, stop: threading.Event) -> Iterator[dict[str, Any]]:
        """Yield each event, or each record of cycles or of a table, with the name that the meter gave it."""
        for note in self.dataset.notes:
            log.info("%s", note)
        before = Counter(meter.history.appliances())
        try:
            if isinstance(self.dataset, RecordingSet):
                yield from self._recordings(self.dataset, meter, stop)
            elif isinstance(self.dataset, PowerSet):
                yield from self._series(self.dataset, meter, stop)
            else:
                yield from self._records(meter, stop)
        except _Stopped:
            return
        gained = Counter(meter.history.appliances()) - before
        if self.labels and (gained or not isinstance(self.dataset, PowerSet)):
            log.info("the replay gave %d new examples of %d appliances", gained.total(), len(gained))

    def _recordings(self, dataset: RecordingSet, meter: Meter, stop: threading.Event) -> Iterator[dict[str, Any]]:
        for recording in dataset.recordings:
            if recording.house in self._houses:
                played = replace(recording, blocks=partial(_whole, recording, self.speed, stop))
                for switching in meter.replay(played, labels=self.labels):
                    yield {"file": recording.file, **switching.plain()}

    def _series(self, dataset: PowerSet, meter: Meter, stop: threading.Event) -> Iterator[dict[str, Any]]:
        speed, before = self.speed, meter.ledger.lifetime()
        series = next(series for series in dataset.series if series.house in self._houses)
        part_s = PART_S
        if speed:  # In whole minutes.
            part_s = min(max(speed * _PACED_BLOCK_S, series.period_s, 60) // 60 * 60, PART_S)

        def wait(seconds: float) -> bool:
            return not stop.wait(seconds / speed if speed else 0)

        for switching in meter.replay_series(series, labels=self.labels, part_s=part_s, wait=wait):
            yield switching.plain()
        if (after := meter.ledger.lifetime()) == before and not stop.is_set():
            log.warning("nothing was added: this state folder has metered all of those times already")
        else:
            log.info("booked %.3f kWh of %s", after.total - before.total, series.house)

    def _records(self, meter: Meter, stop: threading.Event) -> Iterator[dict[str, Any]]:
        records = [record for record in observe(self.dataset) if record.house in self._houses]
        if shipped_classifier().provenance.fitted_houses(records):
            log.warning("the shipped model was fitted on this data, so its guesses here are better than in a new house")
        for record in records:
            if stop.is_set():
                raise _Stopped
            naming = meter.recogniser.name(record.observation)
            yield {
                "file": record.recording,
                "delta_w": harmonics(record.observation).get("p_w"),
                "appliance": naming.appliance or UNKNOWN,
                "by": naming.by if naming.appliance else "",
                "label": record.appliance,
            }
        if self.labels:
            meter.learn(records)


def paced(recording: Recording, speed: float, stop: threading.Event) -> Iterator[Block]:
    """Yield a recording's blocks at `speed` times real time, or flat out if that is 0, until `stop` is set."""
    due_s = time.monotonic()
    for whole in recording.blocks():
        size = max(round(_PACED_BLOCK_S * speed * recording.sample_rate) or len(whole.voltage), 1)
        for start in range(0, len(whole.voltage) or 1, size):
            block = whole[start : start + size]
            due_s += len(block.voltage) / recording.sample_rate / speed if speed else 0.0
            if stop.wait(due_s - time.monotonic()):
                return
            yield block


def _whole(recording: Recording, speed: float, stop: threading.Event) -> Iterator[Block]:
    yield from paced(recording, speed, stop)
    if stop.is_set():
        raise _Stopped


def trial_home(meter: Meter, speed: float, stop: threading.Event, *, labels: bool) -> Recording:
    """Return an endless source in which one appliance after another goes on and off. With `labels`, teach some."""
    from firmware_bridge.simulation import SimulatedHome  # Its random numbers cost a real meter memory.

    home = SimulatedHome(appliances=_TRIAL_APPLIANCES)
    if labels:
        meter.learn(observe(RecordingSet("trial", tuple(home.lesson(name, takes=1) for name in _TRIAL_TAUGHT))))

    def blocks() -> Iterator[Block]:
        return itertools.chain.from_iterable(home.tour(_TRIAL_STEP_S).blocks() for _ in itertools.count())

    endless = Recording("trial", home.sample_rate, blocks)
    return replace(endless, blocks=partial(paced, endless, speed or 1, stop))
