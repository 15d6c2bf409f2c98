"""A default meter's peak memory, against a process that has only imported Flower and torch."""

import subprocess
import sysconfig
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.peers import peer_python
from benchmarks.processes import process_status, running, wait_for
from coordinator.service.broker.addresses import invite
from coordinator.store import FleetStore
from edge_sdk import Meter, MeterStore, join
from edge_sdk.nilm.records.events import History
from edge_sdk.sensing.replay import observe
from firmware_bridge import SimulatedHome
from firmware_bridge.simulation import simulate_cycles

RATE, FULL_SCALE = 30_000, (400, 100)


def run() -> dict[str, Any]:
    """Three meters take part in the default method's rounds, serve their pages, and name events from 30 kHz PCM."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        fleet = stack.enter_context(closing(FleetStore(Path(folder, "fleet"))))
        invites = [invite(fleet).text() for _ in range(3)]
        stack.enter_context(running("fedcoord", "serve", "--state", fleet.folder, "--page", "off"))
        source = f"pcm:-,rate={RATE},volts_full_scale={FULL_SCALE[0]},amps_full_scale={FULL_SCALE[1]}"
        meters, stores = [], []
        for number, text in enumerate(invites):
            join(state := Path(folder, f"meter{number}"), text)
            stores.append(stack.enter_context(closing(MeterStore(state))))
            Meter(stores[-1]).learn(observe(simulate_cycles(12, number)))
            words = ("run", "--state", state, "--source", source, "--page", "127.0.0.1:0")
            meters.append(stack.enter_context(running("edge-sdk", *words, stdin=subprocess.PIPE)))
        wait_for(lambda: all(store.installed("model") for store in stores))
        for block in SimulatedHome(sample_rate=RATE).tour(4.0).blocks():
            pcm = np.rint(np.c_[block.voltage, block.current] / FULL_SCALE * 32767).astype("<i2").tobytes()
            for meter in meters:
                assert meter.stdin is not None
                meter.stdin.write(pcm)
            time.sleep(len(block.voltage) / RATE / 10)
        events = len(wait_for(lambda: History(stores[-1]).recent(100)))
        ours_mb, files_mb = np.median([_memory_mb(meter.pid) for meter in meters], axis=0).tolist()
    peer_mb, peer_files_mb = np.median([_peer_mb() for _ in meters], axis=0).tolist()
    return {
        "ratio": peer_mb / ours_mb,
        "target": 2.0,
        "mb": ours_mb,
        "target_mb": 110.0,
        "peer_mb": peer_mb,
        "library_mb": files_mb,
        "peer_library_mb": peer_files_mb,
        "events": events,
    }


def _memory_mb(pid: int) -> list[float]:
    """Return the peak, and the part of it that is libraries' code, which all processes share."""
    return [process_status(pid, field) / 1024 for field in ("VmHWM", "RssFile")]


def _peer_mb() -> list[float]:
    # torch is taken from this environment, to spare a second copy of several gigabytes.
    script = f"import sys, flwr; sys.path.append({sysconfig.get_path('purelib')!r}); import torch; print(); input()"
    with running(peer_python(), "-uc", script, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as peer:
        assert peer.stdout is not None and peer.stdout.readline()
        return _memory_mb(peer.pid)
