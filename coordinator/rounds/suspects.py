"""Finding meters that spoil sums. A spoilt sum does not say who did it, so the search is by halves.

The meters of a spoilt sum become suspects, in two random halves. One subset at a time joins the next round, while the
others wait in quarantine. A good sum clears it, and a spoilt one halves it again. No subset is cut below the minimum
cohort, so no two tries differ by one home, and a bad meter takes a few honest ones into quarantine with it.
"""

import random
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

_STRIKES = 2  # Spoilt sums after which a subset that cannot be halved gets no more turns.
_MOST_HARMFUL = 7  # Rounds in a row: everyone, each half, and each quarter. Three bad meters would leave one good.


@dataclass(frozen=True)
class _Subset:
    meters: frozenset[bytes]
    until_s: float
    strikes: int = 0


class Suspects:
    """The subsets under suspicion, in the order of their turns.

    Args:
        least: The fewest meters in a sum.
        lapse_s: How long suspicion lasts.
    """

    def __init__(self, least: int, lapse_s: float) -> None:
        self._least, self._lapse_s = least, lapse_s
        self._subsets: list[_Subset] = []
        self._harmful: list[Collection[bytes]] = []
        """The cohorts that have made a worse model since the last good sum."""

    def __iter__(self) -> Iterator[bytes]:
        return (meter for subset in self._subsets for meter in subset.meters)

    @property
    def untried(self) -> bool:
        """Whether a subset still awaits its turn."""
        return any(subset.strikes < _STRIKES for subset in self._subsets)

    def quarantined(self, present: Collection[bytes], now: float) -> set[bytes]:
        """Return the suspects who sit out the next round: all but the first subset that could be tried."""
        self._subsets = [subset for subset in self._subsets if subset.until_s > now]
        others = list(self._subsets)
        for subset in self._subsets:
            if subset.strikes < _STRIKES and len(subset.meters.intersection(present)) >= self._least:
                others.remove(subset)
                break
        return {meter for subset in others for meter in subset.meters}

    def next_turn(self) -> None:
        """Pass over a subset that has nothing to be tried on."""
        self._subsets = self._subsets[1:] + self._subsets[:1]

    def spoilt(self, meters: Collection[bytes], now: float) -> None:
        """Note that one of these spoilt a sum."""
        tried = [subset for subset in self._subsets if not subset.meters.isdisjoint(meters)]
        self._subsets = [subset for subset in self._subsets if subset not in tried]
        for subset in tried or [_Subset(frozenset(meters), now)]:
            subset = replace(subset, until_s=now + self._lapse_s)
            if len(subset.meters) < 2 * self._least:
                self._subsets.append(replace(subset, strikes=subset.strikes + 1))
            else:
                half = frozenset(random.sample(sorted(subset.meters), len(subset.meters) // 2))
                self._subsets += [replace(subset, meters=half), replace(subset, meters=subset.meters - half)]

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
        """Quarantine meters whose own messages show that they are at fault."""
        self._subsets.append(_Subset(frozenset(meters), now + self._lapse_s, _STRIKES))

    def cleared(self, meters: Collection[bytes]) -> None:
        """Note that these made a good sum. Members of their subset who were not in it stay suspects."""
        if meters:
            self._harmful = []
        left = [replace(subset, meters=subset.meters.difference(meters)) for subset in self._subsets]
        # Too few to be tried by themselves, they would sit out for having missed one round.
        self._subsets = [subset for subset in left if len(subset.meters) >= self._least or subset.strikes >= _STRIKES]
