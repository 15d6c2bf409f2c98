"""The appliances that the separator looks for in one house: those that have labels, and the other types by name."""

import hashlib
import math
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import msgpack
import numpy as np

from edge_sdk.core.arrays import Array
from edge_sdk.core.model import Model
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.methods.base import Examples
from edge_sdk.methods.separator.learner import METHOD, NETWORK, SHIFT, network_digest
from edge_sdk.methods.separator.network import MOST_NO, Prompt, shipped_network, shipped_vectors
from edge_sdk.methods.separator.prompts import (
    CONTEXT,
    Interval,
    best_prompt,
    found_watts,
    lesson_intervals,
    prompt_of,
)
from edge_sdk.methods.separator.types import OTHER, TYPES, type_of
from edge_sdk.nilm.naming.aliases import Aliases
from edge_sdk.nilm.naming.table import PERSON
from edge_sdk.nilm.records.minutes import Minutes, separable
from firmware_bridge.core.names import name_key

MOST_TRIED = 12
"""The most labels of an appliance that are tried against each other: a person's newest, and then a plug's."""
_LESSON_S = 90.0

# A label on an event is about that event's run, unless it was given the times of the use that the event is a part of.
_MARKS = """
SELECT labels.appliance, corrects, coalesce(from_s, min(at_s)), coalesce(to_s, max(end_at_s)), given_by = ?1,
    to_s IS NULL AND max(is_on), CASE WHEN to_s IS NULL AND count(event) > 1 THEN max(delta_w) END
FROM labels LEFT JOIN labelled ON label = labels.id LEFT JOIN steps USING (event)
    LEFT JOIN runs ON runs.id = run LEFT JOIN events ON events.id = run
WHERE labels.id IN (SELECT id FROM (
    SELECT id, row_number() OVER (PARTITION BY appliance, given_by ORDER BY id DESC) AS age FROM labels)
    WHERE age <= ?2)
GROUP BY labels.id HAVING coalesce(from_s, min(at_s)) IS NOT NULL ORDER BY 5 DESC, labels.id DESC
"""


class LabelledMinutes(NamedTuple):
    """A label as the separator takes it."""

    appliance: str
    corrects: str
    """The name that the meter had wrongly given to it, if any."""
    start: int
    stop: int
    """Its first minute, and the one after its last."""
    lesson_w: float = 0.0
    """For a lesson that was too short to be a use, the size of its step."""


