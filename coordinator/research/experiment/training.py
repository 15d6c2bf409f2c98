"""One trial's training: through the real protocol for a federated row, and with none for a baseline."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from coordinator.config.settings import Rules
from coordinator.config.toml_files import overlay
from coordinator.methods import aggregator_for
from coordinator.methods.base import Fleet
from coordinator.research.experiment.deal import Deal
from coordinator.research.experiment.plain import PlainFleet
from coordinator.research.experiment.plan import Entry, RoundSettings
from coordinator.research.experiment.used import Used, merged, once
from coordinator.research.simulation.embedded import FAULTLESS, EmbeddedFleet, Holder
from coordinator.rounds.pacing import campaign_cost
from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.privacy import epsilon_of
from edge_sdk.methods.base import Learner
from firmware_bridge.core.errors import SettingError

USUAL_FLOOR = 3
"""Of meters in a sum, as in a real fleet."""
_METERS_LOG = logging.getLogger("edge_sdk.fleet.participation")


Connect = Callable[[str, Mapping[str, Any], Deal, Sequence[Holder], Rules], EmbeddedFleet]


def in_memory(
    method: str, settings: Mapping[str, Any], deal: Deal, holders: Sequence[Holder], rules: Rules
) -> EmbeddedFleet:
    """Join the meters by a link in memory."""
    return EmbeddedFleet.of(method, settings, deal.fleet, holders, rules)


@dataclass(frozen=True)
class Seat:
    """Where one meter's model comes from."""

    fleet: PlainFleet | EmbeddedFleet
    group: str
    holder: int

    @property
    def learner(self) -> Learner[Any]:
        """The method's meter half, with the group's newest model."""
        return self.fleet.learner(self.group)

    @property
    def personal(self) -> Arrays:
        """What the meter keeps to itself."""
        return self.fleet.personal(self.holder)


def settings_used(seats: Sequence[Seat], dealt: Fleet | None = None) -> Used:
    """Return the settings in the models that these meters hold, and the rules of their fleet, if they have one."""
    who: dict[str, Any] = {"meters": len(seats), "groups": list(dict.fromkeys(seat.group for seat in seats))}
    if isinstance(fleet := seats[0].fleet, EmbeddedFleet):
        rules = fleet.simulated.settings.fleet
        who |= {"min_meters": rules.min_meters, "participation": rules.participation}
    headers = [seat.learner.header for seat in seats]
    chosen = [aggregator_for(h.method, h.settings).chosen(dealt, h.group) if dealt else {} for h in headers]
    return merged(once(method=h.settings | each, fleet=who) for h, each in zip(headers, chosen, strict=True))


