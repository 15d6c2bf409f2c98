"""From 30 kHz samples to named runs and their energy, on one core, against real time."""

from dataclasses import replace
from typing import Any

from benchmarks.timing import median_s
from edge_sdk import Meter, MeterStore
from firmware_bridge import Block, SimulatedHome
from firmware_bridge.simulation.home import HOUSEHOLD

RATE, BLOCK_SAMPLES, EVENT_EVERY_S, REPEATS = 30_000, 3000, 10.0, 9


def run() -> dict[str, Any]:
    """`ratio` is for one phase, and `three_phase_ratio` for three voltages and three currents."""
    one, three = _measure(1), _measure(3)
    one["target"], three["target"] = 1500.0, 600.0
    return one | {f"three_phase_{name}": value for name, value in three.items()}


def _measure(legs: int) -> dict[str, float]:
    """Each simulated appliance goes on and off once, on a meter that has been taught them all."""
    home, meter = SimulatedHome(sample_rate=RATE, legs=legs), Meter(MeterStore())
    for appliance in HOUSEHOLD:
        list(meter.replay(home.lesson(appliance, takes=1)))
    tour = home.tour(EVENT_EVERY_S)
    whole = Block.joined(list(tour.blocks()))
    blocks = [whole[at : at + BLOCK_SAMPLES] for at in range(0, len(whole.voltage), BLOCK_SAMPLES)]
    source, names = replace(tour, blocks=lambda: iter(blocks)), list[str]()
    [cpu_s] = median_s(lambda: names.extend(each.entry.appliance for each in meter.watch(source)), repeats=REPEATS)
    return {
        "ratio": len(whole.voltage) / RATE / cpu_s,
        "events": len(names) // REPEATS,
        "named": sum(map(bool, names)) // REPEATS,
    }
