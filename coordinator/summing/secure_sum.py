"""One secure sum through its four stages. It ends with a `total`, or with a `failure` in words.

    stage      the coordinator sends    and gets               the work is in
    KEYS       Call                     Keys                   seating.py
    SHARES     Neighbours               Shares                 seating.py
    VECTORS    Relay                    Masked, in chunks      uploads.py
    UNMASKING  Survivors, twice         Confirm, then Reveal   unmasking.py

Each stage asks the meters that answered the last, and `stage.py` decides how long to wait for them. The meters' side is
`edge_sdk/fleet/participation.py`.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from coordinator.config.settings import Rules
from coordinator.summing.batches import whole
from coordinator.summing.seating import Seating, addressed_to
from coordinator.summing.sizing import likely_colluders
from coordinator.summing.stage import Stage
from coordinator.summing.unmasking import MaskedSum, Unmasking
from coordinator.summing.uploads import Uploads
from edge_sdk.core.sums import Request
from edge_sdk.methods.base import Total
from edge_sdk.protocol import messages as m
from edge_sdk.protocol.errors import Rejected
from edge_sdk.protocol.holding import TAG_BYTES
from edge_sdk.protocol.masking import SEALED_BYTES, sum_context
from edge_sdk.protocol.noise import own_share
from edge_sdk.protocol.ring import OutOfBounds, Ring

KEYS, SHARES, VECTORS, UNMASKING, DONE = "keys", "shares", "vectors", "unmasking", "done"
_PARTED = "without the meters that dropped out, it would differ from an earlier sum by too few homes"
_MOST_REASONS, _LONGEST_REASON = 4, 80  # That a failure shows, of the meters' reasons for declining.


@dataclass(frozen=True)
class Setting:
    """What the sums of one round share."""

    fleet: bytes
    round: bytes
    rules: Rules
    send: Callable[[bytes, m.Message], None]
    call: Callable[[bytes], None]
    """Sends a meter the round's `Call`, which opens all its sums at once."""
    commit: Callable[[MaskedSum], None]
    """Called before any survivor list leaves."""
    certify: Callable[[bytes], bytes]
    """Returns the coordinator's own certificate for a meter."""


@dataclass(frozen=True)
class Cohort:
    """Who is called to a sum, and who must survive beside the fleet's `min_meters`."""

    meters: Collection[bytes]
    news: frozenset[bytes] | None = None
    """If given, `min_meters` of these must survive."""
    batches: Sequence[frozenset[bytes]] = ()
    """Meters whose values have been in a sum before, by the batches that the survivors must keep whole."""


