"""An experiment from end to end: a data set and plans in, tables out."""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

from coordinator.research.experiment.corpus import Corpus
from coordinator.research.experiment.jobs import run_trials
from coordinator.research.experiment.naming import NamingStudy
from coordinator.research.experiment.plan import Plan
from coordinator.research.experiment.plugin_code import PinnedMethod
from coordinator.research.experiment.power import PowerStudy
from coordinator.research.experiment.results import Table, tabulate
from coordinator.research.experiment.study import Runner, Study, Trial
from edge_sdk.app.plugins import warn_of_ignored
from edge_sdk.methods.model_file import ModelFile
from firmware_bridge.core.errors import DataError
from firmware_bridge.core.recorded import PowerSet
from firmware_bridge.datasets import open_dataset


def run_experiment(
    dataset: str | Path, plans: Sequence[Plan], test: str | Path | None = None, runner: Runner | None = None
) -> Iterator[Table]:
    """Yield each plan's table as it is finished. All plans are checked before the first trial starts.

    Args:
        dataset: A path, or `simulated[:HOUSES]`.
        plans: One for each table of results.
        test: A second data set, whose houses take no part in training. By default the tests come from `dataset`.
        runner: How many trials run at once, and where they are cached. By default one, with no cache.

    Raises:
        DataError: A data set cannot be read, or the two are of different kinds.
        SettingError: A plan does not suit the data.
    """
    warn_of_ignored()
    studies = _studies(dataset, plans, test)
    while studies:
        study = studies.pop(0)  # Its embeddings are freed with it.
        every = product(study.entries, study.plan.seed_range, range(study.folds))
        trials = [Trial(entry, seed, fold, PinnedMethod.of(entry.method)) for entry, seed, fold in every]
        yield tabulate(study, trials, run_trials(study, trials, runner or Runner()))


def final_model(dataset: str | Path, plan: Plan, runner: Runner) -> ModelFile:
    """Train the plan's first row with nothing kept back for a test, and return its first group's model."""
    return _studies(dataset, [plan], None)[0].final_model(runner)


def _studies(dataset: str | Path, plans: Sequence[Plan], test: str | Path | None) -> list[Study]:
    data = open_dataset(dataset)
    test_data = None if test is None else open_dataset(test)
    if isinstance(data, PowerSet) and isinstance(test_data, PowerSet | None):
        return [PowerStudy(data, plan, test_data) for plan in plans]
    if isinstance(data, PowerSet) or isinstance(test_data, PowerSet):
        raise DataError(f"of {dataset} and {test} only one holds power series; test on data of the same kind")
    corpus = Corpus.observe(data, test_data)
    return [NamingStudy(corpus, plan) for plan in plans]
