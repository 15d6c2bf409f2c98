"""`edge-sdk teach`, in its three ways: through a running meter, from a live source, or from a recording.

In the first two, `nilm.labels.demonstration` picks the appliance's events out of those that a meter records. A
recording becomes examples at once.
"""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from edge_sdk.app.household import open_household
from edge_sdk.app.meter import Meter
from edge_sdk.core.names import clean_name
from edge_sdk.features.signatures import harmonics
from edge_sdk.io.store.database import in_use, sole_use
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.nilm.labels.demonstration import Demonstration, TeachingFailed
from edge_sdk.sensing.feeds.spec import is_feed
from edge_sdk.sensing.replay import observe
from edge_sdk.sensing.sources import CheckedSource
from firmware_bridge.capture.spec import Spec, is_live
from firmware_bridge.core.names import name_key
from firmware_bridge.core.recorded import PowerSet, RecordingSet
from firmware_bridge.datasets import open_dataset

Say = Callable[[str], None]


def teach(folder: Path, appliance: str, source: str | None, timeout_s: float, say: Say) -> str:
    """Teach the meter in `folder`, and return a sentence on what it learnt. With no `source`, it must be running."""
    appliance = clean_name(appliance)
    if source is None:
        return _through_meter(folder, appliance, timeout_s, say)
    if is_feed(source):
        raise TeachingFailed(f"start `edge-sdk run --source {source}` first, and then teach without --source")
    if is_live(source):
        return _from_wire(folder, appliance, source, timeout_s, say)
    return _from_recording(folder, appliance, source)


def _through_meter(folder: Path, appliance: str, timeout_s: float, say: Say) -> str:
    if not in_use(folder):
        raise TeachingFailed(f"no meter is running in {folder}; start `edge-sdk run`, or give --source")
    with open_household(folder) as household:
        if household.store.db.get("service", {}).get("idle"):
            raise TeachingFailed("the meter's replay has ended; `edge-sdk label` names its past events")
        return _follow(Demonstration(household.labels, appliance), timeout_s, lambda: in_use(folder), say)


def _from_wire(folder: Path, appliance: str, spec: str, timeout_s: float, say: Say) -> str:
    stop = threading.Event()
    with sole_use(folder), MeterStore(folder) as store, CheckedSource(store, Spec.parse(spec)) as source:
        meter = Meter(store)
        demonstration = Demonstration(meter.labels, appliance)
        with ThreadPoolExecutor(1) as pool:
            metering = pool.submit(list, meter.watch(source, stop))
            try:
                return _follow(demonstration, timeout_s, lambda: not metering.done(), say)
            finally:
                stop.set()
                metering.result()  # A failed source is the cause to report, not the demonstration that it spoilt.


def _follow(demonstration: Demonstration, timeout_s: float, alive: Callable[[], bool], say: Say) -> str:
    say(f"Switch {demonstration.appliance} on, wait until it is seen, and switch it off.")
    for entry in demonstration.follow(timeout_s, alive):
        say(f"  seen: {'on' if entry.delta_w > 0 else 'off'}, {abs(entry.delta_w):.0f} W")
    entries = demonstration.finish()
    for name, count in demonstration.set_aside.items():
        say(f"  it looks just like {count} example{'s' * (count > 1)} of {name}, now set aside")
    if all(entry.delta_w > 0 for entry in entries):
        say("  no switch-off was seen in time, so only the switch-on is learnt; `edge-sdk label --undo` takes it back")
    return _learnt(entries[0].appliance, [entry.delta_w for entry in entries])


def _from_recording(folder: Path, appliance: str, path: str) -> str:
    """A recording is not the household's own use, so it leaves no events and no energy."""
    dataset = open_dataset(path)
    if isinstance(dataset, PowerSet):
        raise TeachingFailed(
            f"{path} holds watts; give it to `edge-sdk run`, and then use `edge-sdk label --from TIME --to TIME NAME`"
        )
    if (
        not isinstance(dataset, RecordingSet)
        or any(recording.marks for recording in dataset.recordings)
        or len({name_key(recording.appliance) for recording in dataset.recordings}) > 1
    ):
        raise TeachingFailed(f"{path} is not a recording of one appliance; `edge-sdk run` learns from data sets")
    recordings = tuple(replace(recording, appliance=appliance) for recording in dataset.recordings)
    observations = [seen.observation for seen in observe(replace(dataset, recordings=recordings))]
    if not observations:
        raise TeachingFailed(f"nothing draws power in {path}, so {appliance} was not taught")
    with MeterStore(folder) as store, store.db.transaction():
        name = store.examples.spelling(appliance)
        for observation in observations:
            store.examples.add(observation, name, taught=True)
    return _learnt(name, [harmonics(observation)["p_w"] for observation in observations])


def _learnt(appliance: str, steps_w: Iterable[float]) -> str:
    return f"The meter now knows {appliance} ({', '.join(f'{step_w:+.0f} W' for step_w in steps_w)})."
