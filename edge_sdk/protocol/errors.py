"""The peer's mistakes, as distinct from ours.

Whatever comes from the other end, or from a broker in between, is refused with `Rejected`. Each end catches that in one
place, counts it and goes on. Any other exception is a fault in this program.
"""

import logging
from collections import Counter

_log = logging.getLogger(__name__)


class Rejected(Exception):
    """A frame or a request is refused. `kind` is one of a few fixed words, fit to count by."""

    def __init__(self, kind: str, detail: str) -> None:
        super().__init__(detail)
        self.kind = kind


class UnreadableShares(Rejected):
    """Shares from the neighbours at these positions do not decrypt: they or the coordinator have cheated."""

    def __init__(self, dealers: tuple[int, ...]) -> None:
        super().__init__("forged", "shares that do not come from a neighbour in the same sum")
        self.dealers = dealers


class Rejections(Counter[str]):
    """Refusals by kind. A flood cannot fill the log: it shows the 1st, 10th, 100th and so on of each kind."""

    def note(self, error: Rejected) -> None:
        """Count one refusal."""
        self[error.kind] += 1
        if str(self[error.kind]).rstrip("0") == "1":
            _log.info("refused a message (%s, %d so far): %s", error.kind, self[error.kind], error)
