"""Methods whose exact sums take each example once, and add it to statistics that the coordinator keeps.

Such a sum is deterministic, so two of them, one home apart, would give that home away. And a sum of few examples
reveals them. So a training job has two rounds:

    step 0   count the examples that wait, by class    ->   `Counts`
    step 1   sum the statistics of the classes that have enough, among the meters that were counted

The second sum opens only with so many survivors that the minimums hold whoever has dropped out. The other classes
wait, and are counted again with later examples. `coordinator.rounds.batches` keeps track of who was counted with whom,
and a meter's own record stops it from sending an example twice.

The sums need no model, so several cohorts can run at once, each with its own counts. Their totals are kept, so that
the operator can drop a round.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

import numpy as np

from edge_sdk.core.arrays import Array, Arrays, grow, nest, unnest
from edge_sdk.core.settings import Range
from edge_sdk.core.sums import COUNT, HOLDERS, Field, Request
from edge_sdk.methods.base import Contribution, Fleet, Group, ImplausibleSum, Local, Sum, Total
from edge_sdk.methods.census import CLASSES, are_counts
from edge_sdk.methods.learner import Learner
from edge_sdk.methods.method import Method
from firmware_bridge.core.errors import SettingError

BITS = 20
"""Of every field. With these, a value takes four bytes in cohorts of up to 2,047."""
MASS = "mass"
"""In a sum of statistics: the weight of each class's examples, 1 at most from each home."""

_COUNTS, _CAPPED, _METERS, _STATISTICS = "counts", "capped", "meters", "statistics"
_CAP = 8
_BOUNDS = {_COUNTS: 2.0**19, _CAPPED: float(_CAP), HOLDERS: 1.0}


@dataclass(frozen=True)
class Counts:
    """What one cohort of one group has on offer. The first three have a value for each class."""

    counts: Array
    """Of examples."""
    capped: Array
    """The same with at most 8 from each home, which bounds what its dropping out can take away."""
    holders: Array
    meters: Array
    """How many were counted."""

    @classmethod
    def of(cls, state: Arrays, fleet: Fleet, group: str) -> "Counts":
        """Read the last count of the fleet's present job."""
        return cls._grown(unnest(_place(fleet, group), state), len(fleet.vocabulary))

    @classmethod
    def checked(cls, total: Total, classes: int) -> "Counts":
        """Read the total of a count, or raise `ImplausibleSum`."""
        found = cls._grown(total.arrays | {_METERS: np.array([float(total.meters)])}, classes)
        most_capped = np.minimum(found.counts, _CAP * found.holders)
        ordered = (found.holders <= found.capped).all() and (found.capped <= most_capped).all()
        if not (are_counts(total.arrays) and ordered) or found.counts[found.holders == 0].any():
            raise ImplausibleSum(f"these are not the counts of {total.meters} meters' examples")
        return found

    @classmethod
    def _grown(cls, arrays: Arrays, classes: int) -> "Counts":
        sizes = dict.fromkeys(_BOUNDS, classes) | {_METERS: 1}
        return cls(**{name: grow(arrays.get(name, np.zeros(0)), (size,)) for name, size in sizes.items()})

    def stored(self, fleet: Fleet, group: str) -> Arrays:
        """Return the arrays under their names in a state."""
        return nest(_place(fleet, group), vars(self))

    def examples_left(self, missing: int) -> Array:
        """Return the fewest examples of each class that can be left when any `missing` of the meters drop out."""
        if not missing:
            return self.counts
        return np.asarray(np.maximum(self.capped - _CAP * missing, self.holders - missing))

    def missing(self, fleet: Fleet, group: str) -> int:
        """Return how many of the meters that were counted will not be called again."""
        counted = int(self.meters[0])
        return max(counted - fleet.ready.get(group, counted), 0)


def _place(fleet: Fleet, group: str) -> str:
    return f"job {fleet.job}/{group}" if fleet.job else group


