"""What a coordinator can learn of one home from sums, with the default noise and with exact sums as the control.

The attacker gets its best case. It knows every other home's update and takes it out, so that only this home's update
and the noise are left. The model stands still, so that the update is the same in every round and can be averaged. The
fleet is of the size at which a job costs most, a quarter of a year's budget. The update, its clipping and the size
of the noise are the product's own. Each figure is the greater AUC of two models: the first, and one trained elsewhere.

| Attack | The attacker guesses | From |
|---|---|---|
| `dropout` | which appliances the home holds | half of a job with the home, less half without |
| `epoch` | the same | a job with it, less a new epoch's without it |
| `relabel` | which appliance's labels it has deleted | a job before, less one after |
| `member` | whether an example took part, knowing the home's others | one job |
| `member_epoch` | the same | four jobs in as many epochs: a whole year's budget |
| `member_relabel` | the same, when another label was corrected between them | two jobs |
| `mislabelled` | the same, of an example whose own label was wrong in the first | two jobs |
"""

import functools
import logging
import pkgutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.stats import mannwhitneyu

from benchmarks.data import real
from benchmarks.homes import Homes
from coordinator.research.simulation.embedded import Holder
from coordinator.research.simulation.plain import PlainFleet
from coordinator.rounds.aggregator import Aggregator
from coordinator.summing import noise
from coordinator.training.shipped.fitting import fit_priors
from coordinator.training.shipped.material import Material
from edge_sdk import Meter, MeterStore, Profile, open_dataset, register
from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.profile import FeatureSpec
from edge_sdk.core.sums import Noise, Request
from edge_sdk.features.encoders.quantities import quantity_spec
from edge_sdk.methods import METHODS, configured
from edge_sdk.methods.accumulator import Counts
from edge_sdk.methods.base import Examples, Fleet, Group, Local
from edge_sdk.methods.fedtp.task import SeriesTask
from edge_sdk.protocol.noise import clipped, normal
from firmware_bridge.core.recorded import PowerSeries, PowerSet

DIFFERENCING = ("dropout", "epoch", "relabel")
MEMBERSHIP = ("member", "member_epoch", "member_relabel", "mislabelled")
PUBLIC, VICTIMS, DRAWS = 8, 24, 40
"""Houses behind the model; houses that are attacked; and draws of the noise for each."""
_DAY, _DAYS = 1440, 3
_FLOOR = 1e-6  # Stands for the rounding of an exact sum, so that equal guesses tie at random.


def run(methods: Sequence[str] = (*METHODS, "scaffold")) -> dict[str, Any]:
    """The ratio is the least of 0.60 over a differencing AUC, and 0.65 over a membership AUC. Chance is 0.5."""
    logging.disable()
    register("method", "scaffold", pkgutil.resolve_name("examples.own_method:Scaffold"))
    found = {method: aucs(method, exact=False) for method in methods}
    limits = dict.fromkeys(DIFFERENCING, 0.6) | dict.fromkeys(MEMBERSHIP, 0.65)
    ratio = min(limit / row[attack] for row in found.values() for attack, limit in limits.items())
    return {"ratio": ratio, **found, **{f"{method}_exact": aucs(method, exact=True) for method in methods}}


def aucs(method: str, *, exact: bool, victims: int = VICTIMS) -> dict[str, float]:
    """Return each attack's AUC."""
    fleet, others, homes = {"fedtp": _series, "separator": _summaries}.get(method, lambda: _table(method))()
    found = defaultdict[str, float](float)
    for trained in (False, True):
        target, rng = Target(method, fleet, others, exact=exact, trained=trained), np.random.default_rng(0)
        cases = [Case.of(target, home, rng) for home in homes[:victims]]
        for attack, auc in (*_differencing(target, cases), *_membership(cases)):
            found[attack] = max(found[attack], round(auc, 3))
    return dict(found)


