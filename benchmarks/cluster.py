"""How many meters one core of the coordinator carries, measured with 10,000 on three NATS nodes with TLS.

The fleet has the default method, signature and noise. The meters connect and rest. Then 1,000 of them get examples, and
the coordinator's own node is killed during their first round. Each sum that the coordinator opens is compared with the
sum of what the meters gave, with their noise and before masking.

Two things differ from a real fleet, so that one machine can hold the meters. Those of one process share one download of
the encoder and the public set, `shared_files_mb`, and the public set's features. And the round's waits are long.

For another size: `python -m benchmarks.cluster METERS COHORT REST_SECONDS`.
"""

import json
import logging
import math
import os
import resource
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from multiprocessing.connection import Connection as Pipe
from pathlib import Path
from subprocess import Popen
from typing import Any, ClassVar
from unittest.mock import patch

import numpy as np

from benchmarks.processes import free_ports, nats_node, process_status
from coordinator.config.distill import DistillSettings
from coordinator.config.settings import FleetSettings, Rules
from coordinator.research.simulation.fleet import SimulatedMeter
from coordinator.research.simulation.swarm import Swarm, workers
from coordinator.rounds.round import Round
from coordinator.service.broker.addresses import BrokerRecord, invite
from coordinator.service.broker.cluster import NODES, PORTS_A_NODE, write_cluster
from coordinator.service.driver import NodeDriver
from coordinator.service.process import Service
from coordinator.store import FleetStore
from coordinator.summing.secure_sum import DONE, VECTORS, SecureSum
from edge_sdk.core.arrays import Array, Arrays
from edge_sdk.core.profile import Profile
from edge_sdk.core.sums import Request
from edge_sdk.fleet.examples import StoredExamples
from edge_sdk.fleet.membership import Limits, Membership
from edge_sdk.io.mqtt import Connection
from edge_sdk.io.store.blobs import Blobs
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.methods.classifier import Classifier
from edge_sdk.protocol import masking
from edge_sdk.protocol.frames import Identity
from edge_sdk.protocol.noise import with_noise
from edge_sdk.protocol.ring import Ring
from edge_sdk.sensing.replay import observe
from firmware_bridge.simulation import simulate_cycles

TARGET = 100_000
_ROUND_EVERY_S = 3600.0
_SETTLE_S, _REST_S = 5.0, 120.0  # Four heartbeats, of which the coordinator answers one.
_PATIENCE_S = 1800.0
_CONNECTING = 2  # At once in each process, since all of them share this machine's cores with the nodes.

Enrolled = tuple[Membership, bool]
"""A meter, and whether it is to take part in the round."""


def run(meters: int = 10_000, cohort: int = 1000, rest_s: float = _REST_S) -> dict[str, Any]:
    """Return `ratio`, the meters that one core could carry over 100,000, and `meters`, those that were connected.

    A meter's cost is all the CPU of the coordinator's process at rest, and its share of one round an hour.

    Raises:
        AssertionError: The round failed, or a sum was not exact or had no noise.
    """
    logging.getLogger("coordinator").setLevel(logging.ERROR)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)  # For the nodes.
    rules = Rules(start_meters=cohort, grace_s=300, stage_s=600)
    settings = FleetSettings(fleet=rules, distill=DistillSettings(every_s=math.inf))
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder, port = Path(name), free_ports(NODES * PORTS_A_NODE)
        with closing(FleetStore(folder)) as store, store.db.transaction():
            files = write_cluster(store, folder / "nats", ["127.0.0.1"], port, "127.0.0.1")
            enrolled = [(_enrolled(store), number < cohort) for number in range(meters)]
            urls = BrokerRecord.load(store).url
        pipes = stack.enter_context(workers(_work, enrolled))
        ports = range(port, port + NODES * PORTS_A_NODE, PORTS_A_NODE)
        nodes = {each: stack.enter_context(nats_node(file, each)) for each, file in zip(ports, files, strict=True)}
        steps, stop = _Steps(meters, cohort, rest_s, nodes, pipes), threading.Event()
        script = steps.script()

        def watch(driver: NodeDriver, connection: Connection) -> None:
            steps.driver, steps.connection = driver, connection
            if next(script, stop) is stop:
                stop.set()

        Service(folder, settings, urls, page="off").run(stop, watch)
    return steps.figures


