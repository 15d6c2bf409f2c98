"""Ridge regression on a frozen feature map, the coordinator half with exact sums: accumulate them, and solve.

Examples are counted in one round and summed in the next. The second sum opens only with so many survivors that its
floors hold whoever has dropped out.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from coordinator.methods.base import Aggregator, Fleet, ImplausibleSum, Sum, Total
from coordinator.methods.steps import MOST_FEATURES
from coordinator.methods.strangeness import strangeness_sketch
from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.sums import HOLDERS, TALLY, Field, Request
from edge_sdk.learning.averaging import nest, unnest
from edge_sdk.learning.head import grow
from edge_sdk.methods.base import KNOWN
from edge_sdk.methods.ridge import (
    CAPPED,
    COUNT_CAP,
    COUNTS,
    LEARNT,
    STRANGENESS,
    RidgeSettings,
    upper,
)
from edge_sdk.methods.shipped import Prior
from firmware_bridge.core.errors import SettingError
from firmware_bridge.core.names import name_key

STEPS = "steps"
"""Starts the names of what noisy sums add to the state."""
_BITS = 20  # With these, a value takes four bytes in cohorts of up to 2,047.
_MOST_COUNT = 2.0**19
_SHIPPED_SEEN = 0.5  # Its weight in `strangeness`. With more, an appliance that only a few homes taught stays strange.
_STATISTICS, _METERS = "statistics", "meters"
_TALLIED = {COUNTS: _MOST_COUNT, CAPPED: float(COUNT_CAP), HOLDERS: 1.0}


class Ridge(Aggregator[RidgeSettings]):
    """A group's state is its `gram`, `cross` and `mass`, and the last count of what is on offer."""

    settings_type = RidgeSettings
    deterministic = True
    tallied = (*_TALLIED, _METERS)
    alone: ClassVar[Mapping[str, Any]] = {"min_examples": 1, "min_class_examples": 1, "min_holders": 1}
    needs_student = False  # Its model answers for every meter, and the student is several times its size.

    def restorable(self, state: Arrays) -> Arrays:
        return {}  # Examples are spent once, so their sums are never wound back.

    def lowered_floors(self, counts: Array, fleet: Fleet) -> dict[str, Any]:
        if self.private or self.settings.min_examples is not None:
            return {}
        holders, examples, lowered = np.count_nonzero(counts, axis=0), counts.sum(axis=0), {}
        if (examples[holders > 0] < self.settings.class_floor).any():
            lowered["min_class_examples"] = 1
        if examples.sum() < max(self._floor(fleet, group) for group in fleet.groups) * len(fleet.groups):
            lowered["min_examples"] = 1
        if (holders[holders > 0] < self.settings.holder_floor).any():
            lowered["min_holders"] = 1
        return lowered

    def chosen(self, fleet: Fleet, group: str) -> dict[str, Any]:
        floors = {"min_class_examples": self.settings.class_floor, "min_holders": self.settings.holder_floor}
        return {} if self.private else floors | {"min_examples": self._floor(fleet, group)}

    def warnings(self) -> list[str]:
        if self.private or self.settings.min_examples is None:
            return []
        return [
            f"ridge: min_examples is set to {self.settings.min_examples}. A sum over fewer examples than "
            "features reveals those examples to the coordinator; do this in trials only"
        ]

    def waiting(self, state: Arrays, fleet: Fleet, group: str) -> str:
        held, settings = unnest(group, state), self.settings
        if not held[COUNTS].any():
            return ""
        usable, floor = held[COUNTS][self._usable(held, 0, settings.class_floor)], self._floor(fleet, group)
        if not len(usable) or self._may_send_class_sums(held, fleet, group):
            return (
                f"{np.count_nonzero(held[COUNTS])} appliances wait for more homes or examples "
                "(the operator's ridge.min_holders and min_class_examples)"
            )
        return (
            f"the fleet has {usable.sum():.0f} new examples of appliances with {settings.class_floor} "
            f"or more, and a round needs {floor} (the operator's ridge.min_examples and min_class_examples)"
        )

    def short_of_holders(self, state: Arrays, fleet: Fleet, group: str) -> list[str]:
        holders, floor = state[f"{group}/{HOLDERS}"], 0 if self.private else self.settings.holder_floor
        return [name for name, homes in zip(fleet.vocabulary, holders, strict=True) if 0 < homes < floor]

    def taught(self, model: Arrays) -> bool:
        return bool(model[LEARNT].any())

    def prepare(self, state: Arrays, fleet: Fleet) -> Arrays:
        state, classes = dict(state), len(fleet.vocabulary)
        for name, group in fleet.groups.items():
            if (features := math.prod(group.shape)) > MOST_FEATURES:
                raise SettingError(f"ridge takes {MOST_FEATURES} features at most, not {features}")
            shapes = _shapes(features, classes) | {_METERS: (1,)} | dict.fromkeys(_TALLIED, (classes,))
            for key, shape in shapes.items():
                state[f"{name}/{key}"] = grow(state.get(f"{name}/{key}", np.zeros(shape)), shape)
        return state

    def sums(self, state: Arrays, fleet: Fleet, step: int) -> list[Sum]:
        if step == 0:
            layout = {key: Field((len(fleet.vocabulary),), bound, _BITS) for key, bound in _TALLIED.items()}
            return [Sum(Request(f"{COUNTS}/{group}", layout, kind=TALLY), (group,)) for group in fleet.groups]
        planned = (self._exact_sum(unnest(group, state), fleet, group) for group in fleet.groups if step == 1)
        return [each for each in planned if each is not None]

    def update(self, state: Arrays, totals: Mapping[str, Total], fleet: Fleet) -> Arrays:
        for name, total in totals.items():
            kind, _, group = name.partition("/")
            if kind == COUNTS:
                state = state | nest(group, _checked_tally(total, len(fleet.vocabulary)))
                continue
            _check_statistics(total, state[f"{group}/{HOLDERS}"])
            left = grow(total.arrays["mass"], (len(fleet.vocabulary),)) <= 0
            waiting = {key: state[f"{group}/{key}"] * left for key in _TALLIED}
            # Any noisy steps set out from a head that is now out of date.
            state = {key: array for key, array in state.items() if not key.startswith(f"{STEPS}/{group}/")}
            state = _accumulated(state, group, total, 1) | nest(group, waiting)
        return state

    def retract(self, state: Arrays, name: str, total: Total, fleet: Fleet) -> Arrays:
        return _accumulated(state, name.partition("/")[2], total, -1)

    def model(self, state: Arrays, fleet: Fleet, group: str) -> Arrays:
        held, settings = unnest(group, state), self.settings
        gram, cross, mass = _symmetric(held["gram"], len(held["cross"])), held["cross"], held["mass"]
        known = mass > 1e-4
        model = {LEARNT: known}
        penalty, balanced, seen = settings.penalty, np.ones(len(mass), bool), (gram, float(mass.sum()))
        if prior := self.prior(fleet, group):
            # Its appliances outside the vocabulary stay in the Gram matrix, which keeps scores low near them.
            keys = [[name_key(name) for name in names] for names in (prior.vocabulary, fleet.vocabulary)]
            columns = settings.shipped_weight * np.equal.outer(*map(np.array, keys))
            gram, cross = gram + settings.shipped_weight * prior.gram, cross + prior.cross @ columns
            mass, known = mass * known + prior.mass @ columns, known | (prior.mass @ columns > 0)
            # Until the fleet adds to an appliance, its column is then exactly the shipped model's.
            penalty, balanced = max(penalty, settings.shipped_weight * prior.penalty), prior.mass @ columns == 0
            seen = seen[0] + _SHIPPED_SEEN * prior.gram, seen[1] + _SHIPPED_SEEN * float(prior.mass[:-1].sum())
        head = np.zeros_like(cross)
        if known.any():
            head = np.linalg.solve(gram + penalty * np.eye(len(gram)), cross)
            head /= np.where(known & balanced, mass / np.mean(mass[known]), 1) ** settings.balance
            if fleet.groups[group].features.encoder == "kernel":
                sketch = strangeness_sketch(*seen)
                model |= {} if sketch is None else {STRANGENESS: sketch}
        return model | {"head": head.astype(np.float32), KNOWN: known}

    def prior(self, fleet: Fleet, group: str) -> Prior | None:
        """Return the sums behind the shipped model, if a group starts from them."""
        member = fleet.groups[group]
        return member.prior(fleet.supply, member.features) if member.prior and self.settings.shipped_weight else None

    def _floor(self, fleet: Fleet, group: str) -> int:
        setting = self.settings.min_examples
        return math.prod(fleet.groups[group].shape) + 1 if setting is None else max(setting, 1)

    def _may_send_class_sums(self, held: Arrays, fleet: Fleet, group: str) -> bool:
        """Class sums need a public Gram matrix to be solved against."""
        return bool(self.settings.min_examples is None and self.prior(fleet, group))

    def _usable(self, held: Arrays, missing: int, least_examples: int) -> Array:
        """Mark the appliances that keep their floors when any `missing` of the meters counted drop out."""
        enough = _examples_left(held, missing) >= least_examples
        return enough & (held[HOLDERS] - missing >= self.settings.holder_floor)

    def _exact_sum(self, held: Arrays, fleet: Fleet, group: str) -> Sum | None:
        settings, counted, floor = self.settings, int(held[_METERS][0]), self._floor(fleet, group)
        optional_gram = self._may_send_class_sums(held, fleet, group)

        def allowed(missing: int, gram: bool) -> Array:
            classes = self._usable(held, missing, settings.class_floor if gram else settings.min_class_examples or 1)
            # Examples of one appliance are nearly alike. Where the products can wait, they wait for more appliances.
            distinct = held[HOLDERS] - missing if optional_gram else _examples_left(held, missing)
            return classes & (not gram or distinct[classes].sum() >= floor)

        missing = max(counted - fleet.ready.get(group, counted), 0)
        gram = bool(allowed(missing, True).any()) or not optional_gram
        if not (classes := allowed(missing, gram)).any():
            return None
        shapes = _shapes(math.prod(fleet.groups[group].shape), len(classes))
        bound = 1.001 * (classes.sum() if gram else 1)  # A meter's weights add up to 1 at most for each class.
        layout = {key: Field(shape, float(bound), _BITS) for key, shape in shapes.items() if gram or key != "gram"}
        parameters = {"classes": np.flatnonzero(classes).tolist()}
        request, follows = Request(f"{_STATISTICS}/{group}", layout, parameters), f"{COUNTS}/{group}"
        while missing < counted and allowed(missing + 1, gram)[classes].all():
            missing += 1
        return Sum(replace(request, least_meters=counted - missing), (group,), follows, keep=True)


