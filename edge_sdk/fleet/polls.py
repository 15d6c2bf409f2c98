"""A meter's answers in the exact sums that train nothing: the census, scores, and wanted names.

None has noise, so none may repeat a value that two sums, one home apart, would give away. An appliance is declared
once (`edge_sdk.methods.census`), a name is requested once, and a score is blurred.
"""

import hashlib
import random
from collections.abc import Collection, Iterable

import numpy as np

from edge_sdk.core.arrays import Arrays
from edge_sdk.core.model import ModelHeader
from edge_sdk.core.sums import EXAMPLES, HOLDERS, HOMES, NAMES, SCORE, SCORE_NOISE, SCORED, WORSE, Request
from edge_sdk.fleet.sent import SentRecord, Spending, epoch_of
from edge_sdk.methods.base import LEAST_HELD_OUT, Examples
from edge_sdk.methods.classifier import Classifier
from edge_sdk.protocol import name_requests
from edge_sdk.protocol.messages import Call
from firmware_bridge.core.names import name_key

Answer = tuple[Arrays, Spending]
"""What goes into a sum, and what that uses up."""

_MOST_COMPARED = 20_000  # The newest examples: two weeks of a power series.


def declared(record: SentRecord, header: ModelHeader, rejected: Collection[int]) -> tuple[set[int], int]:
    """Return the appliances that this home has declared in a model's epoch, and its declared number of examples."""
    entries = record.entries(epoch_of(header), HOLDERS)  # Classes, and negated, the counts of examples.
    recorded = set[int]().union(*(entries[number] for number in entries.keys() - rejected))
    return {label for label in recorded if label >= 0}, -min([0, *recorded])


def census(record: SentRecord, call: Call, classifier: Classifier, examples: Examples) -> Answer | None:
    """Declare the appliances that are new, with the examples that have come since the last declaration."""
    task = classifier.learner.task
    labels, count = declared(record, classifier.header, call.rejected)
    new = task.holdings(examples) & ~np.isin(np.arange(len(task.names)), list(labels))
    if not new.any():
        return None
    most = int(call.requests[0].layout[EXAMPLES].bound)
    size = max(min(task.size(examples), most), count, 1)
    arrays = {HOLDERS: new * 1.0, HOMES: np.array([float(not count)]), EXAMPLES: np.array([size - count])}
    recorded = (*np.flatnonzero(new).tolist(), -size)  # Negated, the count cannot be taken for an appliance.
    return arrays, Spending(epoch_of(classifier.header), recorded, f"{HOLDERS}/{call.number}")


def scores(new: Classifier, old: Classifier, examples: Examples) -> Answer | None:
    """Score a model on the held-out examples, and say whether it is worse than the one before."""
    learner = new.learner
    # A few held-out examples are too noisy for a verdict. Those in training only make it more lenient.
    recent = examples.take(np.arange(len(examples))[-_MOST_COMPARED:])
    if not len(recent) or np.isnan((found := learner.evaluate(recent)).losses).all():
        return None
    answer = {SCORE: 0.0, SCORED: 0.0, WORSE: float(found.worse_than(old.learner.evaluate(recent)))}
    held_out = examples.take(learner.task.held_out(examples))
    if len(held_out) >= LEAST_HELD_OUT:
        # An exact share of right answers would give away how many examples there are.
        blur = random.SystemRandom().uniform(-SCORE_NOISE, SCORE_NOISE)
        answer |= {SCORE: learner.evaluate(held_out).score + blur, SCORED: 1.0}
    return {name: np.array([value]) for name, value in answer.items()}, Spending()


def wanted(record: SentRecord, fleet: bytes, request: Request, names: Iterable[str]) -> Answer:
    """Request some of the names not requested yet. With none the table is empty, which no one else can tell."""
    epoch = f"{NAMES}/{fleet.hex()}"
    numbered = {_number(name): name for name in names if len(name.encode()) <= name_requests.NAME_BYTES}
    unsent = sorted(numbered.keys() - record.sent(epoch))[: name_requests.MOST_REQUESTS]
    sealed = [name_requests.sealed(fleet, numbered[number]) for number in unsent]
    table = name_requests.to_table(sealed, request.layout[NAMES].shape)
    return {NAMES: table}, Spending(epoch, tuple(unsent))


def _number(name: str) -> int:
    """The record of what has been sent holds numbers, so a name goes by its hash."""
    return int.from_bytes(hashlib.sha256(name_key(name).encode()).digest()[:7], "big")
