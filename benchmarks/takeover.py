"""How long a fleet waits when the coordinator's machine dies: with a standby, three NATS nodes and every default.

The machine holds the active coordinator and one node. Both are stopped with SIGSTOP, so that, as after a power cut, no
connection is closed and everyone must notice the silence. The node is each of the three in turn, since one of them
leads the standby's log. The meters are simulated, and all of it runs on loopback.
"""

import logging
import signal
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from benchmarks.processes import free_ports, nats_node, running, wait_for
from coordinator.service.broker.addresses import invite
from coordinator.service.broker.cluster import NODES, PORTS_A_NODE, write_cluster
from coordinator.service.overview import overview, role
from coordinator.service.standby.setup import LEASE_S, add_standby
from coordinator.store import FleetStore

METERS = 6


def run() -> dict[str, Any]:
    """Return the seconds until the standby serves, and until every meter is back, for each node that is lost."""
    logging.getLogger("coordinator").setLevel(logging.ERROR)
    serving_s, meters_back_s = zip(*(_lose_machine(node) for node in range(NODES)), strict=True)
    return {"ratio": 60 / max(serving_s), "target": 1, "serving_s": serving_s, "meters_back_s": meters_back_s}


def _lose_machine(node: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder, port = Path(name), free_ports(NODES * PORTS_A_NODE)
        first = stack.enter_context(closing(FleetStore(folder / "first")))
        files = write_cluster(first, folder / "nats", ["127.0.0.1"], port, "127.0.0.1")
        nodes = [stack.enter_context(nats_node(file, port + PORTS_A_NODE * n)) for n, file in enumerate(files)]
        (folder / "invites").write_text("\n".join(invite(first).text() for _ in range(METERS)))
        add_standby(first, folder / "second", LEASE_S)
        second = stack.enter_context(closing(FleetStore(folder / "second")))
        active = stack.enter_context(running("fedcoord", "serve", "--state", first.folder, "--page", "off"))
        stack.enter_context(running("fedcoord", "serve", "--state", second.folder, "--page", "off"))
        stack.enter_context(running("fedcoord", "simulate", folder / "invites", "--source", "simulated:1"))
        wait_for(lambda: role(second) == "standby" and _online(first) == METERS)

        for process in (active, nodes[node]):
            process.send_signal(signal.SIGSTOP)
        died_s = time.monotonic()
        wait_for(lambda: not overview(second)["problem"], 300)
        serving_s = time.monotonic() - died_s
        wait_for(lambda: _online(second) == METERS, 300)
        return round(serving_s, 1), round(time.monotonic() - died_s, 1)


def _online(store: FleetStore) -> int:
    return sum(meter["online"] for meter in overview(store)["meters"])
