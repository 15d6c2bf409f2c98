"""A meter's part in rounds: it hands each instruction to the right sum, and writes down what must be remembered.

    Call -> Keys,  Neighbours -> Shares,  Relay -> Masked,  Survivors -> Confirm,  Survivors again -> Reveal

Links lose and repeat messages, so each instruction has one answer, and a repeat gets the same answer again. The checks
and the cryptography are in `protocol/masking.py` and `protocol/holding.py`. What is added here is their order with the
disk: a cost is charged and examples are recorded before a vector leaves, and a survivor list before it is confirmed.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from edge_sdk.core.model import BlobRef
from edge_sdk.fleet.budget import Budget
from edge_sdk.fleet.membership import Membership
from edge_sdk.fleet.sent import SentRecord, Spending
from edge_sdk.fleet.trainer import Trainer
from edge_sdk.methods.classifier import Classifier
from edge_sdk.protocol import messages as m
from edge_sdk.protocol.errors import Rejected, UnreadableShares
from edge_sdk.protocol.holding import Holding
from edge_sdk.protocol.masking import Masker, sum_context
from edge_sdk.protocol.ring import check_requests
from edge_sdk.protocol.transfer import check_want
from firmware_bridge.core.errors import Refusal

_log = logging.getLogger(__name__)


@dataclass
class _Progress:
    """This meter's progress through one sum of the present round."""

    keys: m.Keys
    masker: Masker | None
    """None once the vector has left, so that its secrets are gone."""
    spending: Spending
    cohort: list[bytes] | None = None
    shares: m.Shares | None = None
    masked: m.Masked | None = None
    vector: bytes = b""


class Participation:
    """Holds the present round, and the shares of any earlier sum that is not yet settled."""

    def __init__(
        self,
        membership: Membership,
        record: SentRecord,
        budget: Budget,
        trainer: Trainer,
        send: Callable[[m.Message], None],
    ) -> None:
        self._keyring, self._min_meters = membership.keyring(), membership.limits.floor
        self._enrolment_key = membership.enrolment_key
        record.recall_peers(self._keyring)
        self._record, self._budget, self._trainer, self._send = record, budget, trainer, send
        self.waiting_call: m.Call | None = None
        """A call whose model has not yet arrived."""
        self.problem = ""
        self._round = b""
        self._parts: dict[str, _Progress] = {}
        self._declined: dict[str, str] = {}
        self._holdings: dict[m.SumMessage, Holding] = record.holdings()
        self.unsettled = set(self._holdings)
        """The sums that are in the record."""

    @property
    def awaits_outcome(self) -> bool:
        """Whether an earlier round's end is unknown. Its examples may be free again, so the next round must wait."""
        return any(key.round != self._round for key in self.unsettled)

    def called(self, call: m.Call) -> None:
        """Take up a new round, or answer a repeated call."""
        if call.round != self._round:
            check_requests(call.requests)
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
        keyring = self._keyring
        try:
            if any(key.round == call.round for key in self._holdings):
                raise Refusal("this meter has answered that round before")
            for name, (arrays, spending) in self._trainer.answer(call, open_model).items():
                context = sum_context(keyring.fleet, call.round, name)
                masker = Masker(context, requests[name], arrays, self._min_meters, keyring)
                keys = m.Keys(call.round, name, masker.keys, self._enrolment_key, keyring.certificate)
                self._parts[name] = _Progress(keys, masker, spending)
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
                self._advance(self._parts[message.name], message)
            else:
                self._send(m.Decline(message.round, message.name, "restarted"))
        except Rejected as error:
            self.problem = f"refused the coordinator's request: {error}"
            if message.round == self._round:
                self._parts.pop(message.name, None)
            accused = error.dealers if isinstance(error, UnreadableShares) else ()
            self._send(m.Decline(message.round, message.name, str(error), accused))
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

    def _advance(self, part: _Progress, message: m.SumMessage) -> None:
        match message:
            case m.Neighbours():
                if part.masker and part.cohort is None:
                    part.cohort = part.masker.take_seat(message)
                self._deal(part)
            case m.Certificates() if part.cohort is not None:
                if self._meet(message.certificates, part.cohort):  # An answer to a repeat would double the exchange.
                    self._deal(part)
                    self._deal_those_that_waited()
            case m.Relay() if part.shares is not None:
                if part.masker:
                    self._mask(part, part.masker, message)
                self._send(part.masked or part.shares)
            case _:
                raise Rejected("unexpected", f"{type(message).__name__} out of turn")

    def _meet(self, certificates: tuple[bytes, ...], cohort: list[bytes]) -> bool:
        """Check certificates and keep the keys of the cohort's meters. Return whether any was new."""
        wanted = set(self._keyring.unknown(cohort))
        agreed = map(self._keyring.learn, certificates[: m.MOST_CERTIFICATES])
        new = {peer: key for peer, key in agreed if peer in wanted}
        self._record.keep_peers(new)
        self._keyring.shared |= new
        return bool(new)

    def _deal_those_that_waited(self) -> None:
        """The round's other sums often want the same certificates, and then find nothing new in their own answers."""
        for part in self._parts.values():
            if part.cohort and part.shares is None and not self._keyring.unknown(part.cohort):
                self._deal(part)

    def _deal(self, part: _Progress) -> None:
        """Send the shares or, while the cohort has strangers, ask for their certificates."""
        key = part.keys
        if part.shares is None and part.masker:
            if strangers := self._keyring.unknown(part.cohort or ()):
                self._send(m.CertificatesWanted(key.round, key.name, tuple(strangers[: m.MOST_CERTIFICATES])))
                return
            part.shares = m.Shares(key.round, key.name, part.masker.deal())
        self._send(part.shares or part.keys)

    def _mask(self, part: _Progress, masker: Masker, relay: m.Relay) -> None:
        key = m.SumMessage(relay.round, relay.name)
        vector, holding = masker.mask(relay)
        if cost := part.spending.cost:
            if refusal := self._budget.refusal(cost):  # A restored meter may have caught up since it trained.
                raise Rejected("unsafe", refusal)
            self._budget.charge(cost)
        if part.spending.examples:
            self._record.open(key, holding, part.spending)
            self.unsettled.add(key)
        self._holdings[key], part.masker, part.vector = holding, None, vector
        part.masked = m.Masked.of(key.round, key.name, vector, holding.vector_tags(self._keyring), self._budget.total)

    def _reveal(self, survivors: m.Survivors) -> m.Message:
        """Return the shares once a quorum has confirmed the list, and until then this meter's own confirmation."""
        key = m.SumMessage(survivors.round, survivors.name)
        if key not in self._holdings:
            return m.Decline(key.round, key.name, "restarted")
        holding = self._holdings[key].accept(survivors.bits)
        if key in self.unsettled and holding is not self._holdings[key]:
            self._record.commit(key, holding)
        self._holdings[key] = holding
        if not holding.confirmed(self._keyring, survivors.confirmations):
            return m.Confirm(key.round, key.name, holding.confirmations(self._keyring))
        return m.Reveal(key.round, key.name, holding.reveal(self._keyring, survivors.vector_tags))

    def _settle(self, outcome: m.Outcome) -> None:
        key = m.SumMessage(outcome.round, outcome.name)
        if key in self.unsettled:
            self._record.settle(key, outcome.spent)
            self.unsettled.discard(key)
        self._holdings.pop(key, None)
        if outcome.round == self._round:
            self._parts.pop(outcome.name, None)
