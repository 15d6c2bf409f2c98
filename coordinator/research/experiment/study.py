"""What a kind of data set supplies so that it can be run, resumed, summarised and reported.

A trial returns counts, not scores. Counts add up over folds, and can have one house taken out, so `results` works out
every score and its interval without knowing which kind of study it has.
"""

import json
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from coordinator.research.experiment.plan import Entry, Plan
from coordinator.research.experiment.plugin_code import PinnedMethod
from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.methods.model_file import ModelFile

SettingsUsed = dict[str, dict[str, Sequence[Any]]]
"""Each value that a setting really took, by table and name. It has several where trials or meters differed.

The table `method` has the method's own settings, and `fleet` says who took part.
"""

_ROUNDS_LOG = logging.getLogger("coordinator.rounds")


@dataclass(frozen=True)
class Trial:
    """The unit of work: one row of a table, one seed, one fold."""

    entry: Entry
    seed: int
    fold: int = 0
    plugin: PinnedMethod | None = None
    """The code of the row's method, unless that is built in."""


@dataclass(frozen=True)
class TrialResult:
    """What one trial found."""

    counts: Arrays
    """Added over a seed's folds, then given to `Study.scores`."""
    curve: tuple[float, ...] = ()
    """The score named by `Study.curve_label` after each round; NaN while there is no model."""
    rounds: int = 0
    meter_bytes: tuple[int, ...] = ()
    """Sent plus received, for each meter; empty for a baseline."""
    notes: tuple[str, ...] = ()
    weight: float = 1.0
    """Of this fold's curve among its seed's."""
    cpu_s: float = 0.0
    """Filled in by the runner."""
    used: SettingsUsed = field(default_factory=dict)


@dataclass(frozen=True)
class Grid:
    """Counts with named rows and columns, for a figure."""

    rows: tuple[str, ...]
    columns: tuple[str, ...]
    counts: Array = field(repr=False)


@dataclass(frozen=True)
class Runner:
    """How trials are run. Nothing here changes a result."""

    jobs: int = 1
    """How many processes run trials at once."""
    cache: Path | None = None
    """The folder for finished trials and embeddings; with none, nothing is kept."""
    progress: Callable[[str, int, int], None] = lambda label, done, total: None
    """Called with what is under way, and how many of its steps are done."""
    cluster: str = ""
    """The address of a Dask scheduler whose workers run the trials, in place of this machine's `jobs`."""


class Study(ABC):
    """A data set under one plan. It is copied to each worker process, so it holds only plain data."""

    plan: Plan
    """With the open choices, such as the split, filled in."""
    entries: list[Entry]
    fingerprint: str
    """A digest of all input that the plan does not spell out: the data, and any file that it names."""
    protocol: str
    """A sentence or two for the reader: how the data was split, and what the scores mean."""
    folds: int = 1
    second_set: bool = False
    """Whether the tests come from a data set of their own."""
    notes: tuple[str, ...] = ()
    columns: tuple[str, ...] = ("accuracy", "macro_f1")
    """The scores that tables show. The first is the one that ranks the rows."""
    curve_label: str = "accuracy"
    resampled: str = "houses"
    """What `blocks` are, for the reader."""
    compares_stability: bool = False
    """Whether tables show how little a row varies over seeds."""

    def prepare(self, runner: Runner) -> None:  # noqa: B027
        """Do once, before the workers start, what each trial would otherwise do."""

    @abstractmethod
    def run(self, trial: Trial) -> TrialResult:
        """Train and test. The result depends on nothing but the trial, the plan and the data."""

    @abstractmethod
    def final_model(self, runner: Runner) -> ModelFile:
        """Train the first row with nothing kept back for a test, and return the model of its first group."""

    def timed(self, trial: Trial) -> TrialResult:
        """Run a trial quietly, and note the processor time that it took."""
        if trial.plugin:
            trial.plugin.restore()
        start_s, level = time.process_time(), _ROUNDS_LOG.level
        _ROUNDS_LOG.setLevel(logging.ERROR)  # A table has thousands of rounds.
        try:
            return replace(self.run(trial), cpu_s=time.process_time() - start_s)
        finally:
            _ROUNDS_LOG.setLevel(level)

    @abstractmethod
    def scores(self, counts: Arrays) -> dict[str, float]:
        """Return one seed's scores, `accuracy` and `macro_f1` among them."""

    @abstractmethod
    def blocks(self, counts: Arrays) -> Sequence[int]:
        """Return the independent parts of the data, usually houses, that have a test in these counts."""

    @abstractmethod
    def without(self, counts: Arrays, block: int) -> Arrays:
        """Return the counts as they would be had one of those not been tested."""

    def encoder_settings(self) -> dict[str, Any]:
        """Return the `[encoders]` table in full, if any row reads it."""
        return {}

    def confusion(self, counts: Arrays) -> Grid | None:
        """Return true against predicted classes, from counts added over all seeds."""
        return None

    def class_mix(self) -> Grid | None:
        """Return each meter's training examples by class, for the first seed and fold."""
        return None


def merged(many: Iterable[SettingsUsed]) -> SettingsUsed:
    """Return every distinct value of each setting, in the order in which they first appear."""
    found: SettingsUsed = {}
    for used in many:
        for table, settings in used.items():
            kept = found.setdefault(table, {})
            for name, values in settings.items():
                # As text, a list from the cache equals the tuple that it was.
                kept[name] = [*{written(value): value for value in (*kept.get(name, ()), *values)}.values()]
    return found


def written(value: Any) -> str:
    """Return a value much as a settings file would have it."""
    return "none" if value is None else json.dumps(value, ensure_ascii=False).replace("Infinity", "inf")
