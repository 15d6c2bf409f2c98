"""Experiments on power series: each appliance's ON and OFF from the total alone.

Each house is a meter. It is tested on the end of its own series, with its own model. A house that took no part is
tested with every distinct model that the row has left: one for a fleet, and one a house for `local`.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from coordinator.config.toml_files import overlay
from coordinator.research.experiment.cache import cache_key
from coordinator.research.experiment.plan import Entry, Plan
from coordinator.research.experiment.study import Runner, Study, Trial, TrialResult
from coordinator.research.experiment.training import MeterModel, Training, TrainingData
from coordinator.research.simulation.embedded import Holder
from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.model import Model
from edge_sdk.core.profile import FeatureSpec, Profile
from edge_sdk.methods.base import Examples, Fleet, Group, Local
from edge_sdk.methods.fedtp.task import SeriesTask
from edge_sdk.methods.model_file import ModelFile
from firmware_bridge.core.errors import DataError, SettingError
from firmware_bridge.core.recorded import PowerSeries, PowerSet

_USUAL = "fedtp"
_CURVE_READINGS = 32_768  # Of test data, for the score after each round. All houses and models share them.
_LEAST_CURVE_READINGS = 1024

_Houses = dict[str, Examples]
_Models = dict[MeterModel, Array]
"""The models that a house is tested with, each with a mask of the appliances that it answers for."""


@dataclass(frozen=True)
class _PowerData(TrainingData):
    task: SeriesTask

    def class_counts(self, holder: Holder) -> Array:
        return np.asarray(np.nansum(self.task.true_states(holder.examples), axis=0))

    def pooled(self, entry: Entry, group: str, meters: Sequence[int]) -> tuple[dict[str, Any], list[Holder]]:
        """One place trains for as many steps as the houses would take together."""
        examples, changes = self.task.pooled([self.holders[meter].examples for meter in meters])
        return entry.solo_settings() | changes, [Holder(group, examples)]


class PowerStudy(Study):
    """Counts are named `HOUSE/APPLIANCE`: true and false ON, false and true OFF, then true and estimated watts."""

    columns = ("macro_f1", "accuracy", "macro_precision", "macro_recall", "energy_error")
    curve_label = "macro_f1"
    compares_stability = True

    def __init__(self, data: PowerSet, plan: Plan, test: PowerSet | None = None) -> None:
        self._houses, self._second = data.series, test.series if test else ()
        self._tested = [f"test {each.house}" for each in self._second] or [each.house for each in self._houses]
        self.plan = plan = self._completed(plan)
        self.second_set = bool(self._second)
        self.entries = plan.entries(_USUAL)
        for entry in self.entries:
            encoders = _task(entry).encoders
            if len(entry.encoders) > 1 or not set(entry.encoders) <= set(encoders):
                raise SettingError(f"the encoder for power series is {' or '.join(encoders)}")
        unseen = plan.split == "leave-house-out" and not test
        self.folds = min(plan.folds or len(self._houses), len(self._houses)) if unseen else 1
        if unseen and self.folds < 2:
            raise SettingError("--split leave-house-out needs two houses or more; use --split time")
        task = _task(self.entries[0])
        self.notes = (*data.notes, *(test.notes if test else ()), *self._unmetered(self.entries[0]))
        self.notes += (f"A model that always says ON has an F1 of {self._always_on(task):.3f}.",)
        self.fingerprint = cache_key([_digest(series) for series in (*self._houses, *self._second)], not test)
        tested = f"houses held out in {self.folds} folds" if unseen else f"the last {plan.test_share:.0%} of each house"
        tested = "a second data set, which took no part" if test else tested
        self.protocol = (
            f"{len(self._houses)} houses at {task.settings.period_s:g} s, tested on {tested}. Scores are means over "
            "each house and appliance that is ON in the test data; F1 is of the ON state, and energy error is "
            "a share of the true kWh."
        )

    def run(self, trial: Trial) -> TrialResult:
        task = _task(trial.entry)
        train, test = self._divided(task, trial.fold)
        training = self._training(trial.entry, trial.seed, [*train.values()])
        own = {house: model for house, model in zip(train, training.models, strict=True) if house in test}
        models = dict.fromkeys(test, _distinct(task, training.models, [*train.values()]))
        models |= {house: {model: np.ones(len(task.names), bool)} for house, model in own.items()}

        readings = max(_CURVE_READINGS // sum(map(len, models.values())), _LEAST_CURVE_READINGS)
        short = {house: _busiest(examples, task, readings) for house, examples in test.items()}
        curve = [self.scores(_tested(task, short, models, {}))["macro_f1"] for _ in training.rounds()]

        rng, personal = np.random.default_rng(trial.seed), {}
        for house, model in own.items():  # With no request, a meter fits its own copy of the final model.
            personal[house] = model.learner.contribute({}, Local(train[house], {}, _no_public, rng)).personal
        return training.result(_tested(task, test, models, personal), curve)

    def final_model(self, runner: Runner) -> ModelFile:
        entry = self.entries[0]
        houses = [*map(_task(entry).examples, self._houses)]
        learner = self._training(entry, self.plan.first_seed, houses).finished().learner
        return ModelFile.of(Model(learner.header, learner.arrays), learner.read_file)

    def scores(self, counts: Arrays) -> dict[str, float]:
        each = {name: _scores(row) for name, row in counts.items() if _was_on(row)}
        if not each:
            return {"macro_f1": 0.0, "accuracy": 0.0}
        found = {score: float(np.mean([s[score] for s in each.values()])) for score in next(iter(each.values()))}
        return found | {f"{name}/{score}": value for name, s in each.items() for score, value in s.items()}

    def blocks(self, counts: Arrays) -> list[int]:
        tested = {name.rpartition("/")[0] for name, row in counts.items() if _was_on(row)}
        return [block for block, house in enumerate(self._tested) if house in tested]

    def without(self, counts: Arrays, block: int) -> Arrays:
        return {name: row for name, row in counts.items() if name.rpartition("/")[0] != self._tested[block]}

    def _completed(self, plan: Plan) -> Plan:
        if plan.split in ("iid", "dirichlet"):
            raise SettingError(f"--split {plan.split} would mix past and future; use time or leave-house-out")
        period_s = max(series.period_s for series in self._houses)
        defaults = {entry.method: _task(entry).trial_defaults(period_s) for entry in plan.entries(_USUAL)}
        chosen = {"appliances": plan.appliances} if plan.appliances else {}
        settings = overlay(overlay(defaults, plan.settings), dict.fromkeys(defaults, chosen))
        return replace(plan, split="time" if plan.split in ("", "house") else plan.split, settings=settings)

    def _unmetered(self, entry: Entry) -> Iterator[str]:
        """Yield a note on each house that lacks some submeter."""
        task = _task(entry)
        absent = {s.house: np.asarray(np.isnan(task.examples(s).y).all(axis=0)) for s in self._houses}
        if all(flags.all() for flags in absent.values()):
            columns = ", ".join(dict.fromkeys(name for s in self._houses for name in s.appliances_w)) or "none"
            raise DataError(
                f"no house has a submeter for {', '.join(task.names)}; their columns are {columns}. "
                f"Name the appliances with --set '{entry.method}.appliances=[\"NAME\"]', or see `edge-sdk states`"
            )
        for house, flags in absent.items():
            if names := [name for name, flag in zip(task.names, flags, strict=True) if flag]:
                yield f"{house} has no submeter for {', '.join(names)}: unknown there, not OFF."

    def _always_on(self, task: SeriesTask) -> float:
        """An appliance that is ON for a share s of the time has precision s and recall 1, so F1 is 2s / (1 + s)."""
        train, test = self._divided(task, 0)
        tested = (train | test if self.folds > 1 else test).values()  # The folds test each house once, whole.
        states = [column for examples in tested for column in task.true_states(examples).T]
        shares = [np.nanmean(column) for column in states if (column == 1).any()]
        return float(np.mean([2 * share / (1 + share) for share in shares] or [0]))

    def _divided(self, task: SeriesTask, fold: int) -> tuple[_Houses, _Houses]:
        """Return the series to train on, and those to test on."""
        houses = {series.house: task.examples(series) for series in self._houses}
        if self._second:
            return houses, dict(zip(self._tested, map(task.examples, self._second), strict=True))
        if self.folds > 1:
            test = dict(list(houses.items())[fold :: self.folds])
            return {name: examples for name, examples in houses.items() if name not in test}, test
        cuts = {name: round(len(examples) * (1 - self.plan.test_share)) for name, examples in houses.items()}
        return (
            {name: _part(examples, slice(cuts[name])) for name, examples in houses.items()},
            {name: _part(examples, slice(cuts[name], None)) for name, examples in houses.items()},
        )

    def _training(self, entry: Entry, seed: int, houses: Sequence[Examples]) -> Training:
        task = _task(entry)
        profile = Profile("power", (entry.encoders or task.encoders)[0])
        groups = {profile.group: Group(profile, FeatureSpec("power", profile.encoder), (1,), _no_public)}
        holders = [Holder(profile.group, examples) for examples in houses]
        return Training(entry, _PowerData(Fleet((), groups, seed), holders, task), self.plan.rounds)


def _distinct(task: SeriesTask, models: Sequence[MeterModel], houses: Sequence[Examples]) -> _Models:
    """Return every distinct model. One does not answer for an appliance that only others were trained on."""
    taught = np.array([(task.true_states(house) == 1).any(axis=0) for house in houses])  # Houses × appliances.
    found = {}
    for model in {model.fleet: model for model in models}.values():
        its_houses = [other.fleet is model.fleet for other in models]
        found[model] = np.asarray(taught[its_houses].any(axis=0) | ~taught.any(axis=0))
    return found


def _tested(task: SeriesTask, test: _Houses, models: dict[str, _Models], personal: dict[str, Arrays]) -> Arrays:
    """Return each house's counts, added over the models that it is tested with."""
    counts: Arrays = {}
    for house, examples in test.items():
        total = np.zeros((len(task.names), 6))
        for model, answered in models[house].items():
            total += _counts(task, model, examples, personal.get(house, {})) * answered[:, None]
        counts |= {f"{house}/{name}": row for name, row in zip(task.names, total, strict=True)}
    return counts


