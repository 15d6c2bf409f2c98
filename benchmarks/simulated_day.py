"""The energy that a taught meter books to the right appliance, over a simulated day of ten appliances."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from edge_sdk import Meter, MeterStore
from edge_sdk.nilm.records.clock import MeterClock
from firmware_bridge import Recording, SimulatedHome
from firmware_bridge.simulation.home import HOUSEHOLD

HOMES = range(11, 16)
"""Seeds of simulated homes. Pairing was developed on homes 1 to 5."""


def run() -> dict[str, Any]:
    """The ratio is the share that is booked rightly over the share of the home's largest consumer, in the mean."""
    homes = [SimulatedHome(seed) for seed in HOMES]
    right, largest = [energy_right(home) for home in homes], [largest_share(home) for home in homes]
    return {
        "ratio": sum(right) / sum(largest),
        "energy_right": [round(share, 3) for share in right],
        "largest_share": [round(share, 3) for share in largest],
    }


def largest_share(home: SimulatedHome) -> float:
    """Return what `energy_right` gives, at most, for booking everything to one appliance."""
    used = [kwh for name, kwh in home.energy_kwh().items() if name]
    return max(used) / sum(used)


def energy_right(home: SimulatedHome) -> float:
    """Teach each appliance, meter the home, and return the share of its energy that went to the right one.

    It is judged hour by hour, so that errors at different times cannot cancel.
    """
    store, played_s = MeterStore(), 0.0
    for appliance in HOUSEHOLD:
        lesson = Meter(MeterStore())
        list(lesson.replay(home.lesson(appliance)))
        for example in lesson.store.examples.labels():
            if seen := lesson.store.examples.observation(example):
                store.examples.add(seen, appliance, taught=True)
    meter = Meter(store, MeterClock(lambda: 1_800_000_000 + played_s, lambda: played_s))
    right, before = 0.0, (Counter[str](), Counter[str]())

    def judge(until_s: float) -> None:
        nonlocal right, before
        now: Any = (Counter(home.energy_kwh(until_s)), Counter(meter.ledger.lifetime().appliances))
        right, before = right + sum(((now[0] - before[0]) & (now[1] - before[1])).values()), now

    def blocks() -> Iterator[Any]:
        nonlocal played_s
        for block in home.blocks():
            hour, played_s = played_s // 3600, played_s + len(block.voltage) / home.sample_rate
            yield block
            if played_s // 3600 > hour:
                judge(played_s)

    list(meter.watch(Recording("day", home.sample_rate, blocks)))
    judge(home.duration_s)
    return right / sum(kwh for name, kwh in before[0].items() if name)
