"""Bringing what a meter has stored about its fleet from format 2 of `meter.db` to format 3."""

from typing import Any

from edge_sdk.core.privacy import MOST_EPSILON, cost_of
from edge_sdk.io.store.database import Database


def from_format_2(db: Database) -> None:
    """Upgrade the membership, and turn the noise that has been paid for into this year's first charge."""
    if membership := db.get("membership"):
        limits = membership["limits"]
        limits.pop("min_protocol", None)
        if limits["epsilon"] > MOST_EPSILON:  # Infinity stood for a household that had chosen no budget.
            del limits["epsilon"]
        db.set("membership", membership | {"invite": with_one_broker_list(membership["invite"])})
    spent = sum(cost for cost, _ in db.get("household_costs", {}).values())
    db.set("household_costs", None)
    if db.one("SELECT 1 FROM sqlite_master WHERE name = 'sent'"):
        # `ridge` kept an ε for each example, which was infinite in an exact sum.
        sql = "SELECT max(total) FROM (SELECT sum(epsilon) AS total FROM sent WHERE epsilon <= ? GROUP BY example)"
        spent += cost_of(min(db.one(sql, MOST_EPSILON) or 0.0, MOST_EPSILON))
        db.execute("DELETE FROM sent WHERE epoch LIKE 'unsummed/%'")
        # Examples that were summed without being counted first become the delivery of a round 0.
        db.execute("UPDATE sent SET epoch = epoch || '/delivery/0' WHERE epsilon > 0 AND epoch NOT LIKE '%/%/%'")
        db.execute("ALTER TABLE sent RENAME TO sent_2")  # SQLite drops a column only from 3.35 on.
        db.create(SENT_SCHEMA)
        db.execute("INSERT INTO sent SELECT example, epoch, round, name FROM sent_2")
        db.execute("DROP TABLE sent_2")
    if spent:
        db.set("privacy", {"total": spent, "charges": [(db.get("running_s", 0.0), spent)]})


def with_one_broker_list(invite: dict[str, Any]) -> dict[str, Any]:
    """Return an invite's fields, with any `others` of a cluster joined to its `broker`."""
    fields = dict(invite)
    fields["broker"] = ",".join((fields["broker"], *fields.pop("others", ())))
    return fields


SENT_SCHEMA = """
CREATE TABLE IF NOT EXISTS sent (
    example INTEGER NOT NULL, epoch TEXT NOT NULL, round BLOB, name TEXT, PRIMARY KEY (epoch, example))
"""
