"""Energy in homes with cars, heat pumps, solar panels, programmes and several legs, against the truth."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Protocol

from benchmarks.recorded_homes import RecordedHome
from edge_sdk import Meter, MeterStore
from firmware_bridge import Block, Recording, SimulatedHome
from firmware_bridge.simulation.kinds import KINDS

RATE = 2000.0
TOLERANCE = 0.15
SEED = 12
"""The meter was developed on seeds 1 to 3 and 11. Two faults that this one showed in simulated homes were mended."""


class Home(Protocol):
    """A source that can give lessons, and knows the truth."""

    sample_rate: float
    appliances: tuple[str, ...]

    def blocks(self) -> Iterator[Block]:
        """Yield its samples."""

    def lesson(self, appliance: str, takes: int) -> Recording:
        """Return one appliance on its own, with marks."""

    def energy_kwh(self) -> dict[str, float]:
        """Return what each appliance used."""


def run() -> dict[str, Any]:
    """The ratio is the share of taught appliances that are booked to within `TOLERANCE`, so 1 is the best.

    For each kind of home and each way of making it, it also gives each appliance's booked kWh over its true kWh.
    """
    makers: dict[str, Callable[[str, int], Home]] = {
        "simulated": partial(SimulatedHome.of_kind, sample_rate=RATE),
        "hfhad": partial(RecordedHome, cycles="hfhad"),
        "plaid": partial(RecordedHome, cycles="plaid"),
    }
    found = {f"{way}/{kind}": booked(make(kind, SEED)) for way, make in makers.items() for kind in KINDS}
    shares = [share for own in found.values() for share in own.values()]
    return {
        "ratio": sum(abs(share - 1) <= TOLERANCE for share in shares) / len(shares),
        "appliances": len(shares),
        **{home: {name: round(share, 2) for name, share in own.items()} for home, own in found.items()},
    }


def booked(home: Home) -> dict[str, float]:
    """Teach each appliance from one take, meter the home, and return each one's booked kWh over its true kWh."""
    meter = Meter(MeterStore())
    for appliance in home.appliances:
        list(meter.replay(home.lesson(appliance, takes=1)))
    before = _kwh(meter)
    list(meter.watch(home))
    after, truth = _kwh(meter), home.energy_kwh()
    return {name: (after[name.lower()] - before[name.lower()]) / truth[name] for name in home.appliances}


def _kwh(meter: Meter) -> defaultdict[str, float]:
    return defaultdict(float, {name.lower(): kwh for name, kwh in meter.ledger.lifetime().appliances.items()})
