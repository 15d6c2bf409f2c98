"""A meter's part in rounds. Each instruction has one answer, and a repeat gets the same answer again."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from edge_sdk.core.model import BlobRef
from edge_sdk.fleet.budget import Budget
from edge_sdk.fleet.ledger import Ledger, Spending
from edge_sdk.fleet.membership import Membership
from edge_sdk.fleet.trainer import Trainer
from edge_sdk.methods.classifier import Classifier
from edge_sdk.protocol import messages as m
from edge_sdk.protocol.errors import Rejected
from edge_sdk.protocol.masking import Holding, Masker, sum_context
from edge_sdk.protocol.ring import check_layout
from edge_sdk.protocol.transfer import check_want
from firmware_bridge.core.errors import Refusal

_log = logging.getLogger(__name__)


@dataclass
class _Part:
    """This meter's progress through one sum of the present round."""

    keys: m.Keys
    masker: Masker | None
    spending: Spending
    shares: m.Shares | None = None
    masked: m.Masked | None = None
    vector: bytes = b""


class Participation:
    """Holds the present round, and the shares of any earlier sum that is not yet settled."""

    def __init__(
        self,
        membership: Membership,
        ledger: Ledger,
        budget: Budget,
        trainer: Trainer,
        send: Callable[[m.Message], None],
    ) -> None:
        self._fleet, self._floor = membership.invite.fleet, membership.limits.floor
        self._ledger, self._budget, self._trainer, self._send = ledger, budget, trainer, send
        self.waiting_call: m.Call | None = None
        """A call whose model has not yet arrived."""
        self.problem = ""
        self._round = b""
        self._parts: dict[str, _Part] = {}
        self._declined: dict[str, str] = {}
        self._holdings: dict[m.SumMessage, Holding] = ledger.holdings()
        self.unsettled = set(self._holdings)
        """The sums that are in the ledger."""

    def called(self, call: m.Call) -> None:
        """Take up a new round, or answer a repeated call."""
        if call.round != self._round:
            for request in call.requests:
                check_layout(request.layout)
            self._round, self._parts, self._declined, self.waiting_call = call.round, {}, {}, call
            self._holdings = {key: held for key, held in self._holdings.items() if key in self.unsettled}
        elif self.waiting_call is None:
            self._offer(call)

    def still_called(self, round_id: bytes) -> bool:
        """Give up a call that has gone on without this meter, and return whether there was none such."""
        if self.waiting_call is None or self.waiting_call.round == round_id:
            return True
        self.waiting_call, self._round = None, b""
        return False

    def train(self, call: m.Call, open_model: Callable[[BlobRef], Classifier]) -> None:
        """Compute the contribution for a call whose model is here, and offer keys for each of its sums."""
        self.waiting_call, self.problem = None, ""
        requests = {request.name: request for request in call.requests}
        try:
            if any(key.round == call.round for key in self._holdings):
                raise Refusal("this meter has answered that round before")
            for name, (arrays, spending) in self._trainer.answer(call, open_model).items():
                masker = Masker(sum_context(self._fleet, call.round, name), requests[name], arrays, self._floor)
                self._parts[name] = _Part(m.Keys(call.round, name, masker.keys), masker, spending)
        except Exception as error:  # One bad model or request must not end the meter's part in later rounds.
            self._parts, self.problem = {}, f"declined a round: {error}"
            _log.warning("%s", self.problem, exc_info=not isinstance(error, Refusal | Rejected | ValueError))
            self._declined = dict.fromkeys(requests, type(error).__name__)
        self._offer(call)

    def instructed(self, message: m.SumMessage) -> None:
        """Answer a later stage of a sum. A request that is refused also ends this meter's part in it."""
        try:
            if isinstance(message, m.Survivors):
                self._send(self._reveal(message))
            elif isinstance(message, m.Outcome):
                self._settle(message)
            elif message.round == self._round and message.name in self._parts:
                self._send(self._answer(self._parts[message.name], message))
            else:
                self._send(m.Decline(message.round, message.name, "restarted"))
        except Rejected as error:
            self.problem = f"refused the coordinator's request: {error}"
            if message.round == self._round:
                self._parts.pop(message.name, None)
            self._send(m.Decline(message.round, message.name, str(error)))
            raise

    def wanted(self, want: m.Want) -> None:
        """Send a chunk of a masked vector."""
        for part in self._parts.values():
            if part.masked is not None and part.masked.ref.digest == want.digest:
                check_want(want, len(part.vector))
                self._send(m.Chunk(want.digest, want.start, part.vector[want.start : want.start + want.length]))

    def _offer(self, call: m.Call) -> None:
        for request in call.requests:
            part = self._parts.get(request.name)
            reason = self._declined.get(request.name, m.NOTHING_TO_GIVE)
            self._send(part.keys if part else m.Decline(call.round, request.name, reason))

    def _answer(self, part: _Part, message: m.SumMessage) -> m.Message:
        if isinstance(message, m.Neighbours):
            if part.masker and part.shares is None:
                part.shares = m.Shares(message.round, message.name, part.masker.deal(message))
            return part.shares or part.keys
        if not isinstance(message, m.Relay) or part.shares is None:
            raise Rejected("unexpected", f"{type(message).__name__} out of turn")
        if part.masker is not None:
            vector, holding = part.masker.mask(message)
            key = m.SumMessage(message.round, message.name)
            if cost := part.spending.cost:
                if refusal := self._budget.refusal(cost):  # A restored meter may have caught up since it trained.
                    raise Rejected("unsafe", refusal)
                self._budget.charge(cost)
            if part.spending.examples:
                self._ledger.open(key, holding, part.spending)
                self.unsettled.add(key)
            self._holdings[key], part.masker, part.vector = holding, None, vector
            part.masked = m.Masked.of(message.round, message.name, vector, self._budget.total)
        return part.masked or part.shares

    def _reveal(self, survivors: m.Survivors) -> m.Message:
        key = m.SumMessage(survivors.round, survivors.name)
        if key not in self._holdings:
            return m.Decline(key.round, key.name, "restarted")
        holding = self._holdings[key].accept(survivors.bits)
        if key in self.unsettled and holding is not self._holdings[key]:
            self._ledger.commit(key, holding)
        self._holdings[key] = holding
        return m.Reveal(key.round, key.name, holding.reveal())

    def _settle(self, outcome: m.Outcome) -> None:
        key = m.SumMessage(outcome.round, outcome.name)
        if key in self.unsettled:
            self._ledger.settle(key, outcome.spent)
            self.unsettled.discard(key)
        self._holdings.pop(key, None)
        if outcome.round == self._round:
            self._parts.pop(outcome.name, None)
