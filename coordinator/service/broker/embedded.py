"""Starting and watching the embedded broker, amqtt.

It runs in a process of its own, `child`, so that its faults and its hanging shutdown cannot take the coordinator along.
"""

import importlib
import importlib.util
import json
import logging
import random
import socket
import subprocess
import sys
import time
from contextlib import suppress

from edge_sdk.io.web.addresses import LOOPBACK, is_loopback
from firmware_bridge.core.errors import Refusal

DEFAULT_PORT = 18830
# Linux gives outgoing connections the ports from 32,768 up, and could take such a one before the broker has bound it.
_SPARE_PORTS = range(20_000, 32_768)
_RESTART_EVERY_S = 2.0

_log = logging.getLogger(__name__)


def free_port(preferred: int = 0) -> int:
    """Return a port that nothing on loopback listens on: the preferred one if it can."""
    candidates = random.SystemRandom().sample(_SPARE_PORTS, 100)
    for port in filter(None, [preferred, *candidates]):
        with socket.socket() as probe, suppress(OSError):
            probe.bind((LOOPBACK, port))
            return port
    raise Refusal("no free port was found for the embedded broker; give one with --listen")


class EmbeddedBroker:
    """Use it as a context manager. Beyond loopback it needs the `key` of the fleet's passwords."""

    def __init__(self, host: str, port: int, key: bytes = b"") -> None:
        if not (key or is_loopback(host)):
            raise Refusal(f"the embedded broker needs credentials before it listens on {host}")
        if importlib.util.find_spec("amqtt") is None:
            importlib.import_module("amqtt")  # For the error that names the extra.
        self._bind, self._key = f"[{host}]:{port}" if ":" in host else f"{host}:{port}", key
        self._started_s = 0.0

    def __enter__(self) -> "EmbeddedBroker":
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.communicate()

    def keep_up(self) -> None:
        """Start it again if it has died."""
        if time.monotonic() - self._started_s > _RESTART_EVERY_S and self.process.poll() is not None:
            _log.warning("the embedded broker has stopped; starting it again")
            if self.process.stdin and not self.process.stdin.closed:
                self.process.communicate()
            self._start()

    def _start(self) -> None:
        self._started_s, pipe = time.monotonic(), subprocess.PIPE
        command = [sys.executable, "-P", "-m", "coordinator.service.broker.child"]
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
        assert self.process.stdin and self.process.stdout
        print(json.dumps({"bind": self._bind, "key": self._key.hex()}), file=self.process.stdin, flush=True)
        if (answer := self.process.stdout.readline().strip()) != "ready":
            self.process.communicate()
            raise Refusal(f"the embedded broker cannot listen on {self._bind} ({answer}); choose another --listen")
