"""One secure sum between the real halves, with signed and encrypted frames, and no method on top."""

import os
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

import numpy as np
from nacl.signing import SigningKey

from coordinator.config.settings import Rules
from coordinator.summing.secure_sum import DONE, KEYS, SHARES, UNMASKING, VECTORS, Cohort, SecureSum, Setting
from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.model import BlobRef
from edge_sdk.core.sums import Field, Request
from edge_sdk.fleet.budget import Budget
from edge_sdk.fleet.membership import Limits, Membership
from edge_sdk.fleet.participation import Participation
from edge_sdk.fleet.sent import SentRecord, Spending
from edge_sdk.io.store.database import Database
from edge_sdk.protocol import messages as m
from edge_sdk.protocol.enrolment import Voucher
from edge_sdk.protocol.errors import Rejected
from edge_sdk.protocol.frames import Channel, Frame, Identity
from edge_sdk.protocol.invite import Invite

FLEET, NAME, COORDINATOR = b"f" * 8, "values", Identity(os.urandom(32))
STAGES = (KEYS, SHARES, VECTORS, UNMASKING)
_STAGE_OF: dict[type, str] = {
    m.Call: KEYS,
    m.Neighbours: SHARES,
    m.Certificates: SHARES,
    m.Relay: VECTORS,
    m.Want: VECTORS,
    m.Survivors: UNMASKING,
}
_REMINDER_S = 15.0

Tamper = Callable[[int, m.Message], m.Message]


def meter_id(number: int) -> bytes:
    """Return the id of a rig's meter."""
    return number.to_bytes(8, "big")


class BareMeter:
    """A meter's real part in sums, with its store in memory. In place of training, it offers `values`."""

    def __init__(self, number: int, min_meters: int = 3, enrolment_key: SigningKey | None = None) -> None:
        self.id = meter_id(number)
        invite = Invite("", FLEET, self.id, COORDINATOR.public, b"")
        if enrolment_key:
            invite = invite.countersigned(enrolment_key)
        self.membership = Membership(invite, os.urandom(32), Limits(min_meters))
        database = Database(None, 1)
        self.record, self.budget = SentRecord(database, self.membership.limits), Budget(database, 8)
        self.values: Array | float = number + 1.0
        self.spending = Spending()
        self.sent: list[m.Message] = []
        self.restart()

    def restart(self) -> None:
        """Forget all that is not in the store."""
        self.part = Participation(self.membership, self.record, self.budget, cast(Any, self), self.sent.append)

    def answer(self, call: m.Call, _: object) -> dict[str, tuple[Arrays, Spending]]:
        """Stand in for the trainer."""
        shape = call.requests[0].layout[NAME].shape
        return {NAME: ({NAME: np.broadcast_to(self.values, shape)}, self.spending)}

    def replies(self, message: m.Message) -> list[m.Message]:
        """Return the meter's answers to a message. A refusal is among them, as a `Decline`."""
        self.sent.clear()
        with suppress(Rejected):
            if isinstance(message, m.Call):
                self.part.called(message)
                if self.part.waiting_call:
                    self.part.train(message, cast(Any, None))
            elif isinstance(message, m.Want):
                self.part.wanted(message)
            elif isinstance(message, m.SumMessage):
                self.part.instructed(message)
        return list(self.sent)

    def certificate(self, enrolment_key: SigningKey = COORDINATOR.signing) -> bytes:
        """Return a certificate for this meter's keys, by default as the coordinator issues it."""
        public_key = bytes(Identity(self.membership.seed).box.public_key)
        return Voucher.issue(enrolment_key, FLEET, self.id).certify(FLEET, self.id, public_key)


class SumRig:
    """Enrols its meters once. Each `run` is then a whole round."""

    def __init__(self, meters: int, rules: Rules, enrolment_key: SigningKey | None = None) -> None:
        self._rules = rules
        self.meters = {meter_id(n): BareMeter(n, rules.min_meters, enrolment_key) for n in range(meters)}
        self._ends: dict[bytes, tuple[Channel, Channel]] = {}
        for meter in self.meters.values():
            ours = Channel(FLEET, meter.id, COORDINATOR, Identity(meter.membership.seed).public)
            self._ends[meter.id] = (ours, meter.membership.channel())
            for end in self._ends[meter.id]:
                end.begin(b"\1" * 16)
        self.bytes = 0

    def run(
        self,
        vectors: Sequence[Array],
        bound: float,
        drops: Mapping[int, str],
        tamper: Tamper = lambda _, answer: answer,
    ) -> SecureSum:
        """Sum the vectors. A meter in `drops` is silent from that stage on; `tamper` may change any answer."""
        request, round_id = Request(NAME, {NAME: Field(vectors[0].shape, bound)}), os.urandom(16)
        call, outbox = m.Call(round_id, BlobRef.of(b""), (request,)), deque[tuple[bytes, m.Message]]()
        setting = Setting(
            FLEET,
            round_id,
            self._rules,
            send=lambda *sent: outbox.append(sent),
            call=lambda to: outbox.append((to, call)),
            commit=lambda _: None,
            certify=lambda meter: self.meters[meter].certificate(),
        )
        now, self.bytes = 0.0, 0
        total = SecureSum(setting, request, Cohort(self.meters), now)
        for meter, vector in zip(self.meters.values(), vectors, strict=True):
            meter.values = vector
            total.instruct(meter.id)
        while total.phase != DONE:
            if not outbox:  # Only the unmasking has anything to say before its deadline.
                now = now + _REMINDER_S if total.phase == UNMASKING else total.stage.deadline_s
            while outbox:
                to, message = outbox.popleft()
                number, (ours, theirs) = int.from_bytes(to, "big"), self._ends[to]
                frame = self._carried(ours.seal(message))
                if number in drops and STAGES.index(_STAGE_OF[type(message)]) >= STAGES.index(drops[number]):
                    continue
                for answer in self.meters[to].replies(theirs.open(frame)):
                    with suppress(Rejected):
                        total.receive(to, ours.open(self._carried(theirs.seal(tamper(number, answer)))), now)
            total.tick(now)
        return total

    def _carried(self, frame: bytes) -> Frame:
        self.bytes += len(frame)
        return Frame.parse(frame, FLEET)
