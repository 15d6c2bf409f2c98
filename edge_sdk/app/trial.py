"""A simulated home to try a meter on. It runs in real time, and never ends."""

import itertools
import threading
from collections.abc import Iterator

from edge_sdk.app.meter import Meter
from edge_sdk.app.playback import paced
from edge_sdk.sensing.replay import observe
from firmware_bridge.core.recorded import Recording, RecordingSet
from firmware_bridge.core.samples import Block
from firmware_bridge.simulation import SimulatedHome

_TAUGHT = ("Fridge", "Laptop", "Microwave", "Vacuum")  # The others are left for the visitor to name.
_APPLIANCES = ("Kettle", "Fridge", "Hairdryer", "Laptop", "Microwave", "Fan", "Vacuum")
_STEP_S = 6.0


def trial_home(meter: Meter, speed: float, stop: threading.Event, *, labels: bool) -> Recording:
    """Return a source in which one appliance after another goes on and off. With `labels`, teach some of them."""
    home = SimulatedHome(appliances=_APPLIANCES)
    if labels:
        meter.learn(observe(RecordingSet("lessons", tuple(home.lesson(name, takes=1) for name in _TAUGHT))))

    def blocks() -> Iterator[Block]:
        return itertools.chain.from_iterable(home.tour(_STEP_S).blocks() for _ in itertools.count())

    return Recording(
        "trial", home.sample_rate, lambda: paced(Recording("", home.sample_rate, blocks), speed or 1, stop)
    )
