"""One secure sum through its four stages: keys, shares, masked vectors, unmasking."""

import os
import random
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from coordinator.config.settings import Rules
from coordinator.methods.base import Total
from coordinator.summing.batches import whole
from coordinator.summing.sizing import graph_for
from coordinator.summing.stage import Stage
from coordinator.summing.unmasking import MaskedSum, Unmasking
from coordinator.summing.uploads import Uploads
from edge_sdk.core.sums import Request
from edge_sdk.protocol import messages as m
from edge_sdk.protocol.errors import Rejected
from edge_sdk.protocol.masking import KEYS_BYTES, SEALED_BYTES, agree, sum_context
from edge_sdk.protocol.ring import OutOfBounds, Ring

KEYS, SHARES, VECTORS, UNMASKING, DONE = "keys", "shares", "vectors", "unmasking", "done"
_PROBE = os.urandom(32)
_PARTED = "without the meters that dropped out, it would differ from an earlier sum by too few homes"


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


@dataclass(frozen=True)
class Cohort:
    """Who is called to a sum, and who must survive beside the fleet's floor."""

    meters: Collection[bytes]
    news: frozenset[bytes] | None = None
    """If given, the floor must hold among these alone."""
    batches: Sequence[frozenset[bytes]] = ()
    """Meters whose values have been in a sum before, by the batches that the survivors must keep whole."""


