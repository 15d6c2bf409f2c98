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


class Dice:
    """Random numbers, and the random shapes that several appliances share."""

    def __init__(self, seed: Sequence[int]) -> None:
        self.rng = np.random.default_rng(seed)

    def between(self, low: float, high: float) -> float:
        """Return a number with even odds over a range."""
        return float(self.rng.uniform(low, high))

    def scale(self, low: float, high: float) -> float:
        """Return a number whose logarithm has even odds over a range."""
        return float(np.exp(self.between(np.log(low), np.log(high))))

    def about(self, value: float, spread: float = 0.2) -> float:
        """Return a value times a log-normal factor."""
        return value * float(np.exp(self.rng.normal(0, spread)))

    def chance(self, probability: float) -> bool:
        """Return True with this probability."""
        return self.between(0, 1) < probability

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
        slope, settling = self.between(-0.2, 0.35), self.scale(1, 15)
        inrush = self.between(0, 1.5 if gentle else 3) * self.chance(0.6)

        def run(watts: float, minutes: float) -> Array:
            curve = _flat(watts, minutes)
            curve *= 1 + slope * np.exp(-np.arange(len(curve)) / (settling * TICKS))
            curve[0] *= 1 + self.between(0, inrush)
            return curve

        return run


@dataclass(frozen=True)
class _Habit:
    use: Callable[[], Array]
    uses_a_day: float = 0.0
    rest: Callable[[], float] | None = None
    """For an appliance under a thermostat: the minutes until its next use."""


def _flat(watts: float, minutes: float) -> Array:
    return np.full(max(1, int(minutes * TICKS)), float(watts))


def _fridge(dice: Dice) -> _Habit:
    watts, on, off, spread = dice.scale(55, 260), dice.scale(7, 50), dice.scale(14, 80), dice.between(0.03, 0.3)
    defrost_w, run = dice.scale(150, 480) * dice.chance(0.5), dice.compressor()

    def use() -> Array:
        if defrost_w and dice.chance(0.03):
            defrosting = [_flat(defrost_w, dice.between(10, 25)), _flat(0, dice.between(2, 8))]
            return np.concatenate([*defrosting, run(watts, 2.5 * on)])
        return run(watts, dice.about(on, spread) * (3 if dice.chance(0.05) else 1))

    return _Habit(use, rest=lambda: dice.about(off, spread))


def _kettle(dice: Dice) -> _Habit:
    watts, minutes = dice.between(1200, 3100), dice.between(1.2, 3.5)
    return _Habit(lambda: _flat(watts, dice.about(minutes, 0.35)), dice.scale(1.5, 9))


def _microwave(dice: Dice) -> _Habit:
    watts, minutes = dice.between(900, 1900), dice.between(1, 3)

    def use() -> Array:
        if dice.chance(0.15):
            return 40 + dice.cycling(watts, dice.scale(2, 40), dice.scale(0.15, 1), dice.scale(0.08, 0.4))
        curve = _flat(watts, dice.about(minutes, 0.9))
        return np.asarray(curve * (1 + 0.05 * np.exp(-np.arange(len(curve)) / (3 * TICKS))))

    return _Habit(use, dice.scale(1, 7))


def _shower(dice: Dice) -> _Habit:
    watts, minutes = dice.between(6500, 10_500), dice.between(4, 12)
    return _Habit(lambda: _flat(watts, dice.about(minutes, 0.4)), dice.scale(0.7, 3))


def _dishwasher(dice: Dice) -> _Habit:
    motor_w, idle, drying = dice.scale(45, 260), dice.between(0, 1), dice.between(2, 30)
    heater_w = dice.between(1700, 2400) if dice.chance(0.65) else dice.between(650, 1250)
    cycles = [
        [(dice.between(2, 22), dice.between(5, 24)) for _ in range(dice.rng.integers(2, 5))]
        for _ in range(dice.rng.integers(1, 3))
    ]

    def use() -> Array:
        parts = []
        for washing, heating in cycles[0 if dice.chance(0.7) else -1]:
            parts += [_flat(motor_w, dice.about(washing, 0.06) / 2), _flat(motor_w * idle, 2)]
            parts += [_flat(motor_w, dice.about(washing, 0.06)), _flat(motor_w + heater_w, dice.about(heating, 0.1))]
        watts = np.concatenate([*parts, _flat(motor_w * idle, drying), _flat(0.6 * motor_w, 2)])
        return np.asarray(dice.rng.normal(watts, 0.06 * motor_w))

    return _Habit(use, dice.scale(0.5, 2))


def _washing_machine(dice: Dice) -> _Habit:
    drum_w, spin_w, minutes = dice.scale(70, 600), dice.scale(250, 750), dice.scale(35, 130)
    heater_w = dice.between(1700, 2400) * dice.chance(0.72)

    def use() -> Array:
        ticks = int((dice.about(minutes, 0.3) + 10) * TICKS)
        turning = dice.rng.random(ticks) < dice.between(0.5, 1.3)
        watts = dice.wandering(dice.about(drum_w, 0.25) * turning, 0.3, 4)
        for share in (dice.between(0.45, 0.6), dice.between(0.65, 0.8), 0.9):
            start = int(share * ticks)
            spin = np.linspace(drum_w, spin_w * dice.between(0.6, 1.1), int(dice.between(2, 9) * TICKS))
            watts[start : start + len(spin)] = spin[: ticks - start]
            watts[max(0, start - 10) : start] *= 0.2
        heatings = [(dice.between(2, 9) * TICKS, dice.scale(4, 28))] * dice.chance(0.88)
        heatings += [(dice.between(0.2, 0.5) * ticks, dice.between(0.5, 3)) for _ in range(dice.rng.poisson(0.8))]
        for at, length in heatings:
            watts[int(at) : int(at + length * TICKS)] += heater_w
        return watts

    return _Habit(use, dice.scale(0.5, 2))


