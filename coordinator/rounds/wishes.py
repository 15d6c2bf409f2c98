"""Asking the meters which names the vocabulary lacks."""

from collections.abc import Mapping, Sequence

from coordinator.config.settings import Rules
from coordinator.methods.base import Sum
from coordinator.rounds.presence import Peer
from coordinator.rounds.round import Round
from coordinator.store import FleetStore
from coordinator.summing.noise import cost_for, noisy_request
from coordinator.summing.secure_sum import Cohort
from edge_sdk.core.sums import NAMES, Request
from edge_sdk.protocol import spelling, wishes

HOMES_THROUGH_NOISE = 40
"""About how many homes must want a name before it can be read through the noise."""
_SHARE = 1 / 8  # Of a year's privacy budget, for one question.
_MOST_EXACT = 32  # Meters in one exact sum, whose table grows with them: 70 kB at this size.


class WishPoll:
    """Calls every meter once after the operator has asked. Those with no wish, or no consent, hide the others."""

    def __init__(self, store: FleetStore, rules: Rules, *, noisy: bool) -> None:
        self._store, self._rules, self._noisy = store, rules, noisy

    def next_sum(self, online: Mapping[str, Sequence[Peer]]) -> tuple[Sum, Cohort] | None:
        """Return a sum of the meters that are still to be asked, if there are enough."""
        if not self._store.wishes.asked_s:
            return None
        rules, called, cost = self._rules, self._store.wishes.called, _SHARE * cost_for() if self._noisy else 0.0
        peers = [peer for peers in online.values() for peer in peers if peer.affords(cost)]
        meters = [peer.member.id for peer in peers if peer.member.id not in called]
        floor = max(rules.min_meters, HOMES_THROUGH_NOISE if self._noisy else 0)
        if len(meters) < floor:
            return None
        sums = -(-len(meters) // (rules.max_cohort if self._noisy else _MOST_EXACT))
        meters = meters[: max(len(meters) // sums, floor)]
        self._store.wishes.call(meters)
        request = Request(
            NAMES, {NAMES: spelling.TABLE if self._noisy else wishes.table_field(len(meters))}, kind=NAMES
        )
        if self._noisy:
            request = noisy_request(request, 1.0, cost, max(int((1 - rules.dropout) * len(meters)), rules.min_meters))
        return Sum(request, tuple(online)), Cohort(meters)

    def finish(self, ended: Round) -> None:
        """Keep the wishes of a round that is over."""
        with self._store.db.transaction():
            if (total := ended.sums[NAMES].total) and total.noise:
                self._store.wishes.note(spelling.from_votes(total.arrays[NAMES]))
            elif total and (found := wishes.from_table(total.arrays[NAMES])):
                self._store.wishes.add(found)
            self._store.rounds.close(ended.key, *ended.summary({}), {})
