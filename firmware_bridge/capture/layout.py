"""Which channels hold the legs of the supply and the generators, and which voltage goes with each clamp.

    voltage=0+2,current=1+3                 two legs, each with its own voltage
    voltage=0,current=1+2+3,wiring=three    one voltage, delayed by 120° and 240° for the other legs
    voltage=0,current=1,solar=2             a clamp on the inverter too

A device reads `Layout.channels`, and `Layout.block` pairs them up.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from firmware_bridge.core.samples import Block, Leg, Samples

MAX_LEGS = 3
GENERATORS = ("solar", "battery")
NET = "net"
"""In place of a generator's channel: the house has one, but it has no clamp."""
_LAGS_DEG = {"split": (0, 180), "three": (0, 120, 240)}


@dataclass(frozen=True)
class Clamp:
    """A current channel and its voltage channel, each by the name that the source knows it by."""

    name: str
    """For messages: `leg 2`, `solar` or `battery`."""
    voltage: str
    current: str
    lag_deg: int = 0
    """How far the voltage of this clamp's wire is behind the one that its voltage channel measures."""

    def __str__(self) -> str:
        return f"{self.name} (voltage {self.voltage}, current {self.current})"


@dataclass(frozen=True)
class Layout:
    """The clamps of one source, in the order of `Block.clamps`."""

    legs: tuple[Clamp, ...]
    generators: tuple[Clamp, ...] = ()
    net: bool = False
    """Whether the house has solar panels or a battery with no clamp of their own."""

    @classmethod
    def parse(cls, options: Mapping[str, str]) -> "Layout":
        """Read the options `voltage` and `current` and, where given, `wiring`, `solar` and `battery`.

        Raises:
            ValueError: if they do not pair up. The message says how to write them.
        """
        voltages, currents = _listed(options["voltage"]), _listed(options["current"])
        stated = {kind: _listed(options[kind]) for kind in GENERATORS if options.get(kind)}
        clamped = {kind: names for kind, names in stated.items() if names[0].lower() != NET}
        extra = sum(map(len, clamped.values()))
        # Voltages beyond those of the legs are the generators' own, if there is one for each.
        own = voltages[len(currents) :] if len(voltages) == len(currents) + extra else []
        legs = _legs(voltages[: len(voltages) - len(own)], currents, options.get("wiring", "").lower())
        generators: list[Clamp] = []
        for kind, names in clamped.items():
            for number, name in enumerate(names):
                generators += [Clamp(kind, own.pop(0), name)] if own else _on_a_leg(kind, name, number, legs)
        currents += [name.partition("@")[0].strip() for names in clamped.values() for name in names]
        for name in currents:
            if name in voltages:
                raise ValueError(f"voltage and current are both channel {name}; set both")
            if currents.count(name) > 1:
                raise ValueError(f"channel {name} is listed as two clamps; list each clamp once")
        return cls(legs, tuple(generators), len(clamped) < len(stated))

    @classmethod
    def in_pairs(cls, legs: int, generators: int = 0) -> "Layout":
        """Return the layout of channels that go voltage, current, voltage, current, with the supply first."""
        names = [*(f"leg {number + 1}" for number in range(legs)), *["generator"] * generators]
        clamps = tuple(Clamp(name, str(2 * at), str(2 * at + 1)) for at, name in enumerate(names))
        return cls(clamps[:legs], clamps[legs:])

    @property
    def clamps(self) -> tuple[Clamp, ...]:
        """The legs, then the generators."""
        return self.legs + self.generators

    @property
    def channels(self) -> tuple[str, ...]:
        """Each channel that must be read, once."""
        return tuple(dict.fromkeys(name for clamp in self.clamps for name in (clamp.voltage, clamp.current)))

    def paired_options(self) -> str:
        """Return the options that read these clamps back from the rows of `Block.rows`, saved as channels."""
        lists: dict[str, list[str]] = {"voltage": [], "current": []}
        for at, clamp in enumerate(self.clamps):
            lists["voltage"].append(str(2 * at))
            generator = "solar" if clamp.name == "solar" else "battery"
            kind = "current" if at < len(self.legs) else generator
            lists.setdefault(kind, []).append(str(2 * at + 1))
        if self.net:
            lists.setdefault("battery" if "solar" in lists else "solar", [NET])
        return ",".join(f"{option}={'+'.join(names)}" for option, names in lists.items())

    def block(self, rows: Sequence[Samples], lost_s: float = 0.0) -> Block:
        """Pair up `rows`, which hold the samples of each of `channels` in turn."""
        named = dict(zip(self.channels, rows, strict=True))
        clamps = [Leg(named[clamp.voltage], named[clamp.current]) for clamp in self.clamps]
        return Block.of(clamps[: len(self.legs)], clamps[len(self.legs) :], lost_s)


def _listed(text: str) -> list[str]:
    return [name.strip() for name in text.split("+")]


def _legs(voltages: Sequence[str], currents: Sequence[str], wiring: str) -> tuple[Clamp, ...]:
    if wiring and wiring not in _LAGS_DEG:
        raise ValueError(f"wiring must be split or three, not {wiring!r}")
    if len(currents) > MAX_LEGS:
        raise ValueError(f"current= lists {len(currents)} clamps, and a supply has at most {MAX_LEGS} legs")
    if wiring and not 2 <= len(currents) <= len(_LAGS_DEG[wiring]):
        example = "+".join(str(number + 1) for number in range(len(_LAGS_DEG[wiring])))
        raise ValueError(f"wiring={wiring} needs a clamp on each leg, as in current={example}")
    if len(voltages) == len(currents):
        pairs = [(voltage, 0) for voltage in voltages]
    elif len(voltages) > 1:
        raise ValueError(
            f"voltage= lists {len(voltages)} channels and current= lists {len(currents)}; "
            "give one voltage for each clamp, or one for all"
        )
    elif wiring:
        pairs = [(voltages[0], lag_deg) for lag_deg in _LAGS_DEG[wiring]]
    else:
        raise ValueError("one voltage serves several clamps, so add wiring=split or wiring=three")
    return tuple(Clamp(f"leg {at + 1}", pairs[at][0], current, pairs[at][1]) for at, current in enumerate(currents))


def _on_a_leg(kind: str, text: str, number: int, legs: Sequence[Clamp]) -> list[Clamp]:
    """Place the `number`th clamp of a generator: on the leg of that number, or as `CHANNEL@LEG` says."""
    channel, _, where = (part.strip() for part in text.partition("@"))
    if where.lower() == "all":  # A balanced inverter gives each leg what the clamp sees on the first.
        return [replace(legs[0], name=kind, current=channel)] * len(legs)
    if where and where not in [str(at + 1) for at in range(len(legs))]:
        raise ValueError(f"{kind}={text} names no leg; after the @ comes a number from 1 to {len(legs)}, or all")
    leg = int(where) - 1 if where else number % len(legs)
    return [replace(legs[leg], name=kind, current=channel)]
