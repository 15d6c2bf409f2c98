"""Someone who follows the manual: the pages' code blocks, and terminals to type them into."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from benchmarks.processes import wait_for

ROOT = Path(__file__).parents[2]
PATIENCE_S = 240


def blocks(page, language="sh"):
    """Return a page's code blocks. Tests unpack them all, so that none can be added and left unrun."""
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"))


def clone(folder):
    """Copy the source as it is now, with its uncommitted changes."""
    built = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__", "tests")
    return shutil.copytree(ROOT, folder, ignore=built)


class Terminal:
    """A shell that ends at the first command that fails. Leaving the `with` block kills all that it started."""

    def __init__(self, folder, environment):
        self._screen = tempfile.TemporaryFile()  # noqa: SIM115
        self._seen = 0
        self._shell = subprocess.Popen(
            ["bash", "-e"],
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=self._screen,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._screen, self._shell, suppress(ProcessLookupError):
            os.killpg(self._shell.pid, signal.SIGKILL)

    def start(self, commands, until):
        """Type commands that keep running, and return what they have printed once that holds `until`."""
        print(f"{{\n{commands}\n}} </dev/null", file=self._shell.stdin, flush=True)
        wait_for(lambda: until in self._unseen().decode(errors="replace") or self._shell.poll() is not None, PATIENCE_S)
        printed = self._unseen()
        self._seen += len(printed)
        assert self._shell.poll() is None, printed.decode()
        return printed.decode()

    def run(self, commands):
        """Type commands, wait for their end, and return what they printed."""
        return self.start(f"{commands}\necho '<done>'", until="<done>")

    def _unseen(self):
        return os.pread(self._screen.fileno(), 1 << 24, self._seen)
