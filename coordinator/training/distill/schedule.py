"""Distillation on a schedule, in a child process, so that rounds never wait for it."""

import importlib.util
import logging
import math
import subprocess
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from coordinator.config.distill import DistillSettings
from coordinator.store import FleetStore
from coordinator.training.distill.teachers import teacher_versions

_COST = "about 1 GB of memory and some minutes of CPU, in a process of its own"
_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
_log = logging.getLogger(__name__)


class DistillSchedule:
    """Starts `fedcoord distill` when the fleet has come to rest with models that it has not distilled."""

    def __init__(self, store: FleetStore, settings: DistillSettings) -> None:
        self._store, self._every_s, self._least_free_mb = store, settings.every_s, settings.least_free_mb
        self._process: subprocess.Popen[bytes] | None = None
        self._started_s = time.monotonic()
        self._first, self._said = True, ""
        store.db.set("distillation", None)
        if self._every_s < math.inf and importlib.util.find_spec("torch") is None:
            self._every_s = math.inf
            _log.info("no encoder or student will be trained: that needs the [torch] extra")

    def consider(self, busy: bool, wanted: Collection[str]) -> None:
        """Start a run if one is due. A fleet that never rests gets one every `every_s` all the same.

        Args:
            busy: Whether rounds are under way.
            wanted: Those of `encoder` and `student` that a meter would use.
        """
        now_s = time.monotonic()
        if self._every_s == math.inf or self._running(now_s):
            return
        if now_s - self._started_s < self._every_s and (busy or not self._first):
            return
        newest = max((version.number for version in teacher_versions(self._store)), default=0)
        if newest <= self._store.db.get("distilled", 0):
            return
        if not wanted:
            self._say("nothing is distilled, as no meter that is online would use it")
        elif free_mb() < self._least_free_mb:
            self._say(
                f"nothing is distilled, as less than {self._least_free_mb:.0f} MB of memory is free "
                "(distill.least_free_mb); it starts when there is more",
                logging.WARNING,
            )
        else:
            self._started_s, self._first = now_s, False
            what = " and the ".join(wanted)
            self._say(f"distilling the {what}, which takes {_COST}; `--set distill.every_s=inf` turns this off")
            command = [sys.executable, "-P", "-m", "coordinator", "distill", "--state", str(self._store.folder)]
            if len(wanted) == 1:
                command += ["--only", *wanted]
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL)

    def _running(self, now_s: float) -> bool:
        if self._process is not None and (status := self._process.poll()) is not None:
            self._process = None
            outcome = "had something that it did not publish; see the log" if status else "was published"
            took = f"the last distillation took {now_s - self._started_s:.0f} s and {outcome}"
            self._say(took, logging.WARNING if status else logging.INFO)
        return self._process is not None

    def _say(self, state: str, level: int = logging.INFO) -> None:
        """Tell the log and the dashboard, once."""
        if state != self._said:
            self._said = state
            _log.log(level, "%s", state)
            self._store.db.set("distillation", state)

    def close(self) -> None:
        """End a run that is under way."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()


def free_mb() -> float:
    """Return the memory that a new process may take, within the limits of a container or a systemd unit.

    Where the system does not say, as outside Linux, it is infinite.
    """
    free = math.inf
    with suppress(OSError):
        free = 1024 * _numbers(_PROC / "meminfo").get("MemAvailable:", math.inf)
        own = (_PROC / "self/cgroup").read_text().rpartition("0::/")[2].strip()
        for group in (_CGROUPS / part for part in (Path(own), *Path(own).parents)):
            with suppress(OSError, ValueError):  # A group with no limit says "max".
                limit, used = (int((group / f"memory.{name}").read_text()) for name in ("max", "current"))
                free = min(free, limit - used + _numbers(group / "memory.stat").get("inactive_file", 0))
    return free / 1e6


def _numbers(file: Path) -> dict[str, float]:
    return {name: float(value) for name, value, *_ in map(str.split, file.read_text().splitlines())}
