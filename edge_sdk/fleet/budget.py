"""A household's privacy budget: what noisy sums have cost it in the last year, and what it therefore refuses.

The record belongs to the household. It knows nothing of fleets, methods, epochs or labels, so no change of those can
reset it. Its year is a year of the meter's own running, since a meter's clock may be wrong.

A restored backup has forgotten what was spent after it was made. So the coordinator keeps each meter's total, and
tells it again before any round. The coordinator's word can only add to the record.
"""

import math
from contextlib import closing
from pathlib import Path

from edge_sdk.core.privacy import YEAR_S, cost_of, epsilon_of
from edge_sdk.fleet.membership import Membership
from edge_sdk.io.store.database import Database
from edge_sdk.io.store.meter import MeterStore
from firmware_bridge.core.errors import Refusal

_DAY_S = 86_400.0
_RECORD, _BACKUP = "privacy", "backup_of"


class Budget:
    """Costs are those of `edge_sdk.core.privacy`. Any process may read the record."""

    def __init__(self, database: Database, epsilon: float) -> None:
        self._db, self._epsilon, self._yearly = database, epsilon, cost_of(epsilon)

    @property
    def total(self) -> float:
        """All that has ever been spent."""
        return float(self._db.get(_RECORD, {}).get("total", 0.0))

    @property
    def used(self) -> float:
        """What has been spent in the last year."""
        return sum(cost for _, cost in self._charges())

    @property
    def left(self) -> float:
        """The most that may be spent now."""
        return max(self._yearly - self.used, 0.0)

    def refusal(self, cost: float) -> str:
        """Return why the household cannot afford a cost, in its own words; nothing if it can."""
        if cost <= (left := self.left):
            return ""
        outlook = f"The fleet asks for more than a whole year's budget (ε = {self._epsilon:g})."
        for at_s, freed in self._charges():
            if cost <= (left := left + freed) and cost <= self._yearly:
                days = math.ceil((at_s + YEAR_S - self._running_s()) / _DAY_S)
                outlook = f"It can join in again in about {days} days."
                break
        return (
            "This meter sits out of the fleet's training, which would reveal more about this home than its privacy "
            f"budget allows in a year. It goes on measuring, and still gets the fleet's models. {outlook}"
        )

    def check(self, cost: float) -> None:
        """Raise a `Refusal` unless the household can afford a cost."""
        if refusal := self.refusal(cost):
            raise Refusal(refusal)

    def charge(self, cost: float) -> None:
        """Record a cost before its vector leaves. Nothing refunds it: other meters' shares could open that unseen."""
        self._add(cost, self.total + cost)

    def catch_up(self, total: float, meter: bytes) -> None:
        """Take in the total that the coordinator holds for this meter."""
        if (backup_of := self._db.get(_BACKUP)) is None and total <= self.total:
            return
        with self._db.transaction():
            # Under another invite, nobody knows what the backup's original went on to spend.
            unknown = backup_of not in (None, meter)
            missed = self._yearly if unknown else min(total - self.total, self._yearly)
            if missed > 0:
                self._add(missed, max(total, self.total))
            self._db.set(_BACKUP, None)

    def summary(self) -> str:
        """Return how much is used, for the householder."""
        share = min(self.used / self._yearly, 1.0) if self._yearly else 1.0
        used = (
            f"{share:.0%} of this year's privacy budget is used (ε = {epsilon_of(self.used):.1f} of {self._epsilon:g})"
        )
        restored = ", as far as this backup knows" if self._db.get(_BACKUP) else ""
        return f"{used}{restored}."

    def _running_s(self) -> float:
        return float(self._db.get("running_s", 0.0))

    def _charges(self) -> list[tuple[float, float]]:
        """Return the running time and the cost of each charge that is under a year old, oldest first."""
        since_s = self._running_s() - YEAR_S
        return [(at_s, cost) for at_s, cost in self._db.get(_RECORD, {}).get("charges", ()) if at_s > since_s]

    def _add(self, cost: float, total: float) -> None:
        with self._db.transaction():
            charges, now_s = self._charges(), self._running_s()
            if charges and charges[-1][0] // _DAY_S == now_s // _DAY_S:  # One entry a day keeps the record short.
                cost += charges.pop()[1]
            self._db.set(_RECORD, {"total": total, "charges": [*charges, (now_s, cost)]})


def back_up(store: MeterStore, folder: Path) -> Path:
    """Copy a meter's store into a folder, marked so that it will not trust its own record of spending."""
    path = store.db.backup(folder)
    with closing(MeterStore(folder)) as copy:
        if (membership := Membership.load(copy)) and not copy.db.get(_BACKUP):
            copy.db.set(_BACKUP, membership.invite.meter)
    return path
