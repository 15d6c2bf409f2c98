"""One trial's training, for either kind of study: through the real protocol for a federated row, and plainly otherwise.

    federated  one simulated fleet of all the meters, with secure sums
    local      a `PlainFleet` for each meter
    central    a `PlainFleet` with everyone's examples, for each feature map

Whichever it is, each meter ends with a `MeterModel`, which the study then tests.
"""

import logging
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from coordinator.config.settings import Rules
from coordinator.research.experiment.plan import Entry, RoundSettings
from coordinator.research.experiment.study import SettingsUsed, TrialResult, merged
from coordinator.research.simulation.embedded import FAULTLESS, EmbeddedFleet, Holder
from coordinator.research.simulation.plain import PlainFleet
from coordinator.rounds.pacing import job_cost
from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.privacy import epsilon_of
from edge_sdk.methods import configured
from edge_sdk.methods.base import Fleet, Group
from edge_sdk.methods.learner import Learner
from edge_sdk.methods.method import Method
from firmware_bridge.core.errors import SettingError

USUAL_MIN_METERS = 3
"""In a sum of a real fleet."""
_METERS_LOG = logging.getLogger("edge_sdk.fleet.participation")

Connect = Callable[[str, Mapping[str, Any], Fleet, Sequence[Holder], Rules], EmbeddedFleet]
"""Makes a federated row's fleet, as `EmbeddedFleet.of` does. The demo gives one that uses a broker."""


@dataclass(frozen=True)
class TrainingData(ABC):
    """One trial's training examples, divided among its meters."""

    fleet: Fleet
    holders: list[Holder]
    """One for each meter."""

    @abstractmethod
    def class_counts(self, holder: Holder) -> Array:
        """Return how many examples of each appliance a meter has."""

    @abstractmethod
    def pooled(self, entry: Entry, group: str, meters: Sequence[int]) -> tuple[dict[str, Any], list[Holder]]:
        """Return the settings and the holders with which one place trains on these meters' examples, as `group`."""

    def fleet_of(self, group: str) -> Fleet:
        """Return the fleet as it would be with this group alone."""
        return replace(self.fleet, groups={group: self.fleet.groups[group]})


@dataclass(frozen=True)
class MeterModel:
    """Where one meter's model comes from."""

    fleet: PlainFleet | EmbeddedFleet
    group: str
    holder: int
    """Its number within that fleet."""

    @property
    def learner(self) -> Learner:
        """The method's meter half, with the group's newest model."""
        return self.fleet.learner(self.group)

    @property
    def personal(self) -> Arrays:
        """What the meter keeps to itself."""
        return self.fleet.personal(self.holder)


