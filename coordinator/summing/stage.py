"""Waiting for meters in one stage of a sum: when to ask again, and when to go on without the rest.

The broker may lose any message, so silence is answered by asking again, ever more slowly. `SecureSum` makes a new
`Stage` for each of its stages, and does the sending.
"""

import math
from collections.abc import Iterable

from coordinator.config.settings import Rules

_FIRST_RETRY_S, _LAST_RETRY_S = 2.0, 15.0


class Stage:
    """Ends when all have answered, some grace after most have unless it is `patient`, or at its deadline.

    Args:
        asked: The meters to wait for.
        needed: The fewest usable answers with which the sum can go on.
        limit_s: The longest wait.
        rules: `dropout` says how many are "most", and `grace_s` how long the rest get.
        now: When the meters were asked.
        patient: Whether to wait for every meter until the deadline.
    """

    def __init__(
        self,
        asked: Iterable[bytes],
        needed: int,
        limit_s: float,
        rules: Rules,
        now: float,
        patient: bool = False,
    ) -> None:
        self.pending = set(asked)
        self.answers = 0
        self.needed = needed
        self.deadline_s = now + limit_s
        self._stragglers = 0 if patient else math.ceil(rules.dropout * len(self.pending) - 1e-9)
        self._start_s, self._grace_s = now, rules.grace_s
        self._retry_s = _FIRST_RETRY_S
        self._retry_due_s = now + _FIRST_RETRY_S

    def answered(self, meter: bytes, now: float, *, usable: bool = True) -> None:
        """Stop waiting for a meter."""
        self.pending.discard(meter)
        self.answers += usable
        self.heard(now)
        if self.answers >= self.needed and len(self.pending) <= self._stragglers:
            # Stragglers get as long again as the others took.
            self.deadline_s = min(self.deadline_s, now + self._grace_s + (now - self._start_s))

    def heard(self, now: float) -> None:
        """Put off the next reminder. While answers flow, the rest are likely on their way."""
        self._retry_due_s = now + self._retry_s

    def over(self, now: float) -> bool:
        """Whether more waiting is pointless."""
        return not self.pending or now >= self.deadline_s or self.answers + len(self.pending) < self.needed

    def quiet(self, now: float) -> bool:
        """Whether answers have stopped coming."""
        return now >= self._retry_due_s

    def to_ask_again(self, now: float) -> set[bytes]:
        """Return the meters whose instruction or answer may have been lost."""
        if not self.quiet(now):
            return set()
        self._retry_s = min(1.5 * self._retry_s, _LAST_RETRY_S)
        self._retry_due_s = now + self._retry_s
        return set(self.pending)
