"""Ideal appliances, a circuit that switches them on cue, and a meter whose clock follows the samples."""

from dataclasses import dataclass

import numpy as np

from edge_sdk.app.meter import Meter
from edge_sdk.core.observation import Observation
from edge_sdk.ledger.bookkeeper import flows_w
from edge_sdk.nilm.records.clock import MeterClock
from firmware_bridge.core.recorded import PowerSeries
from firmware_bridge.core.samples import Block

VOLTS, HERTZ = 230.0, 50.0
NOON_S = 1_800_014_400.0
AWKWARD_NAMES = ("<script>alert(1)</script>", "a/b#", "=1+1", "Kühlschrank")


@dataclass(frozen=True)
class Appliance:
    watts: float
    lag_rad: float = 0.0
    third: float = 0.0

    def current(self, phase):
        peak = np.sqrt(2) * self.watts / VOLTS / np.cos(self.lag_rad)
        return peak * (np.sin(phase - self.lag_rad) - self.third * np.sin(3 * phase))

    def seen(self, scale=1.0):
        phase = np.tile(np.arange(64) / 64 * 2 * np.pi, (5, 1))
        return Observation(np.sqrt(2) * VOLTS * np.sin(phase), scale * self.current(phase), HERTZ)


KETTLE = Appliance(2000)
HEATER = Appliance(900)
FRIDGE = Appliance(120, lag_rad=0.8)
LAPTOP = Appliance(60, lag_rad=-0.2, third=0.9)
VACUUM = Appliance(700, lag_rad=0.25, third=0.2)


class Circuit:
    """A source. Each use is an appliance, and the seconds at which it goes on and off."""

    sample_rate = 2000.0

    def __init__(self, seconds, *uses, standby_w=8.0):
        self.seconds, self.uses = seconds, [(Appliance(standby_w), 0, np.inf), *uses]
        self.played_s = 0.0

    def blocks(self):
        rng = np.random.default_rng(0)
        for start_s in range(self.seconds):
            time_s = start_s + np.arange(self.sample_rate) / self.sample_rate
            phase = 2 * np.pi * HERTZ * time_s
            current = rng.normal(0, 0.002, len(time_s))
            for appliance, on_s, off_s in self.uses:
                current += appliance.current(phase) * ((on_s <= time_s) & (time_s < off_s))
            self.played_s = start_s + 1.0
            yield Block((np.sqrt(2) * VOLTS * np.sin(phase)).astype("f4"), current.astype("f4"))

    def pcm(self):
        """Return the samples as `PCM_OPTIONS` describes them."""
        scans = [np.column_stack([block.voltage / 400, block.current / 30]) for block in self.blocks()]
        return np.rint(np.concatenate(scans) * 32767).astype("<i2").tobytes()


PCM_OPTIONS = "rate=2000,volts_full_scale=400,amps_full_scale=30"


def meter_on(store, circuit, start_s=NOON_S):
    return Meter(store, MeterClock(lambda: start_s + circuit.played_s, lambda: circuit.played_s))


def kwh(watts, seconds):
    return watts * seconds / 3.6e6


def pulses(seconds, *uses, period_s=1, standby_w=100.0):
    """Return watts. Each use is its watts, and the seconds at which it goes on and off."""
    times_s = np.arange(0, seconds, period_s)
    return standby_w + sum(watts * ((on_s <= times_s) & (times_s < off_s)) for watts, on_s, off_s in uses)


def series(seconds, *uses, period_s=10, start_s=NOON_S):
    return PowerSeries("house", start_s, period_s, pulses(seconds, *uses, period_s=period_s).astype("f4"), {})


def book(ledger, at_s, power_w, **appliances_w):
    """Add an hour's energy to the quarter hour of a Unix time."""
    grid_w, none = np.array([power_w], float), np.array([np.nan])
    flows = flows_w(grid_w.clip(0), (-grid_w).clip(0), none, sum(appliances_w.values()), 0)
    ledger.add(int(at_s // 900), {name: watts / 1000 for name, watts in (flows | appliances_w).items()})


def house(days=2, seed=0):
    """Return a simulated house's watts at ten seconds: `standby`, a `fridge`, a `kettle` and a `dishwasher`."""
    rng, minute = np.random.default_rng(seed), np.arange(days * 8640) / 6
    of_day, since_on = minute % 1440, minute % 52
    wash = of_day - 600

    def during(clock, *spans):
        return sum((start <= clock) & (clock < stop) for start, stop in spans)

    return {
        "standby": 110 + rng.normal(0, 2, len(minute)) + 45 * during(of_day, (300, 520), (900, 1150)),
        "fridge": (since_on < 20) * (88 + 14 * np.exp(-since_on / 4)),
        "kettle": 2400.0 * during(of_day, (180, 183), (421, 423.5), (840, 843), (1201, 1204)),
        "dishwasher": 115.0 * during(wash, (0, 80)) + 2150.0 * during(wash, (8, 24), (62, 77)),
    }


def as_series(watts, period_s=10, start_s=NOON_S, **submeters_w):
    """Return watts at ten seconds as a series of their means over a period."""

    def means(each):
        fine = np.repeat(each, 10)
        return fine[: len(fine) // period_s * period_s].reshape(-1, period_s).mean(axis=1).astype("f4")

    return PowerSeries("house", start_s, period_s, means(watts), {name: means(w) for name, w in submeters_w.items()})
