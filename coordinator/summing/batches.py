"""Keeping two exact sums of the same examples at least `min_meters` apart (after So et al., arXiv 2106.03328).

A batch is meters whose examples have only ever been summed together. A sum takes all of a batch, none of it, or a
part that leaves `min_meters` on both sides; the two sides are then batches of their own. Every combination of opened
sums is therefore a sum over whole batches, and none isolates fewer meters. `rounds/batches.py` keeps the record.
"""

from collections.abc import Iterable, Sequence


def whole(meters: Iterable[bytes], batches: Sequence[frozenset[bytes]], min_meters: int) -> set[bytes]:
    """Return the meters that can be summed, having left out as many more as it takes to split no batch too finely."""
    kept, before = set(meters), -1
    while len(kept) != before:  # Batches overlap, so leaving a meter out of one can split another.
        before = len(kept)
        for batch in batches:
            inside = sorted(batch & kept)
            if outside := len(batch) - len(inside):
                staying = len(inside) - max(min_meters - outside, 0)
                if staying < min_meters:
                    staying = 0
                kept.difference_update(inside[staying:])
    return kept
