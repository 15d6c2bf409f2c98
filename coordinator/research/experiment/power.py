"""Experiments on power series: each appliance's ON and OFF from the total alone."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from coordinator.config.toml_files import overlay
from coordinator.methods.base import Fleet, Group
from coordinator.methods.series import SeriesAggregator
from coordinator.research.experiment.cache import cache_key
from coordinator.research.experiment.plain import PlainFleet
from coordinator.research.experiment.plan import Entry, Plan
from coordinator.research.experiment.study import Outcome, Study, Trial
from coordinator.research.experiment.training import Seat, lowered_floors, noise_notes, settings_used, trial_rules
from coordinator.research.simulation.embedded import EmbeddedFleet, Holder
from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.model import Model
from edge_sdk.core.profile import FeatureSpec, Profile
from edge_sdk.methods.base import Examples, Local
from edge_sdk.methods.model_file import ModelFile
from firmware_bridge.core.errors import DataError, SettingError
from firmware_bridge.core.recorded import PowerSeries, PowerSet

_USUAL = "fedtp"
_Method = SeriesAggregator[Any]
_Judges = dict[Seat, Array]
"""The models that a house is tested with, each with marks on the appliances that it answers for."""
_CURVE_READINGS = 32_768  # Of test data, for the score after each round. All houses and models share them.
_LEAST_CURVE_READINGS = 1024


class PowerStudy(Study):
    """Counts are named `HOUSE/APPLIANCE`: true and false ON, false and true OFF, then true and estimated watts."""

    columns = ("macro_f1", "accuracy", "macro_precision", "macro_recall", "energy_error")
    curve_label = "macro_f1"
    compares_stability = True

    def __init__(self, data: PowerSet, plan: Plan, test: PowerSet | None = None) -> None:
        self._houses, self._second = data.series, test.series if test else ()
        self._tested = [f"test {each.house}" for each in self._second] or [each.house for each in self._houses]
        self.plan = plan = self._settled(plan)
        self.second_set = bool(self._second)
        self.entries = plan.entries(_USUAL)
        for entry in self.entries:
            encoders = _method(entry).encoders
            if len(entry.encoders) > 1 or not set(entry.encoders) <= set(encoders):
                raise SettingError(f"the encoder for power series is {' or '.join(encoders)}")
        unseen = plan.split == "leave-house-out" and not test
        self.folds = min(plan.folds or len(self._houses), len(self._houses)) if unseen else 1
        if unseen and self.folds < 2:
            raise SettingError("--split leave-house-out needs two houses or more; use --split time")
        method = _method(self.entries[0])
        self.notes = (*data.notes, *(test.notes if test else ()), *self._unmetered(self.entries[0]))
        self.notes += (f"A model that always says ON has an F1 of {self._always_on(method):.3f}.",)
        self.fingerprint = cache_key([_digest(series) for series in (*self._houses, *self._second)], not test)
        tested = (
            "a second data set, which took no part"
            if test
            else f"houses held out in {self.folds} folds"
            if unseen
            else f"the last {plan.test_share:.0%} of each house"
        )
        self.protocol = (
            f"{len(self._houses)} houses at {method.period_s:g} s, tested on {tested}. Scores are means over "
            "each house and appliance that is ON in the test data; F1 is of the ON state, and energy error is "
            "a share of the true kWh."
        )

    def run(self, trial: Trial) -> Outcome:
        method = _method(trial.entry)
        train, test = self._divided(method, trial.fold)
        seats, notes = self._seats(trial, list(train.values()))
        fleets = list(dict.fromkeys(seat.fleet for seat in seats))
        seen = {name: seats[n] for n, name in enumerate(train) if name in test}
        judges = dict.fromkeys(test, _distinct(method, seats, list(train.values())))
        judges |= {name: {seat: np.ones(len(method.appliances), bool)} for name, seat in seen.items()}
        readings = max(_CURVE_READINGS // sum(map(len, judges.values())), _LEAST_CURVE_READINGS)
        short = {name: _busiest(examples, method, readings) for name, examples in test.items()}
        curve = [
            self.scores(_marked(method, short, judges, {}))["macro_f1"]
            for _ in zip_longest(*(fleet.rounds() for fleet in fleets))
        ]
        rng = np.random.default_rng(trial.seed)
        personal = {
            name: seat.learner.contribute({}, Local(train[name], {}, _no_public, rng)).personal
            for name, seat in seen.items()
        }
        counts, used = _marked(method, test, judges, personal), settings_used(seats)
        return Outcome(counts, tuple(curve), len(curve), seats[0].fleet.meter_bytes, tuple(notes), used=used)

    def final_model(self) -> ModelFile:
        """Train the first row's model on the whole of every house."""
        entry = self.entries[0]
        houses = [_method(entry).examples(series) for series in self._houses]
        seat = self._seats(Trial(entry, self.plan.first_seed), houses)[0][0]
        for _ in seat.fleet.rounds():
            pass
        learner = seat.learner
        return ModelFile.of(Model(learner.header, learner.arrays), learner.read_file)

    def scores(self, counts: Arrays) -> dict[str, float]:
        each = {name: _scores(row) for name, row in counts.items() if row[0] + row[2]}
        if not each:
            return {"macro_f1": 0.0, "accuracy": 0.0}
        found = {score: float(np.mean([s[score] for s in each.values()])) for score in next(iter(each.values()))}
        return found | {f"{name}/{score}": value for name, s in each.items() for score, value in s.items()}

    def blocks(self, counts: Arrays) -> list[int]:
        tested = {name.rpartition("/")[0] for name, row in counts.items() if row[0] + row[2]}
        return [block for block, house in enumerate(self._tested) if house in tested]

    def without(self, counts: Arrays, block: int) -> Arrays:
        return {name: row for name, row in counts.items() if name.rpartition("/")[0] != self._tested[block]}

    def _settled(self, plan: Plan) -> Plan:
        if plan.split in ("iid", "dirichlet"):
            raise SettingError(f"--split {plan.split} would mix past and future; use time or leave-house-out")
        period_s = max(series.period_s for series in self._houses)
        defaults = {entry.method: _method(entry).trial_defaults(period_s) for entry in plan.entries(_USUAL)}
        chosen = {"appliances": plan.appliances} if plan.appliances else {}
        settings = overlay(overlay(defaults, plan.settings), dict.fromkeys(defaults, chosen))
        return replace(plan, split="time" if plan.split in ("", "house") else plan.split, settings=settings)

    def _unmetered(self, entry: Entry) -> Iterator[str]:
        method = _method(entry)
        absent = {s.house: np.asarray(np.isnan(method.examples(s).y).all(axis=0)) for s in self._houses}
        if all(flags.all() for flags in absent.values()):
            columns = ", ".join(dict.fromkeys(name for s in self._houses for name in s.appliances_w)) or "none"
            raise DataError(
                f"no house has a submeter for {', '.join(method.appliances)}; their columns are {columns}. "
                f"Name the appliances with --set '{entry.method}.appliances=[\"NAME\"]', or see `edge-sdk states`"
            )
        for house, flags in absent.items():
            if names := [name for name, flag in zip(method.appliances, flags, strict=True) if flag]:
                yield f"{house} has no submeter for {', '.join(names)}: unknown there, not OFF."

    def _always_on(self, method: _Method) -> float:
        train, test = self._divided(method, 0)
        tested = (train | test if self.folds > 1 else test).values()  # The folds test each house once, whole.
        states = [column for examples in tested for column in method.true_states(examples).T]
        shares = [np.nanmean(column) for column in states if (column == 1).any()]
        return float(np.mean([2 * share / (1 + share) for share in shares] or [0]))

    def _divided(self, method: _Method, fold: int) -> tuple[dict[str, Examples], dict[str, Examples]]:
        houses = {series.house: method.examples(series) for series in self._houses}
        if self._second:
            return houses, dict(zip(self._tested, map(method.examples, self._second), strict=True))
        if self.folds > 1:
            test = dict(list(houses.items())[fold :: self.folds])
            return {name: examples for name, examples in houses.items() if name not in test}, test
        cuts = {name: round(len(examples) * (1 - self.plan.test_share)) for name, examples in houses.items()}
        return (
            {name: _part(examples, slice(cuts[name])) for name, examples in houses.items()},
            {name: _part(examples, slice(cuts[name], None)) for name, examples in houses.items()},
        )

    def _seats(self, trial: Trial, houses: Sequence[Examples]) -> tuple[list[Seat], list[str]]:
        entry, profile = (
            trial.entry,
            Profile("power", next(iter(trial.entry.encoders or _method(trial.entry).encoders))),
        )
        group = profile.group
        groups = {group: Group(profile, FeatureSpec("power", profile.encoder), (1,), _no_public)}
        fleet, holders = Fleet((), groups, trial.seed), [Holder(group, examples) for examples in houses]
        if entry.mode == "federated":
            rules, notes = trial_rules(entry.method, holders, self.plan.rounds)
            counts = np.array([np.nansum(_method(entry).true_states(house), axis=0) for house in houses])
            lowered, lowering = lowered_floors(entry, [(counts, fleet)])
            together = EmbeddedFleet.of(entry.method, entry.settings | lowered, fleet, holders, rules)
            notes += lowering + noise_notes(entry, len(holders))
            return [Seat(together, group, n) for n in range(len(houses))], notes
        if entry.mode == "local":
            return [Seat(_alone(entry, fleet, [holder]), group, 0) for holder in holders], []
        return [Seat(_alone(entry, fleet, holders), group, 0)] * len(houses), []


