"""The appliances that the separator looks for in one house: those that have labels, and the other types by name.

The separator is told of an appliance by a *prompt*, which is made of its type's vector and of its labels:

    two times                 the use between them
    a tapped event            the whole use that it is a part of, or else the time until its switch-off
    a few seconds' teaching   made-up uses with the size of its step
    a plug or a submeter      its first twelve whole uses
    a correction              the use as the right appliance's, and as "not this" for the wrong one

The separator reads whole minutes. Those cannot show a use of a few seconds, nor tell it from another in the same
minute, which is why only the size of its step is used. A prompt costs a pass through a network, so each has a digest of
all that it is made of, and is made again only when that changes.
"""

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
from edge_sdk.methods.separator.method import METHOD, NETWORK, SHIFT, network_digest
from edge_sdk.methods.separator.network import MOST_NO, Prompt, shipped_network, shipped_vectors
from edge_sdk.methods.separator.prompts import CONTEXT, Interval, best_prompt, found_watts, lesson_intervals, prompt_of
from edge_sdk.methods.separator.types import OTHER, TYPES, type_of
from edge_sdk.nilm.naming.aliases import Aliases
from edge_sdk.nilm.records.events import PERSON
from edge_sdk.nilm.records.minutes import Minutes, separable
from firmware_bridge.core.names import name_key

MOST_TRIED = 12
"""The most labels of an appliance that are tried against each other: a person's newest, and then a plug's."""
_BRIEF_S = 90.0  # An appliance that was switched on and off within this time was only being shown to the meter.

# The newest labels of each appliance, a person's first. A label on an event is about that event's run, unless it was
# given the times of a whole use. The last column is the size of the step: of several events that were labelled
# together, or in an interval of under a minute, whose start may have been typed a little late.
_LABELS = """
SELECT labels.appliance, corrects, coalesce(from_s, min(at_s)), coalesce(to_s, max(end_at_s)), given_by = ?1,
    to_s IS NULL AND max(is_on),
    CASE WHEN to_s IS NULL AND count(event) > 1 THEN max(delta_w) WHEN to_s - from_s < 60 THEN (
        SELECT max(rise.delta_w) FROM events AS rise
        WHERE rise.at_s >= from_s - 3 AND rise.at_s < to_s AND rise.delta_w > 0) END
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
    step_w: float = 0.0
    """If it was too brief to be a use, the size of its step."""

    def overlap(self, other: "LabelledMinutes") -> float:
        """Return the share of two labels' minutes that both have."""
        shared = min(self.stop, other.stop) - max(self.start, other.start)
        return max(shared, 0) / (max(self.stop, other.stop) - min(self.start, other.start))


class _PromptInputs(NamedTuple):
    vectors: Array
    kind: str
    yes: list[Interval]
    no: list[Interval]
    has_real_use: bool
    digest: str


