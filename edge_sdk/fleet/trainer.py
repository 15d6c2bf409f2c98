"""Computing what a meter puts into a round's sums, within its household's limits.

A noisy round is simple: the method trains on all the examples, and the noise and the budget protect whatever it
returns. An exact round needs the household's consent, and has only minimum sizes and rules against repeats to protect
it. Those rules are here for a method that sends each example once, and in `polls` for sums that train nothing.
"""

import hashlib
import logging
import math
from collections.abc import Callable
from functools import partial

import numpy as np

from edge_sdk.core.arrays import Arrays
from edge_sdk.core.extras import naming_extras
from edge_sdk.core.model import BlobRef, Model, ModelHeader
from edge_sdk.core.sums import COUNT, HOLDERS, NAMES, SCORES
from edge_sdk.fleet import polls
from edge_sdk.fleet.budget import Budget
from edge_sdk.fleet.examples import ExampleSource
from edge_sdk.fleet.membership import Membership
from edge_sdk.fleet.sent import SentRecord, Spending, epoch_of
from edge_sdk.fleet.stock import Stock
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.methods import method_of
from edge_sdk.methods.accumulator import Accumulator
from edge_sdk.methods.base import Contribution, Examples, Local
from edge_sdk.methods.classifier import Classifier
from edge_sdk.protocol.messages import Call, GroupStatus
from edge_sdk.protocol.name_requests import MOST_REQUESTS
from edge_sdk.protocol.noise import clipped
from edge_sdk.protocol.ring import check_arrays
from edge_sdk.protocol.spelling import to_votes
from firmware_bridge.core.errors import Refusal

Answers = dict[str, polls.Answer]
"""By request name. A request left out is declined."""

_DELIVERY = "delivery"
_LEAST_TO_OVERRULE = 5  # Held-out examples on which a meter will prefer its own judgement to the fleet's.
_NO_CONSENT = (
    "the fleet asks for exact sums, without privacy noise, and this home has not agreed to them, so it sits out and "
    "only gets the models; `edge-sdk join INVITE --exact-sums` agrees"
)

_log = logging.getLogger(__name__)