def _distinct(method: _Method, seats: Sequence[Seat], houses: Sequence[Examples]) -> _Judges:
    """Return every distinct model. One does not answer for an appliance that only others were trained on."""
    taught = np.array([(method.true_states(house) == 1).any(axis=0) for house in houses])
    return {
        seat: np.asarray(taught[[other.fleet is fleet for other in seats]].any(axis=0) | ~taught.any(axis=0))
        for fleet, seat in {seat.fleet: seat for seat in seats}.items()
    }


def _marked(
    method: _Method, test: dict[str, Examples], judges: dict[str, _Judges], personal: dict[str, Arrays]
) -> Arrays:
    """Return each house's counts, added over the models that it is tested with."""
    counts: Arrays = {}
    for house, examples in test.items():
        for seat, answered in judges[house].items():
            rows = _counts(method, seat, examples, personal.get(house, {})) * answered[:, None]
            for name, row in zip(method.appliances, rows, strict=True):
                counts[f"{house}/{name}"] = counts.get(f"{house}/{name}", 0) + row
    return counts


def _method(entry: Entry) -> _Method:
    if not isinstance(aggregator := entry.aggregator(), SeriesAggregator):
        raise SettingError(f"{entry.method} needs waveforms or features; for power series use --method {_USUAL}")
    return aggregator