class Target:
    """One round of a method, as one home answers it."""

    def __init__(self, method: str, fleet: Fleet, others: list[Examples], *, exact: bool, trained: bool) -> None:
        (name, self._group), self.others = next(iter(fleet.groups.items())), others
        chosen = configured(method, {"exact_sums": exact})
        homes, brief = chosen.homes_needed, {"rounds": min(chosen.rounds, 10)}
        holders = [Holder(name, home) for home in others]
        elsewhere = PlainFleet(method, {"exact_sums": exact} | brief, fleet, holders, homes)
        list(elsewhere.rounds() if trained else ())
        self.learner = elsewhere.learner(name)
        self.classes = len(self.learner.task.holdings(others[0]))
        # The sums of the last step, of a fleet in which every appliance has enough holders.
        open_to_all = Aggregator(method, configured(method, {"exact_sums": exact, "min_holders": 1}))
        state = open_to_all.prepare({}, fleet)
        if open_to_all.accumulates:
            many = np.full(self.classes, 1e4)
            state |= Counts(many, many, many, many[:1]).stored(fleet, name)
        state |= {f"{each.request.name}/holders": np.ones(self.classes) for each in open_to_all.census(fleet)}
        sums = open_to_all.sums(state, fleet, int(open_to_all.accumulates))
        cost = noise.FULL_SHARE * noise.cost_for()
        self._requests = [(s if exact else noise.with_noise(s, chosen, cost, homes, 3)).request for s in sums]
        self._rounds, self._homes = chosen.rounds, homes

    def update(self, examples: Examples) -> Arrays:
        """Return what a home adds to each field, in deviations of the noise in the mean of a job's sums."""
        local = Local(examples, {}, self._group.public, 0)
        sums = self.learner.contribute({request.name: request for request in self._requests}, local).sums
        return {f"{r.name}/{key}": a for r in self._requests for key, a in self._scaled(sums.get(r.name), r).items()}

    def by_class(self, update: Arrays) -> list[Array]:
        """Return classes × values for each field that has a part for each class."""
        if "head/weighted/fridge" in update:
            return [np.stack([array.ravel() for name, array in update.items() if name.startswith("head/weighted/")])]
        # A step of `heads` has one more column, the first, for appliances outside the vocabulary.
        named = (a[:, 1:] if name.startswith("heads/") and a.ndim > 1 else a for name, a in update.items())
        arrays = (array for array in named if self.classes in array.shape)
        return [np.moveaxis(a, a.shape.index(self.classes), 0).reshape(self.classes, -1) for a in arrays]

    def _scaled(self, arrays: Arrays | None, request: Request) -> Arrays:
        given = request.noise or Noise(1e30, 0.0)
        deviation = given.deviation * (request.least_meters / self._rounds) ** 0.5  # With the fewest survivors.
        return {
            name: a / (deviation or _FLOOR) for name, a in clipped(arrays or {}, request.layout, given.clip).items()
        }


