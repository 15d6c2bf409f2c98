"""Who trains on what, and what is tested, in a naming experiment.

The unit is the recording, which is never divided: its examples are too alike to stand on both sides of a test.

    iid              every meter gets the same mix of appliances
    dirichlet        each appliance is shared out in proportions from Dir(α), as in the papers
    house            a meter is a house
    leave-house-out  the same, but some houses take no part and are the test
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from coordinator.research.experiment.plan import Plan
from edge_sdk.core.arrays import Array
from edge_sdk.core.observation import Labelled
from firmware_bridge.core.errors import SettingError

_LEAST_RECORDINGS = 10  # Dirichlet draws leave meters empty; the literature's usual least share is ten.
_NOBODY = -1


def _no_rows() -> Array:
    return np.zeros(0, np.intp)


@dataclass(frozen=True)
class Partition:
    """Row numbers of a data set. No two of these sets share a recording."""

    train: tuple[Array, ...]
    """For each meter."""
    own_test: tuple[Array, ...]
    """For each meter; all empty when the test is on houses that took no part."""
    held_out: Array = field(default_factory=_no_rows)
    public: Array = field(default_factory=_no_rows)
    validation: Array = field(default_factory=_no_rows)

    @property
    def training(self) -> Array:
        """The rows of all meters."""
        return np.concatenate(self.train)

    @property
    def test(self) -> Array:
        """All rows that are tested."""
        return np.concatenate([self.held_out, *self.own_test])


class Splitter:
    """Divides a data set as a plan says. Everything here counts in recordings until `partition` returns."""

    def __init__(self, examples: Sequence[Labelled], plan: Plan) -> None:
        rows: dict[object, list[int]] = defaultdict(list)
        for row, example in enumerate(examples):
            rows[(example.house, example.recording) if example.recording else row].append(row)
        self._plan = plan
        self._rows = list(rows.values())
        self._first = [examples[members[0]] for members in self._rows]  # It has the recording's house and unit.
        commonest = [Counter(examples[row].appliance for row in r).most_common(1)[0][0] for r in self._rows]
        self._kind = np.unique(commonest, return_inverse=True)[1]
        self._units = [
            {(examples[row].appliance, examples[row].unit) for row in members if examples[row].unit}
            for members in self._rows
        ]
        self.notes: list[str] = []
        self.virtual = not any(example.house for example in self._first)
        """Whether houses must be made up, from the data set's units."""
        self.houses = 0 if plan.split in ("iid", "dirichlet") else self._count_houses()
        self.folds = min(plan.folds or self.houses, self.houses) if plan.split == "leave-house-out" else 1
        self._check_size()

    def partition(self, seed: int, fold: int = 0, *, own_test: bool = True) -> Partition:
        """Return one seed's division. Setting public and validation sets aside changes no test set."""
        rng = np.random.default_rng(seed)
        held_out = np.zeros(len(self._rows), bool)
        if self._plan.split == "iid":
            meter = self._evenly(rng)
        elif self._plan.split == "dirichlet":
            meter = self._skewed(rng)
        else:
            meter, held_out = self._by_house(rng, fold)
        free = meter != _NOBODY
        shares = {
            "test": self._plan.test_share if own_test and not held_out.any() else 0,
            "public": self._plan.public_share or 0,
            "validation": self._plan.validation_share or 0,
        }
        taken = {}
        for name, share in shares.items():
            # Even steps along this order give each meter its share of the test, and each class its share of the rest.
            strata = (self._kind, meter) if name == "test" else (meter, self._kind)
            taken[name] = _sample(free, share, meter, np.lexsort((rng.random(len(meter)), *strata)), rng)
            free = free & ~taken[name]
        meters = range(meter.max() + 1)
        return Partition(
            tuple(self._rows_of(free & (meter == m)) for m in meters),
            tuple(self._rows_of(taken["test"] & (meter == m)) for m in meters),
            *map(self._rows_of, (held_out, taken["public"], taken["validation"])),
        )

    def _evenly(self, rng: np.random.Generator) -> Array:
        """Give each class's recordings to the meters in turn, so that all meters have the same mix."""
        order = np.lexsort((rng.random(len(self._kind)), self._kind))
        return np.asarray(np.argsort(order) % (self._plan.meters or 1))

    def _skewed(self, rng: np.random.Generator) -> Array:
        """Share each class among the meters in proportions drawn from Dir(alpha)."""
        meters = self._plan.meters or 1
        sizes = np.bincount(self._kind)
        cuts = np.rint(rng.dirichlet([self._plan.alpha] * meters, len(sizes)).cumsum(axis=1) * sizes[:, None])
        held = np.diff(cuts, axis=1, prepend=0).astype(int)  # Classes × meters.
        # A meter with too few takes some of the commonest class of the meter with the most.
        least = np.clip(len(self._kind) // (2 * meters), 1, _LEAST_RECORDINGS)
        totals = held.sum(axis=0)
        for poor in np.flatnonzero(totals < least):
            while totals[poor] < least:
                rich = totals.argmax()
                kind = held[:, rich].argmax()
                moved = min(least - totals[poor], totals[rich] - least, held[kind, rich])
                held[kind, [poor, rich]] += moved, -moved
                totals[[poor, rich]] += moved, -moved
        meter = np.zeros(len(self._kind), int)
        for kind, counts in enumerate(held):
            meter[self._kind == kind] = rng.permutation(np.repeat(np.arange(meters), counts))
        return meter

    def _by_house(self, rng: np.random.Generator, fold: int) -> tuple[Array, Array]:
        """Return each recording's meter, and whether it is held out. No unit of a held-out house is trained on."""
        house = self._virtual_houses(rng) if self.virtual else self._real_houses(rng)
        taking_part = house != _NOBODY
        held_out = taking_part & (house % self.folds == fold) & (self.folds > 1)
        unseen_units = set().union(*(self._units[recording] for recording in np.flatnonzero(held_out)))
        taking_part &= ~held_out & [units.isdisjoint(unseen_units) for units in self._units]
        if not taking_part.any():
            raise SettingError("every house has the held-out house's units; give each unit its own name")
        meter = np.full(len(house), _NOBODY)
        rank = np.unique(house[taking_part], return_inverse=True)[1]
        meter[taking_part] = rank % (self._plan.meters or self.houses)
        return meter, held_out

    def _real_houses(self, rng: np.random.Generator) -> Array:
        names = sorted({example.house for example in self._first} - {""})
        number = dict(zip(names, rng.permutation(len(names)), strict=True))
        return np.array([number.get(example.house, _NOBODY) for example in self._first])

    def _virtual_houses(self, rng: np.random.Generator) -> Array:
        """Give the units of each type to different houses (FedCACP, section 4.4)."""
        number: dict[tuple[str, str], int] = {}
        for appliance, units in self._units_by_type().items():
            if len(units) > 1:
                houses = rng.permutation(self.houses)
                number |= {(appliance, unit): houses[n] for n, unit in enumerate(sorted(units))}
        return np.array([number.get((e.appliance, e.unit), _NOBODY) for e in self._first])

    def _units_by_type(self) -> dict[str, set[str]]:
        units = defaultdict(set)
        for example in self._first:
            if example.unit:
                units[example.appliance].add(example.unit)
        return dict(sorted(units.items()))

    def _count_houses(self) -> int:
        if not self.virtual:
            if homeless := sum(not example.house for example in self._first):
                self.notes.append(f"{homeless} recordings name no house and are left out.")
            return len({example.house for example in self._first} - {""})
        units = self._units_by_type()
        houses = max(map(len, units.values()), default=0)
        if houses < 2:
            raise SettingError(
                f"--split {self._plan.split} needs houses, or several named units of an appliance type, "
                "and this data set has neither; use --split iid or dirichlet"
            )
        self.notes.append(f"The data set names no houses: its units are divided among {houses} virtual ones.")
        if single := sorted({e.appliance for e in self._first if len(units.get(e.appliance, ())) < 2}):
            self.notes.append(f"Types with fewer than two units are left out: {', '.join(single)}.")
        return houses

    def _check_size(self) -> None:
        split, meters = self._plan.split, self._plan.meters or 1
        if split == "leave-house-out" and self.houses < 2:
            raise SettingError("--split leave-house-out needs two houses or more; use --split iid")
        if not self.houses and meters > len(self._rows):
            raise SettingError(f"{len(self._rows)} recordings cannot supply {meters} meters; lower --meters")
        training = self.houses - (math.ceil(self.houses / self.folds) if self.folds > 1 else 0)
        if self.houses and meters > training:
            raise SettingError(
                f"--split {split} has {training} houses to train on, too few for {meters} meters; "
                "lower --meters, or use --split iid or dirichlet"
            )

    def _rows_of(self, recordings: Array) -> Array:
        return np.array([row for n in np.flatnonzero(recordings) for row in self._rows[n]], np.intp)


def _sample(free: Array, share: float, meter: Array, order: Array, rng: np.random.Generator) -> Array:
    """Take a share of the free recordings at even steps along `order`, leaving each meter at least one."""
    line = order[free[order]]
    steps = np.floor(np.arange(len(line) + 1) * share + rng.random())
    taken = np.zeros(len(free), bool)
    taken[line[np.diff(steps) > 0]] = True
    for emptied in np.setdiff1d(meter[taken], meter[free & ~taken]):
        taken[np.flatnonzero(taken & (meter == emptied))[0]] = False
    return taken
