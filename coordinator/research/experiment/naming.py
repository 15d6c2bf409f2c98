"""Experiments on naming appliances: recordings, cycles and feature tables.

A trial divides the corpus (`splits`), gives each meter its rows as features (`features`), trains (`training`), and then
counts what each meter's model takes the test rows for. There are three tests:

    personal    each meter on its own test rows
    pooled      each meter on all test rows
    validation  each meter on the coordinator's validation set
"""

import functools
import math
from collections.abc import Generator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from coordinator.research.experiment import choices
from coordinator.research.experiment.cache import cache_key
from coordinator.research.experiment.corpus import Corpus
from coordinator.research.experiment.features import Features
from coordinator.research.experiment.plan import Entry, Plan
from coordinator.research.experiment.splits import Partition, Splitter
from coordinator.research.experiment.study import Grid, Runner, Study, Trial, TrialResult
from coordinator.research.experiment.training import Connect, MeterModel, Training, TrainingData
from coordinator.research.simulation.embedded import EmbeddedFleet, Holder
from edge_sdk.core.arrays import Array, Arrays, nest, unnest
from edge_sdk.core.model import BlobRef, Model
from edge_sdk.core.scores import UNNAMED, accuracy, predictions, scores
from edge_sdk.methods.accumulator import Accumulator
from edge_sdk.methods.base import Examples, Fleet, Group
from edge_sdk.methods.model_file import ModelFile
from firmware_bridge.core.errors import SettingError

_OTHER_TEST = {"personal": "pooled", "pooled": "personal"}


@dataclass(frozen=True)
class NamingData(TrainingData):
    """One partition of the corpus, as features."""

    partition: Partition
    x: Arrays
    """Every row of the corpus, under each group's feature map."""
    y: Array

    def class_counts(self, holder: Holder) -> Array:
        return np.bincount(holder.examples.y, minlength=len(self.fleet.vocabulary))

    def pooled(self, entry: Entry, group: str, meters: Sequence[int]) -> tuple[dict[str, Any], list[Holder]]:
        settings = entry.solo_settings()
        parts = [self.partition.train[meter] for meter in meters]
        # Statistics add up to those of the pooled examples, and kept apart, each house's examples keep their weights.
        if not isinstance(entry.configured(), Accumulator):
            parts = [np.concatenate(parts)]
        return settings, [Holder(group, Examples(self.x[group][rows], self.y[rows], rows)) for rows in parts]


