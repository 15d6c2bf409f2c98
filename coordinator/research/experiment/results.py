"""What the trials found, gathered into a table, and that table as JSON. Folds are pooled, and seeds summarised."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from coordinator.research.experiment import statistics
from coordinator.research.experiment.plan import Entry, Plan
from coordinator.research.experiment.statistics import Spread
from coordinator.research.experiment.study import Grid, SettingsUsed, Study, Trial, TrialResult, merged
from edge_sdk.core.arrays import Arrays

RESULTS_FORMAT = 2


@dataclass(frozen=True)
class Result:
    """One row of a table."""

    entry: Entry
    """The row's name, method and settings."""
    scores: dict[str, Spread]
    """A name with a slash, `GROUP/SCORE`, is the score of one part of the fleet."""
    curve: tuple[Spread, ...]
    """The score after each round, from the first that left a model."""
    confusion: Grid | None
    """Counts of true against predicted appliances."""
    rounds: float
    """The mean number of rounds in a trial."""
    bytes_per_meter: float
    """Sent plus received in one trial, averaged over meters and trials."""
    most_bytes_per_meter: int
    """The most that any meter sent and received in one trial."""
    cpu_s: float
    """Of one trial: all its meters and its coordinator."""
    used: SettingsUsed = field(default_factory=dict)
    """The settings that its trials ran with: defaults, overrides and lowered minimums alike."""
    curve_from: int = 1
    """The round of the curve's first point."""

    @property
    def groups(self) -> dict[str, dict[str, Spread]]:
        """The scores of each part of the fleet."""
        groups: dict[str, dict[str, Spread]] = {}
        for name, spread in self.scores.items():
            group, _, score = name.rpartition("/")
            if group:
                groups.setdefault(group, {})[score] = spread
        return groups


@dataclass(frozen=True)
class Table:
    """The results of one plan."""

    plan: Plan
    protocol: str
    """How the data was split and scored, in words."""
    columns: tuple[str, ...]
    """The names of the scores to show."""
    curve_label: str
    results: tuple[Result, ...]
    """One for each row, in the plan's order."""
    class_mix: Grid | None
    notes: tuple[str, ...]
    used: dict[str, Any] = field(default_factory=dict)
    """What all rows share: those of the plan's settings that played a part, with its open choices made."""
    resampled: str = "houses"
    """What intervals and tests take to be independent: houses, or else units or recordings."""

    def spreads(self, score: str) -> dict[str, Spread]:
        """Return a score by row, for the rows that have it."""
        return {result.entry.name: result.scores[score] for result in self.results if score in result.scores}

    @property
    def winners(self) -> tuple[str, ...]:
        """The row with the best mean in the first column, or all that tie for it. A row alone wins nothing."""
        return statistics.winners(self.columns[0], self.spreads(self.columns[0])) if len(self.results) > 1 else ()

    def pairs(self, score: str = "") -> tuple[statistics.Pair, ...]:
        """Test every pair of rows on a score, by default that of the first column."""
        return statistics.pairs(score or self.columns[0], self.spreads(score or self.columns[0]))


def tabulate(study: Study, trials: Sequence[Trial], found: Sequence[TrialResult]) -> Table:
    """Gather what each trial found."""
    by_row: dict[str, dict[int, list[TrialResult]]] = {}  # By name, then seed, then fold.
    for trial, result in zip(trials, found, strict=True):
        by_row.setdefault(trial.entry.name, {}).setdefault(trial.seed, []).append(result)
    results = tuple(_result(study, entry, [*by_row[entry.name].values()]) for entry in study.entries)
    arising = [note for result in found for note in result.notes]
    idle = [trial.entry.name for trial, result in zip(trials, found, strict=True) if not result.rounds]
    arising += [f"{name} ran no round in some or all trials, and is scored there untrained." for name in idle]
    notes = tuple(dict.fromkeys([*study.notes, *arising]))
    columns = study.columns
    if study.compares_stability and len(results) > 1 and study.plan.seeds > 1:
        results, columns = _with_stability(results), (*columns, "stability")
    mix, used = study.class_mix(), _shared_settings(study)
    return Table(study.plan, study.protocol, columns, study.curve_label, results, mix, notes, used, study.resampled)


def _shared_settings(study: Study) -> dict[str, Any]:
    plan = study.plan
    unseen = study.second_set or plan.split == "leave-house-out"
    settings = {
        "split": plan.split,
        "alpha": plan.alpha if plan.split == "dirichlet" else None,
        "folds": study.folds if study.folds > 1 else None,
        "seeds": plan.seeds,
        "first_seed": plan.first_seed,
        "score": plan.score or None,
        "appliances": plan.appliances or None,
        "test_share": None if unseen else plan.test_share,
        "public_share": plan.public_share,
        "validation_share": plan.validation_share,
    }
    encoders = {f"encoders.{name}": value for name, value in study.encoder_settings().items()}
    return {name: value for name, value in settings.items() if value is not None} | encoders


def _with_stability(results: tuple[Result, ...]) -> tuple[Result, ...]:
    """Equations 9 and 10 of the FedTP paper, on each appliance's F1: the least steady row gets 0."""
    deviations = [[scores["macro_f1"].deviation or 0 for scores in result.groups.values()] for result in results]
    means = [float(np.mean(each or [0])) for each in deviations]
    return tuple(
        replace(result, scores=result.scores | {"stability": Spread.of([1 - mean / max(*means, 1e-12)])})
        for result, mean in zip(results, means, strict=True)
    )


