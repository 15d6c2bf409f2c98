"""How many meters one core of the coordinator carries, measured with 10,000 on three NATS nodes with TLS.

The meters connect and rest. Then 1,000 of them get examples, and the coordinator's own node is killed during their
round. The sum that the coordinator opens is compared with the sum of what the meters gave, before masking.
"""

import logging
import math
import os
import resource
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import compress
from multiprocessing.connection import Connection as Pipe
from pathlib import Path
from subprocess import Popen
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.processes import free_ports, nats_node, process_status
from coordinator.config.distill import DistillSettings
from coordinator.config.settings import FleetSettings, Rules
from coordinator.research.simulation.fleet import SimulatedMeter
from coordinator.research.simulation.swarm import Swarm, workers
from coordinator.service.broker.addresses import BrokerRecord, invite
from coordinator.service.broker.cluster import NODES, PORTS_A_NODE, write_cluster
from coordinator.service.driver import NodeDriver
from coordinator.service.process import Service
from coordinator.store import FleetStore
from coordinator.summing.secure_sum import DONE, VECTORS, SecureSum
from edge_sdk.core.arrays import Arrays
from edge_sdk.core.profile import Profile
from edge_sdk.core.sums import Request
from edge_sdk.fleet import participation
from edge_sdk.fleet.examples import StoredExamples
from edge_sdk.fleet.membership import Limits, Membership
from edge_sdk.io.mqtt import Connection
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.protocol.frames import Identity
from edge_sdk.protocol.masking import Masker
from edge_sdk.protocol.ring import Ring
from edge_sdk.sensing.replay import observe
from firmware_bridge.simulation import APPLIANCES, simulate_cycles

TARGET = 100_000
_ROUND_EVERY_S = 3600.0
_SETTLE_S, _REST_S = 5.0, 120.0  # Four heartbeats, of which the coordinator answers one.
_PATIENCE_S = 1800.0
_CONNECTING = 5  # At once in each process, since all of them share this machine's cores with the nodes.

Meter = tuple[Membership, bool]
"""A meter, and whether it is to take part in the round."""

_log = logging.getLogger(__name__)


def run(meters: int = 10_000, cohort: int = 1000, rest_s: float = _REST_S) -> dict[str, Any]:
    """Return `ratio`, the meters that one core could carry over 100,000, and `meters`, those that were connected.

    A meter's cost is all the CPU of the coordinator's process at rest, and its share of one round an hour.

    Raises:
        AssertionError: The round failed, or its sum was not exact.
    """
    logging.getLogger("coordinator").setLevel(logging.ERROR)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)  # For the nodes.
    rules, tables = Rules(start_meters=cohort), {"fedavg": {"rounds": 1, "exact_sums": True}}
    settings = FleetSettings(
        "fedavg", vocabulary=APPLIANCES[:11], fleet=rules, tables=tables, distill=DistillSettings(every_s=math.inf)
    )
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder, port = Path(name), free_ports(NODES * PORTS_A_NODE)
        with closing(FleetStore(folder)) as store, store.db.transaction():
            files = write_cluster(store, folder / "nats", ["127.0.0.1"], port, "127.0.0.1")
            enrolled = [(_enrolled(store), number < cohort) for number in range(meters)]
            urls = BrokerRecord.load(store).url
        pipes = stack.enter_context(workers(_work, enrolled))
        ports = range(port, port + NODES * PORTS_A_NODE, PORTS_A_NODE)
        nodes = {each: stack.enter_context(nats_node(file, each)) for each, file in zip(ports, files, strict=True)}
        trial, stop = _Trial(meters, cohort, rest_s, nodes, pipes), threading.Event()
        script = trial.script()

        def watch(driver: NodeDriver, connection: Connection) -> None:
            trial.driver, trial.connection = driver, connection
            if next(script, stop) is stop:
                stop.set()

        Service(folder, settings, urls, page="off").run(stop, watch)
    return trial.figures