@dataclass(frozen=True)
class Case:
    """One home's updates, as its examples are and as they might have been."""

    holds: Array
    update: Arrays
    deleted: int
    after_deleting: Arrays
    shifts: dict[str, float]
    """By attack: how far, in deviations of the noise, the example in question moves all that the attacker sees."""

    @classmethod
    def of(cls, target: Target, home: Examples, rng: np.random.Generator) -> "Case":
        """Choose an appliance to delete, an example to ask about, and another whose label is wrong at first."""
        holds, size = target.learner.task.holdings(home), _DAY if home.y.ndim > 1 else 1
        deleted = int(rng.choice(np.flatnonzero(holds)))
        asked, other = (np.arange(len(home)) // size == at for at in rng.permutation(len(home) // size)[:2])

        def mislabelled(rows: Array) -> Examples:
            y = home.y.copy()
            y[rows] = np.roll(y[rows], 1, axis=1) if y.ndim > 1 else (y[rows] + 1) % target.classes
            return replace(home, y=y)

        def shift(examples: Examples) -> float:
            inside, outside = target.update(examples), target.update(examples.take(~asked))
            return float(np.sqrt(sum(np.square(inside[name] - outside[name]).sum() for name in inside)))

        plain = shift(home)
        shifts = {
            "member": plain,
            "member_epoch": plain / noise.FULL_SHARE**0.5,
            "member_relabel": np.hypot(shift(mislabelled(other)), plain),
            "mislabelled": np.hypot(shift(mislabelled(asked)), plain),
        }
        rest = target.learner.task.only(home, [label for label in range(target.classes) if label != deleted])
        return cls(holds, target.update(home), deleted, target.update(rest), shifts)


def _differencing(target: Target, cases: Sequence[Case]) -> Iterator[tuple[str, float]]:
    """Each class's part of the difference is judged by its sum, its size, and its likeness to other holders' parts."""
    public = [(target.by_class(target.update(home)), target.learner.task.holdings(home)) for home in target.others]
    signs = np.array([holds - np.mean([h for _, h in public], axis=0) for _, holds in public])
    templates = [np.einsum("hc,hcv->cv", signs, np.array(parts)) for parts in zip(*(p for p, _ in public), strict=True)]
    for attack, spread in (("dropout", 2.0), ("epoch", 2**0.5), ("relabel", 2**0.5)):
        truths, guesses = [], []
        for case in cases:
            parts = target.by_class(case.update)
            if attack == "relabel":
                parts = [a - b for a, b in zip(parts, target.by_class(case.after_deleting), strict=True)]
            for _ in range(DRAWS):
                seen = [part + spread * normal(part.shape) for part in parts]
                alike = [(part * template).sum(axis=1) for part, template in zip(seen, templates, strict=True)]
                guesses.append([*alike, *(p.sum(axis=1) for p in seen), *(np.square(p).sum(axis=1) for p in seen)])
                truths.append(np.arange(target.classes) == case.deleted if attack == "relabel" else case.holds)
        yield attack, max(_auc_within_classes(np.array(truths), guess) for guess in np.swapaxes(guesses, 0, 1))


def _membership(cases: Sequence[Case]) -> Iterator[tuple[str, float]]:
    """The best test projects what is seen on the shift. That is Gaussian, with the shift or nothing as its mean."""
    for attack in cases[0].shifts:
        pairs = ((case.shifts[attack] + normal((10 * DRAWS,)), normal((10 * DRAWS,))) for case in cases)
        yield attack, float(np.mean([_auc(*pair) for pair in pairs]))


def _auc_within_classes(truths: Array, guesses: Array) -> float:
    """Compare only guesses at the same appliance, since how common it is says nothing of this home."""
    columns = [(guess[truth], guess[~truth]) for truth, guess in zip(truths.T, guesses.T, strict=True)]
    pairs = [pair for pair in columns if all(map(len, pair))]
    auc = np.average([_auc(*pair) for pair in pairs], weights=[len(held) * len(lacked) for held, lacked in pairs])
    return float(max(auc, 1 - auc))


def _auc(higher: Array, lower: Array) -> float:
    return float(mannwhitneyu(higher, lower, method="asymptotic").statistic) / len(higher) / len(lower)


def _table(method: str) -> tuple[Fleet, list[Examples], list[Examples]]:
    """Return a fleet on PLAID's table, the homes behind its model, and the homes to attack."""
    homes = Homes.for_method(method)
    houses, public = homes.draw(PUBLIC + VICTIMS, 0, least=8), homes.examples.x[::5]
    profile = Profile("harmonics", homes.encoder)
    group = Group(profile, quantity_spec(homes.encoder, []), public.shape[1:], public.view, _prior(*houses[:PUBLIC]))
    own = [homes.of([house]) for house in houses]
    return Fleet(homes.vocabulary, {profile.group: group}, public_size=len(public)), own[:PUBLIC], own[PUBLIC:]


@functools.cache
def _prior(*houses: str) -> Any:
    material = Material.gather(real("plaid-features.csv"), "harmonics")
    return fit_priors(material.without([house for house in material.real_houses if house not in houses]))


def _summaries() -> tuple[Fleet, list[Examples], list[Examples]]:
    """The same for `separator`, whose homes are those of `fedtp`, labelled by their submeters."""
    (fleet, *parts), names = _series(), SeriesTask(configured("fedtp", {})).names

    def summaries(days: Examples) -> Examples:
        meter = Meter(MeterStore())
        list(meter.replay_series(PowerSeries("", 0.0, 60.0, days.x, dict(zip(names, days.y.T, strict=True)))))
        return meter.estimates.appliances().summaries()

    others, homes = ([home for home in map(summaries, part) if len(home) > 1] for part in parts)
    return fleet, others, homes


def _series() -> tuple[Fleet, list[Examples], list[Examples]]:
    """The same for `fedtp`. A home is three days of a real house, with a random part of its submeters."""
    task, data, rng = SeriesTask(configured("fedtp", {})), open_dataset(real("power")), np.random.default_rng(0)
    assert isinstance(data, PowerSet)
    houses, homes = [task.examples(series) for series in data.series], list[Examples]()
    while len(homes) < PUBLIC + VICTIMS:
        house = houses[len(homes) % len(houses)]
        days = house.take(np.arange(_DAYS * _DAY) + rng.integers(len(house) - _DAYS * _DAY))
        days = Examples(days.x, np.where(rng.random(days.y.shape[1]) < 0.6, days.y, np.float32(np.nan)))
        if np.isfinite(days.x).mean() > 0.9 and (task.true_states(days) == 1).any():
            homes.append(days)
    profile = Profile("power", "frozen")
    group = Group(profile, FeatureSpec("power", profile.encoder), (1,), lambda: np.empty(0))
    return Fleet((), {profile.group: group}), homes[:PUBLIC], homes[PUBLIC:]