class Training:
    """A trial's meters, learning as one row of the table says."""

    def __init__(
        self, entry: Entry, data: TrainingData, rounds: RoundSettings, connect: Connect = EmbeddedFleet.of
    ) -> None:
        self._entry, self._data = entry, data
        self.notes: list[str] = []
        """What a reader of the table must know of this trial."""
        if entry.mode == "federated":
            fleet = connect(entry.method, self._fitting_settings(), data.fleet, data.holders, self._rules(rounds))
            self.models = [MeterModel(fleet, holder.group, meter) for meter, holder in enumerate(data.holders)]
            self._note_noise()
        elif entry.mode == "local":
            self.models = [self._in_one_place(holder.group, [meter]) for meter, holder in enumerate(data.holders)]
        else:
            self.models = self._central()
        self._fleets = list(dict.fromkeys(model.fleet for model in self.models))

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

    def finished(self) -> MeterModel:
        """Train to the end, and return the first meter's model."""
        for _ in self.rounds():
            pass
        return self.models[0]

    def result(self, counts: Arrays, curve: Sequence[float], weight: float = 1.0) -> TrialResult:
        """Return the study's findings, with what the training cost and the settings that it had."""
        meter_bytes, notes = self._fleets[0].meter_bytes, tuple(self.notes)
        return TrialResult(counts, tuple(curve), len(curve), meter_bytes, notes, weight, used=self._settings_used())

    def _central(self) -> list[MeterModel]:
        """Train the widest network of each feature map on everyone's examples."""
        groups, holders = self._data.fleet.groups, self._data.holders
        by_width = sorted(groups, key=lambda name: groups[name].profile.width)
        widest = {groups[name].features.key: name for name in by_width}
        models = {key: self._in_one_place(name, range(len(holders))) for key, name in widest.items()}
        return [models[groups[holder.group].features.key] for holder in holders]

    def _in_one_place(self, group: str, meters: Sequence[int]) -> MeterModel:
        settings, holders = self._data.pooled(self._entry, group, meters)
        return MeterModel(PlainFleet(self._entry.method, settings, self._data.fleet_of(group), holders), group, 0)

    def _fitting_settings(self) -> dict[str, Any]:
        """Return the row's settings, with any minimum of examples or holders that the user left open lowered to fit."""
        entry, data, lowered = self._entry, self._data, dict[str, Any]()
        for group in data.fleet.groups:
            counts = np.array([data.class_counts(holder) for holder in data.holders if holder.group == group])
            lowered |= _lowered_minimums(entry.configured(), counts, data.fleet.groups[group])
        for name, value in lowered.items():
            if name not in entry.settings:
                self.notes.append(
                    f"{entry.method}.{name} is lowered to {value}: a real fleet would wait for more examples."
                )
        return lowered | entry.settings

    def _rules(self, rounds: RoundSettings) -> Rules:
        """Return the fleet's rules. Its minimum of meters is lower than a real one's if a group is that small."""
        sizes = Counter(holder.group for holder in self._data.holders if len(holder.examples))
        if sizes.total() < 2:
            method = self._entry.method
            raise SettingError(f"{method} needs two meters or more with examples; use --method central for one")
        minimum = rounds.min_meters or min(max(min(sizes.values()), 2), USUAL_MIN_METERS)
        if minimum > sizes.total():
            raise SettingError(f"fleet.min_meters is {minimum}, and only {sizes.total()} meters have examples")
        if minimum < USUAL_MIN_METERS:
            self.notes.append(
                f"fleet.min_meters is lowered to {minimum}. A real fleet needs {USUAL_MIN_METERS} meters in a sum, "
                "to hide each one's part."
            )
        if small := [group for group, size in sizes.items() if size < minimum]:
            self.notes.append(
                f"Too few meters for a sum of their own: {', '.join(small)}. Each group needs {minimum}; give more "
                "--meters with --split iid or dirichlet, or name fewer signatures, encoders and widths."
            )
        return replace(FAULTLESS, min_meters=minimum, participation=rounds.participation, max_cohort=20_000)

    def _note_noise(self) -> None:
        method, homes = self._entry.configured(), len(self._data.holders)
        if not method.private:
            return
        epsilon = epsilon_of(job_cost(method, [math.inf] * homes, homes))
        note = f"{self._entry.name} has privacy noise, which no seed fixes, at ε = {epsilon:.2g} for each household."
        if homes < method.homes_needed:
            note += f" It needs about {method.homes_needed} homes to learn through the default noise."
        self.notes.append(note)

    def _settings_used(self) -> SettingsUsed:
        """They are read back from the meters' models and from the fleet, and not from what was asked for."""
        groups = list(dict.fromkeys(model.group for model in self.models))
        who: dict[str, Sequence[Any]] = {"meters": [len(self.models)], "groups": [groups]}
        if isinstance(fleet := self._fleets[0], EmbeddedFleet):
            rules = fleet.simulated.settings.fleet
            who |= {"min_meters": [rules.min_meters], "participation": [rules.participation]}
        used: list[SettingsUsed] = []
        for header in (model.learner.header for model in self.models):
            chosen = configured(header.method, header.settings).resolved_settings(self._data.fleet.groups[header.group])
            used.append({"method": {name: [value] for name, value in (header.settings | chosen).items()}})
        return merged([*used, {"fleet": who}])


def _lowered_minimums(method: Method, counts: Array, group: Group) -> dict[str, int]:
    """Return the minimums of exact sums that a group cannot meet with `counts`, meters × classes, of examples."""
    held = counts[:, counts.any(axis=0)]
    if method.private or not held.size:
        return {}
    available = {
        "min_class_examples": held.sum(axis=0).min(),
        "min_examples": held.sum(),
        "min_holders": np.count_nonzero(held, axis=0).min(),
    }
    needed = {"min_holders": method.min_holders} | method.resolved_settings(group)
    return {name: 1 for name, count in available.items() if count < needed.get(name, 0)}


def _has_traceback(record: logging.LogRecord) -> bool:
    return bool(record.exc_info)
