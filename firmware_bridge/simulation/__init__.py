"""Homes built from circuit models, for the demo, the reference sets and tests that need the truth.

Read in this order:

1. `mains` and `circuits`: one cycle of a supply's voltage, and the current that each kind of circuit draws from it.
2. `appliances` and `modulation`: types of appliance, built from those circuits with random ratings.
3. `wiring`: the samples that a meter's converter takes while some appliances run.
4. `usage` and `generation`: when appliances run, and what solar panels and a battery supply meanwhile.
5. `home` (with `kinds`) and `houses`: one home in daily use, and labelled data sets of many.
"""

from firmware_bridge.simulation.appliances import APPLIANCES, LARGE_APPLIANCES
from firmware_bridge.simulation.generation import Generation
from firmware_bridge.simulation.home import SimulatedHome
from firmware_bridge.simulation.houses import simulate_cycles, simulate_houses
from firmware_bridge.simulation.kinds import KINDS

__all__ = [
    "APPLIANCES",
    "KINDS",
    "LARGE_APPLIANCES",
    "Generation",
    "SimulatedHome",
    "simulate_cycles",
    "simulate_houses",
]