class SecureSum:
    """The coordinator's half of one sum. Give it the meters' answers with `receive`, and the time with `tick`."""

    def __init__(self, setting: Setting, request: Request, cohort: Cohort, now: float) -> None:
        self._setting, self._rules, self.request, self.cohort = setting, setting.rules, request, cohort
        self._key = m.SumMessage(setting.round, request.name)
        self._context = sum_context(setting.fleet, setting.round, request.name)
        self._least = max(self._rules.min_meters, request.least_meters)
        self._seating = Seating(setting.fleet, self._context, setting.certify)
        self._tags: dict[bytes, bytes] = {}
        self._summed: set[bytes] = set()
        self._reasons = Counter[str]()
        self._accused = Counter[int]()
        self._certificates_sent = Counter[bytes]()

        self.unwilling: set[bytes] = set()
        """The meters that had nothing to give."""
        self.silent: set[bytes] = set()
        """The meters that declined, or let a deadline pass."""
        self.survivors: list[bytes] = []
        """Set when unmasking begins."""
        self.total: Total | None = None
        self.failure = ""
        self.corrupt = False
        """Whether some survivor, unknown, spoilt the sum."""
        self.culprits: list[bytes] = []
        """The meters whose own messages spoilt it."""
        self.phase = KEYS
        self.stage = Stage(cohort.meters, self._least, self._rules.train_s, self._rules, now)

    @classmethod
    def resumed(cls, setting: Setting, masked: MaskedSum, now: float) -> "SecureSum":
        """Take up a sum from the journal."""
        resumed = cls(setting, masked.request, Cohort(masked.meters), now)
        resumed._unmask(masked, now)
        return resumed

    def receive(self, meter: bytes, message: m.Message, now: float) -> None:
        """Take a meter's answer. One that is late or repeated is passed over; a wrong one ends its part."""
        if meter not in self.stage.pending:
            return
        try:
            match message:
                case m.Decline():
                    if self.phase == VECTORS:
                        holders = self._seating.graph.around(self._seating.position[meter])
                        self._accused.update(set(message.accused).intersection(holders))
                    self.drop(meter, message.reason, now)
                case m.Keys() if self.phase == KEYS:
                    self._seating.take_keys(meter, message)
                    self.stage.answered(meter, now)
                case m.CertificatesWanted() if self.phase == SHARES:
                    self._send_certificates(meter, message, now)
                case m.Shares() if self.phase == SHARES:
                    self._seating.take_shares(meter, message.sealed)
                    self.stage.answered(meter, now)
                case m.Masked() if self.phase == VECTORS:
                    self._take_masked(meter, message, now)
                case m.Chunk() if self.phase == VECTORS:
                    if (vector := self._uploads.take(meter, message, now)) is not None:
                        self._add(meter, vector, now)
                case m.Confirm() if self.phase == UNMASKING:
                    if self._unmasking.confirm(meter, message.tags):
                        self.stage.heard(now)
                case m.Reveal() if self.phase == UNMASKING and self._unmasking.has_asked(meter):
                    self._unmasking.add(meter, message.shares)
                    self.stage.answered(meter, now)
        except Rejected as error:
            self.drop(meter, error.kind, now)
            raise

    def tick(self, now: float) -> None:
        """Move on if the stage is over, and otherwise ask again where that is due."""
        if self.phase == DONE:
            return
        if self.phase == UNMASKING:
            self._open_if_possible(now)
        elif self.stage.over(now):
            self._close_stage(now)
        for meter in self.stage.to_ask_again(now):
            self.instruct(meter)
        if self.phase == VECTORS:
            for meter, want in self._uploads.wants(now):
                self._setting.send(meter, want)

    def instruct(self, meter: bytes) -> None:
        """Tell a meter what the present stage asks of it, unless it has answered."""
        if meter not in self.stage.pending:
            return
        send, seating = self._setting.send, self._seating
        if self.phase == KEYS:
            self._setting.call(meter)
        elif self.phase == SHARES:
            send(meter, seating.neighbours(self._key, meter, self.stage.needed))
        elif self.phase == VECTORS:
            sealed = addressed_to(seating.position[meter], seating.graph, seating.sealed, SEALED_BYTES)
            send(meter, m.Relay(self._key.round, self._key.name, self._dealt_bits, tuple(sealed)))
        else:
            send(meter, self._unmasking.survivors(self._key, meter))

    def drop(self, meter: bytes, reason: str, now: float) -> None:
        """Go on without a meter that the present stage waits for."""
        self.silent.add(meter)
        if reason == m.NOTHING_TO_GIVE:
            self.unwilling.add(meter)
        shown = "".join(filter(str.isprintable, reason[:_LONGEST_REASON]))
        if shown in self._reasons or len(self._reasons) < _MOST_REASONS:
            self._reasons[shown] += 1
        if self.phase == VECTORS:
            self._uploads.cancel(meter)
        self.stage.answered(meter, now, usable=False)

    def _send_certificates(self, meter: bytes, wanted: m.CertificatesWanted, now: float) -> None:
        self._setting.send(meter, self._seating.certificates(wanted))
        # A reminder would have each meter fetch a page twice. But one that asks for ever must not hold them all off.
        self._certificates_sent[meter] += len(wanted.meters) or 1
        if self._certificates_sent[meter] < self._seating.graph.cohort:
            self.stage.heard(now)

    def _take_masked(self, meter: bytes, masked: m.Masked, now: float) -> None:
        size, holders = self._ring.size, self._seating.graph.holders
        if masked.ref.size != size or len(masked.data) not in (0, size) or len(masked.tags) != holders * TAG_BYTES:
            raise Rejected("malformed", "a vector of the wrong size")
        self._tags[meter] = masked.tags
        if masked.data:
            self._uploads.cancel(meter)
            self._add(meter, masked.data, now)
        else:
            self._uploads.announce(meter, masked.ref)

    def _add(self, meter: bytes, vector: bytes, now: float) -> None:
        self._vector += self._ring.unpack(vector)
        self._summed.add(meter)
        self.stage.answered(meter, now)

    def _close_stage(self, now: float) -> None:
        if now >= self.stage.deadline_s:
            self.silent |= self.stage.pending
        if self.phase == VECTORS:
            self._name_bad_dealers()
        if self.stage.answers < self.stage.needed:
            sent = f"{self.stage.answers} of {len(self.cohort.meters)} meters sent {self.phase}"
            self._fail(f"{sent}, and {self.stage.needed} are needed{self._why_declined()}")
        elif self.phase == KEYS:
            self._ask_for_shares(now)
        elif self.phase == SHARES:
            self._ask_for_vectors(now)
        else:
            self._close_vectors(now)

    def _ask_for_shares(self, now: float) -> None:
        candidates = self._seating.candidates()
        meters = whole(candidates, self.cohort.batches, self._rules.min_meters)
        if len(candidates) < self._least:
            self._fail(f"only {len(candidates)} meters are under one enrolment key, and {self._least} are needed")
        elif len(meters) < self._least:
            self._fail(_PARTED)
        else:
            self._seating.draw(meters, self._rules)
            graph = self._seating.graph
            needed = max(self._least, graph.threshold, graph.quorum)
            self._begin(SHARES, self._seating.meters, needed, self._rules.stage_s, now)

    def _ask_for_vectors(self, now: float) -> None:
        seating = self._seating
        self._ring = Ring(self.request.layout, seating.graph.cohort)
        self._vector, self._uploads = self._ring.zeros(), Uploads(self._ring.size)
        self._dealt = tuple(map(bool, seating.sealed))
        self._dealt_bits = np.packbits(self._dealt).tobytes()
        dealers = [meter for meter, dealt in zip(seating.meters, self._dealt, strict=True) if dealt]
        self._begin(VECTORS, dealers, self.stage.needed, self._rules.upload_s, now)

    def _name_bad_dealers(self) -> None:
        """Believe an accusation once more of a meter's neighbours have made it than are likely to be colluding."""
        doubted = max(likely_colluders(self._seating.graph, self._rules.collusion), 1)
        self.culprits = [self._seating.meters[at] for at, count in self._accused.items() if count > doubted]

    def _close_vectors(self, now: float) -> None:
        seating, news = self._seating, self.cohort.news
        alive = tuple(meter in self._summed for meter in seating.meters)
        tags = tuple(self._tags.get(meter, b"") for meter in seating.meters)
        vector = self._ring.pack(self._vector)
        masked = MaskedSum(self.request, seating.graph, seating.meters, seating.keys, self._dealt, alive, vector, tags)
        del self._vector, self._uploads, seating.sealed
        if self.culprits:
            self._fail("a meter dealt shares that its neighbours cannot read")
        elif news is not None and len(news & self._summed) < self._rules.min_meters:
            self._fail("too few of the meters with new examples stayed")
        elif whole(self._summed, self.cohort.batches, self._rules.min_meters) != self._summed:
            self._fail(_PARTED)
        elif not masked.can_open():
            self._fail("too many neighbours dropped out for the sum to be opened; raise fleet.dropout")
        else:
            self._setting.commit(masked)
            self._unmask(masked, now)

    def _unmask(self, masked: MaskedSum, now: float) -> None:
        self.survivors = masked.survivors
        self._unmasking = Unmasking(self._context, masked)
        self._searched, self._confirmations_sent = 0, False
        self._begin(UNMASKING, self.survivors, masked.graph.threshold, self._rules.unmask_s, now, patient=True)

    def _open_if_possible(self, now: float) -> None:
        unmasking, stage = self._unmasking, self.stage
        unconfirmed = len(stage.pending - unmasking.confirmed)
        # A bare quorum is not sent on at once, as one false tag would spoil it. It goes out with the reminders.
        if unmasking.has_quorum and not unconfirmed and not self._confirmations_sent:
            self._confirmations_sent = True
            for meter in stage.pending:
                self.instruct(meter)

        over = stage.over(now)
        if not unmasking.complete and stage.answers > self._searched and (over or stage.quiet(now)):
            self._searched = stage.answers
            unmasking.search()
        if unmasking.complete:
            self._open()
        elif len(unmasking.confirmed) + unconfirmed < unmasking.quorum:
            self._fail(f"too few of {len(self.survivors)} survivors confirm their list{self._why_declined()}")
        elif over:
            # Without a quorum, those who have confirmed were not able to do more.
            self.silent |= stage.pending if unmasking.has_quorum else stage.pending - unmasking.confirmed
            self.culprits = unmasking.bad_dealers()
            self.corrupt = not stage.pending and stage.answers == len(self.survivors) and not self.culprits
            self._fail(f"the shares of {stage.answers} of {len(self.survivors)} survivors do not open the sum")

    def _open(self) -> None:
        try:
            noise = own_share(self.request, self._unmasking.graph.colluders)
            self.total = Total(self._unmasking.total(), len(self.survivors), noise)
            self._finish()
        except (OutOfBounds, Rejected) as error:
            self.corrupt = True
            self._fail(str(error))

    def _why_declined(self) -> str:
        reasons = ", ".join(f"{count} {reason}" for reason, count in self._reasons.items())
        return f" ({reasons})" if reasons else ""

    def _begin(
        self, phase: str, meters: Sequence[bytes], needed: int, limit_s: float, now: float, patient: bool = False
    ) -> None:
        self.phase, self.stage = phase, Stage(meters, needed, limit_s, self._rules, now, patient)
        for meter in meters:
            self.instruct(meter)

    def _fail(self, failure: str) -> None:
        self.failure = failure
        self._finish()

    def _finish(self) -> None:
        self.phase = DONE
        self.stage.pending.clear()