def _examples_left(held: Arrays, missing: int) -> Array:
    """Return the fewest examples of each appliance that can be left when `missing` meters drop out."""
    if not missing:
        return held[COUNTS]
    return np.asarray(np.maximum(held[CAPPED] - COUNT_CAP * missing, held[HOLDERS] - missing))


def _accumulated(state: Arrays, group: str, total: Total, sign: int) -> Arrays:
    arrays = dict(total.arrays)
    if "gram" not in arrays:  # Take each appliance's examples to lie at their mean.
        cross = arrays["cross"]
        arrays["gram"] = (cross / np.maximum(arrays["mass"], 1e-3) @ cross.T)[upper(len(cross))]
    held = unnest(group, state)
    return state | nest(group, {key: held[key] + sign * grow(a, held[key].shape) for key, a in arrays.items()})


def _shapes(features: int, classes: int) -> dict[str, tuple[int, ...]]:
    return {"gram": (features * (features + 1) // 2,), "cross": (features, classes), "mass": (classes,)}


def _symmetric(triangle: Array, features: int) -> Array:
    matrix, mask = np.zeros((features, features)), upper(features)
    matrix[mask] = matrix.T[mask] = triangle
    return matrix


def _checked_tally(total: Total, classes: int) -> Arrays:
    tally = {key: grow(total.arrays[key], (classes,)) for key in _TALLIED}
    counts, capped, holders = tally.values()
    sound = all(array.min() >= 0 and (array == np.rint(array)).all() for array in tally.values())
    sound &= ((holders <= capped) & (capped <= np.minimum(counts, COUNT_CAP * holders))).all()
    sound &= (counts[holders == 0] == 0).all()
    if not sound:
        raise ImplausibleSum(f"these are not the counts of {total.meters} meters' examples")
    return tally | {_METERS: np.array([float(total.meters)])}


def _check_statistics(total: Total, holders: Array) -> None:
    """Honest statistics are Σ w·zzᵀ with z = (φ, y): positive semidefinite, and |φ| ≤ 1 bounds their size."""
    arrays, (features, classes) = total.arrays, total.arrays["cross"].shape
    cross, mass = arrays["cross"], arrays["mass"]
    rounding = classes * 2.0**-_BITS * math.sqrt(total.meters)
    slack = 8 * math.sqrt(features + classes) * rounding
    most = holders[:classes] if holders.any() else total.meters
    if ((mass > most + slack) | (np.linalg.norm(cross, axis=0) > mass + slack)).any():
        raise ImplausibleSum(f"the statistics are larger than {total.meters} meters can make them")
    if "gram" not in arrays:
        return
    gram = _symmetric(arrays["gram"], features)
    if np.trace(gram) > mass.sum() + 4 * slack:
        raise ImplausibleSum(f"the statistics are larger than {total.meters} meters can make them")
    try:
        np.linalg.cholesky(np.block([[gram, cross], [cross.T, np.diag(mass)]]) + slack * np.eye(features + classes))
    except np.linalg.LinAlgError:
        raise ImplausibleSum("no set of examples has these statistics") from None
