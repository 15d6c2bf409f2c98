"""A meter's answers in the exact sums that train nothing: the census, scores, and wanted names."""

import hashlib
import random
from collections.abc import Collection, Iterable

import numpy as np

from edge_sdk.core.arrays import Arrays
from edge_sdk.core.model import ModelHeader
from edge_sdk.core.sums import EXAMPLES, HOLDERS, HOMES, NAMES, SCORE, SCORE_NOISE, SCORED, WORSE, Request
from edge_sdk.fleet.ledger import Ledger, Spending, epoch_of
from edge_sdk.learning.scoring import LEAST_MARKED
from edge_sdk.methods.base import Examples
from edge_sdk.methods.classifier import Classifier
from edge_sdk.protocol import wishes
from edge_sdk.protocol.messages import Call
from firmware_bridge.core.names import name_key

Answer = tuple[Arrays, Spending]
"""What goes into a sum, and what that uses up."""

_MOST_COMPARED = 20_000  # The newest examples: two weeks of a power series.


def declared(ledger: Ledger, header: ModelHeader, void: Collection[int]) -> tuple[set[int], int]:
    """Return the appliances that this home has declared in a model's epoch, and its declared number of examples."""
    entries = ledger.entries(epoch_of(header), HOLDERS)
    recorded = set[int]().union(*(entries[number] for number in entries.keys() - void))
    return {label for label in recorded if label >= 0}, -min([0, *recorded])


def census(ledger: Ledger, call: Call, classifier: Classifier, examples: Examples) -> Answer | None:
    """Declare the appliances that are new, with the examples that have come since the last declaration."""
    held, (labels, count) = classifier.learner.holdings(examples), declared(ledger, classifier.header, call.void)
    if not (held := held & ~np.isin(np.arange(len(held)), list(labels))).any():
        return None
    size = max(min(classifier.learner.size(examples), int(call.requests[0].layout[EXAMPLES].bound)), count, 1)
    arrays = {HOLDERS: held * 1.0, HOMES: np.array([float(not count)]), EXAMPLES: np.array([size - count])}
    recorded = (*np.flatnonzero(held).tolist(), -size)  # Negated, the count cannot be taken for an appliance.
    return arrays, Spending(epoch_of(classifier.header), recorded, f"{HOLDERS}/{call.number}")


def scores(new: Classifier, old: Classifier, examples: Examples) -> Answer | None:
    """Score a model on the held-out examples, and say whether it is worse than the one before."""
    learner = new.learner
    # A few held-out examples are too noisy for a verdict. Those in training only make it more lenient.
    recent = examples.take(np.arange(len(examples))[-_MOST_COMPARED:])
    if not len(recent) or np.isnan((marks := learner.marks(recent)).losses).all():
        return None
    answer = {SCORE: 0.0, SCORED: 0.0, WORSE: float(marks.worse_than(old.learner.marks(recent)))}
    if len(held_out := examples.take(learner.held_out(examples))) >= LEAST_MARKED:
        # An exact share of right answers would give away how many examples there are.
        blur = random.SystemRandom().uniform(-SCORE_NOISE, SCORE_NOISE)
        answer |= {SCORE: learner.marks(held_out).score + blur, SCORED: 1.0}
    return {name: np.array([value]) for name, value in answer.items()}, Spending()


def wanted(ledger: Ledger, fleet: bytes, request: Request, names: Iterable[str]) -> Answer:
    """Wish for some of the names not wished for yet. With none the table is empty, which no one else can tell."""
    epoch = f"{NAMES}/{fleet.hex()}"
    numbered = {_number(name): name for name in names if len(name.encode()) <= wishes.NAME_BYTES}
    unsent = sorted(numbered.keys() - ledger.sent(epoch))[: wishes.MOST_WISHES]
    table = wishes.to_table((wishes.wish(fleet, numbered[number]) for number in unsent), request.layout[NAMES].shape)
    return {NAMES: table}, Spending(epoch, tuple(unsent))


def _number(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name_key(name).encode()).digest()[:7], "big")
