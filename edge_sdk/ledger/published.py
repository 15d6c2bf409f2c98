"""The counters that Home Assistant sees. They never fall, and together they rise by just what is metered.

The ledger's own counters move whenever the past is booked again, and Home Assistant would take each such jump for new
energy. So a person's label changes these only from then on. When the meter itself revises the past, which is what
`publish` means, the difference is carried forward in the column `owed`. It is made up out of what is metered next.
"""

from collections.abc import Mapping

from edge_sdk.core.names import name_id
from edge_sdk.io.store.database import Database
from edge_sdk.ledger.usage import FLOWS, is_appliance

_UPSERT = "INSERT INTO published VALUES (?1, ?2, ?3) ON CONFLICT (id) DO UPDATE SET kwh = kwh + ?2, owed = owed + ?3"


class Published:
    """A counter outlives its name, so that a name which is used again goes on from where it stood."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def kwh(self, key: str) -> float:
        """Return one counter."""
        return float(self._db.one("SELECT kwh FROM published WHERE id = ?", _id(key)) or 0.0)

    def follow(self, changes: Mapping[str, float]) -> None:
        """Take in changes to the ledger's counters, by key. Their sum is what has been newly metered."""
        owed = dict(self._db.execute("SELECT id, owed FROM published WHERE owed != 0"))
        changes = {_id(key): kwh for key, kwh in changes.items()}
        due = {counter: owed.get(counter, 0.0) + changes.get(counter, 0.0) for counter in owed.keys() | changes.keys()}
        # Each flow stands alone. The appliances and the remainder share what is left, so that their sum is right.
        flows = {counter: max(due.pop(counter), 0.0) for counter in FLOWS if counter in due}
        paid = dict.fromkeys(due, 0.0)
        left = max(sum(due.values()), 0.0)
        for limits in (changes, due):  # What has just been booked comes first, and then what is owed from before.
            wanted = {counter: max(min(limits.get(counter, 0.0), due[counter] - paid[counter]), 0.0) for counter in due}
            share = min(left / (sum(wanted.values()) or 1), 1.0)
            for counter, kwh in wanted.items():
                paid[counter] += share * kwh
            left = max(left - share * sum(wanted.values()), 0.0)
        rows = [(counter, kwh, changes.get(counter, 0.0) - kwh) for counter, kwh in (flows | paid).items()]
        self._db.execute_many(_UPSERT, [row for row in rows if any(row[1:])])

    def retire(self, key: str, heir: str) -> None:
        """Pass on what a name that is no longer used owes or is owed."""
        kwh = self._db.one("SELECT owed FROM published WHERE id = ?", _id(key)) or 0.0
        self._db.execute_many(_UPSERT, [(_id(key), 0.0, -kwh), (_id(heir), 0.0, kwh)])


def _id(key: str) -> str:
    return name_id(key) if is_appliance(key) else key
