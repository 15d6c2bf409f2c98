"""The bounded buffer between `live`'s thread, which reads a device, and the one that uses its samples.

Hardware cannot wait for a slow meter, and memory must not grow with the delay. So what is dropped here reaches the
meter as the next block's `lost_s`.
"""

import threading
from collections import deque
from dataclasses import replace

from firmware_bridge.core.samples import Block

_BATCH_S = 0.1  # Each block costs its consumer a fixed amount, so small ones are joined.
_PATIENCE_S = 0.5
_BLOCK_WEIGHT = 64  # A block's own memory, in samples: a flood of tiny ones is bounded too.


class Backlog:
    """When it is full, either the writer waits or the oldest samples become a gap."""

    def __init__(self, sample_rate: float, capacity: int, empty: Block) -> None:
        """`capacity` is in samples of each channel, and `empty` is what `take` returns while it has none."""
        self._empty = empty
        self._sample_rate = sample_rate
        self._capacity = capacity
        self._blocks: deque[Block] = deque()
        self._held = 0
        self._dropped_s = 0.0
        self._ended = False
        self._changed = threading.Condition()

    def put(self, block: Block, *, wait: bool) -> None:
        """Add a block."""
        with self._changed:
            if wait:
                self._changed.wait_for(lambda: self._held < self._capacity or self._ended)
            while self._held >= self._capacity:
                oldest = self._pop()
                self._dropped_s += oldest.lost_s + len(oldest.voltage) / self._sample_rate
            self._blocks.append(block)
            self._held += len(block.voltage) + _BLOCK_WEIGHT
            self._changed.notify_all()

    def end(self) -> None:
        """Say that no more will come."""
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def take(self) -> Block | None:
        """Return the oldest unbroken run: an empty block after a short wait for one, and None at the end."""
        batch = min(_BATCH_S * self._sample_rate, self._capacity)
        with self._changed:
            self._changed.wait_for(lambda: self._held >= batch or self._ended, _PATIENCE_S)
            if not self._blocks:
                return None if self._ended else self._empty
            enough = self._held - batch
            run = [self._pop()]
            while self._blocks and not self._blocks[0].lost_s and self._held > enough:
                run.append(self._pop())
            lost_s, self._dropped_s = run[0].lost_s + self._dropped_s, 0.0
            self._changed.notify_all()
        return replace(Block.joined(run), lost_s=lost_s)

    def _pop(self) -> Block:
        block = self._blocks.popleft()
        self._held -= len(block.voltage) + _BLOCK_WEIGHT
        return block