@dataclass
class _Steps:
    """The steps of the run. Each `yield` hands the thread back to the coordinator."""

    meters: int
    cohort: int
    rest_s: float
    nodes: Mapping[int, Popen[bytes]]
    """By port."""
    pipes: Sequence[Pipe]
    driver: NodeDriver = field(init=False)
    connection: Connection = field(init=False)
    figures: dict[str, Any] = field(default_factory=dict)
    began_s: float = field(default_factory=time.monotonic)

    def script(self) -> Iterator[None]:
        yield from self._until("the coordinator's connection", lambda: self.connection.connected)
        [shared_bytes, *_] = yield from self._ask("connect")
        yield from self._until("every meter", lambda: self._online() == self.meters, 1.0)
        self.figures |= {"connect_s": time.monotonic() - self.began_s, "shared_files_mb": shared_bytes / 1e6}
        yield from self._rest()
        yield from self._round()
        at_rest, in_round = self.figures["rest_us_a_meter_second"] / 1e6, self.figures["round_ms_a_meter"] / 1e3
        carried = 1 / (at_rest + in_round / _ROUND_EVERY_S)
        self.figures = {"ratio": carried / TARGET, "meters_a_core": round(carried), **self.figures}

    def _rest(self) -> Iterator[None]:
        yield from self._pause(min(_SETTLE_S, self.rest_s))
        before = self._counters()
        yield from self._pause(self.rest_s)
        seconds, cpu_s, traffic = (self._counters() - before).tolist()
        connected = self._online()
        ports = [port for answer in (yield from self._ask("ports")) for port in answer]
        self.figures |= {
            "meters": connected,
            "fewest_on_a_node": min(map(ports.count, set(ports))),
            "rest_us_a_meter_second": 1e6 * cpu_s / seconds / connected,
            "rest_bytes_a_meter_second": traffic / seconds / connected,
            "coordinator_mb": process_status(os.getpid(), "VmRSS") / 1e3,
            "nodes_kb_a_meter": sum(process_status(node.pid, "VmRSS") for node in self.nodes.values()) / connected,
        }

    def _round(self) -> Iterator[None]:
        yield from self._ask("learn")
        yield from self._until("the round", self._rounds)
        sums, before = list(self._rounds()[0].sums.values()), self._counters()
        first = sums[0]
        yield from self._until(
            "vectors", lambda: first.phase == DONE or (first.phase == VECTORS and first.stage.answers)
        )
        assert first.phase == VECTORS, f"no node was killed, as the round had ended: {first.failure}"
        self.nodes[self.connection.node.port].kill()
        yield from self._until("the sums", lambda: all(each.phase == DONE for each in sums))
        seconds, cpu_s, traffic = (self._counters() - before).tolist()
        given = {key: arrays for answer in (yield from self._ask("given")) for key, arrays in answer.items()}
        self.figures |= {
            "cohort": len(first.cohort.meters),
            "counted": min(len(each.survivors) for each in sums),
            "values": sum(_require_exact(each, given) for each in sums),
            "exact": True,
            "round_ms_a_meter": 1e3 * cpu_s / self.cohort,
            "round_kb_a_meter": traffic / self.cohort / 1e3,
            "round_s": seconds,
        }

    def _counters(self) -> Array:
        """Return the seconds on the clock, this process's CPU seconds, and the bytes of frames both ways."""
        return np.array([time.monotonic(), time.process_time(), sum(self.driver.node.sessions.traffic)])

    def _online(self) -> int:
        node = self.driver.node
        return sum(node.online(peer, self.driver.now) for peer in node.sessions.peers.values())

    def _rounds(self) -> list[Round]:
        return [each for scheduler in self.driver.node.schedulers.values() for each in scheduler.rounds]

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
        print(f"{time.monotonic() - self.began_s:4.0f} s: waiting for {what}", file=sys.stderr)
        deadline_s = time.monotonic() + _PATIENCE_S
        while not done():
            if time.monotonic() > deadline_s:
                raise TimeoutError(f"waited {_PATIENCE_S:g} s for {what}; {self._online()} meters are online")
            yield
            yield from self._pause(every_s)