class Trainer:
    """Applies the meter's limits before a method sees any example. The noise is added with the masks."""

    def __init__(
        self, store: MeterStore, source: ExampleSource, record: SentRecord, budget: Budget, membership: Membership
    ) -> None:
        self._store, self._source, self._record, self._budget = store, source, record, budget
        self._limits, self._fleet = membership.limits, membership.invite.fleet

    def news(self, header: ModelHeader, group: GroupStatus) -> str:
        """Return text that changes when this meter has something new for a model; empty if it has nothing new.

        Raises:
            Refusal: The meter can take no part in the model's rounds, with the reason.
        """
        if group.cost < math.inf:
            # The coordinator chooses the vocabulary and sees who is ready, so being ready must not depend on it.
            method_of(header)  # It raises if the method cannot run here.
            if not self._source.taught(header):
                raise Refusal("this meter has no labelled example")
            return f"{self._source.revision()} {header.vocabulary} {header.epoch} noisy"
        offered = self._on_offer(header)
        if not _sends_once(header):
            return f"{self._source.revision()} {offered} {header.epoch} exact"
        # It stays ready with nothing new, or the coordinator would see whose appliances are still waiting.
        examples = self._training(Classifier(Model(header, {}), self._store.blobs.get), group.scoring)
        fresh = examples.ids[self._stock(header, examples).fresh()]
        return f"{fresh.tolist()} {header.epoch}" if len(fresh) else ""

    def answer(self, call: Call, open_model: Callable[[BlobRef], Classifier]) -> Answers:
        """Return this meter's part in a round, and keep its personal state.

        Raises:
            Refusal: The round asks for what this meter's limits forbid.
        """
        with naming_extras():
            if any(request.noise for request in call.requests):
                self._budget.check(sum(request.cost for request in call.requests))
                given = self._whatever_happens(call, open_model(call.model))
                return {r.name: (given.get(r.name, {}), Spending(cost=r.cost)) for r in call.requests}
            if not self._limits.exact_sums:
                raise Refusal(_NO_CONSENT)
            return self._exact(call, open_model(call.model), open_model(call.baseline) if call.baseline else None)

    def objection(self, new: Classifier, old: Classifier) -> str:
        """Return why this meter would keep an older model, or nothing.

        The coordinator sees which model a meter keeps, and no noise hides that. So it takes consent to exact sums.
        """
        comparable = epoch_of(new.header) == epoch_of(old.header)
        if not (self._limits.exact_sums and comparable and self._source.available(new.header)):
            return ""
        examples = self._source.examples(new)
        if len(examples := examples.take(new.learner.task.held_out(examples))) < _LEAST_TO_OVERRULE:
            return ""
        after, before = new.learner.evaluate(examples), old.learner.evaluate(examples)
        if after.score < before.score and after.worse_than(before):
            return f"it scores {after.score:.2f} in this home, and the one in use scores {before.score:.2f}"
        return ""

    def _whatever_happens(self, call: Call, classifier: Classifier) -> dict[str, Arrays]:
        """Return what goes under the noise, or nothing if that fails. Only this meter's log then says so.

        The coordinator writes the model and the requests. It could make them fail for just those homes that have some
        appliance, and no noise would hide which homes declined.
        """
        try:
            given = self._before_noise(call, classifier)
            for request in call.requests:
                if request.noise:  # What `Masker` will do, tried here where a failure cannot show.
                    check_arrays(
                        request.layout, clipped(given.get(request.name, {}), request.layout, request.noise.clip)
                    )
        except Exception:
            _log.warning("training failed, so this meter adds only noise to the round", exc_info=True)
            return {}
        return given

    def _before_noise(self, call: Call, classifier: Classifier) -> dict[str, Arrays]:
        if (first := call.requests[0]).kind == NAMES:
            return {first.name: {NAMES: to_votes(self._unlisted(classifier.header)[:MOST_REQUESTS])}}
        examples = self._source.examples(classifier)
        return self._contribute(call, classifier, examples).sums if len(examples) else {}

    def _exact(self, call: Call, classifier: Classifier, baseline: Classifier | None) -> Answers:
        header, first = classifier.header, call.requests[0]
        if first.kind == NAMES:
            return {first.name: polls.wanted(self._record, self._fleet, first, self._unlisted(header))}
        self._on_offer(header)
        if first.kind == SCORES:
            answer = polls.scores(classifier, baseline or classifier, self._source.examples(classifier))
            return {first.name: answer} if answer else {}
        examples = self._training(classifier, call.scoring)
        if first.kind == HOLDERS:
            answer = polls.census(self._record, call, classifier, examples)
            return {first.name: answer} if answer else {}
        if _sends_once(header):
            return self._send_once(call, classifier, examples)
        sums = self._contribute(call, classifier, examples).sums
        return {name: (arrays, Spending()) for name, arrays in sums.items()}

    def _unlisted(self, header: ModelHeader) -> list[str]:
        return list(self._source.unlisted(header)) if self._limits.share_names else []

    def _on_offer(self, header: ModelHeader) -> int:
        """Return how many examples suit a model, or refuse its exact sums."""
        sends_once = _sends_once(header)
        if not self._limits.exact_sums:
            raise Refusal(_NO_CONSENT)
        if not (examples := self._source.available(header)):
            raise Refusal("this meter has no labelled example of an appliance in the fleet's vocabulary")
        if sends_once and (wait_s := self._record.epoch_wait_s(epoch_of(header))):
            hours = math.ceil(wait_s / 3600)
            raise Refusal(f"the fleet has begun a new epoch, which this meter accepts in about {hours} h")
        return len(examples)

    def _training(self, classifier: Classifier, scoring: bool) -> Examples:
        examples = self._source.examples(classifier)
        if not len(examples):
            raise Refusal("none of this meter's examples holds what the fleet's feature map needs")
        return examples.take(~classifier.learner.task.held_out(examples)) if scoring else examples

    def _stock(self, header: ModelHeader, examples: Examples) -> Stock:
        record, epoch = self._record, epoch_of(header)
        return Stock(examples, record.entries(epoch, COUNT), record.entries(epoch, _DELIVERY))

    def _send_once(self, call: Call, classifier: Classifier, examples: Examples) -> Answers:
        """Answer a count, or the sum of statistics that follows it. The two must be of the very same examples."""
        request, stock = call.requests[0], self._stock(classifier.header, examples)
        counting = request.kind == COUNT
        with_fresh = counting and call.number in call.counts
        listed = stock.listed(call.counts, call.rejected, with_fresh=with_fresh)
        fresh = examples.ids[listed & stock.fresh()] if with_fresh else examples.ids[:0]
        if with_fresh and not len(fresh):
            return {}  # It would count towards the minimum cohort while hiding nobody.
        chosen = examples.take(listed)
        digest = hashlib.sha256(np.c_[chosen.ids, chosen.y].tobytes()).digest()
        if counting:
            self._store.db.set("last_count", digest)
        elif digest != self._store.db.get("last_count"):
            raise Refusal("labels have changed since they were counted")
        given = self._contribute(call, classifier, chosen, examples.take(stock.sent(call.rejected)))
        kind, ids = (COUNT, tuple(fresh.tolist())) if counting else (_DELIVERY, given.spent)
        spending = Spending(epoch_of(classifier.header), ids, f"{kind}/{call.number}", begins_epoch=True)
        return {request.name: (given.sums[request.name], spending)}

    def _contribute(
        self, call: Call, classifier: Classifier, examples: Examples, spent: Examples | None = None
    ) -> Contribution:
        header = classifier.header
        public = partial(self._source.public, classifier)
        _, declared = polls.declared(self._record, header, call.rejected)
        local = Local(examples, self._store.personal(header), public, call.seed, spent, declared)
        contribution = classifier.learner.contribute({request.name: request for request in call.requests}, local)
        if contribution.personal:
            with self._store.db.transaction():
                self._store.keep_personal(header, contribution.personal)
                self._store.db.set("personal_revision", self._store.db.get("personal_revision", 0) + 1)
        return contribution


def _sends_once(header: ModelHeader) -> bool:
    """Whether a model's exact sums take each example once. It raises `PluginError` if its method cannot run here."""
    return isinstance(method_of(header), Accumulator)
