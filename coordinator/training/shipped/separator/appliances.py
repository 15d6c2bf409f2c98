"""Random appliances of each type, as four days of watts at ten seconds.

A maker draws what is fixed about one appliance, such as the size of its heater, and returns how each use of it varies.
When the separator gets some kind of appliance wrong, add that kind here and train again.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.methods.separator.network import DAY
from edge_sdk.methods.separator.summary import TICKS
from edge_sdk.methods.separator.types import OTHER

MINUTES = 4 * DAY


class Sampler:
    """Random numbers, and the random shapes that several appliances share."""

    def __init__(self, seed: Sequence[int]) -> None:
        self.rng = np.random.default_rng(seed)

    def uniform(self, low: float, high: float) -> float:
        """Return a number with even odds over a range."""
        return float(self.rng.uniform(low, high))

    def log_uniform(self, low: float, high: float) -> float:
        """Return a number whose logarithm has even odds over a range."""
        return float(np.exp(self.uniform(np.log(low), np.log(high))))

    def about(self, value: float, spread: float = 0.2) -> float:
        """Return a value times a log-normal factor."""
        return value * float(np.exp(self.rng.normal(0, spread)))

    def chance(self, probability: float) -> bool:
        """Return True with this probability."""
        return self.uniform(0, 1) < probability

    def wandering(self, watts: Array, share: float, minutes: float) -> Array:
        """Return watts that drift by a share of their size, and turn about once in so many minutes."""
        knots = self.rng.normal(1, share, int(len(watts) / (minutes * TICKS)) + 2).clip(0.1)
        return np.asarray(watts * np.interp(np.linspace(0, len(knots) - 1, len(watts)), range(len(knots)), knots))

    def cycling(self, watts: float, minutes: float, on: float, off: float) -> Array:
        """Return a load that a thermostat keeps on and off for about so many minutes each."""
        parts, ticks = list[Array](), max(1, int(minutes * TICKS))
        while sum(map(len, parts)) < ticks:
            parts += [_flat(watts, self.about(on)), _flat(0, self.about(off))]
        return np.concatenate(parts)[:ticks]

    def compressor(self, *, gentle: bool = False) -> Callable[[float, float], Array]:
        """Return a motor's run by its watts and minutes. It may start with a surge, and it settles as it warms."""
        slope, warming = self.uniform(-0.2, 0.35), self.log_uniform(1, 15)
        inrush = self.uniform(0, 1.5 if gentle else 3) * self.chance(0.6)

        def run(watts: float, minutes: float) -> Array:
            curve = _flat(watts, minutes)
            curve *= 1 + slope * np.exp(-np.arange(len(curve)) / (warming * TICKS))
            curve[0] *= 1 + self.uniform(0, inrush)
            return curve

        return run


@dataclass(frozen=True)
class _Usage:
    use: Callable[[], Array]
    uses_a_day: float = 0.0
    rest: Callable[[], float] | None = None
    """For an appliance under a thermostat: the minutes until its next use."""


def _flat(watts: float, minutes: float) -> Array:
    return np.full(max(1, int(minutes * TICKS)), float(watts))


def _fridge(draw: Sampler) -> _Usage:
    watts, on, off, spread = (
        draw.log_uniform(55, 260),
        draw.log_uniform(7, 50),
        draw.log_uniform(14, 80),
        draw.uniform(0.03, 0.3),
    )
    defrost_w, run = draw.log_uniform(150, 480) * draw.chance(0.5), draw.compressor()

    def use() -> Array:
        if defrost_w and draw.chance(0.03):
            defrosting = [_flat(defrost_w, draw.uniform(10, 25)), _flat(0, draw.uniform(2, 8))]
            return np.concatenate([*defrosting, run(watts, 2.5 * on)])
        return run(watts, draw.about(on, spread) * (3 if draw.chance(0.05) else 1))

    return _Usage(use, rest=lambda: draw.about(off, spread))


def _kettle(draw: Sampler) -> _Usage:
    watts, minutes = draw.uniform(1200, 3100), draw.uniform(1.2, 3.5)
    return _Usage(lambda: _flat(watts, draw.about(minutes, 0.35)), draw.log_uniform(1.5, 9))


def _microwave(draw: Sampler) -> _Usage:
    watts, minutes = draw.uniform(900, 1900), draw.uniform(1, 3)

    def use() -> Array:
        if draw.chance(0.15):
            return 40 + draw.cycling(
                watts, draw.log_uniform(2, 40), draw.log_uniform(0.15, 1), draw.log_uniform(0.08, 0.4)
            )
        curve = _flat(watts, draw.about(minutes, 0.9))
        return np.asarray(curve * (1 + 0.05 * np.exp(-np.arange(len(curve)) / (3 * TICKS))))

    return _Usage(use, draw.log_uniform(1, 7))