class Training:
    """The meters of a deal, learning as one row of the table says."""

    def __init__(self, entry: Entry, deal: Deal, rounds: RoundSettings, connect: Connect) -> None:
        self._entry, self._deal, self._rounds, self._connect = entry, deal, rounds, connect
        self.notes: list[str] = []
        self.seats = {"federated": self._together, "local": self._apart, "central": self._central}[entry.mode]()
        self._fleets = list(dict.fromkeys(seat.fleet for seat in self.seats))

    def rounds(self) -> Iterator[None]:
        """Train to the end, pausing after each round."""
        meters = [meter for fleet in self._fleets if isinstance(fleet, EmbeddedFleet) for meter in fleet.meters]
        _METERS_LOG.addFilter(_has_traceback)  # What every meter would say in every round becomes one note.
        try:
            for _ in zip_longest(*(fleet.rounds() for fleet in self._fleets)):
                problems = {f"A meter {meter.node.round_problem}" for meter in meters if meter.node.round_problem}
                self.notes += sorted(problems.difference(self.notes))
                yield
        finally:
            _METERS_LOG.removeFilter(_has_traceback)

    @property
    def meter_bytes(self) -> tuple[int, ...]:
        """Sent plus received, for each meter; nothing for a baseline."""
        return self._fleets[0].meter_bytes

    def _together(self) -> list[Seat]:
        deal = self._deal
        holders = [deal.holder(*each) for each in zip(deal.groups, deal.partition.train, strict=True)]
        rules, notes = trial_rules(self._entry.method, holders, self._rounds)
        fleet = self._connect(self._entry.method, self._fitting_settings(), deal, holders, rules)
        self.notes += notes + noise_notes(self._entry, len(holders))
        return [Seat(fleet, group, meter) for meter, group in enumerate(deal.groups)]

    def _apart(self) -> list[Seat]:
        meters = zip(self._deal.groups, self._deal.partition.train, strict=True)
        return [self._in_one_place(group, [rows]) for group, rows in meters]

    def _central(self) -> list[Seat]:
        """Train the widest network of each feature map on everyone's examples."""
        groups, partition = self._deal.fleet.groups, self._deal.partition
        # Statistics add up to those of the pooled examples, and each house's examples keep their weights.
        alone = aggregator_for(self._entry.method, self._entry.settings | self._entry.aggregator().by_itself)
        parts = partition.train if alone.deterministic else [partition.training]
        by_width = sorted(groups, key=lambda name: groups[name].profile.width)
        widest = {groups[name].features.key: name for name in by_width}
        seats = {key: self._in_one_place(name, parts) for key, name in widest.items()}
        return [seats[groups[name].features.key] for name in self._deal.groups]

    def _in_one_place(self, group: str, parts: Sequence[Array]) -> Seat:
        settings = overlay(self._entry.settings, self._entry.aggregator().by_itself)
        holders = [self._deal.holder(group, rows) for rows in parts]
        return Seat(PlainFleet(self._entry.method, settings, self._deal.fleet_of(group), holders), group, 0)

    def _fitting_settings(self) -> dict[str, Any]:
        """Return the row's settings, with any floor of examples or holders that the user left open lowered to fit."""
        deal, groups = self._deal, []
        for group in deal.fleet.groups:
            rows = [rows for g, rows in zip(deal.groups, deal.partition.train, strict=True) if g == group]
            counts = np.array([np.bincount(deal.y[own], minlength=len(deal.fleet.vocabulary)) for own in rows])
            groups.append((counts, deal.fleet_of(group)))
        lowered, notes = lowered_floors(self._entry, groups)
        self.notes += notes
        return self._entry.settings | lowered


def _has_traceback(record: logging.LogRecord) -> bool:
    return bool(record.exc_info)


def lowered_floors(entry: Entry, groups: Sequence[tuple[Array, Fleet]]) -> tuple[dict[str, Any], list[str]]:
    """Return the floors that a row must lower, and a note on each, given each group's examples by meter and class."""
    needed = [entry.aggregator().lowered_floors(counts, fleet) for counts, fleet in groups]
    lowered = {name: value for each in needed for name, value in each.items() if name not in entry.settings}
    return lowered, [
        f"{entry.method}.{name} is lowered to {value}: a real fleet would wait for more examples."
        for name, value in lowered.items()
    ]


def noise_notes(entry: Entry, homes: int) -> list[str]:
    """Return what a reader should know of a row's noise, if it has any."""
    if not (aggregator := entry.aggregator()).private:
        return []
    epsilon = epsilon_of(campaign_cost(aggregator, [math.inf] * homes, homes))
    few = f" It needs about {aggregator.homes_needed} homes to learn through the default noise."
    noise = f"{entry.name} has privacy noise, which no seed fixes, at ε = {epsilon:.2g} for each household."
    return [noise + few * (homes < aggregator.homes_needed)]


def trial_rules(method: str, holders: Sequence[Holder], rounds: RoundSettings) -> tuple[Rules, list[str]]:
    """Return the rules of a trial's fleet, with a note if its floor of meters had to be lower than a real one's."""
    sizes = Counter(holder.group for holder in holders if len(holder.examples))
    if sizes.total() < 2:
        raise SettingError(f"{method} needs two meters or more with examples; use --method central for one")
    floor, notes = rounds.min_meters or min(max(min(sizes.values()), 2), USUAL_FLOOR), []
    if floor < USUAL_FLOOR:
        notes.append(
            f"fleet.min_meters is lowered to {floor}. A real fleet needs {USUAL_FLOOR} meters in a sum, "
            "to hide each one's part."
        )
    if floor > sizes.total():
        raise SettingError(f"fleet.min_meters is {floor}, and only {sizes.total()} meters have examples")
    if small := [group for group, size in sizes.items() if size < floor]:
        notes.append(
            f"Too few meters for a sum of their own: {', '.join(small)}. Each group needs {floor}; give more "
            "--meters with --split iid or dirichlet, or name fewer signatures, encoders and widths."
        )
    rules = replace(FAULTLESS, min_meters=floor, participation=rounds.participation, max_cohort=20_000)
    return rules, notes