def _task(entry: Entry) -> SeriesTask:
    configured = entry.configured()
    if not isinstance(task := configured.task_type(configured, ()), SeriesTask):
        raise SettingError(f"{entry.method} needs waveforms or features; for power series use --method {_USUAL}")
    return task


def _no_public() -> Array:
    return np.empty(0)


def _part(examples: Examples, rows: slice) -> Examples:
    return Examples(examples.x[rows], examples.y[rows])


def _busiest(examples: Examples, task: SeriesTask, readings: int) -> Examples:
    """Return so many readings in a row: those in which the rarest appliance runs most."""
    on = np.nan_to_num(task.true_states(examples))
    starts = range(0, len(on), readings)
    start = max(starts, key=lambda at: np.log1p(on[at : at + readings].sum(axis=0)).sum())
    return _part(examples, slice(start, start + readings))


def _counts(task: SeriesTask, model: MeterModel, examples: Examples, personal: Arrays) -> Array:
    """Return appliances × 6, in the order that `PowerStudy` gives."""
    truth = task.true_states(examples)
    on, estimated_w = task.estimate(model.learner, examples.x, personal)
    cells = [((truth == t) & (on == p)).sum(axis=0) for t, p in ((1, 1), (0, 1), (1, 0), (0, 0))]
    energies = [np.where(np.isnan(truth), 0, watts).sum(axis=0, dtype=float) for watts in (examples.y, estimated_w)]
    return np.stack([*cells, *energies], axis=1)


def _was_on(row: Array) -> bool:
    return bool(row[0] + row[2])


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
