"""Many simulated meters on one host, each with its own keys and connection, in a fleet that runs elsewhere.

`run_swarm` is `fedcoord simulate`. It starts `workers`, and each of those runs its meters in one `Swarm`.
"""

import math
import multiprocessing
import os
import queue
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection as Pipe
from typing import TypeVar

from coordinator.research.simulation.fleet import SimulatedMeter
from edge_sdk.core.observation import Labelled
from edge_sdk.core.profile import Profile
from edge_sdk.fleet.broker import connection_of
from edge_sdk.fleet.client import take_in
from edge_sdk.fleet.examples import StoredExamples
from edge_sdk.fleet.joining import redeem
from edge_sdk.fleet.membership import Limits, Membership
from edge_sdk.io.mqtt import Connection
from edge_sdk.io.store.meter import MeterStore
from edge_sdk.protocol.frames import topic
from edge_sdk.protocol.invite import Invite
from firmware_bridge.core.errors import DataError, Refusal

T = TypeVar("T")

METERS_A_PROCESS = 300
"""Each connection takes three files, and paho's loop cannot watch one that is numbered above 1,023."""
_TICK_S, _MOST_TICKS_A_SECOND = 1.0, 40.0  # Of meters that have received nothing, in one process.
_SLICE_S = 0.1
_JOIN_S = 120.0
# A thread that waits for the interpreter wakes this often to ask for it. At the usual 5 ms, the many threads of a
# process that has once fallen behind do nothing else, and it never catches up.
_SWITCH_S = 1.0


@dataclass(frozen=True)
class Recipe:
    """One meter of a swarm."""

    invite: Invite
    profile: Profile
    examples: Sequence[Labelled]


def recipes(invites: Sequence[Invite], profiles: Sequence[Profile], examples: Sequence[Labelled]) -> list[Recipe]:
    """Give each invite a house of the data set, and a profile, in turn. Without houses, its rows are shared out."""
    houses: dict[object, list[Labelled]] = {}
    for row, example in enumerate(each for each in examples if each.appliance):
        houses.setdefault(example.house or row % len(invites), []).append(example)
    if not (shares := list(houses.values())):
        raise DataError("the data set has no labelled example for the meters to learn from")
    return [Recipe(invite, profiles[n % len(profiles)], shares[n % len(shares)]) for n, invite in enumerate(invites)]


class Swarm:
    """The meters of one process. One thread runs them all, and each has its own connection."""

    def __init__(self) -> None:
        sys.setswitchinterval(_SWITCH_S)
        self.meters: list[SimulatedMeter] = []
        self.running: SimulatedMeter
        """The meter whose turn it is."""
        self.links: list[Connection] = []
        self._connections: list[int] = []
        self._woken = queue.SimpleQueue[int]()
        self._turns = deque[tuple[float, int]]()

    def add(self, meter: SimulatedMeter) -> None:
        """Connect an enrolled meter, for as long as this process lasts."""
        number = len(self.meters)
        self.meters.append(meter)
        self._connections.append(0)
        self.links.append(connection_of(meter.membership, partial(self._woken.put, number)).__enter__())
        self._turns.append((time.monotonic(), number))

    def step(self, patience_s: float = _SLICE_S) -> None:
        """Run the meters that receive a frame within this many seconds, and those whose turn has come."""
        until_s = time.monotonic() + patience_s
        every_s = max(_TICK_S, len(self.meters) / _MOST_TICKS_A_SECOND)
        for _ in range(len(self._turns)):
            if self._turns[0][0] + every_s > time.monotonic():
                break
            self._run(number := self._turns.popleft()[1])
            self._turns.append((time.monotonic(), number))
        while True:
            try:
                self._run(self._woken.get(timeout=max(until_s - time.monotonic(), 0)))
            except queue.Empty:
                return
            if time.monotonic() >= until_s + _SLICE_S:
                return

    def _run(self, number: int) -> None:
        meter, link = self.meters[number], self.links[number]
        self.running = meter
        self._connections[number] = take_in(meter.node, link, self._connections[number], 0)
        for frame in meter.node.tick(time.monotonic()):
            link.publish(topic(meter.membership.invite.fleet, "up", meter.id), frame)


@contextmanager
def workers(work: Callable[[Sequence[T], Pipe], None], meters: Sequence[T], processes: int = 1) -> Iterator[list[Pipe]]:
    """Share meters among processes, which are killed when the `with` block ends.

    Args:
        work: Runs in each process, with its meters and its end of a pipe.
        meters: Whatever `work` makes a meter from.
        processes: The fewest processes. There are more if these could not hold all the meters.

    Yields:
        The other end of each pipe.

    Raises:
        Refusal: A process has died.
    """
    processes = min(max(processes, math.ceil(len(meters) / METERS_A_PROCESS)), len(meters))
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([work.__module__])  # The processes then share the libraries' memory.
    started, pipes = [], []
    try:
        for number in range(processes):
            ours, theirs = context.Pipe()
            worker = context.Process(target=work, args=(meters[number::processes], theirs), daemon=True)
            worker.start()
            theirs.close()
            started.append(worker)
            pipes.append(ours)
        yield pipes
    except EOFError:
        raise Refusal("a process of simulated meters has died, most often for want of memory") from None
    finally:
        for worker in started:
            worker.kill()
            worker.join()


def run_swarm(meters: Sequence[Recipe], processes: int, stop: threading.Event) -> None:
    """Join and run the meters until `stop` is set. They keep nothing afterwards."""
    with workers(_work, meters, processes) as pipes:
        while not stop.wait(0.2):
            for pipe in pipes:
                if pipe.poll():
                    raise Refusal(pipe.recv())


def _work(recipes: Sequence[Recipe], parent: Pipe) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        with ThreadPoolExecutor(8) as pool:
            meters = list(pool.map(_joined, recipes))
    except Refusal as refusal:
        parent.send(str(refusal))
        return
    swarm = Swarm()
    for meter in meters:
        swarm.add(meter)
    while not parent.poll():  # It has gone.
        swarm.step()
    os._exit(0)


def _joined(recipe: Recipe) -> SimulatedMeter:
    store, membership = MeterStore(), Membership(recipe.invite, os.urandom(32), Limits(exact_sums=True), enrolled=True)
    redeem(membership, _JOIN_S)
    for example in recipe.examples:
        store.examples.add(example.observation, example.appliance)
    return SimulatedMeter(store, membership, recipe.profile, StoredExamples(store))
