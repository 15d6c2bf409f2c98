"""Experiments on naming appliances: recordings, cycles and feature tables."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from coordinator.methods.base import Fleet
from coordinator.research.experiment.cache import cache_key
from coordinator.research.experiment.corpus import Corpus, Index
from coordinator.research.experiment.deal import Deal
from coordinator.research.experiment.features import Features
from coordinator.research.experiment.marking import Marker
from coordinator.research.experiment.plan import Plan
from coordinator.research.experiment.profiles import encoder_settings, profiles
from coordinator.research.experiment.protocols import DEFAULT_METHOD, describe, settle
from coordinator.research.experiment.resampling import blocks_of
from coordinator.research.experiment.splits import Partition, Splitter
from coordinator.research.experiment.study import Grid, Outcome, Runner, Study, Trial
from coordinator.research.experiment.training import Connect, Training, in_memory, settings_used
from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.model import BlobRef, Model
from edge_sdk.core.scores import UNNAMED, accuracy, scores
from edge_sdk.learning.averaging import nest, unnest
from edge_sdk.methods.model_file import ModelFile
from firmware_bridge.core.errors import SettingError


class NamingStudy(Study):
    """Counts are confusion matrices by block, named `TEST/GROUP`, for the tests personal, pooled and validation."""

    def __init__(self, corpus: Corpus, plan: Plan, start: Callable[[Fleet], Fleet] | None = None) -> None:
        """`start` may give each trial's fleet a model to start from, which must not know the test houses."""
        self._start = start
        corpus = corpus.only(plan.appliances)
        own = corpus.examples[: corpus.own]
        self._second = np.arange(corpus.own, len(corpus.examples))
        self.plan = plan = settle(plan, corpus)
        self.entries = plan.entries(DEFAULT_METHOD)
        if other := next((e.method for e in self.entries if e.aggregator().suits("power")), None):
            raise SettingError(f"{other} learns from power series; for waveforms or features try ridge or fedkd")
        self._index, self._splitter = Index(corpus), Splitter(own, plan)
        self._profiles = {entry.name: profiles(plan, entry) for entry in self.entries}
        self.folds, self.second_set = self._splitter.folds, bool(len(self._second))
        tested = slice(corpus.own, None) if self.second_set else slice(None)
        self.resampled, self._blocks = blocks_of(
            corpus.examples, tested, self.second_set or bool(self._splitter.houses)
        )
        first = self._check_partitions()
        every = [profile for each in self._profiles.values() for profile in each]
        observations = [example.observation for example in corpus.examples]
        self._encoders = encoder_settings(plan, self.entries)
        self._draws_images = any(profile.signature != "harmonics" for profile in every)
        self._features = Features(observations, every, self._encoders)
        self.fingerprint = cache_key(self._index.digest, self._features.digest)
        self.protocol = describe(plan, first, self.folds, len(own), len(self._index.vocabulary))
        self.notes = (*corpus.notes, *self._splitter.notes, *self._index.notes)
        other = {"personal": "pooled", "pooled": "personal"}[plan.score]
        self.columns = (
            *("accuracy", "macro_f1", "macro_precision", "macro_recall"),
            *[f"{other}_accuracy"] * (not len(first.held_out)),
            *["validation_accuracy"] * bool(plan.validation_share),
        )

    def prepare(self, trials: Sequence[Trial], runner: Runner) -> None:
        self._features.embed_images(runner)

    def run(self, trial: Trial, connect: Connect = in_memory) -> Outcome:
        partition = self._partition(trial.seed, trial.fold)
        deal = Deal.of(self._profiles[trial.entry.name], partition, self._features, self._index, trial.seed)
        deal = replace(deal, fleet=self._start(deal.fleet)) if self._start else deal
        training = Training(trial.entry, deal, self.plan.rounds, connect)
        classes = len(self._index.classes)
        tests = {"pooled": Marker.pooled}
        if not len(partition.held_out):
            tests["personal"] = Marker.personal
        if len(partition.validation):
            tests["validation"] = Marker.validation
        marker = Marker(deal, training.seats, classes)
        curve = [_curve_point(tests[self.plan.score](marker)) for _ in training.rounds()]
        marker = Marker(deal, training.seats, classes, self._blocks)
        counts = {name: a for test, mark in tests.items() for name, a in nest(test, mark(marker)).items()}
        notes, weight, used = tuple(training.notes), len(partition.test), settings_used(training.seats, deal.fleet)
        return Outcome(counts, tuple(curve), len(curve), training.meter_bytes, notes, weight, used=used)

    def final_model(self, runner: Runner) -> ModelFile:
        """Train the first row on all but the public set, and return the model of its first group."""
        entry, seed = self.entries[0], self.plan.first_seed
        if entry.mode == "local":
            raise SettingError(f"{entry.name} has a model for each meter; to save one, name a method or central")
        self._features.embed_images(runner)
        deal = Deal.of(self._profiles[entry.name], self._whole_partition(seed), self._features, self._index, seed)
        training = Training(entry, deal, self.plan.rounds, in_memory)
        for _ in training.rounds():
            pass
        seat = training.seats[0]
        learner, header = seat.learner, seat.learner.header
        if not learner.predict(deal.x[seat.group][:1], seat.personal).any():
            raise SettingError(f"{entry.name} learnt nothing, so there is no model to save. {' '.join(training.notes)}")
        files = {name: learner.read_file(name) for name in header.files}
        if encoder := self._features.encoder_file(deal.fleet.groups[seat.group].profile):
            files["encoder"] = encoder
        header = replace(header, epoch="", files={name: BlobRef.of(file) for name, file in files.items()})
        return ModelFile.of(Model(header, learner.standalone(seat.personal)), files.__getitem__)

    def scores(self, counts: Arrays) -> dict[str, float]:
        found = scores(_whole(self.plan.score, counts))
        for test in ("personal", "pooled", "validation"):
            if unnest(test, counts):
                each = scores(_whole(test, counts))
                found |= {f"{test}_{name}": each[name] for name in ("accuracy", "macro_f1")}
        if len(groups := unnest(self.plan.score, counts)) > 1:
            for group in sorted(groups):
                matrix = groups[group].sum(axis=0)
                found |= {f"{group}/{name}": score for name, score in scores(matrix).items() if matrix.any()}
        return found

    def blocks(self, counts: Arrays) -> list[int]:
        return np.flatnonzero(np.sum([*unnest(self.plan.score, counts).values()], axis=(0, 2, 3))).tolist()

    def without(self, counts: Arrays, block: int) -> Arrays:
        return {name: np.delete(matrices, block, axis=0) for name, matrices in counts.items()}

    def encoder_settings(self) -> dict[str, Any]:
        return asdict(self._encoders) if self._draws_images else {}

    def confusion(self, counts: Arrays) -> Grid:
        matrix, names = _whole(self.plan.score, counts), self._index.classes
        columns = (*names, "no answer") if matrix[:, -1].any() else names
        return Grid(names, columns, matrix[:, : len(columns)])

    def class_mix(self) -> Grid:
        meters, vocabulary = self._partition(self.plan.first_seed, 0).train, self._index.vocabulary
        counts = [np.bincount(self._index.y[rows], minlength=len(vocabulary)) for rows in meters]
        return Grid(vocabulary, tuple(str(n + 1) for n in range(len(meters))), np.array(counts).T)

    def _partition(self, seed: int, fold: int) -> Partition:
        partition = self._splitter.partition(seed, fold, own_test=not len(self._second))
        if len(self._second):
            partition = replace(partition, held_out=self._second)
        return self._index.without_leaks(partition)

    def _whole_partition(self, seed: int) -> Partition:
        """Return the first fold with its test given to the meters: each its own, and held-out houses as one more."""
        split = self._splitter.partition(seed, 0, own_test=False)
        train = (*split.train, split.held_out) if len(split.held_out) else split.train
        return Partition(train, tuple(rows[:0] for rows in train), public=split.public)

    def _check_partitions(self) -> Partition:
        """Return the first seed's first partition, or refuse a plan that the data is too small for."""
        first = self._partition(self.plan.first_seed, 0)
        if not len(first.test):
            raise SettingError("no recording is left to test on; lower --meters, raise test_share or give --test")
        if (groups := max(map(len, self._profiles.values()))) > len(first.train):
            raise SettingError(
                f"{len(first.train)} meters cannot fill {groups} groups, one for each signature, encoder and "
                "width; raise --meters with --split iid or dirichlet, or name fewer"
            )
        return first


def _whole(test: str, counts: Arrays) -> Array:
    return np.asarray(np.sum([*unnest(test, counts).values()], axis=(0, 1)))


def _curve_point(groups: Arrays) -> float:
    """A round that only counts examples leaves no model, which is not a model that scores 0."""
    matrix = np.sum([*groups.values()], axis=(0, 1))
    return accuracy(matrix) if matrix[:, :UNNAMED].any() else math.nan
