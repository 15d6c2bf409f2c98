"""Simulated appliances for the fit, each from its circuit: those to name, and many that must not be taken for them.

A design is one way in which a type is built, or one of its states. Its parts are drawn afresh for each house, from
the ranges in which such parts are sold. A universal power supply has the same parts everywhere, so its current depends
on the house's voltage. Everything else is built for the supply that it is on.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from coordinator.training.shipped.measuring import distortion
from edge_sdk.methods.shipped import OTHER
from edge_sdk.sensing.waveform.cycles import POINTS
from firmware_bridge.simulation import circuits, mains
from firmware_bridge.simulation.appliances import APPLIANCES, draw_unit
from firmware_bridge.simulation.mains import Wave

NO_DESIGN = -1
_MINUTE, _HOUR = 60.0, 3600.0


@dataclass(frozen=True)
class CleanCycle:
    """One appliance's own waveform, before any meter has measured it."""

    appliance: str
    """One of `NAMED`, or `OTHER`."""
    design: int
    """Which of the `DESIGNS` it is, or `NO_DESIGN`."""
    voltage: Wave
    """One cycle of `POINTS`, in volts."""
    current: Wave
    """The same cycle, in amps."""


@dataclass(frozen=True)
class _House:
    """A supply, and the circuits on it. Each circuit returns one cycle of amps times the RMS voltage."""

    rng: np.random.Generator
    volts: float
    hz: float
    shape: Wave

    def uniform(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def log_uniform(self, low: float, high: float) -> float:
        return float(low * (high / low) ** self.rng.random())

    def element(self, least_w: float, most_w: float) -> Wave:
        return self.log_uniform(least_w, most_w) * circuits.resistor(self.shape)

    def capacitor(self, least_uf: float, most_uf: float) -> Wave:
        return self._var(self.log_uniform(least_uf, most_uf)) * circuits.capacitor(self.shape)

    def motor(self, least_w: float, most_w: float, least_deg: float, most_deg: float) -> Wave:
        """A shaded-pole or split-phase motor, or a pump: one winding, with nothing to correct its lag."""
        shape = circuits.induction_motor(self.shape, self.uniform(least_deg, most_deg), self.log_uniform(0.08, 0.7))
        return self.log_uniform(least_w, most_w) * shape

    def capacitor_motor(self, least_w: float, most_w: float, least_share: float, most_share: float) -> Wave:
        """The share is the second winding's. A fan's lower speeds tap the main winding, which raises it."""
        main = circuits.induction_motor(self.shape, self.uniform(25, 55), self.log_uniform(0.03, 0.8))
        second = circuits.capacitor_winding(self.shape, self.uniform(35, 75), self.log_uniform(2, 7))
        both = main / main.std() + self.log_uniform(least_share, most_share) * second / second.std()
        return np.asarray(self.log_uniform(least_w, most_w) * both / np.mean(both * self.shape))

    def brushed(self, least_w: float, most_w: float, most_deg: float) -> Wave:
        shape = circuits.universal_motor(self.shape, self.uniform(5, most_deg), self.uniform(0.5, 2))
        return self.log_uniform(least_w, most_w) * shape

    def triac(self, least_w: float, most_w: float, least_deg: float, most_deg: float) -> Wave:
        shape = circuits.triac_motor(self.shape, self.uniform(least_deg, most_deg), self.uniform(8, 25))
        return self.log_uniform(least_w, most_w) * shape

    def dimmed(self, least_w: float, most_w: float) -> Wave:
        return self.log_uniform(least_w, most_w) * circuits.phase_cut(self.shape, self.uniform(30, 140))

    def half_wave(self, least_w: float, most_w: float) -> Wave:
        return self.log_uniform(least_w, most_w) * circuits.half_wave(self.shape)

    def adapter(self, least_w: float, most_w: float, least_load: float) -> Wave:
        """A universal supply of this rating, with no power-factor correction. Its capacitor is sized for 100 V."""
        rated_w = self.log_uniform(least_w, most_w)
        watts, microfarads = rated_w * self.uniform(least_load, 1.1), rated_w * self.uniform(1.3, 2.4)
        ohms, henries = self.log_uniform(60, 400) / rated_w, self.log_uniform(1e-4, 2e-3)
        load_ohms = self.volts**2 / watts
        series = ohms / load_ohms, 2 * np.pi * self.hz * henries / load_ohms
        pulses = circuits.bridge(self.shape, self._var(microfarads) / watts, *series)
        return watts * pulses + self.capacitor(0.002 * rated_w, 0.008 * rated_w)

    def ballast(self, least_w: float, most_w: float) -> Wave:
        """A lamp's bridge, whose capacitor is as small as the standard on harmonics asks."""
        parts = self.log_uniform(2.2, 5), self.log_uniform(0.002, 0.02), self.log_uniform(1e-4, 1e-3)
        return self.log_uniform(least_w, most_w) * circuits.bridge(self.shape, *parts)

    def drive(self, least_w: float, most_w: float) -> Wave:
        """An inverter or an old computer: a bridge behind a choke."""
        parts = self.log_uniform(4, 40), self.log_uniform(0.003, 0.02), self.log_uniform(0.002, 0.08)
        return self.log_uniform(least_w, most_w) * circuits.bridge(self.shape, *parts)

    def corrected(self, least_w: float, most_w: float, most_uf: float, most_gap: float) -> Wave:
        """The larger the supply, the stricter the standard on harmonics, and the less its gap at the zero crossing."""
        shape = circuits.corrected_supply(self.shape, self.uniform(0.03, most_gap))
        return self.log_uniform(least_w, most_w) * shape + self.capacitor(most_uf / 8, most_uf)

    def core(self, least_w: float, most_w: float, least_peak: float, most_peak: float) -> Wave:
        knee = int(self.rng.choice((5, 7, 9, 11)))
        shape = circuits.transformer(self.shape, self.log_uniform(least_peak, most_peak), knee)
        return self.log_uniform(least_w, most_w) * shape

    def cold_magnetron(self) -> Wave:
        """A microwave's first seconds. Its filament is cold, so its small transformer saturates with no load."""
        return self.core(90, 260, 2.5, 9)

    def magnetron(self) -> Wave:
        """The doubler's capacitor makes the tube's current lead, which offsets some of the magnetising current."""
        shape = circuits.magnetron(self.shape, self.uniform(0.3, 0.9), self.uniform(0.15, 0.65))
        return self.log_uniform(850, 1700) * (shape + self.uniform(0, 0.4) * circuits.capacitor(self.shape))

    def magnetron_starting(self) -> Wave:
        """The step from a cold tube to one that oscillates. The load takes the core a little out of saturation."""
        return self.magnetron() - self.cold_magnetron()

    def blower(self, least_w: float, most_w: float) -> Wave:
        """A hairdryer's DC motor behind a bridge, which conducts only above the back EMF."""
        return self.log_uniform(least_w, most_w) * circuits.corrected_supply(self.shape, 0.8)

    def unit(self, appliance: str) -> Wave:
        """One of the simulated home's appliances, most often in its usual state."""
        states = list(draw_unit(appliance, self.shape, self.rng).values())
        state = states[0 if self.rng.random() < 0.5 else self.rng.integers(len(states))]
        return state.watts * state.shape

    def _var(self, microfarads: float) -> float:
        return 2 * np.pi * self.hz * microfarads * 1e-6 * self.volts**2


DESIGNS: tuple[tuple[str, Callable[[_House], Wave]], ...] = (
    ("Air Conditioner", lambda house: house.capacitor_motor(500, 2200, 0.4, 0.9)),
    ("Compact Fluorescent Lamp", lambda house: house.ballast(9, 32)),
    ("Fan", lambda house: house.motor(14, 60, 35, 58)),
    ("Fan", lambda house: house.capacitor_motor(25, 100, 0.4, 1.2)),
    ("Fan", lambda house: house.capacitor_motor(18, 60, 0.7, 2.2)),
    ("Fridge", lambda house: house.motor(45, 220, 38, 56)),
    ("Fridge", lambda house: house.capacitor_motor(65, 200, 0.25, 0.7)),
    ("Hairdryer", lambda house: house.element(800, 2000) + house.blower(80, 250)),
    ("Hairdryer", lambda house: house.half_wave(400, 1000)),
    ("Heater", lambda house: house.element(600, 2400) + house.motor(15, 40, 45, 58)),
    ("Incandescent Light Bulb", lambda house: house.element(25, 120)),
    ("Laptop", lambda house: house.adapter(45, 75, 0.35)),
    ("Laptop", lambda house: house.adapter(60, 90, 0.3)),
    ("Microwave", lambda house: house.magnetron()),
    ("Microwave", lambda house: house.magnetron_starting()),
    ("Microwave", lambda house: house.cold_magnetron()),
    ("Microwave", lambda house: house.element(10, 25) + house.motor(18, 40, 40, 58)),  # Its lamp, fan and turntable.
    ("Vacuum", lambda house: house.brushed(550, 2000, 14)),
    ("Vacuum", lambda house: house.triac(400, 1400, 40, 100)),
    ("Washing Machine", lambda house: house.motor(170, 700, 45, 65)),
    ("Washing Machine", lambda house: house.triac(100, 400, 105, 145)),
    (OTHER, lambda house: house.element(100, 1200)),  # Blankets, slow cookers, coffee makers, toasters.
    (OTHER, lambda house: house.element(800, 5000)),  # Kettles, irons, ovens, the heater of a dishwasher.
    (OTHER, lambda house: house.element(5, 150)),  # Soldering irons, heated mats.
    (OTHER, lambda house: house.adapter(5, 25, 0.5)),  # Chargers, routers.
    (OTHER, lambda house: house.adapter(25, 60, 0.35)),  # Monitors, small televisions.
    (OTHER, lambda house: house.ballast(3, 12)),  # LED lamps.
    (OTHER, lambda house: house.drive(60, 1500)),  # Older televisions and computers, inverter drives.
    (OTHER, lambda house: house.corrected(5, 40, 0.4, 0.9)),  # LED drivers.
    (OTHER, lambda house: house.corrected(50, 400, 2, 0.7)),  # Televisions, computers.
    (OTHER, lambda house: house.corrected(400, 7000, 8, 0.3)),  # Induction hobs, heat pumps, car chargers.
    (OTHER, lambda house: house.dimmed(10, 1500)),  # Dimmers, heat controls.
    (OTHER, lambda house: house.half_wave(10, 500)),  # Low settings, vibrating pumps.
    (OTHER, lambda house: house.motor(5, 80, 58, 78)),  # Drain pumps, valves, the choke of a fluorescent tube.
    (OTHER, lambda house: house.motor(250, 3000, 20, 60)),  # Pumps, compressors, saws.
    (OTHER, lambda house: house.brushed(80, 700, 35)),  # Mixers, drills.
    (OTHER, lambda house: house.core(3, 40, 0.5, 5)),  # Transformers at rest: doorbells, amplifiers.
    (OTHER, lambda house: house.core(10, 120, 0.2, 1.5)),  # Transformers under load: halogen lamps, soldering stations.
    (OTHER, lambda house: house.capacitor_motor(60, 600, 0.4, 1.2)),  # Circulating pumps, cooker hoods, shutters.
    (OTHER, lambda house: house.element(1, 15) + house.capacitor(0.2, 2.5)),  # Droppers, standby.
)
NAMED = tuple(dict.fromkeys(appliance for appliance, _ in DESIGNS if appliance != OTHER))
"""The types that the model may name: those of PLAID's table."""

# The least and most seconds of a run, and of the time between two starts. These are estimates, from no data set.
_HABITS = {
    "Air Conditioner": ((5 * _MINUTE, 2 * _HOUR), (15 * _MINUTE, 6 * _HOUR)),
    "Compact Fluorescent Lamp": ((_MINUTE, 6 * _HOUR), (20 * _MINUTE, 30 * _HOUR)),
    "Fan": ((5 * _MINUTE, 10 * _HOUR), (2 * _HOUR, 48 * _HOUR)),
    "Fridge": ((6 * _MINUTE, 45 * _MINUTE), (25 * _MINUTE, 2.5 * _HOUR)),
    "Hairdryer": ((30, 10 * _MINUTE), (6 * _HOUR, 72 * _HOUR)),
    "Heater": ((3 * _MINUTE, 3 * _HOUR), (8 * _MINUTE, 24 * _HOUR)),
    "Incandescent Light Bulb": ((30, 5 * _HOUR), (10 * _MINUTE, 30 * _HOUR)),
    "Laptop": ((20 * _MINUTE, 9 * _HOUR), (2 * _HOUR, 48 * _HOUR)),
    "Microwave": ((10, 8 * _MINUTE), (30, 30 * _HOUR)),
    "Vacuum": ((30, 25 * _MINUTE), (2 * _MINUTE, 170 * _HOUR)),
    "Washing Machine": ((5, 15 * _MINUTE), (15, 30 * _MINUTE)),
    OTHER: ((3, 12 * _HOUR), (15, 170 * _HOUR)),
}


def simulated_house(volts: float, rng: np.random.Generator) -> Iterator[CleanCycle]:
    """Yield one unit of each of `DESIGNS`, and of the simulated home's types, on a random supply of these RMS volts."""
    shape = np.sqrt(2) * np.sin(mains.ANGLES) + distortion(rng, mains.POINTS)
    house, stride = _House(rng, volts, float(rng.choice((50, 60))), shape), mains.POINTS // POINTS
    drawn = [(appliance, design, circuit(house)) for design, (appliance, circuit) in enumerate(DESIGNS)]
    drawn += [
        (appliance if appliance in NAMED else OTHER, NO_DESIGN, house.unit(appliance)) for appliance in APPLIANCES
    ]
    for appliance, design, volt_amps in drawn:
        yield CleanCycle(appliance, design, volts * shape[::stride], volt_amps[::stride] / volts)


def simulated_run(appliance: str, rng: np.random.Generator) -> dict[str, float]:
    """Return the quantities of one run of a type. A third are first runs, which have no period yet."""
    run_s, period_s = (float(low * (high / low) ** rng.random()) for low, high in _HABITS[appliance])
    return {"run_s": run_s} | ({"period_s": max(period_s, 1.2 * run_s)} if rng.random() < 2 / 3 else {})