def minutes_between(from_s: float, to_s: float) -> tuple[int, int]:
    """Return the minutes that a span of Unix time is about. Times that people give are mostly a little wide."""
    start = int((min(from_s + 30, (from_s + to_s) / 2)) // 60)
    return start, max(math.ceil(to_s / 60), start + 1)


class Appliances:
    """The labels at one moment. The network is loaded only when a prompt is needed.

    Args:
        store: Holds the labels, the minutes and any vectors from a fleet.
        earlier: Gives the prompts that have not changed since.

    Attributes:
        labels: Those that count, newest first.
        kinds: The type of each appliance that has labels.
        guessed: The household's name for each other type; empty for one that it has forgotten.
        revision: Stands for all that the prompts depend on.
    """

    def __init__(self, store: MeterStore, earlier: "Appliances | None" = None) -> None:
        self._minutes, self.vectors = Minutes(store.db), shipped_vectors()
        self._installed = store.installed("model")
        same_model = earlier is not None and earlier._installed == self._installed
        # Only guesses use the fleet's vectors. A household's own labels say more than its fleet's can.
        self._by_name: Array = earlier._by_name if earlier and same_model else self.vectors + _fleets_shift(store)
        self.vectors_digest = _digest(self._by_name.tobytes())
        self._aliases = dict(zip(TYPES[1:], Aliases(store).of(TYPES[1:]), strict=True))
        self._newest = self._minutes.newest()

        self.labels = _labels_in(store)
        self.kinds = {name: self.kind_of(name) for name in sorted({label.appliance for label in self.labels})}
        self.guessed = {kind: name for kind, name in self._aliases.items() if kind not in self.kinds.values()}
        self._taught = {name: self._inputs(kind, name, taught=True) for name, kind in self.kinds.items()}
        self._untaught = {kind: self._inputs(kind, name, taught=False) for kind, name in self.guessed.items()}
        digests = {inputs.digest for inputs in (*self._taught.values(), *self._untaught.values())}
        made: dict[str, Prompt] = earlier._prompts if earlier else {}
        self._prompts: dict[str, Prompt] = {digest: made[digest] for digest in digests & made.keys()}
        self.revision = _digest([sorted(digests), [*map(name_key, (*self.kinds, *self.guessed.values()))]])

    def kind_of(self, appliance: str) -> str:
        """Return an appliance's type. A guess that was renamed keeps the type that it had."""
        renamed = (kind for kind, name in self._aliases.items() if name_key(name) == name_key(appliance))
        return next(renamed, OTHER) if type_of(appliance) == OTHER else type_of(appliance)

    def taught(self) -> dict[str, Prompt]:
        """Return the prompt of each appliance that has labels."""
        return {name: self._prompt(inputs) for name, inputs in self._taught.items()}

    def guesses(self, but: Iterable[str] = ()) -> dict[str, Prompt]:
        """Return the prompt of each type that is known only by name. `but` leaves out some that are `unlabelled`."""
        left_out = self.unlabelled.intersection(but)
        return {kind: self._prompt(inputs) for kind, inputs in self._untaught.items() if kind not in left_out}

    @cached_property
    def unlabelled(self) -> set[str]:
        """The types whose answer depends on no label, not even on a correction."""
        return {kind for kind, inputs in self._untaught.items() if not inputs.no}

    def summaries(self) -> Examples:
        """Return what a fleet learns from: how each labelled appliance of a known type differs from its name alone."""
        known = [inputs for inputs in self._taught.values() if inputs.kind != OTHER and inputs.has_real_use]
        kinds = np.array([TYPES.index(inputs.kind) for inputs in known], np.int64)
        told = np.array([self._prompt(inputs).vector - shipped_network().unmarked.vector for inputs in known])
        return Examples(told.reshape(-1, self.vectors.shape[1]) - self.vectors[kinds], kinds)

    def interval(self, start: int, stop: int) -> Interval:
        """Return some minutes in their surroundings."""
        first = Interval.context_start(start, stop)
        return Interval.of(separable(self._minutes.read(first, first + CONTEXT)), start, stop)

    def explain(self, appliance: str, start: int, stop: int, *, marked: bool = True) -> tuple[int, Array]:
        """Return a first minute, and the watts from then on that a name would find, with or without this one label."""
        network, interval = shipped_network(), self.interval(start, stop)
        prompt = prompt_of(network, self.vectors[TYPES.index(self.kind_of(appliance))], [interval] if marked else [])
        return Interval.context_start(start, stop), found_watts(network, [prompt], [interval])[0, 0]

    def _inputs(self, kind: str, name: str, *, taught: bool) -> _PromptInputs:
        own = [label for label in self.labels if label.appliance == name and taught][:MOST_TRIED]
        wrong = [label for label in self.labels if name and name_key(label.corrects) == name_key(name)]
        wrong = [label for label in wrong if label.appliance != name and not any(map(label.overlap, own))]
        real = [label for label in own if not label.step_w]
        shown = [*real, *wrong[:MOST_NO]]
        intervals = [self.interval(label.start, label.stop) for label in shown]

        # While a new label's surroundings are still coming in, each minute must not count as a change of label.
        seen = []
        for label, interval in zip(shown, intervals, strict=True):
            is_whole = Interval.context_start(label.start, label.stop) + CONTEXT <= self._newest
            seen.append(interval.minutes.tobytes() if is_whole else b"")
        digest = _digest([self.vectors_digest, kind, [label[2:] for label in (*own, *wrong)], len(own), seen])
        yes = lesson_intervals(kind, own[0].step_w) if own and not real else intervals[: len(real)]
        vectors = self.vectors if taught else self._by_name
        return _PromptInputs(vectors, kind, yes, intervals[len(real) :], bool(real), digest)

    def _prompt(self, inputs: _PromptInputs) -> Prompt:
        if inputs.digest not in self._prompts:
            prompt = best_prompt(shipped_network(), inputs.vectors, inputs.kind, inputs.yes, inputs.no)
            self._prompts[inputs.digest] = prompt
        return self._prompts[inputs.digest]


def _labels_in(store: MeterStore) -> list[LabelledMinutes]:
    """Return the labels that no later one has corrected."""
    labels: list[LabelledMinutes] = []
    for appliance, corrects, from_s, to_s, _, is_on, step_w in store.db.execute(_LABELS, PERSON, MOST_TRIED):
        start, stop = minutes_between(from_s, to_s)
        if is_on:  # Its end is not known yet.
            stop = start + 3
        is_brief = step_w and to_s - from_s < _BRIEF_S
        label = LabelledMinutes(appliance, corrects, start, stop, step_w if is_brief else 0.0)
        if not any(later.corrects == appliance and later.overlap(label) > 0.5 for later in labels):
            labels.append(label)
    return labels


def _fleets_shift(store: MeterStore) -> Array | float:
    """Return what the fleet adds to the types' vectors, if it has learnt that for this very network."""
    installed = store.installed("model")
    if installed is None or (model := Model.unpack(store.blobs.get(installed[1]))).header.method != METHOD:
        return 0.0
    return model.arrays[SHIFT] if np.array_equal(model.arrays[NETWORK], network_digest()) else 0.0


def _digest(plain: object) -> str:
    return hashlib.sha256(msgpack.packb(plain)).hexdigest()[:16]