def as_json(dataset: str, tables: Sequence[Table]) -> dict[str, Any]:
    """Return what `--json` writes."""
    return {
        "format": RESULTS_FORMAT,
        "dataset": dataset,
        "results": [_row_json(table, result) for table in tables for result in table.results],
        "tables": [_table_json(table) for table in tables],
    }


def _result(study: Study, entry: Entry, seeds: list[list[TrialResult]]) -> Result:
    trials = [trial for folds in seeds for trial in folds]
    by_seed = [_added(trial.counts for trial in folds) for folds in seeds]
    curve_from, curve = _curve(seeds)
    traffic = [size for trial in trials for size in trial.meter_bytes] or [0]
    return Result(
        entry,
        _spreads(study, by_seed),
        curve,
        study.confusion(_added(trial.counts for trial in trials)),
        rounds=float(np.mean([trial.rounds for trial in trials])),
        bytes_per_meter=float(np.mean(traffic)),
        most_bytes_per_meter=int(max(traffic)),
        cpu_s=float(np.mean([trial.cpu_s for trial in trials])),
        used=merged(trial.used for trial in trials),
        curve_from=curve_from,
    )


def _spreads(study: Study, by_seed: list[Arrays]) -> dict[str, Spread]:
    """Return each score over the seeds' counts. Those of the whole fleet are resampled too."""
    left_out: dict[str, list[float]] = {}
    for block in study.blocks(_added(by_seed)):
        for name, values in _scores(study, [study.without(counts, block) for counts in by_seed]).items():
            if "/" not in name:
                left_out.setdefault(name, []).append(float(np.mean(values)))
    return {
        name: Spread.of(values, math.inf if statistics.is_error(name) else 1.0, left_out.get(name, ()))
        for name, values in _scores(study, by_seed).items()
    }


def _scores(study: Study, by_seed: list[Arrays]) -> dict[str, list[float]]:
    scores: dict[str, list[float]] = {}
    for counts in by_seed:
        for name, value in study.scores(counts).items():
            if math.isfinite(value):
                scores.setdefault(name, []).append(value)
    return scores


def _added(counts: Iterable[Arrays]) -> Arrays:
    total: Arrays = {}
    for each in counts:
        total |= {name: total.get(name, 0) + array for name, array in each.items()}
    return total


def _curve(seeds: list[list[TrialResult]]) -> tuple[int, tuple[Spread, ...]]:
    """Return the first round after which every trial has a model, and the scores from there on.

    Each seed's folds are averaged by their weights. A trial that rested early stays at its last score.
    """
    rounds = max(len(trial.curve) * _has_model(trial) for folds in seeds for trial in folds)
    curves = []
    for folds in seeds:
        if drawn := [*filter(_has_model, folds)]:
            padded = [np.pad(trial.curve, (0, rounds - len(trial.curve)), "edge") for trial in drawn]
            curves.append(np.average(padded, axis=0, weights=[trial.weight for trial in drawn]))
    points = list(zip(*curves, strict=True))
    skipped = max((n + 1 for n, values in enumerate(points) if np.isnan(values).any()), default=0)
    return skipped + 1, tuple(map(Spread.of, points[skipped:]))


def _has_model(trial: TrialResult) -> bool:
    return bool(np.isfinite(trial.curve).any())


def _table_json(table: Table) -> dict[str, Any]:
    return {
        "title": table.plan.title,
        "protocol": table.protocol,
        "notes": table.notes,
        "plan": asdict(table.plan),
        "settings_used": table.used,
        "resampled": table.resampled,
        "ranked_by": table.columns[0],
        "winners": table.winners,
        "pairs": [
            {"score": score, **asdict(pair), "significant": pair.significant}
            for score in table.columns
            for pair in table.pairs(score)
        ],
    }


def _row_json(table: Table, result: Result) -> dict[str, Any]:
    whole = {name: spread for name, spread in result.scores.items() if "/" not in name}
    first = {part: {name: values[0] for name, values in each.items()} for part, each in result.used.items()}
    return {
        "method": result.entry.name,
        **{name: spread.mean for name, spread in whole.items()},
        "table": table.plan.title,
        "trained_as": result.entry.method,
        "winner": result.entry.name in table.winners,
        "settings": asdict(result.entry.configured()),
        "settings_used": first["method"],
        "fleet": first["fleet"],
        "varied": {name: values for each in result.used.values() for name, values in each.items() if len(values) > 1},
        "seeds": {name: asdict(spread) for name, spread in whole.items()},
        "groups": {g: {name: s.mean for name, s in found.items()} for g, found in result.groups.items()},
        "rounds": result.rounds,
        "bytes_per_meter": result.bytes_per_meter,
        "most_bytes_per_meter": result.most_bytes_per_meter,
        "cpu_s": result.cpu_s,
        "curve": [spread.mean for spread in result.curve],
        "curve_from": result.curve_from,
        "confusion": result.confusion and vars(result.confusion) | {"counts": result.confusion.counts.tolist()},
    }
