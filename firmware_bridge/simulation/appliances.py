"""Types of appliance. Each draws a *unit*: one physical appliance, with ratings and parts that no other unit has.

The random draws come in a fixed order. The shipped models were fitted on these units, so a change here needs a refit.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from firmware_bridge.simulation import circuits
from firmware_bridge.simulation.mains import Wave
from firmware_bridge.simulation.modulation import Modulation, modulating, ramp, tumbling


@dataclass(frozen=True, eq=False)
class OperatingState:
    """One way in which a unit runs."""

    watts: float
    shape: Wave
    """One cycle of current for each watt, at 1 V."""
    inrush: float = 0.0
    """The extra current at switch-on, as a multiple of the steady one."""
    inrush_s: float = 0.02
    warm_up: float = 0.0
    """The extra share of power that fades over the first minute."""
    wobble: float = 0.002
    """The share by which the power wanders while it runs."""
    regulated: bool = False
    """Whether it holds its power when the voltage moves, where a passive load follows the voltage's square."""
    modulation: Modulation | None = None
    """How its power moves within a run, where that is more than a wobble."""


Unit = Mapping[str, OperatingState]
"""States by name. The first is the usual one."""


@dataclass(frozen=True)
class _Parts:
    """Draws ratings, and builds circuits for one supply."""

    rng: np.random.Generator
    voltage: Wave

    def between(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def rating(self, low: float, high: float) -> float:
        return float(low * (high / low) ** self.rng.random())

    def element(self, watts: float) -> OperatingState:
        return OperatingState(watts, circuits.resistor(self.voltage), warm_up=self.between(0, 0.02))

    def motor(self, watts: float, lag_deg: float, saturation: float, inrush: float) -> OperatingState:
        shape = circuits.induction_motor(self.voltage, lag_deg, saturation)
        return OperatingState(watts, shape, inrush * self.between(0.7, 1.3), self.between(0.12, 0.3), wobble=0.006)

    def brushed(self, watts: float, lag_deg: float) -> OperatingState:
        shape = circuits.universal_motor(self.voltage, lag_deg, self.between(0.7, 1.8))
        return OperatingState(watts, shape, self.between(1.5, 3), self.between(0.1, 0.25), wobble=0.008)

    def supply(self, watts: float, reservoir: float, choke_deg: float, wobble: float) -> OperatingState:
        shape = circuits.rectifier(self.voltage, reservoir, choke_deg)
        return OperatingState(watts, shape, self.between(3, 9), 0.012, wobble=wobble, regulated=True)

    def with_capacitor(self, state: OperatingState, var_per_watt: float) -> OperatingState:
        return replace(state, shape=state.shape + var_per_watt * circuits.capacitor(self.voltage))


def _together(main: OperatingState, other: OperatingState) -> OperatingState:
    watts = main.watts + other.watts
    return replace(main, watts=watts, shape=(main.watts * main.shape + other.watts * other.shape) / watts)


def _air_conditioner(parts: _Parts) -> Unit:
    compressor = parts.motor(parts.rating(450, 1300), parts.between(12, 26), parts.between(0.1, 0.25), 3.5)
    fan = parts.motor(parts.rating(45, 110), parts.between(12, 30), parts.between(0.08, 0.2), 0.5)
    return {"cool": _together(replace(compressor, warm_up=-0.08), fan), "fan": fan}


def _fluorescent_lamp(parts: _Parts) -> Unit:
    lamp = parts.supply(parts.rating(13, 30), parts.rating(2.2, 4.2), parts.between(1, 3), 0.002)
    return {"on": replace(lamp, warm_up=-0.08)}


def _fan(parts: _Parts) -> Unit:
    watts, lag_deg, saturation = parts.rating(28, 85), parts.between(25, 50), parts.between(0.03, 0.12)
    high, low = (parts.motor(share * watts, lag_deg, saturation, 0.35) for share in (1, 0.65))
    run_capacitor = parts.between(0.5, 1.1) if parts.rng.random() < 0.6 else 0.0
    return {
        "high": parts.with_capacitor(high, run_capacitor),
        "low": parts.with_capacitor(low, 1.2 * run_capacitor),
    }


def _fridge(parts: _Parts) -> Unit:
    compressor = parts.motor(parts.rating(70, 210), parts.between(22, 48), parts.between(0.08, 0.22), 6)
    return {"cool": replace(compressor, warm_up=0.1)}


def _hairdryer(parts: _Parts) -> Unit:
    watts = parts.rating(1000, 1900)
    # Its blower is a DC motor behind a bridge, which conducts only above the back EMF.
    blower = OperatingState(watts * parts.between(0.08, 0.16), circuits.corrected_supply(parts.voltage, 0.8))
    high = replace(_together(parts.element(watts), blower), inrush=0.08, inrush_s=0.2)
    return {"high": high, "low": replace(high, watts=high.watts / 2, shape=circuits.half_wave(parts.voltage))}


def _heater(parts: _Parts) -> Unit:
    watts, fan = parts.rating(1200, 2200), parts.motor(parts.rating(18, 45), 55, 0.1, 0)
    high, low = (_together(parts.element(share * watts), fan) for share in (1, 0.5))
    return {"high": high, "low": low}


def _incandescent_bulb(parts: _Parts) -> Unit:
    bulb = replace(parts.element(parts.rating(35, 120)), inrush=parts.between(5, 9), inrush_s=0.015)
    if parts.rng.random() < 0.7:
        return {"on": bulb}
    dimmed = circuits.phase_cut(parts.voltage, parts.between(65, 105))
    return {"on": bulb, "dimmed": replace(bulb, watts=0.6 * bulb.watts, shape=dimmed)}


def _laptop(parts: _Parts) -> Unit:
    watts, reservoir, choke_deg = parts.rating(35, 85), parts.rating(9, 22), parts.between(2, 5)
    charging, charged = (parts.supply(share * watts, reservoir / share, choke_deg, 0.04) for share in (1, 0.5))
    return {"charging": charging, "charged": charged}


def _led_bulb(parts: _Parts) -> Unit:
    driver = circuits.corrected_supply(parts.voltage, parts.between(0.3, 0.8))
    bulb = OperatingState(parts.rating(11, 22), driver, inrush=2, regulated=True)
    return {"on": parts.with_capacitor(bulb, parts.between(0.2, 0.6))}


def _microwave(parts: _Parts) -> Unit:
    shape = circuits.magnetron(parts.voltage, parts.between(0.55, 0.85), parts.between(0.2, 0.4))
    tube = OperatingState(parts.rating(950, 1550), shape, parts.between(0.8, 2), 0.04, warm_up=0.05, wobble=0.006)
    return {"cook": parts.with_capacitor(tube, parts.between(0.1, 0.35))}


def _monitor(parts: _Parts) -> Unit:
    screen = parts.supply(parts.rating(18, 45), parts.rating(14, 45), parts.between(4, 8), 0.008)
    return {"on": parts.with_capacitor(screen, parts.between(0.1, 0.35))}


def _washing_machine(parts: _Parts) -> Unit:
    watts, lag_deg, saturation = parts.rating(170, 380), parts.between(45, 62), parts.between(0.05, 0.25)
    wash = replace(parts.motor(watts, lag_deg, saturation, 2), wobble=0.02)
    spin = replace(parts.motor(1.8 * watts, lag_deg - 12, saturation, 1), wobble=0.012)
    return {"wash": wash, "heat": _together(parts.element(parts.rating(1600, 2100)), wash), "spin": spin}


def _car_charger(parts: _Parts) -> Unit:
    shape = circuits.corrected_supply(parts.voltage, parts.between(0.04, 0.12))
    charger = OperatingState(parts.rating(3300, 7400), shape, wobble=0.001, regulated=True, modulation=ramp(60))
    return {"charge": parts.with_capacitor(charger, parts.between(0.02, 0.08))}


def _dryer(parts: _Parts) -> Unit:
    drum = parts.motor(parts.rating(180, 320), parts.between(35, 55), parts.between(0.05, 0.2), 3)
    return {
        "heat": parts.element(parts.rating(1900, 2800)),
        "drum": replace(drum, modulation=tumbling(0.04, parts.rng)),
    }


def _heat_pump(parts: _Parts) -> Unit:
    shape = circuits.rectifier(parts.voltage, parts.rating(2.2, 3), parts.between(20, 35))
    modulation = modulating(1 / 6, parts.between(100, 300), parts.rng)
    return {"heat": OperatingState(1800, shape, wobble=0.004, regulated=True, modulation=modulation)}


def _washer(parts: _Parts) -> Unit:
    machine = _washing_machine(parts)
    tumble = replace(machine["wash"], modulation=tumbling(0.15, parts.rng))
    spin = replace(machine["spin"], inrush=0, modulation=ramp(20))
    return {"tumble": tumble, "heat": parts.element(2000), "spin": spin}


_TYPES: dict[str, Callable[[_Parts], Unit]] = {
    "Air Conditioner": _air_conditioner,
    "Coffee Maker": lambda parts: {"brew": replace(parts.element(parts.rating(450, 1150)), warm_up=0.03)},
    "Compact Fluorescent Lamp": _fluorescent_lamp,
    "Fan": _fan,
    "Fridge": _fridge,
    "Hairdryer": _hairdryer,
    "Heater": _heater,
    "Incandescent Light Bulb": _incandescent_bulb,
    "Kettle": lambda parts: {"boil": parts.element(parts.rating(1700, 3000))},
    "Laptop": _laptop,
    "Light Bulb": _led_bulb,
    "Microwave": _microwave,
    "Monitor": _monitor,
    "Vacuum": lambda parts: {"on": parts.brushed(parts.rating(550, 1500), parts.between(5, 13))},
    "Washing Machine": _washing_machine,
}
APPLIANCES = tuple(_TYPES)
"""The types in the simulated data sets, and a fleet's default vocabulary."""
_LARGE_TYPES: dict[str, Callable[[_Parts], Unit]] = {
    "Car Charger": _car_charger,
    "Dryer": _dryer,
    "Heat Pump": _heat_pump,
    "Oven": lambda parts: {"heat": parts.element(parts.rating(3200, 4200))},
    "Washer": _washer,
    "Water Heater": lambda parts: {"heat": parts.element(parts.rating(2000, 4500))},
}
LARGE_APPLIANCES = tuple(_LARGE_TYPES)
"""Further types for a simulated home. They ramp, drift or pulse, so one cycle does not describe them."""


def draw_unit(appliance: str, voltage: Wave, rng: np.random.Generator) -> Unit:
    """Return a new unit of one of `APPLIANCES` or `LARGE_APPLIANCES`, for a supply with this shape of voltage."""
    return (_TYPES | _LARGE_TYPES)[appliance](_Parts(rng, voltage))


def draw_standby(voltage: Wave, rng: np.random.Generator) -> OperatingState:
    """Return what a house draws with everything off: chargers, a router and their filter capacitors."""
    parts = _Parts(rng, voltage)
    return parts.with_capacitor(parts.supply(parts.rating(8, 40), 15, 6, 0.005), parts.between(0.2, 0.8))