def _shower(draw: Sampler) -> _Usage:
    watts, minutes = draw.uniform(6500, 10_500), draw.uniform(4, 12)
    return _Usage(lambda: _flat(watts, draw.about(minutes, 0.4)), draw.log_uniform(0.7, 3))


def _dishwasher(draw: Sampler) -> _Usage:
    motor_w, idle, drying = draw.log_uniform(45, 260), draw.uniform(0, 1), draw.uniform(2, 30)
    heater_w = draw.uniform(1700, 2400) if draw.chance(0.65) else draw.uniform(650, 1250)
    cycles = [
        [(draw.uniform(2, 22), draw.uniform(5, 24)) for _ in range(draw.rng.integers(2, 5))]
        for _ in range(draw.rng.integers(1, 3))
    ]

    def use() -> Array:
        parts = []
        for washing, heating in cycles[0 if draw.chance(0.7) else -1]:
            parts += [_flat(motor_w, draw.about(washing, 0.06) / 2), _flat(motor_w * idle, 2)]
            parts += [_flat(motor_w, draw.about(washing, 0.06)), _flat(motor_w + heater_w, draw.about(heating, 0.1))]
        watts = np.concatenate([*parts, _flat(motor_w * idle, drying), _flat(0.6 * motor_w, 2)])
        return np.asarray(draw.rng.normal(watts, 0.06 * motor_w))

    return _Usage(use, draw.log_uniform(0.5, 2))


def _washing_machine(draw: Sampler) -> _Usage:
    drum_w, spin_w, minutes = draw.log_uniform(70, 600), draw.log_uniform(250, 750), draw.log_uniform(35, 130)
    heater_w = draw.uniform(1700, 2400) * draw.chance(0.72)

    def use() -> Array:
        ticks = int((draw.about(minutes, 0.3) + 10) * TICKS)
        turning = draw.rng.random(ticks) < draw.uniform(0.5, 1.3)
        watts = draw.wandering(draw.about(drum_w, 0.25) * turning, 0.3, 4)
        for share in (draw.uniform(0.45, 0.6), draw.uniform(0.65, 0.8), 0.9):
            start = int(share * ticks)
            spin = np.linspace(drum_w, spin_w * draw.uniform(0.6, 1.1), int(draw.uniform(2, 9) * TICKS))
            watts[start : start + len(spin)] = spin[: ticks - start]
            watts[max(0, start - 10) : start] *= 0.2
        heatings = [(draw.uniform(2, 9) * TICKS, draw.log_uniform(4, 28))] * draw.chance(0.88)
        heatings += [(draw.uniform(0.2, 0.5) * ticks, draw.uniform(0.5, 3)) for _ in range(draw.rng.poisson(0.8))]
        for at, length in heatings:
            watts[int(at) : int(at + length * TICKS)] += heater_w
        return watts

    return _Usage(use, draw.log_uniform(0.5, 2))


def _tumble_dryer(draw: Sampler) -> _Usage:
    motor_w, heater_w = draw.uniform(130, 320), draw.log_uniform(1400, 5500)
    warming, on, off = draw.uniform(4, 40), draw.log_uniform(1, 8), draw.log_uniform(0.7, 5)

    def use() -> Array:
        heat = [_flat(heater_w, draw.about(warming, 0.4)), draw.cycling(heater_w, draw.uniform(10, 60), on, off)]
        return np.asarray(motor_w + np.concatenate([*heat, _flat(0, draw.uniform(3, 10))]))

    return _Usage(use, draw.log_uniform(0.5, 2))


def _oven(draw: Sampler) -> _Usage:
    watts, fan_w = draw.log_uniform(1500, 4500), draw.uniform(0, 70)
    warming, on, off = draw.uniform(5, 16), draw.log_uniform(0.4, 3), draw.log_uniform(1, 7)

    def use() -> Array:
        heat = [_flat(watts, draw.about(warming, 0.25)), draw.cycling(watts, draw.log_uniform(8, 90), on, off)]
        return np.asarray(fan_w + np.concatenate(heat))

    return _Usage(use, draw.log_uniform(0.5, 2))


def _stove(draw: Sampler) -> _Usage:
    rings_w = [draw.log_uniform(400, 2400) for _ in range(draw.rng.integers(1, 4))]

    def use() -> Array:
        watts = draw.rng.choice(rings_w)
        simmering = draw.cycling(
            watts, draw.log_uniform(0.2, 70), draw.log_uniform(0.15, 2.5), draw.log_uniform(0.15, 2.5)
        )
        return np.concatenate([_flat(watts, draw.log_uniform(0.5, 10)), simmering])

    return _Usage(use, draw.log_uniform(0.7, 3))