@dataclass(frozen=True)
class Accumulator(Method, ABC):
    """A `Method` that counts examples, and sends each once. It needs exact sums, unless a subclass adds noisy ones.

    Define the three calls below, with `export_model` and `class_probabilities`, and extend `prepare_state`.
    """

    min_examples: Annotated[int | None, Range(0)] = None
    """New examples that a round needs. Unset, one more than there are features: fewer can be picked out."""
    min_class_examples: Annotated[int | None, Range(1)] = None
    """An appliance with fewer new examples in the fleet waits. Unset it is 5, or 1 with `min_examples` set."""
    min_holders: int | None = None  # type: ignore[assignment]
    """Homes that hold an appliance, in any sum that has it. Unset it is 3, or 1 with `min_examples` set."""

    # These two size means of changes and the census, and it has neither, so they are not among its settings.
    max_change: ClassVar[float] = 1.0  # type: ignore[misc]
    max_examples: ClassVar[int] = 1  # type: ignore[misc]
    solo_settings: ClassVar[Mapping[str, Any]] = {"min_examples": 1, "min_class_examples": 1, "min_holders": 1}

    @abstractmethod
    def plan_statistics(self, counts: Counts, fleet: Fleet, group: str) -> Sum | None:
        """On the coordinator: return a `statistics_sum` with a field `mass`, or None if the examples must wait."""

    @abstractmethod
    def statistics(self, learner: Learner, local: Local) -> Arrays:
        """On a meter: return the fields of that sum, for examples that may be none."""

    @abstractmethod
    def add_statistics(self, state: Arrays, fleet: Fleet, group: str, total: Total, sign: int) -> Arrays:
        """On the coordinator: return the state with a total added (`sign` 1), or taken out again (-1).

        Raises:
            ImplausibleSum: No examples can have made a total that is being added.
        """

    # The minimums.

    @property
    def least_holders(self) -> int:
        """The fewest homes behind an appliance's part of a sum."""
        return self._or_usual(self.min_holders, 3)

    @property
    def least_class_examples(self) -> int:
        """The fewest new examples of an appliance that join a sum."""
        return self._or_usual(self.min_class_examples, 5)

    def least_examples(self, group: Group) -> int:
        """Return the fewest new examples in a sum."""
        return math.prod(group.shape) + 1 if self.min_examples is None else max(self.min_examples, 1)

    def _or_usual(self, setting: int | None, usual: int) -> int:
        if setting is not None:
            return setting
        return usual if self.min_examples is None else 1

    def usable(self, counts: Counts, missing: int, least_examples: int) -> Array:
        """Mark the classes that keep their holders, and so many examples, when any `missing` meters drop out."""
        return (counts.examples_left(missing) >= least_examples) & (counts.holders - missing >= self.least_holders)

    def statistics_sum(
        self, counts: Counts, fleet: Fleet, group: str, layout: dict[str, Field], allowed: Callable[[int], Array]
    ) -> Sum:
        """Return the sum that follows a count, to be opened only while all its classes stay allowed.

        Args:
            counts: What it follows.
            fleet: Its groups and appliances.
            group: Whose meters were counted.
            layout: Its fields.
            allowed: Given how many of the meters drop out, marks the classes that may still be summed.
        """
        counted, missing = int(counts.meters[0]), counts.missing(fleet, group)
        classes = allowed(missing)
        while missing < counted and allowed(missing + 1)[classes].all():
            missing += 1
        parameters = {CLASSES: np.flatnonzero(classes).tolist()}
        request = Request(f"{_STATISTICS}/{group}", layout, parameters, least_meters=counted - missing)
        return Sum(request, (group,), follows=f"{_COUNTS}/{group}", keep=True)

    def resolved_settings(self, group: Group) -> dict[str, Any]:
        if self.private:
            return {}
        return {
            "min_class_examples": self.least_class_examples,
            "min_holders": self.least_holders,
            "min_examples": self.least_examples(group),
        }

    # The two rounds.

    def prepare_state(self, state: Arrays, fleet: Fleet) -> Arrays:
        for group in fleet.groups:
            state = state | Counts.of(state, fleet, group).stored(fleet, group)
        return state

    def plan_sums(self, state: Arrays, fleet: Fleet, step: int) -> list[Sum]:
        if self.private:
            raise SettingError("it sends each example once, which needs exact sums; set privacy.exact")
        sums = []
        for group in fleet.groups:
            if step == 0:
                layout = {name: Field((len(fleet.vocabulary),), bound, BITS) for name, bound in _BOUNDS.items()}
                sums.append(Sum(Request(f"{_COUNTS}/{group}", layout, kind=COUNT), (group,)))
            elif step == 1 and (planned := self.plan_statistics(Counts.of(state, fleet, group), fleet, group)):
                sums.append(planned)
        return sums

    def answer_sums(self, learner: Learner, requests: Mapping[str, Request], local: Local) -> Contribution:
        if not requests:
            return Contribution({})
        request = next(iter(requests.values()))
        spent: tuple[int, ...] = ()
        if request.kind == COUNT:
            counts = np.bincount(local.examples.y, minlength=learner.classes)
            arrays = {_COUNTS: counts, _CAPPED: np.minimum(counts, _CAP), HOLDERS: np.minimum(counts, 1)}
        else:
            # With nothing to add it sends zeros: the minimums count holders, and declining would say something of it.
            arrays, spent = self.statistics(learner, local), tuple(local.examples.ids.tolist())
        return Contribution({request.name: {name: arrays[name] for name in request.layout}}, spent=spent)

    def apply_totals(self, state: Arrays, totals: Mapping[str, Total], fleet: Fleet) -> Arrays:
        classes = len(fleet.vocabulary)
        for name, total in totals.items():
            kind, _, group = name.partition("/")
            if kind == _COUNTS:
                counts = Counts.checked(total, classes)
            else:
                state = self.add_statistics(state, fleet, group, total, 1)
                counts, left = Counts.of(state, fleet, group), grow(total.arrays[MASS], (classes,)) <= 0
                counts = replace(counts, **{key: getattr(counts, key) * left for key in _BOUNDS})
            state = state | counts.stored(fleet, group)
        return state

    def restorable(self, state: Arrays) -> Arrays:
        """Return the part of the state that a rollback winds back. Examples are sent once, so never their sums."""
        return {}

    def waiting(self, counts: Counts, fleet: Fleet, group: str) -> str:
        """Return what the examples of the last count wait for, if there are any left."""
        if not counts.counts.any():
            return ""
        return f"{np.count_nonzero(counts.counts)} appliances wait for more homes or examples"
