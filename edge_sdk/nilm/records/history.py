"""A meter's past events, as a program reads them."""

from edge_sdk.io.store.meter import MeterStore
from edge_sdk.nilm.records.events import Events


class History(Events):
    """The events, and the appliances that have been taught."""

    def __init__(self, store: MeterStore) -> None:
        super().__init__(store)
        self._examples = store.examples

    def appliances(self) -> dict[str, int]:
        """Return the number of examples of each appliance. On a meter of watts those are its labels."""
        counts = self._examples.counts()
        labels = self._db.execute(
            "SELECT labels.appliance, count(DISTINCT labels.id) FROM labels "
            "LEFT JOIN labelled ON label = labels.id LEFT JOIN events ON events.id = event WHERE example IS NULL "
            "AND coalesce(events.appliance = labels.appliance, 1) GROUP BY 1 ORDER BY min(labels.id)"
        )
        return counts | {name: count for name, count in labels if self.spelling(name) not in counts}

    def labelled(self) -> list[str]:
        """Return the names that a label has given."""
        return [name for (name,) in self._db.execute("SELECT DISTINCT appliance FROM labels")]

    def spelling(self, appliance: str) -> str:
        """Return a name as the household spells it."""
        return self._examples.spelling(appliance)

    def namesakes(self, event: int) -> int:
        """Return how many events of an event's group have its name."""
        (entry,) = self.entries([event])
        sql = "SELECT count(*) FROM events WHERE event_group = ? AND appliance = ?"
        return int(self._db.one(sql, entry.group, entry.appliance))

    def last_until(self, at_s: float) -> int:
        """Return the number of the last event at or before a Unix time, or 0."""
        return int(self._db.one("SELECT id FROM events WHERE at_s <= ? ORDER BY at_s DESC, id DESC LIMIT 1", at_s) or 0)
