"""Finding meters that spoil sums. A spoilt sum does not say who did it, so the search is by halves."""

import random
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

_STRIKES = 2  # Spoilt sums after which a batch that cannot be halved sits out.
_MOST_HARMFUL = 7  # Rounds in a row: everyone, each half, and each quarter. Three bad meters would leave one good.


@dataclass(frozen=True)
class _Batch:
    meters: frozenset[bytes]
    until_s: float
    strikes: int = 0


class Suspects:
    """Suspects are tried a batch at a time. No batch is cut below the floor, so no two trials differ by one home.

    Args:
        floor: The fewest meters in a sum.
        lapse_s: How long suspicion lasts.
    """

    def __init__(self, floor: int, lapse_s: float) -> None:
        self._floor, self._lapse_s = floor, lapse_s
        self._batches: list[_Batch] = []
        self._harmful: list[Collection[bytes]] = []
        """The cohorts that have made a worse model since the last good sum."""

    def __iter__(self) -> Iterator[bytes]:
        return (meter for batch in self._batches for meter in batch.meters)

    @property
    def untried(self) -> bool:
        """Whether a batch still awaits its turn."""
        return any(batch.strikes < _STRIKES for batch in self._batches)

    def benched(self, present: Collection[bytes], now: float) -> set[bytes]:
        """Return the suspects who sit out the next round: all but the batch whose turn it is."""
        self._batches = [batch for batch in self._batches if batch.until_s > now]
        there = (
            b for b in self._batches if b.strikes < _STRIKES and len(b.meters.intersection(present)) >= self._floor
        )
        tried = next(there, None)
        return {meter for batch in self._batches if batch is not tried for meter in batch.meters}

    def next_turn(self) -> None:
        """Pass over a batch that has nothing to be tried on."""
        self._batches = self._batches[1:] + self._batches[:1]

    def spoilt(self, meters: Collection[bytes], now: float) -> None:
        """Note that one of these spoilt a sum."""
        tried = [batch for batch in self._batches if not batch.meters.isdisjoint(meters)]
        self._batches = [batch for batch in self._batches if batch not in tried]
        for batch in tried or [_Batch(frozenset(meters), now)]:
            batch = replace(batch, until_s=now + self._lapse_s)
            if len(batch.meters) < 2 * self._floor:
                self._batches.append(replace(batch, strikes=batch.strikes + 1))
            else:
                half = frozenset(random.sample(sorted(batch.meters), len(batch.meters) // 2))
                self._batches += [replace(batch, meters=half), replace(batch, meters=batch.meters - half)]

    def harmed(self, meters: Collection[bytes], now: float) -> bool:
        """Note that these made a worse model, and return whether some meter may still be the cause.

        A method can do that by itself. So where no choice of meters does better, all of them are cleared.
        """
        self.spoilt(meters, now)
        self._harmful.append(meters)
        nobody_left = not self.untried and set(self).issuperset(meters)
        if not nobody_left and len(self._harmful) < _MOST_HARMFUL:
            return True
        self.cleared({meter for cohort in self._harmful for meter in cohort})
        return False

    def caught(self, meters: Collection[bytes], now: float) -> None:
        """Bench meters whose own messages show that they are at fault."""
        self._batches.append(_Batch(frozenset(meters), now + self._lapse_s, _STRIKES))

    def cleared(self, meters: Collection[bytes]) -> None:
        """Note that these made a good sum. Members of their batch who were not in it stay suspects."""
        if meters:
            self._harmful = []
        left = (replace(batch, meters=batch.meters.difference(meters)) for batch in self._batches)
        # Too few to be tried by themselves, they would sit out for having missed one round.
        self._batches = [batch for batch in left if len(batch.meters) >= self._floor or batch.strikes >= _STRIKES]
