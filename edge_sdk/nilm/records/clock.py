"""Dates for a board that may boot without knowing the time. Durations never come from here.

A live meter dates its readings by `now`, and calls `step` as it goes. If the clock proves to have been wrong, the meter
moves what it has written by that much.
"""

import math
import time
from collections.abc import Callable

_EARLIEST_S = 1_767_225_600  # 1 January 2026: no clock that reads earlier is right.
_STEP_S = 60.0
# A board with no battery boots with the time at which it last shut down, and a time server then corrects it.
# A clock that has stood uncorrected for this long is believed, and a later step moves no history.
_BELIEVED_AFTER_S = 3600.0


def _since_boot_s() -> float:
    """Unlike `time.monotonic`, this goes on counting while Linux is suspended."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class MeterClock:
    """Runs on steadily from the start, and notices when the system's clock is set.

    Args:
        wall: Gives the system's Unix time.
        steady: Gives seconds that never jump.
    """

    def __init__(self, wall: Callable[[], float] = time.time, steady: Callable[[], float] = _since_boot_s) -> None:
        self._wall, self._steady = wall, steady
        self._offset_s = wall() - steady()
        self._doubted_until_s = steady() + _BELIEVED_AFTER_S if wall() >= _EARLIEST_S else math.inf

    def resume(self, last_s: float) -> None:
        """Count on from the last time known, if the system's clock is plainly wrong."""
        if self._wall() < _EARLIEST_S:
            self._offset_s = max(last_s, _EARLIEST_S) - self._steady()

    def now(self) -> float:
        """Return the best guess of Unix time."""
        return self._steady() + self._offset_s

    def step(self) -> float:
        """Follow the system's clock. If it was wrong and has been set, return what to add to the dates given so far."""
        if self._wall() < _EARLIEST_S:
            return 0.0
        step_s = self._wall() - self.now()
        self._offset_s += step_s
        if abs(step_s) <= _STEP_S or self._steady() > self._doubted_until_s:
            self._doubted_until_s = min(self._doubted_until_s, self._steady() + _BELIEVED_AFTER_S)
            return 0.0
        self._doubted_until_s = -math.inf
        return step_s