class NamingStudy(Study):
    """Counts are named `TEST/GROUP`, and are a confusion matrix for each block: blocks × classes × (classes + 1)."""

    def __init__(self, corpus: Corpus, plan: Plan) -> None:
        self._corpus = corpus = corpus.only(plan.appliances)
        self.plan = plan = choices.completed(plan, corpus)
        self.entries = plan.entries(choices.DEFAULT_METHOD)
        for entry in self.entries:
            if entry.configured().task_type.suits("power"):
                raise SettingError(
                    f"{entry.method} learns from power series; for waveforms or features try ridge or fedkd"
                )
        self._splitter = Splitter(corpus.examples[: corpus.own], plan)
        self._profiles = {entry.name: choices.profiles(plan, entry) for entry in self.entries}
        self.folds, self.second_set = self._splitter.folds, corpus.has_second_set
        self.resampled, self._blocks = corpus.blocks(by_unit=self.second_set or bool(self._splitter.houses))
        first = self._partition(plan.first_seed, 0)
        self._check_size(first)

        every = [profile for each in self._profiles.values() for profile in each]
        self._encoders = choices.encoder_settings(plan, self.entries)
        self._draws_images = any(profile.signature != "harmonics" for profile in every)
        self._features = Features([example.observation for example in corpus.examples], every, self._encoders)
        self.fingerprint = cache_key(corpus.digest, self._features.digest)
        self.protocol = self._described(first)
        self.notes = (*corpus.notes, *self._splitter.notes, *corpus.warnings())
        self.columns = ("accuracy", "macro_f1", "macro_precision", "macro_recall")
        if not len(first.held_out):
            self.columns += (f"{_OTHER_TEST[plan.score]}_accuracy",)
        if plan.validation_share:
            self.columns += ("validation_accuracy",)

    def prepare(self, runner: Runner) -> None:
        self._features.embed_images(runner)

    def run(self, trial: Trial) -> TrialResult:
        return self.run_on(self.data(trial), trial.entry)

    def data(self, trial: Trial) -> NamingData:
        """Return a trial's examples."""
        return self._data(trial.entry, self._partition(trial.seed, trial.fold), trial.seed)

    def run_on(self, data: NamingData, entry: Entry, connect: Connect = EmbeddedFleet.of) -> TrialResult:
        """Train and test one row. The demo calls this with a start and a link of its own."""
        training = Training(entry, data, self.plan.rounds, connect)
        tester = _Tester(data, training.models, len(self._corpus.classes), np.zeros_like(self._blocks))
        curve = [_curve_point(tester.counts(self.plan.score)) for _ in training.rounds()]

        tester = replace(tester, blocks=self._blocks)  # Only the last scores are resampled.
        counts = nest("pooled", tester.counts("pooled"))
        if not len(data.partition.held_out):
            counts |= nest("personal", tester.counts("personal"))
        if len(data.partition.validation):
            counts |= nest("validation", tester.counts("validation"))
        return training.result(counts, curve, weight=len(data.partition.test))

    def final_model(self, runner: Runner) -> ModelFile:
        entry, seed = self.entries[0], self.plan.first_seed
        if entry.mode == "local":
            raise SettingError(f"{entry.name} has a model for each meter; to save one, name a method or central")
        self.prepare(runner)
        data = self._data(entry, self._whole_partition(seed), seed)
        training = Training(entry, data, self.plan.rounds)
        model = training.finished()
        learner = model.learner
        if not learner.predict(data.x[model.group][:1], model.personal).any():
            raise SettingError(f"{entry.name} learnt nothing, so there is no model to save. {' '.join(training.notes)}")
        files = {name: learner.read_file(name) for name in learner.header.files}
        if encoder := self._features.encoder_file(data.fleet.groups[model.group].profile):
            files["encoder"] = encoder
        header = replace(learner.header, epoch="", files={name: BlobRef.of(file) for name, file in files.items()})
        return ModelFile.of(Model(header, learner.standalone(model.personal)), files.__getitem__)

    def scores(self, counts: Arrays) -> dict[str, float]:
        found = scores(_added(unnest(self.plan.score, counts)))
        for test in ("personal", "pooled", "validation"):
            if groups := unnest(test, counts):
                each = scores(_added(groups))
                found |= {f"{test}_{name}": each[name] for name in ("accuracy", "macro_f1")}
        if len(groups := unnest(self.plan.score, counts)) > 1:
            for group in sorted(groups):
                if (matrix := groups[group].sum(axis=0)).any():
                    found |= {f"{group}/{name}": score for name, score in scores(matrix).items()}
        return found

    def blocks(self, counts: Arrays) -> list[int]:
        return np.flatnonzero(np.sum([*unnest(self.plan.score, counts).values()], axis=(0, 2, 3))).tolist()

    def without(self, counts: Arrays, block: int) -> Arrays:
        return {name: np.delete(matrices, block, axis=0) for name, matrices in counts.items()}

    def encoder_settings(self) -> dict[str, Any]:
        return asdict(self._encoders) if self._draws_images else {}

    def confusion(self, counts: Arrays) -> Grid:
        matrix, names = _added(unnest(self.plan.score, counts)), self._corpus.classes
        columns = (*names, "no answer") if matrix[:, UNNAMED].any() else names
        return Grid(names, columns, matrix[:, : len(columns)])

    def class_mix(self) -> Grid:
        meters, vocabulary = self._partition(self.plan.first_seed, 0).train, self._corpus.vocabulary
        counts = [np.bincount(self._corpus.y[rows], minlength=len(vocabulary)) for rows in meters]
        return Grid(vocabulary, tuple(str(n + 1) for n in range(len(meters))), np.array(counts).T)

    def _data(self, entry: Entry, partition: Partition, seed: int) -> NamingData:
        """Meters take the row's profiles in turn."""
        profiles, y = self._profiles[entry.name], self._corpus.y
        mapped = functools.cache(lambda profile: self._features.of(profile, partition.training, seed))
        groups, x, holders = dict[str, Group](), Arrays(), []
        for meter, rows in enumerate(partition.train):
            profile = profiles[meter % len(profiles)]
            if (group := profile.group) not in groups:
                spec, x[group] = mapped(replace(profile, width=1.0))  # Every width has the same features.
                groups[group] = Group(profile, spec, x[group].shape[1:], x[group][partition.public].view)
            holders.append(Holder(group, Examples(x[group][rows], y[rows], rows)))
        return NamingData(Fleet(self._corpus.vocabulary, groups, seed, len(partition.public)), holders, partition, x, y)

    def _partition(self, seed: int, fold: int) -> Partition:
        partition = self._splitter.partition(seed, fold, own_test=not self.second_set)
        if self.second_set:
            partition = replace(partition, held_out=np.arange(self._corpus.own, len(self._corpus.examples)))
        return self._corpus.without_leaks(partition)

    def _whole_partition(self, seed: int) -> Partition:
        """Return the first fold with its test given to the meters: each its own, and held-out houses as one more."""
        split = self._splitter.partition(seed, 0, own_test=False)
        train = (*split.train, split.held_out) if len(split.held_out) else split.train
        return Partition(train, tuple(rows[:0] for rows in train), public=split.public)

    def _check_size(self, first: Partition) -> None:
        if not len(first.test):
            raise SettingError("no recording is left to test on; lower --meters, raise test_share or give --test")
        if (groups := max(map(len, self._profiles.values()))) > len(first.train):
            raise SettingError(
                f"{len(first.train)} meters cannot fill {groups} groups, one for each signature, encoder and "
                "width; raise --meters with --split iid or dirichlet, or name fewer"
            )

    def _described(self, first: Partition) -> str:
        """Return how the data is divided, with the sizes of the `first` partition, and what the scores mean."""
        plan = self.plan
        how = {"iid": "IID", "dirichlet": f"by Dirichlet({plan.alpha:g})"}.get(plan.split, "by house")
        sets = {"train": first.training, "public": first.public, "validation": first.validation, "test": first.test}
        sizes = ", ".join(f"{len(rows):,} {name}" for name, rows in sets.items() if len(rows))
        if self.folds > 1:
            meaning = f"Houses are held out in {self.folds} folds, and predictions are pooled over the folds."
        elif self.second_set:
            meaning = "Scores are on a second data set, which took no part."
        else:
            tested = {"personal": "its own test examples", "pooled": "the test examples of all meters"}
            other = _OTHER_TEST[plan.score]
            meaning = (
                f"Scores are {plan.score}: each meter's model on {tested[plan.score]} "
                f"({other}: on {tested[other]}). One unit can be in both training and test."
            )
        return (
            f"{self._corpus.own:,} examples of {len(self._corpus.vocabulary)} appliances, divided {how} among "
            f"{len(first.train)} meters (first trial: {sizes}). {meaning}"
        )