def _car(draw: Sampler) -> _Usage:
    watts = draw.rng.choice([1400, 2300, 3300, 3600, 6600, 7200, 11_000]) * draw.uniform(0.93, 1.05)
    taper, minutes = draw.log_uniform(0.3, 35), draw.log_uniform(60, 220)

    def use() -> Array:
        ending = np.linspace(watts, 0, int(taper * TICKS) + 1 if draw.chance(0.7) else 1)
        starting = np.linspace(0, watts, draw.rng.integers(1, 9))
        return np.concatenate([starting, _flat(watts, draw.about(minutes, 0.5)), ending])

    return _Usage(use, draw.log_uniform(0.5, 2))


def _heating_or_cooling(
    draw: Sampler, low_w: float, high_w: float, *, motor: bool = True, inverters: float = 0.0, fans: float = 0.25
) -> _Usage:
    """`inverters` is the share of the type that drifts, and `fans` the share with a fan that leads or trails."""
    watts, on, off, spread = (
        draw.log_uniform(low_w, high_w),
        draw.log_uniform(4, 60),
        draw.log_uniform(6, 200),
        draw.uniform(0.1, 1),
    )
    drift, second_stage = draw.uniform(0.1, 0.35) * draw.chance(inverters), draw.uniform(0.4, 1.8)
    staged, fan_w = draw.chance(0.4), watts * draw.uniform(0.1, 0.6)
    lead, trail = (_flat(fan_w, draw.uniform(0, 2.5)) if draw.chance(fans) else np.zeros(0) for _ in range(2))
    run = draw.compressor(gentle=True) if motor else _flat

    def use() -> Array:
        stage_w = watts * (second_stage if staged and draw.chance(0.3) else 1)
        return np.concatenate([lead, draw.wandering(run(stage_w, draw.about(on, spread)), drift, 8), trail])

    return _Usage(use, rest=lambda: draw.about(off, spread) if draw.chance(0.93) else draw.uniform(200, 900))


def _anything(draw: Sampler) -> _Usage:
    states = [
        (draw.log_uniform(30, 2500), draw.log_uniform(0.7, 120), draw.uniform(0, 0.2) * draw.chance(0.4))
        for _ in range(draw.rng.choice([1, 1, 1, 2, 3, 4]))
    ]
    spread, pulses = (
        draw.uniform(0.05, 1.1),
        (draw.log_uniform(0.2, 6), draw.log_uniform(0.2, 8)) if draw.chance(0.2) else None,
    )

    def state(watts: float, minutes: float, drift: float) -> Array:
        minutes = draw.about(minutes, spread)
        curve = draw.cycling(watts, 2 * minutes, *pulses) if pulses and watts > 300 else _flat(watts, minutes)
        return draw.wandering(curve, drift, 1.5)

    return _Usage(lambda: np.concatenate([state(*each) for each in states]), draw.log_uniform(0.7, 14))


_MAKERS: dict[str, tuple[float, Callable[[Sampler], _Usage]]] = {
    OTHER: (5, _anything),
    "fridge": (1.3, _fridge),
    "kettle": (1, _kettle),
    "microwave": (1.5, _microwave),
    "electric shower": (0.4, _shower),
    "dishwasher": (1.7, _dishwasher),
    "washing machine": (2, _washing_machine),
    "tumble dryer": (1, _tumble_dryer),
    "oven": (1, _oven),
    "stove": (1.2, _stove),
    "EV charger": (0.7, _car),
    "air conditioner": (1.3, partial(_heating_or_cooling, low_w=450, high_w=4500, inverters=0.4)),
    "furnace": (1.3, partial(_heating_or_cooling, low_w=110, high_w=800, fans=0.75)),
    "heat pump": (1, partial(_heating_or_cooling, low_w=500, high_w=3500, inverters=0.4)),
    "water heater": (0.6, partial(_heating_or_cooling, low_w=1200, high_w=4600, motor=False)),
    "electric heater": (1, partial(_heating_or_cooling, low_w=400, high_w=3000, motor=False)),
}
"""Each type, with how often it is drawn."""


def random_appliance(seed: Sequence[int], kind: str = "") -> tuple[Array, str]:
    """Return an appliance's watts in each tick of `MINUTES`, and its type, which is random unless it is given."""
    draw, odds = Sampler(seed), np.array([odds for odds, _ in _MAKERS.values()])
    kind = kind or str(draw.rng.choice(list(_MAKERS), p=odds / odds.sum()))
    usage, watts = _MAKERS[kind][1](draw), np.zeros(MINUTES * TICKS)
    at = int(draw.uniform(0, 60 if usage.rest else 1000 / usage.uses_a_day) * TICKS)
    while at < len(watts):
        use = usage.use() * draw.about(1, 0.025)
        watts[at : at + len(use)] = use[: len(watts) - at]
        rest = usage.rest() if usage.rest else 3 + draw.rng.gamma(1.5, DAY / usage.uses_a_day / 1.5)
        at += len(use) + int(rest * TICKS) + 1
    return (watts.clip(0) * draw.rng.normal(1, draw.uniform(0, 0.015), len(watts))).astype(np.float32), kind
