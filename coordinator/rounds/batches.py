"""Which meters' examples were counted together, for a method that counts examples and then sends each once.

Assume that the coordinator keeps every sum that it opens, and that meters drop out when they like. Two sums of the same
examples, one with a meter and one without, would give that meter away. So examples that wait are only ever summed again
in whole *batches* (`coordinator.summing.batches` has the rule), and this is the record of them. The price is patience:
if one of five meters goes offline after their count, the examples of all five wait for it.

A batch's life: a job proposes it for the meters with new examples, and *lists* it with any older ones that are free.
Each sum that is opened cuts it down to its survivors, or splits it. It ends when it has nothing left to send.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import msgpack

from coordinator.summing.batches import whole
from edge_sdk.io.store.database import Database

KEPT_BATCHES = 256
"""Of a method. Examples that wait in an older batch are not sent in this epoch."""
_NEW = -1  # Stands for the number of a round that has not begun.


@dataclass(frozen=True)
class CountedBatch:
    """Meters whose examples of one count have only ever been summed together. It is stored as a row, in this order."""

    group: str
    number: int
    """Of the round that first counted them."""
    meters: frozenset[bytes]
    counted: bool = True
    """False until the sum that first counts them is being opened."""
    listed: bool = False
    """Whether a job covers them."""
    due: bool = True
    """Whether they may hold examples that are ready to be sent."""
    job: int = 0
    """The one that lists them, if they are listed."""

    @property
    def is_new(self) -> bool:
        """Whether it is only proposed."""
        return self.number == _NEW


class Batches:
    """One method's batches in one epoch. Every change is stored at once.

    Args:
        database: The fleet's.
        method: Its name.
        epoch: Batches of any other are forgotten.
        least: The fewest meters in a sum.
        active: The jobs under way, as they come and go. No job touches a batch that another of them lists.
    """

    def __init__(self, database: Database, method: str, epoch: str, least: int, active: Collection[int]) -> None:
        self._db, self._name, self.epoch = database, f"batches/{method}", epoch
        self._least, self._active = least, active
        kept = database.get(self._name)
        rows = msgpack.unpackb(kept["batches"]) if kept and kept["epoch"] == epoch else ()
        self._batches = [CountedBatch(group, number, frozenset(ids), *flags) for group, number, ids, *flags in rows]

    def listed(self, job: int, group: str) -> list[CountedBatch]:
        """Return the batches of a group that a job covers."""
        return [batch for batch in self._batches if batch.listed and batch.job == job and batch.group == group]

    def meters_of(self, job: int) -> set[bytes]:
        """Return the meters that a job covers."""
        return {meter for batch in self._batches if batch.listed and batch.job == job for meter in batch.meters}

    def proposal(
        self, job: int, group: str, present: set[bytes], fresh: frozenset[bytes], most: int
    ) -> list[CountedBatch]:
        """Return a group's batches as a new count would list them. Nothing is stored until `begin`.

        Args:
            job: The one that would count them.
            group: Whose batches.
            present: The meters that could be called.
            fresh: Those with examples that no round has counted.
            most: The most meters to list.
        """
        proposed, called = [], set[bytes]()
        if len(fresh) >= self._least:
            proposed.append(CountedBatch(group, _NEW, fresh, counted=False, listed=True))
            called |= fresh
        older = [b for b in self._batches if b.group == group and b.counted and not self._taken(b, job)]
        for batch in sorted(older, key=lambda batch: (not batch.due, -batch.number)):
            inside = whole(batch.meters & present, [batch.meters], self._least)
            if len(called | inside) > most:
                proposed.append(replace(batch, listed=False))
            else:
                called |= inside
                proposed += _split(batch, inside)
        return proposed

    def begin(self, job: int, proposals: Sequence[CountedBatch], number: int) -> None:
        """Adopt some groups' proposals, for the round of this number."""
        groups = {batch.group for batch in proposals}
        batches = [replace(batch, number=number if batch.is_new else batch.number, job=job) for batch in proposals]
        for batch in self._batches:
            if self._taken(batch, job):
                batches.append(batch)
            elif batch.group not in groups:
                batches.append(replace(batch, listed=False))
        self._keep(batches, job)

    def opened(self, job: int, group: str, survivors: Collection[bytes]) -> None:
        """Note that a sum of a group's listed batches has been opened, over these meters."""
        listed = self.listed(job, group)
        batches = [batch for batch in self._batches if batch not in listed]
        for batch in listed:
            inside = batch.meters.intersection(survivors)
            if batch.counted:
                batches += _split(replace(batch, due=True), inside)
            else:  # Those that dropped out have revealed nothing, and their examples are still new.
                batches.append(replace(batch, meters=inside, counted=True))
        self._keep(batches, job)

    def done(self, job: int, group: str, *, emptied: bool, again: bool) -> None:
        """Note that a group's listed batches have given all that they can for now, or if `emptied`, all they had.

        With `again`, what they still hold is to be counted with other batches that were not free this time.
        """
        listed = self.listed(job, group)
        batches = [batch for batch in self._batches if batch not in listed]
        if not emptied:
            batches += [replace(batch, listed=False, due=again) for batch in listed]
        self._keep(batches, job)

    def _taken(self, batch: CountedBatch, job: int) -> bool:
        return batch.listed and batch.job != job and batch.job in self._active

    def _keep(self, batches: list[CountedBatch], job: int) -> None:
        batches.sort(key=lambda batch: (not self._taken(batch, job), not batch.due, -batch.number))
        self._batches = batches[:KEPT_BATCHES]
        rows = [(b.group, b.number, sorted(b.meters), b.counted, b.listed, b.due, b.job) for b in self._batches]
        self._db.set(self._name, {"epoch": self.epoch, "batches": msgpack.packb(rows)})


def _split(batch: CountedBatch, inside: Collection[bytes]) -> Iterator[CountedBatch]:
    """Yield the part of a batch that a sum takes, and the part that is left for later."""
    if inside:
        yield replace(batch, meters=frozenset(inside), listed=True)
    if outside := batch.meters.difference(inside):
        yield replace(batch, meters=outside, listed=False, due=True)