def minutes_between(from_s: float, to_s: float) -> tuple[int, int]:
    """Return the minutes that a span of Unix time is about. Times that people give are mostly a little wide."""
    start = int((min(from_s + 30, (from_s + to_s) / 2)) // 60)
    return start, max(math.ceil(to_s / 60), start + 1)


class Appliances:
    """The labels at one moment. The network is loaded only when a prompt is needed.

    Attributes:
        kinds: The type of each appliance that has labels.
        guessed: The household's name for each other type; empty for one that it has forgotten.
        revision: Stands for all that the prompts depend on.
    """

    def __init__(self, store: MeterStore, earlier: "Appliances | None" = None) -> None:
        self._minutes, self.vectors = Minutes(store.db), shipped_vectors()
        self._installed = store.installed("model")
        same_model = earlier is not None and earlier._installed == self._installed
        self._by_name: Array = earlier._by_name if earlier and same_model else self.vectors + _fleets_shift(store)
        """The types' vectors for guesses. A household's own labels say more than its fleet's can."""
        self.vectors_digest = _digest(self._by_name.tobytes())
        self._aliases = dict(zip(TYPES[1:], Aliases(store).of(TYPES[1:]), strict=True))
        self._newest = (self._minutes.span() or (0, 0))[1] // 60
        self.marks: list[LabelledMinutes] = []
        for appliance, corrects, from_s, to_s, _, is_on, taught_w in store.db.execute(_MARKS, PERSON, MOST_TRIED):
            start, stop = minutes_between(from_s, to_s)
            lesson_w = taught_w if taught_w and to_s - from_s < _LESSON_S else 0.0
            mark = LabelledMinutes(appliance, corrects, start, start + 3 if is_on else stop, lesson_w)
            if not any(later.corrects == appliance and overlap(later, mark) > 0.5 for later in self.marks):
                self.marks.append(mark)
        self.kinds = {name: self.kind_of(name) for name in sorted({mark.appliance for mark in self.marks})}
        self.guessed = {kind: name for kind, name in self._aliases.items() if kind not in self.kinds.values()}
        self._recipes = {name: self._recipe(kind, name, taught=True) for name, kind in self.kinds.items()}
        self._guess_recipes = {kind: self._recipe(kind, name, taught=False) for kind, name in self.guessed.items()}
        digests = {recipe.digest for recipe in (*self._recipes.values(), *self._guess_recipes.values())}
        self._prompts: dict[str, Prompt] = {
            d: p for d, p in (earlier._prompts if earlier else {}).items() if d in digests
        }
        self.revision = _digest([sorted(digests), [*map(name_key, (*self.kinds, *self.guessed.values()))]])

    def kind_of(self, appliance: str) -> str:
        """Return an appliance's type. A guess that was renamed keeps the type that it had."""
        renamed = (kind for kind, name in self._aliases.items() if name_key(name) == name_key(appliance))
        return next(renamed, OTHER) if type_of(appliance) == OTHER else type_of(appliance)

    def taught(self) -> dict[str, Prompt]:
        """Return the prompt of each appliance that has labels."""
        return {name: self._prompt(recipe) for name, recipe in self._recipes.items()}

    def guesses(self, but: Iterable[str] = ()) -> dict[str, Prompt]:
        """Return the prompt of each type that is known only by name. `but` leaves out some that are `plain`."""
        left_out = self.plain.intersection(but)
        return {kind: self._prompt(recipe) for kind, recipe in self._guess_recipes.items() if kind not in left_out}

    @cached_property
    def plain(self) -> set[str]:
        """The types whose answer depends on no label."""
        return {kind for kind, recipe in self._guess_recipes.items() if not recipe.no}

    def summaries(self) -> Examples:
        """Return what a fleet learns from: how each labelled appliance of a known type differs from its name alone."""
        known = [recipe for recipe in self._recipes.values() if recipe.kind != OTHER and not recipe.is_lesson]
        kinds = np.array([TYPES.index(recipe.kind) for recipe in known], np.int64)
        told = np.array([self._prompt(recipe).vector - shipped_network().unmarked.vector for recipe in known])
        return Examples(told.reshape(-1, self.vectors.shape[1]) - self.vectors[kinds], kinds)

    def stretch(self, start: int, stop: int) -> Interval:
        """Return some minutes in their surroundings."""
        first = Interval.context_start(start, stop)
        return Interval.of(separable(self._minutes.read(first, first + CONTEXT)), start, stop)

    def explain(self, appliance: str, start: int, stop: int, *, marked: bool = True) -> tuple[int, Array]:
        """Return a first minute, and the watts from then on that a name would find, with or without this one label."""
        network, stretch = shipped_network(), self.stretch(start, stop)
        prompt = prompt_of(network, self.vectors[TYPES.index(self.kind_of(appliance))], [stretch] * marked)
        return Interval.context_start(start, stop), found_watts(network, [prompt], [stretch])[0, 0]

    def _recipe(self, kind: str, name: str, *, taught: bool) -> "_Recipe":
        own = [mark for mark in self.marks if mark.appliance == name and taught][:MOST_TRIED]
        wrong = [mark for mark in self.marks if name and name_key(mark.corrects) == name_key(name)]
        wrong = [mark for mark in wrong if mark.appliance != name and not any(overlap(mark, each) for each in own)]
        real = [mark for mark in own if not mark.lesson_w]
        marks = [*real, *wrong[:MOST_NO]]
        stretches = [self.stretch(mark.start, mark.stop) for mark in marks]
        # While a new label's surroundings are still coming in, each minute must not count as a change of label.
        whole = [Interval.context_start(mark.start, mark.stop) + CONTEXT <= self._newest for mark in marks]
        seen = [each.minutes.tobytes() * is_whole for each, is_whole in zip(stretches, whole, strict=True)]
        digest = _digest([self.vectors_digest, kind, [mark[2:] for mark in (*own, *wrong)], len(own), seen])
        yes = lesson_intervals(kind, own[0].lesson_w) if own and not real else stretches[: len(real)]
        vectors = self.vectors if taught else self._by_name
        return _Recipe(vectors, kind, yes, stretches[len(real) :], not real, digest)

    def _prompt(self, recipe: "_Recipe") -> Prompt:
        if recipe.digest not in self._prompts:
            self._prompts[recipe.digest] = best_prompt(shipped_network(), *recipe[:4])
        return self._prompts[recipe.digest]


class _Recipe(NamedTuple):
    vectors: Array
    kind: str
    yes: list[Interval]
    no: list[Interval]
    is_lesson: bool
    digest: str


def overlap(one: LabelledMinutes, other: LabelledMinutes) -> float:
    """Return the share of two marks' minutes that both have."""
    shared = min(one.stop, other.stop) - max(one.start, other.start)
    return max(shared, 0) / (max(one.stop, other.stop) - min(one.start, other.start))


def _fleets_shift(store: MeterStore) -> Array | float:
    installed = store.installed("model")
    if installed is None or (model := Model.unpack(store.blobs.get(installed[1]))).header.method != METHOD:
        return 0.0
    return model.arrays[SHIFT] if np.array_equal(model.arrays[NETWORK], network_digest()) else 0.0


def _digest(plain: object) -> str:
    return hashlib.sha256(msgpack.packb(plain)).hexdigest()[:16]
