"""The labelled observations of a naming experiment. They are numbered once, and all else refers to those rows."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from coordinator.research.experiment.cache import cache_key
from coordinator.research.experiment.splits import Partition
from edge_sdk.core.arrays import Array
from edge_sdk.core.names import spellings
from edge_sdk.core.observation import Labelled
from edge_sdk.sensing.replay import observe
from firmware_bridge.core.errors import DataError, SettingError
from firmware_bridge.core.names import name_key
from firmware_bridge.core.recorded import CycleSet, FeatureTable, RecordingSet

ApplianceData = RecordingSet | CycleSet | FeatureTable

_MOST_BLOCKS = 32  # More houses than this share blocks. Each costs a confusion matrix, and more would narrow little.


@dataclass(frozen=True)
class Corpus:
    """A data set, followed by the rows of any second one that only tests."""

    examples: tuple[Labelled, ...]
    own: int
    """How many of the rows are the first data set's."""
    notes: tuple[str, ...] = ()

    @classmethod
    def observe(cls, data: ApplianceData, test: ApplianceData | None = None) -> "Corpus":
        """Return what a meter would keep of the data sets, with one spelling for each appliance."""
        own = _labelled(data)
        examples = own + (_labelled(test) if test else [])
        spelling = spellings(example.appliance for example in examples)
        respelt = tuple(replace(example, appliance=spelling[name_key(example.appliance)]) for example in examples)
        return cls(respelt, len(own), data.notes + (test.notes if test else ()))

    def only(self, appliances: tuple[str, ...]) -> "Corpus":
        """Return the rows of these appliances; naming none keeps all."""
        if not appliances:
            return self
        known = spellings(example.appliance for example in self.examples[: self.own])
        if unknown := [name for name in appliances if name_key(name) not in known]:
            raise SettingError(f"appliances: the data has no {unknown[0]!r}, only {', '.join(known.values())}")
        wanted = set(map(name_key, appliances))
        rows = [row for row, example in enumerate(self.examples) if name_key(example.appliance) in wanted]
        own = sum(row < self.own for row in rows)
        if own == len(rows) and self.has_second_set:
            raise SettingError(f"appliances: the test data has none of {', '.join(appliances)}")
        return Corpus(tuple(self.examples[row] for row in rows), own, self.notes)

    @property
    def has_second_set(self) -> bool:
        """Whether the tests come from a data set of their own."""
        return self.own < len(self.examples)

    @cached_property
    def vocabulary(self) -> tuple[str, ...]:
        """What the fleet can learn."""
        return tuple(sorted({example.appliance for example in self.examples[: self.own]}))

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """The vocabulary, and then the appliances that only the second data set has."""
        every = {example.appliance for example in self.examples}
        return (*self.vocabulary, *sorted(every.difference(self.vocabulary)))

    @cached_property
    def y(self) -> Array:
        """Each row's place in `classes`."""
        number = {name: place for place, name in enumerate(self.classes)}
        return np.array([number[example.appliance] for example in self.examples], np.int64)

    @property
    def digest(self) -> str:
        """Changes with anything in the data."""
        origins = [(each.appliance, each.house, each.unit, each.recording) for each in self.examples]
        return cache_key(self._digests, origins, self.own)

    def warnings(self) -> list[str]:
        """Return what is odd about the data."""
        found = []
        if copies := len(self._digests) - len(set(self._digests)):
            found.append(f"{copies} examples are exact copies of others; no tested one is trained on.")
        if untaught := self.classes[len(self.vocabulary) :]:
            found.append(f"Only the test data has {', '.join(untaught)}; these count as errors.")
        return found

    def without_leaks(self, partition: Partition) -> Partition:
        """Where a data set lists a measurement twice, keep it in only one kind of set: the first of those below."""
        measurement = np.unique(self._digests, return_inverse=True)[1]
        used = np.zeros(len(measurement), bool)

        def unused(*sets: Array) -> tuple[Array, ...]:
            kept = tuple(rows[~used[measurement[rows]]] for rows in sets)
            used[measurement[np.concatenate(kept)]] = True
            return kept

        unused(partition.test)
        train = unused(*partition.train)
        [validation] = unused(partition.validation)
        [public] = unused(partition.public)
        if not any(map(len, train)):
            raise DataError("every training example is also in the test data; test on other recordings")
        return replace(partition, train=train, public=public, validation=validation)

    def blocks(self, by_unit: bool) -> tuple[str, Array]:
        """Group the tested rows into blocks that stand or fall together, for the jackknife of `statistics`.

        Returns:
            What a block is: `houses` if there are several, or else `units` if `by_unit`, or else `recordings`. And a
            block's number for each row of the corpus.
        """
        first = self.own if self.has_second_set else 0
        tested = self.examples[first:]
        kind, sources = "recordings", list[object]([None] * len(tested))
        houses = [example.house for example in tested]
        units = [example.unit and (example.appliance, example.unit) for example in tested]
        if len({*filter(None, houses)}) > 1:
            kind, sources = "houses", [*houses]
        elif by_unit and len({*filter(None, units)}) > 1:
            kind, sources = "units", [*units]
        numbers: dict[object, int] = {}
        blocks = np.zeros(len(self.examples), np.intp)
        for row, (example, source) in enumerate(zip(tested, sources, strict=True), first):
            recording = ("recording", example.house, example.recording or row)
            blocks[row] = numbers.setdefault(source or recording, len(numbers))
        # Data sets list a type's recordings together, which a shuffle parts.
        return kind, np.random.default_rng(0).permutation(len(numbers))[blocks] % _MOST_BLOCKS

    @cached_property
    def _digests(self) -> list[str]:
        return [hashlib.sha256(example.observation.pack()).hexdigest() for example in self.examples]


def _labelled(data: ApplianceData) -> list[Labelled]:
    if not (examples := [example for example in observe(data) if example.appliance]):
        raise DataError(f"{data.name} has no labelled switch-on to learn from; name its appliances in a recordings.csv")
    return examples