def _tumble_dryer(dice: Dice) -> _Habit:
    motor_w, heater_w = dice.between(130, 320), dice.scale(1400, 5500)
    warming, on, off = dice.between(4, 40), dice.scale(1, 8), dice.scale(0.7, 5)

    def use() -> Array:
        heat = [_flat(heater_w, dice.about(warming, 0.4)), dice.cycling(heater_w, dice.between(10, 60), on, off)]
        return np.asarray(motor_w + np.concatenate([*heat, _flat(0, dice.between(3, 10))]))

    return _Habit(use, dice.scale(0.5, 2))


def _oven(dice: Dice) -> _Habit:
    watts, fan_w = dice.scale(1500, 4500), dice.between(0, 70)
    warming, on, off = dice.between(5, 16), dice.scale(0.4, 3), dice.scale(1, 7)

    def use() -> Array:
        heat = [_flat(watts, dice.about(warming, 0.25)), dice.cycling(watts, dice.scale(8, 90), on, off)]
        return np.asarray(fan_w + np.concatenate(heat))

    return _Habit(use, dice.scale(0.5, 2))


def _stove(dice: Dice) -> _Habit:
    rings_w = [dice.scale(400, 2400) for _ in range(dice.rng.integers(1, 4))]

    def use() -> Array:
        watts = dice.rng.choice(rings_w)
        simmering = dice.cycling(watts, dice.scale(0.2, 70), dice.scale(0.15, 2.5), dice.scale(0.15, 2.5))
        return np.concatenate([_flat(watts, dice.scale(0.5, 10)), simmering])

    return _Habit(use, dice.scale(0.7, 3))


def _car(dice: Dice) -> _Habit:
    watts = dice.rng.choice([1400, 2300, 3300, 3600, 6600, 7200, 11_000]) * dice.between(0.93, 1.05)
    taper, minutes = dice.scale(0.3, 35), dice.scale(60, 220)

    def use() -> Array:
        ending = np.linspace(watts, 0, int(taper * TICKS) + 1 if dice.chance(0.7) else 1)
        starting = np.linspace(0, watts, dice.rng.integers(1, 9))
        return np.concatenate([starting, _flat(watts, dice.about(minutes, 0.5)), ending])

    return _Habit(use, dice.scale(0.5, 2))


def _heating_or_cooling(
    dice: Dice, low_w: float, high_w: float, *, motor: bool = True, inverters: float = 0.0, fans: float = 0.25
) -> _Habit:
    """`inverters` is the share of the type that drifts, and `fans` the share with a fan that leads or trails."""
    watts, on, off, spread = dice.scale(low_w, high_w), dice.scale(4, 60), dice.scale(6, 200), dice.between(0.1, 1)
    drift, second_stage = dice.between(0.1, 0.35) * dice.chance(inverters), dice.between(0.4, 1.8)
    staged, fan_w = dice.chance(0.4), watts * dice.between(0.1, 0.6)
    lead, trail = (_flat(fan_w, dice.between(0, 2.5)) if dice.chance(fans) else np.zeros(0) for _ in range(2))
    run = dice.compressor(gentle=True) if motor else _flat

    def use() -> Array:
        stage_w = watts * (second_stage if staged and dice.chance(0.3) else 1)
        return np.concatenate([lead, dice.wandering(run(stage_w, dice.about(on, spread)), drift, 8), trail])

    return _Habit(use, rest=lambda: dice.about(off, spread) if dice.chance(0.93) else dice.between(200, 900))


def _anything(dice: Dice) -> _Habit:
    states = [
        (dice.scale(30, 2500), dice.scale(0.7, 120), dice.between(0, 0.2) * dice.chance(0.4))
        for _ in range(dice.rng.choice([1, 1, 1, 2, 3, 4]))
    ]
    spread, pulses = dice.between(0.05, 1.1), (dice.scale(0.2, 6), dice.scale(0.2, 8)) if dice.chance(0.2) else None

    def state(watts: float, minutes: float, drift: float) -> Array:
        minutes = dice.about(minutes, spread)
        curve = dice.cycling(watts, 2 * minutes, *pulses) if pulses and watts > 300 else _flat(watts, minutes)
        return dice.wandering(curve, drift, 1.5)

    return _Habit(lambda: np.concatenate([state(*each) for each in states]), dice.scale(0.7, 14))


_MAKERS: dict[str, tuple[float, Callable[[Dice], _Habit]]] = {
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
    dice, odds = Dice(seed), np.array([odds for odds, _ in _MAKERS.values()])
    kind = kind or str(dice.rng.choice(list(_MAKERS), p=odds / odds.sum()))
    habit, watts = _MAKERS[kind][1](dice), np.zeros(MINUTES * TICKS)
    at = int(dice.between(0, 60 if habit.rest else 1000 / habit.uses_a_day) * TICKS)
    while at < len(watts):
        use = habit.use() * dice.about(1, 0.025)
        watts[at : at + len(use)] = use[: len(watts) - at]
        rest = habit.rest() if habit.rest else 3 + dice.rng.gamma(1.5, DAY / habit.uses_a_day / 1.5)
        at += len(use) + int(rest * TICKS) + 1
    return (watts.clip(0) * dice.rng.normal(1, dice.between(0, 0.015), len(watts))).astype(np.float32), kind