@dataclass(frozen=True)
class _Tester:
    """Counts what the meters' models, as they now are, take the test rows for."""

    data: NamingData
    models: Sequence[MeterModel]
    classes: int
    blocks: Array
    """A number for each row of the corpus."""

    def counts(self, test: str) -> Arrays:
        """Return each group's matrices in one of the three tests. They add up to the fleet's."""
        partition, groups = self.data.partition, [holder.group for holder in self.data.holders]
        if test == "personal":
            tested = zip(self.models, partition.own_test, strict=True)
            matrices = (self._confusion(model, model.personal, rows) for model, rows in tested)
        elif test == "pooled":
            matrices = self._on_shared(partition.test, newcomer=bool(len(partition.held_out)))
        else:
            matrices = self._on_shared(partition.validation, newcomer=True)
        found: dict[str, Any] = dict.fromkeys(groups, 0)
        for group, matrix in zip(groups, matrices, strict=True):
            found[group] += matrix
        times_tested = 1 if test == "personal" else len(self.models)
        return {group: matrix / times_tested for group, matrix in found.items()}

    def _on_shared(self, rows: Array, newcomer: bool) -> Generator[Array, None, None]:
        """Yield each meter's matrices on the same rows. A `newcomer`, whose rows they are, has no personal state."""
        impersonal: dict[object, Array] = {}  # Most meters have the same model, which is asked only once.
        for model in self.models:
            personal, key = model.personal, (model.fleet, model.group)
            if key not in impersonal and (newcomer or not personal):
                impersonal[key] = self._confusion(model, {}, rows)
            # Where a method leaves no model for a newcomer, as FedMD does, the meters' own models stand in.
            if not personal or (newcomer and impersonal[key][..., :UNNAMED].any()):
                yield impersonal[key]
            else:
                yield self._confusion(model, personal, rows)

    def _confusion(self, model: MeterModel, personal: Arrays, rows: Array) -> Array:
        counts = np.zeros((int(self.blocks.max()) + 1, self.classes, self.classes + 1))
        if len(rows):
            named = predictions(model.learner.predict(self.data.x[model.group][rows], personal))
            np.add.at(counts, (self.blocks[rows], self.data.y[rows], named), 1)
        return counts


def _added(groups: Arrays) -> Array:
    """Return one confusion matrix, over all groups and blocks."""
    return np.asarray(np.sum([*groups.values()], axis=(0, 1)))


def _curve_point(groups: Arrays) -> float:
    """A round that only counts examples leaves no model, which is not a model that scores 0."""
    matrix = _added(groups)
    return accuracy(matrix) if matrix[:, :UNNAMED].any() else math.nan
