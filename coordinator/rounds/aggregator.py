"""Runs the coordinator half of a `Method`, and does what is the same for every method.

That is the census and the rules of exact sums, the limit on rounds, and turning a plug-in's faults into one error. It
holds no state, and stores nothing: `global_model` does, or an experiment's plain loop. A meter's counterpart is
`edge_sdk.methods.learner`.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.methods import guarded
from edge_sdk.methods.accumulator import Accumulator, Counts
from edge_sdk.methods.averaging import TOTAL_WEIGHT, USUAL_EXAMPLES
from edge_sdk.methods.base import Export, Fleet, Sum, Total
from edge_sdk.methods.census import CENSUS, CLASSES, census_request, with_census
from edge_sdk.methods.method import Method
from edge_sdk.protocol.errors import Rejected
from edge_sdk.protocol.ring import check_layout
from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.plugins import PluginError


class Aggregator:
    """A method under its name. Any call may raise `PluginError`."""

    def __init__(self, name: str, method: Method) -> None:
        self.name, self.method = name, method
        self._accumulator = method if isinstance(method, Accumulator) and not method.private else None
        self.accumulates = self._accumulator is not None
        """Whether its sums count examples, and then take each once."""
        self.takes_census = not (method.private or self.accumulates)

    def prepare(self, state: Arrays, fleet: Fleet) -> Arrays:
        """Return a first state, or one with room for the fleet's new groups and appliances."""
        with guarded(self.name):
            return _keeping_census(state, _checked_arrays("prepare_state", self.method.prepare_state(state, fleet)))

    def census(self, fleet: Fleet) -> list[Sum]:
        """Return the sums of the census that comes before a job, one for each family; none if it takes none."""
        classes = len(self._names(fleet))
        if not (self.takes_census and classes):
            return []
        families: dict[str, list[str]] = {}
        for name, group in fleet.groups.items():
            families.setdefault(self.method.family_of(group), []).append(name)
        most = self.method.max_examples
        return [Sum(census_request(family, classes, most), tuple(groups)) for family, groups in families.items()]

    def sums(self, state: Arrays, fleet: Fleet, step: int) -> list[Sum]:
        """Return a round's sums as they are put to the meters, before any noise. With none, the job is over."""
        if not (fleet.groups and self._names(fleet)) or (step >= self.method.rounds and not self.accumulates):
            return []
        with guarded(self.name):
            planned = self.method.plan_sums(state, fleet, step)
            self._check_sums(planned, fleet)
        if self.method.private:
            return _for_noise(planned)
        if self.accumulates:
            return planned
        return list(filter(None, (self._with_classes(each, state, fleet) for each in planned)))

    def update(self, state: Arrays, totals: Mapping[str, Total], fleet: Fleet) -> Arrays:
        """Return the state after a round's totals, or raise `ImplausibleSum`."""
        trained = {}
        for name, total in totals.items():
            if name.startswith(f"{CENSUS}/"):
                state = with_census(state, name, total)
            else:
                trained[name] = total
        if not trained:
            return state
        with guarded(self.name):
            updated = self.method.apply_totals(state, trained, fleet)
            return _keeping_census(state, _checked_arrays("apply_totals", updated))

    def export(self, state: Arrays, fleet: Fleet, group: str) -> Export:
        """Return what a group's meters receive."""
        with guarded(self.name):
            export = self.method.export_model(state, fleet, group)
            if not isinstance(export, Export):
                raise SettingError(f"export_model must give an Export, not {type(export).__name__}")
            _checked_arrays("export_model", export.arrays)
        return export

    # For the operator.

    def resumed(self, state: Arrays, fleet: Fleet, group: str, model: Arrays) -> Arrays | None:
        """Return the state from which a group trains on from a saved model, or None if the method cannot."""
        with guarded(self.name):
            return self.method.resume_from(state, fleet, group, model)

    def retracted(self, state: Arrays, name: str, total: Total, fleet: Fleet) -> Arrays:
        """Return the state without a total that was kept. Only an `Accumulator` can take one out."""
        if not isinstance(self.method, Accumulator):
            raise PluginError(f"{self.name} cannot take a round out again; `fedcoord rollback` undoes its models")
        with guarded(self.name):
            return self.method.add_statistics(state, fleet, name.partition("/")[2], total, -1)

    def restorable(self, state: Arrays) -> Arrays:
        """Return the part of the state that a rollback winds back."""
        return self.method.restorable(state) if isinstance(self.method, Accumulator) else state

    def warnings(self) -> list[str]:
        """Return what the operator should be told about the settings."""
        if self._accumulator is None or self._accumulator.min_examples is None:
            return []
        return [
            f"{self.name}: min_examples is set to {self._accumulator.min_examples}. A sum over fewer examples than "
            "features reveals those examples to the coordinator; do this in trials only"
        ]

    def waiting(self, state: Arrays, fleet: Fleet, group: str) -> str:
        """Return why the examples that a group has declared or counted cannot be used yet, if they cannot."""
        if self._accumulator:
            return self._accumulator.waiting(Counts.of(state, fleet, group), fleet, group)
        holders, least = self._holders(state, fleet, group)
        if holders.any() and not (holders >= least).any():
            return f"no appliance is yet held by {least} homes (the operator's min_holders)"
        return ""

    def short_of_holders(self, state: Arrays, fleet: Fleet, group: str) -> list[str]:
        """Return the appliances that some homes hold, but too few for an exact sum."""
        holders, least = self._holders(state, fleet, group)
        return [name for name, homes in zip(self._names(fleet), holders, strict=True) if 0 < homes < least]

    def _check_sums(self, planned: list[Sum], fleet: Fleet) -> None:
        """Refuse a plan that no round could run, while the fault can still be laid at the method's door."""
        names = [each.request.name for each in planned]
        if len(set(names)) < len(names) or any(name.startswith(f"{CENSUS}/") for name in names):
            raise SettingError(f"plan_sums must give each sum its own name, outside {CENSUS}/, and gave {names}")
        for each in planned:
            if not (each.groups and set(each.groups) <= fleet.groups.keys()):
                raise SettingError(f"a sum's groups must be among {tuple(fleet.groups)}, not {each.groups!r}")
            if not each.share > 0:
                raise SettingError(f"a sum's share must be above 0, not {each.share}")
            if (each.keep or each.request.kind) and not self.accumulates:
                raise SettingError("only the exact sums of an Accumulator can count examples, or keep their totals")
            try:
                check_layout(each.request.layout)
            except Rejected as error:  # A built-in method's settings can do this too.
                raise PluginError(f"no meter would join its sum {each.request.name}: {error}") from None

    def _names(self, fleet: Fleet) -> tuple[str, ...]:
        return self.method.task_type(self.method, fleet.vocabulary).names

    def _holders(self, state: Arrays, fleet: Fleet, group: str) -> tuple[Array, int]:
        """Return the homes that hold each class, and how many it needs. Noisy sums need none."""
        if self._accumulator:
            return Counts.of(state, fleet, group).holders, self._accumulator.least_holders
        return self.method.census_of(state, fleet, group).holders, 0 if self.method.private else self.method.min_holders

    def _with_classes(self, planned: Sum, state: Arrays, fleet: Fleet) -> Sum | None:
        """Tell an exact sum's meters which classes it admits, and what to weigh by. None if it admits no class."""
        census = self.method.census_of(state, fleet, planned.groups[0])
        admitted = (census.holders >= self.method.min_holders) | (False if planned.known is None else planned.known)
        if not admitted.any():
            return None
        added = {CLASSES: np.flatnonzero(admitted).tolist(), USUAL_EXAMPLES: census.usual_examples}
        return replace(planned, request=replace(planned.request, parameters=planned.request.parameters | added))