class SecureSum:
    """It ends with `total`, or with a `failure` in words."""

    def __init__(self, setting: Setting, request: Request, cohort: Cohort, now: float) -> None:
        self._setting, self._rules, self.request, self.cohort = setting, setting.rules, request, cohort
        self._ids = (setting.round, request.name)
        self._context = sum_context(setting.fleet, *self._ids)
        self._least = max(self._rules.min_meters, request.least_meters)
        self.unwilling: set[bytes] = set()
        """The meters that had nothing to give."""
        self.silent: set[bytes] = set()
        """The meters that declined, or let a deadline pass."""
        self._keys: dict[bytes, bytes] = {}
        self._mask_keys: set[bytes] = set()
        self._sealed: dict[int, bytes] = {}
        self._summed: set[bytes] = set()
        self._reasons: dict[str, int] = {}
        self.survivors: list[bytes] = []
        """Set when unmasking begins."""
        self.total: Total | None = None
        self.failure = ""
        self.corrupt = False
        """Whether some survivor, unknown, spoilt the sum."""
        self.culprits: list[bytes] = []
        self.phase = KEYS
        self.stage = Stage(cohort.meters, self._least, self._rules.train_s, self._rules, now)

    @classmethod
    def resumed(cls, setting: Setting, masked: MaskedSum, now: float) -> "SecureSum":
        """Take up a sum from the journal."""
        resumed = cls(setting, masked.request, Cohort(masked.meters), now)
        resumed._position = {meter: position for position, meter in enumerate(masked.meters)}
        resumed._unmask(masked, now)
        return resumed

    def receive(self, meter: bytes, message: m.Message, now: float) -> None:
        """Take a meter's answer. One that is late or repeated is passed over; a wrong one ends its part."""
        if meter not in self.stage.pending:
            return
        try:
            match message:
                case m.Decline():
                    self.drop(meter, message.reason, now)
                case m.Keys() if self.phase == KEYS:
                    self._take_keys(meter, message.keys, now)
                case m.Shares() if self.phase == SHARES:
                    self._take_shares(meter, message.sealed, now)
                case m.Masked() if self.phase == VECTORS:
                    self._take_masked(meter, message, now)
                case m.Chunk() if self.phase == VECTORS:
                    if (vector := self._uploads.take(meter, message, now)) is not None:
                        self._add(meter, vector, now)
                case m.Reveal() if self.phase == UNMASKING:
                    self._unmasking.add(self._position[meter], message.shares)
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
        send = self._setting.send
        if self.phase == KEYS:
            self._setting.call(meter)
        elif self.phase == UNMASKING:
            send(meter, self._survivor_list)
        elif self.phase == SHARES:
            graph, position = self._graph, self._position[meter]
            keys = tuple(self._ordered_keys[peer] for peer in graph.around(position))
            send(meter, m.Neighbours(*self._ids, graph.cohort, position, graph.threshold, keys))
        else:
            send(meter, m.Relay(*self._ids, self._relayed(self._position[meter])))

    def drop(self, meter: bytes, reason: str, now: float) -> None:
        """Go on without a meter that the present stage waits for."""
        self.silent.add(meter)
        if reason == m.NOTHING_TO_GIVE:
            self.unwilling.add(meter)
        shown = "".join(filter(str.isprintable, reason[:80]))
        if shown in self._reasons or len(self._reasons) < 4:
            self._reasons[shown] = self._reasons.get(shown, 0) + 1
        if self.phase == VECTORS:
            self._uploads.cancel(meter)
        self.stage.answered(meter, now, usable=False)

    def _take_keys(self, meter: bytes, keys: bytes, now: float) -> None:
        if len(keys) != KEYS_BYTES or keys[:32] in self._mask_keys:
            raise Rejected("malformed", "keys of the wrong size, or another meter's")
        for public in (keys[:32], keys[32:64]):
            agree(self._context, _PROBE, public)  # A key of low order would make every neighbour refuse.
        self._keys[meter] = keys
        self._mask_keys.add(keys[:32])
        self.stage.answered(meter, now)

    def _take_shares(self, meter: bytes, sealed: tuple[bytes, ...], now: float) -> None:
        reach = self._graph.reach
        others = sealed[:reach] + sealed[reach + 1 :]
        if len(sealed) != self._graph.holders or set(map(len, others)) != {SEALED_BYTES}:
            raise Rejected("malformed", "shares of the wrong number or size")
        self._sealed[self._position[meter]] = b"".join((*others[:reach], bytes(SEALED_BYTES), *others[reach:]))
        self.stage.answered(meter, now)

    def _relayed(self, holder: int) -> tuple[bytes, ...]:
        graph, sealed = self._graph, self._sealed
        return tuple(
            sealed[dealer][(at := graph.index(dealer, holder) * SEALED_BYTES) : at + SEALED_BYTES]
            if dealer in sealed and dealer != holder
            else b""
            for dealer in graph.around(holder)
        )

    def _take_masked(self, meter: bytes, masked: m.Masked, now: float) -> None:
        if masked.ref.size != self._ring.size or len(masked.data) not in (0, self._ring.size):
            raise Rejected("malformed", "a vector of the wrong size")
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
        self.silent |= self.stage.pending if now >= self.stage.deadline_s else set()
        if self.stage.answers < max(self._least, self.stage.needed):
            declined = ", ".join(f"{count} {reason}" for reason, count in self._reasons.items())
            self._fail(
                f"{self.stage.answers} of {len(self.cohort.meters)} meters sent {self.phase}, and "
                f"{max(self._least, self.stage.needed)} are needed" + (f" ({declined})" if declined else "")
            )
        elif self.phase == KEYS:
            self._deal(now)
        elif self.phase == SHARES:
            self._ring = Ring(self.request.layout, self._graph.cohort)
            self._vector, self._uploads = self._ring.zeros(), Uploads(self._ring.size)
            dealers = [self._order[position] for position in self._sealed]
            self._begin(VECTORS, dealers, self.stage.needed, self._rules.upload_s, now)
        else:
            self._close_vectors(now)

    def _deal(self, now: float) -> None:
        self._order = list(whole(self._keys, self.cohort.batches, self._rules.min_meters))
        if len(self._order) < self._least:
            self._fail(_PARTED)
            return
        random.SystemRandom().shuffle(self._order)  # Colluders must not choose their places.
        self._position = {meter: position for position, meter in enumerate(self._order)}
        self._ordered_keys = tuple(self._keys[meter] for meter in self._order)
        self._graph = graph_for(len(self._order), self._rules)
        self._begin(SHARES, self._order, max(self._least, self._graph.threshold), self._rules.stage_s, now)

    def _close_vectors(self, now: float) -> None:
        dealt = tuple(position in self._sealed for position in range(len(self._order)))
        alive = tuple(meter in self._summed for meter in self._order)
        vector = self._ring.pack(self._vector)
        masked = MaskedSum(self.request, self._graph, (*self._order,), self._ordered_keys, dealt, alive, vector)
        del self._vector, self._uploads, self._sealed
        news = self.cohort.news
        if news is not None and len(news & self._summed) < self._rules.min_meters:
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
        self._unmasking, self._searched = Unmasking(self._context, masked), 0
        self._survivor_list = m.Survivors(*self._ids, np.packbits(masked.alive).tobytes())
        self._begin(UNMASKING, self.survivors, masked.graph.threshold, self._rules.unmask_s, now, patient=True)

    def _open_if_possible(self, now: float) -> None:
        unmasking, stage = self._unmasking, self.stage
        over = stage.over(now)
        if not unmasking.complete and stage.answers > self._searched and (over or stage.quiet(now)):
            self._searched = stage.answers
            unmasking.search()
        if unmasking.complete:
            try:
                self.total = Total(unmasking.total(), len(self.survivors), self.request.noise)
                self._finish()
            except OutOfBounds as error:
                self.corrupt = True
                self._fail(str(error))
        elif over:
            self.silent |= stage.pending
            self.culprits = unmasking.bad_dealers()
            self.corrupt = not stage.pending and stage.answers == len(self.survivors) and not self.culprits
            self._fail(f"the shares of {stage.answers} of {len(self.survivors)} survivors do not open the sum")

    def _begin(
        self, phase: str, meters: list[bytes], needed: int, limit_s: float, now: float, patient: bool = False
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