def _alone(entry: Entry, fleet: Fleet, holders: Sequence[Holder]) -> PlainFleet:
    """Train in one place on these houses, for as many steps as they would take together."""
    pooled, changes = _method(entry).pooled([holder.examples for holder in holders])
    return PlainFleet(entry.method, entry.settings | changes, fleet, [Holder(holders[0].group, pooled)])


def _no_public() -> Array:
    return np.empty(0)


def _part(examples: Examples, rows: slice) -> Examples:
    return Examples(examples.x[rows], examples.y[rows])


def _busiest(examples: Examples, method: _Method, readings: int) -> Examples:
    """Return the stretch in which the rarest appliance runs most."""
    on = np.nan_to_num(method.true_states(examples))
    starts = range(0, len(on), readings)
    start = max(starts, key=lambda at: np.log1p(on[at : at + readings].sum(axis=0)).sum())
    return _part(examples, slice(start, start + readings))


def _counts(method: _Method, seat: Seat, examples: Examples, personal: Arrays) -> Array:
    truth, (on, estimated_w) = method.true_states(examples), method.estimate(seat.learner, examples.x, personal)
    cells = [((truth == t) & (on == p)).sum(axis=0) for t, p in ((1, 1), (0, 1), (1, 0), (0, 0))]
    energies = [np.where(np.isnan(truth), 0, watts).sum(axis=0, dtype=float) for watts in (examples.y, estimated_w)]
    return np.stack([*cells, *energies], axis=1)


def _scores(row: Array) -> dict[str, float]:
    true_on, false_on, false_off, true_off, true_w, estimated_w = row.tolist()
    return {
        "macro_f1": 2 * true_on / (2 * true_on + false_on + false_off),
        "accuracy": (true_on + true_off) / (true_on + false_on + false_off + true_off),
        "macro_precision": true_on / max(true_on + false_on, 1),
        "macro_recall": true_on / (true_on + false_off),
        "energy_error": abs(estimated_w - true_w) / max(true_w, 1e-9),
    }


def _digest(series: PowerSeries) -> str:
    digest = hashlib.sha256(repr((series.house, series.period_s, list(series.appliances_w))).encode())
    for watts in (series.aggregate_w, *series.appliances_w.values()):
        digest.update(watts.tobytes())
    return digest.hexdigest()