def _require_exact(total: SecureSum, given: Mapping[tuple[bytes, str], Arrays]) -> int:
    """Every bit must equal the plain sum of the survivors' noisy values, in fixed point. Return how many there are."""
    assert total.total is not None, total.failure
    assert total.request.noise is not None, "the sum had no noise"
    ring = Ring(total.request.layout, len(total._seating.meters))
    vectors = (ring.encode(given[meter, total.request.name]) for meter in total.survivors)
    plain = ring.decode(sum(vectors, ring.zeros()), len(total.survivors))
    assert all(np.array_equal(total.total.arrays[name], plain[name]) for name in plain), "the sum is not exact"
    return sum(array.size for array in plain.values())


def _enrolled(store: FleetStore) -> Membership:
    membership = Membership(invite(store), os.urandom(32), Limits(), enrolled=True)
    store.roster.enrol(membership.invite.meter, membership.invite.secret, Identity(membership.seed).public)
    return membership


class _SharedBlobs(Blobs):
    """A meter's own blobs, and those that the first meter of its process has fetched."""

    fetched: ClassVar[dict[bytes, bytes]] = {}

    def size(self, digest: bytes) -> int:
        return len(self.fetched[digest]) if digest in self.fetched else super().size(digest)

    def read(self, digest: bytes, start: int, length: int) -> bytes:
        if digest in self.fetched:
            return self.fetched[digest][start : start + length]
        return super().read(digest, start, length)


class _SharedPublicSet(StoredExamples):
    """Only the first meter of a process runs the public set through the encoder."""

    features: ClassVar[list[Array]] = []

    def public(self, classifier: Classifier) -> Array:
        if not self.features:
            self.features.append(super().public(classifier))
        return self.features[0]


def _work(meters: Sequence[Enrolled], parent: Pipe) -> None:
    """Run some meters, and answer the parent's orders: `connect`, `learn`, `ports` and `given`."""
    logging.disable(logging.WARNING)
    swarm, given = Swarm(), dict[tuple[bytes, str], Arrays]()

    def noting(arrays: Arrays, request: Request, colluders: int) -> Arrays:
        noisy = with_noise(arrays, request, colluders)
        given.setdefault((swarm.running.id, request.name), noisy)  # A second round may begin before they are read.
        return noisy

    orders: dict[str, Callable[[], object]] = {
        "connect": lambda: _connect(swarm, meters),
        "learn": lambda: _learn(swarm, meters),
        "ports": lambda: [link.node.port for link in swarm.links if link.connected],
        "given": lambda: given,
    }
    with patch.object(masking, "with_noise", noting):
        while True:
            while not parent.poll():
                swarm.step()
            parent.send(orders[parent.recv()]())


def _connect(swarm: Swarm, meters: Sequence[Enrolled]) -> int:
    """Return the size of the files that the first meter has fetched for all."""
    for membership, _ in meters:
        store = MeterStore()
        store.blobs = _SharedBlobs(store.db)
        swarm.add(meter := SimulatedMeter(store, membership, Profile(), _SharedPublicSet(store)))
        swarm.step(0)
        while not _SharedBlobs.fetched:
            swarm.step()
            if meter.node.settled:
                blobs = store.db.execute("SELECT digest, size FROM blobs")
                _SharedBlobs.fetched |= {digest: store.blobs.read(digest, 0, size) for digest, size in blobs}
        while sum(not link.connected for link in swarm.links) >= _CONNECTING:
            swarm.step()
    return sum(map(len, _SharedBlobs.fetched.values()))


def _learn(swarm: Swarm, meters: Sequence[Enrolled]) -> None:
    houses = [list(observe(simulate_cycles(1, seed))) for seed in range(4)]
    for number, (meter, (_, called)) in enumerate(zip(swarm.meters, meters, strict=True)):
        if called:
            for example in houses[number % len(houses)]:
                meter.store.examples.add(example.observation, example.appliance)
            swarm.step(0)


if __name__ == "__main__":
    print(json.dumps(run(*map(int, sys.argv[1:])), indent=1))
