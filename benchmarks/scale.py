"""The coordinator's CPU for each meter at 100 meters over that at 1,000, through Mosquitto with TLS."""

import logging
import resource
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.processes import mosquitto, running
from coordinator.config.settings import FleetSettings, Rules
from coordinator.service.broker.addresses import coordinator_connection, invite, use_external
from coordinator.service.broker.embedded import free_port
from coordinator.service.broker.mosquitto import CONFIGURATION, refresh, write_configuration
from coordinator.service.driver import NodeDriver
from coordinator.store import FleetStore
from coordinator.store.rounds import RoundEntry
from coordinator.summing.secure_sum import VECTORS
from coordinator.summing.sizing import graph_for
from firmware_bridge.simulation import APPLIANCES

VALUES = 5643
"""A head for 11 appliances on 512 features."""

REPEATS = 3

_PATIENCE_S = 900.0


def run() -> dict[str, Any]:
    """Each meter fetches the model, trains it and joins the sum, under the default security settings."""
    logging.getLogger("coordinator").setLevel(logging.ERROR)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    small, large = _measure(100), _measure(1000)
    figures = {
        f"{name}_{meters}": value for meters, found in ((100, small), (1000, large)) for name, value in found.items()
    }
    return {"ratio": small["ms_a_meter"] / large["ms_a_meter"], "target": 0.5, **figures}


def _measure(meters: int) -> dict[str, float]:
    # A thousand meters share this machine's cores, so the waits are long; they are no part of security.
    rules = Rules(start_meters=meters, grace_s=300, stage_s=600, scoring=False)
    settings = FleetSettings(
        "fedavg",
        vocabulary=APPLIANCES[:11],
        fleet=rules,
        tables={"fedavg": {"rounds": REPEATS + 1, "exact_sums": True}},
    )
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        store, port = stack.enter_context(closing(FleetStore(Path(folder, "fleet")))), free_port()
        url = write_configuration(store, Path(folder), ["127.0.0.1"], port, "127.0.0.1")
        with store.db.transaction():
            Path(folder, "invites").write_text("\n".join(invite(store).text() for _ in range(meters)))
        refresh(store)
        stack.enter_context(mosquitto(Path(folder, CONFIGURATION), port))
        source = ("--source", "simulated:2", "--signature", "harmonics")
        stack.enter_context(running("fedcoord", "simulate", Path(folder, "invites"), *source))
        connection = stack.enter_context(coordinator_connection(store, use_external(store, url)))
        driver, ended, deadline_s = NodeDriver(store, settings), list[RoundEntry](), time.monotonic() + _PATIENCE_S
        store.rounds.on_end = ended.append

        def until(done: Callable[[], object]) -> None:
            while not done():
                driver.step(connection)
                if time.monotonic() > deadline_s:
                    raise TimeoutError(f"{meters} meters did not finish: {store.rounds.recent(2)}")

        until(lambda: ended)
        ended.clear()  # That was the census.

        def one_round() -> tuple[float, int]:
            until(lambda: any(each.rounds for each in driver.node.schedulers.values()))
            start_s, start_bytes, before = time.process_time(), sum(driver.node.sessions.traffic), len(ended)
            until(lambda: len(ended) > before)
            return time.process_time() - start_s, sum(driver.node.sessions.traffic) - start_bytes

        cpu_s, traffic = map(median, zip(*(one_round() for _ in range(REPEATS)), strict=True))
        tracemalloc.start()  # It slows everything, so memory is measured in a further round.
        peaks: dict[str, int] = {}

        def traced() -> bool:
            for schedule in driver.node.schedulers.values():
                for each in schedule.rounds[0].sums.values() if schedule.rounds else ():
                    if each.phase == VECTORS and each.stage.answers > meters / 2:
                        peaks["late"] = max(peaks.get("late", 0), tracemalloc.get_traced_memory()[0])
            return len(ended) > REPEATS

        until(traced)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        start_s, rested_s = time.process_time(), time.monotonic() + rules.heartbeat_s
        until(lambda: time.monotonic() > rested_s)
        rest_s = time.process_time() - start_s
    return {
        "ms_a_meter": 1e3 * cpu_s / meters,
        "ms_a_heartbeat": 1e3 * rest_s / meters,
        "counted": min(each.counted for each in ended),
        "seconds": median(each.seconds or 0.0 for each in ended[:REPEATS]),
        "holders": graph_for(meters, rules).holders,
        "kb_a_meter": traffic / meters / 1e3,
        "peak_mb": peak / 1e6,
        "mb_with_most_vectors_in": peaks.get("late", 0) / 1e6,
        "a_vector_each_mb": 8 * VALUES * meters / 1e6,
    }