def _for_noise(planned: list[Sum]) -> list[Sum]:
    """Return the sums at no more than a round's privacy cost, and with no weights, as every home counts the same."""
    shares: defaultdict[str, float] = defaultdict(float)
    for each in planned:
        for group in each.groups:
            shares[group] += each.share
    scale, sums = max([1.0, *shares.values()]), []
    for each in planned:
        layout = {name: field for name, field in each.request.layout.items() if name != TOTAL_WEIGHT}
        sums.append(replace(each, request=replace(each.request, layout=layout), share=each.share / scale))
    return sums


def _keeping_census(before: Arrays, after: Arrays) -> Arrays:
    """Homes declare an appliance only once, so a method that returns only its own arrays must not lose the census."""
    return after | {
        name: array for name, array in before.items() if name.startswith(f"{CENSUS}/") and name not in after
    }


def _checked_arrays(call: str, arrays: Arrays) -> Arrays:
    """The store takes only arrays of numbers, and would fail on anything else far from its cause."""
    if not isinstance(arrays, dict):
        raise SettingError(f"{call} must give a dictionary of named arrays, not {type(arrays).__name__}")
    for name, array in arrays.items():
        if not (isinstance(array, np.ndarray | np.generic) and array.dtype.kind in "biuf"):
            raise SettingError(f"{call} must give arrays of numbers, and {name} is {type(array).__name__}")
    return arrays
