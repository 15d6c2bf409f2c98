"""Which meters' examples were counted together, for a method that counts examples and then sends each once."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import msgpack

from coordinator.summing.batches import whole
from edge_sdk.io.store.database import Database

KEPT_BATCHES = 256
"""Of a method. Examples that wait in an older batch are not sent in this epoch."""
NEW = -1
"""Stands for the number of a round that has not begun."""


@dataclass(frozen=True)
class Batch:
    """Meters whose examples of one tally have only ever been summed together."""

    group: str
    tally: int
    """The number of the round that first counted them."""
    meters: frozenset[bytes]
    counted: bool = True
    """False until the sum that first counts them is being opened."""
    listed: bool = False
    """Whether the present campaign covers them."""
    due: bool = True
    """Whether they may hold examples that are ready to be sent."""
    lane: int = 0
    """The one whose campaign lists them, if they are listed."""


class Tallies:
    """One method's batches in one epoch, as the store holds them and as one lane sees them.

    A batch is listed by one lane at most. While that lane is among the `others`, no other touches the batch.
    """

    def __init__(self, database: Database, method: str, epoch: str, floor: int) -> None:
        self._db, self._name, self.epoch, self._floor = database, f"batches/{method}", epoch, floor
        self.lane = 0
        self.others: Collection[int] = ()
        """The other lanes that are in a campaign."""
        kept = database.get(self._name)
        rows = msgpack.unpackb(kept["batches"]) if kept and kept["epoch"] == epoch else ()
        self._batches = [Batch(group, tally, frozenset(meters), *flags) for group, tally, meters, *flags in rows]

    def listed(self, group: str) -> list[Batch]:
        """Return a group's batches that the present campaign covers."""
        return [batch for batch in self._batches if self._own(batch) and batch.group == group]

    def meters_of(self, lane: int) -> set[bytes]:
        """Return the meters that a lane's campaign covers."""
        return {meter for batch in self._batches if batch.listed and batch.lane == lane for meter in batch.meters}

    def proposal(self, group: str, present: set[bytes], fresh: Collection[bytes], most: int) -> list[Batch]:
        """Return a group's batches as a new count would list them, with at most `most` meters among those.

        `fresh` are the meters with examples that no round has counted. Nothing is stored until `begin`.
        """
        proposed = [Batch(group, NEW, frozenset(fresh), False, True)] if len(fresh) >= self._floor else []
        called = set(fresh if proposed else ())
        older = (batch for batch in self._batches if batch.group == group and batch.counted and not self._taken(batch))
        for batch in sorted(older, key=lambda batch: (not batch.due, -batch.tally)):
            inside = whole(batch.meters & present, [batch.meters], self._floor)
            if len(called | inside) > most:
                proposed.append(replace(batch, listed=False))
            else:
                called |= inside
                proposed += _parted(batch, inside)
        return proposed

    def begin(self, proposals: Sequence[Batch], number: int) -> None:
        """Adopt some groups' proposals, for the round of this number."""
        groups = {batch.group for batch in proposals}
        taken = list(filter(self._taken, self._batches))
        idle = [replace(b, listed=False) for b in self._batches if b.group not in groups and not self._taken(b)]
        own = [replace(b, tally=number if b.tally == NEW else b.tally, lane=self.lane) for b in proposals]
        self._keep(own + taken + idle)

    def opening(self, group: str, survivors: Collection[bytes]) -> None:
        """Note that a sum of a group's listed batches is being opened, over these meters."""
        batches = []
        for batch in self._batches:
            if not (self._own(batch) and batch.group == group):
                batches.append(batch)
            elif batch.counted:
                batches += _parted(replace(batch, due=True), batch.meters.intersection(survivors))
            else:
                batches.append(replace(batch, meters=batch.meters.intersection(survivors), counted=True))
        self._keep(batches)

    def done(self, group: str, *, emptied: bool, again: bool = False) -> None:
        """Note that a group's listed batches have given all that they can for now, or if `emptied`, all they had.

        With `again`, what they still hold is to be counted with other batches that were not free this time.
        """
        listed = self.listed(group)
        others = [batch for batch in self._batches if batch not in listed]
        self._keep(others + [replace(batch, listed=False, due=again) for batch in listed if not emptied])

    def _own(self, batch: Batch) -> bool:
        return batch.listed and batch.lane == self.lane

    def _taken(self, batch: Batch) -> bool:
        return batch.listed and batch.lane in self.others

    def _keep(self, batches: list[Batch]) -> None:
        self._batches = sorted(batches, key=lambda b: (not self._taken(b), not b.due, -b.tally))[:KEPT_BATCHES]
        rows = [(b.group, b.tally, sorted(b.meters), b.counted, b.listed, b.due, b.lane) for b in self._batches]
        self._db.set(self._name, {"epoch": self.epoch, "batches": msgpack.packb(rows)})


def _parted(batch: Batch, inside: Collection[bytes]) -> Iterator[Batch]:
    if inside:
        yield replace(batch, meters=frozenset(inside), listed=True)
    if outside := batch.meters.difference(inside):
        yield replace(batch, meters=outside, listed=False, due=True)