@dataclass
class _Trial:
    """The steps of the run. Each `yield` hands the thread back to the coordinator."""

    meters: int
    cohort: int
    rest_s: float
    nodes: Mapping[int, Popen[bytes]]
    """By port."""
    pipes: Sequence[Pipe]
    driver: NodeDriver = field(init=False)
    connection: Connection = field(init=False)
    figures: dict[str, Any] = field(init=False)

    def script(self) -> Iterator[None]:
        began_s = time.monotonic()
        yield from self._until("the coordinator's connection", lambda: self.connection.connected)
        yield from self._ask("connect")
        yield from self._until("every meter", lambda: self._online() == self.meters, 1.0)
        connect_s = time.monotonic() - began_s
        yield from self._pause(min(_SETTLE_S, self.rest_s))
        cpu_s, start_s, traffic = time.process_time(), time.monotonic(), sum(self.driver.node.sessions.traffic)
        yield from self._pause(self.rest_s)
        rested_s, connected = time.monotonic() - start_s, self._online()
        at_rest = (time.process_time() - cpu_s) / rested_s / connected
        rest_bytes = (sum(self.driver.node.sessions.traffic) - traffic) / rested_s / connected
        node_kb = sum(process_status(node.pid, "VmRSS") for node in self.nodes.values()) / connected
        resting_mb = process_status(os.getpid(), "VmRSS") / 1e3
        ports = [port for answer in (yield from self._ask("ports")) for port in answer]

        yield from self._ask("learn")
        yield from self._until("the round", self._sum)
        total, cpu_s, start_s = self._sum(), time.process_time(), time.monotonic()
        assert total is not None
        traffic = sum(self.driver.node.sessions.traffic)
        yield from self._until(
            "vectors", lambda: total.phase == DONE or (total.phase == VECTORS and total.stage.answers)
        )
        assert total.phase == VECTORS, f"no node was killed, as the round had ended: {total.failure}"
        self.nodes[self.connection.node.port].kill()
        yield from self._until("the sum", lambda: total.phase == DONE)
        round_s, in_round = time.monotonic() - start_s, (time.process_time() - cpu_s) / self.cohort
        round_bytes = (sum(self.driver.node.sessions.traffic) - traffic) / self.cohort
        given = {meter: arrays for answer in (yield from self._ask(total.request.name)) for meter, arrays in answer}
        _require_exact(total, given)
        carried = 1 / (at_rest + in_round / _ROUND_EVERY_S)
        self.figures = {
            "ratio": carried / TARGET,
            "meters": connected,
            "meters_a_core": round(carried),
            "fewest_on_a_node": min(map(ports.count, set(ports))),
            "cohort": len(total.cohort.meters),
            "counted": len(total.survivors),
            "values": sum(array.size for array in given[total.survivors[0]].values()),
            "exact": True,
            "rest_us_a_meter_second": 1e6 * at_rest,
            "rest_bytes_a_meter_second": rest_bytes,
            "round_ms_a_meter": 1e3 * in_round,
            "round_kb_a_meter": round_bytes / 1e3,
            "round_s": round_s,
            "connect_s": connect_s,
            "coordinator_mb": resting_mb,
            "nodes_kb_a_meter": node_kb,
        }

    def _online(self) -> int:
        node = self.driver.node
        return sum(node.online(peer, self.driver.now) for peer in node.sessions.peers.values())

    def _sum(self) -> SecureSum | None:
        """Return the running sum of the meters' weights."""
        rounds = [each for schedule in self.driver.node.schedulers.values() for each in schedule.rounds]
        return next((total for each in rounds for total in each.sums.values() if not total.request.kind), None)

    def _ask(self, order: str) -> Generator[None, None, list[Any]]:
        for pipe in self.pipes:
            pipe.send(order)
        yield from self._until(f"the meters' answer to {order!r}", lambda: all(pipe.poll() for pipe in self.pipes), 0.5)
        return [pipe.recv() for pipe in self.pipes]

    def _pause(self, seconds: float) -> Iterator[None]:
        until_s = time.monotonic() + seconds
        while time.monotonic() < until_s:
            yield

    def _until(self, what: str, done: Callable[[], object], every_s: float = 0.0) -> Iterator[None]:
        _log.info("waiting for %s", what)
        deadline_s = time.monotonic() + _PATIENCE_S
        while not done():
            if time.monotonic() > deadline_s:
                raise TimeoutError(f"waited {_PATIENCE_S:g} s for {what}; {self._online()} meters are online")
            yield
            yield from self._pause(every_s)


def _require_exact(total: SecureSum, given: dict[bytes, Arrays]) -> None:
    """Every bit must equal the plain sum of the survivors' values, each rounded to fixed point."""
    assert total.total is not None, total.failure
    ring = Ring(total.request.layout, len(total._seating.meters))
    plain = ring.decode(sum((ring.encode(given[m]) for m in total.survivors), ring.zeros()), len(total.survivors))
    assert any(array.any() for array in plain.values()), "the meters gave nothing but zeros"
    assert all(np.array_equal(total.total.arrays[name], plain[name]) for name in plain), "the sum is not exact"


def _enrolled(store: FleetStore) -> Membership:
    membership = Membership(invite(store), os.urandom(32), Limits(exact_sums=True), enrolled=True)
    store.roster.enrol(membership.invite.meter, membership.invite.secret, Identity(membership.seed).public)
    return membership


def _work(meters: Sequence[Meter], parent: Pipe) -> None:
    """Run some meters, and answer the parent's orders: `connect`, `learn`, `ports`, or the name of a sum."""
    logging.disable(logging.WARNING)
    swarm, given = Swarm(), dict[tuple[bytes, str], Arrays]()

    def noting(context: bytes, request: Request, arrays: Arrays, *rest: Any) -> Masker:
        given[swarm.running.id, request.name] = {name: np.array(array) for name, array in arrays.items()}
        return Masker(context, request, arrays, *rest)

    def unconnected() -> int:
        return sum(not link.connected for link in swarm.links)

    with patch.object(participation, "Masker", noting):
        while True:
            while not parent.poll():
                swarm.step()
            match order := parent.recv():
                case "connect":
                    for membership, _ in meters:
                        store = MeterStore()
                        swarm.add(SimulatedMeter(store, membership, Profile("harmonics"), StoredExamples(store)))
                        swarm.step(0)
                        while unconnected() >= _CONNECTING:
                            swarm.step()
                case "learn":
                    houses = [list(observe(simulate_cycles(1, seed))) for seed in range(4)]
                    for number, meter in enumerate(compress(swarm.meters, (called for _, called in meters))):
                        for example in houses[number % len(houses)]:
                            meter.store.examples.add(example.observation, example.appliance)
                        swarm.step(0)
            ports = [link.node.port for link in swarm.links if link.connected]
            parent.send(
                ports if order == "ports" else [(m, arrays) for (m, name), arrays in given.items() if name == order]
            )
