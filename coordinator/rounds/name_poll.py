"""Asking the meters which names the vocabulary lacks, after `fedcoord vocabulary --ask`.

With noise, homes vote for a name's letters (`edge_sdk.protocol.spelling`). In exact sums they send sealed requests
that open once three homes share a name (`edge_sdk.protocol.name_requests`).
"""

import math
from collections.abc import Mapping, Sequence

from coordinator.config.settings import Rules
from coordinator.rounds.presence import Peer
from coordinator.rounds.round import Round
from coordinator.store import FleetStore
from coordinator.summing.noise import cost_for, noisy_request
from coordinator.summing.secure_sum import Cohort
from edge_sdk.core.sums import NAMES, Request
from edge_sdk.methods.base import Sum
from edge_sdk.protocol import name_requests, spelling

HOMES_THROUGH_NOISE = 40
"""About how many homes must want a name before it can be read through the noise."""
_SHARE = 1 / 8  # Of a year's privacy budget, for one question.
_MOST_EXACT = 32  # Meters in one exact sum, whose table grows with them: 70 kB at this size.


class NamePoll:
    """Calls every meter once. Those that want no name, or do not share them, hide the others."""

    def __init__(self, store: FleetStore, rules: Rules, *, noisy: bool) -> None:
        self._store, self._rules, self._noisy = store, rules, noisy

    def next_sum(self, online: Mapping[str, Sequence[Peer]]) -> tuple[Sum, Cohort] | None:
        """Return a sum of the meters that are still to be asked, if there are enough."""
        rules, requests = self._rules, self._store.name_requests
        if not requests.asked_s:
            return None
        cost, least, most = 0.0, rules.min_meters, _MOST_EXACT
        if self._noisy:
            cost, least, most = _SHARE * cost_for(), max(least, HOMES_THROUGH_NOISE), rules.max_cohort
        called = requests.called
        peers = [peer for peers in online.values() for peer in peers if peer.affords(cost)]
        meters = [peer.member.id for peer in peers if peer.member.id not in called]
        if len(meters) < least:
            return None
        sums = math.ceil(len(meters) / most)  # Of equal size, so that the last is not left with too few.
        meters = meters[: max(len(meters) // sums, least)]
        requests.call(meters)
        if self._noisy:
            survivors = max(int((1 - rules.dropout) * len(meters)), rules.min_meters)
            request = noisy_request(Request(NAMES, {NAMES: spelling.TABLE}, kind=NAMES), 1.0, cost, survivors)
        else:
            request = Request(NAMES, {NAMES: name_requests.table_field(len(meters))}, kind=NAMES)
        return Sum(request, tuple(online)), Cohort(meters)

    def finish(self, ended: Round) -> None:
        """Keep the answers of a round that is over."""
        total, requests = ended.totals.get(NAMES), self._store.name_requests
        with self._store.db.transaction():
            if total and total.noise:
                requests.note(spelling.from_votes(total.arrays[NAMES]))
            elif total:
                requests.add(name_requests.from_table(total.arrays[NAMES]))
            self._store.rounds.close(ended.key, *ended.summary({}), {})
